"""Rules that take a mean and need no state."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from typing import Self

from fedkit.averaging import AverageWeights
from fedkit.errors import SettingError
from fedkit.jobs import PlainData, Vector
from fedkit.strategies.base import Informed, Setting, Strategy, Update, check_sgd
from fedkit.tasks.base import Rate, check_rate, rate_at


def server_rate(rate: Rate, updates: Iterable[Update]) -> tuple[float, Iterable[Update]]:
    """A rate's value for this merge, the first of which is from round 0, and the updates, still unread."""
    if not callable(rate):
        return rate, updates
    first = next(rest := iter(updates))
    return rate_at(rate, first.round - 1), chain([first], rest)


def mean_delta(updates: Iterable[Update]) -> Vector:
    """Σ nᵢΔᵢ / Σ nᵢ, where nᵢ is a client's number of examples (strictly, the update's `importance`)."""
    mean = AverageWeights()
    for update in updates:
        mean.add(update.delta, update.importance)
    return mean.average()


@dataclass(frozen=True)
class FedAvg(Strategy, vetted=True):
    """x ← Σ nᵢyᵢ / Σ nᵢ: the mean of the trained models yᵢ, by their examples nᵢ unless `weighted` is false.

    McMahan et al. (2017), "Communication-Efficient Learning of Deep Networks from Decentralized Data".

    >>> import numpy as np
    >>> x, a, b = np.array([0.0]), np.array([4.0]), np.array([8.0])
    >>> FedAvg().apply(x, [Update("a", 3, 0, a, a - x), Update("b", 1, 0, b, b - x)], None)
    (array([5.]), None)
    """

    weighted: bool = True
    streams = True

    def apply(self, weights: Vector, updates: Iterable[Update], state: PlainData) -> tuple[Vector, PlainData]:
        mean = AverageWeights()
        for update in updates:
            mean.add(update.weights, update.importance if self.weighted else 1)
        return mean.average(), state


@dataclass(frozen=True)
class FedSGD(Informed, vetted=True):
    """x ← x − η·Σ nᵢgᵢ / Σ nᵢ, where gᵢ is the gradient on all of a client's examples.

    The baseline of McMahan et al. (2017). The task must take one step a job, whose Δ gives the gradient.
    η is the task's own learning rate unless you set one.

    >>> import fedkit as fk
    >>> simulation = fk.Simulation(fk.QuadraticTask([1, 4], [0, 1]), fk.Sync(FedSGD(learning_rate=0.25)))
    >>> _ = simulation.run(rounds=1)
    >>> simulation.weights
    array([0.5])
    """

    learning_rate: Rate | None = None
    streams = True

    def __post_init__(self) -> None:
        if self.learning_rate is not None:
            check_rate("learning_rate", self.learning_rate)

    def bind(self, setting: Setting) -> Self:
        if (steps := setting.task.steps.max()) > 1:
            raise SettingError(
                f"FedSGD needs one gradient from each client, but this task takes up to {steps} steps a job: "
                "use epochs=1 and batch_size=None (or steps=1), or FedAvg."
            )
        check_sgd(self, setting.task)
        return super().bind(setting)

    def apply(self, weights: Vector, updates: Iterable[Update], state: PlainData) -> tuple[Vector, PlainData]:
        updates = map(_one_step, updates)
        if self.learning_rate is None:
            return weights + mean_delta(updates), state
        (rate, updates), descent = server_rate(self.learning_rate, updates), AverageWeights()
        for update in updates:
            if not (local_rate := self.rate_of(update)):
                raise SettingError("FedSGD reads each gradient from a step, so the task's learning rate cannot be 0.")
            descent.add(update.delta / local_rate, update.importance)
        return weights + rate * descent.average(), state


def _one_step(update: Update) -> Update:
    if update.steps > 1:
        raise SettingError(f"FedSGD needs one gradient, but client {update.client!r} took {update.steps} steps.")
    return update


@dataclass(frozen=True)
class FedNova(Informed, vetted=True):
    """x ← x + τ·Σ pᵢΔᵢ/aᵢ, so that a client gains no say by taking more steps.

    Wang et al. (2020), "Tackling the Objective Inconsistency Problem in Heterogeneous Federated
    Optimization". pᵢ is a client's share of the round's examples, and aᵢ the total weight of the gradients
    in its Δᵢ: its steps T under plain SGD, more with momentum, and less inside `FedProx`. τ is Σ pᵢaᵢ, or
    Σ pᵢTᵢ with a proximal term, as in the authors' code.

    >>> import numpy as np
    >>> x, a, b = np.array([0.0]), np.array([2.0]), np.array([-3.0])
    >>> FedNova().apply(x, [Update("a", 1, 0, a, a, steps=1), Update("b", 1, 0, b, b, steps=3)], None)
    (array([1.]), None)
    """

    streams = True
    needs_each_update = True

    def bind(self, setting: Setting) -> Self:
        check_sgd(self, setting.task, allow_momentum=True)
        return super().bind(setting)

    def apply(self, weights: Vector, updates: Iterable[Update], state: PlainData) -> tuple[Vector, PlainData]:
        per_step, all_steps, total = AverageWeights(), 0.0, 0.0
        for update in updates:
            gradients = self._weight_of_gradients(update)
            per_step.add(update.delta / gradients, update.importance)
            all_steps += update.importance * (update.steps if update.instructions.proximal else gradients)
            total += update.importance
        return weights + per_step.average() * (all_steps / total), state

    def _weight_of_gradients(self, update: Update) -> float:
        """How far the client's optimizer would move, in learning rates, if every gradient were −1."""
        momentum = (self._setting.task.momentum or 0.0) if self._setting else 0.0
        pull = update.instructions.proximal and self.rate_of(update) * update.instructions.proximal
        if not momentum and not pull:
            return update.steps
        moved = velocity = 0.0
        for _ in range(update.steps):
            velocity = momentum * velocity + 1 - pull * moved
            moved += velocity
        return moved
