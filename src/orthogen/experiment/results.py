"""Result files: what a run records of itself, and reading the rows back."""

import json
import platform
import subprocess
from pathlib import Path
from typing import Any

import torch

from orthogen.errors import InputError
from orthogen.experiment.keys import job_key
from orthogen.experiment.schema import PACKAGE
from orthogen.learning.problem import choose_device
from orthogen.system.files import write_text

RESULT_FORMAT = 1
Result = dict[str, Any]


def commit() -> str | None:
    """The checkout's commit, marked if code or configs differ from it. None when installed."""
    root = PACKAGE.parents[1]
    if not (root / ".git").exists():
        return None

    def git(*arguments: str) -> str:
        return subprocess.run(["git", "-C", root, *arguments], capture_output=True, text=True).stdout.strip()

    try:
        dirty = git("status", "--porcelain", "src", "configs")
        return git("rev-parse", "--short=12", "HEAD") + ("-dirty" if dirty else "")
    except FileNotFoundError:
        return None


def hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    threads = torch.get_num_threads()
    return f"{names[0] if names else platform.machine()}, {threads} thread{'s' * (threads > 1)}"


def write_result(path: Path, result: Result) -> None:
    lines = (f" {json.dumps(key)}: {json.dumps(x, allow_nan=False)}" for key, x in result.items())
    write_text(path, "{\n" + ",\n".join(lines) + "\n}\n")


def read_results(folder: Path) -> list[Result]:
    """Every row in a folder, packed or loose. One that cannot be parsed counts as missing."""
    return [brought_up_to_date(row) for path in row_files(folder) for row in stored_rows(path)]


def row_files(folder: Path) -> list[Path]:
    return [*sorted(folder.glob("*.jsonl")), *sorted(folder.glob("*.json"))]


def stored_rows(path: Path) -> list[Result]:
    rows = []
    content = path.read_bytes()
    for text in content.splitlines() if path.suffix == ".jsonl" else [content]:
        try:
            row = json.loads(text)
        except ValueError:
            continue
        if isinstance(row, dict) and "format" in row:
            if row["format"] > RESULT_FORMAT:
                raise InputError(f"{path} was written by a newer OrthoGen. Upgrade to read it.")
            rows.append(row)
    return rows


def brought_up_to_date(row: Result) -> Result:
    return row | {"key": job_key(row["settings"], row["tau"], row["seed"], row["method_version"])}


def record_study(path: Path, figures: Result) -> None:
    """Writes a study's figures with the commit and the hardware that gave them."""
    write_result(
        path, {"format": RESULT_FORMAT, "commit": commit(), "hardware": hardware(choose_device()), **figures}
    )
