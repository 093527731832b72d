"""The shared networks' parts, against plain versions and enumeration."""

from collections import Counter
from itertools import product

import numpy as np
import pytest
import torch
from helpers import make_problem, quick_settings, random_grids, shaken
from hypothesis import given
from hypothesis import strategies as st
from test_learning import linear_gaussian
from torch.utils._python_dispatch import TorchDispatchMode

from orthogen.data.cohort import UNKNOWN, Cohort
from orthogen.data.treatments import Treatment
from orthogen.diagnostics.atlas import course_key, level_followers
from orthogen.learning.catalogue import METHODS
from orthogen.learning.courses_taken import stabilised_weights
from orthogen.learning.drawing import views
from orthogen.learning.gnet.paths import Paths
from orthogen.learning.nuisances import Nuisances
from orthogen.learning.settings import Corruption, Part, Settings
from orthogen.learning.shared_target import DrawnScore
from orthogen.learning.target import TargetModule
from orthogen.learning.transitions import Transitions
from orthogen.learning.windows import Windows
from orthogen.nn.diffusion import DiffusionSettings
from orthogen.nn.families import Scaled
from orthogen.nn.flow import FlowSettings
from orthogen.plans.plan import Plan
from orthogen.plans.ratios import Chances
from orthogen.plans.repertoire import Repertoire
from orthogen.plans.vocabulary import Vocabulary
from orthogen.plans.written import resolve_step
from orthogen.training.module import NetworkModule
from orthogen.training.settings import TrainerSettings
from orthogen.training.soap import Soap


def ragged(seed, patients=60, steps=6, label_steps=None):
    """With dropout, gaps, blank treatments and blank outcomes."""
    grids = random_grids(patients, steps, seed)
    draws = torch.rand(3, patients, steps, generator=torch.Generator().manual_seed(seed))
    recorded = grids["label_steps"] if label_steps is None else torch.tensor(label_steps).bool()
    valid = draws[0] > 0.1
    observed = valid & (draws[1] > 0.2) & recorded
    treatments = grids["treatments"].masked_fill(draws[2] < 0.1, UNKNOWN)
    changes = {"valid": valid, "observed": observed, "treatments": treatments, "label_steps": recorded}
    return Cohort.from_grids(**grids | changes)


def true_moments(cohort, rows, levels):
    """Of `linear_gaussian`, by carrying the mean and covariance of (x, y) forward."""
    transition = torch.tensor([[0.5, 0.0], [0.8, 0.3]])
    mean = cohort.features()[rows].flip(1)
    covariance = torch.zeros(2, 2)
    for level in levels:
        mean = mean @ transition.T - torch.tensor([0.6 * (level - 0.5), 0.5 * level])
        covariance = transition @ covariance @ transition.T + torch.tensor([0.64, 0.09]).diag()
    return mean[:, 1], covariance[1, 1].sqrt()


def worst_errors(predictor):
    """Of the mean in true SDs, and of the SD, over all plans of up to three steps."""
    test = linear_gaussian(30, 102)
    rows = test.at(1)
    found = []
    for levels in (levels for tau in (1, 2, 3) for levels in product((0, 1), repeat=tau)):
        mean, sd = true_moments(test, rows, levels)
        generator = torch.Generator().manual_seed(0)
        draws = predictor.under(Plan("any", levels)).sample(test, rows, 2000, generator)[..., 0]
        found.append([(draws.mean(1) - mean).abs().mean() / sd, (draws.std(1).mean() / sd - 1).abs()])
    return torch.tensor(found).amax(0).tolist()


def test_the_start_alone_is_right_for_every_plan_on_500_patients():
    settings = Settings(trainer=TrainerSettings(epochs=1, min_steps=0, learning_rate=1e-7))
    problem = make_problem(linear_gaussian(500, 100), linear_gaussian(80, 101), None, settings, horizon=3)
    mean_error, sd_error = worst_errors(METHODS["ra"].predictor(Nuisances(problem), Plan("one", (1,))))
    assert mean_error < 0.15 and sd_error < 0.07


