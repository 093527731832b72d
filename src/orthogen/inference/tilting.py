"""How far hidden confounding of some strength could move a chance, or a mean.

At strength G, those whom a step moves off their own treatment may have any outcome up to G times as often, or
as seldom, as those with the same history who had the plan's. So their chance p of anything lies at most
(G - 1) min(p, (1 - p) / G) higher. Going backward through the plan, that is passed on at every step.
"""

import numpy as np
import torch
from torch import Tensor

from orthogen.data.scaling import Array
from orthogen.inference.measures import Measure
from orthogen.inference.targeting import Stage, Targeting
from orthogen.regression.candidates import Tier

STRENGTHS = np.array([1, 1.05, 1.1, 1.15, 1.25, 1.35, 1.5, 1.75, 2, 2.5, 3, 4, 5, 7, 10])
MOST_ORIGINS = 10_000
CUT_SHARES = torch.special.ndtr(torch.linspace(-2.4, 2.4, 17, dtype=torch.float64))
RIDGE = 1e-4


def gain(chance: Tensor, strength: Tensor) -> Tensor:
    """The most that those who are moved can add to a chance."""
    return (strength - 1) * torch.minimum(chance, (1 - chance) / strength)


def has_bounds(measure: Measure, events: int) -> bool:
    """An outcome among survivors has none, since who survives would move too."""
    return not (events and measure.is_plain)


def widening_by_origin(
    targeting: Targeting, measure: Measure, cut: float | None, starts: Tensor
) -> tuple[np.ndarray, Tensor, Tensor]:
    """Some rows of the mask `starts`, and how far each one's value can fall and rise, (R, strengths)."""
    counted = starts[targeting.origins] & (targeting.measured | (measure.column is None))
    places = counted.nonzero()[:, 0]
    places = places[targeting.expectations.regressor.some(targeting.origins[places.numpy()], MOST_ORIGINS)]
    is_mean = cut is None and measure.column is not None and measure.outcome.kind != "binary"
    cuts, gaps = mean_cuts(targeting, measure) if is_mean else (() if cut is None else (cut,), torch.ones(1))
    chances = stage_values(targeting, measure, cuts)
    up = passed_back(targeting, chances, places) @ gaps
    down = passed_back(targeting, [1 - chance for chance in chances], places) @ gaps
    return targeting.origins[places.numpy()], *((up, down) if is_mean else (down, up))


def mean_cuts(targeting: Targeting, measure: Measure) -> tuple[tuple[float, ...], Tensor]:
    """Cuts, and how far the mean falls for a unit of chance that moves below each."""
    cohort = targeting.cohort
    reach = measure.outcome.reach
    y = targeting.expectations.outcomes[cohort.observed, measure.column].clamp(-reach, reach).sort().values
    distinct = y.unique()
    above = torch.searchsorted(distinct, y[(CUT_SHARES * (len(y) - 1)).long()], right=True)
    above = above.clamp(max=len(distinct) - 1).unique()
    cuts = (distinct[above] + distinct[above - 1]) / 2
    band = torch.bucketize(y, cuts)
    return tuple(cuts.tolist()), (torch.bincount(band, y) / torch.bincount(band)).diff().float()


def stage_values(targeting: Targeting, measure: Measure, cuts: tuple[float, ...]) -> list[Tensor]:
    """For each stage's entries, the chance of the measure's event, or of lying below each cut."""

    def risks(stage: Stage) -> Tensor:
        return stage.hazards + (1 - stage.hazards.sum(1, keepdim=True)) * stage.later_risks

    if measure.column is None:
        return [
            risks(x)[:, [kind - 1 for kind in measure.events]].sum(1, keepdim=True) for x in targeting.stages
        ]
    chain = targeting.below(measure.column, cuts) if cuts else targeting.mean(measure.column, 1.0)
    lowest = slice(0) if measure.event_at is None else slice(1) if measure.event_at < 0 else slice(1, None)
    return [
        onward * (1 - stage.hazards.sum(1, keepdim=True)) + risks(stage)[:, lowest].sum(1, keepdim=True)
        for stage, onward in zip(targeting.stages, chain.onward, strict=True)
    ]


def passed_back(targeting: Targeting, chances: list[Tensor], places: Tensor) -> Tensor:
    """How much higher the chances can be from these origins, (R, strengths, statistics)."""
    strength = torch.from_numpy(STRENGTHS).float()[:, None]
    own_place = torch.full((len(targeting.origins),), -1)
    own_place[places] = torch.arange(len(places))
    excess = torch.zeros(len(places), len(STRENGTHS), chances[0].shape[1])
    for stage, chance in zip(reversed(targeting.stages), reversed(chances), strict=True):
        mine = own_place[stage.places] >= 0
        origin = own_place[stage.places[mine]]
        chance = chance[mine].float()
        later = smoothed(
            excess[origin], chance, treatment_columns(targeting, stage, mine), stage.ratios[mine]
        )
        raised = (chance[:, None] + later.clamp(min=0)).clamp(max=1)
        raised += stage.moved[mine, None, None] * gain(raised, strength)
        step = stage.options.share[mine, None, None] * (raised - chance[:, None])
        excess = torch.zeros_like(excess).index_add_(0, origin, step)
    return excess


def treatment_columns(targeting: Targeting, stage: Stage, entries: Tensor) -> Tensor:
    columns = targeting.expectations.regressor.columns
    x = columns.at(stage.options.row[entries.numpy()], stage.options.given[entries])
    return x[:, columns.tiers(True) == Tier.TREATMENT]


def smoothed(excess: Tensor, chance: Tensor, treatment: Tensor, weight: Tensor) -> Tensor:
    """The later steps' excess as it is expected at this one: a regression that keeps its weighted mean.

    Args:
        excess: Of the followers, (entries, strengths, statistics).
        chance: (entries, statistics).
        treatment: Its columns, (entries, k).
        weight: The followers' ratios, and 0 for the others.
    """
    if not excess.any() or not weight.any():
        return torch.zeros_like(excess)
    spread = chance * (1 - chance)
    x = torch.stack([spread, spread * chance, *(spread * column[:, None] for column in treatment.T)], -1)
    weight = (weight / weight.sum()).float()
    x = x - torch.einsum("e,esk->sk", weight, x)
    mean = torch.einsum("e,egs->gs", weight, excess)
    gram = torch.einsum("e,esk,esl->skl", weight, x, x)
    ridge = (RIDGE * torch.einsum("skk->s", gram) + 1e-12)[:, None, None] * torch.eye(x.shape[-1])
    slopes = torch.linalg.solve(gram + ridge, torch.einsum("esk,egs->skg", weight[:, None, None] * x, excess))
    return mean + torch.einsum("esk,skg->egs", x, slopes)


def at_strengths(widening: Array, strengths: Array) -> Array:
    """Between those that were computed, a bound is all but straight in the strength's logarithm."""
    return np.interp(np.log(strengths), np.log(STRENGTHS), np.maximum.accumulate(widening))
