"""One text file as a DataFrame. pandas parses it; the first rows tell where the table begins and how it is written."""

import csv
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice, zip_longest
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np
import pandas as pd

from fedkit.data.cells import MISSING, Notation
from fedkit.data.names import find_column, plain
from fedkit.data.sheets import Sheet
from fedkit.errors import DataError, SettingError, check_choice

_CHUNK_CHARACTERS = 250_000
_SAMPLE_LINES = 300
_QUOTING_SAMPLE_CHARACTERS = 20_000
_SEPARATORS = ("\t", ";", "|", ",")
_QUOTED_OTHERWISE = re.compile(r"""(?<!\w)'|\\["',;|\t]""")
_NUMBER = re.compile(r"[-+−]?[.,]?\d[\d.,]*(e[-+]?\d+)?|true|false", re.IGNORECASE)
_DECIMAL = re.compile(r"[-+−]?\d*([.,])\d+([eE][-+]?\d+)?")
_PERHAPS_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")

type Rows = list[list[str]]


class _Dialect(NamedTuple):
    delimiter: str
    quotechar: str = '"'
    escapechar: str | None = None

    def rows(self, lines: Iterable[str], strict: bool = False) -> Iterator[list[str]]:
        if self.delimiter == " ":
            lines = (line.replace("\t", " ").strip() for line in lines)
        return csv.reader(lines, skipinitialspace=True, strict=strict, **self._asdict())

    def agreeing_rows(self, lines: Iterable[str], strict: bool = False) -> int:
        """How many rows have the commonest number of cells."""
        widths = Counter(len(row) for row in self.rows(lines, strict) if len(row) > 1)
        return max(widths.values(), default=0)


