"""What a study's data hold before any model is fitted: who counts, who follows, and when."""

from dataclasses import dataclass

import torch

from orthogen.data.cohort import UNKNOWN, Trajectories, ahead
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
        data, exists, plans = design.data, panel.records.exists, design.plans
        between = exists.cumsum(1).astype(bool) & exists[:, ::-1].cumsum(1)[:, ::-1].astype(bool)
        usable = torch.stack([plan.origins(data).any(1) for plan in plans.values()]).any(0)
        timing = design.encoding.timing
        end = timing.first_row + timing.steps if timing.steps < panel.timing.steps else exists.shape[1]
        cohort = {
            "patients": len(data),
            "patients kept: observed at some origin": int(usable.sum()),
            "patients dropped: never observed at an origin": int((~usable).sum()),
            "patients who leave before the last outcome time": int(
                (~(data.valid | data.observed)[:, -1]).sum()
            ),
            "patients for fitting": int((design.part == TRAIN).sum()),
            "patients for stopping": int((design.part == STOP).sum()),
            "patients for checking calibration": int((design.part == CHECK).sum()),
            "rows": int(exists.sum()),
            "rows dropped: past follow_up": panel.rows_past_follow_up,
            "rows dropped: later than all but a few patients' last outcome": int(exists[:, end:].sum()),
            "skipped times, read as gaps": int((between & ~exists).sum()),
        }
        followers = {name: plan.followed(data).any(1).sum(0).tolist() for name, plan in plans.items()}
        windows = {name: window_flow(plan, data) for name, plan in plans.items()}
        return cls(cohort, windows, followers, describe_columns(panel, design.encoding))


def window_flow(plan: Plan, data: Trajectories) -> dict[str, int]:
    """Windows that leave the plan or the study still train the models, up to that point."""
    alive = plan.origins(data)
    flow = {
        "dropped: the plan cannot start then": int((data.valid & ~alive).sum()),
        "kept": int(alive.sum()),
    }
    for stage in range(plan.tau):
        for reason, stays in (
            ("kept until a blank treatment", data.treatments != UNKNOWN),
            ("kept until another treatment", data.treatments == plan.assigned(data, stage)),
            ("kept until dropout, a gap or a blank outcome", plan.complies(data, stage)),
        ):
            flow[reason] = flow.get(reason, 0) + int((alive & ~ahead(stays, stage)).sum())
            alive = alive & ahead(stays, stage)
    return flow | {"followed to the outcome": int(alive.sum())}
