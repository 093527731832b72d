"""A cohort of ICU stays by the hour, whichever database it comes from."""

from dataclasses import dataclass, fields

import numpy as np

from orthogen.data.scaling import Array

HOURS = 20


@dataclass(frozen=True)
class Stays:
    """The first 20 hours of N stays, in clinical units and with NaN where nothing was measured.

    Attributes:
        covariates: (N, 20, 11).
        pressure: Diastolic blood pressure, (N, 20).
        ventilated: 0 or 1, (N, 20).
        age: (N,).
        male: 0 or 1, (N,).
    """

    covariates: Array
    pressure: Array
    ventilated: Array
    age: Array
    male: Array

    def select(self, stays: np.ndarray) -> "Stays":
        return Stays(*(getattr(self, part.name)[stays] for part in fields(self)))
