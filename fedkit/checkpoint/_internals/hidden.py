"""The variables that TensorFlow overlooks.

It tracks plain lists and dicts by swapping them for its own wrappers. Keras 3 swaps them for Keras's
wrappers first, and TensorFlow does not look inside those, nor inside a set or a defaultdict.
"""

from collections import OrderedDict, deque
from collections.abc import Iterable, Mapping

import keras
import tensorflow as tf

from fedkit.checkpoint._internals.adapted import adapted_children
from fedkit.checkpoint._internals.tracking import Trackable

_OWNERS = (keras.Layer, tf.Module)
_CONTAINERS = (Mapping, list, tuple, set, frozenset, deque, keras.random.SeedGenerator)
# Keras lists all of a layer's parts here, by position. They are searched last, since an attribute is a better name.
_REGISTERS = ("_layers", "_trainable_variables", "_non_trainable_variables", "_seed_generators")


class Holder(Trackable):
    """Stands in for a container in the graph."""

    def __init__(self) -> None:
        self.children: dict[str, Trackable] = {}

    def _trackable_children(self, *args: object, **kwargs: object) -> dict[str, Trackable]:
        return self.children


def hidden_children(owner: Trackable, tracked: dict[str, Trackable]) -> dict[str, Trackable]:
    """What a layer or module holds beyond its `tracked` children: containers, by attribute, and what it adapted."""
    if not isinstance(owner, _OWNERS):
        return {}
    containers = {
        name: value
        for name, value in vars(owner).items()
        if name not in tracked and not name.startswith("_self_") and isinstance(value, _CONTAINERS)
        # On a module, a container that TensorFlow could have wrapped was left out on purpose.
        if isinstance(owner, keras.Layer) or type(value) not in (list, tuple, dict, OrderedDict)
    }
    seen = _within_reach(tracked) if containers else set()
    holders = {name: _hold(containers[name], seen) for name in sorted(containers, key=_REGISTERS.__contains__)}
    return {name: holder for name, holder in holders.items() if holder.children} | adapted_children(owner)


def _within_reach(tracked: dict[str, Trackable]) -> set[int]:
    """The ids of the tracked children and of what their wrappers hold. A Sequential's layers are in `_functional`."""
    seen: set[int] = set()
    stack = list(tracked.values())
    while stack:
        if id(thing := stack.pop()) not in seen:
            seen.add(id(thing))
            if isinstance(thing, (Holder, *_CONTAINERS)) or thing is tracked.get("_functional"):
                stack += tf.train.TrackableView.children(thing).values()
    return seen


def _hold(container: object, seen: set[int]) -> Holder:
    """Mirror nested containers, keeping only the branches that end in something trackable and not yet `seen`."""
    top = Holder()
    seen.add(id(container))
    queue, links = [(top, container)], []
    for holder, items in queue:
        for name, item in _named(items):
            if not isinstance(item, (Trackable, *_CONTAINERS)) or id(item) in seen:
                continue
            seen.add(id(item))
            if not isinstance(item, Trackable):
                queue.append((Holder(), item))
                links.append((holder, str(name)))
            holder.children[str(name)] = item if isinstance(item, Trackable) else queue[-1][0]
    for holder, name in reversed(links):
        if not holder.children[name].children:
            del holder.children[name]
    return top


def _named(container: Iterable[object] | keras.random.SeedGenerator) -> Iterable[tuple[object, object]]:
    if isinstance(container, keras.random.SeedGenerator):
        return [("state", container.state)]
    if isinstance(container, set | frozenset):
        # A set's order changes from run to run. This one puts dense_9 before dense_10.
        parts = [item for item in container if isinstance(item, Trackable)]
        return enumerate(sorted(parts, key=lambda part: (len(name := getattr(part, "name", "")), name)))
    return container.items() if isinstance(container, Mapping) else enumerate(container)
