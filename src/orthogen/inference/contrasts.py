"""How the difference between two plans varies among patients, from its doubly robust pseudo-outcomes.

They are right on average given the history, whatever the networks say. So a regression of them is a second
opinion on a patient's difference, and one whose error is known.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from orthogen.data.cohort import Cohort, sums
from orthogen.diagnostics.support import SUPPORTED, chances
from orthogen.inference.heterogeneity import Variation, variation
from orthogen.inference.intervals import LEAST_CLUSTERS, LEAST_EFFECTIVE
from orthogen.inference.measures import Statistics
from orthogen.inference.survey import Cuts, Survey
from orthogen.plans.ratios import effective_size
from orthogen.regression.crossfit import Regression, blocks
from orthogen.regression.penalised import Posterior, Target, settle
from orthogen.regression.search import PRESENT_GROUP, Found, merged
from orthogen.tables.starts import POOLED

MOST_ROWS = 100_000
LEAST_TESTED = 15  # units; with fewer, no variation could reach significance
LEAST_CHANCE = 1e-3
UNSEEN_VARIATION = (
    4.0  # patients may differ by twice the average's standard error without the data showing it
)


@dataclass(frozen=True)
class SecondOpinion:
    """A regression of the difference, with its coefficients' `covariance` and degrees of `freedom`."""

    regression: Regression
    covariance: Tensor
    freedom: float

    def __call__(self, cohort: Cohort, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        """The difference at each row, and its standard error."""
        design = torch.cat(list(self.regression.design(cohort, rows)))
        return design @ self.regression.coefficients, ((design @ self.covariance) * design).sum(1).sqrt()


@dataclass(frozen=True)
class Contrast:
    """Of the first of two plans minus the second, on the stored scale. A part is None if too few follow them.

    Attributes:
        plans: Their places among the study's.
        place: The measure's.
        cut: As in a `Statistic`.
        opinion: From all decision times.
        variation: At the plans' default decision.
    """

    plans: list[int]
    place: int
    cut: float | None
    opinion: SecondOpinion | None
    variation: Variation | None


class Differences(NamedTuple):
    """Pseudo-outcomes at some rows, with weights that are greater where both plans are often followed."""

    rows: np.ndarray
    y: Tensor
    weight: Tensor


@dataclass(frozen=True)
class Contraster:
    """Finds the contrasts of one statistic, among the patients who have support for both plans."""

    survey: Survey
    place: int
    cut: float | None

    def contrast(self, pair: tuple[int, int], decision: int) -> Contrast:
        return Contrast(list(pair), self.place, self.cut, self.opinion(pair), self.variation(pair, decision))

    def variation(self, pair: tuple[int, int], slot: int) -> Variation | None:
        differences = self._differences(pair, slot, self.survey.members)
        if differences is None or len(self.survey.cohort.unit[differences.rows].unique()) < LEAST_TESTED:
            return None
        names = self.survey.design.encoding.token_names
        return variation(self.survey.regressor.columns, *differences, names)

    def opinion(self, pair: tuple[int, int]) -> SecondOpinion | None:
        differences = self._differences(pair, POOLED)
        if differences is None:
            return None
        rows, y, weight = differences
        regressor = self.survey.regressor
        found = (
            self._terms.get(self.survey.windows[pair[0]].plan.tau)
            or regressor.find(rows, y, False, weight)[0]
        )
        design = torch.cat([found.basis(regressor.columns.at(rows[x])) for x in blocks(len(rows))]).double()
        target = Target.of(y, weight, logistic=False)
        posterior = settle(design, target, found.group, Posterior.start(target, found.posterior.variance))
        unit = self.survey.cohort.unit[rows].unique(return_inverse=True)[1]
        mean, covariance = doubted(design, target, unit, found.group == PRESENT_GROUP, posterior)
        regression = Regression(regressor.columns.choice, found.basis, mean)
        return SecondOpinion(regression, covariance, self._size(pair, rows, self.survey.cohort.unit) - 1)

    @cached_property
    def _terms(self) -> Mapping[int, Found]:
        """By the plans' length. Each is searched against the first alone, since any pair is made of those."""
        found: dict[int, list[Found]] = {}
        seconds = set()
        for pair in self.survey.pairs:
            differences = None if pair[1] in seconds else self._differences(pair, POOLED)
            if differences is not None:
                seconds.add(pair[1])
                one = self.survey.regressor.find(differences.rows, differences.y, False, differences.weight)[
                    0
                ]
                found.setdefault(self.survey.windows[pair[0]].plan.tau, []).append(one)
        return {tau: merged(all_found) for tau, all_found in found.items()}

    @cached_property
    def _by_plan(self) -> list[tuple[Tensor, Tensor]]:
        """Each row's pseudo-outcome, which is NaN without support; and its chance of following."""
        survey = self.survey
        measure = survey.measures[self.place]
        cuts = () if self.cut is None else (self.cut,)
        found = []
        for targeting, shortfall in zip(survey.targetings, survey.shortfalls, strict=True):
            windows = targeting.windows
            origins = targeting.origins
            counted = (shortfall.verdict[origins] == SUPPORTED) & (
                targeting.measured | (measure.column is None)
            )
            values, chance = torch.full((2, survey.cohort.rows), torch.nan)
            if counted.any():
                statistics = Statistics(
                    targeting, measure, cuts, measure.outcome.reach
                )  # no outlier is saved
                values[origins] = statistics.pseudo_outcomes(counted).where(counted, torch.nan).float()
                network = survey.supports[windows.plan.name].network
                chance[origins] = torch.from_numpy(chances(network, survey.cohort, windows.origins)).float()
            found.append((values, chance.clamp(min=LEAST_CHANCE)))
        return found

    def _differences(
        self, pair: tuple[int, int], slot: int, members: Tensor | bool = True
    ) -> Differences | None:
        cohort = self.survey.cohort
        (first, first_chance), (second, second_chance) = (self._by_plan[plan] for plan in pair)
        y = first - second
        rows = np.flatnonzero((~y.isnan() & ((cohort.step == slot) | (slot == POOLED)) & members).numpy())
        rows = rows[self.survey.regressor.some(rows, MOST_ROWS)]
        if (
            self._size(pair, rows, cohort.patient) < LEAST_EFFECTIVE
            or self._size(pair, rows, cohort.unit) < LEAST_CLUSTERS
        ):
            return None
        return Differences(rows, y[rows], 1 / (1 / first_chance[rows] + 1 / second_chance[rows]))

    def _size(self, pair: tuple[int, int], rows: np.ndarray, unit: Tensor) -> float:
        """The effective number of units that follow the less followed plan from these rows."""
        measure = self.survey.measures[self.place]
        windows = [self.survey.windows[plan] for plan in pair]
        ratios = torch.stack(
            [(w.final_ratios * (w.described | (not measure.is_plain)))[rows] for w in windows], 1
        )
        return float(effective_size(sums(ratios.double(), unit[rows], int(unit.max()) + 1)).min())


def doubted(
    design: Tensor, target: Target, unit: Tensor, is_present: Tensor, fit: Posterior
) -> tuple[Tensor, Tensor]:
    """The coefficients and their covariance: the noise's, by unit, plus what shrinking them may hide."""
    least = UNSEEN_VARIATION * fit.noise / float(target.weight.sum()) / max(int(is_present.sum()), 1)
    fit = replace(fit, variance=torch.where(is_present, fit.variance.clamp(min=least), fit.variance))
    weighted = design * target.weight[:, None]
    inverse = torch.linalg.inv(design.T @ weighted + fit.penalty.diag())
    mean = inverse @ (weighted.T @ target.y)
    leverage = ((design @ inverse) * weighted).sum(1).clamp(max=0.5)
    scores = sums(
        weighted * ((target.y - design @ mean) / (1 - leverage))[:, None], unit, int(unit.max()) + 1
    )
    return mean, inverse @ (scores.T @ scores + fit.noise * fit.penalty.diag()) @ inverse


def stored_contrasts(survey: Survey, cuts: Cuts, decisions: Sequence[int]) -> list[Contrast]:
    """Of every comparable pair, for each measure's mean and `cuts`. `decisions` has each plan's default."""
    found: list[Contrast] = []
    for place, measure in enumerate(survey.measures):
        is_answer = measure.is_plain or len(measure.events) == 1
        by_partition: dict[int | None, list[Contrast]] = {}
        for cut in [None, *cuts[place]] if is_answer else cuts[place]:
            key = None
            if cut is not None:
                key = int((survey.targetings[0].expectations.outcomes[:, measure.column] < cut).sum())
            if key not in by_partition:
                contraster = Contraster(survey, place, cut)
                by_partition[key] = [contraster.contrast(pair, decisions[pair[0]]) for pair in survey.pairs]
            found += [replace(contrast, cut=cut) for contrast in by_partition[key]]
    return found
