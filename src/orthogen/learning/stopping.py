"""The patients on whom shared networks are validated."""

import torch

from orthogen.data.cohort import Cohort
from orthogen.learning.problem import Problem

LEAST_VALIDATION_ROWS = 4000
VALIDATION_SHARE = 0.12  # of the training rows


def resized(cohort: Cohort, least: int, most: int) -> Cohort:
    """With patients left out or repeated, to have about so many rows. Each copy draws other plans."""
    if cohort.rows > most:
        return cohort.select(slice(max(1, len(cohort) * most // cohort.rows)))
    copies = least // max(cohort.rows, 1)
    return cohort.select(torch.arange(len(cohort)).repeat_interleave(copies)) if copies > 1 else cohort


def stopping_patients(problem: Problem) -> Cohort:
    """Enough to choose an epoch, and not so many that validation costs as much as training."""
    most = max(LEAST_VALIDATION_ROWS, round(VALIDATION_SHARE * problem.train.rows))
    return resized(problem.validation, LEAST_VALIDATION_ROWS // 2, most)
