"""Run cells in processes on this computer."""

import os
import threading
import time
from collections.abc import Generator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import suppress

import psutil
from joblib.externals.loky import ProcessPoolExecutor

from fedkit._runtime import machine
from fedkit.sweeps.parcel import Parcel, Ticket
from fedkit.sweeps.results import Outcome, crash
from fedkit.sweeps.sources import THREAD_LIMITS

_SECONDS_TO_WATCH_FIRST_CELL = 10
_MEMORY_MARGIN = 1.25
_parcel: Parcel  # Set in each worker.


def run_locally(parcel: Parcel, workers: int | None, tickets: dict[int, Ticket]) -> Generator[tuple[int, Outcome]]:
    """Outcomes as they finish. Unless `workers` is given, the first cell shows how many fit in memory.

    Each worker has a pool to itself, since one death makes a pool kill every cell that it is running.
    """
    count = min(workers or machine.cores(), len(tickets))
    cores, waiting = max(1, machine.cores() // count), list(reversed(tickets))
    idle: list[ProcessPoolExecutor] = []
    busy: dict[Future[Outcome], tuple[int, ProcessPoolExecutor]] = {}

    def start_cells(up_to: int) -> None:
        while waiting and len(busy) < up_to:
            pool = idle.pop() if idle else _new_worker(parcel, cores)
            with suppress(BrokenExecutor):  # It died between two cells.
                future = pool.submit(_run, tickets[waiting[-1]])
                busy[future] = waiting.pop(), pool

    try:
        if workers is None and count > 1:
            start_cells(1)
            [(first, (_, pool))] = busy.items()
            count = min(count, _how_many_fit(first, pool))
        while waiting or busy:
            start_cells(count)
            # Without a timeout, Ctrl-C does not end a wait on Windows.
            for future in wait(busy, 0.5, FIRST_COMPLETED).done:
                index, pool = busy.pop(future)
                if error := future.exception():
                    pool.shutdown(kill_workers=True)
                else:
                    idle.append(pool)
                yield index, crash(error) if error else future.result()
    finally:
        for _, pool in busy.values():
            pool.shutdown(kill_workers=True)
        stoppers = [threading.Thread(target=pool.shutdown) for pool in idle]  # TensorFlow takes a second to leave.
        for stopper in stoppers:
            stopper.start()
        for stopper in stoppers:
            stopper.join()


def _how_many_fit(first: Future[Outcome], pool: ProcessPoolExecutor) -> int:
    free = machine.free_memory()
    peak, deadline, is_done = 1, time.monotonic() + _SECONDS_TO_WATCH_FIRST_CELL, False
    while not is_done and time.monotonic() < deadline:
        is_done = bool(wait([first], 0.01).done)
        with suppress(psutil.Error):
            peak = max([peak, *(psutil.Process(pid).memory_info().rss for pid in list(pool._processes or ()))])
    return max(1, int(free / (peak * _MEMORY_MARGIN)))


def _new_worker(parcel: Parcel, cores: int) -> ProcessPoolExecutor:
    environment = {name: str(cores) for name in THREAD_LIMITS if name not in os.environ}
    environment["LOKY_MAX_CPU_COUNT"] = str(cores)  # What `machine.cores` follows.
    environment["TQDM_MININTERVAL"] = "inf"  # Cells' own progress bars would draw over the sweep's.
    return ProcessPoolExecutor(1, initializer=_start, initargs=(parcel, os.getpid()), env=environment)


def _start(parcel: Parcel, parent: int) -> None:
    global _parcel
    _parcel = parcel
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()


def _exit_with(parent: int) -> None:
    """A killed kernel cannot stop its workers."""
    with suppress(psutil.Error):
        process = psutil.Process(parent)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.5)
    os._exit(1)


def _run(ticket: Ticket) -> Outcome:
    return _parcel.run(ticket)
