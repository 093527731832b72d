"""Keys, digests and formats must survive a change of the code's layout, and no change of its meaning."""

import dataclasses
import importlib
import json
import typing
from copy import deepcopy

import numpy as np
import pytest
from helpers import ROOT, TINY, command, run

import orthogen as og
from orthogen.experiment import keys
from orthogen.experiment.code_digests import code_digest
from orthogen.experiment.job import Job
from orthogen.experiment.results import pack, read_results
from orthogen.experiment.saved import load_run
from orthogen.nn.flow import FlowSettings
from orthogen.storage.schema import SavedModel

FORMATS = ROOT / "tests" / "formats"


@pytest.fixture(scope="module")
def settings():
    return Job.composed([]).described


def key(settings, **changes):
    changed = deepcopy(settings)
    for section, values in changes.items():
        changed[section] |= values
    return keys.job_key(changed, 3, 0, 1)


@pytest.fixture
def flow_defaults(monkeypatch):
    """Stands in for a later release, in which the flow's settings have these defaults."""

    def install(**defaults):
        fields = [(name, float, value) for name, value in defaults.items()]
        later = dataclasses.make_dataclass("FlowSettings", fields, bases=(FlowSettings,))
        monkeypatch.setitem(keys.COMPONENTS, "nf", later)
        keys.first_defaults.cache_clear()

    yield install
    keys.first_defaults.cache_clear()


def test_a_moved_class_keeps_its_key_and_another_class_does_not(settings):
    assert key(settings, backbone={"_target_": "orthogen.elsewhere.FlowSettings"}) == key(settings)
    assert key(settings, backbone={"_target_": "mine.FlowSettings"}) != key(settings)


def test_a_new_default_field_keeps_the_key_and_a_changed_default_does_not(settings, flow_defaults):
    before = key(settings)
    flow_defaults(tails=2.0, bound=5.0)
    assert key(settings, backbone={"tails": 2.0}) == key(settings) == before
    assert before not in (key(settings, backbone={"tails": 3.0}), key(settings, backbone={"bound": 5.0}))


def test_the_ledger_has_every_setting():
    assert keys.current_defaults().keys() <= json.loads(keys.LEDGER.read_text()).keys()


def test_every_setting_that_computes_changes_the_key(settings):
    for section in ("dataset", "backbone", "encoder", "trainer", "method", "corrupt"):
        for name in settings[section]:
            assert (key(settings, **{section: {name: "other"}}) == key(settings)) == (name in keys.DISPLAY)
    watching = Job.composed(["callbacks=[checkpoint,learning_rate]", "logger=none"])
    acting = Job.composed(["+callbacks.timer._target_=pytorch_lightning.callbacks.Timer"])
    assert watching.key == Job.composed([]).key != acting.key


def test_how_uneven_weights_are_handled_changes_only_their_learners_scores(tmp_path):
    changes = ["method.self_normalise=false", "method.skip_unweighted=false"]
    common = ["learner=all_and_naive", "recipe=paper", "trainer.batch_size=8"]
    tuned = [change.replace("false", "true") for change in changes]
    jobs = [Job.composed([*common, *how]) for how in (changes, tuned)]
    scores = [run(tmp_path, *common, *how)["scores"] for how in (changes, tuned)]
    for name in scores[0]:
        same = name in ("pi", "ra", "orthogen")
        assert (jobs[0].score_key(name) == jobs[1].score_key(name)) == same
        assert (scores[0][name] == scores[1][name]) == same


def test_a_code_digest_follows_imports_and_ignores_files_and_comments(tmp_path, monkeypatch):
    def digest(**modules):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        folder.mkdir()
        for name, text in modules.items():
            (folder / f"{name}.py").write_text(text)
        with monkeypatch.context() as patch:
            patch.syspath_prepend(folder)
            importlib.invalidate_caches()
            found = code_digest(["own_start"])
        return found

    start = "def f():\n    return g()\n"
    whole = digest(own_start=f"def g():\n    return 1\n{start}")
    split = f"from own_helper import g\n{start}"
    assert digest(own_start=split, own_helper='def g():\n    """One."""\n    return 1  # always\n') == whole
    assert digest(own_start=split, own_helper="def g():\n    return 2\n") != whole
    lazy = "def f():\n    from own_helper import g\n    return g\n"
    assert digest(own_start=lazy, own_helper="g = 1") != digest(own_start=lazy, own_helper="g = 2")


