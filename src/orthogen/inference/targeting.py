"""The targeted estimator: going backward, each stage's predictions are shifted to fit its weighted followers.

Origins fall into slots, such as the steps at which they lie, and each slot has its own shifts.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from orthogen.data.cohort import Cohort, sums
from orthogen.data.marks import is_measured_after
from orthogen.learning.expectations import Expectations, Stages
from orthogen.learning.options import Options
from orthogen.learning.windows import SMALLEST_CHANCE, Windows
from orthogen.plans.ratios import taking

UNCOUNTED = -1
NEWTON_STEPS = 20
SHIFT_VARIANCE = 1.0  # of the prior on a logit's shift
MOST_LEVERAGE = 0.8
MOST_STRETCH = 2.0


class Stage(NamedTuple):
    """The origins that come to one stage of a plan, having followed it so far.

    Each has an entry for each treatment that the stage may give them. Under an open step, a taker has one
    more for their own, which has no share and alone has their ratio.

    Attributes:
        places: Of each entry's origin, among all.
        rest: The plan after it.
        ratios: Through it, capped.
        moved: Whether the entry's treatment is not the patient's own.
        hazards: Within it, (places, events).
        later_risks: For one who survives it.
        survives: Whether the next row has no event.
        until_status: The ratio as far as knowing that, which is 0 for one who does not take the stage.
        stretch: The factor on a capped follower's error. Where a cap binds, the answer leans on a regression
            in thin data, whose error those followers' stands for.
    """

    places: Tensor
    options: Options
    rest: Stages
    ratios: Tensor
    moved: Tensor
    hazards: Tensor
    later_risks: Tensor
    survives: Tensor
    until_status: Tensor
    stretch: Tensor


class Chain(NamedTuple):
    """Some statistics of the outcome, which count as 0 after an event unless they are its risk.

    Attributes:
        observed: At the end of each origin's window, if it is followed, (origins, statistics).
        onward: For each stage, their expectation at its places for one who survives it.
        of_events: Whether they are the risks of the events.
        bounded: Whether they are chances, which are shifted on the logit scale.
    """

    observed: Tensor
    onward: list[Tensor]
    of_events: bool
    bounded: bool


@dataclass(frozen=True, eq=False)
class Targeting:
    """Of one plan's windows. Tensors have an entry for each origin."""

    windows: Windows
    expectations: Expectations

    @property
    def cohort(self) -> Cohort:
        return self.windows.cohort

    @cached_property
    def origins(self) -> np.ndarray:
        return np.flatnonzero(self.windows.origins.numpy())

    @cached_property
    def measured(self) -> Tensor:
        """Whether the study records the measured outcomes at each window's end."""
        return is_measured_after(self.cohort, self.origins, self.windows.plan.tau)

    @cached_property
    def ratios(self) -> Tensor:
        """Capped, (origins, tau)."""
        return self._uncapped.minimum(self._caps).double()

    @cached_property
    def stages(self) -> list[Stage]:
        return [self._stage(number) for number in range(self.windows.plan.tau)]

    @cached_property
    def risks(self) -> Chain:
        kinds = torch.arange(1, self.cohort.events + 1)
        observed = self.cohort.status[self._last_rows, None] == kinds
        return Chain(observed, [stage.later_risks for stage in self.stages], of_events=True, bounded=True)

    def mean(self, column: int, reach: float) -> Chain:
        expectations = self.expectations
        return self._of_survivors(
            expectations.outcomes[self._last_rows, column, None].clamp(-reach, reach),
            lambda stage: expectations.mean_after(stage.rest, stage.options, column),
            expectations.is_binary(column),
        )

    def below(self, column: int, cuts: tuple[float, ...]) -> Chain:
        expectations = self.expectations
        y = expectations.outcomes[self._last_rows, column, None]
        return self._of_survivors(
            y < torch.tensor(cuts, dtype=torch.float64),
            lambda stage: expectations.below_after(stage.rest, stage.options, column, cuts),
            bounded=True,
        )

    def influence(self, chain: Chain, slot: Tensor) -> Tensor:
        """Values whose mean over a slot's origins is its estimate, and whose spread gives its error.

        Args:
            chain: What to average.
            slot: Of each origin, or UNCOUNTED.

        Returns:
            (origins, statistics).
        """
        counted = slot != UNCOUNTED
        slot = slot.clamp(min=0)
        slots = int(slot.max()) + 1
        count = sums(counted, slot, slots).clamp(min=1)[:, None]
        ratios = self.ratios * counted[:, None]
        # A shift is a weighted mean, so its error is that of weights which average 1.
        scales = count / sums(ratios, slot, slots).clamp(min=1e-12)
        value = chain.observed.double().clone()
        errors = torch.zeros_like(value)
        remainder = value.new_zeros(slots, value.shape[1])
        for number in reversed(range(len(self.stages))):
            stage = self.stages[number]
            mine = counted[stage.places]
            places = stage.places[mine]
            shift = Shift(slot[places], slots, chain.bounded)
            scale = scales[shift.slot, number, None]
            survives = stage.survives[mine]
            following = value[places]
            predicted, error, left = shift(
                chain.onward[number][mine], following, stage.ratios[mine] * survives
            )
            if self.cohort.events:
                following = torch.where(survives[:, None], predicted, following)
                hazards = stage.hazards[mine]
                predicted = predicted * (1 - hazards.sum(1, keepdim=True))
                predicted = predicted + hazards if chain.of_events else predicted
                predicted, of_status, status_left = shift(predicted, following, stage.until_status[mine])
                error += of_status
                left += status_left
            errors.index_add_(0, places, scale * error * stage.stretch[mine, None])
            remainder += scales[:, number, None] * left
            value[places] = 0.0
            value.index_add_(0, places, stage.options.share[mine, None] * predicted)
        return (value + errors + ((remainder - sums(errors, slot, slots)) / count)[slot]) * counted[:, None]

    @cached_property
    def _uncapped(self) -> Tensor:
        return self.windows.uncapped_ratios[self.origins]

    @cached_property
    def _caps(self) -> Tensor:
        return self.windows.caps[self.origins]

    @cached_property
    def _last_rows(self) -> np.ndarray:
        return self.cohort.reached(self.origins, self.windows.plan.tau)

    def _of_survivors(self, observed: Tensor, expected: Callable[[Stage], Tensor], bounded: bool) -> Chain:
        onward = [expected(stage) * (1 - stage.later_risks.sum(1, keepdim=True)) for stage in self.stages]
        return Chain(observed * ~self.cohort.has_event[self._last_rows, None], onward, False, bounded)

    def _stage(self, number: int) -> Stage:
        cohort = self.cohort
        plan = self.windows.plan
        so_far = pad(self._uncapped, (1, 0), value=1.0)[:, number]
        rows = cohort.reached(self.origins, number)
        places = ((so_far > 0) & ~cohort.ended[rows]).nonzero()[:, 0]
        rows = rows[places.numpy()]
        rest = plan.stages[number + 1 :]
        takes = plan.takes(cohort, number) & cohort.ahead(cohort.known, 1)
        options = self.expectations.options(plan.stages[number:], rows)
        is_own = torch.ones(len(options.row), dtype=torch.bool)
        if plan.open_step(number) is not None:
            takers = plan.takes(cohort, number)[rows].nonzero()[:, 0]
            own = Options(
                takers, rows[takers.numpy()], torch.zeros(len(takers)), cohort.given[rows[takers.numpy()]]
            )
            options = options.joined(own)
            is_own = options.share == 0
        places = places[options.place]
        rows = options.row
        chances = taking(plan, number, cohort, self.windows.chances, SMALLEST_CHANCE, self.windows.factors)
        chance = chances.treatment * chances.known.clamp(min=SMALLEST_CHANCE)
        caps = self._caps[places, number]
        until_status = so_far[places] * (takes / chance)[rows] * is_own
        heaviest = until_status.maximum(self._uncapped[places, number])
        return Stage(
            places=places,
            options=options,
            rest=rest,
            ratios=self.ratios[places, number] * is_own,
            moved=(options.given != cohort.given[rows]).view(len(rows), cohort.given[0].numel()).any(1),
            stretch=(heaviest / caps).clamp(1, MOST_STRETCH),
            hazards=self.expectations.hazards(options),
            later_risks=self.expectations.later_risks(rest, options),
            survives=~cohort.ahead(cohort.has_event, 1)[rows],
            until_status=until_status.minimum(caps).double(),
        )


