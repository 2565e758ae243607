"""Refuse a model or data that cannot be trained, before compiled code fails obscurely or not at all."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import chain
from operator import getitem
from typing import Any

import keras
import numpy as np
import optree
import tensorflow as tf

from fedkit.data.examples import Arrays, Examples
from fedkit.data.federated import FederatedData
from fedkit.errors import DataError, SettingError
from fedkit.jobs import Vector
from fedkit.tasks.keras._fast.graphs import operations
from fedkit.tasks.keras._fast.internals import layers_of, loss_parts, predict
from fedkit.tasks.keras._fast.twin import KERAS_ERRORS, Twin, cause_of, overrides
from fedkit.tasks.keras.pool import is_text
from fedkit.tasks.keras.probe import fixed_values
from fedkit.tasks.keras.variables import restored

type Parts = Sequence[tuple[str, Examples]]

_PROBABILITY_LOSSES = {
    "binary_crossentropy", "binary_focal_crossentropy", "categorical_crossentropy", "categorical_focal_crossentropy",
    "sparse_categorical_crossentropy", "kl_divergence",
}  # fmt: skip
_REGRESSION_LOSSES = {
    "mean_squared_error", "mean_absolute_error", "mean_absolute_percentage_error", "mean_squared_logarithmic_error",
    "huber", "log_cosh", "poisson",
}  # fmt: skip
_DRAWS = 6


def check_model(model: keras.Model) -> None:
    """The model must be built and compiled."""
    if not isinstance(model, keras.Model):
        raise SettingError(f"Expected a Keras 3 model, found {type(model).__name__}.")
    if keras.config.backend() != "tensorflow":
        raise SettingError(f"fedkit needs Keras's tensorflow backend, and KERAS_BACKEND is {keras.config.backend()}.")
    has_own_step = overrides(model, "train_step")
    if not (model.built or has_own_step):
        raise SettingError("The model is not built: begin it with keras.Input(shape), or call it once on a batch.")
    if not model.compiled or (model.optimizer is None and not has_own_step):
        raise SettingError("The model is not compiled: call model.compile(optimizer, loss) first.")
    if not model.trainable_weights:
        raise SettingError("The model has no trainable weights. If it is a subclass, call it once on a batch first.")


def find_layer(model: keras.Model, wanted: str | keras.Layer) -> int:
    """The position in `layers_of(model)` of this layer, or of the one with this name."""
    layers = layers_of(model)
    found = [position for position, layer in enumerate(layers) if layer is wanted or layer.name == wanted]
    if len(found) == 1:
        return found[0]
    if found:
        raise SettingError(f"The model has {len(found)} layers named {wanted!r}: give them names of their own.")
    names = sorted(repr(layer.name) for layer in layers[1:] if not isinstance(layer, keras.layers.InputLayer))
    raise SettingError(
        f"The model has no layer {getattr(wanted, 'name', wanted)!r}. Its layers are {', '.join(names)}."
    )


def check_data(model: keras.Model, data: FederatedData, sample: Examples) -> None:
    """Every client's examples must fit the model. This also builds its loss and metrics."""
    parts = data.parts()
    for owner, examples in parts:
        for array in optree.tree_leaves(examples):
            numbers = array.astype(float) if array.dtype.hasobject and not is_text(array) else array
            if numbers.dtype.kind == "f" and not np.isfinite(numbers).all():
                raise DataError(f"There are missing or infinite values in {owner}: fill them or leave those rows out.")
    if overrides(model, "train_step"):  # It may do anything with a batch, and is rehearsed on one.
        return
    owner, batch = parts[0][0], optree.tree_map(tf.constant, sample)
    # Some layers draw random numbers even when they are not training.
    with restored([*model.non_trainable_variables, *model.metrics_variables]):
        try:
            predictions = predict(model, batch[0], training=False)
        except KERAS_ERRORS as error:
            raise _misfit("features", owner, sample[0], error) from error
        if model.loss is None and not model.losses and not overrides(model, "compute_loss"):
            raise SettingError("The model has no loss: call model.compile(optimizer, loss).")
        _check_embedding_ids(model, parts)
        _check_outputs(model, data, parts, batch, predictions)
        try:
            model.test_step(batch)
        except KERAS_ERRORS as error:
            raise _misfit(
                "labels and sample weights" if data.weighted else "labels", owner, sample[1], error
            ) from error
        model.reset_metrics()


