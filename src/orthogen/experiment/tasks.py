"""Jobs other than a replicate: one candidate of the hyperparameter search, and the bias study."""

from dataclasses import replace
from pathlib import Path

import torch

from orthogen.benchmarks.base import Benchmark, stream
from orthogen.benchmarks.bias import FACTORS, log_slope, risk_biases
from orthogen.benchmarks.synthetic import Synthetic
from orthogen.errors import InputError
from orthogen.experiment.cache import Cache, engine_digest
from orthogen.experiment.job import Job
from orthogen.experiment.results import Measured
from orthogen.learning.continuation import stage_module
from orthogen.learning.settings import Corruption
from orthogen.learning.shared_continuation import one_step_module
from orthogen.learning.weights import Learner
from orthogen.training.loop import train
from orthogen.training.module import NetworkModule
from orthogen.training.runtime import Runtime, Task
from orthogen.training.seeds import derive_seed, seeded

SEARCH_VALIDATION_SHARE = 0.2


def run_search(job: Job, benchmark: Benchmark, runtime: Runtime, folder: Path, use_cache: bool) -> Measured:
    """Appendix G.2.4: the terminal nuisance alone, on an 80/20 split of the nuisance patients."""

    def validation_loss() -> float:
        plan = benchmark.plan
        plan.require_support(benchmark.train)
        whole = job.problem(benchmark, runtime)
        patients = whole.train.select(whole.fold_of != 0)
        order = torch.randperm(len(patients), generator=whole.generator("search"))
        held = order < SEARCH_VALIDATION_SHARE * len(patients)
        problem = replace(whole, train=patients.select(~held), validation=patients.select(held))
        everyone = torch.ones(len(problem.train), dtype=torch.bool)
        task = Task("terminal", "continuation")
        with seeded(derive_seed(job.seed, "search"), runtime.device):
            module: NetworkModule
            if job.settings.method.shared:
                module = one_step_module(problem, task)
            else:
                module = stage_module(problem, task, plan, plan.tau - 1, everyone, successor=None)
            train(module, task, runtime)
        return module.stopper.best_loss

    cache = Cache([job.key, job.dataset.fingerprint(), engine_digest(), runtime.device.type], use_cache)
    return {"metric": "validation_loss", "scores": {"terminal": cache.value("search", validation_loss)}}


def run_bias(job: Job, benchmark: Benchmark, runtime: Runtime, folder: Path, use_cache: bool) -> Measured:
    dataset = job.dataset
    if not isinstance(dataset, Synthetic):
        raise InputError("task=bias needs the true nuisances, which only dataset=synthetic has.")
    if dataset.plan is not None or dataset.confounding != 1 or job.corruption != Corruption():
        raise InputError("task=bias sets its own plan, confounding and errors. Leave those keys out.")
    learners = [x for x in job.methods if isinstance(x, Learner) and type(x).weigh is Learner.weigh]
    if len(learners) < len(job.methods):
        raise InputError("task=bias takes only learners whose weights depend on the ratios alone.")
    biases, errors = risk_biases(learners, job.tau, stream(job.seed, "bias"))
    names = [learner.name for learner in learners]
    return {
        "metric": "log_log_slope",
        "scores": {name: log_slope(row) for name, row in zip(names, biases, strict=True)},
        "factors": list(FACTORS),
        "bias": dict(zip(names, biases.tolist(), strict=True)),
        "standard_error": dict(zip(names, errors.tolist(), strict=True)),
    }