@dataclass(frozen=True)
class Shift:
    """Moves predictions by one intercept for each slot and statistic, until their weighted error is 0."""

    slot: Tensor
    slots: int
    bounded: bool

    def __call__(self, predicted: Tensor, observed: Tensor, weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """From predictions and what followed them, (places, k).

        Returns:
            The shifted predictions; each one's weighted error; and by slot, the weighted residual that the
            prior on a logit's shift has left, which the estimate must add or be biased.
        """
        predicted = predicted.double()
        used = (weight > 0).nonzero()[:, 0]
        slot = self.slot[used]
        share = (weight[used] / sums(weight[used], slot, self.slots)[slot])[:, None]

        def mean(values: Tensor) -> Tensor:
            return sums(share * values, slot, self.slots)

        goal = mean(observed[used])
        if self.bounded:
            logits = predicted.logit()
            penalty = mean(share).clamp(min=1e-12) / SHIFT_VARIANCE
            shift = logit_shift(logits[used], goal, penalty, slot, mean)
            shifted = (logits + shift[self.slot]).sigmoid_()
        else:
            shifted = predicted + (goal - mean(predicted[used]))[self.slot]
        # A heavy follower draws the shift toward their own outcome, which hides that much of their error.
        hidden = 1 - share.clamp(max=MOST_LEVERAGE)
        error = torch.zeros_like(shifted)
        residual = weight[used, None] * (observed[used] - shifted[used])
        error[used] = residual / hidden
        return shifted, error, sums(residual, slot, self.slots)


def logit_shift(
    logits: Tensor, goal: Tensor, penalty: Tensor, slot: Tensor, mean: Callable[[Tensor], Tensor]
) -> Tensor:
    """By Newton's method. The `penalty` keeps a few followers who lack a rare outcome from ruling it out."""
    shift = torch.zeros_like(goal)
    for number in range(NEWTON_STEPS):
        chance = (logits + shift[slot]).sigmoid_()
        step = (goal - mean(chance) - penalty * shift) / (mean(chance * (1 - chance)) + penalty)
        longest = 3 / (1 + number)  # shrinking, so that it cannot leap back and forth
        shift += step.clamp(-longest, longest)
        if not (step.abs() > 1e-4).any():
            break
    return shift
