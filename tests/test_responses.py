"""What the encoders are told of a patient's earlier responses."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import random_grids

import orthogen as og
from orthogen.benchmarks.base import complete_trajectories
from orthogen.data.cohort import Cohort
from orthogen.nn.responses import GAIN, Responses
from orthogen.tables.encoding import Encoding


def started(cohort):
    responses = Responses(cohort.shape)
    responses.start(cohort.histories, cohort.at_risk.numpy().nonzero()[0])
    return responses


def features(responses, cohort, rows):
    return responses(cohort.histories.batch(rows.numpy().nonzero()[0]).groups[0])


@pytest.mark.parametrize("pace", [1.0, 0.003])
def test_a_patients_own_effect_shows_however_slowly_the_outcome_moves(pace):
    rng = np.random.default_rng(100)
    treated = rng.integers(2, size=(800, 11))
    own = rng.standard_normal((800, 1))
    changes = pace * (0.5 + treated * (own - 2) + 0.2 * rng.standard_normal(treated.shape))
    y = (np.pad(changes.cumsum(1), ((0, 0), (1, 0))) + 10 * pace * rng.standard_normal((800, 1)))[..., None]
    cohort = complete_trajectories(y[..., :0], y, treated)
    responses = started(cohort)
    after_treatment = features(responses, cohort, cohort.at(11))[:, 3]
    assert np.corrcoef(after_treatment, own[:, 0])[0, 1] > 0.9
    assert abs(after_treatment.mean()) < 0.15 and after_treatment.std() > 1
    assert not features(responses, cohort, cohort.at(0)).any()


def test_the_means_are_those_of_a_plain_loop_that_skips_gaps():
    grids = random_grids(patients=30, steps=9)
    grids["valid"][::2, 4] = grids["observed"][::2, 4] = False
    cohort = Cohort.from_grids(**grids)
    responses = started(cohort)
    responses.weight.zero_()
    found = features(responses, cohort, cohort.at(8))
    for patient, row in enumerate(found):
        y, valid = grids["past_outcomes"][patient], grids["valid"][patient]
        for level in (0, 1):
            steps = [
                t for t in range(8) if valid[t] and valid[t + 1] and grids["treatments"][patient, t] == level
            ]
            mean = sum((y[t + 1] - y[t] for t in steps), torch.zeros(2)) / max(len(steps), 1)
            expected = (GAIN * mean / responses.noise[level]).asinh()
            assert row[level] == bool(steps)
            torch.testing.assert_close(row[2 + 2 * level : 4 + 2 * level], expected, atol=1e-5, rtol=0)


def test_a_fitted_networks_regression_is_kept():
    first, second = (Cohort.from_grids(**random_grids(patients=30, seed=seed)) for seed in (0, 1))
    responses = started(first)
    before = responses.weight.clone()
    responses.start(second.histories, np.arange(second.rows))
    assert before.any() and torch.equal(responses.weight, before)


def spans_by_loop(y, measured, valid, treatments):
    """Each span's change, and how often it had each level."""
    steps = np.flatnonzero(measured & valid)
    for start, end in pairwise(steps):
        if valid[start:end].all():
            yield y[end] - y[start], np.bincount(treatments[start:end], minlength=2)


def test_with_blanks_the_means_are_least_squares_over_spans():
    grids = random_grids(patients=40, steps=9)
    grids["valid"][::3, 4] = grids["observed"][::3, 4] = False
    blank = torch.rand(40, 9) < 0.4
    grids["covariates"][..., 1] = blank
    y = grids["past_outcomes"]
    for t in range(1, 9):
        y[blank[:, t], t, 1] = y[blank[:, t], t - 1, 1]
    cohort = replace(Cohort.from_grids(**grids), blank_flags=(None, 1))
    responses = started(cohort)
    responses.weight.zero_()
    found = features(responses, cohort, cohort.at(8))
    assert len(found) == 40
    for patient, row in enumerate(found):
        valid, treatments = grids["valid"][patient].numpy(), grids["treatments"][patient].numpy()
        for j, measured in enumerate([valid, ~blank[patient].numpy()]):
            spans = list(spans_by_loop(y[patient, :, j].numpy(), measured, valid, treatments))
            for level in (0, 1):
                total = sum(change * had[level] / had.sum() for change, had in spans)
                count = sum(had[level] ** 2 / had.sum() for _, had in spans)
                expected = np.arcsinh(GAIN * total / max(count, 1) / float(responses.noise[level, j]))
                assert float(row[2 + 2 * level + j]) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("blank_in", [["y"], ["x", "y"], ["x", "y", "other"]])
def test_blank_outcomes_in_a_table_do_not_hide_a_patients_own_effect(blank_in):
    rng = np.random.default_rng(100)
    patients, steps = 600, 16
    treated = rng.integers(2, size=(patients, steps))
    own = rng.standard_normal((patients, 1))
    changes = 0.05 * (treated * (own - 2) + 1 + 0.2 * rng.standard_normal(treated.shape))
    table = pd.DataFrame(
        {
            "id": np.arange(patients).repeat(steps),
            "t": np.tile(np.arange(steps), patients),
            "drug": treated.ravel(),
            "y": (rng.standard_normal((patients, 1)) + changes.cumsum(1) - changes).ravel(),
            "other": rng.standard_normal(treated.size),
            "x": rng.standard_normal(treated.size),
            "ward": rng.choice(["a", "b", "c"], treated.size),
        }
    )
    for name in blank_in:
        table.loc[rng.random(len(table)) < 0.3, name] = np.nan
    roles = {"treatment": "drug", "outcome": ["other", "y"], "covariates": ["ward", "x"]}
    panel = og.Panel(table, id="id", time="t", after_treatment=[], **roles)
    encoding = Encoding.fit(panel, np.ones(patients, bool))
    cohort = encoding.encode(encoding.timeline(panel.records))
    flags = [None if flag is None else encoding.feature_names[2 + flag] for flag in cohort.blank_flags]
    assert flags == ["other missing" if "other" in blank_in else None, "y missing"]

    def correlation(cohort):
        rows = cohort.at(steps - 2)
        after_treatment = features(started(cohort), cohort, rows)[:, 3 + 2 * encoding.levels.index("1")]
        return np.corrcoef(after_treatment, own[cohort.patient[rows], 0])[0, 1]

    assert correlation(cohort) > 0.93
    assert correlation(replace(cohort, blank_flags=())) < 0.85
