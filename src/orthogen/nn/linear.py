"""Linear models of the history's summary. Networks start from them and learn what they miss."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, pad

PENALTIES = (1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0, 10.0)
SPARSITIES = (0.3, 1.0, 3.0)
ROUNDS = 6
CONVEX_ROUNDS = 3
FEW_ROWS = 10_000
SMOOTH_EVIDENCE = 3.0  # events that a row is worth, if its label is a modelled hazard
WIDEST_PRIOR = 8.0  # a wider one changes little, and slows the solver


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

    def fit_ridge(self, train: Examples, validation: Examples, doubt: Tensor | float = 1.0) -> Tensor:
        """Adaptive ridge regression, with the strength that validates best.

        Each round penalises a feature by the inverse of its last coefficients, which drops the
        features that only add noise. `doubt` multiplies each feature's penalty. Returns the residuals'
        covariance, (D, D).
        """
        share = (train.weight / train.weight.sum()).double()
        x = train.x.double()
        y = train.y.mean(1).double()
        centre = share @ x
        level = share @ y
        x -= centre
        weighted = (x * share[:, None]).T
        gram = weighted @ x
        moment = weighted @ (y - level)

        def solve(penalty: Tensor) -> Tensor:
            return torch.linalg.solve(gram + (doubt * penalty + 1e-9).diag(), moment)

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
                weight = solve(strength * noise / (weight.square().sum(1) + 1e-12))
            candidates.append(weight)
        weight = best(candidates)
        return (covariance(weight, train) + covariance(weight, validation)).double() / 2

    def fit_logistic(
        self, train: Examples, doubt: Tensor | float = 1.0, offset: Tensor | float = 0.0
    ) -> None:
        """Logistic regression, on outcomes between 0 and 1. Its logits add to the `offset`."""
        risk = train.y.mean(1)
        share = (train.weight / train.weight.sum())[:, None]
        self.fit_convex(
            train.x,
            lambda logit: binary_cross_entropy_with_logits(logit + offset, risk, share, reduction="sum"),
            rows=1 / float(share.square().sum()),
            doubt=doubt,
        )

    def fit_hazards(
        self,
        x: Tensor,
        counts: Tensor,
        doubt: Tensor | float = 1.0,
        smooth: bool = False,
        offset: Tensor | float = 0.0,
    ) -> None:
        """Multinomial regression of each event against none. Its evidence is the events, and not the rows.

        Args:
            x: The features.
            counts: Weighted shares without an event, and then with each, (n, outputs + 1).
            doubt: As for `fit_convex`.
            smooth: Whether the shares are a model's chances, which vary far less than events do.
            offset: What its logits add to.
        """
        weights = counts.sum(1)
        counts = counts * weights.sum() / weights.square().sum().clamp(min=1e-12)
        totals = counts.sum(0) + (1e-6 if smooth else 0.1)
        crude = (totals[1:] / totals[0]).log()
        events = float(totals[1:].sum())

        def loss(logits: Tensor) -> Tensor:
            return -(counts * pad(logits + crude + offset, (1, 0)).log_softmax(-1)).sum() / events

        self.fit_convex(x, loss, SMOOTH_EVIDENCE * float(totals.sum()) if smooth else events, doubt)
        self.bias += crude

    def fit_convex(
        self, x: Tensor, loss: Callable[[Tensor], Tensor], rows: float, doubt: Tensor | float = 1.0
    ) -> None:
        """Minimises a mean `loss` of the outputs under a normal prior, as in logistic regression.

        With few effective `rows`, noise in the coefficients would give wild weights, so further rounds
        narrow each coefficient's prior to the size that it last had. `doubt` divides each feature's
        prior variance.
        """
        belief = (torch.ones(len(self.weight)) / doubt).sqrt()[:, None]
        prior = belief.clamp(max=WIDEST_PRIOR).expand_as(self.weight)
        for _ in range(CONVEX_ROUNDS if rows < FEW_ROWS else 1):
            self._minimise(x, loss, prior, penalty=2 / rows)
            prior = (2 * belief * self.weight.abs()).clamp(max=WIDEST_PRIOR)

    def _minimise(self, x: Tensor, loss: Callable[[Tensor], Tensor], prior: Tensor, penalty: float) -> None:
        unit, bias = (torch.zeros_like(p, requires_grad=True) for p in (self.weight, self.bias))
        optimizer = torch.optim.LBFGS(
            [unit, bias], max_iter=40, tolerance_change=1e-6, line_search_fn="strong_wolfe"
        )

        def closure() -> Tensor:
            optimizer.zero_grad()
            value = loss(torch.addmm(bias, x, unit * prior)) + penalty * unit.square().sum()
            value.backward()
            return value.detach()

        with torch.enable_grad():
            optimizer.step(closure)
        self.weight.copy_(unit.detach() * prior)
        self.bias.copy_(bias.detach())