@dataclass(frozen=True)
class Reader:
    """Reads every table that comes as a file. The fields after the first two are arguments of `read_csv`."""

    expected: Sequence[Hashable]
    """Names that mark a row as the header."""
    as_written: Sequence[Hashable]
    """Columns that stay text, so that 007 is not 7."""
    header: bool | None = None
    names: Sequence[Hashable] | None = None
    separator: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    encoding: str = "utf-8-sig"

    def __post_init__(self) -> None:
        if self.decimal is not None:
            check_choice("decimal", self.decimal, (".", ","))
        for name, mark in ("separator", self.separator), ("thousands", self.thousands):
            if mark is not None and not (isinstance(mark, str) and len(mark) == 1):
                raise SettingError(f"{name} must be one character, found {mark!r}.")
        if self.thousands and self.thousands == self.decimal:
            raise SettingError(f"{self.decimal!r} cannot be both the decimal mark and the thousands mark.")

    def read(self, path: Path) -> Sheet:
        try:
            with path.open(encoding=self.encoding) as file:
                return self._read(file, str(path))
        except UnicodeError as error:
            raise DataError(
                f"{path} is not {self.encoding.removesuffix('-sig')} text. Save it as 'CSV UTF-8', or give read_csv "
                "its encoding, such as encoding='cp1252' (Windows) or encoding='utf-16' (Excel's 'Unicode Text')."
            ) from error
        except (OSError, csv.Error, pd.errors.ParserError) as error:
            raise DataError(f"{path} cannot be read as a table: {str(error).strip()}") from error

    def _read(self, file: TextIO, source: str) -> Sheet:
        lines = list(islice(file, _SAMPLE_LINES))
        dialect = _dialect(lines, self.separator or _separator(lines))
        sample = [[cell.strip() for cell in row] for row in dialect.rows(lines)]
        if not any(map(any, sample)):
            raise DataError(f"{source} is empty.")
        if self.header is False or self.names is not None:
            top, names = self._without_header(sample, source)
            start = top
        else:
            top, names = self._header(sample, source)
            start = top + 1
        if not any(map(any, body := sample[start:])):
            raise DataError(f"{source} has no rows below its header.")
        as_written = set()
        for name in self.as_written:
            with suppress(DataError):  # Whoever needs the column will miss it.
                as_written.add(find_column(name, names, source))
        columns = dict(enumerate(zip_longest(map(str, names), *body, fillvalue="")))
        judged = {position: cells[1:] for position, cells in columns.items() if position not in as_written}
        notation = Notation(self.decimal or self._decimal(judged.values(), dialect, source), self.thousands)

        # Among words, NA may be one too, so it is left for later.
        gaps = {position: MISSING for position, cells in judged.items() if any(map(_NUMBER.fullmatch, cells))}
        parse = partial(
            pd.read_csv, source, encoding=self.encoding, compression=None, skiprows=start, skip_blank_lines=False,
            sep=r"\s+" if dialect.delimiter == " " else dialect.delimiter, skipinitialspace=True,
            quotechar=dialect.quotechar, escapechar=dialect.escapechar, header=None, names=list(columns),
            decimal=notation.decimal, thousands=notation.thousands, dtype=dict.fromkeys(as_written, object),
            keep_default_na=False, na_values=dict.fromkeys(columns, ("",)) | gaps,
        )  # fmt: skip
        check_rows = partial(_check_widths, file, start, dialect, len(names), source)
        try:
            frame = _parsed(parse, in_pieces="\n" not in "".join(map("".join, sample[:start])))
        except pd.errors.ParserError:
            check_rows()
            raise
        for position in as_written:  # Twice as quick as `astype("category")`.
            frame[position] = pd.Categorical.from_codes(*pd.factorize(frame[position]))
        frame.index += start + 1

        # pandas pads a short row and says nothing, though its cells may have slipped into other columns.
        overflows = frame.iloc[:, len(names) :].notna().any(axis=None)
        padded = frame[len(names) - 1].hasnans and not _all_full(file, start, dialect, len(columns))
        notes = check_rows() if overflows or padded else []
        skipped = [(number, "above the table") for number, row in enumerate(sample[:top], 1) if any(row)]
        skipped += [(number, "a note, not a row of the table") for number in notes]
        frame = frame.drop(index=notes) if notes else frame  # Even dropping nothing would copy it.
        return Sheet(source, frame.iloc[:, : len(names)].set_axis(names, axis=1), notation, skipped)

    def _without_header(self, sample: Rows, source: str) -> tuple[int, list[Hashable]]:
        """The position of the first row, and the columns' names."""
        filled = [sum(map(bool, row)) for row in sample]
        top = next(position for position, cells in enumerate(filled) if cells > 1 or cells == max(filled))
        width = Counter(len(row) for row in sample if len(row) > 1 or row is sample[top]).most_common(1)[0][0]
        if self.names is not None and len(self.names) not in (max(filled), width):
            raise DataError(f"There are {len(self.names)} names, but {source} has {width} columns.")
        return top, list(range(width) if self.names is None else self.names)

    def _header(self, sample: Rows, source: str) -> tuple[int, list[Hashable]]:
        """Its position and names. Of the rows that are too wide for a title, it has most of the expected names."""
        filled = [sum(map(bool, row)) for row in sample]
        expected, half = {plain(name) for name in self.expected if isinstance(name, str)}, max(filled) / 2
        top, most = next(position for position, cells in enumerate(filled) if cells > half), 0
        for position, row in enumerate(sample):
            if most == len(expected):
                break
            if filled[position] > half and (found := len(expected.intersection(map(plain, row)))) > most:
                top, most = position, found
        if self.header is None and not most and _is_like_the_rest(sample[top], sample[top + 1 :]):
            raise DataError(
                f"{source} seems to have no header: row {top + 1} begins {', '.join(sample[top][:5])}. Pass "
                "names=[...], or header=False and columns by position, as in label=-1. If it is one, pass header=True."
            )
        last = max(position for position, cell in enumerate(sample[top]) if cell)
        return top, list(sample[top][: last + 1])

    def _decimal(self, columns: Iterable[Iterable[str]], dialect: _Dialect, source: str) -> str:
        if self.thousands in (".", ","):
            return "," if self.thousands == "." else "."
        numbers = [match for cells in columns for match in map(_DECIMAL.fullmatch, cells) if match]
        if certain := Counter(match[1] for match in numbers if not _PERHAPS_THOUSANDS.fullmatch(match[0])):
            return certain.most_common(1)[0][0]
        for match in numbers:
            if match[1] == "," or dialect.delimiter == ";":
                raise DataError(
                    f"In {source}, {match[0]} could have a decimal mark or a thousands mark. Write it so that it "
                    f"cannot, or give read_csv decimal={match[1]!r} or thousands={match[1]!r}."
                )
        return "."


