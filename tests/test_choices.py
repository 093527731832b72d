"""Plans side by side for single patients, in Python and on the command line."""

import io

import numpy as np
import pandas as pd
import pytest
from helpers import PLAIN, command, failure, plain_panel, plain_table, quick_estimator

import orthogen as og
from orthogen.benchmarks.small_studies import PROCESSES

PLANS = {"off": [0], "on": [1], "if high": ["1 if M > 0 else 0"], "longer": [1, 1]}
ROLES = {"covariates": ["L", "M"]}
NEW = pd.DataFrame({"id": ["=a", "bb", "cc", "dd"], "t": 0, "L": [0, 0, 0, 500], "M": [-1.5, 0.01, 1.5, 0]})


def changes_sign(table, rng):
    return table["L"] + table["M"] * table["A"] + rng.standard_normal(len(table))


@pytest.fixture(scope="module")
def table():
    return plain_table(changes_sign, patients=1200, steps=2)


@pytest.fixture(scope="module")
def model(table):
    return quick_estimator(PLANS, thresholds=[0]).fit(plain_panel(table, **ROLES))


@pytest.fixture(scope="module")
def folder(model, table, tmp_path_factory):
    folder = tmp_path_factory.mktemp("choices")
    model.save(folder / "model")
    NEW.to_csv(folder / "new.csv", index=False)
    table.to_csv(folder / "patients.csv", index=False)
    lines = {"file": "patients.csv", **PLAIN, **ROLES, "plans": PLANS}
    (folder / "study.yaml").write_text("".join(f"{key}: {value}\n" for key, value in lines.items()))
    return folder


def test_verdicts_follow_the_sign_of_each_patients_effect(model):
    found = model.compare_plans(NEW, "off")
    assert found["verdict"].unstack().loc[NEW["id"], ["off", "on", "if high"]].to_numpy().tolist() == [
        ["reference", "lower", "same"],
        ["reference", "cannot tell", "cannot tell"],
        ["reference", "higher", "higher"],
        ["withheld"] * 3,
    ]
    on = found.xs("on", level="plan")
    assert (on["lower"] <= NEW["M"].to_numpy())[:3].all() and (NEW["M"].to_numpy() <= on["upper"])[:3].all()
    assert on["value"].equals(model.predict(NEW, "on").mean().rename("value"))
    assert "far outside the data" in on.loc["dd", "reason"]
    assert model.compare_plans(NEW, "off", force=True).loc[("dd", "on"), "verdict"] == "cannot tell"


def test_turning_the_question_round_turns_the_answer(model):
    forward = model.compare_plans(NEW, "off", "on", below=0, prefer="lower").xs("on", level="plan")[:3]
    backward = model.compare_plans(NEW, "on", ["off"], below=0).xs("off", level="plan")[:3]
    above = model.compare_plans(NEW, "off", ["on"], above=0).xs("on", level="plan")[:3]
    assert forward["verdict"].tolist() == ["worse", "cannot tell", "better"]
    for other in (backward, above):
        assert other["upper"].to_numpy() == pytest.approx(-forward["lower"].to_numpy(), abs=1e-4)
        assert (other["value"] - other["difference"] + other["lower"] > -1e-9).all()


def test_with_no_effect_hardly_anyone_gets_a_verdict():
    table = plain_table(lambda x, rng: 1 * (rng.random(len(x)) < 0.3 + 0.2 * (x["L"] > 0)), 600, 2)
    model = quick_estimator({"on": [1], "off": [0]}).fit(plain_panel(table, **ROLES))
    verdicts = model.compare_plans(table, "off", at=1).xs("on", level="plan")["verdict"]
    assert (verdicts == "cannot tell").mean() > 0.95


def test_patients_predictions_gain_from_the_regressions_curves():
    process = PROCESSES["interacting"]
    table = process.table(100, 800)
    model = quick_estimator({"on": [1] * 3}, learner="pi").fit(og.Panel(table, **process.roles))
    new = process.table(101, 200).query("t == 0")
    truth = process.patient_means(new, 1, 500)
    design = np.column_stack([np.ones(200), new[["L", "M", "age", "sex"]]])
    best_line = np.linalg.lstsq(design, truth)[1][0] / 200
    assert ((model.predict(new, "on", 200, at=0, force=True).mean() - truth) ** 2).mean() < 0.7 * best_line


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"reference": "longer"}, "no other plan of 2 steps"),
        ({"reference": "off", "plans": ["longer"]}, "differ in length"),
        ({"reference": "off", "prefer": "best"}, "prefer must be"),
        ({"reference": "usual"}, "was not fitted"),
    ],
)
def test_bad_questions_are_refused(model, arguments, message):
    with pytest.raises(og.InputError, match=message):
        model.compare_plans(NEW, **arguments)


def test_the_command_gives_the_librarys_table_and_a_picture(model, folder, capsys):
    asked = ["compare", folder / "model", folder / "new.csv", "--reference", "off"]
    command(
        *asked, "--below", 0, "--prefer", "lower", "--id", "=a", "--id", "cc", "--plot", folder / "choice.png"
    )
    written = pd.read_csv(io.StringIO(capsys.readouterr().out))
    expected = model.compare_plans(NEW, "off", below=0, prefer="lower").loc[["=a", "cc"]]
    assert written["verdict"].tolist() == expected["verdict"].tolist() and written["id"][0] == "'=a"
    assert written["upper"].to_numpy() == pytest.approx(expected["upper"].to_numpy())
    assert (folder / "choice.png").read_bytes().startswith(b"\x89PNG")
    assert "exists" in failure(capsys, *asked, "--plot", folder / "choice.png")
    assert "no patient 'z'" in failure(capsys, *asked, "--id", "z")
    assert "--study" in failure(capsys, *asked, "--below", 0.37)
    command(*asked, "--below", 0.37, "--study", folder / "study.yaml")
    written = pd.read_csv(io.StringIO(capsys.readouterr().out))
    expected = model.compare_plans(NEW, "off", below=0.37)
    assert written["lower"].to_numpy() == pytest.approx(expected["lower"].to_numpy(), nan_ok=True, abs=1e-5)


def test_the_report_has_ratios_subgroups_and_the_test(folder):
    command("report", folder / "model", "--study", folder / "study.yaml", "--by", "M > 0")
    page = (folder / "model" / "report.html").read_text()
    assert all(text in page for text in ("&#39; over &#39;", "by M &gt; 0", "most clearly with M"))


def test_many_patients_are_drawn_in_order(model, table):
    figure = og.plots.comparison(model.compare_plans(table.query("id < 100"), "off", at=0))
    assert [axes.get_title().split(":")[0] for axes in figure.axes] == ["on", "if high"]
    assert (np.diff(figure.axes[0].lines[0].get_xdata()) >= 0).all()
