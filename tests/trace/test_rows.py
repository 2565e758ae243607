import numpy as np
import pytest

from fedkit.trace.rows import widened

COLUMNS = np.dtype([("a", "i8"), ("b", "i1"), ("c", "f8")])


@pytest.mark.parametrize("names", ["abc", "ab", "ba", "cab"])
@pytest.mark.parametrize("chosen", [np.s_[:], np.s_[::-2], np.s_[:0]])
def test_widened_rows_keep_each_column_by_its_name(names, chosen):
    values = {"a": [1, 2, 3], "b": [-4, 5, 6], "c": [0.5, 1.5, 2.5]}
    rows = np.array([*zip(*map(values.get, names), strict=True)], [(name, COLUMNS[name]) for name in names])[chosen]
    copy = widened(rows, COLUMNS, spare=2)
    assert len(copy) == len(rows) + 2
    for name, column in values.items():
        np.testing.assert_array_equal(copy[name][:-2], column[chosen] if name in names else [np.nan] * len(rows))
