import os
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import fedkit as fk
from fedkit.data.examples import take
from fedkit.jobs import Fit
from fedkit.randomness import derive
from fedkit.tasks.keras._fast.calls import Kind
from tests.tasks.keras import models


@pytest.fixture(autouse=True)
def seeded():
    keras.utils.set_random_seed(0)


def unequal_clients(x, y, sizes=(1, 3, 4, 6, 9)):
    ends = np.cumsum(sizes)
    return fk.FederatedData([(x[end - size : end], y[end - size : end]) for end, size in zip(ends, sizes, strict=True)])


def trained(task, protocol=None, rounds=1, **settings):
    simulation = fk.Simulation(task, protocol or fk.Sync(fk.FedAvg()), **settings)
    simulation.run(rounds=rounds, progress=False)
    return simulation


def stays_in_xla(task):
    return task._loop.stays_in_xla(task._loop.plain_steps, task._layout)


def assert_same_weights(found, expected):
    for ours, theirs in zip(found.get_weights(), expected.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-5)


def assert_loops_keep_the_form_that_the_executor_can_run(task):
    (program,) = task._loop._kinds[Kind()][1].values()
    graph = program._graph.as_graph_def()
    loops = [node for function in graph.library.function for node in function.node_def if "While" in node.op]
    assert len(loops) > 3
    assert not any(node.attr["_lower_using_switch_merge"].b for node in loops)


STATEFUL = [models.frozen_regularised_constrained, models.subclassed_regression, models.normalised_convolutions]
# The one that accumulates gradients gets whole groups alone, since `fit` would leave the rest unused.
CASES = [(k, models.ROWS) for k in models.KINDS if k is not models.subclassed_regression] + [(k, 20) for k in STATEFUL]


@pytest.mark.parametrize(("kind", "rows"), CASES)
def test_one_job_matches_fit_and_evaluate(kind, rows):
    """Two full batches and perhaps a short one, in the order that the job will shuffle them."""
    model, x, y = kind()
    data = fk.FederatedData([take(fk.FederatedData([(x, y)]).clients[0], slice(rows))])
    before = model.get_weights()
    simulation = trained(fk.KerasTask(model, data, batch_size=10))
    copy = simulation.model
    outside_xla = models.depthwise, models.text, models.sparse_adadelta, models.shape_from_labels
    outside_xla += models.residual, models.deep_second_derivatives
    assert (simulation.task._loop.plain_steps.full is None) == (kind in outside_xla)
    assert all(np.array_equal(*pair) for pair in zip(before, model.get_weights(), strict=True))
    assert not model.optimizer.built
    if kind in (models.recurrent, models.dense_inside_a_loop):
        assert_loops_keep_the_form_that_the_executor_can_run(simulation.task)

    shuffled = take(data.clients[0], derive(0, "training", 0, 0).permutation(rows))
    shuffled = keras.tree.map_structure(tf.constant, shuffled)
    model.run_eagerly = copy.run_eagerly = True
    (loss,) = model.fit(*shuffled, batch_size=10, shuffle=False, verbose=0).history["loss"]
    assert simulation.trace.jobs["train_loss"].iloc[0] == pytest.approx(loss, rel=1e-4)
    assert_same_weights(copy, model)
    expected = model.evaluate(*shuffled, verbose=0, return_dict=True)
    assert copy.evaluate(*shuffled, verbose=0, return_dict=True) == pytest.approx(expected, abs=1e-4)
    assert sorted(simulation.trace.metrics.iloc[-1, 5:]) == pytest.approx(sorted(expected.values()), abs=1e-4)


@pytest.mark.parametrize("batch_size", [None, models.ROWS, 100])
def test_one_client_with_full_batches_matches_fit(batch_size):
    model, x, y = models.batch_norm_adam()
    task = fk.KerasTask(model, fk.FederatedData([(x, y)]), epochs=5, batch_size=batch_size)
    simulation = trained(task, evaluate_every=None)
    model.run_eagerly = True
    model.fit(x, y, epochs=5, batch_size=models.ROWS, verbose=0)
    assert_same_weights(simulation.model, model)


