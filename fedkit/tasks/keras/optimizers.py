"""A model's optimizers during a job: fresh at its start, at the job's rate, and with nothing left over at its end."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

import keras
import numpy as np
import tensorflow as tf

from fedkit.jobs import Vector
from fedkit.tasks.keras.variables import restored

type Schedule = Callable[[tf.Tensor], tf.Tensor]
type Additions = Callable[[keras.Optimizer], Iterable[tuple[keras.Variable, tf.Tensor]]]
type OptimizerCall = tuple[keras.Optimizer, Sequence[keras.Variable]]
"""An optimizer, and the weights that it was asked to train."""

_NOT_PLAIN = "weight_decay", "clipnorm", "clipvalue", "global_clipnorm", "use_ema", "gradient_accumulation_steps"
# Each halves the loss scale, which begins at 2¹⁵.
_MOST_TRIES = 32


class JobOptimizer:
    """One optimizer that has never been used."""

    def __init__(
        self, optimizer: keras.Optimizer, weights: Sequence[keras.Variable], schedule: Schedule | None, uses: int
    ) -> None:
        self.outer, self.inner = optimizer, inner_of(optimizer)
        self.weights, self.uses = list(weights), uses
        # Some state begins as a copy of the weights, such as ScheduleFreeAdamW's. Marking them shows which.
        marked = {float(np.float32(math.pi + position)): weight for position, weight in enumerate(weights)}
        with restored(weights):
            for mark, weight in marked.items():
                weight.assign(np.full(weight.shape, mark))
            optimizer.build(self.weights)
        self.schedule = None if schedule is None else _Continued(schedule)
        self._own_rate = float(self.inner.learning_rate)
        if self.schedule:
            self.inner.learning_rate = self.schedule
        firsts = [(variable.value, _compact(variable.numpy())) for variable in optimizer.variables]
        self._fresh = [
            (variable, first if first.ndim else marked.get(float(first), first)) for variable, first in firsts
        ]
        self.batches_seen = self.inner.variables[0]

    def rate(self, steps_before: int) -> float:
        """Its own rate, after so many of the model's steps."""
        if not self.schedule:
            return self._own_rate
        return float(self.schedule.original(tf.constant(steps_before * self.uses, self.batches_seen.dtype)))

    def begin(self, rate: float | tf.Tensor, steps_before: int | tf.Tensor) -> None:
        for variable, value in self._fresh:
            variable.assign(tf.broadcast_to(value, variable.shape))
        if self.schedule:
            self.schedule.given.assign(tf.cast(rate, tf.float32))
            self.schedule.offset.assign(tf.cast(steps_before, tf.int64) * self.uses)
        else:
            self.inner.learning_rate = _given_or(rate, tf.constant(self._own_rate, self.inner.learning_rate.dtype))

    def flush(self) -> None:
        """Step along the mean of the gradients that are still waiting: no later batch will complete their group."""
        group, seen = self.inner.gradient_accumulation_steps, self.batches_seen.value
        waiting = seen % group

        def complete() -> None:
            for variable in self.inner.variables:
                if variable.name.endswith("gradient_accumulator"):
                    variable.assign(variable * tf.cast(group / waiting, variable.dtype))
            seen.assign_add(group - 1 - waiting)
            type(self.inner).apply(self.inner, [tf.zeros(w.shape, w.dtype) for w in self.weights], self.weights)

        tf.cond(waiting > 0, complete, lambda: None)


