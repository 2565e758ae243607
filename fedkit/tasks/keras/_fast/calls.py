"""Pack jobs into calls of the compiled loop."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from fedkit.data.blocks import aligned
from fedkit.jobs import Fit, Model, Penalty, Vector
from fedkit.tasks.keras.plain import Plan
from fedkit.tasks.keras.pool import Pool

_MOST_JOBS = 32
_MOST_WEIGHTS = 2**18
# Generous, so that another split of the same data needs no new compilation.
_FEWEST_ROWS = 2**15


class Room(NamedTuple):
    """How much one call holds. XLA compiles for one shape, so emptier calls are filled up to this."""

    jobs: int
    rows: int
    client_rows: int

    @classmethod
    def needed(cls, model: Model, most_work: int, largest_client: int) -> Room:
        jobs = min(max(_MOST_WEIGHTS // sum(vector.size for vector in model), 1), _MOST_JOBS)
        return cls(jobs, max(_FEWEST_ROWS, 2 ** most_work.bit_length()), 2 ** largest_client.bit_length())


class Kind(NamedTuple):
    """Which terms a job has. Each kind is compiled apart, so that plain training does not pay for zeros."""

    pulled: bool = False
    anchored: bool = False
    corrected: bool = False
    penalty: Hashable = None

    @classmethod
    def of(cls, fit: Fit) -> Kind:
        pulled, corrected = bool(fit.instructions.proximal), fit.instructions.correction is not None
        penalty = fit.penalty and (
            _identity(fit.penalty),
            _types(fit.instructions.extra, 0),
            _types(fit.per_example, 1),
        )
        return cls(pulled, pulled and fit.anchor is not None, corrected, penalty)


def calls(plans: Sequence[Plan], room: Room) -> Iterator[tuple[Kind, list[Plan]]]:
    """Runs of plans of one kind that fit in one call. A penalty's inputs take a call to themselves."""
    call, rows, last = list[Plan](), 0, Kind()
    for plan in plans:
        rows, kind = rows + plan.order.size, Kind.of(plan.fit)
        if call and (len(call) == room.jobs or rows > room.rows or kind != last or kind.penalty):
            yield last, call
            call, rows = [], plan.order.size
        call.append(plan)
        last = kind
    if call:
        yield last, call


def packed(kind: Kind, call: Sequence[Plan], pool: Pool, room: Room) -> dict[str, Any]:
    """The arrays that the loop takes. Those `by_job` have a line for each job, but jobs may share their weights."""
    fits = [plan.fit for plan in call]
    bases = {id(fit.start.weights): fit.start.weights for fit in fits}
    slots = {key: slot for slot, key in enumerate(bases)}
    firsts = accumulate((plan.order.size for plan in call), initial=0)
    whole_numbers = [
        (slots[id(fit.start.weights)], first, order.size, *pool.span(fit.client), seed, steps_before)
        for (fit, order, seed, _, steps_before), first in zip(call, firsts, strict=False)
    ]
    rates = [(plan.rate, plan.fit.instructions.proximal) for plan in call]
    line_up, start = partial(_filled, room.jobs), fits[0].start
    by_job = {
        "plans": line_up(whole_numbers, np.int32),
        "rates": line_up(rates, np.float64),
        "weights": line_up(list(bases.values()), start.weights.dtype),
    }
    for name in ("statistics", "personal"):
        if (vector := getattr(start, name)).size:
            by_job[name] = line_up([getattr(fit.start, name) for fit in fits], vector.dtype)
    if kind.anchored:
        by_job["anchors"] = line_up([fit.anchor for fit in fits], start.weights.dtype)
    if kind.corrected:
        by_job["corrections"] = line_up([fit.instructions.correction for fit in fits], start.weights.dtype)
    extra, per_example = (fits[0].instructions.extra, fits[0].per_example) if kind.penalty else ({}, {})
    return {
        "jobs": np.array(len(call), np.int32),
        "by_job": by_job,
        "orders": _filled(room.rows, np.concatenate([plan.order for plan in call]), np.int32),
        "extra": dict(extra or {}),
        "per_example": {name: _filled(room.client_rows, a, a.dtype) for name, a in (per_example or {}).items()},
        "data": pool.arrays,
    }


def _filled(length: int, lines: Sequence[Any] | Vector, dtype: DTypeLike) -> Vector:
    """These lines, and then some that are never read. Those cost nothing, since they are not written either."""
    array = aligned((length, *np.shape(lines[0])), np.dtype(dtype))
    array[: len(lines)] = lines
    return array


def _identity(penalty: Penalty) -> Hashable:
    """A lambda that each job makes anew is still one function."""
    if not isinstance(penalty, FunctionType):
        return id(getattr(penalty, "__self__", penalty)), id(getattr(penalty, "__func__", None))
    held = [*(cell.cell_contents for cell in penalty.__closure__ or ()), *(penalty.__defaults__ or ())]
    return penalty.__code__, *(value if isinstance(value, int | float | str) else id(value) for value in held)


def _types(arrays: Mapping[str, Vector] | None, skipped: int) -> Hashable:
    return tuple(sorted((name, array.dtype.str, array.shape[skipped:]) for name, array in (arrays or {}).items()))
