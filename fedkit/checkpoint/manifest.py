"""`<id>.manifest`: which files make up a checkpoint, and their checksums."""

import json
import zlib
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from fedkit.errors import CheckpointError as CheckpointError
from fedkit.errors import DamagedCheckpointError as DamagedCheckpointError

type Notes = dict[str, Any]

FORMAT = 1
MANIFEST = "manifest"
_CHUNK = 2**20


def file_of(prefix: Path, extension: str) -> Path:
    return prefix.with_name(f"{prefix.name}.{extension}")


def is_tensorflows(extension: str) -> bool:
    return extension in ("index", "meta") or extension.startswith("data-")


def measure(content: bytes | Path) -> list[int]:
    """The size and CRC-32 of some bytes or a file."""
    if isinstance(content, bytes):
        return [len(content), zlib.crc32(content)]
    checksum = 0
    with content.open("rb") as file:
        while chunk := file.read(_CHUNK):
            checksum = zlib.crc32(chunk, checksum)
        return [file.tell(), checksum]


def stamp(prefix: Path) -> list[int] | None:
    """Differs each time that TensorFlow writes to `prefix`, even if it writes the same values."""
    if not (index := file_of(prefix, "index")).is_file():
        return None
    status = index.stat()
    return [status.st_ino, status.st_mtime_ns]


@dataclass
class Manifest:
    """TensorFlow's index holds a checksum of each tensor, so listing it ties the sidecars to those very values."""

    files: dict[str, list[int]] = field(default_factory=dict)
    """Size and CRC-32, by extension."""
    stamp: list[int] | None = None
    failed: list[str] = field(default_factory=list)
    """The extensions whose save callback failed."""
    notes: Notes = field(default_factory=dict)

    def to_bytes(self) -> bytes:
        content = {"format": FORMAT, **asdict(self)}
        return json.dumps({**content, "crc32": _checksum(json.loads(json.dumps(content)))}).encode()

    @classmethod
    def read(cls, prefix: Path) -> Self:
        path = file_of(prefix, MANIFEST)
        try:
            content = json.loads(_existing(path).read_bytes())
            if content.pop("crc32") != _checksum(content):
                raise ValueError
            version = content.pop("format")
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise DamagedCheckpointError(f"{path} was cut short or altered.") from error
        if version != FORMAT:
            raise CheckpointError(f"{path} has format {version}, and this fedkit reads {FORMAT}. Upgrade fedkit.")
        return cls(**content)

    def check(self, prefix: Path, extensions: Iterable[str]) -> None:
        """Raise unless these files are as they were written."""
        for extension in extensions:
            path = file_of(prefix, extension)
            self._compare(path, extension, measure(_existing(path)))

    def sidecar(self, prefix: Path, extension: str) -> bytes | None:
        """A sidecar's checked content, or None if the checkpoint has none."""
        path = file_of(prefix, extension)
        if extension in self.failed:
            raise DamagedCheckpointError(f"{path} was never written, because its save callback failed.")
        if extension not in self.files and not path.exists():
            return None
        self._compare(path, extension, measure(content := _existing(path).read_bytes()))
        return content

    def _compare(self, path: Path, extension: str, found: list[int]) -> None:
        if found != self.files.get(extension):
            raise DamagedCheckpointError(
                f"{path} is not the file that was saved with this checkpoint's manifest: "
                "it was cut short, altered, or written at another time."
            )


def _existing(path: Path) -> Path:
    if not path.is_file():
        raise DamagedCheckpointError(f"{path} is missing.")
    return path


def _checksum(content: dict[str, object]) -> int:
    return zlib.crc32(json.dumps(content).encode())
