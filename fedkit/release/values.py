"""Values, and references to values that are costly to make."""

import asyncio
import inspect
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, TypeIs

import numpy as np

from fedkit.errors import SettingError
from fedkit.release.nests import Nest, leaves, map_leaves

PLAIN = (float, int, str, bytes, type(None), np.generic, np.ndarray)


class MaterializableValueReference(ABC):
    """Stands in for a value. Any object with `async get_value()` is one."""

    @abstractmethod
    async def get_value(self) -> Any:
        """The value itself."""


class LazyReference(MaterializableValueReference):
    """The result of `function()`, computed once, and only if some manager asks for it.

    The function, which may be `async`, can run after the run has moved on: bind what it needs now.
    """

    def __init__(self, function: Callable[[], object]) -> None:
        if not callable(function):
            raise SettingError(f"Expected a function of no arguments, found {function!r}.")
        self._function: Callable[[], object] | None = function
        self._value: object = None
        self._lock = threading.Lock()

    async def get_value(self) -> Any:
        with self._lock:
            if self._function is not None:
                value = self._function()
                self._value = asyncio.ensure_future(value) if inspect.isawaitable(value) else value
                self._function = None
        return await asyncio.shield(self._value) if asyncio.isfuture(self._value) else self._value

    def __repr__(self) -> str:
        return "<LazyReference>"


def is_reference(leaf: object) -> TypeIs[MaterializableValueReference]:
    return hasattr(leaf, "get_value")


async def materialize_value(value: Nest) -> Any:
    """The same nest with its references replaced by their values, which are fetched concurrently.

    >>> asyncio.run(materialize_value({"loss": 0.5, "norms": [LazyReference(lambda: 3.0)]}))
    {'loss': 0.5, 'norms': [3.0]}
    """
    references = {id(leaf): leaf for _, leaf in leaves(value) if is_reference(leaf)}
    if not references:
        return value
    results = await asyncio.gather(*(reference.get_value() for reference in references.values()))
    resolved = dict(zip(references, results, strict=True))
    return map_leaves(lambda _, leaf: resolved.get(id(leaf), leaf), value)


def without_model(value: Nest) -> Nest:
    """The value less the "model" reference that a simulation offers beside its metrics."""
    if isinstance(value, Mapping) and is_reference(value.get("model")):
        return {name: part for name, part in value.items() if name != "model"}
    return value


def shareable(value: Nest) -> Nest:
    """The same nest, with references that are resolved once however many managers ask."""
    once: dict[int, LazyReference] = {}

    def share(_: object, leaf: object) -> object:
        if is_reference(leaf) and not isinstance(leaf, LazyReference):
            return once.setdefault(id(leaf), LazyReference(leaf.get_value))
        return leaf

    return map_leaves(share, value)


def is_array(leaf: object) -> bool:
    """Whether it is an array, a tensor or a variable. A pandas table is more than its array."""
    return hasattr(leaf, "__array__") and not hasattr(leaf, "iloc")


def is_lasting(value: Nest) -> bool:
    """Whether a `snapshot` of it stays as it is while training goes on. A live model does not."""
    return all(isinstance(leaf, PLAIN) or is_array(leaf) or is_reference(leaf) for _, leaf in leaves(value))


def snapshot(value: Nest) -> Nest:
    """The same nest with its arrays, tensors and variables as NumPy copies, which later training cannot change."""
    return map_leaves(lambda _, leaf: np.asarray(leaf).copy()[()] if is_array(leaf) else leaf, value)
