"""Jobs other than a replicate: one candidate of the hyperparameter search, and the bias study."""

from dataclasses import replace
from pathlib import Path

import torch

from orthogen.benchmarks.base import origin_for, stream
from orthogen.benchmarks.bias import FACTORS, log_slope, risk_biases
from orthogen.benchmarks.synthetic import Synthetic
from orthogen.errors import InputError
from orthogen.experiment.cache import Cache, code_digest
from orthogen.experiment.job import Job
from orthogen.experiment.results import Result
from orthogen.learning.generators import ContinuationModule
from orthogen.learning.nuisances import Nuisances
from orthogen.learning.problem import Runtime, seeded
from orthogen.training.loop import train
from orthogen.training.seeds import derive_seed

SEARCH_VALIDATION_SHARE = 0.2


def run_search(job: Job, runtime: Runtime, folder: Path, use_cache: bool) -> Result:
    """Appendix G.2.4: the terminal nuisance alone, on an 80/20 split of the nuisance patients."""

    def validation_loss() -> float:
        benchmark = job.dataset.build(job.tau, job.seed)
        whole, plan = job.problem(benchmark, runtime), benchmark.plan
        plan.require_support(benchmark.train)
        patients = whole.train.select(whole.fold_of != 0)
        order = torch.randperm(len(patients), generator=whole.generator("search"))
        held = order < SEARCH_VALIDATION_SHARE * len(patients)
        problem = replace(whole, train=patients.select(~held), validation=patients.select(held))
        with seeded(derive_seed(job.seed, "search"), runtime.device):
            fitting, stopping = (
                Nuisances(problem).stage_objective(plan, job.tau - 1, cohort, None)
                for cohort in (problem.train, problem.validation)
            )
            return train(ContinuationModule("terminal", problem, fitting, stopping, None), runtime)

    cache = Cache([job.key, job.dataset.fingerprint(), code_digest([job.dataset, job.backbone])], use_cache)
    return {"metric": "validation_loss", "scores": {"terminal": cache.value("search", validation_loss)}}


def run_bias(job: Job, runtime: Runtime, folder: Path, use_cache: bool) -> Result:
    if not isinstance(job.dataset, Synthetic):
        raise InputError("task=bias needs the true nuisances, which only dataset=synthetic has.")
    origin_for(job.tau, job.dataset.steps - 1)
    biases, errors = risk_biases(job.learners, job.tau, stream(job.seed, "bias"))
    names = [learner.name for learner in job.learners]
    return {
        "metric": "log_log_slope",
        "scores": {name: log_slope(row) for name, row in zip(names, biases, strict=True)},
        "factors": FACTORS,
        "bias": dict(zip(names, biases.tolist(), strict=True)),
        "standard_error": dict(zip(names, errors.tolist(), strict=True)),
    }
