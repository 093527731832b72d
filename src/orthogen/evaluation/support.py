"""Whether patients like this one, at this time, ever follow the whole plan."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from orthogen.data.plans import Plan
from orthogen.data.scaling import Array
from orthogen.data.trajectories import Trajectories, ahead
from orthogen.learning.generators import WeightedScore, encode
from orthogen.learning.nuisances import Nuisances
from orthogen.learning.problem import Cohort
from orthogen.learning.training import NetworkModule, scaled
from orthogen.nn.encoder import EncoderSettings
from orthogen.nn.histories import Shape
from orthogen.nn.laws import BernoulliLaw

LEAST_FOLLOWERS = 10
LEAST_CHANCE = 0.005
LEAST_SHARE_OF_USUAL = 0.05  # a long plan is rare for everyone, which is no fault of one patient's

SUPPORTED, FEW_FOLLOWERS, NOBODY_THEN, UNLIKELY = range(4)


def follow_network(shape: Shape, encoder: EncoderSettings) -> BernoulliLaw:
    return BernoulliLaw(replace(shape, outcomes=1, binary=True), encoder)


def fit_follow_chance(nuisances: Nuisances, plan: Plan) -> BernoulliLaw:
    """P(the whole plan is followed and its outcome seen | H_t). It looks ahead, as no propensity does."""
    problem, title = nuisances.problem, f"{plan.name}/support"

    def objective(cohort: Cohort) -> WeightedScore:
        origins, followed = cohort.data.origins(plan.tau), plan.followed(cohort.data)[..., -1]
        labels = followed[origins].float()[:, None, None]
        return WeightedScore(problem, cohort, origins, origins[..., None].float(), lambda draws: labels)

    def blank() -> BernoulliLaw:
        return follow_network(problem.shape, problem.settings.encoder).to(problem.runtime.device)

    def module() -> NetworkModule:
        law, parts, trainer = (
            blank(),
            [objective(problem.train), objective(problem.validation)],
            problem.settings.trainer,
        )
        built = NetworkModule(title, law, parts[0], parts[1], scaled(trainer, 2 * trainer.propensity_effort))
        law.start(parts[0].examples(), parts[1].examples())
        return built

    return nuisances.fitted(title, blank, module, ("support",))


def previous_level(data: Trajectories) -> Tensor:
    """The previous treatment, with one more level for none or unknown, (N, T)."""
    return (ahead(data.treatments + 1, -1) - 1) % (data.levels + 1)


def count_followers(plan: Plan, data: Trajectories) -> Array:
    """Patients at each origin by previous treatment, and those who follow from it, (2, T, levels + 1)."""
    level = torch.nn.functional.one_hot(previous_level(data), data.levels + 1).bool()
    groups = torch.stack([data.origins(plan.tau), plan.followed(data)[..., -1]])
    return (groups[..., None] & level).sum(1).double().numpy()


@dataclass(frozen=True)
class Support:
    """Attributes:
    counts: From `count_followers`.
    followers: Patients who follow the plan from any origin.
    """

    network: BernoulliLaw
    counts: Array
    followers: int

    @property
    def threshold(self) -> float:
        return min(LEAST_CHANCE, LEAST_SHARE_OF_USUAL * self.counts[1].sum() / self.counts[0].sum())

    def judge(self, cohort: Cohort, mask: Tensor) -> tuple[np.ndarray, Array]:
        """A verdict, and the chance of following, for the rows that `mask` picks."""
        chance = encode(self.network, cohort.histories, mask)[:, 0].sigmoid().cpu().double().numpy()
        last_origin = np.flatnonzero(self.counts[0].any(1))[-1]
        step = mask.nonzero()[:, 1].numpy().clip(max=last_origin)
        alike, following = self.counts[:, step, previous_level(cohort.data)[mask].numpy()]
        # With the previous treatment unknown, or never seen then, all patients at that time speak.
        following = np.where(alike > 0, following, self.counts[1].sum(1)[step])
        reasons = [
            np.full(len(step), self.followers < LEAST_FOLLOWERS),
            following == 0,
            chance < self.threshold,
        ]
        return np.select(reasons, [FEW_FOLLOWERS, NOBODY_THEN, UNLIKELY], SUPPORTED), chance

    def unsupported(self, cohort: Cohort, origins: Tensor) -> Tensor:
        lacking = torch.zeros_like(origins)
        lacking[origins] = torch.as_tensor(self.judge(cohort, origins)[0] != SUPPORTED)
        return lacking
