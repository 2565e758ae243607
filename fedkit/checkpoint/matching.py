"""Walk two graphs side by side, as a restore does."""

import heapq
from collections import deque
from collections.abc import Callable
from itertools import count

from fedkit.checkpoint.graph import Graph, Slot


def match(
    saved: Graph,
    live: Graph,
    is_late: Callable[[int, str], bool] | None = None,
    is_barred: Callable[[Graph, int, str], bool] | None = None,
) -> dict[int, int]:
    """Pair nodes that are reached from the roots by edges of the same names. Any alias is enough.

    A saved node is paired once, with the first live node that it meets. A live node may meet several.

    Args:
        saved: The graph whose edges set the order.
        live: The other graph.
        is_late: Whether to follow an edge, given its live parent and its name, only when no other is left.
        is_barred: Whether never to follow an edge, given its graph, its parent and its name.

    Returns:
        Each paired saved node's live node, in the order of the walk.
    """
    pairs = {0: 0}
    queue = deque([0])
    late: list[tuple[str, int, int, int]] = []
    arrival = count()

    def meet(saved_node: int, live_node: int) -> None:
        if saved_node not in pairs:
            pairs[saved_node] = live_node
            queue.append(saved_node)

    while queue or late:
        if not queue:
            meet(*heapq.heappop(late)[2:])
            continue
        parent = queue.popleft()
        live_children = live.nodes[pairs[parent]].children
        for name, child in saved.nodes[parent].children.items():
            if name not in live_children or child in pairs:
                continue
            if is_barred and (is_barred(saved, parent, name) or is_barred(live, pairs[parent], name)):
                continue
            if is_late and is_late(pairs[parent], name):
                heapq.heappush(late, (name, next(arrival), child, live_children[name]))
            else:
                meet(child, live_children[name])

    # A slot is paired once its optimizer and its variable both are.
    live_slots = {slot[:3]: slot.node for slot in live.slots}
    for slot in slots_in_order(saved, pairs):
        if (place := (pairs.get(slot.optimizer, -1), pairs.get(slot.variable, -1), slot.name)) in live_slots:
            pairs.setdefault(slot.node, live_slots[place])
    return pairs


def slots_in_order(saved: Graph, pairs: dict[int, int]) -> list[Slot]:
    """The saved slots, in the order that the walk met their variables."""
    position = {node: place for place, node in enumerate(pairs if saved.slots else ())}
    return sorted(saved.slots, key=lambda slot: position.get(slot.variable, 0))
