"""A virtual clock and the jobs in flight. It knows nothing of servers: protocols do."""

import heapq
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from typing import Self

import numpy as np

from fedkit._lookahead import Lookahead
from fedkit.errors import FedkitError, SettingError, StalledError
from fedkit.job_log import JobLog
from fedkit.jobs import Instructions, Job, Model, PlainData
from fedkit.network import Devices, Network
from fedkit.state import NOTHING_OWNED, Own, State
from fedkit.strategies.base import Strategy
from fedkit.strategies.guards import Guard
from fedkit.tasks.base import Task
from fedkit.trace import NO_PEER
from fedkit.training import Result, Results, Trainer

_PATIENCE = 20_000


class Protocol(ABC):
    """Who trains when. A frozen dataclass of settings: what changes lives in the engine's `State`."""

    @abstractmethod
    def bind(self, task: Task, seed: int) -> Self:
        """A copy that is ready for this task. Refuses a run that makes no sense."""

    @abstractmethod
    def init(self, model: Model, clients: int) -> PlainData:
        """The first `State.memory`."""

    @abstractmethod
    def dispatch(self, engine: Engine) -> None:
        """Start jobs: at the beginning, after each merge, and whenever `State.dispatch_due` was set."""

    @abstractmethod
    def on_job_end(self, engine: Engine, job: Job) -> None:
        """A job has dropped out, or has arrived and joined the buffer. May set `merge_due` or `dispatch_due`."""

    def on_alarm(self, engine: Engine) -> None:
        """The time in `State.alarm` has come."""
        engine.state.dispatch_due = True

    @abstractmethod
    def merge(self, engine: Engine, results: Iterable[Result]) -> tuple[Model | None, PlainData]:
        """The next round's model (None if the round goes on) and the next memory. Changes nothing."""

    @abstractmethod
    def client_model(self, engine: Engine, client: int) -> Model:
        """The model that this client would use now."""

    @abstractmethod
    def traffic(self, model: Model) -> tuple[float, float]:
        """The bytes that an ordinary job downloads and uploads."""

    @abstractmethod
    def versions_alive(self, clients: int) -> float:
        """About how many copies of the model the run holds at once."""

    def can_be_rehearsed(self) -> bool:
        """Whether `dispatch` runs none of the user's code, so that an extra call on a copy goes unnoticed."""
        return False

    def client_strategy(self) -> Strategy | None:
        """The strategy whose code runs on the clients, if there is one."""
        return None

    def strategy_state(self, engine: Engine) -> PlainData:
        """A read-only copy of it."""
        raise SettingError(f"{type(self).__name__} has no strategy, and so no state of one.")

    def measure(self, engine: Engine, model: Model, memory: PlainData) -> Mapping[str, float]:
        """Metrics of the protocol's own, to go beside the task's."""
        return {}

    def edges(self) -> Sequence[tuple[int, int]]:
        """Which clients can talk to each other, where there is no server."""
        return ()


