"""Whether patients like this one, at this time, ever follow the whole plan."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from orthogen.data.cohort import Trajectories, ahead
from orthogen.data.histories import Shape
from orthogen.data.scaling import Array
from orthogen.diagnostics.barriers import Barrier, behind
from orthogen.diagnostics.edges import Takers, upper_edge
from orthogen.learning.generators import WeightedScore, encode
from orthogen.learning.nuisances import Nuisances
from orthogen.learning.problem import Cohort
from orthogen.nn.encoder import EncoderSettings
from orthogen.nn.laws import BernoulliLaw
from orthogen.plans.plan import Plan
from orthogen.training.loop import NetworkModule, scaled

LEAST_FOLLOWERS = 10
LEAST_CHANCE = 0.005
LEAST_SHARE_OF_USUAL = 0.05  # a long plan is rare for everyone, which is no fault of one patient's
EXPECTED_AT_EDGE = 20.0  # high, since the model has been fitted to put takers last
MOST_UNSUPPORTED = 0.02
UNSEEN_EVENTS = 3.0  # the rule of three: none among n patients still allows a rate of 3 / n

SUPPORTED, FEW_FOLLOWERS, NOBODY_THEN, BARRED, UNLIKELY, BARRED_LATER = range(6)


def follow_network(shape: Shape, encoder: EncoderSettings) -> BernoulliLaw:
    return BernoulliLaw(replace(shape, outcomes=1, binary=True), encoder)


def fit_chance(
    nuisances: Nuisances, plan: Plan, name: str, examples: Callable[[Cohort], tuple[Tensor, Tensor]]
) -> BernoulliLaw:
    """The chance of an event in the plan's window, given H_t. `examples` has weights and events, (N, T)."""
    problem = nuisances.problem
    title = f"{plan.name}/{name}"

    def objective(cohort: Cohort) -> WeightedScore:
        weights, events = examples(cohort)
        labels = events[weights != 0].float()[:, None, None]
        return WeightedScore(problem, cohort, weights != 0, weights[..., None].float(), lambda draws: labels)

    def blank() -> BernoulliLaw:
        return follow_network(problem.shape, problem.settings.encoder).to(problem.runtime.device)

    def module() -> NetworkModule:
        law = blank()
        train = objective(problem.train)
        validation = objective(problem.validation)
        trainer = problem.settings.trainer
        built = NetworkModule(title, law, train, validation, scaled(trainer, 2 * trainer.propensity_effort))
        law.start(train.examples(), validation.examples())
        return built

    return nuisances.fitted(title, blank, module, (name,))


def fit_follow_chance(nuisances: Nuisances, plan: Plan) -> BernoulliLaw:
    """P(the whole plan is followed and its outcome seen | H_t). It looks ahead, as no propensity does."""

    def examples(cohort: Cohort) -> tuple[Tensor, Tensor]:
        return plan.origins(cohort.data), plan.followed(cohort.data)[..., -1]

    return fit_chance(nuisances, plan, "support", examples)


def chances(network: BernoulliLaw, cohort: Cohort, mask: Tensor) -> Array:
    return encode(network, cohort.histories, mask)[:, 0].sigmoid().cpu().double().numpy()


def least_chance(chance: Array, takes: Tensor, rows: Tensor) -> float:
    """The modelled `chance`, of the `rows`, below which one lacks support. `takes` and `rows` are (N, T).

    A model ranks patients better than it scales them. So where takers stop abruptly along its ranking, as
    at a barrier that several columns make together, that point counts.
    """
    takers = takes[rows].numpy()
    if not takers.any():
        return 0.0
    edge = upper_edge(-chance, Takers(takers, rows.nonzero()[:, 0].numpy()), EXPECTED_AT_EDGE)
    usual = min(LEAST_CHANCE, LEAST_SHARE_OF_USUAL * float(takers.mean()))
    return usual if edge is None else max(usual, -edge)


def previous_level(data: Trajectories) -> Tensor:
    """The previous treatment, with one more level for none or unknown, (N, T)."""
    return (ahead(data.treatments + 1, -1) - 1) % (data.levels + 1)


def count_followers(plan: Plan, data: Trajectories) -> Array:
    """Patients at each origin by previous treatment, and those who follow from it, (2, T, levels + 1)."""
    level = torch.nn.functional.one_hot(previous_level(data), data.levels + 1).bool()
    groups = torch.stack([plan.origins(data), plan.followed(data)[..., -1]])
    return (groups[..., None] & level).sum(1).double().numpy()


@dataclass(frozen=True)
class Support:
    """Judges patients for one plan.

    Attributes:
        network: From `fit_follow_chance`.
        counts: From `count_followers`.
        followers: Patients who follow the plan from any origin.
        least_chance: Of following, for a patient to be supported.
        barriers: Kinds of patient who never take one of its steps.
        barred_later: The chance of coming, under the plan, to a later step that nobody so placed takes.
            None where hardly anyone does.
    """

    network: BernoulliLaw
    counts: Array
    followers: int
    least_chance: float = LEAST_CHANCE
    barriers: list[Barrier] = field(default_factory=list)
    barred_later: BernoulliLaw | None = None

    def judge(self, cohort: Cohort, mask: Tensor) -> tuple[np.ndarray, Array]:
        """A verdict, and the chance of following, for the rows that `mask` picks."""
        chance = chances(self.network, cohort, mask)
        later = (
            np.zeros_like(chance) if self.barred_later is None else chances(self.barred_later, cohort, mask)
        )
        reasons = {
            FEW_FOLLOWERS: np.full(len(chance), self.followers < LEAST_FOLLOWERS),
            NOBODY_THEN: self._nobody_then(cohort.data, mask),
            BARRED: behind(self.barriers, 0, cohort.data)[mask].numpy(),
            UNLIKELY: chance < self.least_chance,
            BARRED_LATER: later > MOST_UNSUPPORTED,
        }
        return np.select(list(reasons.values()), list(reasons), SUPPORTED), chance

    def verdicts(self, cohort: Cohort, origins: Tensor) -> Tensor:
        """(N, T), and SUPPORTED outside the `origins`."""
        verdicts = torch.full(origins.shape, SUPPORTED)
        verdicts[origins] = torch.as_tensor(self.judge(cohort, origins)[0])
        return verdicts

    def _nobody_then(self, data: Trajectories, mask: Tensor) -> np.ndarray:
        """Whether nobody follows from this time after this previous treatment, and not just by chance."""
        last_origin = np.flatnonzero(self.counts[0].any(1))[-1]
        step = mask.nonzero()[:, 1].numpy().clip(max=last_origin)
        previous = previous_level(data)[mask].numpy()
        alike, following = self.counts[:, step, previous]
        ever_alike, ever_following = self.counts.sum(1)[:, previous]
        too_few_to_tell = (ever_following >= LEAST_FOLLOWERS) & (
            alike * ever_following < UNSEEN_EVENTS * ever_alike
        )
        # Where the like patients of that time cannot speak, all the patients of that time do.
        anyone = self.counts[1].sum(1)[step]
        return np.where((alike == 0) | too_few_to_tell, anyone, following) == 0
