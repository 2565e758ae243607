"""From a table to clients' examples: who owns each row, which rows are held out, and which columns are used."""

from collections.abc import Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from fedkit._runtime import machine
from fedkit.data.blocks import gathered
from fedkit.data.cells import Cells
from fedkit.data.columns import ID_NAME, Column, Features, Relabel, encode_feature, encode_label
from fedkit.data.examples import Arrays, Indices, Mask, in_order_of
from fedkit.data.federated import ColumnNote, FederatedData, Preparation, held_out_mask, shares
from fedkit.data.names import plain, several
from fedkit.data.schemes import Scheme, deal
from fedkit.data.sheets import Sheet, Table
from fedkit.errors import DataError, SettingError
from fedkit.jobs import ClientId

type Sheets = Sequence[tuple[ClientId, Sheet]]
"""Each with the client that it belongs to, unless a column or a scheme says otherwise."""

_FEWEST_GROUPS = 20


@dataclass(frozen=True)
class Recipe:
    """The choices that `read_csv` and `from_frame` share."""

    client: Hashable | None
    label: Hashable | list[Hashable] | None
    test_fraction: float | None
    scheme: Scheme | None = None
    clients: int | None = None
    seed: int = 0
    features: Sequence[Hashable] | None = None
    drop: Sequence[Hashable] = ()
    categorical: Sequence[Hashable] = ()
    missing: Sequence[object] | Mapping[Hashable, object] = ()
    regression: bool | None = None
    relabel: Relabel | None = None
    group: Hashable | None = None

    def __post_init__(self) -> None:
        if self.labels in ([], [None]):
            raise SettingError("Name the column to predict, as in label='outcome'.")
        if (self.scheme is None) != (self.clients is None) or None not in (self.client, self.scheme):
            raise SettingError("Give either client='column', or both scheme= and clients=, the number to make.")

    @property
    def labels(self) -> list[Hashable]:
        return self.label if isinstance(self.label, list) else [self.label]


def prepare(train: Sheets, test: Sheets, recipe: Recipe) -> FederatedData:
    """Test rows are encoded together with the others, but only training rows set medians, scales and categories."""
    table, labels, client = _records(train, test, recipe)
    alone = len(labels) == 1
    targets = [encode_label(table.column(label), recipe.regression, recipe.relabel, alone=alone) for label in labels]
    notes = {label: target.note for label, target in zip(labels, targets, strict=True)}
    y, classes, renumbered, _ = targets[0]
    if not alone:
        y, classes = np.column_stack([target.y for target in targets]).astype(np.float32), None

    keys = [key for key, _ in (*train, *test)]
    owners = Cells(table.sheets, keys).renamed(keys) if client is None else table.clients(client)
    held = table.sheets >= len(train)
    group, firsts, groups = _groups(table, recipe, owners.codes[~held], {*labels, client})
    if group is not None:
        notes[group] = ColumnNote(str(table.names[group]), "left out", "rows that share a value stay together")
    if recipe.scheme is not None and recipe.clients is not None:
        order, dealt = deal(y[firsts], recipe.scheme, recipe.clients, recipe.seed)
        codes = np.append(dealt[np.argsort(order)][groups], np.full(held.sum(), -1))
        owners = Cells(codes, list(range(recipe.clients)))
    if test:  # Training rows come first, and so do the clients that have any.
        known = owners.codes[~held].max() + 1
        owners = Cells(np.where(owners.codes < known, owners.codes, -1), owners.values[:known])
    else:
        fraction = 0.2 if recipe.test_fraction is None else recipe.test_fraction
        held = held_out_mask(owners.codes[firsts], fraction, recipe.seed)[groups]
    if client is not None:
        notes[client] = ColumnNote(str(table.names[client]), "client", f"{len(owners.values):,} clients")

    encoded = _encode_features(table, recipe, ~held, owners, set(notes))
    notes |= {position: features.note for position, features in encoded.items()}
    names = tuple(name for features in encoded.values() for name in features.names)
    if not names:
        reasons = "; ".join(f"{features.note.column!r}: {features.note.treatment}" for features in encoded.values())
        raise DataError(f"No column of {table.sources[0]} is left as a feature. {reasons}")
    x = np.array([values for features in encoded.values() for values in features.values], np.float32).T
    record = Preparation(classes, names, [notes[position] for position in sorted(notes)], table.left_out, renumbered)
    return _divide(x, y, owners, held, record)


