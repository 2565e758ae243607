"""One run on a real Dask cluster and on process pools, against the same run on threads."""

import gc
import multiprocessing
import os
import random
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

import distributed
import networkx as nx
import numpy as np
import psutil
import pytest
from joblib.externals import loky

import fedkit as fk
from fedkit._workers import workers_of
from tests.clusters import count_bytes, local_cluster, shared_values
from tests.strategies.helpers import population

# A job that falls back on this process gives the right result too, and so would hide a fault.
pytestmark = pytest.mark.filterwarnings("error:A worker failed", "error:The executor has stopped")
ROUGH = fk.Network.lognormal(dropout=0.2)


@pytest.fixture(scope="module")
def cluster():
    with local_cluster() as client:
        yield client


@pytest.fixture(scope="module")
def pool():
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as executor:
        yield executor


@pytest.fixture(params=["cluster", "pool"])
def executor(request):
    return request.getfixturevalue(request.param)


def outcome(simulation, rounds):
    trace, clients = simulation.run(rounds, progress=False), simulation.task.clients
    models = [simulation.version, *map(simulation.client_version, clients)]
    return trace, [np.concatenate(model).tobytes() for model in models]


def assert_as_on_threads(executor, task, protocol, rounds):
    there, here = (fk.Simulation(task, protocol, ROUGH, threads=1, executor=where) for where in (executor, None))
    assert outcome(there, rounds) == outcome(here, rounds)
    return there, here


@dataclass(frozen=True)
class Diary:
    rounds: tuple = ()


@dataclass(frozen=True)
class Keeping(fk.FedAvg):
    def local(self, device, weights, own):
        assert not weights.flags.writeable
        assert own is None or type(own) is Diary
        return device.fit(weights) + device.rng.normal(0, 0.01), Diary((*(own or Diary()).rounds, device.round))


@pytest.mark.parametrize(
    "protocol",
    [
        fk.Sync(fk.Scaffold(), 4, deadline=2),
        fk.Sync(fk.TopK(fk.Ditto(0.5, fk.FedAdam())), 5, quorum=0.5, late="keep", max_staleness=2),
        fk.Async(Keeping(), buffer=9, max_staleness=3),
        fk.Gossip(nx.cycle_graph(6)),
        fk.Gossip(nx.cycle_graph(6), asynchronous=True),
    ],
    ids=["sync", "late", "async", "gossip", "async gossip"],
)
def test_the_same_bits_as_on_threads(executor, protocol):
    there, here = assert_as_on_threads(executor, population(6, 3, steps=3), protocol, 4)
    if isinstance(protocol, fk.Async):
        assert [there.client_state(client) for client in range(6)] == [here.client_state(c) for c in range(6)]


def test_long_sums_are_split_among_as_many_blas_threads_as_here(cluster):
    """A Dask worker starts with one."""
    assert_as_on_threads(cluster, population(4, 20_000), fk.Sync(fk.FedAvg()), 2)


def test_a_run_resumes_and_forks_anywhere(cluster, tmp_path):
    def simulate(**options):
        return fk.Simulation(population(6, 3), fk.Async(Keeping(), 4, buffer=3), ROUGH, **options)

    simulate(executor=cluster, logger=fk.Logger(tmp_path)).run(3)
    simulate(logger=fk.Logger(tmp_path, if_exists="resume")).run(5)
    there, here = simulate(executor=cluster, logger=fk.Logger(tmp_path, if_exists="resume")), simulate()
    assert outcome(there, 8) == outcome(here, 8)
    assert outcome(there.fork(strategy=fk.Ditto()), 11) == outcome(here.fork(strategy=fk.Ditto()), 11)


class Witness(fk.FedAvg):
    """Notes which copies of the task and of each version the workers train from, and how many versions they hold."""

    def init(self, weights):
        return []

    def local(self, device, weights, own):
        from fedkit._workers import base

        held = [value for values in base._held.values() for value in values.values()]
        seen = vars(device._task).setdefault("_seen", {"copy": os.urandom(8), "versions": {}})
        is_same = seen["versions"].setdefault(weights.tobytes(), weights) is weights
        versions = sum(isinstance(value, np.ndarray) for value in held)
        device.report(process=os.getpid(), copy=seen["copy"], is_same=is_same, versions=versions)
        return device.fit(weights), own

    def apply(self, weights, updates, state):
        updates = list(updates)
        return super().apply(weights, updates, None)[0], [*state, *(update.report for update in updates)]


