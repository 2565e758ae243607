"""Make a model's draws from `tf.random` follow the job's seed, as those from `keras.random` do.

TensorFlow keeps their state inside each operation, where no job can set it and no checkpoint can hold it.
"""

from collections.abc import Callable, Sequence

import keras
import tensorflow as tf
from tensorflow.python.framework import op_callbacks

from fedkit.errors import SettingError
from fedkit.tasks.keras._fast.graphs import Traced, operations


def _seed() -> tf.Tensor:
    return tf.cast(keras.random.uniform((2,), 0, 2**31 - 1, "float64"), tf.int32)


_SEEDED: dict[str, Callable[..., tf.Tensor]] = {
    "RandomStandardNormal": lambda dtype, shape: tf.random.stateless_normal(shape, _seed(), dtype=dtype),
    "TruncatedNormal": lambda dtype, shape: tf.random.stateless_truncated_normal(shape, _seed(), dtype=dtype),
    "RandomUniform": lambda dtype, shape: tf.random.stateless_uniform(shape, _seed(), dtype=dtype),
    "RandomUniformInt": lambda dtype, shape, low, high: tf.random.stateless_uniform(shape, _seed(), low, high, dtype),
    "Multinomial": lambda dtype, logits, count: tf.random.stateless_categorical(logits, count, _seed(), dtype),
    "RandomShuffle": lambda _, rows: tf.gather(
        rows, tf.argsort(tf.random.stateless_uniform(tf.shape(rows)[:1], _seed()))
    ),
}
_UNSEEDED = {*_SEEDED, "RandomGamma", "RandomPoisson", "RandomPoissonV2", "ParameterizedTruncatedNormal"}


def unseeded_draws(traced: Traced) -> set[str]:
    """The operations of `tf.random` that the user's code asked for."""
    return operations(traced) & _UNSEEDED


def seeded(trace: Callable[[], Traced]) -> Traced:
    """What `trace()` gives, with each such draw replaced by one from Keras's global generator."""
    traced, replaced = trace(), set[str]()
    if not (draws := unseeded_draws(traced)):
        return traced

    def replace(
        kind: str,
        inputs: Sequence[tf.Tensor],
        attrs: object,
        outputs: Sequence[tf.Tensor],
        op_name: object = None,
        graph: tf.Graph | None = None,
    ) -> list[tf.Tensor] | None:
        if graph is None or kind not in _SEEDED:
            return None
        replaced.add(kind)
        return [_SEEDED[kind](outputs[0].dtype, *inputs)]

    op_callbacks.add_op_callback(replace)
    try:
        traced = trace()
    finally:
        op_callbacks.remove_op_callback(replace)
    if draws - replaced:
        raise cannot_repeat(draws - replaced)
    return traced


def cannot_repeat(draws: set[str]) -> SettingError:
    return SettingError(
        f"The model draws from tf.random ({', '.join(sorted(draws))}) in a way that no seed can repeat. "
        "Use keras.random with a keras.random.SeedGenerator."
    )
