"""Learners: methods that fit one generator to a weighted risk, and differ only in the weights."""

from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from orthogen.data.cohort import Cohort
from orthogen.errors import InputError
from orthogen.learning.drawing import draw, views, views_at
from orthogen.learning.method import Method, Predictor, Transform
from orthogen.learning.nuisances import Nuisances
from orthogen.learning.parts import describe
from orthogen.learning.problem import Blueprint
from orthogen.learning.settings import Settings
from orthogen.learning.shared_target import Risk
from orthogen.learning.target import checked_weights, fit_target
from orthogen.learning.windows import Windows, orthogonal_weights
from orthogen.nn.laws import Law
from orthogen.nn.shared import SharedLaw, merged_weights
from orthogen.plans.plan import Plan
from orthogen.training.runtime import State


class Learner(Method):
    """Subclass this to add a learner, and write either `weights` or `weigh`.

    Its network is a list of laws, and it predicts their equal mixture.

    Attributes:
        name: Its key in results.
        uses_propensity: Otherwise its ratios are just 1 while the plan is followed, and then 0.
        uses_continuation: Whether it may weight continuation stages, and start from them.
        plug_in: Whether it returns stage 0 and fits no target.
    """

    uses_propensity = True
    uses_continuation = True
    plug_in = False

    def weights(self, ratios: Tensor) -> Tensor:
        """Maps (..., tau) to a weight per stage, then the observed outcome's, (..., tau + 1)."""
        raise InputError(f"Learner '{self.name}' must define weights(ratios) or weigh(windows).")

    def weigh(self, windows: Windows) -> Tensor:
        """The weights, (rows, tau + 1), for a learner that needs propensities or histories too."""
        return self.weights(windows.ratios if self.uses_propensity else windows.followed.float())

    def blank(self, blueprint: Blueprint) -> nn.Module:
        settings = blueprint.settings
        if self.plug_in:
            return nn.ModuleList(blueprint.law(settings.continuation) for _ in range(settings.method.folds))
        return nn.ModuleList([blueprint.law(settings.target)])

    def fit(self, nuisances: Nuisances, plan: Plan) -> nn.Module:
        if self.plug_in:
            return nn.ModuleList(laws[0] for laws in nuisances.continuation(plan))
        if type(self) is RegressionAdjusted:
            return nn.ModuleList([merged_law(nuisances, plan)])

        def start() -> State | None:
            warm = self.uses_continuation and nuisances.problem.settings.method.warm_start
            return merged_law(nuisances, plan).state_dict() if warm else None

        return nn.ModuleList([fit_target(nuisances, plan, self.name, self.risk, start)])

    @property
    def risk(self) -> Risk:
        weigh = partial(checked_weights, self.name, self.weigh)
        return Risk(weigh, not self.uses_continuation, doubly_robust=isinstance(self, Orthogonal))

    def serves_all(self, settings: Settings) -> bool:
        return settings.method.shared

    def view(self, network: nn.Module, cohort: Cohort, rows: Tensor, plan: Plan) -> Tensor:
        return torch.stack([views(law, cohort, rows, plan) for law in laws_of(network)], 1)

    def view_each(self, network: nn.Module, cohort: Cohort, rows: np.ndarray, levels: np.ndarray) -> Tensor:
        laws = [law for law in laws_of(network) if isinstance(law, SharedLaw)]
        courses = laws[0].repertoire.own_courses(cohort, rows, levels)
        return torch.stack([views_at(law, cohort.histories, rows, courses) for law in laws], 1)

    def mean(self, network: nn.Module, view: Tensor, noise: Tensor, transform: Transform) -> Tensor:
        """Each law meets all the noise."""
        generator = torch.Generator().manual_seed(0)
        laws = enumerate(laws_of(network))
        drawn = [draw(law.family.sample, view[:, index], noise, generator) for index, law in laws]
        return transform(torch.cat(drawn, 1)).mean(1)

    def draw(self, network: nn.Module, view: Tensor, noise: Tensor, generator: torch.Generator) -> Tensor:
        laws = laws_of(network)
        # Dealing the draws out evenly would stratify the mixture and flatter its scores.
        source = torch.randint(len(laws), (noise.shape[1],), generator=generator)
        samples = torch.empty_like(noise)
        for index in source.unique().tolist():
            mine = source == index
            samples[:, mine] = draw(laws[index].family.sample, view[:, index], noise[:, mine], generator)
        return samples

    def below(self, network: nn.Module, view: Tensor, thresholds: Tensor) -> Tensor | None:
        risks = []
        for index, law in enumerate(laws_of(network)):
            risk = law.family.below(view[:, index], thresholds[..., None])
            if risk is None:
                return None
            risks.append(risk)
        return torch.stack(risks).mean(0)

    def risks(self, network: nn.Module, view: Tensor) -> Tensor:
        families: list[Any] = [law.family for law in laws_of(network)]
        return torch.stack([family.shares(view[:, k]) for k, family in enumerate(families)]).mean(0)[:, 1:]

    def takes_discharges(self, settings: Settings) -> bool:
        return settings.method.shared

    def predictor(self, nuisances: Nuisances, plan: Plan) -> Predictor:
        """Each of its laws is seeded and cached on its own."""
        if plan.is_open and not nuisances.problem.settings.method.shared:
            raise InputError(
                f"Plan '{plan.name}' is random or has usual care, which needs shared networks. "
                "Use recipe=tuned with continuation=shared."
            )
        plan.require_support(nuisances.problem.train)
        return Predictor(self, self.fit(nuisances, plan), nuisances.problem.blueprint, plan)


