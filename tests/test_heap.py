"""What fedkit asks of Linux's allocator, seen in the pages that a worker has to fetch."""

import multiprocessing
import platform
from concurrent.futures import ProcessPoolExecutor

import pytest

from fedkit._runtime import heap

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only glibc has these settings.")


def page_faults():
    import resource

    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(200):
        bytearray(10**6)
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before


def faults_within_and_after():
    with heap.reusing_freed():
        within = page_faults()
    heap.release_freed()
    return within, page_faults()


def test_a_worker_that_was_told_to_free_at_once_reuses_memory_during_a_call_only(monkeypatch):
    monkeypatch.setenv("MALLOC_TRIM_THRESHOLD_", "65536")  # As Dask starts its workers.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        within, after = pool.submit(faults_within_and_after).result()
    assert 20 * within < after
