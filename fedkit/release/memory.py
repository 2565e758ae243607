"""Keep releases in memory."""

import copy
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any

from fedkit.release.base import ReleaseManager, whole_key
from fedkit.release.nests import Nest, map_leaves, merged
from fedkit.release.values import is_array, is_reference, materialize_value, snapshot, without_model


class MemoryReleaseManager(ReleaseManager):
    """Keeps a copy of each value by its key.

    Args:
        keep_model: Also build and keep the Keras model that a simulation offers each round.
    """

    def __init__(self, *, keep_model: bool = False) -> None:
        self.keep_model = keep_model
        self._values: dict[Hashable, Nest] = {}

    async def release(self, value: Nest, key: Hashable) -> None:
        # What a reference gives is made for the occasion, so only its arrays need a copy.
        value = map_leaves(_own_copy, value if self.keep_model else without_model(value))
        value = snapshot(await materialize_value(value))
        self._values[key] = merged(self._values[key], value, key) if key in self._values else value

    async def rewind(self, key: int | None) -> None:
        kept = {} if key is None else self._values
        self._values = {held: value for held, value in kept.items() if whole_key(held) <= whole_key(key)}

    def values(self) -> OrderedDict[Hashable, Any]:
        """The values by key, in the order of their release."""
        return OrderedDict((key, snapshot(value)) for key, value in list(self._values.items()))


def _own_copy(_: object, leaf: object) -> object:
    return leaf if is_array(leaf) or is_reference(leaf) else copy.deepcopy(leaf)