def test_workers_get_the_task_once_and_each_version_once_and_free_old_ones(executor):
    gc.collect()
    simulation = fk.Simulation(population(8, 5), fk.Async(Witness(), 6, 2, max_staleness=4), ROUGH, executor=executor)
    simulation.run(60)
    (fork := simulation.fork(strategy=Witness())).run(62)
    reports = simulation.state
    assert os.getpid() not in (processes := {report["process"] for report in fork.state})
    assert len({report["copy"] for report in fork.state}) == len(processes)
    assert all(report["is_same"] for report in reports)
    # Five may be in flight and one foreseen. A call keeps those of all its jobs, so at worst twice as many live.
    assert max(report["versions"] for report in reports) <= 12


def test_a_call_that_was_given_up_leaves_no_error_in_dasks_log(cluster):
    go, workers = distributed.Event(client=cluster), workers_of(cluster)
    blockers = [cluster.submit(go.wait, workers=[worker], pure=False) for worker in cluster.nthreads()]
    while not all(cluster.run(lambda dask_worker: dask_worker.state.executing_count).values()):
        time.sleep(0.01)
    before = str(cluster.get_worker_logs()).count("Compute Failed")
    call = workers.submit(np.sum, [version := np.ones(3)])
    workers.release(version)
    go.set()
    with pytest.raises(LookupError, match="let go"):
        call.result()
    assert cluster.gather(blockers) == [True, True]
    assert str(cluster.get_worker_logs()).count("Compute Failed") == before


def test_the_bytes_that_reach_a_dask_worker(cluster):
    task, before = population(10, 50_000), cluster.run(count_bytes)
    # A slow evaluation would have a sixth round trained ahead, from a sixth version.
    fk.Simulation(task, fk.Sync(fk.FedAvg()), evaluate_every=None, executor=cluster).run(5)
    allowed = task.centers.nbytes + task.curvatures.nbytes + (4 + 5) * task.initial.weights.nbytes
    assert all(0.5 < (size - before[worker]) / allowed < 1 for worker, size in cluster.run(count_bytes).items())


def test_a_client_that_leaves_leaves_nothing_behind(cluster):
    def use(client):
        (simulation := fk.Simulation(population(4), fk.Sync(fk.FedAvg()), executor=client)).run(2)
        return simulation

    first, before = use(cluster), shared_values(cluster)
    with type(cluster)(cluster.scheduler.address, set_as_default=False) as other:
        second = use(other)
        assert shared_values(cluster)[-1] > before[-1]
    while shared_values(cluster) != before:
        time.sleep(0.05)
    with pytest.warns(UserWarning, match="executor has stopped"):
        assert outcome(second, 4) == outcome(first, 4)


def dying_once(marker):
    home = os.getpid()

    class Dying(Keeping):
        def local(self, device, weights, own):
            if device.round == 3 and os.getpid() != home:
                with suppress(FileExistsError):  # Of two workers that come here together, only one makes it.
                    marker.touch(exist_ok=False)
                    psutil.Process().kill()
            return super().local(device, weights, own)

    return fk.Async(Dying(), 5, buffer=3)


def test_a_dask_worker_that_dies_costs_only_time(cluster, tmp_path):
    before = set(cluster.run(os.getpid).values())
    assert_as_on_threads(cluster, population(6, 3), dying_once(tmp_path / "killed"), 10)
    cluster.wait_for_workers(2)
    assert before - set(cluster.run(os.getpid).values())


@pytest.mark.parametrize("kind", [ProcessPoolExecutor, loky.ProcessPoolExecutor], ids=["python", "loky"])
def test_a_pool_that_a_death_has_broken_costs_only_time(kind, tmp_path):
    with kind(1) as executor, pytest.warns(UserWarning, match="executor has stopped"):
        assert_as_on_threads(executor, population(6, 3), dying_once(tmp_path / "killed"), 10)
    assert (tmp_path / "killed").exists()


def with_local(local):
    return fk.Sync(type("Rule", (fk.FedAvg,), {"local": lambda self, device, weights, own: local(device, weights)})())


