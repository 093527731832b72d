"""The regressions behind population answers, against known functions and plain fits."""

import numpy as np
import pytest
import torch
from helpers import random_grids
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import expit

from orthogen.data.cohort import Cohort
from orthogen.nn.grown import Grown, sum_of
from orthogen.regression.candidates import Tier
from orthogen.regression.columns import ColumnChoice, Columns
from orthogen.regression.crossfit import FOLDS, Regressor, members_of
from orthogen.regression.penalised import Posterior, Target, refit_by_fold
from orthogen.regression.search import search

PRESENT = torch.full((8,), Tier.PRESENT)
SURFACES = {
    "curve": lambda x: x[:, 0].abs() + 0.5 * x[:, 1],
    "product": lambda x: x[:, 2] * x[:, 3],
    "step": lambda x: 1.5 * (x[:, 4] > 0.3) + 0.5 * x[:, 0],
    "corner": lambda x: 2.5 * (x[:, 0] > 0) * (x[:, 5] > 0.3),
}


def columns(rows, seed):
    return torch.randn(rows, 8, generator=torch.Generator().manual_seed(seed))


def fitted(surface, rows, logistic, seed=100):
    x = columns(rows, seed)
    rng = np.random.default_rng(seed)
    linear = surface(x).numpy()
    y = rng.random(rows) < expit(linear) if logistic else linear + rng.standard_normal(rows)
    found = search(x, PRESENT, Target.of(torch.as_tensor(y), None, logistic))
    new = columns(5000, 0)
    return found, float((found.basis(new).double() @ found.posterior.mean - surface(new)).square().mean())


@pytest.mark.parametrize("logistic", [False, True])
@pytest.mark.parametrize("name", SURFACES)
def test_it_finds_what_a_line_misses(name, logistic):
    new = columns(5000, 0)
    design = np.column_stack([np.ones(5000), new])
    best_line = np.linalg.lstsq(design, SURFACES[name](new).numpy())[1][0] / 5000
    assert fitted(SURFACES[name], 8000 if logistic else 2000, logistic)[1] < 0.3 * best_line


@pytest.mark.parametrize("logistic", [False, True])
def test_a_small_linear_study_gets_about_a_linear_fit(logistic):
    fits = [fitted(lambda x: 0.7 * x[:, 0] - 0.4 * x[:, 1], 100, logistic, seed) for seed in range(100, 120)]
    unpenalised = 9 / (100 - 10) * (5 if logistic else 1)
    assert np.mean([error for _, error in fits]) < 1.5 * unpenalised


@pytest.mark.parametrize("logistic", [False, True])
def test_each_folds_coefficients_are_those_of_a_plain_fit_without_it(logistic):
    rng = np.random.default_rng(0)
    x = np.column_stack([np.ones(400), rng.standard_normal((400, 3))])
    y = 1.0 * (rng.random(400) < expit(x @ [-1, 1, 0.5, 0]))
    target = Target.of(torch.as_tensor(y), torch.as_tensor(rng.uniform(0.5, 2, 400)), logistic)
    fold = np.arange(400) % FOLDS

    def plain(rows):
        def loss(beta):
            linear = x[rows] @ beta
            errors = np.logaddexp(0, linear) - y[rows] * linear if logistic else (y[rows] - linear) ** 2 / 2
            return target.weight.numpy()[rows] @ errors + beta @ beta

        return minimize(loss, np.zeros(4)).x

    whole = Posterior(torch.as_tensor(plain(fold >= 0)), torch.full((4,), 0.5).double(), 1.0)
    found = refit_by_fold(torch.as_tensor(x), target, members_of(torch.as_tensor(fold)), whole)
    for k in (0, 7):
        assert found[k, :, 0].numpy() == pytest.approx(plain(fold != k), abs=1e-3)


@given(st.integers(1, 40), st.booleans(), st.sampled_from([0.0, 0.03, 0.5, 1.0]), st.integers(0, 99))
def test_any_handful_of_rows_gives_predictions_in_range(count, logistic, share, seed):
    regressor = Regressor(Cohort.from_grids(**random_grids(seed=seed)), seed)
    rows = np.arange(count)
    y = torch.as_tensor(np.random.default_rng(seed).random(count) < share).float()
    fit = regressor.fit(rows, y, logistic, treated=True)
    predicted = regressor.predict(fit, np.arange(42), torch.ones(42))
    assert ((predicted >= 0) & (predicted <= 1)).all()


@given(st.integers(0, 5), st.integers(0, 99))
def test_no_later_value_and_no_other_patient_reaches_a_rows_columns(step, seed):
    grids = random_grids(seed=seed)
    changed = random_grids(seed=seed + 1)
    for name in ("covariates", "past_outcomes", "treatments"):
        known = step + (name != "treatments")
        changed[name][2, :known] = grids[name][2, :known]
    first, second = (Cohort.from_grids(**x) for x in (grids, changed))
    choice = ColumnChoice.of(first)
    row = np.array([2 * 7 + step])
    assert torch.equal(Columns(first, choice).at(row), Columns(second, choice).at(row))


def test_small_clusters_share_a_fold_and_large_ones_do_not():
    grids = random_grids(patients=200, steps=2)
    clusters = torch.cat([torch.arange(100) // 2, torch.full((100,), 50)])
    cohort = Cohort(**vars(Cohort.from_grids(**grids)) | {"clusters": clusters})
    fold = Regressor(cohort, 0).fold[::2]
    assert torch.equal(fold[:100:2], fold[1:100:2]) and len(fold[100:].unique()) > FOLDS // 2


def test_merged_starts_give_the_mean_of_their_parts():
    parts = [Grown(2), Grown(2)]
    for seed, part in enumerate(parts):
        x = columns(500, seed)
        for output, name in enumerate(("curve", "product")):
            part.grow(output, x, PRESENT, SURFACES[name](x) + columns(500, 9)[:, 0], torch.ones(500), False)
    merged = Grown(2)
    merged.load_state_dict(sum_of([part.state_dict() for part in parts], share=0.5))
    x = columns(50, 5)
    torch.testing.assert_close(merged(x), (parts[0](x) + parts[1](x)) / 2)
    assert len(merged) < len(parts[0]) + len(parts[1])
    assert np.corrcoef(merged(x)[:, 1], SURFACES["product"](x))[0, 1] > 0.9
