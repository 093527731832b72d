"""Treatment plans, and who follows them."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from orthogen.data.cohort import UNKNOWN, Trajectories, ahead
from orthogen.errors import InputError


class Policy(Protocol):
    """A step that depends on the history."""

    def __call__(self, data: Trajectories) -> Tensor:
        """The level assigned at every step, from that step's history alone, (N, T), int64.

        It is UNKNOWN where the history does not decide it.
        """
        ...


@dataclass(frozen=True)
class Plan:
    """A named sequence of steps, each a treatment level or a policy.

    Attributes:
        starts: The steps of the study at which it can start; None for all that lead to an outcome.
    """

    name: str
    steps: tuple[int | Policy, ...]
    starts: tuple[int, ...] | None = None

    @property
    def tau(self) -> int:
        return len(self.steps)

    def origin_steps(self, data: Trajectories) -> Tensor:
        """(T,)."""
        steps = data.origin_steps(self.tau)
        if self.starts is None:
            return steps
        return steps & torch.isin(torch.arange(data.steps), torch.tensor(self.starts))

    def origins(self, data: Trajectories) -> Tensor:
        """The patients and steps from which it can start, (N, T)."""
        return data.valid & self.origin_steps(data)

    def assigned(self, data: Trajectories, stage: int) -> Tensor:
        """The level that step `stage` would assign if it fell at time t, (N, T)."""
        step = self.steps[stage]
        return torch.full_like(data.treatments, step) if isinstance(step, int) else step(data)

    def complies(self, data: Trajectories, stage: int) -> Tensor:
        """Whether the treatment at time t is that of step `stage`, and what follows is seen, (N, T)."""
        seen = data.observed if stage == self.tau - 1 else data.valid
        given = (data.treatments == self.assigned(data, stage)) & (data.treatments != UNKNOWN)
        return data.valid & given & ahead(seen, 1)

    def faces(self, data: Trajectories, stage: int) -> Tensor:
        """The rows at which step `stage` can fall, having taken the step before it, (N, T)."""
        rows = data.valid & ahead(self.origin_steps(data)[None], -stage)
        return rows if stage == 0 else rows & ahead(self.complies(data, stage - 1), -1)

    def stage_rows(self, data: Trajectories, stage: int) -> Tensor:
        """The rows that train a continuation stage, whatever treatments came before, (N, T)."""
        return self.complies(data, stage) & ahead(self.origin_steps(data)[None], -stage)

    def followed(self, data: Trajectories) -> Tensor:
        """Whether the window from origin t follows the plan through each step, (N, T, tau)."""
        steps = torch.stack([ahead(self.complies(data, d), d) for d in range(self.tau)], -1)
        return steps.cumprod(-1).bool() & self.origins(data)[..., None]

    def require_support(self, data: Trajectories) -> None:
        """Refuse a plan that has no origin, or a step that nobody takes."""
        if not data.origins(self.tau).any():
            raise InputError(
                f"Plan '{self.name}' has {self.tau} steps, which leaves no origin in trajectories "
                f"of {data.steps} steps. Try a shorter plan."
            )
        takers = [int(self.stage_rows(data, d).any(1).sum()) for d in range(self.tau)]
        if 0 in takers:
            raise InputError(
                f"Nobody takes step {takers.index(0) + 1} of plan '{self.name}' and stays observed "
                f"({', '.join(map(str, takers))} patients by step). Try a plan that the data contain."
            )
