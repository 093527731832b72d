"""What trains the law of the covariates: each decision, with the row that followed it."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from orthogen.data.cohort import UNKNOWN, Cohort
from orthogen.data.histories import HistoryBatch
from orthogen.plans.repertoire import Repertoire
from orthogen.training.batches import Objective


class MoveBatch(NamedTuple):
    """Some decisions, and the row after each.

    Attributes:
        histories: Their courses are the real treatment.
        measured: Whether the outcome was measured next, (R, 1).
        label: Its value, (R, D).
        token: The next row's, (R, token).
        step: The next row's, (R,).
    """

    histories: HistoryBatch
    measured: Tensor
    label: Tensor
    token: Tensor
    step: Tensor


class Moves(Objective):
    """Every known treatment after which the patient is still at risk."""

    def __init__(self, cohort: Cohort, repertoire: Repertoire) -> None:
        moves = cohort.at_risk & (cohort.treatments != UNKNOWN) & cohort.ahead(cohort.at_risk, 1)
        self.cohort = cohort
        self.chart = repertoire.chart(cohort)
        self.histories = cohort.histories
        self.rows = moves.numpy().nonzero()[0]
        self.size = len(self.rows)
        self.total = float(self.size)

    def batch(self, picked: np.ndarray, turn: int) -> MoveBatch:
        cohort = self.cohort
        rows = self.rows[picked]
        following = cohort.layout.ahead(1)[rows]
        given = cohort.treatments.numpy()[rows, None]
        return MoveBatch(
            histories=self.histories.batch(rows, self.chart.courses(rows, given, np.ones_like(given))),
            measured=(cohort.observed[following] & cohort.outcome_steps[cohort.step[following]])[
                :, None
            ].float(),
            label=cohort.labels[following],
            token=self.histories.tokens[following],
            step=cohort.step[following],
        )