def test_gnet_recovers_every_plan():
    data = linear_gaussian(3000, 100), linear_gaussian(500, 101)
    nuisances = Nuisances(make_problem(*data, settings=quick_settings(3), horizon=3))
    mean_error, sd_error = worst_errors(METHODS["gnet"].predictor(nuisances, Plan("one", (1,))))
    assert mean_error < 0.1 and sd_error < 0.06
    assert not nuisances.propensities and not nuisances.shared


def test_orthogen_repairs_plans_that_were_never_named():
    data = linear_gaussian(5000, 100), linear_gaussian(1500, 101)
    options = {"corruption": Corruption(label_shift=0.4), "plans": (Plan("named", (1, 1, 1)),)}
    nuisances = Nuisances(make_problem(*data, settings=Settings(), **options))
    wrong, repaired = (
        worst_errors(METHODS[x].predictor(nuisances, Plan("one", (1,))))[0] for x in ("ra", "orthogen")
    )
    assert wrong > 1 and repaired < 0.4


def test_the_drawn_objective_equals_eq_71_written_out():
    settings = quick_settings(score_floor=None)
    problem = make_problem(ragged(0), ragged(1), settings=settings, horizon=3, plans=(Plan("named", (1, 0)),))
    nuisances = Nuisances(problem)
    for stage_law in nuisances.shared_continuation():  # point masses, so that no draw is random
        stage_law.family.factor.zero_()
    cohort = problem.train
    objective = DrawnScore(nuisances, cohort, problem.fold_of, METHODS["orthogen"].risk, validating=False)
    law = shaken(problem.blueprint.law(Part()), 0.02)
    chances = nuisances.chances(cohort, problem.fold_of)

    def view(network, row, levels):
        return views(network, cohort, torch.arange(cohort.rows) == row, Plan("", tuple(levels)))

    expected = 0.0
    asked = ((row, tau) for row, taus in zip(objective.rows, objective.horizons, strict=True) for tau in taus)
    for origin, tau in list(asked)[:150]:
        if cohort.step[origin] + tau >= cohort.steps:
            continue
        levels = objective.steps[origin, :tau].tolist()
        nuisance = nuisances.shared[problem.fold_of[cohort.patient[origin]]]
        ratio = 1.0
        for d, level in enumerate(levels):
            row, after = (cohort.layout.ahead(steps)[origin] for steps in (d, d + 1))
            seen, staying = (
                (cohort.observed, chances.label) if d == tau - 1 else (cohort.at_risk, chances.next_row)
            )
            follows = bool(cohort.treatments[row] == level and after >= 0 and seen[after])
            chance = max(chances.treatment[row, level], 0.03) * max(staying[row, level], 0.03)
            following = min(ratio * follows / chance, 20)
            y = view(nuisance, row, levels[d:])[:, None, :2]
            expected -= (ratio - following) * law.family.score(view(law, origin, levels), y).item()
            ratio = following
            if not follows:
                break
        expected -= (
            ratio * law.family.score(view(law, origin, levels), cohort.labels[None, after, None]).item()
        )
    module = TargetModule(law, objective, objective, settings.trainer, warm=True, averaged=False)
    batch = objective.batch(np.arange(75), 0)
    assert module.loss(law(batch.histories), batch).item() == pytest.approx(float(expected), rel=1e-3)


