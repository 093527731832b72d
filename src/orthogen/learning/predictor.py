"""A fitted answer: one law, or an equal mixture of the folds' laws."""

from dataclasses import dataclass

import torch
from torch import Tensor

from orthogen.data.histories import Histories
from orthogen.learning.generators import draw, encode, row_blocks
from orthogen.nn.laws import Law


def at_step(histories: Histories, origin: Tensor | int) -> Tensor:
    """A mask of one origin per patient, (N, T)."""
    steps = torch.arange(histories.valid.shape[1])
    return (steps == torch.as_tensor(origin).view(-1, 1)).expand_as(histories.valid)


@dataclass(frozen=True)
class Predictor:
    """Methods answer for the rows that `mask`, (N, T), picks, in row-major order."""

    laws: tuple[Law, ...]

    def sample(self, histories: Histories, mask: Tensor, draws: int, generator: torch.Generator) -> Tensor:
        """Independent draws, (rows, draws, D)."""
        noise = torch.randn(int(mask.sum()), draws, self.laws[0].shape.outcomes, generator=generator)
        return self.transform(self.encode(histories, mask), noise, generator)

    def moments(self, histories: Histories, mask: Tensor, draws: int) -> tuple[Tensor, Tensor]:
        """Rough means and variances, (rows, D). Every row has the same noise, so they compare well."""
        generator = torch.Generator().manual_seed(0)
        encoded = self.encode(histories, mask)
        if self.laws[0].shape.binary:
            risk = encoded.sigmoid().mean(1).cpu()
            return risk, risk * (1 - risk)
        noise = torch.randn(1, draws, self.laws[0].shape.outcomes, generator=generator)
        samples = self.transform(encoded, noise.repeat(len(encoded), 1, 1), generator)
        return samples.mean(1), samples.var(1)

    def encode(self, histories: Histories, mask: Tensor) -> Tensor:
        """(rows, laws, width)."""
        return torch.stack([encode(law, histories, mask) for law in self.laws], 1)

    def transform(self, encoded: Tensor, noise: Tensor, generator: torch.Generator) -> Tensor:
        """Turns standard normal `noise`, (rows, draws, D), into draws."""
        # Dealing the draws out evenly would stratify the mixture and flatter its scores.
        source = torch.randint(len(self.laws), (noise.shape[1],), generator=generator)
        samples = torch.empty_like(noise)
        for index in source.unique().tolist():
            mine = source == index
            samples[:, mine] = draw(self.laws[index].sample, encoded[:, index], noise[:, mine], generator)
        return samples

    @torch.no_grad()
    def below(self, encoded: Tensor, thresholds: Tensor) -> Tensor | None:
        """The exact P(Y < c) for `thresholds`, (rows, k), or None where there is no closed form."""
        total = torch.zeros(thresholds.shape)
        for index, law in enumerate(self.laws):
            for block in row_blocks(*thresholds.shape):
                risk = law.below(encoded[block, index], thresholds[block, :, None].to(encoded.device))
                if risk is None:
                    return None
                total[block] += risk.cpu()
        return total / len(self.laws)
