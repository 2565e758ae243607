"""What the managers that write to disk share: keys only move forward, and one path holds one run."""

from abc import abstractmethod
from collections import deque
from collections.abc import Iterator, Mapping
from operator import itemgetter
from pathlib import Path

from fedkit._disk.files import disk_fault, sync, writing_to
from fedkit.errors import HistoryError, ReleaseError
from fedkit.release.base import ReleaseManager, whole_key
from fedkit.release.nests import Nest, flat_name, leaves, merged
from fedkit.release.receipts import Receipts
from fedkit.release.values import PLAIN, is_lasting, materialize_value, snapshot, without_model

NO_KEY = -1


class FileReleaseManager[Cell](ReleaseManager):
    """Keeps one run at `path`, which is created at the first release.

    A value that the disk refuses is kept, and written before the next one or by `flush`.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.receipts: Receipts | None = None
        """Of the logged simulation that is running. The manager then touches nothing that they do not cover."""
        self._checked_against: Receipts | None = None
        self._unwritten: deque[tuple[Nest, int]] = deque()
        self._last_key = NO_KEY
        self._is_ours = False  # Whether the last key is known to be this manager's.
        self._seen: object = object()

    async def release(self, value: Nest, key: int) -> None:
        self._unwritten.append((snapshot(await materialize_value(value)), whole_key(key)))
        try:
            self._write_backlog()
        finally:
            if self._unwritten and not is_lasting(value):  # A live model will have changed by the next try.
                self._unwritten.pop()

    async def check_next(self, key: int) -> None:
        self._check_next(whole_key(key))

    async def rewind(self, key: int | None) -> None:
        last = NO_KEY if key is None else whole_key(key)
        self.check_owner()
        self._unwritten = deque(entry for entry in self._unwritten if entry[1] <= last)
        with writing_to(self.path, ReleaseError):
            self._keep_up_to(last)
            self._now_ends_at(self._read())

    async def flush(self) -> None:
        self._write_backlog()

    def check_owner(self) -> None:
        """Refuse a file that holds anything which the `receipts` do not cover."""
        if self.receipts and not self.receipts.cover(self.rows()):
            raise HistoryError(
                f"{self._held_at} already holds a run that is not this one, or has been edited. "
                "Choose another path, or move this one away. Nothing was changed."
            )
        self._checked_against = self.receipts

    @abstractmethod
    def rows(self) -> Iterator[tuple[int, dict[str, Cell]]]:
        """What is on disk: each key, with the cells that tell its release from any other."""

    def row(self, value: Nest) -> dict[str, Cell]:
        """A nest of plain leaves as `rows` would give it."""
        row: dict[str, Cell] = {}
        for path, leaf in leaves(value):
            if not isinstance(leaf, PLAIN):
                raise ReleaseError(
                    f"{self!r} takes numbers, text and arrays, but {flat_name(path)!r} is a {type(leaf).__name__}. "
                    "Convert it, or leave it out with a FilteringReleaseManager."
                )
            for name, cell in self._cells(flat_name(path), leaf).items():
                if name in row:
                    raise ReleaseError(f"Two parts of the value are both named {name!r}. Rename one.")
                row[name] = cell
        return row

    @property
    def _held_at(self) -> Path:
        return self.path

    def _write_backlog(self) -> None:
        with writing_to(self.path, ReleaseError):
            while self._unwritten:
                value, key = self._unwritten.popleft()
                try:
                    self._check_next(key)
                    self._write(value, key)
                except Exception as error:
                    if disk_fault(error):
                        self._unwritten.appendleft((value, key))
                    raise
                self._now_ends_at(key)

    def _check_next(self, key: int) -> None:
        has_changed = self._stamp() != self._seen
        if has_changed or self.receipts is not self._checked_against:
            self.check_owner()
        if has_changed:
            self._last_key, self._is_ours = self._read(), False
            self._seen = self._stamp()
        if key < self._last_key or (key == self._last_key and not self._is_ours):
            raise HistoryError(
                f"{self._held_at} already holds a run up to key {self._last_key}, so key {key} would mix two runs. "
                "Choose another path, delete this one, or rewind the manager. Nothing was changed."
            )

    def _now_ends_at(self, key: int) -> None:
        self._last_key, self._is_ours, self._seen = key, True, self._stamp()

    @abstractmethod
    def _cells(self, name: str, leaf: object) -> dict[str, Cell]:
        """One leaf as it is stored."""

    @abstractmethod
    def _write(self, value: Nest, key: int) -> None:
        """Store a value under the last key or a later one."""

    @abstractmethod
    def _stamp(self) -> object:
        """Something cheap that changes when anyone else writes or deletes the run."""

    @abstractmethod
    def _read(self) -> int:
        """Catch up with what is on disk, changing nothing there, and return its last key."""

    @abstractmethod
    def _keep_up_to(self, key: int) -> None:
        """Remove what comes after `key`, safely against a kill."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self.path)!r})"


class RowReleaseManager[Cell](FileReleaseManager[Cell]):
    """Appends each value to one file, as a flat row of named cells."""

    def __init__(self, path: Path, file: Path) -> None:
        super().__init__(path)
        self._file = file
        self._last_row: dict[str, Cell] = {}
        self._ends_cleanly = False  # Whether the file ends just as this manager would end it.
        self._needs_sync = False

    async def release(self, value: Nest, key: int) -> None:
        await super().release(without_model(value), key)

    async def insert(self, value: Nest, key: int) -> None:
        """Add to the run on disk under any key, such as the score of an earlier step. This rewrites the file."""
        row = self.row(snapshot(await materialize_value(value)))
        self._write_backlog()
        with writing_to(self.path, ReleaseError):
            earlier = next((cells for held, cells in self.rows() if held == key), {})
            self._rewrite(max(key, self._read()), {key: merged(earlier, row, key)})
            self._now_ends_at(self._read())

    async def flush(self) -> None:
        self._write_backlog()
        if self._needs_sync and self._file.is_file():
            with writing_to(self.path, ReleaseError):
                self._sync()
        self._needs_sync = False

    def _write(self, value: Nest, key: int) -> None:
        earlier = self._last_row if key == self._last_key else {}
        row = merged(earlier, self.row(value), key)
        if key == self._last_key and row == earlier:
            return
        if self.receipts:
            self.receipts.add(key, row)
        can_append, self._ends_cleanly = self._ends_cleanly, False
        try:
            if can_append and self._append(key, row, earlier):
                self._needs_sync = True
            else:
                self._rewrite(key, {key: row})
        finally:
            self._seen = self._stamp()  # What a failed write left is ours too.
        self._last_row, self._ends_cleanly = row, True

    def _read(self) -> int:
        key, self._last_row = max(self.rows(), key=itemgetter(0), default=(NO_KEY, {}))
        self._ends_cleanly = False
        return key

    def _stamp(self) -> object:
        try:
            status = self._file.stat()
        except FileNotFoundError, NotADirectoryError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns

    def _sync(self) -> None:
        sync(self._file)

    @abstractmethod
    def _append(self, key: int, row: dict[str, Cell], earlier: dict[str, Cell]) -> bool:
        """Put `row`, of which `earlier` is already there, at the file's end. False if that takes a rewrite."""

    @abstractmethod
    def _rewrite(self, last_key: int, changed: Mapping[int, dict[str, Cell]]) -> None:
        """Replace the file, atomically, by its rows up to `last_key`, with the `changed` ones in their places."""