def _separator(lines: list[str]) -> str:
    """The one that gives most rows the same number of cells. The comma is last, since it may be a decimal mark.

    CleverCSV prefers whichever gives more cells, and so would split `id,tags` and `1,a|b|c` at the bars.
    """
    agreeing = {separator: _Dialect(separator).agreeing_rows(lines) for separator in _SEPARATORS}
    best = max(agreeing, key=agreeing.__getitem__)
    return " " if agreeing[best] < sum(map(bool, map(str.strip, lines))) / 10 else best


def _dialect(lines: list[str], separator: str) -> _Dialect:
    """CleverCSV tells how text is quoted. It takes longer than parsing a file, so it is asked only in doubt."""
    text = "".join(lines)[:_QUOTING_SAMPLE_CHARACTERS]
    if not _QUOTED_OTHERWISE.search(text):
        return _Dialect(separator)
    import clevercsv

    found = clevercsv.Detector().detect(text, delimiters=[separator]) or _Dialect(separator)
    literal = _Dialect(separator, "'" if found.quotechar == "'" else '"')
    escaped = literal._replace(escapechar="\\" if found.escapechar == "\\" else None)
    with suppress(csv.Error):  # A backslash is text, as in a path or a formula, unless the table needs an escape.
        if literal.agreeing_rows(lines, strict=True) >= escaped.agreeing_rows(lines):
            return literal
    return escaped


def _is_like_the_rest(first: list[str], rest: Rows) -> bool:
    """A number, or a word that recurs below, speaks for a record. A word above numbers speaks for a header."""
    votes = 0
    for cell, *below in zip_longest(first, *(row for row in rest if row != first), fillvalue=""):
        if cell not in MISSING:
            numbers = [bool(_NUMBER.fullmatch(other)) for other in below if other not in MISSING]
            votes += 1 if _NUMBER.fullmatch(cell) or cell in below else -(sum(numbers) > len(numbers) / 2)
    return votes > 0


def _parsed(parse: partial[pd.DataFrame], in_pieces: bool) -> pd.DataFrame:
    """pandas parses pieces of a file on all cores. They are held to the first rows' types, or they might disagree."""
    head = parse(nrows=2 * _SAMPLE_LINES, low_memory=False)
    if len(head) < 2 * _SAMPLE_LINES:
        return head
    if in_pieces:
        types = {position: _lasting_type(head[position]) for position in head} | parse.keywords["dtype"]
        with suppress(ValueError, TypeError):
            return parse(dtype=types)
    return parse(low_memory=False)


def _lasting_type(head: pd.Series) -> str:
    if pd.api.types.infer_dtype(head) == "boolean":
        return "boolean"
    return "float64" if head.dtype.kind in "iuf" else "category" if head.nunique() < len(head) / 2 else "object"


def _rows_from(file: TextIO, start: int, dialect: _Dialect) -> Iterator[list[str]]:
    file.seek(0)
    rows = dialect.rows(file)
    list(islice(rows, start))
    return rows


def _all_full(file: TextIO, start: int, dialect: _Dialect, width: int) -> bool:
    """A quick count of separators, which spares most files the check of each row."""
    if dialect.delimiter not in _SEPARATORS or dialect != _Dialect(dialect.delimiter):
        return False
    _rows_from(file, start, dialect)
    while text := file.read(_CHUNK_CHARACTERS) + file.readline():
        chunk = np.frombuffer(f"{text}\n".encode(), np.uint8)
        if '"' in text:
            chunk = chunk[~np.logical_xor.accumulate(chunk == ord('"'))]
        ends = chunk == ord("\n")
        if np.count_nonzero(chunk == ord(dialect.delimiter)) != np.count_nonzero(ends[1:] > ends[:-1]) * (width - 1):
            return False
    return True


def _check_widths(file: TextIO, start: int, dialect: _Dialect, width: int, source: str) -> list[int]:
    """Refuse rows with too few or too many cells. Returns the numbers of those that are one piece of text."""
    notes = []
    for number, row in enumerate(_rows_from(file, start, dialect), start + 1):
        if len(row) == width or not any(map(str.strip, row)):
            continue
        if len(row) == 1:
            notes.append(number)
        elif len(row) < width or any(map(str.strip, row[width:])):
            raise DataError(
                f"Row {number} of {source} has {len(row)} cells, and the table has {width} named columns. Give "
                f"every column a name and every row all its cells, and quote text that holds {dialect.delimiter!r}."
            )
    return notes
