"""Cut pictures into windows.

Pictures here are (channel, height, width, example). With the examples last, every move is a copy of
whole runs of numbers, however few channels there are.
"""

import numpy as np
import tensorflow as tf

from fedkit.jobs import Vector
from fedkit.tasks.keras._fast.lowering.gradients import WithGradient, custom_gradient
from fedkit.tasks.keras._fast.lowering.products import settled

_OUTSIDE = -1


def windows(pictures: tf.Tensor, ys: Vector, xs: Vector) -> tf.Tensor:
    """Shaped (row within a window, column within it, channel, row of windows, column of windows, example).

    `ys[i, n]` is the picture's row that is the i-th of the n-th window, and `xs` likewise. Beyond the edge are zeros.
    """
    channels, height, width, batch = pictures.shape
    strips = _cut(tf.reshape(pictures, [channels * height, width, batch]), xs)
    patches = _cut(tf.reshape(strips, [len(xs) * channels, height, -1]), ys)
    return tf.reshape(patches, [len(ys), len(xs), channels, ys.shape[1], xs.shape[1], batch])


def _cut(lines: tf.Tensor, positions: Vector) -> tf.Tensor:
    """From (line, position, run) to (position within a window, line, window, run)."""
    (many, length, _), count = lines.shape, positions.shape[1]
    positions = np.where((positions >= 0) & (positions < length), positions, _OUTSIDE)
    line = tf.range(many)[:, None]

    @custom_gradient
    def cut(lines: tf.Tensor) -> WithGradient:
        def gradient(slopes: tf.Tensor) -> tf.Tensor:
            # Each position collects from its windows. Scattering the windows back is several times slower.
            uses = _uses(positions.ravel(), length)
            firsts = np.where(uses == _OUTSIDE, _OUTSIDE, uses // count * many * count + uses % count)
            runs = _runs(slopes)
            return settled(sum(_pick(runs, first, line * count) for first in firsts))

        return _pick(_runs(lines), positions[:, None], line * length), gradient

    return cut(lines)


def _uses(positions: Vector, length: int) -> Vector:
    """Row n tells where each number below `length` comes for the n-th time."""
    places = np.argsort(positions, kind="stable")[np.count_nonzero(positions == _OUTSIDE) :]
    ordered = positions[places]
    times_before = np.arange(len(places)) - np.searchsorted(ordered, ordered)
    uses = np.full((times_before.max(initial=0) + 1, length), _OUTSIDE)
    uses[times_before, ordered] = places
    return uses


def _runs(tensor: tf.Tensor) -> tf.Tensor:
    return settled(tf.reshape(tensor, [-1, tensor.shape[-1]]))


def _pick(runs: tf.Tensor, firsts: Vector, offsets: tf.Tensor) -> tf.Tensor:
    """The runs at `firsts`, which are places in the first line, and at the same places in each other line."""
    inside = firsts != _OUTSIDE
    picked = tf.gather(runs, offsets + np.where(inside, firsts, 0))
    return picked if inside.all() else tf.where(inside[..., None], picked, 0)
