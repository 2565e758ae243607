"""A finite `tf.data.Dataset` of (x, y) or (x, y, sample_weight), read once into arrays."""

from typing import TYPE_CHECKING

import numpy as np
import optree

from fedkit._runtime import machine
from fedkit.errors import DataError

if TYPE_CHECKING:
    import tensorflow as tf

_INFINITE = -1
_MOST_BATCHES = 1_000_000


def is_tf_dataset(thing: object) -> bool:
    """Tells without importing TensorFlow."""
    return hasattr(thing, "element_spec") and hasattr(thing, "as_numpy_iterator")


def read_tf_dataset(dataset: tf.data.Dataset, owner: str) -> tuple[object, ...]:
    """All examples, whether or not they come in batches. `owner` names the data set in errors."""
    import tensorflow as tf

    spec = dataset.element_spec
    leaves = tf.nest.flatten(spec)
    dense = all(isinstance(leaf, tf.TensorSpec) for leaf in leaves)
    if not isinstance(spec, tuple) or len(spec) not in (2, 3) or not dense:
        raise DataError(f"Expected (x, y) pairs of dense tensors in {owner}, found {spec}: use its map method.")
    if dataset.cardinality() == _INFINITE:
        raise DataError(f"The data set of {owner} never ends: remove repeat(), and set the task's epochs.")
    leading = {leaf.shape[0] if leaf.shape.rank else "scalar" for leaf in leaves}
    if any(leaf.shape.rank is None for leaf in leaves) or (len(leading) == 1 and leading.isdisjoint({None, "scalar"})):
        raise DataError(
            f"An element of {owner}, {spec}, could be one example or a batch. "
            "Pass dataset.batch(32) if it is one example, and dataset.unbatch().batch(32) if it is a batch."
        )
    batches, room = [], machine.memory_limit() / 4
    try:
        for batch in (dataset if leading == {None} else dataset.batch(1024)).as_numpy_iterator():
            batches.append(batch)
            room -= sum(array.nbytes for array in optree.tree_leaves(batch))
            if room < 0 or len(batches) > _MOST_BATCHES:
                raise DataError(f"The data set of {owner} is endless or too large for memory: use its take method.")
        if batches:
            return optree.tree_map(lambda *arrays: np.concatenate(arrays), *batches)
    except DataError:
        raise
    except (tf.errors.InvalidArgumentError, ValueError) as error:
        raise DataError(
            f"The examples of {owner} could not be read as rows of one shape. If they are sequences, pad them all to "
            f"one length, as padded_batch does when given padded_shapes. ({error})"
        ) from error
    raise DataError(f"There are no examples in {owner}: it is empty.")
