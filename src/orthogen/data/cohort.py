"""Patients as packed rows: the one form in which all data reach the models."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from orthogen.data.histories import Histories, Shape, look_up
from orthogen.data.layout import ABSENT, Layout
from orthogen.data.treatments import Treatment

UNKNOWN = -1


class Status(IntEnum):
    """What a row says of its patient. Only a patient at risk has a history and faces a decision.

    A FREE patient is known to have had no event, and has no history at that step.
    """

    AT_RISK = 0
    EVENT = 1
    COMPETING = 2
    LOST = 3
    FREE = 4
    DISCHARGED = 5


@dataclass(frozen=True, eq=False)
class Cohort:
    """Patients in the paper's timing: the history at a step, then its treatment, then the next step.

    Every tensor but `label_steps` has one entry per row. Floats are float32, scaled and finite.
    A step without a row counts as one at which the patient is lost.

    Attributes:
        layout: Each row's patient and step.
        status: Of `Status`. A lost patient may come back.
        covariates: What is known before the step's treatment, statics and flags included, (rows, C).
        past_outcomes: The latest outcome known before that treatment, filled, (rows, D).
            It is (rows, 0) when the outcome is never history.
        treatments: The level given at the step, or UNKNOWN, int64.
        labels: The outcome that follows the previous step's treatment, (rows, D).
        observed: Whether `labels` holds a measured value. A lost patient's may, as when an outcome is
            measured after the treatment of their last row. An event counts as observed, and so does
            having had none where the study records nothing else.
        label_steps: The steps at which the study records the outcome at all, or its events, (steps,).
        levels: The number of treatment levels.
        binary: Whether the outcome is one 0/1 column, left unscaled.
        state: Columns in the user's units for rules to read, NaN until they are first measured.
            Models never see them.
        recorded: A user's outcomes as they were written, standardised, (rows, D), float64. Their
            `labels` have ties spread out and outliers pulled in.
        events: How many kinds there are: 1, or 2 with a competing one. Each ends a patient's rows.
        discharges: Whether a patient can leave care early. The label of that row then holds for good.
        measured_steps: With events, the steps at which the study records the `labels` too, (steps,).
        clusters: For each patient, a code that those who are not independent share, (patients,).
        propensities: The chance of each level where the user knows it, and otherwise NaN, (rows, levels).
        parts: The treatments whose combinations are the levels, if any is a dose.
        doses: Those given at the step, in the user's units, or NaN, (rows, doses), float64.
        carried: For columns of the `state` that have blanks, the rows that only repeat an earlier value.
        blank_flags: For each past outcome, the covariate that is 1 where it was filled, or None.
            Empty if none has one.
    """

    layout: Layout
    status: Tensor
    covariates: Tensor
    past_outcomes: Tensor
    treatments: Tensor
    labels: Tensor
    observed: Tensor
    label_steps: Tensor
    levels: int = 2
    binary: bool = False
    state: Mapping[str, Tensor] = field(default_factory=dict)
    recorded: Tensor | None = None
    events: int = 0
    discharges: bool = False
    measured_steps: Tensor | None = None
    clusters: Tensor | None = None
    propensities: Tensor | None = None
    parts: Sequence[Treatment] = ()
    doses: Tensor | None = None
    carried: Mapping[str, Tensor] = field(default_factory=dict)
    blank_flags: tuple[int | None, ...] = ()

    @classmethod
    def from_grids(
        cls,
        covariates: Tensor,
        past_outcomes: Tensor,
        treatments: Tensor,
        labels: Tensor,
        valid: Tensor,
        observed: Tensor,
        label_steps: Tensor,
        levels: int = 2,
        binary: bool = False,
    ) -> "Cohort":
        """Packs N patients over T steps. Floats are float32, standardised and finite, also in a gap.

        Args:
            covariates: What is known before step t's treatment, (N, T, C).
            past_outcomes: The latest outcome known by then, filled where it was not measured, (N, T, D).
            treatments: The level given at step t, from 0, or -1 if it is unknown, (N, T), int64.
            labels: The outcome that follows the treatment of step t - 1, (N, T, D).
            valid: Whether the patient is at risk at step t: false after dropout and in a gap, (N, T).
            observed: Whether `labels` holds a measured value, (N, T).
            label_steps: The steps at which the study records the outcome at all, never step 0, (T,).
            levels: The number of treatment levels.
            binary: Whether the outcome is one 0/1 column, left unscaled.
        """
        kept = valid | observed
        patient, step = kept.numpy().nonzero()
        return cls(
            layout=Layout.covering(patient, step, len(kept)),
            status=status_of(valid[kept]),
            covariates=covariates[kept],
            past_outcomes=past_outcomes[kept],
            treatments=treatments[kept],
            labels=labels[kept],
            observed=observed[kept],
            label_steps=label_steps,
            levels=levels,
            binary=binary,
        )

    def __len__(self) -> int:
        """The number of patients."""
        return self.layout.patients

    def __repr__(self) -> str:
        """Without the patients' values, which a notebook would print."""
        return f"Cohort({len(self)} patients, {self.rows} rows)"

    @property
    def rows(self) -> int:
        return len(self.layout)

    @property
    def steps(self) -> int:
        return len(self.label_steps)

    @property
    def outcomes(self) -> int:
        return self.labels.shape[1]

    @property
    def patient(self) -> Tensor:
        return torch.from_numpy(self.layout.patient)

    @property
    def step(self) -> Tensor:
        return torch.from_numpy(self.layout.step)

    @property
    def cluster_of(self) -> Tensor:
        """For each patient. Without `clusters`, each is their own."""
        return torch.arange(len(self)) if self.clusters is None else self.clusters

    @property
    def unit(self) -> Tensor:
        """For each row, the cluster or the patient that is independent of all others."""
        return self.patient if self.clusters is None else self.clusters[self.patient]

    @property
    def shape(self) -> Shape:
        return Shape(
            covariates=self.covariates.shape[1],
            past_outcomes=self.past_outcomes.shape[1],
            outcomes=self.outcomes,
            levels=self.levels,
            binary=self.binary,
            events=self.events,
            discharges=self.discharges,
            blank_flags=self.blank_flags,
        )

    @cached_property
    def at_risk(self) -> Tensor:
        return self.status == Status.AT_RISK

    @cached_property
    def has_event(self) -> Tensor:
        """Of either kind."""
        return (self.status == Status.EVENT) | (self.status == Status.COMPETING)

    @cached_property
    def discharged(self) -> Tensor:
        return self.status == Status.DISCHARGED

    @cached_property
    def ended(self) -> Tensor:
        """The rows whose outcome holds at every later step."""
        return self.has_event | self.discharged

    @cached_property
    def known(self) -> Tensor:
        """The rows that say whether the patient has had an event."""
        return self.status != Status.LOST

    @cached_property
    def accounted(self) -> Tensor:
        """The rows that a window can pass through on its way to a later outcome."""
        return self.at_risk | (self.ended & self.observed)

    @property
    def outcome_steps(self) -> Tensor:
        """The steps at which the study records the `labels`, (steps,)."""
        return self.label_steps if self.measured_steps is None else self.measured_steps

    @cached_property
    def last_row(self) -> np.ndarray:
        """For each row, that at which its patient has `ended`, or ABSENT."""
        rows = np.flatnonzero(self.ended.numpy())
        by_patient = np.full(len(self), ABSENT)
        by_patient[self.layout.patient[rows]] = rows
        return by_patient[self.layout.patient]

    @cached_property
    def histories(self) -> Histories:
        given = self.treatments[:, None] == torch.arange(self.levels)
        tokens = torch.cat([self.features(), self.ahead(given, -1).float()], -1)
        return Histories.of(self.layout, self.at_risk, tokens, self.past_outcomes.shape[1])

    @cached_property
    def given(self) -> Tensor:
        """Each row's treatment as regressions take it. See `as_given`."""
        return as_given(self.treatments, self.doses)

    def features(self) -> Tensor:
        """A new tensor of the past outcomes and then the covariates, (rows, D + C)."""
        return torch.cat([self.past_outcomes, self.covariates], -1)

    def select(self, patients: Tensor | slice) -> "Cohort":
        """The patients that an index, a mask or a slice picks."""
        layout, rows = self.layout.select(patients if isinstance(patients, slice) else patients.numpy())
        return replace(
            self,
            layout=layout,
            status=self.status[rows],
            covariates=self.covariates[rows],
            past_outcomes=self.past_outcomes[rows],
            treatments=self.treatments[rows],
            labels=self.labels[rows],
            observed=self.observed[rows],
            state={name: column[rows] for name, column in self.state.items()},
            carried={name: mask[rows] for name, mask in self.carried.items()},
            recorded=None if self.recorded is None else self.recorded[rows],
            clusters=None if self.clusters is None else self.clusters[patients],
            propensities=None if self.propensities is None else self.propensities[rows],
            doses=None if self.doses is None else self.doses[rows],
        )

    def ahead(self, values: Tensor, steps: int) -> Tensor:
        """For each row, its patient's value so many steps on, or zero. Negative looks back."""
        return look_up(values, self.layout.ahead(steps)) if steps else values

    def ended_within(self, steps: int) -> Tensor:
        """For each row, whether its patient has `ended` by so many steps on."""
        if not self.shape.ends:
            return torch.zeros_like(self.at_risk)
        step = self.layout.step
        return torch.from_numpy((self.last_row != ABSENT) & (step[self.last_row] <= step + steps))

    def reached(self, rows: np.ndarray, steps: np.ndarray | int) -> np.ndarray:
        """The rows so many steps after these, or those at which the patients have `ended` before then."""
        layout = self.layout
        step = layout.step[rows] + steps
        last = self.last_row[rows]
        over = (last != ABSENT) & (layout.step[last] <= step)
        return np.where(over, last, layout.find(layout.patient[rows], step))

    def at(self, step: int | np.ndarray) -> Tensor:
        """The rows at risk at one step, or at a step for each patient."""
        wanted = step if np.ndim(step) == 0 else np.asarray(step)[self.layout.patient]
        return self.at_risk & torch.from_numpy(self.layout.step == wanted)

    def by_patient(self, values: Tensor) -> Tensor:
        """Sums over each patient's rows, (patients, ...). A mask is counted."""
        return sums(values, self.patient, len(self))

    def by_step(self, values: Tensor) -> Tensor:
        """Sums over each step's rows, (steps, ...). A mask is counted."""
        return sums(values, self.step, self.steps)

    def patients_in(self, rows: Tensor) -> int:
        """How many patients have a row in this mask."""
        return int(self.by_patient(rows).count_nonzero())

    def origin_steps(self, tau: int) -> Tensor:
        """The steps from which the study's follow-up reaches an outcome `tau` steps on, (steps,)."""
        return shifted(self.label_steps, tau)

    def origins(self, tau: int) -> Tensor:
        """The rows from which a window of `tau` steps may start. A patient's later rows play no part."""
        return self.at_risk & self.origin_steps(tau)[self.step]


