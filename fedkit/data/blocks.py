"""Hold examples once: side by side in one read-only block of memory, which the data and all its tasks share."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np
import optree

from fedkit.data.examples import Examples
from fedkit.jobs import read_only

# TensorFlow uses such memory as it is, and would copy any other at each call.
_ALIGNMENT = 64


def block_of(arrays: Sequence[np.ndarray], dtype: np.dtype) -> np.ndarray:
    """The arrays joined. Nothing is copied if they are the pieces of a block already."""
    if dtype.hasobject:
        return np.concatenate(arrays).astype(object, copy=False)
    shape = (sum(map(len, arrays)), *arrays[0].shape[1:])
    if (memory := _shared_memory(arrays, dtype)) is not None:
        return np.ndarray(shape, dtype, memory, _address(arrays[0]) - _address(memory))
    return _locked(np.concatenate(arrays, out=aligned(shape, dtype), casting="unsafe"))


def block_of_rows(array: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`array[rows]`, of numbers, as a block. In its usual mode `take` would fill a copy first."""
    return _locked(array.take(rows, 0, aligned((len(rows), *array.shape[1:]), array.dtype), mode="clip"))


def aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Like `np.empty`, but at an address that suits TensorFlow."""
    memory = np.empty(math.prod(shape) * dtype.itemsize + _ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, memory, -_address(memory) % _ALIGNMENT)


def in_blocks(parts: Sequence[Examples]) -> list[Examples]:
    """The same parts, as pieces of one block for each of their arrays."""

    def pieces(arrays: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        if any(array.dtype != arrays[0].dtype for array in arrays):
            return [array.copy() for array in arrays]
        block = block_of(arrays, arrays[0].dtype)
        return [block[first:end] for first, end in pairwise(accumulate(map(len, arrays), initial=0))]

    columns = map(pieces, zip(*map(optree.tree_leaves, parts), strict=True))
    return list(map(optree.tree_structure(parts[0]).unflatten, zip(*columns, strict=True)))


def _shared_memory(arrays: Sequence[np.ndarray], dtype: np.dtype) -> np.ndarray | None:
    """The memory of a block, if the arrays lie side by side in one."""
    memory = arrays[0].base
    if type(memory) is not np.ndarray or memory.flags.writeable or not (memory.flags.owndata and memory.ndim == 1):
        return None
    places = accumulate((array.nbytes for array in arrays), initial=_address(arrays[0]))
    are_pieces = _address(arrays[0]) % _ALIGNMENT == 0 and all(
        array.base is memory and array.dtype == dtype and array.flags.c_contiguous and _address(array) == place
        for array, place in zip(arrays, places, strict=False)
    )
    return memory if are_pieces else None


def _locked(block: np.ndarray) -> np.ndarray:
    read_only(np.asarray(block.base))
    return read_only(block)


def _address(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]
