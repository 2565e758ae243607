"""A Keras model's variables, sorted by what federated learning does with them."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import keras
import numpy as np
import tensorflow as tf

from fedkit.jobs import Model, read_only

# Of a keras.random.SeedGenerator and of a tf.random.Generator.
_SEED_STATE_NAMES = ("seed_generator_state", "StateVar")


class Flat:
    """Several variables seen as one vector."""

    def __init__(self, variables: Sequence[keras.Variable]) -> None:
        self.variables = list(variables)
        self.sizes = [int(np.prod(variable.shape)) for variable in variables]
        self.dtype = np.dtype(np.float64 if any(variable.dtype == "float64" for variable in variables) else np.float32)

    def split(self, vector: tf.Tensor) -> list[tf.Tensor]:
        """A tensor like each variable."""
        parts = tf.split(vector, self.sizes) if self.variables else []
        return [tf.cast(tf.reshape(part, v.shape), v.dtype) for part, v in zip(parts, self.variables, strict=True)]

    def assign(self, vector: tf.Tensor) -> None:
        for variable, value in zip(self.variables, self.split(vector), strict=True):
            variable.value.assign(value)

    def parts(self) -> list[tf.Tensor]:
        """Each variable's stretch of the vector."""
        return [tf.cast(tf.reshape(variable.value, [-1]), self.dtype) for variable in self.variables]

    def read(self) -> tf.Tensor:
        return tf.concat(self.parts(), 0) if self.variables else tf.zeros([0], self.dtype)

    def spec(self) -> tf.TensorSpec:
        return tf.TensorSpec([sum(self.sizes)], self.dtype)


class Scratch:
    """Variables that start each job afresh: seed state, such as Dropout's, from the job's own seed."""

    def __init__(self, variables: Iterable[tf.Variable], first_position: int = 0) -> None:
        self.variables = list(variables)
        self._first_position = first_position
        self._seed_states = [variable for variable in self.variables if is_seed_state(variable)]
        self._others = [(variable, variable.numpy()) for variable in self.variables if not is_seed_state(variable)]

    def reset(self, seed: int | tf.Tensor) -> None:
        for position, state in enumerate(self._seed_states, self._first_position):
            state.assign(tf.fill(state.shape, tf.cast(seed + position, state.dtype)))
        for variable, value in self._others:
            variable.assign(value)


class ModelVariables:
    """Trained `weights` go to the strategy, `statistics` are merged, and `personal` ones stay on their client.

    All other weights are `fixed`: they never change, and never travel.

    Args:
        model: Whose weights to sort.
        trained: What an optimizer changes.
        measured: What a step changes by itself, and the next job goes on with.
        personal: The weights of the personal layers.
        scratch: Whatever else a step changes.
    """

    def __init__(
        self,
        model: keras.Model,
        trained: Sequence[keras.Variable],
        measured: Sequence[keras.Variable],
        personal: Sequence[keras.Variable],
        scratch: Scratch,
    ) -> None:
        self.all = list(model.weights)
        self.weights = Flat(among(without(self.all, personal), trained))
        self.statistics = Flat(among(without(self.all, personal), measured))
        self.personal = Flat(among(among(self.all, personal), [*trained, *measured]))
        self.flats = self.weights, self.statistics, self.personal
        self.fixed = without(self.all, [*trained, *measured])
        self.scratch = scratch

    def snapshot(self) -> Model:
        return Model(*(read_only(flat.read().numpy()) for flat in self.flats))

    def load(self, model: Sequence[tf.Tensor], seed: int | tf.Tensor) -> None:
        for flat, vector in zip(self.flats, model, strict=True):
            flat.assign(vector)
        self.scratch.reset(seed)

    def put(self, model: Model, copy: keras.Model) -> None:
        """Give a copy of the Keras model the values of this version."""
        twins = dict(zip(map(id, self.all), copy.weights, strict=True))
        for flat, vector in zip(self.flats, model, strict=True):
            for variable, value in zip(flat.variables, flat.split(vector), strict=True):
                twins[id(variable)].assign(value)


def among(variables: Iterable[keras.Variable], others: Iterable[keras.Variable]) -> list[keras.Variable]:
    """Those of `variables` that are also in `others`, as Keras's variables or as TensorFlow's."""
    handles = {id(other.handle) for other in others}
    return [variable for variable in variables if id(variable.handle) in handles]


def without(variables: Iterable[keras.Variable], others: Iterable[keras.Variable]) -> list[keras.Variable]:
    """The rest of them."""
    handles = {id(other.handle) for other in others}
    return [variable for variable in variables if id(variable.handle) not in handles]


def is_seed_state(variable: keras.Variable) -> bool:
    return any(name in variable.name for name in _SEED_STATE_NAMES)


@contextmanager
def restored(variables: Iterable[keras.Variable]) -> Iterator[None]:
    """Put these variables back as they were, at the end of this block."""
    before = [(variable, variable.numpy()) for variable in variables]
    try:
        yield
    finally:
        for variable, value in before:
            variable.assign(value)
