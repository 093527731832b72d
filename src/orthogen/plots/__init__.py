"""Figures of a fitted model. Each function returns a matplotlib figure and touches no global state."""

from orthogen.plots.checks import calibration, overlap
from orthogen.plots.choices import comparison
from orthogen.plots.one_patient import patient
from orthogen.plots.population import cdfs, curves
from orthogen.plots.trial import effects, sensitivity, usual_care

__all__ = [
    "calibration",
    "cdfs",
    "comparison",
    "curves",
    "effects",
    "overlap",
    "patient",
    "sensitivity",
    "usual_care",
]
