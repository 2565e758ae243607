"""The one training loop: for each job, for each epoch, for each batch, one optimizer step."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from fedkit.data.examples import Examples
from fedkit.jobs import Job, Model, Vector, read_only
from fedkit.tasks.keras.copies import fresh_optimizer
from fedkit.tasks.keras.gradients import Gradients
from fedkit.tasks.keras.replicas import program
from fedkit.tasks.keras.tracing import batch_specs, repeat, when, with_xla
from fedkit.tasks.keras.variables import ModelVariables

# A batch that is emptier than this is quicker outside XLA than filled up.
_MOST_PADDING = 0.75


class TrainingLoop:
    """Trains jobs on any data shaped like `sample`. It is compiled once, whatever the clients' sizes."""

    def __init__(
        self, model: keras.Model, variables: ModelVariables, sample: Examples, batch_size: int | None, eager: bool
    ) -> None:
        self.optimizer = fresh_optimizer(model)
        self.optimizer.build(variables.weights.variables)
        self.learning_rate = float(self.optimizer.learning_rate)
        self.gradients = Gradients(model, self.optimizer, sample, batch_size, eager)
        self._variables = variables
        self._sample = sample
        self._batch_size = batch_size
        self._eager = eager
        variables.note_others(self.gradients.variables)
        self._fresh_state = [(variable.value, variable.numpy()) for variable in self.optimizer.variables]
        self._programs: dict[tuple[bool, bool], Callable[..., Any]] = {}
        self._tracing = threading.Lock()

    def run(
        self, jobs: Sequence[Job], orders: Sequence[Vector], seeds: Sequence[int], data: Sequence[Vector], longest: int
    ) -> list[Model]:
        """Train jobs that all use, or all do without, a proximal term and a correction.

        Each job's order has one line for each epoch, which lists its rows of `data`, `longest` at the most.
        """
        proximal, correction = jobs[0].instructions
        bases = {id(job.base): job.base for job in jobs}  # Jobs often share one.
        slots = {key: slot for slot, key in enumerate(bases)}
        firsts = accumulate((order.size for order in orders), initial=0)
        plans = zip(jobs, firsts, orders, seeds, strict=False)
        weights, statistics = self._program(bool(proximal), correction is not None)(
            np.array([base.weights for base in bases.values()]),
            np.array([base.statistics for base in bases.values()]),
            [job.instructions.proximal for job in jobs],
            [() if correction is None else job.instructions.correction for job in jobs],
            [(slots[id(job.base)], first, *order.shape, seed) for job, first, order, seed in plans],
            np.concatenate(orders, axis=None),
            longest,
            *data,
        )
        return [Model(*pair) for pair in zip(read_only(weights), read_only(statistics), strict=True)]

    def _program(self, pulled: bool, corrected: bool) -> Callable[..., Any]:
        """Plain training has its own program, so that it does not pay for terms that are zero."""
        with self._tracing:
            if (pulled, corrected) not in self._programs:
                weights, statistics = self._variables.weights, self._variables.statistics
                specs = [
                    weights.spec(None),
                    statistics.spec(None),
                    tf.TensorSpec([None], weights.dtype),
                    tf.TensorSpec([None, None], weights.dtype),
                    tf.TensorSpec([None, 5], tf.int32),
                    tf.TensorSpec([None], tf.int32),
                    tf.TensorSpec([], tf.int32),
                    *batch_specs(self._sample, None),
                ]
                train = partial(self._train_jobs, pulled, corrected)
                self._programs[pulled, corrected] = program(train, specs, self._variables.fixed, self._eager)
            return self._programs[pulled, corrected]

    def _train_jobs(self, pulled: bool, corrected: bool, *tensors: Any) -> list[Any]:
        bases, statistics, proximals, corrections, plans, orders, longest, *data = tensors
        results = self._variables.weights, self._variables.statistics

        def train_job(job: Any, *trained: tf.TensorArray) -> list[tf.TensorArray]:
            slot, first, epochs, size, seed = tf.unstack(tf.gather(plans, job))
            base = tf.gather(bases, slot)
            self._begin_job(base, tf.gather(statistics, slot), seed)
            terms = {"pull": (proximals[job], base)} if pulled else {}
            terms |= {"correction": corrections[job]} if corrected else {}
            repeat(epochs, lambda n: self._epoch(data, tf.slice(orders, [first + n * size], [size]), longest, terms))
            if self.optimizer.use_ema:
                self.optimizer.finalize_variable_values(self._variables.weights.variables)
            return [array.write(job, flat.read()) for array, flat in zip(trained, results, strict=True)]

        jobs = tf.shape(plans)[0]
        empty = [tf.TensorArray(flat.dtype, jobs, element_shape=flat.spec().shape) for flat in results]
        return [array.stack() for array in repeat(jobs, train_job, *empty)]

    def _begin_job(self, weights: Any, statistics: Any, seed: Any) -> None:
        self._variables.load(weights, statistics, seed)
        for variable, value in self._fresh_state:
            variable.assign(value)

    def _epoch(self, data: Sequence[Any], order: Any, longest: Any, terms: dict[str, Any]) -> None:
        size, done = tf.size(order), 0
        batch = self._batch_size or size
        if self._batch_size and self.gradients.full is not None:
            batches = (size + int(batch * _MOST_PADDING * self.gradients.paddable)) // batch
            done = batches * batch
            # One length for every client's order, or XLA would compile again for each.
            padded = tf.pad(order, [[0, longest + batch - size]], constant_values=order[0])
            when(batches > 0, lambda: with_xla(self._full_batches)(data, padded, size, batches, terms))

        def step(n: Any) -> None:
            rows = order[done + n * batch : done + (n + 1) * batch]
            self._apply(self.gradients.any_size(*(tf.gather(array, rows) for array in data)), terms)

        repeat((size - done + batch - 1) // batch, step)

    def _full_batches(self, data: Sequence[Any], order: Any, size: Any, batches: Any, terms: dict[str, Any]) -> None:
        batch = self._batch_size or 0

        def step(n: Any) -> None:
            rows, real = tf.slice(order, [n * batch], [batch]), tf.minimum(size - n * batch, batch)
            shares = tf.cast(tf.range(batch) < real, tf.float64) * (batch / real)
            self._apply(self.gradients.full(*(tf.gather(array, rows) for array in data), shares), terms)

        repeat(batches, step)

    def _apply(self, gradients: Sequence[Any], terms: dict[str, Any]) -> None:
        weights = self._variables.weights
        if "pull" in terms:
            proximal, base = terms["pull"]
            pairs = zip(weights.variables, weights.split(base), strict=True)
            gradients = self._plus(gradients, [tf.cast(proximal, x.dtype) * (y.value - x) for y, x in pairs])
        if "correction" in terms:
            gradients = self._plus(gradients, weights.split(terms["correction"]))
        self.optimizer.apply(gradients, weights.variables)

    def _plus(self, gradients: Sequence[Any], extras: Sequence[Any]) -> list[Any]:
        scaled = map(self.optimizer.scale_loss, extras)  # Under mixed precision the gradients are scaled too.
        return [
            extra + (0 if g is None else tf.convert_to_tensor(g)) for g, extra in zip(gradients, scaled, strict=True)
        ]
