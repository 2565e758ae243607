"""Figures for a report. Each draws on `ax`, or on a new figure, and returns the axes."""

import math
import textwrap
from collections.abc import Iterator, Sequence
from itertools import cycle, product
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.container import BarContainer
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from fedkit.analysis.clients import client_metric, fairness, scored_clients, scored_on
from fedkit.analysis.effort import outcomes, participation, staleness, utilisation
from fedkit.analysis.metrics import choose_metric, is_higher_better
from fedkit.analysis.progress import BANDS, COSTS, bands, choose_cost, shared_metrics, time_to_target
from fedkit.analysis.runs import Runs, named, on_training_rows
from fedkit.analysis.style import GREY, OUTCOME_COLORS, PALETTE
from fedkit.trace import OUTCOMES

type Look = dict[str, Any]
"""Keyword arguments for Matplotlib."""

FIGURE_SIZE = (6.4, 4.0)
_MOST_CLIENTS_NAMED = 12
_MOST_BINS = 40
_ABOVE: Look = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "frameon": False}


def plot_metric(
    runs: Runs,
    metric: str | None = None,
    against: str | None = None,
    *,
    confidence: float = 0.95,
    band: str = "interval",
    target: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A metric against time, rounds, bytes or work: the mean over seeds, in its band. See `bands`."""
    runs = named(runs)
    against = choose_cost(runs, against)
    table = bands(runs, metric, against, confidence, band)
    ax, lines, names = _axes(ax), [], []
    for name, rows, style in _styled(table):
        lines += ax.step(rows[against], rows["mean"], where="post", **style)
        seeds, total = rows["seeds"].iloc[0], len(runs[name])
        remarks = [f"{seeds} seeds"] if seeds > 1 else []
        remarks += [f"{total - seeds} of {total} diverged"] if seeds < total else []
        names.append(f"{name} ({', '.join(remarks)})" if remarks else name)
    if target is not None:
        lines.append(ax.axhline(target, color=GREY, linewidth=1, linestyle=":"))
        names.append(f"target {target:g}")
    for _, rows, style in _styled(table):
        ax.fill_between(rows[against], rows["low"], rows["high"], step="post", color=style["color"], alpha=0.18, lw=0)
    _cost_axis(ax, against)
    _legend(ax, lines, names, f"Mean and {BANDS[band].format(100 * confidence)}" if table["seeds"].max() > 1 else None)
    ax.set_ylabel(_wrapped(_title(table["metric"].iloc[0]) + on_training_rows(runs), 48), parse_math=False)
    return ax


def plot_time_to_target(
    runs: Runs,
    target: float,
    metric: str | None = None,
    against: str | None = None,
    *,
    higher_is_better: bool | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A dot for each seed that reached `target`, a bar for the median, and a count of those that never did."""
    runs = named(runs)
    metric, against = choose_metric(metric, shared_metrics(runs)), choose_cost(runs, against)
    table = time_to_target(runs, target, metric, against, higher_is_better=higher_is_better)
    ax, remarks = _axes(ax), [""] * len(runs)
    for row, (_, seeds, style) in enumerate(_styled(table)):
        reached = seeds[against][seeds["reached"]]
        if math.isfinite(median := np.median(seeds[against])):
            ax.barh(row, median, 0.5, color=style["color"], alpha=0.35)
        ax.plot(reached, np.full(len(reached), row), "o", color=style["color"], clip_on=False, in_layout=False)
        if never := len(seeds) - len(reached):
            remarks[row] = f"\nnever reached in {never} of {len(seeds)}" if len(seeds) > 1 else "\nnever reached"
        if "diverged" in seeds and (diverged := seeds["diverged"].sum()):
            remarks[row] += f"\n{diverged} diverged"
    _name_rows(ax, [_wrapped(name, 24) + remark for name, remark in zip(runs, remarks, strict=True)])
    _cost_axis(ax, against)
    ax.set_xlim(left=0)
    title = f"{_title(metric)} of {target:g}{on_training_rows(runs)}: seeds (dots) and median (bar)"
    ax.set_title(_wrapped(title, 60), parse_math=False, size="medium")
    return ax


def plot_staleness(runs: Runs, *, ax: Axes | None = None) -> Axes:
    """The share of applied updates at each staleness, over all seeds."""
    table = staleness(runs)
    most = table["staleness"].to_numpy().max(initial=0)
    width = int(most // _MOST_BINS) + 1
    edges = np.arange(0, max(most, 4) + width + 1, width) - 0.5
    ax, steps, names = _axes(ax), [], []
    for name, rows, style in _styled(table, list(named(runs))):
        shares = rows["updates"] / rows["updates"].sum()
        heights, _ = np.histogram(rows["staleness"], edges, weights=shares)
        ax.stairs(heights, edges, fill=True, color=style["color"], alpha=0.18)
        steps.append(ax.stairs(heights, edges, linewidth=1.5, **style))
        names.append(f"{name} (mean {rows['staleness'] @ shares:.1f})")
    ax.set_xlabel("Staleness (versions behind" + (f", in bins of {width})" if width > 1 else ")"))
    ax.set_ylabel("Share of applied updates")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    _legend(ax, steps, names)
    return ax


def plot_utilisation(runs: Runs, *, ax: Axes | None = None) -> Axes:
    """Where client time went, by the outcome of its job. The whole bar is the peak number of clients, never idle."""
    runs = named(runs)
    table = outcomes(runs).merge(utilisation(runs))
    busy = table.groupby(["run", "seed"])["seconds"].transform("sum")
    table["share"] = (table["seconds"] / busy * table["utilisation"]).fillna(0)
    shares = table.pivot_table("share", "run", "outcome").reindex(index=list(runs), columns=OUTCOMES, fill_value=0)
    shares["idle"] = (1 - shares.sum(axis=1)).round(9)
    shares = shares.loc[:, shares.max() > 0]
    ax, lefts, colors = _axes(ax), shares.cumsum(axis=1) - shares, OUTCOME_COLORS | {"idle": "#E8E8E8"}
    bars = [ax.barh(range(len(runs)), shares[kind], 0.6, lefts[kind], color=colors[kind]) for kind in shares]
    for kind, bar in zip(shares, bars, strict=True):
        labels = [f"{share:.0%}" if share >= 0.07 else "" for share in shares[kind]]
        ax.bar_label(bar, labels, label_type="center", color="white" if kind == "applied" else "black")
    _name_rows(ax, [_wrapped(name, 24) for name in runs])
    ax.set(xlim=(0, 1), xlabel="Share of client time, at the peak number of clients")
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.legend(bars, shares.columns, ncols=5, columnspacing=1, handlelength=1, fontsize="small", **_ABOVE)
    return ax


def plot_participation(runs: Runs, *, ax: Axes | None = None) -> Axes:
    """Each client's say against its speed. A line joins the means of ten groups: if it falls, fast clients prevail."""
    runs = named(runs)
    table = participation(runs)
    table["say"] = table["update_share"] * table.groupby(["run", "seed"])["client"].transform("size")
    ax, dots, names = _axes(ax), [], []
    for name, rows, style in _styled(table):
        ax.plot(rows["job_seconds"], rows["say"], ".", color=style["color"], alpha=0.3, markeredgewidth=0)
        points = rows[["job_seconds", "say"]].dropna()
        trend = points.groupby(np.ceil(10 * points["job_seconds"].rank(pct=True))).mean()
        dots += ax.plot(trend["job_seconds"], trend["say"], marker="o", markersize=4, zorder=3, **style)
        all_known = not any("clients" in trace.missing for trace in runs[name])
        names.append(f"{name} ({(rows['updates'] == 0).mean():.0%} unheard)" if all_known else name)
    dots.append(ax.axhline(1, color=GREY, linewidth=1, linestyle=":"))
    if table["job_seconds"].max() > 10 * table["job_seconds"].min() > 0:
        ax.set_xscale("log")
        ax.xaxis.set_major_formatter("{x:g}")
    ax.set(xlabel="Seconds per job (at least, if none arrived)", ylabel="Updates applied, relative to an equal say")
    ax.update_datalim([(1, 0)], updatex=False)
    ax.autoscale_view()
    _legend(ax, dots, [*names, "equal say"])
    return ax


def plot_clients(
    table: pd.DataFrame, metric: str | None = None, *, higher_is_better: bool | None = None, ax: Axes | None = None
) -> Axes:
    """A table from `per_client` or `baselines`: bars for up to 12 clients, else a curve from the worst to the best."""
    metric = client_metric(table, metric)
    table = scored_clients(table, metric)
    clients = pd.Index(table["client"].unique(), tupleize_cols=False)
    few = len(clients) <= _MOST_CLIENTS_NAMED
    higher = few or is_higher_better(metric, higher_is_better)  # An error must leave no empty figure behind.
    ax, marks, names = _axes(ax), list[Artist | BarContainer](), list(table["run"].unique())
    if few:
        width = 0.8 / len(names)
        for number, (_, rows, style) in enumerate(_styled(table)):
            places = clients.get_indexer(rows["client"]) - 0.4 + (number + 0.5) * width
            marks.append(ax.bar(places, rows[metric], width, color=style["color"]))
        labels = [_wrapped(client, 24) for client in clients]
        slant: Look = {"rotation": 30, "ha": "right"} if len(clients) * max(map(len, labels)) > 66 else {}
        ax.set_xticks(range(len(clients)), labels, parse_math=False, **slant)
        ax.set_xlabel("Client")
        _legend(ax, marks, names, ncols=3, **_ABOVE)
    else:
        for _, rows, style in _styled(table):
            scores = rows[metric].sort_values(ascending=higher, na_position="first")
            marks.append(ax.stairs(scores, np.linspace(0, 1, len(rows) + 1), baseline=None, linewidth=1.5, **style))
        ax.axvspan(0, 0.1, color=GREY, alpha=0.15, linewidth=0)
        worst = fairness(table, metric, higher_is_better=higher)["worst_decile"]
        _legend(ax, marks, [f"{name} (worst tenth {score:.3g})" for name, score in zip(names, worst, strict=True)])
        ax.set(xlim=(0, 1), xlabel=f"{len(clients):,} clients, from worst to best")
        ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.set_ylabel(f"{_title(metric.removeprefix('test_'))} on {scored_on(table, metric)}", parse_math=False)
    return ax


def _axes(ax: Axes | None) -> Axes:
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(figsize=FIGURE_SIZE, layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _styled(table: pd.DataFrame, names: Sequence[str] = ()) -> Iterator[tuple[str, pd.DataFrame, Look]]:
    """Each run's rows and look. When the colours are used up, the dashes change."""
    looks = cycle(product(("-", "--", ":", "-."), PALETTE))
    for name, (dashes, color) in zip(names or table["run"].unique(), looks, strict=False):
        if len(rows := table[table["run"] == name]):
            yield name, rows, {"color": color, "linestyle": dashes}


def _legend(
    ax: Axes, marks: Sequence[Artist | BarContainer], names: Sequence[str], title: str | None = None, **options: Any
) -> None:
    """Names are shown as they are: matplotlib would read $ as mathematics and hide those that begin with _."""
    legend = ax.legend(marks, ["name"] * len(marks), title=title, fontsize="small", title_fontsize="small", **options)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=_wrapped(name, 60), parse_math=False)


def _name_rows(ax: Axes, names: Sequence[str]) -> None:
    ax.set_yticks(range(len(names)), names, parse_math=False)
    ax.set_ylim(len(names) - 0.5, -0.5)


def _cost_axis(ax: Axes, against: str) -> None:
    ax.set_xlabel(COSTS[against])
    if against == "round":
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    elif against != "time":
        ax.xaxis.set_major_locator(MaxNLocator(5))
        ax.xaxis.set_major_formatter(EngFormatter("B" if against.startswith("bytes") else ""))


def _wrapped(name: object, width: int) -> str:
    """Lines may also break after a bracket, as default names have few spaces."""
    breakable = str(name).replace("(", "(\0 ")
    return textwrap.fill(breakable, width, max_lines=4, placeholder="…").replace("\0 ", "").replace("\0", "")


def _title(metric: str) -> str:
    return metric[:1].upper() + metric[1:].replace("_", " ")
