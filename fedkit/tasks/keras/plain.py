"""A client's job, one batch at a time, on Keras's public API alone.

`KerasTask(eager=True)` runs this. The compiled loop is tested against it, and is made of the same parts.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import keras
import numpy as np
import optree
import tensorflow as tf

from fedkit.data.examples import Examples, count, take
from fedkit.errors import SettingError
from fedkit.jobs import Fit, Fitted, Model, Penalty, Vector
from fedkit.tasks.keras.meter import Meter
from fedkit.tasks.keras.optimizers import JobOptimizers
from fedkit.tasks.keras.variables import ModelVariables


class Plan(NamedTuple):
    """A `Fit` with its randomness drawn and its rate looked up."""

    fit: Fit
    order: Vector
    """The client's rows as they are met, epoch after epoch."""
    seed: int
    rate: float
    """NaN leaves the optimizer its own."""
    steps_before: int
    """How far a learning-rate schedule has come."""


class Terms(NamedTuple):
    """What a strategy adds to the gradients of a batch."""

    proximal: float | tf.Tensor = 0.0
    anchor: tf.Tensor | None = None
    correction: tf.Tensor | None = None
    penalty: Penalty | None = None
    inputs: Mapping[str, tf.Tensor] = {}


class PlainTrainer(NamedTuple):
    """Trains the task's own copy of the user's model."""

    model: keras.Model
    variables: ModelVariables
    optimizers: JobOptimizers
    train_step: Meter
    test_step: Meter

    def train(self, plan: Plan, examples: Examples, batch_size: int | None) -> Fitted:
        fit, told, size = plan.fit, plan.fit.instructions, count(examples)
        anchor = (fit.start.weights if fit.anchor is None else fit.anchor) if told.proximal else None
        self.begin(fit.start, plan.seed, plan.rate, plan.steps_before)
        total_loss = 0.0
        for epoch in _pieces(plan.order, size):
            self.train_step.reset()
            for rows in _pieces(epoch, batch_size or size):
                batch, inputs = _tensors((take(examples, rows), {**(told.extra or {}), **_rows_of(fit, rows)}))
                terms = Terms(told.proximal, anchor, told.correction, fit.penalty, inputs)
                self.optimizers.until_taken(partial(self.step, self.train_step, batch, terms))
            total_loss += float(self.train_step.loss()) * len(epoch)
        self.optimizers.finish()
        return Fitted(self.variables.snapshot(), total_loss / len(plan.order))

    def evaluate(self, model: Model, examples: Examples, batch_size: int = 1024) -> dict[str, tf.Tensor]:
        self.variables.load(model, seed=0)
        self.test_step.reset()
        for rows in _pieces(np.arange(count(examples)), batch_size):
            self.test_step(_tensors(take(examples, rows)))
        return self.test_step.scores()

    def begin(
        self, start: Sequence[tf.Tensor], seed: int | tf.Tensor, rate: float | tf.Tensor, steps_before: int | tf.Tensor
    ) -> None:
        """Nothing of the last job is left."""
        self.variables.load(start, seed)
        self.optimizers.begin(rate, steps_before)

    def step(self, train_step: Callable[[Examples], None], batch: Examples, terms: Terms) -> None:
        """The model's own step. The terms join its gradients on their way into the optimizer."""
        with self.optimizers.adding(partial(self._gradients_of, terms, batch)):
            train_step(batch)

    def _gradients_of(
        self, terms: Terms, batch: Examples, optimizer: keras.Optimizer
    ) -> Iterator[tuple[keras.Variable, tf.Tensor]]:
        """Pairs of a variable and something to add to its gradient. Mixed precision scales them all."""
        shared, scaled = self.variables.weights, optimizer.scale_loss
        if terms.anchor is not None:
            for y, x in zip(shared.variables, shared.split(terms.anchor), strict=True):
                yield y, scaled(tf.cast(terms.proximal, x.dtype) * (y.value - x))
        if terms.correction is not None:
            yield from zip(shared.variables, map(scaled, shared.split(terms.correction)), strict=True)
        if terms.penalty is not None:
            with tf.GradientTape() as tape:
                penalty = tf.convert_to_tensor(terms.penalty(self.model, *batch[:2], **terms.inputs))
                if penalty.shape.num_elements() != 1:
                    raise SettingError(f"A penalty must be one number for the whole batch, found {penalty.shape}.")
                penalty = scaled(penalty)
            weights = self.model.trainable_weights
            yield from zip(weights, tape.gradient(penalty, weights), strict=True)


def _pieces(rows: Vector, length: int) -> list[Vector]:
    return [rows[first : first + length] for first in range(0, len(rows), length)]


def _rows_of(fit: Fit, rows: Vector) -> dict[str, Vector]:
    return {name: array[rows] for name, array in (fit.per_example or {}).items()}


def _tensors[Nest](arrays: Nest) -> Nest:
    return optree.tree_map(tf.constant, arrays)
