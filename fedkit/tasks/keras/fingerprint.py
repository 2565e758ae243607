"""A compiled model as texts that stay the same exactly as long as its behaviour does.

Two runs compare only the entries that both have. An exact entry has the libraries' versions in its name, so that
an upgrade blocks no resume. The probe's numbers are compared roughly, and hold across upgrades.
"""

import json
import re
from contextlib import suppress
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from fedkit._fingerprint import digest, roughly
from fedkit.data.examples import Examples
from fedkit.tasks.keras._fast.graphs import written_by
from fedkit.tasks.keras._fast.internals import compile_settings, in_frozen_layers, layers_of
from fedkit.tasks.keras._fast.twin import Twin
from fedkit.tasks.keras.probe import probe_extremes, probe_scores, probe_step
from fedkit.tasks.keras.variables import is_seed_state, without

# Keras numbers these anew for every model, or fills them with a notebook cell's temporary path.
_INCIDENTAL = re.compile("name|shared_object_id|build_config|code|module")
# A resumed run replaces the first weights, and each job seeds its own generators.
_FIRST_VALUES = re.compile(".*initializer|seed")


def describe_behaviour(twin: Twin) -> dict[str, str]:
    """What the model does, which also proves that a copy in another process is the same model."""
    versions = f"Keras {keras.__version__}, TensorFlow {tf.__version__}"
    # The graphs hold all of the user's code, down to a schedule's last boundary and a constraint that rarely binds.
    found = {f"{name} ({versions})": text for name, text in twin.digests.items()}
    found["probe's rates and constraints"] = roughly(probe_extremes(twin.plain))
    return found | {"variables outside the model": digest(*twin.read_outside)}


def describe_probes(twin: Twin, sample: Examples, test_sample: Examples) -> dict[str, str]:
    """The same as numbers, for a resume under other versions. They take seconds for a deep model."""
    found = {}
    # Another version or processor may rightly change random masks, and sums in half precision.
    if not any(layer.compute_dtype in ("float16", "bfloat16") for layer in layers_of(twin.model)):
        if not any(map(is_seed_state, written_by(twin.traced_test))):
            found["probe's scores"] = roughly(probe_scores(twin, test_sample))
        if not any(map(is_seed_state, written_by(twin.traced_step))) and twin.is_unchanged(sample):
            found["probe's training step"] = roughly(probe_step(twin, sample))
    return found


def describe_settings(twin: Twin, initial: keras.Model) -> dict[str, str]:
    """What the model says of itself, which tells a reader what changed. `initial` is an untouched copy."""
    settings, layers, variables = compile_settings(initial), layers_of(initial), twin.plain.variables
    kinds = _plain([type(layer).__name__ if isinstance(layer, keras.Model) else layer for layer in layers])
    configs = {
        "layer settings": _plain(kinds, _FIRST_VALUES),
        "optimizer": _plain(initial.optimizer),
        "loss": _plain([settings["loss"], settings["loss_weights"]]),
        "metrics": _plain([settings["metrics"], settings["weighted_metrics"]]),
    }
    values = dict(zip(map(id, variables.all), initial.get_weights(), strict=True))
    frozen = without(twin.model.non_trainable_weights, shared_in_format_1(twin.model))
    personal = set(map(id, variables.personal.variables))
    words = [layer.get_vocabulary() for layer in layers if hasattr(layer, "get_vocabulary")]
    return {
        **{f"{name} (Keras {keras.__version__})": json.dumps(config) for name, config in configs.items()},
        # Only format 1 has "layers", initializers and all. The digest keeps two later runs from comparing them.
        f"layers (Keras {digest(np.array(json.dumps(kinds)))})": json.dumps(kinds),
        "weight shapes": json.dumps([(*weight.shape, weight.dtype, weight.trainable) for weight in initial.weights]),
        "personal weights": str([position for position, key in enumerate(values) if key in personal]),
        "frozen weights": digest(*(values[id(weight)] for weight in frozen)),
        "other fixed weights": digest(*(values[id(weight)] for weight in without(variables.fixed, frozen))),
        "vocabularies": digest(*map(np.array, words)),
    }


def shared_in_format_1(model: keras.Model) -> list[keras.Variable]:
    """The weights that run folders of format 1 hold as statistics, whether or not they ever change."""
    return without([w for w in model.non_trainable_weights if "float" in w.dtype], in_frozen_layers(model))


def _plain(value: Any, ignored: re.Pattern[str] = _INCIDENTAL) -> object:
    if isinstance(value, dict):
        kept = {str(key): item for key, item in value.items() if item is not None}
        return {key: _plain(item, ignored) for key, item in kept.items() if not ignored.fullmatch(key)}
    if isinstance(value, list | tuple):
        return [_plain(item, ignored) for item in value]
    if value is None or isinstance(value, str | int | float):
        return value
    with suppress(AttributeError, NotImplementedError):
        return {type(value).__name__: _plain(value.get_config())}
    return getattr(value, "__name__", type(value).__name__)
