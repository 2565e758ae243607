"""The gradient of a model's loss on one batch, traced once for all later use."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import optree
import tensorflow as tf

from fedkit.data.examples import Examples
from fedkit.tasks.keras.padding import allows_padding
from fedkit.tasks.keras.tracing import operations, trace, trace_for_xla

_UNSEEDED_OPERATIONS = {
    "Multinomial",
    "RandomShuffle",
    "RandomStandardNormal",
    "RandomUniform",
    "RandomUniformInt",
    "TruncatedNormal",
}


def predict(model: keras.Model, x: Any, training: bool) -> Any:
    """Call the model as `fit` would: a subclass's `call` need not take `training`."""
    return model(x, training=training) if model._call_has_training_arg else model(x)


def training_loss(model: keras.Model, batch: Examples, shares: Any = None) -> Any:
    """The compiled loss, with regularisers and whatever the layers add."""
    x, y = batch
    return model._compute_loss(x=x, y=y, y_pred=predict(model, x, training=True), sample_weight=shares, training=True)


class Gradients:
    """Functions from a batch's arrays to gradients: one for `full` batches and one for `any_size`.

    XLA is fast but compiles for one shape, so it takes the full batches, followed by each row's share of the
    loss. A client's short last batch may join them if the model is `paddable`. `full` is None unless XLA can also
    `apply` the gradients.

    Tracing now means that compiling or freezing the model later does not change this task.
    """

    def __init__(
        self,
        model: keras.Model,
        optimizer: keras.Optimizer,
        apply: Callable[[Sequence[Any]], None],
        sample: Examples,
        batch_size: int | None,
        eager: bool,
    ) -> None:
        weights = model.trainable_weights

        def gradients(batch: Examples, shares: Any = None) -> list[Any]:
            with tf.GradientTape() as tape:
                loss = optimizer.scale_loss(training_loss(model, batch, shares))
            return tape.gradient(loss, weights)

        traced = trace(gradients, sample)
        self.variables = list(traced.variables)
        if unseeded := operations(traced) & _UNSEEDED_OPERATIONS:
            warnings.warn(
                f"The model draws from tf.random ({', '.join(sorted(unseeded))}), so its runs will not repeat. "
                "Use keras.random with a keras.random.SeedGenerator.",
                stacklevel=4,
            )
        structure = optree.tree_structure(sample)
        self.any_size = (lambda *arrays: gradients(structure.unflatten(arrays))) if eager else traced
        self.full: Any = None
        self.paddable = False
        if batch_size and not eager:
            self.paddable = allows_padding(model)
            weighed = sample, np.ones(1)
            self.full = trace_for_xla(
                model, lambda pair: gradients(pair[0], pair[1] if self.paddable else None), weighed, batch_size, apply
            )
