"""What a cell gives, in a form that is the same fresh from a worker or read back from a folder."""

import json
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fedkit.errors import DataError
from fedkit.sweeps.grid import Cell
from fedkit.sweeps.sources import Reads
from fedkit.trace import Trace

type Column = list[object]


class Outcome(NamedTuple):
    """A cell's result, or why it has none."""

    columns: str = ""
    """JSON: each column's name and values."""
    traceback: str | None = None
    crashed: bool = False
    """Its process died, possibly through another cell's fault."""
    reads: Mapping[str, str] = {}


def outcome_of(call: Callable[[], object], watched: AbstractContextManager[Reads] | None) -> Outcome:
    try:
        with watched or nullcontext({}) as reads:
            result = call()
        return Outcome(json.dumps(_columns(result), default=_plain), reads=reads)
    except Exception, SystemExit:
        return Outcome(traceback=traceback.format_exc())


def crash(error: BaseException) -> Outcome:
    reason = "The process running this cell died, perhaps for lack of memory.\n"
    return Outcome(traceback=reason + "".join(traceback.format_exception_only(error)), crashed=True)


def table(cells: list[Cell], outcomes: list[Outcome]) -> pd.DataFrame:
    """Each cell's settings beside each of its rows. A result that clashes with a setting is renamed."""
    settings = list(dict.fromkeys(chain.from_iterable(cells)))
    results = [json.loads(outcome.columns or "{}") for outcome in outcomes]
    lengths = [max([1, *map(len, result.values())]) for result in results]

    def column(parts: Sequence[Column | None]) -> Column:
        return [value for part, length in zip(parts, lengths, strict=True) for value in part or [None] * length]

    def per_cell(values: Column) -> Column:
        return column([[value] * length for value, length in zip(values, lengths, strict=True)])

    labels = {name: per_cell([cell[name].label if name in cell else None for cell in cells]) for name in settings}
    columns = dict(labels)
    for name in dict.fromkeys(chain.from_iterable(results)):
        values = column([result.get(name) for result in results])
        if name not in labels or any(
            v is not None and v != label for v, label in zip(values, labels[name], strict=True)
        ):
            columns[_unused(name, columns)] = values
    if any(outcome.traceback for outcome in outcomes):
        columns[_unused("traceback", columns)] = per_cell([outcome.traceback for outcome in outcomes])
    # pandas would turn None into NaN, which `groupby` drops without a word.
    for name in settings:
        if any(name in cell and cell[name].label is None for cell in cells):
            columns[name] = ["None" if label is None else label for label in columns[name]]
    return pd.DataFrame(columns, index=range(sum(lengths)))


def _unused(name: str, taken: Mapping[str, object]) -> str:
    return _unused(f"result_{name}", taken) if name in taken else name


def _columns(result: Any) -> dict[str, Column]:
    if isinstance(result, Trace):
        result = result.metrics
    if isinstance(result, list) and result and all(isinstance(row, Mapping) for row in result):
        result = pd.DataFrame(result)
    if isinstance(result, pd.DataFrame):
        if any(result.index.names) or not pd.api.types.is_integer_dtype(result.index):
            result = result.reset_index(allow_duplicates=True)
        return _named([(name, values.tolist()) for name, values in result.items()])
    if result is None:
        raise DataError("The function returned None. Return a number, a dict, a DataFrame or a Trace.")
    if hasattr(result, "_asdict"):
        result = result._asdict()
    row = result if isinstance(result, Mapping | pd.Series) else {"value": result}
    return _named([(name, [value]) for name, value in row.items()])


def _named(columns: list[tuple[object, Column]]) -> dict[str, Column]:
    names = ["/".join(map(str, name)) if isinstance(name, tuple) else str(name) for name, _ in columns]
    if len(set(names)) < len(names):
        raise DataError(f"The result has two columns of one name: {names}.")
    return {name: values for name, (_, values) in zip(names, columns, strict=True)}


def _plain(value: object) -> object:
    if value is pd.NA or value is pd.NaT:
        return None
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if hasattr(value, "__array__") and not isinstance(value, pd.DataFrame):
        return np.asarray(value).tolist()
    raise DataError(
        f"A result holds numbers, text and lists, but this one holds a {type(value).__name__}. "
        "Return a Trace or a DataFrame on its own."
    )
