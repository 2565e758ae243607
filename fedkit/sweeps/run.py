"""A sweep is a map over settings."""

import warnings
from collections.abc import Callable, Generator
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor, as_completed
from contextlib import closing, suppress
from functools import partial
from typing import Any, NamedTuple

import pandas as pd

from fedkit._disk.files import StrPath
from fedkit._fingerprint import Walker, fingerprint
from fedkit._fingerprint.code import is_own_cache
from fedkit._runtime.progress import progress_bar
from fedkit._workers import Workers, keras_settings, workers_of
from fedkit.errors import SettingError, SweepWarning, check_count
from fedkit.sweeps.folder import Folder
from fedkit.sweeps.grid import Cell, Grid, cells_of, check_call
from fedkit.sweeps.local import run_locally
from fedkit.sweeps.parcel import Parcel, Ticket, pack
from fedkit.sweeps.reads import Watch
from fedkit.sweeps.results import Outcome, crash, outcome_of, table
from fedkit.sweeps.sources import Reads, states

type Call = partial[object]
type Outcomes = Generator[tuple[int, Outcome]]


def sweep(
    function: Callable[..., object],
    grid: Grid,
    executor: object = None,
    *,
    folder: StrPath | None = None,
    workers: int | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Call `function(**settings)` for each cell of `grid`, and return one table of settings and results.

    A cell that fails costs no other: a SweepWarning reports it, and the table gains a "traceback" column.

    Args:
        function: Returns a number or a dict (one row), or a DataFrame, a list of dicts or a Trace (many rows).
        grid: Each setting's values, to try in every combination, or a list of dicts that are a cell each.
            Give a setting's values as a dict to choose their labels in the table.
        executor: None for processes on this computer, "serial" for this process, a Dask `Client`, or a
            `concurrent.futures.Executor`.
        folder: Keeps finished cells. They are reused while the settings, the function, and the code,
            variables and files that it uses stay the same.
        workers: How many local processes. By default one for each core, or as many as fit in memory.
        progress: Whether to show a progress bar.

    >>> sweep(lambda a, b: {"sum": a + b}, {"a": [1, 2], "b": [10]}, "serial", progress=False)
       a   b  sum
    0  1  10   11
    1  2  10   12
    """
    cells = cells_of(grid)
    check_call(function, cells)
    runner = _runner(function, cells, executor, workers, folder is not None)
    kept = None if folder is None else Folder(folder, (function, keras_settings.chosen()), cells)
    outcomes = kept.kept(runner.states) if kept else {}

    def finish(indices: list[int], tick: Callable[[], object] = lambda: None) -> None:
        with closing(runner.run({index: runner.inputs[index] for index in indices})) as finished:
            for index, outcome in finished:
                outcomes[index] = outcome
                if kept and not outcome.traceback:
                    kept.write(index, outcome)
                tick()

    with progress_bar(total=len(cells), initial=len(outcomes), unit="cell", disable=not progress) as bar:
        if missing := [index for index in range(len(cells)) if index not in outcomes]:
            finish(missing, bar.update)
        # The fault may have been a neighbour's, or the memory that the neighbours took.
        for index in missing:
            if outcomes[index].crashed:
                finish([index])
    in_order = [outcomes[index] for index in range(len(cells))]
    _report_failures(cells, in_order)
    return table(cells, in_order)


class _Runner[Input](NamedTuple):
    run: Callable[[dict[int, Input]], Outcomes]
    inputs: list[Input]
    """What to hand over for each cell."""
    states: Callable[[list[str]], Reads] = states
    """Looks at files and variables where the cells would read them."""


def _runner(
    function: Callable[..., object], cells: list[Cell], executor: object, workers: int | None, kept: bool
) -> _Runner[Any]:
    if workers is not None:
        check_count("workers", workers)
        if executor is not None:
            raise SettingError("workers counts local processes, and an executor has its own. Give one or the other.")
    if executor == "serial" or isinstance(executor, ThreadPoolExecutor):
        calls = [partial(function, **{name: choice.value for name, choice in cell.items()}) for cell in cells]
        run = _watched_here(calls) if kept else partial(outcome_of, watched=None)
        if not isinstance(executor, ThreadPoolExecutor):
            return _Runner(lambda inputs: ((index, run(call)) for index, call in inputs.items()), calls)
        run = keras_settings.applied(keras_settings.chosen())(run)
        return _Runner(partial(_run_on, lambda call: executor.submit(run, call)), calls)
    parcel, tickets = pack(function, cells, kept)
    if executor is None:
        return _Runner(partial(run_locally, parcel, workers), tickets)
    if shared := workers_of(executor):
        return _Runner(partial(_run_shared, shared, parcel), tickets, lambda s: shared.submit(states, [], s).result())
    if isinstance(executor, Executor):
        run_there = partial(_run_on, lambda ticket: executor.submit(parcel.run, ticket))
        return _Runner(run_there, tickets, lambda sources: executor.submit(states, sources).result())
    raise SettingError(
        f"executor must be None, 'serial', a Dask Client or a concurrent.futures.Executor, found {executor!r}."
    )


def _watched_here(calls: list[Call]) -> Callable[[Call], Outcome]:
    """Cells in this process share their objects, in which one may leave what it has read for the next."""
    shared = {id(held): held for call in calls for held in (call.func, *call.keywords.values())}
    at_first, watch, reached = {}, Watch(is_cumulative=False), []
    for identity, held in shared.items():
        at_first[identity] = fingerprint(held, walker := Walker(exact=True))
        reached += walker.visited()
    caches = list(filter(is_own_cache, reached))
    for cache in caches:  # What they hold was read unseen.
        cache.cache_clear()

    def left_something(call: Call) -> bool:
        with suppress(SettingError):
            has_changed = any(fingerprint(held) != at_first[id(held)] for held in (call.func, *call.keywords.values()))
            return has_changed or any(cache.cache_info().currsize for cache in caches)
        return True

    return lambda call: outcome_of(call, watch.cell(partial(left_something, call)))


def _run_shared(workers: Workers, parcel: Parcel, tickets: dict[int, Ticket]) -> Outcomes:
    try:
        yield from _run_on(partial(workers.submit, Parcel.run, [parcel]), tickets)
    finally:
        workers.release(parcel)


def _run_on[Input](submit: Callable[[Input], Future[Outcome]], inputs: dict[int, Input]) -> Outcomes:
    futures = {}
    try:
        for index, given in inputs.items():
            try:
                futures[submit(given)] = index
            except BrokenExecutor as error:
                yield index, crash(error)
        for future in as_completed(futures):
            yield futures[future], crash(failure) if (failure := future.exception()) else future.result()
    finally:
        for future in futures:
            future.cancel()


def _report_failures(cells: list[Cell], outcomes: list[Outcome]) -> None:
    failed = [(cell, outcome) for cell, outcome in zip(cells, outcomes, strict=True) if outcome.traceback]
    if failed:
        cell, outcome = failed[0]
        settings = ", ".join(f"{name}={choice.label!r}" for name, choice in cell.items())
        warnings.warn(
            f"{len(failed)} of {len(cells)} cells failed: see the table's traceback column. "
            f"The first, {settings}:\n{outcome.traceback}",
            SweepWarning,
            stacklevel=3,
        )
