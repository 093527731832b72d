"""One law of the outcome for every plan and horizon."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from orthogen.data.cohort import Cohort
from orthogen.data.histories import Courses, HistoryBatch, Shape
from orthogen.nn.additive import Additive
from orthogen.nn.encoder import EncoderFactory
from orthogen.nn.events import Eventful, accumulated, log_shares
from orthogen.nn.families import Family, Scaled
from orthogen.nn.grown import Grown, sum_of
from orthogen.nn.laws import Law
from orthogen.nn.layers import SmallLinear, ZeroLinear
from orthogen.nn.linear import Examples, FixedLinear
from orthogen.nn.rollout import Rollout
from orthogen.nn.steps import StepReader
from orthogen.plans.plan import Plan
from orthogen.plans.repertoire import Repertoire

MOST_INTERACTIONS = 300
DISTRUST_RATE = 30.0  # so that a few updates settle it


class SharedLaw(Law):
    """Its views are of R histories at each of the horizons that their courses ask, (R * asked, width).

    A location is the horizon's linear start, plus the rollout's move, plus as much of the earlier moves as
    the `drift`, a regression of the outcome on its last value, carries over. Where the rollout can follow
    the outcome from step to step, it learns to `distrust` the start and to build on the drift alone.
    With events, each step has hazards too, from a linear start and the rollout's state.

    Args:
        shape: Of the data.
        encoder: Builds its encoder.
        family: Builds the measured outcomes' family from the width of a context.
        repertoire: The plans that it answers for.
        width: Of the rollout's state.
    """

    spreads: Tensor

    def __init__(
        self,
        shape: Shape,
        encoder: EncoderFactory,
        family: Callable[[int], Family],
        repertoire: Repertoire,
        width: int,
    ) -> None:
        super().__init__(shape, encoder)
        self.repertoire = repertoire
        measured = family(width)
        self.family = Eventful(measured, shape.events) if shape.events else measured
        located, spread, _ = self.family.sizes
        horizon = repertoire.horizon
        frequencies = 0 if shape.binary else self.encoder.frequencies
        self.reader = StepReader(shape, repertoire, frequencies)
        modifiers = min(shape.token, MOST_INTERACTIONS // (horizon * max(shape.levels - 1, 1)))
        self.start = Additive(self.reader.width, modifiers, shape.levels, horizon, located)
        self.drift = FixedLinear(located + shape.levels, located)
        self.carries = isinstance(measured, Scaled) and shape.past_outcomes > 0
        self.register_buffer("spreads", torch.zeros(horizon, spread))
        context = self.encoder.context_width
        self.enter = nn.Identity() if context == width else nn.Linear(context, width)
        self.recall = SmallLinear(self.reader.remembered, width, bias=False)
        nn.init.zeros_(self.recall.weight)
        self.rollout = Rollout(width, len(repertoire.choices), shape.levels, located, frequencies)
        self.head = ZeroLinear(width, spread)
        self.distrust = nn.Parameter(torch.zeros(2, located))
        if shape.events:
            self.hazard_start = Additive(self.reader.width, modifiers, shape.levels, horizon, shape.events)
            self.hazard_head = ZeroLinear(width, shape.events)

    @property
    def measured(self) -> Family:
        """The family of the measured outcomes."""
        return self.family.survivors if isinstance(self.family, Eventful) else self.family

    def courses(self, cohort: Cohort, rows: np.ndarray, plan: Plan | None) -> Courses | None:
        assert plan is not None
        return self.repertoire.courses(cohort, rows, plan)

    def view(self, context: Tensor, batch: HistoryBatch) -> Tensor:
        courses = batch.courses
        assert courses is not None
        features = self.reader.features(batch.summary, courses)
        steps = self.reader(features, courses.steps)
        state = self.enter(context) + self.recall(features[:, -self.reader.remembered :])
        states, locations = self._roll(state, features, steps)
        horizon = courses.horizons.flatten() - 1
        row = torch.arange(len(horizon), device=horizon.device) // courses.horizons.shape[1]
        asked = horizon * len(context) + row
        state = torch.cat(states).index_select(0, asked)
        spread = self.head(state) + self.spreads.index_select(0, horizon)
        view = self.measured.view(torch.cat(locations).index_select(0, asked), spread, state)
        if not self.shape.events:
            return view
        logits = self.hazard_start(features, steps[..., : self.shape.levels])
        events = accumulated(logits + self.hazard_head(torch.stack(states, 1)))
        return torch.cat([events.transpose(0, 1).flatten(0, 1).index_select(0, asked), view], -1)

    def _roll(self, state: Tensor, features: Tensor, steps: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """The state and the location after each step."""
        family = self.measured
        located = family.sizes[0]
        mix = steps[..., : self.shape.levels]
        starts = self.start(features, mix)
        location = features[:, :located] * self.carries
        before = torch.cat([location[:, None], starts[:, :-1]], 1)
        drifts = self.drift(torch.cat([before, mix], -1).flatten(0, 1)).view_as(starts)
        later = (torch.arange(steps.shape[1], device=steps.device) > 0)[:, None]
        first, others = self.carries * (DISTRUST_RATE * self.distrust).tanh()
        distrust = torch.where(later, others, first)
        carry = self.drift.weight[:located]
        bases = torch.lerp(starts, drifts, distrust) - before @ carry
        states = []
        locations = []
        for step, base in zip(steps.unbind(1), bases.unbind(1), strict=True):
            state, move = self.rollout(state, location, step)
            if isinstance(family, Scaled):
                move = move @ family.factor.T
            location = torch.addmm(base + move, location, carry)
            states.append(state)
            locations.append(location)
        return states, locations

    def _linear_inputs(self, summary: Tensor, courses: Courses) -> tuple[Tensor, Tensor]:
        """The histories' features, and each step's mix of levels."""
        features = self.reader.features(summary, courses)
        return features, self.reader(features, courses.steps)[..., : self.shape.levels]

    def linear_features(self, summary: Tensor, courses: Courses) -> Tensor:
        """What the start of the courses' last horizon is fitted on."""
        return self.start.features(*self._linear_inputs(summary, courses))

    def linear_mean(self, summary: Tensor, courses: Courses) -> Tensor:
        """The start's mean outcome after all the courses' steps, (R, D)."""
        location = self.start(*self._linear_inputs(summary, courses))[:, -1]
        return location.sigmoid() if self.shape.binary else location

    def linear_shares(self, summary: Tensor, courses: Courses) -> Tensor:
        """The start's chance of reaching the last step and then having no event, or each, (R, events + 1)."""
        logs = log_shares(self.hazard_start(*self._linear_inputs(summary, courses)))
        return (logs[:, :-1, :1].sum(1) + logs[:, -1]).exp()

    def begin_hazards(self, horizon: int, x: Tensor, counts: Tensor, smooth: bool, grows: bool) -> None:
        """Fits those of one horizon's last step. See `FixedLinear.fit_hazards`, and `begin`."""
        self.hazard_start.fit_hazards(horizon, x, counts, smooth, self.reader.tiers if grows else None)

    def begin(
        self, horizon: int, train: Examples, validation: Examples, grows: bool, noise: Tensor | float = 0.0
    ) -> Tensor | float:
        """Fits one horizon's start on `linear_features`, from the first horizon on.

        Args:
            horizon: From 1.
            train: Its examples.
            validation: Those that choose the penalty.
            grows: Whether to look for curves and interactions too.
            noise: The covariance that the examples' outcomes lack, because they are means.

        Returns:
            The outcome's covariance about the start.
        """
        family = self.measured
        tiers = self.reader.tiers if grows else None
        if self.shape.binary:
            self.start.fit_logistic(horizon, train, tiers)
        if not isinstance(family, Scaled):
            return 0.0
        covariance = self.start.fit_ridge(horizon, train, validation, tiers) + noise
        if horizon == 1:
            family.start(covariance)
        if horizon == 1 and self.carries:
            first_step = self.reader.width + torch.arange(self.shape.levels)
            columns = torch.cat([torch.arange(self.shape.outcomes), first_step])
            train = train._replace(x=train.x[:, columns])
            self.drift.fit_ridge(train, validation._replace(x=validation.x[:, columns]))
        self.spreads[horizon - 1 :] = family.spread_for(covariance)
        return covariance


def merged_weights(laws: Sequence[Law]) -> dict[str, Tensor]:
    """The first law's weights with the mean of all their linear starts, which rests on every patient."""
    states = [law.state_dict() for law in laws]
    starts = [name for name in states[0] if name.startswith(("start.", "hazard_start.", "reader."))]
    merged = {
        name: torch.stack([x[name] for x in states]).mean(0) for name in starts if ".grown." not in name
    }
    for name, part in laws[0].named_modules():
        if isinstance(part, Grown):
            merged |= sum_of(states, f"{name}.", 1 / len(laws))
    return states[0] | merged
