"""One run on two worker processes, against one.

    python tests/benchmarks/executor.py [--dask] [cnn] [python]

The workers are those of a process pool, or of a local Dask cluster. Figures are medians over turns.
"""

import argparse
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack

import numpy as np
import workloads

import fedkit as fk

COHORT, ROUNDS_IN_A_TURN, TURNS = 10, 10, 5
PROTOCOLS = fk.Sync(fk.FedAvg(), COHORT), fk.Async(fk.FedBuff(), 2 * COHORT, buffer=COHORT)


def cnn():
    from runners import keras_model

    work = workloads.WORKLOADS["cnn"]
    data = fk.FederatedData(workloads.clients(work)[:40])
    return fk.KerasTask(keras_model.build(work, (28, 28, 1)), data, batch_size=work.batch)


def python():
    """An own `train_step` that runs in Python, which threads cannot share."""
    import keras
    import tensorflow as tf

    class Stepping(keras.Sequential):
        def train_step(self, batch):
            x, y = batch
            with tf.GradientTape() as tape:
                loss = self.compute_loss(x, y, self(x, training=True))
            self.optimizer.apply(tape.gradient(loss, self.trainable_weights), self.trainable_weights)
            return {"loss": loss}

    model = Stepping([keras.Input((64,)), keras.layers.Dense(32, "relu"), keras.layers.Dense(10, "softmax")])
    model.compile(keras.optimizers.SGD(0.1), "sparse_categorical_crossentropy")
    data = fk.data.partition(fk.data.digits(), fk.data.IID(), clients=40)
    return fk.KerasTask(model, data, batch_size=10, eager=True)


def process_pool(workers):
    return ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"))


def dask_cluster(workers):
    from distributed import Client

    quiet = {"dashboard_address": None, "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"}}
    return Client(n_workers=workers, threads_per_worker=1, host="127.0.0.1", set_as_default=False, **quiet)


def turn(simulation):
    """Milliseconds for a job: on the clock, and of this process's processor time."""
    before = np.array([time.perf_counter(), time.process_time()])
    simulation.run(simulation.round + ROUNDS_IN_A_TURN, progress=False)
    return 1e3 * ([time.perf_counter(), time.process_time()] - before) / (ROUNDS_IN_A_TURN * COHORT)


def compare(name, task, protocol, executors):
    turns, weights = [], set()
    for _ in range(1 + TURNS):  # In the first, the workers build the task and compile.
        for executor in executors:
            # Each turn is a new run, so that no job was trained ahead of it.
            simulation = fk.Simulation(task, protocol, fk.Network.lognormal(), evaluate_every=None, executor=executor)
            turns.append(turn(simulation))
            weights.add(simulation.weights.tobytes())
            time.sleep(0.3)  # For the jobs that were trained ahead in vain.
    assert len(weights) == 1
    (one, _), (two, share) = np.transpose(np.reshape(turns, (-1, 2, 2))[1:], (1, 2, 0))
    figures = f"{np.median(one):.1f} | {np.median(two):.1f} | {np.median(one / two):.2f}x | {np.median(share):.2f}"
    print(f"| {name}, {type(protocol).__name__} | {figures} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", nargs="*", choices=(tasks := {"cnn": cnn, "python": python}))
    parser.add_argument("--dask", action="store_true")
    options = parser.parse_args()
    print("| Run | One worker, ms a job | Two workers | Speed-up | The coordinator's processor time, ms a job |")
    print("|---|--:|--:|--:|--:|")
    with ExitStack() as stack:
        executors = [stack.enter_context((dask_cluster if options.dask else process_pool)(n)) for n in (1, 2)]
        for name in options.tasks or tasks:
            task = tasks[name]()
            for protocol in PROTOCOLS:
                compare(name, task, protocol, executors)


if __name__ == "__main__":
    main()
