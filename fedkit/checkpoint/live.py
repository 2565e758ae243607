"""The object graph of live objects: the breadth-first walk that gives each value its key."""

from collections.abc import Iterator
from contextlib import contextmanager

import keras
import tensorflow as tf

from fedkit.checkpoint._internals import tracking
from fedkit.checkpoint._internals.hidden import hidden_children
from fedkit.checkpoint._internals.tracking import Trackable
from fedkit.checkpoint.graph import ATTRIBUTES, PYTHON_STATE, VARIABLE, Graph, Node, Slot, Tensor, snake_case
from fedkit.errors import CheckpointError


def walk(root: Trackable, hidden: bool = False) -> Graph:
    """The graph that `root.write` would store, with the same node ids and keys. It changes nothing.

    Args:
        root: A `tf.train.Checkpoint`, or an object to put at the root of one.
        hidden: Also follow the edges that TensorFlow overlooks, as it does inside `whole`.

    >>> shared = tf.Variable(1.0)
    >>> list(walk(tf.train.Checkpoint(b=shared, a=[shared, tf.Variable(2.0)])).tensors)
    ['b/.ATTRIBUTES/VARIABLE_VALUE', 'a/1/.ATTRIBUTES/VARIABLE_VALUE']
    """
    root = as_checkpoint(root)
    objects, nodes = [tracking.first_node(root)], [Node(0)]
    ids = {id(objects[0]): 0}

    # The list is its own queue: the loop reaches what it appends, so nearer objects are always named first.
    for node in nodes:
        children = _children(objects[node.id])
        if hidden:
            extra = hidden_children(objects[node.id], children)
            children, node.hidden = children | extra, tuple(extra)
        if node.id == 0:
            children |= tracking.attached(root)
        for name, child in children.items():
            if id(child) not in ids:
                ids[id(child)] = len(nodes)
                objects.append(child)
                nodes.append(Node(len(nodes), parent=node.id, edge=name))
            node.children[name] = ids[id(child)]

    slots = []
    for optimizer, variable, name, slot in list(_slots(objects)):
        slots.append(Slot(optimizer, variable, name, node=len(nodes)))
        objects.append(slot)
        nodes.append(Node(len(nodes)))

    graph = Graph(nodes, {}, "live", slots, objects=objects)
    for node, thing in zip(nodes, objects, strict=True):
        node.name = thing.path if hidden and isinstance(thing, keras.Variable) else tracking.get_full_name(thing)
        if isinstance(thing, keras.Layer):
            graph.layers[node.id] = snake_case(type(thing).__name__)
        node.saver = tracking.get_registered_saver_name(thing) or ""
        for attribute, tensor in ({} if node.saver else _values(thing)).items():
            node.keys[attribute] = graph.path(node.id) + ATTRIBUTES + attribute
            graph.tensors[node.keys[attribute]] = tensor
    return graph


@contextmanager
def whole(root: Trackable) -> Iterator[None]:
    """Within this block, TensorFlow saves and restores what it otherwise overlooks.

    That is Keras 3 layers and weights held in a list, dict or set, weights held in no attribute,
    the seed state of layers such as Dropout, and vocabularies. Afterwards the objects are as they were.
    """
    with tracking.revealing(walk(root, hidden=True)):
        yield


def as_checkpoint(root: Trackable) -> tf.train.Checkpoint:
    if isinstance(root, tf.train.Checkpoint | tf.compat.v1.train.Checkpoint):
        return root
    if not isinstance(root, Trackable):
        raise CheckpointError(f"Expected a tf.train.Checkpoint, a module or a model, found {type(root).__name__}.")
    return tf.train.Checkpoint(root)


def is_variable(thing: Trackable) -> bool:
    return isinstance(thing, (tf.Variable, keras.Variable))


def _children(thing: Trackable) -> dict[str, Trackable]:
    try:
        return tf.train.TrackableView.children(thing)
    except ValueError as error:
        raise CheckpointError(f"TensorFlow cannot track a {type(thing).__name__}: {error}") from error


def _slots(objects: list[Trackable]) -> Iterator[tuple[int, int, str, tf.Variable]]:
    """A slot belongs to an optimizer and a variable together, so it is saved only if the walk reached both."""
    optimizers = [(id, thing) for id, thing in enumerate(objects) if hasattr(thing, "get_slot_names")]
    variables = [
        (id, thing) for id, thing in enumerate(objects if optimizers else ()) if isinstance(thing, tf.Variable)
    ]
    for optimizer_id, optimizer in optimizers:
        for name in optimizer.get_slot_names():
            for variable_id, variable in variables:
                try:
                    slot = optimizer.get_slot(variable, name)
                except AttributeError, KeyError:  # How Keras 2 optimizers say that there is none.
                    continue
                if slot is not None:
                    yield optimizer_id, variable_id, name, slot


def _values(thing: Trackable) -> dict[str, Tensor]:
    """What an object stores, by attribute name."""
    if is_variable(thing):
        shape, dtype = thing.shape, thing.dtype
        return {VARIABLE: Tensor(None if shape.rank is None else tuple(shape.as_list()), getattr(dtype, "name", dtype))}
    if isinstance(thing, tf.train.experimental.PythonState):
        return {PYTHON_STATE: Tensor((), "string")}
    return tracking.own_tensors(thing)