@given(st.integers(0, 1000), st.lists(st.booleans(), min_size=4, max_size=4))
def test_a_horizon_counts_only_where_its_outcome_is_recorded_and_the_patient_is_seen(seed, recorded):
    recorded = [False, *recorded, True]
    cohort = ragged(seed, 8, label_steps=recorded)
    data = Transitions(make_problem(cohort, cohort, horizon=3, settings=quick_settings(horizons=3)), cohort)
    batch = data.batch(np.arange(data.size), 0)
    weights = torch.cat([batch.label_weight[:, None], batch.later_weight], 1)
    horizons = batch.histories.courses.horizons
    found = {(data.rows[i], int(horizons[i, k])) for i, k in weights.nonzero().tolist()}
    expected = set()
    for row, after in enumerate(cohort.layout.ahead(1)):
        if cohort.at_risk[row] and cohort.treatments[row] != UNKNOWN and after >= 0:
            expected |= {(row, 1)} if cohort.observed[after] else set()
            later = [j for j in (2, 3) if [*recorded, False, False][cohort.step[row] + j]]
            expected |= {(row, j) for j in later if cohort.at_risk[after]}
    assert found == expected


def test_validation_weights_undo_the_confounding_of_later_treatments():
    cohort = linear_gaussian(40_000, 0)
    treated = (1.2 * cohort.covariates.clamp(-1.5, 1.5)).sigmoid()
    chances = Chances(torch.cat([1 - treated, treated], 1), *torch.ones(3, cohort.rows, 2))
    rows = Plan("", (1, 1)).completed(cohort)
    error = cohort.ahead(cohort.labels, 2)[rows, 0] - true_moments(cohort, rows, (1, 1))[0]
    weights = stabilised_weights(cohort, chances, 2, 0.0)[rows, 1]
    assert error.mean() > 0.15 and abs(weights @ error / weights.sum()) < 0.015


COLUMNS = {"t": None, "A": ["0", "1"], "x": None, "age": None}
VOCABULARY = Vocabulary([Treatment("A", ["0", "1"])], COLUMNS, {"t": 1.0, "age": 0.0})
TESTS = ["x > 0", "age > 0", "A == 1", "t < 2", "missing(x)", "missing(A)", "x + age > t"]
conditions = st.recursive(
    st.sampled_from(TESTS),
    lambda inner: st.one_of(
        st.builds("({} and {})".format, inner, inner), st.builds("({} or not {})".format, inner, inner)
    ),
    max_leaves=3,
)


@given(conditions, conditions, st.integers(0, 1000))
def test_a_rule_is_replaced_by_a_level_only_if_no_future_could_change_it(first, second, seed):
    rng = np.random.default_rng(seed)
    rule = resolve_step(f"1 if {first} else 0 if {second} else 1", VOCABULARY)
    cohort = Cohort.from_grids(**random_grids(40, 1))
    state = {"t": rng.integers(3, size=40) * 1.0, "A": rng.integers(2, size=40) * 1.0}
    state |= {"x": np.where(rng.random(40) < 0.2, np.nan, rng.normal(size=40)), "age": rng.normal(size=40)}
    cohort.state.update({name: torch.tensor(values) for name, values in state.items()})
    plan = Plan("rule", (rule,) * 3)
    steps = Repertoire(2, 3, (plan,)).courses(cohort, np.arange(40), plan).steps
    for _ in range(10):
        now = dict(cohort.state)
        decided = torch.ones(40, dtype=torch.bool)
        for step in steps.T:
            level = rule.on(now, 40)
            decided &= level != UNKNOWN
            assert (level == step)[decided & (step < 2)].all()
            x = torch.where(torch.tensor(rng.random(40) < 0.5), torch.tensor(rng.normal(size=40)), now["x"])
            now = {"t": now["t"] + 1, "A": level.double(), "x": x, "age": now["age"]}
    if "x" not in first + second:
        assert (steps < 2).all()


@given(st.integers(0, 1000))
def test_the_stored_counts_of_followers_are_those_of_each_plan_and_never_small(seed):
    cohort = ragged(seed)
    found = level_followers(cohort, 3)
    for levels in (levels for tau in (1, 2, 3) for levels in product((0, 1), repeat=tau)):
        follows = Plan("", levels).completed(cohort)
        counts = [cohort.patients_in(follows), int(follows.sum())]
        assert found.get(course_key(levels)) == (counts if counts[0] >= 10 else None)


