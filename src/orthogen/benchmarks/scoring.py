"""Scores samples on a benchmark's test patients. Nothing here reaches training."""

from functools import cached_property

import numpy as np
import torch

from orthogen.benchmarks.base import Benchmark, stream
from orthogen.benchmarks.baseline import linear_gaussian
from orthogen.benchmarks.metrics import crps, gaussian_crps, wasserstein
from orthogen.data.histories import Histories
from orthogen.data.scaling import Array
from orthogen.errors import InputError
from orthogen.learning.predictor import Predictor, at_step
from orthogen.training.seeds import derive_seed


class Scorer:
    """Every learner meets the same patients, the same oracle draws and the same noise."""

    def __init__(self, benchmark: Benchmark, seed: int) -> None:
        self.benchmark, self.seed, self.patients = benchmark, seed, benchmark.test
        self.metric = "w2_squared" if benchmark.oracle else "crps"
        if benchmark.oracle is None:
            followed = benchmark.plan.followed(benchmark.test)[:, benchmark.origin, -1]
            self.patients = benchmark.test.select(followed)
            if not len(self.patients):
                raise InputError("No test patient follows the plan. Use more, or a shorter plan.")

    @cached_property
    def truth(self) -> Array:
        """Oracle draws, or the one observed outcome, (patients, draws or 1, D)."""
        benchmark = self.benchmark
        if benchmark.oracle:
            return benchmark.oracle(benchmark.draws, stream(self.seed, "oracle"))
        return self.patients.labels[:, benchmark.origin + benchmark.plan.tau, None].double().numpy()

    def sample(self, predictor: Predictor) -> Array:
        histories = Histories.of(self.patients)
        generator = torch.Generator().manual_seed(derive_seed(self.seed, "evaluation"))
        mask = at_step(histories, self.benchmark.origin)
        return predictor.sample(histories, mask, self.benchmark.draws, generator).double().numpy()

    def score(self, samples: Array) -> float:
        if self.benchmark.oracle:
            return float(wasserstein(samples, self.truth).mean())
        columns = range(samples.shape[2])
        return float(np.mean([crps(samples[..., j], self.truth[:, 0, j]) for j in columns]))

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
