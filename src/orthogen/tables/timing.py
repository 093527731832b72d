"""Moves a table's rows into the paper's timing: history, then treatment, then the next step."""

from dataclasses import dataclass

import numpy as np

from orthogen.data.scaling import Array
from orthogen.errors import InputError
from orthogen.tables.clock import Clock
from orthogen.tables.records import Records, varies
from orthogen.tables.roles import Roles, among


def is_final(records: Records, roles: Roles, outcome: str) -> bool:
    varying = varies(records.values[outcome])
    if roles.final is None:
        return not varying.any()
    if among(outcome, roles.final) and varying.any():
        raise InputError(
            f"final says that '{outcome}' is one value per patient, but it varies within patient "
            f"'{records.ids[varying.argmax()]}' ({varying.sum()} patients in all). Correct those rows."
        )
    return among(outcome, roles.final)


@dataclass(frozen=True)
class Timing:
    """Step s is the decision of row `first_row + s`.

    Attributes:
        first_row: Earlier rows hold neither a treatment nor anything known before one.
        steps: The number of steps, up to the last outcome.
        final: The outcomes that are one value per patient, and so never history.
        outcome_after: Whether the outcome is measured after its own row's treatment.
        all_after: Whether every time-varying column is.
    """

    clock: Clock
    first_row: int
    steps: int
    final: list[str]
    outcome_after: bool
    all_after: bool

    @classmethod
    def of(cls, records: Records, roles: Roles) -> "Timing":
        empty = [n for n in (roles.treatment, *roles.outcomes) if np.isnan(records.values[n]).all()]
        if empty:
            raise InputError(*(f"Column '{name}' is blank in every row." for name in empty))
        final = [name for name in roles.outcomes if is_final(records, roles, name)]
        history = [name for name in roles.outcomes + roles.covariates if name not in final]
        outcome_after = roles.is_after(roles.outcomes[0])

        def recorded(name: str) -> np.ndarray:
            """The rows at whose decision the column's values are first known."""
            return np.flatnonzero(~np.isnan(records.values[name]).all(0)) + roles.is_after(name)

        first = min(row for name in (roles.treatment, *history) for row in recorded(name)[:1])
        last = min(recorded(name)[-1] for name in roles.outcomes)
        all_after = all(map(roles.is_after, history or roles.outcomes))
        return cls(records.clock, int(first), int(max(last - first, 0) + 1), final, outcome_after, all_after)

    def align(self, grid: Array, after: bool, steps: int) -> Array:
        """Rows (N, rows) as steps (N, steps). A value measured `after` belongs to the next step."""
        padded = np.pad(grid, ((0, 0), (int(after), self.first_row + steps)), constant_values=np.nan)
        return padded[:, self.first_row : self.first_row + steps]

    def present(self, records: Records, roles: Roles, steps: int) -> np.ndarray:
        """Whether each patient is observed at each decision, (N, steps)."""
        exists = records.exists.astype(float)
        if not self.all_after:
            return self.align(exists, False, steps) == 1
        treated = ~np.isnan(self.align(records.values[roles.treatment], False, steps))
        return (self.align(exists, True, steps) == 1) | treated

    def decision_time(self, step: int) -> float:
        return self.clock.time(self.first_row + step)

    def outcome_time(self, step: int, tau: int) -> float:
        return self.decision_time(step + tau - self.outcome_after)

    def step_of(self, at: object) -> int:
        step = self.clock.row(at) - self.first_row
        if step < 0:
            raise InputError(f"at={at} comes before the study's first decision, at {self.decision_time(0)}.")
        return step


def aligned(records: Records, roles: Roles, timing: Timing, name: str, steps: int) -> Array:
    """A column as it is known at each step, (N, steps)."""
    if name in roles.static:
        return records.values[name][:, :1].repeat(steps, axis=1)
    return timing.align(records.values[name], roles.is_after(name), steps)
