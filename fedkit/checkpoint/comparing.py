"""What changed between two checkpoints."""

import hashlib
import math
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Literal

import numpy as np

from fedkit._disk.files import StrPath
from fedkit.checkpoint.display import Report, Row, tally
from fedkit.checkpoint.files import Files
from fedkit.checkpoint.graph import PYTHON_STATE, VARIABLE, Graph
from fedkit.checkpoint.matching import match
from fedkit.checkpoint.pairing import pair
from fedkit.checkpoint.pairing.pairs import Pairs
from fedkit.checkpoint.reading import open_checkpoint

_CHUNK = 2**16
_OF_A_TABLE = re.compile(r"(.*/\.ATTRIBUTES/.*)-(keys|values)", re.DOTALL)
type _Values = dict[tuple[int | None, str], str]


@dataclass(slots=True)
class Change:
    """One value, in either checkpoint or in both."""

    status: Literal["added", "removed", "reshaped", "retyped", "changed", "same"]
    path: str
    """Its path in `b` or, if it was removed, in `a`."""
    a: int | None
    """Its node id in `Diff.a`. A registered saver's keys belong to no node."""
    b: int | None
    key_a: str | None
    key_b: str | None
    differing: int | None = None
    """How many elements differ. NaN counts as equal to NaN."""
    largest: float | None = None
    """The largest |b - a| of any element."""
    norm: float | None = None
    """The Euclidean norm of b - a."""
    relative: float | None = None
    """`norm` over the norm of a, unless that is zero."""


@dataclass(repr=False)
class Diff(Report):
    """Two graphs and the fate of each value. It is true if anything differs."""

    a: Graph
    b: Graph
    pairs: dict[int, int]
    """The node of `b` that each node of `a` is paired with, containers included."""
    changes: list[Change]

    columns = ("path", "change", "holds", "differing", "largest", "norm", "relative")

    def _having(self, status: str) -> list[Change]:
        return [change for change in self.changes if change.status == status]

    added = property(lambda self: self._having("added"), doc="The values that only `b` has.")
    removed = property(lambda self: self._having("removed"), doc="The values that only `a` has.")
    reshaped = property(lambda self: self._having("reshaped"), doc="The values whose shape differs.")
    retyped = property(lambda self: self._having("retyped"), doc="The values of one shape whose dtype differs.")
    changed = property(lambda self: self._having("changed"), doc="The values of one shape and dtype that differ.")
    same = property(lambda self: self._having("same"), doc="The values that are equal.")

    def __bool__(self) -> bool:
        return len(self.same) < len(self.changes)

    def headline(self) -> str:
        counts = tally(change.status for change in self.changes)
        return f"{self.a.source} -> {self.b.source}: {counts}"

    def rows(self, everything: bool = False) -> Iterator[Row]:
        """The values that differ or, with `everything`, all of them."""
        for change in self.changes:
            if everything or change.status != "same":
                sides = (self.a, change.key_a), (self.b, change.key_b)
                holds = dict.fromkeys(str(graph.tensors[key]) for graph, key in sides if key is not None)
                sizes = [
                    "" if size is None else f"{size:.4g}" for size in (change.largest, change.norm, change.relative)
                ]
                differing = "" if change.differing is None else f"{change.differing:,}"
                yield (change.path or "(root)", change.status, " -> ".join(holds), differing, *sizes)

    def to_dict(self) -> dict[str, object]:
        """Plain data. JSON has no NaN or infinity, so such sizes become None."""
        changes = []
        for change in self.changes:
            fields = asdict(change)
            fields |= {
                name: None for name, size in fields.items() if isinstance(size, float) and not math.isfinite(size)
            }
            for name, graph, key in ("tensor_a", self.a, change.key_a), ("tensor_b", self.b, change.key_b):
                fields[name] = None if key is None else graph.tensors[key]._asdict()
            changes.append(fields)
        return {"a": self.a.source, "b": self.b.source, "changes": changes}


def diff(a: StrPath | Graph, b: StrPath | Graph) -> Diff:
    """Compare two checkpoints, in any form that `read` takes or returns, one pair of values at a time.

    Values are paired as for `repair`, and not by key, so the two may be of different formats.
    """
    with (
        open_checkpoint(a.source if isinstance(a, Graph) else a) as files_a,
        open_checkpoint(b.source if isinstance(b, Graph) else b) as files_b,
    ):
        old, new = files_a.graph(), files_b.graph()
        pairs = pair(
            old, new, trust_lists=True, contents=lambda side, id: _digest(files_a if side is old else files_b, side, id)
        )
        targets = {node_a: node_b for node_a, node_b in pairs.targets.items() if not _is_mere_lookalike(pairs, node_b)}
        origin: dict[int | None, int | None] = {None: None, **{node_b: node_a for node_a, node_b in targets.items()}}
        left, changes = _values(old), []
        for (node_b, attribute), key_b in _values(new).items():
            node_a = origin.get(node_b, -1)
            key_a = left.pop((node_a, attribute), None)
            change = Change("added", _label(new, node_b, key_b), None, node_b, key_a, key_b)
            if key_a is not None:
                change.a = node_a
                _compare(change, files_a, key_a, files_b, key_b)
            changes.append(change)
    changes += [Change("removed", _label(old, node, key), node, None, key, None) for (node, _), key in left.items()]
    return Diff(old, new, _containers(pairs) | targets, changes)


