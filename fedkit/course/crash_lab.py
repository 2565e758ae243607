"""Crash a run, resume it from what was saved, and compare it with the run that never crashed."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import traitlets
from matplotlib.figure import Figure

import fedkit as fk
from fedkit.analysis import style
from fedkit.checkpoint.display import count
from fedkit.course.digits import digits_task
from fedkit.engine import Protocol
from fedkit.errors import FedkitError, SettingError, check_choice, check_count
from fedkit.snapshot import FILES, PARTS
from fedkit.tasks.base import Task
from fedkit.viz.runs import numbers
from fedkit.viz.widget import Widget

_MOST_CHECKPOINTS = 50
_CONTENTS = {
    "data": "the model's weights",
    "index": "where each key lies in the data",
    "server_state": "the strategy's memory",
    "client_state": "what stays on each client",
    "clock": "the time, and the queue of arrivals",
    "model": "which of the arrays is the model",
    "arrays": "every vector that the others point to, once",
    "settings": "what the resumed run must agree with",
    "trace_position": "how much of the record was written",
    "manifest": "the size and checksum of each other file",
}


class CrashLab(Widget):
    """One real run with checkpoints on disk. Each choice of crash resumes a new simulation from those files.

    Args:
        task: What is learned. By default, `digits_task()`.
        protocol: By default, `Async` with server momentum, which has every kind of state to lose.
        network: By default, lognormal devices.
        rounds: The length of the run.
        checkpoint_every: Rounds between checkpoints. Each is taken one event into the next round, when an
            update is waiting in the buffer.
        seed: For the simulation.
    """

    script = Path(__file__).parent / "static" / "crash_lab.js"

    setup = traitlets.Dict().tag(sync=True)
    choice = traitlets.Dict().tag(sync=True)
    scene = traitlets.Dict().tag(sync=True)

    def __init__(
        self,
        task: Task | None = None,
        protocol: Protocol | None = None,
        network: fk.Network | None = None,
        *,
        rounds: int = 60,
        checkpoint_every: int = 10,
        seed: int = 0,
    ) -> None:
        check_count("rounds", rounds)
        check_count("checkpoint_every", checkpoint_every)
        if rounds > _MOST_CHECKPOINTS * checkpoint_every:
            raise SettingError(f"The lab keeps up to {_MOST_CHECKPOINTS} checkpoints: raise checkpoint_every.")
        task = digits_task(seed=seed) if task is None else task
        if protocol is None:
            at_once = min(10, len(getattr(task, "clients", [None])))
            protocol = fk.Async(fk.FedAvgM(momentum=0.8, learning_rate=0.2), concurrency=at_once, buffer=4)
        network = fk.Network.lognormal() if network is None else network

        self._folder, self._rounds = tempfile.TemporaryDirectory(), int(rounds)
        self.logger = fk.Logger(self._folder.name, checkpoint_every=None, keep=None)
        self.uninterrupted = fk.Simulation(task, protocol, network, seed, logger=self.logger)
        saves = list(range(0, rounds, checkpoint_every))
        for round in saves:
            while self.uninterrupted.round < round:
                self.uninterrupted.step()
            self.uninterrupted.step()
            self.logger.save()
        trace = self.uninterrupted.run(rounds, progress=False)

        self.resumed: fk.Simulation | None = None
        """The run that went on after the latest crash."""
        super().__init__(setup={"protocol": repr(protocol), "saves": saves, "loss": _losses(trace), "parts": PARTS})
        self.crash(after=max(1, rounds * 9 // 20))

    def crash(self, after: int, without: str | Iterable[str] = ()) -> fk.Simulation:
        """Crash when round `after` has been made, and return the resumed run, finished.

        Args:
            after: A round, from 1 to the last.
            without: What the checkpoint lacks: any of "server_state", "client_state", "buffer" and "jobs_in_flight".
        """
        check_count("after", after)
        if after > self._rounds:
            raise SettingError(f"The run has {self._rounds} rounds, so it cannot crash after round {after}.")
        parts = [without] if isinstance(without, str) else list(without)
        for part in parts:
            check_choice("A part to leave out", part, PARTS)
        self.choice = {"after": int(after), "without": parts}
        if self.resumed is None:
            raise FedkitError(self.scene["error"])
        return self.resumed

    @traitlets.observe("choice")
    def _resume(self, change: traitlets.Bunch) -> None:
        after, without = self.choice["after"], self.choice["without"]
        start = max(round for round in self.setup["saves"] if round < after)
        resumed, error = self.uninterrupted.fork(start, without=without), ""
        try:
            resumed.run(self._rounds, progress=False)
        except Exception as raised:  # Raised in a callback, it would reach nobody.
            error = f"{type(raised).__name__}: {raised}"
        self.resumed = None if error else resumed
        gap = np.abs(resumed.weights - self.uninterrupted.weights).max()
        self.scene = self.choice | {
            "start": start,
            "loss": _losses(resumed.trace),
            "identical": bool(gap == 0 and resumed.trace == self.uninterrupted.trace),
            "gap": numbers(gap)[0],
            "error": error,
            **self._checkpoint(start),
        }

    def _checkpoint(self, round: int) -> dict[str, object]:
        """The name and the files of one checkpoint."""
        prefix = Path(self.logger.checkpoints[round])
        jobs = fk.logger.read(self.logger.log_dir, round).trace.unfinished["outcome"].tolist()
        contents = _CONTENTS | {
            "buffer": f"{count(jobs.count('buffered'), 'update')} waiting to be merged",
            "jobs_in_flight": f"{count(jobs.count('running'), 'job')} under way, and where each began",
        }
        files = []
        for path in sorted(prefix.parent.iterdir()):
            extension = path.name.partition(".")[2]
            writer = "callback" if extension in (*FILES, "trace_position") else "store"
            writer = "TensorFlow" if (kind := extension.partition("-")[0]) in ("data", "index") else writer
            size = path.stat().st_size
            files.append({"extension": extension, "writer": writer, "holds": contents.get(kind, ""), "bytes": size})
        return {"name": prefix.name, "files": files}

    def figure(self) -> Figure:
        """Both curves, and their difference."""
        whole, resumed = (np.array(part["loss"], float) for part in (self.setup, self.scene))
        start, after, rounds = self.scene["start"], self.scene["after"], np.arange(len(resumed))
        figure = Figure(figsize=(9, 4), layout="constrained")
        curves, gaps = figure.subplots(2, sharex=True, height_ratios=[3, 1])
        lacking = f", without {', '.join(self.scene['without'])}" if self.scene["without"] else ""
        curves.plot(whole, color="lightgrey", linewidth=7, label="never crashed")
        curves.plot(whole[: after + 1], color=style.BLUE, label="until the crash")
        curves.plot(rounds[start:], resumed[start:], "--", color=style.VERMILION, label=f"resumed{lacking}")
        curves.axvspan(start, after, color=style.YELLOW, alpha=0.2, linewidth=0, label="done twice")
        curves.set(ylabel="loss")
        figure.legend(loc="outside lower center", ncols=2, frameon=False)
        gaps.bar(rounds, resumed - whole[: len(resumed)], color=style.VERMILION)
        gaps.axhline(0, color=style.GREY, linewidth=1)
        gaps.set(xlabel="round", ylabel="difference", xlim=(0, self._rounds))
        for axes in (curves, gaps):
            axes.spines[["top", "right"]].set_visible(False)
        return figure

    def __repr__(self) -> str:
        result = "identical" if self.scene.get("identical") else "different"
        return f"<Crash lab: a crash after round {self.scene.get('after')}, and the resumed run is {result}>"


def _losses(trace: fk.Trace) -> list[float | None]:
    return numbers(trace.round_rows["loss"])
