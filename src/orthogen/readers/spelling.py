"""What a user states about how a table's cells are written."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from zoneinfo import available_timezones

import numpy as np
import pandas as pd

from orthogen.errors import InputError
from orthogen.readers.cells import among, as_text, factorize, fold, folded, is_in
from orthogen.readers.numbers import LIMITS, parse_number, values_of

Marks = str | float | Sequence[str | float]
CHOICES = {"decimal": (".", ","), "date_order": ("dmy", "mdy"), "limits": LIMITS}


def blanks_by_column(stated: Marks | Mapping[str, Marks] | None, columns: list[str]) -> dict[str, list[str]]:
    """From one list of marks for all these columns, or a mapping."""
    if stated is None:
        return {}
    by_name = stated if isinstance(stated, Mapping) else dict.fromkeys(columns, stated)
    if strays := [name for name in by_name if not among(name, columns)]:
        raise InputError(f"blanks lists '{strays[0]}', which is not a column with values to read.")
    return {fold(name): list(map(fold, np.array(marks, object).ravel())) for name, marks in by_name.items()}


@dataclass(frozen=True)
class Spelling:
    """See `Panel` for each field. `blanks` is by folded name."""

    decimal: str | None = None
    date_order: str | None = None
    time_zone: str | None = None
    limits: str | None = None
    blanks: Mapping[str, list[str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        problems = [
            f'{name} must be "{first}" or "{second}", not {getattr(self, name)!r}.'
            for name, (first, second) in CHOICES.items()
            if getattr(self, name) not in (None, first, second)
        ]
        if self.time_zone is not None and str(self.time_zone) not in available_timezones():
            problems.append(f'time_zone must be a name such as "Europe/London", not {self.time_zone!r}.')
        if problems:
            raise InputError(*problems)

    def blanked(self, cells: pd.Series, name: object) -> pd.Series:
        """Without the marks that are blanks in the column of this name."""
        marks = self.blanks.get(fold(name))
        if not marks:
            return cells
        numbers = [number for number in map(parse_number, marks) if number is not None]
        if cells.dtype.kind in "iuf":
            return cells.mask(cells.isin(numbers))
        codes, values = factorize(cells)
        texts = folded(as_text(values))
        marked = is_in(texts, marks)
        for mark in self.decimal or ".,":
            marked |= np.isin(values_of(texts, mark), numbers)
        return cells.mask(np.append(marked, False)[codes])
