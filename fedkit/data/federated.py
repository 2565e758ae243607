"""Examples that belong to clients."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import optree
from numpy.typing import NDArray

from fedkit._html import render_for_notebook
from fedkit.data.blocks import cut, gathered, in_blocks, joined
from fedkit.data.examples import (
    Arrays,
    Examples,
    Indices,
    Mask,
    as_examples,
    class_labels,
    columns_of,
    count,
    join,
    row_shapes,
    weighted_like,
)
from fedkit.data.tf_data import is_tf_dataset
from fedkit.errors import DataError, SettingError, check_count, check_number
from fedkit.jobs import ClientId
from fedkit.randomness import derive

if TYPE_CHECKING:
    import pandas as pd

_MOST_CLASSES = 1000
_HELD_OUT = "the held-out rows of client"


class ColumnNote(NamedTuple):
    """What became of one column of a table."""

    column: str
    role: str
    """One of "client", "label", "number", "category" and "left out"."""
    treatment: str
    missing: int = 0
    fill: float = math.nan
    mean: float = math.nan
    scale: float = math.nan


@dataclass(frozen=True, eq=False)
class Preparation:
    """The record behind `FederatedData`'s `classes`, `feature_names`, `columns` and `left_out`."""

    classes: tuple[Hashable, ...] | None
    feature_names: tuple[str, ...] = ()
    columns: Sequence[ColumnNote] = ()
    left_out: Sequence[tuple[str, Hashable, str]] = ()
    """The source, the row and the reason."""
    renumbered: bool = False


