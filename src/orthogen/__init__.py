"""Distributions of outcomes under treatment plans, learned from patient histories."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from orthogen import plots
    from orthogen.errors import InputError, OrthoGenError
    from orthogen.estimator import Estimator, load
    from orthogen.learning.settings import Settings
    from orthogen.tables.panel import Panel

__all__ = ["Estimator", "InputError", "OrthoGenError", "Panel", "Settings", "load", "plots"]

# Imported on first use, since torch takes seconds and `orthogen --help` should not.
_HOMES = {
    "Estimator": "estimator",
    "InputError": "errors",
    "OrthoGenError": "errors",
    "Panel": "tables.panel",
    "Settings": "learning.settings",
    "load": "estimator",
}


def __getattr__(name: str) -> Any:
    if name == "plots":
        return import_module("orthogen.plots")
    if name not in _HOMES:
        raise AttributeError(f"module 'orthogen' has no attribute '{name}'")
    return getattr(import_module(f"orthogen.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
