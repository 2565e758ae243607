"""Another simulator's log as the fields of a Trace. What the log does not tell is NaN, and is listed as missing."""

from collections.abc import Iterable, Mapping
from contextlib import suppress

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedkit._disk.files import StrPath
from fedkit.data.cells import MISSING, Cells
from fedkit.data.examples import Indices
from fedkit.data.names import id_text, plain
from fedkit.data.records import Records
from fedkit.errors import DataError, SettingError
from fedkit.jobs import ClientId, Vector, read_only
from fedkit.trace.rows import JOB_COLUMNS, NO_PEER, OUTCOMES, Fields, is_unfinished, packed, running_total

type Given = pd.DataFrame | StrPath | None
type Rows = NDArray[np.void]

_APPLIED, _UNUSED = OUTCOMES.index("applied"), OUTCOMES.index("unused")
_AMOUNTS = ("work", "bytes_down", "bytes_up")
_TOTALS = ("time", "bytes", *_AMOUNTS)
_NO_SCORES = ("", "round", "updates", "seed", *map(plain, _TOTALS))
_MOST_ROUNDS = 20_000_000
_UNIX_TIME = 1e9


def imported(jobs: Given, metrics: Given, clients: Iterable[ClientId] | None) -> Fields:
    """See `Trace.from_frames`."""
    if jobs is None and metrics is None:
        raise SettingError("Give a table of jobs, of metrics, or both.")
    log = None if jobs is None else Records(jobs, "the jobs", ("client", "start", "end", "version", "round"))
    scores = None if metrics is None else Records(metrics, "the metrics", ("round",))
    for records in filter(None, (log, scores)):
        _check_one_run(records)
    rows = np.zeros(0, JOB_COLUMNS) if log is None else _job_rows(log)
    ids, sizes = ([], np.zeros(0)) if log is None else _population(log, clients, rows)
    rounds = _rounds_of(rows, 0 if scores is None else int(_round_numbers(scores, "round").max()))
    if scores is not None:
        rounds |= _stated(scores, rounds, rows)
    _start_clock_at_zero(rounds, rows)

    optional = ("train_start", "train_end", *_AMOUNTS)
    missing = {name for name in optional if log is None or name not in log or np.isnan(rows[name]).any()}
    missing |= {"jobs"} if log is None else set()
    missing |= {"clients"} if clients is None else set()
    missing |= {"examples"} if log is None or np.isnan(sizes).any() else set()
    unfinished = is_unfinished(rows)
    return {
        "round_rows": packed(rounds),
        "job_rows": read_only(rows[~unfinished] if unfinished.any() else rows),
        "unfinished_rows": read_only(rows[unfinished]),
        "client_ids": ids,
        "client_sizes": sizes if "examples" in missing else sizes.astype(np.int64),
        "time": float(np.nanmax(rounds["time"], initial=rows["end"].max(initial=0))),
        "evaluate_every": None,
        "is_imported": True,
        "missing": frozenset(missing),
    }


def _check_one_run(records: Records) -> None:
    for name in "run", "seed":
        if name in records and (count := records[name].nunique()) > 1:
            raise DataError(f"There are {count} values of {name!r} in {records.source}: import each run by itself.")


def _round_numbers(records: Records, name: str, gaps: bool = False) -> Vector:
    numbers = records.amounts(name, gaps=gaps, whole=True)
    records.refuse(numbers > _MOST_ROUNDS, name, "a count of rounds")
    return numbers


