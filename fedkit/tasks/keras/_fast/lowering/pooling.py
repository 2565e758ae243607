"""Pooling over windows that do not overlap, on pictures with the examples last."""

from collections.abc import Sequence

import tensorflow as tf

from fedkit.tasks.keras._fast.lowering.gradients import WithGradient, custom_gradient
from fedkit.tasks.keras._fast.lowering.products import settled


def pool(pictures: tf.Tensor, size: Sequence[int], mode: str) -> tf.Tensor:
    """`mode` is "max" or "average"."""
    (channels, height, width, _), (tall, wide) = pictures.shape, size
    rows, columns = height // tall, width // wide
    whole = tf.reshape(pictures[:, : rows * tall, : columns * wide], [channels, rows, tall, columns, wide, -1])
    stack = tf.reshape(tf.transpose(whole, [2, 4, 0, 1, 3, 5]), [tall * wide, channels, rows, columns, -1])
    return _largest(stack) if mode == "max" else tf.reduce_mean(stack, axis=0)


@custom_gradient
def _largest(stack: tf.Tensor) -> WithGradient:
    """In a tie, the first gets the whole gradient, as in TensorFlow."""
    best, *others = tf.unstack(stack)
    winner = tf.zeros_like(best, tf.int32)
    for place, other in enumerate(others, 1):
        best, winner = tf.maximum(best, other), tf.where(other > best, place, winner)

    def gradient(slopes: tf.Tensor) -> tf.Tensor:
        places = tf.range(stack.shape[0])[:, None, None, None, None]
        return tf.where(settled(winner) == places, settled(slopes), 0)

    return settled(best), gradient
