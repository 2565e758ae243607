"""Everything that changes during a run, apart from the trace. All of it is plain data."""

import math
from collections import OrderedDict
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedkit._disk.codec import tagged
from fedkit.jobs import Job, Model, PlainData, Vector
from fedkit.strategies.guards import locked


@tagged("Own")
class Own(NamedTuple):
    """What stays on a client between its jobs."""

    personal: Vector | None = None
    """The values of its personal layers."""
    kept: PlainData = None
    """What the strategy's `local` returned."""

    def fill(self, model: Model) -> Model:
        """`model` with this client's personal layers."""
        return model if self.personal is None else Model(model.weights, model.statistics, self.personal)

    def copy(self) -> Own:
        """One that a user's code cannot harm the original through."""
        return Own(self.personal, locked(self.kept))


NOTHING_OWNED = Own()


@dataclass(slots=True)
class State:
    """A run at one event."""

    model: Model
    memory: PlainData
    """What the protocol's arithmetic carries from merge to merge, such as the strategy's state."""
    busy: NDArray[np.bool_]
    started: NDArray[np.int64]
    """How many jobs each client has started."""
    own: dict[int, Own] = field(default_factory=dict)
    """By position, for the clients that have something."""
    time: float = 0.0
    round: int = 0
    jobs: int = 0
    flying: OrderedDict[int, Job] = field(default_factory=OrderedDict)
    """The jobs in flight by id, oldest first."""
    queue: list[tuple[float, int]] = field(default_factory=list)
    """A heap of (end, job id). Entries of cancelled jobs are skipped when they surface."""
    alarm: float = math.inf
    """When to call the protocol's `on_alarm`."""
    buffer: list[Job] = field(default_factory=list)
    """Jobs that have arrived and wait for a merge."""
    lost: list[int] = field(default_factory=list)
    """The clients whose jobs were wasted since the strategy last heard."""
    merge_due: bool = False
    dispatch_due: bool = False
    notes: dict[str, int] = field(default_factory=dict)
    """The protocol's bookkeeping."""
    updates: int = 0
    """Jobs merged since the last round."""
    bytes: float = 0.0
    work: float = 0.0
    wasted_in_a_row: int = 0

    def copy(self) -> State:
        """One that an engine can move on while this stays. They share the models, the jobs and the memory."""
        changing = "busy", "started", "own", "flying", "queue", "buffer", "lost", "notes"
        return replace(self, **{name: getattr(self, name).copy() for name in changing})

    def ending(self, count: int) -> list[Job]:
        """The next jobs to end, in order. It looks only near the top of the heap, and so may miss a few."""
        flying = self.flying
        return [flying[job_id] for _, job_id in sorted(self.queue[: 4 * count])[:count] if job_id in flying]