def test_one_full_batch_step_each_is_central_descent():
    model, x, y = models.dense()
    simulation = trained(fk.KerasTask(model, unequal_clients(x, y), batch_size=None), rounds=8)
    model.fit(x, y, epochs=8, batch_size=models.ROWS, verbose=0)
    assert_same_weights(simulation.model, model)


def test_each_job_has_a_fresh_optimizer_even_if_the_users_is_not():
    model, x, y = models.batch_norm_adam()
    model.fit(x, y, epochs=2, verbose=0)
    simulation = trained(fk.KerasTask(model, fk.FederatedData([(x, y)]), epochs=2), rounds=2)
    for _ in range(2):
        models.compiled(model, keras.optimizers.Adam(0.01), run_eagerly=True).fit(x, y, epochs=2, verbose=0)
    assert_same_weights(simulation.model, model)


@pytest.fixture(scope="module")
def noisy_task():
    hidden = layers.Dense(16), layers.BatchNormalization(), layers.Dropout(0.3)
    model = models.classifier(*hidden, optimizer=keras.optimizers.Adam(0.01))
    return fk.KerasTask(model, unequal_clients(*models.arrays(4)), epochs=2, batch_size=4)


@pytest.mark.parametrize("protocol", [fk.Sync(fk.FedAvg(), cohort=4), fk.Async(fk.FedBuff(), concurrency=4, buffer=2)])
def test_any_number_of_threads_gives_the_same_bits(noisy_task, protocol):
    network = fk.Network.lognormal(dropout=0.1)
    first, other = (trained(noisy_task, protocol, 30, network=network, threads=n) for n in (1, 3))
    assert other.trace == first.trace
    assert [a.tobytes() for a in other.model.get_weights()] == [a.tobytes() for a in first.model.get_weights()]


def test_a_job_gives_the_same_bits_whatever_shares_its_call():
    """More jobs and rows than one call holds, from several bases, with and without extra terms."""
    rng = np.random.default_rng(0)
    sizes = [*rng.integers(1, 30, 57), 9000, 7000, 8000]
    data = fk.FederatedData([(rng.normal(size=(size, 4)), rng.integers(3, size=size)) for size in sizes])
    task = fk.KerasTask(models.classifier(layers.Dense(5, "relu"), layers.Dropout(0.2)), data, 2, 16)
    weights = task.initial.weights
    bases = [task.initial._replace(weights=weights * factor) for factor in (1, 0.5, -1)]
    terms = [fk.Instructions()] * 40 + [fk.Instructions(n / 10, weights / n) for n in range(1, 21)]
    jobs = [Fit(n, bases[n % 3], terms[n]) for n in range(60)]
    for job, together in zip(jobs, task.train(jobs, 0), strict=True):
        assert together.model.weights.tobytes() == task.train([job], 0)[0].model.weights.tobytes()
        assert together.loss == task.train([job], 0)[0].loss


def test_each_job_draws_its_own_dropout_mask():
    model = models.classifier(layers.Dropout(0.5), shape=(64,))
    same_example = [(np.ones((1, 64)), [0])] * 3
    masks = []

    def record(weights, updates):
        masks.extend((update.delta != 0).tobytes() for update in updates)
        return weights

    trained(fk.KerasTask(model, fk.FederatedData(same_example), batch_size=1), fk.Sync(record), rounds=2)
    assert len(set(masks)) == 6


def test_statistics_get_a_weighted_mean_whatever_the_strategy():
    x, y = models.arrays(4)
    task = fk.KerasTask(
        models.classifier(layers.BatchNormalization(momentum=0)), unequal_clients(x, y), batch_size=None
    )
    simulation = trained(task, fk.Sync(lambda weights, updates: weights))
    np.testing.assert_allclose(simulation.model.layers[0].moving_mean, x.mean(axis=0), atol=1e-6)


