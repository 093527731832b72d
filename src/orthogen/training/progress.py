"""Shows how a fit is going: a live bar in a terminal, and a line per model anywhere else."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from orthogen.training.runtime import Epoch, Runtime


@contextmanager
def show_progress(runtime: Runtime, enabled: bool = True, after: float = 0.0) -> Iterator[Runtime]:
    """Yields the runtime with listeners added, which stay silent for the first `after` seconds."""
    console = Console(stderr=True, highlight=False, markup=False)
    start = time.monotonic()
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    bar = Progress(*columns, TimeElapsedColumn(), console=console, transient=True)
    task = bar.add_task("")

    def is_due() -> bool:
        return enabled and time.monotonic() - start >= after

    def on_epoch(epoch: Epoch) -> None:
        runtime.on_epoch(epoch)
        if is_due() and console.is_terminal:
            bar.start()
            bar.update(task, description=epoch.model, completed=epoch.number, total=epoch.total)

    def on_finish(epoch: Epoch) -> None:
        if is_due():
            kept = f"epoch {epoch.best}" if epoch.best else "its start"
            elapsed = time.monotonic() - start
            console.print(f"{elapsed:5.0f} s  fitted {epoch.model} ({epoch.number} epochs, kept {kept})")

    try:
        yield replace(runtime, on_epoch=on_epoch, on_finish=on_finish)
    finally:
        if bar.live.is_started:
            bar.stop()