def laws_of(network: nn.Module) -> list[Law]:
    return [law for law in network.children() if isinstance(law, Law)]


class RegressionAdjusted(Learner):
    """Eq. 9: stage 0 alone."""

    name = "ra"
    uses_propensity = False

    def weights(self, ratios: Tensor) -> Tensor:
        return pad(torch.zeros_like(ratios), (1, 0), value=1.0)


class PlugIn(RegressionAdjusted):
    """Eq. 7."""

    name = "pi"
    plug_in = True


class InverseWeighted(Learner):
    """Eq. 26: the observed outcome alone."""

    name = "iptw"
    uses_continuation = False

    def weights(self, ratios: Tensor) -> Tensor:
        return pad(ratios[..., -1:], (ratios.shape[-1], 0))


class Naive(InverseWeighted):
    """Eq. 2: the plan's followers, unweighted. It is biased under time-varying confounding."""

    name = "naive"
    uses_propensity = False


class Orthogonal(Learner):
    """Eq. 71, the doubly robust risk. Each row's weights sum to one."""

    name = "orthogen"

    def weights(self, ratios: Tensor) -> Tensor:
        return orthogonal_weights(ratios)


LEARNERS: dict[str, Learner] = {
    learner.name: learner
    for learner in (PlugIn(), RegressionAdjusted(), InverseWeighted(), Orthogonal(), Naive())
}


def merged_law(nuisances: Nuisances, plan: Plan) -> Law:
    """RA's law, which merges the folds. It starts from stage 0 where their networks have one form."""
    settings = nuisances.problem.settings

    def start() -> State | None:
        if not have_one_form(settings):
            return None
        if settings.method.shared:
            return merged_weights(nuisances.shared_continuation())
        return nuisances.continuation(plan)[0][0].state_dict()

    learner = RegressionAdjusted()
    return fit_target(nuisances, plan, learner.name, learner.risk, start)


def without_fold(nuisances: Nuisances, fold: int) -> Nuisances:
    """For the training patients outside one fold, so that what is fitted to them can be tried on that fold.

    The fold's own networks, which saw just those patients, serve as all of its nuisances and as their merger.
    """
    problem = nuisances.problem
    settings = problem.settings
    copies = nuisances.folds
    rest = Nuisances(
        replace(problem, train=problem.train.select(problem.fold_of != fold)),
        propensities=nuisances.propensities[fold : fold + 1] * copies,
        continuations={name: [laws[fold]] * copies for name, laws in nuisances.continuations.items()},
        shared=nuisances.shared[fold : fold + 1] * copies,
    )
    if rest.shared and have_one_form(settings):
        rest.targets[RegressionAdjusted.name] = rest.shared[0]
    return rest


def have_one_form(settings: Settings) -> bool:
    """Whether a target can start from a continuation."""
    encoders = [describe(settings.encoder_of(part)) for part in (settings.continuation, settings.target)]
    return settings.method.warm_start and encoders[0] == encoders[1]


def renamed(method: Method, name: str) -> Method:
    twin = copy(method)
    object.__setattr__(twin, "name", name)  # it may be a frozen dataclass
    return twin