class FederatedData:
    """Each client's training examples, and optionally examples to test on.

    It holds a read-only copy of them, which all its tasks share.

    Args:
        clients: `{id: (x, y)}`, or a list of `(x, y)` whose ids are 0, 1, 2 and so on. For a model with
            several inputs or outputs, `x` or `y` is a tuple or dict of arrays. A finite `tf.data.Dataset`
            can stand for any pair. Any pair can be `(x, y, sample_weight)`, and the others then get weights of 1.
        test: An `(x, y)` pair. By default, all of `held_out`. Without either, models are evaluated on
            all clients' training examples together.
        held_out: `{id: (x, y)}`, the test examples of those clients that have their own.
        preparation: A loader's record of what it did.

    >>> FederatedData({"north": ([[0.1], [0.2]], [0, 1]), "south": ([[0.3]], [1])})
    <FederatedData: 2 clients, 3 examples (1 to 2 each), no test set>
    """

    def __init__(
        self,
        clients: Iterable[object],
        test: object = None,
        *,
        held_out: Iterable[object] = (),
        preparation: Preparation | None = None,
    ) -> None:
        self.clients = _by_client(clients, "client")
        if not self.clients:
            raise DataError("There are no clients.")
        self.held_out = _by_client(held_out, _HELD_OUT)
        if strangers := [client for client in self.held_out if client not in self.clients]:
            raise DataError(f"There are held-out rows for {strangers[0]!r}, which is not a client.")
        self.test: Examples | None = None if test is None else as_examples(test, "the test set")
        self.sizes: NDArray[np.int64] = np.array([count(examples) for examples in self.clients.values()], np.int64)
        self.preparation = preparation

        fullest = max([*self.clients.values(), *self.held_out.values(), self.test or ()], key=len)
        self.weighted = len(fullest) == 3
        """Whether examples are `(x, y, sample_weight)`."""
        if self.weighted:
            self.clients = {client: weighted_like(own, fullest) for client, own in self.clients.items()}
            self.held_out = {client: weighted_like(own, fullest) for client, own in self.held_out.items()}
            self.test = self.test and weighted_like(self.test, fullest)
        self._check_shapes()
        if self.test is None and self.held_out:
            self.test = joined(list(self.held_out.values()))
        self.clients = dict(zip(self.clients, in_blocks(list(self.clients.values())), strict=True))
        self.test = self.test and in_blocks([self.test])[0]

    def parts(self) -> list[tuple[str, Examples]]:
        """Every client's examples and the test set, each with the words that name it in a message."""
        parts = [(f"client {client!r}", examples) for client, examples in self.clients.items()]
        return parts if self.test is None else [*parts, ("the test set", self.test)]

    def pooled(self) -> Examples:
        """All clients' training examples together."""
        return join(list(self.clients.values()))

    def hold_out(self, test_fraction: float = 0.2, seed: int = 0) -> FederatedData:
        """A copy in which each client sets a random share of its rows aside, and keeps at least one to train on."""
        if self.held_out or self.feature_names:
            raise SettingError("This data is split or scaled already: give test_fraction to the call that made it.")
        owners, everyone = np.repeat(np.arange(len(self)), self.sizes), joined(list(self.clients.values()))
        held = held_out_mask(owners, test_fraction, seed)
        train, held_out = (
            shares(
                gathered(everyone, np.flatnonzero(mask)), self.clients, np.bincount(owners[mask], minlength=len(self))
            )
            for mask in (~held, held)
        )
        return FederatedData(train, self.test, held_out=held_out, preparation=self.preparation)

    @property
    def features(self) -> int:
        """How many values one example's `x` holds."""
        x = next(iter(self.clients.values()))[0]
        return sum(array[:1].size for array in optree.tree_leaves(x))

    @property
    def feature_names(self) -> tuple[str, ...]:
        """For a table, the name of each column of `x`."""
        return self.preparation.feature_names if self.preparation else ()

    @cached_property
    def classes(self) -> tuple[Hashable, ...] | None:
        """What labels 0, 1, 2 and so on stand for, or None if `y` does not hold classes."""
        if self.preparation and (self.preparation.classes or self.feature_names):
            return self.preparation.classes
        y = optree.tree_map(lambda *arrays: np.concatenate(arrays), *(examples[1] for _, examples in self.parts()))
        if (labels := class_labels(y)) is None:
            return None
        found = np.unique(labels).tolist()
        if isinstance(found[0], str | bytes) or found[0] < 0:
            return tuple(found) if len(found) <= _MOST_CLASSES else None
        return tuple(range(max(int(found[-1]) + 1, y[:1].size))) if found[-1] < _MOST_CLASSES else None

    @property
    def renumbered(self) -> bool:
        """Whether a loader took whole numbers for classes unasked, so that `y` holds 0, 1, 2 in their place."""
        return self.preparation is not None and self.preparation.renumbered

    @property
    def columns(self) -> pd.DataFrame:
        """For a table, what was done to each column. A number became (value − `mean`) / `scale`."""
        import pandas as pd

        return pd.DataFrame(self.preparation.columns if self.preparation else (), columns=ColumnNote._fields)

    @property
    def left_out(self) -> pd.DataFrame:
        """The `source`, `row` and `reason` of whatever a loader did not use."""
        import pandas as pd

        return pd.DataFrame(self.preparation.left_out if self.preparation else (), columns=["source", "row", "reason"])

    @property
    def label_counts(self) -> pd.DataFrame:
        """Training examples, with a row for each client and a column for each class."""
        import pandas as pd

        clients = pd.Index(list(self.clients), name="client", tupleize_cols=False)
        return pd.DataFrame(self._tally(self._class_numbers), clients, self.classes)

    def skew(self, *, shuffled: bool = False) -> float:
        """How far a client's label mix is from the overall mix: 0 if all are alike, near 1 if none overlap.

        It is the total variation distance, averaged over clients by size. Small clients differ by chance
        alone: `shuffled` gives the skew of the same labels dealt at random into clients of the same sizes.
        """
        labels = self._class_numbers
        counts = self._tally(derive(0, "skew").permutation(labels) if shuffled else labels)
        alike = np.outer(self.sizes, counts.sum(axis=0) / len(labels))
        return float(np.abs(counts - alike).sum() / (2 * len(labels)))

    def _check_shapes(self) -> None:
        if _are_alike([*self.clients.values(), *self.held_out.values(), *filter(None, [self.test])]):
            return
        (first, usual), *others = self.parts() + [(f"{_HELD_OUT} {c!r}", own) for c, own in self.held_out.items()]
        owner, odd = next(part for part in others if not _are_alike([usual, part[1]]))
        raise DataError(
            f"An example has shapes {row_shapes(usual)} in {first}, but {row_shapes(odd)} in {owner}. "
            "If they are sequences, pad them to one length."
        )

    def _labels(self) -> Arrays:
        return join([examples[1:2] for examples in self.clients.values()])[0]

    @cached_property
    def _class_numbers(self) -> Indices:
        if not self.classes or (labels := class_labels(self._labels())) is None:
            raise DataError("The examples do not have one class each, so there is no label mix.")
        numbered = (self.preparation and self.preparation.classes) or self.classes[0] == 0
        return labels.astype(np.intp) if numbered else np.searchsorted(np.array(self.classes), labels)

    def _tally(self, labels: Indices) -> Indices:
        shape = len(self), len(self.classes or ())
        cells = np.repeat(np.arange(len(self)), self.sizes) * shape[1] + labels
        return np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape)

    def __len__(self) -> int:
        return len(self.clients)

    def __repr__(self) -> str:
        sizes = f"{self.sizes.sum():,} examples ({self.sizes.min():,} to {self.sizes.max():,} each)"
        test = "no test set" if self.test is None else f"{count(self.test):,} test examples"
        if self.feature_names:
            test += f", {self.features:,} features, " + (
                f"{len(self.classes):,} classes" if self.classes else "regression"
            )
        if self.preparation and self.preparation.left_out:
            test += f", {len(self.preparation.left_out):,} left out"
        return f"<FederatedData: {len(self):,} clients, {sizes}, {test}>"

    def _repr_html_(self) -> str:
        has_mix = bool(self.classes) and class_labels(self._labels()) is not None
        median = np.median(self.sizes)
        return render_for_notebook("data/summary.html", data=self, has_mix=has_mix, median=median, count=count)


