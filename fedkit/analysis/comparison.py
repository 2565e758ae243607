"""Run several protocols over the same seeds."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from fedkit.analysis.runs import blown_up, tells_of_divergence, told_apart
from fedkit.engine import Protocol
from fedkit.errors import DivergenceError, SettingError, StrategyError, check_count
from fedkit.network import Network
from fedkit.simulation import Simulation
from fedkit.tasks.base import Task
from fedkit.trace import Trace

type TaskMaker = Task | Callable[[int], Task]
type Tasks[Name] = TaskMaker | Mapping[Name, TaskMaker]


def compare[Name](
    task: Tasks[Name],
    protocols: Mapping[Name, Protocol] | Sequence[Protocol],
    network: Network | None = None,
    *,
    rounds: int | None = None,
    time: float | None = None,
    seeds: int | Iterable[int] = 5,
    progress: bool = True,
    **settings: Any,
) -> dict[Hashable, list[Trace]]:
    """Run each protocol with each seed. Under one seed, all of them meet the same delays.

    A run that diverges ends there, and its trace's `diverged` says why.

    Args:
        task: A task, or a function from the seed to one, to vary the first weights or the partition too. Or a dict
            with either for each protocol's name.
        protocols: `{name: protocol}`, or a list.
        network: For every run.
        rounds: Stop after so many rounds.
        time: Stop at this virtual time. Rounds differ in cost between protocols, so this is the fairer budget.
        seeds: How many, or which.
        progress: Whether a long run shows a progress bar.
        **settings: More arguments of `Simulation`, such as `evaluate_every`.
    """
    if isinstance(protocols, Mapping):
        by_name: dict[Hashable, Protocol] = dict(protocols.items())
    else:
        listed = list(protocols) if isinstance(protocols, Iterable) else [protocols]
        by_name = dict(zip(told_apart([repr(protocol) for protocol in listed]), listed, strict=True))
    makers = task_of_each(task, list(by_name))
    distinct = {id(maker): maker for maker in makers.values()}
    runs: dict[Hashable, list[Trace]] = {name: [] for name in by_name}
    for seed in chosen_seeds("seeds", seeds):
        tasks = {key: seeded(maker, seed) for key, maker in distinct.items()}
        for name, protocol in by_name.items():
            simulation = Simulation(tasks[id(makers[name])], protocol, network, seed, **settings)
            runs[name].append(attempt(simulation, rounds, time, progress))
    return runs


def attempt(simulation: Simulation, rounds: int | None, time: float | None, progress: bool = False) -> Trace:
    """The run's trace, as far as it came if it diverged."""
    try:
        trace = simulation.run(rounds, time=time, progress=progress)
    except (DivergenceError, StrategyError) as error:
        if not tells_of_divergence(str(error)):
            raise
        return replace(simulation.trace, diverged=str(error))
    return replace(trace, diverged=blown_up(trace.metrics))


def chosen_seeds(name: str, seeds: int | Iterable[int], first: int = 0) -> list[int]:
    """So many from `first` on, or these."""
    if not isinstance(seeds, Iterable):
        check_count(name, seeds)
    chosen = list(seeds if isinstance(seeds, Iterable) else range(first, first + seeds))
    if not chosen or len(set(chosen)) < len(chosen):
        raise SettingError(f"{name} must be one or more different numbers, found {chosen}.")
    return chosen


def task_of_each[Name](task: Tasks[Name], names: Sequence[Hashable]) -> dict[Hashable, TaskMaker]:
    if not isinstance(task, Mapping):
        return dict.fromkeys(names, task)
    if task.keys() != set(names):
        raise SettingError(f"Expected a task for each of {list(names)}, found tasks for {list(task)}.")
    return dict(task.items())


def seeded(task: TaskMaker, seed: int) -> Task:
    return task(seed) if callable(task) and not isinstance(task, Task) else task
