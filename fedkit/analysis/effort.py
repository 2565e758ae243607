"""What the clients did: how stale, how busy, how wastefully and how evenly."""

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedkit.analysis.runs import Runs, stacked
from fedkit.trace import OUTCOMES, Trace

_APPLIED, _BUFFERED = OUTCOMES.index("applied"), OUTCOMES.index("buffered")
WASTED = ("dropped", "late", "stale", "unused")


def staleness(runs: Runs) -> pd.DataFrame:
    """How many applied `updates` were `staleness` versions behind, and their `share` of all."""

    def table(trace: Trace) -> pd.DataFrame:
        trace.require("jobs")
        jobs = trace.job_rows
        values, counts = np.unique(jobs["staleness"][jobs["outcome"] == _APPLIED], return_counts=True)
        return pd.DataFrame({"staleness": values, "updates": counts, "share": counts / max(int(counts.sum()), 1)})

    return stacked(runs, table)


def outcomes(runs: Runs) -> pd.DataFrame:
    """The `jobs`, `seconds`, `work` and `bytes` of each `outcome`. Unfinished jobs count as far as they came."""
    table = stacked(runs, _outcomes)
    unused = table["outcome"] == "unused"  # Only an imported log has those.
    return table if table["jobs"][unused].any() else table[~unused].reset_index(drop=True)


def utilisation(runs: Runs) -> pd.DataFrame:
    """How busy the clients were, and how much of it was for nothing.

    `mean_busy` and `peak_busy` count the clients that had a job at once, and `utilisation` is their ratio.
    `wasted_work` and `wasted_bytes` are the shares spent on jobs that dropped out or were late or too stale.
    """

    def table(trace: Trace) -> pd.DataFrame:
        totals = _outcomes(trace).set_index("outcome")
        spent, wasted = totals.sum(skipna=False), totals.loc[list(WASTED)].sum(skipna=False)
        mean, peak = _ratio(spent["seconds"], trace.time), _peak(all_jobs(trace))
        shares = {f"wasted_{cost}": _ratio(wasted[cost], spent[cost]) for cost in ("work", "bytes")}
        return pd.DataFrame([{"mean_busy": mean, "peak_busy": peak, "utilisation": _ratio(mean, peak), **shares}])

    return stacked(runs, table)


def participation(runs: Runs) -> pd.DataFrame:
    """For every client: its `examples`, `jobs` started, `updates` applied, `update_share` and `data_share`.

    `job_seconds` is the mean length of its jobs that arrived. If none did, it is its longest attempt,
    which is less than a whole job would take.
    """
    return stacked(runs, _participation)


def participation_bias(runs: Runs) -> pd.DataFrame:
    """How unevenly the clients were heard.

    `bias` is the share of updates that would have to come from other clients for all to have an equal say,
    and `chance_bias` is what uniform sampling of as many updates gives on average. `unheard_clients` and
    `unheard_data` are the shares that never reached the model. They are NaN for an imported log that came with no
    list of `clients`, and the bias is then among those in the log.
    """

    def table(trace: Trace) -> pd.DataFrame:
        clients = _participation(trace)
        unheard, equal = clients["updates"] == 0, 1 / len(clients)
        row = {
            "bias": (clients["update_share"] - equal).abs().sum(skipna=False) / 2,
            "chance_bias": _chance_bias(int(clients["updates"].sum()), len(clients)),
            "unheard_clients": unheard.mean(),
            "unheard_data": clients["data_share"][unheard].sum(),
        }
        if "clients" in trace.missing:
            row["unheard_clients"] = math.nan
        if trace.missing & {"clients", "examples"}:
            row["unheard_data"] = math.nan
        return pd.DataFrame([row])

    return stacked(runs, table)


def with_jobs(runs: Mapping[str, list[Trace]]) -> dict[str, list[Trace]]:
    """Less those of which only the metrics are known."""
    return {name: traces for name, traces in runs.items() if all("jobs" not in trace.missing for trace in traces)}


def mean_effort(runs: Runs) -> pd.DataFrame:
    """The main figures of the tables above, as means over each run's seeds."""
    stale = staleness(runs)
    mean = (stale["staleness"] * stale["share"]).groupby([stale["run"], stale["seed"]]).sum().groupby("run").mean()
    table = utilisation(runs).groupby("run", sort=False)[["utilisation", "wasted_work"]].mean()
    table.insert(0, "staleness", mean)
    return table.join(participation_bias(runs).groupby("run")[["bias", "unheard_clients"]].mean())


def all_jobs(trace: Trace) -> NDArray[np.void]:
    """Finished or not."""
    trace.require("jobs")
    return np.concatenate([trace.job_rows, trace.unfinished_rows])


def _outcomes(trace: Trace) -> pd.DataFrame:
    jobs = all_jobs(trace)
    amounts = {
        "jobs": None,
        "seconds": jobs["end"] - jobs["start"],
        "work": jobs["work"],
        "bytes": jobs["bytes_down"] + jobs["bytes_up"],
    }
    totals = {name: np.bincount(jobs["outcome"], amount, len(OUTCOMES)) for name, amount in amounts.items()}
    unknown = {name.partition("_")[0]: math.nan for name in trace.missing & {"work", "bytes_down", "bytes_up"}}
    return pd.DataFrame({"outcome": OUTCOMES, **totals, **unknown})


def _peak(jobs: NDArray[np.void]) -> int:
    """The most jobs at once. One that starts as another ends does not overlap it."""
    starts, ends = np.sort(jobs["start"]), np.sort(jobs["end"])
    return int((np.arange(1, len(jobs) + 1) - np.searchsorted(ends, starts, side="right")).max(initial=0))


def _participation(trace: Trace) -> pd.DataFrame:
    jobs, size = all_jobs(trace), len(trace.client_ids)
    client, seconds = jobs["client"], jobs["end"] - jobs["start"]
    arrived = np.isin(jobs["outcome"], (_APPLIED, _BUFFERED))
    arrivals, job_seconds = np.bincount(client[arrived], minlength=size), np.zeros(size)
    np.maximum.at(job_seconds, client, seconds)
    job_seconds[job_seconds == 0] = math.nan
    np.divide(np.bincount(client[arrived], seconds[arrived], size), arrivals, out=job_seconds, where=arrivals > 0)
    updates = np.bincount(client[jobs["outcome"] == _APPLIED], minlength=size)
    return trace.clients.assign(
        jobs=np.bincount(client, minlength=size),
        updates=updates,
        update_share=updates / (updates.sum() or math.nan),
        data_share=trace.client_sizes / trace.client_sizes.sum(),
        job_seconds=job_seconds,
    )


def _chance_bias(updates: int, clients: int) -> float:
    """From de Moivre's mean absolute deviation of a binomial count."""
    from scipy.stats import binom

    above = updates // clients + 1
    return _ratio((clients - 1) * above * binom.pmf(above, updates, 1 / clients), updates)


def _ratio(part: float, whole: float) -> float:
    return part / whole if whole else math.nan
