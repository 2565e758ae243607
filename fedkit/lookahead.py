"""Train jobs on other threads before their results are needed.

A job's result depends on the job alone, so this is a cache: it changes how long a run takes on the
wall clock and nothing else.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from itertools import accumulate

from fedkit.jobs import Job, Model
from fedkit.tasks.base import Task
from fedkit.threads import pool

_RESULT_BYTES = 32 * 2**20
_JOBS_PER_THREAD = 64
# Costs are in parameters updated. Small jobs share a call, since the call would take longer than they do.
_STEP_COST = 20_000
_CALL_COST = 3_000_000


class Lookahead:
    """Hands out trained models in the order asked for, keeping a bounded number ready."""

    def __init__(self, task: Task, seed: int, threads: int) -> None:
        self._task = task
        self._seed = seed
        self._threads = threads
        fits = _RESULT_BYTES // (task.initial.weights.nbytes + task.initial.statistics.nbytes)
        self._capacity = max(2 * threads, min(fits, _JOBS_PER_THREAD * threads))
        self._refill_at = 0
        self._ahead: dict[int, tuple[Future[list[Model]], int]] = {}

    def results(self, needed: Sequence[Job], arriving: Callable[[int], list[Job]]) -> Iterator[Model]:
        """The models that the `needed` jobs train. `arriving(n)` tells which n jobs will be needed next."""
        for position, job in enumerate(needed):
            if not self._task.threaded:
                yield self._task.train([job], self._seed)[0]
                continue
            if job.id not in self._ahead or len(self._ahead) <= self._refill_at:
                now = needed[position : position + self._capacity]
                later = arriving(self._capacity - len(now))
                # Long jobs go first, so that no thread is left with one at the end of a round. The others keep
                # their order, so that they can be merged while the rest still train.
                self._submit([*sorted(now, key=lambda job: -max(self._cost(job), _CALL_COST)), *later])
                more_to_come = later or position + len(now) < len(needed)
                self._refill_at = (len(now) + len(later)) // 2 if more_to_come else 0
            future, index = self._ahead.pop(job.id)
            yield future.result()[index]

    def forget(self, job: Job) -> None:
        """This job's result will never be asked for."""
        self._ahead.pop(job.id, None)

    def rest(self) -> None:
        """Give up work that no thread has begun, so that a finished run leaves the cores alone."""
        self._ahead = {job: place for job, place in self._ahead.items() if not place[0].cancel()}

    def _submit(self, jobs: list[Job]) -> None:
        jobs = [job for job in jobs if job.id not in self._ahead]
        *costs_before, total = accumulate(map(self._cost, jobs), initial=0)
        calls = self._threads * math.ceil(total / _CALL_COST / self._threads)
        groups = defaultdict[int, list[Job]](list)
        for job, before in zip(jobs, costs_before, strict=True):
            groups[before * calls // total].append(job)
        for group in groups.values():
            future = pool(self._threads, "jobs").submit(self._task.train, group, self._seed)
            self._ahead.update({job.id: (future, index) for index, job in enumerate(group)})

    def _cost(self, job: Job) -> int:
        return self._task.steps.item(job.client) * (job.base.weights.size + _STEP_COST)
