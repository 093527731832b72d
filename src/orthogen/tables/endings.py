"""How and when each patient's rows end: by an event, a competing one, censoring or discharge."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from orthogen.data.cohort import Status
from orthogen.data.limits import MIN_DISCLOSED
from orthogen.errors import InputError, Problems
from orthogen.readers.cells import column, is_written
from orthogen.tables.flags import NEVER, SLIPS, Flag, first_tick, last_tick
from orthogen.tables.placement import Placement
from orthogen.tables.roles import Roles

CHANCE = 1e-3


def count_unplaced(
    roles: Roles, placement: Placement, treated: np.ndarray, tick: np.ndarray, status: np.ndarray
) -> int:
    """The events that do not directly follow a treatment. They count as losses, so many are refused."""
    until = tick[placement.patient]
    first = first_tick(placement, treated)
    last = last_tick(placement, treated & (placement.tick < until))
    steps = (last - first + 1)[last >= 0].sum()
    usual = 1 - (treated & (placement.tick < until)).sum() / max(steps, 1)
    total = 0
    for name, kind in zip(roles.events, (Status.EVENT, Status.COMPETING), strict=False):
        have = (status == kind) & (last >= 0)
        unplaced = have & (last < tick - 1)
        total += int(unplaced.sum())
        too_many = unplaced.sum() > max((usual + SLIPS) * have.sum(), MIN_DISCLOSED - 1)
        if too_many and bdtrc(unplaced.sum() - 1, have.sum(), usual) < CHANCE:
            timing = f"If it is known before its row's treatment, take '{name}' out of after_treatment. "
            raise InputError(
                f"For {unplaced.sum()} of the {have.sum()} patients with '{name}', such as "
                f"'{placement.ids[unplaced.argmax()]}', it follows a gap or a blank treatment. They would "
                f"count as lost, and the risk be too low. {timing * roles.is_after(name)}Give the "
                "steps before it their treatment, or mark those who were really lost by then as censored."
            )
    return total


@dataclass(frozen=True)
class Endings:
    """Arrays have one entry per patient. A tick is that at whose decision a thing is first known.

    Attributes:
        tick: Of their ending, or NEVER.
        status: Which it is. LOST is censoring.
        free_until: The last tick at which they are known to have had no event.
        seen_until: The same, or a later one at which they are treated.
        repeated: The columns that are constant within each patient.
        doubles: How many patients have two endings in one step.
        unplaced: How many events follow a gap or a blank treatment, and so no plan.
        rows_after: How many rows come after an ending.
    """

    tick: np.ndarray
    status: np.ndarray
    free_until: np.ndarray
    seen_until: np.ndarray
    repeated: list[str]
    doubles: int
    unplaced: int
    rows_after: int

    @classmethod
    def of(cls, table: pd.DataFrame, roles: Roles, placement: Placement) -> "Endings":
        """From all the rows, also those past the follow-up, since a repeated flag belongs to the last."""
        treated = np.all([is_written(column(table, name)) for name in roles.treatments], axis=0)
        problems = Problems()
        flags = {}
        for name in roles.flags:
            with problems.noted():
                flags[name] = Flag.of(column(table, name), roles, placement, treated)
        problems.raise_any()
        kinds = {roles.censored: Status.LOST, roles.competing: Status.COMPETING, roles.event: Status.EVENT}
        never = np.full(len(placement.ids), NEVER)
        raised = np.array([*(flag.raised for flag in flags.values()), never])
        tick = raised.min(0)
        status = np.array([*(kinds[name] for name in flags), Status.LOST], np.int8)[raised.argmin(0)]
        status[tick == NEVER] = Status.LOST
        doubles = int((((raised == tick) & (tick < NEVER)).sum(0) > 1).sum())
        last_treated = last_tick(placement, treated)
        free = never if roles.event is None else flags[roles.event].clear
        if roles.discharge:
            status[tick == NEVER] = Status.DISCHARGED
            tick = np.where(tick == NEVER, last_treated + 1, tick)
            free = never
        free = np.minimum(np.where(np.isin(status, [Status.EVENT, Status.COMPETING]), NEVER, free), tick - 1)
        endings = cls(
            tick=tick,
            status=status,
            free_until=free,
            seen_until=np.minimum(np.maximum(free, last_treated), tick - 1),
            repeated=[name for name, flag in flags.items() if flag.repeated],
            doubles=doubles,
            unplaced=count_unplaced(roles, placement, treated, tick, status),
            rows_after=int((placement.tick >= tick[placement.patient]).sum()),
        )
        endings._require_events(roles)
        return endings

    @property
    def flagged(self) -> np.ndarray:
        """The patients whose rows end by an event or by censoring."""
        return (self.tick < NEVER) & (self.status != Status.DISCHARGED)

    def select(self, patients: np.ndarray) -> "Endings":
        return replace(
            self,
            tick=self.tick[patients],
            status=self.status[patients],
            free_until=self.free_until[patients],
            seen_until=self.seen_until[patients],
        )

    def _require_events(self, roles: Roles) -> None:
        if roles.event is None:
            return
        events = self.status == Status.EVENT
        if events.sum() < MIN_DISCLOSED:
            others = [
                f" An earlier '{name}', or one in the same step, comes first." for name in roles.flags[:-1]
            ]
            raise InputError(
                f"Only {events.sum()} patients have the event '{roles.event}', and a risk needs "
                f"{MIN_DISCLOSED}.{''.join(others)}"
            )
        last = self.tick[events].max()
        censored = (self.status == Status.LOST) & (self.tick == last)
        if not roles.discharge and self.free_until.max() < last and censored.sum() >= MIN_DISCLOSED:
            raise InputError(
                f"Column '{roles.censored}' is 1 for everyone who comes to the last step without the event "
                f"({censored.sum()} patients). Censoring comes before the event within a step, so all who "
                "remain would have it. Mark only those who are lost before their step's event could be "
                "seen. Rows that simply stop need no such column. If endings have rows of their own, give "
                "the survivors a closing row with 0s."
            )