def _job_rows(log: Records) -> Rows:
    """A staleness that the log does not tell is -1 for now."""
    start, end = log.seconds("start"), log.seconds("end")
    version, round = _round_numbers(log, "version"), _round_numbers(log, "round", gaps=True)
    log.refuse(end < start, "end", "at or after the start", "It is a moment, not a duration.")
    advice = "The first model is version 0, and a job that began from it goes into round 1 at the earliest."
    log.refuse(round <= version, "round", "above the version", advice)
    outcome = np.where(np.isnan(round), _UNUSED, _APPLIED)
    if "outcome" in log:
        cells = Cells.of(log["outcome"], ())
        outcome = np.append(pd.Index(OUTCOMES).get_indexer(list(map(plain, cells.values))), -1)[cells.codes]
        log.refuse(outcome < 0, "outcome", f"one of {', '.join(OUTCOMES)}")
        log.refuse((outcome == _APPLIED) & np.isnan(round), "round", "a number, since the job was applied")
    columns = {"job": np.arange(len(start)), "start": start, "end": end, "version": version, "outcome": outcome}
    stated = log.amounts("staleness", gaps=True, whole=True) if "staleness" in log else np.nan
    columns["staleness"] = np.nan_to_num(np.where(np.isnan(round), stated, round - version - 1), nan=-1)
    columns |= {name: log.amounts(name, gaps=True) for name in _AMOUNTS if name in log}
    columns |= {name: log.numbers(name, gaps=True) for name in ["train_loss"] if name in log}
    earliest = start
    for name in filter(log.__contains__, ("train_start", "train_end")):
        columns[name] = moment = log.seconds(name, gaps=True)
        log.refuse((moment < earliest) | (moment > end), name, "in order with the job's other moments")
        earliest = moment
    rows = np.empty(len(start), JOB_COLUMNS)
    for name in JOB_COLUMNS.names or ():
        rows[name] = columns.get(name, np.nan if JOB_COLUMNS[name].kind == "f" else NO_PEER)
    return rows


def _population(log: Records, clients: Iterable[ClientId] | None, rows: Rows) -> tuple[list[ClientId], Vector]:
    """The ids and their examples. Also fills in each job's client."""
    if clients is not None and (isinstance(clients, str) or not isinstance(clients, Iterable)):
        raise SettingError(f"clients must be ids, such as range(9), or a dict of their examples, found {clients!r}.")
    cells = log.clients()
    ids = cells.values if clients is None else list(clients)
    if clients is not None:
        places = {id_text(client): place for place, client in enumerate(ids)}
        if len(places) < len(ids):
            raise SettingError("clients must hold each id once.")
        cells = Cells(np.array([places.get(id_text(client), -1) for client in cells.values])[cells.codes], ids)
        log.refuse(cells.codes < 0, "client", "one of the clients that were given")
    rows["client"] = cells.codes
    sizes = np.array(list(clients.values()), float) if isinstance(clients, Mapping) else np.full(len(ids), np.nan)
    if "examples" in log and not isinstance(clients, Mapping):
        np.fmax.at(sizes, cells.codes, log.amounts("examples", gaps=True, whole=True))
    return ids, sizes


def _rounds_of(rows: Rows, last_scored: int) -> dict[str, np.ndarray]:
    """What the jobs tell of each round. It was made when its last update had arrived."""
    applied, into = rows["outcome"] == _APPLIED, rows["version"] + rows["staleness"] + 1
    count = max(last_scored, int(into[applied].max(initial=0)), int(rows["version"].max(initial=0))) + 1
    time = np.full(count + 1, np.nan)
    np.fmax.at(time, into[applied], rows["end"][applied])
    if not (applied.all() or rows["staleness"][applied].any()):
        # A server with no stale updates waits, so also for the jobs that failed before the next ones began.
        lost, began = rows[~applied], np.full(count + 1, np.inf)
        np.minimum.at(began, rows["version"], rows["start"])
        lost = lost[(lost["end"] <= began[lost["version"] + 1]) & ~is_unfinished(lost)]
        np.fmax.at(time, lost["version"] + 1, lost["end"])
    time = np.where(np.isnan(time), np.nan, np.fmax.accumulate(time))[:count]
    _date_lost_jobs(rows, time)
    down, up, work = (running_total(rows, name, count) for name in ("bytes_down", "bytes_up", "work"))
    updates = np.bincount(into[applied], minlength=count) if len(rows) else np.full(count, np.nan)
    return {"round": np.arange(count), "time": time, "updates": updates, "bytes": down + up, "work": work}


