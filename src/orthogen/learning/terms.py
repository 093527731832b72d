"""The outcomes that the terms of Eq. 71 are scored on: observed ones, and draws from later stages."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from orthogen.data.cohort import Cohort
from orthogen.data.marks import Marked, is_measured_after, observed_outcomes
from orthogen.learning.drawing import draw
from orthogen.nn.laws import Law

Sources = Callable[[np.ndarray, np.ndarray], Iterable[tuple[np.ndarray, Law, Tensor]]]
"""Given a mask of the terms to draw and every term's row: some of those terms, their law, and its views."""


class Sought(NamedTuple):
    """Some terms. Each part has one entry for each.

    Attributes:
        origin: The row at which its window starts.
        stage: The one whose law gives its outcomes, or the `horizon` for the observed outcome.
        horizon: The window's length.
        survival_share: From `survival_shares`, for a doubly robust risk with events; otherwise None.
    """

    origin: np.ndarray
    stage: np.ndarray
    horizon: np.ndarray
    survival_share: Tensor | None


def term_outcomes(
    cohort: Cohort,
    terms: Sought,
    noise: Callable[[], Tensor],
    sources: Sources,
    generator: torch.Generator,
) -> Tensor:
    """(terms, draws, width), or (terms, 1, width) if all are observed. `noise` is (terms, draws, D)."""
    row = cohort.reached(terms.origin, terms.stage)
    drawn = (terms.stage < terms.horizon) & ~cohort.ended.numpy()[row]
    observed = observed_outcomes(cohort, terms.origin, terms.horizon)[:, None]
    if not drawn.any():
        return observed
    base = noise()
    outcomes = observed.repeat(1, base.shape[1], 1)
    for mine, law, view in sources(drawn, row):
        outcomes[mine] = draw(law.family.pseudo_outcomes, view, base[mine], generator)
    if cohort.events:
        some = Sought(*(None if part is None else part[drawn] for part in terms))  # type: ignore[arg-type]
        outcomes[drawn] = within_windows(cohort, some, Marked.of(outcomes[drawn], cohort.events)).joined()
    return outcomes


def within_windows(cohort: Cohort, terms: Sought, marked: Marked) -> Marked:
    """From what each stage's law says at its own row, to what that is for the whole window."""
    if terms.survival_share is not None:
        marked = marked.toward(marked.given_survival(), terms.survival_share[:, None, None])
    is_later = torch.from_numpy(terms.stage > 0).float()
    marked = marked.toward(marked.from_before(), is_later[:, None, None])
    measured = is_measured_after(cohort, terms.origin, terms.horizon)
    return marked._replace(described=marked.described * measured[:, None, None])
