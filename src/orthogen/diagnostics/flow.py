"""From all of a study's patients to those whom its answers are about."""

from dataclasses import replace

from torch import Tensor

from orthogen.plans.expressions import Condition
from orthogen.tables.design import Design

ASSESSED = "patients in the table"
INCLUDED = "patients in the trial"


def flow(design: Design, starts: Tensor) -> dict[str, int]:
    """Those left out stand between the first count and the last. `starts` is a mask of the times zero."""
    cohort = design.cohort
    plan = next(iter(design.plans.values()))
    possible = replace(plan, eligible=None).origins(cohort)
    counts = {
        "never observed at a time from which the plans fit into the study": len(cohort)
        - cohort.patients_in(possible)
    }
    if isinstance(plan.eligible, Condition):
        truth = plan.eligible.truth(cohort)
        never = cohort.by_patient(possible & (truth == 1)) == 0
        unknown = cohort.by_patient(possible & (truth == 0)) == 0
        counts["never eligible"] = cohort.patients_in(possible & (never & ~unknown)[cohort.patient])
        counts["eligibility unknown, for a blank"] = cohort.patients_in(
            possible & (never & unknown)[cohort.patient]
        )
    included = cohort.patients_in(starts)
    counts["not observed, or not eligible, at time zero"] = len(cohort) - sum(counts.values()) - included
    return {ASSESSED: len(cohort), **counts, INCLUDED: included}
