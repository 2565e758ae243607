"""What the engine needs from a task."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from fedkit._fingerprint import Settled, digest
from fedkit.data.examples import Arrays, Examples
from fedkit.errors import FrozenError, SettingError, check_number
from fedkit.jobs import ClientId, Fit, Fitted, Model, Vector

if TYPE_CHECKING:
    import keras
    import tensorflow as tf

# An alias is looked up late, so Jupyter can show a signature without loading TensorFlow.
type KerasModel = keras.Model
type Tensor = tf.Tensor
type CheckpointRoot = tuple[tf.train.Checkpoint, Callable[[Model], None]]

type ByClient = float | Sequence[float] | Vector | Mapping[Any, float]

type Rate = float | Callable[[int], float]
"""A number, or a function of the round."""

_SETTINGS = {
    "batch_size", "centers", "class_weight", "curvatures", "data", "epochs", "initial", "personal", "sizes", "steps",
    "work",
}  # fmt: skip


class Task(Settled):
    """A model, the clients that hold its data, and their local training. A task never changes."""

    described_as = "the task"
    clients: Sequence[ClientId]
    sizes: NDArray[np.int64]
    """Each client's number of examples."""
    steps: NDArray[np.int64]
    """The gradient steps in one job of each client."""
    work: NDArray[np.int64]
    """The examples that one job of each client processes."""
    momentum: float | None = 0.0
    """β, if every local step is v ← βv − rate × gradient and y ← y + v at one rate. Otherwise None."""
    initial: Model
    _rate: Rate | None = None
    threaded: bool = False
    """Whether `train` is slow enough, and safe, to run ahead on other threads."""
    scored_on: str = ""
    """Which rows `evaluate` measures: "the test set" or "training rows". Empty if the task has no rows."""

    @abstractmethod
    def train(self, fits: Sequence[Fit], seed: int) -> list[Fitted]:
        """The result of each fit, which must not depend on the others. Safe to call from several threads."""

    @abstractmethod
    def evaluate(self, model: Model) -> dict[str, float]:
        """The model's loss and other metrics."""

    @abstractmethod
    def evaluate_client(self, model: Model, client: int) -> dict[str, float]:
        """The same on the training examples of the client at this position."""

    @abstractmethod
    def rate(self, round: int) -> float:
        """The learning rate of the first step of a job that starts from this round."""

    @property
    def learning_rate(self) -> float:
        """The rate that the run begins with."""
        return self.rate(0)

    def with_learning_rate(self, learning_rate: Rate) -> Self:
        """The same task at another rate."""
        raise SettingError(f"{type(self).__name__} cannot change its learning rate: define with_learning_rate.")

    @property
    def has_rate_function(self) -> bool:
        """Whether `learning_rate=` was given as a function of the round."""
        return callable(self._rate)

    def steps_and_rate(self, fit: Fit) -> tuple[int, float]:
        """How many steps a fit takes, and the rate of its first."""
        told = fit.instructions
        rate = self.rate(fit.round) if told.learning_rate is None else told.learning_rate
        return told.steps or self.steps.item(fit.client), rate

    def work_of(self, client: int, steps: int) -> float:
        """The examples that this client processes in so many steps."""
        return self.work.item(client) * steps / self.steps.item(client)

    def position(self, client: ClientId) -> int | None:
        """Where the client with this id stands in `clients`."""
        return self._positions.get(client) if isinstance(client, Hashable) else None

    @cached_property
    def _positions(self) -> dict[ClientId, int]:
        return {client: position for position, client in enumerate(self.clients)}

    def examples_of(self, client: int) -> Examples:
        """The `(x, y)` that the client at this position trains on."""
        raise SettingError(f"{type(self).__name__} has no examples.")

    def predict(self, model: Model, client: int, layer: str | None = None) -> Arrays:
        """The output of the model, or of the named layer, for each of a client's training examples."""
        raise SettingError(f"{type(self).__name__} has no examples to predict for.")

    def migrate(self, model: Model) -> Model:
        """A model from a run folder of format 1, as this task lays it out."""
        return model

    def __setattr__(self, name: str, value: object) -> None:
        """Training, timing and strategies each read the settings at their own time, and must agree."""
        if name == "learning_rate" or (name in _SETTINGS and name in vars(self)):
            raise FrozenError(f"A task never changes: build a new {type(self).__name__} to give it another {name}.")
        super().__setattr__(name, value)

    def _changed(self, **attributes: object) -> Self:
        """A copy that shares all else, including what has been compiled."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), **attributes)
        vars(twin).pop("_positions", None)
        return twin

    def to_keras(self, model: Model) -> KerasModel:
        """A new Keras model that holds these values."""
        raise SettingError(f"{type(self).__name__} has no Keras model: use the simulation's `weights`.")

    def released(self, model: Model) -> Vector | KerasModel:
        """What release managers get as the "model"."""
        return model.weights

    def fingerprint(self) -> dict[str, str]:
        """What makes this task this one, by name, so that a run is never resumed on another."""
        return {
            "kind": type(self).__name__,
            "clients": f"{len(self.clients)} with ids {digest(np.array(repr(self.clients).encode()))}",
            "client sizes": digest(self.sizes),
            "local steps": digest(self.steps),
            "learning rate": str(float(self.learning_rate)),
            "first weights": digest(*self.initial),
        }

    def checkpoint_root(self) -> CheckpointRoot:
        """A `tf.train.Checkpoint` of a private copy of the model, and a function that puts a version into it."""
        import tensorflow as tf

        variables = {
            name: tf.Variable(vector, name=name) for name, vector in self.initial._asdict().items() if vector.size
        }

        def load(model: Model) -> None:
            for name, variable in variables.items():
                variable.assign(getattr(model, name))

        return tf.train.Checkpoint(model=tf.train.Checkpoint(**variables)), load


def check_rate(name: str, rate: Rate) -> None:
    """Refuse anything but a positive number, or a function that gives one for round 0."""
    if callable(rate):
        rate_at(rate, 0)
    else:
        check_number(name, rate, above_low=True)


def rate_at(rate: Rate, round: int) -> float:
    """A rate's value in this round. A function may give zero, as at the start of a warm-up."""
    if not callable(rate):
        return rate
    value = rate(round)
    number = np.asarray(value)[()] if hasattr(value, "__array__") else value  # A Keras schedule gives a tensor.
    check_number(f"The learning rate of round {round}", number)
    return float(number)


