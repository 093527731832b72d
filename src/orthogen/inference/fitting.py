"""Fits everything that a study needs, with the same routine as the benchmarks."""

import platform
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version

import numpy as np

from orthogen.diagnostics.audit import Audit
from orthogen.diagnostics.short_histories import ShortHistories
from orthogen.diagnostics.shortfall import fit_support
from orthogen.errors import Problems
from orthogen.inference.evidence import gather_evidence, has_followers, study_windows
from orthogen.inference.fitted import FittedModel, FittedPlan
from orthogen.inference.standing import EVERYONE
from orthogen.inference.verdicts import require_start
from orthogen.learning.fit import fit
from orthogen.learning.nuisances import Nuisances
from orthogen.learning.problem import Cohort, Problem, Runtime
from orthogen.learning.settings import Settings
from orthogen.learning.weights import LEARNERS
from orthogen.nn.diffusion import DiffusionSettings
from orthogen.nn.flow import FlowSettings
from orthogen.tables.design import STOP, TRAIN, Design
from orthogen.tables.encoding import Encoding
from orthogen.tables.outcomes import choose_outcome, choose_threshold
from orthogen.tables.panel import Panel
from orthogen.tables.starts import first_decision, require_followers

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
    among: str = EVERYONE

    def design(self, panel: Panel) -> Design:
        """Checks the request against the data."""
        design = Design.of(panel, self.plans, self.seed)
        problems = Problems()
        with problems.noted():
            self.named_thresholds(design.encoding)
        with problems.noted():
            self.decisions(design)
        followers = {name: plan.followed(design.data)[..., -1].any(1) for name, plan in design.plans.items()}
        if not any(follows.any() for follows in followers.values()):
            with problems.noted():
                self.require_followers(design)
        for name, follows in followers.items():
            in_both_parts = all(follows[design.part == part].any() for part in (TRAIN, STOP))
            if not LEARNERS[self.learner].uses_continuation and not in_both_parts:
                problems.messages.append(
                    f"Only {int(follows.sum())} patients follow plan '{name}' to its end, too few for "
                    f"the learner '{self.learner}', which uses no others. Try a shorter plan."
                )
        problems.raise_any()
        return design

    def named_thresholds(self, encoding: Encoding) -> list[list[float]]:
        """By outcome."""
        problems = Problems()
        named: list[list[float]] = [[] for _ in encoding.outcomes]
        given = self.thresholds
        by_name = given if isinstance(given, Mapping) else {y.name: given for y in encoding.outcomes}
        for name, values in by_name.items():
            with problems.noted():
                listed = np.atleast_1d(values).tolist()
                for value in listed:
                    choose_threshold(value, None)
                named[choose_outcome(encoding.outcomes, name)] = [float(value) for value in listed]
        problems.raise_any()
        return named

    def decisions(self, design: Design) -> dict[str, int]:
        """For each plan, the step that `check`, `fit` and the report describe."""
        problems = Problems()
        plans = design.plans.values()
        first = cache(lambda tau: first_decision([plan for plan in plans if plan.tau == tau], design.data))
        steps = {}
        for plan in plans:
            with problems.noted():
                if self.at is None:
                    steps[plan.name] = first(plan.tau)
                else:
                    steps[plan.name] = step = design.encoding.timing.step_of(self.at)
                    starts = plan.origins(design.data).any(0).nonzero()[:, 0].tolist()
                    require_start(design.encoding, plan.name, plan.tau, step, starts)
        problems.raise_any()
        return steps

    def require_followers(self, design: Design) -> None:
        problems = Problems()
        for name, step in self.decisions(design).items():
            with problems.noted():
                require_followers(design.plans[name], design.data, step, design.encoding)
        problems.raise_any()

    def nuisances(self, design: Design, runtime: Runtime) -> Nuisances:
        train, stop = (Cohort.of(design.data.select(design.part == part)) for part in (TRAIN, STOP))
        return Nuisances(Problem(train, stop, self.backbone, self.settings, self.seed, runtime=runtime))


def fit_study(request: Request, panel: Panel, runtime: Runtime) -> tuple[FittedModel, Design]:
    design = request.design(panel)
    thresholds = request.named_thresholds(design.encoding)
    decisions = request.decisions(design)
    nuisances = request.nuisances(design, runtime)
    windows = study_windows(design, nuisances)
    short_histories = ShortHistories(design, panel.records)
    plans = {}
    supports = {}
    samplers = {}
    spare = set()
    for (name, plan), whole in zip(design.plans.items(), windows, strict=True):
        others = [x for x in LEARNERS.values() if x.uses_continuation or has_followers(nuisances, plan)]
        learners = [LEARNERS[request.learner], *(others if request.compare else [])]
        predictors = {x.name: fit(nuisances.problem, plan, x, nuisances) for x in learners}
        samplers[name] = {learner: predictor.sample for learner, predictor in predictors.items()}
        own = predictors[request.learner]
        laws = [title for title, network in nuisances.networks.items() if network in own.laws]
        spare |= {f"{name}/{learner}" for learner in LEARNERS} - set(laws)
        supports[name] = support = fit_support(design, whole)
        plans[name] = FittedPlan(
            steps=request.plans[name],
            laws=laws,
            counts=support.counts,
            decision=decisions[name],
            least_chance=support.least_chance,
            barriers=support.barriers,
            steps_needed=short_histories.steps_needed(own),
        )
    evidence = gather_evidence(design, Audit.of(panel, design), windows, supports, samplers, thresholds)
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
        among=request.among,
        evidence=evidence,
        networks={
            title: dict(net.state_dict()) for title, net in nuisances.networks.items() if title not in spare
        },
        fingerprint=design.fingerprint(),
        versions={"python": platform.python_version()} | {name: version(name) for name in REPORTED_PACKAGES},
    )
    return model, design
