"""The restore lab's program. What the lab shows is what runs.

Every saved layer is filled with its own number and every new one with 0, so a look at a variable tells where its
value came from.
"""

import traceback
from typing import NamedTuple

import tensorflow as tf

from fedkit import checkpoint
from fedkit.checkpoint.plan import Plan
from fedkit.course.edits import Namespace
from fedkit.errors import RestoreError

SAVED = {"encoder": 1, "middle": 2, "decoder": 3}
_ANY_LAYER = ("keep", "rename", "reshape", "tie", "delay", "remove")
CHANGES = {"encoder": _ANY_LAYER[:3], "middle": _ANY_LAYER, "decoder": _ANY_LAYER, "extra": ("none", "add")}
_NEW_NAMES = {"encoder": "stem", "middle": "hidden", "decoder": "head"}


class Dense(tf.Module):
    """A layer's variables, all equal to `fill`. They bear its `name`, as a Keras layer's do."""

    def __init__(self, name: str, units: int = 4, fill: float = 0) -> None:
        self.kernel = tf.Variable(tf.fill([4, units], float(fill)), name=f"{name}/kernel")
        self.bias = tf.Variable(tf.fill([units], float(fill)), name=f"{name}/bias")


class Restored(NamedTuple):
    """What TensorFlow really did."""

    holds: dict[str, list[int]]
    """The numbers in each live layer's variables."""
    error: str
    """What the restore raised, if anything."""
    consumed: bool
    """Whether `assert_consumed` passed."""


class Repaired(NamedTuple):
    """What `fk.checkpoint.repair` did."""

    holds: dict[str, list[int]]
    plan: Plan
    """If it is not `ok`, then `repair` needed `partial=True`."""


class Program:
    """Builds the changed model `net`, and waits before the line that loads `path`. It can be finished once."""

    def __init__(self, changes: dict[str, str], path: str) -> None:
        self.layers: list[str] = []
        self._before, self._after = ["net = tf.train.Checkpoint()"], list[str]()
        self._load = "status = net.read(path)  # A restore, with no save_counter."
        for layer in CHANGES:
            if (change := changes[layer]) in ("none", "remove"):
                continue
            self.layers.append(name := _NEW_NAMES[layer] if change == "rename" else layer)
            values = {"reshape": f'Dense("{layer}", 8)', "tie": f"net.{self.layers[0]}"}
            lines = self._after if change == "delay" else self._before
            lines.append(f"net.{name} = " + values.get(change, f'Dense("{layer}")'))
        self._variables: Namespace = {"tf": tf, "Dense": Dense, "path": path, "repair": checkpoint.repair}
        self._run(*self._before)
        self.net = self._variables["net"]

    @property
    def code(self) -> str:
        return "\n".join([*self._before, self._load, *self._after])

    def restore(self) -> Restored:
        """Finish, with TensorFlow's restore."""
        try:
            self._run(self._load)
        except ValueError as error:
            _expect_partial(error)
            return Restored(self.finish(), str(error), consumed=False)
        holds = self.finish()
        try:
            # Without `expect_partial`, TensorFlow prints warnings whenever this restore is garbage collected.
            self._variables["status"].expect_partial().assert_consumed()
        except AssertionError:
            return Restored(holds, "", consumed=False)
        return Restored(holds, "", consumed=True)

    def repair(self) -> Repaired:
        """Finish, with `fk.checkpoint.repair` in place of the restore."""
        try:
            self._load = "plan = repair(path, net)"
            self._run(self._load)
        except RestoreError:
            self._load = "plan = repair(path, net, partial=True)"
            self._run(self._load)
        return Repaired(self.finish(), self._variables["plan"])

    def finish(self) -> dict[str, list[int]]:
        """Make the late layers. Returns the numbers that each layer holds."""
        self._run(*self._after)
        return {name: sorted(set(map(fill_of, getattr(self.net, name).variables))) for name in self.layers}

    def _run(self, *lines: str) -> None:
        exec("\n".join(lines), self._variables)


def save_original(prefix: str) -> str:
    """Write the model as it was before any change."""
    saved = tf.train.Checkpoint()
    for name, fill in SAVED.items():  # As keyword arguments, they would be sorted.
        setattr(saved, name, Dense(name, fill=fill))
    return saved.write(prefix)


def fill_of(variable: tf.Variable) -> int:
    return int(variable.numpy().max())


def _expect_partial(error: Exception) -> None:
    """A restore that raises returns no status to say this to, and would print warnings when it is garbage collected."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if hasattr(restore := frame.f_locals.get("checkpoint"), "expect_partial"):
            restore.expect_partial = True  # type: ignore[union-attr]
