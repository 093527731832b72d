"""Regressions on a cohort's histories, with coefficients for each fold that never saw its patients."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from orthogen.data.cohort import Cohort
from orthogen.regression.basis import CONSTANT, Basis
from orthogen.regression.columns import ColumnChoice, Columns
from orthogen.regression.penalised import Target, refit_by_fold, settle
from orthogen.regression.search import Found, search

FOLDS = 20  # each costs little, and with so many the split hardly matters
LARGEST_WHOLE_CLUSTER = 20  # patients
SEARCHED_ROWS = (20_000, 60_000)
FITTED_ROWS = 200_000
BLOCK_ROWS = 20_000


@dataclass(frozen=True)
class CrossFit:
    """A regression's terms, and its coefficients without each fold, (folds, terms, outputs).

    Attributes:
        bounds: Of the target, which no prediction passes.
        noise: The variance of its residuals.
    """

    basis: Basis
    coefficients: Tensor
    logistic: bool
    bounds: tuple[float, float] = (0.0, 1.0)
    noise: float = 0.0

    def __call__(self, x: Tensor, fold: Tensor) -> Tensor:
        """Out of fold, (rows, outputs)."""
        design = self.basis(x)
        coefficients = self.coefficients.float()
        if coefficients.shape[-1] == 1:
            linear = (design @ coefficients[..., 0].T).gather(1, fold[:, None])
        else:
            design = design.contiguous()
            linear = design.new_empty(len(x), coefficients.shape[-1])
            for rows, own in zip(members_of(fold), coefficients, strict=True):
                linear[rows] = design[rows] @ own
        return linear.sigmoid_() if self.logistic else linear.clamp_(*self.bounds)


@dataclass(frozen=True)
class Regression:
    """One that is fitted to all patients, and can be saved. Its coefficients are (terms,)."""

    choice: ColumnChoice
    basis: Basis
    coefficients: Tensor

    def design(self, cohort: Cohort, rows: np.ndarray) -> Iterator[Tensor]:
        """Its terms at rows of any cohort, a block at a time."""
        columns = Columns(cohort, self.choice)
        return (self.basis(columns.at(rows[block])).double() for block in blocks(len(rows)))

    def __call__(self, cohort: Cohort, rows: np.ndarray) -> Tensor:
        """The linear predictor."""
        return torch.cat([terms @ self.coefficients for terms in self.design(cohort, rows)])


class WholeFit(NamedTuple):
    """A regression, with the rows, the terms' values and the target that it was fitted to."""

    found: Found
    rows: np.ndarray
    design: Tensor
    target: Target


def members_of(fold: Tensor) -> list[Tensor]:
    return list(fold.argsort(stable=True).split(fold.bincount(minlength=FOLDS).tolist()))


def blocks(count: int) -> Iterator[slice]:
    return (slice(first, first + BLOCK_ROWS) for first in range(0, max(count, 1), BLOCK_ROWS))


@dataclass(frozen=True, eq=False)
class Regressor:
    """Fits and evaluates regressions at a cohort's rows. The seed deals its patients into folds."""

    cohort: Cohort
    seed: int

    @cached_property
    def columns(self) -> Columns:
        return Columns(self.cohort, ColumnChoice.of(self.cohort))

    @cached_property
    def fold(self) -> Tensor:
        """Of each row."""
        return torch.from_numpy(self._rank % FOLDS)

    @cached_property
    def _rank(self) -> np.ndarray:
        """Of each row's patient, in a random order. A small cluster, such as one person's stays, has one.

        A large one is dealt out like other patients, or nothing could be learned of a site that confounds.
        """
        cluster = self.cohort.cluster_of.numpy()
        is_small = np.bincount(cluster)[cluster] <= LARGEST_WHOLE_CLUSTER
        own = len(cluster) + np.arange(len(cluster))
        names, unit = np.unique(np.where(is_small, cluster, own), return_inverse=True)
        return np.random.default_rng(self.seed).permutation(len(names))[unit][self.cohort.layout.patient]

    def some(self, rows: np.ndarray, most: int) -> np.ndarray:
        """Places among these rows, of whole patients, for about `most` of them."""
        rank = self._rank[rows]
        return (
            np.flatnonzero(rank <= np.partition(rank, most)[most])
            if len(rows) > most
            else np.arange(len(rows))
        )

    def find(
        self,
        rows: np.ndarray,
        y: Tensor,
        logistic: bool,
        weight: Tensor | None = None,
        treated: bool | Tensor = False,
    ) -> WholeFit:
        """One regression for all folds.

        Args:
            rows: At risk.
            y: For each of them, like the positive `weight`.
            logistic: Whether it is a chance.
            treated: Whether the row's own treatment is among the columns; or those to use in its place.
        """
        given = treated if isinstance(treated, Tensor) else self.cohort.given[rows] if treated else None

        def target(places: np.ndarray) -> Target:
            return Target.of(y[places], None if weight is None else weight[places], logistic)

        def inputs(places: np.ndarray) -> Tensor:
            return self.columns.at(rows[places], None if given is None else given[places])

        searched = self.some(rows, int(np.clip(len(rows) // 10, *SEARCHED_ROWS)))
        found = search(inputs(searched), self.columns.tiers(given is not None), target(searched))
        fitted = self.some(rows, FITTED_ROWS)
        design = torch.cat([found.basis(inputs(fitted[block])) for block in blocks(len(fitted))]).double()
        if len(fitted) > len(searched):
            posterior = settle(design, target(fitted), found.group, found.posterior)
            found = Found(found.basis, posterior, found.group, found.grown)
        return WholeFit(found, rows[fitted], design, target(fitted))

    def fit(
        self,
        rows: np.ndarray,
        y: Tensor,
        logistic: bool,
        weight: Tensor | None = None,
        treated: bool | Tensor = False,
    ) -> CrossFit:
        """`find`, and then `by_fold`."""
        if not len(rows) or y.min() == y.max():
            value = float(y[0]) if len(rows) else 0.0
            return CrossFit(CONSTANT, torch.zeros(FOLDS, 1, 1), logistic=False, bounds=(value, value))
        return self.by_fold(self.find(rows, y, logistic, weight, treated))

    def by_fold(self, whole: WholeFit) -> CrossFit:
        """The terms and their priors are chosen once, and each fold has its own coefficients."""
        found, rows, design, target = whole
        coefficients = refit_by_fold(
            design.contiguous(), target, members_of(self.fold[rows]), found.posterior
        )
        bounds = float(target.y.min()), float(target.y.max())
        residuals = target.residuals(design @ found.posterior.mean)[0] / target.weight
        noise = float(target.weight @ residuals.square() / target.weight.sum())
        return CrossFit(found.basis, coefficients, target.logistic, bounds, noise)

    def predict(self, fit: CrossFit, rows: np.ndarray, levels: Tensor | None = None) -> Tensor:
        """Out of fold, at these `levels` if the fit was `treated`, (rows,)."""
        parts = []
        for block in blocks(len(rows)):
            x = self.columns.at(rows[block], None if levels is None else levels[block])
            parts.append(fit(x, self.fold[rows[block]])[:, 0])
        return torch.cat(parts)
