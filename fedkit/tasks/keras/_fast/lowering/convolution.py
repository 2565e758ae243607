"""Convolution as matrix products, on pictures with the examples last.

XLA's own convolution is ten times slower inside a loop than TensorFlow's. This is faster than either.
Each window of the picture yields a small tile of the result, in one of two ways.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from fedkit.jobs import Vector
from fedkit.tasks.keras._fast.lowering.products import kernel_times_columns, settled
from fedkit.tasks.keras._fast.lowering.windows import windows

# With fewer channels, Winograd's transforms cost more than they save.
_MANY_CHANNELS = 4
# Its rounding error grows with the window. Up to here it is about a millionth of the result.
_WIDEST_WINDOW = 8
_WIDEST_TILE = 4


class Axis(NamedTuple):
    """How a kernel moves along the height or the width."""

    length: int
    kernel: int
    stride: int
    dilation: int
    padding: str

    @property
    def outputs(self) -> int:
        return math.ceil((self.length - (self._reach if self.padding == "valid" else 0)) / self.stride)

    @property
    def slides(self) -> bool:
        """Whether neighbouring outputs read the same pixels but one."""
        return self.stride == self.dilation == 1

    def cuts(self, tile: int) -> Vector:
        """The positions that each window reads in order to yield `tile` outputs."""
        overhang = max((self.outputs - 1) * self.stride + self._reach + 1 - self.length, 0)
        margin = {"valid": 0, "same": overhang // 2, "causal": self._reach}[self.padding]
        within = np.arange(self.kernel + tile - 1) * self.dilation
        return within[:, None] + np.arange(0, self.outputs, tile) * self.stride - margin

    @property
    def _reach(self) -> int:
        return (self.kernel - 1) * self.dilation


def convolve(
    pictures: tf.Tensor, kernel: tf.Tensor, axes: Sequence[Axis], finish: Callable[[tf.Tensor], tf.Tensor]
) -> tf.Tensor:
    """`finish` acts on each number alone. It is called before the tiles are joined, so that XLA can fuse it."""
    *window, channels, filters = kernel.shape
    if channels >= _MANY_CHANNELS and 1 < max(window) < _WIDEST_WINDOW and all(axis.slides for axis in axes):
        multiply, most = _winograd, [min(_WIDEST_TILE, _WIDEST_WINDOW + 1 - size) for size in window]
    else:
        multiply, most = _direct, [2 if axis.slides else 1 for axis in axes]
    down, across = axes
    rows, columns = (
        math.ceil(axis.outputs / n) if axis.kernel > 1 else axis.outputs for axis, n in zip(axes, most, strict=True)
    )
    tall, wide = math.ceil(down.outputs / rows), math.ceil(across.outputs / columns)

    tiles = multiply(windows(pictures, down.cuts(tall), across.cuts(wide)), kernel, tall, wide)
    tiles = finish(tf.reshape(tiles, [tall, wide, filters, rows, columns, -1]))
    joined = tf.reshape(tf.transpose(tiles, [2, 3, 0, 4, 1, 5]), [filters, rows * tall, columns * wide, -1])
    return joined[:, : down.outputs, : across.outputs]


def _direct(patches: tf.Tensor, kernel: tf.Tensor, tall: int, wide: int) -> tf.Tensor:
    """One product, with a shifted copy of the kernel for each pixel of a tile."""
    shifts = [[(i, tall - 1 - i), (j, wide - 1 - j), (0, 0), (0, 0)] for i in range(tall) for j in range(wide)]
    kernels = tf.stack([tf.pad(kernel, shift) for shift in shifts], axis=3)
    depth = math.prod(kernels.shape[:3])
    return kernel_times_columns(
        settled(tf.transpose(tf.reshape(kernels, [depth, -1]))), tf.reshape(patches, [depth, -1])
    )


def _winograd(patches: tf.Tensor, kernel: tf.Tensor, tall: int, wide: int) -> tf.Tensor:
    """Lavin and Gray (2016). A 4×4 tile under a 5×5 kernel takes 64 products for each channel and filter, not 400."""
    height, width, channels, filters = kernel.shape
    for_patches, for_kernel, for_tiles = zip(_transforms(tall, height), _transforms(wide, width), strict=True)
    points = math.prod(patches.shape[:2])
    values = tf.reshape(_transform(for_patches, patches), [points, channels, -1])
    factors = tf.reshape(_transform(for_kernel, tf.transpose(kernel, [0, 1, 3, 2])), [points, filters, channels])
    tiles = tf.reshape(_transform(for_tiles, kernel_times_columns(factors, values)), [tall, wide, filters, -1])

    # A blank background must give exactly zero: rounding noise would open a ReLU's gradient there.
    covers = [np.tri(n, n + k - 1, k - 1) - np.tri(n, n + k - 1, -1) for n, k in ((tall, height), (wide, width))]
    ink = _transform(covers, tf.reduce_sum(tf.abs(patches), axis=2))
    return tiles - tf.stop_gradient(tf.where(ink[:, :, None] == 0, tiles, 0))


def _transforms(tile: int, kernel: int) -> tuple[Vector, Vector, Vector]:
    """Convolution multiplies polynomials, which can be done point by point. Points at even angles round least."""
    points = tile + kernel - 1
    angles = np.pi * np.arange(points)[:, None] / points

    def powers(count: int) -> Vector:
        return np.cos(angles) ** np.arange(count)[::-1] * np.sin(angles) ** np.arange(count)

    return np.linalg.inv(powers(points)).T, powers(kernel), powers(tile).T


def _transform(matrices: Sequence[Vector], tensor: tf.Tensor) -> tf.Tensor:
    """Multiply the first axis by the first matrix, and the second by the second."""
    first, second = (tf.constant(matrix, tensor.dtype) for matrix in matrices)
    halfway = kernel_times_columns(first, tf.reshape(tensor, [first.shape[1], -1]))
    halfway = tf.reshape(halfway, [first.shape[0], second.shape[1], -1])
    return kernel_times_columns(tf.broadcast_to(second, [first.shape[0], *second.shape]), halfway)
