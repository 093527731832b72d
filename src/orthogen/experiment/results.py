"""Result files: what a run records of itself, and reading the rows back."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from orthogen.errors import InputError
from orthogen.experiment.keys import job_key
from orthogen.experiment.migrations import from_format_1
from orthogen.experiment.provenance import commit, hardware
from orthogen.learning.parts import Description
from orthogen.system.files import digest, write_text
from orthogen.training.devices import choose_device

RESULT_FORMAT = 2
PACKED = "rows.jsonl"


class Measured(TypedDict):
    """What a task finds. docs/experiments.md describes the fields."""

    metric: str
    scores: dict[str, float]
    medians: NotRequired[dict[str, float]]
    worst_shares: NotRequired[dict[str, float]]
    floor: NotRequired[float | None]
    baseline: NotRequired[float | None]
    patients_scored: NotRequired[int]
    mean_ratio: NotRequired[list[float] | None]
    seconds: NotRequired[dict[str, float]]
    reused: NotRequired[bool]
    factors: NotRequired[list[float]]
    bias: NotRequired[dict[str, list[float]]]
    standard_error: NotRequired[dict[str, list[float]]]


class Result(Measured):
    """A row: what was found, by which job, and where."""

    format: int
    dataset: str
    backbone: str
    recipe: str
    encoder: str
    tau: int
    seed: int
    task: str
    label: str
    device: str
    hardware: str
    commit: str | None
    method_version: int
    data: str
    key: str
    finished: str
    settings: dict[str, Description]


def write_result(path: Path, result: Mapping[str, Any]) -> None:
    lines = (f" {json.dumps(key)}: {json.dumps(x, allow_nan=False)}" for key, x in result.items())
    write_text(path, "{\n" + ",\n".join(lines) + "\n}\n")


def read_results(folder: Path) -> list[Result]:
    """Every row in a folder, packed or loose."""
    return [row for path in row_files(folder) for row in read_rows(path)]


def row_files(folder: Path) -> list[Path]:
    return [*sorted(folder.glob("*.jsonl")), *sorted(folder.glob("*.json"))]


def read_rows(path: Path) -> list[Result]:
    return [brought_up_to_date(row) for row in stored_rows(path)]


def stored_rows(path: Path) -> list[dict[str, Any]]:
    """As they were written. A row that cannot be parsed counts as missing, and is run again."""
    rows = []
    content = path.read_bytes()
    for text in content.splitlines() if path.suffix == ".jsonl" else [content]:
        try:
            row = json.loads(text)
        except ValueError:
            continue
        if not isinstance(row, dict) or not isinstance(row.get("format"), int):
            continue
        if row["format"] > RESULT_FORMAT:
            raise InputError(f"{path} was written by a newer OrthoGen. Upgrade to read it.")
        if "settings" in row:
            rows.append(row)
    return rows


def brought_up_to_date(stored: dict[str, Any]) -> Result:
    """A key is worked out from the settings, never trusted, so every release agrees on it."""
    row: Any = from_format_1(stored) if stored["format"] == 1 else stored
    return row | {"key": job_key(row["settings"], row["tau"], row["seed"], row["method_version"])}


def variant(row: Result) -> str:
    """A later row with the same variant replaces an earlier one."""
    return digest(
        [
            row["key"],
            sorted(row["scores"]),
            row["settings"]["learner"],
            row["task"],
            row["label"],
            row["hardware"],
        ]
    )


def pack(folder: Path) -> None:
    """Moves a folder's loose rows into its one packed file. Run it while no job writes there."""
    files = {path: stored_rows(path) for path in row_files(folder)}
    rows = sorted((row for found in files.values() for row in found), key=lambda row: row.get("finished", ""))
    latest = {variant(brought_up_to_date(row)): row for row in rows}
    if latest:
        write_text(folder / PACKED, "".join(f"{json.dumps(row)}\n" for row in latest.values()))
    for path, found in files.items():
        if found and path.suffix == ".json":
            path.unlink()


def record_study(path: Path, figures: Mapping[str, Any], device: str) -> None:
    """Writes a script's figures with their commit, and the hardware of the `device` that its networks had."""
    origin = {"format": RESULT_FORMAT, "commit": commit(), "hardware": hardware(choose_device(device))}
    write_result(path, origin | dict(figures))
