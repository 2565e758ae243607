"""Find a checkpoint from whatever path a user has to hand, and read it."""

import os
import re
from pathlib import Path

import numpy as np

from fedkit._disk.files import StrPath
from fedkit.checkpoint.files import MOST_NAMED, Files
from fedkit.checkpoint.graph import Graph
from fedkit.checkpoint.keras_files import SUFFIXES, KerasFile
from fedkit.errors import CheckpointError, DamagedCheckpointError


def read(path: StrPath) -> Graph:
    """The object graph of a checkpoint. It needs none of the model's code and loads no values.

    Args:
        path: A prefix, an `.index` or `.data` file, the folder of a manager or a store (its newest
            checkpoint), a SavedModel, or a `.keras` or `.weights.h5` file.
    """
    with open_checkpoint(path) as files:
        return files.graph()


def load(path: StrPath, key: str) -> np.ndarray:
    """The value stored under one of `read(path).tensors`."""
    with open_checkpoint(path) as files:
        if key not in files.tensors:
            raise CheckpointError(f"{files.source} has no key {key!r}. read(path).tensors lists its keys.")
        return files.load(key)


def verify(path: StrPath) -> Graph:
    """Read every value, one at a time, and return the graph if all are sound.

    Its `advice` says so if a part of the format has no checksums.

    Raises:
        DamagedCheckpointError: Naming each damaged file and key.
    """
    with open_checkpoint(path) as files:
        files.check_all()
        files.check_program()
        graph = files.graph()
    graph.advice = files.unchecked
    return graph


def open_checkpoint(path: StrPath) -> Files:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise CheckpointError(f"Expected the path of a checkpoint, found {path!r}.")
    found = _locate(Path(path).expanduser())
    if found.name.endswith(SUFFIXES) and not _is_prefix(found):
        return KerasFile(found)
    from fedkit.checkpoint.bundle import Bundle  # Keras's files need no TensorFlow.

    return Bundle(found)


def _is_prefix(path: Path) -> bool:
    return Path(f"{path}.index").is_file()


def _locate(path: Path) -> Path:
    if _is_prefix(path):
        return path
    if path.is_dir():
        return _locate_in(path)
    if path.name in ("checkpoint", "saved_model.pb", "saved_model.pbtxt") and path.is_file():
        return _locate_in(path.parent)
    prefix = Path(re.sub(r"\.(index|meta|data-\d+-of-\d+)$", "", str(path)))
    if _is_prefix(prefix) or (prefix.name.endswith(SUFFIXES) and prefix.is_file()):
        return prefix
    if prefix.parent.is_dir() and any(file.name.startswith(f"{prefix.name}.data-") for file in prefix.parent.iterdir()):
        raise DamagedCheckpointError(f"{prefix}.index is missing, and the data files cannot be read without it.")
    if path.is_file():
        raise CheckpointError(f"{path} is no checkpoint: it is neither beside an .index nor named as a Keras file.")
    raise CheckpointError(f"There is no checkpoint at {path}.")


def _locate_in(folder: Path) -> Path:
    if (folder / "saved_model.pb").exists() or (folder / "saved_model.pbtxt").exists():
        return _locate(folder / "variables" / "variables")
    if (folder / "checkpoint").is_file():
        return _newest(folder / "checkpoint")
    found = _all_in(folder)
    if len(found) == 1:
        return found[0]
    if not found:
        raise CheckpointError(f"There is no checkpoint in {folder}.")
    raise CheckpointError(f"{folder} holds {len(found)} checkpoints and does not say which is newest. {_offer(folder)}")


def _all_in(folder: Path) -> list[Path]:
    found = sorted(file.with_suffix("") for file in [*folder.glob("*.index"), *folder.glob("ckpt-*/ckpt-*.index")])
    return found or sorted(file for file in folder.iterdir() if file.name.endswith(SUFFIXES) and file.is_file())


def _offer(folder: Path) -> str:
    names = ", ".join(file.relative_to(folder).as_posix() for file in _all_in(folder)[:MOST_NAMED])
    return f"Name one: {names}" if names else "The folder holds no other."


def _newest(state_file: Path) -> Path:
    """What a `tf.train.CheckpointManager` last wrote."""
    from google.protobuf import text_format

    from fedkit.checkpoint._internals.formats import CheckpointState

    try:
        named = text_format.Parse(state_file.read_text("utf-8-sig"), CheckpointState()).model_checkpoint_path
    except (text_format.ParseError, UnicodeError) as error:
        raise DamagedCheckpointError(f"{state_file} is garbled ({error}). {_offer(state_file.parent)}") from error
    # TF1 wrote absolute paths, which in a copied folder point to the original.
    for prefix in (state_file.parent / re.split(r"[/\\]", named)[-1], state_file.parent / named):
        if named and _is_prefix(prefix):
            return prefix
    raise DamagedCheckpointError(
        f"{state_file} is stale: it names {named!r} as the newest checkpoint, whose index is missing. "
        f"{_offer(state_file.parent)}"
    )
