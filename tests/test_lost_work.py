"""Signals in real processes, and what `--out` and `--overwrite` may do to files."""

import os
import signal
import stat
import subprocess
import sys
import time

import psutil
import pytest
from helpers import ROOT, TINY, command, failure, quick_estimator, quick_settings

from orthogen.system.stopping import stoppable

ENDINGS = [(signal.SIGTERM, 143, "Terminated.\n"), (signal.SIGINT, 130, "Interrupted.\n")]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture(autouse=True)
def ctrl_c_is_heard():
    """A shell that runs the tests in the background has them ignore it."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.setattr("orthogen.estimator.Settings", quick_settings)
    command("example", tmp_path, "--patients", 200)
    with (tmp_path / "study.yaml").open("a") as file:
        file.write("compare: false\n")
    return tmp_path / "study.yaml"


@pytest.fixture
def saved(model, tmp_path):
    model.save(tmp_path / "model")
    return tmp_path / "model"


def signal_while_training(monkeypatch, number):
    monkeypatch.setattr(
        "orthogen.training.module.NetworkModule.on_before_backward", lambda *_: signal.raise_signal(number)
    )


@pytest.mark.parametrize(("number", "status", "line"), ENDINGS)
def test_a_stopped_fit_says_so_and_fails(study, monkeypatch, capsys, number, status, line):
    signal_while_training(monkeypatch, number)
    with pytest.raises(SystemExit) as stopped:
        command("fit", study, "--out", study.parent / "model")
    assert (stopped.value.code, capsys.readouterr().err) == (status, line)
    assert not (study.parent / "model").exists()


def test_a_save_that_is_stopped_leaves_the_folder_as_it_was(saved, clinic_panel, monkeypatch):
    before = sorted(saved.iterdir())
    other = quick_estimator({"other": [1]}, learner="pi").fit(clinic_panel)
    monkeypatch.setattr("orthogen.storage.folder.write_text", lambda *_: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        other.save(saved, overwrite=True)
    assert sorted(saved.iterdir()) == before


def test_a_command_that_swallows_the_signal_still_fails():
    with pytest.raises(SystemExit) as stopped, stoppable():
        try:
            signal.raise_signal(signal.SIGTERM)
        except BaseException:
            raise ImportError from None
    assert stopped.value.code == 143


def test_ctrl_c_in_the_library_is_a_keyboard_interrupt_every_time(clinic_panel, monkeypatch):
    signal_while_training(monkeypatch, signal.SIGINT)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            quick_estimator({"on": [1]}, compare=True).fit(clinic_panel)


def test_sigterm_in_the_library_ends_the_process_as_it_would_any_other():
    script = """
import signal, numpy, orthogen as og
from orthogen.app.clinics import ROLES, Clinic
from orthogen.training.module import NetworkModule
NetworkModule.on_before_backward = lambda *_: signal.raise_signal(signal.SIGTERM)
og.Estimator({"on": [1]}).fit(og.Panel(Clinic().table(200, numpy.random.default_rng(0)), **ROLES))
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGTERM


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(("number", "status", "line"), [*ENDINGS, (signal.SIGKILL, -9, None)])
def test_a_stopped_sweep_leaves_no_workers(tmp_path, number, status, line):
    endless = [*TINY[:3], "trainer.epochs=100000", "trainer.patience=100000", "cache=false", "seed=100,101"]
    sweep = subprocess.Popen(
        [sys.executable, ROOT / "run.py", "-m", *endless, f"out={tmp_path}"],
        env=os.environ | {"ORTHOGEN_JOBS": "2"},
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    try:
        wait_until(lambda: sum(path.stat().st_size > 200 for path in tmp_path.glob("*/curves.csv")) == 2)
        workers = psutil.Process(sweep.pid).children(recursive=True)
        send = os.killpg if number == signal.SIGINT else os.kill  # a terminal signals the whole group
        send(sweep.pid, number)
        said = sweep.communicate(timeout=60)[1]
        wait_until(lambda: all(map(is_gone, workers)), 30)
    except BaseException:
        os.killpg(sweep.pid, signal.SIGKILL)
        raise
    assert len(workers) >= 2 and sweep.returncode == status
    assert line is None or said == line


@pytest.mark.parametrize("out", ["study.yaml/model", "x" * 300, "new/" + "x" * 300, "/proc/model"])
def test_a_folder_that_cannot_be_written_is_found_before_the_fit(study, monkeypatch, capsys, out):
    monkeypatch.setattr("orthogen.training.loop.build_trainer", None)
    before = sorted(study.parent.iterdir())
    assert "Cannot write" in failure(capsys, "fit", study, "--out", study.parent / out)
    assert sorted(study.parent.iterdir()) == before


def test_a_record_folder_that_cannot_be_written_is_found_before_the_fit(study, monkeypatch, capsys):
    monkeypatch.setattr("orthogen.training.loop.build_trainer", None)
    assert "Cannot write" in failure(capsys, "run", *TINY, f"out={study.parent}/run", f"record={study}/rows")


def test_overwriting_a_model_removes_its_report_and_keeps_its_permissions(study, saved):
    (saved / "report.html").write_text("about the old model")
    for path in saved.iterdir():
        path.chmod(0o640)
    command("fit", study, "--out", saved, "--overwrite")
    modes = {path.suffix: stat.S_IMODE(path.stat().st_mode) for path in saved.iterdir()}
    assert modes == {".json": 0o640, ".safetensors": 0o640}


def test_overwriting_a_file_keeps_its_permissions_and_links(saved, new_table, tmp_path):
    new_table.to_csv(table := tmp_path / "new.csv", index=False)
    (private := tmp_path / "private.csv").touch(0o600)
    (link := tmp_path / "link.csv").symlink_to(private)
    command("predict", saved, table, "--out", link, "--overwrite")
    assert link.is_symlink() and private.read_text().startswith("patient,plan")
    assert stat.S_IMODE(private.stat().st_mode) == 0o600


def test_a_pipe_is_written_to_and_never_replaced(saved, new_table, tmp_path):
    new_table.head(3).to_csv(table := tmp_path / "new.csv", index=False)
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    command("predict", saved, table, "--out", pipe, "--overwrite")
    assert pipe.is_fifo() and os.read(reader, 12) == b"patient,plan"
    os.close(reader)


def test_no_command_replaces_its_own_input(study, saved, capsys):
    table = study.with_name("patients.csv")
    (alias := study.with_name("alias.csv")).hardlink_to(table)
    inputs = {path: path.read_bytes() for path in (study, table, *saved.iterdir())}
    for target in (table, alias, *saved.iterdir()):
        assert "own input" in failure(capsys, "predict", saved, table, "--out", target, "--overwrite")
    for target in inputs:
        assert "own input" in failure(
            capsys, "report", saved, "--study", study, "--out", target, "--overwrite"
        )
    assert all(path.read_bytes() == content for path, content in inputs.items())
