"""An object graph, or the difference between two, as the plain data that is drawn."""

from collections import defaultdict
from typing import TypedDict

from fedkit.checkpoint.comparing import Change, Diff
from fedkit.checkpoint.display import count, printable
from fedkit.checkpoint.graph import Graph
from fedkit.errors import SettingError

type Link = tuple[str, int, str]
"""An edge's name, node and role. The role is "first" for the edge that gave the node its path, "alias" for any
other edge, and "slot" from a variable to what an optimizer keeps for it."""

MOST_NODES = 200_000
DEEPEST = 1_000
# What a node's status is drawn in. The status is always written too, so that colour is never the only sign.
TONES = {
    "variable": "blue",
    "slot": "purple",
    "Python state": "green",
    "state": "green",
    "registered": "orange",
    "same": "grey",
    "changed": "orange",
    "added": "blue",
    "removed": "red",
    "reshaped": "purple",
    "retyped": "purple",
}


class Drawn(TypedDict, total=False):
    """One node."""

    path: str
    links: list[Link]
    number: int | None
    name: str
    empty: bool
    # If it has a value:
    status: str
    tone: str
    holds: str
    note: str
    keys: list[str]
    size: str
    # In a diff:
    change: str
    was: str


def drawn_graph(graph: Graph) -> list[Drawn]:
    """The nodes in the graph's own order, then one for each key that a registered saver chose."""
    return _marked_empty(_nodes(graph))


def drawn_diff(diff: Diff) -> list[Drawn]:
    """The newer graph, with what only the older one has grafted on, and each value's change as its status."""
    old, nodes = _nodes(diff.a), _nodes(diff.b)
    place, unclaimed = dict(diff.pairs), _unclaimed(diff.b)
    was_unclaimed = _unclaimed(diff.a)
    place |= {id: unclaimed[key] for key, id in was_unclaimed.items() if key in unclaimed}
    queue, removed = [0], _ways_to([change.a for change in diff.removed if change.a is not None], old)
    removed |= set(was_unclaimed.values())
    for parent in queue:
        for name, child, role in old[parent]["links"]:
            if role == "alias" or child not in removed:
                continue
            queue.append(child)
            if child not in place:
                place[child] = len(nodes)
                nodes[place[parent]]["links"].append((name, len(nodes), role))
                nodes.append(old[child] | {"number": None, "links": []})

    # A table has several values. Going last, one that differs has the last word.
    for change in sorted(diff.changes, key=lambda change: change.status != "same"):
        if change.key_b is not None:
            node = nodes[unclaimed[change.key_b] if change.b is None else change.b]
        else:
            node = nodes[place[was_unclaimed[str(change.key_a)] if change.a is None else change.a]]
        node |= _described_change(diff, change)
        node["note"] += _own_name(node)
    return _marked_empty(nodes)


def _ways_to(ids: list[int], nodes: list[Drawn]) -> set[int]:
    """These nodes, and those above them."""
    parents = {child: id for id, node in enumerate(nodes) for _, child, role in node["links"] if role != "alias"}
    for id in ids:
        if id in parents:
            ids.append(parents.pop(id))
    return set(ids)


def _nodes(graph: Graph) -> list[Drawn]:
    _check_size(graph)
    slots, nodes = {slot.node for slot in graph.slots}, []
    for node in graph.nodes:
        status = "slot" if node.id in slots else node.kind if node.has_value else ""
        drawn = _node(graph, graph.path(node.id), status, graph.describe(node.id), list(node.keys.values()))
        for name, child in node.children.items():
            is_first = (graph.nodes[child].parent, graph.nodes[child].edge) == (node.id, name)
            drawn["links"].append((printable(name), child, "first" if is_first else "alias"))
        drawn |= {"number": node.id, "name": printable(node.name)}
        if node.has_value and status != "slot":
            drawn["note"] += _own_name(drawn)
        nodes.append(drawn)
    for slot in graph.slots:
        nodes[slot.variable]["links"].append((f"slot {printable(slot.name)}", slot.node, "slot"))
    for key, id in _unclaimed(graph).items():
        nodes[0]["links"].append((printable(key), id, "first"))
        nodes.append(_node(graph, key, "registered", str(graph.tensors[key]), [key]))
    return nodes


def _node(graph: Graph, path: str, status: str, holds: str, keys: list[str]) -> Drawn:
    node: Drawn = {"path": printable(path), "links": []}
    if status:
        size = sum(graph.sizes.get(key, 0) for key in keys)
        node |= {"status": status, "tone": TONES[status], "holds": printable(holds), "note": printable(holds)}
        node |= {"keys": list(map(printable, keys)), "size": count(size, "byte") if size else ""}
    return node


def _own_name(node: Drawn) -> str:
    """Keras numbers its layers and moments, so only a name such as `dense/kernel` tells them apart."""
    name = node.get("name", "")
    return f"  {name}" if "/" in name and name != node["path"] else ""


def _unclaimed(graph: Graph) -> dict[str, int]:
    return {key: id for id, key in enumerate(graph.unclaimed, start=len(graph.nodes))}


def _described_change(diff: Diff, change: Change) -> Drawn:
    sides = (diff.a, change.key_a), (diff.b, change.key_b)
    holds = " → ".join(dict.fromkeys(str(graph.tensors[key]) for graph, key in sides if key is not None))
    described = Drawn(status=change.status, tone=TONES[change.status], change=change.status, holds=holds)
    described["note"] = f"{change.status} {holds}"
    if change.status == "changed" and change.differing:
        described["change"] = f"{count(change.differing, 'element')} changed"
        if change.largest is not None:
            described["change"] += f", by at most {_brief(change.largest)}"
            amount = "from all zeros" if change.relative is None else f"by {_brief(100 * change.relative)}%"
            described["note"] = f"changed {amount}"
    if change.key_a not in (None, change.key_b):
        described["was"] = printable(str(change.key_a))
    return described


def _brief(size: float) -> str:
    """Three digits, as 1,230 and not 1.23e+03."""
    return f"{float(f'{size:.3g}'):,g}"


def _marked_empty(nodes: list[Drawn]) -> list[Drawn]:
    """Mark the nodes from which no edge leads to a value. Keras makes many."""
    parents = defaultdict(list)
    for id, node in enumerate(nodes):
        node["empty"] = id > 0
        for _, child, _ in node["links"]:
            parents[child].append(id)
    stack = [id for id, node in enumerate(nodes) if "status" in node]
    while stack:
        nodes[id := stack.pop()]["empty"] = False
        stack += parents.pop(id, ())
    return nodes


def _check_size(graph: Graph) -> None:
    depth: dict[int | None, int] = {}
    for node in graph.nodes:
        depth[node.id] = depth.get(node.parent, -1) + 1
    if len(depth) > MOST_NODES or max(depth.values()) > DEEPEST:
        raise SettingError(
            f"The explorer draws up to {MOST_NODES:,} nodes, {DEEPEST:,} deep, and this graph has {len(depth):,}, "
            f"{max(depth.values()):,} deep. fk.checkpoint.read(path).text() lists a graph of any size."
        )
