"""A sweep's function and settings, packed for other processes."""

import functools
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from types import FunctionType, SimpleNamespace

from fedkit._fingerprint import Walker
from fedkit._workers import keras_settings, packing
from fedkit._workers.packing import Packed
from fedkit.sweeps.grid import Cell
from fedkit.sweeps.reads import Watch
from fedkit.sweeps.results import Outcome, outcome_of

type Ticket = dict[str, int]
"""A cell, as the key in a parcel of each setting's value."""


@dataclass(frozen=True, repr=False)
class Parcel:
    """A function with the data that it reads, Keras's settings, and each distinct value in the grid."""

    work: Packed
    """The function, and the values that are tied to it."""
    keras: Packed
    values: dict[int, Packed]
    is_kept: bool
    sweep: uuid.UUID = field(default_factory=uuid.uuid4)

    def run(self, ticket: Ticket) -> Outcome:
        """Each cell unpacks its own copy, so none sees what another did to a model or an array."""

        def call() -> object:
            with keras_settings.applied(self.keras.open()):
                work = self.work.open()
                apart = set(ticket.values()).difference(work.tied)
                values = work.tied | {key: self.values[key].open() for key in apart}
                return work.function(**{name: values[key] for name, key in ticket.items()})

        return outcome_of(call, _watch_of(self.sweep, bool(self.work.expected)).cell() if self.is_kept else None)


@functools.lru_cache(maxsize=8)
def _watch_of(sweep: uuid.UUID, shares_modules: bool) -> Watch:
    return Watch(is_cumulative=shares_modules)


def pack(function: Callable[..., object], cells: list[Cell], is_kept: bool) -> tuple[Parcel, list[Ticket]]:
    """The parcel, which goes once to each worker, and a ticket for each cell."""
    distinct = {id(choice.value): (name, choice.value) for cell in cells for name, choice in cell.items()}
    tied = _tied_to(function, [value for _, value in distinct.values()])
    apart = {key: named for key, named in distinct.items() if key not in tied}
    work = SimpleNamespace(function=function, tied=tied)
    named = [("sweep", work), ("Keras's settings", keras_settings.chosen()), *apart.values()]
    packed = packing.pack(named, "pass executor='serial'", suspects=[("the function", function), *distinct.values()])
    parcel = Parcel(packed[0], packed[1], dict(zip(apart, packed[2:], strict=True)), is_kept)
    return parcel, [{name: id(choice.value) for name, choice in cell.items()} for cell in cells]


def _tied_to(function: Callable[..., object], values: list[object]) -> dict[int, object]:
    """Packed apart, a value that the function also reaches would arrive twice, and a helper with other globals."""
    if not (objects := [value for value in values if not isinstance(value, float | int | str | None)]):
        return {}
    (walker := Walker(exact=True)).entries(function)
    helpers = [value for value in objects if isinstance(value, FunctionType) and "<" not in value.__qualname__]
    tied = set(map(id, walker.visited() + helpers))
    return {id(value): value for value in objects if id(value) in tied}
