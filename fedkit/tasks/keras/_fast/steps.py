"""One training step of one kind of job, traced for all later use."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import optree
import tensorflow as tf

from fedkit._fingerprint import describe
from fedkit.data.examples import Examples
from fedkit.jobs import Fit
from fedkit.tasks.keras._fast.calls import Kind
from fedkit.tasks.keras._fast.graphs import Traced, written_by
from fedkit.tasks.keras._fast.lowering.layers import fused, normalizations
from fedkit.tasks.keras._fast.padding import allows_padding
from fedkit.tasks.keras._fast.tracing import Inputs, trace, trace_for_xla
from fedkit.tasks.keras._fast.twin import Twin
from fedkit.tasks.keras.plain import Terms
from fedkit.tasks.keras.variables import Scratch, without


class Steps:
    """Functions of the arrays in `(batch, per_example), told`: one for `full` batches and one for `any_size`.

    XLA is fast but compiles for one shape, so it takes the full batches, followed by the number of real rows.
    A client's short last batch may join them if the step is `paddable`. `full` is None if XLA cannot run the step.
    """

    def __init__(self, twin: Twin, sample: Examples, batch_size: int | None, kind: Kind, fit: Fit | None) -> None:
        """`fit` is one job of this kind, unless it is plain."""
        self._twin, self._penalty = twin, fit and fit.penalty
        vector = np.zeros(sum(twin.plain.variables.weights.sizes), twin.plain.variables.weights.dtype)
        self.told: dict[str, Inputs] = {"proximal": np.zeros(()), "anchor": vector} if kind.pulled else {}
        self.told |= {"correction": vector} if kind.corrected else {}
        per_example, rows = {}, len(optree.tree_leaves(sample)[0])
        if fit and fit.penalty:
            self.told["inputs"] = dict(fit.instructions.extra or {})
            per_example = {name: array[[0] * rows] for name, array in (fit.per_example or {}).items()}
        self._sample = sample, per_example
        settings = describe(self._penalty, "penalty")
        if self.told:
            twin.check_unchanged(sample)
        self.paddable = not (twin.has_own_step or self._penalty) and allows_padding(twin.model)
        self.full: Traced | None = None
        if batch_size:
            step = partial(self._padded_step, batch_size) if self.paddable else self._step
            self.full = trace_for_xla(twin.model, step, self._sample, batch_size, self.told, np.ones((), np.int32))
        self.any_size = twin.traced_step
        if self.told or (self.full is None and normalizations(twin.model)):
            with fused(twin.model):
                self.any_size = trace(self._step, self._sample, None, self.told)
        # A penalty may draw from a generator of its own.
        unknown = without(written_by(self.any_size), twin.known) if self._penalty else []
        self.scratch = Scratch(unknown, first_position=len(twin.plain.variables.scratch.variables))
        # What the penalty changes by itself, such as a count of its calls, is no setting.
        self._settings = settings.items() & describe(self._penalty, "penalty").items()

    def suit(self, fit: Fit) -> bool:
        """False once a variable that the penalty reads has been given another value."""
        return fit.penalty is None or self._settings <= describe(fit.penalty, "penalty").items()

    def _step(
        self,
        rows: tuple[Examples, Mapping[str, tf.Tensor]],
        told: Mapping[str, tf.Tensor],
        real: tf.Tensor | None = None,
    ) -> None:
        batch, per_example = rows
        terms = Terms(**{**told, "inputs": {**told.get("inputs", {}), **per_example}}, penalty=self._penalty)
        self._twin.plain.step(self._twin.step, batch, terms)

    def _padded_step(
        self, size: int, rows: tuple[Examples, object], told: Mapping[str, tf.Tensor], real: tf.Tensor
    ) -> None:
        """The false rows get a weight of zero, and the real ones share the whole."""
        x, y, *weights = rows[0]
        shares = tf.cast(tf.range(size) < real, tf.float64) * (size / real)
        for array in optree.tree_leaves(weights):
            shares *= tf.cast(tf.reshape(array, [size]), tf.float64)
        self._twin.plain.step(partial(self._twin.step, rows=real), (x, y, shares), Terms(**told))  # type: ignore[call-arg]
