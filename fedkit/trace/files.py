"""A trace on disk. Rows are only ever appended, so saving takes no longer as a run grows."""

import json
import re
import zlib
from collections.abc import Hashable, Mapping
from functools import partial
from pathlib import Path

import numpy as np
from numpy.lib.recfunctions import repack_fields

from fedkit._disk.files import StrPath, append, folder_path, patiently, sync, write_atomically, writing_to
from fedkit.errors import RunError
from fedkit.jobs import read_only
from fedkit.trace.rows import JOB_COLUMNS, Fields, Record, widened

FORMAT = 2
MARKER = "run.json"
_TABLES = ("round_rows", "job_rows")
# The jobs' training loss has a file of its own, so that a run that began without one can go on.
_FILES = {"round_rows": "rounds.bin", "job_rows": "jobs.bin", "train_loss": "train_loss.bin"}
_WITHOUT_LOSS = list(JOB_COLUMNS.names or ())[:-1]


class TraceFiles:
    """`log_dir/trace`: a header, tables of packed rows, and the position where they end.

    A position is a small JSON text. It gives each table's length and checksum, and what else of the
    trace depends on the moment. Each checkpoint keeps its own.
    """

    def __init__(self, log_dir: StrPath) -> None:
        self.folder = folder_path(log_dir) / "trace"
        self.end = self.folder / "end.json"
        self._header = self.folder / "header.json"
        self.files = (self.end, self._header, *map(self._table, _FILES))
        self._written = dict.fromkeys(_FILES, (0, 0))
        self._header_checksum = 0

    def begin(self, trace: Record) -> None:
        """Start afresh, with all about `trace` that never changes."""
        header = {
            "format": FORMAT,
            "columns": {name: _rows_from(0, trace, name).dtype.descr for name in _TABLES},
            "client_ids": [as_json(client) for client in trace.client_ids],
            "client_sizes": trace.client_sizes.tolist(),
            "evaluate_every": as_json(trace.evaluate_every),
            "settings": dict(trace.settings),
            "edges": np.array(trace.edges).tolist(),
            "scored_on": trace.scored_on,
        }
        with writing_to(self.folder, RunError):
            self.remove()
            write_atomically(self._header, content := json.dumps(header).encode())
        self._written, self._header_checksum = dict.fromkeys(_FILES, (0, 0)), zlib.crc32(content)

    def has_begun(self) -> bool:
        return self._header.exists()

    def extend(self, trace: Record) -> bytes:
        """Write the rows that are new, and return the position after them."""
        for name, (length, checksum) in self._written.items():
            rows = _rows_from(length, trace, name)
            with writing_to(self.folder, RunError):
                append(self._table(name), content := rows.tobytes(), at=length * rows.itemsize)
                sync(self._table(name))
            self._written[name] = length + len(rows), zlib.crc32(content, checksum)
        position = {"time": trace.time, "header": self._header_checksum, **self._written}
        return json.dumps({**position, "unfinished_rows": trace.unfinished_rows[_WITHOUT_LOSS].tolist()}).encode()

    def mark(self, position: bytes, latest_scores: Mapping[str, float] | None = None) -> None:
        """Make `position` the end of the trace, for readers and for the next `extend`."""
        found = json.loads(position)
        with writing_to(self.folder, RunError):
            write_atomically(self.end, json.dumps(found | {"latest_scores": latest_scores or {}}).encode())
        self._written, self._header_checksum = (
            {name: tuple(found.get(name, (0, 0))) for name in _FILES},
            found["header"],
        )

    def read(self, position: bytes | None = None) -> Fields:
        """The fields of the `Trace` up to `position`; by default, up to its end."""
        check_format(self.folder.parent)
        if position is None and not self.end.is_file():
            raise RunError(f"{self.folder.parent} holds no trace. Give the log_dir of a simulation's Logger.")
        try:
            found = json.loads(position or self.end.read_bytes())
            header = json.loads(_checked(self._header, None, found["header"]))
            _check_version(self.folder, header.pop("format"))
            tables = {}
            for name, columns in header.pop("columns").items():
                dtype, (length, checksum) = np.dtype(list(map(tuple, columns))), found[name]
                tables[name] = np.frombuffer(_checked(self._table(name), length * dtype.itemsize, checksum), dtype)
            unfinished = np.array(list(map(tuple, found["unfinished_rows"])), tables["job_rows"].dtype)
            jobs = widened(tables["job_rows"], JOB_COLUMNS)
            if "train_loss" in found:
                length, checksum = found["train_loss"]
                jobs["train_loss"] = np.frombuffer(_checked(self._table("train_loss"), length * 8, checksum), "<f8")
            return header | tables | {
                "time": found["time"],
                "latest_scores": found.get("latest_scores", {}),
                "job_rows": read_only(jobs),
                "unfinished_rows": read_only(widened(unfinished, JOB_COLUMNS)),
                "client_ids": [as_id(client) for client in header["client_ids"]],
                "client_sizes": np.array(header["client_sizes"], np.int64),
                "edges": tuple(map(tuple, header["edges"])),
            }  # fmt: skip
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise RunError(f"The trace in {self.folder} is damaged: {error}.") from error

    def remove(self) -> None:
        for path in self.files:
            patiently(partial(path.unlink, missing_ok=True))

    def _table(self, name: str) -> Path:
        return self.folder / _FILES[name]


def check_format(log_dir: Path) -> None:
    """Refuse the folder of a later fedkit."""
    marker = log_dir / MARKER
    if marker.is_file() and (found := re.search(rb'"fedkit_run": *(\d+)', marker.read_bytes())):
        _check_version(log_dir, int(found[1]))


def _check_version(folder: Path, version: int) -> None:
    if version > FORMAT:
        raise RunError(f"{folder} has format {version}, and this fedkit reads up to {FORMAT}. Upgrade fedkit.")


def _rows_from(first: int, trace: Record, table: str) -> np.ndarray:
    if table == "round_rows":
        return trace.round_rows[first:]
    jobs = trace.job_rows[first:]
    return jobs["train_loss"].astype("<f8") if table == "train_loss" else repack_fields(jobs[_WITHOUT_LOSS])


def _checked(path: Path, size: int | None, checksum: int) -> bytes:
    with path.open("rb") as file:
        content = file.read(size)
    if zlib.crc32(content) != checksum:
        raise ValueError(f"{path.name} was cut short or altered")
    return content


def as_json(client: object) -> object:
    """An id that JSON cannot hold, such as a date, becomes text."""
    if isinstance(client, tuple):
        return [as_json(part) for part in client]
    client = client.item() if isinstance(client, np.generic) else client
    return client if isinstance(client, int | float | str | None) else str(client)


def as_id(written: object) -> Hashable:
    return tuple(map(as_id, written)) if isinstance(written, list) else written
