"""Checks of predicted distributions that need no oracle, on patients that no model has seen."""

from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import NormalDist

import numpy as np
import torch
from scipy.special import betainc
from torch import Tensor

from orthogen.data.cohort import Cohort
from orthogen.learning.windows import Windows
from orthogen.plans.ratios import effective_size

Sampler = Callable[[Cohort, Tensor, int, torch.Generator], Tensor]
"""Has the signature of `Predictor.sample`."""

DRAWS = (100, 1000)  # the least and the most
DRAWS_IN_ALL = 500_000
PIT_BINS = 10
LEVELS = (0.5, 0.8, 0.9, 0.95)
TAILS = (0.05, 0.01, 0.001)
LEAST_EFFECTIVE_PATIENTS = 20
TOLERANCE = 0.03  # a miss must exceed this, and also chance
TAIL_FACTOR = 1.5  # likewise
FALSE_ALARMS = 0.01  # in all
CHECKS = len(LEVELS) + 1 + 2 * len(TAILS)
STANDARD_ERRORS = NormalDist().inv_cdf(1 - FALSE_ALARMS / 2 / CHECKS)


@dataclass(frozen=True)
class Calibration:
    """Of one plan and outcome, weighted for following the plan.

    Attributes:
        effective: The effective number of patients.
        histogram: The share of PIT values in each tenth.
        coverage: Of the central intervals at `LEVELS`.
        coverage_se: Their standard errors, clustered by patient.
        mean_pit: 0.5 unless predictions lie too high or too low.
        verdict: `pass`, `fail`, or `too few` when the patients cannot tell.
        tails: The shares that lie below the predicted quantiles at `TAILS`, and then as far above.
    """

    effective: float
    histogram: list[float]
    coverage: list[float]
    coverage_se: list[float]
    mean_pit: float
    verdict: str
    tails: list[float] = field(default_factory=list)


def clustered_ratio(sums: Tensor, counts: Tensor, patient: Tensor) -> tuple[Tensor, Tensor]:
    """The total of each column of `sums`, (rows, k), over that of `counts`; and its standard error."""
    mean = sums.sum(0) / counts.sum()
    residuals = sums.new_zeros(int(patient.max()) + 1, sums.shape[1])
    residuals.index_add_(0, patient, sums - mean * counts[:, None])
    return mean, residuals.square().sum(0).sqrt() / counts.sum()


def clustered_mean(values: Tensor, weights: Tensor, patient: Tensor) -> tuple[Tensor, Tensor]:
    """The weighted mean of each column of `values`, (rows, k), and its standard error."""
    return clustered_ratio(values * weights[:, None], weights, patient)


def effective_followers(windows: Windows, rows: Tensor) -> float:
    """Of those whose windows start in a mask."""
    return float(effective_size(windows.cohort.by_patient(windows.final_ratios.double() * rows)))


def calibration(windows: Windows, sampler: Sampler, seed: int) -> list[Calibration]:
    """One per outcome. The PIT is the outcome's rank among the draws, with ties broken at random."""
    cohort = windows.cohort
    ratios = windows.final_ratios.double() * windows.described
    effective = effective_followers(windows, windows.described)
    if effective < LEAST_EFFECTIVE_PATIENTS:
        return [Calibration(effective, [], [], [], 0.5, "too few")] * cohort.outcomes
    rows = ratios > 0
    generator = torch.Generator().manual_seed(seed)
    count = int(np.clip(DRAWS_IN_ALL // int(rows.sum()), *DRAWS))
    draws = sampler(cohort, rows, count, generator)
    y = cohort.labels[windows.last_rows[rows]][:, None]
    ties = torch.rand(len(y), cohort.outcomes, generator=generator) * ((draws == y).sum(1) + 1)
    pits = ((draws < y).sum(1) + ties).double() / (count + 1)
    return [judge_pit(pit, ratios[rows], cohort.unit[rows], effective) for pit in pits.T]


def misses(share: Tensor, se: Tensor, nominal: Tensor, size: Tensor, chance: float) -> Tensor:
    """Whether shares differ from the `nominal` ones beyond chance, by a binomial test that suits rare ones.

    Its sample `size` is an effective one, and is lessened where the standard error says so.
    """
    size = torch.minimum(size, (share * (1 - share) / se.square()).nan_to_num(torch.inf))
    hits, others, expected = (x.numpy() for x in (share * size, (1 - share) * size, nominal.double()))
    as_many = betainc(hits + 1e-12, others + 1, expected)
    as_few = 1 - betainc(hits + 1, others + 1e-12, expected)
    return torch.from_numpy(np.minimum(as_many, as_few) < chance / 2)


def judge_pit(pit: Tensor, weights: Tensor, patient: Tensor, effective: float) -> Calibration:
    inside = (pit[:, None] - 0.5).abs() <= torch.tensor(LEVELS) / 2
    mean, se = clustered_mean(torch.cat([inside, pit[:, None]], 1), weights, patient)
    nominal = torch.tensor([*LEVELS, 0.5])
    # A sample with no misses has a standard error of 0, so chance is judged under the nominal level too.
    variance = torch.cat([nominal[:-1] * (1 - nominal[:-1]), torch.tensor([1 / 12])])
    chance = STANDARD_ERRORS * se.maximum((variance / effective_size(weights)).sqrt())
    failed = ((mean - nominal).abs() > chance.clamp(min=TOLERANCE)).any()
    due = torch.tensor(TAILS * 2)
    beyond = torch.stack([pit, 1 - pit], 1).repeat_interleave(len(TAILS), 1) < due
    tails, tail_se = clustered_mean(beyond.double(), weights, patient)
    far = (tails > TAIL_FACTOR * due) | (tails < due / TAIL_FACTOR)
    failed |= (far & misses(tails, tail_se, due, effective_size(weights), FALSE_ALARMS / CHECKS)).any()
    shares = torch.bincount((pit * PIT_BINS).long().clamp(max=PIT_BINS - 1), weights, PIT_BINS)
    return Calibration(
        effective=effective,
        histogram=(shares / shares.sum()).tolist(),
        coverage=mean[:-1].tolist(),
        coverage_se=se[:-1].tolist(),
        mean_pit=float(mean[-1]),
        verdict="fail" if failed else "pass",
        tails=tails.tolist(),
    )
