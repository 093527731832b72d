"""The cross-fitted propensity and continuation models. Each is fitted when first needed."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import torch
from torch import Tensor, nn

from orthogen.data.cohort import ahead
from orthogen.learning.generators import ContinuationModule, WeightedScore, draw, encode
from orthogen.learning.problem import Cohort, Problem, State, seeded
from orthogen.learning.propensity import Chances, PropensityModule, PropensityNetwork
from orthogen.learning.weights import cumulative_ratios
from orthogen.nn.laws import Law
from orthogen.plans.plan import Plan
from orthogen.training.loop import NetworkModule, train
from orthogen.training.seeds import derive_seed

Network = TypeVar("Network", bound=nn.Module)
PROPENSITY = "propensity/fold"  # how the titles of its models begin


def paired_noise(rows: int, draws: int, outcomes: int, generator: torch.Generator) -> Tensor:
    """Normal noise in antithetic pairs, which cancels most Monte Carlo error in the mean."""
    half = torch.randn(rows, (draws + 1) // 2, 1, outcomes, generator=generator)
    return torch.cat([half, -half], 2).flatten(1, 2)[:, :draws]


class Nuisances:
    """One set of nuisance models per fold, shared by all learners; the propensity by all plans.

    Methods that take `folds`, (N,), answer for each patient with the set of that number.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem, self.sets = problem, problem.settings.method.folds
        self.networks: dict[str, nn.Module] = {}

    def spread(self, cohort: Cohort) -> Tensor:
        """Folds for patients that no set has seen."""
        return torch.arange(len(cohort)) % self.sets

    def held_out(self) -> tuple[Cohort, Tensor]:
        """The training patients that some set has not seen, and their folds."""
        problem, usable = self.problem, self.problem.fold_of < self.sets
        cohort = problem.train if usable.all() else problem.train.select(usable)
        return cohort, problem.fold_of[usable]

    def propensity(self, fold: int) -> PropensityNetwork:
        problem, title = self.problem, f"{PROPENSITY} {fold}"
        return self.fitted(
            title,
            lambda: PropensityNetwork(problem.shape, problem.settings.encoder),
            lambda: PropensityModule(title, problem, self._seen_by(fold)),
            ("propensity", fold),
        )

    def stage(self, plan: Plan, stage: int, fold: int) -> Law:
        """The continuation law xi_stage."""
        title = f"{plan.name}/stage {stage}/fold {fold}"

        def module() -> NetworkModule:
            successor = self.stage(plan, stage + 1, fold) if stage + 1 < plan.tau else None
            objective, validation = (
                self.stage_objective(plan, stage, cohort, successor)
                for cohort in (self._seen_by(fold), self.problem.validation)
            )
            return ContinuationModule(title, self.problem, objective, validation, successor)

        return self.fitted(title, self.problem.new_law, module, ("stage", stage, fold))

    def fitted(
        self,
        title: str,
        blank: Callable[[], Network],
        module: Callable[[], NetworkModule],
        stream: tuple[str | int, ...],
    ) -> Network:
        """The network called `title`: from memory, from the runtime's cache, or newly trained."""
        runtime = self.problem.runtime

        def fit() -> State:
            built = module()
            train(built, runtime)
            return {key: value.cpu() for key, value in built.network.state_dict().items()}

        if title not in self.networks:
            with seeded(derive_seed(self.problem.seed, *stream), runtime.device):
                state = runtime.remember(title, fit)
                network = blank()
            network.load_state_dict(state)
            self.networks[title] = network.to(runtime.device).eval()
        return self.networks[title]  # type: ignore[return-value]

    def stage_objective(self, plan: Plan, stage: int, cohort: Cohort, successor: Law | None) -> WeightedScore:
        """Lines 3-16 of Algorithm 1: the label, or draws from the successor one step on."""
        problem, data = self.problem, cohort.data
        rows = plan.stage_rows(data, stage)

        def outcomes(draws: int) -> Tensor:
            if successor is None:
                return ahead(data.labels, 1)[rows][:, None] + problem.corruption.label_shift
            generator = torch.default_generator
            noise = paired_noise(int(rows.sum()), draws, data.outcomes, generator)
            encoded = encode(successor, cohort.histories, ahead(rows, -1))
            return draw(successor.pseudo_outcomes, encoded, noise, generator)

        return WeightedScore(problem, cohort, rows, rows[..., None].float(), outcomes)

    def chances(self, cohort: Cohort, folds: Tensor) -> Chances:
        data = cohort.data
        tables = torch.ones(3, len(data), data.steps, data.levels)
        for fold, patients in self._by_fold(folds):
            tables[:, patients] = torch.stack(self.propensity(fold).chances(cohort.select(patients)))
        if self.problem.corruption.propensity is not None:
            tables[0] = self.problem.corruption.propensity
        return Chances(*tables)

    def ratios(self, plan: Plan, cohort: Cohort, folds: Tensor, floor: float, cap: float | None) -> Tensor:
        """R_0 .. R_{tau-1} for the window from each origin, (N, T, tau)."""
        chance = step_chances(plan, cohort, self.chances(cohort, folds), floor)
        return cumulative_ratios(plan.followed(cohort.data), chance, cap)

    def continuations(
        self, plan: Plan, stage: int, cohort: Cohort, folds: Tensor, origins: Tensor
    ) -> Iterator[tuple[Law, Tensor, Tensor]]:
        """Per fold: xi_stage, which of the `origins` it serves, and its view `stage` steps on."""
        fold_of_row = folds[origins.nonzero()[:, 0]]
        for fold, patients in self._by_fold(folds):
            law, mask = self.stage(plan, stage, fold), ahead(origins & patients[:, None], -stage)
            yield law, fold_of_row == fold, encode(law, cohort.histories, mask)

    def _by_fold(self, folds: Tensor) -> Iterator[tuple[int, Tensor]]:
        return ((fold, folds == fold) for fold in folds.unique().tolist())

    def _seen_by(self, fold: int) -> Cohort:
        return self.problem.train.select(self.problem.fold_of != fold)


def step_chances(plan: Plan, cohort: Cohort, chances: Chances, floor: float) -> Tensor:
    """The chance of taking each step of the window from t and staying observed, (N, T, tau)."""
    steps = []
    for stage in range(plan.tau):
        level = plan.assigned(cohort.data, stage).clamp(min=0)[..., None]  # nobody follows an undecided rule
        staying = chances.label if stage == plan.tau - 1 else chances.next_row
        taken, seen = (p.gather(2, level)[..., 0].clamp(min=floor) for p in (chances.treatment, staying))
        steps.append(ahead(taken * seen, stage))
    return torch.stack(steps, -1)
