"""What Sync and Async share: a server that sends out its model and merges answers with a strategy."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from functools import cached_property, partial
from typing import Self

from fedkit.engine import Engine, Protocol
from fedkit.errors import SettingError, check_count
from fedkit.jobs import PLAIN_TRAINING, Instructions, Model, PlainData, Vector
from fedkit.protocols.chances import Chances
from fedkit.protocols.sampling import sample
from fedkit.protocols.selectors import PowerOfChoice, SelectorLike, ask
from fedkit.strategies import guards
from fedkit.strategies.base import Setting, Strategy, Update
from fedkit.strategies.own import as_strategy
from fedkit.tasks.base import Task
from fedkit.training import Result

_CLIENTS_NAMED = 10


@dataclass(frozen=True, repr=False)
class Server(Protocol):
    """The part of a protocol that is the same whether or not the server waits."""

    strategy: Strategy
    _: KW_ONLY
    sampling: str | SelectorLike = "uniform"
    max_staleness: int | None = None
    _chances: Chances | None = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "strategy", as_strategy(self.strategy))
        if self.max_staleness is not None:
            check_count("max_staleness", self.max_staleness, minimum=0)

    def merge(self, engine: Engine, results: Iterable[Result]) -> tuple[Model, PlainData]:
        """The strategy makes the next weights from the updates, and the next statistics from theirs.

        The protocol's `memory` is the strategy's state.
        """
        strategy, model = self.strategy, engine.state.model
        measured: list[tuple[Vector, float]] = []
        stream = self._updates(engine, results, measured)
        updates = stream if strategy.streams else list(stream)
        with self._calling(engine):
            memory = self._observed(engine, invited=()) if engine.state.lost else engine.state.memory
            # Locking visits every client's state, which is too slow to do for each update where it is not needed.
            memory = memory if memory is None or strategy.is_vetted else guards.locked(memory)
            weights, memory = guards.pair(strategy.apply(model.weights, updates, memory), "apply", "state")
            weights, statistics = guards.finite(guards.vector(weights, model.weights)), model.statistics
            if measured:  # By the updates that `apply` has read.
                merged = strategy.merge_statistics(statistics, *zip(*measured, strict=True))
                statistics = guards.finite(guards.vector(merged, statistics, "statistics"), "statistics")
        return Model(weights, statistics, model.personal), memory

    def _updates(
        self, engine: Engine, results: Iterable[Result], measured: list[tuple[Vector, float]]
    ) -> Iterator[Update]:
        """Also adds each one's statistics and importance to `measured`."""
        task, round = engine.task, engine.state.round
        for result in results:
            job, trained = result.job, result.model
            update = Update.quickly(
                client=task.clients[job.client],
                examples=task.sizes.item(job.client),
                staleness=round - job.version,
                weights=trained.weights,
                _start=job.base.weights,
                steps=result.steps,
                instructions=job.instructions,
                learning_rate=result.rate,
                train_loss=result.loss,
                duration=job.timing.end - job.timing.start,
                round=round + 1,
                chance=1.0 if self._chances is None else self._chances.of(job, engine),
                report=result.report,
            )
            if trained.statistics.size:
                measured.append((trained.statistics.copy(), update.importance))
            yield update

    def _select(self, engine: Engine, count: int, shuffled: bool = False) -> list[int]:
        """Up to `count` idle, online clients."""
        if isinstance(self.sampling, str):
            return sample(engine, count, self.sampling == "size", shuffled)
        return ask(self.sampling, engine, count)

    def _invite(self, engine: Engine, clients: Sequence[int]) -> None:
        """Send these clients the current model and the strategy's instructions. If that fails, none has started."""
        state = engine.state
        if not (clients and self._has_a_say):
            for client in clients:
                engine.start(client, state.model, PLAIN_TRAINING)
            return
        with self._calling(engine, clients):
            memory = self._observed(engine, invited=clients)
            orders = [(client, self._instructions(engine, client, memory)) for client in clients]
        state.memory, state.lost = memory, []
        for client, told in orders:
            engine.start(client, state.model if told.start is None else state.model._replace(weights=told.start), told)

    def _instructions(self, engine: Engine, client: int, memory: PlainData) -> Instructions:
        given = self.strategy.instruct(engine.task.clients[client], memory)
        return given if given is PLAIN_TRAINING else guards.instructions(given, engine.state.model.weights)

    def _observed(self, engine: Engine, invited: Sequence[int]) -> PlainData:
        """The strategy's state once it has heard who is invited and whose jobs were lost."""
        memory, lost, ids = engine.state.memory, engine.state.lost, engine.task.clients
        if not ((invited or lost) and self.strategy.defines("observe")):
            return memory
        return self.strategy.observe([ids[i] for i in invited], [ids[i] for i in lost], guards.locked(memory))

    def _cancel_stale(self, engine: Engine) -> None:
        """Stopping a job as soon as it is too stale, and not when it arrives, frees its old model."""
        flying = engine.state.flying
        while self.max_staleness is not None and flying:
            oldest = next(iter(flying.values()))
            if engine.state.round - oldest.version <= self.max_staleness:
                break
            engine.cancel(oldest, "stale")

    def init(self, model: Model, clients: int) -> PlainData:
        return guards.locked(self.strategy.init(model.weights))

    def can_be_rehearsed(self) -> bool:
        return isinstance(self.sampling, str) and (self.strategy.is_vetted or not self._has_a_say)

    def client_strategy(self) -> Strategy:
        return self.strategy

    def strategy_state(self, engine: Engine) -> PlainData:
        return guards.locked(engine.state.memory)

    def client_model(self, engine: Engine, client: int) -> Model:
        own = engine.own(client).copy()
        model = own.fill(engine.state.model)
        with self._calling(engine, [client]):
            chosen = self.strategy.client_weights(model.weights, own.kept)
            if isinstance(chosen, Model):
                return chosen
            return model if chosen is model.weights else model._replace(weights=guards.vector(chosen, model.weights))

    def measure(self, engine: Engine, model: Model, memory: PlainData) -> Mapping[str, float]:
        if not self._measures:
            return {}
        with self._calling(engine, []):
            return guards.numbers(self.strategy.measure(model.weights, guards.locked(memory)))

    def traffic(self, model: Model) -> tuple[float, float]:
        down, up = self.strategy.traffic(model.weights)
        return down + model.statistics.nbytes, up + model.statistics.nbytes

    def _bound(self, task: Task, seed: int, updates: int, places: int, all_at_once: bool) -> Self:
        """For a protocol that merges so many `updates`, and has `places` clients at work."""
        self._check_enough(updates)
        chances = None
        if isinstance(self.sampling, PowerOfChoice):
            chances = Chances(self.sampling.candidates, all_at_once=True)
        elif self.sampling == "size":
            chances = Chances(places, all_at_once)
        return replace(self, strategy=self.strategy.bind(Setting(task, self, updates, seed)), _chances=chances)

    def _check_enough(self, updates: int) -> None:
        if updates < self.strategy.min_updates:
            raise SettingError(
                f"{self.strategy!r} needs at least {self.strategy.min_updates} updates a round, "
                f"and this protocol gives it {updates}: use a larger cohort or buffer."
            )

    def _vectors_held(self, updates: int, clients: int) -> int:
        """The copies of the model that the strategy needs: each update twice and once stacked, unless it streams."""
        return 2 + (0 if self.strategy.streams else 3 * updates) + self.strategy.vectors_per_client * clients

    @cached_property
    def _has_a_say(self) -> bool:
        """Whether the strategy needs to hear of an invitation."""
        return self.strategy.defines("instruct") or self.strategy.defines("observe")

    @cached_property
    def _measures(self) -> bool:
        return self.strategy.defines("measure")

    def _calling(self, engine: Engine, positions: Sequence[int] | None = None) -> AbstractContextManager[None]:
        """A fault names these clients, or else those in the buffer."""
        return engine.guard.calling(self.strategy, partial(_where, engine, positions))

    def __repr__(self) -> str:
        ordered = sorted((field for field in fields(self)[1:] if field.repr), key=lambda field: bool(field.kw_only))
        values = {f.name: getattr(self, f.name) for f in ordered if getattr(self, f.name) != f.default}
        given = [f"{name}={guards.short_repr(value)}" for name, value in values.items()]
        return f"{type(self).__name__}({', '.join([repr(self.strategy), *given])})"


def _where(engine: Engine, positions: Sequence[int] | None) -> str:
    clients = [job.client for job in engine.state.buffer] if positions is None else positions
    named = ", ".join(repr(engine.task.clients[client]) for client in clients[:_CLIENTS_NAMED])
    named += f" and {len(clients) - _CLIENTS_NAMED} more" if len(clients) > _CLIENTS_NAMED else ""
    return f"round {engine.state.round + 1}" + (f", clients {named}" if clients else "")


def check_population(name: str, wanted: int, task: Task) -> None:
    """Refuse to ask for more clients than there are."""
    if wanted > len(task.clients):
        raise SettingError(f"{name} is {wanted}, but the task has only {len(task.clients)} clients.")
