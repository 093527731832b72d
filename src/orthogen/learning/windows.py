"""A plan's windows in a cohort: their ratios, and the terms of Eq. 71."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from orthogen.data.cohort import UNKNOWN, Cohort
from orthogen.data.marks import ends_described
from orthogen.learning.detours import Weighted
from orthogen.learning.drawing import contexts, even_noise, normal_noise, views_at, views_from
from orthogen.learning.nuisances import Nuisances
from orthogen.learning.score import Terms
from orthogen.learning.terms import Sought, term_outcomes
from orthogen.nn.laws import Law
from orthogen.plans.plan import Plan
from orthogen.plans.ratios import (
    Chances,
    Factors,
    cumulative_ratios,
    ratio_caps,
    stage_chances,
    survival_shares,
)

Noise = Literal["independent", "paired", "even"]
SMALLEST_CHANCE = 1e-3  # keeps a ratio finite; the training floor and cap would bias an interval


def orthogonal_weights(ratios: Tensor) -> Tensor:
    """Weights of the doubly robust risk (Eq. 71). Each row sums to one.

    Args:
        ratios: Cumulative ratios, (..., tau).

    Returns:
        One weight per continuation stage, then the observed outcome's, (..., tau + 1).
    """
    return pad(ratios, (1, 0), value=1.0) - pad(ratios, (0, 1), value=0.0)


@dataclass(frozen=True, eq=False)
class Windows:
    """The window that starts at each row of a cohort, judged by nuisances that never saw its patient.

    Tensors have one entry per row of the cohort. Only those of the `origins` count.

    Attributes:
        fold_of: For each patient, the fold whose nuisances serve them.
        memo: What is the same under every plan, once it has been found.
    """

    nuisances: Nuisances
    plan: Plan
    cohort: Cohort
    fold_of: Tensor
    memo: dict[object, Any] = field(default_factory=dict, repr=False)

    @cached_property
    def origins(self) -> Tensor:
        """Whether the plan can start at each row."""
        return self.plan.origins(self.cohort)

    @cached_property
    def followed(self) -> Tensor:
        """Whether the window follows the plan through each stage, (rows, tau)."""
        return self.plan.followed(self.cohort)

    @property
    def chances(self) -> Chances:
        """The propensity model's answers at each row. `chances.treatment` is (rows, levels)."""
        if "chances" not in self.memo:
            self.memo["chances"] = self.nuisances.chances(self.cohort, self.fold_of)
        return self.memo["chances"]

    @property
    def factors(self) -> Factors:
        """For the steps that change a dose, where a classifier has given them."""
        return self.memo.get("factors", {})

    @cached_property
    def ratios(self) -> Tensor:
        """R_0 .. R_{tau-1} as training uses them, with the recipe's floor and cap, (rows, tau)."""
        method = self.nuisances.problem.settings.method
        return cumulative_ratios(self.followed, self.stage_chances(method.propensity_floor), method.ratio_cap)

    @cached_property
    def uncapped_ratios(self) -> Tensor:
        """The ratios as diagnostics use them, (rows, tau)."""
        return cumulative_ratios(self.followed, self.stage_chances(SMALLEST_CHANCE))

    @cached_property
    def caps(self) -> Tensor:
        """The most that each row's ratios count for in a population's answers, (rows, tau)."""
        takers = self.followed
        if self.cohort.shape.ends:
            takers = takers & ~torch.stack([self.cohort.ended_within(s) for s in range(self.plan.tau)], 1)
        return ratio_caps(self.cohort.by_step(self.origins), self.cohort.by_step(takers))[self.cohort.step]

    @cached_property
    def final_ratios(self) -> Tensor:
        """The last ratio under those caps, (rows,). It keeps no more than that in memory."""
        twin = self.under(self.plan)
        return twin.uncapped_ratios[:, -1].minimum(twin.caps[:, -1])

    @cached_property
    def last_rows(self) -> np.ndarray:
        """The row that has each window's outcome, where it is followed."""
        return self.cohort.reached(np.arange(self.cohort.rows), self.plan.tau)

    @cached_property
    def described(self) -> Tensor:
        """Whether each window, if it is followed, ends with measured outcomes and no event."""
        return ends_described(self.cohort, np.arange(self.cohort.rows), self.plan.tau)

    @property
    def summary(self) -> Tensor:
        """Each history as numbers: first the latest outcomes, covariates and treatment, (rows, summary)."""
        return self.cohort.histories.summary

    def stage_chances(self, floor: float = 0.0) -> Tensor:
        """The chance of taking each stage and staying observed, (rows, tau)."""
        return stage_chances(self.plan, self.cohort, self.chances, floor, self.factors)

    def under(self, plan: Plan) -> "Windows":
        return replace(self, plan=plan)

    def select(self, patients: Tensor | slice) -> "Windows":
        rows = self.cohort.layout.select(patients if isinstance(patients, slice) else patients.numpy())[1]
        return replace(
            self,
            cohort=self.cohort.select(patients),
            fold_of=self.fold_of[patients],
            memo={"chances": Chances(*(table[rows] for table in self.chances))},
        )

    def survival_shares(self, floor: float) -> Tensor | None:
        """For each weight of the doubly robust risk, (rows, tau + 1). None without events."""
        if not self.cohort.events:
            return None
        return pad(survival_shares(self.plan, self.cohort, self.chances, floor), (0, 1))

    def terms(self, weights: Tensor, shares: Tensor | None = None) -> Terms:
        """Of a risk with a weight per stage and one for the observed outcome, (rows, tau + 1)."""
        terms = Terms.of(torch.where(self.origins[:, None], weights, 0.0))
        return terms if shares is None else terms._replace(survival_share=shares[terms.row, terms.column])

    def doubly_robust_terms(self) -> Terms:
        """Summing weight * mean f(y) over an origin's terms estimates E f(Y) under the plan."""
        ratios = self.uncapped_ratios.double()
        shares = self.survival_shares(SMALLEST_CHANCE)
        weighted = Weighted.of(orthogonal_weights(ratios), shares).with_detours(
            self.plan, self.cohort, ratios
        )
        terms = self.terms(weighted.weight, None if shares is None else weighted.survival_share)
        return terms._replace(
            column=weighted.stage[terms.column], level=weighted.level[terms.row, terms.column]
        )

    def outcomes(
        self, terms: Terms, draws: int, generator: torch.Generator, noise: Noise = "paired"
    ) -> Tensor:
        """Each term's outcomes: draws from its stage's law at that stage's row, or the observed one.

        Args:
            terms: From `terms`.
            draws: How many for each.
            generator: Their randomness.
            noise: Unless it is `independent`, draws come in antithetic pairs, with noise that a window's
                stages share, so that it cancels in the differences between them. `even` also spreads them.

        Returns:
            (terms, draws, width), or (terms, 1, width) if all are observed. With events they are `Marked`.
        """
        origin = terms.row.numpy()
        stage = terms.column.numpy()
        level = np.full(len(stage), UNKNOWN) if terms.level is None else terms.level.numpy()
        outcomes = self.cohort.outcomes

        def base() -> Tensor:
            if noise == "independent":
                return normal_noise(len(origin), draws, outcomes, generator, paired=False)
            size = int(self.origins.sum()), draws, outcomes
            shared = even_noise(*size, generator) if noise == "even" else normal_noise(*size, generator, True)
            return shared[self.origins.cumsum(0)[origin] - 1]

        def sources(drawn: np.ndarray, row: np.ndarray) -> Iterator[tuple[np.ndarray, Law, Tensor]]:
            fold_of_term = self.fold_of.numpy()[self.cohort.layout.patient[origin]]
            for number in range(self.plan.tau):
                for fold, laws in enumerate(self.nuisances.continuation(self.plan)):
                    of_law = drawn & (stage == number) & (fold_of_term == fold)
                    for first in np.unique(level[of_law]).tolist():
                        mine = np.flatnonzero(of_law & (level == first))
                        rest = self.plan.rest(number)
                        rest = rest if first == UNKNOWN else rest.beginning_with(first)
                        yield mine, laws[number], self._views(laws[number], fold, row[mine], rest)

        sought = Sought(origin, stage, np.full(len(origin), self.plan.tau), terms.survival_share)
        return term_outcomes(self.cohort, sought, base, sources, generator)

    def _views(self, law: Law, fold: int, rows: np.ndarray, rest: Plan) -> Tensor:
        """A shared law's encoder is run once, for all stages and plans."""
        cohort = self.cohort
        if not self.nuisances.problem.settings.method.shared:
            return views_at(law, cohort.histories, rows)
        if fold not in self.memo:
            unseen = cohort.at_risk & (self.fold_of[cohort.patient] == fold)
            self.memo[fold] = contexts(law, cohort.histories, np.flatnonzero(unseen.numpy()))
        return views_from(law, self.memo[fold], cohort, rows, rest)
