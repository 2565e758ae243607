import signal
import subprocess
import sys
import tracemalloc
from dataclasses import dataclass, fields

import numpy as np
import pytest

import fedkit as fk


def quadratics(clients=12, dimensions=2, **settings):
    rng = np.random.default_rng(0)
    return fk.QuadraticTask(1 + rng.random(clients), rng.normal(size=(clients, dimensions)), **settings)


def stragglers(strategy=None, task=None, **settings):
    protocol = fk.Async(strategy or fk.FedBuff(), concurrency=5, buffer=2)
    return fk.Simulation(task or quadratics(), protocol, fk.Network.lognormal(dropout=0.1), **settings)


def test_importing_loads_nothing_heavy():
    heavy = "{'tensorflow', 'keras', 'ipywidgets', 'pandas', 'matplotlib'}"
    code = f"import sys, fedkit as fk; fk.Simulation, fk.FedAvg, fk.data; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_a_run_in_pieces_equals_one_run():
    whole, pieces = stragglers(), stragglers()
    early = pieces.run(rounds=7)
    for _ in range(11):
        pieces.step()
    assert pieces.run(rounds=30) == whole.run(rounds=30) == pieces.run(rounds=10)
    assert pieces.weights.tobytes() == whole.weights.tobytes()
    assert early.metrics["round"].tolist() == list(range(8))
    assert stragglers(seed=1).run(rounds=30) != whole.trace


def test_run_until_a_virtual_time():
    times = stragglers().run(time=5).rounds["time"]
    assert times.iloc[-2] < 5 <= times.iloc[-1]


def test_strategies_meet_the_same_delays():
    def durations(protocol):
        jobs = fk.Simulation(quadratics(), protocol, fk.Network.exponential()).run(rounds=60).jobs.sort_values("job")
        return (jobs["end"] - jobs["start"]).groupby(jobs["client"]).head(2).groupby(jobs["client"]).sum()

    np.testing.assert_allclose(durations(fk.Sync(fk.FedAvg())), durations(fk.Async(fk.FedBuff(), buffer=3)))


def test_the_trace_accounts_for_every_job():
    trace = stragglers(evaluate_every=4).run(rounds=21)
    assert sorted([*trace.jobs["job"], *trace.unfinished["job"]]) == list(range(len(trace.jobs) + 5))
    applied = trace.jobs[trace.jobs["outcome"] == "applied"]
    assert applied.groupby("round").size().tolist() == trace.rounds["updates"].tolist()[1:] == [2] * 21
    assert applied.groupby("round")["end"].max().tolist() == trace.rounds["time"].tolist()[1:]
    assert trace.rounds["bytes"].iloc[-1] == pytest.approx(trace.jobs[["bytes_down", "bytes_up"]].sum(axis=None))
    assert trace.metrics["round"].tolist() == [0, 4, 8, 12, 16, 20, 21]
    assert "loss" not in stragglers(evaluate_every=None).run(rounds=3).metrics


def test_own_strategies_as_function_and_dataclass():
    def mean(weights, updates):
        return sum(update.weights for update in updates) / len(updates)

    @dataclass(frozen=True)
    class RunningMean:
        def init(self, weights):
            return {"rounds": 0}

        def apply(self, weights, updates, state):
            return np.full_like(weights, state["rounds"]), {"rounds": state["rounds"] + 1}

    own, library, counting = stragglers(mean), stragglers(fk.FedAvg()), stragglers(RunningMean())
    for simulation in (own, library, counting):
        simulation.run(rounds=10)
    np.testing.assert_allclose(own.weights, library.weights)
    assert counting.weights.tolist() == [9, 9]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda weights: weights[:1], r"shape \(2,\), but returned shape \(1,\)"),
        (lambda weights: None, "returned None"),
        (lambda weights: weights * np.nan, "NaN"),
        (lambda weights: weights.__iadd__(1), "in place"),
    ],
)
def test_a_faulty_strategy_is_named_with_its_round_and_clients(fault, message):
    def my_rule(weights, updates):
        return fault(weights) if weights[0] == 2 else weights + 1

    simulation = fk.Simulation(quadratics(clients=3), fk.Sync(my_rule))
    with pytest.raises(fk.StrategyError, match=f"my_rule .*{message}.*round 3, clients 0, 1, 2"):
        simulation.run(rounds=5)
    assert (simulation.round, simulation.weights.tolist()) == (2, [2, 2])


