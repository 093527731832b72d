"""Shows how a fit is going: a live bar in a terminal, and a line per model anywhere else."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from orthogen.training.runtime import Epoch


@contextmanager
def show_progress(enabled: bool = True, after: float = 0.0) -> Iterator[Callable[[Epoch], None]]:
    """Yields a listener for epochs, which stays silent for the first `after` seconds."""
    console = Console(stderr=True, highlight=False, markup=False)
    start = time.monotonic()
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    bar = Progress(*columns, TimeElapsedColumn(), console=console, transient=True)
    task = bar.add_task("")

    def listen(epoch: Epoch) -> None:
        elapsed = time.monotonic() - start
        if not enabled or elapsed < after:
            return
        if console.is_terminal:
            bar.start()
            bar.update(task, description=epoch.model, completed=epoch.number, total=epoch.total)
        if epoch.number == epoch.total:
            console.print(f"{elapsed:5.0f} s  fitted {epoch.model} ({epoch.number} epochs)")

    try:
        yield listen
    finally:
        if bar.live.is_started:
            bar.stop()
