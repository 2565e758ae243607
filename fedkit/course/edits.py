"""Follow a student's strategy when its cell is edited and run again, which makes new objects under the old names."""

import copy
import dataclasses
import functools
import inspect
from typing import Any

from fedkit._fingerprint import describe
from fedkit.errors import SettingError

type Namespace = dict[str, Any]


class Followed:
    """A value, with the names that it and its parts had in `namespace` when it was given."""

    def __init__(self, value: object, namespace: Namespace) -> None:
        self._value, self._namespace = value, namespace
        self._names, self._class_names = names_of(value, namespace), names_of(type(value), namespace)
        self._parts = {name: Followed(part, namespace) for name, part in _parts(value).items()}

    def latest(self) -> Any:
        """The value as the notebook now defines it."""
        if (renewed := self._successor(self._value, self._names)) is not self._value:
            return renewed
        parts = {name: part.latest() for name, part in self._parts.items()}
        edited = {name: part for name, part in parts.items() if part is not self._parts[name]._value}
        if (kind := self._successor(type(self._value), self._class_names)) is not type(self._value):
            return _rebuilt(self._value, kind, edited)
        if not edited:
            return self._value
        if isinstance(self._value, functools.partial):
            return functools.partial(edited["func"], *self._value.args, **self._value.keywords)
        if dataclasses.is_dataclass(self._value):
            return dataclasses.replace(self._value, **edited)  # type: ignore[type-var]
        vars(renewed := copy.copy(self._value)).update(edited)
        return renewed

    def _successor[Value](self, old: Value, names: list[str]) -> Value:
        """What one of its names has come to mean, unless that is another kind of thing, as in a loop over rules."""
        now = (self._namespace[name] for name in names if name in self._namespace)
        return next((new for new in now if new is not old and _kind(new) == _kind(old)), old)


def names_of(value: object, namespace: Namespace) -> list[str]:
    """Without those such as `_` and `_7`, by which IPython keeps outputs."""
    return [name for name, known in list(namespace.items()) if known is value and not name.startswith("_")]


def _kind(value: object) -> tuple[str, str]:
    return getattr(value, "__name__", ""), "class" if isinstance(value, type) else type(value).__name__


def _parts(value: object) -> dict[str, object]:
    """The functions and strategies inside a strategy, such as the rule in `fk.Faulty(rule)`."""
    if isinstance(value, functools.partial):
        return {"func": value.func}
    if inspect.isroutine(value) or isinstance(value, type):
        return {}
    inner = getattr(value, "__dict__", {}).items()
    return {
        name: part
        for name, part in inner
        if isinstance(part, functools.partial) or inspect.isfunction(part) or hasattr(part, "apply")
        if name in inspect.signature(type(value)).parameters
    }


def _rebuilt(old: object, kind: type, edited: dict[str, object]) -> object:
    """An instance of an edited class, with the arguments that `old` was given. The others take the new defaults."""
    given = {
        name: getattr(old, name)
        for name, argument in inspect.signature(type(old)).parameters.items()
        if hasattr(old, name) and describe(getattr(old, name), name) != describe(argument.default, name)
    }
    try:
        if describe(type(old)(**given), "") == describe(old, ""):  # Or they were not the arguments.
            return kind(**given | edited)
    except TypeError:
        pass
    raise SettingError(
        f"{kind.__name__} has been edited, and its settings cannot be carried over. Run the playground's cell again."
    )
