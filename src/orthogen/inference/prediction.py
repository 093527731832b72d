"""Predicted distributions for patients, in the user's units."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from orthogen.data.scaling import Array
from orthogen.diagnostics.audit import DROPOUT_NOTE
from orthogen.errors import InputError
from orthogen.learning.method import Predictor
from orthogen.tables.outcomes import Outcome, choose_outcome, choose_threshold
from orthogen.training.devices import torch_threads
from orthogen.training.seeds import derive_seed

RISK_DRAWS = 10_000
DRAWS_AT_ONCE = 1_000_000


class Prediction:
    """Each patient's distribution of the outcome under one plan. A withheld patient's numbers are NaN.

    The spread of the samples is the spread of outcomes among patients with this history. It is not
    a confidence interval, and a single patient's prediction has none.

    Attributes:
        plan: The plan's name.
        ids: The patients, in the order of `samples`.
        details: Per patient: `decision_time`, `outcome_time`, `supported`, `follow_chance`, and a
            `reason` if the data do not support the plan for them.
        note: What the numbers mean for patients who drop out.

    Example:
        >>> prediction.details[["decision_time", "outcome_time"]].values.tolist()
        [[2, 4], [2, 4], [2, 4]]
    """

    note = DROPOUT_NOTE

    def __init__(
        self,
        plan: str,
        details: pd.DataFrame,
        outcomes: list[Outcome],
        predictor: Predictor,
        view: Tensor,
        given: np.ndarray,
        draws: int,
        seed: int,
    ) -> None:
        self.plan = plan
        self.details = details
        self.ids = details.index
        self.draws = draws
        self.outcomes = [outcome.name for outcome in outcomes]
        self._outcomes = outcomes
        self._predictor = predictor
        self._view = view
        self._given = given
        self._seed = seed

    @property
    def supported(self) -> pd.Series:
        """Whether the data support the plan for each patient."""
        return self.details["supported"]

    @property
    def reason(self) -> pd.Series:
        """Why they do not, or an empty text."""
        return self.details["reason"]

    @property
    def decision_time(self) -> pd.Series:
        """The time of the plan's first treatment, for each patient."""
        return self.details["decision_time"]

    @property
    def outcome_time(self) -> pd.Series:
        """The time of the outcome that is predicted."""
        return self.details["outcome_time"]

    @cached_property
    def samples(self) -> Array:
        """Draws in the outcome's units, (patients, draws, outcomes)."""
        samples = np.full((len(self.ids), self.draws, len(self.outcomes)), np.nan)
        for patients in self._blocks(self.draws):
            standard = self._draw(patients, self.draws, "samples")
            for j, outcome in enumerate(self._outcomes):
                samples[patients, :, j] = outcome.restore(standard[..., j])
        return samples

    def mean(self) -> Any:
        """The expected outcome. A binary outcome's is exact.

        Returns:
            A Series by patient, or a DataFrame for several outcomes.

        Example:
            >>> bool((prediction.mean() > model.predict(new, "off").mean()).all())
            True
        """
        if self._outcomes[0].kind == "binary":
            return self.prob(above=0).rename(self.outcomes[0])
        return self._by_outcome(self.samples.mean(1))

    def sd(self) -> Any:
        """The spread of outcomes among patients with this history.

        Returns:
            A Series by patient, or a DataFrame for several outcomes.

        Example:
            >>> bool(prediction.sd().between(6, 9).all())  # the truth is 7.5
            True
        """
        return self._by_outcome(self.samples.std(1))

    def monte_carlo_error(self) -> Any:
        """The standard error that finitely many draws add to `mean`. More draws shrink it.

        Returns:
            A Series by patient, or a DataFrame for several outcomes.

        Example:
            >>> prediction.monte_carlo_error().round(1).tolist()
            [0.2, 0.2, 0.2]
        """
        return self.sd() * (self._outcomes[0].kind != "binary") / np.sqrt(self.draws)

    def quantile(self, q: float | Sequence[float]) -> Any:
        """The values that so great a share of outcomes do not exceed.

        Args:
            q: One level between 0 and 1, or several.

        Returns:
            For one level, as `mean`. For several, columns are the levels, or (outcome, level).

        Example:
            >>> prediction.quantile([0.05, 0.95]).shape
            (3, 2)
        """
        levels = np.atleast_1d(q)
        if levels.dtype.kind not in "fiu" or not ((levels >= 0) & (levels <= 1)).all():
            raise InputError(f"Quantile levels must lie between 0 and 1, not {q!r}.")
        values = np.quantile(self.samples, levels, axis=1, method="inverted_cdf")
        if np.ndim(q) == 0:
            return self._by_outcome(values[0])
        columns = levels if len(self.outcomes) == 1 else pd.MultiIndex.from_product([self.outcomes, levels])
        return pd.DataFrame(values.transpose(1, 2, 0).reshape(len(self.ids), -1), self.ids, columns)

    def prob(
        self, *, below: float | None = None, above: float | None = None, outcome: str | None = None
    ) -> pd.Series:
        """The risk that the outcome lies strictly beyond a threshold. It does not depend on `draws`.

        Args:
            below: Asks for P(Y < below).
            above: Asks for P(Y > above).
            outcome: Which, if there are several.

        Returns:
            The risk, by patient.

        Example:
            >>> prediction.prob(below=60).name
            'P(y < 60)'
        """
        j = choose_outcome(self._outcomes, outcome)
        chosen = choose_threshold(below, above)
        if chosen is None:
            raise InputError("prob needs below= or above=.")
        threshold, is_above = chosen
        risk = np.full(len(self.ids), np.nan)
        cut = self._outcomes[j].network_cut(threshold, is_above)
        view = self._view[self._given]
        exact = self._predictor.below(view, torch.full((len(view), 1), cut).clamp(-1e6, 1e6))
        if exact is not None:
            risk[self._given] = exact[:, 0].numpy()
        else:
            for patients in self._blocks(RISK_DRAWS):
                risk[patients] = (self._draw(patients, RISK_DRAWS, "risk")[..., j] < cut).mean(1)
        name = f"P({self.outcomes[j]} {'>' if is_above else '<'} {threshold:g})"
        return pd.Series(1 - risk if is_above else risk, self.ids, name=name)

    def __repr__(self) -> str:
        def span(times: pd.Series) -> str:
            return f"{times.min()}" if times.nunique() == 1 else f"{times.min()} to {times.max()}"

        withheld = int((~self._given).sum())
        caveat = f" ({withheld} withheld: see .reason)" if withheld else ""
        return (
            f"Prediction of {', '.join(self.outcomes)} at {span(self.outcome_time)} under plan '{self.plan}' "
            f"from {span(self.decision_time)}, for {len(self.ids)} patients"
            f"{caveat}. {self.note}"
        )

    def _by_outcome(self, values: Array) -> Any:
        table = pd.DataFrame(values, self.ids, self.outcomes)
        return table[self.outcomes[0]] if len(self.outcomes) == 1 else table

    def _blocks(self, draws: int) -> list[np.ndarray]:
        patients = np.flatnonzero(self._given)
        size = max(1, DRAWS_AT_ONCE // draws)
        return [patients[start : start + size] for start in range(0, len(patients), size)]

    def _draw(self, patients: np.ndarray, draws: int, purpose: str) -> np.ndarray:
        """A patient's noise comes from their id, so other patients in the table do not change it."""
        streams = (
            np.random.default_rng(derive_seed(self._seed, purpose, str(i))) for i in self.ids[patients]
        )
        noise = np.stack([rng.standard_normal((draws, len(self.outcomes)), np.float32) for rng in streams])
        generator = torch.Generator().manual_seed(derive_seed(self._seed, purpose))
        with torch_threads(1):
            return self._predictor.draw(self._view[patients], torch.as_tensor(noise), generator).numpy()
