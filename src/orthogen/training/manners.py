"""Keeps Lightning from changing the caller's process: its logs, and what its signals do."""

import logging
import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from pytorch_lightning import Callback, LightningModule, Trainer

LEVELS = {
    "pytorch_lightning": logging.ERROR,
    "lightning_fabric": logging.ERROR,
    # These two speak only when the user asks.
    "pytorch_lightning.profilers": logging.INFO,
    "pytorch_lightning.callbacks.model_summary": logging.INFO,
}


@contextmanager
def quiet_lightning() -> Iterator[None]:
    before = {name: logging.getLogger(name).level for name in LEVELS}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
        try:
            set_levels(LEVELS)
            yield
        finally:
            set_levels(before)


def set_levels(levels: dict[str, int]) -> None:
    for name, level in levels.items():
        logging.getLogger(name).setLevel(level)


class CallersSignals(Callback):
    """Lightning turns SIGTERM into an exit with status 0, and Ctrl-C into one with status 1.

    Give this to the Trainer, and enter it around `fit`, to undo both.
    """

    def __enter__(self) -> "CallersSignals":
        self.handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
        return self

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._restore()
        if trainer.received_sigterm:
            signal.raise_signal(signal.SIGTERM)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._restore()
        if isinstance(error, SystemExit) and isinstance(error.__context__, KeyboardInterrupt):
            raise error.__context__ from None

    def _restore(self) -> None:
        if threading.current_thread() is threading.main_thread():
            for number, handler in self.handlers.items():
                if handler is not None:  # None is a handler that Python did not install
                    signal.signal(number, handler)
