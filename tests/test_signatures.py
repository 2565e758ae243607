"""Jupyter's help shows no signature if an annotation names something that is imported only for the type checker."""

import importlib
import inspect

import pytest

PACKAGES = ["", ".analysis", ".checkpoint", ".course", ".data", ".network", ".release", ".strategies", ".viz"]


def is_public(name):
    return name == "__init__" or not name.startswith("_")


def callables(package):
    for name in package.__all__:
        value = getattr(package, name)
        members = inspect.getmembers_static(value) if inspect.isclass(value) else []
        for member in [value, *(getattr(m, "__func__", m) for name, m in members if is_public(name))]:
            if inspect.isfunction(member) and member.__module__.startswith("fedkit"):
                yield member


@pytest.mark.parametrize("package", PACKAGES)
def test_every_public_signature_can_be_shown(package):
    functions = list(callables(importlib.import_module(f"fedkit{package}")))
    assert functions
    for function in functions:
        inspect.signature(function)
