"""Treatment plans, and who follows them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, Protocol

import torch
from torch import Tensor

from orthogen.data.cohort import UNKNOWN, Cohort, shifted
from orthogen.errors import InputError


class Policy(Protocol):
    """A stage's treatment that depends on the history. One that `is_open` also has a `Rule`'s `reach`."""

    def __call__(self, cohort: Cohort) -> Tensor:
        """The level assigned at each row, from that row's history alone, or UNKNOWN if it is undecided."""
        ...


@dataclass(frozen=True)
class Plan:
    """A named sequence of treatments. Masks that its methods return have one entry per row of the cohort.

    Attributes:
        name: Its name in messages and logs.
        stages: For each stage, a treatment level or a policy.
        starts: The steps of the study at which it can start; None for all that lead to an outcome.
        eligible: Gives a mask of the rows from which it may; None for all.
    """

    name: str
    stages: tuple[int | Policy, ...]
    starts: tuple[int, ...] | None = None
    eligible: Callable[[Cohort], Tensor] | None = None

    @property
    def tau(self) -> int:
        return len(self.stages)

    @property
    def levels(self) -> tuple[int, ...]:
        """Its stages that are levels. A plan without rules has `tau` of them."""
        return tuple(stage for stage in self.stages if isinstance(stage, int))

    def first(self, stages: int) -> "Plan":
        """Its first stages, which can start wherever an outcome follows them."""
        return self if stages == self.tau else replace(self, stages=self.stages[:stages], starts=None)

    def beginning_with(self, level: int) -> "Plan":
        return replace(self, stages=(level, *self.stages[1:]))

    def open_step(self, stage: int) -> Any:
        """The stage's policy if the history leaves its choice open, and otherwise None."""
        return self.stages[stage] if getattr(self.stages[stage], "is_open", False) else None

    @property
    def is_open(self) -> bool:
        return any(self.open_step(stage) is not None for stage in range(self.tau))

    def rest(self, stage: int) -> "Plan":
        """From this stage on."""
        return Plan(self.name, self.stages[stage:])

    def origin_steps(self, cohort: Cohort) -> Tensor:
        """Whether it can start at each step, (steps,)."""
        steps = cohort.origin_steps(self.tau)
        if self.starts is None:
            return steps
        return steps & torch.isin(torch.arange(cohort.steps), torch.tensor(self.starts))

    def due(self, cohort: Cohort, stage: int) -> Tensor:
        """The rows at risk at whose step `stage` can fall."""
        due = cohort.at_risk & shifted(self.origin_steps(cohort), -stage)[cohort.step]
        return due if self.eligible is None else due & cohort.ahead(self.eligible(cohort), -stage)

    def origins(self, cohort: Cohort) -> Tensor:
        """The rows from which it can start."""
        return self.due(cohort, 0)

    def assigned(self, cohort: Cohort, stage: int) -> Tensor:
        """The level that `stage` would assign if it fell at each row."""
        choice = self.stages[stage]
        return torch.full_like(cohort.treatments, choice) if isinstance(choice, int) else choice(cohort)

    def takes(self, cohort: Cohort, stage: int) -> Tensor:
        """The rows that have the treatment of `stage`, or one that it could give."""
        step = self.open_step(stage)
        fits = (
            cohort.treatments == self.assigned(cohort, stage) if step is None else step.reach(cohort).possible
        )
        return cohort.at_risk & fits & (cohort.treatments != UNKNOWN)

    def complies(self, cohort: Cohort, stage: int) -> Tensor:
        """The rows that have the treatment of `stage`, and after which the patient is seen."""
        seen = cohort.observed if stage == self.tau - 1 else cohort.accounted
        return self.takes(cohort, stage) & cohort.ahead(seen, 1)

    def faces(self, cohort: Cohort, stage: int) -> Tensor:
        """The rows at which `stage` can fall, having complied with the stage before it."""
        rows = self.due(cohort, stage)
        return rows if stage == 0 else rows & cohort.ahead(self.complies(cohort, stage - 1), -1)

    def stage_rows(self, cohort: Cohort, stage: int) -> Tensor:
        """The rows that train a continuation stage, whatever treatments came before."""
        return self.complies(cohort, stage) & self.due(cohort, stage)

    def followed(self, cohort: Cohort) -> Tensor:
        """Whether the window from each row follows the plan through each stage, (rows, tau).

        A patient who follows it until their event or discharge has followed all of it.
        """
        complied = [cohort.ahead(self.complies(cohort, stage), stage) for stage in range(self.tau)]
        if cohort.shape.ends:
            complied = [rows | cohort.ended_within(stage) for stage, rows in enumerate(complied)]
        return torch.stack(
            list(accumulate(complied, torch.logical_and, initial=self.origins(cohort)))[1:], -1
        )

    def completed(self, cohort: Cohort) -> Tensor:
        """The origins from which it is followed to its outcome."""
        return self.followed(cohort)[:, -1]

    def outlasted(self, cohort: Cohort) -> Tensor:
        """Those from which every one of its stages is taken, since no ending comes before the last."""
        return self.completed(cohort) & ~cohort.ended_within(self.tau - 1)

    def require_support(self, cohort: Cohort) -> None:
        """Refuses a plan that has no origin, or a stage that nobody takes."""
        if not cohort.origins(self.tau).any():
            raise InputError(
                f"Plan '{self.name}' has {self.tau} steps, which leaves no origin in trajectories "
                f"of {cohort.steps} steps. Try a shorter plan."
            )
        takers = [cohort.patients_in(self.stage_rows(cohort, stage)) for stage in range(self.tau)]
        if 0 in takers:
            raise InputError(
                f"Nobody takes step {takers.index(0) + 1} of plan '{self.name}' and stays observed "
                f"({', '.join(map(str, takers))} patients by step). Try a plan that the data contain."
            )
