"""The plain data that passes between the engine, a task and a strategy."""

import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fedkit._disk.codec import tagged

type Vector = np.ndarray
type PlainData = Any
"""Arrays, numbers and text, in any nest that a strategy likes: what a checkpoint can hold without pickle."""
type ClientId = Hashable
type Penalty = Callable[..., Any]
"""`penalty(keras_model, x, y, **inputs)`: a number that is added to the loss of each batch."""

# Python adds up so many numbers before a call of NumPy has begun.
_FEW = 4


def read_only(array: Vector) -> Vector:
    """Lock `array`, which many jobs may share, and return it."""
    array.setflags(write=False)
    return array


def is_finite(vector: Vector) -> bool:
    """Whether `vector` is free of NaN and infinity. One sum is the quick way to tell, but may overflow."""
    total = vector.dot(vector) if vector.size > _FEW else sum(vector.tolist())
    return math.isfinite(total) or bool(np.isfinite(vector).all())


EMPTY = read_only(np.zeros(0, np.float32))


@tagged("Model")
class Model(NamedTuple):
    """One version of the model, as flat read-only vectors."""

    weights: Vector
    """The trainable parameters that clients share: all that a strategy's `apply` sees."""
    statistics: Vector = EMPTY
    """Shared values that are measured and not trained, such as BatchNorm's moving mean."""
    personal: Vector = EMPTY
    """All values of the layers that stay on a client. The server's model holds their first values."""


@tagged("Instructions")
class Instructions(NamedTuple):
    """How a strategy changes one job. What it leaves at None follows the task."""

    proximal: float = 0.0
    """Each gradient gains `proximal`·(y − x), which pulls the weights y back to their start x."""
    correction: Vector | None = None
    """Each gradient gains this."""
    start: Vector | None = None
    """The weights to start from, in place of the server's."""
    learning_rate: float | None = None
    steps: int | None = None
    extra: Mapping[str, Vector] | None = None
    """Arrays that travel with the job, for the strategy's `penalty` or `local`."""
    traffic: tuple[float, float] | None = None
    """The bytes that this job downloads and uploads, in place of the strategy's `traffic` and the `extra`."""


PLAIN_TRAINING = Instructions()


class Fit(NamedTuple):
    """One call of the training loop. Its result is a pure function of these fields and the seed."""

    client: int
    """The client's position in `task.clients`."""
    start: Model
    instructions: Instructions = PLAIN_TRAINING
    """The loop follows `proximal`, `correction`, `learning_rate`, `steps` and `extra`."""
    round: int = 0
    """The round that the job starts from, which sets the task's own learning rate."""
    keys: tuple[int, ...] = (0,)
    """With the seed and the client, these choose the shuffle and the dropout masks."""
    anchor: Vector | None = None
    """Where the proximal term pulls to, if not to `start`."""
    penalty: Penalty | None = None
    """Its inputs are the instructions' `extra`, whole, and the batch's rows of `per_example`."""
    per_example: Mapping[str, Vector] | None = None


class Fitted(NamedTuple):
    """What a `Fit` gives."""

    model: Model
    loss: float
    """The mean loss of the examples as they were met, without the proximal term or a penalty."""


@tagged("Timing")
class Timing(NamedTuple):
    """A job's moments on the virtual clock: it downloads, trains, then uploads."""

    start: float
    train_start: float
    train_end: float
    arrival: float
    """When the upload would be complete."""
    end: float
    """When the job ends: `arrival`, or earlier if the client drops out."""


@tagged("Job")
@dataclass(slots=True)
class Job:
    """One client's turn. Its result is a pure function of these fields, the client's own state and the seed."""

    id: int
    """Counts all jobs, in the order they started."""
    client: int
    """The client's position in `task.clients`."""
    number: int
    """Counts this client's jobs."""
    version: int
    """The round that made `base`."""
    base: Model
    instructions: Instructions
    timing: Timing

    @property
    def arrives(self) -> bool:
        return self.timing.end == self.timing.arrival
