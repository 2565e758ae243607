"""TensorFlow's files: an index of keys, and data shards that hold their bytes."""

import contextlib
import math
import re
import shutil
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from operator import attrgetter
from pathlib import Path

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from fedkit.checkpoint import index_table
from fedkit.checkpoint._internals import formats
from fedkit.checkpoint.files import Files, refuse_lfs_pointer
from fedkit.checkpoint.graph import ATTRIBUTES, GRAPH_KEY, Graph, Node, Slot, Tensor
from fedkit.errors import CheckpointError, DamagedCheckpointError

# TensorFlow's reader reports a bad file as any of these, depending on where it trips.
_READ_ERRORS = (tf.errors.OpError, RuntimeError, ValueError, IndexError, DecodeError, MemoryError)
_size = attrgetter("size")


class Bundle(Files):
    def __init__(self, prefix: Path) -> None:
        self.source, self.index = prefix, Path(f"{prefix}.index")
        self.prefix = prefix.as_posix()
        """Where TensorFlow finds the files."""
        if re.search(r"[\[*?\\]", self.prefix):  # It would take the path for a pattern.
            self._mirror(_symlink)
        self._pieces: dict[str, list[formats.BundleEntryProto]] = defaultdict(list)
        refuse_lfs_pointer(self.index)
        try:
            self._reader = formats.NewCheckpointReader(self.prefix)
            shapes, dtypes = self._reader.get_variable_to_shape_map(), self._reader.get_variable_to_dtype_map()
            self._read_index()
        except _READ_ERRORS as error:
            raise DamagedCheckpointError(f"{self.index} is damaged, or is no checkpoint: {error}") from error
        # TensorFlow silently skips a part of the index whose checksum is wrong.
        if self._pieces.keys() != shapes.keys():
            raise DamagedCheckpointError(f"{self.index} is damaged: some of its keys cannot be read.")
        tensor = cache(lambda shape, dtype: Tensor(shape, dtype.name))  # Most of them are alike.
        self.tensors = {key: tensor(tuple(shapes[key]), dtypes[key]) for key in sorted(shapes)}
        self.sizes = {
            key: sum(map(_size, self._pieces[key])) or math.prod(shapes[key]) * dtypes[key].size for key in self.tensors
        }

    def graph(self) -> Graph:
        if GRAPH_KEY not in self.tensors:
            return Graph.of_names(self.tensors, "name-based", self.sizes, str(self.source))
        try:
            nodes, slots = _parse_graph(self.load(GRAPH_KEY).item(), self.tensors)
        except (DecodeError, LookupError, TypeError, ValueError) as error:
            raise DamagedCheckpointError(f"The object graph of {self.source} is malformed: {error!r}") from error
        return Graph(nodes, self.tensors, "object-based", slots, self.sizes, str(self.source))

    def load(self, key: str) -> np.ndarray:
        """A value, checked against its checksum."""
        if self.tensors[key].dtype == "variant":
            raise CheckpointError(f"{key} is a variant, such as an iterator's state, and cannot be read as an array.")
        return np.asarray(self.check(key), object if self.tensors[key].dtype == "string" else None)

    def checksums(self, key: str) -> list[int]:
        return [piece.crc32c for piece in self._pieces[key]]

    def check(self, key: str) -> object:
        with self._blaming(key):
            if self.tensors[key].dtype != "variant":
                return self._reader.get_tensor(key)
            # The op is slower than the reader, but it takes variants.
            return tf.raw_ops.RestoreV2(
                prefix=self.prefix, tensor_names=[key], shape_and_slices=[""], dtypes=["variant"]
            )

    def check_program(self) -> None:
        program = self.source.parent.parent / "saved_model.pb"
        if self.source.name == self.source.parent.name == "variables" and program.is_file():
            refuse_lfs_pointer(program)
            self.unchecked = "saved_model.pb is whole, but has no checksums, so a flipped bit in it could pass."
            with contextlib.suppress(DecodeError):
                if formats.SavedModel.FromString(program.read_bytes()).meta_graphs:
                    return
            raise DamagedCheckpointError(f"{program} is cut short or damaged. The variables beside it are sound.")

    def causes(self, failed: list[str]) -> list[str]:
        """Damage strikes a value here and there, but each step of training changes them all."""
        values = [key for key in self.tensors if key != GRAPH_KEY]
        if len(failed) < min(2, len(values)) or any(map(self._fault_of, self._shards_of(failed))):
            return []
        files = " and ".join(self._file(shard).name for shard in self._shards_of(failed))
        return [
            f"The checksums of {len(failed)} of {len(values)} values do not match, though nothing is cut short. "
            f"Does {files} belong to another checkpoint than {self.index.name}, such as one from a different step?"
        ]

    def close(self) -> None:
        self._reader = None

    def pin(self) -> None:
        """Keep today's contents at `prefix` for as long as this object lives, even if the files are pruned."""
        self._mirror(_link_or_copy)

    def _mirror(self, link: Callable[[Path, Path], object]) -> None:
        folder = Path(tempfile.mkdtemp(prefix="fedkit-"))
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        for file in self.source.parent.iterdir():
            if file.is_file() and re.fullmatch(rf"{re.escape(self.source.name)}\.(index|data-\d+-of-\d+)", file.name):
                link(file.resolve(), folder / f"ckpt{file.name.removeprefix(self.source.name)}")
        self.prefix = (folder / "ckpt").as_posix()

    def _read_index(self) -> None:
        """TensorFlow's reader does not tell which shard holds a key, nor how long a string is."""
        for key, value in index_table.entries(self.index.read_bytes()):
            if not key:
                self._shards = formats.BundleHeaderProto.FromString(value).num_shards
                continue
            if key.startswith(b"\0"):  # A slice of a partitioned variable: its name, then its extent.
                key = key[1:].partition(b"\0\1")[0]
            self._pieces[key.decode()].append(formats.BundleEntryProto.FromString(value))

    @contextlib.contextmanager
    def _blaming(self, key: str) -> Iterator[None]:
        try:
            yield
        except _READ_ERRORS as error:
            shards = self._shards_of([key])
            damaged = " or ".join(str(file) for file in [*map(self._file, shards)] or [self.index])
            fault = next(filter(None, map(self._fault_of, shards)), f"{damaged} is damaged")
            raise DamagedCheckpointError(f"{fault}: {key} cannot be read.") from error

    def _shards_of(self, keys: list[str]) -> list[int]:
        return sorted({piece.shard_id for key in keys for piece in self._pieces[key] if not piece.slices})

    def _file(self, shard: int) -> Path:
        return Path(f"{self.source}.data-{shard:05}-of-{self._shards:05}")

    def _fault_of(self, shard: int) -> str:
        """What is wrong with a data file as a whole, if anything."""
        if not (file := self._file(shard)).exists():
            return f"{file} is missing"
        try:
            refuse_lfs_pointer(file)
        except DamagedCheckpointError as error:
            return str(error).rstrip(".")
        found, expected = file.stat().st_size, self._lengths[shard]
        cause = "is cut short, or belongs" if found < expected else "belongs"
        sizes = f"it has {found:,} bytes, and the index expects {expected:,}"
        return "" if found == expected else f"{file} {cause} to another checkpoint ({sizes})"

    @cached_property
    def _lengths(self) -> dict[int, int]:
        ends = ((piece.offset + piece.size, piece.shard_id) for pieces in self._pieces.values() for piece in pieces)
        return {shard: end for end, shard in sorted(ends)}


