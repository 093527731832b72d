"""How much of a study's population lacks support for a plan, who they are, and who remains."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from orthogen.data.cohort import UNKNOWN, Cohort
from orthogen.data.limits import MIN_DISCLOSED
from orthogen.diagnostics import support as verdicts
from orthogen.diagnostics.barriers import MOST_UNSUPPORTED, Barrier, behind
from orthogen.diagnostics.gates import find_gate
from orthogen.diagnostics.support import (
    Support,
    count_followers,
    fit_chance,
    fit_follow_chance,
    least_chance,
    previous_level,
)
from orthogen.learning.windows import Windows
from orthogen.plans.ratios import Chances
from orthogen.plans.rules import Rule
from orthogen.regression.crossfit import Regression, Regressor
from orthogen.tables.encoding import Encoding

TRAITS_NAMED = 2
LEAST_TRAIT = 0.5  # SDs
THIN_ERRORS = 1.0  # by which the answer would move, if that for a thin tail were off by a whole SD
MOST_THIN = 0.1
NEXT_TO_NEVER = 2e-4
SELDOM = 0.05
DOSE_MARGIN = 0.25  # SDs past the doses that are given


def fit_support(windows: Windows, regressor: Regressor, barriers: list[Barrier]) -> Support:
    """Of a plan over the whole study, given its `barriers`."""
    plan = windows.plan
    cohort = windows.cohort
    network, out_of_fold = fit_follow_chance(plan, regressor)
    followers = cohort.patients_in(plan.outlasted(cohort))
    support = Support(network, count_followers(plan, cohort), followers, 0.0, barriers)
    # Those who are already known to lack support would draw the edge toward the others.
    rest = windows.origins & (support.verdicts(cohort, windows.origins) == verdicts.SUPPORTED)
    if rest.any():
        least = least_chance(out_of_fold[rest.numpy()], windows.followed[rest, -1], cohort.patient[rest])
        gate = find_gate(regressor, np.flatnonzero(rest.numpy()), windows.followed[rest, -1])
        support = replace(support, least_chance=least, gate=gate)
    return replace(support, barred_later=fit_barred_later(windows, regressor, support))


def barred_weights(windows: Windows, barriers: list[Barrier]) -> Tensor:
    """For each window that follows the plan up to a later step that nobody so placed takes, its ratio.

    Its mean over origins is the share who would come to such a step if all followed the plan.
    """
    plan = windows.plan
    cohort = windows.cohort
    reached = pad(windows.uncapped_ratios, (1, 0), value=1.0) * windows.origins[:, None]
    chance = windows.stage_chances()
    weights = torch.zeros(windows.origins.shape)
    for stage in range(plan.tau):
        barred = cohort.ahead(behind(barriers, stage, cohort) & ~cohort.ended, stage) & (stage > 0)
        if (step := plan.open_step(stage)) is not None:
            barred |= cohort.ahead(stranded(step, cohort, windows.chances), stage)
        elif stage > 0:
            takes = cohort.ahead(plan.complies(cohort, stage), stage)
            rest = cohort.ahead(plan.faces(cohort, stage), stage) & windows.origins & ~barred
            rest &= (cohort.by_step(rest & takes) > 0)[cohort.step]
            least = least_chance(chance[rest, stage].double().numpy(), takes[rest], cohort.patient[rest])
            barred |= chance[:, stage] < least
        weights = torch.where(barred & (weights == 0), reached[:, stage], weights)
    # One or two patients with large ratios are no evidence.
    return weights * (cohort.by_step(weights > 0) >= MIN_DISCLOSED)[cohort.step]


def stranded(step: Rule, cohort: Cohort, chances: Chances) -> Tensor:
    """The rows that an open step moves to a treatment which hardly anyone like them has."""
    level = step(cohort)
    moved = cohort.at_risk & (level != UNKNOWN) & (level != cohort.treatments)
    rows = moved & (chances.of_levels(level).treatment < NEXT_TO_NEVER)
    if cohort.doses is not None:
        doses = [part for part in cohort.parts if part.is_dose]
        for dose, natural, planned in zip(doses, cohort.doses.T, step.planned(cohort).doses.T, strict=True):
            assert dose.edges is not None
            margin = DOSE_MARGIN * dose.scale
            outside = (planned < dose.edges[0] - margin) | (planned > dose.edges[-1] + margin)
            rows |= cohort.at_risk & outside & (planned != natural)
    return rows


def fit_barred_later(windows: Windows, regressor: Regressor, support: Support) -> Regression | None:
    barred = barred_weights(windows, support.barriers)
    if not barred.any():  # the usual case
        return None
    supported = windows.origins & (support.verdicts(windows.cohort, windows.origins) == verdicts.SUPPORTED)
    by_step = windows.cohort.by_step
    if not (by_step(barred * supported) > MOST_UNSUPPORTED / 2 * by_step(supported)).any():
        return None
    weights = torch.where(barred > 0, barred, windows.uncapped_ratios[:, -1])
    return fit_chance(regressor, weights, barred > 0)[0]


@dataclass(frozen=True)
class Shortfall:
    """Of one plan, for every row of the study.

    Attributes:
        verdict: Of `Support`.
        weight: 1 where the patient lacks support at the start, and otherwise the `barred_weights`.
        thin: Whether followers are merely rare among such patients, with no sign that they are barred.
    """

    verdict: Tensor
    weight: Tensor
    thin: Tensor

    @classmethod
    def of(cls, windows: Windows, support: Support) -> "Shortfall":
        verdict = support.verdicts(windows.cohort, windows.origins)
        at_start = (verdict != verdicts.SUPPORTED) & (verdict != verdicts.BARRED_LATER)
        thin = (verdict == verdicts.UNLIKELY) & (not support.has_edge)
        return cls(verdict, torch.where(at_start, 1.0, barred_weights(windows, support.barriers)), thin)

    def lacking(self, windows: Windows, members: Tensor) -> Tensor:
        """How far each of the `members` counts as unsupported.

        Any small study has a thin tail. It counts only where it could move the answer beside its error.
        """
        by_step = windows.cohort.by_step
        ratios = windows.final_ratios * members
        error = by_step(ratios.square()).sqrt() / by_step(ratios).clamp(min=1e-12)  # in SDs
        tolerated = (THIN_ERRORS * error).clamp(max=MOST_THIN) * by_step(windows.origins & members)
        is_slight = (by_step(self.weight * members) <= tolerated)[windows.cohort.step]
        return self.weight * (members & ~(self.thin & is_slight))

    def excluded(self, windows: Windows, members: Tensor) -> Tensor:
        """The `members` that an answer among supported ones leaves out: none where that for all stands."""
        cohort = windows.cohort
        lacking = cohort.by_step(self.lacking(windows, members))
        withheld = lacking > MOST_UNSUPPORTED * cohort.by_step(windows.origins & members)
        return (self.verdict != verdicts.SUPPORTED) & members & withheld[cohort.step]

    def kinds(self, windows: Windows, support: Support, encoding: Encoding) -> dict[str, Tensor]:
        """The unsupported patients, in groups that are described in words."""
        cohort = windows.cohort
        kinds = {"all, as too few follow it at any time": self.verdict == verdicts.FEW_FOLLOWERS}
        previous = previous_level(cohort)
        for code, level in enumerate([*encoding.levels, "not recorded"]):
            text = f"those whose previous {encoding.roles.joint_treatment} is {level}"
            kinds[text] = (self.verdict == verdicts.NOBODY_THEN) & (previous == code)
        barred = self.verdict == verdicts.BARRED
        for barrier in support.barriers:
            if barrier.stage == 0:
                kinds[f"those with {barrier.text}"] = barred & barrier.covers(cohort)
                barred = barred & ~barrier.covers(cohort)
        unlikely = self.verdict == verdicts.UNLIKELY
        text = f"those whose chance of following it is under {100 * support.least_chance:.2g}%"
        if support.has_edge:
            text = "those whom a model of following it ranks below nearly every follower"
        if is_seldom_measured(unlikely, windows):
            text = "those whose outcome is hardly ever measured at the time when it ends"
        kinds[text + traits(unlikely, windows, encoding)] = unlikely
        at_start = self.verdict == verdicts.SUPPORTED
        at_risk = (self.verdict == verdicts.BARRED_LATER) | (at_start & (self.weight > 0))
        text = f"those who risk coming to {later_barrier(support.barriers)}"
        kinds[text + traits(at_risk, windows, encoding)] = at_risk
        return {text: rows for text, rows in kinds.items() if rows.any()}


def is_seldom_measured(origins: Tensor, windows: Windows) -> bool:
    """Whether these patients are still seen at the plan's end, and hardly ever have their outcome then."""
    cohort = windows.cohort
    tau = windows.plan.tau
    seen = origins & cohort.ahead(cohort.at_risk, tau)
    if cohort.patients_in(seen) < MIN_DISCLOSED:
        return False
    return float(cohort.ahead(cohort.observed, tau)[seen].double().mean()) < SELDOM


