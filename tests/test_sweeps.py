"""Sweeps in real processes, and the tables made from their rows."""

import json
import os
import signal
import subprocess
import sys
import time
from collections import Counter
from dataclasses import replace

import pandas as pd
import pytest
from helpers import ROOT, TINY, command, failure

from orthogen.experiment.results import read_results, write_result
from orthogen.paper import reproduce
from orthogen.paper.grid import Sweep, other_scores, outside_sweeps
from orthogen.paper.rankings import ranking

RUN = [sys.executable, str(ROOT / "run.py"), "-m", *TINY]
IN_PROCESS = ["run", "-m", *TINY, "hydra/launcher=basic"]


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ORTHOGEN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("ORTHOGEN_JOBS", "2")
    monkeypatch.chdir(tmp_path)


def scores(folder):
    return {row["seed"]: row["scores"] for row in read_results(folder)}


def test_parallel_learners_fit_each_nuisance_once(tmp_path):
    subprocess.run([*RUN, "learner=pi,ra,iptw,orthogen"], check=True)
    (folder,) = (tmp_path / "outputs").iterdir()
    fits = Counter(name for path in folder.glob("*/curves.csv") for name in pd.read_csv(path)["model"])
    assert len(fits) == 7 and set(fits.values()) == {1} and len(list(folder.glob("*/result.json"))) == 4


def test_horizons_and_backbones_share_the_propensity_and_score_as_if_alone(tmp_path):
    sweep = [*IN_PROCESS, "learner=iptw", "tau=1,2", "backbone=nf,dm", "seed=100,101"]
    command(*sweep, "out=shared", "record=shared_rows")
    command(*sweep, "cache=false", "record=alone_rows")
    fits = Counter(
        name for path in tmp_path.glob("shared/*/curves.csv") for name in pd.read_csv(path)["model"]
    )
    assert fits["propensity/fold 0"] == 2  # one per seed
    shared, alone = (
        [row["scores"] for row in read_results(tmp_path / n)] for n in ("shared_rows", "alone_rows")
    )
    assert shared == alone and len(shared) == 8


@pytest.mark.parametrize(
    "swept", ["dataset.steps=6,7", "encoder.width=8,16", "trainer.learning_rate=1e-3,1e-2"]
)
def test_other_patients_or_settings_get_their_own_propensity(tmp_path, swept):
    others = [argument for argument in IN_PROCESS if not argument.startswith(swept.partition("=")[0] + "=")]
    command(*others, "learner=iptw", swept, "record=rows")
    assert [row["reused"] for row in read_results(tmp_path / "rows")] == [False, False]


def test_a_killed_sweep_resumes_with_the_scores_of_an_unbroken_one(tmp_path):
    seeds = "seed=range(4)"
    sweep = subprocess.Popen([*RUN, seeds, "record=rows"], start_new_session=True)
    while len(read_results(tmp_path / "rows")) < 1 and sweep.poll() is None:
        time.sleep(0.02)
    os.killpg(sweep.pid, signal.SIGKILL)
    sweep.wait()
    finished = {path: path.stat().st_mtime_ns for path in (tmp_path / "rows").glob("*.json")}
    assert 1 <= len(finished) < 4
    command(*IN_PROCESS, seeds, "record=rows")
    command(*IN_PROCESS, seeds, "record=unbroken", "cache=false")
    assert all(path.stat().st_mtime_ns == stamp for path, stamp in finished.items())
    assert scores(tmp_path / "rows") == scores(tmp_path / "unbroken") and len(scores(tmp_path / "rows")) == 4


def test_a_failed_job_is_named_and_spares_the_others(tmp_path, capsys):
    message = failure(capsys, *IN_PROCESS[:-2], "hydra/launcher=basic", "tau=1,25,2", "record=rows")
    assert "1 of the sweep's jobs failed" in message and "tau=25" in message
    assert sorted(row["tau"] for row in read_results(tmp_path / "rows")) == [1, 2]


