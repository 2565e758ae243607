"""Turn jobs into results. A job is a pure function of its base model, its instructions and the client's own state."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from fedkit._lookahead import Jobs, Lookahead
from fedkit.errors import DivergenceError
from fedkit.jobs import Fit, Job, Model, PlainData, is_finite, read_only
from fedkit.state import NOTHING_OWNED, Own, State
from fedkit.strategies import guards
from fedkit.strategies.base import Strategy
from fedkit.strategies.device import Device
from fedkit.tasks.base import Task


@dataclass(slots=True)
class Result:
    """What a job gives."""

    job: Job
    model: Model
    loss: float
    steps: int
    rate: float
    """The learning rate of the first step."""
    kept: PlainData = None
    """What the strategy's `local` leaves on the client."""
    report: Mapping[str, PlainData] | None = None


class Trainer:
    """Runs jobs: one call of the task's training loop each, unless the strategy has its own `local`."""

    def __init__(self, task: Task, strategy: Strategy | None, guard: guards.Guard, seed: int) -> None:
        self.task, self.guard, self.seed = task, guard, seed
        self._local = strategy if strategy and strategy.defines("local") else None
        self._penalty = strategy.penalty if strategy and strategy.defines("penalty") else None
        self.strategy = strategy if self._local or self._penalty else None
        """None unless some of its code runs on the clients."""
        self.has_own_state = bool(self._local or task.initial.personal.size)

    def run(self, jobs: Jobs) -> list[Result]:
        """The result of each job, from this own state of its client. May be called on any thread."""
        if self._local:
            return [self._run_local(self._local, job, own) for job, own in jobs]
        task, fits, results = self.task, [self._usual_fit(job, own) for job, own in jobs], []
        for n, (model, loss) in enumerate(task.train(fits, self.seed)):
            steps, rate = task.steps_and_rate(fits[n])
            results.append(Result(jobs[n][0], model, loss, steps, rate))
        return results

    def _usual_fit(self, job: Job, own: Own) -> Fit:
        start = own.fill(job.base) if self.has_own_state else job.base
        return Fit(job.client, start, job.instructions, job.version, (job.number,), None, self._penalty)

    def _run_local(self, strategy: Strategy, job: Job, own: Own) -> Result:
        device = Device(self.task, self._usual_fit(job, own), self.seed)
        with self.guard.calling(strategy, lambda: f"from round {job.version}, in local on client {device.client!r}"):
            weights, kept = guards.pair(strategy.local(device, job.base.weights, own.copy().kept), "local", "own state")
            fit, (model, loss) = device.outcome(weights)
            kept, report = guards.saveable(self.task, own=kept, report=device.reported)
        return Result(job, model, loss, *self.task.steps_and_rate(fit), kept, report)


class Results:
    """One pass over the results of the buffered jobs, in order of arrival. Nothing in the `state` changes.

    Of each result it keeps only what the engine will commit: the loss, and the client's new own state.
    """

    def __init__(self, trainer: Trainer, lookahead: Lookahead[Result], state: State) -> None:
        self.losses: list[float] = []
        self.own: dict[int, Own] = {}
        self._trainer, self._lookahead, self._state = trainer, lookahead, state
        # Under Async a client may start again while its last job waits in the buffer, and must go on from that one.
        self._waiting: dict[int, list[Job]] = {}
        for job in state.buffer if trainer.has_own_state else ():
            self._waiting.setdefault(job.client, []).append(job)
        # Until it is closed, it and this object keep each other alive, and the models with them.
        self._stream = lookahead.results(state.buffer, state.ending, self._own_before)

    def __iter__(self) -> Iterator[Result]:
        try:
            for result in self._stream:  # From `Trainer.run`, which the lookahead calls now or has called already.
                for vector in result.model:
                    if vector.size and not is_finite(vector):
                        raise self._divergence(result.job)
                if self._waiting:
                    self._keep_own(result)
                self.losses.append(result.loss)
                yield result
        except Exception as error:
            self._trainer.guard.not_to_blame_for = error  # It passes through the strategy that reads the updates.
            raise

    def begin(self) -> None:
        """Have the first jobs trained in the background, for a later pass to read."""
        self._stream.close()
        self._lookahead.begin(self._state.buffer, self._state.ending, self._own_before)

    def finish(self) -> None:
        """Run the jobs that the strategy did not read: they change their clients all the same."""
        if len(self.losses) < len(self._state.buffer):
            for _ in self:
                pass
        self._stream.close()

    def _divergence(self, job: Job) -> DivergenceError:
        return DivergenceError(
            f"Client {self._trainer.task.clients[job.client]!r} diverged: its update for round "
            f"{self._state.round + 1} holds NaN or infinity, and was not averaged in. "
            "Try a lower learning rate or scaled features."
        )

    def _keep_own(self, result: Result) -> None:
        client, personal = result.job.client, result.model.personal
        # A copy, or it would keep alive the results of all jobs that shared its call.
        self.own[client] = Own(read_only(personal.copy()) if personal.size else None, result.kept)
        self._waiting[client].pop(0)

    def _own_before(self, job: Job) -> Own | None:
        """None while it depends on a job that has no result yet."""
        if not self._waiting:
            return NOTHING_OWNED
        if (earlier := self._waiting.get(job.client)) and earlier[0] is not job:
            return None
        return self.own.get(job.client) or self._state.own.get(job.client, NOTHING_OWNED)
