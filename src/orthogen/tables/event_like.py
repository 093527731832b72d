"""Refuses outcomes that are tied to the end of a patient's record, where the user has not said so.

The estimator then takes everyone who leaves for a dropout. If the outcome is why they left, it would give
the last step's hazard and call that the risk.
"""

from copy import copy
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtr

from orthogen.data.layout import ABSENT, pick
from orthogen.data.limits import MIN_DISCLOSED
from orthogen.data.scaling import Array
from orthogen.errors import InputError, Problems
from orthogen.readers.cells import among
from orthogen.tables.flags import SLIPS
from orthogen.tables.panel import Panel
from orthogen.tables.records import Records

MOST_GOING_ON = 0.25  # stray rows after a death must not hide it
LEAST_RECURRENCES = 10
CODES_TRIED = 5
MOST_ROWS = 1_000_000
CHANCE = 1e-4
GUIDE = "See docs/events.md."


def require_ordinary_outcomes(panel: Panel, longest_plan: int) -> None:
    if panel.roles.discharge:
        return
    if panel.records.endings is not None:  # it is known why those patients' rows end
        panel = with_records(panel, panel.records.select(~panel.records.endings.flagged))
    problems = Problems()
    for name in filter(lambda name: panel.records.written(name).any(), panel.roles.outcomes):
        with problems.noted():
            if name in panel.timing.final:
                require_recorded_at_end(panel, name)
            else:
                require_no_event(with_records(panel, panel.records.sampled(MOST_ROWS)), name, longest_plan)
                require_changing(panel, name)
    problems.raise_any()


def with_records(panel: Panel, records: Records) -> Panel:
    panel = copy(panel)
    panel.records = records
    return panel


def require_recorded_at_end(panel: Panel, name: str) -> None:
    records = panel.records
    layout = records.layout
    written = records.written(name)
    last = layout.last_step(written)
    last_row = layout.last_step(np.ones_like(written))
    early = (last >= 0) & (last < last.max())
    clock = panel.roles.time
    end = records.clock.time(int(last.max()))
    if last.max() == 0 and last_row.max() > 0:
        raise InputError(
            f"Outcome '{name}' is written only at {clock} {end}, in the patients' first rows. If it is how "
            "their follow-up ended, write it in their last row or in all. If it was really measured then, "
            f"set follow_up={end}."
        )
    if not early.any():
        return
    left = early & (last_row < last.max())
    found = f"{early.sum()} of the {(last >= 0).sum()} patients who have it have it only before then"
    if np.isin(records.values[name][written], [0, 1]).all():
        ones = layout.count(records.values[name] == 1) > 0
        found += f", with {(ones & early).sum()} of its {ones.sum()} 1s"
    if left.any():
        found += f"; {left.sum()} of them leave early"
        ways = [
            f"If it is why their rows end, as death is, name it as event='{name}'. If it is theirs however "
            f"long they stayed in care, as a score at 90 days is, state discharge=True. {GUIDE}"
        ]
    else:
        ways = [f"If it is theirs wherever it stands, write it in their row of {clock} {end}."]
    ways.append("Only if their outcome is really unknown, leave it blank for them.")
    if layout.count(written).max() == 1 and (last < last_row)[early].any():
        ways.append("If each value was measured at the time of its row, state final=False.")
    raise InputError(
        f"Outcome '{name}' is one value per patient, so it is taken as final, at {clock} {end}. But {found}. "
        f"They would count as dropouts and their outcomes be lost, which biases every answer. "
        + " ".join(ways)
    )


@dataclass(frozen=True)
class Aftermath:
    """What follows one value of an outcome.

    Attributes:
        have: The patients who have it before the study's last outcome.
        enter: Those who have another value before it.
        revert: Those who have another value after it.
        go_on: Those who have a treatment after it, and then an outcome.
        usual: The share of other values after which a patient goes on like that.
        again: The patients who have it a second time.
        again_by_chance: How many second times its overall rate would give.
    """

    have: int
    enter: int
    revert: int
    go_on: int
    usual: float
    again: int
    again_by_chance: float

    @classmethod
    def of(cls, panel: Panel, name: str, value: float) -> "Aftermath":
        records = panel.records
        layout = records.layout
        values = records.values[name]
        written = records.written(name)
        end = records.tick[written].max()
        has = values == value
        had = ~layout.before_first(has)
        earlier_row = np.where(np.diff(layout.patient, prepend=-1) == 0, np.arange(len(layout)) - 1, ABSENT)
        later = written & (pick(had, earlier_row) == 1)
        previous = pick(layout.fill_forward(values), earlier_row)
        treatment = records.values[panel.roles.treatment]
        if not panel.timing.outcome_after:
            treatment = pick(treatment, layout.ahead(-1))
        follows_treatment = ~np.isnan(treatment)
        goes_on = records.tick < layout.last_step(written & follows_treatment)[layout.patient]
        others = written & ~has & (records.tick < end)

        def patients(rows: np.ndarray) -> int:
            return int(np.count_nonzero(layout.count(rows)))

        return cls(
            have=patients(has & (records.tick < end)),
            enter=patients(has & ~np.isnan(previous) & (previous != value)),
            revert=patients(later & ~has),
            go_on=patients(later & follows_treatment),
            usual=float(goes_on[others].mean()) if others.any() else 0.0,
            again=patients(later & has),
            again_by_chance=float(later.sum() * has.sum() / written.sum()),
        )

    def ends_record(self, share: float, chance: float) -> bool:
        """Whether at most this `share` go on, which is far fewer than usual and rarer than `chance`."""
        few = self.have > 0 and self.go_on <= min(share, self.usual / 2) * self.have
        return few and self.usual > 0 and bdtr(self.go_on, self.have, self.usual) < chance

    @property
    def never_reverts(self) -> bool:
        """Against entries: the 0s of a rare outcome seldom end either, but they begin as seldom."""
        return self.have > 0 and self.enter > 0 and self.revert <= SLIPS * self.enter

    @property
    def never_recurs(self) -> bool:
        return self.again_by_chance >= LEAST_RECURRENCES and self.again <= SLIPS * self.again_by_chance


