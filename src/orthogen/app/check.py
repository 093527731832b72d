"""What `orthogen check` shows: how a study was read, at the decision that `fit` will describe."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from torch import Tensor

from orthogen.diagnostics.audit import GAPS, Audit, caveat
from orthogen.diagnostics.barriers import MOST_UNSUPPORTED, behind, find_barriers
from orthogen.inference.brief import Brief
from orthogen.inference.intervals import LEAST_EFFECTIVE
from orthogen.plans.plan import Plan
from orthogen.plans.rules import rules_of
from orthogen.tables.design import Design
from orthogen.tables.panel import Panel

if TYPE_CHECKING:
    from orthogen.estimator import Estimator

MANY_GAPS = 0.02
MISSED_VISITS = (
    "Times are skipped, and a step without a row is taken to be like any other. If an event always gets "
    "a row and a missed visit does not, risks will be too high. Then add those rows, with the treatment "
    "of the time."
)


def section(title: str, entries: Mapping[str, object]) -> str:
    width = max(map(len, entries))
    return "\n".join([title, *(f"  {key:<{width}}  {value}" for key, value in entries.items())])


def check_study(estimator: "Estimator | Brief", panel: Panel) -> str:
    """Raises every problem, or describes the study."""
    design = estimator.check(panel)
    decisions = estimator.decisions(design)
    audit = Audit.of(panel, design)
    parts = [
        section("Columns. A guess is followed by the [argument] that would state it", audit.columns),
        section("Cohort", audit.cohort),
        section("Why follow-up ended", audit.endings),
    ]
    cautions = []
    for name, plan in design.plans.items():
        title = f"Plan '{name}' ({', '.join(estimator.plans[name])})"
        parts.append(section(title, at_decision(design, plan, decisions[name])))
        parts.append(section(f"Plan '{name}': windows from all decision times", audit.windows[name]))
        cautions += foreseen(design, plan, decisions[name])
    first = next(iter(design.plans.values()))
    lines = timeline(panel, design, first, decisions[first.name])
    parts.append("\n  ".join(["How the timing was read. These are one patient's own values", *lines]))
    verdict = "\n- ".join(["It can be fitted, but expect answers to be withheld:", *cautions])
    note = caveat(panel.roles, audit.losses)
    if panel.roles.event is not None and audit.cohort[GAPS] > MANY_GAPS * audit.cohort["rows"]:
        parts.append(MISSED_VISITS)
    parts.append((f"{verdict}\n{note}" if cautions else f"No problems found. {note}").rstrip())
    return "\n\n".join(parts)


def reaching(plan: Plan, design: Design, step: int, stage: int) -> Tensor:
    """The rows at which `stage` is due, of the patients who have followed the plan from `step`."""
    cohort = design.cohort
    origins = plan.origins(cohort) if stage == 0 else plan.followed(cohort)[:, stage - 1]
    return cohort.ahead(origins & cohort.at(step), -stage) & cohort.at_risk


def followers_from(plan: Plan, design: Design, step: int) -> Tensor:
    return plan.completed(design.cohort) & design.cohort.at(step)


def at_decision(design: Design, plan: Plan, step: int) -> dict[str, object]:
    timing = design.encoding.timing
    clock = design.encoding.roles.time
    entries: dict[str, object] = {
        "decision": f"{clock} {timing.decision_time(step)} [at]",
        "outcome": f"{clock} {timing.outcome_time(step, plan.tau)}",
        "patients then": int(reaching(plan, design, step, 0).sum()),
        "patients who follow, by step": ", ".join(
            map(str, design.cohort.by_step(plan.followed(design.cohort))[step].tolist())
        ),
    }
    for stage, rule in rules_of(plan):
        assigned = rule(design.cohort)[reaching(plan, design, step, stage)].numpy()
        shares = {
            level: np.sum(assigned == code) / max(len(assigned), 1)
            for code, level in enumerate(design.encoding.levels)
        }
        given = ", ".join(f"{level} to {share:.1%}" for level, share in sorted(shares.items()) if share)
        entries[f"the rule of step {stage + 1} gives"] = f"{given}, of the {len(assigned)} who come to it"
    return entries


def foreseen(design: Design, plan: Plan, step: int) -> list[str]:
    """The reasons for withholding an answer that need no model to be seen."""
    found = []
    followers = int(followers_from(plan, design, step).sum())
    if followers < LEAST_EFFECTIVE:
        found.append(
            f"Only {followers} patients follow plan '{plan.name}', and an answer needs an effective "
            f"{LEAST_EFFECTIVE}. Try a shorter plan."
        )
    barriers = find_barriers(plan, design.cohort, design.encoding)
    for stage in range(plan.tau):
        barred = behind(barriers, stage, design.cohort)[reaching(plan, design, step, stage)]
        if (share := float(barred.float().mean())) > MOST_UNSUPPORTED:
            who = " or ".join(barrier.text for barrier in barriers if barrier.stage == stage)
            found.append(
                f"Hardly anyone with {who} takes step {stage + 1} of plan '{plan.name}' and stays observed, "
                f"and they are {share:.0%} of those who come to it. Use a rule that makes an exception."
            )
    return found


def timeline(panel: Panel, design: Design, plan: Plan, origin: int) -> list[str]:
    """One follower's window in words, to show how the timing was read. It holds patient data."""
    roles = panel.roles
    timing = panel.timing
    cohort = design.cohort
    followers = np.flatnonzero(followers_from(plan, design, origin).numpy())
    ends = cohort.reached(followers, plan.tau)
    # An event shows its own timing, and a late one shows the most steps.
    chosen = int(np.argmax(cohort.layout.step[ends] + plan.tau * cohort.has_event.numpy()[ends]))
    patient = cohort.layout.patient[followers[chosen : chosen + 1]]
    last = int(cohort.layout.step[ends[chosen]])
    own = design.encoding.timeline(panel.records.select(patient))

    def shown(name: str, step: int) -> str:
        value = own.known(name)[own.layout.step == step][0]
        labels = panel.records.labels.get(name)
        text = "blank" if np.isnan(value) else labels[int(value)] if labels else f"{value:.6g}"
        return f"{name} = {text} ({roles.time} {timing.decision_time(step - roles.is_after(name))})"

    history = [feature.name for feature in design.encoding.features if feature.name not in roles.static]
    lines = [
        f"Patient '{panel.records.ids[patient[0]]}', plan '{plan.name}', at={timing.decision_time(origin)}"
    ]
    for step in range(origin, last):
        known = [shown(name, step) for name in history if timing.first_row + step >= roles.is_after(name)]
        lines += [
            f"known:    {', '.join(known) or 'nothing that varies'}",
            f"then:     {shown(roles.treatment, step)}",
        ]
    kind = int(cohort.status[ends[chosen]] * cohort.has_event[ends[chosen]])
    outcomes = [] if kind else [shown(name, last) for name in roles.outcomes]
    outcomes += [
        f"{name} = {int(kind == code)} ({roles.time} {design.encoding.time_of(name, last)})"
        for code, name in enumerate(roles.events, 1)
    ]
    return [*lines, f"outcome:  {', '.join(outcomes)}"]
