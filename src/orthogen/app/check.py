"""What `orthogen check` shows: how a study was read, at the decision that `fit` will describe."""

from collections.abc import Mapping

import numpy as np
from torch import Tensor

from orthogen.diagnostics.audit import GAPS, Audit, caveat
from orthogen.diagnostics.barriers import MOST_UNSUPPORTED, behind, find_barriers
from orthogen.diagnostics.flow import flow
from orthogen.inference.brief import Brief
from orthogen.inference.intervals import LEAST_EFFECTIVE
from orthogen.plans.plan import Plan
from orthogen.plans.rules import rules_of
from orthogen.plans.written import in_brief
from orthogen.tables.design import Design
from orthogen.tables.panel import Panel
from orthogen.tables.starts import FIRST, POOLED

MANY_GAPS = 0.02
MISSED_VISITS = (
    "Times are skipped, and a step without a row is taken to be like any other. If an event always gets "
    "a row and a missed visit does not, risks will be too high. Then add those rows, with the treatment "
    "of the time."
)


def section(title: str, entries: Mapping[str, object]) -> str:
    width = max(map(len, entries))
    return "\n".join([title, *(f"  {key:<{width}}  {value}" for key, value in entries.items())])


def check_study(brief: Brief, panel: Panel) -> str:
    """Raises every problem, or describes the study."""
    design = brief.check(panel)
    decisions = brief.decisions(design)
    starts = {name: brief.starts(design, name, decision) for name, decision in decisions.items()}
    audit = Audit.of(panel, design)
    parts = [
        section("Columns. A guess is followed by the [argument] that would state it", audit.columns),
        section("Cohort", audit.cohort),
        section("Why follow-up ended", audit.endings),
    ]
    if brief.eligible is not None:
        parts.append(section(f"Eligible: {brief.eligible}", flow(design, next(iter(starts.values())))))
    cautions = []
    for name, plan in design.plans.items():
        title = f"Plan '{name}' ({', '.join(in_brief(brief.plans[name]))})"
        parts.append(
            section(
                title, when(brief, design, plan, decisions[name]) | at_decision(design, plan, starts[name])
            )
        )
        parts.append(section(f"Plan '{name}': windows from all decision times", audit.windows[name]))
        cautions += foreseen(design, plan, starts[name])
    first = next(iter(design.plans.values()))
    lines = timeline(panel, design, first, starts[first.name])
    parts.append("\n  ".join(["How the timing was read. These are one patient's own values", *lines]))
    verdict = "\n- ".join(["It can be fitted, but expect answers to be withheld:", *cautions])
    note = caveat(panel.roles, audit.losses)
    if panel.roles.event is not None and audit.cohort[GAPS] > MANY_GAPS * audit.cohort["rows"]:
        parts.append(MISSED_VISITS)
    parts.append((f"{verdict}\n{note}" if cautions else f"No problems found. {note}").rstrip())
    return "\n\n".join(parts)


def reaching(plan: Plan, design: Design, starts: Tensor, stage: int) -> Tensor:
    """The rows at which `stage` is due, of the patients who have followed the plan from the `starts`."""
    cohort = design.cohort
    origins = starts if stage == 0 else starts & plan.followed(cohort)[:, stage - 1]
    return cohort.ahead(origins, -stage) & cohort.at_risk


def when(brief: Brief, design: Design, plan: Plan, step: int) -> dict[str, object]:
    if step == POOLED:
        times = "each patient's first eligible time" if brief.at == FIRST else "every eligible time"
        return {"decision": f"{times} [at]", "outcome": f"{plan.tau} steps on"}
    timing = design.encoding.timing
    clock = design.encoding.roles.time
    return {
        "decision": f"{clock} {timing.decision_time(step)} [at]",
        "outcome": f"{clock} {timing.outcome_time(step, plan.tau)}",
    }


def at_decision(design: Design, plan: Plan, starts: Tensor) -> dict[str, object]:
    cohort = design.cohort
    followers = [cohort.patients_in(rows & starts) for rows in plan.followed(cohort).T]
    entries: dict[str, object] = {
        "patients then": cohort.patients_in(starts),
        "patients who follow, by step": ", ".join(map(str, followers)),
    }
    for stage, rule in rules_of(plan):
        rows = reaching(plan, design, starts, stage)
        planned = rule.planned(cohort)
        if rule.is_usual:
            continue
        if cohort.doses is not None:
            changes = zip(design.encoding.doses, (planned.doses - cohort.doses)[rows].nanmean(0), strict=True)
            given = ", ".join(f"{dose.name} {change:+.3g} on average" for dose, change in changes)
        else:
            shares = zip(design.encoding.levels, planned.shares[rows].nanmean(0).tolist(), strict=True)
            given = ", ".join(f"{level} to {share:.1%}" for level, share in sorted(shares) if share > 0)
        entries[f"the rule of step {stage + 1} gives"] = f"{given}, of the {int(rows.sum())} who come to it"
    return entries


def foreseen(design: Design, plan: Plan, starts: Tensor) -> list[str]:
    """The reasons for withholding an answer that need no model to be seen."""
    found = []
    followers = design.cohort.patients_in(plan.completed(design.cohort) & starts)
    if followers < LEAST_EFFECTIVE:
        found.append(
            f"Only {followers} patients follow plan '{plan.name}', and an answer needs an effective "
            f"{LEAST_EFFECTIVE}. Try a shorter plan."
        )
    barriers = find_barriers(plan, design.cohort, design.encoding)
    for stage in range(plan.tau):
        barred = behind(barriers, stage, design.cohort)[reaching(plan, design, starts, stage)]
        if (share := float(barred.float().mean())) > MOST_UNSUPPORTED:
            who = " or ".join(barrier.text for barrier in barriers if barrier.stage == stage)
            found.append(
                f"Hardly anyone with {who} takes step {stage + 1} of plan '{plan.name}' and stays observed, "
                f"and they are {share:.0%} of those who come to it. Use a rule that makes an exception."
            )
    return found


def timeline(panel: Panel, design: Design, plan: Plan, starts: Tensor) -> list[str]:
    """One follower's window in words, to show how the timing was read. It holds patient data."""
    roles = panel.roles
    timing = panel.timing
    cohort = design.cohort
    followers = np.flatnonzero((plan.completed(cohort) & starts).numpy())
    if not len(followers):
        return []
    ends = cohort.reached(followers, plan.tau)
    # An event shows its own timing, and a late one shows the most steps.
    lengths = cohort.layout.step[ends] - cohort.layout.step[followers]
    chosen = int(np.argmax(lengths + plan.tau * cohort.has_event.numpy()[ends]))
    origin = int(cohort.layout.step[followers[chosen]])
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
            f"then:     {', '.join(shown(name, step) for name in roles.treatments)}",
        ]
    kind = int(cohort.status[ends[chosen]] * cohort.has_event[ends[chosen]])
    outcomes = [] if kind else [shown(name, last) for name in roles.outcomes]
    outcomes += [
        f"{name} = {int(kind == code)} ({roles.time} {design.encoding.time_of(name, last)})"
        for code, name in enumerate(roles.events, 1)
    ]
    return [*lines, f"outcome:  {', '.join(outcomes)}"]
