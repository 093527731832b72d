"""Distributions of outcomes under treatment plans, learned from patient histories.

The examples in all docstrings go on from this one, in which a drug raises the blood pressure `y`:

    >>> import numpy as np
    >>> import orthogen as og
    >>> from orthogen.app.clinics import Clinic
    >>> clinic = Clinic(confounding=0.5, steps=5)
    >>> table = clinic.table(1500, np.random.default_rng(100))
    >>> new = clinic.table(3, np.random.default_rng(101)).query("hour <= 2")
    >>> list(table.columns)
    ['patient', 'hour', 'frail', 'severity', 'drug', 'y']
    >>> panel = og.Panel(
    ...     table,
    ...     id="patient",
    ...     time="hour",
    ...     treatment="drug",
    ...     outcome="y",
    ...     covariates=["severity"],
    ...     static=["frail"],
    ...     after_treatment=[],
    ... )
    >>> model = og.Estimator({"on": [1, 1], "off": [0, 0]}, thresholds=[60]).fit(panel)
    >>> prediction = model.predict(new, "on")

In a second study, patients can die:

    >>> from orthogen.app.wards import WARD_ROLES, Ward
    >>> stays = Ward(steps=4).table(800, np.random.default_rng(100))
    >>> deaths = og.Panel(stays, **WARD_ROLES, event="died")
    >>> mortality = og.Estimator({"on": [1, 1], "off": [0, 0]}, compare=False).fit(deaths)
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from orthogen import plots
    from orthogen.errors import InputError, OrthoGenError
    from orthogen.estimator import Estimator, load
    from orthogen.learning.settings import Settings
    from orthogen.tables.panel import Panel
    from orthogen.tables.resampling.front import resample

__all__ = ["Estimator", "InputError", "OrthoGenError", "Panel", "Settings", "load", "plots", "resample"]

# Imported on first use, since torch takes seconds and `orthogen --help` should not.
_HOMES = {
    "Estimator": "estimator",
    "InputError": "errors",
    "OrthoGenError": "errors",
    "Panel": "tables.panel",
    "Settings": "learning.settings",
    "load": "estimator",
    "resample": "tables.resampling.front",
}


def __getattr__(name: str) -> Any:
    if name == "plots":
        return import_module("orthogen.plots")
    if name not in _HOMES:
        raise AttributeError(f"module 'orthogen' has no attribute '{name}'")
    return getattr(import_module(f"orthogen.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
