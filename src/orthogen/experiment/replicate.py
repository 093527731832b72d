"""One replicate: fit the learners, and score them on the test patients."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from orthogen.benchmarks.base import Benchmark
from orthogen.benchmarks.exams import Exam
from orthogen.benchmarks.scoring import Scorer
from orthogen.errors import InputError
from orthogen.experiment.cache import Cache, content_digest, engine_digest
from orthogen.experiment.job import Job
from orthogen.experiment.keys import settings_key
from orthogen.experiment.results import Measured
from orthogen.experiment.saved import save_run
from orthogen.learning.nuisances import Nuisances
from orthogen.learning.windows import Windows
from orthogen.plans.plan import Plan
from orthogen.plans.rules import Rule
from orthogen.training.runtime import Runtime, State, Task


def stage_names(plans: Sequence[Plan]) -> list[list[object]] | None:
    """None if a stage is a policy of the user's own, which has no name that another job could know."""
    names: list[list[object]] = []
    for plan in plans:
        if not all(isinstance(stage, int | Rule) for stage in plan.stages):
            return None
        names.append([stage.text if isinstance(stage, Rule) else stage for stage in plan.stages])
    return names


class Stores:
    """Where a job's networks and scores are cached. Each is shared with all jobs that would give the same."""

    def __init__(self, job: Job, benchmark: Benchmark, runtime: Runtime, enabled: bool) -> None:
        data = job.dataset.fingerprint()
        patients = [content_digest(split) for split in (benchmark.train, benchmark.validation)]
        surroundings = [patients, engine_digest(), runtime.device.type]
        dataset_key = settings_key({"dataset": job.described["dataset"]}, job.tau, job.seed)
        named = stage_names(benchmark.named_plans)
        self.job = job
        self.own = Cache([job.key, data, *surroundings], enabled)
        self.propensities = Cache([job.propensity_key, *surroundings], enabled)
        self.stages = Cache([job.stage_key, data, *surroundings], enabled)
        self.floors = Cache([dataset_key, data, engine_digest()], enabled)
        self.all_horizons = self.own
        if named is not None:
            self.all_horizons = Cache([job.fit_key, named, benchmark.horizon, *surroundings], enabled)

    @property
    def reused(self) -> bool:
        return any(store.hits for store in (self.own, self.propensities, self.stages, self.all_horizons))

    def remember(self, task: Task, fit: Callable[[], State]) -> State:
        store = self.own if task.plan else self.all_horizons
        if task.part == "propensity":
            store = self.propensities
        elif task.part == "continuation" and task.plan:
            store = self.stages
        return store.weights([task.title, self.job.method_key(task.method)], fit)


def require_examinable(job: Job, exam: Exam) -> None:
    for method in job.methods if exam.asks_any_plan else ():
        if not method.serves_all(job.settings):
            raise InputError(
                f"This data set asks about many plans, and '{method.name}' is fitted for one at a time. "
                "Use recipe=tuned with continuation=shared, or a method that serves all plans."
            )


def run_replicate(
    job: Job, benchmark: Benchmark, runtime: Runtime, folder: Path, use_cache: bool
) -> Measured:
    plan = benchmark.plan
    plan.require_support(benchmark.train)
    exam = benchmark.exam or Scorer(benchmark, job.seed, runtime.device)
    require_examinable(job, exam)
    stores = Stores(job, benchmark, runtime, use_cache)

    start = time.perf_counter()
    nuisances = Nuisances(job.problem(benchmark, replace(runtime, remember=stores.remember)))
    predictors = {
        method.name: [method.predictor(nuisances, asked) for asked in (plan, *exam.rivals)]
        for method in job.methods
    }
    fitted = time.perf_counter()
    save_run(folder, job, benchmark, {name: own[0] for name, own in predictors.items()})

    answers = {name: exam.answer(own) for name, own in predictors.items()}
    figures = {
        name: stores.own.value([name, job.method_key(name)], partial(exam.figures, given))
        for name, given in answers.items()
    }
    measured: Measured = {
        "metric": exam.metric,
        "scores": {name: found["score"] for name, found in figures.items()},
        "medians": {name: found["median"] for name, found in figures.items()},
        "worst_shares": {name: found["worst_share"] for name, found in figures.items()},
        "floor": stores.floors.value("floor", exam.floor),
        "baseline": exam.baseline(),
        "patients_scored": exam.patients_scored,
        "mean_ratio": None,
    }
    if any(getattr(method, "uses_propensity", False) for method in job.methods):
        windows = Windows(nuisances, plan, *nuisances.held_out())
        measured["mean_ratio"] = [
            round(ratio, 4) for ratio in windows.ratios[windows.origins].mean(0).tolist()
        ]
    measured["seconds"] = {"fit": fitted - start, "evaluate": time.perf_counter() - fitted}
    measured["reused"] = stores.reused
    exam.plot(answers).savefig(folder / "distributions.png", dpi=110)
    return measured
