"""Turn the knobs of federated training and watch it run.

The browser asks for one short slice of training at a time. So Pause needs no thread and no interrupt,
other cells can run in between, and closing the page stops the work.
"""

import copy
import math
import sys
import time
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

import networkx as nx
import numpy as np
import traitlets
from IPython.core.getipython import get_ipython
from IPython.display import display
from matplotlib.figure import Figure

import fedkit as fk
from fedkit._html import render_for_notebook
from fedkit.analysis.metrics import choose_metric
from fedkit.analysis.runs import on_training_rows
from fedkit.analysis.style import PALETTE
from fedkit.course.digits import digits_task
from fedkit.course.edits import names_of
from fedkit.course.menu import Menu, Strategies
from fedkit.data.examples import Examples
from fedkit.engine import Protocol
from fedkit.errors import FedkitError, SettingError, check_choice, check_count, check_number
from fedkit.strategies.base import Strategy
from fedkit.trace import ROUND_COLUMNS
from fedkit.viz.runs import numbers
from fedkit.viz.widget import Bundle, Widget

_SLICE_SECONDS = 0.08
_FEWEST_SLICES = 40
_MOST_CURVES = 7
_POINTS_IN_A_CURVE = 200
_SETTINGS = ("protocol", "strategy", "alpha", "sigma", "dropout", "concurrency", "buffer")
_CODE = """\
{imports}

def run_from_playground():  # Leaves your variables alone.
    task, dataset = {task_and_dataset}
    data = fk.data.partition(dataset, fk.data.Dirichlet({alpha}), clients={clients}, seed={seed})
    network = fk.Network.lognormal(sigma={sigma}, dropout={dropout})
    protocol = {protocol}
    return fk.Simulation(task.with_data(data), protocol, network, seed={seed}).run(time={seconds})

playground_trace = run_from_playground()
fk.analysis.plot_metric(playground_trace, {metric}against={against!r}){limits};"""


