"""The description of a population's devices."""

import math
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any, Self

import numpy as np

from fedkit.data.examples import Arrays
from fedkit.data.names import id_text
from fedkit.errors import SettingError, check_number
from fedkit.jobs import ClientId, Vector
from fedkit.network.availability import Spans, checked_spans
from fedkit.network.laws import Exponential, Groups, Law, Lognormal, Uniform
from fedkit.network.measured import measure
from fedkit.randomness import derive
from fedkit.tasks.base import ByClient, Task, by_client
from fedkit.trace import Trace
from fedkit.trace.frames import FrameOrPath

type PerClient = ByClient | Law | Callable[[Arrays, Arrays], float]

_AMOUNT = 0.0, np.finfo(float).max, "finite and not negative"
_POSITIVE = math.ulp(0), math.inf, "positive"
_FRACTION = 0.0, 1.0, "from 0 to 1"
_RANGES = {
    "seconds": _AMOUNT, "seconds_per_example": _AMOUNT, "slowness": _AMOUNT, "download": _POSITIVE,
    "upload": _POSITIVE, "dropout": _FRACTION, "online": _FRACTION, "wakes": _FRACTION, "repeat_every": _POSITIVE,
}  # fmt: skip
_LONGEST_SHOWN = 100


@dataclass(frozen=True, kw_only=True)
class Network:
    """How long each job takes, in virtual seconds, and whether it arrives.

    A job downloads the model, trains for `slowness` × `jitter` × (`seconds` + `seconds_per_example` ×
    the examples it processes), and uploads the result. By default every job takes one second.

    Each setting but `jitter`, `day` and `available` is one number for all clients, a list in client order, a mapping
    from client id, a `Law` that is drawn once for each client, or a function of a client's `(x, y)`.

    >>> Network.groups([(0.9, 1), (0.1, 20)], dropout=0.05)
    Network(seconds=Groups(groups=[(0.9, 1), (0.1, 20)]), dropout=0.05)
    """

    seconds: PerClient = 1.0
    seconds_per_example: PerClient = 0.0
    slowness: PerClient = 1.0
    jitter: Law | None = None
    """Drawn anew for each job."""
    download: PerClient = math.inf
    """Bytes per second."""
    upload: PerClient = math.inf
    """Bytes per second."""
    dropout: PerClient = 0.0
    """The chance that a job fails, at a random moment of its course."""
    online: PerClient = 1.0
    """The fraction of each day that a client is reachable. Going offline drops its job."""
    wakes: PerClient = Uniform(0, 1)  # noqa: RUF009
    """When it comes online, as a fraction of the day."""
    day: float = 86_400.0
    available: Mapping[Any, Spans] | FrameOrPath | None = None
    """In place of `online`: each client's (start, end) pairs, or a table with `client`, `start` and `end`."""
    repeat_every: PerClient = math.inf
    """The seconds after which the intervals of `available` begin again."""

    def __post_init__(self) -> None:
        check_number("day", self.day, above_low=True)
        if self.jitter is not None and not isinstance(self.jitter, Law):
            raise SettingError(f"jitter must be a law such as fk.network.Lognormal(0.1), found {self.jitter!r}.")
        for name in _RANGES:
            if isinstance(given := getattr(self, name), type):
                raise SettingError(f"Expected a value for {name}, found the class itself: write {given.__name__}(...).")
            if isinstance(given, Real):
                _check_range(name, np.array([given]))
        if self.available is not None:
            if not (isinstance(self.online, Real) and self.online == 1):
                raise SettingError("available and online both say when clients can be reached: give one of them.")
            if not isinstance(spans := self.available, Mapping):
                from fedkit.network.tables import read_spans

                spans = read_spans(spans)
            object.__setattr__(self, "available", {client: checked_spans(client, own) for client, own in spans.items()})
        elif not (isinstance(self.repeat_every, Real) and math.isinf(self.repeat_every)):
            raise SettingError("repeat_every repeats the intervals of available, and there are none.")

    @classmethod
    def lognormal(cls, sigma: float = 1.0, **settings: Any) -> Self:
        """Stragglers: each client has its own lasting, lognormal slowness, and jobs vary by about 10%."""
        return cls(**{"slowness": Lognormal(sigma), "jitter": Lognormal(min(sigma, 0.1)), **settings})

    @classmethod
    def exponential(cls, mean: float = 1.0, **settings: Any) -> Self:
        """Equal clients whose every job takes an independent, exponential time."""
        return cls(jitter=Exponential(mean), **settings)

    @classmethod
    def groups(cls, groups: Sequence[tuple[float, float]], **settings: Any) -> Self:
        """Kinds of device, as (fraction of clients, seconds per job) pairs."""
        return cls(seconds=Groups(groups), **settings)

    @classmethod
    def from_table(cls, table: FrameOrPath, client: str | None = None, **settings: Any) -> Self:
        """Your own devices, from a DataFrame or a CSV file with one row for each client.

        Args:
            table: Columns named after settings, such as `seconds` and `upload`, are used as those settings.
            client: The column of client ids. By default it is the one named "client", or else a DataFrame's
                index, unless that is only row numbers. Without ids, rows are in client order.
            settings: Further settings. Text names a column: `upload="uplink"`.
        """
        from fedkit.network.tables import read_columns  # It loads pandas, and most networks need no table.

        names = {name: column for name, column in settings.items() if isinstance(column, str)}
        wanted = {name: names.get(name) for name in _RANGES if name in names or name not in settings}
        return cls(**(settings | read_columns(table, client, wanted)))

    @classmethod
    def from_trace(cls, trace: Trace, unmeasured: float | None = None, **settings: Any) -> Self:
        """The devices that a run met, to ask what another protocol would have done on them.

        Each client gets the mean length of its jobs that arrived, its share of dropped ones, and its bandwidths if
        the log has bytes and the moments of training. The `jitter` is drawn from how jobs varied about those means.

        Args:
            trace: One of fedkit's, or from `Trace.from_frames`.
            unmeasured: The seconds for clients that never finished a job. They get the others' share of dropouts.
            settings: Further settings, which replace measured ones.
        """
        return cls(**(measure(trace, unmeasured, settings) | settings))

    def spans(self, task: Task) -> dict[ClientId, Spans]:
        """The intervals of `available` for each of the task's clients."""
        spans = _by_id(self.available if isinstance(self.available, Mapping) else {}, task.clients)
        if absent := [client for client in task.clients if client not in spans]:
            raise SettingError(
                f"available has no intervals for {len(absent)} of the clients, such as {absent[0]!r}. "
                "Give (0, inf) to one that is always online, and (0, 0) to one that never is."
            )
        return {client: spans[client] for client in task.clients}

    def per_client(self, name: str, task: Task, seed: int = 0) -> Vector:
        """The value of the setting `name` for each of the task's clients, in a run with this seed."""
        given = getattr(self, name)
        if isinstance(given, Law):
            given = given.sample(derive(seed, name), len(task.clients))
        elif callable(given):
            if not hasattr(task, "data"):
                raise SettingError(f"{name} is a function of (x, y), but {type(task).__name__} has no examples.")
            given = [given(*examples[:2]) for examples in task.data.clients.values()]
        elif hasattr(given, "keys"):
            given = _by_id(given, task.clients)
        values = by_client(name, given, task.clients)
        _check_range(name, values, task.clients)
        return values

    def __repr__(self) -> str:
        given = ((field.name, _shown(getattr(self, field.name)), repr(field.default)) for field in fields(self))
        return f"Network({', '.join(f'{name}={value}' for name, value, default in given if value != default)})"


