"""A user's function or object as a strategy."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from fedkit.errors import SettingError
from fedkit.jobs import PlainData, Vector
from fedkit.strategies.base import Setting, Strategy, StrategyLike, Update
from fedkit.strategies.guards import short_repr

_HOOKS = (
    "init", "observe", "instruct", "merge_statistics", "measure", "local", "penalty", "client_weights", "traffic",
    "effort", "streams", "min_updates", "needs_each_update", "vectors_per_client",
)  # fmt: skip


@dataclass(frozen=True, repr=False)
class OwnStrategy(Strategy):
    """Has each hook of the `rule`, and the default for whatever that leaves out."""

    rule: Any

    def __getattribute__(self, name: str) -> Any:
        if name in _HOOKS and hasattr(self.rule, name):
            return getattr(self.rule, name)
        return super().__getattribute__(name)

    def apply(self, weights: Vector, updates: Iterable[Update], state: PlainData) -> tuple[Vector, PlainData]:
        if hasattr(self.rule, "apply"):
            return self.rule.apply(weights, updates, state)
        return self.rule(weights, updates), None

    def bind(self, setting: Setting) -> Strategy:
        return replace(self, rule=self.rule.bind(setting) or self.rule) if hasattr(self.rule, "bind") else self

    def definition(self, hook: str) -> Callable[..., object] | None:
        return getattr(self.rule, hook, None)

    def kinds(self) -> list[str]:
        return Strategy.kinds(self.rule)

    def __repr__(self) -> str:
        return short_repr(self.rule)


def as_strategy(given: StrategyLike) -> Strategy:
    """A `Strategy` from a strategy, an object with `apply`, or a function."""
    if isinstance(given, Strategy):
        return given
    if isinstance(given, type):
        raise SettingError(f"Expected a strategy, found the class itself: write {given.__name__}().")
    if not (hasattr(given, "apply") or callable(given)):
        raise SettingError(
            f"Expected a strategy such as fk.FedAvg() or a function of (weights, updates), found {given!r}."
        )
    return OwnStrategy(given)
