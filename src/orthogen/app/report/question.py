"""What a report is asked, and the plans and statistics that this comes to."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from orthogen.app.findings import answerable, slot_of
from orthogen.estimator import Estimator
from orthogen.inference.appraisal import Appraisal
from orthogen.inference.brief import EVERYONE
from orthogen.inference.estimate import Estimate
from orthogen.inference.fitted import FittedModel
from orthogen.inference.questions import Asked, At, Statistic
from orthogen.scales.outcomes import choose_threshold
from orthogen.tables.panel import Panel
from orthogen.tables.roles import Roles


@dataclass(frozen=True)
class Question:
    """What a report should answer. See `Estimator.average`.

    Attributes:
        risks: By outcome, ("below" or "above", value). By default, below each threshold named in the fit.
        by: What divides the patients, beside the subgroups that were named in the fit.
        reference: The plan that the others are set against; by default the Estimator's.
    """

    at: At = None
    risks: Mapping[str, list[tuple[str, float]]] = field(default_factory=dict)
    force: bool = False
    panel: Panel | None = None
    among: str | None = None
    by: Sequence[str] = ()
    reference: str | None = None


class Endpoint(NamedTuple):
    """One statistic that the report gives for some plans.

    Attributes:
        asked: The arguments of `Estimator.average` that say which.
        pairs: Each plan that has a reference, and that.
        is_stored: Whether the model keeps its subgroups and bounds.
    """

    statistic: Statistic
    asked: dict[str, Any]
    plans: list[str]
    pairs: list[tuple[str, str]]
    is_stored: bool

    @property
    def is_plain(self) -> bool:
        """Whether it is an outcome's mean, or an event's risk, with no threshold."""
        return len(self.asked) == 1


@dataclass(frozen=True)
class Subject:
    """A model and a question."""

    model: Estimator
    question: Question

    @property
    def fitted(self) -> FittedModel:
        return self.model.fitted

    @property
    def roles(self) -> Roles:
        return self.fitted.encoding.roles

    @property
    def options(self) -> dict[str, Any]:
        """Those of every population answer."""
        return {key: getattr(self.question, key) for key in ("at", "force", "panel", "among")}

    @cached_property
    def reference(self) -> str:
        fitted = self.fitted
        chosen = self.question.reference or fitted.request.reference or fitted.usual_plan
        return list(fitted.plans)[-1] if chosen is None else fitted.named(chosen)

    @cached_property
    def is_default(self) -> bool:
        """Whether it is asked from the time zero that the model describes."""
        at = self.question.at
        slots = [slot_of(self.model, name, at) == plan.decision for name, plan in self.fitted.plans.items()]
        return at is None or (all(slots) and self.fitted.request.has_same_entries(at))

    @property
    def appraisal(self) -> Appraisal | None:
        return self.fitted.appraisal if self.is_default else None

    @cached_property
    def everyones(self) -> dict[str, Estimate]:
        """Each plan's first answer for all patients, which says whom it is about and what it rests on."""
        outcome = (self.roles.events + self.roles.outcomes)[0]
        options: dict[str, Any] = self.options | {"among": EVERYONE, "force": False}
        return {plan: self.model.average(plan, outcome=outcome, **options) for plan in self.fitted.plans}

    @cached_property
    def endpoints(self) -> list[Endpoint]:
        """The events, and then each outcome's mean and risks."""
        return [x for name in self.roles.events + self.roles.outcomes for x in self._endpoints(name)]

    def _endpoints(self, outcome: str) -> Iterator[Endpoint]:
        fitted = self.fitted
        plans = [plan for plan in fitted.plans if outcome in answerable(self.model, plan, self.question.at)]
        references = {fitted.plans[plan].tau: plan for plan in [*plans, self.reference] if plan in plans}
        pairs = [
            (plan, references[fitted.plans[plan].tau]) for plan in plans if plan not in references.values()
        ]
        named = dict(zip(self.roles.outcomes, fitted.thresholds, strict=True)).get(outcome, [])
        risks = self.question.risks.get(outcome) or [("below", value) for value in named]
        thresholds: list[dict[str, Any]] = [{side: value} for side, value in risks]
        composites = [x | {"or_event": True} for x in thresholds if self.roles.events]
        for x in [{}, *thresholds, *composites] if plans else []:
            threshold = choose_threshold(x.get("below"), x.get("above"))
            asked = Asked(plans, None, threshold, outcome, or_event="or_event" in x)
            is_stored = threshold is None or threshold[0] in named
            yield Endpoint(Statistic.of(fitted, asked), {"outcome": outcome, **x}, plans, pairs, is_stored)
