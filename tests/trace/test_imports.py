import json
import math

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure

import fedkit as fk
from fedkit import analysis

mpl.use("agg")
FIVE = ["client", "start", "end", "version", "round"]
PROTOCOLS = [
    fk.Async(fk.FedBuff(), 6, 2),
    fk.Async(fk.FedBuff(), 6, 1, max_staleness=4),
    fk.Sync(fk.FedAvg(), 4),
    fk.Sync(fk.FedAvg(), 4, over_select=1.5),
    fk.Sync(fk.FedBuff(), 6, quorum=0.5, late="keep"),
]
JOBS = pd.DataFrame(
    [["a", 0, 1, 0, 1], ["a", 1, 2, 1, 2], ["b", 0, 3, 0, 3], ["c", 0, 2.5, 0, None], ["a", 2, 4, 2, 4]], columns=FIVE
)
METRICS = pd.DataFrame({"round": [0, 2, 4], "accuracy": [0.1, 0.5, 0.9]})


def simulated(protocol, seed=0, dropout=0.0):
    task = fk.QuadraticTask(1, np.linspace(1, 2, 10), examples=range(1, 11))
    return fk.Simulation(task, protocol, fk.Network.lognormal(dropout=dropout, upload=40), seed).run(25)


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.sampled_from(PROTOCOLS), st.integers(0, 99), st.sampled_from([0, 0.2]), st.booleans())
def test_five_columns_give_the_same_staleness_and_times(protocol, seed, dropout, shuffled):
    trace = simulated(protocol, seed, dropout)
    jobs = trace.jobs[FIVE].sample(frac=1, random_state=0) if shuffled else trace.jobs[FIVE]
    target = trace.metrics["loss"][12]
    expected = analysis.time_to_target({"a": trace}, target)
    whole, bare = (fk.Trace.from_frames(jobs, m, seed=seed) for m in (trace.metrics, trace.metrics[["round", "loss"]]))
    assert analysis.staleness({"a": bare}).equals(analysis.staleness({"a": trace}))
    assert analysis.time_to_target({"a": whole}, target).equals(expected)
    assert analysis.time_to_target({"a": bare}, target).equals(expected.assign(bytes=math.nan, work=math.nan))
    assert bare.rounds["time"].equals(trace.rounds["time"])


@pytest.mark.parametrize("protocol", PROTOCOLS[1::2])
def test_a_whole_log_gives_every_table_through_files(protocol, tmp_path):
    trace = simulated(protocol, dropout=0.2)
    pd.concat([trace.jobs, trace.unfinished]).to_csv(tmp_path / "jobs.csv")
    trace.metrics[["round", "loss"]].to_csv(tmp_path / "metrics.csv", sep=";", decimal=",")
    clients = dict(trace.clients.itertuples(index=False))
    again = fk.Trace.from_frames(tmp_path / "jobs.csv", str(tmp_path / "metrics.csv"), clients=clients)
    assert (again.missing, again.metric_names) == (set(), ["loss"])
    for table in analysis.summary, analysis.outcomes, analysis.utilisation, analysis.participation, analysis.bands:
        pd.testing.assert_frame_equal(table({"a": again}), table({"a": trace}))
    assert again.spent("bytes_up") == pytest.approx(trace.spent("bytes_up"))


def test_what_five_columns_do_not_tell_is_not_made_up(tmp_path):
    trace = fk.Trace.from_frames(JOBS, METRICS)
    assert trace.jobs["staleness"].tolist() == [0, 0, 2, 2, 1]
    assert trace.jobs["outcome"][3] == "unused"
    assert trace.jobs[["work", "bytes_up", "examples", "train_start"]].isna().all(axis=None)
    row = analysis.summary(trace).iloc[0]
    assert row[["time", "accuracy", "staleness", "utilisation"]].tolist() == pytest.approx([4, 0.9, 0.75, 9.5 / 12])
    assert row[["wasted_work", "unheard_clients"]].isna().all()
    assert analysis.outcomes(trace)[["work", "bytes"]].isna().all(axis=None)
    known = fk.Trace.from_frames(JOBS, clients=["a", "b", "c", "d"])
    assert analysis.participation_bias(known)["unheard_clients"].item() == 0.5
    for cost in "bytes", "bytes_up", "work":
        with pytest.raises(fk.DataError, match=f"'mine'.*missing.*'{cost}'"):
            analysis.plot_metric({"mine": trace}, against=cost)
    page = analysis.report(trace, tmp_path / "r.html", target=0.5).read_text("utf-8")
    assert page.count("<img") == 6
    assert "no figure against bytes or work" in page
    replay = fk.viz.replay(trace)
    assert json.loads(json.dumps(replay.runs, allow_nan=False))[0]["jobs"]["start"] == [0, 0, 0, 1, 2]
    assert isinstance(replay.figure(), Figure)


