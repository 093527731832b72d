"""A fitted study: its networks, and the aggregates that answer for its population."""

from dataclasses import dataclass

from orthogen.diagnostics.support import Support
from orthogen.inference.evidence import Evidence
from orthogen.inference.request import Request
from orthogen.learning.method import Predictor
from orthogen.learning.nuisances import Continuation, Nuisances
from orthogen.learning.propensity import PropensityNetwork
from orthogen.tables.design import Design
from orthogen.tables.encoding import Encoding
from orthogen.training.runtime import Runtime


@dataclass(frozen=True)
class FittedPlan:
    """All that has been fitted for one plan.

    Attributes:
        stages: As the user wrote them.
        predictor: Answers for a patient.
        continuation: With the propensity, answers for the population.
        support: Judges whether the data can answer for a patient.
        decision: The step that population answers describe by default.
        steps_needed: The known steps that a short history must end with; None if only a whole one will do.
    """

    stages: list[str]
    predictor: Predictor
    continuation: Continuation
    support: Support
    decision: int
    steps_needed: int | None

    @property
    def tau(self) -> int:
        return len(self.stages)


@dataclass(frozen=True)
class FittedModel:
    """All that a saved model holds. There is no patient's row in it.

    Attributes:
        request: What was asked for.
        encoding: How its table was read.
        propensities: One for each fold.
        plans: By name.
        thresholds: Those that the user named, per outcome.
        evidence: Its population averages and diagnostics.
        fingerprint: Of the encoded table, to recognise it again.
        versions: Of the software that fitted it.
    """

    request: Request
    encoding: Encoding
    propensities: list[PropensityNetwork]
    plans: dict[str, FittedPlan]
    thresholds: list[list[float]]
    evidence: Evidence
    fingerprint: str
    versions: dict[str, str]

    def nuisances(self, design: Design, runtime: Runtime) -> Nuisances:
        """Its own, together with the patients that they were fitted to."""
        continuations = {name: plan.continuation for name, plan in self.plans.items()}
        return Nuisances(self.request.problem(design, runtime), self.propensities, continuations)
