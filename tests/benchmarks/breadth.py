"""Each feature through the interface that users call, at its usual size and at ten times that.

    python tests/benchmarks/breadth.py [GROUP ...]

A group takes the scale and a folder, and yields (name, action) pairs. An action's time is the least of two calls.
"""

import dataclasses
import io
import json
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

import fedkit as fk

# isort: split
import keras
import tensorflow as tf
from matplotlib.figure import Figure

RNG = np.random.default_rng(0)


def examples(rows, features=64):
    return RNG.random((rows, features), np.float32), RNG.integers(10, size=rows)


def network(width=32):
    model = keras.Sequential([keras.Input((64,)), keras.layers.Dense(width, "relu"), keras.layers.Dense(10, "softmax")])
    model.compile(keras.optimizers.SGD(0.1), "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


def quadratics(clients):
    return fk.QuadraticTask(1, RNG.normal(size=clients))


def data(scale, folder):
    """60,000 examples and 1,000 clients"""
    pair, clients = examples(60_000 * scale), 1000 * scale
    for name in "IID", "Dirichlet", "QuantitySkew", "Shards", "LabelsPerClient":
        yield f"`partition`, {name}", partial(fk.data.partition, pair, getattr(fk.data, name)(), clients)
    split = fk.data.partition(pair, fk.data.Dirichlet(), clients)
    yield "`hold_out`", lambda: split.hold_out(0.2)
    yield (
        "`label_counts` and `skew`",
        lambda: (split.label_counts, split.skew()),
    )
    yield "Showing the data in a notebook", split._repr_html_
    yield "`flip_labels`", lambda: fk.strategies.flip_labels(split, 0.2)
    yield "`synthetic`, 30 clients", lambda: fk.data.synthetic(clients=30 * scale)
    users = {str(n): {"x": x[:, :16].round(3).tolist(), "y": y.tolist()} for n, (x, y) in split.clients.items()}
    (folder / "leaf.json").write_text(json.dumps({"users": list(users), "user_data": users}))
    yield "`read_leaf`, 16 features", lambda: fk.data.read_leaf(folder / "leaf.json")


def tasks(scale, folder):
    """20,000 examples, 200 clients and 10,000 to test on"""
    dataset = fk.data.Dataset(examples(20_000 * scale), examples(10_000 * scale))
    split = fk.data.partition(dataset, fk.data.Dirichlet(), 200 * scale)
    yield "A new `KerasTask`", lambda: fk.KerasTask(network(), split)
    yield "The same and its first round", lambda: fk.Simulation(fk.KerasTask(network(), split), SYNC).run(1)
    task = fk.KerasTask(network(), split)
    yield "`with_data`", lambda: task.with_data(split)
    yield "A second `Simulation` and its first round", lambda: fk.Simulation(task, SYNC).run(1)
    yield "`evaluate`", lambda: task.evaluate(task.initial)
    simulation = fk.Simulation(task, SYNC)
    yield "`simulation.model`", lambda: simulation.model
    yield "`per_client`", lambda: fk.analysis.per_client(simulation)
    yield "`baselines`, one epoch", lambda: fk.analysis.baselines(simulation, epochs=1)


def strategies(scale, folder):
    """merging 20 updates of 100,000 weights"""
    weights = np.zeros(100_000 * scale, np.float32)
    updates = [fk.Update(n, 10 + n, 0, d, d) for n, d in enumerate(RNG.normal(size=(20, weights.size)).astype("f4"))]
    names = """FedAvg FedSGD FedAsync FedBuff FedAvgM FedAdagrad FedAdam FedYogi FedProx FedNova Scaffold
        Clipped Private Faulty TopK Quantized Median TrimmedMean Krum"""
    for name in names.split():
        strategy = fk.Sync(getattr(fk, name)()).bind(quadratics(20), seed=0).strategy
        yield name, partial(strategy.apply, weights, updates, strategy.init(weights))


def runs(scale, folder):
    """a run of 20,000 jobs on 1,000 clients"""
    task, protocol = quadratics(1000 * scale), fk.Async(fk.FedBuff(), 100 * scale, 10)
    start = partial(fk.Simulation, task, protocol, fk.Network.lognormal(dropout=0.05))
    simulation = start(logger=fk.Logger(folder / "run", checkpoint_every=500 * scale))
    trace = simulation.run(2000 * scale, progress=False)
    yield "Resuming", lambda: start(logger=fk.Logger(folder / "run", if_exists="resume"))
    yield "`Trace.open`", lambda: fk.Trace.open(folder / "run")
    yield "`fork`", simulation.fork
    yield "`trace.jobs`", lambda: dataclasses.replace(trace).jobs
    yield "`replay`", lambda: fk.viz.replay(dataclasses.replace(trace))

    def draw(plot):
        figure = Figure()
        plot(dataclasses.replace(trace), ax=figure.subplots())
        figure.savefig(io.BytesIO(), format="png")

    for name in "plot_metric", "plot_staleness", "plot_utilisation", "plot_participation":
        yield f"`{name}`, drawn", partial(draw, getattr(fk.analysis, name))


def checkpoints(scale, folder):
    """200 variables and 10 MB; the commands include starting Python"""
    paths = []
    for name in "ab":
        root = tf.train.Checkpoint(layers=[tf.Variable(RNG.random(12_500, np.float32)) for _ in range(200 * scale)])
        paths.append(root.write(str(folder / name)))
    yield "`verify`", lambda: fk.checkpoint.verify(paths[0])
    yield "`diff`", lambda: fk.checkpoint.diff(*paths)
    yield "`restore`", lambda: fk.checkpoint.restore(paths[0], root)
    yield "TensorFlow's own restore", lambda: root.read(paths[0]).assert_consumed()
    yield "`explorer`", lambda: fk.viz.explorer(*paths)
    commands = ["--help"], ["inspect", paths[0]], ["diff", *paths], ["lab", "--copy-only", folder / "lessons"]
    for command in commands:
        run = partial(subprocess.run, [sys.executable, "-m", "fedkit", *command], check=True, capture_output=True)
        yield f"`fedkit {command[0]}`", run


def releases(scale, folder):
    """1,000 releases of 10 metrics, or 10 of a model of 100,000 weights"""
    managers, metrics = fk.release, {f"metric_{n}": n / 7 for n in range(10)}
    model = network(1333 * scale)

    def release(make, value, times):
        manager = make(Path(tempfile.mkdtemp(dir=folder)) / "out")
        with managers.Releaser([manager]) as releaser:
            for key in range(times):
                releaser.release(value, key)

    yield "To memory", partial(release, lambda _: managers.MemoryReleaseManager(), metrics, 1000 * scale)
    yield "To CSV", partial(release, managers.CSVFileReleaseManager, metrics, 1000 * scale)
    yield "To TensorBoard", partial(release, managers.TensorBoardReleaseManager, metrics, 1000 * scale)
    yield "To SavedModels", partial(release, managers.SavedModelFileReleaseManager, model.get_weights(), 10)


SYNC = fk.Sync(fk.FedAvg(), 10)
GROUPS = {group.__name__: group for group in (data, tasks, strategies, runs, checkpoints, releases)}


def seconds(action):
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def times(group, scale):
    with tempfile.TemporaryDirectory() as folder:
        return {name: min(seconds(action), seconds(action)) for name, action in group(scale, Path(folder))}


if __name__ == "__main__":
    print("| What | Usual size, ms | Ten times that, ms |\n|---|--:|--:|")
    for name in sys.argv[1:] or GROUPS:
        print(f"| **{name.capitalize()}**: {GROUPS[name].__doc__} | | |")
        usual, large = times(GROUPS[name], 1), times(GROUPS[name], 10)
        for what in usual:
            print(f"| {what} | {1e3 * usual[what]:,.1f} | {1e3 * large[what]:,.1f} |", flush=True)
