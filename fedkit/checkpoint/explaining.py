"""Work out what a restore would do to each variable, and why, without doing it."""

from collections import Counter
from collections.abc import Iterator

import keras
import tensorflow as tf

from fedkit._disk.files import StrPath
from fedkit.checkpoint._internals.loading import makes_slots
from fedkit.checkpoint._internals.tracking import Trackable, attached
from fedkit.checkpoint.graph import Graph, Node
from fedkit.checkpoint.live import as_checkpoint, walk
from fedkit.checkpoint.matching import match, slots_in_order
from fedkit.checkpoint.pairing import pair
from fedkit.checkpoint.pairing.moments import are_unlike
from fedkit.checkpoint.pairing.optimizers import LISTED, OPTIMIZED
from fedkit.checkpoint.pairing.pairs import Pairs
from fedkit.checkpoint.plan import Outcome, Plan
from fedkit.checkpoint.reading import read
from fedkit.checkpoint.repairing import plan_repair
from fedkit.checkpoint.verdicts import Verdict, excuse_bookkeeping, is_seed, mismatch, what_happened

_NEEDS_WHOLE = "A stock restore loads it only inside `whole(root)`."


def explain(path: StrPath, root: Trackable) -> Plan:
    """What restoring a checkpoint into `root` would do to each live variable and saved value. It changes nothing.

    Args:
        path: A checkpoint, in any form that `read` takes. For Keras's own files, the plan is that of `repair`.
        root: A `tf.train.Checkpoint`, or an object to put at the root of one.
    """
    saved, root = read(path), as_checkpoint(root)
    return plan_repair(pair(saved, walk(root, hidden=True))) if saved.format == "keras" else plan_restore(saved, root)


def plan_restore(saved: Graph, root: tf.train.Checkpoint) -> Plan:
    """TensorFlow follows paths. The pairing says whether that takes each value where it belongs."""
    live = walk(root, hidden=True)
    truth = pair(saved, live, trust_lists=True)
    if saved.format == "name-based":
        plan = _plan_by_name(saved, live)
    else:
        outside = attached(root)  # TensorFlow turns to these once it has finished with the root object.
        pairs = match(saved, live, is_late=lambda parent, name: parent == 0 and name in outside)
        plan = Plan(saved, live, pairs, _Judge(saved, live, pairs, truth).outcomes())
    excuse_bookkeeping(plan)
    for outcome in plan.outcomes:
        if outcome.status == "loaded":
            outcome.evidence = truth.evidence.get(outcome.live, "path") if outcome.live else "path"
        elif outcome.status in ("untouched", "misplaced", "deferred", "unused", "shape mismatch"):
            outcome.fix = what_happened(outcome, truth) or outcome.fix
    if not plan.ok:
        repair = plan_repair(pair(saved, live) if truth.trusted_lists else truth)
        plan.advice = repair.advice or "fk.checkpoint.repair(path, root) loads it."
    return plan