class JobOptimizers:
    """Stands between a model's `train_step` and its optimizers' `apply`."""

    def __init__(self, optimizers: Sequence[keras.Optimizer], main: keras.Optimizer | None) -> None:
        self._main = main
        self._additions: Additions | None = None
        self._withheld: list[OptimizerCall] | None = None
        self.used: list[JobOptimizer] = []
        for optimizer in optimizers:
            optimizer.apply = partial(self._apply, optimizer)

    def adopt(self, calls: Sequence[OptimizerCall], schedules: Mapping[keras.Optimizer, Schedule | None]) -> None:
        """Take charge of the optimizers that one step `calls`, each with the weights that it trains."""
        for optimizer, uses in Counter(optimizer for optimizer, _ in calls).items():
            weights = list({id(w): w for caller, given in calls if caller is optimizer for w in given}.values())
            self.used.append(JobOptimizer(optimizer, weights, schedules[optimizer], uses))

    def momentum(self, rate_is_given: bool) -> float | None:
        """As `Task.momentum`."""
        first = self.used[0]
        if len(self.used) > 1 or first.uses > 1 or type(first.outer) is not keras.optimizers.SGD:
            return None
        sgd = first.outer
        if any(getattr(sgd, name) for name in _NOT_PLAIN) or (sgd.nesterov and sgd.momentum):
            return None
        return None if first.schedule and not rate_is_given else float(sgd.momentum)

    def begin(self, rate: float | tf.Tensor, steps_before: int | tf.Tensor) -> None:
        for optimizer in self.used:
            optimizer.begin(rate, steps_before)

    def until_taken(self, step: Callable[[], object]) -> None:
        """Take a step. Under `mixed_float16`, repeat a job's first until the loss scale is low enough for it.

        Keras skips each batch whose gradients overflow, and a small client would have no others.
        """
        scaled = [optimizer.batches_seen for optimizer in self.used if optimizer.outer is not optimizer.inner]
        if not scaled:
            step()
            return

        def attempt(tries: tf.Tensor) -> list[tf.Tensor]:
            step()
            return [tries + 1]

        def is_due(tries: tf.Tensor) -> tf.Tensor:
            return (tries == 0) | ((tries < _MOST_TRIES) & (tf.reduce_min([seen.value for seen in scaled]) == 0))

        tf.while_loop(is_due, attempt, [tf.constant(0)], parallel_iterations=1)

    def finish(self) -> None:
        for optimizer in self.used:
            if optimizer.outer is not optimizer.inner:  # It overflowed at every scale, which must not pass for rest.
                first = optimizer.weights[0]
                first.assign(tf.where(optimizer.batches_seen.value > 0, first.value, np.nan))
            if optimizer.inner.gradient_accumulation_steps:
                optimizer.flush()
            if self._main and optimizer.outer is self._main:  # As in `fit`, which knows no other.
                self._main.finalize_variable_values(optimizer.weights)

    @contextmanager
    def adding(self, additions: Additions) -> Iterator[None]:
        """Within this block, gradients gain what `additions(optimizer)` gives for their variables."""
        self._additions = additions
        try:
            yield
        finally:
            self._additions = None

    @contextmanager
    def withholding(self) -> Iterator[list[OptimizerCall]]:
        """Within this block, calls of `apply` are only listed."""
        self._withheld = []
        try:
            yield self._withheld
        finally:
            self._withheld = None

    def _apply(
        self,
        optimizer: keras.Optimizer,
        grads: Sequence[tf.Tensor],
        trainable_variables: Sequence[keras.Variable] | None = None,
    ) -> None:
        weights = list(trainable_variables or self._weights_of(optimizer))
        if self._withheld is not None:
            self._withheld.append((optimizer, weights))
            return
        gradients = list(map(_with_known_shape, grads, weights, strict=True))
        places = {id(weight.handle): place for place, weight in enumerate(weights)}
        for weight, addition in self._additions(optimizer) if self._additions else ():
            if (place := places.get(id(weight.handle))) is not None and addition is not None:
                parts = [part for part in (addition, gradients[place]) if part is not None]
                gradients[place] = tf.add_n(list(map(tf.convert_to_tensor, parts)))
        type(optimizer).apply(optimizer, gradients, weights)

    def _weights_of(self, optimizer: keras.Optimizer) -> Sequence[keras.Variable]:
        for known in self.used:
            if known.outer is optimizer:
                return known.weights
        raise ValueError("Name the variables too: optimizer.apply(gradients, variables).")


class _Continued(keras.optimizers.schedules.LearningRateSchedule):
    """A schedule from `offset` on, unless a rate is `given`. The optimizer's own count still starts at zero."""

    def __init__(self, original: Schedule) -> None:
        self.original = original
        self.offset = tf.Variable(0, trainable=False, dtype=tf.int64)
        self.given = tf.Variable(np.nan, trainable=False, dtype=tf.float32)

    def __call__(self, step: tf.Tensor) -> tf.Tensor:
        own = self.original(tf.convert_to_tensor(step) + tf.cast(self.offset, step.dtype))
        return _given_or(self.given, tf.convert_to_tensor(own, dtype_hint=tf.float32))


def inner_of(optimizer: keras.Optimizer) -> keras.Optimizer:
    """Under `mixed_float16`, Keras wraps the user's optimizer in one that scales the loss."""
    return optimizer.inner_optimizer if isinstance(optimizer, keras.optimizers.LossScaleOptimizer) else optimizer


def _given_or(given: tf.Tensor, own: tf.Tensor) -> tf.Tensor:
    return tf.where(tf.math.is_nan(given), own, tf.cast(given, own.dtype))


def _with_known_shape(gradient: tf.Tensor, variable: keras.Variable) -> tf.Tensor:
    """An Embedding's gradient brings its shape as a tensor, for whose sake XLA would compile each job anew."""
    if isinstance(gradient, tf.IndexedSlices):
        return tf.IndexedSlices(gradient.values, gradient.indices, tf.constant(list(variable.shape)))
    return gradient


def _compact(array: Vector) -> Vector:
    """One number in place of many equal ones, since a constant is copied into every form of the graph."""
    return array.flat[0] if array.size and array.min() == array.max() else array