def check_own_step(twin: Twin, data: FederatedData, sample: Examples) -> None:
    """The compiled loss must suit the outputs, unless the user's steps may turn them into probabilities on the way."""
    model, batch = twin.model, optree.tree_map(tf.constant, sample)
    may_convert = twin.plain.test_step.sources is not None and operations(twin.traced_step) & {"Softmax", "Sigmoid"}
    if may_convert or model.loss is None or not overrides(model, "call"):
        return
    with restored(model.non_trainable_variables):
        try:
            predictions = predict(model, batch[0], training=False)
        except KERAS_ERRORS:
            return  # The step calls it with something else.
        _check_outputs(model, data, [], batch, predictions)


def _misfit(kind: str, owner: str, sample: Arrays, error: Exception) -> DataError:
    shapes = optree.tree_map(
        lambda array: f"{'text' if array.dtype.hasobject else array.dtype}{array.shape[1:]}", sample
    )
    return DataError(f"The {kind} of {owner}, each {shapes}, do not fit the model: {cause_of(error)}")


def _check_embedding_ids(model: keras.Model, parts: Parts) -> None:
    """XLA would use the nearest row of the table and say nothing, so try the extreme ids without it."""
    if not any(isinstance(layer, keras.layers.Embedding) for layer in layers_of(model)):
        return

    def extremes(*arrays: Vector) -> Vector:
        rows = np.concatenate(arrays)
        return rows[[0, 0]] if is_text(rows) else np.array([rows.min(axis=0), rows.max(axis=0)])

    def fits(suspects: Parts) -> bool:
        x = optree.tree_map(extremes, *(optree.tree_map(extremes, examples[0]) for _, examples in suspects))
        try:
            predict(model, optree.tree_map(tf.constant, x), training=False)
        except tf.errors.InvalidArgumentError:
            return False
        return True

    if not fits(parts):
        owner = next(part[0] for part in parts if not fits([part]))
        raise DataError(f"There is an id in {owner} outside the model's Embedding, which has 0 to input_dim − 1.")


def _check_outputs(
    model: keras.Model, data: FederatedData, parts: Parts, batch: Examples, predictions: tf.Tensor
) -> None:
    """Each output must suit its loss, and its labels in all `parts`."""
    outputs, sample = keras.tree.flatten(predictions), batch[1]
    names = list(sample) if isinstance(sample, dict) else range(len(optree.tree_leaves(sample)))
    if model.loss is None or len(names) != len(outputs):
        return
    output_names = sorted(predictions) if isinstance(predictions, dict) else getattr(model, "output_names", None) or []
    for position, name in enumerate(names):
        index = output_names.index(name) if name in output_names else position
        loss = model.loss
        if isinstance(loss, dict):
            loss = loss.get(output_names[index]) if output_names else None
        elif isinstance(loss, list | tuple):
            loss = loss[index] if len(loss) == len(outputs) else None
        fault_of = _label_rule(loss, tuple(outputs[index].shape[1:]))
        path = [name] if isinstance(sample, dict | tuple) else []
        for owner, examples in parts:
            if fault := fault_of(reduce(getitem, path, examples[1])):
                raise DataError(f"The labels of {owner} do not fit the model: {fault}.")
        if loss is not None and not overrides(model, "compute_loss"):
            stays_in_range = partial(_gives_probabilities, model, batch[0], index, outputs[index])
            _check_range(loss, outputs[index], stays_in_range)
            if data.renumbered:
                _check_renumbered(loss, data.classes or (), outputs[index], stays_in_range)


