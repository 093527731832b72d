"""The one fit routine, for benchmarks and users' data alike."""

import torch
from torch import Tensor

from orthogen.data.cohort import ahead
from orthogen.errors import InputError
from orthogen.learning.generators import TargetModule, WeightedScore, draw
from orthogen.learning.nuisances import Nuisances, paired_noise
from orthogen.learning.predictor import Predictor
from orthogen.learning.problem import Cohort, Problem
from orthogen.learning.weights import Learner, RegressionAdjusted
from orthogen.nn.laws import Law
from orthogen.plans.plan import Plan


def fit(problem: Problem, plan: Plan, learner: Learner, nuisances: Nuisances | None = None) -> Predictor:
    """Fits one learner. Pass the same `nuisances` to share them between learners and plans."""
    plan.require_support(problem.train.data)
    nuisances = nuisances or Nuisances(problem)
    if learner.plug_in:
        return Predictor(tuple(nuisances.stage(plan, 0, fold) for fold in range(nuisances.sets)))
    return Predictor((fit_target(nuisances, plan, learner),))


def fit_target(nuisances: Nuisances, plan: Plan, learner: Learner) -> Law:
    problem, title = nuisances.problem, f"{plan.name}/{learner.name}"

    def module() -> TargetModule:
        start = starting_law(nuisances, plan, learner)
        objective = target_objective(nuisances, plan, learner, *nuisances.held_out())
        cohort = problem.validation
        validation = target_objective(nuisances, plan, learner, cohort, nuisances.spread(cohort))
        return TargetModule(title, problem, objective, validation, start, learner.uses_continuation)

    return nuisances.fitted(title, problem.new_law, module, ("target", learner.name))


def starting_law(nuisances: Nuisances, plan: Plan, learner: Learner) -> Law | None:
    """RA starts from stage 0 and merges the folds' stages into one law. Others start from RA."""
    if not (learner.uses_continuation and nuisances.problem.settings.method.warm_start):
        return None
    if learner.name == RegressionAdjusted.name:
        return nuisances.stage(plan, 0, 0)
    return fit_target(nuisances, plan, RegressionAdjusted())


def target_objective(
    nuisances: Nuisances, plan: Plan, learner: Learner, cohort: Cohort, folds: Tensor
) -> WeightedScore:
    """The learner's risk on patients whom the nuisances of their fold have not seen."""
    problem, data = nuisances.problem, cohort.data
    method, origins = problem.settings.method, plan.origins(data)
    followed = plan.followed(data)
    ratios = followed.float()
    if learner.uses_propensity:
        ratios = nuisances.ratios(plan, cohort, folds, method.propensity_floor, method.ratio_cap)
    weights = learner.weights(ratios) * origins[..., None]
    active = weights != 0
    if (active[..., 1:] & ~followed).any():
        raise InputError(f"Learner '{learner.name}' weights a step after the plan was left.")

    def outcomes(draws: int) -> Tensor:
        labels = ahead(data.labels, plan.tau)[active[..., -1]][:, None]
        stages = [d for d in range(plan.tau) if active[..., d].any()]
        if not stages:
            return labels
        generator, term = torch.default_generator, active.nonzero()[:, 2]
        pool = torch.empty(len(term), draws, data.outcomes)
        pool[term == plan.tau] = labels
        # A row's stages share their noise, so that it cancels in the differences between them.
        noise = paired_noise(int(origins.sum()), draws, data.outcomes, generator)
        for stage in stages:
            rows, places = active[..., stage], (term == stage).nonzero()[:, 0]
            stage_noise = noise[rows[origins]]
            for law, mine, encoded in nuisances.continuations(plan, stage, cohort, folds, rows):
                pool[places[mine]] = draw(law.pseudo_outcomes, encoded, stage_noise[mine], generator)
        return pool

    return WeightedScore(problem, cohort, origins, weights, outcomes)
