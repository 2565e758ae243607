"""The work that fedkit and every peer does: FedAvg on Fashion-MNIST, IID, one local epoch.

Needs only NumPy and Debian's dataset-fashion-mnist, so that it runs in the peers' environments.
"""

import gzip
import json
import resource
import statistics
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

FOLDER = Path("/usr/share/datasets/fashion-mnist")


@dataclass(frozen=True)
class Workload:
    clients: int
    cohort: int
    batch: int
    rounds: int
    hidden: tuple = ()
    """The widths of the ReLU layers."""
    filters: tuple = ()
    """Blocks of 5×5 convolution and 2×2 max-pooling, which come first."""
    unequal: bool = False
    """Lognormal client sizes, from a few examples to thousands."""
    extra: str = ""
    """One of batchnorm, adam, lstm and resnet, which only the Keras runners build."""
    blocks: int = 0
    """A resnet's residual blocks for each number of filters."""
    rate: float = 0.05


WORKLOADS = {
    "linear": Workload(clients=1000, cohort=50, batch=10, rounds=60),
    "mlp": Workload(clients=100, cohort=10, batch=10, rounds=20, hidden=(200, 200)),
    "cnn": Workload(clients=100, cohort=10, batch=20, rounds=10, hidden=(120, 84), filters=(6, 16)),
    "narrow-mlp": Workload(clients=300, cohort=25, batch=16, rounds=20, hidden=(64,)),
    "wide-mlp": Workload(clients=50, cohort=6, batch=64, rounds=12, hidden=(512, 256)),
    "unequal-mlp": Workload(clients=400, cohort=40, batch=20, rounds=20, hidden=(100,), unequal=True),
    "other-cnn": Workload(clients=200, cohort=12, batch=32, rounds=8, hidden=(64,), filters=(8, 12)),
    "wide-cnn": Workload(clients=200, cohort=6, batch=20, rounds=6, hidden=(128,), filters=(32, 64)),
    "unequal-cnn": Workload(clients=1000, cohort=30, batch=32, rounds=12, hidden=(64,), filters=(16, 32), unequal=True),
    "unequal-linear": Workload(clients=1000, cohort=50, batch=32, rounds=40, unequal=True),
    "deep-mlp": Workload(clients=150, cohort=15, batch=32, rounds=15, hidden=(128, 128, 64, 32)),
    "tapered-mlp": Workload(clients=125, cohort=12, batch=16, rounds=15, hidden=(300, 100)),
    "small-batch-mlp": Workload(clients=250, cohort=20, batch=8, rounds=15, hidden=(128, 64)),
    "one-layer-mlp": Workload(clients=160, cohort=16, batch=24, rounds=15, hidden=(256,)),
    "two-layer-mlp": Workload(clients=200, cohort=16, batch=12, rounds=20, hidden=(160, 80)),
    "broad-mlp": Workload(clients=120, cohort=10, batch=20, rounds=20, hidden=(400,)),
    "three-layer-mlp": Workload(clients=240, cohort=24, batch=32, rounds=20, hidden=(96, 96, 96)),
    "slim-mlp": Workload(clients=500, cohort=30, batch=32, rounds=20, hidden=(48, 48)),
    "medium-mlp": Workload(clients=180, cohort=14, batch=14, rounds=20, hidden=(224, 112)),
    "single-conv": Workload(clients=120, cohort=7, batch=50, rounds=8, hidden=(100,), filters=(20,)),
    "batchnorm": Workload(clients=100, cohort=10, batch=20, rounds=4, hidden=(200, 200), extra="batchnorm"),
    "adam": Workload(clients=100, cohort=10, batch=20, rounds=4, hidden=(200, 200), extra="adam"),
    "lstm": Workload(clients=300, cohort=10, batch=20, rounds=4, extra="lstm"),
    "resnet-15": Workload(clients=200, cohort=4, batch=20, rounds=3, filters=(16, 32, 64), extra="resnet", blocks=2),
    "resnet-21": Workload(clients=250, cohort=6, batch=32, rounds=3, filters=(12, 24, 48), extra="resnet", blocks=3),
}


def chosen():
    return WORKLOADS[sys.argv[1]]


def examples(work, split):
    def read(kind, header):
        content = gzip.decompress((FOLDER / f"{split}-{kind}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=header)

    shape = (28, 28, 1) if work.filters else (28, 28) if work.extra == "lstm" else (784,)
    return read("images-idx3", 16).reshape(-1, *shape).astype(np.float32) / 255, read("labels-idx1", 8).astype(np.int32)


def clients(work):
    x, y = examples(work, "train")
    rng = np.random.default_rng(0)
    order = rng.permutation(len(x))
    shares = rng.lognormal(0, 1.3, work.clients) if work.unequal else np.ones(work.clients)
    sizes = 1 + np.floor(shares / shares.sum() * (len(x) - work.clients) + 1e-6).astype(int)
    return [(x[rows], y[rows]) for rows in np.split(order, np.cumsum(sizes))[:-1]]


def measure(work, one_round, logits, **more):
    seconds = []
    for _ in range(work.rounds + 1):
        started = time.perf_counter()
        one_round()
        seconds.append(time.perf_counter() - started)
    report(work, seconds, logits, **more)


def report(work, seconds, logits, **more):
    """Print the median time of a round after the first, and the accuracy that shows the same work was done."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    x, y = examples(work, "t10k")
    guesses = np.concatenate([np.argmax(logits(part), axis=1) for part in np.split(x, 20)])
    times = {"ms": 1e3 * statistics.median(seconds[1:]), "first": seconds[0]}
    print(json.dumps({**times, "accuracy": float(np.mean(guesses == y)), "MB": peak, **more}))
