"""The record of a run as tables."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fedkit._disk.files import StrPath
from fedkit.errors import DataError, check_count
from fedkit.jobs import ClientId, Vector
from fedkit.trace.files import TraceFiles
from fedkit.trace.rows import NO_PEER, OUTCOMES, ROUND_COLUMNS, Record, running_total

if TYPE_CHECKING:
    import pandas as pd

# An alias is evaluated only on demand, so `Trace.from_frames?` shows its signature without pandas.
type FrameOrPath = pd.DataFrame | StrPath

_JOB_FRAME = (
    "job", "client", "start", "end", "staleness", "outcome", "version", "round", "train_start", "train_end",
    "examples", "work", "bytes_down", "bytes_up", "peer", "train_loss",
)  # fmt: skip
_SOURCES = {
    "time": "jobs, or metrics with a column 'time'",
    "bytes": "columns 'bytes_down' and 'bytes_up' in its jobs, or 'bytes' in its metrics",
    "jobs": "jobs, with columns 'client', 'start', 'end', 'version' and 'round'",
}


@dataclass(frozen=True, eq=False, repr=False)
class Trace(Record):
    """A run up to some moment. Running further does not change a Trace that you hold."""

    @classmethod
    def open(cls, log_dir: StrPath) -> Trace:
        """The trace in a `Logger`'s folder, up to the run's last checkpoint. TensorFlow is not needed."""
        return cls(**TraceFiles(log_dir).read())

    @classmethod
    def from_frames(
        cls,
        jobs: FrameOrPath | None = None,
        metrics: FrameOrPath | None = None,
        *,
        clients: Iterable[ClientId] | None = None,
        seed: int | None = None,
    ) -> Trace:
        """A run of any simulator, from DataFrames or CSV files. What they do not tell is NaN.

        Args:
            jobs: A row for each job: its `client`, its `start` and `end` in seconds, the `version` that it began from
                (the first is 0), and the `round` that it went into, which is empty if it was not applied. It may have
                the other columns of `Trace.jobs`.
            metrics: A row for each `round` that was scored, and a column for each metric. It may have the running
                totals `time`, `bytes`, `bytes_down`, `bytes_up` and `work`. With no jobs, it is enough for curves.
            clients: All ids, with those that had no job, or a dict from each to its number of examples.
            seed: Runs with one seed are compared as a pair.
        """
        from fedkit.trace.imports import imported

        if seed is not None:
            check_count("seed", seed, minimum=0)
        return cls(**imported(jobs, metrics, clients), settings={} if seed is None else {"seed": str(seed)})

    def require(self, name: str) -> None:
        """Refuse to go on if `name` is `missing`."""
        if name in self.missing:
            raise _lacking(name)

    def spent(self, cost: str) -> Vector:
        """At each round, the total so far of "round", "time", "bytes", "bytes_down", "bytes_up" or "work"."""
        if not self.knows(cost):
            raise _lacking(cost)
        return self._spent(cost)

    def knows(self, cost: str) -> bool:
        """Whether `spent` can tell it. An imported log may not."""
        return not np.isnan(self._spent(cost)).all()

    def _spent(self, cost: str) -> Vector:
        if cost in (self.round_rows.dtype.names or ()):
            return self.round_rows[cost]
        if not (len(self.job_rows) or self.is_imported):
            return np.zeros(len(self.round_rows))
        return running_total(self.job_rows, cost, len(self.round_rows))

    @property
    def metric_names(self) -> list[str]:
        """The columns of `metrics` that are scores."""
        names = (self.round_rows.dtype.names or ())[len(ROUND_COLUMNS) :]
        return [name for name in names if name not in ("bytes_down", "bytes_up")]

    @cached_property
    def rounds(self) -> pd.DataFrame:
        """One row for each version of the model, from round 0 (untrained).

        `time` is when it was made and `updates` how many went into it. `bytes` (both ways) and `work`
        (examples processed) are totals over all jobs that have ended. The task's metrics follow, and
        are NaN in rounds that were not evaluated.
        """
        import pandas as pd

        frame = pd.DataFrame(self.round_rows)
        for name, score in self.latest_scores.items():
            frame.loc[len(frame) - 1, name] = score
        return frame

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """The `rounds` that were evaluated (all of them, with no metric, if none was)."""
        evaluated = self.round_rows["round"] % (self.evaluate_every or 1) == 0
        if self.is_imported and self.metric_names:
            evaluated = np.array(self.rounds[self.metric_names].notna().any(axis=1))
        evaluated[-1] |= bool(self.latest_scores)
        return self.rounds[evaluated].reset_index(drop=True)

    @cached_property
    def jobs(self) -> pd.DataFrame:
        """One row for each job whose fate is known, in the order that it became known.

        A job downloads from `start`, trains from `train_start` and uploads from `train_end` to `end`.
        It began from round `version`, and was `staleness` versions behind at its `outcome`:
        "applied" (it went into `round`), "dropped" (the client failed or went offline), "late" (its round
        closed without it) or "stale" (it passed the staleness cap); in an imported log that gives no reason, "unused".
        `work`, `bytes_down` and `bytes_up` count what was really done. `peer` is the neighbour that a gossiping
        client averaged with. A job that was not applied has no `round`.
        `train_loss` is the mean loss that an applied job met while it trained.
        """
        return self._job_frame(self.job_rows)

    @cached_property
    def unfinished(self) -> pd.DataFrame:
        """Like `jobs`, for those still "buffered" or "running", as far as they had come by `time`."""
        return self._job_frame(self.unfinished_rows)

    @cached_property
    def clients(self) -> pd.DataFrame:
        """One row for each `client`, with its number of `examples`, whether or not it took part."""
        import pandas as pd

        return pd.DataFrame({"client": pd.Index(self.client_ids, tupleize_cols=False), "examples": self.client_sizes})

    def _job_frame(self, rows: NDArray[np.void]) -> pd.DataFrame:
        import pandas as pd

        ids = self.clients["client"].array
        columns: dict[str, Any] = {name: rows[name].copy() for name in rows.dtype.names or ()}
        clients, outcomes, peers = columns["client"], columns["outcome"], columns.pop("peer")
        into, applied = columns["version"] + columns["staleness"] + 1, outcomes == OUTCOMES.index("applied")
        columns |= {
            "client": ids.take(clients),
            "outcome": pd.Index(OUTCOMES).array.take(outcomes),
            "round": into if applied.all() else pd.arrays.IntegerArray(into.astype(np.int64), ~applied),
            "examples": self.client_sizes[clients],
        }
        if (peers != NO_PEER).any():
            columns["peer"] = np.where(peers == NO_PEER, None, ids.astype(object)[peers])
        return pd.DataFrame({name: columns[name] for name in _JOB_FRAME if name in columns}, copy=False)

    def __eq__(self, other: object) -> bool:
        """Whether both runs made the same rounds from the same jobs, bit for bit."""
        return isinstance(other, Trace) and self._content() == other._content()

    def _content(self) -> list[object]:
        tables = (self.round_rows, self.job_rows, self.unfinished_rows)
        return [self.time, list(self.client_ids), *((rows.dtype, rows.tobytes()) for rows in tables)]

    def __repr__(self) -> str:
        last = self.metrics.iloc[-1]
        scores = "".join(f", {name} {value:.4g}" for name, value in last[self.metric_names].dropna().items())
        if scores and last["round"] < len(self.round_rows) - 1:
            scores += f" in round {last['round']:.0f}"
        if scores and self.scored_on == "training rows":
            scores += " on training rows"
        jobs = "" if "jobs" in self.missing else f", {len(self.job_rows)} jobs"
        time = f", {self.time:.4g} s" if self.knows("time") else ""
        return f"<Trace: {len(self.round_rows) - 1} rounds{jobs}{time}{', diverged' if self.diverged else scores}>"


def _lacking(name: str) -> DataError:
    source = _SOURCES.get(name, f"a column {name!r} with no empty cell")
    return DataError(f"This needs the run's {name}, and its log is missing {source}.")
