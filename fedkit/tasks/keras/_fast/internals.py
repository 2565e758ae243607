"""What Keras knows of a model and does not tell in public."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras
import tensorflow as tf
from keras.src.backend.common.global_state import get_global_attribute, set_global_attribute
from keras.src.random.seed_generator import GLOBAL_SEED_GENERATOR

from fedkit.data.examples import Arrays, Examples
from fedkit.tasks.keras.meter import Step
from fedkit.tasks.keras.optimizers import Schedule, inner_of


def layers_of(model: keras.Model) -> list[keras.Layer]:
    """The model and every layer in it, at any depth."""
    return model._flatten_layers()


def in_frozen_layers(model: keras.Model) -> list[keras.Variable]:
    """Each frozen layer's own weights: a frozen model may hold layers that have been thawed again."""
    frozen = [layer for layer in layers_of(model) if not layer.trainable]
    return [weight for layer in frozen for weight in (*layer._trainable_variables, *layer._non_trainable_variables)]


def predict(model: keras.Model, x: Arrays, training: bool) -> tf.Tensor:
    """Call the model as `fit` would: a subclass's `call` need not take `training`."""
    return model(x, training=training) if model._call_has_training_arg else model(x)


def training_loss(model: keras.Model, batch: Examples) -> tf.Tensor:
    """The compiled loss, with regularisers and whatever the layers add."""
    x, y, weights = (*batch, None)[:3]
    return model._compute_loss(x=x, y=y, y_pred=predict(model, x, training=True), sample_weight=weights, training=True)


def compile_settings(model: keras.Model) -> dict[str, Any]:
    """The arguments that `compile` was given."""
    return model._compile_config.config


def loss_parts(loss: object) -> tuple[Any, dict[str, Any]]:
    """The function behind a loss in any of its forms, and the options that it is called with."""
    loss = keras.losses.get(loss)
    return getattr(loss, "fn", loss), getattr(loss, "_fn_kwargs", {})


def schedule_of(optimizer: keras.Optimizer) -> Schedule | None:
    """The rate as a function of the step, unless it is a number."""
    rate = inner_of(optimizer)._learning_rate
    if isinstance(rate, keras.optimizers.schedules.LearningRateSchedule):
        return rate
    return (lambda step: rate()) if callable(rate) else None


def unwrapped(step: Step) -> Step:
    """Without a `@tf.function`, which would keep its first trace for all later uses."""
    return getattr(step, "python_function", step)


def chosen_dtype_policy() -> keras.DTypePolicy | None:
    """The global policy, if one was set. The public getter sets one, after which `set_floatx` has no effect."""
    return get_global_attribute("dtype_policy")


@contextmanager
def as_global(generator: keras.random.SeedGenerator) -> Iterator[None]:
    """Within this block and on this thread, `keras.random` draws from `generator` if it is given no seed."""
    before = get_global_attribute(GLOBAL_SEED_GENERATOR)
    set_global_attribute(GLOBAL_SEED_GENERATOR, generator)
    try:
        yield
    finally:
        set_global_attribute(GLOBAL_SEED_GENERATOR, before)


def renumbered(names: list[str]) -> list[str]:
    """The names as in a new process. Keras calls a process's second AUC `auc_1`, which would split a run's column."""
    text = "\n".join(names)
    for stem, made in get_global_attribute("object_name_uids", {}).items():
        before, after = f"(?<![a-z0-9]){re.escape(stem)}", "(?![a-z0-9])"
        numbers = {int(number or 0) for number in re.findall(rf"{before}(?:_(\d+))?{after}", text)}
        for rank, number in enumerate(sorted(number for number in numbers if number < made)):
            text = re.sub(f"{before}_{number}{after}", f"{stem}_{rank}" if rank else stem, text)
    return text.split("\n")