def test_eager_mode_runs_the_same_loop_in_python():
    batches = []

    class Spy(keras.Layer):
        def call(self, x, training=False):
            if training and tf.executing_eagerly():
                batches.append(len(x))
            return x

    model, data = models.classifier(Spy()), unequal_clients(*models.arrays(4), sizes=(9, 3))
    before = model.get_weights()
    eager, fast = (trained(fk.KerasTask(model, data, batch_size=4, eager=eager)) for eager in (True, False))
    assert batches == [4, 4, 1, 3]
    np.testing.assert_allclose(eager.weights, fast.weights, atol=1e-6)
    assert all(np.array_equal(*pair) for pair in zip(before, model.get_weights(), strict=True))


def test_a_task_ignores_what_happens_to_the_model_afterwards():
    model, x, y = models.frozen_regularised_constrained()
    early, late = (fk.KerasTask(model, unequal_clients(x, y), batch_size=None) for _ in range(2))
    expected = trained(early)
    model.set_weights([weights + 1 for weights in model.get_weights()])
    model.trainable = False
    models.compiled(model, "adam", "mse", ["mae"])
    found = trained(late)
    assert found.trace == expected.trace
    assert_same_weights(found.model, expected.model)


def test_with_data_equals_a_new_task():
    model, x, y = models.dense()
    other = unequal_clients(x, y, sizes=(12, 11))
    reused = fk.KerasTask(model, unequal_clients(x, y), batch_size=4).with_data(other)
    assert trained(reused).trace == trained(fk.KerasTask(model, other, batch_size=4)).trace
    with pytest.raises(fk.DataError, match="same shapes and types"):
        reused.with_data(unequal_clients(x, y.astype(float)))


@pytest.mark.parametrize("policy", ["float64", "mixed_float16", "mixed_bfloat16"])
def test_other_precisions_learn(policy):
    x = models.arrays(4)[0]
    model = keras.Sequential([keras.Input((4,)), layers.Dense(1, dtype=policy)], name="line")
    model.dtype_policy = policy
    models.compiled(model, loss="mse", metrics=())
    short_batches = fk.KerasTask(model, unequal_clients(x, x[:, 0]), 3, 4)
    for task in short_batches, short_batches.with_data(unequal_clients(x, x[:, 0], (8, 12))):
        loss = trained(task, rounds=10).trace.metrics["loss"]
        assert loss.iloc[-1] < 0.01 * loss.iloc[0]


class Boldest(keras.Metric):
    """Not a sum, so it cannot be measured in parts."""

    def __init__(self):
        super().__init__(name="boldest")
        self.highest = self.add_variable((), "zeros")

    def update_state(self, y_true, y_pred, sample_weight=None):
        self.highest.assign(keras.ops.maximum(self.highest, keras.ops.max(y_pred)))

    def result(self):
        return self.highest


def stock_metrics():
    stock = keras.metrics
    curves = stock.AUC(name="auc"), stock.Recall(name="recall"), stock.F1Score("macro"), stock.R2Score()
    return ["accuracy", *curves, stock.OneHotMeanIoU(3, name="iou"), stock.RootMeanSquaredError()]


@pytest.mark.parametrize("metrics", [stock_metrics, lambda: ["accuracy", Boldest()]])
@pytest.mark.parametrize(("kind", "rows"), [(models.convolutional, 2500), (models.dense, 9001)])
def test_large_test_sets_match_evaluate_on_any_number_of_threads(kind, rows, metrics):
    model, x, y = kind()
    models.compiled(model, loss="categorical_crossentropy", metrics=metrics())
    rng = np.random.default_rng(1)
    test = rng.normal(size=(rows, *x.shape[1:])), np.eye(3)[rng.integers(3, size=rows)]
    task = fk.KerasTask(model, fk.FederatedData([(x, np.eye(3)[y])], test), batch_size=None)
    assert task.evaluate(task.initial) == pytest.approx(model.evaluate(*test, 500, 0, return_dict=True), abs=1e-5)
    assert trained(task, threads=1).trace == trained(task, threads=2).trace