def _records(train: Sheets, test: Sheets, recipe: Recipe) -> tuple[Table, list[int], int | None]:
    """The rows that are examples, and the positions of their labels and their client."""
    if not train:
        raise DataError("There are no tables.")
    if test and recipe.test_fraction:
        raise SettingError("Give either test= or test_fraction=, not both.")
    sheets = [sheet for _, sheet in train] + [_with_client(sheet, recipe.client) for _, sheet in test]
    if sheets[0].frame.shape[1] < 2:
        raise DataError(f"Found no table of two or more columns in {sheets[0].source}.")
    table = Table(sheets, recipe.missing)
    labels = [table.find(name) for name in recipe.labels]
    client = None if recipe.client is None else table.find(recipe.client)
    if client is not None and client in labels:
        raise SettingError(f"Column {table.names[client]!r} cannot be both the client and the label.")
    if client is None and recipe.scheme is None and len(train) == 1:
        raise SettingError(
            "Say who the clients are: client='column', one file for each, or scheme=fk.data.IID(), clients=10. "
            f"The columns are {', '.join(map(repr, table.names))}."
        )
    table.keep_records(labels, client, len(train), as_classes=recipe.regression is False)
    needed = list(range(len(train))) if client is None and recipe.scheme is None else []
    if unused := set(needed + list(range(len(train), len(sheets)))).difference(
        np.flatnonzero(np.bincount(table.sheets))
    ):
        raise DataError(f"No row of {sheets[min(unused)].source} has a label.")
    return table, labels, client


def _groups(
    table: Table, recipe: Recipe, owners: Indices, taken: set[int | None]
) -> tuple[int | None, Indices, Indices]:
    """The column that ties training rows together, each group's first row, and each row's group.

    A person's rows on both sides of a split would flatter the test score. By default, the column is an
    identifier that is no feature, has many values, and repeats within a client.
    """
    rows = np.arange(len(owners))
    if recipe.group is None:
        taken = taken | {table.find(name) for name in several(recipe.features) + several(recipe.categorical)}
        dropped = {table.find(name) for name in several(recipe.drop)}
        ids = [n for n, name in enumerate(table.names) if n not in taken and ID_NAME.fullmatch(str(name).strip())]
        candidates = [n for n in ids if n in dropped or table.column(n).is_whole()]
    else:
        candidates = [] if recipe.group is False else [table.find(recipe.group)]
    for position in candidates:
        cells = table.column(position).cells
        codes = cells.codes[: len(rows)]
        keys = np.where(codes < 0, -1 - rows, codes + owners * len(cells.values))
        _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
        if recipe.group is not None or (len(firsts) < len(rows) and len(cells.values) >= _FEWEST_GROUPS):
            return position, firsts, groups
    return None, rows, rows


def _with_client(sheet: Sheet, client: Hashable) -> Sheet:
    """A test table may lack the client's column, and then gets an empty one."""
    if isinstance(client, str) and plain(client) not in map(plain, sheet.frame.columns):
        return sheet._replace(frame=sheet.frame.assign(**{client: None}))
    return sheet


def _encode_features(table: Table, recipe: Recipe, train: Mask, owners: Cells, taken: set[int]) -> dict[int, Features]:
    asked, dropped, categorical = (
        {table.find(name) for name in several(names)} for names in (recipe.features, recipe.drop, recipe.categorical)
    )
    if clash := asked & taken:
        raise SettingError(f"Column {table.names[clash.pop()]!r} is the label or the client, so it is no feature.")

    def encode(position: int, column: Column) -> Features:
        if position in dropped or (recipe.features is not None and position not in asked):
            return Features(ColumnNote(column.name, "left out", "as asked"))
        return encode_feature(column, train, owners, categorical=position in categorical, asked=position in asked)

    positions = sorted(set(range(len(table.names))) - taken)
    with ThreadPoolExecutor(machine.cores()) as pool:
        return dict(zip(positions, pool.map(encode, positions, map(table.column, positions)), strict=True))


def _divide(x: Arrays, y: Arrays, owners: Cells, held: Mask, record: Preparation) -> FederatedData:
    """Sort the rows once, so that each client's share is a slice. Test rows that no client owns come last."""
    ids = owners.values
    groups = np.where(owners.codes < 0, 2 * len(ids), owners.codes + len(ids) * held)
    order = in_order_of(groups, 2 * len(ids))
    sizes = np.bincount(groups, minlength=2 * len(ids) + 1)[:-1].reshape(2, -1)
    examples = np.ascontiguousarray(x), y
    train, test = (gathered(examples, rows) for rows in np.split(order, [sizes[0].sum()]))
    test_set, held_out = test if held.any() else None, shares(test, ids, sizes[1])
    return FederatedData(shares(train, ids, sizes[0]), test_set, held_out=held_out, preparation=record)
