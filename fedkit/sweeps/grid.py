"""From a grid to its cells."""

import inspect
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from itertools import islice, product
from typing import NamedTuple, TypeGuard

import numpy as np
import pandas as pd

from fedkit._fingerprint import fingerprint
from fedkit.errors import SettingError

MOST_CELLS = 100_000


class Choice(NamedTuple):
    """One value of a setting, and how the table shows it."""

    value: object
    label: object


type Cell = dict[str, Choice]
type Grid = Mapping[str, object] | Iterable[Mapping[str, object]]


def cells_of(grid: Grid) -> list[Cell]:
    """Every combination of a mapping's choices, the last varying fastest, or one cell for each mapping in a list."""
    if isinstance(grid, Mapping):
        axes = [_choices(name, given) for name, given in grid.items()]
        _check_size(math.prod(map(len, axes)) if axes else 0)
        return [dict(zip(grid, choices, strict=True)) for choices in product(*axes)]
    if isinstance(grid, pd.DataFrame):
        grid = grid.to_dict("records")
    listed = list(islice(grid, MOST_CELLS + 1)) if isinstance(grid, Iterable) else [grid]
    if len(rows := [row for row in listed if isinstance(row, Mapping)]) < len(listed):
        raise SettingError(
            f"Expected a grid such as {{'seed': range(3)}} or [{{'seed': 0}}, {{'seed': 1}}], found {grid!r:.200}."
        )
    _check_size(len(rows))
    label = _Labeller()
    return [{name: Choice(value, label(value)) for name, value in row.items()} for row in rows]


def check_call(function: Callable[..., object], cells: list[Cell]) -> None:
    """Refuse a misspelt or missing setting before anything runs."""
    if not callable(function) or inspect.iscoroutinefunction(function):
        raise SettingError(f"Expected an ordinary function to call for each cell, found {function!r:.200}.")
    signature = inspect.signature(function, follow_wrapped=False)
    for names in dict.fromkeys(map(tuple, cells)):
        try:
            signature.bind(**dict.fromkeys(names))
        except TypeError as error:
            raise SettingError(
                f"The function takes {signature}, and the grid gives it {list(names)}: {error}."
            ) from None


def _choices(name: str, given: object) -> list[Choice]:
    if isinstance(given, Mapping):
        choices = [Choice(value, label) for label, value in given.items()]
    else:
        values = list(islice(given, MOST_CELLS + 1)) if _is_several(given) else [given]
        if isinstance(given, set | frozenset):
            values.sort(key=repr)
        choices = list(map(Choice, values, map(_Labeller(), values), strict=False))
    if not choices:
        raise SettingError(f"The grid has no values for {name!r}.")
    return choices


def _is_several(given: object) -> TypeGuard[Iterable[object]]:
    """Text, a named tuple and a matrix are each one value."""
    if isinstance(given, str | bytes) or hasattr(given, "_fields"):
        return False
    return isinstance(given, Sequence | Set | Iterator | type({}.values())) or getattr(given, "ndim", 0) == 1


def _check_size(cells: int) -> None:
    if not 0 < cells <= MOST_CELLS:
        raise SettingError(f"A grid must have from 1 to {MOST_CELLS:,} cells, found {'more' if cells else 'none'}.")


class _Labeller:
    """Shows plain values as they are and others as text. Unequal values never share a label."""

    def __init__(self) -> None:
        self._labels: dict[int, str] = {}
        self._holders: dict[str, dict[object, int]] = {}

    def __call__(self, value: object) -> object:
        if isinstance(value, float | int | str | np.generic | None):
            return value
        if id(value) not in self._labels:
            text = getattr(value, "__name__", None) or repr(value)
            text = type(value).__name__ if " at 0x" in text else text
            identity: object = id(value)
            with suppress(SettingError):
                identity = fingerprint(value)
            holders = self._holders.setdefault(text, {})
            number = holders.setdefault(identity, len(holders) + 1)
            self._labels[id(value)] = text if number == 1 else f"{text} #{number}"
        return self._labels[id(value)]
