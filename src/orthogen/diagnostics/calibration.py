"""Checks of predicted distributions that need no oracle, on patients that no model has seen."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist

import torch
from torch import Tensor

from orthogen.data.cohort import Cohort
from orthogen.learning.score import LINEAR_ROWS
from orthogen.learning.spread import mean_gap
from orthogen.learning.windows import Windows
from orthogen.nn.linear import Examples, FixedLinear
from orthogen.plans.plan import Plan
from orthogen.plans.ratios import effective_size
from orthogen.tables.outcomes import Outcome

Sampler = Callable[[Cohort, Tensor, int, torch.Generator], Tensor]
"""Has the signature of `Predictor.sample`."""

DRAWS = 100
NUISANCE_DRAWS = 16
PIT_BINS = 10
LEVELS = (0.5, 0.8, 0.9, 0.95)
LEAST_EFFECTIVE_PATIENTS = 20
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
    cohort = windows.cohort
    ratios = windows.uncapped_ratios[:, -1].double()
    effective = float(effective_size(cohort.by_patient(ratios)))
    if effective < LEAST_EFFECTIVE_PATIENTS:
        return [Calibration(effective, [], [], [], 0.5, "too few")] * cohort.outcomes
    rows = ratios > 0
    generator = torch.Generator().manual_seed(seed)
    draws = sampler(cohort, rows, DRAWS, generator)
    y = cohort.ahead(cohort.labels, windows.plan.tau)[rows][:, None]
    ties = torch.rand(len(y), cohort.outcomes, generator=generator) * ((draws == y).sum(1) + 1)
    pits = ((draws < y).sum(1) + ties).double() / (DRAWS + 1)
    return [judge_pit(pit, ratios[rows], cohort.patient[rows], effective) for pit in pits.T]


def judge_pit(pit: Tensor, weights: Tensor, patient: Tensor, effective: float) -> Calibration:
    inside = (pit[:, None] - 0.5).abs() <= torch.tensor(LEVELS) / 2
    mean, se = clustered_mean(torch.cat([inside, pit[:, None]], 1), weights, patient)
    nominal = torch.tensor([*LEVELS, 0.5])
    # A sample with no misses has a standard error of 0, so chance is judged under the nominal level too.
    variance = torch.cat([nominal[:-1] * (1 - nominal[:-1]), torch.tensor([1 / 12])])
    chance = STANDARD_ERRORS * se.maximum((variance / effective_size(weights)).sqrt())
    failed = ((mean - nominal).abs() > chance.clamp(min=TOLERANCE)).any()
    shares = torch.bincount((pit * PIT_BINS).long().clamp(max=PIT_BINS - 1), weights, PIT_BINS)
    return Calibration(
        effective=effective,
        histogram=(shares / shares.sum()).tolist(),
        coverage=mean[:-1].tolist(),
        coverage_se=se[:-1].tolist(),
        mean_pit=float(mean[-1]),
        verdict="fail" if failed else "pass",
    )


def expected_distance(draws: Tensor, y: Tensor) -> Tensor:
    """The mean of |draw - y| over sorted draws (..., M) and outcomes (..., m), without forming M x m."""
    below = torch.searchsorted(draws, y.contiguous())
    sums = torch.nn.functional.pad(draws.cumsum(-1), (1, 0))
    total = y * (2 * below - draws.shape[-1]) + sums[..., -1:] - 2 * sums.gather(-1, below)
    return total.mean(-1) / draws.shape[-1]


def doubly_robust_crps(
    windows: Windows, samplers: Mapping[str, Sampler], seed: int, outcomes: Sequence[Outcome] = ()
) -> list[dict[str, Score]]:
    """Eq. 71 with the CRPS as its score, per outcome. All models meet the same nuisance draws.

    With a user's `outcomes`, draws get their ties back first.
    """

    def by_outcome(draws: Tensor) -> Tensor:
        """From (rows, draws, D) to (rows, D, draws)."""
        if not outcomes:
            return draws.mT.double()
        columns = [y.standardised_draws(draws[..., j].numpy()) for j, y in enumerate(outcomes)]
        return torch.stack([torch.as_tensor(column) for column in columns], 1)

    origins = windows.origins
    terms = windows.doubly_robust_terms()
    origin_of_term = origins.cumsum(0)[terms.row] - 1
    y = by_outcome(windows.outcomes(terms, NUISANCE_DRAWS, torch.Generator().manual_seed(seed)))
    scores = []
    for sampler in samplers.values():
        draws = sampler(windows.cohort, origins, DRAWS, torch.Generator().manual_seed(seed + 1))
        draws = by_outcome(draws).sort(-1).values.contiguous()
        score = -mean_gap(draws) / 2
        distances = expected_distance(draws[origin_of_term], y)
        scores.append(score.index_add_(0, origin_of_term, terms.weight[:, None] * distances))
    patient = windows.cohort.patient[origins]
    results = []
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
        rows = plan.completed(cohort)
        y = cohort.ahead(cohort.labels, plan.tau)[rows][:LINEAR_ROWS, None]
        return Examples(cohort.histories.summary[rows][:LINEAR_ROWS], y, torch.ones(len(y)))

    linear = FixedLinear(train.shape.summary, train.outcomes)
    sd = linear.fit_ridge(examples(train), examples(validation)).diag().sqrt().float()

    def sample(cohort: Cohort, rows: Tensor, draws: int, generator: torch.Generator) -> Tensor:
        mean = linear(cohort.histories.summary[rows])[:, None]
        noise = torch.randn(len(mean), draws, len(sd), generator=generator)
        return (torch.special.ndtr(noise) < mean).float() if train.binary else mean + sd * noise

    return sample
