"""Answers for a plan whose first step is random or reads `natural`, as a mixture over that step's levels."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from orthogen.data.cohort import Cohort
from orthogen.data.treatments import Treatment, combined
from orthogen.errors import InputError
from orthogen.learning.method import Predictor
from orthogen.plans.expressions import level_of
from orthogen.plans.rules import Rule
from orthogen.readers.cells import fold
from orthogen.readers.numbers import parse_number

NaturalChances = Callable[[Cohort, Tensor], Tensor]
"""For the rows in a mask, the chance of each natural level, (R, levels)."""


def step_shares(step: Rule, cohort: Cohort, rows: Tensor, natural: Tensor) -> Tensor:
    """The chance that an open step gives each level, from those of the `natural` ones, (R, levels)."""
    by_natural = zip(natural.T, step.shares_by_natural(cohort), strict=True)
    shares = sum((chance[:, None] * own[rows].nan_to_num(0) for chance, own in by_natural), natural * 1e-9)
    return shares / shares.sum(1, keepdim=True)


@dataclass(frozen=True)
class OpenPredictor(Predictor):
    """A learner's. Under such a plan, a view has that of each level, and then the level's share."""

    natural: NaturalChances

    @classmethod
    def of(cls, predictor: Predictor, natural: NaturalChances) -> "OpenPredictor":
        return cls(predictor.method, predictor.network, predictor.blueprint, predictor.plan, natural)

    @property
    def is_mixed(self) -> bool:
        return self.plan.open_step(0) is not None

    def view(self, cohort: Cohort, rows: Tensor) -> Tensor:
        if not self.is_mixed:
            return super().view(cohort, rows)
        shares = step_shares(self.plan.open_step(0), cohort, rows, self.natural(cohort, rows))
        plans = map(self.plan.beginning_with, range(self.shape.levels))
        views = torch.stack([replace(self, plan=plan).view(cohort, rows) for plan in plans], 1)
        return torch.cat([views, shares.to(views)[..., None, None].expand(*views.shape[:-1], 1)], -1)

    def risks(self, view: Tensor) -> Tensor:
        if not self.is_mixed or not len(view):
            return super().risks(view)
        return torch.stack([share * Predictor.risks(self, own) for share, own in by_level(view)]).sum(0)

    def below(self, view: Tensor, thresholds: Tensor) -> Tensor | None:
        if not self.is_mixed:
            return super().below(view, thresholds)
        chances = [Predictor.below(self, own, thresholds) for _, own in by_level(view)]
        known = [chance for chance in chances if chance is not None]
        return (torch.stack(known, -1) * self._among_survivors(view)[:, None]).sum(-1) if known else None

    def draw(self, view: Tensor, noise: Tensor, generator: torch.Generator) -> Tensor:
        if not self.is_mixed:
            return super().draw(view, noise, generator)
        lots = torch.rand(noise.shape[1], generator=generator)
        level = (self._among_survivors(view).cumsum(1)[..., None] < lots).sum(1).clamp(max=view.shape[1] - 1)
        samples = torch.zeros_like(noise)
        for number, (_, own) in enumerate(by_level(view)):
            rows = (level == number).any(1)
            draws = (level == number).any(0)
            if rows.any():
                drawn = super().draw(own[rows], noise[rows][:, draws], generator)
                samples[level == number] = drawn[(level == number)[rows][:, draws]]
        return samples

    def _among_survivors(self, view: Tensor) -> Tensor:
        """The levels' shares among those who have no event, (R, levels)."""
        survival = [share[:, 0] * (1 - Predictor.risks(self, own).sum(1)) for share, own in by_level(view)]
        shares = torch.stack(survival, 1).clamp(min=1e-30)
        return shares / shares.sum(1, keepdim=True)


def by_level(view: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Each level's share, (R, 1), and its own view."""
    return ((own[:, 0, -1:].float().cpu(), own[..., :-1]) for own in view.unbind(1))


def told(predictor: Predictor, natural: Any, treatments: Sequence[Treatment]) -> Predictor:
    """With the first step's natural treatment known: a level or a dose, or a mapping with one for each."""
    if not isinstance(predictor, OpenPredictor):
        return predictor
    stated = (
        {fold(name): x for name, x in natural.items()}
        if isinstance(natural, Mapping)
        else {fold(treatments[0].name): natural}
    )
    if sorted(stated) != sorted(fold(x.name) for x in treatments):
        raise InputError(f"natural must give the treatment {' and '.join(x.name for x in treatments)}.")
    codes = []
    for treatment in treatments:
        value = stated[fold(treatment.name)]
        if not treatment.is_dose:
            codes.append(np.array(level_of(value, treatment.levels, treatment.name)))
        elif (dose := parse_number(fold(value))) is not None:
            codes.append(treatment.band(np.array(dose)))
        else:
            raise InputError(f"The natural {treatment.name} must be a number, not {value!r}.")
    certain = torch.eye(predictor.shape.levels)[int(combined(treatments, codes))]
    return replace(predictor, natural=lambda cohort, rows: certain.expand(int(rows.sum()), -1))