def later_barrier(barriers: list[Barrier]) -> str:
    """Barriers in the same columns are told once, with all their steps."""
    alike: dict[tuple[str, ...], list[Barrier]] = {}
    for barrier in barriers:
        if barrier.stage > 0:
            alike.setdefault(tuple(condition.column for condition in barrier.conditions), []).append(barrier)
    if not alike:
        return "a step that hardly anyone like them takes"
    return " or ".join(
        f"step {' or '.join(dict.fromkeys(str(x.stage + 1) for x in found))} with {found[0].text}"
        for found in alike.values()
    )


def traits(group: Tensor, windows: Windows, encoding: Encoding) -> str:
    """The features in which a group differs most from all the patients."""
    cohort = windows.cohort
    if cohort.patients_in(group) < MIN_DISCLOSED:
        return ""
    features = cohort.features()
    everyone = features[windows.origins]
    gaps = ((features[group].mean(0) - everyone.mean(0)) / everyone.std(0).clamp(min=1e-6)).numpy()
    named = [
        f"{'high' if gaps[k] > 0 else 'low'} {encoding.feature_names[k]}"
        for k in np.argsort(-np.abs(gaps))[:TRAITS_NAMED]
        if abs(gaps[k]) > LEAST_TRAIT
    ]
    return f", mostly with {' and '.join(named)}" if named else ""
