"""Fits G-Net's two one-step laws, and simulates plans with them."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from orthogen.data.cohort import Cohort
from orthogen.learning.gnet.covariates import CovariateLaw, CovariateModule
from orthogen.learning.gnet.moves import Moves
from orthogen.learning.gnet.paths import Paths, Readings
from orthogen.learning.method import Method
from orthogen.learning.nuisances import Nuisances
from orthogen.learning.problem import Blueprint, Problem, require_rows
from orthogen.learning.settings import Settings
from orthogen.learning.shared_continuation import one_step_module
from orthogen.learning.stopping import stopping_patients
from orthogen.nn.events import Eventful
from orthogen.plans.plan import Plan
from orthogen.plans.repertoire import NO_STEP, Repertoire
from orthogen.training.devices import device_of
from orthogen.training.loop import train
from orthogen.training.runtime import Task

TOKENS_AT_ONCE = 40_000
RISK_PATHS = 1000


class Simulator(nn.Module):
    """The outcome's law one step on, which is a shared continuation of horizon 1, and the covariates'."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        part = blueprint.settings.continuation
        self.shape = shape = blueprint.shape
        self.repertoire = repertoire = blueprint.repertoire
        one_step = Repertoire(shape.levels, 1, memory=repertoire.horizon)
        self.outcome = replace(blueprint, repertoire=one_step).shared_law(part)
        self.covariates = CovariateLaw(shape, blueprint.settings.encoder_of(part), one_step)
        self.readings = Readings(shape, repertoire)

    def simulate(self, paths: Paths, choices: list[int], draws: int, generator: torch.Generator) -> Tensor:
        """The view of the last outcome on each path, (P * draws, width); or (P, width) for one step.

        With events a path goes on as a survivor's, and its view has the risks of all its steps.
        All patients meet the same noise on the way, so that nobody's draws depend on who else is asked.
        """
        patients = len(paths.tokens)
        outcomes = self.shape.outcomes
        each = draws  # until the paths part, one pass serves all of a patient's draws
        events = self.shape.events
        so_far = None
        for number, choice in enumerate(choices, 1):
            level = self.readings.level(choice, paths.readings)
            batch = paths.batch(level, self.shape)
            view = self.outcome(batch)
            if so_far is not None:
                view = after_earlier_steps(view, so_far)
            if number == len(choices):
                break
            if events:
                so_far = self.shares(view).repeat_interleave(each, 0)
            fresh = torch.randn(draws, outcomes + 1 + 2 * self.shape.covariates, generator=generator)
            fresh = fresh.to(view.device).repeat(patients, 1)
            label = self.outcome.family.sample(
                view, fresh[:, :outcomes].reshape(len(view), each, outcomes), generator
            )
            paths = paths.repeated(each)
            values = self.covariates.sample(
                view=self.covariates(batch).repeat_interleave(each, 0),
                token=paths.tokens[:, -1],
                label=label.flatten(0, 1),
                step=paths.steps[:, -1] + 1,
                noise=fresh[:, outcomes:],
            )
            paths = paths.extended(values, level.repeat_interleave(each), self.readings)
            each = 1
        return view

    def shares(self, view: Tensor) -> Tensor:
        """Each path's chance of no event, and then of each, (paths, events + 1)."""
        family = self.outcome.family
        return family.shares(view) if isinstance(family, Eventful) else view.new_ones(len(view), 1)

    def last_views(
        self, view: Tensor, draws: int, generator: torch.Generator
    ) -> Iterator[tuple[Tensor, slice, Tensor]]:
        """Block by block: some of the rows of `GNet.view`, some of their draws, and `simulate` of those."""
        token = self.shape.token
        sizes = [self.repertoire.horizon, len(self.readings.names), self.repertoire.lags]
        longest = (view.shape[1] - sum(sizes)) // (token + 1)
        plan, readings, earlier, steps, tokens = view.split([*sizes, longest, longest * token], 1)
        choices = [int(choice) for choice in plan[:1].flatten().tolist() if choice != NO_STEP]
        lengths = (steps != NO_STEP).sum(1).cpu()
        seed = int(torch.randint(2**31, (), generator=generator))
        for length in lengths.unique().tolist():
            paths_at_once = max(1, TOKENS_AT_ONCE // (length + self.repertoire.horizon))
            for rows in (lengths == length).nonzero()[:, 0].split(max(1, paths_at_once // draws)):
                history = tokens[rows].view(len(rows), longest, token)[:, -length:]
                paths = Paths(history, steps[rows, -length:].long(), earlier[rows].long(), readings[rows])
                for first in range(0, draws, paths_at_once):
                    count = min(paths_at_once, draws - first)
                    stream = torch.Generator().manual_seed(seed + first)
                    yield rows, slice(first, first + count), self.simulate(paths, choices, count, stream)


def after_earlier_steps(view: Tensor, shares: Tensor) -> Tensor:
    """A one-step view as that of a window whose earlier steps left these shares."""
    kinds = shares.shape[1]
    return torch.cat([shares.log(), view[:, :kinds], view[:, 2 * kinds :]], -1)


def resampled(drawn: Tensor, survival: Tensor) -> Tensor:
    """Takes each patient's paths, (R, paths, D), as often as their chance of survival says."""
    edges = survival.cumsum(1) / survival.sum(1, keepdim=True)
    paths = edges.shape[1]
    points = (torch.arange(paths, device=edges.device) + 0.5) / paths
    taken = torch.searchsorted(edges, points.repeat(len(edges), 1)).clamp(max=paths - 1)
    return drawn.take_along_dim(taken[..., None], 1)


class GNet(Method):
    """G-computation by simulation. It uses no propensity, and needs no cross-fitting.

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
        network.readings.fit(problem.train)
        return network

    def view(self, network: nn.Module, cohort: Cohort, rows: Tensor, plan: Plan) -> Tensor:
        assert isinstance(network, Simulator)
        repertoire = network.repertoire
        histories = cohort.histories
        index = rows.numpy().nonzero()[0]
        length = histories.length[index, None]
        longest = length.max(initial=1)
        place = np.arange(longest) - longest + length
        grid = histories.chain[histories.first[index, None] + place.clip(min=0)]
        choices = np.pad(
            repertoire.steps_of(plan), (0, repertoire.horizon - plan.tau), constant_values=NO_STEP
        )
        parts = [
            torch.from_numpy(choices).expand(len(index), -1),
            network.readings.of(cohort, rows),
            repertoire.chart(cohort).earlier[rows],
            torch.from_numpy(np.where(place < 0, NO_STEP, histories.steps[grid])),
            histories.tokens[grid].flatten(1),
        ]
        return torch.cat([part.float() for part in parts], 1).to(device_of(network))

    def draw(self, network: nn.Module, view: Tensor, noise: Tensor, generator: torch.Generator) -> Tensor:
        assert isinstance(network, Simulator)
        samples = torch.empty_like(noise)
        for rows, some, last in network.last_views(view, noise.shape[1], generator):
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
        for rows, some, last in network.last_views(view, RISK_PATHS, torch.Generator().manual_seed(0)):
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
        for rows, some, last in network.last_views(view, RISK_PATHS, torch.Generator().manual_seed(0)):
            risks[rows] += over_paths(network.shares(last)[:, 1:], rows, some)
        return risks


def over_paths(values: Tensor, rows: Tensor, some: slice) -> Tensor:
    """What some of each row's paths add to the mean over all RISK_PATHS."""
    return values.unflatten(0, (len(rows), -1)).mean(1) * (some.stop - some.start) / RISK_PATHS


def fit_covariates(problem: Problem, task: Task, law: CovariateLaw) -> None:
    repertoire = law.repertoire
    objective = Moves(problem.train, repertoire)
    validation = Moves(stopping_patients(problem), repertoire)
    require_rows(task, objective, validation)
    law.start(objective, validation)
    trainer = problem.settings.trainer_of(problem.settings.continuation).for_shared(objective.size)
    train(CovariateModule(law, objective, validation, trainer), task, problem.runtime)
