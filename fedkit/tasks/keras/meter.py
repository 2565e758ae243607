"""What a model's `train_step` or `test_step` reports, over all batches since the last reset."""

from collections.abc import Callable, Mapping

import keras
import numpy as np
import optree
import tensorflow as tf

from fedkit.data.examples import Examples

type Scores = Mapping[str, tf.Tensor]
type Step = Callable[[Examples], Scores]


class Meter:
    """Runs a step, and reads its scores from the model's metrics.

    A user's own step may also return numbers that no metric keeps, and those are averaged over the examples.
    `sources` says which metric keeps each of such a step's numbers, if any does.
    """

    def __init__(self, model: keras.Model, step: Step, sources: Mapping[str, str | None] | None = None) -> None:
        self._model, self._step = model, step
        self.sources = sources
        self._means = {name: keras.metrics.Mean("mean") for name, source in (sources or {}).items() if source is None}

    def reset(self) -> None:
        self._model.reset_metrics()
        for mean in self._means.values():
            mean.reset_state()

    def __call__(self, batch: Examples) -> None:
        logs = self._step(batch)
        for name, mean in self._means.items():
            mean.update_state(tf.reduce_mean(logs[name]), sample_weight=rows_in(batch))

    def scores(self) -> dict[str, tf.Tensor]:
        kept = self._model.get_metrics_result()
        if self.sources is None:
            return kept
        scores = {name: kept[source] if source else self._means[name].result() for name, source in self.sources.items()}
        losses = [tf.cast(score, tf.float32) for name, score in scores.items() if "loss" in name]
        if "loss" in scores or not losses:
            return scores
        return {"loss": scores.get("total_loss", sum(losses))} | scores  # A GAN has one for each player.

    def loss(self) -> tf.Tensor:
        return self.scores().get("loss", np.nan)


def sources_of(logs: Scores, kept: Scores) -> dict[str, str | None]:
    """Which metric each logged number comes from. After unlike batches, a batch's own number equals none of them."""

    def source(name: str) -> str | None:
        alike = [metric for metric, value in kept.items() if np.array_equal(value, logs[name], equal_nan=True)]
        return name if name in alike else next(iter(alike), None) if np.any(logs[name]) else None

    return {name: source(name) for name in logs}


def rows_in(batch: Examples) -> tf.Tensor:
    return tf.shape(optree.tree_leaves(batch)[0])[0]
