"""A simulation at one moment, and how an engine takes it up again."""

import json
from collections.abc import Mapping, Set
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
import optree

from fedkit._disk import codec
from fedkit._fingerprint import changed_paths, describe, differences
from fedkit.engine import Engine
from fedkit.errors import RunError, StateError, check_choice
from fedkit.jobs import Job, Model
from fedkit.protocols.server import Server
from fedkit.state import Own, State
from fedkit.tasks.base import Task
from fedkit.trace import Trace

PARTS = ("server_state", "client_state", "buffer", "jobs_in_flight")
FILES = ("settings", "clock", "model", *PARTS, codec.ARRAYS)
_KEPT_BY_LOCAL = "the client state, less the personal layers"
_FIELD_OF = {
    "model": "model",
    "server_state": "memory",
    "client_state": "own",
    "buffer": "buffer",
    "jobs_in_flight": "flying",
}


@dataclass(frozen=True, eq=False, repr=False)
class Snapshot:
    """All that a run needs to go on. Give it to `Simulation(..., start=)` as often as you like."""

    files: Mapping[str, bytes]
    """The sidecars of a checkpoint, by extension."""
    trace: Trace
    left_out: frozenset[str] = frozenset()

    @property
    def round(self) -> int:
        return len(self.trace.round_rows) - 1

    @property
    def settings(self) -> dict[str, str]:
        """The task, protocol, network and seed of the run, by dotted path."""
        return json.loads(self.files["settings"])

    def without(self, *parts: str) -> Self:
        """This snapshot less its "server_state", "client_state", "buffer" or "jobs_in_flight"."""
        for part in parts:
            check_choice("A part to leave out", part, PARTS)
        return replace(self, left_out=self.left_out.union(parts))

    def check(self, settings: Mapping[str, str], refusal: str, under: str = "") -> None:
        """Refuse `settings` that differ from this run's in a path that starts with `under`."""
        if lines := [line for line in differences(self.settings, settings) if line.startswith(under)]:
            raise RunError("\n  ".join([refusal, *lines]))

    def __repr__(self) -> str:
        lacking = f" without {', '.join(sorted(self.left_out))}" if self.left_out else ""
        return f"<Snapshot of round {self.round}, {self.trace.time:.6g} s{lacking}>"


def describe_code(engine: Engine) -> dict[str, str]:
    """The strategy and the selector, in which a user's code could hide state."""
    if not isinstance(server := engine.protocol, Server):
        return {}
    return describe(server.strategy, "strategy") | describe(server.sampling, "sampling")


def describe_run(engine: Engine, **settings: object) -> dict[str, str]:
    """What must be the same for two simulations to be one run."""
    # A restarted script may draw other first weights, and the saved model replaces them.
    found = {f"task.{name}": text for name, text in engine.task.fingerprint().items() if name != "first weights"}
    for name, value in settings.items():
        found |= describe(value, name)
    strategy = engine.protocol.client_strategy()
    found["state of"] = " around ".join(strategy.kinds()) if strategy else type(engine.protocol).__name__
    found["client state of"] = getattr(strategy and strategy.definition("local"), "__qualname__", "nothing")
    return found | describe(np.array(engine.protocol.edges()), "protocol.edges")


def take(engine: Engine, trace: Trace, settings: Mapping[str, str], code_at_start: Mapping[str, str]) -> Snapshot:
    """Copy an engine's state. Refuses if some of the run's state is not in it."""
    if culprit := engine.guard.hidden_randomness:
        raise StateError(
            f"{culprit}, whose state no checkpoint would hold. Keep a np.random.default_rng(seed) in the strategy's "
            "state, or use device.rng in local and pool.rng in a selector."
        )
    if changed := changed_paths(code_at_start, describe_code(engine)):
        raise StateError(
            f"{', '.join(changed[:5])} changed during the run, and no checkpoint would hold that. Keep whatever "
            "changes in the strategy's state: return it from init(weights) and apply(weights, updates, state)."
        )
    # The clock is all of the state that has no file of its own.
    clock = {field.name: getattr(engine.state, field.name) for field in fields(State)}
    parts = {part: clock.pop(name) for part, name in _FIELD_OF.items()}
    files = codec.pack({"clock": clock, **parts}, engine.task.clients)
    return Snapshot({"settings": json.dumps(settings, indent=1).encode(), **files}, trace)


def load(engine: Engine, snapshot: Snapshot, settings: Mapping[str, str]) -> None:
    """Put a new engine where the snapshot was taken, less what it leaves out or other `settings` cannot use."""
    snapshot.check(settings, "A run can only go on with the same task, but:", under="task.")
    left_out = snapshot.left_out | _unusable(snapshot.settings, settings)
    state = engine.state = _state_in(snapshot, engine, left_out)
    engine.log.resume(snapshot.trace.job_rows)
    if "buffer" in left_out:
        for job in state.buffer:
            engine.waste(job, "dropped")
        state.dispatch_due, state.buffer, state.merge_due = state.dispatch_due or state.merge_due, [], False
    if "jobs_in_flight" in left_out:
        for job in list(state.flying.values()):
            engine.cancel(job, "dropped")
        state.dispatch_due = not state.merge_due


def _state_in(snapshot: Snapshot, engine: Engine, left_out: Set[str]) -> State:
    task = engine.task
    unread = left_out & {"server_state", "client_state"}
    wanted = [part for part in _FIELD_OF if part in snapshot.files and part not in unread]
    parts = codec.unpack(snapshot.files, ["clock", *wanted], task.clients)
    if parts["model"].statistics.shape != task.initial.statistics.shape:
        parts = _migrated(parts, task)
    if "server_state" in unread:
        parts["server_state"] = engine.protocol.init(parts["model"], len(task.clients))
    if _KEPT_BY_LOCAL in left_out:  # Personal layers belong to the task, and stay.
        parts["client_state"] = {client: Own(own.personal) for client, own in parts.get("client_state", {}).items()}
    return State(**parts.pop("clock"), **{_FIELD_OF[part]: value for part, value in parts.items()})


def _unusable(saved: Mapping[str, str], now: Mapping[str, str]) -> set[str]:
    """Jobs belong to the schedule that started them, and state to the kind of strategy that made it."""
    changed = {path for path in saved.keys() & now.keys() if saved[path] != now[path]}
    unusable = set()
    if any(path.startswith("protocol") and not path.startswith("protocol.strategy") for path in changed):
        unusable |= {"buffer", "jobs_in_flight"}
    if "state of" in changed:
        unusable.add("server_state")
    if "client state of" in changed:
        unusable.add(_KEPT_BY_LOCAL)
    return unusable


def _migrated[Part](part: Part, task: Task) -> Part:
    """`part` with each model in it laid out as the task does today."""

    def migrate(leaf: object) -> object:
        if isinstance(leaf, Job):
            return replace(leaf, base=task.migrate(leaf.base))
        return task.migrate(leaf) if isinstance(leaf, Model) else leaf

    return optree.tree_map(migrate, part, is_leaf=lambda leaf: isinstance(leaf, Model))
