"""How much of a study's population lacks support for a plan, who they are, and who remains."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from orthogen.data.cohort import ahead
from orthogen.data.limits import MIN_DISCLOSED
from orthogen.diagnostics import support as verdicts
from orthogen.diagnostics.barriers import Barrier, behind, find_barriers
from orthogen.diagnostics.support import (
    MOST_UNSUPPORTED,
    Support,
    chances,
    count_followers,
    fit_chance,
    fit_follow_chance,
    least_chance,
    previous_level,
)
from orthogen.learning.nuisances import step_chances
from orthogen.learning.problem import Cohort
from orthogen.learning.windows import Windows
from orthogen.nn.laws import BernoulliLaw
from orthogen.tables.design import STOP, TRAIN, Design
from orthogen.tables.encoding import Encoding

BARRED_LATER_NETWORK = "barred later"
TRAITS_NAMED = 2
LEAST_TRAIT = 0.5  # SDs


def fit_support(design: Design, windows: Windows) -> Support:
    plan = windows.plan
    origins = windows.origins
    follows = plan.followed(design.data)[..., -1]
    network = fit_follow_chance(windows.nuisances, plan)
    barriers = find_barriers(plan, design.data, design.encoding)
    followers = int(follows.any(1).sum())
    support = Support(network, count_followers(plan, design.data), followers, 0.0, barriers)
    # Those who are already known to lack support would draw the edge toward the others.
    rest = origins & (support.verdicts(windows.cohort, origins) == verdicts.SUPPORTED)
    if rest.any():
        least = least_chance(chances(network, windows.cohort, rest), follows, rest)
        support = replace(support, least_chance=least)
    return replace(support, barred_later=fit_barred_later(design, windows, support))


def barred_weights(windows: Windows, barriers: list[Barrier]) -> Tensor:
    """For each window that follows the plan up to a later step that nobody so placed takes, its ratio.

    Its mean over origins, (N, T), is the share who would come to such a step if all followed the plan.
    """
    plan = windows.plan
    data = windows.cohort.data
    reached = pad(windows.ratios, (1, 0))
    chance = step_chances(plan, windows.cohort, windows.chances, 0.0)
    weights = torch.zeros(windows.origins.shape)
    for stage in range(1, plan.tau):
        takes = ahead(plan.complies(data, stage), stage)
        barred = ahead(behind(barriers, stage, data), stage)
        rest = ahead(plan.faces(data, stage), stage) & windows.origins & ~barred
        rest &= (rest & takes).any(0)
        barred |= chance[..., stage] < least_chance(chance[..., stage][rest].double().numpy(), takes, rest)
        weights = torch.where(barred & (weights == 0), reached[..., stage], weights)
    # One or two patients with large ratios are no evidence.
    return weights * ((weights > 0).sum(0) >= MIN_DISCLOSED)


def fit_barred_later(design: Design, windows: Windows, support: Support) -> BernoulliLaw | None:
    barred = barred_weights(windows, support.barriers)
    if not barred.any():  # the usual case, which needs no pass of the network
        return None
    supported = windows.origins & (support.verdicts(windows.cohort, windows.origins) == verdicts.SUPPORTED)
    if not ((barred * supported).sum(0) > MOST_UNSUPPORTED / 2 * supported.sum(0)).any():
        return None
    weights = torch.where(barred > 0, barred, windows.ratios[..., -1])
    if not all(weights[design.part == part].any() for part in (TRAIN, STOP)):
        return None

    def examples(cohort: Cohort) -> tuple[Tensor, Tensor]:
        patients = design.part == (TRAIN if cohort is windows.nuisances.problem.train else STOP)
        return weights[patients], barred[patients] > 0

    return fit_chance(windows.nuisances, windows.plan, BARRED_LATER_NETWORK, examples)


@dataclass(frozen=True)
class Shortfall:
    """Of one plan, for every origin of the study, (N, T).

    Attributes:
        verdict: Of `Support`.
        lacking: 1 where the patient lacks support at the start, and otherwise the `barred_weights`.
    """

    verdict: Tensor
    lacking: Tensor

    @classmethod
    def of(cls, windows: Windows, support: Support) -> "Shortfall":
        verdict = support.verdicts(windows.cohort, windows.origins)
        at_start = (verdict != verdicts.SUPPORTED) & (verdict != verdicts.BARRED_LATER)
        return cls(verdict, torch.where(at_start, 1.0, barred_weights(windows, support.barriers)))

    def excluded(self, origins: Tensor) -> Tensor:
        """Those left out of an answer among supported patients: nobody where the answer for all stands."""
        withheld = self.lacking.sum(0) > MOST_UNSUPPORTED * origins.sum(0)
        return (self.verdict != verdicts.SUPPORTED) & withheld

    def kinds(self, windows: Windows, support: Support, encoding: Encoding) -> dict[str, Tensor]:
        """The unsupported patients, in groups that are described in words."""
        data = windows.cohort.data
        kinds = {"all, as too few follow it at any time": self.verdict == verdicts.FEW_FOLLOWERS}
        previous = previous_level(data)
        for code, level in enumerate([*encoding.levels, "not recorded"]):
            text = f"those whose previous {encoding.roles.treatment} is {level}"
            kinds[text] = (self.verdict == verdicts.NOBODY_THEN) & (previous == code)
        barred = self.verdict == verdicts.BARRED
        for barrier in support.barriers:
            if barrier.stage == 0:
                kinds[f"those with {barrier.text}"] = barred & barrier.covers(data)
                barred = barred & ~barrier.covers(data)
        unlikely = self.verdict == verdicts.UNLIKELY
        text = f"those whose chance of following it is under {100 * support.least_chance:.2g}%"
        if support.least_chance > verdicts.LEAST_CHANCE:
            text = "those whom a model of following it ranks below nearly every follower"
        kinds[text + traits(unlikely, windows, encoding)] = unlikely
        at_start = self.verdict == verdicts.SUPPORTED
        at_risk = (self.verdict == verdicts.BARRED_LATER) | (at_start & (self.lacking > 0))
        text = f"those who risk coming to {later_barrier(support.barriers)}"
        kinds[text + traits(at_risk, windows, encoding)] = at_risk
        return {text: rows for text, rows in kinds.items() if rows.any()}


def later_barrier(barriers: list[Barrier]) -> str:
    first: dict[tuple[str, ...], Barrier] = {}
    for barrier in barriers:
        if barrier.stage > 0:
            first.setdefault(tuple(condition.column for condition in barrier.conditions), barrier)
    if not first:
        return "a later step that hardly anyone like them takes"
    return " or ".join(f"step {barrier.stage + 1} with {barrier.text}" for barrier in first.values())


def traits(group: Tensor, windows: Windows, encoding: Encoding) -> str:
    """The features in which a group differs most from all the patients."""
    data = windows.cohort.data
    if group.any(1).sum() < MIN_DISCLOSED:
        return ""
    features = data.features()
    everyone = features[windows.origins]
    gaps = ((features[group].mean(0) - everyone.mean(0)) / everyone.std(0).clamp(min=1e-6)).numpy()
    named = [
        f"{'high' if gaps[k] > 0 else 'low'} {encoding.feature_names[k]}"
        for k in np.argsort(-np.abs(gaps))[:TRAITS_NAMED]
        if abs(gaps[k]) > LEAST_TRAIT
    ]
    return f", mostly with {' and '.join(named)}" if named else ""
