"""G-Net as a method: fits its one-step laws, and answers from the paths that they simulate."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from orthogen.data.cohort import Cohort
from orthogen.learning.gnet.covariates import CovariateLaw, CovariateModule
from orthogen.learning.gnet.moves import Moves
from orthogen.learning.gnet.simulator import Simulator
from orthogen.learning.method import Method, Transform
from orthogen.learning.nuisances import Nuisances
from orthogen.learning.problem import Blueprint, Problem, require_rows
from orthogen.learning.propensity import trained_propensity
from orthogen.learning.settings import Settings
from orthogen.learning.shared_continuation import one_step_module
from orthogen.learning.stopping import stopping_patients
from orthogen.plans.plan import Plan
from orthogen.plans.repertoire import NO_STEP
from orthogen.training.devices import device_of
from orthogen.training.loop import train
from orthogen.training.runtime import Task

RISK_PATHS = 200


def resampled(drawn: Tensor, survival: Tensor) -> Tensor:
    """Takes each patient's paths, (R, paths, D), as often as their chance of survival says."""
    edges = survival.cumsum(1) / survival.sum(1, keepdim=True)
    paths = edges.shape[1]
    points = (torch.arange(paths, device=edges.device) + 0.5) / paths
    taken = torch.searchsorted(edges, points.repeat(len(edges), 1)).clamp(max=paths - 1)
    return drawn.take_along_dim(taken[..., None], 1)


class GNet(Method):
    """G-computation by simulation. It weights nobody, and needs no cross-fitting.

    A view holds a history whole: the plan, the rules' readings, the earlier treatments, and then the
    steps and tokens, padded in front with steps of -1.
    """

    name = "gnet"

    def blank(self, blueprint: Blueprint) -> Simulator:
        return Simulator(blueprint)

    def serves_all(self, settings: Settings) -> bool:
        return True

    def fit(self, nuisances: Nuisances, plan: Plan) -> Simulator:
        problem = nuisances.problem
        network = self.blank(problem.blueprint)
        settings = replace(problem.settings, continuation=replace(problem.settings.continuation, module=None))
        task = Task(f"{self.name}/outcome", "target", self.name)
        module = one_step_module(replace(problem, settings=settings), task)
        train(module, task, problem.runtime)
        network.outcome = module.network
        if network.repertoire.horizon > 1:
            fit_covariates(problem, Task(f"{self.name}/covariates", "target", self.name), network.covariates)
        if network.usual is not None:
            everyone = torch.ones(len(problem.train), dtype=torch.bool)
            task = Task(f"{self.name}/usual care", "target", self.name)
            network.usual = trained_propensity(problem, task, everyone)
        network.readings.fit(problem.train)
        return network

    def view(self, network: nn.Module, cohort: Cohort, rows: Tensor, plan: Plan) -> Tensor:
        assert isinstance(network, Simulator)
        index = rows.numpy().nonzero()[0]
        steps = np.tile(network.repertoire.steps_of(plan), (len(index), 1))
        return self.view_each(network, cohort, index, steps)

    def view_each(self, network: nn.Module, cohort: Cohort, rows: np.ndarray, levels: np.ndarray) -> Tensor:
        assert isinstance(network, Simulator)
        repertoire = network.repertoire
        histories = cohort.histories
        length = histories.length[rows, None]
        longest = length.max(initial=1)
        place = np.arange(longest) - longest + length
        grid = histories.chain[histories.first[rows, None] + place.clip(min=0)]
        choices = np.pad(levels, ((0, 0), (0, repertoire.horizon - levels.shape[1])), constant_values=NO_STEP)
        parts = [
            torch.from_numpy(choices),
            network.readings.of(cohort, rows),
            repertoire.chart(cohort).earlier[rows],
            torch.from_numpy(np.where(place < 0, NO_STEP, histories.steps[grid])),
            histories.tokens[grid].flatten(1),
        ]
        return torch.cat([part.float() for part in parts], 1).to(device_of(network))

    def draw(self, network: nn.Module, view: Tensor, noise: Tensor, generator: torch.Generator) -> Tensor:
        return self._drawn(network, view, noise, generator, paired=False)

    def mean(self, network: nn.Module, view: Tensor, noise: Tensor, transform: Transform) -> Tensor:
        generator = torch.Generator().manual_seed(0)
        return transform(self._drawn(network, view, noise, generator, paired=True)).mean(1)

    def _drawn(
        self, network: nn.Module, view: Tensor, noise: Tensor, generator: torch.Generator, paired: bool
    ) -> Tensor:
        assert isinstance(network, Simulator)
        samples = torch.empty_like(noise)
        for rows, some, last in network.last_views(view, noise.shape[1], generator, paired):
            mine = noise[rows, some]
            drawn = network.outcome.family.sample(last, mine.reshape(len(last), -1, mine.shape[2]), generator)
            drawn = drawn.reshape(mine.shape)
            if network.shape.events and len(last) > len(rows):
                drawn = resampled(drawn, network.shares(last)[:, 0].view(len(rows), -1))
            samples[rows, some] = drawn
        return samples

    def below(self, network: nn.Module, view: Tensor, thresholds: Tensor) -> Tensor | None:
        """The last step's exact risk, averaged over some paths."""
        assert isinstance(network, Simulator)
        risks = torch.zeros_like(thresholds)
        survivors = torch.zeros_like(thresholds)
        for rows, some, last in risk_paths(network, view):
            cuts = thresholds[rows].repeat_interleave(len(last) // len(rows), 0)
            risk = network.outcome.family.below(last, cuts[..., None])
            if risk is None:
                return None
            survival = network.shares(last)[:, :1]
            risks[rows] += over_paths(risk * survival, rows, some)
            survivors[rows] += over_paths(survival, rows, some)
        return risks / survivors

    def risks(self, network: nn.Module, view: Tensor) -> Tensor:
        assert isinstance(network, Simulator)
        risks = view.new_zeros(len(view), network.shape.events)
        for rows, some, last in risk_paths(network, view):
            risks[rows] += over_paths(network.shares(last)[:, 1:], rows, some)
        return risks


def risk_paths(network: Simulator, view: Tensor) -> Iterator[tuple[Tensor, slice, Tensor]]:
    return network.last_views(view, RISK_PATHS, torch.Generator().manual_seed(0), paired=True)


def over_paths(values: Tensor, rows: Tensor, some: slice) -> Tensor:
    """What some of each row's paths add to the mean over all RISK_PATHS."""
    return values.unflatten(0, (len(rows), -1)).mean(1) * (some.stop - some.start) / RISK_PATHS


def fit_covariates(problem: Problem, task: Task, law: CovariateLaw) -> None:
    repertoire = law.repertoire
    objective = Moves(problem.train, repertoire)
    validation = Moves(stopping_patients(problem), repertoire)
    require_rows(task, objective, validation)
    law.start(objective, validation)
    if not law.draws_any:
        return
    trainer = problem.settings.trainer_of(problem.settings.continuation).for_shared(objective.size)
    train(CovariateModule(law, objective, validation, trainer), task, problem.runtime)
