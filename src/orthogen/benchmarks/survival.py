"""The survival benchmark of arXiv 2610.26710, Appendix F: each patient's difference in risk."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import expit

from orthogen.benchmarks.base import Benchmark, Dataset, stream
from orthogen.benchmarks.exams import PointExam
from orthogen.data.cohort import UNKNOWN, Cohort, Status
from orthogen.data.layout import Layout
from orthogen.data.scaling import Array, Scaler
from orthogen.data.treatments import Treatment
from orthogen.errors import InputError
from orthogen.learning.method import Predictor
from orthogen.plans.choices import Choice
from orthogen.plans.plan import Plan
from orthogen.plans.rules import Rule
from orthogen.plans.vocabulary import Vocabulary
from orthogen.validation import require_at_least

STEPS = 32
ORIGIN = 10
PUBLISHED_SETTINGS = {2: 2, 3: 2, 4: 2, 8: 3}
"""By horizon, the steps for which treatment is set."""
PATHS_AT_ONCE = 20_000


class Course(NamedTuple):
    """Patients up to some step k. Each list has an array for every step so far, and `given` one fewer.

    Attributes:
        static: W1, W2 and W3, (3, ...).
        severity: S.
        reserve: R.
        burden: B.
        given: A.
    """

    static: Array
    severity: list[Array]
    reserve: list[Array]
    burden: list[Array]
    given: list[Array]

    @property
    def step(self) -> int:
        return len(self.given)

    @property
    def trend(self) -> Array:
        return self.severity[-1] - back(self.severity, 3)

    def treated(self, steps: int) -> Array | float:
        """The share of up to so many steps before today."""
        return recent(self.given, steps) if self.given else 0.0

    def until(self, step: int, patients: np.ndarray) -> "Course":
        """Of some patients, with an axis for their futures."""
        parts = [part[: step + 1] for part in self[1:4]] + [self.given[:step]]
        return Course(self.static[:, patients, None], *([x[patients, None] for x in part] for part in parts))


def recent(values: list[Array], steps: int) -> Array:
    window = values[-steps:]
    return sum(window[1:], window[0]) / len(window)


def back(values: list[Array], steps: int) -> Array:
    return values[max(len(values) - 1 - steps, 0)]


def propensity(course: Course, confounding: float) -> Array:
    state = 0.62 * course.severity[-1] - 0.25 * course.reserve[-1] - 0.12 * course.burden[-1]
    state = state + 0.28 * recent(course.severity, 4) - 0.12 * recent(course.reserve, 8)
    state = state + 0.18 * course.trend + 0.28 * course.static[1]
    habit = 0.45 * course.treated(1) + 0.22 * course.treated(4) + 0.10 * course.treated(STEPS)
    eta = -0.10 + confounding * state + habit + 0.12 * np.sin(course.step / 4)
    return expit(0.75 * eta).clip(0.08, 0.92)


def hazard(course: Course, a: Array) -> Array:
    w1, w2, _ = course.static
    s = course.severity[-1]
    b = course.burden[-1]
    s4 = recent(course.severity, 4)
    benefit = 0.48 + 0.16 * w2 + 0.18 * np.tanh(s) + 0.14 * np.tanh(s4)
    benefit = benefit - 0.10 * b - 0.08 * course.treated(4) + 0.06 * np.tanh(course.trend)
    state = 0.58 * s - 0.30 * course.reserve[-1] + 0.16 * b + 0.22 * s4
    state = state + 0.10 * recent(course.burden, 8) + 0.12 * course.trend + 0.12 * w1
    return expit(-4 + 0.035 * course.step + state - 3 * a * benefit + (0.10 * a - 0.08) * course.treated(1))


def advanced(course: Course, a: Array, noise: Array) -> Course:
    """One step on, for factual data and oracle alike. The `noise` is standard normal, (3, ...)."""
    w1, w2, w3 = course.static
    s = course.severity[-1]
    r = course.reserve[-1]
    b = course.burden[-1]
    s4 = recent(course.severity, 4)
    relief = 0.05 * course.treated(1) - a * (0.34 + 0.12 * w2 + 0.10 * np.tanh(s4))
    severity = 0.50 * s + 0.18 * back(course.severity, 1) - 0.10 * r + 0.12 * s4 + 0.10 * w1
    severity = severity + 0.06 * np.sin(course.step / 3.5) + 0.8 * relief + 0.28 * noise[0]
    reserve = 0.56 * r + 0.16 * back(course.reserve, 2) - 0.10 * s - 0.07 * s4 + 0.10 * w3
    reserve = reserve - 0.05 * b - 0.064 * a + 0.22 * noise[1]
    burden = 0.74 * b + 0.8 * (0.65 * a + 0.15 * course.treated(4))
    burden = burden + 0.04 * np.tanh(recent(course.severity, 8)) + 0.08 * noise[2]
    return Course(
        static=course.static,
        severity=[*course.severity, severity],
        reserve=[*course.reserve, reserve],
        burden=[*course.burden, burden],
        given=[*course.given, a],
    )


def staying(course: Course) -> Array:
    """The chance that a survivor is seen at the course's last step."""
    state = -0.28 * course.severity[-1] + 0.16 * course.reserve[-1] - 0.10 * course.burden[-1]
    state = state - 0.12 * recent(course.severity, 4)
    return expit(5.2 + state - 0.08 * course.given[-1] - 0.02 * course.step)


