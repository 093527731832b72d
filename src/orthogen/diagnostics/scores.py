"""Doubly robust scores that compare learners, on patients that no model has seen."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from orthogen.data.cohort import Cohort
from orthogen.data.marks import Marked, ends_described
from orthogen.diagnostics.calibration import Sampler, clustered_ratio
from orthogen.learning.score import LINEAR_ROWS
from orthogen.learning.spread import mean_gap
from orthogen.learning.windows import Windows
from orthogen.nn.linear import Examples, FixedLinear
from orthogen.plans.plan import Plan
from orthogen.scales.outcomes import Outcome

DRAWS = (16, 100)  # the least and the most
DRAWS_IN_ALL = 100_000
NUISANCE_DRAWS = 8
BASELINE = "linear"
CONSTANT = "constant"


@dataclass(frozen=True)
class Score:
    """A CRPS or a Brier score, its standard error, and that of its difference from the first model's."""

    crps: float
    se: float
    difference_se: float


def compared(scores: Mapping[str, Tensor], counts: Tensor, patient: Tensor) -> dict[str, Score]:
    """From each model's sum at each origin, which counts so much."""
    values = torch.stack(list(scores.values()), -1)
    mean, se = clustered_ratio(values, counts, patient)
    _, paired = clustered_ratio(values - values[:, :1], counts, patient)
    figures = zip(scores, mean.tolist(), se.tolist(), paired.tolist(), strict=True)
    return {name: Score(*numbers) for name, *numbers in figures}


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

    With a user's `outcomes`, draws get their ties back first. With events it is that of survivors.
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
    y = windows.outcomes(terms, NUISANCE_DRAWS, torch.Generator().manual_seed(seed), "even")
    weight = terms.weight
    if windows.cohort.events:
        marked = Marked.of(y, windows.cohort.events)
        y = marked.y
        weight = weight * marked.described[:, 0, 0]
    y = by_outcome(y)
    counts = weight.new_zeros(int(origins.sum())).index_add_(0, origin_of_term, weight)
    count = min(max(DRAWS_IN_ALL // len(counts), DRAWS[0]), DRAWS[1])
    scores = {}
    for name, sampler in samplers.items():
        draws = sampler(windows.cohort, origins, count, torch.Generator().manual_seed(seed + 1))
        draws = by_outcome(draws).sort(-1).values.contiguous()
        score = -mean_gap(draws) / 2 * counts[:, None]
        distances = expected_distance(draws[origin_of_term], y)
        scores[name] = score.index_add_(0, origin_of_term, weight[:, None] * distances)
    patient = windows.cohort.unit[origins]
    return [
        compared({name: x[:, j] for name, x in scores.items()}, counts, patient) for j in range(y.shape[1])
    ]


def measured_followers(plan: Plan, cohort: Cohort) -> tuple[np.ndarray, np.ndarray]:
    """The origins from which the plan is followed to measured outcomes, and the rows that have those."""
    origins = np.flatnonzero(plan.completed(cohort).numpy())
    origins = origins[ends_described(cohort, origins, plan.tau).numpy()]
    return origins, cohort.reached(origins, plan.tau)


def linear_sampler(plan: Plan, train: Cohort, validation: Cohort) -> Sampler:
    """Ridge regression with constant variance, on the plan's followers from all origins."""

    def examples(cohort: Cohort) -> Examples:
        origins, last = (rows[:LINEAR_ROWS] for rows in measured_followers(plan, cohort))
        return Examples(cohort.histories.summary[origins], cohort.labels[last, None], torch.ones(len(last)))

    linear = FixedLinear(train.shape.summary, train.outcomes)
    sd = linear.fit_ridge(examples(train), examples(validation)).diag().sqrt().float()

    def sample(cohort: Cohort, rows: Tensor, draws: int, generator: torch.Generator) -> Tensor:
        mean = linear(cohort.histories.summary[rows])[:, None]
        noise = torch.randn(len(mean), draws, len(sd), generator=generator)
        return (torch.special.ndtr(noise) < mean).float() if train.binary else mean + sd * noise

    return sample


def doubly_robust_brier(windows: Windows, risks: Mapping[str, Tensor]) -> list[dict[str, Score]]:
    """Per event, of models' risks at the origins, (R, events), and of one risk for everyone."""
    cohort = windows.cohort
    terms = windows.doubly_robust_terms()
    final = Marked.of(windows.outcomes(terms, 2, torch.Generator().manual_seed(0))[:, 0], cohort.events).final
    shares = torch.zeros(cohort.rows, cohort.events, dtype=torch.float64)
    shares = shares.index_add_(0, terms.row, terms.weight[:, None] * final[:, 1:])[windows.origins]
    models = {**risks, CONSTANT: shares.mean(0).clamp(0, 1)}
    scores = {name: shares * (1 - 2 * risk) + risk.square() for name, risk in models.items()}
    ones = torch.ones(len(shares), dtype=torch.float64)
    patient = cohort.unit[windows.origins]
    return [
        compared({name: x[:, k] for name, x in scores.items()}, ones, patient) for k in range(cohort.events)
    ]
