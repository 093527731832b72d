"""How a table's ticks map to the steps of the paper's timing."""

from dataclasses import dataclass

import numpy as np

from orthogen.errors import InputError
from orthogen.readers.cells import among
from orthogen.tables.clock import Clock
from orthogen.tables.records import Records
from orthogen.tables.roles import Roles


def is_final(records: Records, roles: Roles, outcome: str) -> bool:
    varying = records.varying(outcome)
    if roles.final is None:
        return len(varying) == 0
    if among(outcome, roles.final) and len(varying):
        raise InputError(
            f"final says that '{outcome}' is one value per patient, but it varies within patient "
            f"'{records.ids[varying[0]]}' ({len(varying)} patients in all). Correct those rows."
        )
    return among(outcome, roles.final)


@dataclass(frozen=True)
class Timing:
    """Step s is the decision of the tick `first_row + s`.

    Attributes:
        first_row: Earlier ticks hold neither a treatment nor anything known before one.
        steps: The number of steps, up to the last outcome.
        final: The outcomes that are one value per patient, and so never history.
        outcome_after: Whether the outcome, or else the event, is known after its own row's treatment.
        all_after: Whether every time-varying column is.
        statics_arrive: Whether a static value is unknown before its row, as models of format 1 learned it.
        final_step: The step of a final outcome, if events are followed past it.
    """

    clock: Clock
    first_row: int
    steps: int
    final: list[str]
    outcome_after: bool
    all_after: bool
    statics_arrive: bool = False
    final_step: int | None = None

    @classmethod
    def of(cls, records: Records, roles: Roles) -> "Timing":
        empty = [n for n in (*roles.treatments, *roles.outcomes) if not records.written(n).any()]
        if empty:
            raise InputError(*(f"Column '{name}' is blank in every row." for name in empty))
        final = [name for name in roles.outcomes if is_final(records, roles, name)]
        history = [name for name in roles.outcomes + roles.covariates if name not in final]
        asked = roles.outcomes + roles.events
        outcome_after = roles.is_after(asked[0])

        def recorded(name: str) -> np.ndarray:
            """The ticks at whose decision the column's values are first known."""
            return np.flatnonzero(np.bincount(records.tick[records.written(name)])) + roles.is_after(name)

        first = min(tick for name in (roles.treatment, *history) for tick in recorded(name)[:1])
        last = min((recorded(name)[-1] for name in roles.outcomes), default=first)
        final_step = None
        if records.endings is not None and roles.ends:
            final_step = int(last - first) if final and not roles.discharge else None
            free = records.endings.tick if roles.discharge else records.endings.free_until
            last = min(free.max(), records.tick.max() + 1)
        all_after = all(map(roles.is_after, history or asked))
        steps = int(max(last - first, 0) + 1)
        return cls(records.clock, int(first), steps, final, outcome_after, all_after, final_step=final_step)

    @property
    def last_outcome_step(self) -> int:
        return min(self.steps - 1, self.final_step or self.steps)

    def decision_time(self, step: int) -> float:
        return self.clock.time(self.first_row + step)

    def outcome_time(self, step: int, tau: int) -> float:
        return self.decision_time(step + tau - self.outcome_after)

    def step_of(self, at: object) -> int:
        step = self.clock.tick(at) - self.first_row
        if step < 0:
            raise InputError(f"at={at} comes before the study's first decision, at {self.decision_time(0)}.")
        return step
