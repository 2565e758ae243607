import gc
import threading
import time
import weakref
from collections import Counter
from itertools import islice

import networkx as nx
import numpy as np
import pytest

import fedkit as fk
from fedkit import _lookahead as lookahead


class Threaded(fk.QuadraticTask):
    threaded = True
    broken = False

    def train(self, jobs, seed):
        if self.broken:
            raise OSError("The disk is gone.")
        return super().train(jobs, seed)


@pytest.fixture(params=[0, np.inf], ids=["on other threads", "on this thread"])
def tasks(request, monkeypatch):
    monkeypatch.setattr(lookahead, "_HANDOVER_SECONDS", request.param)
    rng = np.random.default_rng(0)
    settings = 1 + rng.random(30), rng.normal(size=30), 0.1, rng.integers(1, 9, 30)
    return Threaded(*settings), fk.QuadraticTask(*settings)


def simulation(task, protocol):
    return fk.Simulation(task, protocol, fk.Network.lognormal(dropout=0.2), threads=3)


@pytest.mark.parametrize("protocol", [fk.Sync(fk.FedAvg(), 10), fk.Async(fk.FedBuff(), 10, buffer=2, max_staleness=4)])
def test_training_ahead_changes_no_result(tasks, protocol):
    ahead, plain = (simulation(task, protocol).run(60) for task in tasks)
    assert ahead.metrics.equals(plain.metrics)


def test_an_error_in_training_reaches_the_caller_and_leaves_the_round(tasks):
    task, _ = tasks
    run = simulation(task, fk.Sync(fk.FedAvg(), 10))
    run.run(5)
    before, task.broken = run.weights, True
    with pytest.raises(OSError, match="disk is gone"):
        run.run(6)
    assert (run.round, run.weights) == (5, before)


class SlowToScore(fk.QuadraticTask):
    """Counts its jobs, and calls `meanwhile` during each evaluation."""

    threaded = True

    def __init__(self):
        super().__init__(np.linspace(1, 3, 8), np.linspace(-2, 2, 8), steps=2)
        self.trained, self.meanwhile = Counter(), lambda model: None

    def train(self, fits, seed):
        self.trained.update((fit.client, fit.keys) for fit in fits)
        return super().train(fits, seed)

    def evaluate(self, model):
        time.sleep(0.002)
        self.meanwhile(model)
        return super().evaluate(model)


SCHEDULES = {
    "sync": fk.Sync(fk.Scaffold(), 4, over_select=1.5, deadline=2),
    "late": fk.Sync(fk.Ditto(), 5, quorum=0.5, late="keep", max_staleness=2),
    "poisson": fk.Sync(fk.FedAvg(), 2, sampling="poisson"),
    "async": fk.Async(fk.Ditto(0.5, fk.FedBuff()), 6, buffer=9, max_staleness=3),
    "gossip": fk.Gossip(nx.cycle_graph(8)),
    "async gossip": fk.Gossip(nx.cycle_graph(8), asynchronous=True),
}


@pytest.mark.parametrize("protocol", SCHEDULES.values(), ids=SCHEDULES)
def test_training_beside_an_evaluation_changes_nothing_that_can_be_seen(protocol):
    def seen(threads):
        task, snapshots, rows = SlowToScore(), [], []
        run = fk.Simulation(task, protocol, fk.Network.lognormal(dropout=0.2), threads=threads)
        task.meanwhile = lambda model: snapshots.append(run.snapshot())
        trace = run.run(until=lambda metrics: rows.append(metrics) or len(rows) > 12)
        return trace, rows, [(each.files["clock"], each.trace) for each in snapshots], run.weights.tobytes()

    assert seen(threads=2) == seen(threads=1)


def test_the_next_round_trains_during_the_evaluation_and_only_once():
    class Waiting(SlowToScore):
        def train(self, fits, seed):
            fitted = super().train(fits, seed)
            has_trained[fits[0].round].set()
            return fitted

    task, has_trained, overlapped = Waiting(), [threading.Event() for _ in range(4)], []
    run = fk.Simulation(task, fk.Sync(fk.FedAvg(), 4, quorum=0.5), fk.Network.lognormal(), threads=2)
    task.meanwhile = lambda model: overlapped.append(has_trained[run.round + 1].wait(30))
    run.run(3)
    assert overlapped == [True] * 3
    assert set(task.trained.values()) == {1}
    assert len(task.trained) <= 4 * 2  # None that comes too late.


@pytest.mark.parametrize("error", [KeyboardInterrupt, OSError])
def test_jobs_that_were_foreseen_from_a_lost_merge_are_not_used(error):
    def fail(model):
        raise error

    def simulate(threads):
        noise, task = iter(range(100)), SlowToScore()
        protocol = fk.Sync(lambda weights, updates: updates[0].weights + next(noise))
        (run := fk.Simulation(task, protocol, threads=threads)).run(2)
        task.meanwhile = fail
        with pytest.raises(error):
            run.run(5)
        assert run.round == len(run.trace.rounds) - 1 == 2
        task.meanwhile = lambda model: None
        return run.run(5)

    assert simulate(threads=2) == simulate(threads=1)


def test_a_users_selector_is_not_called_to_foresee_a_round():
    asked = []
    protocol = fk.Sync(fk.FedAvg(), 2, sampling=lambda pool, count: asked.append(pool.round) or pool.draw(count))
    fk.Simulation(SlowToScore(), protocol, threads=2).run(3)
    assert asked == [0, 1, 2, 3]


class ReadsNoFurther(fk.FedAvg):
    """Takes its three updates without asking for a fourth."""

    streams = True

    def apply(self, weights, updates, state):
        return super().apply(weights, islice(updates, 3), state)


@pytest.mark.parametrize(
    "protocol", [*SCHEDULES.values(), fk.Sync(ReadsNoFurther(), 3)], ids=[*SCHEDULES, "unfinished"]
)
def test_old_models_are_freed_without_waiting_for_the_garbage_collector(protocol):
    """It counts objects and not bytes, so large models would pile up."""
    task, versions = SlowToScore(), []
    run = fk.Simulation(task, protocol, fk.Network.lognormal(dropout=0.2), threads=2)
    task.meanwhile = lambda model: versions.append(weakref.ref(model.weights))
    gc.disable()
    try:
        run.run(40)
        assert [version() for version in versions[1:10]] == [None] * 9
    finally:
        gc.enable()


@pytest.mark.parametrize("seed", range(20))
def test_calls_hold_each_job_once_and_in_order_and_keep_all_workers_busy_to_the_end(seed):
    rng = np.random.default_rng(seed)
    workers, seconds = int(rng.integers(1, 9)), rng.uniform(0.01, 0.3, rng.integers(50, 600))
    groups = lookahead.grouped(range(len(seconds)), seconds, workers, call_seconds=1)
    assert [job for group in groups for job in group] == list(range(len(seconds)))
    ends = np.zeros(workers)
    for group in groups:
        assert seconds[group].sum() < 4.2
        ends[ends.argmin()] += seconds[group].sum()
    assert ends.max() < seconds.sum() / workers + 1
    assert len(groups) <= seconds.sum() + 2 * workers
