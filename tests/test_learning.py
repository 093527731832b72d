"""The fit routine against a linear-Gaussian process with treatment-confounder feedback."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from helpers import make_problem, quick_settings, random_grids, shaken
from scipy.special import expit

from orthogen.benchmarks.base import complete_trajectories
from orthogen.data.cohort import Cohort, status_of
from orthogen.errors import InputError, TrainingError
from orthogen.learning.drawing import draw, views
from orthogen.learning.nuisances import Nuisances
from orthogen.learning.score import ScoreModule
from orthogen.learning.settings import Corruption, MethodSettings, Part, Settings
from orthogen.learning.target import target_objective
from orthogen.learning.weights import LEARNERS
from orthogen.learning.windows import Windows
from orthogen.nn.diffusion import DiffusionSettings
from orthogen.nn.flow import FlowSettings
from orthogen.nn.gru import GruSettings
from orthogen.plans.plan import Plan
from orthogen.training.batches import TrainingBatches
from orthogen.training.module import NetworkModule
from orthogen.training.settings import TrainerSettings

PLAN, ORIGIN = Plan("switch", (1, 0)), 1
BACKBONES = {"nf": FlowSettings(), "dm": DiffusionSettings()}
TRUE_SD = np.sqrt(0.8**2 * 0.8**2 + 0.3**2 * 0.3**2 + 0.3**2)


def linear_gaussian(patients, seed, steps=5):
    rng = np.random.default_rng(seed)
    x, y = rng.standard_normal((2, patients, steps))
    a = np.zeros((patients, steps - 1))
    for t in range(steps - 1):
        a[:, t] = rng.random(patients) < expit(1.2 * x[:, t].clip(-1.5, 1.5))
        x[:, t + 1] = 0.5 * x[:, t] - 0.6 * (a[:, t] - 0.5) + 0.8 * rng.standard_normal(patients)
        y[:, t + 1] = 0.3 * y[:, t] + 0.8 * x[:, t] - 0.5 * a[:, t] + 0.3 * rng.standard_normal(patients)
    return complete_trajectories(x[..., None], y[..., None], a)


def errors(predictor):
    """The mean absolute errors of the mean and of the SD, in true SDs."""
    test = linear_gaussian(200, 102)
    rows = test.at(ORIGIN)
    y, x = test.features()[rows].T
    true_mean = 0.3 * (0.3 * y + 0.8 * x - 0.5) + 0.8 * (0.5 * x - 0.3)
    samples = predictor.sample(test, rows, 1500, torch.Generator().manual_seed(0))[..., 0]
    mean_error = (samples.mean(1) - true_mean).abs().mean() / TRUE_SD
    return float(mean_error), float((samples.std(1) / TRUE_SD - 1).abs().mean())


def nuisances_of(backbone, trainer=None, encoder=None, shared=True, **options):
    settings = Settings(trainer=TrainerSettings(epochs=6, min_steps=120, **trainer or {}))
    settings.method.shared = shared
    options["plans"] = (PLAN,)
    settings.encoder = encoder or settings.encoder
    data = linear_gaussian(5000, 100), linear_gaussian(1500, 101)
    return Nuisances(make_problem(*data, BACKBONES[backbone], settings, seed=100, **options))


def fitted(nuisances, learner):
    return LEARNERS[learner].predictor(nuisances, PLAN)


sound = cache(nuisances_of)


@pytest.mark.parametrize(("backbone", "shared"), [("nf", True), ("dm", True), ("nf", False)])
@pytest.mark.parametrize("learner", ["pi", "ra", "iptw", "orthogen"])
def test_each_learner_recovers_the_true_mean_and_spread(backbone, shared, learner):
    mean_error, sd_error = errors(fitted(sound(backbone, shared=shared), learner))
    assert mean_error < 0.1 and sd_error < 0.06


@pytest.mark.parametrize("backbone", BACKBONES)
def test_naive_does_not(backbone):
    assert errors(fitted(sound(backbone, shared=True), "naive"))[0] > 0.25


@pytest.mark.parametrize("shared", [True, False])
def test_orthogen_repairs_a_wrong_continuation_and_ra_does_not(shared):
    nuisances = nuisances_of("nf", shared=shared, corruption=Corruption(label_shift=0.4))
    assert errors(fitted(nuisances, "ra"))[0] > 0.5
    assert errors(fitted(nuisances, "orthogen"))[0] < 0.2


@pytest.mark.gpu
@pytest.mark.parametrize("backbone", BACKBONES)
def test_a_gpu_fit_recovers_the_truth(backbone):
    predictor = fitted(nuisances_of(backbone, device="cuda:0"), "orthogen")
    assert next(predictor.network.parameters()).is_cuda
    assert errors(predictor)[0] < 0.1


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["16-mixed", "bf16-mixed"])
@pytest.mark.parametrize("optimizer", ["soap", "adamw"])
def test_a_gpu_fit_with_the_gru_in_mixed_precision_recovers_the_truth(precision, optimizer):
    trainer = {"precision": precision, "optimizer": optimizer}
    assert errors(fitted(nuisances_of("nf", trainer, GruSettings(), device="cuda:0"), "orthogen"))[0] < 0.1


def test_the_gru_recovers_the_truth_from_batches_of_single_rows():
    mean_error, sd_error = errors(fitted(nuisances_of("nf", {"single_rows": True}, GruSettings()), "pi"))
    assert mean_error < 0.1 and sd_error < 0.06


def small_problem(**options):
    return make_problem(linear_gaussian(200, 0), linear_gaussian(100, 1), **options)


def draws_of(problem, learner, nuisances=None):
    predictor = fitted(nuisances or Nuisances(problem), learner)
    return predictor.sample(
        problem.validation, problem.validation.at(ORIGIN), 3, torch.Generator().manual_seed(0)
    )


@pytest.mark.parametrize("backbone", BACKBONES.values())
def test_a_learner_draws_the_same_alone_as_among_all_and_the_seed_matters(backbone):
    problem = small_problem(backbone=backbone)
    shared = Nuisances(problem)
    for learner in reversed(LEARNERS):
        assert torch.equal(draws_of(problem, learner, shared), draws_of(problem, learner))
    assert not torch.equal(draws_of(problem, "pi", shared), draws_of(replace(problem, seed=1), "pi"))


@pytest.mark.parametrize("learner", ["iptw", "naive"])
def test_follower_learners_never_touch_a_continuation_model(learner):
    nuisances = Nuisances(small_problem())
    fitted(nuisances, learner)
    assert not nuisances.continuations and not nuisances.shared


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize("folds", [1, 2, 3])
def test_no_patient_meets_a_nuisance_that_was_trained_on_them(folds, shared, monkeypatch):
    """Each patient is known by their first covariate, in what the networks really read."""
    trained_on = {}
    served = {}
    training_step = NetworkModule.training_step

    def patients(batch):
        return {float(first) for group in batch.groups for first in group.tokens[:, 0, 1]}

    def noted_step(module, batch, index):
        weights = module.network.encoder.embed.weight
        seen.setdefault(weights, set()).update(patients(batch.histories))
        return training_step(module, batch, index)

    seen = {}
    monkeypatch.setattr(NetworkModule, "training_step", noted_step)
    problem = small_problem(settings=quick_settings(folds=folds, shared=shared))
    nuisances = Nuisances(problem)
    networks = [nuisances.propensity(fold) for fold in range(folds)]
    networks += [law for laws in nuisances.continuation(PLAN) for law in dict.fromkeys(reversed(laws))]
    for network, training in zip(networks, seen.values(), strict=True):
        trained_on[network] = training
        served[network] = set()
        network.register_forward_pre_hook(lambda net, inputs: served[net].update(patients(inputs[0])))
    fitted(nuisances, "orthogen")
    everyone = set(problem.train.covariates[problem.train.at(0), 0].tolist())
    for network in networks:
        assert len(trained_on[network]) > 70 and len(served[network] & everyone) > 30
        assert not trained_on[network] & served[network]


def objective_of(learner, problem, plan=PLAN):
    nuisances = Nuisances(problem)
    windows = Windows(nuisances, plan, *nuisances.held_out())
    return target_objective(windows, LEARNERS[learner].risk, validating=False), windows


def test_the_sparse_objective_equals_eq_71_written_out():
    method = MethodSettings(shared=False, draws=4, pool=4, score_floor=None)
    problem = small_problem(settings=replace(quick_settings(), method=method))
    nuisances = Nuisances(problem)
    windows = Windows(nuisances, PLAN, problem.train.select(slice(25)), problem.fold_of[:25])
    law = shaken(problem.blueprint.law(Part()), 0.05)
    for laws in nuisances.continuation(PLAN):  # point masses, so that no draw is random
        for stage in laws:
            stage.family.factor.zero_()
    objective = target_objective(windows, LEARNERS["orthogen"].risk, validating=False)
    module = ScoreModule(law, objective, objective, problem.settings.trainer)  # sets the law's input scales
    expected = 0.0
    for i in range(25):
        one = windows.select(slice(i, i + 1))
        cohort = one.cohort

        def view(network, t, cohort=cohort):
            return views(network, cohort, cohort.at(t))

        for t in range(3):
            ratio = 1.0
            for d, level in enumerate(PLAN.stages):
                chance = max(one.chances.treatment[t + d, level], 0.03)
                following = min(ratio * (cohort.treatments[t + d] == level) / chance, 20)
                stage = nuisances.continuation(PLAN)[int(one.fold_of)][d]
                y = stage.family.sample(view(stage, t + d), torch.zeros(1, 1, 1), torch.Generator())
                expected -= (ratio - following) * law.family.score(view(law, t), y).item()
                ratio = following
            expected -= ratio * law.family.score(view(law, t), cohort.labels[None, t + 2, None]).item()
    batch = objective.batch(np.arange(len(objective.rows)), 0)
    assert module.loss(law(batch.histories), batch).item() == pytest.approx(float(expected), rel=1e-5)


def test_as_in_the_paper_iptw_divides_by_n_and_takes_a_step_for_every_batch_of_rows():
    rare = Plan("rare", (1, 0, 1, 0))
    trainer = TrainerSettings(epochs=1, min_steps=0, batch_size=4)
    found = []
    for tuned in (True, False):
        method = MethodSettings(shared=False, self_normalise=tuned, skip_unweighted=tuned)
        problem = small_problem(settings=Settings(trainer=trainer, method=method))
        objective, windows = objective_of("iptw", problem, rare)
        batches = list(TrainingBatches(objective, trainer, lambda: 0))
        assert sum(batch.weight.sum() for batch in batches if batch) == pytest.approx(objective.weight.sum())
        found.append((objective.total, len(batches)))
    followers = int(rare.completed(problem.train).sum())
    assert found[0] == (pytest.approx(float(windows.ratios[:, -1].sum())), followers) and followers < 25
    assert found[1] == (200, 50)
    LEARNERS["iptw"].predictor(windows.nuisances, rare)


@pytest.mark.parametrize("single_rows", [False, True])
def test_an_epoch_deals_every_row_once(single_rows):
    trainer = TrainerSettings(epochs=1, min_steps=0, batch_size=30, single_rows=single_rows)
    objective, windows = objective_of("ra", small_problem())
    batches = [batch.histories for batch in TrainingBatches(objective, trainer, lambda: 0)]
    dealt = torch.cat([batch.summary[:, 0] for batch in batches])
    assert sorted(dealt.tolist()) == sorted(windows.summary[windows.origins, 0].tolist())
    patients = np.mean([len(batch.groups[0].tokens) for batch in batches])
    assert patients > 25 if single_rows else patients == 10


@pytest.mark.parametrize("redraw", [False, True])
def test_redrawn_pseudo_outcomes_are_new_each_epoch_and_independent(redraw):
    method = MethodSettings(shared=False, draws=32, pool=32, redraw=redraw)
    objective, windows = objective_of(
        "orthogen", small_problem(settings=replace(quick_settings(), method=method))
    )
    terms = windows.terms(LEARNERS["orthogen"].weigh(windows))
    before = objective.pool[..., 0].clone()
    objective.refresh()
    assert torch.equal(before, objective.pool[..., 0]) != redraw
    noise = before - before.mean(1, keepdim=True)
    second = (terms.column == 1).nonzero()[:, 0]

    def correlation(a, b):
        return float(torch.corrcoef(torch.stack([a.flatten(), b.flatten()]))[0, 1])

    in_pairs = correlation(noise[second, 0::2], noise[second, 1::2])
    across_stages = correlation(noise[second], noise[second - 1])
    assert [in_pairs, across_stages] == pytest.approx([0, 0] if redraw else [-1, 1], abs=0.15)


def test_a_negative_weight_cannot_drive_the_objective_to_infinity():
    problem = small_problem()
    law = problem.blueprint.stage_law(Part()).eval()
    floor = torch.tensor([[-10.0], [-torch.inf]])
    view = views(law, problem.train, problem.train.at_risk)[:2]
    bounded, free = law.family.score(view, torch.full((2, 1, 1), 1e3), floor)[:, 0].tolist()
    assert bounded == -10 and free < -1e5


def test_weights_for_dropout_and_missing_labels_average_to_one():
    data = linear_gaussian(6000, 3)
    generator = torch.Generator().manual_seed(0)
    chance = (1.5 - 0.7 * data.ahead(data.covariates, -1)[:, 0]).sigmoid()
    stays = (torch.rand(data.rows, generator=generator) < chance) | (data.step == 0)
    at_risk = stays.view(6000, -1).cumprod(1).bool().flatten()
    observed = at_risk & (torch.rand(data.rows, generator=generator) < 0.7)
    data = replace(data, status=status_of(at_risk), observed=observed)
    nuisances = Nuisances(make_problem(data.select(slice(5000)), data.select(slice(5000, None))))
    windows = Windows(nuisances, PLAN, *nuisances.held_out())
    assert windows.uncapped_ratios[windows.origins].mean(0).tolist() == pytest.approx([1, 1], abs=0.07)


def test_an_origin_does_not_depend_on_later_rows_and_a_stage_ignores_earlier_treatments():
    grids = random_grids(patients=1, steps=5) | {"treatments": torch.tensor([[0, 0, 1, 0, -1]])}
    whole = Cohort.from_grids(**grids)
    left = Cohort.from_grids(**grids | {"valid": torch.tensor([[True, True, False, False, False]])})
    assert left.origins(2).tolist() == [True, True, False, False, False]
    assert PLAN.stage_rows(whole, 1).tolist() == [False, True, False, True, False]
    assert PLAN.completed(whole).tolist() == [False, False, True, False, False]


@pytest.mark.parametrize(
    ("steps", "message"), [((1,) * 5, "leaves no origin"), ((1, 2), "Nobody takes step 2")]
)
def test_an_impossible_plan_is_refused(steps, message):
    with pytest.raises(InputError, match=message):
        LEARNERS["orthogen"].predictor(Nuisances(small_problem()), Plan("bad", steps))


def test_a_non_finite_sample_is_refused():
    with pytest.raises(TrainingError, match="not finite"):
        draw(
            lambda encoded, noise, generator: noise / 0,
            torch.zeros(2, 1),
            torch.zeros(2, 3, 1),
            torch.Generator(),
        )
