"""Nests of mappings, lists, tuples and named tuples. Unlike in optree, a mapping's order counts: columns follow it."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np

from fedkit.errors import HistoryError, ReleaseError

type Nest = object
"""A leaf, such as a number, an array or a model, or a mapping, list or tuple of nests."""
type LeafPath = tuple[Hashable, ...]
OMIT = object()
_DEEPEST = 100


def map_leaves(function: Callable[[LeafPath, object], object], nest: Nest, path: LeafPath = ()) -> Any:
    """The same nest with each leaf replaced by `function(path, leaf)`, or left out where that gives OMIT."""
    if isinstance(nest, (float, int)) or not isinstance(nest, (list, tuple, Mapping)):  # The first test is quicker.
        return function(path, nest)
    if len(path) == _DEEPEST:
        raise ReleaseError(f"The value is nested more than {_DEEPEST} deep. Does it contain itself?")
    fields = getattr(nest, "_fields", None)
    items = nest.items() if isinstance(nest, Mapping) else zip(fields or range(len(nest)), nest, strict=True)
    kept = {name: new for name, old in items if (new := map_leaves(function, old, (*path, name))) is not OMIT}
    if nest and not kept:
        return OMIT
    if isinstance(nest, Mapping):
        return OrderedDict(kept) if isinstance(nest, OrderedDict) else kept
    if fields:
        return type(nest)(*kept.values()) if len(kept) == len(fields) else kept
    return list(kept.values()) if isinstance(nest, list) else tuple(kept.values())


def leaves(nest: Nest) -> list[tuple[LeafPath, object]]:
    """Each leaf with its path, in order."""
    found: list[tuple[LeafPath, object]] = []
    map_leaves(lambda path, leaf: found.append((path, leaf)), nest)
    return found


def flat_name(path: LeafPath) -> str:
    return "/".join(map(str, path)) or "value"


def merged(old: Nest, new: Nest, key: Hashable, path: LeafPath = ()) -> Any:
    """Two releases under one key as one. The second may add names and repeat values, but change none."""
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        both = {name: merged(old[name], new[name], key, (*path, name)) for name in new if name in old}
        return {**old, **new, **both}
    try:
        np.testing.assert_equal(new, old)
    except AssertionError:
        raise HistoryError(
            f"Key {key!r} already holds another {flat_name(path)!r}. Use a new key, a new manager for a new run, "
            "or rewind to an earlier key first."
        ) from None
    return old
