"""Errors whose message is meant for the user; the command line shows them without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager


class OrthoGenError(Exception):
    """Base of every error that OrthoGen raises on purpose."""


class InputError(OrthoGenError, ValueError):
    """The data, a plan or a setting cannot be used as given. `messages` has one entry per problem."""

    def __init__(self, *messages: str) -> None:
        listed = f"{len(messages)} problems:" + "".join(f"\n- {message}" for message in messages)
        super().__init__(messages[0] if len(messages) == 1 else listed)
        self.messages = messages


class TrainingError(OrthoGenError, RuntimeError):
    """A fit or a draw gave no finite result."""


class Problems:
    """Collects input errors, so that a user can mend them all in one go."""

    def __init__(self) -> None:
        self.messages: list[str] = []

    @contextmanager
    def noted(self) -> Iterator[None]:
        """Records an `InputError` from the block, and goes on after it."""
        try:
            yield
        except InputError as error:
            self.messages += [m for m in error.messages if m not in self.messages]

    def raise_any(self) -> None:
        if self.messages:
            raise InputError(*self.messages)
