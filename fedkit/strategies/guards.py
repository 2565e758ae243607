"""Check what a user's strategy or selector does, so that a mistake is named and harms nothing."""

import random
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import is_dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
import optree

from fedkit._disk.codec import check_plain
from fedkit.errors import Breach, FedkitError, SettingError, StrategyError, check_count, check_number
from fedkit.jobs import Instructions, PlainData, Vector, is_finite, read_only
from fedkit.tasks.base import Task


class Guard:
    """Stands around each call of a user's code in one run."""

    def __init__(self) -> None:
        self.hidden_randomness = ""
        """Who drew from a global generator, whose state no checkpoint holds."""
        self.not_to_blame_for: Exception | None = None

    def calling(self, culprit: object, where: Callable[[], str], role: str = "Strategy") -> _Call:
        """A context that turns what goes wrong into an error that names the `culprit`, and `where` it was."""
        return _Call(self, culprit, where, role)


class _Call:
    """Not a `contextmanager`, which would take a twentieth of a small round."""

    __slots__ = "_before", "_culprit", "_guard", "_role", "_where"

    def __init__(self, guard: Guard, culprit: object, where: Callable[[], str], role: str) -> None:
        self._guard, self._culprit, self._where, self._role = guard, culprit, where, role

    def __enter__(self) -> None:
        trusted = self._guard.hidden_randomness or getattr(self._culprit, "is_vetted", False)
        self._before = None if trusted else _global_generators()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._before and (
            drawn := [name for name, now in _global_generators().items() if now != self._before[name]]
        ):
            self._guard.hidden_randomness = f"{self._who()} draws from the global generator of `{drawn[0]}`"
        if error is None or error is self._guard.not_to_blame_for:
            return
        if isinstance(error, Breach):
            raise StrategyError(f"{self._who()} {error} ({self._where()}).") from error.__cause__
        if isinstance(error, Exception) and not isinstance(error, FedkitError):
            if "read-only" in str(error):
                fault = "changed an array in place: write `x = x + y` and not `x += y`, or copy it first"
                raise StrategyError(f"{self._who()} {fault} ({self._where()}).") from error
            error.add_note(f"{self._who()} was at work when this error arose ({self._where()}).")

    def _who(self) -> str:
        return f"{self._role} {short_repr(self._culprit)}"


def _global_generators() -> dict[str, object]:
    _, words, *position = np.random.get_state()  # noqa: NPY002
    return {"random": random.getstate(), "np.random": (np.asarray(words).tobytes(), *position)}


def short_repr(given: object) -> str:
    """Without the memory address in the repr of a function or a plain object, which differs between runs."""
    if repr(given) == object.__repr__(given):
        return f"{type(given).__name__}()"
    return getattr(given, "__name__", None) or repr(given)


def pair(answer: object, hook: str, second: str) -> tuple[Any, PlainData]:
    """A hook's answer as new weights and one thing more."""
    if not (isinstance(answer, tuple) and len(answer) == 2):
        raise Breach(f"must return (weights, {second}) from {hook}, but returned {type(answer).__name__}")
    return answer


def vector(given: object, like: Vector, what: str = "weights") -> Vector:
    """A read-only copy with the shape and type of `like`."""
    try:
        values = given.astype(like.dtype) if type(given) is np.ndarray else np.array(given, like.dtype)
    except (TypeError, ValueError) as error:
        raise Breach(f"must return {what} as one flat vector, but returned {type(given).__name__}") from error
    if values.shape != like.shape:
        found = "None" if given is None else f"shape {values.shape}"
        raise Breach(f"must return {what} of shape {like.shape}, but returned {found}")
    return read_only(values)


def finite(values: Vector, what: str = "weights") -> Vector:
    if not is_finite(values):
        raise Breach(f"returned {what} that hold NaN or infinity")
    return values


def numbers(given: object) -> dict[str, float]:
    """A strategy's own columns of the trace."""
    if isinstance(given, Mapping) and all(isinstance(name, str) for name in given):
        with suppress(TypeError, ValueError):
            return {name: float(value) for name, value in given.items()}
    raise Breach(f'must return numbers by name from measure, such as {{"norm": 0.5}}, but returned {given!r:.80}')


def arrays(given: object, what: str) -> dict[str, Vector]:
    """Read-only arrays by name. One that is locked already is shared, so a thousand jobs need not copy it."""
    if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
        raise Breach(f'must give {what} as arrays by name, such as {{"scale": 2.0}}, but gave {type(given).__name__}')
    found = {}
    for name, value in given.items():
        shared = isinstance(value, np.ndarray) and not value.flags.writeable
        found[name] = value if shared else read_only(np.array(value))
        if found[name].dtype.hasobject:
            raise Breach(f"must give {what} as arrays, but {name!r} is a {type(value).__name__}")
    return found


def instructions(given: object, weights: Vector) -> Instructions:
    """Checked, and with arrays that cannot change while their job is in flight."""
    if not isinstance(given, Instructions):
        raise Breach(f"must return fk.Instructions from instruct, but returned {type(given).__name__}")
    proximal, correction, start, rate, steps, extra, traffic = given
    try:
        check_number("proximal", proximal)
        if rate is not None:
            check_number("learning_rate", rate)
        if steps is not None:
            check_count("steps", steps)
        if traffic is not None:
            if np.shape(traffic) != (2,):
                raise SettingError(f"traffic must be (bytes down, bytes up), found {traffic!r}.")
            for size in traffic:
                check_number("traffic", size)
    except SettingError as error:
        raise Breach(f"gave a job wrong instructions: {str(error).removesuffix('.')}") from None
    return Instructions(
        proximal,
        None if correction is None else vector(correction, weights, "a correction"),
        None if start is None else finite(vector(start, weights, "a start"), "starting weights"),
        rate,
        None if steps is None else int(steps),
        None if extra is None else arrays(extra, "extra"),
        None if traffic is None else (float(traffic[0]), float(traffic[1])),
    )


def saveable(task: Task, **parts: PlainData) -> list[PlainData]:
    """Locked copies of values that a checkpoint may have to hold."""
    check_plain(parts, task.clients)
    return [locked(part) for part in parts.values()]


def locked(state: PlainData) -> PlainData:
    """New containers around read-only arrays, so that code that fails midway has changed nothing."""
    return optree.tree_map(_locked_leaf, state)


def _locked_leaf(leaf: object) -> object:
    if isinstance(leaf, np.ndarray):
        return read_only(leaf)
    can_change = isinstance(leaf, np.random.Generator | set | SimpleNamespace) or is_dataclass(leaf)
    return deepcopy(leaf) if can_change else leaf
