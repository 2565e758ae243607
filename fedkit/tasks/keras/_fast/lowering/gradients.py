"""Gradients of our own, which are freed with their graph."""

import weakref
from collections.abc import Callable
from functools import wraps

import tensorflow as tf
from tensorflow.python.framework.ops import _gradient_registry

type WithGradient = tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor | tuple[tf.Tensor, ...]]]


def custom_gradient(function: Callable[..., WithGradient]) -> Callable[..., tf.Tensor]:
    """`tf.custom_gradient` in a graph. TensorFlow would list the gradient for ever, and the whole graph with it."""

    @wraps(function)
    def call(*tensors: tf.Tensor) -> tf.Tensor:
        result = tf.custom_gradient(function)(*tensors)
        entry = _gradient_registry._registry[result.op.get_attr("_gradient_op_type").decode()]
        result.graph.fedkit_gradients = [*getattr(result.graph, "fedkit_gradients", ()), entry["type"]]
        entry["type"] = weakref.proxy(entry["type"])
        return result

    return call
