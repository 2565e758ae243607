"""Random numbers derived from what they are for, so that no generator has state to save.

A client's third job meets the same delay and the same shuffle under every strategy, on any
number of threads, before and after a resume.
"""

from functools import lru_cache
from hashlib import blake2b
from struct import Struct

import numpy as np
from numpy.random.bit_generator import ISeedSequence
from numpy.typing import DTypeLike

_SHORT_SHUFFLE = 128
_first_word = Struct(">Q").unpack_from


def derive(seed: int, purpose: str, *keys: int) -> np.random.Generator:
    """A generator that depends on its arguments and nothing else.

    >>> derive(0, "delay", 7, 3).random() == derive(0, "delay", 7, 3).random()
    True
    >>> derive(0, "delay", 7, 3).random() == derive(0, "delay", 7, 3, 0).random()
    False
    """
    return np.random.Generator(np.random.PCG64(_HashedSeed(_digest(seed, purpose, keys))))  # type: ignore[arg-type]


def uniform(seed: int, purpose: str, *keys: int) -> float:
    """One number in [0, 1), for where building a generator would cost more than the work."""
    return (_first_word(_digest(seed, purpose, keys))[0] >> 11) * 2.0**-53


def permutation(rng: np.random.Generator, size: int) -> np.ndarray:
    """`rng.permutation(size)`. That lets other threads run, twice, which takes far longer than a short shuffle."""
    if size > _SHORT_SHUFFLE:
        return rng.permutation(size)
    rng.shuffle(order := list(range(size)))
    return np.array(order)


def _digest(seed: int, purpose: str, keys: tuple[int, ...]) -> bytes:
    return blake2b(_template(seed, purpose, len(keys)) % keys).digest()


@lru_cache(maxsize=256, typed=True)
def _template(seed: int, purpose: str, keys: int) -> bytes:
    return (f"{seed} {purpose}".replace("%", "%%") + " %d" * keys).encode()


class _HashedSeed(bytes, ISeedSequence):
    """Seeds a generator several times faster than `SeedSequence`, which matters once per job."""

    def generate_state(self, n_words: int, dtype: DTypeLike = np.uint32) -> np.ndarray:
        return np.frombuffer(self, dtype, n_words)
