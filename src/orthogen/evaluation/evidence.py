"""All the aggregates that say whether a fit can be believed. None of them holds a patient's row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from orthogen.data.design import CHECK, TRAIN, Design
from orthogen.data.outcomes import Outcome
from orthogen.data.plans import Plan
from orthogen.evaluation.audit import Audit
from orthogen.evaluation.calibration import (
    BASELINE,
    Calibration,
    Sampler,
    Score,
    calibration,
    doubly_robust_crps,
    linear_sampler,
)
from orthogen.evaluation.overlap import Table, balance_table, overlap_table
from orthogen.evaluation.population import Averages, Followers, disclosable, population_averages
from orthogen.evaluation.support import Support
from orthogen.evaluation.windows import Windows
from orthogen.learning.nuisances import Nuisances
from orthogen.learning.problem import Cohort
from orthogen.seeds import derive_seed


@dataclass(frozen=True)
class PlanEvidence:
    """`calibration` and `scores` have one entry per outcome. Scores are on the standardised scale."""

    overlap: Table
    balance: Table
    calibration: list[Calibration]
    scores: list[dict[str, Score]]


@dataclass(frozen=True)
class Evidence:
    """`averages` has one entry per outcome."""

    audit: Audit
    followers: Followers
    averages: list[Averages]
    plans: dict[str, PlanEvidence]


def study_windows(design: Design, nuisances: Nuisances) -> list[Windows]:
    """Every patient, each with a nuisance set that was not fitted to them."""
    cohort = Cohort.of(design.data)
    folds = nuisances.spread(cohort)
    folds[design.part == TRAIN] = nuisances.problem.fold_of
    return Windows.of(nuisances, list(design.plans.values()), cohort, folds)


def averages_at(windows: Sequence[Windows], outcome: int, cuts: Sequence[float]) -> Averages:
    seed = derive_seed(windows[0].nuisances.problem.seed, "population") >> 1
    return population_averages(windows, outcome, cuts, seed)


def stored_cuts(outcome: Outcome, named: Sequence[float]) -> list[float]:
    if outcome.kind == "binary":
        return []
    cuts = [outcome.cut(threshold, above) for threshold in (*outcome.grid, *named) for above in (False, True)]
    return np.unique(cuts).tolist()


def gather_evidence(
    design: Design,
    audit: Audit,
    nuisances: Nuisances,
    supports: Mapping[str, Support],
    samplers: Mapping[str, Mapping[str, Sampler]],
    thresholds: Sequence[Sequence[float]],
) -> Evidence:
    """`samplers` has, for each plan, the model's own learner first and then those to compare with it."""
    windows, encoding, problem = study_windows(design, nuisances), design.encoding, nuisances.problem
    followers = Followers.of(
        windows, [supports[w.plan.name].unsupported(w.cohort, w.origins) for w in windows]
    )
    averages = [
        disclosable(averages_at(windows, j, stored_cuts(outcome, thresholds[j])), followers)
        for j, outcome in enumerate(encoding.outcomes)
    ]
    plans, seed = {}, derive_seed(problem.seed, "calibration") >> 1
    for whole in windows:
        plan, unseen = whole.plan, whole.select(design.part == CHECK)
        models = dict(samplers[plan.name])
        checks = calibration(unseen, next(iter(models.values())), seed)
        if has_followers(nuisances, plan):
            models[BASELINE] = linear_sampler(plan, problem.train, problem.validation)
        scores = (
            [{} for _ in checks]
            if checks[0].verdict == "too few"
            else doubly_robust_crps(unseen, models, seed)
        )
        plans[plan.name] = PlanEvidence(
            overlap_table(whole), balance_table(whole, encoding.feature_names), checks, scores
        )
    return Evidence(audit, followers, averages, plans)


def has_followers(nuisances: Nuisances, plan: Plan) -> bool:
    """Whether the learners that use followers alone can be fitted and stopped."""
    problem = nuisances.problem
    return all(
        bool(plan.followed(cohort.data)[..., -1].any()) for cohort in (problem.train, problem.validation)
    )
