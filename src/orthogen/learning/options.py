"""The treatments that a step may give at some rows, each with its share."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from orthogen.data.cohort import UNKNOWN, Cohort, as_given, sums
from orthogen.plans.plan import Plan, Policy
from orthogen.plans.rules import Planned, Rule

LEAST_SHARE = 1e-4


class Options(NamedTuple):
    """Each part has an entry for each option. The shares of a row's options sum to 1.

    Attributes:
        place: Of its row, among those that were asked about.
        given: As in `Cohort.given`.
    """

    place: Tensor
    row: np.ndarray
    share: Tensor
    given: Tensor

    @classmethod
    def certain(cls, rows: np.ndarray, given: Tensor) -> "Options":
        return cls(torch.arange(len(rows)), rows, torch.ones(len(rows)), given)

    @classmethod
    def of(cls, step: int | Policy, cohort: Cohort, rows: np.ndarray, natural: Tensor) -> "Options":
        """A row's own treatment is its natural one. Where that is blank, it has the chances in `natural`."""
        if not (isinstance(step, Rule) and step.is_open):
            return cls.certain(rows, Plan("", (step,)).assigned(cohort, 0)[rows])
        own = step.planned(cohort)
        is_open = own.shares[rows, 0].isnan() & (cohort.treatments[rows] == UNKNOWN)
        parts = [spread(own, rows, ~is_open * 1.0)]
        for level in range(cohort.levels if is_open.any() else 0):
            points = list(step.by_natural(cohort, level))
            parts.append(
                spread(
                    points[len(points) // 2], rows, is_open * natural[rows, level].clamp(min=2 * LEAST_SHARE)
                )
            )
        place, share, given = map(torch.cat, zip(*parts, strict=True))
        total = sums(share, place, len(rows))
        undecided = (total == 0).nonzero()[:, 0]  # they keep what they have, so that no row is without one
        place = torch.cat([place, undecided])
        share = torch.cat([share / total[place[: len(share)]], torch.ones(len(undecided))])
        return cls(
            place, rows[place.numpy()], share, torch.cat([given, cohort.given[rows[undecided.numpy()]]])
        )

    def total(self, values: Tensor, rows: int) -> Tensor:
        """From (options, k) to each row's mean over its options."""
        return sums(self.share[:, None] * values, self.place, rows)

    def joined(self, other: "Options") -> "Options":
        return Options(
            place=torch.cat([self.place, other.place]),
            row=np.append(self.row, other.row),
            share=torch.cat([self.share, other.share]),
            given=torch.cat([self.given, other.given]),
        )


def spread(planned: Planned, rows: np.ndarray, weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    shares = planned.shares[rows].nan_to_num(0) * weight[:, None]
    place, level = (shares > LEAST_SHARE).nonzero(as_tuple=True)
    return place, shares[place, level], as_given(level, planned.doses[rows[place.numpy()]])
