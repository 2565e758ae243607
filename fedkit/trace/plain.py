"""A whole Trace as numbers, text and lists, which is what a sweep's cell can return and keep."""

from dataclasses import fields

import numpy as np

from fedkit.trace.files import as_id, as_json
from fedkit.trace.frames import Trace
from fedkit.trace.rows import Fields, packed

_TABLES = ("round_rows", "job_rows", "unfinished_rows")


def as_plain(trace: Trace) -> Fields:
    plain = {field.name: getattr(trace, field.name) for field in fields(trace)}
    for table in _TABLES:
        plain[table] = [(name, kind, plain[table][name].tolist()) for name, kind in plain[table].dtype.descr]
    return plain | {"client_ids": list(map(as_json, trace.client_ids)), "missing": sorted(trace.missing)}


def from_plain(plain: Fields) -> Trace:
    restored: Fields = {
        table: packed({name: np.array(values, kind) for name, kind, values in plain[table]}) for table in _TABLES
    }
    restored["client_ids"] = list(map(as_id, plain["client_ids"]))
    restored["client_sizes"] = np.array(plain["client_sizes"])
    restored["edges"], restored["missing"] = tuple(map(tuple, plain["edges"])), frozenset(plain["missing"])
    return Trace(**{**plain, **restored})
