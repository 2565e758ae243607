"""Tell Linux's allocator when freed memory is worth keeping. Elsewhere these do nothing."""

import ctypes
import multiprocessing
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
# Settings of `mallopt`: how much of the heap may lie free, and from what size a block is not taken from it.
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
_USUAL_MMAP_THRESHOLD, _HIGHEST_MMAP_THRESHOLD = 2**17, 2**25


def release_freed() -> None:
    """Compiling frees 100 MB or more on each thread, which the process would otherwise hold for ever."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)


@contextmanager
def reusing_freed() -> Iterator[None]:
    """Dask makes its workers hand back each large block at once, and training then takes 1.4 times as long."""
    given = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if not (_GLIBC and given.isdigit() and multiprocessing.parent_process()):
        yield
        return
    _GLIBC.mallopt(_MMAP_THRESHOLD, _HIGHEST_MMAP_THRESHOLD)
    _GLIBC.mallopt(_TRIM_THRESHOLD, 2 * _HIGHEST_MMAP_THRESHOLD)
    try:
        yield
    finally:
        _GLIBC.mallopt(_MMAP_THRESHOLD, _USUAL_MMAP_THRESHOLD)
        _GLIBC.mallopt(_TRIM_THRESHOLD, int(given))
