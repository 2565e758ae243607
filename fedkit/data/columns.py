"""Turn a table's columns into features and labels. Whatever is learned comes from training rows alone."""

import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedkit._runtime import machine
from fedkit.data.cells import Cells, Notation
from fedkit.data.examples import Indices, Mask
from fedkit.data.federated import ColumnNote
from fedkit.data.names import plain
from fedkit.errors import DataError

type Relabel = Callable[[Any], Hashable]
"""From a label as it is written to the one that is learned."""

_MOST_CATEGORIES = 200
_MOST_NUMBERS_AS_CLASSES = 20
_FEWEST_ROWS_TO_JUDGE = 20
_UNNAMED = re.compile(r"(unnamed: \d+(\.\d+)?)?")
ID_NAME = re.compile(r"(?i:(.*[ _.-])?id|idx|index|level_0|row[ _]?(id|no|number))|.*[a-z]I[dD]")


class Features(NamedTuple):
    """What one column adds to `x`: a row of `values` for each of `names`."""

    note: ColumnNote
    names: Sequence[str] = ()
    values: Sequence[np.ndarray] = ()


class Labels(NamedTuple):
    """What one column gives as `y`. It is `renumbered` if whole numbers became other ones unasked."""

    y: NDArray[np.int32 | np.float32]
    classes: tuple[Hashable, ...] | None
    renumbered: bool
    note: ColumnNote


@dataclass(frozen=True)
class Column:
    """One column of the rows that are used."""

    name: str
    series: pd.Series
    missing: Sequence[object]
    """The user's own marks for a missing value."""
    usual_missing: Sequence[str]
    notation: Notation
    place: Callable[[int], str]
    """Names a row, given its position, in a message."""
    sheets: Indices
    """The file that each row came from."""

    @cached_property
    def cells(self) -> Cells:
        return Cells.of(self.series, (*self.usual_missing, *self.missing, *map(str, self.missing)))

    def gaps(self) -> Mask:
        if self.series.dtype.kind in "iuf":
            return np.asarray(self.series.isna() | self.series.isin(self.notation.numbers(self.missing)))
        return self.cells.codes < 0

    def is_whole(self) -> bool:
        return self.series.dtype.kind in "iuf" and not (self.series % 1 > 0).any()

    def marks_like_values(self) -> list[str]:
        """The usual marks of a gap that are written as all the column's values are: NA beside EU and APAC."""
        cases = {str.isupper: ("NA", "NULL"), str.islower: ("nan", "null")}
        values = list(map(str, self.cells.values))
        marks = [mark for is_so, marks in cases.items() if values and all(map(is_so, values)) for mark in marks]
        present = Cells.of(self.series, self.missing).values if marks and self.cells.codes.min() < 0 else []
        return [mark for mark in marks if mark in present]

    def numbers(self, remedy: str) -> NDArray[np.float64] | None:
        """The column's numbers with NaN for missing ones, or None if it holds text."""
        numbers: NDArray[np.float64] | None
        if self.series.dtype.kind in "biuf":
            numbers = self.series.to_numpy(float, na_value=np.nan)
        elif (numbers := self.cells.numbers(self.notation, self._place, remedy)) is None:
            return None
        if self.missing:
            numbers = np.where(np.isin(numbers, self.notation.numbers(self.missing)), np.nan, numbers)
        if (infinite := np.isinf(numbers)).any():
            raise DataError(f"{self._place(int(infinite.argmax()))} is infinite: correct it, or pass missing=['inf'].")
        return numbers

    def _place(self, row: int) -> str:
        return f"Column {self.name!r} in {self.place(row)}"


