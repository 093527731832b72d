"""Which column of a user's table plays which part, and how its cells are spelt."""

from collections import Counter
from dataclasses import dataclass

from orthogen.data.cells import fold
from orthogen.data.limits import MAX_OUTCOMES
from orthogen.errors import InputError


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

    @property
    def measured(self) -> list[str]:
        return [*self.outcomes, *self.covariates, *self.static]

    @property
    def columns(self) -> list[str]:
        return [self.id, self.time, self.treatment, *self.measured]

    def is_after(self, name: str) -> bool:
        return name not in self.static and fold(name) in map(fold, self.after_treatment)

    def is_categorical(self, name: str) -> bool:
        return fold(name) in map(fold, self.categorical)

    def validate(self) -> None:
        problems = [
            f"Column '{name}' is given {count} roles. Give it one."
            for name, count in Counter(self.columns).items()
            if count > 1
        ]
        for option, names, allowed, kinds in (
            ("after_treatment", self.after_treatment, self.measured, "an outcome or a covariate"),
            ("categorical", self.categorical, self.covariates + self.static, "a covariate"),
        ):
            strays = [name for name in names if fold(name) not in map(fold, allowed)]
            problems += [f"{option} lists '{name}', which is not {kinds}." for name in strays]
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
