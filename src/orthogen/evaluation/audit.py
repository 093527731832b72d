"""What a study's data hold before any model is fitted: who counts, who follows, and when."""

from dataclasses import dataclass

import numpy as np
import torch

from orthogen.data.design import CHECK, STOP, TRAIN, Design
from orthogen.data.encoding import Encoding, aligned
from orthogen.data.panel import Panel
from orthogen.data.plans import Plan
from orthogen.data.trajectories import UNKNOWN, Trajectories, ahead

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
        usable = torch.stack([data.origins(plan.tau).any(1) for plan in plans.values()]).any(0)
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
            "skipped times, read as gaps": int((between & ~exists).sum()),
        }
        followers = {name: plan.followed(data).any(1).sum(0).tolist() for name, plan in plans.items()}
        windows = {name: window_flow(plan, data) for name, plan in plans.items()}
        return cls(cohort, windows, followers, describe_columns(panel, design.encoding))


def window_flow(plan: Plan, data: Trajectories) -> dict[str, int]:
    """Windows that leave the plan or the study still train the models, up to that point."""
    alive = data.origins(plan.tau)
    flow = {
        "dropped: no outcome time within follow-up": int((data.valid & ~alive).sum()),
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


def describe_columns(panel: Panel, encoding: Encoding) -> dict[str, str]:
    roles, records, timing = panel.roles, panel.records, panel.timing
    kinds = {"continuous": "continuous", "whole": "whole numbers", "binary": "binary"}
    grid = (
        f"steps of {roles.step} from each first row"
        if timing.clock.dated
        else f"steps of {timing.clock.step:g}"
    )
    columns = {
        roles.time: f"time in {grid}",
        roles.treatment: f"treatment: {', '.join(sorted(encoding.levels))}",
    }
    for outcome in encoding.outcomes:
        final = ", final, so never history" * (outcome.name in timing.final)
        columns[outcome.name] = f"outcome, {kinds[outcome.kind]}{final}"
    for feature in encoding.covariates:
        kind = "numbers" if feature.levels is None else f"text with {len(feature.levels)} common levels"
        constant = ", constant or blank, so unused" * (feature.scale == 0)
        columns[feature.name] = (
            f"{'static' if feature.name in roles.static else 'covariate'}, {kind}{constant}"
        )
    for name in (roles.treatment, *roles.outcomes, *roles.covariates):
        blank = np.isnan(records.values[name][records.exists]).mean()
        columns[name] += ", measured after its row's treatment" * roles.is_after(name)
        columns[name] += f", {blank:.0%} blank" if blank >= 0.005 else ""
    return columns


def timeline(panel: Panel, design: Design) -> list[str]:
    """One patient's first window in words, to show how the timing was read. It holds patient data."""
    plan, data, roles, timing = next(iter(design.plans.values())), design.data, panel.roles, panel.timing
    origins = data.origins(plan.tau)
    score = origins * (1 + plan.followed(data).sum(-1) + 0.5 * (torch.arange(data.steps) > 0))
    patient, origin = divmod(int(score.argmax()), data.steps)

    def shown(name: str, step: int) -> str:
        value = aligned(panel.records, roles, timing, name, data.steps)[patient, step]
        labels = panel.records.labels.get(name)
        text = "blank" if np.isnan(value) else labels[int(value)] if labels else f"{value:.6g}"
        return f"{name} = {text} ({roles.time} {timing.decision_time(step - roles.is_after(name))})"

    history = [feature.name for feature in design.encoding.features if feature.name not in roles.static]
    lines = [f"Patient '{panel.records.ids[patient]}', plan '{plan.name}', at={timing.decision_time(origin)}"]
    for step in range(origin, origin + plan.tau):
        known = [shown(name, step) for name in history if timing.first_row + step >= roles.is_after(name)]
        lines += [
            f"known:    {', '.join(known) or 'nothing that varies'}",
            f"then:     {shown(roles.treatment, step)}",
        ]
    return [*lines, f"outcome:  {', '.join(shown(name, origin + plan.tau) for name in roles.outcomes)}"]
