"""A step that is more than a level: what it gives of each treatment, to whom, and with what chance."""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from orthogen.data.cohort import UNKNOWN, Cohort
from orthogen.data.treatments import POINTS, sizes_of, taken_apart
from orthogen.plans.choices import Choice, matching
from orthogen.plans.plan import Plan
from orthogen.plans.vocabulary import UNDECIDED, Known, Vocabulary

CERTAIN = 1 - 1e-6


class Planned(NamedTuple):
    """What a step gives at some rows. All is NaN where that is undecided.

    Attributes:
        shares: The chance of each of the cohort's levels, (rows, levels).
        doses: (rows, doses).
    """

    shares: Tensor
    doses: Tensor


class Reach(NamedTuple):
    """How an open step could come to give each row's own treatment.

    Attributes:
        leads: By natural level, the chance that it does, (rows, levels).
        possible: Whether it can at all, if any dose will do.
    """

    leads: Tensor
    possible: Tensor


class Rule:
    """A `Choice` for each treatment, on the history at the rule's own step.

    It assigns UNKNOWN where its choice hangs on a column that the patient has not had measured.

    Attributes:
        reads: As in an `Expression`, like `tests`.
        is_open: Whether the history leaves its choice open, since it is random or reads `natural`.
    """

    def __init__(self, text: str, choices: Sequence[Choice], vocabulary: Vocabulary) -> None:
        self.text = text
        self.choices = choices
        self.vocabulary = vocabulary
        self.treatments = vocabulary.treatments
        self.reads = list(dict.fromkeys(name for choice in choices for name in choice.reads))
        self.tests = [name for choice in choices for name in choice.tests]
        self.reads_natural = any(choice.reads_natural for choice in choices)
        self.reads_past = any(choice.reads_past for choice in choices)
        self.is_open = self.reads_natural or any(choice.is_random for choice in choices)
        self.is_usual = all(choice.is_usual for choice in choices)
        self.changes_doses = not self.is_usual and any(treatment.is_dose for treatment in self.treatments)
        self.form = tuple(choice.form for choice in choices)
        self._assigned: WeakKeyDictionary[Cohort, Tensor] = WeakKeyDictionary()
        self._reach: WeakKeyDictionary[Cohort, Reach] = WeakKeyDictionary()

    def __call__(self, cohort: Cohort) -> Tensor:
        """Each row's own treatment is its natural one. A random step draws once for each row that has one."""
        if cohort not in self._assigned:
            shares = self.planned(cohort).shares
            level = certain_level(shares)
            if self.is_open:
                lots = torch.rand(cohort.rows, 1, generator=torch.Generator().manual_seed(0))
                drawn = (shares.cumsum(1) < lots).sum(1).clamp(max=cohort.levels - 1)
                level = torch.where((cohort.treatments != UNKNOWN) & (shares.sum(1) > CERTAIN), drawn, level)
            self._assigned[cohort] = level.to(torch.int8)
        return self._assigned[cohort].long()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Rule) and self.form == other.form

    def __hash__(self) -> int:
        return hash(self.form)

    @property
    def is_simple(self) -> bool:
        """Whether `on` will do for it."""
        return not (self.is_open or self.reads_past or len(self.treatments) > 1)

    @property
    def reads_clock(self) -> bool:
        return any(self.vocabulary.rates.get(name) for name in self.reads)

    def on(self, state: Mapping[str, Tensor], rows: int) -> Tensor:
        """The level for each of some rows with these values, and no past."""
        return certain_level(self._given(Known.of(state, rows)).shares)

    def known(self, cohort: Cohort) -> Known:
        known = Known.of(cohort.state, cohort.rows, cohort)
        if not self.reads_natural:
            return known
        codes = map(torch.from_numpy, taken_apart(self.treatments, cohort.treatments.numpy()))
        doses = iter(() if cohort.doses is None else cohort.doses.T)
        natural = {
            x.name: next(doses) if x.is_dose else code for x, code in zip(self.treatments, codes, strict=True)
        }
        return known._replace(natural=natural)

    def planned(self, cohort: Cohort) -> Planned:
        """With each row's own treatment as its natural one."""
        return self._given(self.known(cohort))

    def by_natural(self, cohort: Cohort, level: int) -> Iterator[Planned]:
        """If that were this level at every row. A dose's band has several points, which count alike."""
        known = Known.of(cohort.state, cohort.rows, cohort)
        codes = np.unravel_index(level, sizes_of(self.treatments))
        for point in range(1 if cohort.doses is None else len(POINTS)):
            natural = {
                x.name: known.filled(float(x.typical(int(code))[point] if x.is_dose else code))
                for x, code in zip(self.treatments, codes, strict=True)
            }
            yield self._given(known._replace(natural=natural))

    def shares_by_natural(self, cohort: Cohort) -> Iterator[Tensor]:
        """For each natural level in turn, (rows, levels)."""
        for level in range(cohort.levels):
            if self.is_usual:
                yield torch.eye(cohort.levels)[level].expand(cohort.rows, -1)
            else:
                yield torch.stack([planned.shares for planned in self.by_natural(cohort, level)]).mean(0)

    def reach(self, cohort: Cohort) -> Reach:
        if cohort not in self._reach:
            own = cohort.treatments.clamp(min=0)[:, None]
            leads = []
            any_natural = torch.zeros(cohort.rows, cohort.levels)
            for shares in self.shares_by_natural(cohort):
                leads.append(shares.gather(1, own).nan_to_num(0))
                any_natural += shares.nan_to_num(0)
            by_treatment = any_natural.view(-1, *sizes_of(self.treatments))
            for axis in [k for k, treatment in enumerate(self.treatments, 1) if treatment.is_dose]:
                by_treatment = by_treatment.sum(axis, keepdim=True).expand_as(by_treatment)
            self._reach[cohort] = Reach(torch.cat(leads, 1), by_treatment.flatten(1).gather(1, own)[:, 0] > 0)
        return self._reach[cohort]

    def undecided(self, cohort: Cohort) -> Tensor:
        """The rows at which its choice hangs on a blank, whatever the natural treatment."""
        if not self.is_open:
            return self(cohort) == UNKNOWN
        blanks = [shares[:, 0].isnan() for shares in self.shares_by_natural(cohort)]
        telling = [blank for blank in blanks if not blank.all()]  # the rare levels' code is no number
        return reduce(torch.logical_or, telling or blanks)

    def foreseen(self, cohort: Cohort, ahead: int, previous: int | None) -> Tensor:
        """The level that it is bound to assign so many steps after each row, or else UNKNOWN.

        Args:
            cohort: The patients.
            ahead: At least 1.
            previous: The level of the step just before it, if that is known.
        """
        codes = taken_apart(self.treatments, np.array(UNKNOWN if previous is None else previous))
        given = {
            x.name: np.nan if x.is_dose else float(code)
            for x, code in zip(self.treatments, codes, strict=True)
        }

        def value(name: str) -> Tensor:
            now = cohort.state[name]
            if name in given:
                return torch.full_like(now, given[name])
            return now + ahead * self.vocabulary.rates.get(name, torch.nan)

        def missing(name: str) -> Tensor:
            may_stay_blank = cohort.state[name].isnan() & (name not in given)
            return UNDECIDED * may_stay_blank.double()

        return certain_level(self._given(Known(cohort.rows, value, missing)).shares)

    def _given(self, known: Known) -> Planned:
        shares = torch.ones(known.rows, 1)
        doses = [torch.zeros(known.rows, 0, dtype=torch.float64)]
        for treatment, choice in zip(self.treatments, self.choices, strict=True):
            own = choice(known)
            if treatment.is_dose:
                doses.append(own)
                band = torch.from_numpy(treatment.band(own[:, 0].numpy()))
                own = matching(band, torch.arange(len(treatment.levels)).double())
            shares = (shares[:, :, None] * own[:, None]).flatten(1)
        return Planned(shares, torch.cat(doses, 1))


def certain_level(shares: Tensor) -> Tensor:
    share, level = shares.max(1)
    return level.masked_fill(~(share > CERTAIN), UNKNOWN)


def rules_of(plan: Plan) -> list[tuple[int, Rule]]:
    """Each stage that is a rule, with its number."""
    return [(stage, choice) for stage, choice in enumerate(plan.stages) if isinstance(choice, Rule)]


def is_usual_care(plan: Plan) -> bool:
    return all(isinstance(stage, Rule) and stage.is_usual for stage in plan.stages)
