"""Train a simulation's jobs on an executor's workers. Each gets the task once, and each model version at most once."""

import os
import sys
import threading
import traceback
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future
from contextlib import contextmanager
from functools import cache, partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from threadpoolctl import ThreadpoolController

from fedkit._fingerprint import Walker
from fedkit._fingerprint.code import is_own
from fedkit._lookahead import Call, Jobs, Refusal, timed
from fedkit._runtime.threads import at_most
from fedkit._workers import keras_settings, pickling, workers_of
from fedkit._workers.packing import Packed, pack
from fedkit.errors import SettingError
from fedkit.jobs import Vector, read_only
from fedkit.strategies.guards import Guard
from fedkit.tasks.base import Task
from fedkit.training import Result, Trainer

_WAY_OUT = "give no executor"
_packed_tasks = WeakKeyDictionary[Task, tuple[object, "_Shipment"]]()
_opening = threading.Lock()


class Remote:
    """Does what `Trainer.run` does, elsewhere."""

    def __init__(self, executor: object, trainer: Trainer) -> None:
        if not (workers := workers_of(executor)):
            raise SettingError(
                f"executor must be a Dask Client or a ProcessPoolExecutor, found {executor!r}. "
                "For threads of this process, give threads=."
            )
        _check_not_forking(executor, trainer.task)
        self._executor, self._workers, self._guard = executor, workers, trainer.guard
        task, strategy = trainer.task, trainer.strategy
        # Own state may hold the user's classes. Sent anew with each job, they would come back as other classes.
        (walker := Walker()).entries(strategy)
        self._classes = [kind for kind in walker.visited() if isinstance(kind, type) and is_own(kind.__module__)]
        hooks = [(hook, strategy.definition(hook)) for hook in ("local", "penalty") if strategy]
        named = [("the strategy", (strategy, trainer.seed, self._classes)), ("settings", _Conditions())]
        self._shipments = _shipment_of(task), *map(_Shipment, pack(named, _WAY_OUT, hooks, known=[task]))

    @property
    def count(self) -> int:
        return self._workers.count

    def submit(self, jobs: Jobs) -> Call[Result]:
        vectors = list({id(vector): vector for job, _ in jobs for vector in job.base if vector.size}.values())
        known = [*self._classes, *vectors]
        content = pickling.dumps(jobs, known)
        try:
            future = self._workers.submit(_train, [*self._shipments, *vectors], content)
        except Exception as error:  # Each kind of executor has its own for being shut down.
            (future := Future()).set_exception(BrokenExecutor(error))
        return Call(future, partial(self._read, [*known, *(job for job, _ in jobs)]))

    def _read(self, known: Sequence[object], reply: bytes) -> tuple[list[Result], float]:
        (outcome, hidden_randomness), _ = pickling.loads(reply, known)
        self._guard.hidden_randomness = self._guard.hidden_randomness or hidden_randomness
        return outcome


def _check_not_forking(executor: Any, task: Task) -> None:
    is_forking = hasattr(executor, "_mp_context") and executor._mp_context.get_start_method() == "fork"
    if is_forking and isinstance(task, getattr(sys.modules.get("fedkit.tasks.keras.task"), "KerasTask", ())):
        raise SettingError('TensorFlow hangs in a forked process: give the pool multiprocessing.get_context("spawn").')


class _Shipment:
    """A worker opens it once."""

    def __init__(self, packed: Packed) -> None:
        self._packed: Packed | None = packed

    def open(self, *known: object) -> Any:
        with _opening:
            if self._packed:
                self._value, self._packed = self._packed.open(known), None
        return self._value


def _shipment_of(task: Task) -> _Shipment:
    """Forks and other runs of one task share it, unless a variable that its code reads has changed."""
    now = Walker(exact=True).entries(task)
    if _packed_tasks.get(task, [None])[0] != now:
        _packed_tasks[task] = now, _Shipment(*pack([("the task", task)], _WAY_OUT))
    return _packed_tasks[task][1]


class _Conditions:
    """The settings of this process that the last bits of a result depend on."""

    def __init__(self) -> None:
        self._keras, self._onednn = keras_settings.chosen(), _uses_onednn()
        self._blas_threads = max((library["num_threads"] for library in _blas().info()), default=None)

    @contextmanager
    def applied(self) -> Iterator[None]:
        if self._onednn is not None and "tensorflow" not in sys.modules:
            os.environ["TF_ENABLE_ONEDNN_OPTS"] = str(int(self._onednn))
        elif self._onednn not in (None, _uses_onednn()):
            raise Refusal(
                "A worker has started TensorFlow with other arithmetic than this process, so results would differ. "
                f"Start the workers with TF_ENABLE_ONEDNN_OPTS={int(bool(self._onednn))}."
            )
        quiet = np.errstate(over="ignore", invalid="ignore")
        with keras_settings.applied(self._keras), _blas().limit(limits=self._blas_threads), at_most(1), quiet:
            yield


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _uses_onednn() -> bool | None:
    """None until TensorFlow is loaded."""
    if "tensorflow" not in sys.modules:
        return None
    from fedkit.tasks.keras._fast.onednn import is_used_everywhere

    return is_used_everywhere()


def _train(task: _Shipment, strategy: _Shipment, conditions: _Shipment, *rest: Any) -> bytes:
    """In a worker. Errors travel as text, since one that cannot be unpickled would break a pool."""
    vectors: list[Vector] = list(map(read_only, rest[:-1]))
    with conditions.open().applied():
        try:
            rule, seed, classes = strategy.open(task.open())
        except Exception as error:
            raise Refusal(f"A worker cannot take up this run. {_in_words(error)}") from None
        trainer, known = Trainer(task.open(), rule, Guard(), seed), [*classes, *vectors]
        try:
            jobs, _ = pickling.loads(rest[-1], known)
            outcome = timed(trainer.task, trainer.run, jobs)
        except (Exception, SystemExit) as error:
            raise RuntimeError(_in_words(error)) from None
    return pickling.dumps((outcome, trainer.guard.hidden_randomness), [*known, *(job for job, _ in jobs)])


def _in_words(error: BaseException) -> str:
    return "".join(traceback.format_exception_only(error)).strip()
