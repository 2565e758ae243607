"""Ways for a quantity to vary between clients or between jobs."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedkit.errors import SettingError, check_count, check_number


class Law(ABC):
    """A probability distribution."""

    @abstractmethod
    def sample(self, rng: np.random.Generator, size: int | None = None) -> float | np.ndarray:
        """One number, or an array of `size` numbers."""


@dataclass(frozen=True)
class Lognormal(Law):
    """`median`·exp(`sigma`·Z). With `sigma=1`, one draw in twenty is over five times the median."""

    sigma: float = 1.0
    median: float = 1.0

    def __post_init__(self) -> None:
        check_number("sigma", self.sigma)
        check_number("median", self.median, above_low=True)

    def sample(self, rng: np.random.Generator, size: int | None = None) -> float | np.ndarray:
        return self.median * rng.lognormal(0.0, self.sigma, size)


@dataclass(frozen=True)
class Exponential(Law):
    """The memoryless law: having waited tells you nothing about how long is left."""

    mean: float = 1.0

    def __post_init__(self) -> None:
        check_number("mean", self.mean, above_low=True)

    def sample(self, rng: np.random.Generator, size: int | None = None) -> float | np.ndarray:
        return rng.exponential(self.mean, size)


@dataclass(frozen=True)
class Uniform(Law):
    """Any value from `low` to `high`, equally likely."""

    low: float
    high: float

    def __post_init__(self) -> None:
        check_number("low", self.low)
        check_number("high", self.high, low=self.low)

    def sample(self, rng: np.random.Generator, size: int | None = None) -> float | np.ndarray:
        return rng.uniform(self.low, self.high, size)


@dataclass(frozen=True, repr=False)
class Observed(Law):
    """One of these `values`, each as likely as another."""

    values: Sequence[float]

    def __post_init__(self) -> None:
        object.__setattr__(self, "values", tuple(self.values))
        check_count("The number of observed values", len(self.values))
        for value in self.values:
            check_number("An observed value", value)

    def sample(self, rng: np.random.Generator, size: int | None = None) -> float | np.ndarray:
        drawn = rng.integers(len(self.values), size=size)
        return self.values[int(drawn)] if size is None else np.take(self.values, drawn)

    def __repr__(self) -> str:
        return f"Observed(<{len(self.values):,} values from {min(self.values):.6g} to {max(self.values):.6g}>)"


@dataclass(frozen=True)
class Groups(Law):
    """(fraction, value) pairs: `Groups([(0.9, 1), (0.1, 20)])` gives exactly a tenth of clients 20."""

    groups: Sequence[tuple[float, float]]

    def __post_init__(self) -> None:
        if np.ndim(self.groups) != 2 or np.shape(self.groups)[1] != 2:
            raise SettingError(f"Groups takes a list of (fraction, value) pairs, found {self.groups!r}.")
        for fraction, value in self.groups:
            check_number("A group's fraction", fraction, high=1)
            check_number("A group's value", value)
        if abs((total := sum(fraction for fraction, _ in self.groups)) - 1) > 1e-6:
            raise SettingError(f"The groups' fractions must add up to 1, found {total:g}.")

    def sample(self, rng: np.random.Generator, size: int | None = None) -> float | np.ndarray:
        fractions, values = np.transpose(self.groups)
        ranks = rng.random() if size is None else (rng.permutation(size) + 0.5) / size
        return values[np.searchsorted(np.cumsum(fractions)[:-1], ranks)]
