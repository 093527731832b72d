"""How and when each patient's rows end: by an event, a competing one, censoring or discharge."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from orthogen.data.cohort import Status
from orthogen.data.layout import STRIDE
from orthogen.data.limits import MIN_DISCLOSED
from orthogen.data.scaling import Array
from orthogen.errors import InputError, Problems
from orthogen.readers.cells import distinct, place, read_numbers
from orthogen.tables.placement import Placement, column
from orthogen.tables.roles import Roles

NEVER = STRIDE - 1
CHANCE = 1e-3
SLIPS = 0.05  # real tables have errors, so "never" means less than this share


def flag_values(cells: pd.Series, decimal: str | None) -> Array:
    """0, 1 or NaN."""
    values, text = read_numbers(cells, decimal)
    wrong = text | ~(np.isin(values, [0, 1]) | np.isnan(values))
    if wrong.any():
        first = int(wrong.argmax())
        raise InputError(
            f"Column '{cells.name}' must hold 1 where it has happened and otherwise 0, but "
            f"{place(cells, first)} has '{cells.iloc[first]}' ({wrong.sum()} such cells in all). "
            "If it codes several endings, give each a column of its own."
        )
    return values


def first_tick(placement: Placement, rows: np.ndarray) -> np.ndarray:
    """Each patient's among the rows of a mask, or NEVER."""
    ticks = np.full(len(placement.ids), NEVER)
    np.minimum.at(ticks, placement.patient[rows], placement.tick[rows])
    return ticks


def last_tick(placement: Placement, rows: np.ndarray) -> np.ndarray:
    """Each patient's among the rows of a mask, or -1."""
    ticks = np.full(len(placement.ids), -1)
    np.maximum.at(ticks, placement.patient[rows], placement.tick[rows])
    return ticks


@dataclass(frozen=True)
class Flag:
    """One column that ends rows. Its arrays have a tick for each patient: that at whose decision it is known.

    Attributes:
        raised: When it has happened, or NEVER.
        clear: The last at which it has not.
        repeated: Whether it is constant within each patient, and so belongs to their last step.
    """

    raised: np.ndarray
    clear: np.ndarray
    repeated: bool

    @classmethod
    def of(cls, cells: pd.Series, roles: Roles, placement: Placement, treated: np.ndarray) -> "Flag":
        """`treated` is a mask of the rows that have a treatment."""
        values = flag_values(cells, roles.decimal)
        after = roles.is_after(str(cells.name))
        everywhere = np.ones(len(values), bool)
        raised = first_tick(placement, values == 1)
        clear = last_tick(placement, values == 0)
        require_no_revert(str(cells.name), placement, raised, clear)
        last = last_tick(placement, everywhere)
        if after:  # rows may be padded
            last_treated = last_tick(placement, treated)
            last = np.where(last_treated >= 0, last_treated, last)
        from_start = raised == first_tick(placement, everywhere)
        changing = (raised < NEVER) & ~from_start
        going_on = from_start & (last > raised)
        repeated = bool(going_on.any() and not changing.any())
        if 0 < changing.sum() < SLIPS * going_on.sum():
            raise InputError(
                f"Column '{cells.name}' is 1 from the first row of {going_on.sum()} patients whose rows go "
                f"on, as if it were repeated on all of them, but it changes within patient "
                f"'{placement.ids[changing.argmax()]}' ({changing.sum()} in all). Write it one way for all."
            )
        if repeated:
            raised = np.where(raised < NEVER, last, NEVER)
        untreatable = (raised == first_tick(placement, everywhere)) & (
            raised == first_tick(placement, treated)
        )
        if not after and untreatable.sum() >= MIN_DISCLOSED:
            raise InputError(
                f"Column '{cells.name}' is 1 in the first row of {untreatable.sum()} patients, beside a "
                "treatment. If it happens after its row's treatment, list it under after_treatment. If "
                "they had it before they entered, leave them out."
            )
        if repeated or not (values == 0).any():  # a blank then means no
            clear = np.where(repeated & (clear < 0) & (values == 0).any(), clear, last)
        clear = np.where(raised < NEVER, raised - 1, clear)
        return cls(np.minimum(raised + after, NEVER), clear + after, repeated)


def require_no_revert(name: str, placement: Placement, raised: np.ndarray, clear: np.ndarray) -> None:
    reverts = clear > raised
    if not reverts.any():
        return
    first = int(reverts.argmax())
    time = placement.clock.time
    raise InputError(
        f"Column '{name}' reverts for patient '{placement.ids[first]}': it is 1 at time "
        f"{time(raised[first])} and 0 at {time(clear[first])} ({reverts.sum()} patients in all). A 1 says "
        "that it has happened, so later rows must have 1 or a blank, or be left out. If 1 means alive or "
        "still observed, swap the codes."
    )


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
        treated = distinct(column(table, roles.treatment))[0] >= 0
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
