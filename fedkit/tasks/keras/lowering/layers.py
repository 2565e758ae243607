"""Which layers are rewritten, and how each then runs."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import keras
import tensorflow as tf
from keras import activations, layers

from fedkit.tasks.keras.lowering.convolution import Axis, convolve
from fedkit.tasks.keras.lowering.pooling import largest, mean, pool
from fedkit.tasks.keras.lowering.products import rows_times_kernel
from fedkit.tasks.keras.variables import layers_of

# Compiling takes longer with each pixel of a window.
_LARGEST_WINDOW = 128
_CONVOLUTIONS = (layers.Conv1D, layers.Conv2D)
_POOLINGS = {
    layers.MaxPooling1D: largest,
    layers.MaxPooling2D: largest,
    layers.AveragePooling1D: mean,
    layers.AveragePooling2D: mean,
}
ELEMENTWISE = [
    activations.get(name) for name in ("linear", "relu", "leaky_relu", "elu", "gelu", "silu", "tanh", "sigmoid")
]


def has_convolutions(model: keras.Model) -> bool:
    """Whether any layer is a convolution of a kind that can be rewritten."""
    return any(_fast_form(layer) is _convolution for layer in layers_of(model))


@contextmanager
def lowered(model: keras.Model) -> Iterator[None]:
    """While this is open, the model's layers trace in their fast forms."""
    rewritten = [(layer, form) for layer in layers_of(model) if (form := _fast_form(layer))]
    try:
        for layer, form in rewritten:
            vars(layer)["call"] = partial(_call, layer, form)
        yield
    finally:
        for layer, _ in rewritten:
            vars(layer).pop("call", None)


def _fast_form(layer: Any) -> Callable[[Any, Any], Any] | None:
    if layer.compute_dtype not in ("float32", "float64") or "call" in vars(layer):
        return None
    if type(layer) is layers.Dense:
        return _dense
    if type(layer) in _CONVOLUTIONS and layer.groups == 1:
        form, window = _convolution, layer.kernel_size
    elif type(layer) in _POOLINGS and (layer.strides, layer.padding) == (layer.pool_size, "valid"):
        form, window = _pooling, layer.pool_size
    else:
        return None
    return form if layer.data_format == "channels_last" and math.prod(window) <= _LARGEST_WINDOW else None


def _call(layer: Any, form: Callable[[Any, Any], Any], inputs: Any, **options: Any) -> Any:
    if isinstance(inputs, tf.Tensor) and inputs.dtype == layer.compute_dtype and inputs.shape.is_fully_defined():
        return form(layer, inputs)
    return type(layer).call(layer, inputs, **options)


def _dense(layer: Any, inputs: Any) -> Any:
    rows = rows_times_kernel(tf.reshape(inputs, [-1, inputs.shape[-1]]), tf.convert_to_tensor(layer.kernel))
    outputs = tf.reshape(rows, [*inputs.shape[:-1], layer.units])
    return layer.activation(outputs + layer.bias if layer.use_bias else outputs)


def _convolution(layer: Any, inputs: Any) -> Any:
    pictures, kernel = _examples_last(inputs), tf.convert_to_tensor(layer.kernel)
    settings = map(_in_two_dimensions, (layer.kernel_size, layer.strides, layer.dilation_rate))
    axes = list(map(Axis, pictures.shape[1:3], *settings, [layer.padding] * 2))
    early = layer.activation in ELEMENTWISE

    def finish(tiles: Any) -> Any:
        tiles = tiles + tf.reshape(layer.bias, [-1, 1, 1, 1]) if layer.use_bias else tiles
        return layer.activation(tiles) if early else tiles

    outputs = _examples_first(convolve(pictures, kernel if layer.rank == 2 else kernel[None], axes, finish), inputs)
    return outputs if early else layer.activation(outputs)


def _pooling(layer: Any, inputs: Any) -> Any:
    pooled = pool(_examples_last(inputs), _in_two_dimensions(layer.pool_size), _POOLINGS[type(layer)])
    return _examples_first(pooled, inputs)


def _in_two_dimensions(numbers: tuple[int, ...]) -> tuple[int, ...]:
    """A sequence is a picture one pixel high."""
    return (1, *numbers)[-2:]


def _examples_last(inputs: Any) -> Any:
    """Between two rewritten layers, XLA cancels this against `_examples_first`."""
    return tf.transpose(inputs, [3, 1, 2, 0]) if inputs.shape.rank == 4 else tf.transpose(inputs)[:, None]


def _examples_first(pictures: Any, inputs: Any) -> Any:
    return tf.transpose(pictures, [3, 1, 2, 0]) if inputs.shape.rank == 4 else tf.transpose(pictures[:, 0])