def test_faults_are_reported_as_on_threads(executor):
    def simulate(local):
        return fk.Simulation(population(3), with_local(local), executor=executor)

    with pytest.raises(fk.StrategyError, match=r"in place.*on client 0"):
        simulate(lambda device, weights: (weights.__iadd__(1), None)).run(1)
    (drawing := simulate(lambda device, weights: (weights + np.random.random(), None))).run(1)  # noqa: NPY002
    with pytest.raises(fk.StateError, match="global generator"):
        drawing.snapshot()
    home = os.getpid()
    with pytest.warns(UserWarning, match="A worker failed.*ZeroDivisionError"):
        assert simulate(lambda device, weights: (weights + 1 / (os.getpid() == home), None)).run(2).time == 2


class Interrupted(fk.FedAvg):
    """Ctrl-C reaches a pool's workers too."""

    home = os.getpid()

    def local(self, device, weights, own):
        if os.getpid() != self.home:
            raise KeyboardInterrupt
        return weights, own


def test_a_workers_interrupt_does_not_stop_this_process(pool):
    with pytest.warns(UserWarning, match="A worker failed.*KeyboardInterrupt"):
        assert fk.Simulation(population(2), fk.Sync(Interrupted()), executor=pool).run(1).time == 1


def test_dask_leaves_the_global_generator_alone(cluster):
    before = random.getstate()
    fk.Simulation(population(40), fk.Async(fk.Ditto(), buffer=30), ROUGH, executor=cluster).run(1)
    states = cluster.run(lambda: hash(random.getstate()))
    fk.Simulation(population(40), fk.Async(fk.Ditto(), buffer=30), ROUGH, executor=cluster).run(4)
    assert (random.getstate(), cluster.run(lambda: hash(random.getstate()))) == (before, states)


def test_a_task_is_sent_again_once_a_variable_that_it_reads_has_changed(pool):
    rates = [0.1]
    task = population(3, learning_rate=lambda round: rates[0])
    for rates[0] in (0.1, 0.2):
        assert_as_on_threads(pool, task, fk.Sync(fk.FedAvg()), 2)


def test_what_cannot_be_used_is_refused_at_the_start(pool):
    for executor in ("serial", 2, ThreadPoolExecutor):
        with pytest.raises(fk.SettingError, match="executor must be"):
            fk.Simulation(population(3), fk.Sync(fk.FedAvg()), executor=executor)
    lock = threading.Lock()
    with pytest.raises(fk.SettingError, match=r"Cannot send lock \(a lock\).*give no executor"):
        fk.Simulation(population(3), with_local(lambda device, weights: (weights, lock.locked())), executor=pool)


def digits_task(kind, **settings):
    import keras

    keras.utils.set_random_seed(0)
    model = kind(
        [keras.Input((64,)), keras.layers.BatchNormalization(), keras.layers.Dense(10, "softmax", name="head")]
    )
    model.compile(keras.optimizers.SGD(0.1), "sparse_categorical_crossentropy")
    return fk.KerasTask(model, fk.data.partition(fk.data.digits(), fk.data.IID(), clients=6), steps=2, **settings)


@pytest.fixture(scope="module")
def lone_worker():
    """Each takes seconds to import TensorFlow and to compile."""
    with loky.ProcessPoolExecutor(1) as executor:
        yield executor


def test_keras_with_personal_layers(lone_worker):
    import keras

    task = digits_task(keras.Sequential, personal=["head"])
    for protocol in (fk.Sync(Keeping(), 4), fk.Async(fk.FedBuff(), buffer=7), fk.Gossip(nx.cycle_graph(6), True)):
        assert_as_on_threads(lone_worker, task, protocol, 3)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="No fork here.")
def test_a_pool_in_which_tensorflow_would_hang_is_refused():
    import keras

    with (
        ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as executor,
        pytest.raises(fk.SettingError, match="forked"),
    ):
        fk.Simulation(digits_task(keras.Sequential, eager=True), fk.Sync(fk.FedAvg()), executor=executor)


def test_an_own_train_step_and_a_worker_whose_model_differs(lone_worker, monkeypatch):
    import keras

    class Doubling(keras.Sequential):
        def train_step(self, batch):
            return super().train_step((batch[0] * float(os.environ.get("SCALE", 2)), batch[1]))

    assert_as_on_threads(lone_worker, digits_task(Doubling, eager=True), fk.Sync(fk.FedAvg(), 3), 2)
    monkeypatch.setenv("SCALE", "3")
    simulation = fk.Simulation(digits_task(Doubling, eager=True), fk.Sync(fk.FedAvg(), 1), executor=lone_worker)
    with pytest.raises(fk.SettingError, match="Doubling behaves otherwise"):
        simulation.run(1)
