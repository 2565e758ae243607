"""Rules that treat the mean Δ as a negative gradient, and give it to an optimizer on the server."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from fedkit.errors import SettingError, check_number
from fedkit.jobs import Vector
from fedkit.strategies.base import Strategy, Update
from fedkit.strategies.mean import mean_delta, server_rate
from fedkit.tasks.base import Rate, check_rate


@dataclass(frozen=True)
class FedAvgM(Strategy, vetted=True):
    """v ← βv + Δ; x ← x + ηv: heavy-ball momentum, not Nesterov's.

    Hsu, Qi and Brown (2019), "Measuring the Effects of Non-Identical Data Distribution for Federated
    Visual Classification".

    >>> x, delta, velocity = np.array([0.0]), np.array([1.0]), np.array([4.0])
    >>> FedAvgM(momentum=0.5).apply(x, [Update("a", 1, 0, x + delta, delta)], velocity)
    (array([3.]), array([3.]))
    """

    momentum: float = 0.9
    learning_rate: Rate = 1.0
    streams = True

    def __post_init__(self) -> None:
        _check_decay("momentum", self.momentum)
        check_rate("learning_rate", self.learning_rate)

    def init(self, weights: Vector) -> Vector:
        return np.zeros_like(weights)

    def apply(self, weights: Vector, updates: Iterable[Update], state: Vector) -> tuple[Vector, Vector]:
        rate, updates = server_rate(self.learning_rate, updates)
        velocity = self.momentum * state + mean_delta(updates)
        return weights + rate * velocity, velocity


@dataclass(frozen=True)
class Adaptive(Strategy):
    """m ← β₁m + (1 − β₁)Δ; x ← x + ηm/(√v + ε). Subclasses say how v follows Δ².

    Reddi et al. (2021), "Adaptive Federated Optimization". m and v start at zero, and neither is
    corrected for that bias.
    """

    learning_rate: Rate = 0.01
    beta1: float = 0.9
    epsilon: float = 1e-3
    streams = True

    def __post_init__(self) -> None:
        check_rate("learning_rate", self.learning_rate)
        check_number("epsilon", self.epsilon, above_low=True)
        _check_decay("beta1", self.beta1)

    @abstractmethod
    def second_moment(self, v: Vector, square: Vector) -> Vector:
        """The next v, given Δ²."""

    def init(self, weights: Vector) -> dict[str, Vector]:
        return {"m": np.zeros_like(weights), "v": np.zeros_like(weights)}

    def apply(
        self, weights: Vector, updates: Iterable[Update], state: dict[str, Vector]
    ) -> tuple[Vector, dict[str, Vector]]:
        rate, updates = server_rate(self.learning_rate, updates)
        delta = mean_delta(updates)
        m = self.beta1 * state["m"] + (1 - self.beta1) * delta
        v = self.second_moment(state["v"], delta**2)
        return weights + rate * m / (np.sqrt(v) + self.epsilon), {"m": m, "v": v}


@dataclass(frozen=True)
class FedAdagrad(Adaptive, vetted=True):
    """m ← β₁m + (1 − β₁)Δ; v ← v + Δ²; x ← x + ηm/(√v + ε). Reddi et al. (2021), who also set β₁ = 0.

    >>> FedAdagrad().second_moment(np.array([9.0]), square=np.array([16.0]))
    array([25.])
    """

    learning_rate: Rate = 0.1
    beta1: float = 0.0

    def second_moment(self, v: Vector, square: Vector) -> Vector:
        return v + square


@dataclass(frozen=True)
class FedAdam(Adaptive, vetted=True):
    """m ← β₁m + (1 − β₁)Δ; v ← β₂v + (1 − β₂)Δ²; x ← x + ηm/(√v + ε). Reddi et al. (2021): no bias correction.

    >>> FedAdam(beta2=0.75).second_moment(np.array([8.0]), square=np.array([16.0]))
    array([10.])
    """

    beta2: float = 0.99

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_decay("beta2", self.beta2)

    def second_moment(self, v: Vector, square: Vector) -> Vector:
        return self.beta2 * v + (1 - self.beta2) * square


@dataclass(frozen=True)
class FedYogi(FedAdam, vetted=True):
    """`FedAdam` with v ← v − (1 − β₂)Δ²·sign(v − Δ²), which forgets slowly. Reddi et al. (2021).

    >>> FedYogi(beta2=0.75).second_moment(np.array([8.0]), square=np.array([16.0]))
    array([12.])
    """

    def second_moment(self, v: Vector, square: Vector) -> Vector:
        return v - (1 - self.beta2) * square * np.sign(v - square)


def _check_decay(name: str, value: float) -> None:
    check_number(name, value, high=1)
    if value == 1:
        raise SettingError(f"{name} must be below 1: at 1 the past is never forgotten.")
