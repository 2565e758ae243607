"""Append releases to a TensorBoard event file, without TensorFlow."""

import io
import struct
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from heapq import merge
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.compat.tensorflow_stub.pywrap_tensorflow import masked_crc32c
from tensorboard.plugins.text.metadata import create_summary_metadata
from tensorboard.summary.writer.record_writer import RecordWriter
from tensorboard.util.tensor_util import make_tensor_proto

from fedkit._disk.files import StrPath, folder_path, new_file
from fedkit.errors import HistoryError, ReleaseError
from fedkit.release.files import NO_KEY, RowReleaseManager

type Row = dict[str, bytes]

_OUR_FILES = "events.out.tfevents.*.fedkit"
_BUCKETS = 30


class TensorBoardReleaseManager(RowReleaseManager[bytes]):
    """Writes numbers as scalars, arrays as histograms and text as text, with the key as the step.

    They go to one file, `events.out.tfevents.<time>.fedkit`. Scalars are float32. A histogram has 30 buckets, and
    its NaNs and infinities are counted in `<name>/not_finite`. None and empty arrays write nothing.

    Args:
        summary_dir: The folder of one TensorBoard run. Keys must continue any run that it already holds.
    """

    def __init__(self, summary_dir: StrPath) -> None:
        super().__init__(path := folder_path(summary_dir), file=path / _OUR_FILES.replace("*", "0"))

    def rows(self) -> Iterator[tuple[int, Row]]:
        for key, records in groupby(self._records(), itemgetter(0)):
            values = (value for _, event, _ in records for value in event.summary.value)
            yield key, {value.tag: value.SerializeToString() for value in values}

    def _check_next(self, key: int) -> None:
        super()._check_next(key)
        if self._seen is None and not self._is_ours and any(self.path.glob("*tfevents*")):
            raise HistoryError(f"{self.path} holds another program's TensorBoard run. Choose another folder.")

    def _cells(self, name: str, leaf: object) -> Row:
        return {value.tag: value.SerializeToString() for value in _summaries(name, leaf)}

    def _append(self, key: int, row: Row, earlier: Row) -> bool:
        with self._file.open("ab") as file:
            file.write(_record(_event(key, {tag: value for tag, value in row.items() if tag not in earlier})))
        return True

    def _stamp(self) -> object:
        return super()._stamp() or tuple(self.path.glob(_OUR_FILES)) or None

    def _keep_up_to(self, key: int) -> None:
        if key == NO_KEY:
            self._remove_all_but(None)
        if self._stamp():
            self._rewrite(key, {})

    def _rewrite(self, last_key: int, changed: Mapping[int, Row]) -> None:
        """A running TensorBoard never reads a file twice, so what is kept moves to a file with a later name."""
        kept = ((key, record) for key, _, record in self._records() if key <= last_key and key not in changed)
        added = ((key, _record(_event(key, row))) for key, row in changed.items())
        newer = self.path / _OUR_FILES.replace("*", str(max(int(time.time()), int(self._file.suffixes[-2][1:]) + 1)))
        with new_file(newer, ".fedkit.draft") as file:
            for opening in ({"file_version": "brain.Event:2"}, {"session_log": SessionLog(status=SessionLog.START)}):
                file.write(_record(Event(wall_time=time.time(), **opening)))
            file.writelines(record for _, record in merge(kept, added, key=itemgetter(0)))
        self._file = newer
        self._remove_all_but(newer)

    def _remove_all_but(self, kept: Path | None) -> None:
        for path in sorted(set(self.path.glob(_OUR_FILES)) - {kept}):
            # Windows will not delete a file that TensorBoard is reading. The newer one's start overrides it.
            with suppress(PermissionError):
                path.unlink()

    def _records(self) -> Iterator[tuple[int, Event, bytes]]:
        # An older file may lie beside the one that replaced it.
        self._file = max(self.path.glob(_OUR_FILES), default=self._file)
        return _summary_records(self._file) if self._file.exists() else iter(())


def _event(key: int, row: Row) -> Event:
    event = Event(wall_time=time.time(), step=key)
    event.summary.SetInParent()
    for value in row.values():
        event.summary.value.add().ParseFromString(value)
    return event


def _record(event: Event) -> bytes:
    RecordWriter(record := io.BytesIO()).write(event.SerializeToString())
    return record.getvalue()


def _summary_records(path: Path) -> Iterator[tuple[int, Event, bytes]]:
    """Each summary's step, event and record (length, checksum, event, checksum), up to one that a kill cut short."""
    with path.open("rb") as file:
        while len(header := file.read(12)) == 12:
            length, checksum = struct.unpack("<QI", header)
            if checksum != masked_crc32c(header[:8]):
                if (header + file.read()).strip(b"\0"):  # A power cut can leave zeros at the end.
                    raise ReleaseError(f"{path} is damaged. Move it away to go on. Nothing was changed.")
                return
            if len(rest := file.read(length + 4)) < length + 4:
                return
            event = Event.FromString(rest[:length])
            if event.HasField("summary"):
                yield event.step, event, header + rest


def _summaries(tag: str, leaf: object) -> Iterator[Summary.Value]:
    if isinstance(leaf, (float, int)):
        yield Summary.Value(tag=tag, simple_value=float(leaf))
        return
    array = np.asarray(leaf)
    if leaf is None or array.size == 0:
        return
    if all(isinstance(item, str | bytes) for item in array.flat):
        yield Summary.Value(tag=tag, tensor=make_tensor_proto(array), metadata=create_summary_metadata("", ""))
    elif not np.can_cast(array.dtype, np.float64, "same_kind"):
        raise ReleaseError(f"TensorBoard shows real numbers and text, but {tag!r} holds {array.dtype}.")
    elif array.ndim == 0:
        yield from _summaries(tag, float(array))
    else:
        numbers = array.astype(np.float64)
        finite = numbers[np.isfinite(numbers)]
        if finite.size:
            yield Summary.Value(tag=tag, histo=_histogram(finite))
        if finite.size < array.size:
            yield from _summaries(f"{tag}/not_finite", array.size - finite.size)


def _histogram(numbers: NDArray[np.float64]) -> dict[str, object]:
    low, high = numbers.min(), numbers.max()
    counts, edges = np.histogram(numbers, np.linspace(low, high, _BUCKETS + 1))
    totals = {"num": numbers.size, "sum": numbers.sum(), "sum_squares": numbers @ numbers}
    return {"min": low, "max": high, "bucket_limit": edges[1:].tolist(), "bucket": counts.tolist(), **totals}
