"""A Trace as the plain lists that the replay's script draws."""

import heapq
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedkit.analysis.effort import all_jobs
from fedkit.errors import SettingError
from fedkit.trace import OUTCOMES, Trace
from fedkit.viz.runs import numbers

type Replayed = dict[str, Any]
"""One run, as `describe_run` makes it."""

MOST_JOBS = 250_000
_MOST_NODES_TO_ARRANGE = 300
_MOMENTS = ("start", "train_start", "train_end", "end")
_COUNTS = ("client", "version", "staleness", "outcome", "peer")


def describe_run(label: str, trace: Trace, until: float | None = None) -> Replayed:
    """The jobs in the order they started, the versions and the metrics, up to the virtual time `until`."""
    jobs = all_jobs(trace)
    end = trace.time if until is None else min(until, trace.time)
    jobs = jobs[np.lexsort([jobs["job"], jobs["start"]])]
    if len(jobs) > MOST_JOBS and (too_late := jobs["start"][MOST_JOBS]) <= end:
        raise SettingError(
            f"A replay holds up to {MOST_JOBS:,} jobs, and this run has {len(jobs):,}. "
            f"Replay its beginning, with `until` below {too_late:.4g}."
        )
    jobs = jobs[jobs["start"] <= end]
    has_phases = not trace.missing & {"train_start", "train_end"}
    if not has_phases:  # Such a job is drawn as one bar.
        jobs["train_start"], jobs["train_end"] = jobs["start"], jobs["end"]
    # A version that an imported log does not date is drawn with the next.
    versions = np.fmin.accumulate(trace.round_rows["time"][::-1])[::-1]
    evaluated = trace.metrics[trace.metrics["time"] <= end]
    if trace.is_imported:  # Its metrics may be scored in different rounds.
        evaluated = evaluated.ffill()
    seconds = jobs["end"] - jobs["start"]
    finished = seconds[(jobs["outcome"] == OUTCOMES.index("applied")) & (seconds > 0)]
    typical = float(np.median(finished)) if finished.size else end or 1.0
    slots = _packed(jobs)

    def moments(times: ArrayLike) -> object:
        return np.round(np.asarray(times), 4 - math.floor(math.log10(typical))).tolist()

    return {
        "label": label,
        "protocol": trace.settings.get("protocol", label),
        "end": moments(end),
        "typicalSeconds": typical,
        "clients": [str(client) for client in trace.client_ids],
        "examples": None if "examples" in trace.missing else trace.client_sizes.tolist(),
        "hasPhases": has_phases,
        "rank": _ranks(jobs["client"], seconds, len(trace.client_ids)),
        "jobs": {name: moments(jobs[name]) for name in _MOMENTS}
        | {name: jobs[name].tolist() for name in _COUNTS}
        | {"slot": slots},
        "outcomes": OUTCOMES,
        "slots": max(slots, default=0) + 1,
        "buffer": max(int(trace.round_rows["updates"].max()), 1),
        "versions": moments(versions[versions <= end]),
        "evaluated": moments(evaluated["time"]),
        "metrics": {name: numbers(evaluated[name]) for name in trace.metric_names},
        "graph": _graph(trace) if len(trace.edges) else None,
    }


def _packed(jobs: NDArray[np.void]) -> list[int]:
    """For each job, the first lane that is free when it starts."""
    slots, free, taken = [], list[int](), list[tuple[float, int]]()
    for start, end, outcome in jobs[["start", "end", "outcome"]].tolist():
        while taken and taken[0][0] <= start:
            heapq.heappush(free, heapq.heappop(taken)[1])
        slots.append(heapq.heappop(free) if free else len(taken))
        heapq.heappush(taken, (math.inf if OUTCOMES[outcome] == "running" else end, slots[-1]))
    return slots


def _ranks(clients: NDArray[np.int32], seconds: NDArray[np.float64], population: int) -> list[int]:
    """Each client's place, from the fastest to the slowest and then those that never trained."""
    jobs = np.bincount(clients, minlength=population)
    means = np.where(jobs, np.bincount(clients, seconds, population) / np.maximum(jobs, 1), np.inf)
    return np.argsort(np.argsort(means.astype(np.float32), kind="stable")).tolist()


def _graph(trace: Trace) -> dict[str, object]:
    """The edges, and a place between -1 and 1 for each client."""
    import networkx as nx

    graph = nx.empty_graph(len(trace.client_ids))
    graph.add_edges_from(trace.edges)
    places = nx.circular_layout(graph)
    if len(graph) <= _MOST_NODES_TO_ARRANGE and nx.density(graph) < 0.9:
        # The spectral layout is untangled but may put nodes on top of each other.
        start = {node: place + places[node] / 10 for node, place in nx.spectral_layout(graph).items()}
        places = nx.kamada_kawai_layout(graph, pos=start)
    return {"edges": [[int(a), int(b)] for a, b in graph.edges], "places": [numbers(places[node]) for node in graph]}