def test_metric_names_do_not_depend_on_earlier_models():
    x, y = models.arrays(4, classes=2)
    for _ in range(2):
        metrics = [keras.metrics.Precision(0.3), keras.metrics.Precision(0.7), keras.metrics.Recall(name="recall_70")]
        model = keras.Sequential([keras.Input((4,)), layers.Dense(1, "sigmoid")])
        model.compile("sgd", "binary_crossentropy", metrics=metrics)
        task = fk.KerasTask(model, fk.FederatedData([(x, y)]), batch_size=None)
        assert set(task.evaluate(task.initial)) == {"loss", "precision", "precision_1", "recall_70"}


@pytest.mark.parametrize("sizes", [(1, 3, 4, 6, 9), (4, 8, 4, 4)])
def test_unlisted_generators_and_counters_start_afresh_in_each_job(sizes):
    class Restless(keras.Layer):
        def build(self, shape):
            self.calls = self.add_weight(shape=(), dtype="int32", initializer="zeros", trainable=False)
            self.noise = tf.random.Generator.from_seed(0)

        def call(self, x):
            self.calls.assign_add(1)
            return x / tf.cast(self.calls, x.dtype) + keras.random.normal([4]) + self.noise.normal([4]) + self.drawn()

        def drawn(self):
            return tf.random.shuffle(tf.random.normal([4]) * tf.cast(tf.random.uniform([4], 0, 2, tf.int32), "float32"))

        def compute_output_shape(self, shape):
            return shape

    task = fk.KerasTask(models.classifier(Restless()), unequal_clients(*models.arrays(4), sizes), batch_size=4)
    jobs = [Fit(client, task.initial, fk.Instructions()) for client in range(len(sizes))]
    forwards, backwards = ([done.model.weights.tobytes() for done in task.train(j, 0)] for j in (jobs, jobs[::-1]))
    assert forwards == backwards[::-1]


COMPILATIONS = """
import pathlib, sys, warnings
import fedkit as fk
fk.course.quiet_tensorflow()
import keras
from tests.tasks.keras import models

def compilations():
    return len(list(pathlib.Path(sys.argv[1]).glob("*after_optimizations.txt")))

data = fk.data.partition(fk.data.digits(), fk.data.Dirichlet(alpha=0.3), clients=100, seed=0)
model = keras.Sequential([keras.Input((64,)), keras.layers.Dense(32, "relu"), keras.layers.Dense(10, "softmax")])
model.compile(keras.optimizers.SGD(0.1), "sparse_categorical_crossentropy", metrics=["accuracy"])
task = fk.KerasTask(model, data, epochs=1, batch_size=10)
for task in (task, task, task.with_data(fk.data.partition(fk.data.digits(), fk.data.QuantitySkew(), clients=30))):
    simulation = fk.Simulation(task, fk.Async(fk.FedBuff(), 20, buffer=5), fk.Network.lognormal(), threads=1)
    assert simulation.run(rounds=200, progress=False).metrics["accuracy"].iloc[-1] > 0.8
print(compilations())

warnings.filterwarnings("ignore", "Layer 'lstm' .* was passed an input with a mask")  # Keras says so in `fit` too.
for kind, strategy in [(models.bag_of_words, fk.FedAvg()), (models.recurrent, fk.FedProx(0.1))]:
    model, x, y = kind()
    task = fk.KerasTask(model, fk.FederatedData([(x[:10], y[:10]), (x[10:], y[10:])]), batch_size=4)
    for rate in (0.1, lambda round: 0.1 / (1 + round)):
        fk.Simulation(task.with_learning_rate(rate), fk.Sync(strategy), threads=1).run(3, progress=False)
    print(compilations())
"""


def test_a_run_is_silent_and_compiles_once_for_all_sizes_jobs_and_rates_even_with_sparse_gradients(tmp_path):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    environment["XLA_FLAGS"] = f"--xla_dump_to={tmp_path} {os.environ.get('XLA_FLAGS', '')}"
    command, root = [sys.executable, "-c", COMPILATIONS, tmp_path], Path(__file__).parents[3]
    result = subprocess.run(command, capture_output=True, text=True, env=environment, cwd=root)
    assert (result.returncode, result.stdout.split(), result.stderr) == (0, ["1", "2", "3"], "")
