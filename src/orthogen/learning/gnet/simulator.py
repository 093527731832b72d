"""G-Net's one-step laws, and the paths that they simulate under a plan."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor, nn

from orthogen.data.histories import HistoryBatch
from orthogen.learning.drawing import normal_noise
from orthogen.learning.gnet.covariates import CovariateLaw
from orthogen.learning.gnet.paths import Paths, Readings
from orthogen.learning.problem import Blueprint
from orthogen.learning.propensity import blank_propensity
from orthogen.nn.events import Eventful
from orthogen.plans.repertoire import NO_STEP, Repertoire

TOKENS_AT_ONCE = 40_000


class Simulator(nn.Module):
    """The outcome's law one step on, which is a shared continuation of horizon 1, and the covariates'.

    If a plan has usual care, a propensity model draws the treatment at those steps.
    """

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        part = blueprint.settings.continuation
        self.shape = shape = blueprint.shape
        self.repertoire = repertoire = blueprint.repertoire
        one_step = Repertoire(shape.levels, 1, memory=repertoire.horizon)
        self.outcome = replace(blueprint, repertoire=one_step).shared_law(part)
        self.covariates = CovariateLaw(shape, blueprint.settings.encoder_of(part), one_step)
        self.readings = Readings(shape, repertoire)
        self.usual = blank_propensity(blueprint) if repertoire.open_steps else None

    def simulate(
        self, paths: Paths, choices: Tensor, draws: int, generator: torch.Generator, paired: bool
    ) -> Tensor:
        """The view of the last outcome on each path, (P * draws, width); or (P, width) if paths never part.

        With events a path goes on as a survivor's, and its view has the risks of all its steps.
        All patients meet the same noise on the way, so that nobody's draws depend on who else is asked.

        Args:
            paths: The P histories.
            choices: Their steps, (P, tau).
            draws: Paths for each.
            generator: Their randomness.
            paired: Whether they come in antithetic pairs, which suits a mean and not a sample.
        """
        patients = len(paths.tokens)
        outcomes = self.shape.outcomes
        each = draws  # until the paths part, one pass serves all of a patient's draws
        so_far = None

        def noise(width: int) -> Tensor:
            return normal_noise(1, draws, width, generator, paired)[0].to(choices.device).repeat(patients, 1)

        for number, choice in enumerate(choices.T, 1):
            is_usual = self.readings.is_usual(choice)
            if is_usual.any():
                paths = paths.repeated(each)
                each = 1
            choice = choice.repeat_interleave(draws // each)
            level = self.readings.level(choice, paths.readings)
            batch = paths.batch(level, self.shape)
            if is_usual.any():
                level = torch.where(self.readings.is_usual(choice), self._usual_level(batch, noise(1)), level)
                batch = batch._replace(courses=paths.courses(level))
            view = self.outcome(batch)
            if so_far is not None:
                view = after_earlier_steps(view, so_far)
            if number == choices.shape[1]:
                break
            if self.shape.events:
                so_far = self.shares(view).repeat_interleave(each, 0)
            fresh = noise(outcomes + 1 + 2 * self.shape.covariates)
            label = self.outcome.family.sample(
                view, fresh[:, :outcomes].reshape(len(view), each, outcomes), generator
            )
            paths = paths.repeated(each)
            known = paths.tokens[:, -1], label.flatten(0, 1), paths.steps[:, -1] + 1
            if self.covariates.draws_any:
                seen = self.covariates(batch).repeat_interleave(each, 0)
                values = self.covariates.sample(seen, *known, noise=fresh[:, outcomes:])
            else:
                values = self.covariates.carried(*known)
            paths = paths.extended(values, level.repeat_interleave(each), self.readings)
            each = 1
        return view

    def _usual_level(self, batch: HistoryBatch, noise: Tensor) -> Tensor:
        assert self.usual is not None
        edges = self.usual(batch)[:, : self.shape.levels].softmax(1).cumsum(1)[:, :-1]
        return (edges < torch.special.ndtr(noise)).sum(1)

    def shares(self, view: Tensor) -> Tensor:
        """Each path's chance of no event, and then of each, (paths, events + 1)."""
        family = self.outcome.family
        return family.shares(view) if isinstance(family, Eventful) else view.new_ones(len(view), 1)

    def last_views(
        self, view: Tensor, draws: int, generator: torch.Generator, paired: bool
    ) -> Iterator[tuple[Tensor, slice, Tensor]]:
        """Block by block: some of the rows of `GNet.view`, some of their draws, and `simulate` of those."""
        token = self.shape.token
        sizes = [self.repertoire.horizon, len(self.readings.names), self.repertoire.lags]
        longest = (view.shape[1] - sum(sizes)) // (token + 1)
        plan, readings, earlier, steps, tokens = view.split([*sizes, longest, longest * token], 1)
        choices = plan[:, : int((plan[:1] != NO_STEP).sum())].long()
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
                    last = self.simulate(paths, choices[rows], count, stream, paired)
                    yield rows, slice(first, first + count), last


def after_earlier_steps(view: Tensor, shares: Tensor) -> Tensor:
    """A one-step view as that of a window whose earlier steps left these shares."""
    kinds = shares.shape[1]
    return torch.cat([shares.log(), view[:, :kinds], view[:, 2 * kinds :]], -1)
