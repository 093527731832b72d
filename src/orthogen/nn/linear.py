"""Linear models of the history's summary. Networks start from them and learn what they miss."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

PENALTIES = (1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0, 10.0)
SPARSITIES = (0.3, 1.0, 3.0)
ROUNDS = 6


class Examples(NamedTuple):
    """Features (n, F), draws of the outcome (n, draws, D), and positive weights (n,)."""

    x: Tensor
    y: Tensor
    weight: Tensor


class FixedLinear(nn.Module):
    """A linear map that gradient descent leaves alone."""

    weight: Tensor
    bias: Tensor

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.register_buffer("weight", torch.zeros(inputs, outputs))
        self.register_buffer("bias", torch.zeros(outputs))

    def forward(self, x: Tensor) -> Tensor:
        return torch.addmm(self.bias, x, self.weight)

    def fit_ridge(self, train: Examples, validation: Examples) -> Tensor:
        """Adaptive ridge regression, with the strength that validates best.

        Each round penalises a feature by the inverse of its last coefficients, which drops the
        features that only add noise. Returns the residuals' covariance, (D, D).
        """
        share = (train.weight / train.weight.sum()).double()
        x, y = train.x.double(), train.y.mean(1).double()
        centre, level = share @ x, share @ y
        x -= centre
        weighted = (x * share[:, None]).T
        gram, moment = weighted @ x, weighted @ (y - level)

        def solve(penalty: Tensor) -> Tensor:
            return torch.linalg.solve(gram + penalty.diag(), moment)

        def covariance(weight: Tensor, examples: Examples) -> Tensor:
            self.weight.copy_(weight)
            self.bias.copy_(level - centre @ weight)
            mass = examples.weight / examples.weight.sum() / examples.y.shape[1]
            residuals = (examples.y - self(examples.x)[:, None]) * mass.sqrt()[:, None, None]
            return residuals.flatten(0, 1).T @ residuals.flatten(0, 1)

        def best(candidates: list[Tensor]) -> Tensor:
            return min(candidates, key=lambda weight: float(covariance(weight, validation).trace()))

        ridge = best([solve(torch.full_like(centre, penalty)) for penalty in PENALTIES])
        noise = covariance(ridge, validation).trace() * share.square().sum()
        candidates = [ridge]
        for strength in SPARSITIES:
            weight = ridge
            for _ in range(ROUNDS):
                weight = solve(strength * noise / (weight.square().sum(1) + 1e-12) + 1e-9)
            candidates.append(weight)
        weight = best(candidates)
        return (covariance(weight, train) + covariance(weight, validation)).double() / 2

    def fit_convex(self, x: Tensor, loss: Callable[[Tensor], Tensor], penalty: float) -> None:
        """Minimises `loss` of the outputs plus a ridge penalty, as in logistic regression."""
        weight, bias = (torch.zeros_like(p, requires_grad=True) for p in (self.weight, self.bias))
        optimizer = torch.optim.LBFGS(
            [weight, bias], max_iter=40, tolerance_change=1e-6, line_search_fn="strong_wolfe"
        )

        def closure() -> Tensor:
            optimizer.zero_grad()
            value = loss(torch.addmm(bias, x, weight)) + penalty * weight.square().sum()
            value.backward()
            return value.detach()

        optimizer.step(closure)
        self.weight.copy_(weight.detach())
        self.bias.copy_(bias.detach())
