"""All the aggregates that say whether a fit can be believed. None of them holds a patient's row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from orthogen.data.scaling import Array
from orthogen.diagnostics.audit import Audit
from orthogen.diagnostics.calibration import (
    BASELINE,
    Calibration,
    Sampler,
    Score,
    calibration,
    doubly_robust_crps,
    linear_sampler,
)
from orthogen.diagnostics.overlap import Table, balance_table, overlap_table
from orthogen.diagnostics.support import Support
from orthogen.inference.survey import Survey, Tally
from orthogen.learning.nuisances import Nuisances
from orthogen.learning.windows import Windows
from orthogen.plans.plan import Plan
from orthogen.tables.design import CHECK, TRAIN, Design
from orthogen.tables.outcomes import Outcome
from orthogen.training.seeds import derive_seed


@dataclass(frozen=True)
class PlanEvidence:
    """The diagnostics of one plan.

    Attributes:
        calibration: One per outcome.
        scores: One per outcome, on the standardised scale.
        unsupported: For each kind of patient that lacks support, in words, how many do in each slot.
    """

    overlap: Table
    balance: Table
    calibration: list[Calibration]
    scores: list[dict[str, Score]]
    unsupported: dict[str, Array]


@dataclass(frozen=True)
class Evidence:
    """A fit's aggregates.

    Attributes:
        everyone: The averages of all plans, over all patients.
        supported: Those of one plan or a pair, over the patients who have support for them. There is
            none where that leaves nobody out.
    """

    audit: Audit
    everyone: Tally
    supported: list[Tally]
    plans: dict[str, PlanEvidence]


def study_windows(design: Design, nuisances: Nuisances) -> list[Windows]:
    """Every patient, each with a nuisance set that was not fitted to them."""
    cohort = design.cohort
    fold_of = nuisances.spread(cohort)
    fold_of[design.part == TRAIN] = nuisances.problem.fold_of
    chances = nuisances.chances(cohort, fold_of)
    return [Windows(nuisances, plan, cohort, fold_of, chances) for plan in design.plans.values()]


def stored_cuts(outcome: Outcome, named: Sequence[float]) -> list[float]:
    if outcome.kind == "binary":
        return []
    cuts = [outcome.cut(threshold, above) for threshold in (*outcome.grid, *named) for above in (False, True)]
    return np.unique(cuts).tolist()


def gather_evidence(
    design: Design,
    audit: Audit,
    windows: list[Windows],
    supports: Mapping[str, Support],
    samplers: Mapping[str, Mapping[str, Sampler]],
    thresholds: Sequence[Sequence[float]],
) -> Evidence:
    """`samplers` has, for each plan, the model's own learner first and then those to compare with it."""
    encoding = design.encoding
    nuisances = windows[0].nuisances
    problem = nuisances.problem
    survey = Survey(windows, encoding.outcomes, supports)
    cuts = [stored_cuts(outcome, named) for outcome, named in zip(encoding.outcomes, thresholds, strict=True)]
    everyone, *supported = survey.tallies(cuts)
    seed = derive_seed(problem.seed, "calibration") >> 1
    plans = {}
    for p, whole in enumerate(windows):
        plan = whole.plan
        unseen = whole.select(design.part == CHECK)
        models = dict(samplers[plan.name])
        checks = calibration(unseen, next(iter(models.values())), seed)
        if has_followers(nuisances, plan):
            models[BASELINE] = linear_sampler(plan, problem.train, problem.validation)
        scores: list[dict[str, Score]] = [{} for _ in checks]
        if checks[0].verdict != "too few":
            scores = doubly_robust_crps(unseen, models, seed, encoding.outcomes)
        kinds = survey.shortfalls[p].kinds(whole, supports[plan.name], encoding)
        plans[plan.name] = PlanEvidence(
            overlap=overlap_table(whole),
            balance=balance_table(whole, encoding.feature_names),
            calibration=checks,
            scores=scores,
            unsupported={text: survey.count(p, rows) for text, rows in kinds.items()},
        )
    return Evidence(audit, everyone, supported, plans)


def has_followers(nuisances: Nuisances, plan: Plan) -> bool:
    """Whether the learners that use followers alone can be fitted and stopped."""
    problem = nuisances.problem
    return all(plan.completed(cohort).any() for cohort in (problem.train, problem.validation))
