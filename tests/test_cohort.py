"""Packed rows against plain loops over patients and steps."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import as_grid, quick_estimator, random_grids
from hypothesis import given
from hypothesis import strategies as st

import orthogen as og
from orthogen.app.check import check_study
from orthogen.app.clinics import ROLES, Clinic
from orthogen.data.cohort import Cohort, Status
from orthogen.plans.plan import Plan
from orthogen.tables.completeness import Holes
from orthogen.tables.timeline import Timeline

SEEDS = st.integers(0, 10_000)


def ragged(seed):
    grids = random_grids(seed=seed)
    generator = torch.Generator().manual_seed(seed)
    grids["valid"] = torch.rand(6, 7, generator=generator) < torch.linspace(0, 1, 6)[:, None]
    grids["observed"] = torch.rand(6, 7, generator=generator) < 0.5
    grids["treatments"] = grids["treatments"].where(grids["valid"], -1)
    return grids, Cohort.from_grids(**grids)


@given(SEEDS)
def test_each_summary_is_that_of_its_own_history(seed):
    grids, cohort = ragged(seed)

    def token(i, t):
        previous = int(grids["treatments"][i, t - 1]) if t else -1
        given = torch.tensor([previous == 0, previous == 1])
        return torch.cat([grids["past_outcomes"][i, t], grids["covariates"][i, t], given])

    summaries = as_grid(cohort, cohort.histories.summary)
    for i, t in grids["valid"].nonzero().tolist():
        now = token(i, t)
        seen = [s for s in range(t + 1) if grids["valid"][i, s]]
        changes = [token(i, t - lag) - now if t - lag in seen else 0 * now for lag in (1, 2, 3)]
        mean = torch.stack([token(i, s) for s in seen]).mean(0)
        expected = torch.cat([now, changes[0], changes[1][:2], changes[2][:2], mean - now])
        torch.testing.assert_close(summaries[i, t, :-2], expected)


@given(SEEDS, st.lists(st.integers(0, 1), min_size=1, max_size=3))
def test_followers_are_those_who_take_each_stage_and_stay(seed, stages):
    grids, cohort = ragged(seed)
    tau = len(stages)
    expected = torch.zeros(6, 7, dtype=torch.bool)
    for i, t in np.ndindex(6, 7 - tau):
        takes = all(
            grids["valid"][i, t + d] and grids["treatments"][i, t + d] == stages[d] for d in range(tau)
        )
        expected[i, t] = takes and bool(grids["observed"][i, t + tau])
    assert as_grid(cohort, Plan("p", tuple(stages)).completed(cohort)).equal(expected)


@given(SEEDS, st.lists(st.integers(0, 5), max_size=8))
def test_selecting_patients_keeps_their_rows_and_their_status(seed, chosen):
    grids, cohort = ragged(seed)
    picked = cohort.select(torch.tensor(chosen, dtype=torch.long))
    status = as_grid(picked, picked.status, Status.LOST)
    assert len(picked) == len(chosen) and (status == Status.AT_RISK).equal(grids["valid"][chosen])
    assert picked.covariates[picked.at_risk].equal(grids["covariates"][chosen][grids["valid"][chosen]])


@pytest.mark.parametrize("status", [Status.EVENT, Status.COMPETING, Status.LOST])
def test_a_row_that_is_not_at_risk_starts_no_window_and_can_end_one(status):
    cohort = Cohort.from_grids(**random_grids(1, 4) | {"treatments": torch.ones(1, 4).long()})
    cohort.status[2:] = status
    assert Plan("p", (1,)).completed(cohort).tolist() == [True, True, False, False]


@given(SEEDS, st.sets(st.integers(0, 7), max_size=2), st.booleans())
def test_a_timeline_and_its_holes_equal_a_plain_reading_of_the_table(seed, untreated, after):
    rng = np.random.default_rng(seed)
    table = Clinic(steps=8).table(12, rng)
    table["drug"] = table["drug"].where((rng.random(len(table)) < 0.8) | (table["patient"] == 0))
    table = table[(rng.random(len(table)) < 0.7) | (table["patient"] == 0)]
    panel = og.Panel(table.sample(frac=1, random_state=seed), **ROLES | {"after_treatment": ["y"] * after})
    timeline = Timeline(panel.records, panel.roles, panel.timing, panel.timing.steps)
    holes = Holes.of(timeline, list(untreated), timeline.at_risk)
    cells = table.set_index(["patient", "hour"])
    expected = []
    for patient, hour in cells.index:
        unknown = [t for t in range(hour) if t not in untreated and pd.isna(cells["drug"].get((patient, t)))]
        y = cells["y"].get((patient, hour - after), np.nan)
        expected.append([y, len(unknown), hour - 1 - max(unknown, default=-1)])
    found = np.column_stack([timeline.known("y")[timeline.at_risk], holes.count, holes.since])
    np.testing.assert_array_equal(found, expected)


def with_long_stays(count):
    rng = np.random.default_rng(100)
    long = Clinic(steps=1000).table(count, rng)
    return pd.concat([Clinic(steps=5).table(2000, rng), long.assign(patient=long["patient"] + 2000)])


def test_memory_follows_the_rows_and_not_the_longest_stay():
    def peak(table):
        tracemalloc.start()
        check_study(quick_estimator({"on": [1, 1]}).brief, og.Panel(table, **ROLES))
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    short, one, five = (peak(with_long_stays(count)) for count in (0, 1, 5))
    assert one < 1.5 * short and five < 2 * short


def test_a_batch_with_a_long_stay_pads_no_short_one_to_its_length():
    cohort = quick_estimator({"on": [1, 1]}).check(og.Panel(with_long_stays(5), **ROLES)).cohort
    rows = np.flatnonzero((cohort.at_risk & (cohort.patient >= 1900)).numpy())
    assert cohort.steps == 1000
    assert sum(group.steps.numel() for group in cohort.histories.batch(rows).groups) == len(rows)
