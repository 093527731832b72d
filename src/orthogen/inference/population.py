"""Answers population questions from a model's stored averages, or from its panel when they fall short."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from orthogen.errors import InputError
from orthogen.inference.estimate import Estimate
from orthogen.inference.evidence import Tallies
from orthogen.inference.fitted import FittedStudy
from orthogen.inference.groups import Group
from orthogen.inference.horizons import Horizons, HorizonSurvey
from orthogen.inference.questions import Asked, At, Statistic
from orthogen.inference.reading import Found, Reported, of_same_plans, read
from orthogen.inference.standing import Cell, Standing
from orthogen.inference.survey import Survey
from orthogen.plans.written import same_steps
from orthogen.tables.starts import ALL, FIRST, POOLED, listed_times, require_start

NEEDS_PANEL = "Pass the training data as panel=, or the study file as --study."
NOT_STORED = f"A saved model does not keep this answer, which could reveal a few patients. {NEEDS_PANEL}"
LIKE_ANOTHER = " That is so beside a tiny subgroup, and for one that is nearly the same as another named one."
DOMINATED = (
    "This mean is made up of a few patients' extreme outcomes, so it would reveal them and no interval "
    "holds. Look for errors in those values, or ask for a risk."
)
DESCRIBED = (
    "decision_time",
    "outcome_time",
    "patients",
    "population",
    "followers",
    "effective",
    "reason",
    "note",
)


class Course(NamedTuple):
    """Some plans' numbers after each of their steps at which the study records the outcome."""

    standing: Standing
    statistic: Statistic
    cells: dict[int, Cell]
    found: Found