def encode_label(column: Column, regression: bool | None, relabel: Relabel | None, *, alone: bool) -> Labels:
    """No label may be missing. Unless the column is predicted `alone`, its numbers are amounts by default."""
    as_written = regression is False or (relabel is not None and not regression)
    numbers, merged = None if as_written and _has_text(column) else _label_numbers(column), ""
    cells = column.cells if numbers is None else Cells.of(pd.Series(numbers), ())
    cells = cells.renamed([int(v) if isinstance(v, float) and v.is_integer() else v for v in cells.values])
    if numbers is None and not as_written:
        cells, merged = _one_spelling(column.name, cells, "regression=False")
    if relabel is not None:
        cells = cells.renamed([relabel(value) for value in cells.values])
        if (lost := cells.codes < 0).any():
            raise DataError(f"relabel gave nothing for the label in {column.place(int(lost.argmax()))}.")
    cells = cells.sorted()
    values = cells.values
    numeric = all(isinstance(value, int | float) for value in values)
    renumbered = False
    if regression is None:
        from_zero = values == list(range(len(values)))
        few = len(values) <= _MOST_NUMBERS_AS_CLASSES and all(isinstance(value, int) for value in values)
        regression = numeric and not (alone and (few or from_zero))
        renumbered = numeric and not from_zero
    if not regression:
        listed = _listed([f"{value} → {number}" for number, value in enumerate(values[:9])])
        note = ColumnNote(column.name, "label", f"{len(values):,} classes: {listed}{merged}")
        return Labels(cells.codes.astype(np.int32), tuple(values), renumbered, note)
    if not numeric:
        raise DataError(f"Regression needs numbers, and column {column.name!r} holds {values[-1]!r}.")
    exact = np.array(values, float)
    rounded = exact.astype(np.float32)
    if (rounded[1:] == rounded[:-1]).any() and not np.abs(rounded - exact).max() < 1e-4 * np.ptp(exact):
        raise DataError(
            f"The labels in column {column.name!r} are too large beside their differences for a model's float32, which "
            f"would merge them. Shift them: regression=True, relabel=lambda y: y - {values[0]}."
        )
    return Labels(rounded[cells.codes], None, False, ColumnNote(column.name, "label", "numbers to predict, not scaled"))


def encode_feature(column: Column, train: Mask, owners: Cells, *, categorical: bool, asked: bool) -> Features:
    """A column that was not `asked` for by name is left out if it identifies rows and does not describe them."""
    name, dtype = column.name.strip(), column.series.dtype
    if categorical or (isinstance(dtype, pd.CategoricalDtype) and dtype.categories.dtype.kind in "iuf"):
        return _one_hot(column.name, column.cells, train)
    if _UNNAMED.fullmatch(plain(name)) and not asked:
        return _left_out(column, "it has no name: an index")
    if dtype.kind in "mM" or (dtype.kind == "O" and column.cells.are_dates()):
        if asked:
            raise DataError(f"Column {column.name!r} holds dates: make numbers of them, or list it in categorical.")
        return _left_out(column, "dates: make numbers of them to use them")
    if not asked and dtype.kind == "O" and ID_NAME.fullmatch(name) and _nearly_all_differ(column.cells):
        return _left_out(column, "an index or identifier")
    numbers = column.numbers(f"categorical=[{column.name!r}] or drop=[{column.name!r}]")
    if numbers is None:
        cells = column.cells
        if not asked and _nearly_all_differ(cells) and cells.counts.sum() >= _FEWEST_ROWS_TO_JUDGE:
            return _left_out(column, "nearly every row differs: an identifier or free text")
        if (distinct := len(cells.values)) > _MOST_CATEGORIES:
            raise DataError(
                f"Column {column.name!r} has {distinct:,} different texts, such as {cells.values[0]!r}. Pass "
                f"drop=[{column.name!r}], or categorical=[{column.name!r}] to make a feature of each."
            )
        cells, merged = _one_spelling(column.name, cells, f"categorical=[{column.name!r}]")
        return _one_hot(column.name, cells, train, merged)
    if not asked and (_counts_rows(column, numbers) or (ID_NAME.fullmatch(name) and not (numbers % 1 > 0).any())):
        return _left_out(column, "an index or identifier")
    if not (train & ~np.isnan(numbers)).any():
        return _left_out(column, "no training row has a value")
    return _standardised(column.name, numbers, train, _zero_warning(numbers, owners))


def _label_numbers(column: Column) -> NDArray[np.float64] | None:
    is_boolean = column.series.dtype.kind in "bO" and pd.api.types.infer_dtype(column.series) == "boolean"
    return None if is_boolean else column.numbers("regression=False if every value is a class")


