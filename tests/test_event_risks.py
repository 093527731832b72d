"""Each learner's risk with events against the oracle's, by enumerating a small discrete process.

Within a step come the treatment, censoring, a competing event and the event. A survivor then has a binary
outcome, which may go unmeasured, and may be lost before the next row. Every chance depends on all the past.
"""

from functools import cache
from itertools import product
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch

import orthogen as og
from orthogen.data.marks import Marked
from orthogen.learning.settings import MethodSettings, Settings
from orthogen.learning.weights import LEARNERS
from orthogen.learning.windows import Windows
from orthogen.nn.events import Eventful
from orthogen.nn.families import Bernoulli
from orthogen.plans.ratios import Chances
from orthogen.tables.design import study_plan
from orthogen.tables.encoding import Encoding

PLAN = (1, 0, 1)
TAU = len(PLAN)
RANGES = {
    "treated": (0.3, 0.7),
    "known": (0.7, 0.9),
    "competing": (0.05, 0.3),
    "event": (0.1, 0.4),
    "high": (0.2, 0.8),
    "stays": (0.6, 0.9),
    "measured": (0.5, 0.9),
}


@cache
def chance(name, history, error=0):
    """A history is (x0, a0, x1, ...). A survivor's outcome is their next x."""
    rng = np.random.default_rng([list(RANGES).index(name), len(history), *history])
    return rng.uniform(*RANGES[name]) + error * rng.uniform(0.03, 0.09)


def either(p, happens):
    return p if happens else 1 - p


def paths(history):
    """Every way on from a history: its chance, and its rows as (x, a, lost, competing, event, y)."""
    last = len(history) // 2 == TAU - 1
    for a in (0, 1):
        acted = (*history, a)
        row = (history[-1], a)
        p = either(chance("treated", history), a)
        for name, flags in (("known", (1, 0, 0)), ("competing", (0, 1, 0)), ("event", (0, 0, 1))):
            ends = either(chance(name, acted), name != "known")
            yield p * ends, [(*row, *flags, np.nan)]
            p *= 1 - ends
        for x, measured, stays in product((0, 1), (0, 1), (0,) if last else (0, 1)):
            q = p * either(chance("high", acted), x) * either(chance("measured", acted), measured)
            q *= 1 if last else either(chance("stays", acted), stays)
            for onward, rows in paths((*acted, x)) if stays else [(1, [])]:
                yield q * onward, [(*row, 0, 0, 0, x if measured else np.nan), *rows]


