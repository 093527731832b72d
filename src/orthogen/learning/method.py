"""A method fits a plan and gives a predictor. Every learner is one, and users may add others."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from orthogen.data.cohort import Cohort
from orthogen.data.histories import Shape
from orthogen.errors import InputError
from orthogen.learning.drawing import quantile_noise, require_finite, row_blocks
from orthogen.learning.nuisances import Nuisances
from orthogen.learning.problem import Blueprint
from orthogen.learning.settings import Settings
from orthogen.plans.plan import Plan
from orthogen.training.runtime import Task

Transform = Callable[[Tensor], Tensor]
ROWS_AT_ONCE = 20_000


class Method(ABC):
    """Subclass this to add a whole method. All that it learns must stand in one module's `state_dict`.

    Attributes:
        name: Its key in results.
    """

    name: str

    @abstractmethod
    def blank(self, blueprint: Blueprint) -> nn.Module:
        """An untrained network, for `fit` to train or for saved weights to be loaded into."""

    @abstractmethod
    def fit(self, nuisances: Nuisances, plan: Plan) -> nn.Module:
        """The trained network. `nuisances.problem` has the patients; nuisances are fitted only if used."""

    @abstractmethod
    def view(self, network: nn.Module, cohort: Cohort, rows: Tensor, plan: Plan) -> Tensor:
        """What `draw` needs to know of each row in a mask, (R, ...). It may read their histories alone."""

    @abstractmethod
    def draw(self, network: nn.Module, view: Tensor, noise: Tensor, generator: torch.Generator) -> Tensor:
        """Turns standard normal `noise`, (R, draws, D), into draws of the standardised outcome."""

    def view_each(self, network: nn.Module, cohort: Cohort, rows: np.ndarray, levels: np.ndarray) -> Tensor:
        """As `view`, for rows by number that each have their own `levels`, (R, tau). They may repeat.

        Only a method that `serves_all` is asked. This way takes one call of `view` for each distinct plan.
        """
        plans, plan_of_row = np.unique(levels, axis=0, return_inverse=True)
        parts = []
        for number, stages in enumerate(plans.tolist()):
            distinct, place = np.unique(rows[plan_of_row == number], return_inverse=True)
            mask = torch.zeros_like(cohort.at_risk)
            mask[distinct] = True
            parts.append(self.view(network, cohort, mask, Plan("asked", tuple(stages)))[place])
        return torch.cat(parts)[plan_of_row.argsort(kind="stable").argsort()]

    def mean(self, network: nn.Module, view: Tensor, noise: Tensor, transform: Transform) -> Tensor:
        """Of a `transform` of the draws that evenly spread `noise` gives, (R, D)."""
        return transform(self.draw(network, view, noise, torch.Generator().manual_seed(0))).mean(1)

    def below(self, network: nn.Module, view: Tensor, thresholds: Tensor) -> Tensor | None:
        """The exact P(Y < c) of one outcome for `thresholds`, (R, k), or None without a closed form."""
        return None

    def risks(self, network: nn.Module, view: Tensor) -> Tensor:
        """The risk of the event, and of any competing one, by the plan's end, (R, events).

        Only a method that has this takes a cohort with events. `draw` and `below` are then of survivors.
        """
        raise NotImplementedError

    def takes_discharges(self, settings: Settings) -> bool:
        """Whether it knows that the label of a discharged patient holds at every later step."""
        return False

    def require_suited(self, shape: Shape, settings: Settings) -> None:
        if shape.events and type(self).risks is Method.risks:
            raise InputError(f"Method '{self.name}' has no risks(network, view), so it cannot model events.")
        if shape.discharges and not self.takes_discharges(settings):
            raise InputError(
                f"Method '{self.name}' cannot model discharge. Use the default learner and settings."
            )

    def serves_all(self, settings: Settings) -> bool:
        """Whether its network answers for every plan of the blueprint's repertoire, and is fitted once."""
        return False

    def predictor(self, nuisances: Nuisances, plan: Plan) -> "Predictor":
        """Fits on a random stream of its own, unless the runtime's cache has the weights."""
        problem = nuisances.problem
        self.require_suited(problem.train.shape, problem.settings)
        plan.require_support(problem.train)
        network = nuisances.once(
            Task(self.name, "target", self.name, None if self.serves_all(problem.settings) else plan.name),
            lambda: self.fit(nuisances, plan),
            lambda: self.blank(problem.blueprint),
        )
        return Predictor(self, network, problem.blueprint, plan)