def test_submitit_runs_and_reports_through_its_local_executor(tmp_path):
    done = subprocess.run(
        [*RUN[:-1], "hydra/launcher=submitit_local", "tau=1,25", "record=rows"],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1 and "tau=25 leaves no origin" in done.stderr
    assert [row["tau"] for row in read_results(tmp_path / "rows")] == [1]


def test_the_search_ranks_candidates_by_their_mean_validation_loss(tmp_path):
    command(
        *IN_PROCESS,
        "task=search",
        "recipe=paper",
        "trainer.learning_rate=1e-6,1e-2",
        "seed=0,1",
        "record=rows",
    )
    table = ranking(read_results(tmp_path / "rows"))
    assert table["trainer.learning_rate"].tolist() == [1e-2, 1e-6] and table["n"].tolist() == [2, 2]


def fake_row(folder, job, score, **changes):
    row = {"format": 2, **job.names, "tau": job.tau, "seed": job.seed, "data": "simulated", "floor": 0.001}
    row |= {"task": "replicate", "metric": "w2_squared", "label": "", "finished": "", "method_version": 1}
    row |= {"scores": {method.name: score for method in job.methods}, "settings": job.described}
    write_result(folder / "tables" / f"{job.title}{score}.json", row | changes)


def test_tables_hold_standard_rows_only_and_show_what_is_missing(tmp_path):
    first, second, third = Sweep("tuned", "physionet_semi", [2], [0, 1, 2], ["dm"]).jobs()
    fake_row(tmp_path, first, 0.01)
    fake_row(tmp_path, second, 0.03)
    fake_row(tmp_path, third, 9.0, settings=third.described | {"corrupt": {"label_shift": 1.0}})
    (tmp_path / "tables" / "half.json").write_text('{"format": 1, "sco')
    reproduce.main(["tables", "--results", str(tmp_path)])
    text = (tmp_path / "table3.md").read_text()
    assert "| dm | orthogen | tuned | missing | 2.0000 ± 1.4142 (2) | missing |" in text
    assert "| dm | orthogen | published | 0.45 ± 0.05 (5) |" in text and "a different cohort" in text
    assert r"2.0000 $\pm$ 1.4142 (2)" in (tmp_path / "table3.tex").read_text()
    assert pd.read_csv(tmp_path / "table3.csv").query("source == 'floor' and tau == 2")["mean"].item() == 0.1
    others = pd.read_csv(tmp_path / "other_settings.csv")
    assert set(others["mean"]) == {9.0} and set(others["corrupt.label_shift"]) == {1}


def test_the_outside_tables_set_each_score_beside_its_rivals(tmp_path):
    for job in replace(outside_sweeps("survival")[0], taus=[8], seeds=[0, 1]).jobs():
        fake_row(tmp_path, job, 0.0205 + 0.002 * job.seed, floor=None, baseline=0.04)
    for number, sweep in enumerate(outside_sweeps("tumour", [0, 4]), 1):
        fake_row(tmp_path, next(sweep.jobs()), 0.755 * number, floor=None, baseline=0.5 * number)
    reproduce.main(["tables", "--results", str(tmp_path)])
    survival, tumour = ((tmp_path / f"{name}.md").read_text() for name in ("survival", "tumour"))
    assert "| orthogen / doubly robust | ratio | missing | missing | missing | 0.50 |" in survival
    assert "| 0 | orthogen / best published | ratio | 1.00 |" in tumour and "| 4 | CRN" not in tumour
    assert (
        "| 4 | orthogen / filter | ratio | 1.51 |" in tumour and "| 4 | gnet | ours | 3.020 (1) |" in tumour
    )
    assert "| 0 | Kalman filter | ours | 0.500 (1) |" in tumour and not list(tmp_path.glob("other_*"))


def test_reproduce_says_what_is_left_and_goes_on_without_icu_data(tmp_path, capsys, monkeypatch):
    def offline(*arguments):
        raise OSError

    monkeypatch.setenv("ORTHOGEN_DATA", str(tmp_path / "none"))
    monkeypatch.setattr("pooch.retrieve", offline)
    launched = []
    monkeypatch.setattr(reproduce, "launch", lambda arguments: launched.append(arguments) or False)
    fake_row(tmp_path, next(Sweep("tuned", "synthetic", [1]).jobs()), 0.2)
    with pytest.raises(SystemExit, match="Some jobs failed"):
        reproduce.main(["grid", "--results", str(tmp_path), "--recipes", "tuned", "--tables", "2", "3"])
    text = capsys.readouterr().out
    assert (
        "Table 2, synthetic, tuned: 49 of 50" in text
        and "Table 3 is not run" in text
        and "physionet.org" in text
    )
    assert len(launched) == 1 and "dataset=synthetic" in launched[0] and (tmp_path / "table2.md").exists()


def test_options_that_leave_no_replicate_are_refused(tmp_path):
    with pytest.raises(SystemExit, match="only the recipe tuned"):
        reproduce.main(["grid", "--results", str(tmp_path), "--tables", "tumour", "--recipes", "paper"])


def test_the_committed_rows_belong_to_todays_recipes():
    rows = read_results(ROOT / "results" / "tables")
    assert rows and all(row["commit"] and row["hardware"] for row in rows)
    others, differing = other_scores(rows)
    assert {(line["recipe"], line["learner"]) for line in others} <= {("paper", "iptw"), ("paper", "naive")}
    assert set(differing) <= {"method.self_normalise", "method.skip_unweighted"}


def test_a_row_from_a_newer_release_is_refused(tmp_path):
    (tmp_path / "row.json").write_text(json.dumps({"format": 3}))
    with pytest.raises(ValueError, match="newer OrthoGen"):
        read_results(tmp_path)
