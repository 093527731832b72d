"""A regression with its curves and interactions, as a fixed part of a network's start."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from orthogen.data.cohort import sums
from orthogen.data.histories import Shape
from orthogen.regression.basis import ORDER, Basis
from orthogen.regression.candidates import Tier
from orthogen.regression.penalised import Target
from orthogen.regression.search import search

UNSEARCHED = -1
LEAST_ROWS = 30
PARTS = ("column", "form", "weight")


def summary_tiers(shape: Shape) -> Tensor:
    """What each column of a history's summary is."""
    tiers = torch.full((shape.summary,), Tier.RECENT)
    tiers[: shape.token] = Tier.PRESENT
    tiers[-2:] = Tier.PRESENT
    return tiers


class Grown(nn.Module):
    """Adds to some outputs. Gradient descent leaves it alone. Its terms are found, or loaded."""

    column: Tensor
    form: Tensor
    weight: Tensor

    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.register_buffer("column", torch.zeros(0, ORDER, dtype=torch.long))
        self.register_buffer("form", torch.zeros(0, ORDER, 4))
        self.register_buffer("weight", torch.zeros(0, outputs))

    def __len__(self) -> int:
        return len(self.column)

    def forward(self, x: Tensor) -> Tensor:
        return Basis(self.column, self.form)(x, skip_constants=False) @ self.weight

    def grow(self, output: int, x: Tensor, tiers: Tensor, y: Tensor, weight: Tensor, logistic: bool) -> None:
        """Finds the terms of one output, among the columns of `x` whose tier is not UNSEARCHED."""
        used = weight > 0
        if used.sum() < LEAST_ROWS or y[used].min() == y[used].max():
            return
        columns = (tiers != UNSEARCHED).nonzero()[:, 0]
        found = search(x[used][:, columns], tiers[columns], Target.of(y[used], weight[used], logistic))
        terms = found.basis.select(slice(1, None))  # the linear part has the constant
        coefficients = torch.zeros(len(terms), self.weight.shape[1])
        coefficients[:, output] = found.posterior.mean[1:]
        new = {"column": columns[terms.column], "form": terms.form, "weight": coefficients}
        self.load_state_dict(sum_of([self.state_dict(), new]))

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *arguments: Any) -> None:
        """The number of terms is that which was saved. Weights of format 1 have none."""
        for name in PARTS:
            own = getattr(self, name)
            setattr(self, name, own.new_zeros(state.setdefault(prefix + name, own[:0]).shape))
        super()._load_from_state_dict(state, prefix, *arguments)


def sum_of(states: Sequence[Mapping[str, Tensor]], prefix: str = "", share: float = 1.0) -> dict[str, Tensor]:
    """The weights of one `Grown` that gives a `share` of the sum of several. It has each term once."""
    column, form, weight = (torch.cat([state[prefix + name] for state in states]) for name in PARTS)
    if len(column):
        terms, place = torch.cat([column[..., None], form], -1).unique(dim=0, return_inverse=True)
        column = terms[..., 0].long()
        form = terms[..., 1:]
        weight = sums(weight, place, len(terms))
    return {prefix + name: part for name, part in zip(PARTS, (column, form, share * weight), strict=True)}