@dataclass(frozen=True)
class Predictor:
    """A fitted answer for one plan. Its methods answer for the rows that a mask picks, in order."""

    method: Method
    network: nn.Module
    blueprint: Blueprint
    plan: Plan

    @property
    def shape(self) -> Shape:
        return self.blueprint.shape

    @property
    def serves_all(self) -> bool:
        return self.method.serves_all(self.blueprint.settings)

    def under(self, plan: Plan) -> "Predictor":
        """The same network's answer for another plan."""
        if not self.serves_all:
            raise InputError(
                f"The network of '{self.method.name}' knows only the plan that it was fitted to."
            )
        self.blueprint.repertoire.steps_of(plan)
        return replace(self, plan=plan)

    def sample(self, cohort: Cohort, rows: Tensor, draws: int, generator: torch.Generator) -> Tensor:
        """Independent draws, (R, draws, D)."""
        noise = torch.randn(int(rows.sum()), draws, self.shape.outcomes, generator=generator)
        return self.draw(self.view(cohort, rows), noise, generator)

    def moments(self, cohort: Cohort, rows: Tensor, draws: int) -> tuple[Tensor, Tensor]:
        """Rough means and variances of the outcomes and then the events, (R, D + events).

        Every row has the same noise, so they compare well.
        """
        view = self.view(cohort, rows)
        risks = self.risks(view)
        spared = self.below(view, torch.full((len(view), 1), 0.5)) if self.shape.binary else None
        if spared is not None:
            risks = torch.cat([1 - spared, risks], 1)
        if spared is not None or not self.shape.outcomes:
            return risks, risks * (1 - risks)
        generator = torch.Generator().manual_seed(0)
        noise = torch.randn(1, draws, self.shape.outcomes, generator=generator)
        samples = self.draw(view, noise.repeat(len(view), 1, 1), generator)
        return torch.cat([samples.mean(1), risks], 1), torch.cat([samples.var(1), risks * (1 - risks)], 1)

    @torch.no_grad()
    def means(
        self, cohort: Cohort, rows: np.ndarray, levels: np.ndarray, draws: int, transform: Transform
    ) -> Tensor:
        """The mean of a `transform` of the outcome after each row's own `levels`, on the CPU, (R, D).

        Args:
            cohort: The patients.
            rows: By number and in order. They may repeat.
            levels: (R, tau).
            draws: How many quantiles stand for each law.
            transform: Of standardised draws, (R, draws, D).
        """
        noise = quantile_noise(draws, self.shape.outcomes)
        parts = []
        for first in range(0, len(rows), ROWS_AT_ONCE):
            block = slice(first, first + ROWS_AT_ONCE)
            view = self.method.view_each(self.network, cohort, rows[block], levels[block])
            each = noise.to(view.device).expand(len(view), -1, -1)
            parts.append(self.method.mean(self.network, view, each, transform).cpu())
        return require_finite(torch.cat(parts))

    @torch.no_grad()
    def risks(self, view: Tensor) -> Tensor:
        """Of each event by the plan's end, on the CPU, (R, events)."""
        if not self.shape.events or not len(view):
            return torch.zeros(len(view), self.shape.events)
        return self.method.risks(self.network, view).cpu()

    @torch.no_grad()
    def view(self, cohort: Cohort, rows: Tensor) -> Tensor:
        return self.method.view(self.network, cohort, rows, self.plan)

    @torch.no_grad()
    def draw(self, view: Tensor, noise: Tensor, generator: torch.Generator) -> Tensor:
        """Turns standard normal `noise`, (R, draws, D), into draws on the CPU."""
        samples = self.method.draw(self.network, view, noise.to(view.device), generator).cpu()
        if samples.shape != noise.shape:
            raise InputError(
                f"Method '{self.method.name}' drew the shape {tuple(samples.shape)} from noise of "
                f"{tuple(noise.shape)}. They must be the same."
            )
        return require_finite(samples)

    @torch.no_grad()
    def below(self, view: Tensor, thresholds: Tensor) -> Tensor | None:
        """The exact P(Y < c) for `thresholds`, (R, k), or None where there is no closed form."""
        risks = torch.zeros(thresholds.shape)
        for block in row_blocks(*thresholds.shape):
            risk = self.method.below(self.network, view[block], thresholds[block].to(view.device))
            if risk is None:
                return None
            risks[block] = risk
        return risks
