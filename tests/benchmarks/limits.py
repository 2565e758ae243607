"""What no code on this stack could beat on this computer: python tests/benchmarks/limits.py [WORKLOAD ...]"""

import resource
import sys
import timeit
from itertools import pairwise

import joblib
import numpy as np
import tensorflow as tf
from threadpoolctl import threadpool_limits
from workloads import WORKLOADS

EXAMPLES, PIXELS, CLASSES = 60_000, 784, 10


def least_megabytes():
    """TensorFlow, one compiled operation and one copy of the examples."""
    examples = np.ones((EXAMPLES, PIXELS), np.float32)
    tf.function(tf.exp, jit_compile=True)(examples[0, :1])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def peak_rate(side=1500):
    """Operations a second in a large product, which runs as near to the hardware's limit as any code."""
    square = np.ones((side, side), np.float32)
    with threadpool_limits(1):
        return joblib.cpu_count() * 2 * side**3 / min(timeit.repeat(lambda: square @ square, number=1, repeat=5))


def operations_in_a_round(work):
    """Three products for each dense layer and example, but no gradient for the pixels."""
    first, *others = (inputs * outputs for inputs, outputs in pairwise([PIXELS, *work.hidden, CLASSES]))
    return EXAMPLES / work.clients * work.cohort * (4 * first + 6 * sum(others))


print(f"Least memory: {least_megabytes():.0f} MB. Highest rate: {(rate := peak_rate()) / 1e9:.0f} GFLOP/s.\n")
print("| Workload | GFLOP in a round | Least time, ms |\n|---|--:|--:|")
for name in sys.argv[1:] or [name for name, work in WORKLOADS.items() if not (work.filters or work.extra)]:
    operations = operations_in_a_round(WORKLOADS[name])
    print(f"| {name} | {operations / 1e9:.1f} | {1e3 * operations / rate:.0f} |")
