"""Ways to divide a data set among clients. Every example lands exactly once, and no client is empty."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from fedkit.data.blocks import cut, gathered
from fedkit.data.examples import Arrays, Dataset, Examples, Indices, as_examples, class_labels, count, in_order_of
from fedkit.data.federated import FederatedData
from fedkit.errors import DataError, SettingError, check_count, check_number
from fedkit.randomness import derive


class Scheme(ABC):
    """Gives each example an owner."""

    by_label = True

    @abstractmethod
    def owners(self, labels: Indices, clients: int, rng: np.random.Generator) -> Indices:
        """The client of each example, given its class as 0, 1, 2 and so on. The examples are in random order."""


@dataclass(frozen=True)
class IID(Scheme):
    """Equal, random shares."""

    by_label = False

    def owners(self, labels: Indices, clients: int, rng: np.random.Generator) -> Indices:
        return np.arange(len(labels)) % clients


@dataclass(frozen=True)
class QuantitySkew(Scheme):
    """Random shares whose sizes follow Dirichlet(`alpha`): the smaller `alpha`, the more unequal."""

    alpha: float = 1.0
    by_label = False

    def __post_init__(self) -> None:
        check_number("alpha", self.alpha, above_low=True)

    def owners(self, labels: Indices, clients: int, rng: np.random.Generator) -> Indices:
        owners = np.empty_like(labels)
        for rows in _grouped(labels, int(labels.max()) + 1):
            ends = np.cumsum(rng.dirichlet(np.full(clients, self.alpha))) * len(rows)
            owners[rows] = np.searchsorted(ends[:-1], np.arange(len(rows)) + rng.random())
        return owners


@dataclass(frozen=True)
class Dirichlet(QuantitySkew):
    """Each class is shared out by its own Dirichlet(`alpha`) draw: the smaller `alpha`, the more skew."""

    alpha: float = 0.5
    by_label = True


@dataclass(frozen=True)
class Shards(Scheme):
    """Sort by label, cut into equal shards, and deal `per_client` to each (McMahan et al., 2017)."""

    per_client: int = 2

    def __post_init__(self) -> None:
        check_count("per_client", self.per_client)

    def owners(self, labels: Indices, clients: int, rng: np.random.Generator) -> Indices:
        shards = clients * self.per_client
        if shards > len(labels):
            raise SettingError(f"{len(labels)} examples cannot be cut into {shards} shards.")
        ranks = np.argsort(np.argsort(labels, kind="stable"))
        return (rng.permutation(shards) % clients)[ranks * shards // len(labels)]


@dataclass(frozen=True)
class LabelsPerClient(Scheme):
    """Each client holds exactly `labels` classes, and each class is split evenly among its holders."""

    labels: int = 2

    def __post_init__(self) -> None:
        check_count("labels", self.labels)

    def owners(self, labels: Indices, clients: int, rng: np.random.Generator) -> Indices:
        classes = labels.max() + 1
        if not self.labels <= classes <= clients * self.labels:
            raise SettingError(
                f"{clients} clients with {self.labels} labels each cannot hold exactly {classes} classes."
            )
        holders: list[list[int]] = [[] for _ in range(classes)]
        held = np.zeros(classes)
        for client in range(clients):
            least_held = np.argsort(held + rng.random(classes))[: self.labels]
            held[least_held] += 1
            for label in least_held:
                holders[label].append(client)
        owners = np.empty_like(labels)
        for rows, sharers in zip(_grouped(labels, int(classes)), holders, strict=True):
            if len(rows) < len(sharers):
                raise SettingError(f"A class of {len(rows)} examples cannot be split among {len(sharers)} clients.")
            owners[rows] = np.resize(sharers, len(rows))
        return owners


def partition(
    dataset: Dataset | FederatedData | Examples, scheme: Scheme, clients: int, seed: int = 0
) -> FederatedData:
    """Divide examples among clients numbered from 0. The test set stays whole.

    `dataset` is a `Dataset`, an `(x, y)` pair, a `tf.data.Dataset`, or `FederatedData` to deal out anew.

    >>> partition((np.zeros((10, 3)), np.arange(10) % 2), IID(), clients=4).sizes
    array([3, 3, 2, 2])
    """
    preparation = None
    if isinstance(dataset, FederatedData):
        preparation, dataset = dataset.preparation, Dataset(dataset.pooled(), dataset.test)
    elif not isinstance(dataset, Dataset):
        dataset = Dataset(dataset)
    train = as_examples(dataset.train, "the data set")
    order, owners = deal(train[1], scheme, clients, seed)
    shares = cut(gathered(train, order[in_order_of(owners, clients)]), np.bincount(owners, minlength=clients).tolist())
    return FederatedData(shares, dataset.test, preparation=preparation)


def deal(y: Arrays, scheme: Scheme, clients: int, seed: int) -> tuple[Indices, Indices]:
    """The examples' positions in random order, and the client that gets each."""
    size = count((y, y))
    check_count("clients", clients)
    check_count("seed", seed, minimum=0)
    if not isinstance(scheme, Scheme):
        raise SettingError(f"Expected a scheme such as fk.data.IID() or fk.data.Dirichlet(0.5), found {scheme!r}.")
    if clients > size:
        raise SettingError(f"{size} examples are too few for {clients} clients.")
    rng = derive(seed, "partition")
    order = rng.permutation(size)
    labels = _classes(y, scheme)[order] if scheme.by_label else np.zeros(size, np.intp)
    return order, _none_empty(scheme.owners(labels, clients, rng), clients, rng)


def _classes(y: Arrays, scheme: Scheme) -> Indices:
    if (labels := class_labels(y)) is None:
        raise DataError(
            f"{scheme!r} needs one class for each example, and y holds something else: use IID or QuantitySkew."
        )
    return np.unique(labels, return_inverse=True)[1]


def _grouped(groups: Indices, how_many: int) -> list[Indices]:
    """The positions that hold 0, those that hold 1, and so on."""
    return np.split(in_order_of(groups, how_many), np.cumsum(np.bincount(groups, minlength=how_many))[:-1])


def _none_empty(owners: Indices, clients: int, rng: np.random.Generator) -> Indices:
    """Give each empty client one example from a client that can spare it. Redrawing might never end."""
    holders, kept = np.unique(owners, return_index=True)
    empty = np.setdiff1d(np.arange(clients), holders)
    if empty.size:
        owners[rng.choice(np.delete(np.arange(len(owners)), kept), len(empty), replace=False)] = empty
    return owners
