"""What TensorFlow's checkpoints and Keras's files have in common, once they are open."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Self

import numpy as np

from fedkit.checkpoint.graph import Graph, Tensor
from fedkit.errors import DamagedCheckpointError

MOST_NAMED = 10
_LFS_POINTER = b"version https://git-lfs."


class Files(ABC):
    """One checkpoint, open until its `with` block ends. Values are read only on demand."""

    source: Path
    tensors: dict[str, Tensor]
    unchecked = ""
    """What `verify` cannot vouch for, if anything."""

    @abstractmethod
    def graph(self) -> Graph: ...

    @abstractmethod
    def load(self, key: str) -> np.ndarray: ...

    @abstractmethod
    def close(self) -> None:
        """Windows lets no one replace or delete a file that is open."""

    def check(self, key: str) -> object:
        return self.load(key)

    def checksums(self, key: str) -> list[int]:
        return []

    def check_program(self) -> None:  # noqa: B027 - Only a SavedModel has one.
        """Check what the format holds besides values."""

    def causes(self, failed: list[str]) -> list[str]:
        """What the keys that cannot be read say together that none says alone."""
        return []

    def check_all(self) -> None:
        """Read every value, one at a time, and name those that are damaged."""
        faults = {}
        for key in self.tensors:
            try:
                self.check(key)
            except DamagedCheckpointError as error:
                faults[key] = str(error)
        if faults:
            more = [f"... and {len(faults) - MOST_NAMED} more keys."] if len(faults) > MOST_NAMED else []
            raise DamagedCheckpointError("\n".join([*self.causes([*faults]), *[*faults.values()][:MOST_NAMED], *more]))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def refuse_lfs_pointer(file: Path) -> None:
    if file.is_file():
        with file.open("rb") as content:
            if content.read(len(_LFS_POINTER)) == _LFS_POINTER:
                raise DamagedCheckpointError(f"{file} is only a Git LFS pointer. Fetch the file with `git lfs pull`.")
