"""A fitted study: the aggregates that answer for its population, and the networks for its patients."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from orthogen.diagnostics.atlas import Atlas
from orthogen.diagnostics.audit import caveat
from orthogen.diagnostics.following import FollowNetwork
from orthogen.diagnostics.support import Support
from orthogen.errors import InputError
from orthogen.inference.appraisal import Appraisal
from orthogen.inference.contrasts import Contrast
from orthogen.inference.evidence import Evidence
from orthogen.inference.measures import Measure, measures_of
from orthogen.inference.request import Request
from orthogen.learning.method import Predictor
from orthogen.learning.usual import Usual
from orthogen.plans.plan import Plan
from orthogen.plans.rules import is_usual_care
from orthogen.plans.written import is_list
from orthogen.tables.encoding import Encoding
from orthogen.tables.starts import origins_of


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
class NamedPlan:
    """What population answers need of a plan.

    Attributes:
        stages: As the user wrote them.
        support: As for a patient.
        decision: The step that they describe by default.
    """

    stages: list[str]
    support: Support
    decision: int

    @property
    def tau(self) -> int:
        return len(self.stages)


@dataclass(frozen=True)
class FittedPlan(NamedPlan, PatientPlan):
    """A named plan that answers for patients too."""


@dataclass(frozen=True)
class AnyPlan:
    """What a fit with shared networks has for the plans that were not named. See `PatientPlan`."""

    atlas: Atlas
    following: FollowNetwork
    steps_needed: int | None

    def support(self, encoding: Encoding, plan: Plan) -> Support:
        return self.atlas.support(self.following, plan, origins_of(encoding, plan.tau))


@dataclass(frozen=True)
class FittedStudy:
    """The part of a model that answers for its population. It has no network, and no patient's row.

    Attributes:
        request: What was asked for.
        encoding: How its table was read.
        plans: By name.
        thresholds: Those that the user named, per outcome.
        evidence: Its population averages and diagnostics.
        fingerprint: Of the encoded table, to recognise it again.
        versions: Of the software that fitted it.
    """

    request: Request
    encoding: Encoding
    plans: Mapping[str, NamedPlan]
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


@dataclass(frozen=True)
class FittedModel(FittedStudy):
    """All that a saved model holds.

    Attributes:
        any_plan: None if each plan has networks of its own.
        contrasts: How each pair of plans differs from patient to patient.
        usual: The chances of treatment under usual care. A model of format 1 has none.
        appraisal: What a report needs besides, unless the model is of format 1.
    """

    plans: Mapping[str, FittedPlan]
    any_plan: AnyPlan | None
    contrasts: list[Contrast]
    usual: Usual | None
    appraisal: Appraisal | None

    @property
    def usual_plan(self) -> str | None:
        """The first that is usual care throughout."""
        return next((name for name, x in self.plans.items() if is_usual_care(x.predictor.plan)), None)

    @property
    def answers_any_plan(self) -> bool:
        """For patients."""
        return self.any_plan is not None and next(iter(self.plans.values())).predictor.serves_all

    def for_patients(self, plan: Plan) -> PatientPlan:
        """A plan with the steps of a named one is judged as that one is."""
        for named in self.plans.values():
            if named.predictor.plan.stages == plan.stages:
                return named
        predictor = next(iter(self.plans.values())).predictor
        if self.any_plan is None or not self.answers_any_plan:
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
        if plan.is_open:  # whoever has support for the whole has it for the first steps
            return PatientPlan(predictor.under(plan), begun[0].support, begun[0].steps_needed)
        support = self.any_plan.support(self.encoding, plan)
        if begun and all(x.support.barred_later is None for x in begun):  # nor, then, in its first steps
            support = replace(support, barred_later=None)
        return PatientPlan(predictor.under(plan), support, self.any_plan.steps_needed)
