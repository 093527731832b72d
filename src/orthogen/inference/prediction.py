"""Predicted distributions for patients, in the user's units."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.special import ndtr
from torch import Tensor

from orthogen.data.scaling import Array
from orthogen.errors import InputError
from orthogen.inference.risks import Risks
from orthogen.learning.method import Predictor
from orthogen.scales.outcomes import Outcome, choose_outcome, choose_threshold
from orthogen.training.devices import torch_threads
from orthogen.training.seeds import derive_seed

RISK_DRAWS = 10_000
DRAWS_AT_ONCE = 1_000_000


class Prediction:
    """Each patient's distribution of the outcome under one plan. A withheld patient's numbers are NaN.

    The spread of the samples is the spread of outcomes among patients with this history. It is not
    a confidence interval, and a single patient's prediction has none.

    With events, measured outcomes are described among those still at risk. With no measured outcome,
    the samples say whether the event has happened.

    Attributes:
        plan: The plan's name.
        ids: The patients, in the order of `samples`.
        details: Per patient: `decision_time`, `outcome_time`, `supported`, `follow_chance`, and a
            `reason` if the data do not support the plan for them.
        note: What the numbers mean for patients whose rows end early, or "".
        outcomes: The names of what the samples hold.
        events: The names of the event and of any competing one.

    Example:
        >>> prediction.details[["decision_time", "outcome_time"]].values.tolist()
        [[2, 4], [2, 4], [2, 4]]
    """

    def __init__(
        self,
        plan: str,
        details: pd.DataFrame,
        outcomes: list[Outcome],
        predictor: Predictor,
        view: Tensor,
        given: np.ndarray,
        withheld: int,
        risks: Risks | None,
        draws: int,
        seed: int,
        note: str,
    ) -> None:
        self.note = note
        self.events = [] if risks is None else risks.events
        self._risks = risks
        self._withheld = withheld
        self._is_event = not outcomes
        if risks is not None and self._is_event:
            outcomes = [Outcome.binary(risks.events[0])]
            given = risks.given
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
        self._require_recorded()
        samples = np.full((len(self.ids), self.draws, len(self.outcomes)), np.nan)
        for patients in self._blocks(self.draws):
            standard = self._draw(patients, self.draws, "samples")
            for j, outcome in enumerate(self._outcomes):
                samples[patients, :, j] = outcome.restore(standard[..., j])
        return samples

    def mean(self) -> Any:
        """The expected outcome. That of a lone binary outcome or event is exact.

        Returns:
            A Series by patient, or a DataFrame for several outcomes.

        Example:
            >>> bool((prediction.mean() > model.predict(new, "off").mean()).all())
            True
        """
        if self._is_exact:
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
        return self.sd() * (not self._is_exact) / np.sqrt(self.draws)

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
        self,
        *,
        below: float | None = None,
        above: float | None = None,
        outcome: str | None = None,
        or_event: bool = False,
    ) -> pd.Series:
        """The risk that the outcome lies strictly beyond a threshold. It does not depend on `draws`.

        Args:
            below: Asks for P(Y < below).
            above: Asks for P(Y > above).
            outcome: Which, if there are several.
            or_event: Asks for the composite: the event, or else being at risk with such a value.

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
        self._require_recorded()
        risk = self._below(j, self._outcomes[j].network_cut(threshold, is_above))
        risk = 1 - risk if is_above else risk
        question = f"{self.outcomes[j]} {'>' if is_above else '<'} {threshold:g}"
        if not or_event:
            return pd.Series(risk, self.ids, name=f"P({question}{' | still at risk' * self._of_survivors})")
        if not self._of_survivors:
            raise InputError("or_event needs a study with both an event and a measured outcome.")
        events = self._events().by(self._events().steps)
        composite = events[:, 0] + (1 - events.sum(1)) * risk
        return pd.Series(composite, self.ids, name=f"P({question} or {self.events[0]})")

    def risk(self, outcome: str | None = None) -> pd.Series:
        """The risk of the event by the plan's end. It does not depend on `draws`.

        Args:
            outcome: The competing event's name, for the risk of that.

        Returns:
            The risk, by patient.

        Example:
            >>> mortality.predict(new, "on").risk().name
            'Risk of died'
        """
        risks = self._events()
        kind = risks.place(outcome)
        return pd.Series(
            risks.by(risks.steps)[:, kind], self.ids, name=f"Risk of {self.events[kind]}", copy=True
        )

    def risk_curve(self, outcome: str | None = None) -> pd.DataFrame:
        """The `risk` after each of the plan's steps. It never falls.

        Args:
            outcome: As for `risk`.

        Returns:
            By patient and horizon. One who is withheld at the plan's end is withheld throughout.

        Example:
            >>> list(mortality.predict(new, "on").risk_curve().columns)
            [1, 2]
        """
        risks = self._events()
        kind = risks.place(outcome)
        horizons = range(1, risks.steps + 1)
        table = pd.DataFrame({horizon: risks.by(horizon)[:, kind] for horizon in horizons}, self.ids)
        return table.rename_axis(columns="horizon")

    def __repr__(self) -> str:
        def span(times: pd.Series) -> str:
            return f"{times.min()}" if times.nunique() == 1 else f"{times.min()} to {times.max()}"

        subject = ", ".join(self.outcomes)
        if self.events:
            among = f"{subject} among those still at risk, and of " * self._of_survivors
            subject = f"{among}the risk of {' and of '.join(self.events)},"
        caveat = f" ({self._withheld} withheld: see .reason)" if self._withheld else ""
        return (
            f"Prediction of {subject} at {span(self.outcome_time)} under plan '{self.plan}' "
            f"from {span(self.decision_time)}, for {len(self.ids)} patients"
            f"{caveat}. {self.note}"
        ).rstrip()

    @property
    def is_described(self) -> bool:
        """False if the study does not record the measured outcomes at the plan's end, but only its events."""
        return bool(self._given.any()) or self._withheld == len(self.ids)

    @property
    def _of_survivors(self) -> bool:
        return bool(self.events) and not self._is_event

    @property
    def _is_exact(self) -> bool:
        return [outcome.kind for outcome in self._outcomes] == ["binary"]

    def _events(self) -> Risks:
        if self._risks is None:
            raise InputError("This study has no event. Name one as Panel(event=), or use prob or mean.")
        return self._risks

    def _require_recorded(self) -> None:
        if not self.is_described:
            raise InputError(
                f"The study does not record {', '.join(self.outcomes)} when this plan ends, so it has only "
                "risk(). Choose a horizon or a decision that ends when it does."
            )

    def _below(self, j: int, cut: float) -> Array:
        """P(Y < cut), for a cut on the networks' scale."""
        if self._is_event:
            happens = self.risk().to_numpy()
            return (cut > 0) * (1 - happens) + (cut > 1) * happens
        risk = np.full(len(self.ids), np.nan)
        view = self._view[self._given]
        exact = self._predictor.below(view, torch.full((len(view), 1), cut).clamp(-1e6, 1e6))
        if exact is not None:
            risk[self._given] = exact[:, 0].numpy()
        else:
            for patients in self._blocks(RISK_DRAWS):
                risk[patients] = (self._draw(patients, RISK_DRAWS, "risk")[..., j] < cut).mean(1)
        return risk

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
        if self._is_event:
            return 1.0 * (ndtr(noise) < self.risk().to_numpy()[patients, None, None])
        generator = torch.Generator().manual_seed(derive_seed(self._seed, purpose))
        with torch_threads(1):
            return self._predictor.draw(self._view[patients], torch.as_tensor(noise), generator).numpy()
