"""Clients that misbehave, for trying out the robust rules."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from fedkit.data.federated import FederatedData
from fedkit.errors import DataError, SettingError, check_number
from fedkit.jobs import ClientId, PlainData, Vector
from fedkit.randomness import derive
from fedkit.strategies.base import Setting, Update
from fedkit.strategies.wrappers import Wrapper, with_delta


def faulty_clients(clients: Iterable[ClientId], fraction: float = 0.2, seed: int = 0) -> list[ClientId]:
    """The clients that `Faulty` and `flip_labels` choose. A larger fraction only adds to them.

    >>> len(faulty_clients(range(10), fraction=0.3))
    3
    """
    check_number("fraction", fraction, high=1)
    everyone = list(clients)
    chosen = derive(seed, "faulty").permutation(len(everyone))[: round(fraction * len(everyone))]
    return [everyone[position] for position in sorted(chosen)]


@dataclass(frozen=True)
class Faulty(Wrapper, vetted=True):
    """Some clients send `scale`·Δ in place of Δ: −1 flips an update, 100 blows it up and 0 does no work.

    Put it outermost, so that the defence inside sees what they sent: `Faulty(Clipped(FedAvg()))`.

    Args:
        strategy: What the server does with the updates.
        fraction: The share of all clients that are faulty, chosen once from the simulation's seed.
        scale: What they multiply their Δ by.
        clients: The ids of the faulty clients, in place of `fraction`.

    >>> x, y = np.array([1.0]), np.array([4.0])
    >>> Faulty(clients=["a"]).apply(x, [Update("a", 1, 0, y, y - x)], None)
    (array([-2.]), None)
    """

    fraction: float = 0.2
    scale: float = -1.0
    clients: Collection[ClientId] | None = None
    _chosen: frozenset[ClientId] | None = field(default=None, repr=False, compare=False, kw_only=True)
    needs_each_update = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("fraction", self.fraction, high=1)
        check_number("scale", self.scale, low=-math.inf)
        if self.clients is not None:
            object.__setattr__(self, "clients", _as_ids(self.clients))

    def bind(self, setting: Setting) -> Self:
        chosen = _choose(setting.task.clients, self.fraction, self.clients, setting.seed)
        return replace(super().bind(setting), _chosen=chosen)

    def apply(self, weights: Vector, updates: Iterable[Update], state: PlainData) -> tuple[Vector, PlainData]:
        faulty = self.clients if self._chosen is None else self._chosen
        if faulty is None:
            raise SettingError("Outside a Simulation there is no population to choose from: give Faulty its clients.")
        sent = (with_delta(u, self.scale * u.delta) if u.client in faulty else u for u in updates)
        return super().apply(weights, sent, state)


def flip_labels(
    data: FederatedData, fraction: float = 0.2, *, clients: Collection[ClientId] | None = None, seed: int = 0
) -> FederatedData:
    """A copy of `data` in which faulty clients have the classes in reverse: of ten digits, y becomes 9 − y.

    Labels are class numbers or one-hot rows. The test set and held-out rows stay true. Name the `clients`, or
    leave the choice to `fraction` and `seed`.

    >>> data = FederatedData({"a": ([0.1, 0.2], [0, 1]), "b": ([0.3], [2])})
    >>> x, y = flip_labels(data, clients=["a"]).clients["a"]
    >>> y
    array([2, 1])
    """
    labels = [examples[1] for _, examples in data.parts()]
    if not all(isinstance(y, np.ndarray) and (y.dtype.kind != "f" or (y % 1 == 0).all()) for y in labels):
        raise DataError("Only class labels can be flipped: expected one array of whole numbers or one-hot rows.")
    one_hot = labels[0].ndim > 1 and labels[0].shape[-1] > 1 and all((y.sum(axis=-1) == 1).all() for y in labels)
    classes = np.unique(np.concatenate(labels))
    flipped = dict(data.clients)
    for client in _choose(list(flipped), fraction, clients, seed):
        x, y, *weights = flipped[client]
        flipped[client] = x, (y[..., ::-1] if one_hot else classes[::-1][classes.searchsorted(y)]), *weights
    return FederatedData(flipped, data.test, held_out=data.held_out, preparation=data.preparation)


def _as_ids(given: object) -> tuple[ClientId, ...]:
    """In a fixed order, since a set's repr differs between runs."""
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise SettingError(f"clients must be a list of client ids, found {given!r}.")
    return tuple(sorted(given, key=repr))


def _choose(everyone: Sequence[ClientId], fraction: float, named: object, seed: int) -> frozenset[ClientId]:
    if named is None:
        chosen = frozenset(faulty_clients(everyone, fraction, seed))
        if fraction and not chosen:
            raise SettingError(f"A fraction of {fraction} of {len(everyone)} clients is nobody: raise it.")
        return chosen
    chosen = frozenset(_as_ids(named))
    if unknown := chosen.difference(everyone):
        raise SettingError(f"There is no client {_as_ids(unknown)[0]!r}: ids look like {everyone[0]!r}.")
    return chosen
