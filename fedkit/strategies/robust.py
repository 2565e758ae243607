"""Rules that a few bad updates cannot drag far. They ignore `examples`, which a client could lie about."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from fedkit.errors import SettingError, check_count, check_number
from fedkit.jobs import PlainData, Vector
from fedkit.strategies.base import Strategy, Update


class Robust(Strategy):
    """x ← x + a center of the Δ. Statistics, such as BatchNorm's, get the same center of their own values."""

    needs_each_update = True

    @abstractmethod
    def center(self, vectors: Sequence[Vector]) -> Vector:
        """A vector like most of these, whatever the others are."""

    def apply(self, weights: Vector, updates: Iterable[Update], state: PlainData) -> tuple[Vector, PlainData]:
        return weights + self.center([update.delta for update in updates]), state

    def merge_statistics(self, current: Vector, measured: Sequence[Vector], importance: Sequence[float]) -> Vector:
        return self.center(measured)


@dataclass(frozen=True)
class Median(Robust, vetted=True):
    """x ← x + the median of Δ, in each coordinate.

    Yin et al. (2018), "Byzantine-Robust Distributed Learning: Towards Optimal Statistical Rates".

    >>> deltas = np.array([[1.0], [2.0], [900.0]])
    >>> Median().apply(np.zeros(1), [Update(i, 1, 0, d, d) for i, d in enumerate(deltas)], None)
    (array([2.]), None)
    """

    min_updates = 3

    def center(self, vectors: Sequence[Vector]) -> Vector:
        return _mean_of_middle(vectors, cut=(len(vectors) - 1) // 2)


@dataclass(frozen=True)
class TrimmedMean(Robust, vetted=True):
    """x ← x + the mean of m values of Δ in each coordinate, without the ⌊`fraction`·m⌋ at each end.

    Yin et al. (2018). It needs enough updates to cut at least one.

    >>> deltas = np.array([[-50.0], [1.0], [2.0], [6.0], [900.0]])
    >>> TrimmedMean(0.2).apply(np.zeros(1), [Update(i, 1, 0, d, d) for i, d in enumerate(deltas)], None)
    (array([3.]), None)
    """

    fraction: float = 0.2

    def __post_init__(self) -> None:
        check_number("fraction", self.fraction)
        if self.fraction >= 0.5:
            raise SettingError(f"fraction is cut from each end, so it must be below 0.5, found {self.fraction}.")

    @property
    def min_updates(self) -> int:
        return math.ceil(round(1 / self.fraction, 9)) if self.fraction else 1

    def center(self, vectors: Sequence[Vector]) -> Vector:
        return _mean_of_middle(vectors, cut=math.floor(round(self.fraction * len(vectors), 9)))


@dataclass(frozen=True)
class Krum(Robust, vetted=True):
    """x ← x + the Δ, of m, with the least total squared distance to its m − f − 2 nearest others.

    Blanchard et al. (2017), "Machine Learning with Adversaries: Byzantine Tolerant Gradient Descent".
    The guarantee needs m ≥ 2f + 3, and so does this rule.

    Args:
        faulty: f, the most updates in a round that may be bad.
        keep: Average this many of the best (Multi-Krum).

    >>> deltas = np.array([[0.0], [2.0], [3.0], [5.5], [900.0]])
    >>> Krum(faulty=1).apply(np.zeros(1), [Update(i, 1, 0, d, d) for i, d in enumerate(deltas)], None)
    (array([2.]), None)
    """

    faulty: int = 1
    keep: int = 1

    def __post_init__(self) -> None:
        check_count("faulty", self.faulty, minimum=0)
        check_count("keep", self.keep)

    @property
    def min_updates(self) -> int:
        return max(2 * self.faulty + 3, self.faulty + self.keep)

    def center(self, vectors: Sequence[Vector]) -> Vector:
        from scipy.spatial.distance import pdist, squareform

        deltas = np.array(vectors)
        distances = np.sort(squareform(pdist(deltas, "sqeuclidean")))  # Column 0 is each one's distance to itself.
        scores = distances[:, 1 : len(deltas) - self.faulty - 1].sum(axis=1)
        return deltas[scores.argsort(kind="stable")[: self.keep]].mean(axis=0)


def _mean_of_middle(deltas: Sequence[Vector], cut: int) -> Vector:
    coordinates = np.stack(deltas, axis=1)
    coordinates.sort()
    return coordinates[:, cut : len(deltas) - cut].mean(axis=1)