class _Judge:
    """Gives a verdict on each value, once the walk has paired the nodes."""

    def __init__(self, saved: Graph, live: Graph, pairs: dict[int, int], truth: Pairs) -> None:
        self.saved, self.live, self.pairs, self.truth = saved, live, pairs, truth
        # A live object listens only to the first saved node that it meets, even to an empty one.
        self.source = {live_id: saved_id for saved_id, live_id in reversed(pairs.items())}
        self.on_live: dict[int, Verdict] = {}
        self.on_saved: dict[int, Verdict] = {}
        for saved_id, live_id in pairs.items():
            self._compare_edges(saved.nodes[saved_id], live.nodes[live_id])
        _pass_down(self.on_live, live, skip=self.source)
        _pass_down(self.on_saved, saved, skip=pairs)
        self._judge_slots()
        self.on_saved.update(self._misplaced_moments())
        self.beyond_stock = _behind_hidden_edges(live)

    def outcomes(self) -> list[Outcome]:
        outcomes = []
        for node in self.live.nodes:
            source = self.source.get(node.id)
            # A registered saver raises even if the live object holds nothing.
            if node.has_value or (source is not None and self.saved.nodes[source].saver):
                met = source if source is not None and self.saved.nodes[source].has_value else None
                outcomes.append(self._on_variable(node).on(self.live.path(node.id), met, node.id))
        told = {outcome.saved for outcome in outcomes}
        for node in self.saved.nodes:
            if node.has_value and node.id not in told:
                outcomes.append(self._on_leftover(node).on(self.saved.path(node.id), node.id, None))
        return outcomes

    def _on_variable(self, node: Node) -> Verdict:
        if node.id not in self.source:
            return self.on_live.get(node.id) or Verdict("untouched", "The checkpoint has no such slot.")
        source = self.saved.nodes[self.source[node.id]]
        where = self.saved.path(source.id)
        if not source.has_value:
            return Verdict("untouched", f"It meets the saved `{where}`, which holds no value of its own.")
        if verdict := mismatch(self.saved, source, self.live, node) or self._misplaced(source, node):
            return verdict
        fix = _NEEDS_WHOLE if node.id in self.beyond_stock else ""
        return Verdict("loaded", f"From `{where}`.", fix, blocks=False)

    def _on_leftover(self, node: Node) -> Verdict:
        if node.id not in self.pairs:
            nowhere = Verdict("unused", "No live object can take it.", blocks=False)
            return self.on_saved.get(node.id, nowhere)
        met = self.pairs[node.id]
        if not self.live.nodes[met].has_value:
            return Verdict("unused", f"It meets the live `{self.live.path(met)}`, which is no variable.", blocks=False)
        reason = f"It was saved apart from `{self.saved.path(self.source[met])}`, but both are now one object."
        return Verdict("lost to tying", reason + " Only the first loads.", "Untie them, as they were when saved.")

    def _compare_edges(self, saved: Node, live: Node) -> None:
        """Note where the two graphs part, since that is the reason for everything below."""
        thing = self.live.objects[live.id]
        for name, child in live.children.items():
            theirs = saved.children.get(name)
            if child not in self.source:
                self.on_live.setdefault(child, self._unreached(live, name, theirs))
        for name, child in saved.children.items():
            if child in self.pairs:
                continue
            where = self.live.path(live.id)
            if isinstance(thing, keras.Layer) and not thing.built and name != "optimizer":
                reason = f"`{where or 'The model'}` is not built, and Keras 3 misses values that wait for it to build."
                self.on_saved[child] = Verdict("unused", reason, "Call the model once before restoring.")
            else:
                reason = f"Nothing live is at `{_join(where, name)}` yet. It loads if something is attached there."
                self.on_saved.setdefault(child, Verdict("deferred", reason, blocks=False))

    def _unreached(self, parent: Node, name: str, theirs: int | None) -> Verdict:
        where = _join(self.live.path(parent.id), name)
        if theirs is not None:
            first = self.live.path(self.pairs[theirs])
            reason = f"`{where}` and `{first}` were one object when saved and are now two. Only the first met loads."
            return Verdict("lost to tying", reason, "Tie them, as they were when saved.")
        if name in parent.hidden:
            reason = f"TensorFlow does not look inside `{where}`, so a stock save leaves it out."
            return Verdict("never saved", reason, "Save with a CheckpointStore, or inside `whole(root)`.")
        return Verdict("untouched", f"The checkpoint has nothing at `{where}`.")

    def _misplaced(self, source: Node, node: Node) -> Verdict | None:
        truth = self.truth
        if truth.sources.get(node.id) == source.id or is_seed(node):
            return None
        is_claimed = node.id in truth.sources or source.id in truth.targets
        if not is_claimed and truth.met.get(source.id) == node.id:
            return None
        taken = truth.describe(self.saved, source.id)
        if node.id in truth.sources:
            own = truth.describe(self.saved, truth.sources[node.id])
            return Verdict("misplaced", f"It would take {taken}, but its own value is {own}.")
        if (doubt := truth.doubts.get(node.id)) and doubt.is_denied:
            return Verdict("misplaced", f"It would take {taken}, but it is named {node.name}.")
        return Verdict("misplaced", f"It would take {taken}, and only its place says that this is its own.")

    def _judge_slots(self) -> None:
        """A TF1 or Keras 2 optimizer makes each slot that it lacks, from the first saved one that it meets."""
        made = set()
        for slot in slots_in_order(self.saved, self.pairs):
            optimizer, variable = self.pairs.get(slot.optimizer), self.pairs.get(slot.variable)
            reason = "The optimizer makes this slot as soon as both it and the variable are restored."
            verdict = Verdict("deferred", reason, blocks=False)
            if optimizer is not None and not makes_slots(self.live.objects[optimizer]):
                verdict = Verdict("unused", "The live optimizer keeps no slots. Keras 3 has none.", blocks=False)
            elif optimizer is not None and variable is not None and not self.live.nodes[variable].has_value:
                verdict = Verdict("dtype mismatch", f"It is a slot of `{self.live.path(variable)}`, now no variable.")
            elif (optimizer, variable, slot.name) in made:
                verdict = Verdict("lost to tying", "Its variable is now tied to another, whose slot comes first.")
            elif optimizer is not None and variable is not None:
                made.add((optimizer, variable, slot.name))
                owner = self.saved.nodes[slot.variable]
                verdict = mismatch(self.saved, owner, self.live, self.live.nodes[variable]) or verdict
            self.on_saved[slot.node] = verdict

    def _misplaced_moments(self) -> Iterator[tuple[int, Verdict]]:
        """An optimizer that is not built yet will take its moments by position, whatever became of their weights."""
        objects, nodes = self.live.objects, self.saved.nodes
        models = {id(getattr(thing, "optimizer", None)): thing for thing in objects if isinstance(thing, keras.Model)}
        for old, new in self.truth.paired_optimizers:
            model, edges = models.get(id(objects[new.node])), nodes[old.node].children
            if model is None or new.moments or self.pairs.get(old.node) != new.node or LISTED not in edges:
                continue
            weights = dict(enumerate(model.trainable_variables))
            # Keras 2 has no such list, and begins its moments one place earlier.
            is_alike = OPTIMIZED in edges and not are_unlike(self.truth, old, new)
            listed = nodes[edges[OPTIMIZED]].children if is_alike else {}
            places = {weight: int(place) for place, weight in listed.items()}
            for (weight, _), moment in old.moments.items():
                taker, owner = weights.get(places.get(weight, -1)), self.truth.targets.get(weight)
                if not listed or (taker is not None and (owner is None or objects[owner] is not taker)):
                    whose = self.truth.describe(self.saved, weight)
                    yield moment, Verdict("misplaced", f"This moment belongs to {whose}, but another would take it.")


