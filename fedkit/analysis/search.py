"""Which settings a method gets to try."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from scipy.stats import loguniform, qmc

from fedkit.engine import Protocol
from fedkit.errors import SettingError
from fedkit.tasks.base import Task

type Method = Protocol | Callable[..., Protocol]
type Settings = dict[str, Any]
type Space = Mapping[str, object]
"""For each setting, a list of values or a SciPy distribution."""

CLIENT_RATE = "client_rate"
_DRAWS_FOR_A_TRIAL = 50
_LATER_ROUNDS = (1, 10, 100, 1000, 100_000)


def takes(method: Method, space: Space) -> list[str]:
    """The names in `space` that are arguments of this method."""
    if isinstance(method, Protocol):
        return []
    if not callable(method):
        raise SettingError(f"A method must be a protocol or a function that returns one, found {method!r}.")
    arguments = inspect.signature(method).parameters
    if absent := [name for name, given in arguments.items() if given.default is given.empty and name not in space]:
        raise SettingError(f"A method takes {absent[0]!r}, and the space has values only for {list(space)}.")
    return [name for name in arguments if name in space]


def rates_around(task: Task) -> object:
    """From a tenth of the task's own rate to ten times it."""
    if any(task.rate(round) != task.rate(0) for round in _LATER_ROUNDS):
        raise SettingError(f"The task's rate follows a schedule, so list the schedules to try as {CLIENT_RATE!r}.")
    return loguniform(task.rate(0) / 10, task.rate(0) * 10)


def candidates(space: Space, names: Iterable[str], trials: int) -> list[Settings]:
    """So many different settings of these `names`, or all that there are.

    A Halton sequence covers the space more evenly than chance does. A setting gets the same values under every
    method, and more trials begin with the same ones, so that those which a folder has kept still serve.
    """
    points = qmc.Halton(len(space), rng=0).random(trials * _DRAWS_FOR_A_TRIAL)
    values = {name: _drawn(name, space[name], points[:, list(space).index(name)]) for name in names}
    found: list[Settings] = []
    for row in zip(*values.values(), strict=True):
        if len(found) < trials and (settings := dict(zip(values, row, strict=True))) not in found:
            found.append(settings)
    return found


def _drawn(name: str, given: object, fractions: np.ndarray) -> list[object]:
    if hasattr(given, "ppf"):
        # Three digits can be quoted in a paper. SciPy gives even whole numbers as floats.
        return [int(value) if hasattr(given, "pmf") else float(f"{value:.3g}") for value in given.ppf(fractions)]
    choices = given.tolist() if isinstance(given, np.ndarray) else given
    if not isinstance(choices, list | tuple | range) or not choices:
        raise SettingError(f"{name} needs a list of values, or a law like scipy.stats.loguniform(1, 9), not {given!r}.")
    return [choices[int(fraction * len(choices))] for fraction in fractions]
