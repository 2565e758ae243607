"""The cells of one column, as numbers or as text. Text is examined once for each distinct value."""

import re
import unicodedata
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Number, Real
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedkit.data.examples import Indices, Mask
from fedkit.data.names import plain
from fedkit.errors import DataError

MISSING = ("", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null")
# Also "$1,200", "(5)", "45%" and "12 kg", which must not pass for categories.
_LIKE_A_NUMBER = re.compile(
    r"[-+−(<>~'=\"]*[$€£¥]?\s?[-+−]?[.,]?\d[\d.,'’\s]*(e[-+]?\d+)?[-)\"]?(\s?[%$€£¥]|\s[^\d\s]+)?"
)
_WITH_A_UNIT = re.compile(r"([-+−]?\d[\d.,]*)(?!st$|nd$|rd$|th$)[^\d\s.,][^\d\s]*((?<=m)[23])?")
_LEVEL = re.compile(r"[\w<>≤≥].*")
_MOST_NUMBERS_IN_CODES = 4
_MOST_LEVELS = 12
_MONTH = (
    "jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?|(nov|dec)(ember)?"
)
_DATE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d{4}|\d\d)|\d\d?\.?[- ][^\W\d]{3,}\.?[- ]\d{4})([T\s].*)?"
    rf"|(?=.*\d)([a-z]+,? )?[\d\W]*(st |nd |rd |th )?({_MONTH})[\d\W]+((st|nd|rd|th)[\d\W]*)?([ap]m)?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Notation:
    """How a file writes its numbers."""

    decimal: str = "."
    thousands: str | None = None

    def numbers(self, values: Sequence[object]) -> NDArray[np.float64]:
        """Each value as a number, or NaN where it is none."""
        marks = {".": "!", "−": "-", self.decimal: "."} | ({self.thousands: ""} if self.thousands else {})
        table = str.maketrans(marks)
        cells = [v.translate(table) if isinstance(v, str) else v if isinstance(v, Number) else None for v in values]
        return pd.to_numeric(pd.Series(cells, dtype=object), errors="coerce").to_numpy(float)


@dataclass(frozen=True)
class Cells:
    """A column's distinct `values` and each row's position among them, which is -1 where it is missing."""

    codes: Indices
    values: list[Hashable]

    @classmethod
    def of(cls, column: pd.Series, missing: Sequence[object]) -> Self:
        """Spaces around text do not count, nor does the way that an accent is stored."""
        try:
            codes, values = pd.factorize(column)
        except TypeError as error:
            raise DataError(f"A cell holds more than one value: make a column of each ({error}).") from error
        stripped = (unicodedata.normalize("NFC", v).strip() if isinstance(v, str) else v for v in values.tolist())
        return cls(codes, values).renamed([None if value in missing else value for value in stripped])

    @cached_property
    def counts(self) -> Indices:
        """How many rows hold each value."""
        return np.bincount(self.codes + 1, minlength=len(self.values) + 1)[1:]

    def where(self, holds: Callable[[object], bool]) -> Mask:
        """Which rows have a value for which this `holds`."""
        return np.array([*map(holds, self.values), False])[self.codes]

    def renamed(self, names: Sequence[object]) -> Self:
        """With a new name for each value. Equal names merge, and None means missing."""
        merged, values = pd.factorize(np.fromiter(names, object, len(names)))
        return replace(self, codes=np.append(merged, -1)[self.codes], values=values.tolist())

    def sorted(self) -> Self:
        """With numbers in order, then text."""
        order = sorted(range(len(self.values)), key=lambda i: _sort_key(self.values[i]))
        return replace(self, codes=np.append(np.argsort(order), -1)[self.codes], values=[self.values[i] for i in order])

    def respellings(self) -> dict[Hashable, Hashable]:
        """Maps "YES" and "yes." to "yes", if that is the commonest of them."""
        commonest: dict[str, Hashable] = {}
        values = (self.values[i] for i in np.argsort(-self.counts, kind="stable"))
        usual = {value: commonest.setdefault(plain(value).rstrip("."), value) for value in values}
        return {value: spelling for value, spelling in usual.items() if value != spelling}

    def are_dates(self) -> bool:
        return bool(self.values) and all(_DATE.fullmatch(str(value)) for value in self.values[:100])

    def numbers(self, notation: Notation, place: Callable[[int], str], remedy: str) -> NDArray[np.float64] | None:
        """Each row's number, or None for a column of text. Numbers mixed with a little text are refused."""
        numbers = notation.numbers(self.values)
        unread = np.flatnonzero(np.isnan(numbers))
        if not unread.size:
            return np.append(numbers, np.nan)[self.codes]
        if self._is_text(unread):
            return None
        value = self.values[unread[0]]
        raise DataError(
            f"{place(int(np.argmax(self.codes == unread[0])))} holds {value!r} in a column of numbers. Correct it, or "
            f"pass missing=[{value!r}] if it marks a missing value, decimal= and thousands= if it is a number in "
            f"another notation, or {remedy}."
        )

    def _is_text(self, unread: Indices) -> bool:
        """Whether the `unread` values, which are not plain numbers, are what the column is meant to hold."""
        texts, rows = [str(self.values[i]) for i in unread], self.counts.sum()
        few_levels = len(unread) < len(self.values) <= min(_MOST_LEVELS, rows / 3)  # As in 1, 2, many.
        if few_levels and self.counts[unread].sum() >= rows / 10 and all(map(_LEVEL.fullmatch, texts)):
            return True
        # 3G and 4G are codes, but many different numbers before letters are amounts.
        units = list(map(_WITH_A_UNIT.fullmatch, texts))
        amounts = len({match[1] for match in units if match}) > _MOST_NUMBERS_IN_CODES
        numeric = np.ones(len(self.values), bool)
        numeric[unread] = [
            bool(_LIKE_A_NUMBER.fullmatch(text) or (amounts and unit)) for text, unit in zip(texts, units, strict=True)
        ]
        return bool(numeric.mean() < 0.5 and self.counts[numeric].sum() < rows / 2)


def _sort_key(value: object) -> tuple[bool, Real | str]:
    return (False, value) if isinstance(value, Real) else (True, str(value))
