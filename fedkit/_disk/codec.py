"""Plain data as JSON and back, exactly, with no pickle.

What JSON lacks is written as `[kind, ...]`. Arrays go to a shared pool, once each however many
parts hold them. Loading imports nothing and calls no constructor that a file names.

>>> weights = np.ones(2)
>>> files = pack({"a": (weights, 0.1), "b": {3: weights}})
>>> files["b"]
b'["dict", ["tuple", 3, ["array", 0]]]'
>>> parts = unpack(files, ["a", "b"])
>>> parts["a"][0] is parts["b"][3]
True
"""

import io
import json
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import MISSING, fields, is_dataclass
from enum import Enum
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np

from fedkit.errors import StateError

type _Path = tuple[object, ...]
"""The name of a part, then the steps that lead to a value inside it."""

ARRAYS = "arrays"
_DEEPEST = 100
_AS_THEY_ARE = {type(None), bool, int, float, str}
_SEQUENCES: dict[str, type] = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_MAPPINGS: dict[str, type] = {kind.__name__: kind for kind in (dict, OrderedDict, Counter)}
_FACTORIES: dict[str, type] = {kind.__name__: kind for kind in (int, float, list, set, dict)}
_BIT_GENERATORS = ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")


_tags: dict[type, str] = {}


def tagged[Kind: type](tag: str) -> Callable[[Kind], Kind]:
    """Store one of fedkit's own classes under a fixed `tag`, so that it can be moved or renamed."""

    def register(kind: Kind) -> Kind:
        _tags[kind] = tag
        return kind

    return register


def pack(parts: Mapping[str, object], clients: Sequence[Hashable] = ()) -> dict[str, bytes]:
    """One JSON file for each part, and their arrays as one `.npz` file. An id in `clients` may be of any type."""
    encoder = _Encoder(clients)
    files = {name: json.dumps(encoder.encode(part, (name,))).encode() for name, part in parts.items()}
    arrays = [array for _, array in encoder.arrays.values()]
    np.savez(pool := io.BytesIO(), *arrays, writeable=np.array([array.flags.writeable for array in arrays], bool))
    return files | {ARRAYS: pool.getvalue()}


def check_plain(parts: Mapping[str, object], clients: Sequence[Hashable] = ()) -> None:
    """Raise what `pack` would, without copying any array."""
    encoder = _Encoder(clients)
    for name, part in parts.items():
        encoder.encode(part, (name,))


def unpack(files: Mapping[str, bytes], names: Iterable[str], clients: Sequence[Hashable] = ()) -> dict[str, Any]:
    """New copies of the named parts."""
    with np.load(io.BytesIO(files[ARRAYS]), allow_pickle=False) as pool:
        decoder = _Decoder(pool, clients)
        return {name: decoder.decode(json.loads(files[name])) for name in names}


class _Encoder:
    def __init__(self, clients: Sequence[Hashable]) -> None:
        self.arrays: dict[int, tuple[int, np.ndarray]] = {}
        self._clients = clients

    @cached_property
    def _positions(self) -> dict[Hashable, int]:
        return {client: position for position, client in enumerate(self._clients)}

    def encode(self, value: Any, path: _Path) -> object:
        kind = type(value)
        if kind in _AS_THEY_ARE:
            return value
        if len(path) > _DEEPEST:
            raise StateError(f"{_spell(path[:5])}... holds itself, or is nested more than {_DEEPEST} deep.")
        if kind is np.ndarray and not value.dtype.hasobject:
            return ["array", self.arrays.setdefault(id(value), (len(self.arrays), value))[0]]
        if kind in _SEQUENCES.values():
            return [kind.__name__, *(self.encode(item, (*path, index)) for index, item in enumerate(value))]
        if kind in _MAPPINGS.values():
            pairs = value.items()
            return [kind.__name__, *(["tuple", self.encode(k, path), self.encode(v, (*path, k))] for k, v in pairs)]
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            return ["namedtuple", _name_of(kind), self._named(zip(value._fields, value, strict=True), path)]
        if is_dataclass(kind):
            declared = {field.name: getattr(value, field.name) for field in fields(value)}
            return ["dataclass", _name_of(kind), self._named((declared | getattr(value, "__dict__", {})).items(), path)]
        if isinstance(value, np.generic) and value.dtype.kind != "V":
            return ["scalar", value.dtype.str, value.tobytes().hex()]
        return self._encode_rare(value, path)

    def _encode_rare(self, value: Any, path: _Path) -> object:
        kind = type(value)
        if kind is bytes:
            return ["bytes", value.hex()]
        if kind is complex:
            return ["complex", value.real, value.imag]
        if kind is range:
            return ["range", value.start, value.stop, value.step]
        if kind is deque:
            return ["deque", self.encode(list(value), path), value.maxlen]
        if kind is defaultdict and value.default_factory in _FACTORIES.values():
            return ["defaultdict", value.default_factory.__name__, self.encode(dict(value), path)]
        if kind is SimpleNamespace:
            return ["namespace", self._named(vars(value).items(), path)]
        if kind is np.random.Generator and type(value.bit_generator).__name__ in _BIT_GENERATORS:
            seeds = value.bit_generator.seed_seq
            return ["generator", self.encode(value.bit_generator.state, path), self.encode(seeds.state, path)]
        if isinstance(value, Enum) and value.name in kind.__members__:
            return ["enum", _name_of(kind), value.name]
        if isinstance(value, Hashable) and kind in map(type, self._clients) and value in self._positions:
            return ["client", self._positions[value]]
        found = "an array of objects" if kind is np.ndarray else f"a {kind.__name__}"
        raise StateError(
            f"{_spell(path)} is {found}, which cannot be saved. State must be plain data: numbers, text, NumPy "
            "arrays and generators, and lists, tuples, sets, dicts and dataclasses of those."
        )

    def _named(self, items: Iterable[tuple[str, object]], path: _Path) -> dict[str, object]:
        return {name: self.encode(item, (*path, _Attribute(name))) for name, item in items}


