"""The object graph as plain data. Files and live objects give the same type."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

from fedkit.checkpoint.display import Report, Row, count

GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"
ATTRIBUTES = "/.ATTRIBUTES/"
VARIABLE = "VARIABLE_VALUE"
PYTHON_STATE = "py_state"
COUNTER = "save_counter"
VOCABULARY, BOUNDARIES = "vocabulary", "boundaries"
"""The edges from a Keras layer to what it learned in `adapt`."""
_DEEPEST_INDENT = 30

type LiveObject = Any
"""Whatever TensorFlow can save: a variable, a table, a layer, an optimizer or one of the user's own."""
type Format = Literal["object-based", "name-based", "keras", "live"]


def escape(name: str) -> str:
    """Write an edge's name so that it cannot be taken for two edges, or for a marker such as `.ATTRIBUTES`.

    >>> escape("a.b/c")
    'a..b.Sc'
    """
    return name.replace(".", "..").replace("/", ".S")


def snake_case(name: str) -> str:
    """What Keras names a layer of this class.

    >>> snake_case("Conv2DTranspose")
    'conv2d_transpose'
    """
    return re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", re.sub(r"\W", "", name)).lower()


def naturally(name: str) -> str:
    """A key that sorts `dense_9` before `dense_10`."""
    return re.sub(r"\d+", lambda number: number[0].zfill(9), name)


class Tensor(NamedTuple):
    """A value's shape and dtype. In a live graph, None stands for what may vary."""

    shape: tuple[int | None, ...] | None
    dtype: str

    def __str__(self) -> str:
        return self.dtype if self.shape is None else f"{self.dtype}{list(self.shape)}"


class Slot(NamedTuple):
    """Node `node` is what `optimizer` keeps under `name` for `variable`. All three are node ids."""

    optimizer: int
    variable: int
    name: str
    node: int


@dataclass(slots=True)
class Node:
    """One object: a module, a list, a variable..."""

    id: int
    parent: int | None = None
    """The node from which the breadth-first walk first reached this one. The root and slots have none."""
    edge: str = ""
    """The name of the edge from `parent`."""
    children: dict[str, int] = field(default_factory=dict)
    """Every edge that leaves this node, in order, and the node that it leads to."""
    keys: dict[str, str] = field(default_factory=dict)
    """The key of each value that the node holds, by attribute name, such as `VARIABLE_VALUE`."""
    name: str = ""
    """A variable's readable name, which TensorFlow calls `full_name`."""
    saver: str = ""
    """The registered saver that stores this node under keys of its own choice."""
    hidden: tuple[str, ...] = ()
    """The edges in `children` that TensorFlow follows only inside `whole`."""

    @property
    def kind(self) -> str:
        """One of "variable", "Python state", "registered", "state" (a table, an iterator...) and "object"."""
        if self.saver:
            return "registered"
        if VARIABLE in self.keys:
            return "variable"
        if PYTHON_STATE in self.keys:
            return "Python state"
        return "state" if self.keys else "object"

    @property
    def has_value(self) -> bool:
        return bool(self.keys or self.saver)


