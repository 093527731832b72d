"""Mends the command lines on which Hydra would give a traceback, or say nothing."""

import re
from collections.abc import Sequence

from orthogen.errors import InputError
from orthogen.experiment.schema import CONFIGS

NOT_TEXT = re.compile(r"[-+]?[\d.]+(e[-+]?\d+)?|true|false", re.IGNORECASE)


def mended(arguments: Sequence[str]) -> list[str]:
    groups = {path.name for path in CONFIGS.iterdir() if path.is_dir()}
    has_tau = any(argument.startswith("tau=") for argument in arguments)
    result = []
    for argument in arguments:
        key, _, value = argument.partition("=")
        if key == "horizon" and re.match(r"-?\d|range\(", value):
            if not has_tau:
                result.append(f"tau={value}")
        elif key == "logger" and value.startswith("["):
            raise InputError("logger takes one logger. curves.csv is written whichever it is.")
        elif key.lstrip("+") in groups and any(map(NOT_TEXT.fullmatch, value.split(","))):
            result.append(f"{key}={','.join(map(repr, value.split(',')))}")
        else:
            result.append(argument)
    return result
