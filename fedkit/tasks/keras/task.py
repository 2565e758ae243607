"""A Keras model and its clients' data, as a task."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache, partial
from numbers import Integral
from typing import Any, Self

import keras
import numpy as np
import optree
import tensorflow as tf

from fedkit._fingerprint import describe, differences, digest
from fedkit.data.examples import Arrays, Examples, as_examples, row_shapes, weighted_like
from fedkit.data.federated import FederatedData
from fedkit.errors import DataError, RunError, SettingError, check_count, check_number
from fedkit.jobs import Fit, Fitted, Model, Vector, read_only
from fedkit.randomness import derive, permutation
from fedkit.tasks.base import ByClient, CheckpointRoot, Rate, Task, check_rate, counts_by_client, rate_at
from fedkit.tasks.keras._fast.calls import calls
from fedkit.tasks.keras._fast.copies import Parcel
from fedkit.tasks.keras._fast.evaluation import Evaluation
from fedkit.tasks.keras._fast.internals import layers_of
from fedkit.tasks.keras._fast.loop import Layout, TrainingLoop
from fedkit.tasks.keras._fast.prediction import Prediction
from fedkit.tasks.keras._fast.seeding import cannot_repeat, unseeded_draws
from fedkit.tasks.keras._fast.twin import Twin, cause_of
from fedkit.tasks.keras.checks import check_data, check_model, check_own_step, find_layer
from fedkit.tasks.keras.fingerprint import describe_behaviour, describe_probes, describe_settings, shared_in_format_1
from fedkit.tasks.keras.plain import Plan
from fedkit.tasks.keras.pool import Pool, common_dtypes
from fedkit.tasks.keras.variables import Flat, among


class KerasTask(Task):
    """Each job trains a compiled Keras model as `fit` would, with a fresh optimizer and shuffled examples.

    The task works on a copy of the model as it is at this moment, whose weights are round 0.

    A schedule goes on across rounds: a job from round r starts at step r × the task's mean steps in a job. With
    gradient accumulation a job ends with a step along the gradients that still wait. With `mixed_float16` it repeats
    its first batch until the loss scale lets it step. With `use_ema` it returns the averaged weights.

    A model's own `train_step` gets `x` alone if it cannot take `(x, y)`. Scores come from its `test_step`, or from
    Keras's if it has a `call` and a loss, or else from `train_step` with its optimizers held back. If none is named
    `loss`, that is `total_loss`, or the sum of those with `loss` in their names. A strategy's proximal term,
    correction, penalty and rate reach each of its optimizers.

    Args:
        model: Built and compiled, with its own `train_step` if you like. Its loss and metrics are measured on
            `data.test`, or on all clients' examples if there is no test set.
        data: The clients.
        epochs: Passes over a client's examples in one job, for all clients or for each.
        batch_size: None means all of a client's examples at once.
        steps: Batches in one job, for all clients or for each, in place of `epochs`.
        learning_rate: A number, or a function of the round that a job starts from, in place of the optimizer's.
        personal: The layers that stay on each client, or their names. They start from the model's weights.
        class_weight: How much each class counts in training, as in `fit`.
        eager: Train uncompiled and on the main thread, so that `print` and breakpoints work inside the model.
            `compile(run_eagerly=True)` does the same.
    """

    def __init__(
        self,
        model: keras.Model,
        data: FederatedData,
        epochs: ByClient = 1,
        batch_size: int | None = 32,
        *,
        steps: ByClient | None = None,
        learning_rate: Rate | None = None,
        personal: Iterable[str | keras.Layer] = (),
        class_weight: Mapping[int, float] | None = None,
        eager: bool = False,
    ) -> None:
        check_model(model)
        if batch_size is not None:
            check_count("batch_size", batch_size)
        if steps is not None and not (isinstance(epochs, Integral) and epochs == 1):
            raise SettingError("Give epochs or steps, not both.")
        self.batch_size = None if batch_size is None else int(batch_size)
        self.class_weight = None if class_weight is None else _checked(class_weight)
        self.threaded = not (eager or model.run_eagerly)
        named = [personal] if isinstance(personal, str | keras.Layer) else personal
        self._personal = sorted({find_layer(model, layer) for layer in named})
        self.personal = tuple(layers_of(model)[position].name for position in self._personal)

        self._twin = twin = Twin(model)
        with twin.at_work():
            self._load(data, epochs, steps)
            twin.prepare(model, self._pool.sample, self._scored.sample, self._personal)
            self._check_roles()
            if twin.has_own_step:
                check_own_step(twin, data, self._scored.sample)
            self.initial = twin.plain.variables.snapshot()
            if self.threaded:
                self._loop = TrainingLoop(twin, self._pool.sample, self.batch_size)
                self._evaluation = Evaluation(twin, self._scored.sample)
            elif draws := unseeded_draws(twin.traced_step) | unseeded_draws(twin.traced_test):
                raise cannot_repeat(draws)
            self._behaviour = describe_behaviour(twin)
        self._layout = Layout.of(self.initial, self.sizes, self.work, self.batch_size)
        self._own_rate = lru_cache(twin.plain.optimizers.used[0].rate)
        self._set_rate(learning_rate)
        self._predictions: dict[str | None, Prediction] = {}
        self._description: dict[str, str] = {}

    def with_data(self, data: FederatedData, epochs: ByClient | None = None) -> Self:
        """The same model and first weights on other clients, reusing what has been compiled."""
        task = self._changed(_description={})
        for name in ("data", "sizes", "epochs", "work", "steps"):
            del vars(task)[name]
        with self._twin.at_work():
            self._twin.plain.variables.load(self.initial, seed=0)
            task._load(data, *(self._effort if epochs is None else (epochs, None)))
        expected, found = (optree.tree_map(lambda a: a.dtype.name, t._scored.sample) for t in (self, task))
        if (row_shapes(task._scored.sample), found) != (row_shapes(self._scored.sample), expected):
            raise DataError(f"Expected examples of the same shapes and types as before, {expected}, found {found}.")
        task._layout = Layout.of(self.initial, task.sizes, task.work, self.batch_size)
        return task

    def with_learning_rate(self, learning_rate: Rate) -> Self:
        """The same task at another rate, reusing what has been compiled."""
        task = self._changed()
        task._set_rate(learning_rate)
        return task

    def train(self, fits: Sequence[Fit], seed: int) -> list[Fitted]:
        plans, fitted = [self._plan(fit, seed) for fit in fits], list[Fitted]()
        for kind, call in calls(plans, self._layout.room):
            try:
                if self.threaded:
                    fitted += self._loop.train(kind, call, self._pool, self._layout)
                    continue
                with self._twin.at_work():
                    fitted += [self._twin.plain.train(p, self._pool.part(p.fit.client), self.batch_size) for p in call]
            except tf.errors.InvalidArgumentError as error:
                suspects = " or ".join(repr(self.clients[plan.fit.client]) for plan in call)
                raise DataError(f"The examples of client {suspects} do not fit the model: {cause_of(error)}") from error
        return fitted

    def rate(self, round: int) -> float:
        return self._given_rate(round) if self._given_rate else self._own_rate(round * self._usual_steps)

    def work_of(self, client: int, steps: int) -> int:
        size = self.sizes.item(client)
        epochs, batches = divmod(steps, math.ceil(size / (self.batch_size or size)))
        return epochs * size + batches * (self.batch_size or size)

    def evaluate(self, model: Model, examples: Examples | None = None) -> dict[str, float]:
        """The compiled loss and metrics on `examples`; by default, on the test set.

        A metric with one value for each class becomes `name_0`, `name_1` and so on.
        """
        if examples is None:
            return self._scores(model, self._test.examples)
        examples = weighted_like(as_examples(examples, "the examples to evaluate on"), self._scored.examples)
        if len(examples) > len(self._scored.examples):
            raise DataError("These examples have sample weights, and the task's data has none.")
        return self._scores(model, Pool([examples], self._dtypes).examples)

    def evaluate_client(self, model: Model, client: int) -> dict[str, float]:
        return self._scores(model, self._scored.part(client))

    def examples_of(self, client: int) -> Examples:
        return self.data.clients[self.clients[client]][:2]

    def predict(self, model: Model, client: int, layer: str | None = None) -> Arrays:
        if layer not in self._predictions:
            with self._twin.at_work():
                self._twin.check_unchanged(self._pool.sample)
                wanted = layers_of(self._twin.model)[0 if layer is None else find_layer(self._twin.model, layer)]
                self._predictions[layer] = Prediction(self._twin, wanted, self._scored.sample)
        return self._predictions[layer](model, self._scored.part(client))

    def to_keras(self, model: Model) -> keras.Model:
        return self._twin.copy(model)

    def released(self, model: Model) -> keras.Model:
        return self.to_keras(model)

    def checkpoint_root(self) -> CheckpointRoot:
        copy = self.to_keras(self.initial)
        del copy.optimizer  # Each job has a fresh one.
        return tf.train.Checkpoint(model=copy), partial(self._twin.plain.variables.put, copy=copy)

    def migrate(self, model: Model) -> Model:
        """Format 1 took frozen variables, such as LoRA's kernels, for statistics."""
        saved, statistics = Flat(shared_in_format_1(self._twin.model)), self._twin.plain.variables.statistics
        if self.personal or model.statistics.size != sum(saved.sizes):
            raise RunError("The saved model has other statistics than this task's.")
        kept = [np.zeros(0, statistics.dtype)]
        for variable, value in zip(saved.variables, saved.split(model.statistics), strict=True):
            if among([variable], statistics.variables):
                kept.append(value.numpy())
            elif not np.allclose(value, variable.numpy(), rtol=1e-3, atol=1e-5):
                raise RunError(
                    f"The run was saved with other values of the frozen {variable.path}. Build the model with the "
                    "same seed, or load its weights from the run's checkpoint, and try again."
                )
        return model._replace(statistics=read_only(np.concatenate(kept, axis=None, dtype=statistics.dtype)))

    def fingerprint(self) -> dict[str, str]:
        if not self._description:
            with self._twin.at_work():
                probes = describe_probes(self._twin, self._pool.sample, self._scored.sample)
            self._description |= {
                **describe_settings(self._twin, self.to_keras(self.initial)),
                **self._behaviour,
                **probes,
                "data": digest(*self._scored.arrays),
                "test set": "none" if self.data.test is None else digest(*self._test.arrays),
                "epochs": ", ".join(map(str, np.unique(self.epochs))),
                "batch_size": str(self.batch_size),
                "class_weight": str(self.class_weight),
            }
        return super().fingerprint() | self._description | describe(self._rate, "learning rate of each round")

    def _plan(self, fit: Fit, seed: int) -> Plan:
        told, size = fit.instructions, self.sizes.item(fit.client)
        work = self.work.item(fit.client) if told.steps is None else self.work_of(fit.client, told.steps)
        rng = derive(seed, "training", fit.client, *fit.keys)
        epochs = [permutation(rng, size) for _ in range(-(-work // size))]
        order = (epochs[0] if len(epochs) == 1 else np.concatenate(epochs))[:work]
        if (rate := told.learning_rate) is None:
            rate = self._given_rate(fit.round) if self._given_rate else math.nan
        if fit.penalty:
            extra, per_example = map(self._as_inputs, (told.extra, fit.per_example))
            if both := extra.keys() & per_example.keys():
                raise SettingError(f"{min(both)!r} names both an extra input and one per example.")
            fit = fit._replace(instructions=told._replace(extra=extra), per_example=per_example)
        return Plan(fit, order, int(rng.random() * 2**30), rate, fit.round * self._usual_steps)

    def _as_inputs(self, arrays: Mapping[str, Vector] | None) -> dict[str, Vector]:
        """In the model's own type of float, which is what its tensors can be added to."""
        floats, given = self.initial.weights.dtype, {name: np.asarray(a) for name, a in (arrays or {}).items()}
        return {name: a.astype(floats, copy=False) if a.dtype.kind == "f" else a for name, a in given.items()}

    def _scores(self, model: Model, examples: Examples) -> dict[str, float]:
        try:
            if self.threaded:
                values = self._evaluation(model, optree.tree_leaves(examples))
            else:
                with self._twin.at_work():
                    values = list(map(np.asarray, self._twin.plain.evaluate(model, examples).values()))
        except tf.errors.InvalidArgumentError as error:
            raise DataError(f"The examples to evaluate on do not fit the model: {cause_of(error)}") from error
        scores = {}
        for name, value in zip(self._twin.names, values, strict=True):
            if np.size(value) == 1:
                scores[name] = float(value.item())
            else:
                scores |= {f"{name}_{index}": float(item) for index, item in enumerate(value.flat)}
        return scores

    def _set_rate(self, rate: Rate | None) -> None:
        self._rate = rate
        self._given_rate: Callable[[int], float] | None = None
        if rate is not None:
            check_rate("learning_rate", rate)
            # A Keras schedule takes longer to ask than a small job takes to train.
            is_slow = isinstance(rate, keras.optimizers.schedules.LearningRateSchedule)
            self._given_rate = lru_cache(128 * is_slow)(partial(rate_at, rate))
        self.momentum = self._twin.plain.optimizers.momentum(rate_is_given=rate is not None)

    def _load(self, data: FederatedData, epochs: ByClient, steps: ByClient | None) -> None:
        if not isinstance(data, FederatedData):
            raise SettingError(
                f"Expected data from fk.data.partition or fk.FederatedData, found {type(data).__name__}."
            )
        self.data, self.clients, self.sizes = data, list(data.clients), data.sizes
        self.scored_on = "training rows" if data.test is None else "the test set"
        self._effort = epochs, steps
        batch = self.sizes if self.batch_size is None else np.full_like(self.sizes, self.batch_size)
        in_an_epoch = -(-self.sizes // batch)
        if steps is None:
            self.steps = counts_by_client("epochs", epochs, self.clients) * in_an_epoch
        else:
            self.steps = counts_by_client("steps", steps, self.clients)
        self.epochs = -(-self.steps // in_an_epoch)
        whole_epochs, further_steps = np.divmod(self.steps, in_an_epoch)
        self.work = (whole_epochs * self.sizes + further_steps * batch).astype(np.int64)
        self._usual_steps = round(float(self.steps.mean()))

        floats = Flat(self._twin.model.trainable_weights).dtype
        self._dtypes = common_dtypes([examples for _, examples in data.parts()], floats)
        self._scored = Pool(list(data.clients.values()), self._dtypes)
        self._test = self._scored if data.test is None else Pool([data.test], self._dtypes)
        check_data(self._twin.model, data, self._scored.sample)
        self._pool = self._scored if self.class_weight is None else self._scored.weighted(self.class_weight, floats)

    def _check_roles(self) -> None:
        variables, layers = self._twin.plain.variables, layers_of(self._twin.model)
        for layer in (layers[position] for position in self._personal):
            if not among(layer.weights, variables.personal.variables):
                raise SettingError(f"The layer {layer.name!r} cannot be personal: training changes nothing in it.")
        if not variables.weights.variables:
            raise SettingError("Every layer that trains is personal, so the clients would have nothing to share.")

    def __copy__(self) -> Self:
        """Shares what has been compiled."""
        return self._changed()

    def __reduce__(self) -> tuple[object, ...]:
        """Compiled code cannot travel, so a sweep's worker builds the task again, and proves that it is the same."""
        epochs, steps = self._effort
        settings: dict[str, Any] = {"data": self.data, "epochs": epochs, "batch_size": self.batch_size, "steps": steps}
        settings |= {"learning_rate": self._rate, "class_weight": self.class_weight, "eager": not self.threaded}
        parcel = Parcel(self.to_keras(self.initial))
        return _rebuilt, (type(self), parcel, self._personal, settings, self._twin.names, self._behaviour)

    def __repr__(self) -> str:
        name, counts = ("epochs", self.epochs) if self._effort[1] is None else ("steps", self.steps)
        effort = f"{name}={counts.min()}" + (f" to {counts.max()}" if counts.max() > counts.min() else "")
        sizes = f"{self.initial.weights.size:,} weights, {len(self.clients):,} clients"
        personal = f", personal={list(self.personal)}" if self.personal else ""
        return f"KerasTask({sizes}, {effort}, batch_size={self.batch_size}{personal})"


def _rebuilt(
    kind: type[KerasTask],
    parcel: Parcel,
    personal: Sequence[int],
    settings: Mapping[str, Any],
    names: list[str],
    behaviour: Mapping[str, str],
) -> KerasTask:
    model = parcel.open().root
    task = kind(model, personal=[layers_of(model)[position] for position in personal], **settings)
    task._twin.names = names
    if changed := differences(behaviour, task._behaviour):
        raise SettingError(
            f"This {type(model).__name__} behaves otherwise here than where its task was built: the {changed[0]}. "
            "Its code must read something that did not travel. Build the task inside the function that is swept, "
            "or give no executor."
        )
    return task


def _checked(class_weight: object) -> dict[int, float]:
    if not isinstance(class_weight, Mapping):
        raise SettingError(f"class_weight must be a dict from class number to weight, found {class_weight!r}.")
    for label, weight in class_weight.items():
        check_count("A class in class_weight", label, minimum=0)
        check_number(f"The weight of class {label}", weight)
    return {int(label): float(weight) for label, weight in sorted(class_weight.items())}
