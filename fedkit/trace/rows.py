"""The record of a run as packed rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fedkit.jobs import ClientId, read_only

type Fields = dict[str, Any]
"""The fields of a `Record`, by name."""

OUTCOMES = ("applied", "dropped", "late", "stale", "buffered", "running", "unused")
NO_PEER = -1
JOB_COLUMNS = np.dtype([
    ("job", "i8"), ("client", "i4"), ("start", "f8"), ("end", "f8"), ("staleness", "i4"), ("outcome", "i1"),
    ("version", "i4"), ("train_start", "f8"), ("train_end", "f8"), ("work", "f8"), ("bytes_down", "f8"),
    ("bytes_up", "f8"), ("peer", "i4"), ("train_loss", "f8"),
])  # fmt: skip
ROUND_COLUMNS = [("round", "i8"), ("time", "f8"), ("updates", "i8"), ("bytes", "f8"), ("work", "f8")]


def metrics_of(row: np.void, evaluate_every: int | None) -> dict[str, float]:
    """A round's row by name, less its round, and less its scores if it was not evaluated."""
    end = None if evaluate_every and row["round"] % evaluate_every == 0 else len(ROUND_COLUMNS)
    return dict(zip((row.dtype.names or ())[1:end], row.item()[1:end], strict=True))


def packed(columns: Mapping[str, np.ndarray]) -> NDArray[np.void]:
    """Columns of one length as rows."""
    rows = np.empty(len(next(iter(columns.values()))), [(name, column.dtype) for name, column in columns.items()])
    for name, column in columns.items():
        rows[name] = column
    return read_only(rows)


def widened(rows: NDArray[np.void], columns: np.dtype, spare: int = 0) -> NDArray[np.void]:
    """A copy of `rows` with these `columns`, and some `spare` rows after them. What they lack is NaN."""
    copy, given = np.zeros(len(rows) + spare, columns), rows.dtype.names or ()
    left = columns.names or ()
    if rows.dtype.descr == columns.descr[: len(given)]:  # Whole rows are copied far faster than columns.
        beginnings = np.ndarray(len(rows), f"V{rows.itemsize}", copy, strides=copy.strides)
        beginnings[:], left = rows.view(beginnings.dtype), left[len(given) :]
    for name in left:
        copy[name][: len(rows)] = rows[name] if name in given else np.nan
    return copy


def is_unfinished(jobs: NDArray[np.void]) -> NDArray[np.bool_]:
    return np.isin(jobs["outcome"], (OUTCOMES.index("buffered"), OUTCOMES.index("running")))


def running_total(jobs: NDArray[np.void], column: str, rounds: int) -> NDArray[np.float64]:
    """At each round, the sum of a column over the jobs whose fate was known by then. NaN if there are no jobs."""
    if not len(jobs) or np.isnan(jobs[column][0]):
        return np.full(rounds, np.nan)
    amounts = np.where(is_unfinished(jobs), 0, jobs[column])
    return np.bincount(jobs["version"] + jobs["staleness"] + 1, amounts, rounds)[:rounds].cumsum()


class Table:
    """Rows that are only ever appended, packed into one array."""

    def __init__(self, columns: DTypeLike) -> None:
        self._rows = np.zeros(64, columns)
        self._length = 0

    @classmethod
    def of(cls, rows: NDArray[np.void], columns: DTypeLike | None = None) -> Table:
        """A table that begins with a copy of `rows`. Any of the `columns` that they lack is NaN."""
        table = cls(rows.dtype if columns is None else columns)
        table._rows, table._length = widened(rows, table._rows.dtype, spare=64), len(rows)
        return table

    def append(self, row: tuple[float, ...]) -> None:
        if self._length == len(self._rows):
            self._rows = np.concatenate([self._rows, np.zeros_like(self._rows)])
        self._rows[self._length] = row
        self._length += 1

    @property
    def rows(self) -> NDArray[np.void]:
        return read_only(self._rows[: self._length])


@dataclass(frozen=True, eq=False, repr=False)
class Record:
    """The fields of a `Trace`."""

    round_rows: NDArray[np.void]
    job_rows: NDArray[np.void]
    unfinished_rows: NDArray[np.void]
    client_ids: Sequence[ClientId]
    client_sizes: NDArray[np.int64]
    time: float
    """The virtual clock, in seconds."""
    evaluate_every: int | None
    settings: Mapping[str, str] = field(default_factory=dict)
    """The task, protocol, network and seed, as text."""
    edges: Sequence[tuple[int, int]] = ()
    """In a run with no server, who can talk to whom, as positions in `client_ids`."""
    scored_on: str = ""
    """Which rows the task's metrics were measured on: "the test set" or "training rows". Empty if there are none."""
    latest_scores: Mapping[str, float] = field(default_factory=dict)
    """Of the latest round, if `evaluate_every` passes over it. They are no part of the run if it goes on."""
    is_imported: bool = False
    missing: frozenset[str] = frozenset()
    """What an imported log lacks: columns of `jobs`, the "jobs" themselves, or the list of all "clients"."""
    diverged: str = ""
    """Why the run stopped early, if `compare`, `tune` or a sweep saw it diverge."""
