"""The learners' risks against the oracle's, by enumerating a small discrete process."""

from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from orthogen.benchmarks.bias import block_biases, log_slope
from orthogen.learning.weights import LEARNERS
from orthogen.plans.ratios import cumulative_ratios

PLAN = (1, 0, 1)
TAU = len(PLAN)
RNG = np.random.default_rng(0)
# A history is (x0, a0, x1, ...), all binary, and the outcome is the last x. Every table depends on all of it.
HISTORIES = [h for n in (1, 3, 5) for h in product((0, 1), repeat=n)]
TREAT = {h: RNG.uniform(0.2, 0.8) for h in HISTORIES}
MOVE = {(*h, a): RNG.uniform(0.1, 0.9) for h in HISTORIES for a in (0, 1)}
PROPENSITY_ERROR = {h: RNG.uniform(0.05, 0.15) for h in HISTORIES}
OUTCOME_ERROR = {h: RNG.uniform(0.03, 0.09) for h in HISTORIES}


def bernoulli(p, value):
    return p if value else 1 - p


def score(y, x0):
    return np.log(bernoulli((0.2, 0.35)[x0], y))


def continuation(history):
    """P(Y = 1) under the rest of the plan, by forward g-computation."""
    stage = len(history) // 2
    if stage == TAU:
        return history[-1]
    acted = (*history, PLAN[stage])
    return sum(bernoulli(MOVE[acted], x) * continuation((*acted, x)) for x in (0, 1))


def expected_score(p, x0):
    return p * score(1, x0) + (1 - p) * score(0, x0)


ORACLE = sum(0.5 * expected_score(continuation((x0,)), x0) for x0 in (0, 1))


def risk(name, propensity_errors=(0,) * TAU, outcome_errors=(0,) * TAU):
    total = mass = 0.0
    for path in product((0, 1), repeat=2 * TAU + 1):
        histories = [path[: 2 * d + 1] for d in range(TAU)]
        probability = 0.5 * np.prod(
            [
                bernoulli(TREAT[h], path[len(h)]) * bernoulli(MOVE[path[: len(h) + 1]], path[len(h) + 1])
                for h in histories
            ]
        )
        followed = torch.tensor(np.cumprod(np.equal(path[1::2], PLAN))).bool()
        chance = [
            bernoulli(TREAT[h], a) + size * PROPENSITY_ERROR[h]
            for h, a, size in zip(histories, PLAN, propensity_errors, strict=True)
        ]
        learner = LEARNERS[name]
        ratios = (
            cumulative_ratios(followed, torch.tensor(chance, dtype=torch.float64))
            if learner.uses_propensity
            else followed.double()
        )
        laws = [
            continuation(h) + size * OUTCOME_ERROR[h]
            for h, size in zip(histories, outcome_errors, strict=True)
        ]
        weights = learner.weights(ratios).numpy()
        total += probability * weights @ [expected_score(p, path[0]) for p in [*laws, path[-1]]]
        mass += probability * weights.sum()
    return total / mass if name == "naive" else total


@pytest.mark.parametrize("name", ["pi", "ra", "iptw", "orthogen"])
def test_each_risk_equals_the_oracle_risk(name):
    assert risk(name) == pytest.approx(ORACLE, abs=1e-12)


def test_the_naive_risk_does_not():
    assert abs(risk("naive") - ORACLE) > 1e-3


@pytest.mark.parametrize("wrong_propensity", list(product((0, 1), repeat=TAU)))
def test_orthogen_is_exact_when_either_nuisance_is_wrong_at_each_stage(wrong_propensity):
    wrong_outcome = [1 - wrong for wrong in wrong_propensity]
    assert risk("orthogen", wrong_propensity, wrong_outcome) == pytest.approx(ORACLE, abs=1e-12)
    assert (abs(risk("iptw", wrong_propensity, wrong_outcome) - ORACLE) > 1e-3) == any(wrong_propensity)
    assert (abs(risk("ra", wrong_propensity, wrong_outcome) - ORACLE) > 1e-3) == wrong_outcome[0]


@pytest.mark.parametrize(("name", "order"), [("ra", 1), ("iptw", 1), ("orthogen", 2)])
def test_the_order_of_the_error_when_both_are_wrong(name, order):
    small, large = (abs(risk(name, [size] * TAU, [size] * TAU) - ORACLE) for size in (1e-3, 1e-2))
    assert np.log10(large / small) == pytest.approx(order, abs=0.01)


def test_the_bias_study_finds_first_order_errors_for_single_nuisance_learners():
    learners = [LEARNERS[name] for name in ("ra", "iptw", "orthogen")]
    ra, iptw, orthogen = block_biases(learners, 2, 50_000, np.random.default_rng(100))
    assert [log_slope(ra), log_slope(iptw)] == pytest.approx([1, 1], abs=0.1)
    assert abs(orthogen[0]) < 0.1 * abs(ra[0])


@given(st.lists(st.tuples(st.booleans(), st.floats(0.01, 1)), min_size=1, max_size=6), st.floats(1, 50))
def test_capped_ratios_match_a_plain_loop_and_weights_sum_to_one(steps, cap):
    ratio, expected = 1.0, []
    for takes, chance in steps:
        ratio = min(ratio * takes / chance, cap)
        expected.append(ratio)
    takes, chances = (torch.tensor(column, dtype=torch.float64) for column in zip(*steps, strict=True))
    ratios = cumulative_ratios(takes.cumprod(0).bool(), chances, cap)
    assert ratios.tolist() == pytest.approx(expected)
    assert float(LEARNERS["orthogen"].weights(ratios).sum()) == pytest.approx(1)