def _symlink(file: Path, target: Path) -> None:
    try:
        target.symlink_to(file)
    except OSError:  # On Windows it takes a privilege.
        _link_or_copy(file, target)


def _link_or_copy(file: Path, target: Path) -> None:
    try:
        target.hardlink_to(file)
    except OSError:  # Another file system.
        shutil.copyfile(file, target)


def _parse_graph(serialized: bytes, tensors: dict[str, Tensor]) -> tuple[list[Node], list[Slot]]:
    # The graph's key for a table is `table`, but `table-keys` and `table-values` are stored. So go by owner.
    stored: dict[str, dict[str, str]] = defaultdict(dict)
    for key in tensors:
        owner, _, attribute = key.rpartition(ATTRIBUTES)
        stored[owner + ATTRIBUTES][attribute] = key

    protos = formats.TrackableObjectGraph.FromString(serialized).nodes
    nodes, slots = [], []
    for id, proto in enumerate(protos):
        node = Node(id, children={edge.local_name: edge.node_id for edge in proto.children})
        node.saver = proto.registered_saver.name
        for attribute in proto.attributes:
            node.name = node.name or attribute.full_name
            owner = attribute.checkpoint_key.rpartition(ATTRIBUTES)[0] + ATTRIBUTES
            node.keys = stored.get(owner, {})
        nodes.append(node)
        for slot in proto.slot_variables:
            slots.append(Slot(id, slot.original_variable_node_id, slot.slot_name, slot.slot_variable_node_id))

    named = [child for node in nodes for child in node.children.values()]
    named += [id for slot in slots for id in (slot.variable, slot.node)]
    if not all(0 <= id < len(nodes) for id in [0, *named]):
        raise ValueError("an edge leads to no node")
    queue = [nodes[0]]
    for node in queue:
        for name, child in node.children.items():
            if child and nodes[child].parent is None:
                nodes[child].parent, nodes[child].edge = node.id, name
                queue.append(nodes[child])
    return nodes, slots
