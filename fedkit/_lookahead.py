"""Train jobs on other threads, or in other processes, before their results are needed.

A job's result depends on the job alone, so this is a cache: it changes how long a run takes on the
wall clock and nothing else.
"""

import math
import time
import warnings
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import BrokenExecutor, Future
from contextlib import suppress
from functools import cached_property
from typing import Any, Protocol

from fedkit._runtime.threads import pool
from fedkit.errors import SettingError
from fedkit.jobs import Job
from fedkit.state import NOTHING_OWNED, Own
from fedkit.tasks.base import Task

_RESULT_BYTES = 32 * 2**20
# Tiny jobs are quicker in a row than each between two steps of a merge.
_TURN_BYTES = 2**12
_JOBS_PER_WORKER = 64
# Shorter jobs share a call, since the call would take longer than they do.
_CALL_SECONDS = 0.005
_REMOTE_CALL_SECONDS = 0.25
# In multiples of those. A call that has begun cannot be given up.
_LONGEST_CALL = 4
# Less work than this is done sooner than other threads could take it over and hand it back.
_HANDOVER_SECONDS = 0.001
# Enough to keep the workers busy. More would be wasted when the run ends.
_CALLS_AHEAD_PER_WORKER = 3

type Jobs = Sequence[tuple[Job, Own]]
type Timed[Result] = tuple[list[Result], float]
type Ending = Callable[[int], list[Job]]
"""Tells which so many jobs will end next."""
type OwnBefore = Callable[[Job], Own | None]
"""The client's state that a job starts from, or None if that is not known yet. By the job's turn it is."""


class Refusal(SettingError):
    """A worker cannot run what this process holds."""


class Call[Result]:
    """Some jobs that are trained together."""

    def __init__(self, future: Future[Any], read: Callable[[Any], Timed[Result]] = lambda outcome: outcome) -> None:
        self.future, self._read = future, read

    @cached_property
    def outcome(self) -> Timed[Result]:
        while not self.future.done():
            with suppress(TimeoutError):  # Without a timeout, Ctrl-C does not end a wait on Windows.
                self.future.exception(0.5)
        if not isinstance(error := self.future.exception(), Exception | None):
            raise RuntimeError(repr(error))  # A worker's interrupt is over, and must not stop this process again.
        return self._read(self.future.result())


class Elsewhere[Result](Protocol):
    """Other processes that train."""

    @property
    def count(self) -> int: ...

    def submit(self, jobs: Jobs) -> Call[Result]: ...


