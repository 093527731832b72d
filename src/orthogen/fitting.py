"""Fits everything that a study needs, with the same routine as the benchmarks."""

import platform
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version

import numpy as np

from orthogen.answers.verdicts import require_possible
from orthogen.data.design import STOP, TRAIN, Design
from orthogen.data.outcomes import choose_outcome, choose_threshold
from orthogen.data.panel import Panel
from orthogen.errors import InputError, Problems
from orthogen.evaluation.audit import Audit
from orthogen.evaluation.evidence import gather_evidence, has_followers
from orthogen.evaluation.support import Support, count_followers, fit_follow_chance
from orthogen.learning.fit import fit
from orthogen.learning.nuisances import Nuisances
from orthogen.learning.problem import Cohort, Problem, Runtime
from orthogen.learning.settings import Settings
from orthogen.learning.weights import LEARNERS
from orthogen.nn.diffusion import DiffusionSettings
from orthogen.nn.flow import FlowSettings
from orthogen.storage.model import FittedModel, FittedPlan

Thresholds = float | Sequence[float] | Mapping[str, float | Sequence[float]]
REPORTED_PACKAGES = ("orthogen", "torch", "pytorch-lightning", "numpy", "pandas")


@dataclass(frozen=True)
class Request:
    """What to fit. See `Estimator`."""

    plans: dict[str, list[str]]
    learner: str
    backbone: FlowSettings | DiffusionSettings
    settings: Settings
    seed: int
    thresholds: Thresholds
    at: float | None
    compare: bool

    def design(self, panel: Panel) -> tuple[Design, list[list[float]]]:
        """Checks the request against the data. Returns the design, and the thresholds per outcome."""
        design, problems = Design.of(panel, self.plans, self.seed), Problems()
        encoding = design.encoding
        named: list[list[float]] = [[] for _ in encoding.outcomes]
        given = self.thresholds
        by_name = given if isinstance(given, Mapping) else {y.name: given for y in encoding.outcomes}
        for name, values in by_name.items():
            with problems.noted():
                listed = np.atleast_1d(values).tolist()
                for value in listed:
                    choose_threshold(value, None)
                named[choose_outcome(encoding.outcomes, name)] = [float(value) for value in listed]
        for name, plan in design.plans.items():
            with problems.noted():
                if self.at is not None:
                    step = np.array([encoding.timing.step_of(self.at)])
                    require_possible(encoding, name, plan.tau, step, past_follow_up=False)
                follows = plan.followed(design.data)[..., -1].any(1)
                if not LEARNERS[self.learner].uses_continuation and not all(
                    follows[design.part == part].any() for part in (TRAIN, STOP)
                ):
                    raise InputError(
                        f"Only {int(follows.sum())} patients follow plan '{name}' to its end, too few for "
                        f"the learner '{self.learner}', which uses no others. Try a shorter plan."
                    )
        problems.raise_any()
        return design, named

    def nuisances(self, design: Design, runtime: Runtime) -> Nuisances:
        train, stop = (Cohort.of(design.data.select(design.part == part)) for part in (TRAIN, STOP))
        return Nuisances(Problem(train, stop, self.backbone, self.settings, self.seed, runtime=runtime))


def fit_study(request: Request, panel: Panel, runtime: Runtime) -> tuple[FittedModel, Design]:
    design, thresholds = request.design(panel)
    audit, nuisances = Audit.of(panel, design), request.nuisances(design, runtime)
    plans, supports, samplers, spare = {}, {}, {}, set()
    for name, plan in design.plans.items():
        others = [x for x in LEARNERS.values() if x.uses_continuation or has_followers(nuisances, plan)]
        learners = [LEARNERS[request.learner], *(others if request.compare else [])]
        predictors = {x.name: fit(nuisances.problem, plan, x, nuisances) for x in learners}
        samplers[name] = {learner: predictor.sample for learner, predictor in predictors.items()}
        laws = [
            title
            for title, network in nuisances.networks.items()
            if network in predictors[request.learner].laws
        ]
        spare |= {f"{name}/{learner}" for learner in LEARNERS} - set(laws)
        plans[name] = FittedPlan(request.plans[name], laws, count_followers(plan, design.data))
        supports[name] = Support(
            fit_follow_chance(nuisances, plan), plans[name].counts, audit.followers[name][-1]
        )
    evidence = gather_evidence(design, audit, nuisances, supports, samplers, thresholds)
    backbone = request.backbone
    model = FittedModel(
        learner=request.learner,
        flow=backbone if isinstance(backbone, FlowSettings) else None,
        diffusion=backbone if isinstance(backbone, DiffusionSettings) else None,
        settings=request.settings,
        seed=request.seed,
        shape=nuisances.problem.shape,
        encoding=design.encoding,
        plans=plans,
        thresholds=thresholds,
        question_time=request.at,
        evidence=evidence,
        networks={
            title: dict(net.state_dict()) for title, net in nuisances.networks.items() if title not in spare
        },
        fingerprint=design.fingerprint(),
        versions={"python": platform.python_version()} | {name: version(name) for name in REPORTED_PACKAGES},
    )
    return model, design