def _has_text(column: Column) -> bool:
    return column.series.dtype.kind == "O" and bool(np.isnan(column.notation.numbers(column.cells.values)).any())


def _nearly_all_differ(cells: Cells) -> bool:
    return bool(len(cells.values) > 0.9 * cells.counts.sum())


def _counts_rows(column: Column, numbers: NDArray[np.float64]) -> bool:
    """Whether this is the first column and counts 0, 1, 2 or 1, 2, 3 in each file, perhaps with a few gaps."""
    if column.series.name != 0 or len(numbers) < _FEWEST_ROWS_TO_JUDGE or numbers[0] not in (0, 1):
        return False
    steps = np.diff(numbers)[np.diff(column.sheets) == 0]
    return bool((steps > 0).all() and np.count_nonzero(steps == 1) > 0.9 * len(steps))


def _zero_warning(numbers: NDArray[np.float64], owners: Cells) -> str:
    """A site that does not take a measurement often records 0."""
    zero = numbers == 0
    if not 0 < np.count_nonzero(zero) < len(zero) / 2 or numbers.max() <= 1:
        return ""
    sizes, zeros = owners.counts, Cells(owners.codes[zero], owners.values).counts
    found = np.flatnonzero((zeros == sizes) & (sizes >= _FEWEST_ROWS_TO_JUDGE))
    clients = _listed([repr(owners.values[client]) for client in found[:9]])
    return f"; always 0 for {clients}: if that means unknown, see `missing`" if found.size else ""


def _one_spelling(name: str, cells: Cells, remedy: str) -> tuple[Cells, str]:
    """Merge words that differ only in case or a full stop, and say so. Short codes may differ on purpose."""
    respelt = cells.respellings()
    for value, usual in respelt.items():
        if len(plain(usual)) <= 2 and plain(usual) != "no":
            raise DataError(
                f"Column {name!r} holds both {usual!r} and {value!r}. "
                f"Spell them alike, or pass {remedy} if they differ."
            )
    merged = _listed([f"{value!r} as {usual!r}" for value, usual in respelt.items()])
    return cells.renamed([respelt.get(value, value) for value in cells.values]), f"; read {merged}" if merged else ""


def _standardised(name: str, numbers: NDArray[np.float64], train: Mask, remark: str) -> Features:
    gaps, fill, treatment = np.isnan(numbers), np.nan, ""
    if missing := int(gaps.sum()):
        fill = float(np.median(numbers[train & ~gaps]))
        numbers = np.where(gaps, fill, numbers)
        treatment = f"{missing:,} missing filled with {fill:.4g}; "
    known = numbers.compress(train)
    mean, scale = float(known.mean()), float(known.std()) if known.min() < known.max() else 1.0
    treatment += f"standardised (mean {mean:.4g}, scale {scale:.4g}){remark}"
    note = ColumnNote(name, "number", treatment, missing, fill, mean, scale)
    return Features(note, [name], [((numbers - mean) / scale).astype(np.float32)])


def _one_hot(name: str, cells: Cells, train: Mask, remark: str = "") -> Features:
    cells = cells.sorted()
    seen = np.flatnonzero(np.bincount(cells.codes[train] + 1)) - 1
    if 4 * len(seen) * len(train) > machine.memory_limit() / 4:
        raise DataError(f"One feature for each of the {len(seen):,} values of {name!r} would not fit in memory.")
    values = [str(cells.values[code]) if code >= 0 else "(missing)" for code in seen]
    treatment = f"one feature for each of {_listed(values)}{remark}"
    if unseen := np.count_nonzero(~np.isin(cells.codes[~train], seen)):
        treatment += f"; all 0 in {unseen:,} test rows with other values"
    note = ColumnNote(name, "category", treatment, int(np.count_nonzero(cells.codes < 0)))
    return Features(note, [f"{name}={value}" for value in values], [cells.codes == code for code in seen])


def _left_out(column: Column, reason: str) -> Features:
    return Features(ColumnNote(column.name, "left out", reason))


def _listed(items: Sequence[str]) -> str:
    return ", ".join(items[:8]) + (" and more" if len(items) > 8 else "")
