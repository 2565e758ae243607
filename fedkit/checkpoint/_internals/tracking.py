"""Ask TensorFlow what it would save of an object, and make it save more."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import keras
import tensorflow as tf
from tensorflow.python.checkpoint.saveable_compat import get_saveable_name
from tensorflow.python.checkpoint.util import get_full_name as get_full_name
from tensorflow.python.saved_model.registration import get_registered_saver_name as get_registered_saver_name
from tensorflow.python.trackable.base import Trackable as Trackable

from fedkit.checkpoint.graph import Graph, Tensor, escape


def first_node(root: tf.train.Checkpoint) -> Trackable:
    """In `Checkpoint(model, step=step)` the model is node 0..."""
    return root._saver._graph_view.root


def attached(root: tf.train.Checkpoint) -> dict[str, Trackable]:
    """...and `step` is attached to it from outside."""
    return dict(root._saver._graph_view.attached_dependencies or ())


def own_tensors(thing: Trackable) -> dict[str, Tensor]:
    """What a table, an iterator, a sharded variable or the like stores, by attribute name."""
    values: dict[str, Tensor] = {}
    for name, make in tf.__internal__.tracking.saveable_objects_from_trackable(thing).items():
        prefix = (get_saveable_name(thing) or "") if name == ".TENSORS" else name
        for saveable in tf.nest.flatten(make(name=escape(prefix)) if callable(make) else make):
            values |= {spec.name: Tensor(None, spec.dtype.name) for spec in saveable.specs}
    return values


@contextmanager
def revealing(graph: Graph) -> Iterator[None]:
    """For a while, TensorFlow sees a live graph's hidden edges, and each Keras weight's whole name."""
    with ExitStack() as undo:
        for node, thing in zip(graph.nodes, graph.objects, strict=True):
            if node.hidden:
                extra = {name: graph.objects[node.children[name]] for name in node.hidden}
                # Shadowing the method, unlike tracking the objects, cannot set off an earlier deferred restore.
                undo.enter_context(shadow(thing, "_trackable_children", partial(_listing_also, extra)))
            # In a subclassed model, the tf.Variable behind `net/head/kernel` is named only `net/kernel`.
            if isinstance(thing, keras.Variable) and hasattr(thing.value, "_handle_name"):
                undo.callback(setattr, thing.value, "_handle_name", thing.value._handle_name)
                thing.value._handle_name = f"{thing.path}:0"
        yield


@contextmanager
def shadow(thing: Trackable, method: str, replacement: Callable[..., object]) -> Iterator[None]:
    """For a while, send one object's calls of a method to `replacement(original, ...)`."""
    vars(thing)[method] = partial(replacement, getattr(thing, method))
    try:
        yield
    finally:
        vars(thing).pop(method, None)


def _listing_also(
    extra: dict[str, Trackable], list_children: Callable[..., dict[str, Trackable]], *args: object, **kwargs: object
) -> dict[str, Trackable]:
    return list_children(*args, **kwargs) | extra
