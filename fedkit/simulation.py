"""Run a task under a protocol, and keep the record."""

import math
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from fedkit import snapshot
from fedkit._runtime import machine
from fedkit._runtime.interrupts import InterruptShield
from fedkit._runtime.progress import progress_bar
from fedkit._runtime.threads import at_most, usual_threads
from fedkit.engine import Engine, Protocol
from fedkit.errors import SettingError, check_count, check_number
from fedkit.jobs import ClientId, Model, PlainData, Vector
from fedkit.network import Network
from fedkit.observers import Keeper, Observer, Releases, RunLogger
from fedkit.protocols.server import Server
from fedkit.release.base import Managers
from fedkit.release.releaser import Releaser
from fedkit.round_log import RoundLog, Until
from fedkit.snapshot import Snapshot
from fedkit.strategies.base import StrategyLike
from fedkit.tasks.base import KerasModel, Task
from fedkit.trace import Trace

_SECONDS_BEFORE_PROGRESS_BAR = 2
_SETTINGS = ("protocol", "network", "seed", "evaluate_every")


class Simulation:
    """Federated training on a virtual clock.

    The same arguments give the same weights and trace, bit for bit, on any number of threads or workers.

    Args:
        task: What is learned.
        protocol: Who trains when, and with which strategy.
        network: How long clients take. By default every job takes one second and arrives.
        seed: The source of all randomness but the model's first weights.
        evaluate_every: Evaluate round 0, every so many rounds after it, and the latest; None for never.
        release: Release managers. Each round they get its metrics and a lazy "model", with the round as key.
        logger: A `Logger`, which keeps metrics and checkpoints in a folder and can resume from them.
        threads: For training and evaluating. By default, one for each core, up to 8.
        executor: A Dask `Client` or a `ProcessPoolExecutor`, whose workers train in place of the threads.
        start: A snapshot of a run on the same task, to go on from. See also `fork`.

    >>> import fedkit as fk
    >>> simulation = Simulation(fk.QuadraticTask([1, 4], [0, 1]), fk.Sync(fk.FedAvg()))
    >>> simulation.run(rounds=100).metrics["round"].max().item(), simulation.weights.round(3)
    (100, array([0.8]))
    """

    def __init__(
        self,
        task: Task,
        protocol: Protocol,
        network: Network | None = None,
        seed: int = 0,
        evaluate_every: int | None = 1,
        release: Managers = (),
        logger: RunLogger | None = None,
        threads: int | None = None,
        *,
        executor: object = None,
        start: Snapshot | None = None,
    ) -> None:
        network = Network() if network is None else network
        threads = usual_threads() if threads is None else threads
        _check_arguments(task, protocol, network, seed, evaluate_every, logger, threads, start)
        self.task, self.protocol, self.network = task, protocol, network
        self.seed, self.evaluate_every = int(seed), evaluate_every
        self._threads, self._executor = threads, executor
        self._origin = {} if start is None else {"start": repr(start)}

        bound = protocol.bind(task, self.seed)
        _check_memory(task, bound)
        self._engine = Engine(task, bound, network, self.seed, threads)
        if executor is not None:
            from fedkit._remote import Remote

            self._engine.lookahead.remote = Remote(executor, self._engine.trainer)
        self._code_at_start = snapshot.describe_code(self._engine)
        self._shield = InterruptShield()
        with at_most(threads):
            self._rounds = RoundLog(self._engine, evaluate_every)

        releaser = Releaser(release)
        self._keeper: Keeper | None = None if logger is None else logger.keeper(task, releaser, self.snapshot)
        self._observers: list[Observer] = [self._keeper] if self._keeper else []
        self._observers += [Releases(releaser, task)] if releaser.managers else []
        with self._running():
            self._begin(start)

    def step(self) -> None:
        """Handle one event: a job ends, a deadline passes, or the buffer is merged."""
        with self._running():
            self._step()

    def run(
        self,
        rounds: int | None = None,
        *,
        time: float | None = None,
        until: Until | None = None,
        progress: bool = True,
    ) -> Trace:
        """Go on until the first of these is true. Calling `run` again continues, after an interrupt or error too.

        Args:
            rounds: So many rounds exist in total.
            time: A round ends at or after this virtual time.
            until: This function is true of an evaluated round's row of `trace.metrics`, which it gets as a dict.
                It sees each row once. After a resume it first sees the saved ones, so it may remember them.
            progress: Whether a progress bar appears after two seconds.
        """
        _check_ends(rounds, time, until)
        last_round, last_time = math.inf if rounds is None else rounds, math.inf if time is None else time
        state = self._engine.state
        done = state.round >= last_round or self._rounds.rows["time"][-1] >= last_time or self._has_reached(until)
        bar = progress_bar(
            total=rounds, initial=state.round, unit="round", leave=False,
            delay=_SECONDS_BEFORE_PROGRESS_BAR, disable=not progress,
        )  # fmt: skip
        try:
            with self._running():
                while not done:
                    if self._step():
                        bar.update()
                        done = state.round >= last_round or state.time >= last_time or self._has_reached(until)
                self._engine.lookahead.rest()
                trace = self.trace
                for observer in self._observers:
                    observer.on_finish(trace)
        finally:
            self._engine.lookahead.rest()
            bar.close()
        return trace

    def _step(self) -> bool:
        """One event of the round: collect updates, train and merge them, restart clients. True if it made a round.

        Training, merging and evaluating are slow and may fail, so they change nothing. The rest is quick, and
        shielded from interrupts. That is why an interrupt or an error always leaves a whole step.
        """
        engine = self._engine
        if not engine.state.merge_due:
            with self._shield:
                engine.advance()  # 1. Collect: the clock jumps to the next job's end, and that job joins the buffer.
                engine.dispatch()  # Under Async, its place is filled at once unless the buffer is full.
            return False

        results = engine.results()  # 2. Train each job as the merge reads it, so a cohort need not fit in memory.
        model, memory = engine.protocol.merge(engine, results)  # 3. Merge: the strategy's arithmetic.
        results.finish()
        if model is not None and self._rounds.will_take_long():
            engine.rehearse(model, memory, results)  # So that the next jobs train while this model is evaluated.
        scores = None if model is None else self._rounds.scores_of_next(model, memory)
        with self._shield:
            engine.commit(model, memory, results)
            try:
                if scores is not None:
                    self._rounds.record(scores)
                    self._announce_round()
            finally:
                engine.dispatch()  # 4. Restart: idle clients begin from the new model.
        if model is None:  # Under asynchronous gossip, many merges make one round.
            return False
        for observer in self._observers:
            observer.after_round(self.round)
        return True

    @property
    def round(self) -> int:
        """How many new versions of the model exist."""
        return self._engine.state.round

    @property
    def time(self) -> float:
        """The virtual clock, in seconds."""
        return self._engine.state.time

    @property
    def is_fork(self) -> bool:
        """Whether its first rounds are those of another run."""
        return "start" in self._origin

    @property
    def version(self) -> Model:
        """The current weights and statistics, as `task.evaluate` takes them."""
        return self._engine.state.model

    @property
    def weights(self) -> Vector:
        """The current shared, trainable parameters, as one flat read-only vector."""
        return self.version.weights

    @property
    def model(self) -> KerasModel:
        """A new, compiled Keras model that holds the current weights."""
        return self.task.to_keras(self.version)

    @property
    def state(self) -> PlainData:
        """A read-only copy of the strategy's state."""
        return self._engine.protocol.strategy_state(self._engine)

    def client_state(self, client: ClientId) -> PlainData:
        """A read-only copy of what the strategy's `local` keeps on this client; None before its first update."""
        return self._engine.own(self._position(client)).copy().kept

    def client_version(self, client: ClientId) -> Model:
        """The model that this client would use: with its personal layers, own weights or gossip node's."""
        return self._engine.protocol.client_model(self._engine, self._position(client))

    def client_model(self, client: ClientId) -> KerasModel:
        """A new, compiled Keras model that holds the `client_version`."""
        return self.task.to_keras(self.client_version(client))

    @property
    def trace(self) -> Trace:
        """The record so far, with scores for the latest round too."""
        with at_most(self._threads):
            return replace(self._trace(), latest_scores=self._rounds.latest_scores())

    def snapshot(self) -> Snapshot:
        """A copy of the run at this very event, jobs in flight and all."""
        return snapshot.take(self._engine, self._trace(), self._settings, self._code_at_start)

    def fork(
        self,
        round: int | None = None,
        *,
        strategy: StrategyLike | None = None,
        without: str | Iterable[str] = (),
        **changes: Any,
    ) -> Simulation:
        """What if? A new simulation that goes on from this one, which is left untouched.

        With another `network` or `seed`, jobs in flight keep their timing. With another strategy they go to that, and
        the server's state stays if its class is the same. With another schedule they and the buffer are dropped.
        Under `Gossip`, without "server_state" every node restarts from the mean. The task must stay the same.

        Args:
            round: A round that the logger holds a checkpoint of. By default, this very event.
            strategy: Another strategy for the same protocol.
            without: Parts to lose on purpose: "server_state", "client_state", "buffer" or "jobs_in_flight".
            **changes: Other arguments of `Simulation`, such as `network`, `protocol` or `logger`.
        """
        if round is None:
            start = self.snapshot()
        elif self._keeper:
            start = self._keeper.checkpoint_of(round)
        else:
            raise SettingError("Forking at an earlier round needs its checkpoint: give the simulation a logger.")
        same = {name: getattr(self, name) for name in ("task", *_SETTINGS)}
        arguments: dict[str, Any] = same | {"threads": self._threads, "executor": self._executor} | changes
        if strategy is not None:
            if not isinstance(arguments["protocol"], Server):
                raise SettingError(f"{arguments['protocol']!r} has no strategy to change: give another protocol.")
            arguments["protocol"] = replace(arguments["protocol"], strategy=strategy)  # type: ignore[arg-type]
        return Simulation(**arguments, start=start.without(*([without] if isinstance(without, str) else without)))

    def _begin(self, start: Snapshot | None) -> None:
        """Stand at the logger's newest checkpoint, or else at `start`, or else at round 0."""
        engine = self._engine
        resumed = self._keeper.run_to_resume(self._settings) if self._keeper else None
        if resumed and "start" in resumed.settings:  # A fork stays one when it is resumed.
            self._settings["start"] = self._origin["start"] = resumed.settings["start"]
        if start := resumed or start:
            snapshot.load(engine, start, self._settings)
            self._rounds.resume(start.trace.round_rows, same_run=resumed is not None)
        engine.dispatch()
        if self._keeper:
            self._keeper.begin(self.version)
        if resumed is None:
            self._announce_round()
            for observer in self._observers:
                observer.after_round(self.round)

    @contextmanager
    def _running(self) -> Iterator[None]:
        # Overflow becomes an error that names the client or the strategy, so NumPy need not warn of it.
        quiet = np.errstate(over="ignore", invalid="ignore")
        with ExitStack() as watchers:
            for observer in self._observers:
                watchers.enter_context(observer.watching())
            with self._shield.installed(), at_most(self._threads), quiet:
                yield

    def _announce_round(self) -> None:
        """Every observer hears of it, even if another fails."""
        if self._observers:
            metrics = self._rounds.latest_metrics()
            with ExitStack() as calls:
                for observer in reversed(self._observers):
                    calls.callback(observer.on_round, self.round, metrics, self.version)

    def _has_reached(self, until: Until | None) -> bool:
        return until is not None and self._rounds.satisfies(until)

    def _trace(self) -> Trace:
        task, engine = self.task, self._engine
        return Trace(
            self._rounds.rows, engine.log.rows, engine.log.unfinished(engine.state), task.clients, task.sizes,
            self.time, self.evaluate_every, dict(self._in_words), engine.protocol.edges(), task.scored_on,
        )  # fmt: skip

    @cached_property
    def _in_words(self) -> dict[str, str]:
        return {name: repr(getattr(self, name)) for name in ("task", "protocol", "network", "seed")}

    @cached_property
    def _settings(self) -> dict[str, str]:
        return snapshot.describe_run(self._engine, **{name: getattr(self, name) for name in _SETTINGS}) | self._origin

    def _position(self, client: ClientId) -> int:
        if (position := self.task.position(client)) is None:
            raise SettingError(f"There is no client {client!r}: ids look like {self.task.clients[0]!r}.")
        return position

    def __repr__(self) -> str:
        return f"<Simulation of {self.protocol!r} at round {self.round}, {self.time:.4g} s>"


