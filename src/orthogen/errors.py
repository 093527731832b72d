"""Errors whose message is meant for the user; the command line shows them without a traceback."""


class OrthoGenError(Exception):
    """Base of every error that OrthoGen raises on purpose."""


class InputError(OrthoGenError, ValueError):
    """The data, a plan or a setting cannot be used as given."""


class TrainingError(OrthoGenError, RuntimeError):
    """A fit or a draw gave no finite result."""
