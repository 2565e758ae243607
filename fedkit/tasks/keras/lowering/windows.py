"""Cut pictures into windows.

Pictures here are (channel, height, width, example). With the examples last, every move is a copy of
whole runs of numbers, however few channels there are.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from fedkit.jobs import Vector
from fedkit.tasks.keras.lowering.products import settled

_OUTSIDE = -1


def windows(pictures: Any, ys: Vector, xs: Vector) -> Any:
    """Shaped (row within a window, column within it, channel, row of windows, column of windows, example).

    `ys[i, n]` is the picture's row that is the i-th of the n-th window, and `xs` likewise. Beyond the edge are zeros.
    """
    channels, height, width, _ = pictures.shape
    y, x = ys[:, None, :, None], xs[None, :, None, :]
    pixels = np.where((y >= 0) & (y < height) & (x >= 0) & (x < width), y * width + x, _OUTSIDE)
    shape = [*pixels.shape[:2], channels, *pixels.shape[2:], -1]
    pixels = pixels.reshape(len(ys) * len(xs), 1, -1)
    area, _, count = pixels.shape
    channel = tf.range(channels)[:, None]

    @tf.custom_gradient
    def cut(runs: Any) -> Any:
        def gradient(slopes: Any) -> Any:
            # Each pixel collects from its windows. Scattering the windows back is several times slower.
            slopes, uses = settled(tf.reshape(slopes, [area * channels * count, -1])), _uses(pixels, height * width)
            firsts = np.where(uses == _OUTSIDE, _OUTSIDE, uses // count * channels * count + uses % count)
            return settled(tf.reshape(sum(_pick(slopes, first, channel * count) for first in firsts), runs.shape))

        return _pick(settled(runs), pixels, channel * height * width), gradient

    return tf.reshape(cut(tf.reshape(pictures, [channels * height * width, -1])), shape)


def _uses(pixels: Vector, count: int) -> Vector:
    """Row n tells where in `pixels` each of `count` pixels comes for the n-th time."""
    pixels = pixels.ravel()
    places = np.argsort(pixels, kind="stable")[np.count_nonzero(pixels == _OUTSIDE) :]
    ordered = pixels[places]
    times_before = np.arange(len(places)) - np.searchsorted(ordered, ordered)
    uses = np.full((times_before.max(initial=0) + 1, count), _OUTSIDE)
    uses[times_before, ordered] = places
    return uses


def _pick(runs: Any, firsts: Vector, offsets: Any) -> Any:
    """The runs at `firsts`, which are places in the first channel, and at the same places in each other one."""
    inside = firsts != _OUTSIDE
    picked = tf.gather(runs, offsets + np.where(inside, firsts, 0))
    return picked if inside.all() else tf.where(inside[..., None], picked, 0)