@dataclass(frozen=True)
class Population:
    """A model's population answers.

    Attributes:
        tallies: Those that it has for all its patients, or for a subgroup.
        among: Whether they are about everyone, or about supported patients.
        survey: Gives the training patients, where they are at hand.
    """

    model: FittedStudy
    tallies: Tallies
    among: str
    survey: Callable[[], Survey] | None

    def estimate(self, asked: Asked, horizon: int | None = None) -> Estimate:
        """One plan's average, or the first plan's against the second's."""
        statistic = Statistic.of(self.model, asked)
        standing = self.standing(asked.plans, asked.at)
        tau = self.model.plans[asked.plans[0]].tau
        horizon = self.horizon_of(asked, horizon)
        if horizon < tau:
            course = self.course(asked, statistic)
            if horizon not in course.cells:
                raise self._unrecorded(statistic, standing.slot + horizon)
            return self.point(asked, course, horizon)
        self.require_recorded(statistic, standing.slot, tau)
        cell = replace(standing.cell, of_survivors=statistic.measure.is_plain)
        return self._answer(
            asked, statistic, standing, cell, tau, partial(self._averages, standing, statistic)
        )

    def require_recorded(self, statistic: Statistic, slot: int, horizon: int) -> None:
        if not statistic.is_recorded(self.model.encoding, slot, horizon):
            raise self._unrecorded(statistic, slot + horizon)

    def patients(self, needed_for: str) -> Survey:
        if self.survey is None:
            raise InputError(f"A saved model {needed_for}. {NEEDS_PANEL}")
        return self.survey()

    def horizon_of(self, asked: Asked, horizon: int | None) -> int:
        """By default the plans' end, which it may not pass."""
        tau = self.model.plans[asked.plans[0]].tau
        if horizon is not None and horizon > tau:
            raise InputError(f"horizon is {horizon}, and plan '{asked.plans[0]}' ends after step {tau}.")
        return horizon or tau

    def cdf(self, asked: Asked) -> pd.DataFrame:
        j = self.model.encoding.choose(asked.outcome)
        standing = self.standing(asked.plans, asked.at)
        y = self.model.encoding.answers[j]
        grid = [1.0] if y.kind == "binary" else y.grid
        critical = standing.tally.averages[j].critical[standing.slot, standing.columns[asked.plans[0]]]
        banded = asked._replace(critical=float(critical))
        points = [self.estimate(banded._replace(threshold=(threshold, False))) for threshold in grid]
        # Sorting makes a curve monotone and never takes it further from a true CDF.
        curves = np.sort([[point.estimate, point.lower, point.upper] for point in points], axis=0).T
        table = pd.DataFrame(curves.T, pd.Index(grid, name=f"{y.name} below"), ["estimate", "lower", "upper"])
        table.attrs = {key: getattr(points[0], key) for key in DESCRIBED}
        basis = points[0].basis if table["estimate"].notna().any() else "withheld: see .attrs['reason']"
        return table.rename_axis(columns=basis)  # so that it is printed

    def course(self, asked: Asked, statistic: Statistic) -> Course:
        standing = self.standing(asked.plans, asked.at)
        stored = self.tallies.horizons
        course = None
        if stored is not None and all(stored.slots[p] == standing.slot for p in standing.places):
            course = self._course_in(stored, standing, statistic)
        if course is not None and (self.survey is None or is_whole(course)):
            return course
        if self.survey is None:
            raise InputError(
                "A saved model keeps curves only from its default decision, and at the thresholds named when "
                f"it was fitted. {NEEDS_PANEL}"
            )
        course = self._course_in(self._horizons(self.survey(), standing, statistic), standing, statistic)
        assert course is not None
        return course

    def point(self, asked: Asked, course: Course, horizon: int) -> Estimate:
        def find(signs: np.ndarray) -> Found | None:
            averages, place = course.found
            return None if np.isnan(averages.estimate[POOLED, place, signs != 0]).any() else course.found

        return self._answer(asked, course.statistic, course.standing, course.cells[horizon], horizon, find)

    def signs(self, plans: list[str], cell: Cell, horizon: int) -> np.ndarray:
        signs = np.zeros(len(cell.tally.plans))
        steps = [self.model.plans[name].stages[:horizon] for name in plans]
        if len(plans) == 1 or not same_steps(*steps):
            signs[[cell.columns[name] for name in plans]] = [1, -1][: len(plans)]
        return signs

    def _answer(
        self,
        asked: Asked,
        statistic: Statistic,
        standing: Standing,
        cell: Cell,
        horizon: int,
        find: Callable[[np.ndarray], Found | None],
    ) -> Estimate:
        """`find` gives None for averages that were too private to keep."""
        signs = self.signs(asked.plans, cell, horizon)
        doubts = standing.doubts(cell) if signs.any() else []
        if statistic.cut is None and cell.tally.dominated[statistic.place, cell.slot, signs != 0].any():
            doubts.append(DOMINATED)
        found = None
        if asked.force or not doubts:
            found = find(signs)
            if found is None:
                doubts.append(NOT_STORED + LIKE_ANOTHER * bool(self.tallies.described))

        reported = Reported()
        if found is not None:
            reported = read(found, cell, asked, statistic) if signs.any() else of_same_plans(asked)
        if reported.reason:
            doubts.append(reported.reason)
        numbers = reported.numbers
        encoding = self.model.encoding
        decision_time, outcome_time = statistic.times(encoding, standing.slot, horizon)
        return Estimate(
            question=statistic.question(encoding, asked, standing.slot, horizon),
            estimate=numbers.value + 0.0,
            lower=numbers.lower,
            upper=numbers.upper,
            se=numbers.se,
            decision_time=decision_time,
            outcome_time=outcome_time,
            patients=standing.patients,
            population=standing.population,
            followers=int(cell.least(cell.followers.followers)),
            effective=cell.least(cell.followers.effective),
            basis=cell.basis,
            averages=reported.averages,
            reason=" ".join(doubts),
            note=statistic.note(self.model, asked.plans),
            scale=asked.scale,
        )

    def standing(self, plans: list[str], at: At) -> Standing:
        fitted = [self.model.plans[name] for name in plans]
        if fitted[0].tau != fitted[-1].tau:
            raise InputError(
                f"Plans '{plans[0]}' and '{plans[1]}' differ in length, so they end at different times."
            )
        if isinstance(at, str) and at in (ALL, FIRST):
            return Standing.of(self.tallies, plans, POOLED, self.among)
        encoding = self.model.encoding
        step = fitted[0].decision if at is None else encoding.timing.step_of(at)
        for name, plan in zip(plans, fitted, strict=True):
            starts = np.flatnonzero(plan.support.counts[0].any(1)).tolist()
            require_start(encoding, name, plan.tau, step, starts)
        return Standing.of(self.tallies, plans, step, self.among)

    def _averages(self, standing: Standing, statistic: Statistic, signs: np.ndarray) -> Found | None:
        stored = standing.tally.averages[statistic.place]
        place = 0 if statistic.cut is None else stored.statistic(statistic.cut)
        if not signs.any():
            return Found(stored, 0)
        if place is not None and not np.isnan(stored.estimate[standing.slot, place, signs != 0]).any():
            return Found(stored, place)
        if self.survey is None:
            if place is not None:
                return None
            raise InputError(
                "A saved model keeps risks only at its grid and at the thresholds named when it was fitted. "
                + NEEDS_PANEL
            )
        cuts = [] if statistic.cut is None else [statistic.cut]
        survey = self.survey()
        averages = survey.averages({statistic.place: cuts}, [group_of(survey, standing)])
        return Found(averages[0][statistic.place], len(cuts))

    def _horizons(self, survey: Survey, standing: Standing, statistic: Statistic) -> Horizons:
        """Of just these plans, from the training patients."""
        cuts: dict[int, list[float]] = {j: [] for j in range(len(self.model.measures))}
        if statistic.cut is not None:
            cuts[statistic.place] = [statistic.cut]
        by_horizon = HorizonSurvey.beginning(survey, dict.fromkeys(standing.places, standing.slot))
        narrowed = [survey.supported(standing.tally.plans)] if standing.restricted else []
        return by_horizon.horizons(cuts, narrowed, private=False)

    def _course_in(self, horizons: Horizons, standing: Standing, statistic: Statistic) -> Course | None:
        """None if they lack its threshold."""
        tally = horizons.tally(standing.places if standing.restricted else None)
        averages = tally.averages[statistic.place]
        place = 0 if statistic.cut is None else averages.statistic(statistic.cut)
        if place is None:
            return None
        columns = {
            name: horizons.columns(tally, p)
            for name, p in zip(standing.columns, standing.places, strict=True)
        }
        cells = {
            horizon: Cell(
                tally, POOLED, {name: x[horizon] for name, x in columns.items()}, statistic.measure.is_plain
            )
            for horizon in next(iter(columns.values()))
            if statistic.is_recorded(self.model.encoding, standing.slot, horizon)
        }
        return Course(standing, statistic, cells, Found(averages, place))

    def _unrecorded(self, statistic: Statistic, step: int) -> InputError:
        encoding = self.model.encoding
        name = statistic.measure.outcome.name
        steps = encoding.measured_steps or encoding.label_steps
        times = listed_times(encoding, [step - encoding.roles.is_after(name) for step in steps])
        return InputError(
            f"The study does not record '{name}' at {encoding.roles.time} {encoding.time_of(name, step)}, "
            f"only at {times}. Choose a horizon or a decision that ends then."
        )


def group_of(survey: Survey, standing: Standing) -> Group:
    return survey.supported(standing.tally.plans) if standing.restricted else survey.everyone


def is_whole(course: Course) -> bool:
    """Whether none of its averages was too private to keep."""
    columns = [column for cell in course.cells.values() for column in cell.columns.values()]
    return not np.isnan(course.found.averages.estimate[POOLED, course.found.place, columns]).any()
