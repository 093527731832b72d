"""What a study's data hold before any model is fitted: who counts, who follows, and when."""

from dataclasses import dataclass

import numpy as np
import torch

from orthogen.data.cohort import UNKNOWN, Cohort
from orthogen.diagnostics.readings import describe_columns
from orthogen.plans.plan import Plan
from orthogen.tables.design import CHECK, STOP, TRAIN, Design
from orthogen.tables.panel import Panel

DROPOUT_NOTE = "Results describe the outcome had everyone stayed observed. Deaths count as dropout."


@dataclass(frozen=True)
class Audit:
    """Counts only, so that a saved model may keep it.

    Attributes:
        cohort: The patients and rows, and how they are used.
        windows: Per plan, the windows by what becomes of them.
        followers: Per plan, the patients who follow it through each step from some origin.
        columns: How each column was read.
    """

    cohort: dict[str, int]
    windows: dict[str, dict[str, int]]
    followers: dict[str, list[int]]
    columns: dict[str, str]

    @classmethod
    def of(cls, panel: Panel, design: Design) -> "Audit":
        cohort = design.cohort
        plans = design.plans
        records = panel.records
        starts = torch.stack([plan.origins(cohort) for plan in plans.values()]).any(0)
        usable = cohort.patients_in(starts)
        stay = cohort.patients_in((cohort.at_risk | cohort.observed) & (cohort.step == cohort.steps - 1))
        timing = design.encoding.timing
        end = timing.first_row + timing.steps if timing.steps < panel.timing.steps else np.inf
        same_patient = np.diff(records.layout.patient) == 0
        counts = {
            "patients": len(cohort),
            "patients kept: observed at some origin": usable,
            "patients dropped: never observed at an origin": len(cohort) - usable,
            "patients who leave before the last outcome time": len(cohort) - stay,
            "patients for fitting": int((design.part == TRAIN).sum()),
            "patients for stopping": int((design.part == STOP).sum()),
            "patients for checking calibration": int((design.part == CHECK).sum()),
            "other patients, whose rows are all past follow_up": len(panel.all_records.ids) - len(cohort),
            "rows": len(records.layout),
            "rows dropped: past follow_up": panel.rows_past_follow_up,
            "rows dropped: later than all but a few patients' last outcome": int((records.tick >= end).sum()),
            "skipped times, read as gaps": int((np.diff(records.tick)[same_patient] - 1).sum()),
        }
        followers = {
            name: [cohort.patients_in(rows) for rows in plan.followed(cohort).T]
            for name, plan in plans.items()
        }
        windows = {name: window_flow(plan, cohort) for name, plan in plans.items()}
        return cls(counts, windows, followers, describe_columns(panel, design.encoding))


def window_flow(plan: Plan, cohort: Cohort) -> dict[str, int]:
    """Windows that leave the plan or the study still train the models, up to that point."""
    alive = plan.origins(cohort)
    flow = {
        "dropped: the plan cannot start then": int((cohort.at_risk & ~alive).sum()),
        "kept": int(alive.sum()),
    }
    for stage in range(plan.tau):
        for reason, stays in (
            ("kept until a blank treatment", cohort.treatments != UNKNOWN),
            ("kept until another treatment", cohort.treatments == plan.assigned(cohort, stage)),
            ("kept until dropout, a gap or a blank outcome", plan.complies(cohort, stage)),
        ):
            flow[reason] = flow.get(reason, 0) + int((alive & ~cohort.ahead(stays, stage)).sum())
            alive = alive & cohort.ahead(stays, stage)
    return flow | {"followed to the outcome": int(alive.sum())}
