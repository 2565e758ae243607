"""A fair comparison: the same search for every method, on validation rows, and then fresh seeds."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from fedkit.analysis.comparison import TaskMaker, Tasks, attempt, chosen_seeds, seeded, task_of_each
from fedkit.analysis.metrics import choose_metric, is_higher_better
from fedkit.analysis.progress import held, shared_metrics, time_to_target
from fedkit.analysis.search import CLIENT_RATE, Method, Settings, Space, candidates, rates_around, takes
from fedkit.analysis.summaries import speedup
from fedkit.data.federated import FederatedData
from fedkit.engine import Protocol
from fedkit.errors import RunError, SettingError, check_count, check_number
from fedkit.network import Network
from fedkit.simulation import Simulation
from fedkit.sweeps.run import sweep
from fedkit.tasks.base import Task
from fedkit.trace import Trace
from fedkit.trace.plain import as_plain, from_plain

_LAST_QUARTER = np.linspace(0.75, 1, 101)


class Study[Name](dict[Name, list[Trace]]):
    """What `tune` returns: each method's runs on the fresh seeds, as every table and figure takes them."""

    best: dict[Name, Settings]
    """The settings that each method was given."""
    trials: pd.DataFrame
    """Each `run` and setting that was tried, with its scores on the validation rows."""
    table: pd.DataFrame | None
    """The `speedup` table, if there was a target."""


def tune[Name](
    task: Tasks[Name],
    methods: Mapping[Name, Method],
    network: Network | None = None,
    *,
    space: Space | None = None,
    rounds: int | None = None,
    time: float | None = None,
    trials: int = 12,
    metric: str | None = None,
    target: float | None = None,
    higher_is_better: bool | None = None,
    validation: float = 0.2,
    tuning_seeds: int = 2,
    seeds: int | Iterable[int] = 5,
    evaluate_every: int = 1,
    **sweeping: Any,
) -> Study[Name]:
    """Like `compare`, but each method first gets as many `trials` to find its best settings.

    The best trial reaches the `target` soonest, or else has the best mean `metric` over the last quarter of the run.

    Trials are the first points of a Halton sequence, or all that a method's lists hold. One that diverges loses.

    Args:
        task: As for `compare`.
        methods: `{name: protocol}`, or `{name: function}` whose arguments are settings and that returns a protocol.
        network: For every run.
        space: For each setting, a list of values or a SciPy distribution. Every method also tries "client_rate", by
            default from a tenth of its task's rate to ten times it.
        rounds: Each run stops after so many rounds.
        time: Or at this virtual time.
        trials: How many settings each method tries, if it has so many.
        metric: By default accuracy, or the loss if there is none.
        target: A value of the metric.
        higher_is_better: Needed only if the metric's name does not show it.
        validation: The share of each client's training rows that scores the trials. The final runs train on all.
        tuning_seeds: How many seeds each trial runs with: 0, 1 and so on.
        seeds: How many fresh ones the final runs get, or which.
        evaluate_every: As for `Simulation`.
        **sweeping: Arguments of `sweep`: `executor`, `folder`, `workers` and `progress`.
    """
    if not (isinstance(methods, Mapping) and methods):
        raise SettingError(f"Expected methods by name, such as {{'Sync': fk.Sync(fk.FedAvg())}}, found {methods!r}.")
    if (rounds is None) == (time is None):
        raise SettingError("Give every run one budget: time=60.0, or rounds=100.")
    check_count("trials", trials)
    check_count("tuning_seeds", tuning_seeds)
    check_count("evaluate_every", evaluate_every)
    check_number("validation", validation, high=0.9, above_low=True)
    fresh = chosen_seeds("seeds", seeds, first=tuning_seeds)
    if min(fresh) < tuning_seeds:
        raise SettingError(f"The search has the seeds below {tuning_seeds}, and the final runs need others: {fresh}.")
    space, tasks = dict(space or {}), task_of_each(task, list(methods))
    taken = {name: takes(method, space) for name, method in methods.items()}
    if unused := space.keys() - {CLIENT_RATE}.union(*taken.values()):
        raise SettingError(f"No method has an argument {min(unused)!r}.")

    setups, validating, tried, first_rounds = {}, {}, {}, {}
    for name, method in methods.items():
        setups[name] = setup = _Setup(tasks[name], method, taken[name], network, rounds, time, evaluate_every)
        rates = space[CLIENT_RATE] if CLIENT_RATE in space else rates_around(seeded(tasks[name], 0))
        tried[name] = candidates({CLIENT_RATE: rates} | space, [CLIENT_RATE, *taken[name]], trials)
        validating[name] = replace(setup, task=_validating(setup.task, validation))
        first_rounds[name] = validating[name].simulation(tried[name][0], 0).trace  # Mistakes show at once.
    metric = choose_metric(metric, shared_metrics(first_rounds))
    higher = is_higher_better(metric, higher_is_better)
    if target is not None:
        check_number("target", target, low=-math.inf)

    search = partial(_trial, seeds=tuning_seeds, metric=metric, target=target, higher=higher)
    cells = [{"setup": validating[name], "settings": settings} for name in methods for settings in tried[name]]
    scores = sweep(search, cells, **sweeping).drop(columns=["setup", "settings"])
    owners = [name for name in methods for _ in tried[name]]
    best = {name: tried[name][_best(name, scores[[o == name for o in owners]], metric, higher)] for name in methods}

    finals = [{"setup": setups[name], "settings": best[name], "seed": seed} for name in methods for seed in fresh]
    results = sweep(_final, finals, **sweeping)
    if "traceback" in results:
        raise RunError(f"A final run failed:\n{results['traceback'].dropna().iloc[0]}")
    traces = map(from_plain, results["trace"])
    study = Study({name: [next(traces) for _ in fresh] for name in methods})
    study.best = best
    study.trials = pd.DataFrame({"run": owners}).join(pd.DataFrame(cell["settings"] for cell in cells)).join(scores)
    study.table = None if target is None else speedup(study, target, metric, higher_is_better=higher)
    return study


