"""What a study's data hold before any model is fitted: who counts, who follows, and when."""

from dataclasses import dataclass, field

import numpy as np

from orthogen.data.cohort import UNKNOWN, Cohort, Status
from orthogen.diagnostics.readings import describe_columns
from orthogen.plans.plan import Plan
from orthogen.tables.design import CHECK, STOP, TRAIN, Design
from orthogen.tables.panel import Panel
from orthogen.tables.roles import Roles

GAPS = "skipped times, read as gaps"


def caveat(roles: Roles, losses: bool) -> str:
    """What a study's answers mean, given how its patients' rows end. It may be empty."""
    sentences = []
    if losses and roles.ends:
        cause = "" if roles.censored is None else f", and '{roles.censored}' never happened"
        sentences.append(f"Results are as if nobody had been lost to follow-up{cause}.")
    elif losses:
        sentences.append(
            "Results describe the outcome had everyone stayed observed. Any deaths count as dropout, "
            "unless you name their column as event=."
        )
    if roles.competing is not None:
        sentences.append(
            f"Effects are total effects: '{roles.competing}' still happens, and rules out '{roles.event}'."
        )
    if roles.discharge:
        after = "the discharged never have the event" if roles.events else "usual care follows its last step"
        sentences.append(f"A plan applies while the patient is in care, and {after}.")
    return " ".join(sentences)


@dataclass(frozen=True)
class Audit:
    """Counts only, so that a saved model may keep it.

    Attributes:
        cohort: The patients and rows, and how they are used.
        windows: Per plan, the windows by what becomes of them.
        followers: Per plan, the patients who follow it through each step from some origin.
        columns: How each column was read.
        endings: The patients by why their follow-up ended.
        losses: Whether any were lost before the last outcome.
    """

    cohort: dict[str, int]
    windows: dict[str, dict[str, int]]
    followers: dict[str, list[int]]
    columns: dict[str, str]
    endings: dict[str, int] = field(default_factory=dict)
    losses: bool = True

    @classmethod
    def of(cls, panel: Panel, design: Design) -> "Audit":
        cohort = design.cohort
        plans = design.plans
        records = panel.records
        usable = cohort.patients_in(design.origins)
        stay = cohort.patients_in((cohort.at_risk | cohort.observed) & (cohort.step == cohort.steps - 1))
        timing = design.encoding.timing
        end = timing.first_row + timing.steps if timing.steps < panel.timing.steps else np.inf
        same_patient = np.diff(records.layout.patient) == 0
        past = "follow_up" if records.endings is None else "follow_up or their ending"
        counts = {name: count for name, count in panel.record_counts.items() if count} | {
            "patients": len(cohort),
            "patients kept: observed at some origin": usable,
            "patients dropped: never observed at an origin": len(cohort) - usable,
            "patients who leave before the last outcome time": len(cohort) - stay,
            "patients for fitting": int((design.part == TRAIN).sum()),
            "patients for stopping": int((design.part == STOP).sum()),
            "patients set aside for comparing learners": int((design.part == CHECK).sum()),
            f"other patients, whose rows are all past {past}": len(panel.all_records.ids) - len(cohort),
            "rows": len(records.layout),
            "rows dropped: past follow_up": panel.rows_past_follow_up,
            "rows dropped: later than all but a few patients' last outcome": int((records.tick >= end).sum()),
            GAPS: int((np.diff(records.tick)[same_patient] - 1).sum()),
        }
        if records.endings is not None:
            counts["rows dropped: after an ending"] = panel.rows_after_endings
        if panel.roles.events and records.endings is not None:
            counts["events after a gap or a blank treatment, which no plan counts"] = records.endings.unplaced
        if len(panel.roles.flags) > 1 and records.endings is not None:
            counts[f"rows with two endings, read as {' before '.join(panel.roles.flags)}"] = (
                records.endings.doubles
            )
        followers = {
            name: [cohort.patients_in(rows) for rows in plan.followed(cohort).T]
            for name, plan in plans.items()
        }
        windows = {name: window_flow(plan, cohort) for name, plan in plans.items()}
        finished = cohort.ended | (cohort.step == cohort.steps - 1) & (
            cohort.known if cohort.shape.ends else cohort.observed
        )
        lost = (cohort.by_patient(finished) == 0).numpy()
        columns = describe_columns(panel, design.encoding)
        return cls(counts, windows, followers, columns, why_ended(panel, design, lost), bool(lost.any()))


def why_ended(panel: Panel, design: Design, lost: np.ndarray) -> dict[str, int]:
    """`lost` is a mask of the patients who have neither an ending nor the last outcome."""
    roles = panel.roles
    cohort = design.cohort
    kinds = {f"the event, {roles.event}": Status.EVENT} if roles.event else {}
    if roles.competing is not None:
        kinds[f"the competing event, {roles.competing}"] = Status.COMPETING
    if roles.discharge:
        kinds["discharge"] = Status.DISCHARGED
    counts = {reason: cohort.patients_in(cohort.status == status) for reason, status in kinds.items()}
    endings = panel.records.endings
    if endings is not None and roles.censored is not None:
        censored = lost & endings.flagged & (endings.status == Status.LOST)
        counts[f"censoring, {roles.censored}"] = int(censored.sum())
        lost = lost & ~censored
    counts["lost, with no reason given"] = int(lost.sum())
    return counts | {"the study's end": len(cohort) - sum(counts.values())}


def window_flow(plan: Plan, cohort: Cohort) -> dict[str, int]:
    """Windows that leave the plan or the study still train the models, up to that point."""
    alive = plan.origins(cohort)
    flow = {
        "dropped: the plan cannot start then": int((cohort.at_risk & ~alive).sum()),
        "kept": int(alive.sum()),
    }
    for stage in range(plan.tau):
        alive = alive & ~cohort.ended_within(stage)
        for reason, stays in (
            ("kept until a blank treatment", cohort.treatments != UNKNOWN),
            ("kept until another treatment", plan.takes(cohort, stage)),
            ("kept until dropout, a gap or a blank outcome", plan.complies(cohort, stage)),
        ):
            flow[reason] = flow.get(reason, 0) + int((alive & ~cohort.ahead(stays, stage)).sum())
            alive = alive & cohort.ahead(stays, stage)
    return flow | {"followed to the outcome": int(plan.completed(cohort).sum())}