def simulate(patients: int, rng: np.random.Generator, confounding: float = 1.0) -> tuple[Course, np.ndarray]:
    """Courses that run on past any ending, and each step's `Status`, (N, STEPS + 1)."""
    w1, w3, *noise = rng.standard_normal((5, patients))
    w2 = rng.integers(2, size=patients)
    course = Course(
        static=np.stack([w1, w2, w3]),
        severity=[0.55 * w1 + 0.35 * w2 + 0.45 * noise[0]],
        reserve=[0.45 * w3 - 0.20 * w1 + 0.40 * noise[1]],
        burden=[0.15 * noise[2]],
        given=[],
    )
    status = np.full((patients, STEPS + 1), Status.LOST)
    status[:, 0] = Status.AT_RISK
    for step in range(STEPS):
        a = (rng.random(patients) < propensity(course, confounding)).astype(float)
        fails = rng.random(patients) < hazard(course, a)
        course = advanced(course, a, rng.standard_normal((3, patients)))
        stays = (rng.random(patients) < staying(course)) & (step + 1 < STEPS)
        gone = status[:, step] != Status.AT_RISK
        outcomes = [Status.LOST, Status.EVENT, Status.AT_RISK]
        status[:, step + 1] = np.select([gone, fails, stays], outcomes, Status.FREE)
    return course, status


def risks(course: Course, level: int, length: int, noise: Array, lots: Array, confounding: float) -> Array:
    """By the end of the `noise`, (tau, 3, N, futures), with usual care after `length` steps of a level."""
    survival = np.ones(lots.shape[1:])
    for stage, (shocks, lot) in enumerate(zip(noise, lots, strict=True)):
        a = np.full(lot.shape, float(level))
        if stage >= length:
            a = (lot < propensity(course, confounding)).astype(float)
        survival *= 1 - hazard(course, a)
        course = advanced(course, a, shocks)
    return 1 - survival.mean(1)


def cohort_of(course: Course, status: np.ndarray, training: int) -> Cohort:
    """Standardised by the first so many patients."""
    changing = np.stack([np.stack(part, 1) for part in course[1:4]], -1)
    covariates = np.concatenate([changing, course.static.T[:, None].repeat(STEPS + 1, 1)], -1)
    at_risk = status == Status.AT_RISK
    covariates = Scaler.fit(covariates[:training][at_risk[:training]])(covariates) * at_risk[..., None]
    given = np.where(at_risk, np.pad(np.stack(course.given, 1), ((0, 0), (0, 1))), UNKNOWN)
    kept = status != Status.LOST
    patient, step = kept.nonzero()
    layout = Layout.covering(patient, step, len(kept))
    return Cohort(
        layout=layout,
        status=torch.as_tensor(status[kept], dtype=torch.int8),
        covariates=torch.as_tensor(covariates[kept], dtype=torch.float32),
        past_outcomes=torch.zeros(len(layout), 0),
        treatments=torch.as_tensor(given[kept]).long(),
        labels=torch.zeros(len(layout), 0),
        observed=torch.as_tensor(layout.step > 0),
        label_steps=torch.arange(STEPS + 1) > 0,
        events=1,
        measured_steps=torch.zeros(STEPS + 1, dtype=torch.bool),
    )