class _Attribute(str):
    """A step of a path that is written `.name` and not `['name']`."""


def _spell(path: _Path) -> str:
    part, *steps = path
    return str(part) + "".join(f".{step}" if isinstance(step, _Attribute) else f"[{step!r}]" for step in steps)


def _name_of(kind: type) -> str:
    return _tags.get(kind) or f"{kind.__module__}:{kind.__qualname__}"


class _Decoder:
    def __init__(self, pool: Mapping[str, np.ndarray], clients: Sequence[Hashable]) -> None:
        self._clients = clients
        self._classes: dict[str, type] = {}
        self._arrays = []
        for index, writeable in enumerate(pool["writeable"].tolist()):
            self._arrays.append(pool[f"arr_{index}"])
            self._arrays[-1].setflags(write=writeable)

    def decode(self, written: object) -> Any:
        if isinstance(written, dict):
            return {name: self.decode(item) for name, item in written.items()}
        if not isinstance(written, list):
            return written
        match written:
            case ["array", index]:
                return self._arrays[index]
            case [kind, *items] if kind in _SEQUENCES:
                return _SEQUENCES[kind](map(self.decode, items))
            case [kind, *pairs] if kind in _MAPPINGS:
                return _MAPPINGS[kind](dict(map(self.decode, pairs)))
            case ["namedtuple" | "dataclass", name, values]:
                return _instance(self._class(name), self.decode(values))
            case ["enum", name, member] if member in getattr(self._class(name), "__members__", ()):
                return self._class(name)[member]
            case ["scalar", dtype, digits]:
                return np.frombuffer(bytes.fromhex(digits), dtype)[0] if np.dtype(dtype).itemsize else np.str_()
            case ["bytes", digits]:
                return bytes.fromhex(digits)
            case ["complex", real, imaginary]:
                return complex(real, imaginary)
            case ["range", *bounds]:
                return range(*bounds)
            case ["deque", items, longest]:
                return deque(self.decode(items), longest)
            case ["defaultdict", factory, items] if factory in _FACTORIES:
                return defaultdict(_FACTORIES[factory], self.decode(items))
            case ["namespace", values]:
                return SimpleNamespace(**self.decode(values))
            case ["generator", state, seeds] if (state := self.decode(state))["bit_generator"] in _BIT_GENERATORS:
                bits = getattr(np.random, state["bit_generator"])(np.random.SeedSequence(**self.decode(seeds)))
                bits.state = state
                return np.random.Generator(bits)
            case ["client", position]:
                return self._clients[position]
        raise StateError(f"The saved state holds {str(written)[:200]}, which does not match what is defined here.")

    def _class(self, name: str) -> Any:
        """Looks only among the classes that this program has already defined."""
        if name not in self._classes:
            module, _, qualified = name.rpartition(":")
            found = getattr(sys.modules.get(module), "__dict__", {}).get(qualified)
            if module.partition(".")[0] in ("", "fedkit"):  # Format 1 has a module's path before each tag.
                found = next((kind for kind, tag in _tags.items() if tag == qualified), found)
            if not isinstance(found, type):
                nested = [kind for kind in _all_classes() if kind.__qualname__ == qualified and _name_of(kind) == name]
                if not nested:
                    raise StateError(f"The saved state holds a {qualified} from {module}: define or import it first.")
                found = nested[-1]
            self._classes[name] = found
        return self._classes[name]


def _all_classes() -> Iterator[type]:
    kinds: list[type] = [object]
    for kind in kinds:
        children: list[type] = type.__subclasses__(kind)
        kinds += (child for child in children if child.__base__ is kind)
        yield kind


def _instance(kind: Any, values: dict[str, object]) -> object:
    """An instance that holds `values`, made without running its constructor. A missing field takes its default."""
    if is_dataclass(kind):
        names = [field.name for field in fields(kind)]
        values = {field.name: field.default for field in fields(kind) if field.default is not MISSING} | values
        if values.keys() >= set(names):
            instance: object = object.__new__(kind)  # type: ignore[arg-type]
            for name in names:
                object.__setattr__(instance, name, values.pop(name))
            getattr(instance, "__dict__", {}).update(values)
            return instance
    elif issubclass(kind, tuple) and hasattr(kind, "_fields"):
        values = kind._field_defaults | values
        if values.keys() == set(kind._fields):
            return tuple.__new__(kind, map(values.get, kind._fields))
    raise StateError(
        f"The saved state holds a {kind!r} of {', '.join(values)}, which does not match what is defined here."
    )
