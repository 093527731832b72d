"""A plan's windows in a cohort: their ratios, and the terms of Eq. 71."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import pad

from orthogen.data.cohort import Cohort
from orthogen.learning.drawing import draw, normal_noise, views
from orthogen.learning.nuisances import Nuisances
from orthogen.learning.score import Terms
from orthogen.plans.plan import Plan
from orthogen.plans.ratios import Chances, cumulative_ratios, stage_chances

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
        known_chances: The `chances`, if they are already at hand.
        sibling: Windows of another plan in the same cohort, which have the same `chances`.
    """

    nuisances: Nuisances
    plan: Plan
    cohort: Cohort
    fold_of: Tensor
    known_chances: Chances | None = None
    sibling: "Windows | None" = None

    @cached_property
    def origins(self) -> Tensor:
        """Whether the plan can start at each row."""
        return self.plan.origins(self.cohort)

    @cached_property
    def followed(self) -> Tensor:
        """Whether the window follows the plan through each stage, (rows, tau)."""
        return self.plan.followed(self.cohort)

    @cached_property
    def chances(self) -> Chances:
        """The propensity model's answers at each row. `chances.treatment` is (rows, levels)."""
        if self.sibling is not None:
            return self.sibling.chances
        return self.known_chances or self.nuisances.chances(self.cohort, self.fold_of)

    @cached_property
    def ratios(self) -> Tensor:
        """R_0 .. R_{tau-1} as training uses them, with the recipe's floor and cap, (rows, tau)."""
        method = self.nuisances.problem.settings.method
        return cumulative_ratios(self.followed, self.stage_chances(method.propensity_floor), method.ratio_cap)

    @cached_property
    def uncapped_ratios(self) -> Tensor:
        """The ratios as intervals and diagnostics use them, (rows, tau)."""
        return cumulative_ratios(self.followed, self.stage_chances(SMALLEST_CHANCE))

    @property
    def summary(self) -> Tensor:
        """Each history as numbers: first the latest outcomes, covariates and treatment, (rows, summary)."""
        return self.cohort.histories.summary

    def stage_chances(self, floor: float = 0.0) -> Tensor:
        """The chance of taking each stage and staying observed, (rows, tau)."""
        return stage_chances(self.plan, self.cohort, self.chances, floor)

    def under(self, plan: Plan) -> "Windows":
        return replace(self, plan=plan, sibling=self)

    def select(self, patients: Tensor | slice) -> "Windows":
        rows = self.cohort.layout.select(patients if isinstance(patients, slice) else patients.numpy())[1]
        return replace(
            self,
            cohort=self.cohort.select(patients),
            fold_of=self.fold_of[patients],
            known_chances=Chances(*(table[rows] for table in self.chances)),
            sibling=None,
        )

    def terms(self, weights: Tensor) -> Terms:
        """Of a risk with a weight per stage and one for the observed outcome, (rows, tau + 1)."""
        return Terms.of(torch.where(self.origins[:, None], weights, 0.0))

    def doubly_robust_terms(self) -> Terms:
        """Summing weight * mean f(y) over an origin's terms estimates E f(Y) under the plan."""
        return self.terms(orthogonal_weights(self.uncapped_ratios.double()))

    def outcomes(self, terms: Terms, draws: int, generator: torch.Generator, coupled: bool = True) -> Tensor:
        """Each term's outcomes: draws from its stage's law at that stage's row, or the observed one.

        Args:
            terms: From `terms`.
            draws: How many for each.
            generator: Their randomness.
            coupled: Whether draws come in antithetic pairs, with noise that a window's stages share,
                so that it cancels in the differences between them.

        Returns:
            (terms, draws, D), or (terms, 1, D) if all are observed.
        """
        cohort = self.cohort
        observed = terms.column == self.plan.tau
        labels = cohort.ahead(cohort.labels, self.plan.tau)[terms.row[observed], None]
        if observed.all():
            return labels
        sources = int(self.origins.sum()) if coupled else len(terms.row)
        outcomes = normal_noise(sources, draws, cohort.outcomes, generator, paired=coupled)
        if coupled:
            outcomes = outcomes[self.origins.cumsum(0)[terms.row] - 1]
        outcomes[observed] = labels
        fold_of_term = self.fold_of[cohort.patient[terms.row]]
        for stage in range(self.plan.tau):
            for fold, laws in enumerate(self.nuisances.continuation(self.plan)):
                mine = (terms.column == stage) & (fold_of_term == fold)
                origins = torch.zeros_like(self.origins).index_fill_(0, terms.row[mine], True)
                view = views(laws[stage], cohort, cohort.ahead(origins, -stage), self.plan.rest(stage))
                outcomes[mine] = draw(laws[stage].family.pseudo_outcomes, view, outcomes[mine], generator)
        return outcomes
