"""The fast form of each kind of layer. It takes the layer, and what the layer's own `call` takes."""

from collections.abc import Callable

import keras
import tensorflow as tf

from fedkit.tasks.keras._fast.lowering.convolution import Axis, convolve
from fedkit.tasks.keras._fast.lowering.pooling import pool
from fedkit.tasks.keras._fast.lowering.products import rows_times_kernel, settled

# Not the sigmoid: Keras's cross-entropy reaches back through it to the logits, unless a transpose comes between.
ELEMENTWISE = [keras.activations.get(name) for name in ("linear", "relu", "leaky_relu", "elu", "gelu", "silu", "tanh")]


def dense(layer: keras.Layer, inputs: tf.Tensor, training: bool | None = None) -> tf.Tensor:
    rows = rows_times_kernel(tf.reshape(inputs, [-1, inputs.shape[-1]]), tf.convert_to_tensor(layer.kernel))
    outputs = tf.reshape(rows, [*inputs.shape[:-1], layer.units])
    return layer.activation(outputs + layer.bias if layer.use_bias else outputs)


def convolution(layer: keras.Layer, inputs: tf.Tensor) -> tf.Tensor:
    kernel, early = tf.convert_to_tensor(layer.kernel), layer.activation in ELEMENTWISE

    def finish(tiles: tf.Tensor) -> tf.Tensor:
        tiles = tiles + tf.reshape(layer.bias, [-1, 1, 1, 1]) if layer.use_bias else tiles
        return layer.activation(tiles) if early else tiles

    def run(pictures: tf.Tensor) -> tf.Tensor:
        settings = map(_in_two_dimensions, (layer.kernel_size, layer.strides, layer.dilation_rate))
        axes = list(map(Axis, pictures.shape[1:3], *settings, [layer.padding] * 2, strict=False))
        return convolve(pictures, kernel if layer.rank == 2 else kernel[None], axes, finish)

    outputs = _with_examples_last(run, inputs)
    return outputs if early else layer.activation(outputs)


def pooling(layer: keras.Layer, inputs: tf.Tensor) -> tf.Tensor:
    size = _in_two_dimensions(layer.pool_size)
    return _with_examples_last(lambda pictures: pool(pictures, size, layer.pool_mode), inputs)


def elementwise(layer: keras.Layer, inputs: tf.Tensor) -> tf.Tensor:
    return _in_passing(lambda x: type(layer).call(layer, x), inputs)


def dropout(layer: keras.Layer, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
    """Keras's generator takes thirty times as long under XLA, which works out the seed again for each number."""

    def run(x: tf.Tensor) -> tf.Tensor:
        seed = settled(tf.cast(layer.seed_generator.next(), tf.int32))
        kept = settled(tf.random.stateless_uniform(x.shape, seed, alg="threefry") >= layer.rate)
        return tf.where(kept, x / (1 - layer.rate), 0)

    return _in_passing(run, inputs) if training else inputs


def batch_normalization(
    layer: keras.Layer, inputs: tf.Tensor, training: bool | None = None, mask: tf.Tensor | None = None
) -> tf.Tensor:
    if mask is not None or not _was_just_turned(inputs):
        return type(layer).call(layer, inputs, training, mask)
    turned = object.__new__(type(layer))
    vars(turned).update(vars(layer), axis=0, _reduction_axes=[1, 2, 3])
    return _with_examples_last(lambda pictures: type(layer).call(turned, pictures, training), inputs)


def fused_batch_normalization(
    layer: keras.Layer, inputs: tf.Tensor, training: bool | None = None, mask: tf.Tensor | None = None
) -> tf.Tensor:
    """Outside XLA, Keras's own formula and its gradient pass over the pictures some twenty times."""
    if not training or mask is not None or inputs.shape.rank != 4 or inputs.dtype != tf.float32:
        return type(layer).call(layer, inputs, training, mask)
    channels = inputs.shape[-1]
    scale = layer.gamma.value if layer.scale else tf.ones(channels)
    offset = layer.beta.value if layer.center else tf.zeros(channels)
    outputs, mean, variance, *_ = tf.raw_ops.FusedBatchNormV3(
        x=inputs, scale=scale, offset=offset, mean=[], variance=[], epsilon=layer.epsilon
    )
    count = tf.cast(tf.size(inputs) // channels, tf.float32)
    variance *= (count - 1) / count  # Keras leaves out Bessel's correction.
    for moving, measured in (layer.moving_mean, mean), (layer.moving_variance, variance):
        moving.assign(moving * layer.momentum + measured * (1 - layer.momentum))
    return outputs


def _with_examples_last(function: Callable[[tf.Tensor], tf.Tensor], inputs: tf.Tensor) -> tf.Tensor:
    """XLA cancels one layer's last transpose against the next one's first. A sequence is a picture one pixel high."""
    if inputs.shape.rank == 3:
        return tf.transpose(function(tf.transpose(inputs)[:, None])[:, 0])
    return tf.transpose(function(tf.transpose(inputs, [3, 1, 2, 0])), [3, 1, 2, 0])


def _in_passing(function: Callable[[tf.Tensor], tf.Tensor], inputs: tf.Tensor) -> tf.Tensor:
    """For a function that does not mind the layout, so that it does not keep the transposes around it apart."""
    return _with_examples_last(function, inputs) if _was_just_turned(inputs) else function(inputs)


def _was_just_turned(inputs: tf.Tensor) -> bool:
    return inputs.op.type == "Transpose" and inputs.shape.rank in (3, 4)


def _in_two_dimensions(numbers: tuple[int, ...]) -> tuple[int, ...]:
    return (1, *numbers)[-2:]