def by_frequency(values: Array) -> Array:
    """The distinct values, commonest first."""
    distinct, counts = np.unique(values, return_counts=True)
    return distinct[np.argsort(-counts, kind="stable")]


def last_values(records: Records, name: str) -> Array:
    """The commonest values on which records end early, commonest first."""
    last = records.layout.last_step(records.written(name))
    early = np.flatnonzero((last >= 0) & (last < last.max()))
    return by_frequency(records.values[name][records.layout.find(early, last[early])])[:CODES_TRIED]


def name_as_event(name: str, code: float, two_valued: bool) -> str:
    if two_valued and code == 1:
        return f"Name it as event='{name}'."
    return f"Add a column that is 1 where it is {code:g} and otherwise 0, and name that as event."


def require_no_event(panel: Panel, name: str, longest_plan: int) -> None:
    """Either value of a two-valued outcome may be the event, and any code of a score, such as 6 for dead."""
    values = by_frequency(panel.records.readings(name).values)
    two_valued = len(values) == 2
    commonest = values[:CODES_TRIED]  # a code may be carried forward
    codes = (
        np.sort(values)[::-1]
        if two_valued
        else dict.fromkeys([*last_values(panel.records, name), *commonest])
    )
    stated = among(name, panel.roles.absorbing)
    if stated and longest_plan == 1:
        return
    for code in codes:
        after = Aftermath.of(panel, name, code)
        # Among a score's many values, some would end a few records by chance.
        is_common = two_valued or after.have >= MIN_DISCLOSED
        if is_common and after.ends_record(SLIPS if stated else MOST_GOING_ON, 1.0 if two_valued else CHANCE):
            raise InputError(
                f"Outcome '{name}' is an event: a {code:g} ends the record. Of the {after.have} patients who "
                f"have one before the last time, {after.go_on} are treated and observed again. The rest "
                "would count as dropouts, and an answer would be the last step's hazard, not the risk by "
                f"then. {name_as_event(name, code, two_valued)} {GUIDE}"
            )
        if two_valued and not stated and after.never_reverts:
            raise InputError(
                f"Outcome '{name}' looks like an event: a {code:g} never reverts. Of the {after.have} "
                f"patients who have one before the last time, {after.revert} later have another value. If "
                "treatment ends with it, as with death, an answer would be the last step's hazard, not the "
                f"risk by then. {name_as_event(name, code, two_valued)} If treatment really goes on, you "
                f"may instead list it under absorbing. {GUIDE}"
            )
        if two_valued and not stated and after.never_recurs:
            raise InputError(
                f"Outcome '{name}' looks like an event: a {code:g} happens only once. Of the {after.have} "
                f"patients who have one before the last time, {after.again} have another. An answer would "
                "be the chance of having it in the last step, not the risk by then. Leave out the rows after "
                f"it. {name_as_event(name, code, two_valued)} {GUIDE}"
            )


def require_changing(panel: Panel, name: str) -> None:
    """A final outcome that is taken for history gives the answer away, and every effect becomes 0."""
    readings = panel.records.readings(name)
    lowest, highest = readings.extremes()
    varying = panel.records.varying(name)
    repeated = (np.unique(readings.patient, return_counts=True)[1] > 1) & (lowest == highest)
    if not repeated.any():
        return
    # Most patients never leave the usual value of a rare outcome, so they tell nothing.
    counts = np.unique(highest[repeated], return_counts=True)[1]
    telling = counts.sum() - counts.max()
    if len(varying) == 0 and telling:
        raise InputError(
            f"final says that '{name}' is measured over time, but it never changes within any of the "
            f"{repeated.sum()} patients who have it twice. As history it would give the outcome away."
        )
    if panel.roles.final is None and len(varying) < SLIPS * telling:
        raise InputError(
            f"Outcome '{name}' is the same on every row of {repeated.sum()} patients, as a final outcome "
            f"is, but varies within patient '{panel.records.ids[varying[0]]}' ({len(varying)} in "
            "all). Correct those rows, or state final=False if it is really measured over time."
        )
