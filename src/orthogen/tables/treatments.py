"""Reads a study's treatments: their levels, and the bands of a dose."""

import math
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy.special import ndtr

from orthogen.data.limits import MAX_JOINT_LEVELS, MIN_DISCLOSED
from orthogen.data.scaling import Array
from orthogen.data.treatments import Treatment
from orthogen.errors import InputError
from orthogen.scales.disclosure import roundest, shared_values
from orthogen.scales.features import common_levels, recode
from orthogen.tables.records import Records
from orthogen.tables.roles import Roles

RARE = "(rare levels)"
MOST_BANDS = 10
LEAST_BANDS = 4
OUTER_EDGE = 2.0  # SDs of a normal dose
SLACK = 0.05  # of an SD, within which an edge is a round number


def treatment_levels(records: Records, treatment: str) -> list[str]:
    codes = records.readings(treatment)
    levels = common_levels(codes, records.labels[treatment])
    if len(levels) < 2:
        found = f"the one level '{levels[0]}'" if levels else "no level"
        raise InputError(
            f"Treatment '{treatment}' has {found} that {MIN_DISCLOSED} patients share; it needs two."
        )
    return [*levels, RARE] if len(pd.unique(codes.values)) > len(levels) else levels


def dose_in_bands(records: Records, name: str, bands: int) -> Treatment:
    """The bands of a normal dose are equally wide. No edge is one patient's value."""
    doses = shared_values(records.readings(name))
    if len(np.unique(doses)) < LEAST_BANDS:
        raise InputError(f"The dose '{name}' has too few values that patients share. Leave it out of doses.")
    slack = SLACK * float(doses.std())
    inner = np.quantile(doses, ndtr(np.linspace(-OUTER_EDGE, OUTER_EDGE, bands - 1)), method="lower")
    low = -roundest(-doses.min(), -doses.min() + slack)
    high = roundest(doses.max(), doses.max() + slack)
    cuts = sorted(
        {roundest(dose, dose + slack) for dose in inner if dose + slack < high} or {(low + high) / 2}
    )
    edges = [low + 0.0, *cuts, high]
    names = [f"{start:g} to {stop:g}" for start, stop in pairwise(edges)]
    names[0] = f"up to {cuts[0]:g}"
    names[-1] = f"over {cuts[-1]:g}"
    return Treatment(name, names, edges, float(doses.mean()), float(doses.std()))


def fit_treatments(records: Records, roles: Roles) -> list[Treatment]:
    found = {name: Treatment(name, treatment_levels(records, name)) for name in roles.treatments_with_levels}
    doses = [name for name in roles.treatments if name not in found]
    combinations = math.prod(len(treatment.levels) for treatment in found.values())
    if combinations * LEAST_BANDS ** len(doses) > MAX_JOINT_LEVELS:
        raise InputError(
            f"The treatments have over {MAX_JOINT_LEVELS} combinations, with {LEAST_BANDS} for each dose. "
            "Merge some levels, or make a treatment that no plan changes a covariate."
        )
    for name in doses:
        bands = int((MAX_JOINT_LEVELS / combinations) ** (1 / len(doses)) + 1e-9)
        found[name] = dose_in_bands(records, name, min(bands, MOST_BANDS))
    return [found[name] for name in roles.treatments]


def codes_of(treatment: Treatment, values: Array, records: Records) -> Array:
    """The table's own codes, or its doses, as the model's codes."""
    if treatment.is_dose:
        return treatment.band(values)
    unnamed = treatment.levels.index(RARE) if RARE in treatment.levels else np.nan
    return recode(values, records.labels[treatment.name], treatment.levels, unnamed)
