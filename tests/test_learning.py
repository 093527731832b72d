"""The fit routine against a linear-Gaussian process with treatment-confounder feedback."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from helpers import make_problem, quick_settings, random_trajectories, shaken
from scipy.special import expit

from orthogen.benchmarks.base import complete_trajectories
from orthogen.data.histories import Histories
from orthogen.errors import InputError, TrainingError
from orthogen.learning.fit import fit, target_objective
from orthogen.learning.generators import draw, encode
from orthogen.learning.nuisances import Nuisances
from orthogen.learning.predictor import at_step
from orthogen.learning.problem import Runtime
from orthogen.learning.settings import Corruption, MethodSettings, Settings, TrainerSettings
from orthogen.learning.weights import LEARNERS
from orthogen.nn.diffusion import DiffusionSettings
from orthogen.nn.flow import FlowSettings
from orthogen.plans.plan import Plan
from orthogen.training.loop import NetworkModule, Objective, train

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
    x, y, histories = test.covariates[:, ORIGIN, 0], test.past_outcomes[:, ORIGIN, 0], Histories.of(test)
    true_mean = 0.3 * (0.3 * y + 0.8 * x - 0.5) + 0.8 * (0.5 * x - 0.3)
    samples = predictor.sample(histories, at_step(histories, ORIGIN), 1500, torch.Generator().manual_seed(0))[
        ..., 0
    ]
    return float((samples.mean(1) - true_mean).abs().mean() / TRUE_SD), float(
        (samples.std(1) / TRUE_SD - 1).abs().mean()
    )


def nuisances_of(backbone, **options):
    settings = Settings(trainer=TrainerSettings(epochs=6, min_steps=120))
    data = linear_gaussian(5000, 100), linear_gaussian(1500, 101)
    return Nuisances(make_problem(*data, BACKBONES[backbone], settings, seed=100, **options))


def fitted(nuisances, learner):
    return fit(nuisances.problem, PLAN, LEARNERS[learner], nuisances)


sound = cache(nuisances_of)


@pytest.mark.parametrize("backbone", BACKBONES)
@pytest.mark.parametrize("learner", ["pi", "ra", "iptw", "orthogen"])
def test_each_learner_recovers_the_true_mean_and_spread(backbone, learner):
    mean_error, sd_error = errors(fitted(sound(backbone), learner))
    assert mean_error < 0.1 and sd_error < 0.06


@pytest.mark.parametrize("backbone", BACKBONES)
def test_naive_does_not(backbone):
    assert errors(fitted(sound(backbone), "naive"))[0] > 0.25


def test_orthogen_repairs_a_wrong_continuation_and_ra_does_not():
    nuisances = nuisances_of("nf", corruption=Corruption(label_shift=0.4))
    assert errors(fitted(nuisances, "ra"))[0] > 0.5
    assert errors(fitted(nuisances, "orthogen"))[0] < 0.2


@pytest.mark.gpu
@pytest.mark.parametrize("backbone", BACKBONES)
def test_a_gpu_fit_recovers_the_truth(backbone):
    predictor = fitted(nuisances_of(backbone, device="cuda:0"), "orthogen")
    assert next(predictor.laws[0].parameters()).is_cuda
    assert errors(predictor)[0] < 0.1


def small_problem(**options):
    return make_problem(linear_gaussian(200, 0), linear_gaussian(100, 1), **options)


def draws_of(problem, learner, nuisances=None):
    histories = problem.validation.histories
    predictor = fit(problem, PLAN, LEARNERS[learner], nuisances)
    return predictor.sample(histories, at_step(histories, ORIGIN), 3, torch.Generator().manual_seed(0))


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
    assert not any("stage" in title for title in nuisances.networks)


@pytest.mark.parametrize("folds", [1, 2, 3])
def test_no_patient_meets_a_nuisance_that_was_fitted_to_them(folds):
    problem = small_problem(settings=replace(quick_settings(), method=MethodSettings(folds=folds)))
    nuisances = Nuisances(problem)
    cohort, fold_of = nuisances.held_out()
    assert len(cohort) == (100 if folds == 1 else 200)
    for fold in range(folds):
        served, seen = (
            cohort.data.covariates[fold_of == fold, 0, 0],
            nuisances._seen_by(fold).data.covariates[:, 0, 0],
        )
        assert len(served) + len(seen) == 200 and not torch.isin(served, seen).any()


def test_the_sparse_objective_equals_eq_71_written_out():
    method = MethodSettings(draws=4, pool=4, score_floor=None)
    problem = small_problem(settings=replace(quick_settings(), method=method))
    nuisances, cohort = Nuisances(problem), problem.train.select(slice(25))
    folds, law = problem.fold_of[:25], shaken(problem.new_law(), 0.05)
    chances = nuisances.chances(cohort, folds).treatment
    for fold in range(2):  # continuations that are point masses, so that no draw is random
        for stage in range(2):
            nuisances.stage(PLAN, stage, fold).factor.zero_()
    objective = target_objective(nuisances, PLAN, LEARNERS["orthogen"], cohort, folds)
    expected = 0.0
    for i in range(25):
        one = cohort.select(slice(i, i + 1))

        def view(network, t, one=one):
            return encode(network, one.histories, at_step(one.histories, t))

        for t in range(3):
            ratio = 1.0
            for d, level in enumerate(PLAN.steps):
                following = min(
                    ratio * (one.data.treatments[0, t + d] == level) / max(chances[i, t + d, level], 0.03), 20
                )
                stage = nuisances.stage(PLAN, d, int(folds[i]))
                y = stage.sample(view(stage, t + d), torch.zeros(1, 1, 1), torch.Generator())
                expected -= (ratio - following) * law.score(view(law, t), y).item()
                ratio = following
            expected -= ratio * law.score(view(law, t), one.data.labels[:, t + 2, None]).item()
    assert objective.loss(law, objective.patients, 0).item() == pytest.approx(float(expected), rel=1e-3)


def test_a_negative_weight_cannot_drive_the_objective_to_infinity():
    problem = small_problem()
    law, floor = problem.new_law().eval(), torch.tensor([[-10.0], [-torch.inf]])
    encoded = encode(law, problem.train.histories, problem.train.data.valid)[:2]
    bounded, free = law.score(encoded, torch.full((2, 1, 1), 1e3), floor)[:, 0].tolist()
    assert bounded == -10 and free < -1e5


def test_weights_for_dropout_and_missing_labels_average_to_one():
    data, generator = linear_gaussian(6000, 3), torch.Generator().manual_seed(0)
    stays = (
        torch.rand(data.valid.shape, generator=generator)
        < (1.5 - 0.7 * data.covariates[..., 0].roll(1, 1)).sigmoid()
    )
    stays[:, 0] = True
    valid = stays.cumprod(1).bool()
    data = replace(data, valid=valid, observed=valid & (torch.rand(valid.shape, generator=generator) < 0.7))
    nuisances = Nuisances(make_problem(data.select(slice(5000)), data.select(slice(5000, None))))
    cohort, folds = nuisances.held_out()
    ratios = nuisances.ratios(PLAN, cohort, folds, 0.0, None)[cohort.data.origins(2)]
    assert ratios.mean(0).tolist() == pytest.approx([1, 1], abs=0.07)


def test_an_origin_does_not_depend_on_later_rows_and_a_stage_ignores_earlier_treatments():
    data = random_trajectories(patients=1, steps=5)
    data.treatments[0] = torch.tensor([0, 0, 1, 0, -1])
    left = replace(data, valid=torch.tensor([[True, True, False, False, False]]))
    assert left.origins(2).tolist() == [[True, True, False, False, False]]
    assert PLAN.stage_rows(data, 1).tolist() == [[False, True, False, True, False]]
    assert PLAN.followed(data)[0, :, -1].tolist() == [False, False, True, False, False]


@pytest.mark.parametrize(
    ("steps", "message"), [((1,) * 5, "leaves no origin"), ((1, 2), "Nobody takes step 2")]
)
def test_an_impossible_plan_is_refused(steps, message):
    with pytest.raises(InputError, match=message):
        fit(small_problem(), Plan("bad", steps), LEARNERS["orthogen"])


def test_a_non_finite_sample_is_refused():
    with pytest.raises(TrainingError, match="not finite"):
        draw(
            lambda encoded, noise, generator: noise / 0,
            torch.zeros(2, 1),
            torch.zeros(2, 3, 1),
            torch.Generator(),
        )


@pytest.mark.parametrize(("redraw", "expected"), [(False, 1), (True, 3)])
def test_pseudo_outcomes_are_redrawn_each_epoch_on_request(redraw, expected, monkeypatch):
    problem = small_problem(
        settings=Settings(
            trainer=TrainerSettings(epochs=3, warm_effort=1), method=MethodSettings(redraw=redraw)
        )
    )
    nuisances, sizes = Nuisances(problem), []
    successor = nuisances.stage(PLAN, 1, 0)
    monkeypatch.setattr(
        successor,
        "pseudo_outcomes",
        lambda e, noise, g: sizes.append(noise.shape[1]) or successor.sample(e, noise, g),
    )
    nuisances.stage(PLAN, 0, 0)
    assert sizes.count(problem.settings.method.pool) == expected


class Distance(Objective):
    """The distance of a network's one bias from a goal. Adam nears it by one learning rate a step."""

    rows, total, steps = 1, 1.0, 1

    def __init__(self, goal, patients=1):
        self.goal, self.patients = goal, torch.arange(patients)

    def loss(self, network, patients, turn):
        return (network.bias - self.goal).abs().sum()