@dataclass(repr=False)
class Graph(Report):
    """Objects, the named edges between them, and the values that they hold."""

    nodes: list[Node]
    """In breadth-first order from the root, node 0. Slots come last."""
    tensors: dict[str, Tensor]
    """Each stored key's shape and dtype."""
    format: Format
    slots: list[Slot] = field(default_factory=list)
    sizes: dict[str, int] = field(default_factory=dict)
    """Each stored key's size in bytes."""
    source: str = ""
    """The prefix or file that was read."""
    objects: Sequence[LiveObject] = field(default=(), compare=False)
    """In a live graph, the object behind each node."""
    layers: dict[int, str] = field(default_factory=dict, compare=False)
    """The nodes that are known to be Keras layers or optimizers, each with its class's `snake_case` if that is too."""

    columns = ("object", "node", "holds", "bytes", "name")

    @classmethod
    def of_names(cls, tensors: Mapping[str, Tensor], format: Format, sizes: dict[str, int], source: str) -> Graph:
        """For a file with no object graph: the tree that the slashes in its keys spell."""
        nodes = [Node(0)]
        level = [(nodes[0], key, iter(key.split("/"))) for key in tensors]
        while level:
            below = []
            for node, key, edges in level:
                if (edge := next(edges, None)) is None:
                    node.keys, node.name = {VARIABLE: key}, key
                    continue
                if node.children.setdefault(edge, len(nodes)) == len(nodes):
                    nodes.append(Node(len(nodes), node.id, edge))
                below.append((nodes[node.children[edge]], key, edges))
            level = below
        return cls(nodes, dict(tensors), format, sizes=sizes, source=source)

    @property
    def bytes(self) -> int:
        return sum(self.sizes.values())

    @property
    def edges(self) -> list[tuple[int, str, int]]:
        """Every (parent, name, child), in the order that the walk meets them."""
        return [(node.id, name, child) for node in self.nodes for name, child in node.children.items()]

    @property
    def is_flat(self) -> bool:
        """Whether it is only a list of named values, as a TF1 checkpoint and an `.h5` file of the older kind are."""
        return self.format == "name-based" or (self.format == "keras" and not self.layers)

    def tensor(self, node: int) -> Tensor:
        """A node's value or, if it has several, its first."""
        keys = self.nodes[node].keys
        return self.tensors[next(iter(keys.values()))] if keys else Tensor(None, self.nodes[node].saver)

    def path(self, node: int) -> str:
        """The names on the first shortest way from the root to a node. Its keys begin with this."""
        if slot := self._slot_of.get(node):
            return f"{self._route(slot.variable)}/.OPTIMIZER_SLOT/{self._route(slot.optimizer)}/{escape(slot.name)}"
        return self._route(node)

    def _route(self, id: int) -> str:
        routes, unknown, node = self._routes, [], self.nodes[id]
        while node.parent is not None and node.id not in routes:
            unknown.append(node.edge if self.format in ("name-based", "keras") else escape(node.edge))
            node = self.nodes[node.parent]
        if unknown:
            known = [] if node.parent is None else [routes[node.id]]
            routes[id] = "/".join(known + unknown[::-1])
            if len(unknown) > 1:  # Its siblings will be asked for too.
                routes[self.nodes[id].parent] = routes[id][: -len(unknown[0]) - 1]
        return routes.get(id, "")

    @cached_property
    def _routes(self) -> dict[int | None, str]:
        """Those worked out so far."""
        return {}

    @cached_property
    def _slot_of(self) -> dict[int, Slot]:
        return {slot.node: slot for slot in self.slots}

    @cached_property
    def aliases(self) -> dict[int, list[tuple[int, str]]]:
        """For each shared node, the (parent, name) of the edges to it other than the one in its path."""
        aliases = defaultdict(list)
        for parent, name, child in self.edges:
            if (parent, name) != (self.nodes[child].parent, self.nodes[child].edge):
                aliases[child].append((parent, name))
        return dict(aliases)

    @cached_property
    def cycles(self) -> list[list[int]]:
        """The groups of nodes that lead back to themselves."""
        import networkx

        graph = networkx.DiGraph([(parent, child) for parent, _, child in self.edges])
        groups = map(sorted, networkx.strongly_connected_components(graph))
        return sorted(group for group in groups if len(group) > 1 or graph.has_edge(group[0], group[0]))

    @cached_property
    def unclaimed(self) -> list[str]:
        """The stored keys that no node names: those that registered savers chose."""
        claimed = {GRAPH_KEY, *(key for node in self.nodes for key in node.keys.values())}
        return [key for key in self.tensors if key not in claimed]

    def describe(self, id: int) -> str:
        """What a node holds, in a few words."""
        node = self.nodes[id]
        if node.kind == "variable":
            return str(self.tensors[node.keys[VARIABLE]])
        if node.kind == "state":
            return ", ".join(f"{name} {self.tensors[key]}" for name, key in node.keys.items())
        return {"registered": f"saved by {node.saver}", "object": ""}.get(node.kind, node.kind)

    def headline(self) -> str:
        parts = [count(len(self.nodes), "node"), count(len(self.tensors), "tensor")]
        parts += [count(len(self.slots), "slot")] if self.slots else []
        if self.format == "live":
            return f"Live objects: {', '.join(parts)}"
        return f"{self.source} ({self.format}): {', '.join(parts)}, {count(self.bytes, 'byte')}"

    def rows(self, everything: bool = False) -> Iterator[Row]:
        """The graph as an indented tree. Branches that lead to no value appear only with `everything`."""
        shown = range(len(self.nodes)) if everything else self._leading_to_values()
        if self.nodes[0].has_value:
            yield self._row("(root)", 0)
        stack = [(0, 0, name, child) for name, child in reversed(self.nodes[0].children.items())]
        while stack:
            depth, parent, name, child = stack.pop()
            node, label = self.nodes[child], "  " * min(depth, _DEEPEST_INDENT) + name
            if child not in shown:
                continue
            if (node.parent, node.edge) != (parent, name):
                yield (label, str(child), self.describe(child), "", f"-> {self.path(child) or '(root)'}")
                continue
            yield self._row(label, child)
            stack += [(depth + 1, child, *edge) for edge in reversed(node.children.items())]
        for slot in self.slots:
            yield self._row(f"slot {slot.name} of {self.path(slot.variable)}", slot.node)
        for key in self.unclaimed:
            yield (key, "", str(self.tensors[key]), self._size([key]), "")

    def _row(self, label: str, id: int) -> Row:
        node = self.nodes[id]
        name = "" if self.format == "name-based" else node.name
        return (label, str(id), self.describe(id), self._size(node.keys.values()), name)

    def _size(self, keys: Iterable[str]) -> str:
        sizes = [self.sizes[key] for key in keys if key in self.sizes]
        return f"{sum(sizes):,}" if sizes else ""

    def _leading_to_values(self) -> set[int]:
        found: set[int] = set()
        stack = [node.id for node in self.nodes if node.has_value]
        while stack:
            if (id := stack.pop()) not in found:
                found.add(id)
                stack += [parent for parent, _ in self.aliases.get(id, ())]
                stack += [parent] if (parent := self.nodes[id].parent) is not None else []
        return found

    def to_dict(self) -> dict[str, object]:
        return {
            "source": self.source,
            "format": self.format,
            "bytes": self.bytes,
            "nodes": [{**asdict(node), "kind": node.kind} for node in self.nodes],
            "slots": [slot._asdict() for slot in self.slots],
            "cycles": self.cycles,
            "tensors": {key: {**spec._asdict(), "bytes": self.sizes.get(key)} for key, spec in self.tensors.items()},
        }
