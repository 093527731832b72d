import json
import shutil

import numpy as np
import pytest
from helpers import ROOT, quick_estimator
from safetensors.torch import load_file

import orthogen as og
from orthogen.app.clinics import ROLES
from orthogen.app.report import Question, render_report
from orthogen.storage import folder as folder_module


@pytest.fixture
def saved(model, tmp_path):
    model.save(tmp_path / "model")
    return tmp_path / "model"


def test_a_loaded_model_gives_the_same_answers(model, saved, new_table):
    loaded = og.load(saved)
    assert np.array_equal(loaded.predict(new_table, "on").samples, model.predict(new_table, "on").samples)
    for question in ({}, {"below": 57.25}, {"above": 60}):
        assert loaded.effect("on", "off", 1, **question) == model.effect("on", "off", 1, **question)
    assert loaded.cdf("off").equals(model.cdf("off")) and loaded.calibration("on") == model.calibration("on")
    loaded.save(saved.with_name("copy"))
    assert (saved.with_name("copy") / "model.json").read_bytes() == (saved / "model.json").read_bytes()


def test_another_threshold_needs_the_same_panel_again(model, saved, clinic_panel, clinic_table):
    loaded = og.load(saved)
    with pytest.raises(og.InputError, match="Pass the training data as panel="):
        loaded.average("on", below=61.3)
    assert loaded.average("on", below=61.3, panel=clinic_panel) == model.average("on", below=61.3)
    with pytest.raises(og.InputError, match="this one differs"):
        loaded.average("on", below=61.3, panel=og.Panel(clinic_table.iloc[5:], **ROLES))


def test_a_saved_model_holds_no_ids_rows_or_rare_text(clinic_table, tmp_path):
    table = clinic_table.head(5 * 333)
    ward = np.where(table["patient"] == 3, "SECRET-ward", "general")
    table = table.assign(patient=table["patient"].map("SECRET-{}".format), ward=ward)
    panel = og.Panel(table, **ROLES | {"static": ["ward"]})
    quick_estimator({"rule": ["1 if y < 60 else 0"]}, learner="pi", backbone="dm").fit(panel).save(tmp_path)
    files = sorted(tmp_path.iterdir())
    assert [path.suffix for path in files] == [".json", ".safetensors"]
    assert not any(b"SECRET" in path.read_bytes() for path in files)
    assert max(max(tensor.shape, default=0) for tensor in load_file(files[1]).values()) < 200
    assert og.load(tmp_path).predict(table.head(1), "rule").mean().notna().all()


def test_saving_never_destroys_a_model_unasked_or_halfway(model, saved, clinic_panel, monkeypatch):
    other = quick_estimator({"other": [1]}, learner="pi").fit(clinic_panel)
    (saved / "notes.txt").write_text("mine")
    with pytest.raises(og.InputError, match="already holds a model"):
        other.save(saved)

    def full_disk(*arguments):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(og.InputError, match="No space"):
        patch.setattr(folder_module, "write_text", full_disk)
        other.save(saved, overwrite=True)
    assert list(og.load(saved).plans) == ["on", "off"]
    other.save(saved, overwrite=True)
    assert list(og.load(saved).plans) == ["other"]
    assert len(list(saved.iterdir())) == 3 and (saved / "notes.txt").read_text() == "mine"


def edit(path, old, new):
    path.write_bytes(path.read_bytes().replace(old, new, 1))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: (f / "model.json").unlink(), "not a model folder"),
        (lambda f: (f / "model.json").write_text("{"), "damaged"),
        (lambda f: (f / "model.json").write_text("[]"), "damaged"),
        (lambda f: edit(f / "model.json", b'"seed": 0', b'"seed": 1'), "damaged.*checksum"),
        (lambda f: edit(f / "model.json", b'"format": 2', b'"format": 3'), "newer OrthoGen"),
        (lambda f: next(f.glob("*.safetensors")).unlink(), "damaged"),
        (lambda f: edit(next(f.glob("*.safetensors")), b"\0\0\0\0\0\0\0\0", b"\1" * 8), "damaged.*checksum"),
    ],
)
def test_a_damaged_or_newer_folder_is_refused(saved, damage, message):
    damage(saved)
    with pytest.raises(og.InputError, match=message):
        og.load(saved)


def test_a_model_of_format_1_still_opens_and_gives_its_answers(tmp_path):
    folder = shutil.copytree(ROOT / "tests" / "formats" / "model_1", tmp_path / "model")
    model, expected = og.load(folder), json.loads((folder / "expected.json").read_text())
    risks = model.predict(folder / "new.csv", "on").prob(below=65)
    assert risks.tolist() == pytest.approx(expected["risks"], abs=1e-4)
    assert model.average("on").estimate == pytest.approx(expected["average"])


@pytest.mark.parametrize(
    "name",
    [
        "model_1_binary_pi",
        "model_1_dates_whole_rule",
        "model_1_two_outcomes_dm",
        "model_1_ragged",
        "model_1_late_static",
    ],
)
@pytest.mark.parametrize("saved_again", [False, True])
def test_every_kind_of_format_1_model_gives_the_answers_that_it_gave(name, saved_again, tmp_path):
    folder = ROOT / "tests" / "formats" / name
    expected = json.loads((folder / "expected.json").read_text())
    model = og.load(folder)
    if saved_again:
        model.save(tmp_path)
        model = og.load(tmp_path)
    draws = model.predict(
        folder / "new.csv", "on", 3, at=1, whole_history=True, force="static" in name
    ).samples
    assert draws == pytest.approx(np.array(expected["draws"]), abs=1e-3)
    for question, estimate, se in expected["stored"]:
        answer = model.average("on", **question)
        assert (answer.estimate, answer.se) == pytest.approx((estimate, se))
    assert model.cdf("on", outcome="y")["estimate"].tolist() == pytest.approx(expected["cdf"])
    question, estimate = expected["recomputed"]  # from other draws
    panel = og.Panel(folder / "patients.csv", **ROLES | expected["roles"])
    assert model.average("on", **question, panel=panel).estimate == pytest.approx(estimate, abs=5e-3)
    assert "<img" in render_report(model, Question())
