"""Follow a value into everything that may change the way it behaves."""

import gc
import inspect
import os
import random
from abc import ABC, abstractmethod
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import MISSING, fields, is_dataclass
from enum import Enum
from functools import cached_property, partial, partialmethod
from hashlib import sha256
from io import IOBase
from itertools import count
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType, SimpleNamespace
from typing import Any, ClassVar, NamedTuple

import cloudpickle  # type: ignore[import-untyped]
import numpy as np

from fedkit._fingerprint.code import (
    PYTHON,
    behaviour,
    globals_of,
    is_own,
    libraries_imported_by,
    library_of,
    variables_of,
)
from fedkit._fingerprint.keras_objects import is_keras_object, keras_parts

type Versions = frozenset[str]
type Entries = dict[tuple[str, Versions], str]
"""A text for each path inside a value. Two texts can be compared only under the same versions."""

UNREADABLE = "unreadable"
"""Stands among the versions of an entry that says what could not be read, such as a lock."""

_ALWAYS: Versions = frozenset()
_THIS_PYTHON: Versions = frozenset([PYTHON])
_SCALARS = {float, int, bool, complex, str, bytes, range, count, type(None)}
_CONTAINERS = (dict, MappingProxyType, list, tuple, deque, set, frozenset)
# These differ in every process. The engine watches the generators, and a sweep the variables that are read.
_AMBIENT = {id(shared) for shared in (os.environ, random.random.__self__, np.random.mtrand._rand)}  # type: ignore[attr-defined]
_LONGEST_TEXT, _DEEPEST, _MOST_ENTRIES_REPEATED = 80, 150, 50


class Settled(ABC):
    """A large object that never changes, such as a task. Only an exact walk asks what is inside."""

    described_as: ClassVar[str]

    @abstractmethod
    def fingerprint(self) -> dict[str, str]:
        """What makes it this one, by name."""


class Part(NamedTuple):
    name: str
    value: object
    versions: Versions = _ALWAYS


def digest(*arrays: np.ndarray) -> str:
    """A short text that changes if any of the arrays does."""
    hasher = sha256()
    for array in arrays:
        hasher.update(f"{array.dtype}{array.shape}".encode())
        hasher.update(repr(array.tolist()).encode() if array.dtype.hasobject else np.ascontiguousarray(array).data)
    return hasher.hexdigest()[:16]


def hashed(value: object, length: int = 12) -> str:
    return sha256(str(value).encode(errors="backslashreplace")).hexdigest()[:length]


