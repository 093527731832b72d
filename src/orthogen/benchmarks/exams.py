"""What is asked of fitted learners, and how their answers are marked. Nothing here reaches training."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure

from orthogen.benchmarks.metrics import finite_tensors
from orthogen.benchmarks.plots import plot_answers
from orthogen.data.scaling import Array
from orthogen.errors import InputError
from orthogen.learning.method import Predictor
from orthogen.plans.plan import Plan

WORST_SHARE = 0.02


class Exam(ABC):
    """Subclass this for a data set that has a score of its own. Every learner meets the same questions.

    Attributes:
        metric: The score's name. Lower is better.
        rivals: The plans that it asks about beside the benchmark's own.
        asks_any_plan: Whether it asks about plans that were never fitted, as only a shared network allows.
    """

    metric: str
    rivals: tuple[Plan, ...] = ()
    asks_any_plan = False

    @property
    @abstractmethod
    def patients_scored(self) -> int: ...

    @abstractmethod
    def answer(self, predictors: Sequence[Predictor]) -> Array:
        """One learner's, from its predictor for the benchmark's plan and those for the `rivals`."""

    @abstractmethod
    def figures(self, answers: Array) -> dict[str, float]:
        """The `score`, the `median` patient's, and the `worst_share` of the total that 2% of them carry."""

    @abstractmethod
    def plot(self, answers: Mapping[str, Array]) -> Figure: ...

    def floor(self) -> float | None:
        """What a perfect model would score."""
        return None

    def baseline(self) -> float | None:
        """What a reference method scores."""
        return None


def worst_share(totals: np.ndarray) -> float:
    """From what each patient adds to a score."""
    worst = np.sort(totals)[-math.ceil(WORST_SHARE * len(totals)) :]
    return float(worst.sum() / totals.sum())


@dataclass(frozen=True)
class PointExam(Exam):
    """Each question has one true number, and the score is the root mean squared error.

    Attributes:
        truth: (questions,).
        reference: The baseline's answers.
        patient: Whom each question is about.
        quantity: What the numbers are, for a plot.
    """

    truth: Array
    reference: Array
    patient: np.ndarray
    quantity: str

    def __post_init__(self) -> None:
        if self.truth.ndim != 1 or self.patient.shape != self.truth.shape:
            raise InputError("An exam's truth and patient must each have one entry for every question.")
        if not len(self.truth):
            raise InputError("No test patient is left to be scored. Use more of them.")

    @property
    def patients_scored(self) -> int:
        return len(np.unique(self.patient))

    def figures(self, answers: Array) -> dict[str, float]:
        if np.shape(answers) != self.truth.shape:
            raise InputError(
                f"{type(self).__name__} has answers of the shape {np.shape(answers)} for a truth of "
                f"{self.truth.shape}. Give one number for each question."
            )
        squares = np.square(finite_tensors(answers)[0].numpy() - self.truth)
        patient = np.unique(self.patient, return_inverse=True)[1]
        totals = np.bincount(patient, squares)
        return {
            "score": math.sqrt(squares.mean()),
            "median": math.sqrt(np.median(totals / np.bincount(patient))),
            "worst_share": worst_share(totals),
        }

    def plot(self, answers: Mapping[str, Array]) -> Figure:
        return plot_answers(answers, self.truth, self.quantity)

    def baseline(self) -> float:
        return self.figures(self.reference)["score"]
