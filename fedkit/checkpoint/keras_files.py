"""Keras's own files: HDF5 trees of weights, alone or in a `.keras` archive. A config is only ever read as data."""

import contextlib
import json
import re
import shutil
import tempfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import h5py
import ml_dtypes
import numpy as np

from fedkit.checkpoint.files import Files, refuse_lfs_pointer
from fedkit.checkpoint.graph import BOUNDARIES, VARIABLE, VOCABULARY, Graph, Tensor, naturally, snake_case
from fedkit.errors import CheckpointError, DamagedCheckpointError

type Config = dict[str, Any]
"""The arguments of a layer's constructor, as JSON."""

SUFFIXES = (".keras", ".h5", ".hdf5", ".weights.json")
_READ_ERRORS = (OSError, LookupError, TypeError, ValueError, RuntimeError, EOFError, MemoryError, zlib.error)
_LARGEST_EXPANSION = 2**30
_INNER_LOOKUP = "/_lookup_layer"
"""A TextVectorization stores its StringLookup's state twice: as its own, and here."""


class KerasFile(Files):
    """Keras 3 stores a layer's weights as `<layer>/vars/0`, ... The older `.h5` stores them by name."""

    def __init__(self, path: Path) -> None:
        self.source = path
        self._datasets: dict[str, h5py.Dataset] = {}
        self._adapted: dict[str, bytes] = {}
        self._layers: dict[str, str] = {}
        """The name of each layer, if it is known, by its path in the file."""
        self._order: dict[str, int] = {}
        """The order of the paths, as far as it is known. HDF5 itself sorts them."""
        refuse_lfs_pointer(path)
        with contextlib.ExitStack() as self._open, self._blaming("its list of weights"):
            for file in self._weight_files():
                self._read_tree(self._open.enter_context(h5py.File(file, "r")))
            keys = sorted([*self._datasets, *self._adapted], key=self._place)
            self.tensors = {key: self._tensor(key) for key in keys if not self._is_repeat(key)}
            self._open = self._open.pop_all()

    def graph(self) -> Graph:
        graph = Graph.of_names(self.tensors, "keras", {key: self._size(key) for key in self.tensors}, str(self.source))
        for node in graph.nodes:
            if node.keys:
                node.name = self._name(node.keys[VARIABLE])
            elif graph.path(node.id) in self._layers:
                graph.layers[node.id] = ""
        return graph

    def load(self, key: str) -> np.ndarray:
        if key in self._adapted:
            return np.asarray(self._adapted[key], object)
        data = self._datasets[key]
        with self._blaming(key):
            self._check_expansion(data.nbytes, self._size(key))
            values = np.asarray(data[()], object if self.tensors[key].dtype == "string" else None)
        return values.view(ml_dtypes.bfloat16) if self.tensors[key].dtype == "bfloat16" else values

    def close(self) -> None:
        self._open.close()

    def _weight_files(self) -> Iterator[Path | IO[bytes]]:
        if self.source.suffix == ".keras":
            with zipfile.ZipFile(self.source) as archive:
                for member in archive.infolist():
                    self._check_expansion(member.file_size, member.compress_size)
                members = [name for name in archive.namelist() if name.endswith(".weights.h5")]
                if not members:
                    raise CheckpointError(f"{self.source} holds no model.weights.h5.")
                for name in members:
                    # HDF5 seeks all the time, which is slow inside a zip. Copying also checks the zip's checksum.
                    copy = self._open.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
                    shutil.copyfileobj(archive.open(name), copy)
                    yield copy
                self._read_archive(zipfile.Path(archive))
            return
        self.unchecked = "HDF5 has no checksums, so a flipped bit would pass."
        if self.source.name.endswith(".weights.json"):
            listed = json.loads(self.source.read_bytes())["weight_map"].values()
            names = {name for shards in listed for name in ([shards] if isinstance(shards, str) else shards)}
            for name in sorted(names):
                refuse_lfs_pointer(self.source.with_name(name))
                yield self.source.with_name(name)
        else:
            yield self.source
        if self.source.name == "model.weights.h5" and self.source.with_name("metadata.json").is_file():
            self._read_archive(self.source.parent)  # It was saved with `zipped=False`.

    def _read_tree(self, file: h5py.File) -> None:
        def note(key: str, item: h5py.HLObject) -> None:
            key = key.replace("\\", "/")  # As some versions of Keras wrote on Windows.
            if isinstance(item, h5py.Dataset):
                if item.external or item.is_virtual:
                    raise CheckpointError(f"{key} in {self.source} points into another file, which Keras never does.")
                self._datasets[key] = item
                return
            above, _, name = key.rpartition("/")
            if name == "vars":
                self._layers[above] = str(item.attrs.get("name", ""))
            for child in [*item.attrs.get("layer_names", ()), *item.attrs.get("weight_names", ())]:
                child = child.decode() if isinstance(child, bytes) else child
                self._order[f"{key}/{child}".lstrip("/")] = len(self._order)

        note("", file)
        file.visititems(note)

    def _read_archive(self, folder: Path | zipfile.Path) -> None:
        """Beside the weights lie the layers' names and order, and what `adapt` has learned."""
        if (folder / "config.json").is_file():
            self._read_config("", json.loads((folder / "config.json").read_bytes()).get("config", {}))
        for layer in self._layers:
            if (file := folder / "assets" / layer / "vocabulary.txt").is_file():
                tokens = re.split(r"\r?\n", file.read_bytes().decode(errors="surrogateescape"))
                self._adapted[f"{layer}/{VOCABULARY}".lstrip("/")] = json.dumps(tokens).encode()

    def _read_config(self, layer: str, config: Config) -> None:
        self._layers[layer] = self._layers.get(layer) or str(config.get("name", ""))
        self._order[layer] = len(self._order)
        if config.get("bin_boundaries") is not None:
            boundaries = [float(boundary) for boundary in _listed(config["bin_boundaries"])]
            self._adapted[f"{layer}/{BOUNDARIES}"] = json.dumps(boundaries).encode()
        if isinstance(config.get(VOCABULARY), list | dict):
            owner = layer + _INNER_LOOKUP if layer + _INNER_LOOKUP in self._layers else layer
            self._adapted[f"{owner}/{VOCABULARY}"] = json.dumps(_with_special_tokens(config)).encode()
        seen = Counter[str]()
        for inner in config["layers"] if isinstance(config.get("layers"), list) else ():
            if isinstance(inner, dict) and "class_name" in inner:
                kind = snake_case(inner["class_name"].rpartition(">")[2])
                path = f"{layer}/layers/{kind}{f'_{seen[kind]}' if seen[kind] else ''}".lstrip("/")
                seen[kind] += 1
                if path in self._layers:
                    self._read_config(path, inner["config"])

    def _place(self, key: str) -> list[tuple[int, str]]:
        """Sorts keys in the model's order where that is known, and else `dense_9` before `dense_10`."""
        return [
            (self._order.get(above, len(self._order)), naturally(above))
            for above in _prefixes(key)
            if self._layers or above in self._order or above == key
        ]

    def _name(self, key: str) -> str:
        """As Keras would name a weight, such as `model/dense/kernel`. Keras 3's files give a number for `kernel`."""
        if not self._layers:
            return key.removeprefix("model_weights/").removesuffix(":0").removeprefix("top_level_model_weights/")
        names = [self._layers.get(above, "") for above in ["", *_prefixes(key)] if above in self._layers]
        return "/".join([*filter(None, names), key.rpartition("/")[2]]) if any(names[-1:]) else ""

    def _is_repeat(self, key: str) -> bool:
        return re.sub(rf"/({VOCABULARY}|vars/\w+)$", _INNER_LOOKUP, key) in self._layers

    def _tensor(self, key: str) -> Tensor:
        if key in self._adapted:
            return Tensor((), "string")
        data = self._datasets[key]
        if h5py.check_string_dtype(data.dtype):
            return Tensor(data.shape, "string")
        # HDF5 has no bfloat16, so Keras stores opaque bytes and a note.
        is_bfloat = data.dtype.kind == "V" and data.attrs.get("dtype") == "bfloat16"
        return Tensor(data.shape, "bfloat16" if is_bfloat else data.dtype.name)

    def _size(self, key: str) -> int:
        return len(self._adapted[key]) if key in self._adapted else int(self._datasets[key].id.get_storage_size())

    def _check_expansion(self, size: int, stored: int) -> None:
        if size > max(_LARGEST_EXPANSION, 100 * stored):
            raise CheckpointError(f"{self.source} would expand {stored:,} bytes to {size:,}, which weights never do.")

    @contextlib.contextmanager
    def _blaming(self, what: str) -> Iterator[None]:
        try:
            yield
        except (*_READ_ERRORS, AttributeError, zipfile.BadZipFile) as error:
            raise DamagedCheckpointError(f"{self.source} is damaged: {what} cannot be read ({error}).") from error


def _prefixes(key: str) -> list[str]:
    return [key[: slash.start()] for slash in re.finditer("/|$", key)]


def _listed(value: list[float | str] | Config) -> list[float | str]:
    """A config wraps a tuple or an array in a dict."""
    return value["config"]["value"] if isinstance(value, dict) else value


def _with_special_tokens(config: Config) -> list[str]:
    """A vocabulary that was given to a constructor, as `get_vocabulary` returns it."""
    mask, unknown = config.get("mask_token", ""), config.get("oov_token", "[UNK]")
    special = [mask] if mask is not None and config.get("output_mode") == "int" else []
    special = [str(token) for token in special + [unknown] * config.get("num_oov_indices", 1)]
    tokens = [str(token) for token in _listed(config[VOCABULARY])]
    return tokens if tokens[: len(special)] == special else special + tokens