class Walker:
    """Visits each object once. If `exact`, it tells 1 from 1.0, and one version of a library from the next."""

    def __init__(self, exact: bool = False) -> None:
        self._exact = exact
        self._open: dict[int, int] = {}
        self._done: dict[int, tuple[object, Entries]] = {}  # Holding each object keeps its id from being reused.

    def visited(self) -> list[object]:
        return [value for value, _ in self._done.values()]

    def entries(self, value: object) -> Entries:
        if isinstance(value, np.generic) and not self._exact:
            value = value.item()
        if type(value) in _SCALARS:
            return _text(self._scalar(value))
        if id(value) in self._open:
            return _text("...") | {("", _THIS_PYTHON): f"{len(self._open) - self._open[id(value)]} levels up"}
        if id(value) not in self._done:
            self._open[id(value)] = len(self._open)
            try:
                if len(self._open) > _DEEPEST:
                    raise RecursionError(f"it lies over {_DEEPEST} objects deep")
                found = self._first_visit(value)
            except Exception as error:
                kind = type(value).__name__
                found = _text(kind) | {("", frozenset([UNREADABLE])): f"a {kind}, which cannot be read ({error})"}
            finally:
                del self._open[id(value)]
            # Repeating all of it, wherever it is met again, could take exponential room.
            is_long = len(found) > _MOST_ENTRIES_REPEATED
            self._done[id(value)] = value, _text(found["", _ALWAYS]) | _folded(found) if is_long else found
            return found
        return self._done[id(value)][1]

    def _first_visit(self, value: object) -> Entries:
        kind = type(value)
        if id(value) in _AMBIENT:
            return _text(kind.__name__)
        if isinstance(value, Settled):
            inside = [kind, value.fingerprint(), _visible(value)] if self._exact else []
            return _text(value.described_as) | self._inside(inside, _THIS_PYTHON)
        if isinstance(value, FunctionType | ModuleType | type):
            return _text(value.__name__) | self._definition(value)
        if isinstance(value, MethodType):
            return _text(value.__name__) | self._parts([Part("self", value.__self__), Part("function", value.__func__)])
        if isinstance(value, partial | partialmethod):
            parts = [Part("function", value.func), Part("args", value.args), Part("keywords", value.keywords)]
            return _text("partial") | self._parts(parts)
        return self._container(value) if isinstance(value, _CONTAINERS) else self._instance(value)

    def _scalar(self, value: object) -> str:
        if isinstance(value, bytes) and self._exact:  # The repr of a large array's bytes would be four times larger.
            return f"bytes {sha256(value).hexdigest()}"
        return repr(value).removesuffix(".0") if isinstance(value, float) and not self._exact else repr(value)

    def _container(self, value: Iterable[object]) -> Entries:
        """One text for all of it, and digests of what that text leaves out."""
        rest: Entries = {}

        def text(item: object) -> str:
            if type(item) in _SCALARS:
                return _shortened(self._scalar(item))
            if len(found := self.entries(item)) > 1:
                place = len(rest)
                rest.update({(f"{place}{path}", versions): said for (path, versions), said in _folded(found).items()})
            return " ".join(said for (_, versions), said in found.items() if not versions)

        if isinstance(value, dict | MappingProxyType):
            whole = "{" + ", ".join(f"{text(key)}: {text(item)}" for key, item in value.items()) + "}"
        elif isinstance(value, set | frozenset):
            in_order = sorted(value, key=lambda item: list(self.entries(item).values()))
            whole = "{" + ", ".join(sorted(map(text, in_order))) + "}"
        else:
            whole = "[" + ", ".join(map(text, value)) + "]"
        settings = [Part(name, getattr(value, name)) for name in ("default_factory", "maxlen") if hasattr(value, name)]
        if is_own(type(value).__module__):
            settings += [Part("class", type(value)), *_attributes(value)]
        elif self._exact:
            whole += type(value).__name__
        return _text(whole) | _folded(rest | self._parts(settings))

    def _definition(self, value: FunctionType | ModuleType | type) -> Entries:
        if isinstance(value, FunctionType):
            module = value.__globals__.get("__name__")
        else:
            module = value.__name__ if isinstance(value, ModuleType) else value.__module__
        if not is_own(module):
            origin = f"{module} of {library_of(str(module))}" if self._exact else str(module).partition(".")[0]
            found = {(".from", _THIS_PYTHON): origin}
            if isinstance(value, FunctionType) and "<locals>" in value.__code__.co_qualname:  # As decorators make.
                found |= self._inside(variables_of(value).values(), frozenset([library_of(str(module))]))
            return found
        if isinstance(value, FunctionType):
            return self._parts(_read_by(value) + _attributes(value)) | self._code([value])
        if isinstance(value, ModuleType):
            return self._parts(sorted(_attributes(value), key=lambda part: part.name))
        return self._parts(_class_parts(value)) | self._code(_methods(value).values())

    def _instance(self, value: Any) -> Entries:
        kind, attributes = type(value), _attributes(value)
        own = is_own(kind.__module__)
        name = str(value.__name__) if inspect.isroutine(value) and hasattr(value, "__name__") else kind.__name__
        found = _text(name if self._exact and not own and kind is not np.ndarray else _data_text(value, self) or name)
        if is_keras_object(value):
            parts = keras_parts(value, _visible(value))
            attributes = [part for part in attributes if part.name in parts and type(part.value) in _SCALARS]
            found |= self._inside([parts], frozenset([library_of("keras")]))
        elif own and self._exact and {"__getstate__", "__reduce__"} & dict(_members(kind)).keys():
            attributes = [Part("pickled", _recipe(value))]  # Its author has said what matters.
        elif own or is_dataclass(kind) or kind is SimpleNamespace:
            declared = getattr(kind, "__dataclass_fields__", ())
            if names := sorted(part.name for part in attributes if part.name not in declared):
                found["", _THIS_PYTHON] = _shortened(f"one that has {', '.join(names)}")
        elif "__wrapped__" in getattr(value, "__dict__", ()):  # Such as a cached function, or a tf.function.
            attributes = [Part("function", value.__wrapped__), *(a for a in attributes if not a.name.startswith("_"))]
        elif kind is np.ndarray and not value.dtype.hasobject and value.dtype.names is None:
            return found if value.dtype.kind not in "mM" else found | {(".unit", _ALWAYS): str(value.dtype)}
        elif isinstance(value, Iterator) and not isinstance(value, IOBase) and not self._exact:
            # Pickle refuses a generator or an `itertools.cycle`, but what they hold shows that they have moved on.
            held = [part for part in gc.get_referents(value) if not isinstance(part, CodeType)]
            with suppress(TypeError):
                held = _recipe(value)
            return found | self._inside([held, getattr(value, "gi_suspended", None)], _THIS_PYTHON)
        else:
            if isinstance(value, IOBase) and not self._exact:
                raise OSError("it is open")
            # What holds a lock or a stream, as a progress bar does, changes for reasons of its own.
            inside = self._inside([kind, *_recipe(value)], frozenset([library_of(kind.__module__)]))
            unreadable = {key: text for key, text in inside.items() if UNREADABLE in key[1]}
            return found | (unreadable or inside)
        if own:
            found |= self._code(_methods(kind).values())
        elif self._exact:
            found |= self._parts([Part("__class__", kind)])
        return found | self._parts(_class_parts(kind) + attributes if own else attributes)

    def _parts(self, parts: list[Part]) -> Entries:
        """A global, a default and an attribute may share a name. The last keeps it, and the others gain primes."""
        named: dict[str, Part] = {}
        for part in reversed(parts):
            name = part.name
            while name in named and named[name].value is not part.value:
                name += "'"
            named[name] = part
        found: Entries = defaultdict(str)
        for name, part in reversed(named.items()):
            for (path, versions), text in self.entries(part.value).items():
                found[f".{name}{path}", versions | part.versions] += text
        return dict(found)

    def _code(self, functions: Iterable[FunctionType]) -> Entries:
        codes = [(f.__name__, behaviour(f.__code__), self._exact and libraries_imported_by(f)) for f in functions]
        return {("'s code", _THIS_PYTHON): hashed(codes)}

    def _inside(self, values: Iterable[object], versions: Versions) -> Entries:
        return _folded(self._parts([Part(str(place), value, versions) for place, value in enumerate(values)]))


