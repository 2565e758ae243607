"""On a Dask cluster the scheduler holds what is shared.

Scattered data would die with its worker, and would draw all calls that need it to that one.
"""

import math
import os
import pickle
import random
import sys
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from functools import partial
from typing import Any

import distributed
from distributed.protocol.serialize import to_serialize
from distributed.utils import sync

from fedkit._workers.base import Stock, Workers, tidy


def _give_dask_its_own_generator() -> None:
    """Its threads draw from Python's global one, and whatever strategy is at work then would get the blame."""
    own = random.Random()
    vars(own)["Random"] = random.Random
    for name, module in list(sys.modules.items()):
        if name.startswith(("dask.", "distributed.")):
            if vars(module).get("random") is random:
                vars(module)["random"] = own
            if vars(module).get("randint") is random.randint:
                vars(module)["randint"] = own.randint


_give_dask_its_own_generator()


class Cluster(Workers):
    """Those of a Dask client. Dask runs the calls of a worker that dies on another."""

    def __init__(self, client: Any) -> None:
        super().__init__(client)
        self._name, self._fetch = client.id, partial(_fetch, os.getpid())
        client.register_plugin(_Depot())
        self.count = max(1, sum(client.nthreads().values()))

    def release(self, value: object) -> None:
        with self._sharing:
            super().release(value)
            self._ask("fedkit_tidy", stock=pickle.dumps(self._stock()))

    def _offer(self, key: int, value: object) -> None:
        content = to_serialize(pickle.dumps(value))  # type: ignore[no-untyped-call]
        self.count = max(1, self._ask("fedkit_put", stock=pickle.dumps(self._stock()), key=key, content=content))

    def _submit[T](self, function: Callable[..., T], *arguments: object) -> Future[T]:
        # In a partial, or Dask would search the arguments for tasks of its own.
        remote, future = self._executor.submit(partial(_quietly, function, *arguments), pure=False), Future[T]()
        future.add_done_callback(lambda _: remote.release())
        self._executor.loop.add_callback(_relay, remote, future)
        return future

    def _ask(self, handler: str, **message: object) -> Any:
        if self._executor.status != "running":
            raise RuntimeError("the Dask client is closed")
        return self._executor.sync(getattr(self._executor.scheduler, handler), **message)


class _Depot(distributed.SchedulerPlugin):
    """One for all clients. What a client has shared goes when it leaves, even if it was killed."""

    name, idempotent = "fedkit", True

    def start(self, scheduler: distributed.Scheduler) -> None:  # type: ignore[override]
        self._scheduler = scheduler
        self.held: dict[str, dict[int, object]] = {}
        scheduler.handlers.update(fedkit_put=self._put, fedkit_get=self._get, fedkit_tidy=self._tidy)

    def remove_client(self, scheduler: distributed.Scheduler, client: str) -> None:
        if client in self.held:
            scheduler.loop.add_callback(self._tidy, pickle.dumps(Stock(client, frozenset(), math.inf)))

    def _put(self, stock: bytes, key: int, content: object) -> int:
        """Tells how many calls can run now, since workers come and go."""
        pickle.loads(stock).prune(self.held)[key] = content
        return self._scheduler.total_nthreads

    def _get(self, sender: str, key: int) -> dict[str, object]:
        return {"content": self.held.get(sender, {}).get(key)}

    async def _tidy(self, stock: bytes) -> None:
        pickle.loads(stock).prune(self.held)
        function = pickle.dumps(partial(tidy, pickle.loads(stock)))
        await self._scheduler.broadcast(msg={"op": "run", "function": function}, on_error="ignore")


def _fetch(process: int, sender: str, key: int) -> object:
    # Dask gives a task one core. A worker inside the user's own process leaves that process's settings alone.
    if os.getpid() != process:
        os.environ.setdefault("LOKY_MAX_CPU_COUNT", "1")
    worker = distributed.get_worker()
    if (content := sync(worker.loop, worker.scheduler.fedkit_get, sender=sender, key=key)["content"]) is None:
        raise _Gone("what the call shares has been let go")
    return pickle.loads(content)


class _Gone(LookupError):
    """The call was given up before it began."""


def _quietly[T](function: Callable[..., T], *arguments: object) -> T | _Gone:
    """Dask would print it as a failure."""
    try:
        return function(*arguments)
    except _Gone as gone:
        return gone


async def _relay(remote: Any, future: Future[Any]) -> None:
    with suppress(InvalidStateError):  # It was cancelled.
        try:
            if isinstance(result := await remote, _Gone):
                raise result
            future.set_result(result)
        except BaseException as error:
            future.set_exception(error)
