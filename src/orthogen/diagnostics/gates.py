"""Finds a score of several columns past which nobody follows a plan, as when a guideline adds up points."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from orthogen.diagnostics.edges import Takers, upper_edge
from orthogen.regression import basis
from orthogen.regression.crossfit import Regression, Regressor

MOST_ROWS = 20_000
MOST_COLUMNS = 60
ITERATIONS = 80
OPEN = 3.0  # the gate's first logit
PRIOR_VARIANCE = 100.0
LEAST_EXPECTED = 20.0
EXPECTED_PER_COLUMN = 3.0  # each gives the score freedom to dodge a few followers


def find_gate(regressor: Regressor, rows: np.ndarray, follows: Tensor) -> Regression | None:
    """A score that is below 0 behind the gate, if there is one. `follows` is for each of the `rows`."""
    cohort = regressor.cohort
    some = regressor.some(rows, MOST_ROWS)
    terms = basis.joined(basis.constant(), basis.lines(torch.arange(min(cohort.shape.token, MOST_COLUMNS))))
    needed = LEAST_EXPECTED + EXPECTED_PER_COLUMN * len(terms)
    if follows.sum() < 2 * needed or follows.all():
        return None
    coefficients = sharper_factor(terms(cohort.histories.tokens[rows[some]]).double(), follows[some])
    score = Regression(regressor.columns.choice, terms, coefficients)
    edge = upper_edge(
        -score(cohort, rows).numpy(), Takers(follows.numpy(), cohort.layout.patient[rows]), needed
    )
    return (
        None if edge is None else replace(score, coefficients=coefficients + edge * torch.eye(len(terms))[0])
    )


def sharper_factor(x: Tensor, follows: Tensor) -> Tensor:
    """Fits the chance of following as the product of two logistic ones. A gate makes one of them steep."""
    x_follows = x[follows]
    x_others = x[~follows]
    factors = torch.zeros(x.shape[1], 2, dtype=torch.float64)
    factors[0] = torch.tensor([float(follows.double().mean().logit()), OPEN])
    factors.requires_grad_()
    optimizer = torch.optim.LBFGS(
        [factors], max_iter=ITERATIONS, history_size=10, line_search_fn="strong_wolfe"
    )

    def closure() -> Tensor:
        optimizer.zero_grad()
        strays = (1e-12 - logsigmoid(x_others @ factors).sum(1).expm1()).log()
        likelihood = logsigmoid(x_follows @ factors).sum() + strays.sum()
        loss = (factors.square().sum() / PRIOR_VARIANCE / 2 - likelihood) / len(x)
        loss.backward()
        return loss.detach()

    with torch.enable_grad():
        optimizer.step(closure)
    return factors.detach()[:, (x @ factors).std(0).argmax()]