def _text(text: str) -> Entries:
    return {("", _ALWAYS): _shortened(text)}


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else f"{text[:40]}... ({hashed(text)})"


def _folded(entries: Entries) -> Entries:
    """One digest for each set of versions."""
    groups = defaultdict(list)
    for (path, versions), text in entries.items():
        groups[versions or _THIS_PYTHON].append((path, text))
    return {("", v): group[0][1] if UNREADABLE in v else hashed(group, 16) for v, group in groups.items()}


def _data_text(value: object, walker: Walker) -> str | None:
    if isinstance(value, Enum | float | int | str):
        return repr(value).removesuffix(".0")
    if isinstance(value, np.random.Generator | np.random.RandomState | random.Random):
        state = value.bit_generator.state if isinstance(value, np.random.Generator) else value.__getstate__()
        return f"a generator at {hashed(walker.entries(state)['', _ALWAYS])}"
    if hasattr(type(value), "__array__"):
        with suppress(Exception):  # A symbolic tensor has no values to give.
            arrays = [np.asarray(part) for part in (value, *getattr(value, "axes", ()))]  # pandas has labels too.
            if not any(a.dtype.hasobject and " at 0x" in repr(a.flat[:1]) for a in arrays):
                return f"an array ({digest(*(a.astype(np.int64) if a.dtype.kind in 'mM' else a for a in arrays))})"
    return None


