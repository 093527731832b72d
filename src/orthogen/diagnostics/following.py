"""One network for the chance of following any plan, which learns it a step at a time."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, logsigmoid

from orthogen.data.cohort import UNKNOWN, Cohort, shifted
from orthogen.data.histories import HistoryBatch
from orthogen.data.layout import ABSENT
from orthogen.data.scaling import Array
from orthogen.learning.drawing import views_at
from orthogen.learning.problem import Blueprint, Problem, require_rows
from orthogen.nn.laws import HistoryNetwork
from orthogen.nn.layers import ZeroLinear
from orthogen.nn.linear import FixedLinear
from orthogen.nn.rollout import Rollout
from orthogen.nn.steps import one_hot
from orthogen.plans.plan import Plan
from orthogen.plans.repertoire import Repertoire
from orthogen.training.batches import Objective
from orthogen.training.loop import train
from orthogen.training.module import NetworkModule
from orthogen.training.runtime import Task

STAYS, ENDS, BARRED, LEAVES = range(4)
"""At a step: it is taken and a row follows; or a label; it is barred; it is taken and the course ends."""
START_ROWS = 20_000


class FollowNetwork(HistoryNetwork):
    """At each step of a course, given that those before it were followed: each choice's logits."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint.shape, blueprint.settings.encoder)
        self.repertoire = blueprint.repertoire
        self.choices = len(self.repertoire.choices)
        self.kinds = 3 + self.shape.ends
        width = self.encoder.context_width
        self.first = FixedLinear(self.shape.summary, self.kinds * self.choices)
        self.later = FixedLinear(self.shape.summary + self.choices, self.kinds * self.choices)
        self.rollout = Rollout(width, self.choices, self.shape.levels, located=0, frequencies=0)
        self.head = ZeroLinear(width, self.kinds * self.choices)

    def view(self, context: Tensor, batch: HistoryBatch) -> Tensor:
        """(R, steps * choices * kinds)."""
        assert batch.courses is not None
        taken = one_hot(batch.courses.steps[:, :-1], self.choices, context)
        states = [context]
        for step in taken.unbind(1):
            states.append(self.rollout(states[-1], context[:, :0], step)[0])
        later = self.later(self.later_features(batch).flatten(0, 1)).view(
            *taken.shape[:2], self.kinds * self.choices
        )
        linear = torch.cat([self.first(batch.summary)[:, None], later], 1)
        return (linear + self.head(torch.stack(states, 1))).flatten(1)

    def later_features(self, batch: HistoryBatch) -> Tensor:
        """The history, which counts less with each step, and the step before, (R, steps - 1, width)."""
        assert batch.courses is not None
        taken = one_hot(batch.courses.steps[:, :-1], self.choices, batch.summary)
        ahead = torch.arange(1, taken.shape[1] + 1, device=taken.device)
        return torch.cat([batch.summary[:, None] / ahead[:, None], taken], -1)


@dataclass(frozen=True)
class SharedChance:
    """A plan's chance of being followed to its `end`, of being started, or of meeting a later barrier.

    Attributes:
        barred_stages: Those at which there is a barrier to meet.
    """

    network: FollowNetwork
    plan: Plan
    event: Literal["end", "start", "barrier"] = "end"
    barred_stages: tuple[int, ...] = ()
    _known: WeakKeyDictionary[Cohort, Array] = field(default_factory=WeakKeyDictionary, repr=False)

    def __call__(self, cohort: Cohort, rows: Tensor) -> Array:
        """For the rows in a mask. A fit asks about its study several times, so answers are remembered."""
        known = self._known.setdefault(cohort, np.full(cohort.rows, np.nan))
        new = rows.numpy() & np.isnan(known)
        known[new] = self._compute(cohort, torch.from_numpy(new))
        return known[rows.numpy()]

    def _compute(self, cohort: Cohort, rows: Tensor) -> Array:
        index = rows.numpy().nonzero()[0]
        courses = self.network.repertoire.courses(cohort, index, self.plan)
        logits = views_at(self.network, cohort.histories, index, courses).cpu()
        logits = logits.view(*courses.steps.shape, self.network.choices, self.network.kinds)
        logits = logits.take_along_dim(courses.steps[..., None, None], 2)[:, :, 0].double()
        if self.event == "start":
            return logits[:, 0, [STAYS, ENDS]].amax(1).sigmoid().numpy()
        if self.event == "barrier":
            return -logsigmoid(-logits[:, list(self.barred_stages), BARRED]).sum(1).expm1().numpy()
        if self.network.shape.ends:
            return chance_with_endings(logits.sigmoid()).numpy()
        return (logsigmoid(logits[:, :-1, STAYS]).sum(1) + logsigmoid(logits[:, -1, ENDS])).exp().numpy()


def chance_with_endings(chances: Tensor) -> Tensor:
    """One over the mean ratio that a patient would have under the plan, from (R, steps, kinds).

    The plain chance of following would count an early death as support for the steps after it.
    """
    ratio = 1 / chances[:, -1, ENDS]
    for step in reversed(chances[:, :-1].unbind(1)):
        taken = step[:, STAYS] + step[:, LEAVES]
        ratio = (step[:, LEAVES] + step[:, STAYS] * ratio) / taken / taken.clamp(max=1)
    return 1 / ratio


