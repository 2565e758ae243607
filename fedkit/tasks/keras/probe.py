"""What a model does with fixed weights and rows, which is better evidence than what it says of itself."""

from contextlib import suppress

import keras
import numpy as np
import optree
import tensorflow as tf

from fedkit.data.examples import Examples
from fedkit.jobs import Model, Vector
from fedkit.randomness import uniform
from fedkit.tasks.keras._fast.tracing import trace
from fedkit.tasks.keras._fast.twin import Twin
from fedkit.tasks.keras.plain import PlainTrainer, Terms
from fedkit.tasks.keras.variables import Flat


def fixed_values(variable: keras.Variable, position: int, draw: int = 0) -> Vector:
    """Like first weights, and the same under every seed and version. Kernels have both signs, and vectors only one."""
    shape = tuple(variable.shape)
    size = int(np.prod(shape))
    spread = np.arange(size, dtype=float) ** 2 * uniform(0, "probe", position, draw) + uniform(
        1, "probe", position, draw
    )
    spread = (spread % 1).reshape(shape)
    return (2 * spread - 1) * np.sqrt(3 * shape[-1] / size) if len(shape) > 1 else (1 + spread) / 4


def probe_scores(twin: Twin, sample: Examples) -> list[float]:
    """The loss and every metric."""
    trainer = twin.plain
    trainer.variables.load(_fixed_model(trainer), seed=0)
    trainer.test_step.reset()
    twin.traced_test(*map(tf.constant, optree.tree_leaves(sample)))
    return np.concatenate([[], *map(np.asarray, trainer.test_step.scores().values())], axis=None).tolist()


def probe_step(twin: Twin, sample: Examples) -> list[float]:
    """The loss of one step of training, and how far it moves the weights, statistics and personal layers."""
    trainer, start = twin.plain, _fixed_model(twin.plain)
    step = trace(lambda batch: trainer.step(twin.step, batch, Terms(penalty=_slope)), sample)
    trainer.begin(start, seed=0, rate=np.nan, steps_before=0)
    twin.step.reset()
    step(*map(tf.constant, optree.tree_leaves(sample)))
    trainer.optimizers.finish()
    moves = map(np.subtract, trainer.variables.snapshot(), start, strict=True)
    return [float(twin.step.loss()), *(float(np.linalg.norm(move)) for move in moves)]


def probe_extremes(trainer: PlainTrainer) -> list[float]:
    """What one step would hide: later rates (as logarithms), and what constraints do to large weights."""
    optimizers, rates = trainer.optimizers.used, []
    with suppress(tf.errors.InvalidArgumentError):  # A schedule may be a table that ends.
        for steps in (0, *(2**power for power in range(20))):
            rates += [optimizer.rate(steps) for optimizer in optimizers]
    constrained = [weight for weight in trainer.model.trainable_weights if weight.constraint]
    large = [weight.constraint(tf.constant(1e4 * fixed_values(weight, 0), weight.dtype)) for weight in constrained]
    return [*np.log(np.abs(rates) + 1e-12), *map(np.linalg.norm, large)]


def _slope(model: keras.Model, x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    """A bias before BatchNorm has a gradient of rounding errors alone, which Adam would blow up to a whole step."""
    return sum(tf.cast(tf.reduce_sum(weight), tf.float32) for weight in model.trainable_weights) / 100


def _fixed_model(trainer: PlainTrainer) -> Model:
    def vector(flat: Flat) -> Vector:
        values = [fixed_values(variable, position) for position, variable in enumerate(flat.variables)]
        return np.concatenate([[], *values], axis=None).astype(flat.dtype)

    return Model(*map(vector, trainer.variables.flats))
