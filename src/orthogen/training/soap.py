"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of each weight matrix's gradient covariance.

Networks this small take a few hundred steps. In so few, Adam learns the common patients and misses
the rare ones, whose gradients point in directions of low variance.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

MOMENTUM = 0.9
MEMORY = 0.97
REFRESH_EVERY = 15
LARGEST_SIDE = 512


class Basis:
    """The running covariances of one matrix's gradient, and their eigenvectors."""

    def __init__(self, start: int, rows: int, columns: int, like: Tensor) -> None:
        self.span, self.shape = slice(start, start + rows * columns), (rows, columns)
        self.covariances = [like.new_zeros(side, side) for side in self.shape]
        self.left, self.right = (torch.eye(side).to(like) for side in self.shape)

    def observe(self, gradient: Tensor, refresh: bool) -> None:
        self.covariances[0].addmm_(gradient, gradient.T, beta=MEMORY)
        self.covariances[1].addmm_(gradient.T, gradient, beta=MEMORY)
        if refresh:
            self.left, self.right = (eigenvectors(covariance) for covariance in self.covariances)


def eigenvectors(covariance: Tensor) -> Tensor:
    # A non-finite loss is reported at the epoch's end; until then it must not break the solver.
    scaled = (covariance.double() / (covariance.trace() + 1e-30)).nan_to_num(0, 0, 0)
    return torch.linalg.eigh(scaled + 1e-9 * torch.eye(len(scaled)).to(scaled))[1].to(covariance)


class Soap(torch.optim.Optimizer):
    """Optimises one flat vector.

    Args:
        flat: The weights.
        rates: Each weight's multiple of the learning rate.
        matrices: The start, rows and columns of each matrix in it. All else gets plain Adam.
    """

    def __init__(self, flat: Tensor, rates: Tensor, matrices: Sequence[tuple[int, int, int]]) -> None:
        super().__init__([flat], {"lr": 0.0})
        self.flat, self.rates, self.count = flat, rates, 0
        self.bases = [Basis(*matrix, flat) for matrix in matrices if max(matrix[1:]) <= LARGEST_SIDE]
        self.momentum, self.variance = torch.zeros_like(flat), torch.zeros_like(flat)

    def step(self) -> None:  # type: ignore[override]
        assert self.flat.grad is not None
        self.count += 1
        self.momentum.lerp_(self.flat.grad, 1 - MOMENTUM)
        rotated = torch.stack([self.flat.grad, self.momentum])
        for basis in self.bases:
            pair = rotated[:, basis.span].view(2, *basis.shape)
            basis.observe(pair[0], self.count % REFRESH_EVERY == 5)
            pair.copy_(basis.left.T @ pair @ basis.right)
        gradient, momentum = rotated
        self.variance.lerp_(gradient.square(), 1 - MEMORY)
        update = (momentum / (self.variance.sqrt() + 1e-9)).clamp_(-3, 3)
        for basis in self.bases:
            matrix = update[basis.span].view(basis.shape)
            torch.mm(basis.left @ matrix, basis.right.T, out=matrix)
        correction = (1 - MEMORY**self.count) ** 0.5 / (1 - MOMENTUM**self.count)
        self.flat.sub_(update * self.rates, alpha=self.param_groups[0]["lr"] * correction)