def _by_id[Value](given: Mapping[ClientId, Value], clients: Sequence[ClientId]) -> Mapping[ClientId, Value]:
    """A mapping whose keys are these clients' own ids, even if a file gave them as text."""
    if all(client in given for client in clients):
        return given
    by_text = {id_text(client): value for client, value in given.items()}
    return {client: by_text[text] for client in clients if (text := id_text(client)) in by_text}


def _check_range(name: str, values: Vector, clients: Sequence[ClientId] = ()) -> None:
    low, high, wanted = _RANGES[name]
    if (wrong := np.flatnonzero(~((values >= low) & (values <= high)))).size:
        owner = f" for client {clients[wrong[0]]!r}" if clients else ""
        raise SettingError(f"The network's {name} must be {wanted}, found {values[wrong[0]]}{owner}.")


def _shown(value: Any) -> str:
    """Short, the same in every process, and different for different values: a resumed run is checked by it."""
    if callable(value):
        return getattr(value, "__name__", type(value).__name__)
    plain = dict(value.items()) if hasattr(value, "keys") else value.tolist() if hasattr(value, "tolist") else value
    if len(text := repr(plain)) <= _LONGEST_SHOWN or isinstance(value, Law):
        return text
    return f"<{len(plain):,} values, {zlib.crc32(text.encode()):08x}>"
