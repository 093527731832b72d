"""Runs the docs' examples as written, with fewer epochs and patients."""

import json
import re
import shlex
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
from helpers import ROOT, TINY, command, quick_settings

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture(autouse=True)
def quick(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("orthogen.estimator.Settings", partial(quick_settings, grown_rows=0))


def blocks(page):
    return re.findall(r"```(\w*)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def follow(page):
    """A block whose first line names a file goes into that file."""
    names = {}
    for language, code in blocks(page):
        if named := re.match(r"# (my_\S+)\n", code):
            path = Path(named[1])
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("a") as file:
                file.write(code[named.end() :])
        elif language == "python":
            exec(code, names)
        elif language == "yaml":
            Path("demo/own.yaml").write_text(code)
            command("check", "demo/own.yaml")
        elif language == "sh":
            code = code.replace("--patients 5000", "--patients 600").replace(
                "--trial", "--trial --patients 500"
            )
            for line in code.splitlines():
                arguments = shlex.split(line)[1:]
                smaller = TINY if arguments[0] == "run" and "dataset=walk" not in line else []
                command(*arguments, *smaller)
    return names


def test_the_readme_and_the_analysts_pages():
    follow("README.md")
    assert "<img" in Path("demo/model/report.html").read_text()
    assert follow("docs/your-data.md")["p"].supported.all()
    assert follow("docs/trust.md")["effect"].upper < 0
    assert follow("docs/population.md")["model"].effect("on", "off").lower > 0
    assert "better" in set(follow("docs/choices.md")["table"]["verdict"])


def test_the_page_on_records_prints_what_it_shows(capsys):
    follow("docs/records.md")
    shown = re.findall(r"^# (.*)", "".join(code for _, code in blocks("docs/records.md")), re.MULTILINE)
    assert capsys.readouterr().out.split() == " ".join(shown).split()


def test_the_study_of_mortality():
    names = follow("docs/events.md")
    assert names["curve"].loc[1, "estimate"] < 0 and names["p"].risk().between(0, 1).all()


def test_the_emulated_trial():
    assert follow("docs/trial.md")["model"].effect("soon", "usual", outcome="cd4").lower > 0
    page = Path("trial/model/report.html").read_text()
    assert "<script" not in page and not re.search(r"""(src|href)=["'](?!data:|#)""", page)
    tables = {path.stem: pd.read_csv(path, dtype=str) for path in Path("trial/exported").glob("*.csv")}
    counted = [table for name, table in tables.items() if re.search("flow|follow-up|missing|endings", name)]
    assert len(counted) == 4
    assert not any(table.stack().str.fullmatch(r"[1-4]( \(.*)?").any() for table in counted)


def test_the_icu_tutorial(data_file):
    data_file("physionet2012/set-c.tar.gz")
    names = follow("docs/tutorial.md")
    new = names["new"]
    ventilated = new.at_decision(new.cohort.state["vent"]) == new.encoding.levels.index("1")
    assert ventilated.any() and names["on"].supported[ventilated].all()
    assert not names["off"].supported[ventilated].any()
    assert "Poor overlap" in Path("icu/model/report.html").read_text()


def test_a_runs_model_and_a_sweeps_table():
    assert follow("docs/experiments.md")["draws"].shape == (4, 500, 3)
    table = pd.read_csv("outputs/comparison.csv").query("source == 'yours' and learner == 'orthogen'")
    assert dict(zip(table["encoder"], table["n"], strict=True)) == {"tuned": 2, "gru": 2}


def test_parts_from_outside_the_package(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    names = follow("docs/extending.md")
    result = json.loads(Path("outputs/own/result.json").read_text())
    assert [result[key] for key in ("dataset", "encoder", "backbone")] == ["walk", "lstm", "laplace"]
    assert list(result["scores"]) == ["orthogen", "overlap", "sharper", "followers"]
    assert all(score < 5 * result["floor"] for score in result["scores"].values())
    effects = json.loads(Path("outputs/effects/result.json").read_text())
    assert effects["baseline"] == 1 and max(effects["scores"].values()) < 0.3
    short = json.loads(Path("outputs/short/result.json").read_text())["settings"]
    assert (short["trainer"]["epochs"], short["encoder"]["width"], short["backbone"]["bins"]) == (2, 30, 10)
    assert set(pd.read_csv("outputs/both.csv")["recipe"]) == {"tuned", "short"}
    network = names["model"].fitted.plans["on"].predictor.network[0]
    assert (network.encoder.lstm.hidden_size, type(network.family.backbone).__name__) == (8, "Laplace")


def test_the_map_of_the_code_names_every_package_and_only_files_that_exist():
    package = ROOT / "src" / "orthogen"
    page = (ROOT / "docs" / "code.md").read_text()
    assert not [path for path in package.glob("*/__init__.py") if f"`{path.parent.name}/`" not in page]
    assert not [name for name in re.findall(r"`([\w/]+\.py)`", page) if not any(package.rglob(name))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#]+)", page.read_text())
    assert not [target for target in targets if not (page.parent / target).exists()]