def as_given(levels: Tensor, doses: Tensor | None) -> Tensor:
    """Levels, (rows,); or with doses, those after them, (rows, 1 + doses)."""
    return levels if doses is None or not doses.shape[1] else torch.cat([levels[:, None], doses], 1)


def status_of(at_risk: Tensor) -> Tensor:
    """For data without events, in which a patient is either at risk or lost."""
    return torch.where(at_risk, Status.AT_RISK, Status.LOST).to(torch.int8)


def sums(values: Tensor, group: Tensor, groups: int) -> Tensor:
    if values.dtype == torch.bool and values.dim() == 2 and values.shape[1]:
        return torch.stack([sums(column, group, groups) for column in values.T], -1)
    if values.dtype == torch.bool and values.dim() == 1:
        return torch.from_numpy(np.bincount(group.numpy()[values.numpy()], minlength=groups))
    values = values.long() if values.dtype == torch.bool else values
    return values.new_zeros(groups, *values.shape[1:]).index_add_(0, group, values)


def shifted(by_step: Tensor, steps: int) -> Tensor:
    """At each step of the study, the value so many steps on, or zero. Negative looks back."""
    later = np.arange(len(by_step)) + steps
    return look_up(by_step, np.where((later >= 0) & (later < len(by_step)), later, -1))
