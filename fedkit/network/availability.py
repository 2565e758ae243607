"""When clients can be reached: for a part of each day, or in listed intervals."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from fedkit.errors import SettingError
from fedkit.jobs import ClientId, Vector

type Clients = int | NDArray[np.intp]
type Online = np.bool_ | NDArray[np.bool_]
type Spans = Sequence[tuple[float, float]]

# So that rounding cannot leave a client offline at the very moment that it wakes.
_GRACE = 1e-9


class Daily:
    """Each client `wakes` at a fraction of the `day`, and stays `online` for another."""

    def __init__(self, online: Vector, wakes: Vector, day: float) -> None:
        self._online, self._wakes, self._day = online, wakes, day
        self.steady_for = day / 48
        self.always = bool((online == 1).all())

    def is_online(self, clients: Clients, time: float) -> Online:
        return self._time_of_day(clients, time) < self._online[clients]

    def leaves(self, client: int, time: float) -> float:
        """When a client that is online now goes offline."""
        if self._online[client] == 1:
            return math.inf
        return time + float(self._online[client] - self._time_of_day(client, time) + _GRACE) * self._day

    def next_waking(self, clients: NDArray[np.intp], time: float) -> float:
        sleepers = clients[(self._online[clients] > 0) & ~self.is_online(clients, time)]
        wait = 1 + _GRACE - self._time_of_day(sleepers, time)
        return time + float(wait.min(initial=math.inf)) * self._day

    def _time_of_day(self, clients: Clients, time: float) -> np.float64 | Vector:
        """The fraction of a day since each client woke."""
        return (time / self._day - self._wakes[clients] + _GRACE) % 1


class Intervals:
    """Each client is online in its own spans of time, which begin again after its period."""

    always = False

    def __init__(self, spans: Mapping[ClientId, Spans], periods: Vector) -> None:
        rows: list[tuple[float, float, float]] = []
        for position, ((client, own), period) in enumerate(zip(spans.items(), periods.tolist(), strict=True)):
            if (last := max((end for _, end in own), default=0)) > period:
                raise SettingError(f"Client {client!r} is available until {last:g}, but repeat_every is {period:g}.")
            # The next period's spans follow, so that a look ahead never has to wrap around.
            later = [(start + period, end + period) for start, end in own if period < math.inf]
            joined = _joined([*own, *later])
            joined = [(0, math.inf)] if joined == [(0, 2 * period)] else joined
            rows += [(position, start, end) for start, end in [*joined, (math.inf, math.inf)]]
        owners, self._starts, self._ends = np.transpose(rows)
        lengths = [end - start for _, start, end in rows if end < math.inf]
        self.steady_for = float(np.median(lengths)) / 12 if lengths else math.inf
        self._periods, self._grace = periods, np.where(np.isinf(periods), 0, periods * _GRACE)
        # Complex numbers sort by their real part first, so one search serves all clients.
        self._keys = np.column_stack([owners, self._ends]).view(complex)[:, 0]

    def is_online(self, clients: Clients, time: float) -> Online:
        span, phase, _ = self._find(clients, time)
        return self._starts[span] <= phase

    def leaves(self, client: int, time: float) -> float:
        """When a client that is online now goes offline."""
        span, _, began = self._find(client, time)
        return float(began + self._ends[span] + self._grace[client])

    def next_waking(self, clients: NDArray[np.intp], time: float) -> float:
        span, phase, began = self._find(clients, time)
        return float((began + self._starts[span])[self._starts[span] > phase].min(initial=math.inf))

    def _find(self, clients: Clients, time: float) -> tuple[np.ndarray, Vector, Vector]:
        """Each client's first span that has not ended, how far into its period it is, and when that began."""
        now = time + self._grace[clients]
        phase = now % self._periods[clients]
        return np.searchsorted(self._keys, clients + 1j * phase, side="right"), phase, now - phase


def checked_spans(client: ClientId, given: Iterable[tuple[float, float]]) -> Spans:
    """As plain (start, end) pairs."""
    try:
        spans = [(float(start), float(end)) for start, end in given]
    except TypeError, ValueError:
        spans = [(math.nan, math.nan)]
    if not all(0 <= start <= end for start, end in spans):
        raise SettingError(f"available needs (start, end) pairs of seconds from 0, found {given!r:.80} for {client=}.")
    return spans


def _joined(spans: Spans) -> Spans:
    """In order, and with those that touch made one, so that no job is dropped at the seam."""
    joined: list[tuple[float, float]] = []
    for start, end in sorted(spans):
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        elif start < end:
            joined.append((start, end))
    return joined