def _date_lost_jobs(rows: Rows, times: Vector) -> None:
    """One with no round was as stale as the rounds made while it ran."""
    undated = np.flatnonzero(rows["staleness"] < 0)
    made = np.searchsorted(np.fmax.accumulate(np.nan_to_num(times[1:], nan=-np.inf)), rows["end"][undated])
    rows["staleness"][undated] = np.maximum(made - rows["version"][undated], 0)


def _stated(scores: Records, rounds: Mapping[str, Vector], jobs: Rows) -> dict[str, Vector]:
    """The metrics' columns, with a row for every round. Totals that they state replace those from the jobs."""
    places: Indices = _round_numbers(scores, "round").astype(np.intp)
    scores.refuse(pd.Index(places).duplicated(), "round", "a round of its own", "Give each round one row.")

    def spread(values: Vector) -> Vector:
        return pd.Series(values, places).reindex(rounds["round"]).to_numpy(copy=True)

    if "updates" in scores and len(jobs):
        advice = "Give the jobs an outcome column, or leave the round empty for those that were not applied."
        wrong = np.abs(scores.amounts("updates", gaps=True) - rounds["updates"][places]) > 0
        scores.refuse(wrong, "updates", "the number of jobs that went into that round", advice)
    columns = {}
    for name in filter(scores.__contains__, _TOTALS):
        stated = spread(scores.seconds(name, gaps=True) if name == "time" else scores.amounts(name, gaps=True))
        scores.refuse((stated < np.fmax.accumulate(stated))[places], name, "a running total, which never falls")
        if name == "time" and len(jobs):
            lag, span = (stated - rounds["time"])[places], jobs["end"].max() - jobs["start"].min()
            advice = "It must count from the same moment as the jobs do. Or leave it out, and the jobs will tell it."
            scores.refuse((lag < -span / 100) | (lag > 100 * span), name, "when the round's last job had ended", advice)
        columns[name] = np.where(np.isnan(stated), rounds.get(name, np.nan), stated)
    if "bytes" not in columns and {"bytes_down", "bytes_up"} <= columns.keys():
        columns["bytes"] = columns["bytes_down"] + columns["bytes_up"]
    names = [name for name in scores.frame if _is_score(scores, name)]
    return columns | {str(name): spread(scores.numbers(name, gaps=True)) for name in names}


def _is_score(scores: Records, name: str) -> bool:
    """Not a row number, a date or a column of words."""
    if plain(name) in _NO_SCORES or plain(name).startswith("unnamed:") or scores[name].isna().all():
        return False
    if (kind := scores[name].dtype.kind) != "O":
        return kind in "iuf"
    cells = Cells.of(scores[name], MISSING)
    with suppress(DataError):  # Numbers with something wrong, which reading them will name.
        return not cells.are_dates() and cells.numbers(scores.notation, str, "") is not None
    return True


def _start_clock_at_zero(rounds: dict[str, Vector], rows: Rows) -> None:
    """The run began at the time of round 0, or else with its first job."""
    times = rounds["time"]
    if np.isnan(times[0]) and not len(rows) and (times > _UNIX_TIME).any():
        raise DataError("The metrics' times are dates, so add a row for round 0 that tells when the run began.")
    origin = np.fmin(times[0], rows["start"].min()) if len(rows) else np.nan_to_num(times[0])
    times -= origin
    for name in ("start", "train_start", "train_end", "end") if origin else ():
        rows[name] -= origin
    for name in rounds.keys() & {"updates", *_TOTALS}:
        if np.isnan(rounds[name][0]) and np.isfinite(rounds[name]).any():
            rounds[name][0] = 0