@pytest.mark.parametrize("module", ["elsewhere.py", "elsewhere/__init__.py", "elsewhere/in_namespace.py"])
@pytest.mark.parametrize(
    ("place", "record", "followed"),
    [
        ("cluster/site-packages", None, False),
        ("system/dist-packages", None, False),
        ("pip_target", "{module},,", False),
        ("project", None, True),
        ("project", "other/{module},,", True),
    ],
)
def test_a_code_digest_skips_libraries_wherever_they_are_installed(
    tmp_path, monkeypatch, module, place, record, followed
):
    library = tmp_path / place / module
    library.parent.mkdir(parents=True)
    if record:
        metadata = tmp_path / place / "some-1.0.dist-info"
        metadata.mkdir()
        (metadata / "RECORD").write_text(record.format(module=module))
    name = module.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
    (tmp_path / "own_start.py").write_text(f"import {name}\n")
    digests = set()
    for value in (1, 2):
        library.write_text(f"value = {value}\n")
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.syspath_prepend(tmp_path / place)
        digests.add(code_digest(["own_start"]))
    assert len(digests) == (2 if followed else 1)


def test_results_of_format_1_open_whole_and_say_what_was_really_run(tmp_path):
    stored = {path.stem: json.loads(path.read_text()) for path in (FORMATS / "results_1").glob("*.json")}
    rows = {row["label"]: row for row in read_results(FORMATS / "results_1")}
    for name, old in stored.items():
        assert all(rows[name][field] == old[field] for field in old.keys() - {"settings", "key"})
    tiny = [argument for argument in TINY if "grown_rows" not in argument]
    then = [*tiny, "continuation=stagewise", "trainer.backbone_rate=4", "trainer.correction_rate=0.1"]
    then.append("encoder.responses=false")
    today = Job.composed([*then, "learner=all"])
    assert rows["plain"]["key"] == rows["ignored"]["key"] == today.key
    assert rows["ignored"]["ignored"] == {"trainer.precision": "bf16-mixed"}
    adamw = [*then, "trainer.optimizer=adamw"]
    assert (
        Job.composed(adamw).key
        != rows["adamw"]["key"]
        == Job.composed([*adamw, "trainer.backbone_rate=1"]).key
    )
    assert rows["redraw"]["key"] not in (today.key, Job.composed([*then, "method.redraw=true"]).key)
    command("table", FORMATS / "results_1", "--out", tmp_path / "table")
    assert f"{stored['plain']['scores']['pi']:.4f}" in (tmp_path / "table.md").read_text()


def test_packing_loses_no_row_and_spares_other_files(tmp_path):
    for path in (FORMATS / "results_1").iterdir():
        (tmp_path / path.name).write_bytes(path.read_bytes())
    (tmp_path / "notes.json").write_text('{"format": 1, "mine": true}')
    before = {row["label"]: row for row in read_results(tmp_path)}
    for _ in range(2):
        pack(tmp_path)
    assert {row["label"]: row for row in read_results(tmp_path)} == before
    assert {path.name for path in tmp_path.iterdir()} == {"rows.jsonl", "notes.json"}


def saved_fields(kind, path=""):
    """Each field's path, and whether it has a default."""
    if dataclasses.is_dataclass(kind):
        hints = typing.get_type_hints(kind)
        for field in dataclasses.fields(kind):
            optional = (field.default, field.default_factory) != (dataclasses.MISSING,) * 2
            yield f"{path}{field.name}", optional
            yield from saved_fields(hints[field.name], f"{path}{field.name}.")
    for argument in typing.get_args(kind):
        yield from saved_fields(argument, path)


def test_no_saved_field_is_renamed_or_added_without_a_default():
    pinned = set((FORMATS / "model_2" / "fields.txt").read_text().split())
    fields = dict(saved_fields(SavedModel))
    assert pinned <= fields.keys()
    assert all(fields[name] for name in fields.keys() - pinned if name.rpartition(".")[0] in {"", *pinned})


def test_a_model_of_format_2_gives_its_answers():
    folder = FORMATS / "model_2"
    expected = json.loads((folder / "expected.json").read_text())
    model = og.load(folder)
    draws = model.predict(folder / "new.csv", "on", 3, at=1).samples
    assert draws == pytest.approx(np.array(expected["draws"]), abs=1e-3)
    assert model.average("on").estimate == pytest.approx(expected["average"])
    unnamed = model.predict(folder / "new.csv", [0, 1], 3, at=0)
    assert unnamed.samples == pytest.approx(np.array(expected["unnamed"]), abs=1e-3)
    assert model.predict(folder / "new.csv", "rule", 3, at=0).samples == pytest.approx(
        np.array(expected["rule"]), abs=1e-3
    )


def test_a_runs_model_of_format_1_gives_its_draws():
    folder = FORMATS / "run_model_1"
    expected = np.array(json.loads((folder / "expected.json").read_text()))
    assert load_run(folder, "cpu").sample("pi", 2) == pytest.approx(expected, abs=1e-3)
