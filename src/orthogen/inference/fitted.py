"""A fitted study: its networks, and the aggregates that answer for its population."""

from dataclasses import dataclass, replace

from orthogen.diagnostics.atlas import Atlas
from orthogen.diagnostics.audit import caveat
from orthogen.diagnostics.following import FollowNetwork
from orthogen.diagnostics.support import Support
from orthogen.errors import InputError
from orthogen.inference.evidence import Evidence
from orthogen.inference.measures import Measure, measures_of
from orthogen.inference.request import Request
from orthogen.learning.method import Predictor
from orthogen.learning.nuisances import Continuation, Nuisances
from orthogen.learning.propensity import PropensityNetwork
from orthogen.plans.plan import Plan
from orthogen.plans.rules import is_list
from orthogen.tables.design import Design
from orthogen.tables.encoding import Encoding
from orthogen.tables.starts import origins_of
from orthogen.training.runtime import Runtime


@dataclass(frozen=True)
class PatientPlan:
    """All that answers for a patient under one plan.

    Attributes:
        predictor: Gives the answer, and has the plan.
        support: Judges whether the data can give one.
        steps_needed: The known steps that a short history must end with; None if only a whole one will do.
    """

    predictor: Predictor
    support: Support
    steps_needed: int | None

    @property
    def tau(self) -> int:
        return self.predictor.plan.tau


@dataclass(frozen=True)
class FittedPlan(PatientPlan):
    """A named plan, which has population answers too.

    Attributes:
        stages: As the user wrote them.
        continuation: With the propensity, answers for the population.
        decision: The step that population answers describe by default.
    """

    stages: list[str]
    continuation: Continuation
    decision: int


@dataclass(frozen=True)
class AnyPlan:
    """What a fit with shared networks has for the plans that were not named. See `PatientPlan`."""

    atlas: Atlas
    following: FollowNetwork
    steps_needed: int | None

    def support(self, encoding: Encoding, plan: Plan) -> Support:
        return self.atlas.support(self.following, plan, origins_of(encoding, plan.tau))


@dataclass(frozen=True)
class FittedModel:
    """All that a saved model holds. There is no patient's row in it.

    Attributes:
        request: What was asked for.
        encoding: How its table was read.
        propensities: One for each fold.
        plans: By name.
        any_plan: None if each plan has networks of its own.
        thresholds: Those that the user named, per outcome.
        evidence: Its population averages and diagnostics.
        fingerprint: Of the encoded table, to recognise it again.
        versions: Of the software that fitted it.
    """

    request: Request
    encoding: Encoding
    propensities: list[PropensityNetwork]
    plans: dict[str, FittedPlan]
    any_plan: AnyPlan | None
    thresholds: list[list[float]]
    evidence: Evidence
    fingerprint: str
    versions: dict[str, str]

    @property
    def note(self) -> str:
        """What its answers mean for patients whose rows end early. It may be empty."""
        return caveat(self.encoding.roles, self.evidence.audit.losses)

    @property
    def measures(self) -> list[Measure]:
        return measures_of(self.encoding.outcomes, self.encoding.roles.events)

    @property
    def answers_any_plan(self) -> bool:
        """For patients."""
        return self.any_plan is not None and next(iter(self.plans.values())).predictor.serves_all

    def named(self, plan: object) -> str:
        """The name of one of its plans."""
        if str(plan) in self.plans:
            return str(plan)
        has = f"The model has: {', '.join(self.plans)}."
        if is_list(plan):
            raise InputError(f"Only `predict` takes a list of levels. This needs a named plan. {has}")
        if str(plan) in self.encoding.levels:
            has += f" For one step of that level, `predict` takes the list ['{plan}']."
        raise InputError(f"Plan '{plan}' was not fitted. {has}")

    def for_patients(self, plan: Plan) -> PatientPlan:
        """A plan with the steps of a named one is judged as that one is."""
        for named in self.plans.values():
            if named.predictor.plan.stages == plan.stages:
                return named
        predictor = next(iter(self.plans.values())).predictor
        if self.any_plan is None or not predictor.serves_all:
            raise InputError(
                "This model has networks for each of its plans, so it answers only for those, at their end. "
                "Fit it again, with the default learner and settings, to ask about others."
            )
        repertoire = predictor.blueprint.repertoire
        if plan.tau > repertoire.horizon:
            raise InputError(
                f"The plan has {plan.tau} steps, and the model was fitted for up to {repertoire.horizon}. "
                f"Fit it again with horizon={plan.tau}."
            )
        begun = [x for x in self.plans.values() if x.predictor.plan.stages[: plan.tau] == plan.stages]
        if len(plan.levels) < plan.tau and not begun:
            raise InputError("A plan with a rule must be named in plans= when the model is fitted.")
        support = self.any_plan.support(self.encoding, plan)
        if begun and all(x.support.barred_later is None for x in begun):  # nor, then, in its first steps
            support = replace(support, barred_later=None)
        return PatientPlan(predictor.under(plan), support, self.any_plan.steps_needed)

    def nuisances(self, design: Design, runtime: Runtime) -> Nuisances:
        """Its own, together with the patients that they were fitted to."""
        continuations = {name: plan.continuation for name, plan in self.plans.items()}
        first_laws = [laws[0] for laws in next(iter(continuations.values()))]
        shared = first_laws if self.request.settings.method.shared else []
        return Nuisances(self.request.problem(design, runtime), self.propensities, continuations, shared)
