"""The task's own copy of the user's model, made ready for training. Nothing that the user does later reaches it."""

import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import keras
import optree
import tensorflow as tf

from fedkit.data.examples import Arrays, Examples, take
from fedkit.errors import SettingError
from fedkit.jobs import Model, Vector
from fedkit.tasks.keras._fast import internals
from fedkit.tasks.keras._fast.copies import Parcel, refresh
from fedkit.tasks.keras._fast.graphs import graph_digest, operations, variables_of, written_by
from fedkit.tasks.keras._fast.seeding import unseeded_draws
from fedkit.tasks.keras._fast.tracing import trace
from fedkit.tasks.keras.meter import Meter, Scores, Step, rows_in, sources_of
from fedkit.tasks.keras.optimizers import JobOptimizers, OptimizerCall, inner_of
from fedkit.tasks.keras.plain import PlainTrainer
from fedkit.tasks.keras.variables import ModelVariables, Scratch, among, restored, without

type Form = Callable[[Examples], Examples]
"""The part of a batch that a step takes."""

KERAS_ERRORS = (ValueError, TypeError, LookupError, AttributeError, NotImplementedError, tf.errors.OpError)
# One for all tasks, since their models may read the same global variable.
_AT_WORK = threading.RLock()


class Twin:
    """Copies the model. `prepare` then finds out what its steps do, by tracing them."""

    def __init__(self, original: keras.Model) -> None:
        with tf.device("CPU"):
            self.model, parts = Parcel(original).open()
        optimizers = [part for part in parts if isinstance(part, keras.Optimizer)]
        if any(isinstance(optimizer, keras.optimizers.MultiOptimizer) for optimizer in optimizers):
            raise SettingError("A MultiOptimizer has no one rate. Call each optimizer in a train_step of your own.")
        inner = [inner_of(optimizer) for optimizer in optimizers if inner_of(optimizer) is not optimizer]
        self._optimizers = [optimizer for optimizer in optimizers if optimizer not in inner]
        for optimizer in self._optimizers:
            refresh(optimizer)
        self.model.reset_metrics()
        self._parcel = Parcel(self.model)
        self._generator = keras.random.SeedGenerator(0, name="job")
        self._outside: list[tuple[tf.Variable, Vector]] = []
        self.has_own_step = overrides(self.model, "train_step")

    def copy(self, version: Model) -> keras.Model:
        """A new model like the user's, with these values and unused optimizers."""
        copy = self._parcel.open().root
        self.plain.variables.put(version, copy)
        return copy

    @contextmanager
    def at_work(self) -> Iterator[None]:
        """Open this to run or trace the model. Variables outside it are as they were when the task was built."""
        with _AT_WORK, internals.as_global(self._generator), restored(variable for variable, _ in self._outside):
            for variable, value in self._outside:
                variable.assign(value)
            with tf.device("CPU"):
                yield

    def prepare(self, original: keras.Model, sample: Examples, test_sample: Examples, personal: Sequence[int]) -> None:
        """`personal` has positions in `layers_of(model)`."""
        model, known = self.model, len(self.model.weights)
        optimizers = JobOptimizers(self._optimizers, model.optimizer)
        train_step, calls = self._train_step(optimizers, sample)
        test_step = self._test_step(test_sample)
        if len(model.weights) > known:
            raise SettingError(f"Some layers of {type(model).__name__} are not built: call each once on a batch.")
        trained = [weight for _, weights in calls for weight in weights]
        if strangers := without(trained, model.weights):
            raise SettingError(
                f"The train_step trains {strangers[0].name}, which is not among the model's weights and so would never "
                "be shared. Make it with add_weight, or make its layer an attribute of the model."
            )
        optimizers.adopt(calls, {optimizer: internals.schedule_of(optimizer) for optimizer, _ in calls})
        self.step = train_step if self.has_own_step else UsualStep(model)
        self.traced_step, self.traced_test = trace(self.step, sample), trace(test_step, test_sample)
        self.digests = {"training step": graph_digest(self.traced_step), "test step": graph_digest(self.traced_test)}
        self._prove(original, sample, test_sample)

        written = written_by(self.traced_step)
        floats = [weight for weight in model.weights if "float" in weight.dtype]
        measured = without(among(floats, written), [*trained, *internals.in_frozen_layers(model)])
        managed = [*model.metrics_variables, *(v for optimizer in self._optimizers for v in optimizer.variables)]
        written += without([*written_by(self.traced_test), self._generator.state.value], written)
        layers = internals.layers_of(model)
        own = [weight for position in personal for weight in layers[position].weights]
        scratch = Scratch(without(written, [*trained, *measured, *managed]))
        if any(variable.name.endswith("/iteration:0") for variable in scratch.variables):
            raise _no_optimizer(model)
        variables = ModelVariables(model, trained, measured, own, scratch)
        self.plain = PlainTrainer(model, variables, optimizers, train_step, test_step)
        self.known = [*model.weights, *managed, *written]
        schedules = [optimizer.schedule for optimizer in optimizers.used if optimizer.schedule]
        steered = [variable for schedule in schedules for variable in (schedule.offset, schedule.given)]
        used = [*variables_of(self.traced_step), *variables_of(self.traced_test)]
        outside = without(used, [*model.variables, *managed, *steered, self._generator.state])
        self._outside = [(variable, variable.numpy()) for variable in outside]
        self.read_outside = [value for variable, value in self._outside if not among([variable], written)]
        self.names = internals.renumbered(list(test_step.scores()))

    def is_unchanged(self, sample: Examples) -> bool:
        """Ask before the model is traced anew: a copy shares the user's code, and the global names that it reads."""
        return graph_digest(trace(self.step, sample)) == self.digests["training step"]

    def check_unchanged(self, sample: Examples) -> None:
        if not self.is_unchanged(sample):
            raise SettingError(
                "The model's code computes something else than when this task was built, so a variable that it reads "
                "has been given another value. Build the task again, or keep the value in an attribute of a layer."
            )

    def _train_step(self, optimizers: JobOptimizers, sample: Examples) -> tuple[Meter, list[OptimizerCall]]:
        """The step, and each call that it makes of an optimizer."""
        model, calls = self.model, list[OptimizerCall]()
        if not self.has_own_step:
            return Meter(model, model.train_step), [(model.optimizer, model.trainable_weights)]
        own = internals.unwrapped(model.train_step)

        def rehearse(data: Examples) -> Scores:
            with optimizers.withholding() as made:
                logs = own(data)
            calls[:] = made
            return logs

        form, sources = self._rehearsed(rehearse, sample, "train_step")
        if not calls:
            raise _no_optimizer(model)
        self._without_learning = Meter(model, lambda batch: rehearse(form(batch)), sources)
        return Meter(model, lambda batch: own(form(batch)), sources), list(calls)

    def _test_step(self, sample: Examples) -> Meter:
        model = self.model
        if overrides(model, "test_step"):
            own = internals.unwrapped(model.test_step)
            form, sources = self._rehearsed(own, sample, "test_step")
            return Meter(model, lambda batch: own(form(batch)), sources)
        usual = Meter(model, model.test_step)
        if not self.has_own_step:
            return usual
        if model.loss is not None or overrides(model, "compute_loss"):
            try:
                trace(usual, sample)
            except KERAS_ERRORS:
                return self._without_learning
            return usual
        return self._without_learning  # Like Keras's own VAE and GAN, it can only be measured by its training step.

    def _rehearsed(self, step: Step, sample: Examples, name: str) -> tuple[Form, dict[str, str | None]]:
        """Which part of a batch a user's step takes, and which metrics keep what it returns."""

        def reported(form: Form, batch: Examples) -> object:
            logs = step(form(batch))
            return optree.tree_map(tf.convert_to_tensor, (dict(logs or {}), self.model.get_metrics_result()))

        errors = []
        for form in (_whole, _features) if len(sample) == 2 else (_whole,):
            try:
                traced = trace(partial(reported, form), sample)
                with restored(written_by(traced)):
                    traced(*map(tf.constant, optree.tree_leaves(sample)))
                    logs, kept = traced(*map(tf.constant, optree.tree_leaves(take(sample, slice(1, None)))))
                return form, sources_of(logs, kept)
            except SettingError:
                raise
            except KERAS_ERRORS as error:
                errors.append(error)
        given = ("(x, y)", "x alone") if len(sample) == 2 else ("(x, y, sample_weight)",)
        causes = [f"On {form}: {cause_of(error)}" for form, error in zip(given, errors, strict=True)]
        raise SettingError("\n".join([f"The {name} of {type(self.model).__name__} fails.", *causes])) from errors[0]

    def _prove(self, original: keras.Model, sample: Examples, test_sample: Examples) -> None:
        """The copy must compute what the user's model does, from its own weights."""
        if borrowed := among(original.weights, [*self.traced_step.variables, *self.traced_test.variables]):
            raise SettingError(
                f"A method of one of your classes reads {borrowed[0].path} through a global name, so a copy of the "
                "model would read the original's. Make the layer an attribute, and reach it through self."
            )
        if self.has_own_step:  # The original's could only be traced by building the user's optimizers.
            return
        ours, theirs = (trace(partial(internals.training_loss, model), sample) for model in (self.model, original))
        computation, scores = graph_digest(ours), self.digests["test step"]
        if not overrides(original, "test_step"):
            scores = graph_digest(trace(Meter(original, original.test_step), test_sample))
        if (computation, self.digests["test step"]) != (graph_digest(theirs), scores):
            raise SettingError(
                f"A copy of this {type(original).__name__} does not compute what it does. Does its code draw from "
                "random or np.random, or count its calls? Use keras.random, and keep state in variables."
            )
        # Run folders of format 1 know a model by this digest, but mixed seeds and thread settings into it.
        if not (unseeded_draws(ours) or any("PartitionedCall" in operation for operation in operations(ours))):
            self.digests["computation"] = computation


