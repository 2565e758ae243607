"""A process pool cannot send to one worker, so each asks this process through a private socket or pipe."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import cache, partial
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client, Connection, Listener
from typing import Any
from weakref import WeakValueDictionary

from fedkit._workers.base import Workers

_offered = WeakValueDictionary[tuple[str, int], Any]()


class Pool(Workers):
    """Those of a `ProcessPoolExecutor`, from `concurrent.futures` or loky."""

    def __init__(self, executor: Any) -> None:
        super().__init__(executor)
        self.count = executor._max_workers
        self._fetch = partial(_fetch, *_serving(os.getpid()))

    def _offer(self, key: int, value: object) -> None:
        _offered[self._name, key] = value

    def _submit[T](self, function: Callable[..., T], *arguments: object) -> Future[T]:
        return self._executor.submit(function, *arguments)


@cache
def _serving(process: int) -> tuple[str, bytes]:
    """The address and the password. A forked process has no copy of the thread, and so starts its own."""
    listener = Listener(backlog=128, authkey=(password := os.urandom(32)))

    def serve() -> None:
        while True:
            with suppress(OSError, EOFError, AuthenticationError):  # The worker has died.
                threading.Thread(target=_answer, args=(listener.accept(),), daemon=True).start()

    threading.Thread(target=serve, name="fedkit-sharing", daemon=True).start()
    return str(listener.address), password


def _answer(connection: Connection) -> None:
    with suppress(OSError, EOFError, KeyError), connection:  # A call that was given up may ask for what is gone.
        connection.send(_offered[connection.recv()])


def _fetch(address: str, password: bytes, sender: str, key: int) -> object:
    with Client(address, authkey=password) as connection:
        connection.send((sender, key))
        return connection.recv()
