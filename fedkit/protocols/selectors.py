"""Who is invited: the built-in ways, and what a selector of your own is given."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fedkit.engine import Engine
from fedkit.errors import Breach, SettingError, check_count
from fedkit.jobs import ClientId, PlainData
from fedkit.protocols.sampling import anyone_free, free_clients, next_draw, next_waking, sample
from fedkit.randomness import derive
from fedkit.trace import OUTCOMES


class Latest(NamedTuple):
    """A client's latest job whose fate is known, as in `trace.jobs`."""

    round: int
    outcome: str
    duration: float
    train_loss: float
    """NaN unless the job was applied."""


class Pool:
    """The clients that could start now, and what the server can know of them. A selector keeps no state of its own."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.round = engine.state.round
        """The round that the chosen clients will start from."""
        self.time = engine.state.time

    @cached_property
    def clients(self) -> list[ClientId]:
        """The ids of those that are idle and online."""
        return self._ids(free_clients(self._engine).tolist())

    @cached_property
    def rng(self) -> np.random.Generator:
        """Random numbers for this choice, which are the same after a resume."""
        return derive(self._engine.seed, "selector", next_draw(self._engine))

    @cached_property
    def state(self) -> PlainData:
        """The strategy's state."""
        return self._engine.protocol.strategy_state(self._engine)

    def draw(self, count: int, by_size: bool = False) -> list[ClientId]:
        """Up to `count` of the `clients` in random order, in a time that does not grow with the population."""
        return self._ids(sample(self._engine, count, by_size, shuffled=True))

    def examples(self, client: ClientId) -> int:
        """How many it holds."""
        return self._engine.task.sizes.item(self._position(client))

    def loss(self, client: ClientId) -> float:
        """The current model's loss on its training examples. Asking takes no virtual time and no traffic."""
        engine, position = self._engine, self._position(client)
        return engine.task.evaluate_client(engine.own(position).fill(engine.state.model), position)["loss"]

    def latest(self, client: ClientId) -> Latest | None:
        """None if it has had no job yet."""
        if (row := self._engine.log.latest(self._position(client))) is None:
            return None
        round = int(row["version"] + row["staleness"]) + 1
        return Latest(round, OUTCOMES[row["outcome"]], float(row["end"] - row["start"]), float(row["train_loss"]))

    def _ids(self, positions: Iterable[int]) -> list[ClientId]:
        return [self._engine.task.clients[position] for position in positions]

    def _position(self, client: ClientId) -> int:
        if (position := self._engine.task.position(client)) is None:
            raise Breach(f"named {client!r}, which is no client: ids look like {self._engine.task.clients[0]!r}")
        return position


class Selector(ABC):
    """Chooses who trains. Yours need not inherit from this: a function `(pool, count) -> ids` will do."""

    @abstractmethod
    def choose(self, pool: Pool, count: int) -> Iterable[ClientId]:
        """Up to `count` different ones of `pool.clients`."""


type SelectorLike = Selector | Callable[[Pool, int], Iterable[ClientId]]


@dataclass(frozen=True)
class PowerOfChoice(Selector):
    """Draw so many `candidates` in proportion to their examples, and invite those on which the model does worst.

    Cho, Wang and Joshi (2020), "Client Selection in Federated Learning: Convergence Analysis and Power-of-Choice
    Selection Strategies". The bias speeds up the first rounds, and can move the point that the run ends at.

    >>> import fedkit as fk
    >>> protocol = fk.Sync(fk.FedAvg(), cohort=1, sampling=PowerOfChoice(candidates=3))
    >>> fk.Simulation(fk.QuadraticTask(1, centers=[1, 9, 2]), protocol).run(1).jobs["client"].tolist()
    [1]
    """

    candidates: int

    def __post_init__(self) -> None:
        check_count("candidates", self.candidates)

    def choose(self, pool: Pool, count: int) -> list[ClientId]:
        return sorted(pool.draw(max(self.candidates, count), by_size=True), key=pool.loss, reverse=True)[:count]


def check_sampling(given: object, names: tuple[str, ...]) -> None:
    """Refuse anything but one of the `names` or a selector."""
    if isinstance(given, type):
        raise SettingError(f"Expected a selector, found the class itself: write {given.__name__}(...).")
    if not (given in names if isinstance(given, str) else hasattr(given, "choose") or callable(given)):
        raise SettingError(
            f"sampling must be one of {', '.join(map(repr, names))}, or a selector such as "
            f"fk.PowerOfChoice(candidates=20), found {given!r}."
        )


def ask(selector: SelectorLike, engine: Engine, count: int) -> list[int]:
    """The positions of the clients that a selector chooses, checked before any of them starts."""
    state, pool = engine.state, Pool(engine)
    if not count or not anyone_free(engine):
        return []
    choose: Any = getattr(selector, "choose", selector)
    with engine.guard.calling(selector, lambda: f"choosing for round {state.round + 1}", "Selector"):
        answer = choose(pool, count)
        if isinstance(answer, str) or not isinstance(answer, Iterable):
            raise Breach(f"must return a list of client ids, but returned {type(answer).__name__}")
        chosen = [pool._position(client) for client in answer]
        if len(chosen) > count:
            raise Breach(f"chose {len(chosen)} clients for {count} places")
        state.notes["declined"] = declined = 0 if chosen or state.flying else state.notes.get("declined", 0) + 1
        # It may be waiting for a client to wake, but not for more than a day's worth of them.
        if declined > len(state.busy) or (declined and next_waking(engine) == math.inf):
            raise Breach("chose nobody, with no job in flight and no other client to wait for")
        for position, times in Counter(chosen).items():
            client = engine.task.clients[position]
            if times > 1:
                raise Breach(f"chose client {client!r} {times} times")
            if state.busy[position] or not engine.devices.is_online(position, state.time):
                away = "busy" if state.busy[position] else "offline"
                raise Breach(f"chose client {client!r}, which is {away}: choose among pool.clients")
    return chosen
