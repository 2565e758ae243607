"""The one way to copy a Keras model: attribute by attribute, so that nothing rests on what `get_config` recalls.

No constructor runs, so no class needs registering and no random number is drawn.
"""

import io
import pickle
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from enum import Enum
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from keras.src.saving.keras_saveable import KerasSaveable
from keras.src.utils import tracking
from tensorflow.python.trackable import data_structures
from tensorflow.python.trackable.base import TrackableReference

_TRACKED = tracking.TrackedList, tracking.TrackedDict, tracking.TrackedOrderedDict, tracking.TrackedSet
_WRAPPERS = data_structures.ListWrapper, data_structures._DictWrapper, data_structures._TupleWrapper
_FUNCTION_ATTRIBUTES = "__defaults__", "__kwdefaults__", "__wrapped__"
# What calling, fitting and restoring leave behind on an object, and what a new one has instead.
_LEFTOVERS: dict[str, object] = {
    "train_function": None, "test_function": None, "predict_function": None, "history": None,
    "_eval_epoch_iterator": None, "_losses": [], "_loss_ids": set(), "_losses_override": [],
    "_self_unconditional_deferred_dependencies": {}, "_self_name_based_restores": set(),
}  # fmt: skip


class Copy(NamedTuple):
    root: Any
    parts: list[object]
    """Every Keras object that it can reach, such as a GAN's optimizers."""


class _Shell(NamedTuple):
    """Stands for a Keras object, which is made empty and filled later. So cycles and long graphs do no harm."""

    kind: type
    address: int

    def empty(self) -> Any:
        return self.kind(()) if self.kind in _WRAPPERS else object.__new__(self.kind)


class Parcel:
    """A Keras object as it is now. Classes and functions are shared, and travel with it if it is pickled."""

    def __init__(self, root: object) -> None:
        file = io.BytesIO()
        packer = _Packer(file)
        packer.dump(root)
        for part in packer.parts:  # The list grows meanwhile.
            packer.dump(_state_of(part))
        packer.dump([(variable._unique_id, variable) for variable in packer.variables])
        self._content, self._table = file.getvalue(), packer.table

    def open(self) -> Copy:
        """A new copy each time."""
        table = [entry.empty() if isinstance(entry, _Shell) else entry for entry in self._table]
        made: dict[int, Any] = {
            old.address: new for old, new in zip(self._table, table, strict=True) if isinstance(old, _Shell)
        }
        unpacker = _Unpacker(io.BytesIO(self._content), table)
        with tf.init_scope():
            root = unpacker.load()
            states = [(part, unpacker.load()) for part in made.values()]
        # TensorFlow's collections look into their items, and so come last.
        for part, state in sorted(states, key=lambda pair: type(pair[0]) in _WRAPPERS):
            type(part).__init__(part, state) if type(part) in _WRAPPERS else _attributes(part).update(state)
        keys = {key: variable._unique_id for key, variable in unpacker.load()}
        keys |= {address: id(part) for address, part in made.items()}
        for part in made.values():
            _rekey(part, keys)
        return Copy(root, list(made.values()))


def refresh(optimizer: keras.Optimizer) -> None:
    """Put a copied optimizer back as it was before its first step."""
    if not optimizer.built:
        return
    if isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
        refresh(inner := optimizer.inner_optimizer)
        fresh = type(optimizer)(inner, optimizer.initial_scale, optimizer.dynamic_growth_steps, optimizer.name)
    else:
        schedule, optimizer._learning_rate = optimizer._learning_rate, keras.Variable(0.0, name="learning_rate")
        rate = schedule if callable(schedule) else float(schedule)
        fresh = type(optimizer).from_config(optimizer.get_config() | {"learning_rate": rate})
    # A config leaves out what `exclude_from_weight_decay` was told, and whatever a subclass forgot.
    kept = {
        name: value
        for name, value in vars(optimizer).items()
        if name.startswith("_exclude_from_") or (name in vars(fresh) and type(value) in (int, float, str, bool))
    }
    vars(optimizer).clear()
    vars(optimizer).update(vars(fresh) | kept, built=False)


