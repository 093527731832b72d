"""Study files are read under limits, and the quick commands stay quick."""

import os
import subprocess
import sys

import pytest
from helpers import command, failure

from orthogen.readers import files

BOMB = "a0: &a0 [1, 1, 1, 1]\n" + "".join(f"a{k}: &a{k} [{f'*a{k - 1}, ' * 30}]\n" for k in range(1, 7))


@pytest.fixture
def study(tmp_path):
    command("example", tmp_path, "--patients", 300)
    return tmp_path / "study.yaml"


@pytest.mark.parametrize(
    ("thresholds", "message"),
    [
        ("[" * 5000 + "]" * 5000, "nested over 10 deep in line 13"),
        ("&self [*self]", "nested over 10 deep"),
        ("[50]\n" + BOMB, "over 100,000 values"),
        ("[50]\n#" + "x" * 2**18, "may have 256 KiB"),
        ("[[50, 60], [70]]", "A threshold must be a finite number, not [50, 60]"),
        ("[50]\nresample: 1h", "resample must map keys to values"),
        ("[50]\nresample: {step: 1, agregate: mean}", "Did you mean 'aggregate'"),
        ("[50]\nlearner: best", "learner must be one of"),
    ],
    ids=range(8),
)
def test_a_study_file_past_a_limit_or_misshapen_is_refused(study, capsys, thresholds, message):
    study.write_text(study.read_text().replace("[50]", thresholds))
    assert message in failure(capsys, "check", study)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_a_study_file_reads_the_same_in_each_encoding(study, capsys, encoding):
    study.write_bytes(study.read_text().replace("  on:", "  früh:").encode(encoding))
    command("check", study)
    assert "Plan 'früh'" in capsys.readouterr().out


def test_example_and_check_import_no_more_than_they_need(tmp_path):
    script = f"""
import sys
from orthogen.cli import main
main(["example", r"{tmp_path}"])
assert "torch" not in sys.modules
main(["check", r"{tmp_path / "study.yaml"}"])
assert not {{"pytorch_lightning", "matplotlib", "scipy.stats", "scipy.optimize", "jinja2"}} & set(sys.modules)
"""
    assert (
        b"No problems found"
        in subprocess.run([sys.executable, "-c", script], check=True, capture_output=True).stdout
    )


def test_csv_files_leave_their_line_ends_to_the_platform_once(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "linesep", "\r\n")  # which pandas reads, and writing text here does not
    command("example", tmp_path, "--patients", 10)
    assert b"\r" not in (tmp_path / "patients.csv").read_bytes() + (tmp_path / "new.csv").read_bytes()


def test_predict_reads_its_table_once_for_all_plans(model, new_table, tmp_path, monkeypatch):
    model.save(tmp_path / "model")
    new_table.to_csv(tmp_path / "new.csv")
    reads = []
    read_path = files.read_path
    monkeypatch.setattr(files, "read_path", lambda *arguments: reads.append(1) or read_path(*arguments))
    command(
        "predict", tmp_path / "model", tmp_path / "new.csv", "--levels", 0, 1, "--plan", "on", "--draws", 5
    )
    assert len(reads) == 1
