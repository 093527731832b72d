"""Keeps Lightning from changing the caller's process: its logs, and what its signals do."""

import logging
import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from pytorch_lightning import Callback, LightningModule, Trainer


@contextmanager
def quiet_lightning() -> Iterator[None]:
    loggers = [logging.getLogger(name) for name in ("pytorch_lightning", "lightning_fabric")]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
        try:
            for logger in loggers:
                logger.setLevel(logging.ERROR)
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)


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
