"""Send less than the whole update. The network charges for what is sent."""

import math
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from fedkit.errors import SettingError, check_count, check_number
from fedkit.jobs import PlainData, Vector
from fedkit.strategies.base import Update
from fedkit.strategies.wrappers import StatefulWrapper, with_delta

_INDEX_BYTES = 4


@dataclass(frozen=True)
class Compressed(StatefulWrapper, vetted=True):
    """A client sends C(Δ + e). With `error_feedback` it keeps the rest for next time: e ← Δ + e − C(Δ + e).

    Karimireddy et al. (2019), "Error Feedback Fixes SignSGD and other Gradient Compression Schemes".
    """

    error_feedback: bool = field(default=True, kw_only=True)
    needs_each_update = True

    @abstractmethod
    def compress(self, vector: Vector) -> Vector:
        """What the server can rebuild of `vector`."""

    def init(self, weights: Vector) -> dict[str, PlainData]:
        return super().init(weights) | {"errors": {}}

    def apply(self, weights: Vector, updates: Iterable[Update], state: PlainData) -> tuple[Vector, PlainData]:
        errors = dict(state["errors"])

        def send(update: Update) -> Update:
            owed = update.delta + errors.get(update.client, 0)
            sent = with_delta(update, self.compress(owed))
            if self.error_feedback:
                errors[update.client] = owed - sent.delta
            return sent

        weights, state = super().apply(weights, map(send, updates), state)
        return weights, state | {"errors": errors}

    @property
    def vectors_per_client(self) -> int:
        return super().vectors_per_client + self.error_feedback


@dataclass(frozen=True)
class TopK(Compressed, vetted=True):
    """Send only the largest `fraction` of Δ's values, rounded up, each with a 4-byte position.

    Stich, Cordonnier and Jaggi (2018), "Sparsified SGD with Memory".

    >>> TopK(fraction=0.5).compress(np.array([1.0, -5.0, 3.0, 2.0]))
    array([ 0., -5.,  3.,  0.])
    """

    fraction: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("fraction", self.fraction, high=1, above_low=True)

    def compress(self, vector: Vector) -> Vector:
        count = self._count(vector)
        largest = np.abs(vector).argpartition(-count)[-count:]
        sparse = np.zeros_like(vector)
        sparse[largest] = vector[largest]
        return sparse

    def traffic(self, weights: Vector) -> tuple[float, float]:
        count = self._count(weights)
        (down, dense), (_, values) = super().traffic(weights), super().traffic(weights[:count])
        return down, min(dense, values + _INDEX_BYTES * count)

    def _count(self, vector: Vector) -> int:
        return max(1, math.ceil(round(self.fraction * vector.size, 9)))


@dataclass(frozen=True)
class Quantized(Compressed, vetted=True):
    """Round each value of Δ to the nearest of 2^`bits` − 1 levels, evenly spaced from −max|Δ| to max|Δ|.

    One bit sends sign(Δ) times the mean size of its nonzero values (Karimireddy et al., 2019). The rounding
    is not random: at few bits, random rounding makes the errors that are fed back grow without bound.

    >>> Quantized(bits=3).compress(np.array([3.0, -1.2, 0.4]))
    array([ 3., -1.,  0.])
    """

    bits: int = 8

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("bits", self.bits)
        check_number("bits", self.bits, low=1, high=32)
        if self.holds(TopK):
            raise SettingError("Choose the values before rounding them: write TopK(Quantized(...)).")

    def compress(self, vector: Vector) -> Vector:
        sizes = np.abs(vector, dtype=float)
        if not sizes.any():
            return vector
        if self.bits == 1:
            return np.sign(vector) * (sizes.sum() / np.count_nonzero(sizes))
        spacing = sizes.max() / (2 ** (self.bits - 1) - 1)
        return np.rint(vector / spacing) * spacing

    def traffic(self, weights: Vector) -> tuple[float, float]:
        """The levels, and one number for their scale."""
        down, up = super().traffic(weights)
        return down, math.ceil(up / weights.itemsize * self.bits / 8) + weights.itemsize
