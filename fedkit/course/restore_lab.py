"""Change a model after it was saved, guess what a restore will do, and find out."""

import itertools
import tempfile
from dataclasses import dataclass
from pathlib import Path

import traitlets
from matplotlib.figure import Figure

from fedkit import checkpoint
from fedkit.checkpoint.graph import VARIABLE, Graph
from fedkit.checkpoint.plan import Plan
from fedkit.course.restore_program import CHANGES, SAVED, Program, Repaired, Restored, fill_of, save_original
from fedkit.errors import check_choice
from fedkit.viz.graph_data import Drawn, drawn_graph
from fedkit.viz.graph_picture import COLORS, FONT, TreePicture, blank_axes, fitted
from fedkit.viz.widget import View

_TONES = {"loaded": "blue", "deferred": "purple", "untouched": "orange", "unused": "grey"}
_TONES |= {"may load": "grey", "not reached": "orange"}
_ARRIVING = ("loaded", "misplaced", "deferred")
_STAGES = ("guess", "predict", "run", "repair")


class RestoreLab(View):
    """A saved model of three layers, and a changed one to restore it into: guess, predict, run, repair.

    `save(path)` and `to_html()` work out every choice beforehand, for a page that needs no kernel.

    Args:
        changes: What to do to `encoder` ("keep", "rename" or "reshape"), to `middle` and `decoder` (also "tie",
            "delay" or "remove"), and whether there is an `extra` layer ("none" or "add").
    """

    script = Path(__file__).parent / "static" / "restore_lab.js"
    needs_kernel = True

    choice = traitlets.Dict().tag(sync=True)
    scene = traitlets.Dict().tag(sync=True)

    def __init__(self, **changes: str) -> None:
        self._folder = tempfile.TemporaryDirectory()
        self.path = save_original(f"{self._folder.name}/ckpt")
        self.plan: Plan
        """fedkit's prediction for the current changes."""
        self.restored: Restored | None = None
        self.repaired: Repaired | None = None
        super().__init__()
        self._choose(changes, "guess")

    def predict(self, **changes: str) -> Plan:
        """Show and return fedkit's prediction. Any `changes` take the place of all earlier ones."""
        self._choose(changes, "predict")
        return self.plan

    def run(self, **changes: str) -> Restored:
        """Like `predict`, but also do TensorFlow's real restore."""
        self._choose(changes, "run")
        assert self.restored is not None
        return self.restored

    def repair(self, **changes: str) -> Repaired:
        """Like `run`, and then let `fk.checkpoint.repair` load a fresh copy of the changed model."""
        self._choose(changes, "repair")
        assert self.repaired is not None
        return self.repaired

    def _choose(self, changes: dict[str, str], stage: str) -> None:
        for layer, change in changes.items():
            check_choice("A layer", layer, CHANGES)
            check_choice(layer, change, CHANGES[layer])
        unchanged = {layer: options[0] for layer, options in CHANGES.items()}
        self.choice = {"changes": unchanged | (changes or self.choice.get("changes", {})), "stage": stage}

    @traitlets.observe("choice")
    def _stage(self, _: object) -> None:
        self.plan, self.restored, self.repaired, self.scene = self._worked_out(**self.choice)

    def _for_page(self) -> dict[str, object]:
        scenes = {}
        for choice in itertools.product(*CHANGES.values()):
            changes = dict(zip(CHANGES, choice, strict=True))
            scenes[",".join(choice)] = {stage: self._worked_out(changes, stage)[-1] for stage in _STAGES}
        return {"scenes": scenes}

    def _worked_out(
        self, changes: dict[str, str], stage: str
    ) -> tuple[Plan, Restored | None, Repaired | None, dict[str, object]]:
        """The prediction, what has really happened by this stage, and the scene that shows them."""
        program, restored, repaired = Program(changes, self.path), None, None
        plan = checkpoint.explain(self.path, program.net)
        if stage in ("run", "repair"):
            restored = program.restore()
        else:
            program.finish()
        live = checkpoint.walk(program.net)
        fills = {node.id: SAVED[key.split("/")[0]] for node in plan.saved.nodes for key in node.keys.values()}
        joins = _joins(plan, live)
        predicted = _predicted(plan, live, joins, fills)
        if predicted["raises"]:
            _allow_for_the_error(joins, live if restored else None)

        if stage == "repair":
            program = Program(changes, self.path)
            repaired = program.repair()
            live = checkpoint.walk(program.net)
            joins = _joins(repaired.plan, live)

        live_fills = {node.id: fill_of(live.objects[node.id]) for node in live.nodes if node.has_value}
        scene: dict[str, object] = {
            "changes": changes,
            "stage": stage,
            "options": CHANGES,
            "fills": SAVED,
            "code": program.code,
            "layers": program.layers,
            "saved": _drawn(plan.saved, fills, list(SAVED)),
            "live": _drawn(live, live_fills, program.layers),
            "joins": [] if stage == "guess" else [vars(join) | {"tone": join.tone} for join in joins],
            "predicted": None if stage == "guess" else predicted,
            "restored": restored and restored._asdict(),
            "repaired": repaired and {"holds": repaired.holds, "ok": repaired.plan.ok},
        }
        return plan, restored, repaired, scene

    def figure(self) -> Figure:
        """The saved and the live graph, joined by the prediction once it has been asked for."""
        axes, width = blank_axes(), 124
        saved = TreePicture(axes, self.scene["saved"], "saved")
        live = TreePicture(axes, self.scene["live"], "net", x=width, direction=-1)
        left, right = saved.width + 2, width - saved.width - 2
        for join in self.scene["joins"]:
            start, end = saved.ends.get(join["saved"]), live.ends.get(join["live"])
            color = COLORS[join["tone"]]
            x, y = (left, start[1]) if start else (right, end[1] if end else 0)
            axes.text(x, y, join["status"], FONT, color=color, weight="bold", ha="left" if start else "right")
            if start and end:
                line = "-" if join["status"] == "loaded" else "--"
                axes.plot([left + len(join["status"]) + 1, left + 16, right], [y, y, end[1]], line, color=color)
        axes.text(0, -0.5, "In the file", FONT, weight="bold")
        title = f"In memory, {'after' if self.restored else 'before'} the {'repair' if self.repaired else 'restore'}"
        axes.text(width, -0.5, title, FONT, weight="bold", ha="right")
        return fitted(axes, width, max(saved.rows, live.rows))

    def __repr__(self) -> str:
        changes = self.choice.get("changes", {}).items()
        made = [f"{change} {layer}" for layer, change in changes if change != CHANGES[layer][0]]
        return f"<Restore lab: {', '.join(made) or 'nothing changed'}>"


