"""The words that plans and conditions may use, and their values at some rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from orthogen.data.cohort import Cohort
from orthogen.data.treatments import Treatment

UNDECIDED = 0.5  # between false and true, so that `and` is a minimum and `or` a maximum
PAST = ("lowest", "highest", "mean", "total", "first", "previous", "count")


@dataclass(frozen=True)
class Vocabulary:
    """The words of one study.

    Attributes:
        columns: Those that a rule can read in a cohort's `state`, each with its levels or None for numbers.
        rates: For the columns whose future is known, how much each grows in a step: 0 for a static one.
    """

    treatments: list[Treatment]
    columns: Mapping[str, list[str] | None]
    rates: Mapping[str, float] = field(default_factory=dict)


class Known(NamedTuple):
    """What can be read at some rows. A value that is not known is NaN.

    Attributes:
        value: Of a column. That of a treatment is the previous row's.
        missing: Whether a column has never been measured: 1, 0 or UNDECIDED.
        natural: By treatment, the level's code or the dose that the patient would get, left alone.
        cohort: Whose rows they are, if their past can be read.
    """

    rows: int
    value: Callable[[str], Tensor]
    missing: Callable[[str], Tensor]
    natural: Mapping[str, Tensor] = {}
    cohort: Cohort | None = None

    @classmethod
    def of(cls, state: Mapping[str, Tensor], rows: int, cohort: Cohort | None = None) -> "Known":
        return cls(rows, state.__getitem__, lambda name: state[name].isnan().double(), cohort=cohort)

    def filled(self, value: float) -> Tensor:
        return torch.full((self.rows,), value, dtype=torch.float64)

    def past(self, summary: str, values: Tensor, columns: Sequence[str]) -> Tensor:
        """One of PAST, over each patient's steps so far at which these columns were measured."""
        cohort = self.cohort
        if cohort is None:
            return self.filled(torch.nan)
        measured = cohort.at_risk
        for name in cohort.carried.keys() & columns:
            measured = measured & ~cohort.carried[name]
        own = pd.Series(np.where(measured.numpy(), values.numpy(), np.nan))
        patient = cohort.layout.patient
        seen = own.notna().groupby(patient).cumsum()
        if summary == "previous":
            found = own.groupby(patient).ffill().groupby(patient).shift()
        elif summary == "first":
            found = own.where(seen == 1).groupby(patient).ffill()
        elif summary in ("lowest", "highest"):
            found = (
                own.groupby(patient)
                .agg("cummin" if summary == "lowest" else "cummax")
                .groupby(patient)
                .ffill()
            )
        else:
            found = own.fillna(0).groupby(patient).cumsum() / (
                seen.where(seen > 0) if summary == "mean" else 1
            )
        return torch.tensor(found.to_numpy(float))
