"""One replicate: build the data, fit the learners, and score them on the test patients."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from orthogen.benchmarks.plots import plot_samples
from orthogen.benchmarks.scoring import Scorer
from orthogen.experiment.cache import Cache, code_digest, content_digest
from orthogen.experiment.job import Job
from orthogen.experiment.results import Result
from orthogen.learning.fit import fit
from orthogen.learning.nuisances import PROPENSITY, Nuisances
from orthogen.learning.problem import Runtime, State


def run_replicate(job: Job, runtime: Runtime, folder: Path, use_cache: bool) -> Result:
    benchmark = job.dataset.build(job.tau, job.seed)
    benchmark.plan.require_support(benchmark.train)
    scorer, data = Scorer(benchmark, job.seed), job.dataset.fingerprint()
    cache = Cache([job.key, data, code_digest([job.dataset, job.backbone]), runtime.device.type], use_cache)
    identity = {
        f"{benchmark.plan.name}/{learner.name}": [options, code_digest([learner])]
        for learner, options in zip(job.learners, job.described["learner"].values(), strict=True)
        if not type(learner).__module__.startswith("orthogen.")
    }
    patients = [content_digest(split) for split in (benchmark.train, benchmark.validation)]
    propensities = Cache([job.propensity_key, patients, code_digest([]), runtime.device.type], use_cache)

    def remember(name: str, fit: Callable[[], State]) -> State:
        store = propensities if name.startswith(PROPENSITY) else cache
        return store.weights([name, identity.get(name)], fit)

    runtime = replace(runtime, remember=remember)

    start = time.perf_counter()
    nuisances = Nuisances(job.problem(benchmark, runtime))
    predictors = {x.name: fit(nuisances.problem, benchmark.plan, x, nuisances) for x in job.learners}
    fitted = time.perf_counter()

    samples = {name: scorer.sample(predictor) for name, predictor in predictors.items()}
    scores = {
        name: cache.value([name, identity.get(f"{benchmark.plan.name}/{name}")], partial(scorer.score, x))
        for name, x in samples.items()
    }
    shared = Cache([job.described["dataset"], data, job.tau, job.seed, code_digest([job.dataset])], use_cache)
    result: Result = {
        "metric": scorer.metric,
        "scores": scores,
        "floor": shared.value("floor", scorer.floor),
        "baseline": scorer.baseline(),
        "patients_scored": len(scorer.patients),
        "mean_ratio": None,
    }
    if any(learner.uses_propensity for learner in job.learners):
        cohort, folds = nuisances.held_out()
        method = job.settings.method
        ratios = nuisances.ratios(benchmark.plan, cohort, folds, method.propensity_floor, method.ratio_cap)
        result["mean_ratio"] = [round(r, 4) for r in ratios[cohort.data.origins(job.tau)].mean(0).tolist()]
    seconds = {"fit": fitted - start, "evaluate": time.perf_counter() - fitted}
    plot_samples(samples, scorer.truth).savefig(folder / "distributions.png", dpi=110)
    return result | {"seconds": seconds, "reused": cache.hits + propensities.hits > 0}
