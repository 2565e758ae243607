"""What protocols and strategies cost, and what asynchrony buys.

Run: python tests/benchmarks/strategies.py [engine] [race]
"""

import sys
import time

import numpy as np

import fedkit as fk


def table(*headings):
    print("\n| " + " | ".join(headings) + " |\n" + "|---" * len(headings) + "|")


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def quadratic(clients, dimensions=1):
    return fk.QuadraticTask(1, np.random.default_rng(0).normal(size=(clients, dimensions)))


def digits(clients):
    import keras

    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((64,)), keras.layers.Dense(32, "relu"), keras.layers.Dense(10, "softmax")])
    model.compile(keras.optimizers.SGD(0.1), "sparse_categorical_crossentropy", metrics=["accuracy"])
    data = fk.data.partition(fk.data.digits(), fk.data.Dirichlet(alpha=0.3), clients=clients, seed=0)
    return fk.KerasTask(model, data, epochs=1, batch_size=10)


def jobs_per_second(task, protocol, network, rounds, clock=time.process_time):
    """The best of three stretches of one run, after a round to warm up."""
    simulation = fk.Simulation(task, protocol, network, evaluate_every=None)
    done, rates = len(simulation.run(1, progress=False).job_rows), []
    for _ in range(3):
        began = clock()
        total = len(simulation.run(simulation.round + rounds, progress=False).job_rows)
        rates.append((total - done) / (clock() - began))
        done = total
    return max(rates)


def engine():
    table("QuadraticTask, FedBuff", "Clients", "In flight", "Jobs per CPU second, equal devices", "Lognormal devices")
    for clients, flying, buffer in (100, 20, 1), (100, 20, 10), (1_000_000, 10_000, 1), (1_000_000, 10_000, 10):
        task, protocol = quadratic(clients), fk.Async(fk.FedBuff(), flying, buffer)
        rates = (jobs_per_second(task, protocol, n, 10_000 // buffer) for n in (None, fk.Network.lognormal()))
        row(f"Async, buffer {buffer}", f"{clients:,}", f"{flying:,}", *(f"{rate:,.0f}" for rate in rates))


def race(target=0.9):
    columns = [f"{name}: {what}" for what in ("seconds", "share of the faster half") for name in ("Sync", "Async")]
    print(f"\nVirtual time to {target:.0%} accuracy on digits: 100 clients, 20 at once, lognormal devices.")
    table("Seed", *columns)
    task, network = digits(100), fk.Network.lognormal(sigma=1.0)
    for seed in range(5):
        slowness, times, shares = network.per_client("slowness", task, seed), [], []
        for protocol, rounds in (fk.Sync(fk.FedAvg(), 20), 200), (fk.Async(fk.FedBuff(), 20, buffer=5), 800):
            trace = fk.Simulation(task, protocol, network, seed, evaluate_every=rounds // 200).run(
                rounds, progress=False
            )
            times.append(f"{trace.metrics.query(f'accuracy >= {target}')['time'].min():.0f}")
            shares.append(f"{(slowness[trace.job_rows['client']] < np.median(slowness)).mean():.0%}")
        row(seed, *times, *shares)


if __name__ == "__main__":
    for part in engine, race:
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()
