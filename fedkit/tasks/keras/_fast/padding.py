"""Whether a short batch may be filled up with rows of weight zero.

That is exact only if no example affects another's loss, which BatchNorm, for one, breaks. So every part of
the model must be of a kind that is known to keep examples apart.
"""

import keras
from keras import layers, losses
from keras.src.models.functional import Functional

from fedkit.tasks.keras._fast.lowering.forms import ELEMENTWISE

_LAYERS = {
    layers.InputLayer, layers.Dense, layers.Conv1D, layers.Conv2D, layers.Flatten, layers.Reshape, layers.Rescaling,
    layers.Activation, layers.ReLU, layers.LeakyReLU, layers.Dropout, layers.Add,
    layers.MaxPooling1D, layers.MaxPooling2D, layers.AveragePooling1D, layers.AveragePooling2D,
    layers.GlobalMaxPooling1D, layers.GlobalMaxPooling2D, layers.GlobalAveragePooling1D, layers.GlobalAveragePooling2D,
}  # fmt: skip
_ACTIVATIONS = (None, keras.activations.softmax, keras.activations.sigmoid, *ELEMENTWISE)
_LOSSES = {
    losses.sparse_categorical_crossentropy,
    losses.categorical_crossentropy,
    losses.binary_crossentropy,
    losses.mean_squared_error,
    losses.mean_absolute_error,
}


def allows_padding(model: keras.Model) -> bool:
    """For a model whose loss has been called once."""
    if not _keeps_examples_apart(model) or [len(output.shape) for output in model.outputs] != [2]:
        return False
    return "compute_loss" not in vars(model) and all(_is_mean(entry.loss) for entry in model._compile_loss._flat_losses)


def _keeps_examples_apart(part: keras.Operation) -> bool:
    if getattr(part, "activity_regularizer", None) is not None or "call" in vars(part):
        return False
    if type(part) is keras.Sequential:
        return part._functional is not None and _keeps_examples_apart(part._functional)
    if type(part) is Functional:
        return all(map(_keeps_examples_apart, part.operations))
    return type(part) in _LAYERS and getattr(part, "activation", None) in _ACTIVATIONS


def _is_mean(loss: keras.Loss) -> bool:
    """Whether it is the plain mean of one number for each example."""
    if not type(loss).__module__.startswith("keras.") or getattr(loss, "fn", None) not in _LOSSES:
        return False
    options = loss._fn_kwargs
    return (
        loss.reduction == "sum_over_batch_size"
        and options.get("ignore_class") is None
        and options.get("axis", -1) == -1
    )
