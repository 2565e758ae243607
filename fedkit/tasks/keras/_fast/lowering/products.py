"""Matrix products whose gradients are quick to compute."""

from functools import reduce

import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

from fedkit.tasks.keras._fast.lowering.gradients import WithGradient, custom_gradient

# A sum of this many outer products keeps its factors in the processor's registers.
_TERMS_AT_ONCE = 12
# For a smaller kernel, such a sum takes longer to compile than it will ever save.
_LARGE_KERNEL = 4096
# A product with fewer columns than this leaves the vector units idle.
_NARROW = 16
# Numbers in a line of the cache. Reading across two lines takes twice as long.
_CACHE_LINE = 16


@custom_gradient
def settled(tensor: tf.Tensor) -> WithGradient:
    """`tensor`, held in memory as it stands. XLA would compute it anew inside each operation that reads it."""
    return xla.optimization_barrier(tensor)[0], lambda slopes: settled(tf.convert_to_tensor(slopes))


@custom_gradient
def rows_times_kernel(rows: tf.Tensor, kernel: tf.Tensor) -> WithGradient:
    """`rows @ kernel`, with one row for each example."""

    def gradients(slopes: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return tf.matmul(slopes, kernel, transpose_b=True), _kernel_gradient(rows, slopes)

    return rows @ kernel, gradients


@custom_gradient
def kernel_times_columns(kernel: tf.Tensor, columns: tf.Tensor) -> WithGradient:
    """`kernel @ columns`, with one column for each window of each example."""

    def gradients(slopes: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return tf.matmul(slopes, columns, transpose_b=True), _transposed(kernel) @ slopes

    return kernel @ columns, gradients


def _kernel_gradient(rows: tf.Tensor, slopes: tf.Tensor) -> tf.Tensor:
    """rowsᵀ @ slopes."""
    if slopes.shape[1] < min(_NARROW, rows.shape[1]):
        return tf.transpose(settled(_kernel_gradient(slopes, rows)))
    if rows.shape[0] <= 2 * _TERMS_AT_ONCE and rows.shape[1] * slopes.shape[1] >= _LARGE_KERNEL:
        return _sum_of_outer_products(rows, slopes)
    return _transposed(rows) @ slopes


def _sum_of_outer_products(rows: tf.Tensor, slopes: tf.Tensor) -> tf.Tensor:
    """XLA fuses a short sum into the optimizer's update, which then passes over the kernel once and not thrice."""
    count, width = slopes.shape
    aligned = tf.pad(slopes, [[0, 0], [0, -width % _CACHE_LINE]])
    pairs = list(zip(tf.unstack(settled(rows[:, :, None])), tf.unstack(settled(aligned)), strict=True))
    early = count // 2 if count > _TERMS_AT_ONCE else 0
    terms = [row * slope[:width] for row, slope in pairs[early:]]
    if early:
        terms.insert(0, settled(reduce(tf.add, [row * slope for row, slope in pairs[:early]]))[:, :width])
    return reduce(tf.add, terms)


def _transposed(matrices: tf.Tensor) -> tf.Tensor:
    """XLA's fast product wants its left side in memory row by row."""
    return settled(tf.linalg.matrix_transpose(matrices))