@cache
def continuation(history, error=0):
    """Under the rest of the plan: the first step's shares, the rest's given survival, and P(y = 1)."""
    acted = (*history, PLAN[len(history) // 2])
    competing = chance("competing", acted, error)
    event = (1 - competing) * chance("event", acted, error)
    first = np.array([1 - event - competing, event, competing])
    high = chance("high", acted, error)
    if len(history) // 2 == TAU - 1:
        return first, np.array([1.0, 0, 0]), high
    later = sum(either(high, x) * final((*acted, x)) for x in (0, 1))
    return first, later[:3], later[3] / later[0]


def final(history):
    """The shares with no event, the event and the competing one, and that with none and y = 1."""
    first, rest, high = continuation(history)
    shares = first[0] * rest + first * [0, 1, 1]
    return np.append(shares, shares[0] * high)


@cache
def study():
    every = [(p / 2, rows) for x in (0, 1) for p, rows in paths((x,))]
    table = pd.DataFrame(
        [(patient, t, *row) for patient, (_, rows) in enumerate(every) for t, row in enumerate(rows)],
        columns=["id", "t", "x", "a", "lost", "other", "died", "y"],
    )
    flags = {"event": "died", "competing": "other", "censored": "lost"}
    after = ["y", *flags.values()]
    panel = og.Panel(
        table, id="id", time="t", treatment="a", outcome="y", covariates=["x"], after_treatment=after, **flags
    )
    encoding = Encoding.fit(panel, np.ones(len(panel), bool))
    cohort = encoding.encode(encoding.timeline(panel.records))
    histories = [
        tuple(value for row in every[patient][1] for value in row[:2])[: 2 * step + 1]
        for patient, step in zip(cohort.layout.patient, cohort.layout.step, strict=True)
    ]
    return torch.tensor([p for p, _ in every]), encoding, cohort, histories


def mean_marks(name, wrong_propensity=(0,) * TAU, wrong_law=(0,) * TAU):
    """By x0, the means of what a learner's score is linear in."""
    probability, encoding, cohort, histories = study()
    chances = Chances.certain(cohort)
    for row in cohort.at_risk.nonzero()[:, 0].tolist():
        history = histories[row]
        error = wrong_propensity[len(history) // 2]
        for code, a in enumerate(map(int, encoding.levels)):
            chances.treatment[row, code] = either(chance("treated", history, error), a)
            for table, kind in zip(chances[1:], ("stays", "measured", "known"), strict=True):
                table[row, code] = chance(kind, (*history, a), -error)

    class Tabled(Windows):
        def _views(self, law, fold, rows, rest):
            laws = [continuation(histories[row], wrong_law[TAU - rest.tau]) for row in rows]
            views = [np.log([*first, *rest + 1e-30, high / (1 - high)]) for first, rest, high in laws]
            return torch.tensor(np.array(views)).float()

    law = SimpleNamespace(family=Eventful(Bernoulli(), 2))
    problem = SimpleNamespace(settings=Settings(method=MethodSettings(ratio_cap=None)))
    nuisances = SimpleNamespace(problem=problem, continuation=lambda plan: [[law] * TAU])
    plan = study_plan("plan", list(map(str, PLAN)), cohort, encoding, None)
    windows = Tabled(
        nuisances, plan, cohort, torch.zeros(len(cohort), dtype=torch.long), {"chances": chances}
    )
    risk = LEARNERS[name].risk
    terms = windows.terms(risk.weigh(windows), risk.survival_shares(windows))
    marked = Marked.of(windows.outcomes(terms, 2, torch.Generator())[:, 0].double(), 2)
    values = torch.cat([marked.final, marked.described * marked.y, marked.described, marked.first], 1)
    weight = 2 * terms.weight.double() * probability[cohort.patient[terms.row]]
    x0 = torch.tensor([histories[row][0] for row in terms.row])
    return np.array([(weight * (x0 == x) @ values).numpy() for x in (0, 1)])


ORACLE = np.array([[*final((x,)), final((x,))[0], *continuation((x,))[0]] for x in (0, 1)])


def error(name, *wrong):
    return np.abs(mean_marks(name, *wrong) - ORACLE).max()


def test_the_paths_are_all_there_are():
    assert float(study()[0].sum()) == pytest.approx(1)


@pytest.mark.parametrize("name", ["pi", "ra", "iptw", "orthogen"])
def test_each_risk_equals_the_oracles(name):
    assert error(name) < 1e-6


def test_the_followers_own_risks_do_not():
    marks = mean_marks("naive")
    assert np.abs(marks / marks[:, :3].sum(1, keepdims=True) - ORACLE).max() > 0.05


@pytest.mark.parametrize("wrong_propensity", list(product((0, 1), repeat=TAU)))
def test_orthogen_is_exact_when_either_nuisance_is_wrong_at_each_stage(wrong_propensity):
    wrong_law = tuple(1 - wrong for wrong in wrong_propensity)
    assert error("orthogen", wrong_propensity, wrong_law) < 1e-6
    assert (error("iptw", wrong_propensity, wrong_law) > 1e-3) == any(wrong_propensity)
    assert (error("ra", wrong_propensity, wrong_law) > 1e-3) == wrong_law[0]


def test_it_is_not_when_both_are():
    assert error("orthogen", (1,) * TAU, (1,) * TAU) > 1e-3