@given(st.integers(1, 4), st.integers(0, 1000))
def test_a_spread_gives_its_covariance(outcomes, seed):
    generator = torch.Generator().manual_seed(seed)
    first, second = (
        x @ x.T + torch.eye(outcomes) for x in torch.randn(2, outcomes, outcomes, generator=generator)
    )
    family = Scaled(FlowSettings()(1, outcomes), 1, outcomes)
    family.start(first)
    view = torch.cat([torch.zeros(outcomes), family.spread_for(second), torch.zeros(1)])[None]
    factor = family.sample(view, torch.eye(outcomes)[None], generator)[0]
    torch.testing.assert_close(factor.T @ factor, second, atol=1e-3, rtol=1e-3)


@given(st.integers(0, 1000))
def test_gnet_summarises_a_path_as_a_real_history_is(seed):
    cohort = ragged(seed, 1, 9)
    histories = cohort.histories
    rows = torch.from_numpy(histories.chain)
    paths = Paths(histories.tokens[None, rows], cohort.step[None, rows], torch.zeros(1, 3), torch.zeros(1, 0))
    summary = paths.batch(torch.zeros(1).long(), cohort.shape).summary
    torch.testing.assert_close(summary, histories.summary[rows[-1:]])


class Reads(TorchDispatchMode):
    """Counts the operations that would make a host wait for its GPU."""

    WAITING = (
        "_local_scalar_dense",
        "nonzero",
        "masked_select",
        "_linalg_eigh",
        "_linalg_check_errors",
        "equal",
    )

    def __init__(self):
        super().__init__()
        self.seen = Counter()

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        name = function.overloadpacket.__name__
        indices = arguments[1] if name.startswith("index") and isinstance(arguments[1], list) else []
        masked = any(index is not None and index.dtype == torch.bool for index in indices)
        self.seen[name if name in self.WAITING or masked else "other"] += 1
        return function(*arguments, **options or {})


@pytest.mark.parametrize("backbone", [FlowSettings(), DiffusionSettings()], ids=["nf", "dm"])
def test_no_update_reads_a_value_on_the_host(backbone, monkeypatch):
    reads = Reads()
    step = Soap.step
    updated = set()

    def watched(optimiser, closure):
        with reads:
            return step(optimiser, closure)

    monkeypatch.setattr(Soap, "step", watched)
    monkeypatch.setattr(NetworkModule, "on_train_end", lambda module: updated.add(type(module).__name__))
    settings = Settings(trainer=TrainerSettings(epochs=2, min_steps=0, batch_size=64))
    nuisances = Nuisances(make_problem(ragged(0), ragged(1), backbone, settings, horizon=3))
    for name in ("orthogen", "iptw", "gnet"):
        METHODS[name].predictor(nuisances, Plan("one", (1,)))
    assert list(reads.seen) == ["other"] and len(updated) == 4


def test_windows_of_a_shared_fit_ask_each_stage_about_the_rest_of_the_plan():
    data = linear_gaussian(2000, 100), linear_gaussian(300, 101)
    nuisances = Nuisances(make_problem(*data, horizon=3))
    plan = Plan("late", (0, 0, 1))
    windows = Windows(nuisances, plan, *nuisances.held_out())
    terms = windows.doubly_robust_terms()
    means = windows.outcomes(terms, 64, torch.Generator().manual_seed(0)).mean(1)[:, 0]
    for stage in range(3):
        mine = terms.column == stage
        truth = true_moments(windows.cohort, terms.row[mine] + stage, plan.stages[stage:])[0]
        assert (means[mine] - truth).abs().mean() < 0.1  # 0.04-0.08 by seed, after one epoch


def test_a_patience_that_is_stated_for_the_target_holds_for_its_correction():
    settings = Settings()
    assert settings.trainer_of(settings.target).correction_patience == 1
    settings.target.trainer["patience"] = 7
    assert settings.trainer_of(settings.target).correction_patience == 7
