"""What the encoders are told of a patient's earlier responses."""

import numpy as np
import pytest
import torch
from helpers import random_grids

from orthogen.benchmarks.base import complete_trajectories
from orthogen.data.cohort import Cohort
from orthogen.nn.responses import GAIN, Responses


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
