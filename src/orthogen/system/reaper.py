"""Ends the processes that a sweep started, also when the sweep itself is killed outright."""

import os
import subprocess
import sys
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress

import psutil

POLL_SECONDS = 0.25
GRACE_SECONDS = 2.0


def end(processes: Collection[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.terminate()
    for process in psutil.wait_procs(processes, GRACE_SECONDS)[1]:
        with suppress(psutil.Error):
            process.kill()


@contextmanager
def reaping() -> Iterator[None]:
    """If this process dies or is stopped inside the block, its descendants end too."""
    quiet = subprocess.DEVNULL
    reaper = subprocess.Popen(
        [sys.executable, "-m", __name__, str(os.getpid())],
        stdin=quiet,
        stdout=quiet,
        stderr=quiet,
        start_new_session=True,  # out of the reach of Ctrl-C
    )

    def dismiss() -> None:
        reaper.kill()
        reaper.wait()

    try:
        yield  # a signal passes both calls below, and so leaves the reaper on watch
    except (Exception, SystemExit):
        dismiss()
        raise
    dismiss()


def watch(parent: psutil.Process) -> None:
    """Orphans lose their parent's id, so they have to be noted while it lives."""
    descendants: set[psutil.Process] = set()
    with suppress(psutil.NoSuchProcess):
        while parent.status() != psutil.STATUS_ZOMBIE:
            descendants = {process for process in descendants if process.is_running()}
            descendants.update(parent.children(recursive=True))
            time.sleep(POLL_SECONDS)
    end(descendants - {psutil.Process()})


if __name__ == "__main__":
    watch(psutil.Process(int(sys.argv[1])))
