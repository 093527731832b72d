"""Digests by which a saved model knows its training table again. They survive another machine's rounding."""

import hashlib
from collections.abc import Iterable

import numpy as np

from orthogen.data.cohort import UNKNOWN, Cohort
from orthogen.tables.encoding import Encoding
from orthogen.tables.timeline import Timeline

OF_GRIDS = "grids:"
"""Begins the fingerprint of a model that was first saved in format 1."""


def coarse_digest(arrays: Iterable[np.ndarray]) -> str:
    digest = hashlib.sha256()
    for values in arrays:
        digest.update(values.astype("<f2").tobytes())
    return digest.hexdigest()


def fingerprint(cohort: Cohort) -> str:
    parts = (cohort.covariates, cohort.past_outcomes, cohort.labels, cohort.treatments, cohort.status)
    return coarse_digest([cohort.layout.lengths, cohort.layout.step, *(part.numpy() for part in parts)])


def grid_fingerprint(cohort: Cohort, timeline: Timeline, encoding: Encoding) -> str:
    """Format 1 digested grids of patients by steps, and spread out tied labels on them."""

    def grid(values: np.ndarray, blank: float = 0) -> np.ndarray:
        return cohort.layout.grid(values, cohort.steps, blank)

    grids = [
        grid(cohort.covariates.numpy()),
        grid(cohort.past_outcomes.numpy()),
        encoding.encode_labels(grid(timeline.labels(), np.nan)),
        grid(cohort.treatments.numpy(), UNKNOWN),
        grid(cohort.at_risk.numpy()),
    ]
    return OF_GRIDS + coarse_digest(grids)
