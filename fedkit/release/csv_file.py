"""Append releases to a CSV file."""

import io
import logging
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import StrEnum
from functools import partial
from heapq import merge
from operator import itemgetter
from pathlib import Path

import numpy as np

from fedkit._disk.files import StrPath, new_file, patiently, writing_to
from fedkit._disk.files import file_path as as_file
from fedkit.errors import ReleaseError, SettingError, check_choice
from fedkit.release.csv_table import Row, Table, line, row_line
from fedkit.release.files import NO_KEY, RowReleaseManager

_FORMULA_STARTS = tuple("=+-@＝＋－＠")
_warn = logging.getLogger("fedkit.release").warning


def spreadsheet_cell(value: object) -> str:
    """A value as the text of a CSV cell. Text that a spreadsheet would run as a formula gains an apostrophe.

    >>> spreadsheet_cell("=1+1"), spreadsheet_cell(-2.5), spreadsheet_cell(None), spreadsheet_cell(np.eye(2))
    ("'=1+1", '-2.5', '', '[[1.0, 0.0], [0.0, 1.0]]')
    """
    if isinstance(value, (float, int, np.number)):
        return str(value)
    if isinstance(value, np.ndarray):
        value = value.tolist()
    text = "" if value is None else value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
    return f"'{text}" if text.startswith(("\t", "\r")) or text.lstrip().startswith(_FORMULA_STARTS) else text


class CSVSaveMode(StrEnum):
    """`APPEND` adds a row in constant time, and `WRITE` replaces the whole file. The content is the same."""

    APPEND = "append"
    WRITE = "write"


