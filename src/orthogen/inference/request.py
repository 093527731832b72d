"""What an analyst asks to have fitted, and whether their table allows it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from numbers import Integral

import numpy as np

from orthogen.data.limits import MAX_PLAN_STEPS
from orthogen.errors import InputError, Problems
from orthogen.learning.method import Method
from orthogen.learning.problem import Problem
from orthogen.learning.settings import Settings
from orthogen.learning.weights import Learner
from orthogen.nn.backbone import BackboneFactory
from orthogen.tables.design import STOP, TRAIN, Design, require_stopping_takers
from orthogen.tables.encoding import Encoding
from orthogen.tables.outcomes import choose_outcome, choose_threshold
from orthogen.tables.panel import Panel
from orthogen.tables.starts import first_decision, require_followers, require_start
from orthogen.tables.subgroups import subgroups_of
from orthogen.training.runtime import Runtime

EVERYONE = "everyone"
SUPPORTED = "supported"
Thresholds = float | Sequence[float] | Mapping[str, float | Sequence[float]]


def whole_number(name: str, value: object, least: int) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def choose_among(among: object) -> str:
    if among not in (EVERYONE, SUPPORTED):
        raise InputError(f'among must be "{EVERYONE}" or "{SUPPORTED}", not {among!r}.')
    return str(among)


def some_horizon(horizon: object) -> int | None:
    return None if horizon is None else whole_number("horizon", horizon, 1)


def choose_horizon(horizon: object, plans: Mapping[str, Sequence[str]], settings: Settings) -> int:
    steps = whole_number("horizon", horizon, max(map(len, plans.values())))
    if steps > MAX_PLAN_STEPS:
        raise InputError(f"horizon may be at most {MAX_PLAN_STEPS}, not {steps}.")
    if not settings.method.shared:
        raise InputError("horizon needs one network for every plan, and method.shared is off.")
    return steps


@dataclass(frozen=True)
class Request:
    """What to fit. See `Estimator`."""

    plans: dict[str, list[str]]
    method: Method
    backbone: BackboneFactory
    settings: Settings
    seed: int
    thresholds: Thresholds = ()
    at: float | None = None
    compare: bool = True
    among: str = EVERYONE
    horizon: int | None = None
    subgroups: Sequence[str] = ()

    def design(self, panel: Panel) -> Design:
        """Checks the request against the data."""
        design = Design.of(panel, self.plans, self.seed)
        problems = Problems()
        with problems.noted():
            self.named_thresholds(design.encoding)
        with problems.noted():
            first = next(iter(self.decisions(design).values()))
            for by in self.subgroups:
                with problems.noted():
                    subgroups_of(by, design, first)
        with problems.noted():
            self.method.require_suited(design.cohort.shape, self.settings)
        cohort = design.cohort
        for plan in [] if self.settings.method.shared else design.plans.values():
            with problems.noted():
                require_stopping_takers(plan, design)
        if self.horizon and not cohort.origins(self.horizon).any():
            problems.messages.append(
                f"horizon is {self.horizon}, and the study's last outcome comes "
                f"{design.encoding.label_steps[-1]} steps after its first decision. Use a shorter one."
            )
        followers = {
            name: cohort.by_patient(plan.completed(cohort)) > 0 for name, plan in design.plans.items()
        }
        if not any(follows.any() for follows in followers.values()):
            with problems.noted():
                self.require_followers(design)
        for name, follows in followers.items():
            in_both_parts = all(follows[design.part == part].any() for part in (TRAIN, STOP))
            if isinstance(self.method, Learner) and not self.method.uses_continuation and not in_both_parts:
                problems.messages.append(
                    f"Only {int(follows.sum())} patients follow plan '{name}' to its end, too few for "
                    f"the learner '{self.method.name}', which uses no others. Try a shorter plan."
                )
        problems.raise_any()
        return design

    def named_thresholds(self, encoding: Encoding) -> list[list[float]]:
        """By outcome."""
        problems = Problems()
        named: list[list[float]] = [[] for _ in encoding.outcomes]
        given = self.thresholds
        by_name = given if isinstance(given, Mapping) else {y.name: given for y in encoding.outcomes}
        if not encoding.outcomes and (len(given) if isinstance(given, Mapping) else np.size(given)):
            raise InputError("thresholds are for a measured outcome, and this study has only an event.")
        for name, values in by_name.items():
            with problems.noted():
                listed = np.atleast_1d(values).tolist()
                for value in listed:
                    choose_threshold(value, None)
                named[choose_outcome(encoding.outcomes, name)] = [float(value) for value in listed]
        problems.raise_any()
        return named

    def decisions(self, design: Design) -> dict[str, int]:
        """For each plan, the step that `check`, `fit` and the report describe."""
        problems = Problems()
        plans = design.plans.values()
        first = cache(lambda tau: first_decision([plan for plan in plans if plan.tau == tau], design.cohort))
        steps = {}
        for plan in plans:
            with problems.noted():
                if self.at is None:
                    steps[plan.name] = first(plan.tau)
                else:
                    steps[plan.name] = step = design.encoding.timing.step_of(self.at)
                    starts = design.cohort.step[plan.origins(design.cohort)].unique().tolist()
                    require_start(design.encoding, plan.name, plan.tau, step, starts)
        problems.raise_any()
        return steps

    def require_followers(self, design: Design) -> None:
        problems = Problems()
        for name, step in self.decisions(design).items():
            with problems.noted():
                require_followers(design.plans[name], design.cohort, step, design.encoding)
        problems.raise_any()

    def problem(self, design: Design, runtime: Runtime) -> Problem:
        train = design.cohort.select(design.part == TRAIN)
        stop = design.cohort.select(design.part == STOP)
        return Problem(
            train,
            stop,
            self.backbone,
            self.settings,
            self.seed,
            runtime=runtime,
            plans=tuple(design.plans.values()),
            horizon=self.horizon or 1,
        )