class Engine:
    """Moves a `State` from event to event. Nothing sleeps: the clock jumps."""

    def __init__(self, task: Task, protocol: Protocol, network: Network, seed: int, threads: int) -> None:
        self.task, self.protocol, self.seed = task, protocol, seed
        strategy, clients = protocol.client_strategy(), len(task.clients)
        self.devices = Devices(network, task, seed, protocol.traffic(task.initial), strategy.effort if strategy else 1)
        self.guard = Guard()
        self.trainer = Trainer(task, strategy, self.guard, seed)
        self.lookahead = Lookahead(task, self.trainer.run, threads)
        self.log = JobLog(self.devices.cost)
        has_own_jitter = network.jitter is not None and not type(network.jitter).__module__.startswith("fedkit.")
        self._may_rehearse, self._awaits_commit = protocol.can_be_rehearsed() and not has_own_jitter, False
        memory = protocol.init(task.initial, clients)
        self.state = State(
            task.initial, memory, np.zeros(clients, bool), np.zeros(clients, np.int64), dispatch_due=True
        )

    def dispatch(self) -> None:
        """Let the protocol start jobs, if that is due. If it fails, it stays due and will draw the same again."""
        state = self.state
        if state.dispatch_due:
            notes = state.notes.copy()
            try:
                self.protocol.dispatch(self)
            except BaseException:
                state.notes = notes
                raise
            state.dispatch_due = False

    def start(self, client: int, base: Model, instructions: Instructions) -> None:
        """Have an idle client train from `base`. When it will end is known at once; its result is not."""
        state = self.state
        number = state.started.item(client)
        timing = self.devices.timing(client, number, state.time, instructions)
        state.flying[state.jobs] = Job(state.jobs, client, number, state.round, base, instructions, timing)
        heapq.heappush(state.queue, (timing.end, state.jobs))
        state.jobs += 1
        state.started[client] = number + 1
        state.busy[client] = True

    def advance(self) -> None:
        """Jump to the next job's end or the alarm, whichever is first, and tell the protocol."""
        state = self.state
        if state.dispatch_due:  # The last one failed, and the clock waits for it.
            return
        if not state.queue or state.wasted_in_a_row > _PATIENCE:
            self._check_progress()
        if state.queue and state.queue[0][0] <= state.alarm:
            state.time, job_id = state.queue[0]
            job = state.flying[job_id]
            if job.arrives:
                self._land(job)
                state.buffer.append(job)
                state.wasted_in_a_row = 0
            else:
                self.cancel(job, "dropped")
            self.protocol.on_job_end(self, job)
        else:
            state.time, state.alarm = state.alarm, math.inf
            self.protocol.on_alarm(self)

    def results(self) -> Results:
        """The result of each buffered job, in order of arrival. Reading one trains it, unless a thread already has."""
        if self._awaits_commit:  # A step failed after its rehearsal, and its merge may now give another model.
            self.lookahead.clear()
        return Results(self.trainer, self.lookahead, self.state)

    def rehearse(self, model: Model, memory: PlainData, results: Results) -> None:
        """Start to train the next merge's jobs, found by running a copy up to it. Only saves time."""
        if not (self._may_rehearse and self.lookahead.has_helpers):
            return
        self._awaits_commit = True
        twin = copy(self)
        twin.state, twin.log = self.state.copy(), JobLog(self.devices.cost)
        twin.commit(model, memory, results)
        with suppress(FedkitError):  # The run itself will meet it.
            while not twin.state.merge_due:
                twin.dispatch()
                twin.advance()
            twin.results().begin()

    def commit(self, model: Model | None, memory: PlainData, results: Results) -> None:
        """Take on the outcome of a merge, on the server and on the clients."""
        state = self.state
        peer = state.notes.get("peer", NO_PEER)
        for n, job in enumerate(state.buffer):
            self.log.record(state, job, "applied", peer, results.losses[n])
        state.own.update(results.own)
        state.updates += len(state.buffer)
        state.buffer, state.lost, state.memory = [], [], memory
        state.merge_due, state.dispatch_due, self._awaits_commit = False, True, False
        if model is not None:
            state.model = model
            state.round += 1

    def cancel(self, job: Job, outcome: str) -> None:
        """Stop a job in flight and record its work as wasted. The client's own state stays as it was."""
        self._land(job)
        self.lookahead.forget(job)
        self.waste(job, outcome)

    def waste(self, job: Job, outcome: str) -> None:
        """Record a job whose result will never be merged."""
        self.log.record(self.state, job, outcome)
        self.state.wasted_in_a_row += 1
        self.state.lost.append(job.client)

    def own(self, client: int) -> Own:
        """What this client's merged jobs have left on it."""
        return self.state.own.get(client, NOTHING_OWNED)

    def _land(self, job: Job) -> None:
        state = self.state
        del state.flying[job.id]
        state.busy[job.client] = False
        while state.queue and state.queue[0][1] not in state.flying:
            heapq.heappop(state.queue)

    def _check_progress(self) -> None:
        state = self.state
        if not state.queue and state.alarm == math.inf:
            cause = "no job is in flight and no client will ever come online"
        elif state.wasted_in_a_row > _PATIENCE + 3 * len(state.flying):
            cause = self.log.why_wasted(_PATIENCE)
        else:
            return
        raise StalledError(f"Round {state.round + 1} cannot be reached: {cause}.")
