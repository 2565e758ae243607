"""Calls that share large values. A worker fetches each when it first needs it, so a new worker needs no welcome."""

import itertools
import os
import threading
import uuid
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

from fedkit._runtime import heap

# In a worker: what each sender has shared, by key.
_held: dict[str, dict[int, object]] = {}
_holding = threading.Lock()


class Stock(NamedTuple):
    """What a sender shares at one moment."""

    sender: str
    keys: frozenset[int]
    next_key: float
    """Calls may overtake each other, so what was shared later must stay."""

    def prune(self, held: dict[str, dict[int, object]]) -> dict[int, object]:
        """The sender's part of `held`, freed of what it has let go."""
        values = held.setdefault(self.sender, {})
        for key in [key for key in list(values) if key < self.next_key and key not in self.keys]:
            values.pop(key, None)
        return values


class Workers(ABC):
    """The processes of one executor."""

    count: int
    """How many calls can run at once."""
    _fetch: Callable[[str, int], object]
    """Run in a worker, it gets the value that a sender has offered under a key."""

    def __init__(self, executor: Any) -> None:
        self._executor, self._name = executor, f"{os.getpid()}-{uuid.uuid4().hex}"
        self._keys: dict[int, int] = {}
        self._counter, self._sharing = itertools.count(), threading.RLock()

    def submit[T](self, function: Callable[..., T], shared: Sequence[object], *arguments: object) -> Future[T]:
        """`function(*shared, *arguments)` in a worker, which keeps each shared value as long as this process does."""
        with self._sharing:
            keys = [self._key_of(value) for value in shared]
            return self._submit(_call, self._fetch, self._stock(), keys, function, *arguments)

    def release(self, value: object) -> None:
        """No more calls will share it."""
        self._keys.pop(id(value), None)

    def _key_of(self, value: object) -> int:
        if id(value) not in self._keys:
            weakref.finalize(value, self._keys.pop, id(value), None)
            self._offer(key := next(self._counter), value)
            self._keys[id(value)] = key
        return self._keys[id(value)]

    def _stock(self) -> Stock:
        return Stock(self._name, frozenset(self._keys.values()), next(self._counter))

    @abstractmethod
    def _offer(self, key: int, value: object) -> None:
        """Put it where `_fetch` finds it."""

    @abstractmethod
    def _submit[T](self, function: Callable[..., T], *arguments: object) -> Future[T]: ...


def tidy(stock: Stock) -> None:
    """In a worker that may get no further call."""
    stock.prune(_held)


def _call[T](
    fetch: Callable[[str, int], object],
    stock: Stock,
    keys: list[int],
    function: Callable[..., T],
    *arguments: object,
) -> T:
    with _holding:
        held = stock.prune(_held)
        shared = [held[key] if key in held else held.setdefault(key, fetch(stock.sender, key)) for key in keys]
    with heap.reusing_freed():
        return function(*shared, *arguments)