def by_client(name: str, given: Any, clients: Sequence[ClientId]) -> Vector:
    """One float for each client, from a single number, a list in client order, or a mapping or Series by id."""
    if hasattr(given, "keys"):
        if missing := [client for client in clients if client not in given]:
            raise SettingError(f"{name} has no value for {len(missing)} of the clients, such as {missing[0]!r}.")
        given = [given[client] for client in clients]
    try:
        values = np.asarray(given, float)
    except (TypeError, ValueError) as error:
        raise SettingError(f"{name} must be a number, or one for each client: {error}.") from error
    if values.shape not in ((), (len(clients),)):
        raise SettingError(f"Expected one {name} for each of {len(clients)} clients, found shape {values.shape}.")
    return np.broadcast_to(values, len(clients))


def counts_by_client(name: str, given: ByClient, clients: Sequence[ClientId]) -> NDArray[np.int64]:
    """Like `by_client`, for whole numbers of at least 1."""
    values = by_client(name, given, clients)
    if (wrong := np.flatnonzero(~np.isfinite(values) | (values < 1) | (values != np.floor(values)))).size:
        client = clients[wrong[0]]
        raise SettingError(f"{name} must be a whole number of at least 1, found {values[wrong[0]]:g} for {client=}.")
    return values.astype(np.int64)
