"""Rules for updates that arrive late."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from fedkit.errors import SettingError, check_number
from fedkit.jobs import PlainData, Vector
from fedkit.strategies.base import Strategy, Update
from fedkit.strategies.mean import server_rate
from fedkit.strategies.staleness import Polynomial, StalenessWeight
from fedkit.tasks.base import Rate, check_rate

_INVERSE_ROOT = Polynomial(0.5)


@dataclass(frozen=True)
class FedAsync(Strategy, vetted=True):
    """x ← (1 − a)x + a·y with a = α·s(τ), for each update in order of arrival.

    Xie, Koyejo and Gupta (2019), "Asynchronous Federated Optimization". α is never changed for good.

    >>> x, y = np.array([0.0]), np.array([10.0])
    >>> FedAsync(alpha=0.6).apply(x, [Update("a", 1, 3, y, y - x)], None)
    (array([3.]), None)
    """

    alpha: float = 0.6
    staleness: StalenessWeight = _INVERSE_ROOT
    streams = True

    def __post_init__(self) -> None:
        check_number("alpha", self.alpha, high=1, above_low=True)
        _check_staleness_weight(self.staleness)

    def apply(self, weights: Vector, updates: Iterable[Update], state: PlainData) -> tuple[Vector, PlainData]:
        for update in updates:
            share = self.alpha * self.staleness(update.staleness)
            weights = (1 - share) * weights + share * update.weights
        return weights, state


@dataclass(frozen=True)
class FedBuff(Strategy, vetted=True):
    """x ← x + η·Σ s(τ)Δ / K over a buffer of K updates.

    Nguyen et al. (2022), "Federated Learning with Buffered Asynchronous Aggregation". The sum is divided
    by K and not by Σ s(τ), so a buffer of stale updates takes a short step.

    >>> x, delta = np.array([1.0]), np.array([4.0])
    >>> FedBuff().apply(x, [Update("a", 1, 0, x + delta, delta), Update("b", 1, 3, x + delta, delta)], None)
    (array([4.]), None)
    """

    learning_rate: Rate = 1.0
    staleness: StalenessWeight = _INVERSE_ROOT
    streams = True

    def __post_init__(self) -> None:
        check_rate("learning_rate", self.learning_rate)
        _check_staleness_weight(self.staleness)

    def apply(self, weights: Vector, updates: Iterable[Update], state: PlainData) -> tuple[Vector, PlainData]:
        rate, updates = server_rate(self.learning_rate, updates)
        total, count = np.zeros(weights.shape), 0
        for update in updates:
            total += self.staleness(update.staleness) * update.delta
            count += 1
        return (weights + rate / count * total).astype(weights.dtype, copy=False), state


def _check_staleness_weight(given: object) -> None:
    if isinstance(given, type) or not callable(given):
        raise SettingError(f"staleness must be a function of τ, such as fk.strategies.Hinge(), found {given!r}.")
