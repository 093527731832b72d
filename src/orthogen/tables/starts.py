"""The times at which a plan can start, and the one that answers describe unless the user names another."""

from collections.abc import Iterable
from dataclasses import replace

import torch
from torch import Tensor

from orthogen.data.cohort import UNKNOWN, Trajectories, ahead
from orthogen.errors import InputError
from orthogen.plans.plan import Plan
from orthogen.plans.rules import Rule, as_written
from orthogen.tables.encoding import Encoding

LEAST_TREATED = 20


def rules_of(plan: Plan) -> list[tuple[int, Rule]]:
    return [(stage, step) for stage, step in enumerate(plan.steps) if isinstance(step, Rule)]


def with_starts(plan: Plan, data: Trajectories, encoding: Encoding) -> Plan:
    """Leaves out the times at which nobody has a treatment yet, or a column that a rule needs.

    Raises:
        InputError: If a rule needs a column that some patients have and others lack.
    """
    steps = data.origin_steps(plan.tau)
    treated = (data.treatments != UNKNOWN).any(0, keepdim=True)
    for stage in range(plan.tau):
        steps = steps & ahead(treated, stage)[0]
    if not steps.any():
        return plan  # `require_support` says why
    plan = starting_at(plan, steps)
    for stage, rule in rules_of(plan):
        too_early = undecided(plan, stage, data).any(0) & nobody_has(rule.reads, data)
        steps = steps & ~ahead(too_early[None], stage)[0]
    # With no time left, the refusal describes those that were tried.
    plan = starting_at(plan, steps) if steps.any() else plan
    for stage, rule in rules_of(plan):
        require_decided(plan, stage, rule, data, encoding)
    return plan


def starting_at(plan: Plan, steps: Tensor) -> Plan:
    return replace(plan, starts=tuple(steps.nonzero()[:, 0].tolist()))


def undecided(plan: Plan, stage: int, data: Trajectories) -> Tensor:
    return plan.faces(data, stage) & (plan.assigned(data, stage) == UNKNOWN)


def nobody_has(columns: Iterable[str], data: Trajectories) -> Tensor:
    """The steps at which one of the columns has not been measured in any patient, (T,)."""
    lacking = torch.zeros(data.steps, dtype=torch.bool)
    for name in columns:
        lacking |= (data.state[name].isnan() | ~data.valid).all(0)
    return lacking


def require_decided(plan: Plan, stage: int, rule: Rule, data: Trajectories, encoding: Encoding) -> None:
    rows = undecided(plan, stage, data)
    if not rows.any():
        return
    place = f"In plan '{plan.name}', step \"{rule.text[:80]}\""
    patients = f"{int(rows.any(1).sum())} of {len(data)} patients"
    first = f"{encoding.roles.time} {encoding.timing.decision_time(int(rows.any(0).nonzero()[0]))}"
    blank = [name for name in rule.reads if data.state[name][rows].isnan().any()]
    if not blank:
        raise InputError(f"{place}: it divides zero by zero for {patients}, first at {first}.")
    name = max(blank, key=lambda name: int(data.state[name][rows].isnan().sum()))
    lack = "have no previous value of" if name == encoding.roles.treatment else "have never had measured"
    raise InputError(
        f"{place}: it reads '{name}', which {patients} {lack} when the rule applies, first at {first}. "
        f'Say what they get, as in "LEVEL if missing({as_written(name)}) else {rule.text[:80]}".'
    )


def first_decision(plans: list[Plan], data: Trajectories) -> int:
    """The first step at which plans of one length can all start, so that they can be compared.

    Where it can, it passes over times with hardly any patients, and those at which nobody takes one of
    a plan's steps, such as a baseline at which all are untreated.
    """
    possible = torch.stack([plan.origins(data).any(0) for plan in plans]).all(0)
    if not possible.any():
        names = ", ".join(f"'{plan.name}'" for plan in plans)
        raise InputError(f"The plans {names} can start at no common time. Fit them apart.")
    busy = (data.treatments != UNKNOWN).sum(0, keepdim=True) >= LEAST_TREATED
    taken = torch.stack([takers_by_start(plan, data) for plan in plans]) > 0
    ordinary = possible & torch.stack([ahead(busy, stage)[0] for stage in range(plans[0].tau)]).all(0)
    preferences = (ordinary & taken.all(0), ordinary & taken.any(0), ordinary, possible)
    return next(int(steps.nonzero()[0]) for steps in preferences if steps.any())


def takers_by_start(plan: Plan, data: Trajectories) -> Tensor:
    """For each start, the patients who take the least taken of the plan's steps, (T,)."""
    takers = [ahead(plan.complies(data, stage), stage).sum(0) for stage in range(plan.tau)]
    return torch.stack(takers).amin(0)


def require_followers(plan: Plan, data: Trajectories, step: int, encoding: Encoding) -> None:
    followed = plan.followed(data)
    counts = followed[:, step].sum(0).tolist()
    if counts[-1]:
        return
    timing = encoding.timing
    others = followed[..., -1].sum(0)
    way_out = "Try a shorter plan, or one that the data contain."
    if others.any():
        best = int(others.argmax())
        way_out = f"Try at={timing.decision_time(best)}, from where {int(others[best])} do, or another plan."
    raise InputError(
        f"Nobody follows plan '{plan.name}' through its step {counts.index(0) + 1} from "
        f"{encoding.roles.time} {timing.decision_time(step)} "
        f"({', '.join(map(str, counts))} patients by step). {way_out}"
    )
