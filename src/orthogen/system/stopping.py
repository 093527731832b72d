"""Ends a command on Ctrl-C or SIGTERM with one line and the shell's usual status."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

LINES = {signal.SIGINT: "Interrupted.", signal.SIGTERM: "Terminated."}
SIGNAL_STATUS = 128
GRACE_SECONDS = 10.0


class Stopped(BaseException):
    """Unwinds a command. It is no KeyboardInterrupt or SystemExit, which libraries catch and change."""


def announce(number: signal.Signals) -> int:
    print(LINES[number], file=sys.stderr, flush=True)
    return SIGNAL_STATUS + number


@contextmanager
def stoppable() -> Iterator[None]:
    """Lets the block clean up after a signal, and exits for it if the block swallows `Stopped`."""
    received: list[signal.Signals] = []
    deadline = threading.Timer(GRACE_SECONDS, lambda: os._exit(announce(received[0])))
    deadline.daemon = True

    def stop(number: int, frame: object) -> None:
        received.append(signal.Signals(number))
        if len(received) == 1:
            deadline.start()
            raise Stopped

    # A shell's background jobs ignore Ctrl-C on purpose, and only the main thread hears signals.
    heard = [number for number in LINES if signal.getsignal(number) != signal.SIG_IGN]
    in_main_thread = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, stop) for number in heard if in_main_thread}
    try:
        yield
    except KeyboardInterrupt:
        received.append(signal.SIGINT)
    finally:
        deadline.cancel()
        for number, handler in before.items():
            signal.signal(number, handler)
        if received:  # also where a half-done import turned `Stopped` into another error
            sys.exit(announce(received[0]))
