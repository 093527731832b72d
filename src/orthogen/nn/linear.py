"""Linear models of the history's summary. Networks start from them and learn what they miss."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

PENALTIES = (1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0, 10.0)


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
        """Least squares, with the penalty that validates best. Returns the residual SDs, (D,)."""
        share = (train.weight / train.weight.sum()).double()
        x, y = train.x.double(), train.y.mean(1).double()
        centre, level = share @ x, share @ y
        x -= centre
        weighted = (x * share[:, None]).T
        values, vectors = torch.linalg.eigh(weighted @ x)
        moment = vectors.T @ (weighted @ (y - level))

        def variance(penalty: float, examples: Examples) -> Tensor:
            self.weight.copy_(vectors @ (moment / (values[:, None] + penalty)))
            self.bias.copy_(level - centre @ self.weight.double())
            squares = (examples.y - self(examples.x)[:, None]).square().mean(1)
            return examples.weight @ squares / examples.weight.sum()

        best = min(PENALTIES, key=lambda penalty: float(variance(penalty, validation).sum()))
        return torch.maximum(variance(best, train), variance(best, validation)).sqrt()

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
