"""The strategies that a playground offers."""

import inspect
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress

import fedkit as fk
from fedkit._fingerprint import describe
from fedkit.course.edits import Followed, Namespace
from fedkit.errors import SettingError, check_choice
from fedkit.strategies.base import Strategy, StrategyLike
from fedkit.strategies.own import as_strategy

type Strategies = StrategyLike | Iterable[StrategyLike] | Mapping[str, StrategyLike]


class Menu:
    """The library's usual strategies and a student's `own`, by name, as `namespace` now defines them."""

    def __init__(self, own: Strategies, namespace: Namespace) -> None:
        usual = [fk.FedAvg(), fk.FedBuff(), fk.FedAsync(), fk.FedAvgM(), fk.FedAdam(), fk.FedProx(mu=0.1), fk.Median()]
        named = _by_name(own)
        offered = {type(strategy).__name__: strategy for strategy in usual} | named
        self.names, self.first = list(offered), next(iter(named or offered))
        self._namespace = namespace
        self._followed = {name: Followed(strategy, namespace) for name, strategy in offered.items()}
        self._last_trained: dict[str, str] = {}
        self._edits = Counter[str]()

    def latest(self, name: str) -> Strategy:
        check_choice("strategy", name, self.names)
        return as_strategy(self._followed[name].latest())

    def rule(self, name: str) -> str:
        """Text that changes with the strategy's settings, its code and what that calls."""
        return str(describe(self._followed[name].latest(), "rule"))

    def was_trained(self, name: str, rule: str) -> None:
        self._last_trained[name] = rule

    def new_label(self, name: str) -> str:
        """For a curve that begins now. A change since the strategy last trained counts as one more edit."""
        if name in self._last_trained and self._last_trained[name] != self.rule(name):
            self._edits[name] += 1
        return f"{name} (edit {self._edits[name]})" if self._edits[name] else name

    def as_code(self, name: str) -> str | None:
        """Its repr, if that makes an equal strategy from the library's classes and the notebook's functions."""

        def qualified(match: re.Match[str]) -> str:
            return f"fk.{match[0]}" if hasattr(fk, match[0]) else f"fk.strategies.{match[0]}"

        functions = {known: value for known, value in list(self._namespace.items()) if inspect.isfunction(value)}
        with suppress(Exception):  # Such a repr is not code. A fault in the strategy is reported by Start.
            code = re.sub(r"\b[A-Z]\w*(?=\()", qualified, repr(strategy := self.latest(name)))
            if as_strategy(eval(code, functions | {"fk": fk, "__builtins__": {}})) == strategy:
                return code
        return None


def _by_name(strategies: Strategies) -> dict[str, Strategy]:
    if isinstance(strategies, Mapping):
        return {str(name): as_strategy(strategy) for name, strategy in strategies.items()}
    listed = list(strategies) if isinstance(strategies, Iterable) else [strategies]
    named = {repr(strategy): strategy for strategy in map(as_strategy, listed)}
    if len(named) < len(listed):
        raise SettingError('Two strategies have the same name. Name them yourself: strategies={"a": ..., "b": ...}.')
    return named
