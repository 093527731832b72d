"""Which column of a user's table plays which part, and how its cells are spelt."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from orthogen.data.limits import MAX_OUTCOMES
from orthogen.errors import InputError
from orthogen.readers.cells import among, fold
from orthogen.readers.numbers import parse_number
from orthogen.readers.spelling import Spelling
from orthogen.scales.shapes import Stated
from orthogen.tables.resampling.recipe import Resampling

OUTCOME_KINDS = ("binary", "whole", "continuous")
OUTCOME_SHAPES = ("plain", "skewed", "bounded", "count", "ordinal")
Statement = TypeVar("Statement")


def stated_for(outcome: str, statements: Mapping[str, Statement]) -> Statement | None:
    return next((value for name, value in statements.items() if fold(name) == fold(outcome)), None)


@dataclass(frozen=True)
class Roles:
    """See `Panel` for the meaning of each field."""

    id: str
    time: str
    treatment: str
    outcomes: list[str]
    covariates: list[str]
    static: list[str]
    after_treatment: list[str]
    categorical: list[str]
    step: float | str | None = None
    decimal: str | None = None
    date_order: str | None = None
    entry: str | None = None
    numeric: list[str] = field(default_factory=list)
    outcome_kind: dict[str, str] = field(default_factory=dict)
    final: list[str] | None = None
    absorbing: list[str] = field(default_factory=list)
    event: str | None = None
    competing: str | None = None
    censored: str | None = None
    discharge: bool = False
    outcome_shape: dict[str, str] = field(default_factory=dict)
    outcome_range: dict[str, list[float]] = field(default_factory=dict)
    point_masses: dict[str, list[float]] = field(default_factory=dict)
    cluster: str | None = None
    propensity: dict[str, str | float] = field(default_factory=dict)
    time_zone: str | None = None
    limits: str | None = None
    blanks: dict[str, list[str]] = field(default_factory=dict)
    resampling: Resampling | None = None
    further_treatments: list[str] = field(default_factory=list)
    doses: list[str] = field(default_factory=list)

    @property
    def treatments(self) -> list[str]:
        """In parsed rows, the first is blank wherever any is."""
        return [self.treatment, *self.further_treatments]

    @property
    def joint_treatment(self) -> str:
        """The name that goes with a cohort's levels."""
        return " & ".join(self.treatments)

    @property
    def treatments_with_levels(self) -> list[str]:
        return [name for name in self.treatments if not among(name, self.doses)]

    @property
    def spelling(self) -> Spelling:
        return Spelling(self.decimal, self.date_order, self.time_zone, self.limits, self.blanks)

    @property
    def events(self) -> list[str]:
        """The event, and then any competing one."""
        return [name for name in (self.event, self.competing) if name is not None]

    @property
    def flags(self) -> list[str]:
        """The columns that end a patient's rows, in the order in which they act within a step."""
        return [name for name in (self.censored, self.competing, self.event) if name is not None]

    @property
    def ends(self) -> bool:
        """Whether a patient's course can end early without their being lost."""
        return self.discharge or self.event is not None

    @property
    def measured(self) -> list[str]:
        return [*self.outcomes, *self.covariates, *self.static]

    @property
    def valued(self) -> list[str]:
        """The columns that may have blanks."""
        return [*self.treatments, *self.measured, *self.flags, *self.study_columns]

    @property
    def columns(self) -> list[str]:
        entry = [] if self.entry is None else [self.entry]
        return [self.id, self.time, *self.treatments, *self.measured, *self.flags, *entry]

    @property
    def study_columns(self) -> list[str]:
        """Those that say how the study was made. New patients need none of them."""
        return [name for name in (self.cluster, *self.propensity.values()) if isinstance(name, str)]

    @property
    def parts(self) -> dict[str, tuple[bool, ...]]:
        """What each measured column and the treatment mean, apart from how the table spells them."""
        return {
            name: (name in self.outcomes, name in self.static, self.is_after(name), name == self.event)
            for name in (*self.treatments, *self.measured, *self.flags)
        }

    def is_after(self, name: str) -> bool:
        return name not in self.static and among(name, self.after_treatment)

    def stated(self, outcome: str) -> Stated:
        statements = (self.outcome_kind, self.outcome_shape, self.outcome_range, self.point_masses)
        return Stated(*(stated_for(outcome, by_name) for by_name in statements))  # type: ignore[arg-type]

    def validate(self) -> None:
        problems = [
            f"Column '{name}' is given {count} roles. Give it one."
            for name, count in Counter(self.columns).items()
            if count > 1
        ]
        for option, names, allowed, kinds in (
            (
                "after_treatment",
                self.after_treatment,
                self.measured + self.flags,
                "an outcome or a covariate",
            ),
            ("categorical", self.categorical, self.covariates + self.static, "a covariate"),
            ("numeric", self.numeric, [self.time, *self.measured], "the time, an outcome or a covariate"),
            ("outcome_kind", list(self.outcome_kind), self.outcomes, "an outcome"),
            ("outcome_shape", list(self.outcome_shape), self.outcomes, "an outcome"),
            ("outcome_range", list(self.outcome_range), self.outcomes, "an outcome"),
            ("point_masses", list(self.point_masses), self.outcomes, "an outcome"),
            ("final", self.final or [], self.outcomes, "an outcome"),
            ("absorbing", self.absorbing, self.outcomes, "an outcome"),
            ("doses", self.doses, self.treatments, "a treatment"),
        ):
            strays = [name for name in names if not among(name, allowed)]
            problems += [f"{option} lists '{name}', which is not {kinds}." for name in strays]
        problems += [
            f"Column '{name}' is listed as both numeric and categorical."
            for name in self.numeric
            if among(name, self.categorical)
        ]
        problems += [
            f"outcome_kind must be {', '.join(OUTCOME_KINDS)} or a unit such as 0.1, not '{kind}'."
            for kind in dict.fromkeys(self.outcome_kind.values())
            if kind not in OUTCOME_KINDS and not 0 < (parse_number(kind) or 0) < math.inf
        ]
        problems += [
            f"outcome_shape must be one of {', '.join(OUTCOME_SHAPES)}, not '{shape}'."
            for shape in dict.fromkeys(self.outcome_shape.values())
            if shape not in OUTCOME_SHAPES
        ]
        problems += [
            f"outcome_range must be the least and the greatest value of '{name}', as in [0, 100] or [0, inf]."
            for name, ends in self.outcome_range.items()
            if len(ends) != 2 or not ends[0] < ends[1]
        ]
        problems += [
            f"point_masses of '{name}' must be numbers."
            for name, values in self.point_masses.items()
            if not all(map(math.isfinite, values))
        ]
        if not (self.event is None) <= len(self.outcomes) <= MAX_OUTCOMES:
            problems.append(f"Name 1 to {MAX_OUTCOMES} outcomes, not {len(self.outcomes)}, or an event.")
        if self.propensity and (self.further_treatments or self.doses):
            problems.append("propensity is for one treatment with levels. Leave it out.")
        if self.competing is not None and self.event is None:
            problems.append(
                f"competing needs an event for '{self.competing}' to compete with. Name it as event."
            )
        if self.discharge and self.final is not None and len(self.final) < len(self.outcomes):
            problems.append("With discharge, every outcome is one value per patient. Leave final out.")
        if len({self.is_after(name) for name in self.outcomes}) > 1:
            problems.append(
                f"The outcomes {', '.join(self.outcomes)} must all be in after_treatment, or none of them."
            )
        if problems:
            raise InputError(*problems)
