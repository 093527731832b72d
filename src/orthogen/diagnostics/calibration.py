"""Checks of predicted distributions that need no oracle, on patients that no model has seen."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from statistics import NormalDist

import torch
from torch import Tensor

from orthogen.benchmarks.metrics import mean_gap
from orthogen.data.cohort import ahead
from orthogen.data.histories import Histories
from orthogen.learning.generators import LINEAR_ROWS
from orthogen.learning.problem import Cohort
from orthogen.learning.windows import LEAST_EFFECTIVE_PATIENTS, Windows, effective_size
from orthogen.nn.linear import Examples, FixedLinear
from orthogen.plans.plan import Plan

Sampler = Callable[[Histories, Tensor, int, torch.Generator], Tensor]
"""Has the signature of `Predictor.sample`."""

DRAWS, NUISANCE_DRAWS, PIT_BINS = 100, 16, 10
LEVELS = (0.5, 0.8, 0.9, 0.95)
TOLERANCE = 0.03  # a miss must exceed this, and also chance
STANDARD_ERRORS = NormalDist().inv_cdf(1 - 0.01 / 2 / (len(LEVELS) + 1))  # 1% false alarms in all
BASELINE = "linear"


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
    """

    effective: float
    histogram: list[float]
    coverage: list[float]
    coverage_se: list[float]
    mean_pit: float
    verdict: str


@dataclass(frozen=True)
class Score:
    """A doubly robust CRPS, its standard error, and that of its difference from the first model's."""

    crps: float
    se: float
    difference_se: float


def clustered_mean(values: Tensor, weights: Tensor, patient: Tensor) -> tuple[Tensor, Tensor]:
    """The weighted mean of each column of `values`, (rows, k), and its standard error."""
    mean = weights @ values / weights.sum()
    residuals = values.new_zeros(int(patient.max()) + 1, values.shape[1])
    residuals.index_add_(0, patient, (values - mean) * weights[:, None])
    return mean, residuals.square().sum(0).sqrt() / weights.sum()


def calibration(windows: Windows, sampler: Sampler, seed: int) -> list[Calibration]:
    """One per outcome. The PIT is the outcome's rank among the draws, with ties broken at random."""
    data, ratios = windows.cohort.data, windows.ratios[..., -1].double()
    rows, generator = ratios > 0, torch.Generator().manual_seed(seed)
    effective = float(effective_size(ratios.sum(1)))
    if effective < LEAST_EFFECTIVE_PATIENTS:
        return [Calibration(effective, [], [], [], 0.5, "too few")] * data.outcomes
    draws = sampler(windows.cohort.histories, rows, DRAWS, generator)
    y = ahead(data.labels, windows.plan.tau)[rows][:, None]
    ties = torch.rand(len(y), data.outcomes, generator=generator) * ((draws == y).sum(1) + 1)
    pits, results = ((draws < y).sum(1) + ties).double() / (DRAWS + 1), []
    for pit in pits.T:
        inside = (pit[:, None] - 0.5).abs() <= torch.tensor(LEVELS) / 2
        mean, se = clustered_mean(torch.cat([inside, pit[:, None]], 1), ratios[rows], rows.nonzero()[:, 0])
        nominal = torch.tensor([*LEVELS, 0.5])
        # A sample with no misses has a standard error of 0, so chance is judged under the nominal level too.
        variance = torch.cat([nominal[:-1] * (1 - nominal[:-1]), torch.tensor([1 / 12])])
        chance = STANDARD_ERRORS * se.maximum((variance / effective_size(ratios[rows])).sqrt())
        failed = ((mean - nominal).abs() > chance.clamp(min=TOLERANCE)).any()
        shares = torch.bincount((pit * PIT_BINS).long().clamp(max=PIT_BINS - 1), ratios[rows], PIT_BINS)
        summary = (shares / shares.sum()).tolist(), mean[:-1].tolist(), se[:-1].tolist(), float(mean[-1])
        results.append(Calibration(effective, *summary, "fail" if failed else "pass"))
    return results


def expected_distance(draws: Tensor, y: Tensor) -> Tensor:
    """The mean of |draw - y| over sorted draws (..., M) and outcomes (..., m), without forming M x m."""
    below = torch.searchsorted(draws, y.contiguous())
    sums = torch.nn.functional.pad(draws.cumsum(-1), (1, 0))
    total = y * (2 * below - draws.shape[-1]) + sums[..., -1:] - 2 * sums.gather(-1, below)
    return total.mean(-1) / draws.shape[-1]


def doubly_robust_crps(
    windows: Windows, samplers: Mapping[str, Sampler], seed: int
) -> list[dict[str, Score]]:
    """Eq. 71 with the CRPS as its score, per outcome. All models meet the same nuisance draws."""
    origins, scores = windows.origins, []

    def restored(draws: Tensor) -> Tensor:
        return torch.stack([windows.restored(draws, j) for j in range(draws.shape[-1])], -1)

    generator = torch.Generator().manual_seed(seed)
    terms = [(rows, weight, restored(y)) for rows, weight, y in windows.terms(NUISANCE_DRAWS, generator)]
    for sampler in samplers.values():
        draws = sampler(windows.cohort.histories, origins, DRAWS, torch.Generator().manual_seed(seed + 1))
        draws = restored(draws).mT.sort(-1).values.contiguous()
        score = -torch.as_tensor(mean_gap(draws.numpy())) / 2
        for rows, weight, y in terms:
            score[rows[origins]] += weight[:, None] * expected_distance(draws[rows[origins]], y.mT)
        scores.append(score)
    results, patient = [], origins.nonzero()[:, 0]
    for values in torch.stack(scores, -1).unbind(1):
        equal = torch.ones(len(values), dtype=torch.float64)
        mean, se = clustered_mean(values, equal, patient)
        _, paired = clustered_mean(values - values[:, :1], equal, patient)
        figures = zip(samplers, mean.tolist(), se.tolist(), paired.tolist(), strict=True)
        results.append({name: Score(*numbers) for name, *numbers in figures})
    return results


def linear_sampler(plan: Plan, train: Cohort, validation: Cohort) -> Sampler:
    """Ridge regression with constant variance, on the plan's followers from all origins."""

    def examples(cohort: Cohort) -> Examples:
        rows = plan.followed(cohort.data)[..., -1]
        y = ahead(cohort.data.labels, plan.tau)[rows][:LINEAR_ROWS, None]
        return Examples(cohort.histories.summary[rows][:LINEAR_ROWS], y, torch.ones(len(y)))

    linear = FixedLinear(train.histories.summary.shape[2], train.data.outcomes)
    sd = linear.fit_ridge(examples(train), examples(validation)).diag().sqrt().float()

    def sample(histories: Histories, mask: Tensor, draws: int, generator: torch.Generator) -> Tensor:
        mean = linear(histories.summary[mask])[:, None]
        noise = torch.randn(len(mean), draws, len(sd), generator=generator)
        return (torch.special.ndtr(noise) < mean).float() if train.data.binary else mean + sd * noise

    return sample
