"""Digests by which a saved model knows its training table again. They survive another machine's rounding."""

import hashlib
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from orthogen.data.cohort import Cohort
from orthogen.tables.encoding import Encoding
from orthogen.tables.records import Records
from orthogen.tables.timeline import Timeline

EXACT_HALVES = 2048  # whole numbers that 16 bits can hold
OF_GRIDS = "grids:"
"""Begins the fingerprint of a model that was first saved in format 1."""


def coarse_digest(arrays: Iterable[np.ndarray]) -> str:
    digest = hashlib.sha256()
    for values in arrays:
        digest.update(values.astype("<f2").tobytes())
    return digest.hexdigest()


def fingerprint(cohort: Cohort) -> str:
    parts = (cohort.covariates, cohort.past_outcomes, cohort.labels, cohort.treatments, cohort.status)
    stated = [] if cohort.clusters is None else [cohort.clusters % EXACT_HALVES]
    stated += [] if cohort.propensities is None else [cohort.propensities.nan_to_num(-1)]
    for dose, given in zip(
        [x for x in cohort.parts if x.is_dose], () if cohort.doses is None else cohort.doses.T, strict=True
    ):
        stated.append(((given - dose.centre) / dose.scale).nan_to_num(0))
    return coarse_digest([cohort.layout.lengths, cohort.layout.step, *(x.numpy() for x in (*parts, *stated))])


def grid_fingerprint(records: Records, encoding: Encoding) -> str:
    """Format 1 digested a row for every patient at every step, down to the signs of its padding."""
    timing = replace(encoding.timing, statics_arrive=True)
    cohort = encoding.encode(Timeline(records, encoding.roles, timing, timing.steps, every_step=True))
    parts = (cohort.covariates, cohort.past_outcomes, cohort.labels, cohort.treatments, cohort.at_risk)
    return OF_GRIDS + coarse_digest(part.numpy() for part in parts)