def _plan_by_name(saved: Graph, live: Graph) -> Plan:
    """A TF1 file has no graph, so each `tf.Variable` looks up its own name."""
    by_name = {node.name: node for node in saved.nodes if node.has_value}
    beyond_stock = _behind_hidden_edges(live)
    takers = Counter(node.name for node in live.nodes if isinstance(live.objects[node.id], tf.Variable))
    outcomes = []
    pairs: dict[int, int] = {}
    for node in live.nodes:
        if not node.has_value:
            continue
        source = None
        if not isinstance(live.objects[node.id], tf.Variable):
            verdict = Verdict("untouched", "Only a tf.Variable loads from a TF1 file. A Keras 3 weight is not one.")
        elif (source := by_name.get(node.name)) is None:
            fix = "Give the variable the name that it was saved under."
            verdict = Verdict("untouched", f"This TF1 file has no variable named `{node.name}`.", fix)
        elif misfit := mismatch(saved, source, live, node):
            verdict = misfit
        elif takers[node.name] > 1:
            reason = f"{takers[node.name]} live variables are named `{node.name}`, and all take the same value."
            verdict = Verdict("misplaced", reason, "Give each its own name.")
        else:
            fix = _NEEDS_WHOLE if node.id in beyond_stock else ""
            verdict = Verdict("loaded", f"From `{node.name}`, by name.", fix, blocks=False)
        if source:
            pairs.setdefault(source.id, node.id)
        outcomes.append(verdict.on(live.path(node.id), source.id if source else None, node.id))
    waiting = Verdict("deferred", "No live variable has this name yet. It loads if one is attached.", blocks=False)
    outcomes += [waiting.on(name, node.id, None) for name, node in by_name.items() if node.id not in pairs]
    return Plan(saved, live, pairs, outcomes)


def _pass_down(verdicts: dict[int, Verdict], graph: Graph, skip: dict[int, int]) -> None:
    """Give each node that was not paired the verdict of the nearest judged node above it. Blocking ones go first."""
    for blocks in (True, False):
        queue = [id for id, verdict in verdicts.items() if verdict.blocks == blocks]
        for id in queue:
            for child in graph.nodes[id].children.values():
                if child not in skip and (child not in verdicts or verdicts[child].blocks < blocks):
                    verdicts[child] = verdicts[id]
                    queue.append(child)


def _behind_hidden_edges(live: Graph) -> set[int]:
    """The nodes that stock TensorFlow cannot reach."""
    if not any(node.hidden for node in live.nodes):
        return set()
    unreached, queue = set(range(1, len(live.nodes))) - {slot.node for slot in live.slots}, [live.nodes[0]]
    for node in queue:
        for name, child in node.children.items():
            if child in unreached and name not in node.hidden:
                unreached.remove(child)
                queue.append(live.nodes[child])
    return unreached


def _join(path: str, name: str) -> str:
    return f"{path}/{name}" if path else name
