"""Cut pictures into windows.

Pictures here are (channel, height, width, example). With the examples last, every move is a copy of
whole runs of numbers, however few channels there are.
"""

import math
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
    area, count = math.prod(pixels.shape[:2]), math.prod(pixels.shape[2:])

    @tf.custom_gradient
    def cut(flat: Any) -> Any:
        def gradient(slopes: Any) -> Any:
            # Each pixel collects from its windows. Scattering the windows back is several times slower.
            slopes = tf.reshape(tf.transpose(settled(slopes), [1, 0, 2, 3]), [channels, area * count, -1])
            return settled(sum(_pick(slopes, places) for places in _uses(pixels.ravel(), height * width)))

        picked = tf.reshape(_pick(settled(flat), pixels.ravel()), [channels, area, count, -1])
        return tf.transpose(picked, [1, 0, 2, 3]), gradient

    flat = tf.reshape(pictures, [channels, height * width, -1])
    return tf.reshape(cut(flat), [*pixels.shape[:2], channels, *pixels.shape[2:], -1])


def _uses(pixels: Vector, count: int) -> Vector:
    """Row n tells where in `pixels` each of `count` pixels comes for the n-th time."""
    places = np.argsort(pixels, kind="stable")[np.count_nonzero(pixels == _OUTSIDE) :]
    ordered = pixels[places]
    times_before = np.arange(len(places)) - np.searchsorted(ordered, ordered)
    uses = np.full((times_before.max(initial=0) + 1, count), _OUTSIDE)
    uses[times_before, ordered] = places
    return uses


def _pick(flat: Any, places: Vector) -> Any:
    inside = places != _OUTSIDE
    picked = tf.gather(flat, np.where(inside, places, 0).astype(np.int32), axis=1)
    return picked if inside.all() else tf.where(inside[:, None], picked, 0)
