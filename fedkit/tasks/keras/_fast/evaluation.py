"""A model's compiled loss and metrics on a set of examples."""

import math
from collections.abc import Callable, Sequence

import keras
import numpy as np
import optree
import tensorflow as tf

from fedkit._runtime.threads import MOST_THREADS, side_by_side
from fedkit.data.examples import Examples
from fedkit.jobs import Model, Vector
from fedkit.tasks.keras._fast.lowering.layers import convolutions
from fedkit.tasks.keras._fast.replicas import program
from fedkit.tasks.keras._fast.tracing import batch_specs, repeat, rounded_up, trace_for_xla, with_xla
from fedkit.tasks.keras._fast.twin import Twin
from fedkit.tasks.keras.variables import Flat

_MOST_ROWS = 1024
_MOST_INPUT_VALUES = 2**17
# A convolution makes many values from each pixel, and they should stay in the processor's cache.
_MOST_PIXELS = 2**16
# With fewer, handing a part to another thread takes longer than a small model needs for it.
_FEWEST_ROWS_IN_A_PART = 1024


class Evaluation:
    """What `model.evaluate` gives, without its overhead.

    A large set is cut into parts by its size alone. They are measured side by side, and the metrics' sums added up.
    """

    def __init__(self, twin: Twin, sample: Examples) -> None:
        model, variables, _, _, test_step = twin.plain
        arrays = optree.tree_leaves(sample)
        # With several outputs, Keras weighs each output's loss rightly only if all batches have one size.
        may_cut = test_step.sources is None and len(optree.tree_leaves(sample[1])) == 1
        tallies = Flat(model.metrics_variables if may_cut and all(map(_is_a_sum, model.metrics)) else [])
        compiles = may_cut and convolutions(model) > 0  # Nothing else gains enough to repay compiling.
        fits = (_MOST_PIXELS if compiles else _MOST_INPUT_VALUES) // sum(array[:1].size for array in arrays)
        self._most_rows = most_rows = min(_MOST_ROWS, fits // 8 * 8 or fits + 1)
        self._no_tallies = np.zeros(sum(tallies.sizes), tallies.dtype)
        fixed_size = trace_for_xla(model, test_step, sample, most_rows) if compiles else None

        def test_batches(
            function: Callable[..., None], data: Sequence[tf.Tensor], size: tf.Tensor, count: tf.Tensor
        ) -> None:
            repeat(count, lambda n: function(*(array[n * size : (n + 1) * size] for array in data)))

        def evaluate(
            weights: tf.Tensor, statistics: tf.Tensor, personal: tf.Tensor, so_far: tf.Tensor, *data: tf.Tensor
        ) -> list[tf.Tensor]:
            variables.load((weights, statistics, personal), seed=0)
            test_step.reset()
            tallies.assign(so_far)
            if fixed_size is not None:
                full = tf.shape(data[0])[0] // most_rows
                test_batches(with_xla(fixed_size), data, most_rows, full)
                data = tuple(array[full * most_rows :] for array in data)
            rows = tf.shape(data[0])[0]
            size = rounded_up(rows, rounded_up(rows, most_rows))  # Batches of nearly equal size.
            test_batches(twin.traced_test, data, size, rounded_up(rows, size))
            return [tallies.read(), *map(tf.convert_to_tensor, test_step.scores().values())]

        inputs = [*(flat.spec() for flat in variables.flats), tallies.spec(), *batch_specs(sample, None)]
        self._program = program(evaluate, inputs, twin)

    def __call__(self, model: Model, data: Sequence[Vector]) -> list[Vector]:
        """The scores, in the order of `twin.names`."""
        so_far, rows = self._no_tallies, len(data[0])
        parts = min(MOST_THREADS, rows // _FEWEST_ROWS_IN_A_PART // 2 * 2) if so_far.size else 0
        if parts:
            size = math.ceil(rows / parts / self._most_rows) * self._most_rows
            pieces = [[array[first : first + size] for array in data] for first in range(0, rows, size)]
            so_far = np.sum(side_by_side(lambda piece: self._program(*model, so_far, *piece)[0], pieces), axis=0)
            data = [array[:0] for array in data]
        return self._program(*model, so_far, *data)[1:]


def _is_a_sum(metric: keras.Metric) -> bool:
    """Keras's own metrics keep only sums. A user's class may keep anything, such as a maximum."""
    return type(metric).__module__.startswith("keras.") and all(map(_is_a_sum, getattr(metric, "metrics", ())))
