"""Clients from a table: text files or a DataFrame."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import fields
from typing import Any

import pandas as pd

from fedkit._disk.files import StrPath
from fedkit.data.columns import Relabel
from fedkit.data.delimited import Reader
from fedkit.data.federated import FederatedData
from fedkit.data.files import find_files
from fedkit.data.names import several
from fedkit.data.preparation import Recipe, Sheets, prepare
from fedkit.data.schemes import Scheme
from fedkit.data.sheets import Sheet
from fedkit.errors import DataError

type Files = StrPath | Iterable[StrPath] | Mapping[Any, StrPath]
type Frames = pd.DataFrame | Mapping[Any, pd.DataFrame]

_SUFFIXES = (".csv", ".tsv", ".data")


def read_csv(
    path: Files,
    client: Hashable | None = None,
    label: Hashable | list[Hashable] | None = None,
    test_fraction: float | None = None,
    *,
    test: Files | None = None,
    names: Sequence[Hashable] | None = None,
    header: bool | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    encoding: str = "utf-8-sig",
    **options: Any,
) -> FederatedData:
    """Read delimited text files, and prepare them as `from_frame` does.

    The separator, header and decimal mark are judged from the first 300 lines. Of a folder, the `.csv`, `.tsv` and
    `.data` files are read. Columns are matched by name, whatever their order, case or stray spaces.

    Args:
        path: A file, folder, pattern such as "sites/*.csv", list of files, or `{client id: file}`.
        client: The column that names each row's client. Without it or a `scheme`, each file is a client.
        label: The column to predict, or a list of columns.
        test_fraction: The share of each client's rows to hold out. By default 0.2, unless there is a `test`.
        test: The files of a test set, given as `path` is.
        names: The columns of files that have no header.
        header: False if there is none, and columns are given by position. True if it looks like any other row.
        separator: By default, whichever of tab, `;`, `|`, `,` and space fits.
        decimal: "." or ",". By default, whichever the numbers show.
        thousands: The mark that groups digits, if there is one.
        encoding: Of the text.
        **options: The other arguments of `from_frame`.
    """
    if unknown := options.keys() - {field.name for field in fields(Recipe)}:
        raise TypeError(f"read_csv() got an unexpected keyword argument {min(unknown)!r}")
    recipe = Recipe(client, label, test_fraction, **options)
    ids = [] if client is None else [client]
    as_written = [*ids, *several(recipe.categorical)]
    reader = Reader([*ids, *recipe.labels], as_written, header, names, separator, decimal, thousands, encoding)
    return prepare(_file_sheets(path, reader), [] if test is None else _file_sheets(test, reader), recipe)


def from_frame(
    frame: Frames,
    client: Hashable | None = None,
    label: Hashable | list[Hashable] | None = None,
    test_fraction: float | None = None,
    *,
    test: Frames | None = None,
    scheme: Scheme | None = None,
    clients: int | None = None,
    seed: int = 0,
    features: Sequence[Hashable] | None = None,
    drop: Sequence[Hashable] = (),
    categorical: Sequence[Hashable] = (),
    missing: Sequence[object] | Mapping[Hashable, object] = (),
    regression: bool | None = None,
    relabel: Relabel | None = None,
    group: Hashable | None = None,
) -> FederatedData:
    """Make clients from a table, with features that a model can take as they are.

    Numbers are filled with the median and standardised, and text becomes one feature for each value,
    all judged from training rows alone. The result's `columns` and `left_out` tell what was done.

    - Missing is a blank, `?`, `NA`, `N/A`, `n/a`, `#N/A`, `<NA>`, `NaN`, `nan`, `NULL` or `null`.
    - Words that differ only in case or a final full stop are merged, unless the column is `categorical`.
    - A value that is found only in test rows is all zeros.
    - Columns left out: unnamed ones, row counters, whole numbers named `index`, `id` or `…_id`, dates, and text that
      differs in over 90% of 20 or more rows.
    - Rows left out: those with no label or client, titles, notes, repeated headers, totals and subtotals.
    - An identifier that repeats within a client, has 20 or more values and is no feature, is the `group`.

    Args:
        frame: A DataFrame, or `{client id: DataFrame}`. It is not changed.
        client: The column that names each row's client.
        label: The column to predict, or a list of columns. Classes are numbered from 0 in sorted order.
        test_fraction: The share of each client's rows to hold out, by default 0.2. Each keeps one to train on.
        test: A test set, in place of `test_fraction`. Its rows that name a client are that client's `held_out`.
        scheme: How to divide a table that has no clients, such as `Dirichlet(0.5)`.
        clients: How many clients the `scheme` makes.
        seed: For the scheme and the choice of held-out rows.
        features: Use exactly these columns. By default all are used but indexes, identifiers and dates.
        drop: Columns not to use.
        categorical: Columns whose numbers are codes, not amounts.
        missing: More marks of a missing value, for all features and the label or as `{column: marks}`.
        regression: Whether labels are amounts. By default they are classes if they are text, at most 20
            different whole numbers, or 0, 1, 2 and so on without a gap.
        relabel: Gives the label to use for each one in the table, as in `lambda grade: grade > 0`.
        group: The column that ties rows together, as a person's id does. A scheme deals them as one, and all or none
            are held out. By default, an identifier that repeats. False treats all rows as independent.

    >>> table = pd.DataFrame({"site": ["007", "007", "7"], "age": [30, None, 50], "ill": ["no", "yes", "no"]})
    >>> data = from_frame(table, client="site", label="ill", test_fraction=0)
    >>> list(data.clients), data.classes, data.columns.treatment.iloc[1]
    (['007', '7'], ('no', 'yes'), '1 missing filled with 40; standardised (mean 40, scale 8.165)')
    """
    choices = features, drop, categorical, missing, regression, relabel, group
    recipe = Recipe(client, label, test_fraction, scheme, clients, seed, *choices)
    tests = [] if test is None else _frame_sheets(test, client, "the test table")
    return prepare(_frame_sheets(frame, client, "the table"), tests, recipe)


def _file_sheets(where: Files, reader: Reader) -> Sheets:
    """A file's client is its name without the suffix; where those clash, its folder's name or its whole path."""
    if isinstance(where, Mapping):
        return [(key, reader.read(file)) for key, own in where.items() for file in find_files(own, _SUFFIXES)]
    files = find_files(where, _SUFFIXES)
    choices = [file.stem for file in files], [file.parent.name for file in files], [file.as_posix() for file in files]
    keys = next(names for names in choices if len(set(names)) == len(files))
    return list(zip(keys, map(reader.read, files), strict=True))


def _frame_sheets(frames: Frames, client: Hashable, source: str) -> Sheets:
    sheets = []
    for key, table in frames.items() if isinstance(frames, Mapping) else [(None, frames)]:
        if not isinstance(table, pd.DataFrame):
            raise DataError(f"Expected a DataFrame, or a mapping from client to one, found {type(table).__name__}.")
        if client is not None and client in table.index.names and client not in table.columns:
            table = table.reset_index(client)
        sheets.append((key, Sheet(source if key is None else f"{source} of {key!r}", table)))
    return sheets