def contrasted_plans(length: int, tau: int) -> tuple[Plan, Plan]:
    treatment = Treatment("treatment", ["0", "1"])
    vocabulary = Vocabulary([treatment], {})
    usual = Rule("natural", [Choice("natural", vocabulary, treatment)], vocabulary)
    afterwards = (usual,) * (tau - length)
    return Plan("treated", (1,) * length + afterwards), Plan("untreated", (0,) * length + afterwards)


@dataclass(frozen=True)
class RiskDifferences(PointExam):
    """For each test patient who is at risk at the origin. The baseline gives all the true mean effect."""

    metric = "rmse"
    test: Cohort
    rivals: tuple[Plan, ...] = ()

    def answer(self, predictors: Sequence[Predictor]) -> Array:
        rows = self.test.at(ORIGIN)
        treated, untreated = (own.risks(own.view(self.test, rows))[:, 0] for own in predictors)
        return (treated - untreated).double().numpy()


@dataclass
class Survival(Dataset):
    """Treatment against none for some steps, each followed by usual care until the horizon.

    Attributes:
        length: Those steps. None takes the published 2, or 3 past a horizon of 4.
        confounding: Multiplies the effect of the patient's state on the treatment's log-odds.
        futures: Paired ones behind each patient's true difference.
    """

    train: int = 3000
    validation: int = 600
    test: int = 1200
    length: int | None = None
    confounding: float = 1.0
    futures: int = 1000

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(0, self, "confounding")
        require_at_least(1, self, "futures")

    def build(self, tau: int, seed: int) -> Benchmark:
        if not 1 <= tau <= STEPS - ORIGIN:
            raise InputError(f"tau must be from 1 to {STEPS - ORIGIN} on this data set, not {tau}.")
        length = min(tau, 2 if tau <= 4 else 3) if self.length is None else self.length
        if not 1 <= length <= tau:
            raise InputError(f"dataset.length must be from 1 to tau ({tau}), not {length}.")
        course, status = simulate(self.patients, stream(seed, "data"), self.confounding)
        train, validation, test = self.split(cohort_of(course, status, self.train))
        first = self.patients - self.test
        scored = first + np.flatnonzero(status[first:, ORIGIN] == Status.AT_RISK)
        truth = self.differences(course, scored, length, tau, stream(seed, "oracle"))
        mean = np.full_like(truth, truth.sum() / max(len(truth), 1))
        plan, rival = contrasted_plans(length, tau)
        exam = RiskDifferences(truth, mean, scored, "difference in risk", test, (rival,))
        # One fit serves all the published settings.
        named: tuple[Plan, ...] = contrasted_plans(2, 4) + contrasted_plans(3, 8)
        if PUBLISHED_SETTINGS.get(tau) != length:
            named = plan, rival
        return Benchmark(train, validation, test, plan, ORIGIN, self.futures, named=named, exam=exam)

    def differences(
        self, course: Course, patients: np.ndarray, length: int, tau: int, rng: np.random.Generator
    ) -> Array:
        """The true ones. Nobody is censored, and both plans meet the same noise."""
        found = []
        for some in np.array_split(patients, 1 + len(patients) * self.futures // PATHS_AT_ONCE):
            noise = rng.standard_normal((tau, 3, len(some), self.futures))
            lots = rng.random((tau, len(some), self.futures))
            start = course.until(ORIGIN, some)
            treated, untreated = (risks(start, a, length, noise, lots, self.confounding) for a in (1, 0))
            found.append(treated - untreated)
        return np.concatenate(found)
