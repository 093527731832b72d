"""Records in the paper's timing: what is known of each patient at each step."""

import numpy as np

from orthogen.data.cohort import Status
from orthogen.data.layout import ABSENT, Layout, pick
from orthogen.data.scaling import Array
from orthogen.tables.endings import Endings
from orthogen.tables.records import Records
from orthogen.tables.roles import Roles
from orthogen.tables.timing import Timing

ALL = slice(None)


class Timeline:
    """Has a row for the step of each record, and for the step after it. Arrays have one entry per row.

    Args:
        records: The table's rows.
        roles: Says which columns are measured after their row's treatment, and so belong to the next step.
        timing: Where the steps begin.
        steps: Where they end.
        decisions: For each patient, a step at which they count as at risk though its treatment is open.
        every_step: Whether every patient gets a row at every step.
    """

    def __init__(
        self,
        records: Records,
        roles: Roles,
        timing: Timing,
        steps: int,
        decisions: np.ndarray | None = None,
        every_step: bool = False,
    ) -> None:
        self.records = records
        self.roles = roles
        self.timing = timing
        self.steps = steps
        patient = np.tile(records.layout.patient, 2)
        step = np.append(records.tick, records.tick + 1) - timing.first_row
        if decisions is not None:
            patient = np.append(patient, np.arange(len(decisions)))
            step = np.append(step, decisions)
        if every_step:
            patient, step = np.divmod(np.arange(len(records.ids) * steps), steps)
        inside = (step >= 0) & (step < steps)
        self.layout = layout = Layout.covering(patient[inside], step[inside], len(records.ids))
        self._own_record = records.layout.find(layout.patient, layout.step + timing.first_row)
        self._previous_record = records.layout.find(layout.patient, layout.step + timing.first_row - 1)
        self.at_risk = self._own_record != ABSENT
        if timing.all_after:
            self.at_risk = (self._previous_record != ABSENT) | ~np.isnan(self.known(roles.treatment))
        if decisions is not None:
            self.at_risk |= layout.step == decisions[layout.patient]
        self.status = np.where(self.at_risk, Status.AT_RISK, Status.LOST).astype(np.int8)
        if records.endings is not None:
            self._end(records.endings)

    def known(self, name: str, rows: np.ndarray | slice = ALL) -> Array:
        """A column's value as it becomes known at each step, or the treatment that is then given."""
        if name in self.records.static:
            values = self.records.static[name][self.layout.patient[rows]]
            if self.timing.statics_arrive:
                since = self.records.static_since[name][self.layout.patient[rows]]
                values[self.layout.step[rows] + self.timing.first_row < since] = np.nan
            return values
        record = self._previous_record if self.roles.is_after(name) else self._own_record
        return pick(self.records.values[name], record[rows])

    def previous_treatment(self, name: str | None = None) -> Array:
        return pick(self.records.values[name or self.roles.treatment], self._previous_record)

    def propensities(self) -> Array:
        """Those that the user knows for each step's treatment, by the table's own levels, (rows, levels)."""
        assert self.records.propensities is not None
        return np.column_stack([pick(chance, self._own_record) for chance in self.records.propensities.T])

    def labels(self) -> Array:
        """Measured outcomes only, (rows, D). Step 0 follows no treatment, so it has none.

        With discharge and no event, a final outcome is that of a plan of any length, and then usual care.
        """
        roles = self.roles
        labels = np.column_stack([np.zeros((len(self.layout), 0)), *map(self.known, roles.outcomes)])
        only_last = self.timing.final and (roles.events or not roles.discharge)
        early = self.layout.step < (self.timing.last_outcome_step if only_last else 1)
        labels[early & (self.status != Status.DISCHARGED)] = np.nan
        if roles.ends:
            labels[~self.survives()] = np.nan
        return labels

    def measured(self) -> np.ndarray:
        """The rows that have all their `labels`."""
        return (np.isnan(self.labels()).sum(-1) == 0) & bool(self.roles.outcomes)

    def survives(self) -> np.ndarray:
        """The rows after a treatment at which the patient is known to have had no event."""
        return np.isin(self.status, [Status.AT_RISK, Status.FREE, Status.DISCHARGED]) & (self.layout.step > 0)

    def observed(self, measured_steps: list[int] | None) -> np.ndarray:
        """As in a `Cohort`. With events, the outcomes are needed only at the `measured_steps`."""
        if measured_steps is None:
            return self.measured()
        needed = np.isin(self.layout.step, measured_steps) | (self.status == Status.DISCHARGED)
        complete = self.measured() | ~needed | (not self.roles.outcomes)
        return np.isin(self.status, [Status.EVENT, Status.COMPETING]) | (self.survives() & complete)

    def _end(self, endings: Endings) -> None:
        roles = self.roles
        tick = self.layout.step + self.timing.first_row
        patient = self.layout.patient
        self.at_risk = self.at_risk & (tick <= endings.seen_until[patient])
        self.status[:] = Status.LOST
        if roles.ends:
            follows_row = roles.event is None or roles.discharge or roles.is_after(roles.event)
            record = self._previous_record if follows_row else self._own_record
            self.status[(record != ABSENT) & (tick <= endings.free_until[patient])] = Status.FREE
        self.status[self.at_risk] = Status.AT_RISK
        ends = tick == endings.tick[patient]
        self.status[ends] = endings.status[patient[ends]]

    def by_step(self, rows: np.ndarray) -> np.ndarray:
        """How many rows of a mask each step has."""
        return np.bincount(self.layout.step[rows], minlength=self.steps)
