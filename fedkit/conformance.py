"""Check that a strategy keeps its side of the contract."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np
import optree

from fedkit._disk.codec import pack
from fedkit.errors import SettingError, StateError, StrategyError
from fedkit.jobs import ClientId, Instructions, PlainData, Vector
from fedkit.network import Network
from fedkit.protocols.asynchronous import Async
from fedkit.protocols.selectors import SelectorLike
from fedkit.protocols.server import Server
from fedkit.protocols.synchronous import Sync
from fedkit.randomness import derive
from fedkit.simulation import Simulation
from fedkit.snapshot import Snapshot
from fedkit.strategies import Strategy, Update, Wrapper, as_strategy
from fedkit.strategies.base import StrategyLike
from fedkit.tasks.base import Task
from fedkit.tasks.quadratic import QuadraticTask

_ROUNDS = 6
_UPDATES = 8


def check_strategy(
    strategy: StrategyLike, task: Task | None = None, *, sampling: str | SelectorLike = "uniform"
) -> list[str]:
    """Run a strategy briefly with all clients, with a cohort and with stale updates, and list the checks it passed.

    One that has `local` or `observe` also meets dropouts and late updates. This says whether the strategy is
    well-behaved, not whether its formula is right.

    Args:
        strategy: A strategy, an object with `apply`, or a function of `(weights, updates)`.
        task: By default a small `QuadraticTask`. Give your own if the strategy depends on its clients or size,
            or needs a Keras model.
        sampling: A selector to check along with it.

    Raises:
        StrategyError: A check failed. The message names it, and what to change.

    >>> check_strategy(lambda weights, updates: weights + np.mean([u.delta for u in updates], axis=0))
    ['shapes', 'repeatable', 'inputs untouched', 'resumable']
    """
    strategy = as_strategy(strategy)
    updates = max(_UPDATES, strategy.min_updates)
    task = _small_task(2 * updates) if task is None else task
    protocols = _accepted_protocols(strategy, task, min(updates, len(task.clients)), sampling)
    for protocol in protocols:
        _check(protocol, task, Network.lognormal())
    if strategy.defines("local") or strategy.defines("observe"):
        for protocol in protocols:
            late = replace(protocol, deadline=3) if isinstance(protocol, Sync) else protocol
            _check(late, task, Network.lognormal(dropout=0.2))
    return ["shapes", "repeatable", "inputs untouched", "resumable"]


def _check(protocol: Server, task: Task, network: Network) -> None:
    def run(strategy: Strategy, rounds: int = _ROUNDS, start: Snapshot | None = None) -> Simulation:
        simulation = Simulation(task, replace(protocol, strategy=strategy), network, start=start)
        simulation.run(rounds, progress=False)
        return simulation

    def require(check: str, other: Simulation, advice: str) -> None:
        if other.trace != first.trace or _models(other) != _models(first):
            raise StrategyError(f"{protocol!r} is not {check}: {advice}.")

    strategy = deepcopy(protocol.strategy)
    first = run(strategy)  # Every run checks the shape of the weights, and that they are finite.
    require(
        "repeatable", run(strategy),
        "a second run gave other weights. Keep what changes in the state or the client's own, not on self or in a "
        "global, and draw random numbers from a generator with a fixed seed, or from device.rng",
    )  # fmt: skip
    with _saving(protocol):
        require("able to stream", run(_Watched(strategy)), "it reads `updates` more than once, so `streams` is false")
        paused = run(deepcopy(protocol.strategy), _ROUNDS // 2)
        paused.step()
        snapshot = paused.snapshot()
    paused.run(_ROUNDS, progress=False)  # Moves on whatever is kept outside the snapshot.
    require(
        "resumable", run(deepcopy(protocol.strategy), start=snapshot),
        "a run that was saved and taken up again gave other weights. Keep what changes in the state",
    )  # fmt: skip


def _models(simulation: Simulation) -> list[bytes]:
    """The server's and every client's."""
    models = [simulation.version, *map(simulation.client_version, simulation.task.clients)]
    return [vector.tobytes() for model in models for vector in model]


@dataclass(frozen=True, repr=False)
class _Watched(Wrapper):
    """Arrays are locked, but the lists and dicts around them are not."""

    def apply(self, weights: Vector, updates: Iterable[Update], state: PlainData) -> tuple[Vector, PlainData]:
        updates = list(updates)
        with self._unchanged(weights=weights, updates=updates, state=state):
            return self.strategy.apply(weights, updates, state)

    def instruct(self, client: ClientId, state: PlainData) -> Instructions:
        with self._unchanged(state=state):
            return self.strategy.instruct(client, state)

    @contextmanager
    def _unchanged(self, **inputs: object) -> Iterator[None]:
        def packed() -> dict[str, object]:
            # Drawing from a generator changes it, which is allowed.
            fixed = optree.tree_map(lambda leaf: None if isinstance(leaf, np.random.Generator) else leaf, inputs)
            return {name: pack({name: value}, self.setting.task.clients) for name, value in fixed.items()}

        before = packed()
        yield
        if changed := [name for name, after in packed().items() if after != before[name]]:
            raise StrategyError(
                f"Strategy {self!r} changed the {changed[0]} that it was given. Leave inputs untouched and "
                "build new ones, as in `state | {key: value}` or `sorted(updates, key=...)`."
            )

    def __repr__(self) -> str:
        return repr(self.strategy)


@contextmanager
def _saving(protocol: Server) -> Iterator[None]:
    try:
        yield
    except StateError as error:
        raise StrategyError(f"{protocol!r} is not resumable: {error}") from error


def _accepted_protocols(strategy: Strategy, task: Task, updates: int, sampling: str | SelectorLike) -> list[Server]:
    """A strategy may refuse some protocols in `bind`, but not all."""
    protocols: list[Server] = [Sync(strategy), Sync(strategy, updates, sampling=sampling)]
    if sampling != "poisson":
        concurrency = None if sampling == "uniform" else updates
        protocols.append(Async(strategy, concurrency, updates, sampling=sampling))
    accepted, refusals = [], []
    for protocol in protocols:
        try:
            protocol.bind(task, seed=0)
            accepted.append(protocol)
        except SettingError as refusal:
            refusals.append(refusal)
    if not accepted:
        refusals[0].add_note("To check it on a task that suits it, call check_strategy(strategy, task).")
        raise refusals[0]
    return accepted


def _small_task(clients: int) -> Task:
    rng, shape = derive(0, "conformance"), (clients, 5)
    return QuadraticTask(rng.uniform(0.5, 2, shape), rng.normal(size=shape), examples=rng.integers(1, 50, clients))
