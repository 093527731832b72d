"""Checks predicted risks of events against what happened, on patients that no model has seen."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from orthogen.diagnostics.calibration import (
    FALSE_ALARMS,
    LEAST_EFFECTIVE_PATIENTS,
    clustered_mean,
    effective_followers,
    misses,
)
from orthogen.learning.windows import Windows
from orthogen.plans.ratios import effective_size

MOST_GROUPS = 5
LEAST_IN_GROUP = 10  # effective patients
TOLERANCE = 0.02  # a miss must exceed this or a quarter of the risk, and also chance
RELATIVE_TOLERANCE = 0.25


@dataclass(frozen=True)
class RiskCalibration:
    """Of one plan and event, weighted for following the plan. Lists are by group, lowest risk first.

    Attributes:
        effective: The effective number of patients.
        verdict: `pass`, `fail`, or `too few` when the patients cannot tell.
        brier: The mean squared difference of the risk from what happened; None with too few.
        brier_se: Its standard error, clustered by patient.
        constant_brier: That score if everyone were given the observed risk.
        predicted: Each group's mean risk.
        observed: The share of it who had the event.
        observed_se: Their standard errors.
    """

    effective: float
    verdict: str
    brier: float | None = None
    brier_se: float | None = None
    constant_brier: float | None = None
    predicted: list[float] = field(default_factory=list)
    observed: list[float] = field(default_factory=list)
    observed_se: list[float] = field(default_factory=list)


def risk_calibration(windows: Windows, risks: Tensor) -> list[RiskCalibration]:
    """One per event, of the `risks` at the followers' origins, (R, events)."""
    cohort = windows.cohort
    ratios = windows.final_ratios.double()
    effective = effective_followers(windows, windows.origins)
    if effective < LEAST_EFFECTIVE_PATIENTS:
        return [RiskCalibration(effective, "too few")] * cohort.events
    rows = ratios > 0
    status = cohort.status[windows.last_rows[rows]]
    return [
        judge_risks(risk.double(), (status == kind).double(), ratios[rows], cohort.unit[rows], effective)
        for kind, risk in enumerate(risks.T, 1)
    ]


def judge_risks(
    risk: Tensor, happened: Tensor, weights: Tensor, patient: Tensor, effective: float
) -> RiskCalibration:
    count = min(int(effective // LEAST_IN_GROUP), MOST_GROUPS)
    groups = [*risk.argsort().tensor_split(count), torch.arange(len(risk))]
    pairs = torch.stack([risk, happened], 1)
    means, errors = map(
        torch.stack, zip(*(clustered_mean(pairs[g], weights[g], patient[g]) for g in groups), strict=True)
    )
    predicted, observed = means.T
    sizes = torch.stack([effective_size(weights[group]) for group in groups])
    far = (observed - predicted).abs() > (RELATIVE_TOLERANCE * predicted).clamp(max=TOLERANCE)
    failed = far & misses(observed.clamp(0, 1), errors[:, 1], predicted, sizes, FALSE_ALARMS / len(groups))
    brier, se = clustered_mean((risk - happened).square()[:, None], weights, patient)
    return RiskCalibration(
        effective=effective,
        verdict="fail" if failed.any() else "pass",
        brier=float(brier),
        brier_se=float(se),
        constant_brier=float(observed[-1] * (1 - observed[-1])),
        predicted=predicted[:-1].tolist(),
        observed=observed[:-1].tolist(),
        observed_se=errors[:-1, 1].tolist(),
    )
