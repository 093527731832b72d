"""Runs the docs' examples as written, with fewer epochs and patients."""

import json
import re
import shlex
from pathlib import Path

import pytest
from helpers import ROOT, TINY, command, quick_settings

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture(autouse=True)
def quick(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("orthogen.estimator.Settings", quick_settings)


def blocks(page):
    return re.findall(r"```(\w*)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def follow(page):
    names = {}
    for language, code in blocks(page):
        if language == "python":
            exec(code, names)
        elif language == "yaml":
            Path("demo/own.yaml").write_text(code)
            command("check", "demo/own.yaml")
        elif language == "sh":
            for line in code.replace("--patients 5000", "--patients 600").splitlines():
                command(*shlex.split(line)[1:])
    return names


def test_the_readme_and_the_analysts_pages():
    follow("README.md")
    assert "<img" in Path("demo/model/report.html").read_text()
    assert follow("docs/your-data.md")["p"].supported.all()
    assert follow("docs/trust.md")["effect"].upper < 0


def test_the_icu_tutorial(data_file):
    data_file("physionet2012/set-c.tar.gz")
    names = follow("docs/tutorial.md")
    assert len(names["ventilated"]) and names["on"].supported[names["ventilated"]].all()
    assert "Poor overlap" in Path("icu/model/report.html").read_text()


MORE_METHODS = """
from orthogen.benchmarks.base import Dataset
from orthogen.benchmarks.synthetic import Synthetic
from orthogen.learning.weights import Learner, Orthogonal, RegressionAdjusted


class Halfway(Learner):
    name = "halfway"

    def weights(self, ratios):
        return (Orthogonal().weights(ratios) + RegressionAdjusted().weights(ratios)) / 2


class Short(Dataset):
    def build(self, tau, seed):
        return Synthetic(100, 50, 3, steps=5).build(tau, seed)
"""


def test_a_backbone_a_learner_and_a_data_set_from_outside_the_package(tmp_path, monkeypatch):
    shown = dict(blocks("docs/experiments.md"))
    files = {
        "my_methods.py": shown["python"] + MORE_METHODS,
        "my_configs/backbone/laplace.yaml": shown["yaml"],
        "my_configs/learner/halfway.yaml": "halfway: {_target_: my_methods.Halfway}",
        "my_configs/dataset/short.yaml": "_target_: my_methods.Short",
    }
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    chosen = ["backbone=laplace", "learner=halfway", "dataset=short"]
    command("run", "--config-dir", "my_configs", *chosen, *TINY[3:], "out=run")
    result = json.loads(Path("run/result.json").read_text())
    assert (result["backbone"], result["dataset"], result["patients_scored"]) == ("laplace", "short", 3)
    assert result["floor"] < result["scores"]["halfway"] < 3


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#]+)", page.read_text())
    assert not [target for target in targets if not (page.parent / target).exists()]
