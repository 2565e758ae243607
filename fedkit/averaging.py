"""A streaming weighted average of model weights."""

import math
from typing import Any, SupportsFloat

import numpy as np
import optree

from fedkit.errors import DataError, FedkitError, SettingError

_ONE_ARRAY = optree.tree_structure(0)


class AverageWeights:
    """Σ wᵢxᵢ / Σ wᵢ over arrays, tensors or nests of them, one at a time.

    Only the running sum is kept, in double precision, so memory does not grow with the count and a
    million float32 additions lose nothing that float32 can show. A refused input changes nothing.

    >>> mean = AverageWeights()
    >>> mean.add({"bias": np.array([0.0, 4.0])}, weight=3)
    >>> mean.add({"bias": np.array([4.0, 0.0])})
    >>> mean.average()
    {'bias': array([1., 3.])}
    """

    def __init__(self) -> None:
        self._sums: list[np.ndarray] = []
        self._dtypes: list[np.dtype] = []
        self._structure = _ONE_ARRAY
        self._total_weight = 0.0
        self._count = 0
        self._disposed = False

    @property
    def count(self) -> int:
        """How many inputs have been added."""
        return self._count

    @property
    def is_defined(self) -> bool:
        """Whether `average()` has an answer."""
        return self._total_weight > 0 and not self._disposed

    @property
    def is_disposed(self) -> bool:
        """Whether `dispose()` has been called."""
        return self._disposed

    def add(self, weights: object, weight: SupportsFloat = 1.0) -> None:
        """Add one model's `weights`, counting `weight` times (often its number of examples)."""
        self._check_not_disposed()
        weight = _checked_weight(weight)
        arrays, structure = _numeric_arrays(weights)
        if self._count:
            self._check_matches(arrays, structure)
        else:
            self._structure = structure
            self._dtypes = [array.dtype if array.dtype.kind not in "biu" else np.dtype(float) for array in arrays]
            self._sums = [np.zeros(array.shape) for array in arrays]
        if weight:
            for total, array in zip(self._sums, arrays, strict=True):
                total += array if weight == 1 else np.multiply(array, weight, dtype=float)
        self._total_weight += weight
        self._count += 1

    def average(self) -> Any:
        """New arrays with the structure and float types of the first input. Integers average to float64."""
        self._check_not_disposed()
        if not self.is_defined:
            cause = f"all {self._count} inputs have weight zero" if self._count else "nothing has been added"
            raise DataError(f"There is no average: {cause}.")
        means = [
            np.asarray(total / self._total_weight, dtype) for total, dtype in zip(self._sums, self._dtypes, strict=True)
        ]
        return means[0] if self._structure is _ONE_ARRAY else self._structure.unflatten(means)

    def dispose(self) -> None:
        """Free the running sum. The object cannot be used again."""
        self._sums = []
        self._disposed = True

    def _check_not_disposed(self) -> None:
        if self._disposed:
            raise FedkitError("This AverageWeights has been disposed: make a new one.")

    def _check_matches(self, arrays: list[np.ndarray], structure: optree.PyTreeSpec) -> None:
        if structure is not self._structure and structure != self._structure:
            raise DataError(f"Expected the structure of the first input, {self._structure}, found {structure}.")
        for position, total in enumerate(self._sums):
            if arrays[position].shape != total.shape:
                where = structure.accessors()[position].codify("weights")
                raise DataError(f"Expected {where} to have shape {total.shape}, found {arrays[position].shape}.")


def _checked_weight(weight: SupportsFloat) -> float:
    try:
        if not isinstance(weight, str | bytes) and 0 <= (number := float(weight)) < math.inf:
            return number
    except TypeError, ValueError:
        pass
    raise SettingError(f"A weight must be one finite number and not negative, found {weight!r}.")


def _numeric_arrays(weights: object) -> tuple[list[np.ndarray], optree.PyTreeSpec]:
    if type(weights) is np.ndarray:
        arrays, structure = [weights], _ONE_ARRAY
    else:
        leaves, structure = optree.tree_flatten(weights, none_is_leaf=True)
        arrays = [np.asarray(leaf) for leaf in leaves]
        structure = _ONE_ARRAY if structure.is_leaf() else structure
    for array in arrays:
        if array.dtype.kind != "f" and not np.can_cast(array.dtype, float):
            raise DataError(f"Only real numbers can be averaged, found values of type {array.dtype}.")
    return arrays, structure
