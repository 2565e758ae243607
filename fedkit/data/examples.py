"""Examples are `(x, y)` or `(x, y, sample_weight)`. Each is an array or a tuple or dict of arrays, as in Keras."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import optree
from numpy.typing import NDArray

from fedkit.data.tf_data import is_tf_dataset, read_tf_dataset
from fedkit.errors import DataError

type Arrays = Any
"""An array, or a tuple or dict of arrays, as `optree` walks them."""
type Examples = tuple[Arrays, ...]
type Indices = NDArray[np.intp]
type Mask = NDArray[np.bool_]


@dataclass(frozen=True, repr=False, eq=False)
class Dataset:
    """Training examples and, optionally, test examples, each as `(x, y)`."""

    train: Examples
    test: Examples | None = None

    def __repr__(self) -> str:
        return f"<Dataset: {count(self.train):,} training and {count(self.test) if self.test else 0:,} test examples>"


def as_examples(given: object, owner: str) -> Examples:
    """A tuple or a `tf.data.Dataset`, as arrays with one row for each example. `owner` names it in errors."""
    if type(given) is tuple and len(given) == 2:
        x, y = given
        if type(x) is type(y) is np.ndarray and x.ndim and y.ndim and len(x) == len(y) > 0:
            return given  # The usual case, which matters with many thousands of clients.
    if is_tf_dataset(given):
        given = read_tf_dataset(given, owner)
    if not isinstance(given, tuple | list) or len(given) not in (2, 3):
        raise DataError(f"Expected (x, y, sample_weight) or an (x, y) pair for {owner}, found {type(given).__name__}.")
    weighted = len(given) == 3 and given[2] is not None
    try:
        examples = tuple(map(_arrays, given if weighted else given[:2]))
    except ValueError as error:
        raise DataError(f"The rows of {owner} differ in length: pad them to one shape.") from error
    lengths = [len(array) if array.ndim else None for array in optree.tree_leaves(examples)]
    if None in lengths or len(set(lengths)) > 1:
        raise DataError(
            f"Every array of {owner} needs one row for each example, found lengths {lengths[:6]}. "
            "(A list of arrays means several inputs: to make rows of it, pad them to one shape and use np.stack.)"
        )
    if not lengths[0]:
        raise DataError(f"There are no examples in {owner}: it is empty.")
    return (*examples[:2], optree.tree_map(partial(_weights, owner), examples[2])) if weighted else examples


def weighted_like(examples: Examples, other: Examples) -> Examples:
    """With weights of 1, if only `other` has weights."""
    if len(examples) >= len(other):
        return examples
    return *examples, optree.tree_map(lambda like: np.ones((count(examples), *like.shape[1:]), like.dtype), other[2])


def count(examples: Examples) -> int:
    """How many rows."""
    x = examples[0]
    return len(x if isinstance(x, np.ndarray) else optree.tree_leaves(examples)[0])


def take(examples: Examples, rows: slice | Indices | Mask) -> Examples:
    """The examples at `rows`, a slice, positions or a mask."""
    return optree.tree_map(lambda array: array[rows], examples)


def in_order_of(groups: Indices, highest: int) -> Indices:
    """The positions that hold 0, then those that hold 1, and so on. NumPy sorts small types of number far faster."""
    return np.argsort(groups.astype(np.min_scalar_type(highest)), kind="stable")


def join(parts: Sequence[Examples]) -> Examples:
    """The examples of all `parts`, one after another."""
    return optree.tree_structure(parts[0]).unflatten(map(np.concatenate, columns_of(parts)))


def columns_of(parts: Sequence[Examples]) -> list[list[np.ndarray]]:
    """Of parts that are built alike: each one's first array, each one's second, and so on."""
    arrays, width = optree.tree_leaves(list(parts)), len(optree.tree_leaves(parts[0]))
    return [arrays[first::width] for first in range(width)]


def class_labels(y: Arrays) -> np.ndarray | None:
    """One label for each example, if `y` holds whole numbers, text or one-hot rows."""
    if not isinstance(y, np.ndarray):
        return None
    rows = y.reshape(len(y), -1)
    if rows.shape[1] > 1:
        one_hot = y.ndim == 2 and np.isin(rows, (0, 1)).all() and (rows.sum(axis=1) == 1).all()
        return rows.argmax(axis=1) if one_hot else None
    if rows.dtype.hasobject and not all(isinstance(label, str | bytes) for label in rows.flat):
        try:
            rows = rows.astype(float)
        except TypeError, ValueError:
            return None
    whole = rows.dtype.kind != "f" or (np.isfinite(rows).all() and (rows == np.floor(rows)).all())
    return rows[:, 0] if whole and rows.size else None


def row_shapes(examples: Examples) -> tuple[object, ...]:
    """The shape of one example, as text in the structure of the examples."""
    return optree.tree_map(lambda array: str(array.shape[1:]), examples)


def _weights(owner: str, given: np.ndarray) -> NDArray[np.floating]:
    try:
        weights = given if given.dtype.kind == "f" else given.astype(np.float32, casting="same_kind")
    except TypeError as error:
        raise DataError(f"The sample weights of {owner} must be numbers, found {given.dtype}.") from error
    if (wrong := weights[~(np.isfinite(weights) & (weights >= 0))]).size:
        raise DataError(f"The sample weights of {owner} must be finite and not negative, found {wrong[0]}.")
    return weights


def _arrays(part: object) -> Arrays:
    if isinstance(part, Mapping):
        return {name: np.asarray(item) for name, item in part.items()}
    if isinstance(part, tuple | list) and part and all(len(getattr(item, "shape", ())) for item in part):
        return tuple(np.asarray(item) for item in part)
    return np.asarray(part)