def train_bias(validation, **options):
    network, epochs = torch.nn.Linear(1, 1), []
    torch.nn.init.zeros_(network.bias)
    plain = {
        "epochs": 20,
        "min_steps": 0,
        "learning_rate": 1.0,
        "schedule": "constant",
        "optimizer": "adamw",
        "ema": 0,
    }
    module = NetworkModule("bias", network, Distance(100), validation, TrainerSettings(**plain | options))
    train(module, Runtime(torch.device("cpu"), epochs.append))
    assert not network.training
    return round(network.bias.item(), 4), len(epochs)


def test_best_weights_patience_warm_up_and_the_best_average():
    assert train_bias(Distance(3), patience=2) == (3, 5)
    assert train_bias(Distance(3), patience=2, warmup=6) == (7, 9)
    assert train_bias(Distance(-1), patience=2) == (0, 2)
    assert train_bias(Distance(2.2), patience=2, ema=0.5) == (2.125, 5)  # averages 0.5, 1.25, 2.125, 3.06


def test_an_empty_or_non_finite_validation_is_an_error():
    with pytest.raises(InputError, match="No validation patient"):
        train_bias(Distance(1, patients=0))
    with pytest.raises(TrainingError, match=r"validation loss .* not finite"):
        train_bias(Distance(torch.nan))


def test_training_ignores_slurm_and_its_stale_checkpoints(monkeypatch, tmp_path):
    monkeypatch.setenv("SLURM_NTASKS", "4")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "hpc_ckpt_1.ckpt").write_text("stale")
    assert train_bias(Distance(3), patience=2) == (3, 5)
