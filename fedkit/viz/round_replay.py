"""Play, scrub and step through runs."""

import textwrap
from collections.abc import Mapping

import numpy as np
import traitlets
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from fedkit.analysis.effort import WASTED
from fedkit.analysis.metrics import choose_metric
from fedkit.analysis.runs import on_training_rows
from fedkit.analysis.style import GREY, PALETTE
from fedkit.errors import check_choice, check_number
from fedkit.trace import OUTCOMES, Trace
from fedkit.viz.replay_data import Replayed, describe_run
from fedkit.viz.runs import labelled
from fedkit.viz.widget import STATIC, View

_JOBS_IN_A_WINDOW = 20
_LANES_WITH_ROOM_FOR_NAMES = 25
_WASTED = [OUTCOMES.index(outcome) for outcome in WASTED]


class Replay(View):
    """What `replay` returns. `save(path)` exports it as one HTML file, and `figure()` is a still picture."""

    script = STATIC / "replay.js"

    runs = traitlets.List[Replayed]().tag(sync=True)
    end = traitlets.Float().tag(sync=True)
    time = traitlets.Float().tag(sync=True)
    window = traitlets.Float().tag(sync=True)
    lanes = traitlets.Unicode().tag(sync=True)
    metric = traitlets.Unicode().tag(sync=True)
    scored = traitlets.Unicode().tag(sync=True)

    def figure(self) -> Figure:
        """Each run's first window of jobs, above the learning curves."""
        figure = Figure(figsize=(9, 5 if self.metric else 2.6), layout="constrained")
        grid = figure.add_gridspec(2 if self.metric else 1, len(self.runs))
        for column, run in enumerate(self.runs):
            place = grid[0, column]
            if run["graph"]:
                pair = place.subgridspec(1, 2, width_ratios=(5, 2))
                _draw_graph(figure.add_subplot(pair[1]), run["graph"], PALETTE[column])
                place = pair[0]
            self._draw_lanes(figure.add_subplot(place), run, PALETTE[column])
        if self.metric:
            axes = figure.add_subplot(grid[1, :], xlabel="virtual time (s)")
            axes.set_ylabel(textwrap.fill(self.metric + self.scored, 30), parse_math=False)
            axes.spines[["top", "right"]].set_visible(False)
            for run, color in zip(self.runs, PALETTE, strict=False):
                if self.metric in run["metrics"]:
                    axes.step(run["evaluated"], run["metrics"][self.metric], where="post", color=color)
        return figure

    def _draw_lanes(self, axes: Axes, run: Replayed, color: str) -> None:
        early = np.searchsorted(run["jobs"]["start"], self.window)
        jobs = {name: np.array(column[:early]) for name, column in run["jobs"].items()}
        lanes = jobs["slot"] if self.lanes == "packed" else np.take(run["rank"], jobs["client"].astype(int))
        count = run["slots"] if self.lanes == "packed" else len(run["clients"])
        # A gap after each job keeps it apart from the next in its lane.
        ends = np.maximum(jobs["start"], jobs["end"] - self.window * len(self.runs) / 500)
        colors = [GREY if outcome in _WASTED else color for outcome in jobs["outcome"]]
        axes.hlines(lanes, jobs["start"], ends, colors, linewidth=min(14, 90 / count))
        versions = [time for time in run["versions"] if time <= self.window]
        axes.plot(versions, [1] * len(versions), "k|", transform=axes.get_xaxis_transform(), clip_on=False)
        axes.set(xlim=(0, self.window), ylim=(count - 0.4, -0.8), yticks=[], xlabel="virtual time (s)", ylabel="jobs")
        axes.set_title(textwrap.fill(run["label"], 100 // len(self.runs)), fontsize=10, pad=10, parse_math=False)

    def __repr__(self) -> str:
        return f"<Replay of {' and '.join(run['label'] for run in self.runs)}>"


def _draw_graph(axes: Axes, graph: Mapping[str, list[object]], color: str) -> None:
    places = np.array(graph["places"])
    axes.add_collection(LineCollection(list(places[np.array(graph["edges"])]), color=GREY, linewidth=1))
    axes.plot(*places.T, "o", color=color, markersize=4, clip_on=False)
    axes.set_aspect("equal", "datalim")
    axes.set_axis_off()


def replay(
    *traces: Trace | Mapping[str, Trace],
    metric: str | None = None,
    lanes: str | None = None,
    window: float | None = None,
    time: float | None = None,
    until: float | None = None,
) -> Replay:
    """Play up to four runs side by side on one clock, in the browser.

    Args:
        traces: Traces, or one mapping from labels to traces.
        metric: The learning curve to show first. By default accuracy, or else the loss.
        lanes: "clients" gives each client a lane, the fastest on top. "packed" uses as few lanes as
            the jobs fit in, which is the default for more than 25 clients.
        window: The virtual seconds that the lanes show at once. By default, about twenty jobs' worth.
        time: Where the clock stands at first. By default, where the shortest run ends.
        until: Leave out what happened after this virtual time.

    >>> import fedkit as fk
    >>> task = fk.QuadraticTask([1, 4], [0, 1])
    >>> replay(fk.Simulation(task, fk.Sync(fk.FedAvg())).run(rounds=5))
    <Replay of Sync(FedAvg)>
    """
    for name, value in {"window": window, "time": time, "until": until}.items():
        if value is not None:
            check_number(name, value, above_low=name != "time")
    named = labelled(traces, Trace, "a Trace, as simulation.run(...) returns", lambda trace: trace.settings)
    runs = [describe_run(label, trace, until) for label, trace in named.items()]

    metrics = list(dict.fromkeys(name for run in runs for name in run["metrics"]))
    metric = choose_metric(metric, metrics) if metrics or metric else ""
    if lanes is None:
        lanes = "clients" if all(len(run["clients"]) <= _LANES_WITH_ROOM_FOR_NAMES for run in runs) else "packed"
    check_choice("lanes", lanes, ("clients", "packed"))

    ends = [run["end"] for run in runs]
    if window is None:
        roomy = float(f"{_JOBS_IN_A_WINDOW * max(run['typicalSeconds'] for run in runs):.1g}")
        window = min(roomy, max(ends) * 1.02) or 1.0
    time = min(ends) if time is None else min(time, max(ends))
    clock = {"end": max(ends), "time": float(time), "window": float(window)}
    return Replay(runs=runs, lanes=lanes, metric=metric, scored=on_training_rows(named), **clock)
