"""Scores samples on a benchmark's test patients. Nothing here reaches training."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import torch
from matplotlib.figure import Figure

from orthogen.benchmarks.base import Benchmark, stream
from orthogen.benchmarks.baseline import followers, linear_gaussian, outcomes_after
from orthogen.benchmarks.exams import Exam, worst_share
from orthogen.benchmarks.metrics import crps, gaussian_crps, wasserstein
from orthogen.benchmarks.plots import plot_samples
from orthogen.data.scaling import Array
from orthogen.errors import InputError
from orthogen.learning.method import Predictor
from orthogen.training.seeds import derive_seed


class Scorer(Exam):
    """Every learner meets the same patients, the same oracle draws and the same noise, on any device."""

    def __init__(self, benchmark: Benchmark, seed: int, device: torch.device | str = "cpu") -> None:
        self.device = device
        self.benchmark = benchmark
        self.seed = seed
        self.metric = "w2_squared" if benchmark.oracle else "crps"
        self.patients = benchmark.test
        if benchmark.oracle is None:
            self.patients = followers(benchmark.test, benchmark.plan, benchmark.origin)
            if not len(self.patients):
                raise InputError("No test patient follows the plan. Use more, or a shorter plan.")
        self.rows = self.patients.at(benchmark.origin)
        if self.rows.sum() < len(self.patients):
            raise InputError(f"Every test patient must be at risk at the origin, step {benchmark.origin}.")

    @cached_property
    def truth(self) -> Array:
        """Oracle draws, or the one observed outcome, (patients, draws or 1, D)."""
        benchmark = self.benchmark
        if benchmark.oracle:
            return benchmark.oracle(benchmark.draws, stream(self.seed, "oracle"))
        return outcomes_after(self.patients, benchmark.plan, benchmark.origin)[:, None]

    @property
    def patients_scored(self) -> int:
        return len(self.patients)

    def answer(self, predictors: Sequence[Predictor]) -> Array:
        return self.sample(predictors[0])

    def plot(self, answers: Mapping[str, Array]) -> Figure:
        return plot_samples(answers, self.truth)

    def sample(self, predictor: Predictor) -> Array:
        generator = torch.Generator().manual_seed(derive_seed(self.seed, "evaluation"))
        return predictor.sample(self.patients, self.rows, self.benchmark.draws, generator).double().numpy()

    def patient_scores(self, samples: Array) -> Array:
        drawn = torch.as_tensor(samples).to(self.device)
        if self.benchmark.oracle:
            return wasserstein(drawn, self.truth)
        return np.mean([crps(drawn[..., j], self.truth[:, 0, j]) for j in range(drawn.shape[2])], 0)

    def score(self, samples: Array) -> float:
        return float(self.patient_scores(samples).mean())

    def figures(self, answers: Array) -> dict[str, float]:
        scores = np.sort(self.patient_scores(answers))
        return {
            "score": float(scores.mean()),
            "median": float(np.median(scores)),
            "worst_share": worst_share(scores),
        }

    def floor(self) -> float | None:
        """What a second, independent oracle sample scores."""
        oracle = self.benchmark.oracle
        return self.score(oracle(self.benchmark.draws, stream(self.seed, "floor"))) if oracle else None

    def baseline(self) -> float | None:
        benchmark = self.benchmark
        if benchmark.oracle:
            return None
        mean, sd = linear_gaussian(benchmark.train, benchmark.plan, benchmark.origin, self.patients)
        return float(gaussian_crps(mean, sd, self.truth[:, 0]).mean())
