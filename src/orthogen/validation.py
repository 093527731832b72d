"""Range checks for settings."""

import math

from orthogen.errors import InputError


def require_at_least(low: float, settings: object, *names: str) -> None:
    for name in names:
        value = getattr(settings, name)
        if not value >= low or math.isinf(value):
            raise InputError(f"{name} must be a finite number of at least {low}, not {value}.")


def require_share(settings: object, *names: str) -> None:
    for name in names:
        value = getattr(settings, name)
        if not 0 <= value < 1:
            raise InputError(f"{name} must be at least 0 and below 1, not {value}.")


def require_one_of(choices: tuple[str, ...], settings: object, name: str) -> None:
    value = getattr(settings, name)
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not '{value}'.")