class UsualStep:
    """Keras's `train_step` without the metrics, which no one would read. It keeps only the mean loss."""

    def __init__(self, model: keras.Model) -> None:
        self._model = model
        self._sums = tf.Variable([0.0, 0.0], trainable=False)

    def reset(self) -> None:
        self._sums.assign([0.0, 0.0])

    def __call__(self, batch: Examples, rows: tf.Tensor | None = None) -> None:
        """Only so many `rows` of a batch that has been filled up are real."""
        optimizer, weights = self._model.optimizer, self._model.trainable_weights
        with tf.GradientTape() as tape:
            loss = internals.training_loss(self._model, batch)
            scaled = optimizer.scale_loss(loss)
        optimizer.apply(tape.gradient(scaled, weights), weights)
        rows = tf.cast(rows_in(batch) if rows is None else rows, tf.float32)
        self._sums.assign_add(rows * tf.where([True, False], tf.cast(tf.reduce_mean(loss), tf.float32), 1.0))

    def loss(self) -> tf.Tensor:
        return self._sums[0] / self._sums[1]


def overrides(model: keras.Model, method: str) -> bool:
    """Whether the user has written this method."""
    return method in vars(model) or getattr(type(model), method) is not getattr(keras.Model, method)


def cause_of(error: Exception) -> str:
    """What Keras or TensorFlow says is wrong, without the stack and arguments that it lists."""
    return re.split(r"Arguments received|\[\[", re.sub(r"\x1b\[\d+m", "", str(error)))[0].strip()


def _whole(batch: Examples) -> Examples:
    return batch


def _features(batch: Examples) -> Arrays:
    """What `fit(x)` gives a step that needs no labels."""
    return batch[0]


def _no_optimizer(model: keras.Model) -> SettingError:
    return SettingError(
        f"The train_step of {type(model).__name__} must train with optimizers that are attributes of the model, such "
        "as self.optimizer, so that each job can have fresh ones."
    )