class CSVFileReleaseManager(RowReleaseManager[str]):
    """Writes one row for each key: the key, then a column for each flat name, in order of first appearance.

    While a spreadsheet holds the file, the whole table is kept in `<name>.pending`, which then takes its place.
    If the file has been edited by then, its content is appended to `<name>.older`. A last line with no line end
    counts as torn, and moves to `<name>.torn`. Arrays are written as lists, and None leaves a cell blank.

    Args:
        path: The file. Keys must continue any run that it already holds.
        save_mode: A `CSVSaveMode`, or its value.
        key_fieldname: The first column's name. A metric of that name is written as "value/<name>".
        file_path: TFF's name for `path`.
    """

    def __init__(
        self,
        path: StrPath | None = None,
        save_mode: str = CSVSaveMode.APPEND,
        key_fieldname: str = "key",
        *,
        file_path: StrPath | None = None,
    ) -> None:
        if len(given := [name for name in (path, file_path) if name is not None]) != 1:
            raise SettingError("Name the file once, as path or as file_path.")
        super().__init__(path := as_file(given[0]), file=path)
        check_choice("save_mode", save_mode, [mode.value for mode in CSVSaveMode])
        self._save_mode = save_mode
        if not isinstance(key_fieldname, str) or not key_fieldname:
            raise SettingError(f"key_fieldname must be a column name, found {key_fieldname!r}.")
        self._key_column = spreadsheet_cell(key_fieldname.strip())
        self._pending = self._beside("pending")
        self._columns: list[str] = []

    async def flush(self) -> None:
        await super().flush()
        if self._file == self._pending and self._stamp() == self._seen:
            with writing_to(self.path, ReleaseError):
                self._hand_back()
            self._seen = self._stamp()

    def rows(self) -> Iterator[tuple[int, Row]]:
        return iter(self._open())

    def copy_after(self, key: int, suffix: str) -> None:
        """Append the rows after `key`, under a header, to the file `<name>.<suffix>`."""
        table = self._open()
        if lines := [row_line(held, row, table.columns) for held, row in table if held > key]:
            self._set_aside(suffix, b"".join([line([self._key_column, *table.columns]), *lines]))

    @property
    def _held_at(self) -> Path:
        return self._file

    def _cells(self, name: str, leaf: object) -> Row:
        column, cell = spreadsheet_cell(name.strip()), spreadsheet_cell(leaf)
        return {f"value/{column}" if column == self._key_column else column: cell} if cell else {}

    def _append(self, key: int, row: Row, earlier: Row) -> bool:
        if self._save_mode == CSVSaveMode.WRITE or not row.keys() <= set(self._columns):
            return False
        self._hand_back()
        try:
            with self._file.open("r+b") as file:
                # A row only ever grows, so one write covers its earlier form.
                file.seek(-len(row_line(key, earlier, self._columns)) if key == self._last_key else 0, io.SEEK_END)
                file.write(row_line(key, row, self._columns))
        except PermissionError:
            return False
        return True

    def _sync(self) -> None:
        if _is_held(self._file):
            self._rewrite(self._last_key, {})
            self._seen = self._stamp()
        else:
            super()._sync()

    def _keep_up_to(self, key: int) -> None:
        if not (self.path.exists() or self._pending.exists()):
            return
        if key == NO_KEY:
            self._read()  # Refuses a file that is not ours.
            with suppress(PermissionError):
                self.path.unlink(missing_ok=True)
                self._pending.unlink(missing_ok=True)
                return
        self._rewrite(key, {})

    def _rewrite(self, last_key: int, changed: Mapping[int, Row]) -> None:
        table = self._open()

        def rows() -> Iterator[tuple[int, Row]]:
            kept = ((key, row) for key, row in table if key <= last_key and key not in changed)
            return merge(kept, changed.items(), key=itemgetter(0))

        used = dict.fromkeys(name for _, row in rows() for name in row)
        columns = [name for name in dict.fromkeys([*table.columns, *used]) if name in used]
        if table.torn:  # It looks just like a whole row whose line end an editor removed, so it is kept.
            self._set_aside("torn", table.torn.encode(errors="surrogateescape") + b"\n")
            _warn("Moved an unfinished last line to %s", self._beside("torn"))
        was_pending = self._file == self._pending
        with new_file(self._pending, f".{self.path.name}.draft") as file:
            file.write(line([self._key_column, *columns]))
            file.writelines(row_line(key, row, columns) for key, row in rows())
        self._file, self._columns = self._pending, columns
        if not self._hand_back(is_new=not was_pending) and not was_pending:
            _warn("%s is open in another program. Until it is closed, its rows go to %s", self.path, self._file.name)

    def _hand_back(self, is_new: bool = False) -> bool:
        """Put the pending table in the file's place, if no other program holds that."""
        if self._file == self.path or _is_held(self.path):
            return False
        edited = self.path.read_bytes() if not is_new and self._has_other_rows() else b""
        try:
            with suppress(FileNotFoundError):
                shutil.copymode(self.path, self._pending)
            replace = partial(self._pending.replace, self.path)
            patiently(replace) if is_new else replace()
        except PermissionError:
            return False
        self._file = self.path
        if edited:
            self._set_aside("older", edited)
        return True

    def _has_other_rows(self) -> bool:
        """Whether the file holds anything that the pending table does not, as when a spreadsheet has saved it."""
        pending = dict(self.rows())
        try:
            return any(row.items() - pending.get(key, {}).items() for key, row in Table(self.path, self._key_column))
        except ReleaseError:
            return True

    def _open(self) -> Table:
        self._file = self._pending if self._pending.exists() else self.path
        return Table(self._file, self._key_column)

    def _set_aside(self, suffix: str, content: bytes) -> None:
        with self._beside(suffix).open("ab") as file:
            file.write(content)

    def _beside(self, suffix: str) -> Path:
        return self.path.with_name(f"{self.path.name}.{suffix}")


def _is_held(path: Path) -> bool:
    """Excel on Windows lets nobody write to a file that it shows."""
    try:
        path.open("r+b").close()
    except OSError as error:
        return isinstance(error, PermissionError)
    return False
