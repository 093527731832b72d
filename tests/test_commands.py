"""The analyst's commands, the report and the plots."""

import io
import re
from html.parser import HTMLParser

import pandas as pd
import pytest
from helpers import command, failure, quick_estimator

import orthogen as og
from orthogen.app.clinics import ROLES
from orthogen.app.report import Question, render_report


@pytest.fixture
def study(tmp_path):
    command("example", tmp_path, "--patients", 200)
    return tmp_path / "study.yaml"


@pytest.fixture
def saved(model, tmp_path):
    model.save(tmp_path / "model")
    return tmp_path / "model"


def test_check_shows_counts_and_a_timeline_that_match_the_table(study, capsys, monkeypatch):
    monkeypatch.setattr("orthogen.training.loop.build_trainer", None)
    command("check", study)
    text, table = capsys.readouterr().out, pd.read_csv(study.with_name("patients.csv"))
    assert re.search(rf"rows +{len(table)}\n", text) and re.search(
        rf"kept +{(table['hour'] <= 4).sum()}\n", text
    )
    patient, at = map(int, re.search(r"Patient '(\d+)', plan 'on', at=(\d)", text).groups())
    dbp = table.set_index(["patient", "hour"]).loc[(patient, at + 3), "dbp"]
    assert f"outcome:  dbp = {dbp:g} (hour {at + 3})" in text and "deaths count as dropout" in text


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("after_treatment: []", "", "lacks 'after_treatment'"),
        ("covariates", "covariate", "unknown key 'covariate'. Did you mean covariates"),
        ("patients.csv", "absent.csv", "Cannot read .*absent.csv"),
        ("off:", "on:", "'on' is given twice"),
        ("[0, 0, 0]", "[0, 0", "not valid YAML"),
        ("[]  #", "[]\ncategorical: [x]  #", "categorical lists 'x'"),
        ("[0, 0, 0]", "[7]\nstep: -1", "(?s)2 problems.*step must be.*'7' is not a level"),
        ("at: 4", "at: soon", "'at' must be a number"),
        ("at: 4", "at: 6", "cannot start at 6"),
        ("[1, 1, 1]\n  off: [0, 0, 0]", "[1, 2]\n  off: [x]", "(?s)2 problems.*plan 'on'.*plan 'off'"),
    ],
)
def test_a_bad_study_gets_a_message(study, capsys, old, new, message):
    study.write_text(study.read_text().replace(old, new))
    assert re.search(message, failure(capsys, "check", study))


def test_a_study_pasted_with_no_break_spaces_reads_as_a_typed_one(study, capsys):
    capsys.readouterr()
    command("check", study)
    typed = capsys.readouterr().out
    pasted = study.read_text().replace(": ", ":\xa0").replace("\n  ", "\n\xa0\xa0")
    study.write_text(pasted, encoding="utf-8")
    command("check", study)
    assert capsys.readouterr().out == typed and "plan 'on'" in typed


def test_predict_matches_the_library_and_writes_no_formula(model, saved, new_table, tmp_path, capsys):
    table = new_table.query("patient < 2").assign(patient=lambda t: t["patient"].map({0: "=1+1", 1: "007"}))
    table.to_csv(path := tmp_path / "new.csv", index=False)
    command("predict", saved, path, "--below", 60)
    written = pd.read_csv(io.StringIO(capsys.readouterr().out), dtype={"patient": str})
    assert written["patient"].tolist() == ["007", "'=1+1"] * 2 and written["outcome_time"].tolist() == [4] * 4
    assert written["y_below_60"][2:].tolist() == pytest.approx(
        model.predict(table, "off").prob(below=60).tolist()
    )


def test_no_command_overwrites_unasked(study, saved, capsys):
    assert "already holds a model" in failure(capsys, "fit", study, "--out", saved)
    assert "exists" in failure(capsys, "predict", saved, study, "--out", study)
    assert "exists" in failure(capsys, "report", saved, "--out", study)
    assert "exists" in failure(capsys, "example", study.parent)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [
            value for name, value in attributes if name in ("src", "href") or name.startswith("on")
        ]

    def handle_data(self, data):
        self.text += data


def test_the_report_holds_the_models_answers(model, saved):
    command("report", saved, "--at", 1, "--above", 70)
    page = Page((saved / "report.html").read_text())
    assert model.effect("on", "off", 1, above=70).text.replace("95% interval ", "") in page.text
    assert "carries no confidence interval" in page.text and "Poor overlap" not in page.text


def test_the_report_is_self_contained_and_escapes_users_text(clinic_table):
    name = '"><script>alert(1)</script> $\\frac{'
    table = clinic_table.head(1500).rename(columns={"y": name})
    table = table.assign(
        patient=table["patient"].map("SECRET-{}".format), drug=table["drug"].map({0: "<b>", 1: "<i>"})
    )
    model = quick_estimator({name: ["<i>"]}).fit(og.Panel(table, **ROLES | {"outcome": name}))
    html = render_report(model, Question())
    page = Page(html)
    assert not page.tags & {"script", "link", "b", "i"} and name in page.text and "SECRET" not in html
    assert page.links and all(
        link.startswith(("data:image/png", "data:text/csv", "#")) for link in page.links
    )


def test_the_patient_plot_shows_the_history_and_each_plans_risk(model, new_table):
    figure = og.plots.patient(model, new_table, 3, below=60)
    assert figure.axes[0].lines[0].get_ydata().tolist() == new_table.query("patient == 3")["y"].tolist()
    risks = {plan: model.predict(new_table, plan).prob(below=60)[3] for plan in model.plans}
    assert [t.get_text() for t in figure.legends[0].texts] == [
        f"{p}, at hour 4: {r:.0%} below 60" for p, r in risks.items()
    ]
