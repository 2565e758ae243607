"""Refuse a model or data that cannot be trained, before compiled code fails obscurely or not at all."""

import re
from collections.abc import Callable, Sequence
from functools import reduce
from operator import getitem
from typing import Any

import keras
import numpy as np
import optree
import tensorflow as tf

from fedkit.data.examples import Examples
from fedkit.errors import DataError, SettingError
from fedkit.jobs import Vector
from fedkit.tasks.keras.gradients import predict
from fedkit.tasks.keras.variables import layers_of, restored

Parts = Sequence[tuple[str, Examples]]
_KERAS_ERRORS = (ValueError, TypeError, KeyError, IndexError, tf.errors.OpError)


def is_text(array: Vector) -> bool:
    """Whether the array holds strings, as NumPy's own type or as Python objects."""
    return isinstance(array.flat[0], str | bytes)


def check_model(model: Any) -> None:
    """The model must be built and compiled, and train in the ordinary way."""
    if not isinstance(model, keras.Model):
        raise SettingError(f"Expected a Keras 3 model, found {type(model).__name__}.")
    if keras.config.backend() != "tensorflow":
        raise SettingError(f"fedkit needs Keras's tensorflow backend, and KERAS_BACKEND is {keras.config.backend()}.")
    if not model.built:
        raise SettingError("The model is not built: begin it with keras.Input(shape), or call it once on a batch.")
    if not model.compiled or model.optimizer is None:
        raise SettingError("The model is not compiled: call model.compile(optimizer, loss) first.")
    if not model.trainable_weights:
        raise SettingError("The model has no trainable weights. If it is a subclass, call it once on a batch first.")
    if type(model).train_step is not keras.Model.train_step:
        raise SettingError(
            f"{type(model).__name__} has its own train_step, which fedkit's training loop would not run: "
            "put the logic in compute_loss or in a layer's add_loss."
        )


def check_data(model: keras.Model, parts: Parts, sample: Examples) -> None:
    """Every client's examples must fit the model. This also builds its loss and metrics."""
    for owner, examples in parts:
        for array in optree.tree_leaves(examples):
            numbers = array.astype(float) if array.dtype.hasobject and not is_text(array) else array
            if numbers.dtype.kind == "f" and not np.isfinite(numbers).all():
                raise DataError(f"There are missing or infinite values in {owner}: fill them or leave those rows out.")
    owner, (x, y) = parts[0][0], optree.tree_map(tf.constant, sample)
    # Some layers draw random numbers even when they are not training.
    with restored([*model.non_trainable_variables, *model.metrics_variables]):
        try:
            predictions = predict(model, x, training=False)
        except _KERAS_ERRORS as error:
            raise _misfit("features", owner, sample[0], error) from error
        if model.loss is None and not model.losses and type(model).compute_loss is keras.Model.compute_loss:
            raise SettingError("The model has no loss: call model.compile(optimizer, loss).")
        _check_embedding_ids(model, parts)
        _check_labels(model, parts, sample[1], predictions)
        try:
            model.test_step((x, y))
        except _KERAS_ERRORS as error:
            raise _misfit("labels", owner, sample[1], error) from error
        model.reset_metrics()


def cause_of(error: Exception) -> str:
    """What Keras or TensorFlow says is wrong, without the stack and arguments that it lists."""
    return re.split(r"Arguments received|\[\[", re.sub(r"\x1b\[\d+m", "", str(error)))[0].strip()


def _misfit(kind: str, owner: str, sample: Any, error: Exception) -> DataError:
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


def _check_labels(model: keras.Model, parts: Parts, sample: Any, predictions: Any) -> None:
    outputs = keras.tree.flatten(predictions)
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
        for owner, (_, y) in parts:
            if fault := fault_of(reduce(getitem, path, y)):
                raise DataError(f"The labels of {owner} do not fit the model: {fault}.")


def _label_rule(loss: Any, output: tuple[int, ...]) -> Callable[[Vector], str | None]:
    """What Keras's own losses expect of labels. A user's loss may expect anything."""
    loss = keras.losses.get(loss)
    function, options = getattr(loss, "fn", loss), getattr(loss, "_fn_kwargs", {})
    name = getattr(function, "__name__", "") if str(getattr(function, "__module__", "")).startswith("keras") else ""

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
            wrong = (y < 0) | (y >= output[-1]) | (y % 1 != 0)
            if (wrong := wrong & (y != options.get("ignore_class"))).any():
                return f"it has {output[-1]} outputs, for classes 0 to {output[-1] - 1}, found label {y[wrong][0]:g}"
        elif name != "ctc" and output not in (shape, (*shape, 1)) and shape != (*output, 1):
            hint = " (for class numbers use sparse_categorical_crossentropy)" if len(shape) < len(output) else ""
            return f"{name} needs labels shaped like its output, {output}, found {shape}{hint}"
        elif name.startswith("binary_") and (wrong := (y < 0) | (y > 1)).any():
            return f"{name} needs labels from 0 to 1, found label {y[wrong][0]:g}"
        return None

    return fault_of
