"""The model that a run leaves: its learners' weights, and all that is needed to rebuild them."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from orthogen.benchmarks.base import Benchmark, Dataset
from orthogen.data.cohort import Cohort
from orthogen.data.histories import Shape
from orthogen.errors import InputError
from orthogen.experiment.job import Job
from orthogen.experiment.schema import CLASSES
from orthogen.learning.method import Predictor
from orthogen.learning.parts import Absent, describe, rebuild
from orthogen.learning.problem import Blueprint, restored, state_of
from orthogen.learning.recipes import describe_method, describe_recipe, method_from, recipe_from
from orthogen.plans.plan import Plan
from orthogen.plans.repertoire import Repertoire
from orthogen.system.files import atomic
from orthogen.training.devices import choose_device

RUN_MODEL_FORMAT = 2
MODEL_FILE = "model.safetensors"


def moments(benchmark: Benchmark) -> list[float]:
    """A few numbers by which to know the same patients again, whatever a machine's rounding."""
    cohorts = (benchmark.train, benchmark.validation, benchmark.test)
    parts = (part for cohort in cohorts for part in (cohort.features(), cohort.labels, cohort.treatments))
    return [float(part.double().abs().sum()) for part in parts]


def planned(plan: Plan) -> list[int | None]:
    """Its levels, and None for a policy, which only the data set's code can give again."""
    return [stage if isinstance(stage, int) else None for stage in plan.stages]


def save_run(folder: Path, job: Job, benchmark: Benchmark, predictors: Mapping[str, Predictor]) -> None:
    dataset = describe(job.dataset)
    dataset.pop("path", None)
    header = {
        "format": RUN_MODEL_FORMAT,
        "dataset": dataset,
        "tau": job.tau,
        "seed": job.seed,
        "patients": moments(benchmark),
        "plan": planned(benchmark.plan),
        "named": [planned(plan) for plan in benchmark.named_plans],
        "horizon": benchmark.horizon,
        "shape": asdict(next(iter(predictors.values())).shape),
        "recipe": describe_recipe(job.settings, job.backbone),
        "methods": [describe_method(predictor.method) for predictor in predictors.values()],
    }
    tensors = {
        f"{number}/{name}": value
        for number, predictor in enumerate(predictors.values())
        for name, value in state_of(predictor.network).items()
    }
    with atomic(folder / MODEL_FILE) as temporary:
        temporary.write_bytes(save(tensors, {"orthogen": json.dumps(header)}))


@dataclass(frozen=True)
class Run:
    """A finished run.

    Attributes:
        predictors: By learner.
        dataset: The data set, with the run's settings.
        tau: The length of its plan.
        seed: Its replicate.
        patients: The `moments` of its patients.
    """

    predictors: dict[str, Predictor]
    dataset: Dataset | Absent
    tau: int
    seed: int
    patients: list[float]

    @cached_property
    def benchmark(self) -> Benchmark:
        """The run's patients, plan, origin and oracle, built again."""
        if isinstance(self.dataset, Absent):
            self.dataset()
        benchmark = self.dataset.build(self.tau, self.seed)
        if not np.allclose(moments(benchmark), self.patients, rtol=1e-6):
            raise InputError(
                "The data set no longer gives the run's patients: its code or its files have changed."
            )
        return benchmark

    def sample(
        self,
        learner: str,
        draws: int,
        cohort: Cohort | None = None,
        origin: int | None = None,
        seed: int = 0,
        plan: Sequence[int] | None = None,
    ) -> np.ndarray:
        """Draws of the standardised outcome under a plan.

        Args:
            learner: One of `predictors`.
            draws: How many for each patient.
            cohort: By default the test patients.
            origin: The step at which the plan starts; by default the one that was scored.
            seed: Of the draws.
            plan: Levels to ask a shared network about; by default the run's plan.

        Returns:
            (patients at risk at the origin, draws, outcomes).
        """
        predictor, cohort, rows = self._asked(learner, cohort, origin, plan)
        if not predictor.shape.outcomes:
            raise InputError("This run has no measured outcome to draw. Ask for its `risks`.")
        return predictor.sample(cohort, rows, draws, torch.Generator().manual_seed(seed)).numpy()

    def risks(
        self,
        learner: str,
        cohort: Cohort | None = None,
        origin: int | None = None,
        plan: Sequence[int] | None = None,
    ) -> np.ndarray:
        """Of each event by the plan's end, (patients at risk at the origin, events). See `sample`."""
        predictor, cohort, rows = self._asked(learner, cohort, origin, plan)
        if not predictor.shape.events:
            raise InputError("This run has no event. Ask for a `sample` of its outcome.")
        return predictor.risks(predictor.view(cohort, rows)).numpy()

    def _asked(
        self, learner: str, cohort: Cohort | None, origin: int | None, plan: Sequence[int] | None
    ) -> tuple[Predictor, Cohort, Tensor]:
        if learner not in self.predictors:
            raise InputError(f"This run has no learner '{learner}'. It has: {', '.join(self.predictors)}.")
        cohort = self.benchmark.test if cohort is None else cohort
        origin = self.benchmark.origin if origin is None else origin
        predictor = self.predictors[learner]
        if plan is not None:
            predictor = predictor.under(Plan("asked", tuple(map(int, plan))))
        if cohort.shape != predictor.shape:
            raise InputError(
                f"The run was fitted to {predictor.shape}, and these patients have {cohort.shape}."
            )
        rows = cohort.at(origin)
        if not rows.any():
            raise InputError(f"No patient is at risk at step {origin}.")
        return predictor, cohort, rows


def load_run(folder: str | PathLike[str], device: str = "auto", *, parts: Sequence[Any] = ()) -> Run:
    """Opens the model of a run. It runs no code that the file names.

    Args:
        folder: The run's `out`, or one job's folder in a sweep.
        device: `auto` takes a GPU when there is one.
        parts: Your own classes that the run used: an encoder, a backbone, a whole method or a data set.
    """
    path = Path(folder) / MODEL_FILE
    try:
        with safe_open(path, "pt") as file:
            header = json.loads(file.metadata()["orthogen"])
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is missing or is not the model of a run ({error}).") from error
    if header["format"] > RUN_MODEL_FORMAT:
        raise InputError(f"{path} was written by a newer OrthoGen. Upgrade to read it.")
    build = partial(rebuild, built_in=CLASSES, own=parts)
    dataset = build(header["dataset"])
    if header["format"] == 1:  # it had one named plan
        header |= {"named": [header["named"]], "horizon": 1}
    plan = Plan("plan", tuple(header["plan"]))
    named = tuple(Plan("named", tuple(stages)) for stages in header["named"])
    if any(None in stages for stages in [header["plan"], *header["named"]]):
        benchmark = Run({}, dataset, header["tau"], header["seed"], header["patients"]).benchmark
        plan = benchmark.plan
        named = benchmark.named_plans
    shape = Shape(**header["shape"])
    shape = replace(shape, blank_flags=tuple(shape.blank_flags))
    repertoire = Repertoire.of(shape.levels, named, header["horizon"])
    blueprint = Blueprint(shape, *recipe_from(header["recipe"], build), repertoire)
    predictors = {}
    for number, saved in enumerate(header["methods"]):
        method = method_from(saved, build)
        prefix = f"{number}/"
        state = {name.removeprefix(prefix): x for name, x in tensors.items() if name.startswith(prefix)}
        network = restored(partial(method.blank, blueprint), state, choose_device(device))
        predictors[method.name] = Predictor(method, network, blueprint, plan)
    return Run(predictors, dataset, header["tau"], header["seed"], header["patients"])
