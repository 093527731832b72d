"""The cross-fitted propensity and continuation models. Each is fitted when it is first needed."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from orthogen.data.cohort import Cohort
from orthogen.learning.continuation import fit_continuation
from orthogen.learning.problem import Problem
from orthogen.learning.propensity import PropensityNetwork, fit_propensity
from orthogen.nn.laws import Law
from orthogen.plans.plan import Plan
from orthogen.plans.ratios import Chances

Continuation = list[list[Law]]
"""A plan's laws, by fold and then by stage."""


@dataclass(eq=False)
class Nuisances:
    """One set of models per fold, shared by all learners, and the propensity by all plans.

    Attributes:
        problem: What they are fitted to.
        propensities: By fold, once they are fitted.
        continuations: By the plan's name, likewise.
        merged: By the plan's name, RA's law, which merges the folds and which other targets start from.
    """

    problem: Problem
    propensities: list[PropensityNetwork] = field(default_factory=list)
    continuations: dict[str, Continuation] = field(default_factory=dict)
    merged: dict[str, Law] = field(default_factory=dict)

    @property
    def folds(self) -> int:
        return self.problem.settings.method.folds

    def propensity(self, fold: int) -> PropensityNetwork:
        if not self.propensities:
            self.propensities = [fit_propensity(self.problem, k) for k in range(self.folds)]
        return self.propensities[fold]

    def continuation(self, plan: Plan) -> Continuation:
        if plan.name not in self.continuations:
            fitted = [fit_continuation(self.problem, plan, fold) for fold in range(self.folds)]
            self.continuations[plan.name] = fitted
        return self.continuations[plan.name]

    def spread(self, cohort: Cohort) -> Tensor:
        """A fold for each of some patients that no model has seen."""
        return torch.arange(len(cohort)) % self.folds

    def held_out(self) -> tuple[Cohort, Tensor]:
        """The training patients that some fold's models have not seen, and each one's fold."""
        problem = self.problem
        usable = problem.fold_of < self.folds
        cohort = problem.train if usable.all() else problem.train.select(usable)
        return cohort, problem.fold_of[usable]

    def chances(self, cohort: Cohort, fold_of: Tensor) -> Chances:
        """For every row, from the model of its patient's fold."""
        tables = torch.ones(3, cohort.rows, cohort.levels)
        for fold in range(self.folds):
            rows = cohort.at_risk & (fold_of[cohort.patient] == fold)
            tables[:, rows] = torch.stack(self.propensity(fold).chances(cohort, rows))
        if self.problem.corruption.propensity is not None:
            tables[0] = self.problem.corruption.propensity
        return Chances(*tables)
