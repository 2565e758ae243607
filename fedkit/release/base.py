"""What a release manager is."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Iterable
from numbers import Integral
from typing import Any, Protocol

from fedkit.errors import ReleaseError, SettingError


class Manager(Protocol):
    """All that a manager needs. `release` may be `async` or not."""

    def release(self, value: Any, key: Any) -> object: ...


type Managers = Manager | Iterable[Manager]


class ReleaseManager(ABC):
    """Takes values out of a run. Your own needs only `release`, and need not inherit from this class."""

    @abstractmethod
    async def release(self, value: Any, key: Any) -> None:
        """Take `value`, a nest whose leaves may be references, under `key`, such as the round."""

    async def rewind(self, key: int | None) -> None:  # noqa: B027
        """Forget everything released after `key`. None forgets everything."""

    async def flush(self) -> None:  # noqa: B027
        """Return once everything released is on disk."""

    async def check_next(self, key: int) -> None:  # noqa: B027
        """Raise a HistoryError if a run that is at `key` cannot be the run held here."""


async def call(manager: Manager, method: str, *arguments: object) -> None:
    """Call a method that a user's own manager may lack, or may have written without `async`."""
    if hasattr(manager, method):
        result = getattr(manager, method)(*arguments)
        if inspect.isawaitable(result):
            await result


def as_managers(given: Any) -> tuple[Manager, ...]:
    """One manager or several, as a tuple."""
    several = isinstance(given, Iterable) and not isinstance(given, str) and not hasattr(given, "release")
    managers = tuple(given) if several else (given,)
    for manager in managers:
        if isinstance(manager, type) or not callable(getattr(manager, "release", None)):
            raise SettingError(
                f"Expected a release manager such as fk.release.MemoryReleaseManager(), found {manager!r}."
            )
    return managers


def whole_key(key: object) -> int:
    """The key as a step that can be ordered, and put in a file or a path."""
    if isinstance(key, bool) or not isinstance(key, Integral) or not 0 <= int(key) < 2**63:
        raise ReleaseError(f"Expected a whole number of at least 0 as the key, such as the round, found {key!r}.")
    return int(key)
