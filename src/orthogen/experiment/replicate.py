"""One replicate: fit the learners, and score them on the test patients."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from orthogen.benchmarks.base import Benchmark
from orthogen.benchmarks.plots import plot_samples
from orthogen.benchmarks.scoring import Scorer
from orthogen.experiment.cache import Cache, content_digest, engine_digest
from orthogen.experiment.job import Job
from orthogen.experiment.keys import settings_key
from orthogen.experiment.results import Measured
from orthogen.experiment.saved import save_run
from orthogen.learning.nuisances import Nuisances
from orthogen.learning.windows import Windows
from orthogen.training.runtime import Runtime, State, Task


def run_replicate(
    job: Job, benchmark: Benchmark, runtime: Runtime, folder: Path, use_cache: bool
) -> Measured:
    plan = benchmark.plan
    plan.require_support(benchmark.train)
    scorer = Scorer(benchmark, job.seed, runtime.device)
    data = job.dataset.fingerprint()
    patients = [content_digest(split) for split in (benchmark.train, benchmark.validation)]
    surroundings = [patients, engine_digest(), runtime.device.type]
    cache = Cache([job.key, data, *surroundings], use_cache)
    propensities = Cache([job.propensity_key, *surroundings], use_cache)
    stages = Cache([job.stage_key, data, *surroundings], use_cache)
    named = benchmark.named_plan
    # A policy has no name that another job could know it by.
    shareable = len(named.levels) == named.tau
    all_horizons = Cache([job.fit_key, named.levels, *surroundings], use_cache) if shareable else cache

    def remember(task: Task, fit: Callable[[], State]) -> State:
        store = cache if task.plan else all_horizons
        if task.part == "propensity":
            store = propensities
        elif task.part == "continuation" and task.plan:
            store = stages
        return store.weights([task.title, job.method_key(task.method)], fit)

    start = time.perf_counter()
    nuisances = Nuisances(job.problem(benchmark, replace(runtime, remember=remember)))
    predictors = {method.name: method.predictor(nuisances, plan) for method in job.methods}
    fitted = time.perf_counter()
    save_run(folder, job, benchmark, predictors)

    samples = {name: scorer.sample(predictor) for name, predictor in predictors.items()}
    figures = {
        name: cache.value([name, job.method_key(name)], partial(scorer.figures, drawn))
        for name, drawn in samples.items()
    }
    dataset_key = settings_key({"dataset": job.described["dataset"]}, job.tau, job.seed)
    measured: Measured = {
        "metric": scorer.metric,
        "scores": {name: found["score"] for name, found in figures.items()},
        "medians": {name: found["median"] for name, found in figures.items()},
        "worst_shares": {name: found["worst_share"] for name, found in figures.items()},
        "floor": Cache([dataset_key, data, engine_digest()], use_cache).value("floor", scorer.floor),
        "baseline": scorer.baseline(),
        "patients_scored": len(scorer.patients),
        "mean_ratio": None,
    }
    if any(getattr(method, "uses_propensity", False) for method in job.methods):
        windows = Windows(nuisances, plan, *nuisances.held_out())
        measured["mean_ratio"] = [
            round(ratio, 4) for ratio in windows.ratios[windows.origins].mean(0).tolist()
        ]
    measured["seconds"] = {"fit": fitted - start, "evaluate": time.perf_counter() - fitted}
    measured["reused"] = any(store.hits for store in (cache, propensities, stages, all_horizons))
    plot_samples(samples, scorer.truth).savefig(folder / "distributions.png", dpi=110)
    return measured
