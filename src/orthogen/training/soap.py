"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of each weight matrix's gradient covariance.

Networks this small take a few hundred updates. In so few, Adam learns the common patients and misses
the rare ones, whose gradients point in directions of low variance.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.9
MEMORY = 0.97
REFRESH_EVERY = 15
FIRST_REFRESH = 5
ITERATIONS = 4
LARGEST_SIDE = 512
LARGEST_UPDATE = 3.0


def eigenvectors(covariance: Tensor, guess: Tensor) -> Tensor:
    """Nearly, by orthogonal iteration from the last ones. `eigh` would make the host wait for a GPU."""
    # A non-finite loss is reported at the epoch's end; until then it must not break the solver.
    scaled = (covariance.double() / (covariance.trace() + 1e-30)).nan_to_num(0, 0, 0)
    scaled.diagonal().add_(1e-9)
    for _ in range(ITERATIONS):
        guess = torch.linalg.qr(scaled @ guess.double()).Q
    return guess.to(covariance)


class Soap(torch.optim.Optimizer):
    """Works on all gradients as one vector, so that an update is a few operations.

    Args:
        groups: Each has `params`, `lr`, a decoupled `weight_decay`, and whether to `precondition` its
            matrices. All else gets plain Adam.

    Attributes:
        largest_norm: The gradient is scaled down to it, if it is set.
    """

    def __init__(self, groups: list[dict[str, Any]]) -> None:
        super().__init__(groups, {"weight_decay": 0.0, "precondition": False})
        self.largest_norm: float | None = None
        self.weights = [weight for group in self.param_groups for weight in group["params"]]
        sizes = [weight.numel() for weight in self.weights]
        # Work space: the gradient, and the momentum that then becomes the update.
        self.pair = self.weights[0].new_zeros(2, sum(sizes))
        parts = iter(self.pair.split(sizes, 1))
        self.updates: list[list[Tensor]] = []
        self.matrices: list[Tensor] = []
        for group in self.param_groups:
            pairs = [next(parts).view(2, *weight.shape) for weight in group["params"]]
            self.updates.append([pair[1] for pair in pairs])
            if group["precondition"]:
                self.matrices += [p for p in pairs if p.dim() == 3 and max(p.shape) <= LARGEST_SIDE]
        sides = [pair.shape[1:] for pair in self.matrices]
        self.state[self.weights[0]] = {
            "count": 0,
            "momentum": torch.zeros_like(self.pair[0]),
            "variance": torch.zeros_like(self.pair[0]),
            "covariances": [[self.pair.new_zeros(side, side) for side in both] for both in sides],
            "bases": [[torch.eye(side).to(self.pair) for side in both] for both in sides],
        }

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None if closure is None else closure()
        with torch.no_grad():
            state = self.state[self.weights[0]]
            state["count"] += 1
            self._find_update(state)
            correction = (1 - MEMORY ** state["count"]) ** 0.5 / (1 - MOMENTUM ** state["count"])
            for group, updates in zip(self.param_groups, self.updates, strict=True):
                if group["weight_decay"]:
                    torch._foreach_mul_(group["params"], 1 - group["lr"] * group["weight_decay"])
                torch._foreach_sub_(group["params"], updates, alpha=group["lr"] * correction)
        return loss

    def _find_update(self, state: dict[str, Any]) -> None:
        gradient, update = self.pair
        parts = [torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in self.weights]
        torch.cat([part.reshape(-1) for part in parts], out=gradient)
        if self.largest_norm:
            gradient /= (gradient.norm() / self.largest_norm).clamp(min=1)
        update.copy_(state["momentum"].lerp_(gradient, 1 - MOMENTUM))
        for pair, covariances, basis in zip(self.matrices, state["covariances"], state["bases"], strict=True):
            matrix = pair[0]
            covariances[0].addmm_(matrix, matrix.T, beta=MEMORY)
            covariances[1].addmm_(matrix.T, matrix, beta=MEMORY)
            if state["count"] % REFRESH_EVERY == FIRST_REFRESH:
                basis[:] = map(eigenvectors, covariances, basis)
            pair.copy_(basis[0].T @ pair @ basis[1])
        state["variance"].lerp_(gradient.square(), 1 - MEMORY)
        update.div_(state["variance"].sqrt() + 1e-9).clamp_(-LARGEST_UPDATE, LARGEST_UPDATE)
        for pair, (left, right) in zip(self.matrices, state["bases"], strict=True):
            matrix = pair[1]
            torch.mm(left @ matrix, right.T, out=matrix)
