"""Hold examples once: side by side in one read-only block of memory, which the data and all its tasks share."""

import math
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise, starmap

import numpy as np
import optree

from fedkit.data.examples import Examples, Indices, columns_of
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


def joined(parts: Sequence[Examples]) -> Examples:
    """The examples of all `parts`, one after another, as one block for each of their arrays."""
    blocks = [block_of(arrays, np.result_type(*{array.dtype for array in arrays})) for arrays in columns_of(parts)]
    return optree.tree_structure(parts[0]).unflatten(blocks)


def gathered(examples: Examples, rows: Indices) -> Examples:
    """The examples at `rows`, as one block for each of their arrays."""
    return optree.tree_map(lambda array: _block_of_rows(array, rows), examples)


def cut(examples: Examples, sizes: Iterable[int]) -> list[Examples]:
    """Parts of these sizes, from the first row on. Nothing is copied."""
    (arrays, structure), spans = optree.tree_flatten(examples), _spans(sizes)
    return list(map(structure.unflatten, zip(*([array[span] for span in spans] for array in arrays), strict=True)))


def aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Like `np.empty`, but at an address that suits TensorFlow."""
    memory = np.empty(math.prod(shape) * dtype.itemsize + _ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, memory, -_address(memory) % _ALIGNMENT)


def in_blocks(parts: Sequence[Examples]) -> list[Examples]:
    """The same parts, as pieces of one block for each of their arrays."""

    def pieces(arrays: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        if _shared_memory(arrays, arrays[0].dtype) is not None:
            return arrays
        if len({array.dtype for array in arrays}) > 1:
            return [array.copy() for array in arrays]
        block = block_of(arrays, arrays[0].dtype)
        return [block[span] for span in _spans(map(len, arrays))]

    columns = map(pieces, columns_of(parts))
    return list(map(optree.tree_structure(parts[0]).unflatten, zip(*columns, strict=True)))


def _block_of_rows(array: np.ndarray, rows: Indices) -> np.ndarray:
    """`array[rows]`. In its usual mode `take` would fill a copy first."""
    if array.dtype.hasobject:
        return array[rows]
    return _locked(array.take(rows, 0, aligned((len(rows), *array.shape[1:]), array.dtype), mode="clip"))


def _spans(sizes: Iterable[int]) -> list[slice]:
    return list(starmap(slice, pairwise(accumulate(sizes, initial=0))))


def _shared_memory(arrays: Sequence[np.ndarray], dtype: np.dtype) -> np.ndarray | None:
    """The memory of a block, if the arrays lie side by side in one."""
    memory = arrays[0].base
    if type(memory) is not np.ndarray or memory.flags.writeable or not (memory.flags.owndata and memory.ndim == 1):
        return None
    if not all(array.base is memory and array.dtype == dtype and array.flags.c_contiguous for array in arrays):
        return None
    addresses = list(map(_address, arrays))
    side_by_side = addresses == list(accumulate([array.nbytes for array in arrays[:-1]], initial=addresses[0]))
    return memory if side_by_side and addresses[0] % _ALIGNMENT == 0 else None


def _locked(block: np.ndarray) -> np.ndarray:
    read_only(np.asarray(block.base))
    return read_only(block)


def _address(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]