class _Packer(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.table: list[object] = []
        self.parts: list[Any] = []
        self.variables: list[tf.Variable] = []
        self._places: dict[int, int] = {}

    def persistent_id(self, value: object) -> int | None:
        if id(value) not in self._places:
            if _is_shared(value):
                self._enter(value, value)
            elif type(value) in _WRAPPERS or _is_part(value):
                self.parts.append(value)
                self._enter(value, _Shell(type(value), id(value)))
        return self._places.get(id(value))

    def reducer_override(self, value: Any) -> Any:
        match value:
            case tf.Variable():
                self.variables.append(value)
                return _variable, (value.numpy(), value.dtype.name, value.trainable, value.name.rpartition(":")[0])
            case FunctionType():  # It reads a part of the model, and its copy must read the copy's.
                reads = _parts_read_by(value)
                blank = _rebound(value, dict.fromkeys(reads))
                return _rebound, (blank, {}), reads, None, None, _bind
            case MethodType():
                return MethodType, (value.__func__, value.__self__)
            case tf.lookup.StaticHashTable() | tf.lookup.experimental.MutableHashTable():
                return _table, (type(value), *value.export(), value._default_value)
            case tf.types.experimental.PolymorphicFunction():  # Its traces hold the original's variables.
                return _function, (value.python_function, value.input_signature, value._jit_compile, value._autograph)
            case TrackableReference():
                return TrackableReference, (value.name, value.ref)
            case tf.distribute.Strategy():
                return tf.distribute.get_strategy, ()
            case _ if type(value) in _TRACKED:
                items = list(value.items() if isinstance(value, dict) else value)
                return _tracked, (type(value), items, value.tracker)
            case _ if tf.is_symbolic_tensor(value):
                return type(None), ()
        # TensorFlow's other objects are constants or parts of its runtime, which a copy would free a second time.
        if not type(value).__module__.startswith("tensorflow."):
            with suppress(Exception):
                if isinstance(recipe := value.__reduce_ex__(pickle.DEFAULT_PROTOCOL), tuple):
                    return recipe
        self._enter(value, value)  # Such as a lock, which the copy shares.
        return _itself, (value,)

    def _enter(self, value: object, entry: object) -> None:
        self._places[id(value)] = len(self.table)
        self.table.append(entry)


class _Unpacker(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, table: list[object]) -> None:
        super().__init__(file)
        self._table = table

    def persistent_load(self, place: int) -> object:
        return self._table[place]


def _is_shared(value: object) -> bool:
    """Code, and whatever is recognised by `is`."""
    if type(value) is FunctionType:
        return not _parts_read_by(value)
    return issubclass(type(value), type | ModuleType | Enum) or type(value) is object


def _is_part(value: object) -> bool:
    kind = type(value)
    if issubclass(kind, list | dict | set | tuple) or not kind.__dictoffset__:
        return False
    is_keras = any(str(base.__module__).startswith("keras.") for base in kind.__mro__)
    return is_keras or issubclass(kind, tf.Module | tf.random.Generator)


def _attributes(part: object) -> dict[str, Any]:
    return object.__getattribute__(part, "__dict__")


def _state_of(part: Any) -> Any:
    if type(part) in _WRAPPERS:
        return part._storage if type(part) is data_structures.ListWrapper else part.__wrapped__
    state = _attributes(part)
    state = state | {name: type(empty)() for name, empty in _LEFTOVERS.items() if name in state}
    if children := state.get("_self_unconditional_checkpoint_dependencies"):
        kept = [child for child in children if child.name not in _LEFTOVERS]
        state["_self_unconditional_checkpoint_dependencies"] = kept
        state["_self_unconditional_dependency_names"] = {child.name: child.ref for child in kept}
    return state


def _rekey(part: Any, keys: Mapping[Hashable, Hashable]) -> None:
    """Keras files some things under the address of an object, or the name of a TensorFlow variable."""
    state = {} if type(part) in _WRAPPERS else _attributes(part)
    if isinstance(part, tracking.Tracker):
        state["stored_ids"] = {name: set(map(id, store)) for name, (_, store) in part.config.items()}
    elif isinstance(part, keras.Function):
        pairs = (node.split("_", 1) for node in state["_nodes"])
        state["_nodes"] = {f"{keys[int(address)]}_{rest}" for address, rest in pairs}
    elif isinstance(part, keras.Optimizer):
        for name, filed in list(state.items()):
            if isinstance(filed, dict) and any(key in keys for key in filed):
                state[name] = {keys.get(key, key): value for key, value in filed.items()}
            elif isinstance(filed, set) and any(key in keys for key in filed):
                state[name] = {keys.get(key, key) for key in filed}


def _parts_read_by(function: FunctionType, callers: tuple[FunctionType, ...] = ()) -> dict[str, object]:
    """The globals, enclosed variables and defaults through which a function can reach a layer, variable or metric."""

    def leads_to_part(value: object) -> bool:
        if type(value) is FunctionType:
            is_keras = str(value.__globals__.get("__name__")).startswith(("keras.", "tensorflow."))
            return not is_keras and value not in callers and bool(_parts_read_by(value, (*callers, function)))
        if isinstance(value, list | tuple | dict):
            return any(isinstance(item, kinds) for item in (value.values() if isinstance(value, dict) else value))
        return isinstance(value.__self__ if type(value) is MethodType else value, kinds)

    kinds, code = (KerasSaveable, keras.Variable, keras.random.SeedGenerator), function.__code__
    read = {name: function.__globals__[name] for name in _names(code) if name in function.__globals__}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # It has no value yet.
            read[name] = cell.cell_contents
    read |= {name: getattr(function, name, None) for name in _FUNCTION_ATTRIBUTES}
    return {name: value for name, value in read.items() if leads_to_part(value)}


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _rebound(function: FunctionType, values: Mapping[str, object]) -> FunctionType:
    """The same code, with variables of its own, some of which have other values."""
    cells = []
    for cell in function.__closure__ or ():
        cells.append(CellType())
        with suppress(ValueError):
            cells[-1].cell_contents = cell.cell_contents
    copy = FunctionType(function.__code__, dict(function.__globals__), None, function.__defaults__, tuple(cells))
    copy.__name__, copy.__qualname__, copy.__module__ = function.__name__, function.__qualname__, function.__module__
    copy.__kwdefaults__, copy.__dict__ = function.__kwdefaults__, dict(vars(function))
    _bind(copy, values)
    return copy


def _bind(function: FunctionType, values: Mapping[str, object]) -> None:
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    for name, value in values.items():
        if name in cells:
            cells[name].cell_contents = value
        elif name in _FUNCTION_ATTRIBUTES:
            setattr(function, name, value)
        else:
            function.__globals__[name] = value


def _variable(value: np.ndarray, dtype: str, trainable: bool, name: str) -> tf.Variable:
    return tf.Variable(value, trainable, name=name, dtype=dtype)


def _function(
    function: Callable[..., object],
    signature: Sequence[tf.TensorSpec] | None,
    jit_compile: bool | None,
    autograph: bool,
) -> tf.types.experimental.PolymorphicFunction:
    return tf.function(function, signature, autograph, jit_compile)


def _table(kind: type, keys: tf.Tensor, values: tf.Tensor, default: tf.Tensor) -> object:
    if issubclass(kind, tf.lookup.StaticHashTable):
        return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, values), default)
    table = kind(keys.dtype, values.dtype, default)
    table.insert(keys, values)
    return table


def _tracked(kind: type, items: list[object], tracker: tracking.Tracker) -> object:
    collection = kind(items)
    collection.tracker = tracker
    return collection


def _itself(value: object) -> object:
    return value