def _check_range(loss: object, output: tf.Tensor, gives_probabilities: Callable[[], bool]) -> None:
    """Keras clips logits that it takes for probabilities, and the model then learns nothing."""
    name, options = _known(loss)
    if name not in _PROBABILITY_LOSSES:
        return
    if not options.get("from_logits"):
        if not gives_probabilities():
            raise SettingError(
                f"{name} expects probabilities, and the model's outputs can leave the range from 0 to 1. End it with "
                f"a {'sigmoid' if 'binary' in name else 'softmax'}, or give the loss from_logits=True."
            )
    elif gives_probabilities():
        # Keras finds the logits behind a softmax or sigmoid that comes last, but not behind a copy of its output.
        function = keras.losses.get(loss)
        labels = tf.zeros(output.shape[:-1]) if name.startswith("sparse") else tf.ones(output.shape)
        if np.array_equal(function(labels, output), function(labels, tf.constant(output.numpy()))):
            raise SettingError(f"{name} has from_logits=True, and the model's outputs are probabilities: remove one.")


def _gives_probabilities(model: keras.Model, x: Arrays, index: int, first: tf.Tensor) -> bool:
    """Whether an output stays between 0 and 1 with other weights too: the `first` ones may all be zero."""

    def with_other_weights(draw: int) -> tf.Tensor:
        with restored(model.trainable_weights):
            for position, weight in enumerate(model.trainable_weights):
                values = keras.ops.cast(fixed_values(weight, position, draw) * (-2, 8)[draw % 2], weight.dtype)
                weight.assign(weight.constraint(values) if weight.constraint else values)
            return keras.tree.flatten(predict(model, x, training=False))[index]

    for tensor in chain([first], map(with_other_weights, range(_DRAWS))):
        output = np.asarray(tensor, float)
        if ((output < -1e-2) | (output > 1 + 1e-2)).any():
            return False
        if output.shape[-1] > 1 and np.allclose(output.sum(axis=-1), 1):  # Plainly a softmax.
            break
    return True


def _check_renumbered(
    loss: object, classes: Sequence[object], output: tf.Tensor, gives_probabilities: Callable[[], bool]
) -> None:
    name, is_one_number = _known(loss)[0], np.prod(output.shape[1:]) == 1
    regresses = name in _REGRESSION_LOSSES or (not name and is_one_number and len(classes) > 2)
    if regresses and (len(classes) > 2 or not gives_probabilities()):
        raise DataError(
            f"The labels {classes[0]} to {classes[-1]} were read as classes and numbered 0 to {len(classes) - 1}, and "
            f"the model would learn to predict those numbers under {name or 'its loss'}. Read the table with "
            "regression=True to keep the amounts, or with regression=False if they are classes."
        )


def _known(loss: object) -> tuple[str, dict[str, Any]]:
    """The name of one of Keras's own losses and its options. A user's loss has no name, and may expect anything."""
    function, options = loss_parts(loss)
    is_keras = str(getattr(function, "__module__", "")).startswith("keras")
    return getattr(function, "__name__", "") if is_keras else "", options


def _label_rule(loss: object, output: tuple[int, ...]) -> Callable[[Vector], str | None]:
    """What Keras's own losses expect of labels."""
    name, options = _known(loss)

    def fault_of(y: Vector) -> str | None:
        shape = y.shape[1:]
        if not name:
            return None
        if is_text(y):
            return f"they are text, such as {str(y.flat[0])!r}, and must be numbered 0, 1, 2 and so on"
        if name == "sparse_categorical_crossentropy":
            if shape not in (output[:-1], (*output[:-1], 1)):
                return (
                    f"{name} needs class numbers, found shape {shape} (for one-hot labels use categorical_crossentropy)"
                )
            wrong = (y < 0) | (y >= output[-1]) | (y.dtype.kind not in "iu" and y % 1 != 0)
            if wrong.any() and (wrong := wrong & (y != options.get("ignore_class"))).any():
                return f"it has {output[-1]} outputs, for classes 0 to {output[-1] - 1}, found label {y[wrong][0]:g}"
        elif name != "ctc" and output not in (shape, (*shape, 1)) and shape != (*output, 1):
            hint = " (for class numbers use sparse_categorical_crossentropy)" if len(shape) < len(output) else ""
            return f"{name} needs labels shaped like its output, {output}, found {shape}{hint}"
        elif name.startswith("binary_") and (wrong := (y < 0) | (y > 1)).any():
            return f"{name} needs labels from 0 to 1, found label {y[wrong][0]:g}"
        return None

    return fault_of