def _containers(pairs: Pairs) -> dict[int, int]:
    """The paired parts and, for the objects that hold no value themselves, those that the same edges lead to."""
    old, new = pairs.saved, pairs.live
    held = {part.node for part in pairs.new}
    empty = {a: b for a, b in match(old, new).items() if b not in held and not new.nodes[b].has_value}
    parts = {part.node: pairs.partner[part].node if part in pairs.partner else None for part in pairs.old}
    return {a: b for a, b in (empty | parts | {0: 0}).items() if b is not None and not old.nodes[a].has_value}


def _is_mere_lookalike(pairs: Pairs, value: int) -> bool:
    """A lone variable went and one of its shape came. No one has said that the two files hold the same things."""
    if pairs.evidence[value] != "shape" or pairs.owners[1][value].scopes:
        return False
    roles = pairs.role(pairs.saved, pairs.sources[value]), pairs.role(pairs.live, value)
    return all(roles) and roles[0] != roles[1]


def _digest(files: Files, graph: Graph, node: int) -> bytes:
    key = graph.nodes[node].keys.get(VARIABLE)
    is_plain = key is not None and graph.tensors[key].dtype not in ("string", "variant")
    return hashlib.sha256(files.load(key).tobytes()).digest() if key and is_plain else b""


def _values(graph: Graph) -> _Values:
    """Each key, by its node and attribute. A vocabulary is Python state in one format and a variable in another."""
    values: _Values = {
        (node.id, name.replace(PYTHON_STATE, VARIABLE)): key for node in graph.nodes for name, key in node.keys.items()
    }
    values.update({(None, key): key for key in graph.unclaimed})
    return values


def _label(graph: Graph, node: int | None, key: str) -> str:
    if node is None:
        return key
    return graph.path(node) if VARIABLE in graph.nodes[node].keys else f"{graph.path(node)} ({key.rpartition('/')[2]})"


def _compare(change: Change, files_a: Files, key_a: str, files_b: Files, key_b: str) -> None:
    before, after = files_a.tensors[key_a], files_b.tensors[key_b]
    dtypes = {before.dtype, after.dtype}
    if dtypes == {"variant"}:  # Its shape means nothing to a user.
        change.status = "same" if files_a.checksums(key_a) == files_b.checksums(key_b) else "changed"
    elif before.shape != after.shape:
        change.status = "reshaped"
    elif len(dtypes) > 1 and dtypes & {"variant", "string"}:
        change.status = "retyped"
    else:
        _measure(change, _elements(files_a, key_a), _elements(files_b, key_b))
        change.status = "retyped" if len(dtypes) > 1 else "changed" if change.differing else "same"


def _elements(files: Files, key: str) -> np.ndarray:
    """A hash table is written in no set order, so its rows are put in that of its keys."""
    values = files.load(key)
    table = _OF_A_TABLE.fullmatch(key)
    if table and (keys := f"{table[1]}-keys") in files.tensors and values.ndim and len(values):
        rows = files.load(keys)
        if rows.shape[:1] == values.shape[:1]:
            values = values[np.lexsort(rows.reshape(len(rows), -1).T)]
    return values.ravel()


@np.errstate(all="ignore")
def _measure(change: Change, a: np.ndarray, b: np.ndarray) -> None:
    if a.dtype.kind in "OS" or a.dtype.names:
        change.differing = int(np.count_nonzero(a != b))
        return
    change.differing, largest, norm, base = 0, 0.0, 0.0, 0.0
    wide = np.complex128 if "c" in a.dtype.kind + b.dtype.kind else np.float64
    for start in range(0, len(a), _CHUNK):  # In pieces, so that the wide copies stay small.
        old, new = a[start : start + _CHUNK], b[start : start + _CHUNK]
        x, y = old.astype(wide), new.astype(wide)
        if a.dtype == b.dtype and a.dtype.kind in "iu":  # Large integers are not exact as floats.
            gap = np.maximum(old, new).astype(np.uint64) - np.minimum(old, new).astype(np.uint64)
            steps = gap.astype(np.float64)
        elif not np.isfinite((steps := np.abs(y - x)).max()):
            steps, x = steps[(x != y) & ~(np.isnan(x) & np.isnan(y))], x[np.isfinite(x)]
        change.differing += int(np.count_nonzero(steps))
        largest = float(steps.max(initial=largest))
        norm, base = math.hypot(norm, np.linalg.norm(steps)), math.hypot(base, np.linalg.norm(x))
    change.largest, change.norm, change.relative = largest, norm, norm / base if base else None
