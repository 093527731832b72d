"""Which column of a user's table plays which part, and how its cells are spelt."""

import math
from collections import Counter
from dataclasses import dataclass, field

from orthogen.data.limits import MAX_OUTCOMES
from orthogen.errors import InputError
from orthogen.readers.cells import fold, parse_number

OUTCOME_KINDS = ("binary", "whole", "continuous")


def among(name: object, names: list[str]) -> bool:
    return fold(name) in map(fold, names)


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

    @property
    def measured(self) -> list[str]:
        return [*self.outcomes, *self.covariates, *self.static]

    @property
    def columns(self) -> list[str]:
        entry = [] if self.entry is None else [self.entry]
        return [self.id, self.time, self.treatment, *self.measured, *entry]

    @property
    def parts(self) -> dict[str, tuple[bool, bool, bool]]:
        """What each measured column and the treatment mean, apart from how the table spells them."""
        return {
            name: (name in self.outcomes, name in self.static, self.is_after(name))
            for name in (self.treatment, *self.measured)
        }

    def is_after(self, name: str) -> bool:
        return name not in self.static and among(name, self.after_treatment)

    def stated_kind(self, outcome: str) -> str | None:
        return next((kind for name, kind in self.outcome_kind.items() if fold(name) == fold(outcome)), None)

    def validate(self) -> None:
        problems = [
            f"Column '{name}' is given {count} roles. Give it one."
            for name, count in Counter(self.columns).items()
            if count > 1
        ]
        for option, names, allowed, kinds in (
            ("after_treatment", self.after_treatment, self.measured, "an outcome or a covariate"),
            ("categorical", self.categorical, self.covariates + self.static, "a covariate"),
            ("numeric", self.numeric, [self.time, *self.measured], "the time, an outcome or a covariate"),
            ("outcome_kind", list(self.outcome_kind), self.outcomes, "an outcome"),
            ("final", self.final or [], self.outcomes, "an outcome"),
            ("absorbing", self.absorbing, self.outcomes, "an outcome"),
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
            if kind not in OUTCOME_KINDS and not 0 < (parse_number(kind, False) or 0) < math.inf
        ]
        if not 1 <= len(self.outcomes) <= MAX_OUTCOMES:
            problems.append(f"Name 1 to {MAX_OUTCOMES} outcomes, not {len(self.outcomes)}.")
        if len({self.is_after(name) for name in self.outcomes}) > 1:
            problems.append(
                f"The outcomes {', '.join(self.outcomes)} must all be in after_treatment, or none of them."
            )
        if self.decimal not in (None, ".", ","):
            problems.append(f'decimal must be "." or ",", not {self.decimal!r}.')
        if self.date_order not in (None, "dmy", "mdy"):
            problems.append(f'date_order must be "dmy" or "mdy", not {self.date_order!r}.')
        if problems:
            raise InputError(*problems)
