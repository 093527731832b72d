"""The commit and the hardware that a result comes from."""

import platform
import subprocess
from pathlib import Path

import torch

from orthogen.experiment.schema import PACKAGE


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
    return f"{names[0] if names else platform.machine()}, {threads} {'threads' if threads > 1 else 'thread'}"
