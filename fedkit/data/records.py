"""Tables that describe a run and not its examples: devices, jobs and metrics."""

import os
from collections.abc import Hashable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedkit._disk.files import StrPath
from fedkit.data.cells import MISSING, Cells
from fedkit.data.delimited import Reader
from fedkit.data.examples import Mask
from fedkit.data.names import find_column, plain
from fedkit.data.sheets import Sheet
from fedkit.errors import DataError


def read_sheet(table: pd.DataFrame | StrPath, name: str, expected: Sequence[str], ids: str = "client") -> Sheet:
    """Less its empty rows. The `expected` names mark a file's header, and its column of `ids` stays text."""
    if isinstance(table, str | os.PathLike):
        sheet = Reader(expected, [ids], header=True).read(Path(table).expanduser())
    elif hasattr(table, "columns"):
        sheet = Sheet(name, table)
    else:
        raise DataError(f"Expected {name} as a DataFrame or the path of a file, found {type(table).__name__}.")
    return sheet._replace(frame=sheet.frame.dropna(how="all"))


class Records:
    """Columns by name, whatever its case. What is wrong is refused with its row."""

    def __init__(self, table: pd.DataFrame | StrPath, name: str, needed: Sequence[str]) -> None:
        self.source, self.frame, self.notation, _ = read_sheet(table, name, needed)
        if named := [level for level in self.frame.index.names if level is not None and level not in self]:
            self.frame = self.frame.reset_index(named)
        for column in needed:
            self[column]
        if self.frame.empty:
            raise DataError(f"There are no rows in {self.source}.")

    def __contains__(self, name: Hashable) -> bool:
        return plain(name) in map(plain, self.frame.columns)

    def __getitem__(self, name: Hashable) -> pd.Series:
        return self.frame.iloc[:, find_column(name, list(self.frame.columns), self.source)]

    def clients(self) -> Cells:
        """Sorted. If all ids are whole numbers as Python writes them, they become those."""
        cells = Cells.of(self["client"], ("",))
        self.refuse(cells.codes < 0, "client", "a client's id")
        whole = [_whole(client) for client in cells.values]
        return (cells if None in whole else cells.renamed(whole)).sorted()

    def numbers(self, name: Hashable, *, gaps: bool = False) -> NDArray[np.float64]:
        """With NaN for an empty cell, if there may be `gaps`."""
        if (column := self[name]).dtype.kind in "iuf":
            numbers = column.to_numpy(float, na_value=np.nan)
        else:
            cells = Cells.of(column, MISSING)
            numbers = np.append(self.notation.numbers(cells.values), np.nan)[cells.codes]
            self.refuse(np.isnan(numbers) & (cells.codes >= 0), name, "a number like 1234.5")
        self.refuse(np.isnan(numbers) & (not gaps), name, "a number")
        return numbers

    def amounts(self, name: str, *, gaps: bool = False, whole: bool = False) -> NDArray[np.float64]:
        """Numbers that are finite and not negative."""
        numbers = self.numbers(name, gaps=gaps)
        wrong = (numbers < 0) | np.isinf(numbers) | (whole and numbers > np.floor(numbers))
        self.refuse(wrong, name, f"a {'whole' if whole else 'finite'} number of at least 0")
        return numbers

    def seconds(self, name: str, *, gaps: bool = False) -> NDArray[np.float64]:
        """Numbers as they are, and dates as Unix time."""
        column = self[name]
        if column.dtype.kind == "M" or Cells.of(column.dropna().head(1), MISSING).are_dates():
            dates = pd.to_datetime(column, format="ISO8601", utc=True, errors="coerce")
            self.refuse((dates.isna() & column.notna()).to_numpy(), name, "seconds, or a time like 2024-03-01 14:05:09")
            column = dates - pd.Timestamp(0, tz="UTC")
        if column.dtype.kind != "m":
            return self.amounts(name, gaps=gaps)
        self.refuse(column.isna().to_numpy() & (not gaps), name, "a time")
        return column.dt.total_seconds().to_numpy(float)

    def refuse(self, wrong: Mask, name: Hashable, wanted: str, advice: str = "") -> None:
        """Name the first of the `wrong` rows, if there is one."""
        if wrong.any():
            column, row = self[name], int(wrong.argmax())
            found = "an empty cell" if column.isna().iloc[row] else repr(column.iloc[[row]].tolist()[0])
            place = f"In row {column.index[row]} of {self.source}"
            raise DataError(f"{place}, {column.name!r} must be {wanted}, found {found}. {advice}".strip())


def _whole(client: object) -> int | None:
    text = str(client).removesuffix(".0") if isinstance(client, float) else str(client)
    return int(text) if text.isdecimal() and str(int(text)) == text else None
