"""Refuses outcomes that are tied to the end of a patient's record.

The estimator takes everyone who leaves for a dropout. If the outcome is why they left, it would give
the last step's hazard and call that the risk.
"""

from dataclasses import dataclass

import numpy as np

from orthogen.data.disclosure import recorded
from orthogen.data.limits import MIN_DISCLOSED
from orthogen.data.panel import Panel
from orthogen.data.records import varies
from orthogen.data.roles import among
from orthogen.data.scaling import fill_forward
from orthogen.errors import InputError, Problems

SLIPS = 0.05  # real tables have errors, so "never" means less than this share
MOST_CODES = 20
GUIDE = 'See "Events" in docs/your-data.md.'


def require_ordinary_outcomes(panel: Panel, longest_plan: int) -> None:
    problems = Problems()
    for name in panel.roles.outcomes:
        with problems.noted():
            if name in panel.timing.final:
                require_recorded_at_end(panel, name)
            else:
                require_no_event(panel, name, longest_plan)
                require_changing(panel, name)
    problems.raise_any()


def last_row(mask: np.ndarray) -> np.ndarray:
    """Each patient's last row in `mask`, or -1."""
    return np.where(mask, np.arange(mask.shape[1]), -1).max(1)


def require_recorded_at_end(panel: Panel, name: str) -> None:
    records = panel.records
    grid = records.values[name]
    written = ~np.isnan(grid)
    last = last_row(written)
    early = (last >= 0) & (last < last.max())
    if not early.any():
        return
    clock = panel.roles.time
    end = records.clock.time(int(last.max()))
    left = early & (last_row(records.exists) < last.max())
    found = f"{early.sum()} of the {(last >= 0).sum()} patients who have it have it only before then"
    if np.isin(recorded(grid), [0, 1]).all():
        ones = (grid == 1).any(1)
        found += f", with {(ones & early).sum()} of its {ones.sum()} 1s"
    if left.any():
        found += f"; {left.sum()} of them leave early"
        ways = [
            "If it is theirs however long they stayed, as death or a score at 90 days is, fill in their "
            f"rows up to {clock} {end} and use a rule for the plan. {GUIDE}"
        ]
    else:
        ways = [f"If it is theirs wherever it stands, write it in their row of {clock} {end}."]
    ways.append("Only if their outcome is really unknown, leave it blank for them.")
    if written.sum(1).max() == 1 and (last < last_row(records.exists))[early].any():
        ways.append("If each value was measured at the time of its row, state final=False.")
    raise InputError(
        f"Outcome '{name}' is one value per patient, so it is taken as final, at {clock} {end}. But {found}. "
        f"They would count as dropouts and their outcomes be lost, which biases every answer. "
        + " ".join(ways)
    )


@dataclass(frozen=True)
class Aftermath:
    """What follows one value of an outcome. All are counts of patients.

    Attributes:
        have: Those who have it before the study's last outcome.
        enter: Those who have another value before it.
        revert: Those who have another value after it.
        go_on: Those who have a treatment after it, and then an outcome.
    """

    have: int
    enter: int
    revert: int
    go_on: int

    @classmethod
    def of(cls, panel: Panel, name: str, value: float) -> "Aftermath":
        grid = panel.records.values[name]
        written = ~np.isnan(grid)
        row = np.arange(grid.shape[1])
        has = grid == value
        first = np.where(has.any(1), has.argmax(1), len(row))
        later = written & (row > first[:, None])
        previous = np.pad(fill_forward(grid), ((0, 0), (1, 0)), constant_values=np.nan)[:, :-1]
        given = ~np.isnan(panel.records.values[panel.roles.treatment])
        follows_treatment = given if panel.timing.outcome_after else np.pad(given, ((0, 0), (1, 0)))[:, :-1]
        return cls(
            have=int((first < last_row(written).max()).sum()),
            enter=int((has & ~np.isnan(previous) & (previous != value)).any(1).sum()),
            revert=int((later & ~has).any(1).sum()),
            go_on=int((later & follows_treatment).any(1).sum()),
        )

    @property
    def ends_record(self) -> bool:
        return self.have > 0 and self.go_on <= SLIPS * self.have

    @property
    def never_reverts(self) -> bool:
        """Against entries: the 0s of a rare outcome seldom end either, but they begin as seldom."""
        return self.have > 0 and self.enter > 0 and self.revert <= SLIPS * self.enter


def require_no_event(panel: Panel, name: str, longest_plan: int) -> None:
    """Either value of a two-valued outcome may be the event, and any code of a score, such as 6 for dead."""
    codes = np.unique(recorded(panel.records.values[name]))
    if len(codes) > MOST_CODES:
        return
    stated = among(name, panel.roles.absorbing)
    aftermaths = {code: Aftermath.of(panel, name, code) for code in codes[::-1]}
    others_go_on = any(after.go_on and not after.ends_record for after in aftermaths.values())
    for code, after in aftermaths.items():
        two_valued = len(codes) == 2
        counted = two_valued or after.have >= MIN_DISCLOSED
        if after.ends_record and others_go_on and counted and not (stated and longest_plan == 1):
            raise InputError(
                f"Outcome '{name}' is an event: a {code:g} ends the record. Of the {after.have} patients who "
                f"have one before the last time, {after.go_on} are treated and observed again. They would "
                "count as dropouts, and an answer would be the last step's hazard, not the risk by then. "
                f"Either ask about one step, and list '{name}' under absorbing; or also carry the event "
                f"forward in filled-in rows, and use a rule for the plan. {GUIDE}"
            )
        if two_valued and after.never_reverts and not stated:
            raise InputError(
                f"Outcome '{name}' looks like an event: a {code:g} never reverts. Of the {after.have} "
                f"patients who have one before the last time, {after.revert} later have another value. If "
                "treatment ends with it, as with death, an answer would be the last step's hazard, not the "
                "risk by then. If treatment really goes on, or the plan's rules say that it stops, list "
                f"'{name}' under absorbing. {GUIDE}"
            )


def require_changing(panel: Panel, name: str) -> None:
    """A final outcome that is taken for history gives the answer away, and every effect becomes 0."""
    grid = panel.records.values[name]
    varying = varies(grid)
    repeated = ((~np.isnan(grid)).sum(1) > 1) & ~varying
    if not repeated.any():
        return
    # Most patients never leave the usual value of a rare outcome, so they tell nothing.
    counts = np.unique(np.fmax.reduce(grid[repeated], axis=1), return_counts=True)[1]
    telling = counts.sum() - counts.max()
    if not varying.any() and telling:
        raise InputError(
            f"final says that '{name}' is measured over time, but it never changes within any of the "
            f"{repeated.sum()} patients who have it twice. As history it would give the outcome away."
        )
    if panel.roles.final is None and varying.sum() < SLIPS * telling:
        raise InputError(
            f"Outcome '{name}' is the same on every row of {repeated.sum()} patients, as a final outcome "
            f"is, but varies within patient '{panel.records.ids[varying.argmax()]}' ({varying.sum()} in "
            "all). Correct those rows, or state final=False if it is really measured over time."
        )
