"""Save each release, models and all, in a folder of its own."""

import json
import logging
import re
import shutil
import sys
import uuid
from collections import namedtuple
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from fedkit._disk.files import StrPath, folder_path, new_folder, remove_folder
from fedkit.errors import HistoryError, ReleaseError, SettingError
from fedkit.release.base import whole_key
from fedkit.release.files import NO_KEY, FileReleaseManager
from fedkit.release.nests import Nest, merged

_OUTLINE = "fedkit_value.json"
# Random text that a run's receipts can name, so that a resume need not read every model.
_TOKEN = "fedkit_token"


class SavedModelFileReleaseManager(FileReleaseManager[str]):
    """Saves each value in `root_dir/<prefix><key>`, whole or not at all.

    If the value holds a Keras model, as a simulation's does, the folder is a SavedModel for
    `tf.saved_model.load`, and `model.keras` in it is for `keras.models.load_model`.

    The nest is in `fedkit_value.json` and its arrays in `array_<n>.npy`. Further releases under the same key go to
    `part_<n>/`. A logged run adds `fedkit_token`, to know its own by. `get_value` loads in Keras's safe mode, which
    refuses `Lambda` layers.
    """

    def __init__(self, root_dir: StrPath, prefix: str = "release_") -> None:
        super().__init__(folder_path(root_dir))
        if not isinstance(prefix, str) or not re.fullmatch(r"[\w.-]*(?<!\d)", prefix):
            raise SettingError(f"prefix must be a plain name that does not end in a digit, found {prefix!r}.")
        self.prefix = prefix
        self._draft = self.path / f".{prefix}draft"

    async def get_value(self, key: int) -> Any:
        """The value saved under `key`. A model's own classes must be registered with Keras, or in its scope."""
        return self._value(key)

    def keys(self) -> list[int]:
        """The keys on disk, in order."""
        names = (path.parent.name for path in self.path.glob(f"{self.prefix}*/{_OUTLINE}"))
        return sorted(int(key) for name in names if (key := name.removeprefix(self.prefix)).isdecimal())

    def rows(self) -> Iterator[tuple[int, dict[str, str]]]:
        for key in self.keys():
            for part in self._parts(key):
                if (part / _TOKEN).exists():
                    yield key, {_TOKEN: (part / _TOKEN).read_text("ascii")}
                else:  # A run folder of format 1 knows its releases by their numbers.
                    numbers = _decode(json.loads((part / _OUTLINE).read_bytes()), None)
                    yield key, self.row(numbers)

    def _cells(self, name: str, leaf: object) -> dict[str, str]:
        return {} if leaf is None else {name: str(leaf)}

    def _write(self, value: Nest, key: int) -> None:
        folder, token = self._folder(key), uuid.uuid4().hex
        if key == self._last_key:
            merged(self._value(key), value, key)
            folder /= f"part_{len(self._parts(key))}"
        if folder.exists():
            raise HistoryError(f"{folder} exists and is not a release. Move it, or choose another root_dir.")
        if self.receipts:
            self.receipts.add(key, {_TOKEN: token})
        try:
            with new_folder(folder, self._draft):
                (self._draft / _OUTLINE).write_bytes(json.dumps(_encode(value, self._draft, count())).encode())
                if self.receipts:
                    (self._draft / _TOKEN).write_text(token, "ascii")
        finally:
            self._seen = self._stamp()  # A failed draft is no sign of another writer.

    def _value(self, key: int) -> Nest:
        if not (parts := self._parts(key)):
            raise ReleaseError(f"{self.path} has no release under key {key}. Its last keys are {self.keys()[-10:]}.")
        value, *additions = (_decode(json.loads((part / _OUTLINE).read_bytes()), part) for part in parts)
        for addition in additions:
            value = merged(value, addition, key)
        return value

    def _folder(self, key: int) -> Path:
        return self.path / f"{self.prefix}{whole_key(key)}"

    def _parts(self, key: int) -> list[Path]:
        """The key's folder, and one inside it for each further release under that key."""
        folders = (self._folder(key) / (f"part_{number}" if number else "") for number in count())
        return list(takewhile(lambda folder: (folder / _OUTLINE).exists(), folders))

    def _stamp(self) -> object:
        return self.path.stat().st_mtime_ns if self.path.exists() else None

    def _read(self) -> int:
        return max(self.keys(), default=NO_KEY)

    def _keep_up_to(self, key: int) -> None:
        for held in reversed(self.keys()):
            if held > key:
                remove_folder(self._folder(held), self._draft)
        shutil.rmtree(self._draft, ignore_errors=True)  # What a kill left.


def _encode(part: Any, folder: Path, numbers: count[int]) -> object:
    """A nest as JSON, in which [kind, ...] stands for what JSON lacks. Arrays and models go to files."""
    if isinstance(part, np.ndarray | np.generic) and not part.dtype.hasobject:
        name = f"array_{next(numbers)}.npy"
        np.save(folder / name, part, allow_pickle=False)
        return ["array", name]
    if isinstance(part, float | int | str | None):
        return part
    if isinstance(part, bytes):
        return ["bytes", part.hex()]
    if isinstance(part, Mapping):
        return ["dict", *(_encode(item, folder, numbers) for item in part.items())]
    if hasattr(part, "_fields"):
        return ["named", type(part).__name__, _encode(part._asdict(), folder, numbers)]
    if isinstance(part, list | tuple):
        return ["list" if isinstance(part, list) else "tuple", *(_encode(item, folder, numbers) for item in part)]
    if "keras" in sys.modules and isinstance(part, sys.modules["keras"].Model):
        is_first = not (folder / "model.keras").exists()
        name = "model.keras" if is_first else f"model_{next(numbers)}.keras"
        if getattr(part, "optimizer", None) and not part.optimizer.built:  # Keras warns on loading an unbuilt one.
            part.optimizer.build(part.trainable_variables)
        part.save(folder / name)
        if is_first:
            with _quiet_export():
                part.export(folder, format="tf_saved_model", verbose=False)
        return ["model", name]
    raise ReleaseError(f"Expected numbers, text, arrays or Keras models to save, found a {type(part).__name__}.")


@contextmanager
def _quiet_export() -> Iterator[None]:
    """TensorFlow announces each export, and gives the root logger a handler if it has none."""
    tensorflow, placeholder = logging.getLogger("tensorflow"), logging.NullHandler()
    level = tensorflow.level
    logging.root.addHandler(placeholder)
    tensorflow.setLevel(max(level, logging.WARNING))
    try:
        yield
    finally:
        tensorflow.setLevel(level)
        logging.root.removeHandler(placeholder)


def _decode(outline: Any, folder: Path | None) -> Any:
    """The value again. With no `folder`, None stands for its arrays and models."""
    match outline:
        case ["array" | "model", _] if folder is None:
            return None
        case ["array", name] if folder:
            return np.load(folder / Path(name).name, allow_pickle=False)[()]
        case ["bytes", digits]:
            return bytes.fromhex(digits)
        case ["named", name, fields]:
            fields = _decode(fields, folder)
            return namedtuple(name, fields)(**fields)
        case ["dict" | "list" | "tuple" as kind, *items]:
            return {"dict": dict, "list": list, "tuple": tuple}[kind](_decode(item, folder) for item in items)
        case ["model", name] if folder:
            import keras

            return keras.models.load_model(folder / Path(name).name, safe_mode=True)
    return outline