class FollowBatch(NamedTuple):
    """Some origins. `events` and whether they are `counted` are (R, steps, choices, kinds)."""

    histories: HistoryBatch
    events: Tensor
    counted: Tensor


def step_events(repertoire: Repertoire, cohort: Cohort) -> Tensor:
    """Whether each row takes each choice and has a next row, or a label, (rows, choices, 2)."""
    given = cohort.treatments[:, None]
    takes = (torch.from_numpy(repertoire.chart(cohort).now) == given) & (given != UNKNOWN)
    seen = cohort.ahead(torch.stack([cohort.at_risk, cohort.observed], -1), 1)
    return (takes & cohort.at_risk[:, None])[..., None] & seen[:, None]


class Followings(Objective):
    """Each origin with the levels that it really had. Some take a named plan's rules in their place.

    Args:
        problem: Has the repertoire.
        cohort: The patients.
        barred: Whether hardly anyone like each row takes each choice, (rows, choices).
    """

    def __init__(self, problem: Problem, cohort: Cohort, barred: Tensor) -> None:
        self.repertoire = problem.blueprint.repertoire
        self.named_share = problem.settings.method.named_share
        self.cohort = cohort
        self.histories = cohort.histories
        self.events = torch.cat([step_events(self.repertoire, cohort), barred[..., None]], -1)
        decides = torch.arange(cohort.steps) < cohort.steps - 1
        asked = torch.stack([shifted(decides, 1), cohort.origin_steps(1), decides & barred.any()], -1)
        if cohort.shape.ends:
            leaves = self.events[..., ENDS] & cohort.ahead(cohort.ended, 1)[:, None]
            self.events = torch.cat([self.events, leaves[..., None]], -1)
            asked = torch.cat([asked, decides[:, None]], -1)
        self.asked = asked[cohort.step] & cohort.at_risk[:, None]
        self.rows = self.asked.any(1).numpy().nonzero()[0]
        self.size = len(self.rows)
        self.total = float(self.size)

    def batch(self, picked: np.ndarray, turn: int) -> FollowBatch:
        cohort = self.cohort
        rows = self.rows[picked]
        ahead = np.stack([cohort.layout.ahead(steps)[rows] for steps in range(self.repertoire.horizon)], 1)
        drawn = self.repertoire.drawn(len(rows), self.named_share)
        steps = np.where(drawn >= cohort.levels, drawn, cohort.treatments.numpy()[ahead].clip(min=0))
        courses = self.repertoire.chart(cohort).courses(rows, steps, np.ones((len(rows), 1), int))
        events = self.events[ahead]
        goes_on = events[..., STAYS].gather(2, courses.steps[..., None])[..., 0]
        reached = nn.functional.pad(goes_on[:, :-1], (1, 0), value=True).cummin(1).values
        counted = self.asked[ahead] & (reached & torch.from_numpy(ahead != ABSENT))[..., None]
        return FollowBatch(self.histories.batch(rows, courses), events.float(), counted[:, :, None].float())


class FollowModule(NetworkModule):
    """Fits a `FollowNetwork` by its likelihood."""

    network: FollowNetwork
    objective: Followings

    def loss(self, view: Tensor, batch: FollowBatch) -> Tensor:
        return event_loss(view, batch.events, batch.counted)

    def start_linear(self) -> None:
        histories, events, counted = self.objective.batch(self.objective.some_patients(START_ROWS), 0)
        fit_events(self.network.first, histories.summary, events[:, 0], counted[:, 0])
        later = [
            part.flatten(0, 1)
            for part in (self.network.later_features(histories), events[:, 1:], counted[:, 1:])
        ]
        used = later[-1].flatten(1).any(1).nonzero()[:START_ROWS, 0]
        if len(used):
            fit_events(self.network.later, *(part[used] for part in later))


def event_loss(logits: Tensor, events: Tensor, counted: Tensor) -> Tensor:
    return binary_cross_entropy_with_logits(logits.view_as(events), events, counted, reduction="sum")


def fit_events(linear: FixedLinear, x: Tensor, events: Tensor, counted: Tensor) -> None:
    linear.fit_convex(x, lambda logits: event_loss(logits, events, counted) / len(x), len(x))


def fit_following(problem: Problem, training: Tensor, stopping: Tensor) -> FollowNetwork:
    """The masks are those that `Followings` calls `barred`, for the problem's two cohorts."""
    task = Task("support", "support")
    trainer = problem.settings.trainer

    def fit() -> FollowNetwork:
        objective = Followings(problem, problem.train, training)
        validation = Followings(problem, problem.validation, stopping)
        require_rows(task, objective, validation)
        settings = trainer.scaled(2 * trainer.propensity_effort).for_shared(objective.size)
        module = FollowModule(FollowNetwork(problem.blueprint), objective, validation, settings)
        module.start_linear()
        train(module, task, problem.runtime)
        return module.network

    return problem.fitted(task, ("support",), fit, lambda: FollowNetwork(problem.blueprint))