def test_metrics_alone_give_curves(tmp_path):
    metrics = pd.DataFrame({"Round": [3, 1, 2], "Loss": [1, 3, 2], "Test/Acc": [0.8, None, 0.6], "note": "fine"})
    trace = fk.Trace.from_frames(metrics=metrics)
    assert repr(trace) == "<Trace: 3 rounds, Loss 1, Test/Acc 0.8>"
    assert analysis.bands(trace)["mean"].tolist() == pytest.approx([math.nan, 0.6, 0.8], nan_ok=True)
    assert analysis.plot_metric(trace).get_xlabel() == "Rounds"
    assert analysis.summary(trace, target=0.6)["round_to_target"].item() == 2
    assert "missing its jobs" in analysis.report(trace, tmp_path / "r.html", target=0.6).read_text("utf-8")
    for needs_jobs in analysis.staleness, analysis.plot_utilisation, fk.viz.replay, fk.Network.from_trace:
        with pytest.raises(fk.DataError, match="missing jobs, with columns 'client'"):
            needs_jobs(trace)
    with pytest.raises(fk.DataError, match="column 'time'"):
        analysis.bands(trace, against="time")


def test_imported_runs_are_repeats_only_under_one_name():
    traces = [fk.Trace.from_frames(metrics=METRICS) for _ in range(2)]
    assert analysis.summary(traces)["seeds"].tolist() == [1, 1]
    assert analysis.summary({"both": traces})["seeds"].tolist() == [2]


@pytest.mark.parametrize(
    "clock",
    [
        lambda seconds: seconds + 1.7e9,
        lambda seconds: pd.to_timedelta(seconds, unit="s"),
        lambda seconds: pd.to_datetime(seconds + 1.7e9, unit="s"),
        lambda seconds: pd.to_datetime(seconds + 1.7e9, unit="s", utc=True).map(pd.Timestamp.isoformat),
    ],
)
def test_the_clock_starts_with_the_first_job(clock):
    jobs = JOBS.assign(start=clock(JOBS["start"]), end=clock(JOBS["end"]))
    metrics = METRICS[1:].assign(time=clock(pd.Series([0, 2.25, 4.5])))
    assert fk.Trace.from_frames(jobs, metrics).rounds["time"].tolist() == [0, 1, 2.25, 3, 4.5]


@pytest.mark.parametrize("ids", [["007", "7", "NA"], [2, 10, 2**64 - 1]])
def test_ids_in_a_file_stay_apart(ids, tmp_path):
    JOBS.assign(client=[ids[i] for i in (0, 0, 1, 2, 0)]).to_csv(tmp_path / "jobs.csv", index=False)
    assert fk.Trace.from_frames(tmp_path / "jobs.csv").client_ids == ids


@pytest.mark.parametrize(
    ("jobs", "metrics", "message"),
    [
        (JOBS.drop(columns="version"), None, "no column 'version'"),
        (JOBS[:0], None, "no rows"),
        (JOBS.assign(end=1), None, "row 4 .* 'end' must be at or after the start, found 1"),
        (JOBS.assign(round=JOBS["version"]), None, "above the version"),
        (JOBS.assign(round=1.7e9), None, "a count of rounds"),
        (JOBS.assign(version=0.5), None, "whole number"),
        (JOBS.assign(start="1 s"), None, "a number like 1234.5, found '1 s'"),
        (JOBS.assign(start="01/02/2024 10:00"), None, "a time like"),
        (JOBS.assign(client=None), None, "a client's id, found an empty cell"),
        (JOBS.assign(outcome="ok"), None, "one of applied"),
        (JOBS.assign(outcome="applied"), None, "since the job was applied"),
        (JOBS.assign(seed=range(5)), None, "each run by itself"),
        (JOBS.fillna(3), METRICS.assign(round=[0, 3, 4], updates=[0, 1, 1]), "outcome column"),
        (JOBS.assign(start=JOBS["start"] + 1e9, end=JOBS["end"] + 1e9), METRICS.assign(time=[0, 2, 4]), "same moment"),
        (None, METRICS.assign(round=1), "a round of its own"),
        (None, METRICS.assign(time=[0, 5, 4]), "running total"),
        (None, METRICS.assign(accuracy=["10%", "50%", "90%"]), "found '10%'"),
        (None, METRICS[1:].assign(time=1.7e9), "round 0"),
        ([1, 2], None, "a DataFrame or the path"),
    ],
)
def test_mistakes_are_named(jobs, metrics, message):
    with pytest.raises(fk.DataError, match=message):
        fk.Trace.from_frames(jobs, metrics)
