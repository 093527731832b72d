"""What an analyst asks of a table, whatever is fitted to answer it, and whether the table allows that."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from orthogen.data.limits import MAX_PLAN_STEPS
from orthogen.errors import InputError, Problems
from orthogen.plans.written import written_plans
from orthogen.scales.outcomes import choose_outcome, choose_threshold
from orthogen.tables.design import Design
from orthogen.tables.encoding import Encoding
from orthogen.tables.panel import Panel, listed
from orthogen.tables.starts import ALL, FIRST, POOLED, first_decision, require_followers, require_start
from orthogen.tables.subgroups import subgroups_of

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


def choose_horizon(horizon: object, plans: Mapping[str, Sequence[str]]) -> int:
    steps = whole_number("horizon", horizon, max(map(len, plans.values())))
    if steps > MAX_PLAN_STEPS:
        raise InputError(f"horizon may be at most {MAX_PLAN_STEPS}, not {steps}.")
    return steps


@dataclass(frozen=True, kw_only=True)
class Brief:
    """See `Estimator`. It needs no network, so a study is checked without waiting for Lightning."""

    fits_models: ClassVar[bool] = False
    plans: dict[str, list[str]]
    seed: int
    thresholds: Thresholds = ()
    at: float | str | None = None
    among: str = EVERYONE
    horizon: int | None = None
    subgroups: Sequence[str] = ()
    eligible: str | None = None
    reference: str | None = None

    @staticmethod
    def of(
        plans: Mapping[str, Sequence[Any]],
        seed: int = 0,
        thresholds: Thresholds = (),
        at: float | str | None = None,
        among: str = EVERYONE,
        horizon: int | None = None,
        subgroups: str | Sequence[str] = (),
        eligible: str | None = None,
        reference: str | None = None,
    ) -> "Brief":
        """From the arguments as a user gives them."""
        written = written_plans(plans)
        if not isinstance(eligible, str | None):
            raise InputError(
                f'eligible must be one condition, such as "age > 65 and cd4 < 500", not {eligible!r}.'
            )
        if reference is not None and str(reference) not in written:
            raise InputError(f"reference must be one of the plans {', '.join(written)}, not {reference!r}.")
        if isinstance(at, str) and at not in (FIRST, ALL):
            raise InputError(f'at must be a time, "{FIRST}" or "{ALL}", not {at!r}.')
        return Brief(
            plans=written,
            seed=whole_number("seed", seed, 0),
            thresholds=thresholds,
            at=FIRST if at is None and eligible is not None else at,
            eligible=eligible,
            reference=None if reference is None else str(reference),
            among=choose_among(among),
            horizon=None if horizon is None else choose_horizon(horizon, written),
            subgroups=listed(subgroups),
        )

    def check(self, panel: Panel) -> Design:
        """Also refuses a plan that nobody follows from its decision."""
        design = self.design(panel)
        self.require_followers(design)
        return design

    def design(self, panel: Panel) -> Design:
        """Checks the request against the data."""
        design = Design.of(panel, self.plans, self.seed, self.eligible, self.fits_models)
        problems = Problems()
        with problems.noted():
            self.named_thresholds(design.encoding)
        with problems.noted():
            first = next(iter(self.decisions(design).values()))
            for by in self.subgroups:
                with problems.noted():
                    subgroups_of(by, design, first)
        cohort = design.cohort
        if self.horizon and not cohort.origins(self.horizon).any():
            problems.messages.append(
                f"horizon is {self.horizon}, and the study's last outcome comes "
                f"{design.encoding.label_steps[-1]} steps after its first decision. Use a shorter one."
            )
        if not any(plan.completed(cohort).any() for plan in design.plans.values()):
            with problems.noted():
                self.require_followers(design)
        with problems.noted():
            self.require_suited(design)
        problems.raise_any()
        return design

    def require_suited(self, design: Design) -> None:
        """For what the chosen method needs besides."""

    def named_thresholds(self, encoding: Encoding) -> list[list[float]]:
        """By outcome."""
        problems = Problems()
        named: list[list[float]] = [[] for _ in encoding.outcomes]
        given = self.thresholds
        by_name = given if isinstance(given, Mapping) else {y.name: given for y in encoding.outcomes}
        if not encoding.outcomes and (
            len(given) if isinstance(given, Mapping) else np.array(given, object).size
        ):
            raise InputError("thresholds are for a measured outcome, and this study has only an event.")
        for name, values in by_name.items():
            with problems.noted():
                stated = np.atleast_1d(np.array(values, object)).tolist()
                for value in stated:
                    choose_threshold(value, None)
                named[choose_outcome(encoding.outcomes, name)] = [float(value) for value in stated]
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
                elif isinstance(self.at, str):
                    steps[plan.name] = POOLED
                else:
                    steps[plan.name] = step = design.encoding.timing.step_of(self.at)
                    starts = design.cohort.step[plan.origins(design.cohort)].unique().tolist()
                    require_start(design.encoding, plan.name, plan.tau, step, starts)
        problems.raise_any()
        return steps

    def has_same_entries(self, at: object) -> bool:
        """Whether `at` lets patients enter as the fit did: at their first eligible time only, or not."""
        return (at == FIRST) == (self.at == FIRST)

    def starts(self, design: Design, plan: str, decision: int) -> Tensor:
        """A mask of the rows from which a plan's answers start by default."""
        origins = design.plans[plan].origins(design.cohort)
        if decision != POOLED:
            return origins & design.cohort.at(decision)
        return origins & design.first_origins if self.at == FIRST else origins

    def require_followers(self, design: Design) -> None:
        problems = Problems()
        for name, step in self.decisions(design).items():
            with problems.noted():
                require_followers(design.plans[name], design.cohort, step, design.encoding)
        problems.raise_any()