def _recipe(value: Any) -> list[object]:
    """What pickle would build a library's object from, less the caches that looking at it fills."""
    if hasattr(type(value), "tocoo"):  # A sparse matrix sorts itself when it is used.
        matrix = value.tocoo(copy=True)
        matrix.sum_duplicates()
        return [matrix.shape, matrix.coords, matrix.data]
    if isinstance(value, np.ma.MaskedArray):  # It chooses its fill value when it is used.
        return [value.data, np.ma.getmaskarray(value), value.view().fill_value]
    reduce = cloudpickle.Pickler.dispatch_table.get(type(value))
    recipe = reduce(value) if reduce else value.__reduce_ex__(4)
    if isinstance(recipe, str):  # Known by name alone, like a built-in.
        return [recipe, getattr(value, "__module__", None)]
    parts = [list(part) if isinstance(part, Iterator) and place > 2 else part for place, part in enumerate(recipe)]
    if len(parts) > 2 and type(parts[2]) is dict:
        parts[2] = {name: held for name, held in parts[2].items() if not _is_cache(type(value), str(name))}
    return parts


def _attributes(value: object) -> list[Part]:
    kind = type(value)
    slots = [name for base in kind.__mro__ for name, held in vars(base).items() if inspect.ismemberdescriptor(held)]
    names = [field.name for field in fields(kind)] if is_dataclass(kind) else []
    found = {name: getattr(value, name, None) for name in names + slots if not name.startswith("__")}
    found |= getattr(value, "__dict__", {})
    if isinstance(value, float | int | str):
        found["value"] = value.__getnewargs__()
    return [Part(name, held) for name, held in found.items() if not _is_cache(kind, name)]


def _visible(value: object) -> dict[str, object]:
    """Its public attributes, and the private ones that the user's own methods mention."""
    own_code = "".join(behaviour(method.__code__) for method in _methods(type(value)).values())
    return {name: held for name, held, _ in _attributes(value) if not name.startswith("_") or repr(name) in own_code}


def _is_cache(kind: type, name: str) -> bool:
    return name.startswith("__") or isinstance(getattr(kind, name, None), cached_property)


def _read_by(function: FunctionType) -> list[Part]:
    return [Part(*item) for item in [*globals_of(function).items(), *variables_of(function).items()]]


def _members(kind: type) -> Iterator[tuple[str, object]]:
    """What the user wrote in this class and its bases, with properties and static methods as their functions."""
    for base in (base for base in kind.__mro__ if is_own(base.__module__)):
        for name, member in sorted(vars(base).items()):
            if isinstance(member, property):
                yield from ((name, function) for function in (member.fget, member.fset) if function)
            elif isinstance(member, cached_property | staticmethod | classmethod):
                yield name, member.func if isinstance(member, cached_property) else member.__func__
            elif not name.startswith(("__annotat", "_abc")):
                yield name, member


def _methods(kind: type) -> dict[int, FunctionType]:
    return {
        place: member
        for place, (_, member) in enumerate(_members(kind))
        if isinstance(member, FunctionType)
        and is_own(member.__globals__.get("__name__"))
        and not member.__code__.co_qualname.startswith("__create_fn__")  # `dataclass` wrote it.
    }


def _class_parts(kind: type) -> list[Part]:
    """The library's class that it extends, what its methods read, and its class attributes."""
    methods = _methods(kind)
    parts = [Part("__bases__", [base for base in kind.__mro__ if not is_own(base.__module__)][:1], _THIS_PYTHON)]
    for field in fields(kind) if is_dataclass(kind) else ():
        default = field.default if field.default_factory is MISSING else field.default_factory
        if default is not MISSING:
            parts.append(Part(f"{field.name} by default", default, _THIS_PYTHON))
    read = [(method, part) for method in methods.values() for part in _read_by(method) if part.name != "__class__"]
    last = {part.name: part.value for _, part in read}
    ambiguous = {part.name for _, part in read if part.value is not last[part.name]}
    parts += [Part(f"{m.__name__}.{p.name}", p.value) if p.name in ambiguous else p for m, p in read]
    for place, (name, member) in reversed(list(enumerate(_members(kind)))):
        is_generated = name.startswith("__") and (name == "__repr__" or not hasattr(member, "__wrapped__"))
        is_slot = inspect.isdatadescriptor(member) and not is_own(type(member).__module__)
        if place not in methods and not is_generated and not is_slot:
            parts.append(Part(name, member, _THIS_PYTHON if name.endswith("_") else _ALWAYS))
    return parts
