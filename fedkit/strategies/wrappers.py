"""Strategies that go around another. Updates pass from the outermost inward."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from fedkit.jobs import ClientId, Instructions, Model, PlainData, Vector, read_only
from fedkit.strategies.base import Informed, Setting, Strategy, StrategyLike, Update
from fedkit.strategies.device import Device
from fedkit.strategies.mean import FedAvg
from fedkit.strategies.own import as_strategy
from fedkit.tasks.base import KerasModel, Tensor


@dataclass(frozen=True)
class Wrapper(Informed):
    """Leaves everything to the inner `strategy`. Subclasses override the part that they change."""

    strategy: Strategy = field(default_factory=FedAvg)

    def __post_init__(self) -> None:
        object.__setattr__(self, "strategy", as_strategy(self.strategy))

    def apply(self, weights: Vector, updates: Iterable[Update], state: PlainData) -> tuple[Vector, PlainData]:
        return self.strategy.apply(weights, updates if self.strategy.streams else list(updates), state)

    def init(self, weights: Vector) -> PlainData:
        return self.strategy.init(weights)

    def instruct(self, client: ClientId, state: PlainData) -> Instructions:
        return self.strategy.instruct(client, state)

    def observe(self, invited: Sequence[ClientId], lost: Sequence[ClientId], state: PlainData) -> PlainData:
        return self.strategy.observe(invited, lost, state)

    def merge_statistics(self, current: Vector, measured: Sequence[Vector], importance: Sequence[float]) -> Vector:
        return self.strategy.merge_statistics(current, measured, importance)

    def measure(self, weights: Vector, state: PlainData) -> Mapping[str, float]:
        return self.strategy.measure(weights, state)

    def local(self, device: Device, weights: Vector, own: PlainData) -> tuple[Vector, PlainData]:
        return self.strategy.local(device, weights, own)

    def penalty(self, model: KerasModel, x: Tensor, y: Tensor, **inputs: Tensor) -> Tensor | float:
        return self.strategy.penalty(model, x, y, **inputs)

    def client_weights(self, weights: Vector, own: PlainData) -> Vector | Model:
        return self.strategy.client_weights(weights, own)

    def bind(self, setting: Setting) -> Self:
        return replace(super().bind(setting), strategy=self.strategy.bind(setting))

    def traffic(self, weights: Vector) -> tuple[float, float]:
        return self.strategy.traffic(weights)

    def holds(self, kind: type) -> bool:
        """Whether a strategy of this kind lies anywhere inside."""
        inner = self.strategy
        return isinstance(inner, kind) or (isinstance(inner, Wrapper) and inner.holds(kind))

    def definition(self, hook: str) -> Callable[..., object] | None:
        function, passing_on = getattr(type(self), hook), (getattr(Wrapper, hook), getattr(StatefulWrapper, hook))
        return self.strategy.definition(hook) if function in passing_on else function

    def _wrap(self, strategy: StrategyLike | None, setting: Setting | None, **settings: object) -> None:
        """For a constructor that puts the wrapper's own settings first."""
        vars(self).update(settings, strategy=FedAvg() if strategy is None else as_strategy(strategy), _setting=setting)

    @property
    def is_vetted(self) -> bool:
        return self._vetted and self.strategy.is_vetted

    @property
    def effort(self) -> float:
        return self.strategy.effort

    @property
    def streams(self) -> bool:
        return self.strategy.streams

    @property
    def min_updates(self) -> int:
        return self.strategy.min_updates

    @property
    def needs_each_update(self) -> bool:
        return self.strategy.needs_each_update

    @property
    def vectors_per_client(self) -> int:
        return max(self.strategy.vectors_per_client, super().vectors_per_client)


@dataclass(frozen=True)
class StatefulWrapper(Wrapper, vetted=True):
    """A wrapper whose state is a dict, with that of the inner strategy under "inner"."""

    def apply(self, weights: Vector, updates: Iterable[Update], state: PlainData) -> tuple[Vector, PlainData]:
        weights, inner = super().apply(weights, updates, state["inner"])
        return weights, state | {"inner": inner}

    def init(self, weights: Vector) -> dict[str, PlainData]:
        return {"inner": self.strategy.init(weights)}

    def instruct(self, client: ClientId, state: PlainData) -> Instructions:
        return self.strategy.instruct(client, state["inner"])

    def observe(self, invited: Sequence[ClientId], lost: Sequence[ClientId], state: PlainData) -> PlainData:
        return state | {"inner": self.strategy.observe(invited, lost, state["inner"])}

    def measure(self, weights: Vector, state: PlainData) -> Mapping[str, float]:
        return self.strategy.measure(weights, state["inner"])


def with_delta(update: Update, delta: Vector) -> Update:
    """The update that the client would have sent had it moved by `delta` from the same start."""
    delta = read_only(delta.astype(update.delta.dtype, copy=False))
    return replace(update, delta=delta, weights=read_only(update.weights - update.delta + delta))
