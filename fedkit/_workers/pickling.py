"""Cloudpickle, mended where its copy would behave otherwise than the original."""

import functools
import io
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from operator import getitem
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle  # type: ignore[import-untyped]

from fedkit._fingerprint.code import globals_of, is_own, is_own_cache
from fedkit._fingerprint.keras_objects import is_keras_object

type Modules = dict[str, ModuleType]


def dumps(value: object, known: Sequence[object] = ()) -> bytes:
    """Leaves out the `known` objects, of which the other side has its own list.

    A pass that meets more Keras objects or imported modules starts again, knowing of them.
    """
    keras_objects: list[object] = []
    imported: Modules = {}
    while True:
        met = len(keras_objects), len(imported)
        _Pickler(file := io.BytesIO(), keras_objects, imported, known).pack(value)
        if met == (len(keras_objects), len(imported)):
            return file.getvalue()


def loads(content: bytes, known: Sequence[object] = ()) -> tuple[Any, Modules]:
    """The value, and the user's modules that its functions import when they run."""
    unpickler = pickle.Unpickler(io.BytesIO(content))
    unpickler.persistent_load = known.__getitem__  # type: ignore[method-assign]
    unpickler.load()
    return unpickler.load()


@contextmanager
def own_modules_by_value() -> Iterator[None]:
    """Within this block they are packed as this process holds them. Otherwise a worker imports them from disk."""
    skipped = {"__main__", "__mp_main__", *cloudpickle.list_registry_pickle_by_value()}
    modules = [(name, module) for name, module in list(sys.modules.items()) if type(module) is ModuleType]
    own = [module for name, module in modules if name == module.__name__ and name not in skipped and is_own(name)]
    try:
        for module in own:
            cloudpickle.register_pickle_by_value(module)
        yield
    finally:
        for module in own:
            cloudpickle.unregister_pickle_by_value(module)


class _Result:
    """Unpickles as the result of a call."""

    def __init__(self, function: Callable[..., object], *arguments: object) -> None:
        self._recipe = function, arguments

    def __reduce__(self) -> tuple[object, ...]:
        return self._recipe


class _Pickler(cloudpickle.Pickler):
    def __init__(
        self, file: io.BytesIO, keras_objects: list[object], imported: Modules, known: Sequence[object]
    ) -> None:
        super().__init__(file)
        self._known = {id(value): place for place, value in enumerate(known)}
        self._keras_objects, self._imported = keras_objects, imported
        self._by_value = cloudpickle.list_registry_pickle_by_value()
        self._places: dict[int, int] = {}
        self._copies: _Result | None = None
        self._modules: dict[str, _Result] = {}

    def pack(self, value: object) -> None:
        """Keras objects are copied together, so that a model and its optimizer or layer still belong to each other."""
        copies = _keras_copy(self._keras_objects) if self._keras_objects else _Result(list)
        self._places = {id(known): place for place, known in enumerate(self._keras_objects)}
        self.dump(copies)
        self._copies = copies
        self.dump((value, dict(self._imported)))

    def persistent_id(self, value: object) -> int | None:
        return self._known.get(id(value))

    def reducer_override(self, value: Any) -> Any:
        if is_keras_object(value):
            if self._copies is None:  # A method of the user's own layer reads it.
                return _keras_copy(value).__reduce__()
            if id(value) not in self._places:
                self._keras_objects.append(value)
            return getitem, (self._copies, self._places.get(id(value)))
        if type(value) is ModuleType and value.__name__ in self._by_value:
            state = {name: held for name, held in vars(value).items() if name != "__builtins__"}
            return getitem, ([self._empty_twin(value)], 0), state
        if type(value) is FunctionType and is_own(module := str(value.__globals__.get("__name__"))):
            self._note_imports(value)
            if module in self._by_value:
                self._empty_twin(sys.modules[module])
        elif is_own_cache(value):
            return _cached, (value.__wrapped__, value.cache_parameters())
        return super().reducer_override(value)

    def _empty_twin(self, module: ModuleType) -> _Result:
        """Cloudpickle would give a module and its functions separate globals, so `module.x = 1` would be lost."""
        if module.__name__ not in self._modules:
            twin = self._modules[module.__name__] = _Result(_module, module.__name__, module.__package__)
            self.globals_ref[id(vars(module))] = _Result(vars, twin)
        return self._modules[module.__name__]

    def _note_imports(self, function: FunctionType) -> None:
        for label in globals_of(function):
            name = label.removeprefix("import ") if label.startswith("import ") else ""
            while name in self._by_value:
                self._imported[name], name = sys.modules[name], name.rpartition(".")[0]


def _keras_copy(value: object) -> _Result:
    from fedkit.tasks.keras._fast.copies import Parcel

    return _Result(_opened, Parcel(value))


def _opened(parcel: Any) -> object:
    return parcel.open().root


def _module(name: str, package: str | None) -> ModuleType:
    module = ModuleType(name)
    module.__package__ = package
    return module


def _cached(function: Callable[..., object], parameters: dict[str, Any]) -> object:
    return functools.lru_cache(**parameters)(function)
