"""The cross-fitted propensity and continuation models. Each is fitted when it is first needed."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from orthogen.data.cohort import Cohort
from orthogen.learning.continuation import fit_continuation
from orthogen.learning.problem import Network, Problem
from orthogen.learning.propensity import PropensityNetwork, fit_propensity
from orthogen.learning.shared_continuation import fit_shared_continuation
from orthogen.nn.laws import Law
from orthogen.plans.plan import Plan
from orthogen.plans.ratios import Chances
from orthogen.training.runtime import Task

Continuation = list[list[Law]]
"""A plan's laws, by fold and then by stage."""


@dataclass(eq=False)
class Nuisances:
    """One set of models per fold, shared by all learners, and the propensity by all plans.

    Attributes:
        problem: What they are fitted to.
        propensities: By fold, once they are fitted.
        continuations: By the plan's name, likewise, where each stage has its own network.
        shared: By fold, the continuation for every plan, where one network serves all.
        targets: By their task's title, so that each is fitted once for all that it serves or starts.
    """

    problem: Problem
    propensities: list[PropensityNetwork] = field(default_factory=list)
    continuations: dict[str, Continuation] = field(default_factory=dict)
    shared: list[Law] = field(default_factory=list)
    targets: dict[str, Any] = field(default_factory=dict)

    @property
    def folds(self) -> int:
        return self.problem.settings.method.folds

    def propensity(self, fold: int) -> PropensityNetwork:
        if not self.propensities:
            self.propensities = [fit_propensity(self.problem, k) for k in range(self.folds)]
        return self.propensities[fold]

    def shared_continuation(self) -> list[Law]:
        if not self.shared:
            self.shared = [
                fit_shared_continuation(self.problem, k, self.propensity(k)) for k in range(self.folds)
            ]
        return self.shared

    def continuation(self, plan: Plan) -> Continuation:
        """A shared law is that of every stage, and is asked about the rest of the plan."""
        if self.problem.settings.method.shared:
            return [[law] * plan.tau for law in self.shared_continuation()]
        if plan.name not in self.continuations:
            fitted = [fit_continuation(self.problem, plan, fold) for fold in range(self.folds)]
            self.continuations[plan.name] = fitted
        return self.continuations[plan.name]

    def once(self, task: Task, fit: Callable[[], Network], blank: Callable[[], Network]) -> Network:
        """The network of the task's method, fitted if it is not among the `targets`."""
        if task.title not in self.targets:
            self.targets[task.title] = self.problem.fitted(task, ("target", task.method or ""), fit, blank)
        return self.targets[task.title]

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
        tables = Chances.certain(cohort)
        for fold in range(self.folds):
            self.propensity(fold).chances(cohort, cohort.at_risk & (fold_of[cohort.patient] == fold), tables)
        if cohort.propensities is not None:
            recorded = tables.treatment.sum(1, keepdim=True).clamp(max=1)
            known = (cohort.propensities * recorded).where(cohort.propensities >= 0, tables.treatment)
            tables.treatment.copy_(known)
        if self.problem.corruption.propensity is not None:
            tables.treatment.fill_(self.problem.corruption.propensity)
        return tables