class Playground(Widget):
    """Controls, live learning curves, and the code that reproduces the current setting.

    Args:
        task: A KerasTask, which gives the model and the number of clients. By default, `digits_task()`.
        dataset: What to divide among the clients. Goes with `task`.
        strategies: Your own, as a list or by name. They join the menu, and the first is chosen. If you edit one
            and run its cell, the next run trains the new one.
        seconds: The virtual time that each run lasts.
        seed: For the division of the data and for the network.
        settings: Where the controls stand at first: `protocol` ("Sync", "Async" or "Gossip"), `strategy`
            (its name), `alpha` (Dirichlet skew), `sigma` (stragglers), `dropout`, `concurrency` and `buffer`.
    """

    script = Path(__file__).parent / "static" / "playground.js"
    numbered: ClassVar[list[Widget]] = []
    """All that have been made. The code of a playground that has no name finds it here."""

    protocol = traitlets.Unicode("Sync").tag(sync=True)
    strategy = traitlets.Unicode("FedAvg").tag(sync=True)
    alpha = traitlets.Float(0.3).tag(sync=True)
    sigma = traitlets.Float(1.0).tag(sync=True)
    dropout = traitlets.Float(0.0).tag(sync=True)
    concurrency = traitlets.Int(10).tag(sync=True)
    buffer = traitlets.Int(5).tag(sync=True)

    metric = traitlets.Unicode().tag(sync=True)
    against = traitlets.Unicode("time").tag(sync=True)

    setup = traitlets.Dict().tag(sync=True)
    shown_code = traitlets.Unicode().tag(sync=True)
    error = traitlets.Unicode().tag(sync=True)
    earlier = traitlets.List(traitlets.Dict()).tag(sync=True)
    current = traitlets.Dict().tag(sync=True)
    # A request is a trait and not a message, so that it cannot overtake a change of setting.
    request = traitlets.Dict().tag(sync=True)
    answered = traitlets.Int().tag(sync=True)

    def __init__(
        self,
        task: fk.KerasTask | None = None,
        dataset: fk.data.Dataset | fk.FederatedData | Examples | None = None,
        *,
        strategies: Strategies = (),
        seconds: float = 60,
        seed: int = 0,
        **settings: str | float,
    ) -> None:
        check_number("seconds", seconds, above_low=True)
        check_count("seed", seed, minimum=0)
        if (task is None) != (dataset is None) or not isinstance(task, fk.KerasTask | None):
            raise SettingError(
                "Give a KerasTask and the data set to divide, as in Playground(task, fk.data.digits()), or neither."
            )
        self._namespace = sys._getframe(1).f_globals
        self._menu = Menu(strategies, self._namespace)
        self._given = task is not None
        self.task = digits_task() if task is None else task
        self.dataset = fk.data.digits() if dataset is None else dataset
        self._seconds, self._seed, self._clients = seconds, seed, len(self.task.clients)
        self._simulation: fk.Simulation | None = None
        self._simulated: dict[str, str] = {}
        self._runs = 0
        self.traces: dict[str, fk.Trace] = {}
        """The record behind each curve, by its label."""
        super().__init__(setup={"strategies": self._menu.names, "clients": self._clients, "seconds": seconds})
        self.numbered.append(self)
        self._choose({"strategy": self._menu.first, "concurrency": min(self.concurrency, self._clients), **settings})
        if shell := get_ipython():  # A cell may give the playground a name, or edit a strategy.
            shell.events.register("post_run_cell", self._show_code)
        self._curves_output = display({}, raw=True, display_id=True) if shell else None
        # Compile now, so that Start answers at once.
        fk.Simulation(self.task, fk.Sync(fk.FedAvg(), cohort=min(self._clients, 20))).run(rounds=1, progress=False)

    @property
    def strategies(self) -> dict[str, Strategy]:
        """The menu's strategies, as the notebook now defines them."""
        return {name: self._menu.latest(name) for name in self._menu.names}

    def fresh(self, name: str) -> Strategy:
        """A copy of one of `strategies`, so that whatever a run stores in it does not reach the next run."""
        return copy.deepcopy(self._menu.latest(name))

    @property
    def code(self) -> str:
        """What makes and draws the current setting's curve, when it is run where the playground was made."""
        known_as = names_of(self, self._namespace) or [f"fk.course.Playground.numbered[{self.numbered.index(self)}]"]
        strategy = self._menu.as_code(self.strategy) or f"{known_as[0]}.fresh({self.strategy!r})"
        protocol = {
            "Sync": f"fk.Sync({strategy}, cohort={self.concurrency})",
            "Async": f"fk.Async({strategy}, concurrency={self.concurrency}, buffer={self.buffer})",
            "Gossip": f"fk.Gossip(nx.cycle_graph({self._clients}), asynchronous=True)",
        }[self.protocol]
        own_task = f"{known_as[0]}.task, {known_as[0]}.dataset"
        return _CODE.format(
            imports="import fedkit as fk" + "\nimport networkx as nx" * (self.protocol == "Gossip"),
            task_and_dataset=own_task if self._given else "fk.course.digits_task(), fk.data.digits()",
            protocol=protocol,
            metric=f"{self.metric!r}, " if self.metric else "",
            limits=f".set_xlim(0, {self._seconds})" if self.against == "time" else "",
            **{name: getattr(self, name) for name in ("alpha", "sigma", "dropout", "against")},
            clients=self._clients,
            seed=self._seed,
            seconds=self._seconds,
        )

    def run(self, **settings: str | float) -> fk.Trace:
        """Move some controls and add their whole curve, as Start would. Errors are raised here."""
        self._choose(settings)
        trace = self._train()
        self._store_curves()
        return trace

    def reset(self) -> None:
        """Forget all curves."""
        self._simulation, self._runs, self.traces = None, 0, {}
        self.earlier, self.current, self.error = [], {}, ""
        self._store_curves()

    @traitlets.observe("request")
    def _answer(self, change: object) -> None:
        action = self.request["action"]
        with self.hold_sync():
            try:
                if action == "reset":
                    self.reset()
                elif action == "train":
                    self._train(_SLICE_SECONDS, self._seconds / _FEWEST_SLICES)
            except Exception as error:  # Raised in a callback, it would reach nobody.
                self.error = _explained(error)
            self.answered = self.request["number"]
        if action == "pause" or self.error or self.current.get("finished"):
            self._store_curves()

    def _store_curves(self) -> None:
        """For a saved notebook, once Start has been pressed. Updating the widget's own output would restart it."""
        if self._curves_output and self.answered:
            values = {"id": self.model_id, "state": self._shown_state(), "picture": self._still()}
            html = render_for_notebook("course/static/curves.html", **values)
            self._curves_output.update({"text/html": html}, raw=True)

    def _choose(self, settings: Mapping[str, str | float]) -> None:
        choices = {"protocol": ("Sync", "Async", "Gossip"), "strategy": self._menu.names}
        for name, value in settings.items():
            check_choice("A setting", name, _SETTINGS)
            if name in choices:
                check_choice(name, value, choices[name])
            else:
                (check_count if name in ("concurrency", "buffer") else check_number)(name, value)
        for name, value in settings.items():
            setattr(self, name, type(getattr(self, name))(value))

    def _train(self, wall_seconds: float = math.inf, virtual_seconds: float = math.inf) -> fk.Trace:
        """Go on with the current setting's run, or begin it, until either clock has moved this far."""
        deadline, self.error = time.monotonic() + wall_seconds, ""
        if self._simulation is None or self._simulated != self._setting():
            self._simulation = self._new_simulation()
            self._begin_curve()
        simulation, finished = self._simulation, self.current["finished"]
        pause_at = simulation.time + virtual_seconds
        try:
            while not finished and time.monotonic() < deadline and simulation.time < pause_at:
                before = simulation.round
                simulation.step()
                finished = simulation.round > before and simulation.time >= self._seconds
        finally:
            self._simulated = self._setting()  # Afterwards, since a strategy may write to the notebook's variables.
            if rule := self._simulated.get("rule"):
                self._menu.was_trained(self.strategy, rule)
            trace = self.traces[self.current["label"]] = simulation.trace
            self.current = self.current | _curve(trace, self._seconds) | {"finished": finished}
        return trace

    def _setting(self) -> dict[str, str]:
        """All that the run depends on, down to the code of the strategy and of what that calls."""
        unused = {"Sync": ["buffer"], "Async": [], "Gossip": ["strategy", "concurrency", "buffer"]}[self.protocol]
        setting = {name: str(getattr(self, name)) for name in _SETTINGS if name not in unused}
        if "strategy" in setting:
            setting["rule"] = self._menu.rule(self.strategy)
        return setting

    def _begin_curve(self) -> None:
        self.earlier = [*self.earlier, self.current][1 - _MOST_CURVES :] if self.current else []
        self.traces = {curve["label"]: self.traces[curve["label"]] for curve in self.earlier}
        if self.protocol == "Gossip":
            arithmetic = "on a ring"
        else:
            arithmetic = f"{self._menu.new_label(self.strategy)}, {self.concurrency} at once"
        buffer = f", buffer {self.buffer}" if self.protocol == "Async" else ""
        dropout = f", dropout {self.dropout:g}" if self.dropout else ""
        label = f"{self._runs + 1}. {self.protocol} {arithmetic}{buffer}, α {self.alpha:g}, σ {self.sigma:g}{dropout}"
        self.current = {"label": label, "color": self._runs % _MOST_CURVES, "finished": False}
        self._runs += 1

    def _new_simulation(self) -> fk.Simulation:
        data = fk.data.partition(self.dataset, fk.data.Dirichlet(self.alpha), self._clients, self._seed)
        network = fk.Network.lognormal(self.sigma, dropout=self.dropout)
        if self.protocol == "Sync":
            protocol: Protocol = fk.Sync(self.fresh(self.strategy), self.concurrency)
        elif self.protocol == "Async":
            protocol = fk.Async(self.fresh(self.strategy), self.concurrency, self.buffer)
        else:
            protocol = fk.Gossip(nx.cycle_graph(self._clients), asynchronous=True)
        return fk.Simulation(self.task.with_data(data), protocol, network, self._seed)

    @traitlets.observe(*_SETTINGS, "metric", "against")
    def _on_choice(self, change: object) -> None:
        self.error, self.shown_code = "", self.code

    def _show_code(self, cell: object = None) -> None:
        self.shown_code = self.code

    def _repr_mimebundle_(self, **options: object) -> tuple[Bundle, Bundle]:
        self._show_code()
        return super()._repr_mimebundle_(**options)

    def figure(self) -> Figure:
        """The curves so far."""
        figure = Figure(figsize=(9, 3.4 + 0.22 * len(self.traces)), layout="constrained")
        axes = figure.subplots()
        axes.set(xlim=(0, self._seconds), xlabel="virtual time (s)")
        axes.spines[["top", "right"]].set_visible(False)
        if not self.current:
            axes.text(0.5, 0.5, "Run this cell and press Start.", ha="center", transform=axes.transAxes)
            return figure
        metric = self.current["metric"]
        for curve in [*self.earlier, self.current]:
            axes.step(
                curve["time"],
                curve["metrics"][metric],
                where="post",
                color=PALETTE[curve["color"]],
                label=curve["label"],
            )
        axes.set_ylabel(metric + self.current["scored"], parse_math=False)
        for text in figure.legend(loc="outside lower center", frameon=False).get_texts():
            text.set_parse_math(False)
        return figure

    def __repr__(self) -> str:
        return f"<Playground: {self._clients} clients, {len(self.traces)} curves>"


def _curve(trace: fk.Trace, seconds: float) -> dict[str, object]:
    """Some of the rounds made within `seconds`. The last is repeated at the present, since its model still stands."""
    rows = trace.round_rows[trace.round_rows["time"] <= seconds]
    kept = np.linspace(0, len(rows) - 1, min(len(rows), _POINTS_IN_A_CURVE)).round().astype(int)
    rows = rows[[*kept, -1]]
    rows["time"][-1] = min(trace.time, seconds)
    metrics = {name: numbers(rows[name]) for name in (rows.dtype.names or ())[len(ROUND_COLUMNS) :]}
    return {name: numbers(rows[name]) for name in ("time", "round", "work")} | {
        "metrics": metrics,
        "metric": choose_metric(None, metrics),
        "scored": on_training_rows(trace),
    }


def _explained(error: Exception) -> str:
    """The message and, unless fedkit raised it on purpose, its kind and the line that it came from."""
    if isinstance(error, FedkitError):
        return str(error)
    place = traceback.format_tb(error.__traceback__, limit=-1)
    return "".join([*traceback.format_exception_only(error), *place]).strip()
