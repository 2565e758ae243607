"""All clients' examples in one piece, in the types that the model takes."""

from collections.abc import Mapping, Sequence
from copy import copy

import numpy as np
import optree

from fedkit.data.blocks import block_of
from fedkit.data.examples import Examples, columns_of, count, take
from fedkit.errors import DataError
from fedkit.jobs import Vector

# Enough for BatchNorm to be well behaved.
_SAMPLE_ROWS = 8


class Pool:
    """The `examples` of several parts, one after another, and the same as a flat list of `arrays`."""

    def __init__(self, parts: Sequence[Examples], dtypes: Sequence[np.dtype]) -> None:
        columns = columns_of(parts)
        try:
            joined = list(map(block_of, columns, dtypes, strict=True))
        except (TypeError, ValueError) as error:
            raise DataError(f"An array mixes numbers with other things: {error}.") from error
        self._hold(optree.tree_structure(parts[0]).unflatten(joined))
        sizes = list(map(len, columns[0]))
        self._spans = list(zip((np.cumsum(sizes) - sizes).tolist(), sizes, strict=True))

    @property
    def sample(self) -> Examples:
        """A few rows to trace and try the model with."""
        return take(self.examples, np.arange(_SAMPLE_ROWS) % count(self.examples))

    def span(self, position: int) -> tuple[int, int]:
        """A part's first row, and how many it has."""
        return self._spans[position]

    def part(self, position: int) -> Examples:
        first, size = self._spans[position]
        return take(self.examples, slice(first, first + size))

    def weighted(self, class_weight: Mapping[int, float], floats: np.dtype) -> Pool:
        """The same examples, each weighted by its class on top of any weight that it has."""
        x, y, *given = self.examples
        if not isinstance(y, np.ndarray) or y.ndim > 2 or any(np.ndim(weights) != 1 for weights in given):
            raise DataError("class_weight needs one class for each example. Give the data sample weights instead.")
        rows = y.reshape(len(y), -1)
        labels = rows.argmax(axis=1) if rows.shape[1] > 1 else np.rint(rows[:, 0])
        weights = np.array(given[0] if given else np.ones(len(y)), floats)
        for label, weight in class_weight.items():
            weights[labels == label] *= weight
        pool = copy(self)
        pool._hold((x, y, block_of([weights], floats)))
        return pool

    def _hold(self, examples: Examples) -> None:
        self.examples, self.arrays = examples, optree.tree_leaves(examples)


def common_dtypes(parts: Sequence[Examples], floats: np.dtype) -> list[np.dtype]:
    """For each array of the examples, one type that suits all parts."""

    def common(arrays: Sequence[Vector]) -> np.dtype:
        if any(map(is_text, arrays)):
            return np.dtype(object)
        dtype = np.result_type(*{array.dtype for array in arrays})
        return floats if dtype.kind in "fO" else dtype

    return list(map(common, columns_of(parts)))


def is_text(array: Vector) -> bool:
    """Whether the array holds strings, as NumPy's own type or as Python objects."""
    return isinstance(array.flat[0], str | bytes)
