"""Limit what one client can do to the model, and hide the rest in noise."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from fedkit.errors import SettingError, check_number
from fedkit.jobs import PlainData, Vector, read_only
from fedkit.randomness import derive
from fedkit.strategies.base import Setting, Update
from fedkit.strategies.wrappers import StatefulWrapper, Wrapper, with_delta


def clip_norm(vector: Vector, limit: float) -> Vector:
    """`vector`, shortened to length `limit` if it is longer."""
    norm = math.sqrt(np.square(vector, dtype=float).sum())
    return vector if norm <= limit else vector * np.float64(limit / norm)


@dataclass(frozen=True)
class Clipped(Wrapper, vetted=True):
    """Δ ← Δ·min(1, C/‖Δ‖), where C is `clip` and the norm is over the whole model.

    The Δ of statistics, such as BatchNorm's, is clipped apart: to C or the round's median norm, whichever is greater.

    >>> x, y = np.zeros(2), np.array([3.0, 4.0])
    >>> Clipped(clip=1.0).apply(x, [Update("a", 1, 0, y, y - x)], None)
    (array([0.6, 0.8]), None)
    """

    clip: float = 1.0
    needs_each_update = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("clip", self.clip, above_low=True)

    def apply(self, weights: Vector, updates: Iterable[Update], state: PlainData) -> tuple[Vector, PlainData]:
        return super().apply(weights, (with_delta(u, clip_norm(u.delta, self.clip)) for u in updates), state)

    def merge_statistics(self, current: Vector, measured: Sequence[Vector], importance: Sequence[float]) -> Vector:
        """Their Δ is clipped too. It has the scale of the features, so the limit rises to that of the middle update."""
        deltas = [statistics - current for statistics in measured]
        norms = sorted(math.sqrt(np.square(delta, dtype=float).sum()) for delta in deltas)
        limit = max(self.clip, norms[(len(norms) - 1) // 2]) if len(norms) > 1 else self.clip
        return super().merge_statistics(current, [current + clip_norm(delta, limit) for delta in deltas], importance)


@dataclass(frozen=True)
class Private(StatefulWrapper, vetted=True):
    """Δ ← (Σ clipped Δᵢ + N(0, (zC)²)) / K. The inner strategy is given that one update and nothing else.

    DP-FedAvg: McMahan et al. (2018), "Learning Differentially Private Recurrent Language Models". Clients
    count equally, and K is the cohort that was expected, not the one that came: either would otherwise let
    one client move the result by more than the noise hides. `privacy_spent` gives ε.

    Args:
        strategy: What to do with the noisy mean, such as `FedAvg()` or `FedAdam()`.
        clip: C, the greatest norm of one client's Δ.
        noise: z, the noise multiplier.

    >>> import fedkit as fk
    >>> task = fk.QuadraticTask(1, centers=[0.5, 100], learning_rate=1)
    >>> simulation = fk.Simulation(task, fk.Sync(Private(clip=1.0, noise=0.0)))
    >>> _ = simulation.run(rounds=1)
    >>> simulation.weights
    array([0.75])
    """

    clip: float = 1.0
    noise: float = 1.0
    streams = True
    needs_each_update = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("clip", self.clip, above_low=True)
        check_number("noise", self.noise)
        if self.strategy.needs_each_update:
            hint = " Put that wrapper outside Private." if isinstance(self.strategy, Wrapper) else ""
            raise SettingError(f"{self.strategy!r} needs each update, but Private reveals only a noisy mean.{hint}")

    def bind(self, setting: Setting) -> Self:
        if setting.task.initial.statistics.size:
            raise SettingError(
                "Private cannot hide the statistics that a layer such as BatchNorm measures on a client. Use "
                "LayerNormalization or GroupNormalization, freeze the layer, or name it in the task's personal=."
            )
        return super().bind(setting)

    @property
    def min_updates(self) -> int:
        """Skipping a Poisson round that nobody joined would reveal that nobody did."""
        return 0 if self._setting and self._setting.protocol.sampling == "poisson" else 1

    def init(self, weights: Vector) -> dict[str, PlainData]:
        return super().init(weights) | {"round": 0}

    def apply(self, weights: Vector, updates: Iterable[Update], state: PlainData) -> tuple[Vector, PlainData]:
        total = derive(self.setting.seed, "noise", state["round"]).normal(0, self.noise * self.clip, weights.shape)
        ages, made = [], state["round"] + 1
        for update in updates:
            total += clip_norm(update.delta, self.clip)
            ages.append(update.staleness)
            made = update.round
        delta = read_only((total / self.setting.updates).astype(weights.dtype))
        mean = Update(None, 1, round(sum(ages) / max(len(ages), 1)), read_only(weights + delta), delta, round=made)
        return super().apply(weights, [mean], state | {"round": state["round"] + 1})
