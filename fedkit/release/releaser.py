"""Drive release managers from ordinary code, in a script or in a notebook."""

import asyncio
import atexit
import os
import threading
from collections import deque
from concurrent.futures import Future
from functools import cache

from fedkit.errors import HistoryError as HistoryError
from fedkit.errors import ReleaseError as ReleaseError
from fedkit.errors import check_count
from fedkit.release.base import Managers, as_managers, call
from fedkit.release.nests import Nest
from fedkit.release.values import is_lasting, shareable, snapshot

_THREAD_NAME = "fedkit-release"
# Those with work or errors outstanding, which must outlive their owners.
_unfinished: set[Releaser] = set()


class Releaser:
    """Hands values to managers, in order, on a background loop: `asyncio.run` raises inside a notebook.

    A manager's error stops no other manager, and is raised by the next call of any method here.

    Args:
        managers: One release manager or several.
        backlog: How many releases may wait before `release` blocks.

    >>> from fedkit.release import MemoryReleaseManager
    >>> memory = MemoryReleaseManager()
    >>> with Releaser([memory]) as releaser:
    ...     releaser.release({"loss": 0.5}, key=1)
    >>> memory.values()[1]
    {'loss': 0.5}
    """

    def __init__(self, managers: Managers, backlog: int = 32) -> None:
        check_count("backlog", backlog)
        self.managers, self._backlog = as_managers(managers), backlog
        self._turn = asyncio.Lock()
        self._pending: deque[Future[None]] = deque()
        self._errors: deque[BaseException] = deque()
        self._has_begun = False
        self._holds_another_run: dict[int, HistoryError] = {}

    def release(self, value: Nest, key: object) -> None:
        """Queue a copy of `value` as it is now. If a leaf cannot be copied, such as a live model, wait instead."""
        if self.managers:
            value = shareable(snapshot(value))
            self._submit("release", value, key, leave=self._backlog if is_lasting(value) else 0)

    def insert(self, value: Nest, key: int) -> None:
        """Have the CSV and TensorBoard managers add `value` under any key, also an earlier one, and wait for that."""
        self._submit("insert", value, key)

    def rewind(self, key: int | None) -> None:
        """Make every manager forget what came after `key` (None: everything), and wait for that."""
        self._submit("rewind", key)

    def check_next(self, key: int) -> None:
        """Raise a HistoryError if a manager holds a run that one at `key` cannot continue."""
        self._submit("check_next", key)

    def wait(self) -> None:
        """Wait until every manager has had its values, but not for the disk."""
        self._submit("")  # Names no method, so it only takes its turn.

    def flush(self) -> None:
        """Wait until everything released so far is on disk."""
        self._submit("flush")

    def __enter__(self) -> Releaser:
        return self

    def __exit__(self, *error: object) -> None:
        self.flush()

    def _submit(self, method: str, *arguments: object, leave: int = 0) -> None:
        if not self.managers:
            return
        if threading.current_thread().name == _THREAD_NAME:
            raise ReleaseError("A release manager cannot wait for the loop that runs it. Await other managers instead.")
        _unfinished.add(self)
        self._pending.append(asyncio.run_coroutine_threadsafe(self._deliver(method, arguments), _loop()))
        while self._pending and (len(self._pending) > leave or self._pending[0].done() or self._errors):
            self._pending[0].result()
            self._pending.popleft()
        if not self._pending:
            _unfinished.discard(self)
        if self._errors:
            first, *others = self._errors
            self._errors.clear()
            for note in dict.fromkeys(f"Also: {error!r}" for error in others[:3] if error is not first):
                first.add_note(note)
            raise first

    async def _deliver(self, method: str, arguments: tuple[object, ...]) -> None:
        async with self._turn:
            if method == "rewind":
                self._holds_another_run.clear()
            for position, manager in enumerate(self.managers):
                # Otherwise this run's later keys would be taken as the other run's continuation.
                if method == "release" and position in self._holds_another_run:
                    self._errors.append(self._holds_another_run[position])
                    continue
                try:
                    await call(manager, method, *arguments)
                except BaseException as error:
                    error.add_note(f"Raised by {type(manager).__name__}.{method}" + _of_key(arguments))
                    self._errors.append(error)
                    if isinstance(error, HistoryError) and not self._has_begun and method != "insert":
                        self._holds_another_run[position] = error
            self._has_begun |= method == "release"


def _of_key(arguments: tuple[object, ...]) -> str:
    return f" for key {arguments[-1]!r}." if arguments else "."


@cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name=_THREAD_NAME, daemon=True).start()
    return loop


@atexit.register
def _finish() -> None:
    if _unfinished:
        try:
            _unfinished.pop().flush()
        finally:
            _finish()


def _forget_parent() -> None:
    _loop.cache_clear()
    _unfinished.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parent)
