"""The times at which a plan can start, and the one that answers describe unless the user names another."""

from collections.abc import Iterable
from dataclasses import replace

import torch
from torch import Tensor

from orthogen.data.cohort import UNKNOWN, Cohort, shifted
from orthogen.errors import InputError
from orthogen.plans.expressions import as_written
from orthogen.plans.plan import Plan
from orthogen.plans.rules import Rule, rules_of
from orthogen.tables.changes import require_sound_change
from orthogen.tables.encoding import Encoding

LEAST_TREATED = 20
FIRST = "first"
ALL = "all"
POOLED = -1
"""Stands for a step where answers pool the decisions of several."""


def with_starts(plan: Plan, cohort: Cohort, encoding: Encoding) -> Plan:
    """Leaves out the times at which nobody has a treatment yet, or a column that a rule needs.

    Raises:
        InputError: If a rule needs a column that some patients have and others lack.
    """
    steps = cohort.origin_steps(plan.tau)
    treated = cohort.by_step(cohort.treatments != UNKNOWN) > 0
    for stage in range(plan.tau):
        steps = steps & shifted(treated, stage)
    if not steps.any():
        return plan  # `require_support` says why
    plan = starting_at(plan, steps)
    for stage, rule in rules_of(plan):
        too_early = (cohort.by_step(undecided(plan, stage, cohort)) > 0) & nobody_has(rule.reads, cohort)
        steps = steps & ~shifted(too_early, stage)
    # With no time left, the refusal describes those that were tried.
    plan = starting_at(plan, steps) if steps.any() else plan
    for stage, rule in rules_of(plan):
        require_decided(plan, stage, rule, cohort, encoding)
        if rule.reads_natural:
            require_sound_change(plan, stage, rule, cohort)
    return plan


def starting_at(plan: Plan, steps: Tensor) -> Plan:
    return replace(plan, starts=tuple(steps.nonzero()[:, 0].tolist()))


def undecided(plan: Plan, stage: int, cohort: Cohort) -> Tensor:
    return plan.faces(cohort, stage) & dict(rules_of(plan))[stage].undecided(cohort)


def nobody_has(columns: Iterable[str], cohort: Cohort) -> Tensor:
    """The steps at which one of the columns has not been measured in any patient."""
    lacking = torch.zeros(cohort.steps, dtype=torch.bool)
    for name in columns:
        lacking |= cohort.by_step(cohort.at_risk & ~cohort.state[name].isnan()) == 0
    return lacking


def require_decided(plan: Plan, stage: int, rule: Rule, cohort: Cohort, encoding: Encoding) -> None:
    rows = undecided(plan, stage, cohort)
    if not rows.any():
        return
    place = f"In plan '{plan.name}', step \"{rule.text[:80]}\""
    patients = f"{cohort.patients_in(rows)} of {len(cohort)} patients"
    first = f"{encoding.roles.time} {encoding.timing.decision_time(int(cohort.step[rows].min()))}"
    blank = [name for name in rule.reads if cohort.state[name][rows].isnan().any()]
    if not blank:
        raise InputError(f"{place}: it divides zero by zero for {patients}, first at {first}.")
    name = max(blank, key=lambda name: int(cohort.state[name][rows].isnan().sum()))
    lack = "have no previous value of" if name in encoding.roles.treatments else "have never had measured"
    raise InputError(
        f"{place}: it reads '{name}', which {patients} {lack} when the rule applies, first at {first}. "
        f'Say what they get, as in "LEVEL if missing({as_written(name)}) else {rule.text[:80]}".'
    )


def first_decision(plans: list[Plan], cohort: Cohort) -> int:
    """The first step at which plans of one length can all start, so that they can be compared.

    Where it can, it passes over times with hardly any patients, and those at which nobody takes one of
    a plan's steps, such as a baseline at which all are untreated.
    """
    possible = torch.stack([cohort.by_step(plan.origins(cohort)) > 0 for plan in plans]).all(0)
    if not possible.any():
        names = ", ".join(f"'{plan.name}'" for plan in plans)
        raise InputError(f"The plans {names} can start at no common time. Fit them apart.")
    busy = cohort.by_step(cohort.treatments != UNKNOWN) >= LEAST_TREATED
    taken = torch.stack([takers_by_start(plan, cohort) for plan in plans]) > 0
    ordinary = possible & torch.stack([shifted(busy, stage) for stage in range(plans[0].tau)]).all(0)
    preferences = (ordinary & taken.all(0), ordinary & taken.any(0), ordinary, possible)
    return next(int(steps.nonzero()[0]) for steps in preferences if steps.any())


def takers_by_start(plan: Plan, cohort: Cohort) -> Tensor:
    """For each start, the patients who take the least taken of the plan's stages."""
    takers = [shifted(cohort.by_step(plan.complies(cohort, stage)), stage) for stage in range(plan.tau)]
    return torch.stack(takers).amin(0)


def require_followers(plan: Plan, cohort: Cohort, step: int, encoding: Encoding) -> None:
    followers = cohort.by_step(plan.followed(cohort))
    counts = (followers.sum(0) if step == POOLED else followers[step]).tolist()
    if counts[-1]:
        return
    timing = encoding.timing
    start = "any time" if step == POOLED else f"{encoding.roles.time} {timing.decision_time(step)}"
    others = followers[:, -1]
    way_out = "Try a shorter plan, or one that the data contain."
    if others.any():
        best = int(others.argmax())
        way_out = f"Try at={timing.decision_time(best)}, from where {int(others[best])} do, or another plan."
    raise InputError(
        f"Nobody follows plan '{plan.name}' through its step {counts.index(0) + 1} from "
        f"{start} "
        f"({', '.join(map(str, counts))} patients by step). {way_out}"
    )


def origins_of(encoding: Encoding, tau: int) -> list[int]:
    return [step - tau for step in encoding.label_steps if step >= tau]


def listed_times(encoding: Encoding, steps: list[int]) -> str:
    times = [str(encoding.timing.decision_time(step)) for step in steps]
    return ", ".join(times if len(times) < 8 else [*times[:3], "...", times[-1]])


def require_start(encoding: Encoding, plan: str, tau: int, step: int, starts: list[int]) -> None:
    if step in starts:
        return
    timing = encoding.timing
    cause = "at that time nobody is eligible, or has a treatment for it or a value that its rule reads"
    way_out = f"Use at={listed_times(encoding, starts)}"
    if step not in origins_of(encoding, tau):
        lengths = [end - step for end in encoding.label_steps if end > step]
        if lengths:
            way_out += f", or a plan of length {min(lengths, key=lambda length: abs(length - tau))}"
        cause = (
            f"it would end at {timing.outcome_time(step, tau)}, when the study does not record "
            f"'{(encoding.roles.events or encoding.roles.outcomes)[0]}'"
        )
    raise InputError(f"Plan '{plan}' cannot start at {timing.decision_time(step)}: {cause}. {way_out}.")
