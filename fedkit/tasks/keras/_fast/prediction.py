"""What a model, or one of its layers, outputs."""

import keras
import numpy as np
import optree
import tensorflow as tf

from fedkit.data.examples import Arrays, Examples, count, take
from fedkit.errors import SettingError
from fedkit.jobs import Model
from fedkit.tasks.keras._fast.internals import predict
from fedkit.tasks.keras._fast.replicas import program
from fedkit.tasks.keras._fast.tracing import batch_specs, trace
from fedkit.tasks.keras._fast.twin import Twin, overrides

_MOST_ROWS = 512


class Prediction:
    """What `predict` gives for a `layer`, which may be the model itself or lie at any depth in it."""

    def __init__(self, twin: Twin, layer: keras.Layer, sample: Examples) -> None:
        model, variables = twin.model, twin.plain.variables

        def outputs(batch: Examples) -> list[tf.Tensor]:
            found, call, attributes = [], layer.call, dict(vars(layer))

            def listening(*arguments: object, **named: object) -> object:
                found.append(call(*arguments, **named))
                return found[-1]

            vars(layer)["call"] = listening
            try:
                predict(model, batch[0], training=False) if overrides(model, "call") else twin.plain.test_step(batch)
            finally:
                vars(layer).pop("call")
                vars(layer).update({"call": call} if "call" in attributes else {})
            if len(found) != 1:
                raise SettingError(f"The model calls {layer.name!r} {len(found)} times, so it has no one output.")
            tensors, self._structure = optree.tree_flatten(found[0])
            return tensors

        traced = trace(outputs, sample)

        def run(weights: tf.Tensor, statistics: tf.Tensor, personal: tf.Tensor, *batch: tf.Tensor) -> list[tf.Tensor]:
            variables.load((weights, statistics, personal), seed=0)
            return list(map(tf.convert_to_tensor, traced(*batch)))

        self._program = program(run, [*(flat.spec() for flat in variables.flats), *batch_specs(sample, None)], twin)

    def __call__(self, model: Model, examples: Examples) -> Arrays:
        batches = (take(examples, slice(first, first + _MOST_ROWS)) for first in range(0, count(examples), _MOST_ROWS))
        results = [self._program(*model, *optree.tree_leaves(batch)) for batch in batches]
        return self._structure.unflatten(map(np.concatenate, zip(*results, strict=True)))
