"""The terms of a regression: products of up to three factors, each a simple function of one column."""

from dataclasses import dataclass

import torch
from torch import Tensor

ORDER = 3
FARTHEST = 6.0  # columns are standardised, and no term follows an outlier further than this
ABRUPT = 1e4


@dataclass(frozen=True)
class Basis:
    """A factor is clamp(slope * (x - knot), low, high), so it can be a line, a hinge, a step or a constant.

    Attributes:
        column: That each factor reads, (terms, factors).
        form: Its knot, slope, low and high, (terms, factors, 4).
    """

    column: Tensor
    form: Tensor

    def __len__(self) -> int:
        return len(self.column)

    def __call__(self, x: Tensor, skip_constants: bool = True) -> Tensor:
        """From (rows, columns) to (rows, terms). Skipping constant factors is quicker, but stalls a GPU."""
        by_column = x.T.contiguous()  # whole rows are far quicker to gather
        form = self.form.to(x.dtype)

        def factor(terms: slice | Tensor, place: int) -> Tensor:
            knot, slope, low, high = form[terms, place].T[..., None]
            values = by_column.index_select(0, self.column[terms, place])
            return values.sub_(knot).mul_(slope).clamp_(low, high)

        values = factor(slice(None), 0)
        for place in range(1, self.column.shape[1]):
            if not skip_constants:
                values.mul_(factor(slice(None), place))
                continue
            terms = form[:, place, 1].nonzero()[:, 0]  # a factor without a slope is the constant
            for term, own in zip(terms.tolist(), factor(terms, place), strict=True):
                values[term] *= own
        return values.T

    def select(self, terms: slice | Tensor) -> "Basis":
        return Basis(self.column[terms], self.form[terms])

    def products(self, factors: Tensor) -> "Basis":
        """Of its own terms, which have one factor each. `factors` has their places, (terms, ORDER)."""
        return Basis(self.column[factors, 0], self.form[factors, 0])


def factors(
    column: Tensor, knot: Tensor | float, slope: Tensor | float, low: float = 0.0, high: float = FARTHEST
) -> Basis:
    """Terms of one factor. The arguments are broadcast together, and then flattened."""
    column, *form = torch.broadcast_tensors(column, *map(torch.as_tensor, (knot, slope, low, high)))
    return Basis(column.reshape(-1, 1), torch.stack([part.float() for part in form], -1).reshape(-1, 1, 4))


def constant() -> Basis:
    return factors(torch.tensor([0]), 0.0, 0.0, 1.0, 1.0)


def lines(columns: Tensor) -> Basis:
    return factors(columns, 0.0, 1.0, -FARTHEST)


def hinges(columns: Tensor, knots: Tensor) -> Basis:
    """With a penalty on each, a curve's slope is a random walk from the middle. `knots` is (columns, k)."""
    return factors(columns[:, None], knots, outward(knots))


def steps(columns: Tensor, knots: Tensor) -> Basis:
    return factors(columns[:, None], knots, ABRUPT * outward(knots), high=1.0)


def outward(knots: Tensor) -> Tensor:
    return torch.where(torch.arange(knots.shape[1]) < knots.shape[1] // 2, -1.0, 1.0)


def joined(*parts: Basis) -> Basis:
    return Basis(torch.cat([part.column for part in parts]), torch.cat([part.form for part in parts]))


CONSTANT = constant().products(torch.zeros(1, ORDER, dtype=torch.long))
