"""The recurrent cell that rolls a history's context forward through a plan's steps."""

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from orthogen.nn.layers import Gate, SmallLinear, Waves, ZeroLinear

KEPT = 0.7  # of the state, from one step to the next
FIRST_GATE = 0.6


class Rollout(nn.Module):
    """Carries a state and the predicted location. It sees the location again at the next step.

    So what it learns of one step, from observed outcomes, serves every later step too.

    Args:
        width: Of the state.
        steps: The width of a step's description, whose first columns are its mix of levels.
        levels: Of the treatment.
        located: The width of the location.
        frequencies: Sine and cosine pairs of each part of the location.
    """

    def __init__(self, width: int, steps: int, levels: int, located: int, frequencies: int) -> None:
        super().__init__()
        self.levels = levels
        self.located = located
        self.waves = Waves([frequencies] * located)
        seen = located + self.waves.width
        self.gate = Gate(torch.full((seen,), FIRST_GATE))
        self.from_step = SmallLinear(steps, 2 * width)
        self.from_step.weight.data[width:] = 0
        self.from_step.bias.data[width:] = 1
        self.inner = nn.Linear(width + seen, width, bias=False)
        self.outer = nn.Linear(width, width)
        self.move = ZeroLinear(width + seen, levels * located)

    def forward(self, state: Tensor, location: Tensor, step: Tensor) -> tuple[Tensor, Tensor]:
        """The next state, and how far the location moves, (R, located), in units of the outcome's noise."""
        location = location.detach()
        seen = torch.cat([location, self.waves(location)], -1)
        shift, gain = self.from_step(step).chunk(2, -1)
        hidden = silu(self._joined(self.inner.weight, shift, state, seen)) * gain
        moves = self._joined(self.move.weight, self.move.bias, hidden, seen)
        moves = moves.view(len(state), self.levels, self.located) * step[:, : self.levels, None]
        return self.outer(hidden).add_(state, alpha=KEPT), moves.sum(1)

    def _joined(self, weight: Tensor, offset: Tensor, state: Tensor, seen: Tensor) -> Tensor:
        """One layer on both inputs. Gating its weights spares the gradient of what is seen."""
        of_state, of_seen = weight.split([state.shape[1], seen.shape[1]], 1)
        return torch.addmm(offset, state, of_state.T).addmm_(seen, self.gate(of_seen).T)
