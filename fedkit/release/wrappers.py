"""Managers that choose what reaches other managers."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from time import monotonic

from fedkit.errors import SettingError, check_count
from fedkit.release.base import Manager, Managers, ReleaseManager, as_managers, call, whole_key
from fedkit.release.nests import OMIT, LeafPath, Nest, map_leaves
from fedkit.release.values import shareable


class GroupingReleaseManager(ReleaseManager):
    """Releases to all of `release_managers` concurrently. One's failure does not stop the others."""

    def __init__(self, release_managers: Managers) -> None:
        self.managers = as_managers(release_managers)

    async def release(self, value: Nest, key: object) -> None:
        await self._each("release", shareable(value), key)

    async def rewind(self, key: int | None) -> None:
        await self._each("rewind", key)

    async def flush(self) -> None:
        await self._each("flush")

    async def check_next(self, key: object) -> None:
        await self._each("check_next", key)

    async def _each(self, method: str, *arguments: object) -> None:
        calls = (call(manager, method, *arguments) for manager in self.managers)
        for outcome in await asyncio.gather(*calls, return_exceptions=True):
            if outcome is not None:
                raise outcome


class FilteringReleaseManager(GroupingReleaseManager):
    """Releases the leaves for which `filter_fn(path)` is true. A path is a tuple, such as ("train", "loss").

    Lists close up around what is left out, and a named tuple that loses a field becomes a dict.
    """

    def __init__(self, release_manager: Managers, filter_fn: Callable[[LeafPath], bool]) -> None:
        if not callable(filter_fn):
            raise SettingError(f"Expected a filter such as lambda path: path[-1] == 'loss', found {filter_fn!r}.")
        super().__init__(release_manager)
        self.filter_fn = filter_fn

    async def release(self, value: Nest, key: object) -> None:
        kept = map_leaves(lambda path, leaf: leaf if self.filter_fn(path) else OMIT, value)
        await (self.check_next(key) if kept is OMIT else super().release(kept, key))


class PeriodicReleaseManager(GroupingReleaseManager):
    """Releases under the keys that are multiples of `periodicity`, so a restart shifts nothing.

    With a `timedelta`, it releases under the first key that comes so long after the last one that it released, or
    after it was made. That is real time and not virtual, so the keys differ from run to run.
    """

    def __init__(self, release_manager: Managers, periodicity: int | timedelta) -> None:
        if not isinstance(periodicity, timedelta):
            check_count("periodicity", periodicity)
        elif periodicity <= timedelta(0):
            raise SettingError(f"periodicity must be a positive length of time, found {periodicity!r}.")
        super().__init__(release_manager)
        self.periodicity = periodicity
        self._released_at = monotonic()
        self._verdict: tuple[object, bool] | None = None

    async def release(self, value: Nest, key: object) -> None:
        await (super().release(value, key) if self._is_due(key) else self.check_next(key))

    def _is_due(self, key: object) -> bool:
        if not isinstance(self.periodicity, timedelta):
            return whole_key(key) % self.periodicity == 0
        if self._verdict is None or self._verdict[0] != key:  # The parts of one row stay together.
            is_due = (now := monotonic()) - self._released_at >= self.periodicity.total_seconds()
            self._verdict, self._released_at = (key, is_due), now if is_due else self._released_at
        return self._verdict[1]


class DelayedReleaseManager(GroupingReleaseManager):
    """Releases under the keys from `delay` on."""

    def __init__(self, release_manager: Managers, delay: int) -> None:
        check_count("delay", delay, minimum=0)
        super().__init__(release_manager)
        self.delay = delay

    async def release(self, value: Nest, key: object) -> None:
        await (self.check_next(key) if whole_key(key) < self.delay else super().release(value, key))


def innermost(managers: Iterable[Manager]) -> Iterator[Manager]:
    """The managers that values end up in, however they are wrapped."""
    for manager in managers:
        yield from innermost(manager.managers) if isinstance(manager, GroupingReleaseManager) else [manager]