def _check_arguments(
    task: object,
    protocol: object,
    network: object,
    seed: object,
    evaluate_every: object,
    logger: object,
    threads: object,
    start: object,
) -> None:
    _check_kind("task", task, Task, "fk.KerasTask(model, data)")
    _check_kind("protocol", protocol, Protocol, "fk.Sync(fk.FedAvg())")
    _check_kind("network", network, Network, "fk.Network.lognormal()")
    check_count("seed", seed, minimum=0)
    check_count("threads", threads)
    if evaluate_every is not None:
        check_count("evaluate_every", evaluate_every)
    if logger is not None:
        _check_kind("logger", logger, RunLogger, 'fk.Logger("runs/first")')
    if start is not None:
        _check_kind("start", start, Snapshot, "simulation.snapshot()")


def _check_kind(name: str, given: object, kind: type, example: str) -> None:
    if isinstance(given, type) or not isinstance(given, kind):
        raise SettingError(f"Expected a {name} such as {example}, found {given!r}.")


def _check_ends(rounds: object, time: object, until: object) -> None:
    if rounds is None and time is None and until is None:
        raise SettingError("Say how far to run: run(rounds=100), run(time=60.0) or run(until=...).")
    if rounds is not None:
        check_count("rounds", rounds, minimum=0)
    if time is not None:
        check_number("time", time)
    if until is not None and not callable(until):
        raise SettingError(f'until must be a function such as lambda m: m["accuracy"] > 0.9, found {until!r}.')


def _check_memory(task: Task, protocol: Protocol) -> None:
    (weights, statistics, personal), clients = task.initial, len(task.clients)
    versions = protocol.versions_alive(clients)
    needed = versions * (weights.nbytes + statistics.nbytes) + clients * personal.nbytes
    if needed > (limit := machine.memory_limit()):
        layers = f" and {clients:,} of its personal layers" if personal.size else ""
        raise SettingError(
            f"This run would hold about {versions:,.0f} copies of the model{layers}, {needed / 1e9:.1f} GB, and the "
            f"memory here is {limit / 1e9:.1f} GB. Use a smaller model or fewer clients at once (cohort, concurrency); "
            "under Async, a larger buffer or a max_staleness also helps."
        )
