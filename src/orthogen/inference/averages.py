"""Population averages by slot, with covariances in which a patient, or a cluster, counts as one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from orthogen.data.cohort import sums
from orthogen.data.scaling import Array
from orthogen.inference.groups import Group, cells_of
from orthogen.inference.measures import Measure, Statistics
from orthogen.inference.targeting import UNCOUNTED, Targeting

BAND_SIMULATIONS = 4000
BAND_VALUES = 10_000_000  # a band needs only correlations, which so many errors fix
VALUES_AT_ONCE = 30_000_000
LEAST_BANDED = 5  # units


@dataclass(frozen=True)
class Averages:
    """Of one outcome, on its standardised scale.

    Statistic 0 is the mean, and statistic k is the probability of lying below cut k - 1.

    Attributes:
        cuts: (statistics - 1,).
        estimate: (slots, statistics, plans), and NaN where the plan has no origin.
        covariance: Of the estimates across plans, (slots, statistics, plans, plans).
        critical: The multiple of the standard error that covers all cuts at once, (slots, plans).
    """

    cuts: Array
    estimate: Array
    covariance: Array
    critical: Array

    def statistic(self, cut: float) -> int | None:
        matches = np.flatnonzero(self.cuts == cut)
        return int(matches[0]) + 1 if len(matches) else None


class Moments(NamedTuple):
    """Of some statistics in a group's slots.

    Attributes:
        estimate: As in `Averages`, like `covariance`.
        errors: For each slot, some units' shares of the estimates' errors, (units, statistics, plans).
    """

    estimate: Tensor
    covariance: Tensor
    errors: list[Tensor]


def moments(statistics: Sequence[Statistics], group: Group, pooling: bool, kept: int) -> Moments:
    """`statistics` has one for each of the group's plans. The errors of at most `kept` units are kept."""
    slots = 1 if pooling else group.cohort.steps
    unit = group.cohort.unit
    estimates = []
    parts = []
    for column, wanted in enumerate(statistics):
        origins = wanted.targeting.origins
        slot = group.slots_at(origins, column, pooling)
        counted = slot != UNCOUNTED
        values, counts = (part[counted] for part in wanted.influence(slot))
        slot = slot[counted]
        total = sums(counts, slot, slots)[:, None]
        total = total.where(total > 0, torch.nan)
        estimates.append(sums(values, slot, slots) / total)
        error = (values - estimates[-1][slot] * counts[:, None]) / total[slot]
        parts.append((slot, unit[origins][counted], error.nan_to_num_()))
    slot_of, cell = cells_of(*(torch.cat([part[k] for part in parts]) for k in (0, 1)))
    cells = cell.split([len(part[0]) for part in parts])
    errors = torch.stack(
        [sums(part[2], own, len(slot_of)) for part, own in zip(parts, cells, strict=True)], -1
    )
    by_slot = errors.split(slot_of.bincount(minlength=slots).tolist())
    covariance = [torch.einsum("ikp,ikq->kpq", x, x) * len(x) / max(len(x) - 1, 1) for x in by_slot]
    samples = [x[:: 1 + len(x) * slots // kept].float().clone() for x in by_slot] if group.bands else []
    return Moments(torch.stack(estimates, -1), torch.stack(covariance), samples)


def in_all_slots(statistics: Sequence[Statistics], group: Group, kept: int) -> Moments:
    mine = [statistics[plan] for plan in group.plans]
    kinds = [False, True] if group.by_step else [True]
    estimates, covariances, errors = zip(*(moments(mine, group, x, kept) for x in kinds), strict=True)
    return Moments(torch.cat(estimates), torch.cat(covariances), [x for part in errors for x in part])


def distinct_cuts(
    targeting: Targeting, measure: Measure, cuts: Sequence[float]
) -> tuple[list[float], np.ndarray]:
    """Cuts with no recorded value between them are one. Returns those, and each given cut's place."""
    if not cuts:
        return [], np.zeros(0, int)
    values = np.sort(targeting.expectations.outcomes[:, measure.column].numpy())
    _, first, place = np.unique(np.searchsorted(values, cuts), return_index=True, return_inverse=True)
    return [cuts[k] for k in first], place


def measure_averages(
    targetings: Sequence[Targeting], measure: Measure, cuts: Sequence[float], groups: Sequence[Group]
) -> list[Averages]:
    """By group. A large study's cuts are taken a few at a time."""
    distinct, place = distinct_cuts(targetings[0], measure, cuts)
    width = max(1, VALUES_AT_ONCE // sum(len(stage.places) for x in targetings for stage in x.stages))
    kept = BAND_VALUES // (len(targetings) * (1 + len(distinct)))
    found: list[list[Moments]] = [[] for _ in groups]
    for some in [(), *(tuple(distinct[k : k + width]) for k in range(0, len(distinct), width))]:
        statistics = [Statistics(targeting, measure, some) for targeting in targetings]
        for parts, group in zip(found, groups, strict=True):
            parts.append(in_all_slots(statistics, group, kept))
    return [averages_from(parts, np.array(cuts, float), np.append(0, 1 + place)) for parts in found]


def population_averages(
    targetings: Sequence[Targeting],
    measures: Sequence[Measure],
    cuts: Mapping[int, Sequence[float]],
    groups: Sequence[Group],
) -> list[dict[int, Averages]]:
    """By group, those of the measures that have `cuts`."""
    by_measure = {j: measure_averages(targetings, measures[j], points, groups) for j, points in cuts.items()}
    return [{j: found[number] for j, found in by_measure.items()} for number in range(len(groups))]


def averages_from(parts: list[Moments], cuts: Array, places: np.ndarray) -> Averages:
    """The first of the `parts` is the mean's. `places` says where each statistic stands in them all."""
    estimate = torch.cat([part.estimate for part in parts], 1).numpy()[:, places]
    covariance = torch.cat([part.covariance for part in parts], 1).numpy()[:, places]
    critical = np.full(estimate[:, 0].shape, 1.96)
    for slot, pieces in enumerate(zip(*(part.errors for part in parts[1:]), strict=True)):
        errors = torch.cat(pieces, 1).double()
        if len(errors) >= LEAST_BANDED:
            critical[slot] = critical_values(torch.einsum("ikp,ilp->pkl", errors, errors).numpy(), 0)
    return Averages(cuts, estimate, covariance, critical)


def critical_values(covariances: Array, seed: int) -> Array:
    """The 95% quantile of the largest standardised error, for covariances (..., k, k)."""
    noise = np.random.default_rng(seed).standard_normal((BAND_SIMULATIONS, covariances.shape[-1]))
    critical = np.full(covariances.shape[:-2], 1.96)
    for index in np.ndindex(critical.shape):
        sd = np.sqrt(covariances[index].diagonal().clip(min=0))
        if sd.any():
            sd = np.where(sd > 1e-9 * sd.max(), sd, np.inf)
            values, vectors = np.linalg.eigh(covariances[index] / np.outer(sd, sd))
            errors = vectors * np.sqrt(values.clip(min=0)) @ noise.T
            critical[index] = max(1.96, np.quantile(np.abs(errors).max(0), 0.95))
    return critical
