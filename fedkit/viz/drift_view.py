"""Clients and server moving over two-dimensional quadratic losses."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import traitlets
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse

from fedkit.analysis.style import PALETTE
from fedkit.jobs import Vector
from fedkit.tasks.quadratic import QuadraticTask
from fedkit.viz.runs import labelled, numbers
from fedkit.viz.widget import STATIC, View

# A diverging run would shrink the clients to a dot, so the map grows by at most this much to follow a run.
_MOST_ZOOM_OUT = 3


class Walk(NamedTuple):
    """One job's local training: the model before each step and after the last, one to a row."""

    client: int
    points: Vector


@dataclass(frozen=True, eq=False)
class Paths:
    """Where the models of a run on a QuadraticTask went. `fedkit.course.record_paths` makes one."""

    task: QuadraticTask
    protocol: str
    server: Vector
    """The global model, one row for each round from round 0."""
    walks: Sequence[Sequence[Walk]]
    """For each round from round 1, the jobs that went into it."""

    @property
    def distances(self) -> Vector:
        """How far the global model is from the optimum, round by round."""
        return np.hypot(*(self.server - self.task.optimum).T)

    def __repr__(self) -> str:
        return f"<Paths of {self.protocol}: {len(self.walks)} rounds, ending {self.distances[-1]:.3g} from the optimum>"


class Drift(View):
    """What `drift` returns. `save(path)` exports it as one HTML file, and `figure()` is a still picture."""

    script = STATIC / "drift.js"

    runs = traitlets.List(traitlets.Dict()).tag(sync=True)
    bounds = traitlets.List[list[float]]().tag(sync=True)

    def figure(self) -> Figure:
        """Each run's server path, with the local steps of its last round."""
        figure = Figure(figsize=(min(10, 4.5 * len(self.runs)), 3.8), layout="constrained")
        for run, axes in zip(self.runs, figure.subplots(1, len(self.runs), squeeze=False)[0], strict=True):
            colors = [PALETTE[client % 6] for client in range(len(run["clients"]))]
            for client, color in zip(run["clients"], colors, strict=True):
                for level in (1, 2, 3):
                    width, height = 2 * level * np.array(client["radii"])
                    axes.add_patch(Ellipse(client["center"], width, height, color=color, alpha=0.09, linewidth=0))
                axes.plot(*client["center"], "+", color=color, markersize=9)
            for walk in run["walks"][-1] if run["walks"] else ():
                axes.plot(*np.transpose(walk["points"]), ".-", color=colors[walk["client"]], markersize=4)
            axes.plot(*np.transpose(run["server"]), "k.-", label="server")
            axes.plot(*run["optimum"], "*", color="gold", markeredgecolor="k", markersize=14, label="optimum")
            axes.set(xlim=self.bounds[0], ylim=self.bounds[1], aspect="equal", xticks=[], yticks=[])
            axes.set_title(textwrap.fill(run["label"], min(50, 110 // len(self.runs))), fontsize=10, parse_math=False)
        figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
        return figure

    def __repr__(self) -> str:
        return f"<Drift view of {' and '.join(run['label'] for run in self.runs)}>"


def drift(*paths: Paths | Mapping[str, Paths]) -> Drift:
    """Play up to four recorded runs side by side: clients walk towards their own optima, and the server merges them.

    Args:
        paths: What `fedkit.course.record_paths` returns, or one mapping from labels to such records.
    """
    expected = "paths from fedkit.course.record_paths(task, protocol), since a Trace holds no weights"
    named = labelled(paths, Paths, expected, lambda run: {"protocol": run.protocol})
    bounds = _bounds(list(named.values()))
    size = float(np.ptp(bounds, axis=1).max())
    return Drift(runs=[_described(label, run, size) for label, run in named.items()], bounds=bounds.tolist())


def _bounds(runs: Sequence[Paths]) -> Vector:
    """The map's range on each axis."""
    fixed = np.concatenate([[*run.task.centers, run.server[0]] for run in runs])
    middle, size = (fixed.min(axis=0) + fixed.max(axis=0)) / 2, np.ptp(fixed, axis=0).max() or 1.0
    reach = _MOST_ZOOM_OUT * size / 2
    points = np.concatenate([fixed, *(run.server.clip(middle - reach, middle + reach) for run in runs)])
    return np.column_stack([points.min(axis=0) - 0.16 * size, points.max(axis=0) + 0.16 * size])


def _described(label: str, run: Paths, size: float) -> dict[str, object]:
    def points(rows: Vector) -> list[list[float | None]]:
        # Far off the map either way, and within what a browser can draw.
        return [numbers(row) for row in rows.clip(run.server[0] - 1000 * size, run.server[0] + 1000 * size)]

    task = run.task
    # Every client's innermost contour marks the same loss, so a steep client has tight contours.
    radii = size / 14 * np.sqrt(np.median(task.curvatures) / task.curvatures)
    return {
        "label": label,
        "protocol": run.protocol,
        "optimum": numbers(task.optimum),
        "clients": [
            {"center": numbers(center), "curvature": numbers(curvature), "radii": numbers(radius), "steps": int(steps)}
            for center, curvature, radius, steps in zip(task.centers, task.curvatures, radii, task.steps, strict=True)
        ],
        "server": points(run.server),
        "distances": numbers(run.distances),
        "walks": [[{"client": client, "points": points(rows)} for client, rows in walks] for walks in run.walks],
    }
