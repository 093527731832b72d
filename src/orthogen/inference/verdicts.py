"""Decides, patient by patient, whether the data support a prediction, and says why not."""

import numpy as np
import pandas as pd

from orthogen.diagnostics.shortfall import later_barrier
from orthogen.diagnostics.support import BARRED, BARRED_LATER, FEW_FOLLOWERS, NOBODY_THEN, UNLIKELY
from orthogen.inference.blanks import hangs_on_blanks
from orthogen.inference.fitted import PatientPlan
from orthogen.plans.expressions import Condition
from orthogen.plans.plan import Plan
from orthogen.plans.rules import rules_of
from orthogen.plans.vocabulary import UNDECIDED
from orthogen.tables.encoding import Encoding
from orthogen.tables.query import Query
from orthogen.tables.starts import origins_of, require_start

REASONS = {
    FEW_FOLLOWERS: "too few patients in the data follow this plan to its end",
    NOBODY_THEN: "nobody with this previous treatment follows the plan from this time",
    UNLIKELY: "patients like this one hardly ever follow the plan",
}


def is_predictable(encoding: Encoding, tau: int, step: int) -> bool:
    """An outcome that is recorded throughout may be asked for past the study's end, and no other."""
    origins = origins_of(encoding, tau)
    return step in origins or (not encoding.timing.final and step > origins[-1])


def require_predictable(encoding: Encoding, plan: str, tau: int, steps: np.ndarray) -> None:
    for step in np.unique(steps).tolist():
        if not is_predictable(encoding, tau, step):
            require_start(encoding, plan, tau, step, origins_of(encoding, tau))


def judge_patients(query: Query, encoding: Encoding, fitted: PatientPlan) -> pd.DataFrame:
    """Where several reasons hold, the one that the user should mend first is given."""
    timing = encoding.timing
    support = fitted.support
    verdict, chance = support.judge(query.cohort, query.rows)
    reason = np.array([REASONS.get(int(code), "") for code in verdict], dtype=object)
    reason[verdict == BARRED_LATER] = f"the patient may well come to {later_barrier(support.barriers)}"
    for barrier in reversed(support.barriers):
        if barrier.stage == 0:
            covered = query.at_decision(barrier.covers(query.cohort))
            reason[(verdict == BARRED) & covered] = f"hardly anyone with {barrier.text} starts the plan"
    lacking = hangs_on_blanks(query, encoding, fitted.predictor)
    reason = np.where(lacking == "", reason, lacking)
    for feature in encoding.features:
        values = query.at_decision(query.cohort.state[feature.name])
        reason[feature.out_of_reach(values)] = f"{feature.name} lies far outside the data; check its unit"
    unread = unread_by_rules(query, encoding, fitted.predictor.plan)
    for text, patients in (unread | incomplete(query, encoding, fitted.steps_needed)).items():
        reason[patients] = text
    if isinstance(eligible := fitted.predictor.plan.eligible, Condition):
        truth = query.at_decision(eligible.truth(query.cohort))
        reason[truth == 0] = f"the patient is not eligible: {eligible.text}"
        reason[truth == UNDECIDED] = (
            f"the patient is not known to be eligible, for a blank in: {eligible.text}"
        )
    reason[query.step >= timing.steps] = "the decision comes later than any time in the study"
    reason[~query.present] = "the patient is not observed at the decision time"
    reason[query.ended] = f"the patient's rows have already ended, with {' or '.join(encoding.roles.events)}"
    columns = {
        "decision_time": [timing.decision_time(step) for step in query.step],
        "outcome_time": [timing.outcome_time(step, fitted.tau) for step in query.step],
        "supported": reason == "",
        "follow_chance": np.where(query.present, chance, np.nan),
        "reason": reason,
    }
    return pd.DataFrame(columns, query.records.ids)


def unread_by_rules(query: Query, encoding: Encoding, plan: Plan) -> dict[str, np.ndarray]:
    """Patients who lack a column that a rule needs now, or later if training always had it by now."""
    known_from = encoding.completeness.known_from
    found: dict[str, np.ndarray] = {}
    for stage, rule in rules_of(plan):
        undecided = query.at_decision(rule.undecided(query.cohort))
        if rule.reads_past:
            short = query.holes.count > encoding.completeness.most_holes
            found["the plan's rule reads the patient's past, and rows are missing; give all of them"] = short
        if stage == 0:
            found["the plan's rule divides zero by zero for this patient"] = undecided
        for name in rule.reads:
            text = f"the plan's rule reads {name}, of which this patient has no value"
            blank = np.isnan(query.at_decision(query.cohort.state[name]))
            due = (stage == 0) | (query.step >= known_from.get(name, np.inf))
            found[text] = found.get(text, False) | (undecided & blank & due)
    return found


def incomplete(query: Query, encoding: Encoding, steps_needed: int | None) -> dict[str, np.ndarray]:
    """Patients whose history is unknown in a way that no training history was."""
    completeness = encoding.completeness
    holes = query.holes
    treatment = encoding.roles.joint_treatment
    short = holes.count > completeness.most_holes
    wanted = "all of them"
    if steps_needed is not None:
        short &= holes.since < steps_needed
        wanted = f"at least the {steps_needed} before the decision's"
    found = {f"the prediction depends on earlier rows, with their {treatment}; give {wanted}": short}
    if not completeness.unknown_previous:
        text = "the previous treatment is unknown, which it never was in training; add the earlier rows"
        found[text] = holes.previous
    if len(encoding.rare_levels):
        rare = query.cohort.layout.count(np.isin(query.cohort.treatments.numpy(), encoding.rare_levels)) > 0
        found[f"the history has a level of {treatment} that is rare or unknown to the model"] = rare
    return found