@dataclass(frozen=True, repr=False)
class _Setup:
    """All about a method's runs but their settings and seeds."""

    task: TaskMaker
    method: Method
    arguments: list[str]
    network: Network | None
    rounds: int | None
    time: float | None
    evaluate_every: int

    def simulation(self, settings: Settings, seed: int) -> Simulation:
        task, method = seeded(self.task, seed).with_learning_rate(settings[CLIENT_RATE]), self.method
        protocol = method if isinstance(method, Protocol) else method(**{a: settings[a] for a in self.arguments})
        return Simulation(task, protocol, self.network, seed, self.evaluate_every)


def _validating(maker: TaskMaker, share: float) -> TaskMaker:
    """A task that no seed changes is split once, since that can take longer than a trial."""
    split = partial(_on_validation_rows, maker, share)
    return split(0) if isinstance(maker, Task) else split


def _on_validation_rows(maker: TaskMaker, share: float, seed: int) -> Task:
    """A task that holds none of the test set."""
    if not isinstance(task := seeded(maker, seed), Task):
        raise SettingError(f"Expected a task such as fk.KerasTask(model, data), found {task!r}.")
    if hasattr(task, "with_data") and hasattr(task, "data"):
        data = FederatedData(task.data.clients).hold_out(share)
        if data.test is None:
            raise SettingError(f"The clients have too few rows to spare a share of {share} for validation.")
        return task.with_data(data)
    if task.scored_on == "the test set":
        raise SettingError(f"To be tuned without its test set, {type(task).__name__} needs `data` and `with_data`.")
    return task


def _trial(
    setup: _Setup, settings: Settings, *, seeds: int, metric: str, target: float | None, higher: bool
) -> dict[str, float]:
    """Means over the seeds. A last round that ends after the budget counts for nothing."""
    traces = [attempt(setup.simulation(settings, seed), setup.rounds, setup.time) for seed in range(seeds)]
    if any(trace.diverged for trace in traces):
        return {"diverged": True}
    against, budget = ("round", setup.rounds or 0) if setup.time is None else ("time", setup.time)
    scores = {
        name: float(np.mean([held(trace, name, against, budget * _LAST_QUARTER)[0] for trace in traces]))
        for name in traces[0].metric_names
    }
    if target is not None:
        costs = time_to_target(traces, target, metric, higher_is_better=higher)[against]
        scores["to_target"] = costs.where(costs <= budget, math.inf).mean()
    return {"diverged": False, **scores}


def _best(name: object, scores: pd.DataFrame, metric: str, higher: bool) -> int:
    """Its position. The loss settles ties, which are common in an accuracy. If all diverged, any will show it."""
    scores = scores.reset_index(drop=True)
    if "traceback" in scores and (scores := scores[(failures := scores["traceback"]).isna()]).empty:
        raise RunError(f"Every trial of {name!r} failed. The first:\n{failures.iloc[0]}")
    ascending = {"diverged": True, "to_target": True, metric: not higher} | ({} if metric == "loss" else {"loss": True})
    keys = [key for key in ascending if key in scores]
    return int(scores.sort_values(keys, ascending=[ascending[key] for key in keys], kind="stable").index[0])


def _final(setup: _Setup, settings: Settings, seed: int) -> dict[str, object]:
    trace = attempt(setup.simulation(settings, seed), setup.rounds, setup.time)
    tuned = ", ".join(f"{name}={getattr(value, '__name__', value)}" for name, value in settings.items())
    return {"trace": as_plain(replace(trace, settings={**trace.settings, "tuned": tuned}))}