class Lookahead[Result]:
    """Hands out the results of jobs in the order asked for, keeping a bounded number ready."""

    def __init__(self, task: Task, run: Callable[[Jobs], list[Result]], threads: int) -> None:
        self.remote: Elsewhere[Result] | None = None
        self._task, self._run, self._threads = task, run, threads
        size = sum(vector.nbytes for vector in task.initial)
        self._results_that_fit, self._in_one_turn = _RESULT_BYTES // size, math.ceil(_TURN_BYTES / size)
        self._usual_steps = float(task.steps.mean())
        self._step_seconds = _REMOTE_CALL_SECONDS  # The least seen, which leaves out compiling.
        self._refill_at = 0
        self._ahead: dict[int, tuple[Call[Result], int]] = {}

    @property
    def has_helpers(self) -> bool:
        """Whether jobs can train while this thread does something else."""
        return bool(self.remote) or (self._task.threaded and self._threads > 1)

    def results(self, needed: Sequence[Job], ending: Ending, own_before: OwnBefore) -> Generator[Result]:
        """The results of the `needed` jobs, as a stream."""
        if self.remote or self._task.threaded:
            return self._from_calls(needed, ending, own_before)
        return self._in_turn(needed, own_before)

    def begin(self, needed: Sequence[Job], ending: Ending, own_before: OwnBefore) -> None:
        """Have others start on the jobs that `results` will be asked for, since this thread has other work."""
        self._refill(needed, 0, ending, own_before, may_train_here=False)

    def _in_turn(self, needed: Sequence[Job], own_before: OwnBefore) -> Generator[Result]:
        """On this thread, and none before its merge."""
        jobs: list[tuple[Job, Own]] = []
        for job in needed:
            if len(jobs) == self._in_one_turn or not (own := own_before(job)):
                yield from self._run(jobs)
                jobs, own = [], own_before(job) or NOTHING_OWNED
            jobs.append((job, own))
        yield from self._run(jobs)

    def _from_calls(self, needed: Sequence[Job], ending: Ending, own_before: OwnBefore) -> Generator[Result]:
        for position, job in enumerate(needed):
            if job.id not in self._ahead or len(self._ahead) <= self._refill_at:
                self._refill(needed, position, ending, own_before)
            call, index = self._ahead.pop(job.id)
            try:
                results, seconds = call.outcome
            except Exception as error:
                failure = error
            else:
                self._step_seconds = min(self._step_seconds, seconds)
                yield results[index]
                continue
            yield self._run_again(job, own_before(job) or NOTHING_OWNED, call, failure)

    def _run_again(self, job: Job, own: Own, call: Call[Result], failure: Exception) -> Result:
        """The fault may be a worker's, or that of another job in the call, which may never be needed."""
        self._ahead = {other: place for other, place in self._ahead.items() if place[0] is not call}
        if isinstance(failure, Refusal):
            raise SettingError(*failure.args)
        (result,) = self._run([(job, own)])
        if self.remote and isinstance(failure, BrokenExecutor):
            self.remote, self._ahead = None, {}
            warnings.warn(f"The executor has stopped, so this process trains from now on: {failure}", stacklevel=1)
        elif self.remote:
            warnings.warn(f"A worker failed, so its job was trained in this process: {failure}", stacklevel=1)
        return result

    def _refill(
        self, needed: Sequence[Job], position: int, ending: Ending, own_before: OwnBefore, may_train_here: bool = True
    ) -> None:
        workers, call_seconds = self._crew
        capacity = max(2 * workers, min(self._results_that_fit, _JOBS_PER_WORKER * workers))
        now = needed[position : position + capacity]
        in_a_call = math.ceil(call_seconds / (self._usual_steps * self._step_seconds))
        later = ending(min(capacity - len(now), _CALLS_AHEAD_PER_WORKER * workers * in_a_call))
        # Long jobs go first, so that no worker is left with one at the end of a round. The others keep
        # their order, so that they can be merged while the rest still train.
        jobs = [*sorted(now, key=lambda job: -max(self._steps(job) * self._step_seconds, _CALL_SECONDS)), *later]
        new = [(job, own) for job in jobs if job.id not in self._ahead and job.arrives and (own := own_before(job))]
        self._submit(new, may_train_here)
        more_to_come = later or position + len(now) < len(needed)
        self._refill_at = (len(now) + len(later)) // 2 if more_to_come else 0

    def forget(self, job: Job) -> None:
        """This job's result will never be asked for."""
        self._ahead.pop(job.id, None)

    def rest(self) -> None:
        """Give up work that nobody has begun, so that a finished run leaves the cores alone."""
        # Dask would also cancel the first few, which are running, and a run that goes on would repeat them.
        unfinished = dict.fromkeys(call for call, _ in self._ahead.values() if not call.future.done())
        cancelled = {call for call in list(unfinished)[self._crew[0] :] if call.future.cancel()}
        self._ahead = {job: place for job, place in self._ahead.items() if place[0] not in cancelled}

    def clear(self) -> None:
        """The jobs that were foreseen may never come."""
        self._ahead = {}

    @property
    def _crew(self) -> tuple[int, float]:
        """How many train at once, and how long a call should last."""
        return (self.remote.count, _REMOTE_CALL_SECONDS) if self.remote else (self._threads, _CALL_SECONDS)

    def _submit(self, jobs: Jobs, may_train_here: bool) -> None:
        seconds = [self._steps(job) * self._step_seconds for job, _ in jobs]
        is_brief = sum(seconds) < _HANDOVER_SECONDS
        is_here = (is_brief and may_train_here) or not self._task.threaded
        for group in [jobs] if is_brief and jobs else grouped(jobs, seconds, *self._crew):
            if self.remote:
                call = self.remote.submit(group)
            else:
                submit: Any = _at_once if is_here else pool(self._threads, "jobs").submit
                call = Call(submit(timed, self._task, self._run, group))
            self._ahead.update({job.id: (call, index) for index, (job, _) in enumerate(group)})

    def _steps(self, job: Job) -> int:
        return job.instructions.steps or self._task.steps.item(job.client)


def grouped[T](jobs: Sequence[T], seconds: Sequence[float], workers: int, call_seconds: float) -> list[list[T]]:
    """The jobs of each call. Long calls cost less, so those go first, and short ones let the workers end together."""
    groups, left = list[list[T]](), sum(seconds)
    share = room = 0.0
    for job, length in zip(jobs, seconds, strict=True):
        if room < length / 2:
            if len(groups) % workers == 0:
                share = left / workers
                share = share if share < 2 * call_seconds else min(share / 2, _LONGEST_CALL * call_seconds)
            groups.append([])
            room = share
        groups[-1].append(job)
        room, left = room - length, left - length
    return groups


def timed[Result](task: Task, run: Callable[[Jobs], list[Result]], jobs: Jobs) -> Timed[Result]:
    """Their results, and the seconds that a step took."""
    started = time.perf_counter()
    results = run(jobs)
    seconds = max(time.perf_counter() - started, 1e-6)
    return results, seconds / sum(job.instructions.steps or task.steps.item(job.client) for job, _ in jobs)


def _at_once[T](function: Callable[..., T], *arguments: object) -> Future[T]:
    """Like a pool's `submit`, on this thread. An error waits until a result is asked for, as it would there."""
    future = Future[T]()
    try:
        future.set_result(function(*arguments))
    except Exception as error:
        future.set_exception(error)
    return future