def shares(examples: Examples, clients: Iterable[ClientId], sizes: Indices) -> dict[ClientId, Examples]:
    """The first rows go to the first client, and so on. A client that gets none is left out."""
    return dict(zip(compress(clients, sizes), cut(examples, sizes[sizes > 0].tolist()), strict=True))


def held_out_mask(owners: Indices, test_fraction: float, seed: int) -> Mask:
    """Which rows to test on, given each row's client: a random share of each client's, but never all."""
    check_number("test_fraction", test_fraction, high=1)
    check_count("seed", seed, minimum=0)
    if test_fraction == 1:
        raise SettingError("test_fraction must be below 1, or nothing is left to train on.")
    sizes = np.bincount(owners)
    ends = np.cumsum(sizes)
    # Rounding the running total lets many tiny clients yield a test set too.
    wanted = np.minimum(np.diff(np.rint(ends * test_fraction), prepend=0), sizes - 1)
    by_client = np.argsort(owners + derive(seed, "held out").random(len(owners)) / 2)
    held = np.empty(len(owners), bool)
    held[by_client] = np.arange(len(owners)) < np.repeat(ends - sizes + wanted, sizes)
    return held


def _are_alike(parts: list[Examples]) -> bool:
    """Whether they have the same arrays, with rows of the same shapes."""
    return optree.tree_structure(parts) == optree.tree_structure(parts[:1] * len(parts)) and all(
        len({array.shape[1:] for array in arrays}) == 1 for arrays in columns_of(parts)
    )


def _by_client(given: object, owner: str) -> dict[ClientId, Examples]:
    if not isinstance(given, Iterable) or is_tf_dataset(given):
        raise DataError(f"Expected clients as {{id: (x, y)}} or a list of (x, y), found {type(given).__name__}.")
    clients = {}
    for given_id, pair in given.items() if isinstance(given, Mapping) else enumerate(given):
        client = given_id.item() if isinstance(given_id, np.generic) else given_id
        clients[client] = as_examples(pair, f"{owner} {client!r}")
    return clients