def test_a_diverged_client_is_named_and_not_averaged_in():
    task = fk.QuadraticTask([1, 1e6], [0, 1], steps=200)
    simulation = fk.Simulation(task, fk.Sync(fk.FedAvg()))
    with pytest.raises(fk.DivergenceError, match=r"Client 1 diverged.*round 1"):
        simulation.run(rounds=1)
    assert simulation.weights.tolist() == [0]


@pytest.mark.parametrize(
    ("protocol", "network", "cause"),
    [
        (fk.Async(fk.FedBuff()), fk.Network(dropout=1), "dropped out"),
        (fk.Sync(fk.FedAvg(), deadline=0.5), fk.Network(), "missed the deadline"),
        (fk.Sync(fk.FedAvg()), fk.Network(online=0), "no client will ever come online"),
    ],
)
def test_a_run_that_cannot_progress_says_why(protocol, network, cause):
    with pytest.raises(fk.StalledError, match=f"Round 1 .*{cause}"):
        fk.Simulation(quadratics(), protocol, network).run(rounds=1)


@dataclass(frozen=True)
class MomentumKeptInPlace:
    def init(self, weights):
        return {"velocity": np.zeros_like(weights)}

    def apply(self, weights, updates, state):
        state["velocity"] = 0.5 * state["velocity"] + sum(update.delta for update in updates)
        return weights + state["velocity"], state


def test_an_interrupt_at_any_line_leaves_a_whole_step():
    expected = stragglers(MomentumKeptInPlace())
    expected.run(rounds=4)

    def interrupt_at(line):
        def tracer(frame, event, argument):
            nonlocal line
            line -= event == "line"
            if line == 0:
                sys.settrace(None)
                signal.raise_signal(signal.SIGINT)
            return tracer if "fedkit" in frame.f_code.co_filename or frame.f_code.co_name == "apply" else None

        return tracer

    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        for line in range(1, 1200, 2):
            simulation = stragglers(MomentumKeptInPlace(), threads=1)
            sys.settrace(interrupt_at(line))
            with pytest.raises(KeyboardInterrupt):
                simulation.run(rounds=4, progress=False)
            sys.settrace(None)
            assert simulation.run(rounds=4, progress=False) == expected.trace
            assert simulation.weights.tobytes() == expected.weights.tobytes()
    finally:
        sys.settrace(None)
        signal.signal(signal.SIGINT, usual)


def test_only_long_runs_show_progress(capsys, monkeypatch):
    stragglers().run(rounds=3)
    assert capsys.readouterr().err == ""
    monkeypatch.setattr("fedkit.simulation._SECONDS_BEFORE_PROGRESS_BAR", 0)
    stragglers().run(rounds=3)
    assert "0/3" in capsys.readouterr().err


def test_a_mean_based_round_does_not_hold_its_cohort():
    simulation = fk.Simulation(quadratics(clients=400, dimensions=10_000), fk.Sync(fk.FedAvg()))
    simulation.run(rounds=1)
    tracemalloc.start()
    simulation.run(rounds=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * 80_000


def test_versions_that_cannot_fit_are_refused_at_the_start(monkeypatch):
    task = quadratics(clients=1000, dimensions=1000)
    monkeypatch.setenv("MEM_LIMIT", "4000000")
    with pytest.raises(fk.SettingError, match=r"about 1,002 copies.*max_staleness"):
        fk.Simulation(task, fk.Async(fk.FedAsync(), concurrency=1000))
    assert len(fk.Simulation(task, fk.Async(fk.FedAsync(), 1000, max_staleness=50)).run(rounds=2).rounds) == 3


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: fk.Simulation(quadratics(), fk.FedAvg()), "Expected a protocol"),
        (lambda: stragglers(seed=-1), "seed"),
        (lambda: stragglers(threads=0), "threads"),
        (lambda: stragglers(evaluate_every=0), "evaluate_every"),
        (lambda: stragglers().run(), "how far"),
        (lambda: stragglers().run(rounds=2.5), "whole number"),
        (lambda: stragglers().model, "no Keras model"),
    ],
)
def test_bad_settings(build, message):
    with pytest.raises(fk.SettingError, match=message):
        build()


def test_an_update_that_is_kept_unread_has_its_own_delta_and_is_saved_like_any_other():
    class Keeping:
        def apply(self, weights, updates, state):
            return updates[0].weights, state or updates[0]

    task = fk.QuadraticTask([1.0], [4.0], learning_rate=0.5, start=2.0)
    simulation = fk.Simulation(task, fk.Sync(Keeping()))
    simulation.run(3)
    for kept in simulation.state, simulation.fork().state:
        assert (kept.weights.tolist(), kept.delta.tolist()) == ([3.0], [1.0])
        assert vars(kept).keys() == {field.name for field in fields(fk.Update)}
