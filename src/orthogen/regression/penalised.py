"""Linear and logistic regression under normal priors, whose variances are learned by marginal likelihood."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

GIVEN = -1  # the group of the terms whose prior variance is not learned
VARIANCES = (1e-7, 50.0)
LEAST_NOISE = 1e-3  # of the target's own, so that one without noise does not draw in every term
NEWTON_STEPS = 15
PRIOR_STEPS = 4
FOLD_STEPS = 4
SETTLED = 0.05  # of log-likelihood


class Target(NamedTuple):
    """What is regressed, in float64.

    Attributes:
        y: (rows,). With a `logistic` link it may be a chance, and not just 0 or 1.
        weight: (rows,). They sum to their effective number.
    """

    y: Tensor
    weight: Tensor
    logistic: bool

    @classmethod
    def of(cls, y: Tensor, weight: Tensor | None, logistic: bool) -> "Target":
        weight = torch.ones(len(y)).double() if weight is None else weight.double()
        return cls(y.double(), weight * weight.sum() / weight.square().sum(), logistic)

    @property
    def level(self) -> Tensor:
        """The best constant, on the link's scale."""
        mean = self.weight @ self.y / self.weight.sum()
        return mean.logit(1e-9) if self.logistic else mean

    def residuals(self, linear: Tensor) -> tuple[Tensor, Tensor]:
        """The weighted residuals of a linear predictor, and the loss's curvature at each row."""
        if not self.logistic:
            return self.weight * (self.y - linear), self.weight
        chance = linear.sigmoid()
        return self.weight * (self.y - chance), self.weight * chance * (1 - chance)

    def noise(self, linear: Tensor, used: float = 0.0) -> float:
        """The residuals' variance, or the dispersion, of a fit that has `used` some degrees of freedom."""
        residual, curvature = self.residuals(linear)
        left = max(1 - used / float(self.weight.sum()), 0.1)
        noise = float((residual.square() / self.weight).sum() / curvature.sum().clamp(min=1e-12)) / left
        return min(noise, 1.0) if self.logistic else noise

    def loss(self, linear: Tensor) -> Tensor:
        if self.logistic:
            return binary_cross_entropy_with_logits(linear, self.y, self.weight, reduction="sum")
        return self.weight @ (self.y - linear).square() / 2


@dataclass(frozen=True)
class Posterior:
    """Of the coefficients. The first term is the constant.

    Attributes:
        mean: (terms,).
        variance: Of each term's prior.
        noise: See `Target.noise`.
        used: Degrees of freedom.
    """

    mean: Tensor
    variance: Tensor
    noise: float
    used: float = 0.0

    @classmethod
    def start(cls, target: Target, variance: Tensor) -> "Posterior":
        mean = torch.zeros(len(variance)).double()
        mean[0] = target.level
        return cls(mean, variance.double(), max(target.noise(target.level.expand_as(target.y)), 1e-12))

    @property
    def penalty(self) -> Tensor:
        return self.noise / self.variance


def settle(design: Tensor, target: Target, group: Tensor, start: Posterior) -> Posterior:
    """Newton's method, with MacKay's update of the variance that each `group` of terms shares."""
    least_noise = LEAST_NOISE * Posterior.start(target, start.variance).noise
    posterior = start
    gram = None
    for _ in range(NEWTON_STEPS):
        linear = design @ posterior.mean
        residual, curvature = target.residuals(linear)
        if gram is None or target.logistic:
            gram = design.T @ (design * curvature[:, None])
        moment = gram @ posterior.mean + design.T @ residual
        noise = max(target.noise(linear, posterior.used), least_noise)
        found = with_learned_priors(gram, moment, group, Posterior(posterior.mean, posterior.variance, noise))
        step = found.mean - posterior.mean
        gain = float(step @ gram @ step) / noise / 2
        if target.logistic:
            step = damped(design, target, posterior.mean, step, found.penalty)
        is_settled = gain < SETTLED and abs(noise / posterior.noise - 1) < 0.05
        posterior = Posterior(posterior.mean + step, found.variance, noise, found.used)
        if is_settled:
            break
    return posterior


def with_learned_priors(gram: Tensor, moment: Tensor, group: Tensor, start: Posterior) -> Posterior:
    variance = start.variance
    member = (group[:, None] == torch.arange(int(group.max()) + 1)).double()
    for _ in range(PRIOR_STEPS):
        covariance = torch.linalg.inv(gram / start.noise + variance.reciprocal().diag())
        mean = covariance @ moment / start.noise
        informed = 1 - covariance.diagonal() / variance
        learned = (mean.square() @ member / (informed @ member).clamp(min=1e-9)).clamp(*VARIANCES)
        variance = torch.where(group == GIVEN, variance, member @ learned)
    mean = torch.linalg.solve(gram + (start.noise / variance).diag(), moment)
    return Posterior(mean, variance, start.noise, float(informed.sum()))


def damped(design: Tensor, target: Target, mean: Tensor, step: Tensor, penalty: Tensor) -> Tensor:
    """A Newton step, halved until it helps. A whole one overshoots where events are rare."""

    def loss(coefficients: Tensor) -> Tensor:
        return target.loss(design @ coefficients) + penalty @ coefficients.square() / 2

    before = loss(mean)
    for _ in range(10):
        if loss(mean + step) <= before:
            break
        step = step / 2
    return step


def grams_without(design: Tensor, weight: Tensor, members: list[Tensor], penalty: Tensor) -> Tensor:
    """The penalised Gram matrix without each fold's `members`, (folds, terms, terms)."""
    grams = torch.stack([design[rows].T @ (design[rows] * weight[rows, None]) for rows in members])
    return grams.sum(0) - grams + penalty.diag()


def ridge_by_fold(
    design: Tensor, y: Tensor, weight: Tensor, members: list[Tensor], penalty: Tensor
) -> Tensor:
    """For several targets, (rows, outputs), the coefficients without each fold, (folds, terms, outputs)."""
    moments = torch.stack([design[rows].T @ (y[rows] * weight[rows, None]) for rows in members])
    return torch.linalg.solve(grams_without(design, weight, members, penalty), moments.sum(0) - moments)


def refit_by_fold(design: Tensor, target: Target, members: list[Tensor], whole: Posterior) -> Tensor:
    """The coefficients without each fold, under the priors of the `whole` fit, (folds, terms, 1)."""
    if not target.logistic:
        return ridge_by_fold(design, target.y[:, None], target.weight, members, whole.penalty)
    # Each lies near the whole fit, whose curvature therefore serves every step.
    curvature = target.residuals(design @ whole.mean)[1]
    inverse = torch.linalg.inv(grams_without(design, curvature, members, whole.penalty))
    weight = target.weight.repeat(len(members), 1)
    for fold, rows in enumerate(members):
        weight[fold, rows] = 0.0
    coefficients = whole.mean.repeat(len(members), 1)
    for _ in range(FOLD_STEPS):
        residuals = weight * (target.y - (coefficients @ design.T).sigmoid_())
        gradient = residuals @ design - whole.penalty * coefficients
        coefficients += (inverse @ gradient[..., None])[..., 0]
    return coefficients[..., None]
