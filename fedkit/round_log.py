"""The book-keeping of rounds: one row of the trace for each, with its scores."""

import math
import time
from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import NDArray

from fedkit.engine import Engine
from fedkit.errors import SettingError, StrategyError
from fedkit.jobs import Model, PlainData
from fedkit.trace import ROUND_COLUMNS, Table, metrics_of

type Until = Callable[[Mapping[str, float]], bool]

# What it costs to foresee the next round and hand it to other threads: once, and for each job in flight.
_REHEARSAL_SECONDS, _REHEARSAL_SECONDS_PER_JOB = 0.001, 0.00002


class RoundLog:
    """Begins at round 0 of a new engine. Rounds that `evaluate_every` passes over have NaN for scores."""

    def __init__(self, engine: Engine, evaluate_every: int | None) -> None:
        self._engine, self._every = engine, evaluate_every
        self._seconds = 0.0
        scores = self._evaluate(engine.state.model, engine.state.memory) if evaluate_every else {}
        if taken := [name for name, _ in ROUND_COLUMNS if name in scores]:
            raise SettingError(f"The trace has its own column {taken[0]!r}: give that metric another name.")
        self._unscored = dict.fromkeys(scores, math.nan)
        self._table = Table(ROUND_COLUMNS + [(name, "f8") for name in scores])
        self._latest: tuple[tuple[int, int], dict[str, float]] = (0, 0), {}
        self._last_asked: tuple[Until | None, int, bool] = None, 0, False
        self._is_resumed = False
        self.record(scores)

    @property
    def rows(self) -> NDArray[np.void]:
        return self._table.rows

    def resume(self, rows: NDArray[np.void], same_run: bool) -> None:
        """Begin with the rows of an earlier process, or of the run that this one is a fork of."""
        self._table, self._is_resumed = Table.of(rows, self.rows.dtype), same_run

    def is_evaluated(self, round: int) -> bool:
        return self._every is not None and round % self._every == 0

    def will_take_long(self) -> bool:
        """Whether the next round is evaluated, and the last evaluation was slow enough to train beside."""
        if self._seconds < _REHEARSAL_SECONDS:
            return False
        state = self._engine.state
        cost = _REHEARSAL_SECONDS + _REHEARSAL_SECONDS_PER_JOB * (len(state.flying) + len(state.buffer))
        return self._seconds > cost and self.is_evaluated(state.round + 1)

    def scores_of_next(self, model: Model, memory: PlainData) -> dict[str, float]:
        """What `record` needs, if this model becomes the next round. Changes nothing."""
        if not self.is_evaluated(self._engine.state.round + 1):
            return self._unscored
        if list(scores := self._evaluate(model, memory)) != list(self._unscored):
            raise StrategyError(
                f"A strategy must measure the same things in every round: expected {list(self._unscored)}, "
                f"found {list(scores)}."
            )
        return scores

    def record(self, scores: dict[str, float]) -> None:
        """Add the row of the round that the engine has just committed."""
        state = self._engine.state
        self._table.append((state.round, state.time, state.updates, state.bytes, state.work, *scores.values()))
        state.updates = 0

    def latest_metrics(self) -> dict[str, float]:
        """The last row by name, less its round."""
        return metrics_of(self.rows[-1], self._every)

    def latest_scores(self) -> dict[str, float]:
        """Of the latest round, if it was passed over. They stay out of `rows`, so a run that goes on is unchanged."""
        state = self._engine.state
        if self._every is None or self.is_evaluated(state.round):
            return {}
        if self._latest[0] != (moment := (state.round, state.updates)):
            self._latest = moment, self._evaluate(state.model, state.memory)
        return self._latest[1]

    def satisfies(self, until: Until) -> bool:
        """Whether the latest round is evaluated and `until` is true of it. Such a test may count, as patience does."""
        (asked, seen, verdict), rows, every = self._last_asked, self.rows, self._every or 1
        first = seen + 1 if asked == until else 0 if self._is_resumed and asked is None else len(rows) - 1
        for row in rows[math.ceil(first / every) * every :: every]:
            metrics = {"round": row["round"].item(), **metrics_of(row, self._every)}
            try:
                verdict = bool(until(metrics))
            except KeyError as error:
                off = ", since evaluate_every is None" if self._every is None else ""
                raise SettingError(f"until asks for {error}, but the metrics are {', '.join(metrics)}{off}.") from error
        self._last_asked = until, len(rows) - 1, verdict
        return verdict and (len(rows) - 1) % every == 0

    def _evaluate(self, model: Model, memory: PlainData) -> dict[str, float]:
        engine, started = self._engine, time.perf_counter()
        scores, own = engine.task.evaluate(model), engine.protocol.measure(engine, model, memory)
        self._seconds = time.perf_counter() - started
        if not own:
            return scores
        if taken := [name for name in own if name in scores]:
            raise SettingError(f"The task has its own metric {taken[0]!r}: give the strategy's another name.")
        return {**scores, **own}
