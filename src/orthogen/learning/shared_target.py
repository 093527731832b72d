"""A learner's risk over drawn plans and horizons, for a target that serves them all."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from orthogen.data.cohort import UNKNOWN, Cohort
from orthogen.data.histories import Courses
from orthogen.data.layout import ranges
from orthogen.data.marks import Marked
from orthogen.learning.courses_taken import levels_taken, usual_chance
from orthogen.learning.detours import Weighted
from orthogen.learning.drawing import normal_noise, views_at
from orthogen.learning.nuisances import Nuisances
from orthogen.learning.score import Score, ScoreBatch, score_floors
from orthogen.learning.shared_start import START_ROWS, both, start_hazards, start_rules
from orthogen.learning.terms import Sought, term_outcomes
from orthogen.learning.transitions import Transitions, labelled_horizons, some_of
from orthogen.learning.windows import Windows
from orthogen.nn.events import survivors_of
from orthogen.nn.laws import Law
from orthogen.nn.linear import Examples
from orthogen.nn.shared import SharedLaw
from orthogen.plans.plan import Plan
from orthogen.plans.rules import Reach

TERMS_AT_ONCE = 200_000
TERMS_ROUNDED_TO = 64  # so that batches have few distinct shapes


class Risk(NamedTuple):
    """A learner, as far as its target's objective goes.

    Attributes:
        weigh: Its weights for some windows, once they are checked.
        followers_only: Whether they are all on observed outcomes.
        doubly_robust: Whether each stage's is in proportion to one less its step's ratio, as in Eq. 71.
    """

    weigh: Callable[[Windows], Tensor]
    followers_only: bool
    doubly_robust: bool = False

    def survival_shares(self, windows: Windows) -> Tensor | None:
        floor = windows.nuisances.problem.settings.method.propensity_floor
        return windows.survival_shares(floor) if self.doubly_robust else None


class DrawnStep(NamedTuple):
    """A stage whose level was drawn for each window, here by the row at which it falls.

    Attributes:
        drawn_reach: If an open step is among those that it was drawn from.
    """

    levels: Tensor
    drawn_reach: Reach | None = None

    @property
    def is_open(self) -> bool:
        return self.drawn_reach is not None

    def __call__(self, cohort: Cohort) -> Tensor:
        return self.levels

    def reach(self, cohort: Cohort) -> Reach | None:
        return self.drawn_reach


class DrawnTerms(NamedTuple):
    """The terms of some questions, by question. A question is a row's plan at one of its horizons.

    Attributes:
        question: Its row's place among the objective's, times the horizons asked of each, plus its own.
        stage: The one whose law gives its outcomes, or the horizon for the observed outcome.
        survival_share: See `Sought`.
        level: See `Terms`.
    """

    question: np.ndarray
    stage: np.ndarray
    weight: Tensor
    survival_share: Tensor
    level: np.ndarray


class DrawnScore(Score):
    """Each origin draws a plan and horizons, and takes the learner's weights for them.

    Only followers count for a learner without a continuation, and few follow a random plan. So its
    origins take the levels that they really had, which gives the sum over all plans. A patient whose course
    ends has followed every plan that begins as it did, so plans then count by how usual they are.

    Args:
        nuisances: Of the problem.
        cohort: The patients.
        fold_of: For each of them, the fold whose nuisances never saw them.
        risk: The learner's.
        validating: Whether it chooses when to stop.
    """

    def __init__(
        self, nuisances: Nuisances, cohort: Cohort, fold_of: Tensor, risk: Risk, validating: bool
    ) -> None:
        problem = nuisances.problem
        self.method = problem.settings.method
        self.grows = problem.grows_terms
        self.repertoire = problem.blueprint.repertoire
        self.cohort = cohort
        self.histories = cohort.histories
        self.chart = self.repertoire.chart(cohort)
        self.windows = Windows(nuisances, Plan("drawn", ()), cohort, fold_of)
        self.risk = risk
        allowed = labelled_horizons(cohort, self.repertoire.horizon)[cohort.step] & cohort.at_risk[:, None]
        self.rows = allowed.any(1).numpy().nonzero()[0]
        self.allowed = allowed[self.rows]
        self.size = len(self.rows)
        self.draws = self.method.validation_draws if validating else self.method.draws
        self.refresh()

    def refresh(self) -> None:
        self.steps = self._drawn_steps()
        columns, counts = some_of(self.allowed, self.method.horizons)
        self.horizons = columns.numpy() + 1
        self.terms = terms = self._terms(counts)
        self.term_counts = np.bincount(terms.question // self.horizons.shape[1], minlength=self.size)
        self.first_terms = self.term_counts.cumsum() - self.term_counts
        self.total = float(terms.weight.sum())
        self.signed = bool((terms.weight < 0).any())
        self.floor = score_floors(terms.weight, self.method, self.cohort.outcomes)
        self.pool = self._outcomes()

    def batch(self, picked: np.ndarray, turn: int) -> ScoreBatch | tuple[()]:
        counts = self.term_counts[picked]
        terms = ranges(self.first_terms[picked], counts)
        if not len(terms):
            return ()
        asked = self.horizons.shape[1]
        view = np.repeat(np.arange(len(picked)), counts) * asked + self.terms.question[terms] % asked
        padding = (0, -len(terms) % TERMS_ROUNDED_TO)
        index = torch.from_numpy(np.pad(terms, padding, "edge"))
        return ScoreBatch(
            histories=self.histories.batch(self.rows[picked], self._courses(picked)),
            history=torch.from_numpy(np.pad(view, padding, "edge")),
            outcomes=self.pool.index_select(0, index),
            weight=self.terms.weight.index_select(0, index) * (torch.arange(len(index)) < len(terms)),
            floor=None if self.floor is None else self.floor.index_select(0, index),
        )

    def start(self, law: SharedLaw, validation: "DrawnScore") -> None:
        problem = self.windows.nuisances.problem
        transitions = cache(partial(Transitions, problem))
        if law.reader.rules:
            start_rules(law.reader, transitions(self.cohort), transitions(validation.cohort))
        for horizon in range(1, self.repertoire.horizon + 1):
            if law.shape.events and self.risk.followers_only:
                self._start_hazards(law, horizon)
            elif law.shape.events:  # a term has no hazard of its last step alone, unless it is observed
                start_hazards(law, horizon, transitions(self.cohort))
            fitting, checking = both(
                partial(DrawnScore._examples, law=law, horizon=horizon), self, validation
            )
            if len(fitting.x):
                law.begin(horizon, fitting, checking, self.grows)

    def _examples(self, law: SharedLaw, horizon: int) -> Examples:
        mine, x = self._features(law, horizon)
        examples = Examples(x, self.pool[mine], self.terms.weight[mine])
        return survivors_of(examples, law.shape.events) if law.shape.events else examples

    def _start_hazards(self, law: SharedLaw, horizon: int) -> None:
        """From the followers who reach this step."""
        mine, x = self._features(law, horizon)
        origins = self.rows[self.terms.question[mine] // self.horizons.shape[1]]
        cohort = self.cohort
        weight = self.terms.weight[mine] * ~cohort.has_event[cohort.reached(origins, horizon - 1)]
        if weight.any():
            final = Marked.of(self.pool[mine, 0], cohort.events).final
            law.begin_hazards(horizon, x, final * weight[:, None], smooth=False, grows=self.grows)

    def _features(self, law: SharedLaw, horizon: int) -> tuple[np.ndarray, Tensor]:
        """Some positively weighted terms of this horizon, and what its start is fitted on."""
        terms = self.terms
        mine = np.flatnonzero((self.horizons.ravel()[terms.question] == horizon) & (terms.weight > 0).numpy())
        mine = mine[:START_ROWS]
        picked = terms.question[mine] // self.horizons.shape[1]
        courses = self._courses(picked)
        courses = courses._replace(steps=courses.steps[:, :horizon])
        return mine, law.linear_features(self.histories.summary[self.rows[picked]], courses)

    def _courses(self, picked: np.ndarray) -> Courses:
        return self.chart.courses(self.rows[picked], self.steps[self.rows[picked]], self.horizons[picked])

    def _drawn_steps(self) -> np.ndarray:
        """For every row of the cohort, (rows, horizon)."""
        cohort = self.cohort
        steps = self.repertoire.drawn(cohort.rows, self.method.named_share)
        opens = np.isin(steps[:, 0], list(self.repertoire.open_steps))
        if opens.any():  # a prediction mixes that step's levels, so it needs them all
            steps[opens, 0] = torch.randint(cohort.levels, (int(opens.sum()),)).numpy()
        if not self.risk.followers_only:
            return steps
        has_rule = (steps >= cohort.levels).any(1, keepdims=True)
        if cohort.shape.ends:
            return np.where(has_rule, steps, levels_taken(cohort, np.arange(cohort.rows), steps.shape[1]))
        real = torch.stack([cohort.ahead(cohort.treatments, stage) for stage in range(steps.shape[1])], 1)
        return np.where(has_rule | (real == UNKNOWN).numpy(), steps, real.numpy())

    def _stages(self) -> tuple[DrawnStep, ...]:
        stages = []
        for stage, by_origin in enumerate(torch.from_numpy(self.steps).T):
            step = self.cohort.ahead(by_origin, -stage)
            levels = torch.from_numpy(self.chart.now).gather(1, step[:, None])[:, 0].long()
            stages.append(DrawnStep(levels, self._reach(step, levels) if stage else None))
        return tuple(stages)

    def _reach(self, step: Tensor, levels: Tensor) -> Reach | None:
        cohort = self.cohort
        if not self.repertoire.open_steps:
            return None
        possible = levels == cohort.treatments
        leads = possible[:, None].float().repeat(1, cohort.levels)
        for choice, rule in self.repertoire.open_steps.items():
            leads[step == choice] = rule.reach(cohort).leads[step == choice]
            possible[step == choice] = rule.reach(cohort).possible[step == choice]
        return Reach(leads, possible)

    def _usualness(self, horizon: int) -> Tensor:
        """Of the levels that each row really had after its first. It is 1 for a drawn plan with rules."""
        cohort = self.cohort
        usual = usual_chance(cohort)
        share = torch.ones(cohort.rows)
        for stage in range(1, horizon):
            share *= cohort.ahead(usual, stage).masked_fill(cohort.ended_within(stage), 1.0)
        return share.masked_fill(torch.from_numpy((self.steps >= cohort.levels).any(1)), 1.0)

    def _terms(self, counts: Tensor) -> DrawnTerms:
        stages = self._stages()
        parts = []
        for horizon in range(1, len(stages) + 1):
            questions = np.flatnonzero((self.horizons == horizon) & counts.numpy())
            windows = self.windows.under(Plan("drawn", stages[:horizon]))
            origins = self.rows[questions // self.horizons.shape[1]]
            weighted = Weighted.of(self.risk.weigh(windows).float(), self.risk.survival_shares(windows))
            if self.risk.doubly_robust:
                weighted = weighted.with_detours(windows.plan, self.cohort, windows.ratios)
            weights = weighted.weight[origins]
            if self.risk.followers_only and self.cohort.shape.ends:
                weights = weights * self._usualness(horizon)[origins, None]
            if self.risk.followers_only:  # the plans multiply with each step, and so would their sum
                weights = weights * len(questions) / weights.sum().clamp(min=1e-12)
            place, column = weights.nonzero(as_tuple=True)
            cell = origins[place.numpy()], column
            question = torch.from_numpy(questions)[place]
            of_terms = weights[place, column], weighted.survival_share[cell], weighted.level[cell]
            parts.append((question, weighted.stage[column], *of_terms))
        question, stage, weight, share, level = map(torch.cat, zip(*parts, strict=True))
        order = question.argsort(stable=True)
        return DrawnTerms(
            question[order].numpy(), stage[order].numpy(), weight[order], share[order], level[order].numpy()
        )

    def _outcomes(self) -> Tensor:
        """As `Windows.outcomes`, with one pass of each fold's network for all stages and horizons."""
        cohort = self.cohort
        question, stage, _, share, level = self.terms
        origin = self.rows[question // self.horizons.shape[1]]
        horizon = self.horizons.ravel()[question]
        generator = torch.default_generator
        last = self.steps.shape[1] - 1

        def noise() -> Tensor:
            return normal_noise(self.horizons.size, self.draws, cohort.outcomes, generator, True)[question]

        def sources(drawn: np.ndarray, row: np.ndarray) -> Iterator[tuple[np.ndarray, Law, Tensor]]:
            fold_of_term = self.windows.fold_of.numpy()[cohort.layout.patient[origin]]
            for fold, law in enumerate(self.windows.nuisances.shared_continuation()):
                of_fold = np.flatnonzero(drawn & (fold_of_term == fold))
                for first in range(0, len(of_fold), TERMS_AT_ONCE):
                    mine = of_fold[first : first + TERMS_AT_ONCE]
                    ahead = (stage[mine, None] + np.arange(last + 1)).clip(max=last)
                    remaining = horizon[mine, None] - stage[mine, None]
                    steps = self.steps[origin[mine, None], ahead]
                    steps[:, 0] = np.where(level[mine] == UNKNOWN, steps[:, 0], level[mine])
                    courses = self.chart.courses(row[mine], steps, remaining)
                    yield mine, law, views_at(law, self.histories, row[mine], courses)

        return term_outcomes(cohort, Sought(origin, stage, horizon, share), noise, sources, generator)