@dataclass
class _Join:
    """An outcome, and the saved and the live node that it joins."""

    status: str
    reason: str
    layer: str
    saved: int | None
    live: int | None

    @property
    def tone(self) -> str:
        return _TONES.get(self.status, "red")


def _joins(plan: Plan, live: Graph) -> list[_Join]:
    """`live` also has the layers that were made after the plan."""
    by_path = {live.path(node.id): node.id for node in live.nodes}
    by_object = {id(thing): node for node, thing in enumerate(live.objects)}
    joins = []
    for outcome in plan.outcomes:
        if outcome.live is not None:
            target: int | None = by_object[id(plan.live.objects[outcome.live])]
        else:
            target = None if outcome.status == "unused" else by_path.get(outcome.path)
        reason = f"{outcome.reason} {outcome.fix}".strip()
        joins.append(_Join(outcome.status, reason, outcome.path.split("/")[0], outcome.saved, target))
    return joins


def _allow_for_the_error(joins: list[_Join], after: Graph | None) -> None:
    """A restore that raises stops midway. Only the variables, `after` it has run, tell how far it got."""
    for join in joins:
        if join.status not in _ARRIVING or join.live is None:
            continue
        if after is None:
            join.status, join.reason = "may load", "The restore may raise before it gets here."
        elif not fill_of(after.objects[join.live]):
            join.status, join.reason = "not reached", "The restore raised before it got here."


def _predicted(plan: Plan, live: Graph, joins: list[_Join], fills: dict[int, int]) -> dict[str, object]:
    """The plan, put as answers to the lab's questions."""
    arriving = {join.live: fills[join.saved] for join in joins if join.status in _ARRIVING and join.saved is not None}
    holds = {
        name: sorted({arriving.get(variable, 0) for variable in live.nodes[layer].children.values()})
        for name, layer in live.nodes[0].children.items()
    }
    return {"holds": holds, "raises": any("mismatch" in join.status for join in joins), "ok": plan.ok}


def _drawn(graph: Graph, fills: dict[int, int], layers: list[str]) -> list[Drawn]:
    nodes = drawn_graph(graph)
    nodes[0]["links"].sort(key=lambda link: layers.index(link[0]))  # A late layer stays level with its saved self.
    for id, fill in fills.items():
        shape = graph.tensors[graph.nodes[id].keys[VARIABLE]].shape or ()
        nodes[id] |= {"note": f"{'×'.join(map(str, shape))}, all {fill}", "tone": "blue" if fill else "grey"}
    return nodes
