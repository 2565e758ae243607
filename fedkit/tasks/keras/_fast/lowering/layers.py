"""Which of a model's layers are rewritten."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial

import keras
import tensorflow as tf
from keras import layers

from fedkit.tasks.keras._fast.internals import layers_of
from fedkit.tasks.keras._fast.lowering import forms

# Compiling takes longer with each pixel of a window.
_LARGEST_WINDOW = 128


def convolutions(model: keras.Model) -> int:
    """How many layers are convolutions of a kind that can be rewritten."""
    return sum(_fast_form(layer) is forms.convolution for layer in layers_of(model))


def lowered(model: keras.Model) -> AbstractContextManager[None]:
    """While this is open, the model's layers trace in their fast forms, which only XLA can run."""
    return _calling([(layer, partial(_call, form)) for layer in layers_of(model) if (form := _fast_form(layer))])


def normalizations(model: keras.Model) -> list[keras.Layer]:
    """The layers that `fused` rewrites."""
    found = [layer for layer in layers_of(model) if _fast_form(layer) is forms.batch_normalization]
    return [layer for layer in found if layer.trainable and layer.compute_dtype == "float32"]


def fused(model: keras.Model) -> AbstractContextManager[None]:
    """While this is open, BatchNorm traces as one operation, which suits an ordinary graph."""
    return _calling([(layer, forms.fused_batch_normalization) for layer in normalizations(model)])


@contextmanager
def _calling(rewritten: Sequence[tuple[keras.Layer, Callable[..., tf.Tensor]]]) -> Iterator[None]:
    try:
        for layer, form in rewritten:
            vars(layer)["call"] = partial(form, layer)
        yield
    finally:
        for layer, _ in rewritten:
            vars(layer).pop("call", None)


def _fast_form(layer: keras.Layer) -> Callable[..., tf.Tensor] | None:
    """A subclass may compute anything, so only Keras's own classes count."""
    if layer.compute_dtype not in ("float32", "float64") or "call" in vars(layer):
        return None
    match type(layer):
        case layers.Dense:
            return forms.dense
        case layers.Conv1D | layers.Conv2D if layer.groups == 1 and _is_plain(layer, layer.kernel_size):
            return forms.convolution
        case layers.MaxPooling1D | layers.MaxPooling2D | layers.AveragePooling1D | layers.AveragePooling2D:
            side_by_side = layer.strides == layer.pool_size and layer.padding == "valid"
            return forms.pooling if side_by_side and _is_plain(layer, layer.pool_size) else None
        case layers.ReLU | layers.LeakyReLU:
            return forms.elementwise
        case layers.Activation if layer.activation in forms.ELEMENTWISE:
            return forms.elementwise
        case layers.Dropout if layer.noise_shape is None and 0 < layer.rate < 1:
            return forms.dropout
        case layers.BatchNormalization if layer.axis == -1 and not getattr(layer, "renorm", False):
            return forms.batch_normalization
    return None


def _is_plain(layer: keras.Layer, window: tuple[int, ...]) -> bool:
    return layer.data_format == "channels_last" and math.prod(window) <= _LARGEST_WINDOW


def _call(
    form: Callable[..., tf.Tensor], layer: keras.Layer, inputs: tf.Tensor, *rest: object, **options: object
) -> tf.Tensor:
    usual = tf.is_symbolic_tensor(inputs) and inputs.dtype == layer.compute_dtype and inputs.shape.is_fully_defined()
    return (form if usual else type(layer).call)(layer, inputs, *rest, **options)
