"""The tumour benchmark as Causal Transformer runs it: the mean volume after many plans, from every day."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from orthogen.benchmarks.base import Benchmark, Dataset, origin_for, stream
from orthogen.benchmarks.exams import PointExam
from orthogen.benchmarks.growth import KINDS, LARGEST, LEVELS, Tumours, filtered_rates, projected, simulate
from orthogen.benchmarks.recorded import Recorded
from orthogen.data.cohort import Cohort
from orthogen.data.scaling import Array
from orthogen.learning.method import Predictor
from orthogen.plans.plan import Plan
from orthogen.scales.outcomes import Outcome
from orthogen.validation import require_at_least

PUBLISHED_HORIZON = 6
QUANTILES = 16
PERCENT = 100 / LARGEST


@dataclass(frozen=True)
class MeanVolumes(PointExam):
    """In percent of the largest volume. The baseline is the Kalman filter.

    Attributes:
        test: The patients.
        rows: Each question's origin among theirs.
        levels: Its plan, (questions, tau).
        outcome: The way back from the networks' scale.
    """

    metric = "percent_rmse"
    asks_any_plan = True
    test: Cohort
    rows: np.ndarray
    levels: np.ndarray
    outcome: Outcome

    def answer(self, predictors: Sequence[Predictor]) -> Array:
        def volumes(draws: Tensor) -> Tensor:
            return torch.from_numpy(self.outcome.restore(draws.cpu().numpy()))

        means = predictors[0].means(self.test, self.rows, self.levels, QUANTILES, volumes)
        return PERCENT * means[:, 0].numpy()


def as_recorded(tumours: Tumours) -> Recorded:
    """Learners see the volume and the type."""
    kinds = np.eye(KINDS)[tumours.kind, None].repeat(tumours.volume.shape[1], 1)
    return Recorded(tumours.volume, kinds, tumours.level, LEVELS, tumours.end)


@dataclass
class Tumour(Dataset):
    """Every day of a test patient's course is an origin.

    Attributes:
        gamma: How strongly the recent diameter decides the treatment.
        days: Of a course.
        plans: For each origin, past a horizon of 1. They begin with the real treatment, and go on by lot.
    """

    train: int = 10_000
    gamma: float = 0.0
    days: int = 60
    plans: int = 10

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(0, self, "gamma")
        require_at_least(3, self, "days")
        require_at_least(1, self, "plans")

    def build(self, tau: int, seed: int) -> Benchmark:
        origin_for(tau, self.days - 1)
        fitted = self.train + self.validation
        seen = as_recorded(simulate(fitted, self.days, 0, self.gamma, False, stream(seed, "data")))
        outcome, history = seen.scales("volume", self.train)
        train, validation, _ = self.split(seen.cohort(outcome, history))
        tumours = simulate(self.test, self.days, tau, self.gamma, True, stream(seed, "test"))
        test = as_recorded(tumours).cohort(outcome, history)
        return Benchmark(
            train=train,
            validation=validation,
            test=test,
            plan=Plan("untreated", (0,) * tau),
            origin=0,
            draws=QUANTILES,
            named=(),
            horizon=max(tau, min(PUBLISHED_HORIZON, self.days - 1)),
            exam=self.exam(tumours, test, outcome, tau, seed),
        )

    def exam(self, tumours: Tumours, test: Cohort, outcome: Outcome, tau: int, seed: int) -> MeanVolumes:
        origins = test.origins(1).numpy().nonzero()[0]
        rows = origins.repeat(LEVELS if tau == 1 else self.plans)
        patient = test.layout.patient[rows]
        day = test.layout.step[rows]
        if tau == 1:
            levels = np.tile(np.arange(LEVELS), len(origins))[:, None]
        else:
            later = stream(seed, "plans").integers(LEVELS, size=(len(rows), tau - 1))
            levels = np.column_stack([tumours.level[patient, day], later])
        start = tumours.volume[patient, day], tumours.drug[patient, day], levels
        noise = tumours.noise[patient[:, None], day[:, None] + np.arange(tau)]
        truth = projected(*start, tumours.rates[patient], noise)
        estimates = filtered_rates(tumours, stream(seed, "filter"))[patient, day]
        reference = np.nan_to_num(projected(*start, estimates, 0 * noise))
        kept = ~np.isnan(truth)
        return MeanVolumes(
            truth=PERCENT * truth[kept],
            reference=PERCENT * reference[kept],
            patient=patient[kept],
            quantity="volume, in percent of the largest",
            test=test,
            rows=rows[kept],
            levels=levels[kept],
            outcome=outcome,
        )
