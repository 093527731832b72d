"""The options that several commands share."""

import sys
from argparse import Namespace
from dataclasses import fields
from pathlib import Path
from typing import Any

import pandas as pd

from orthogen.errors import InputError
from orthogen.estimator import Estimator
from orthogen.readers.files import file_and_sheet
from orthogen.scales.outcomes import choose_outcome
from orthogen.system.files import require_no_input, require_writable, write_text
from orthogen.system.spreadsheets import as_csv
from orthogen.tables.query import Reading


def thresholds(options: Namespace, model: Estimator) -> dict[str, list[tuple[str, float]]]:
    """The risks that were asked for, by outcome."""
    outcomes = model.fitted.encoding.outcomes
    asked = [(side, value) for side in ("below", "above") for value in getattr(options, side)]
    if asked and not outcomes:
        raise InputError("--below and --above are for a measured outcome, and this study has only an event.")
    chosen = (
        outcomes
        if options.outcome is None or not outcomes
        else [outcomes[choose_outcome(outcomes, options.outcome)]]
    )
    return {outcome.name: asked if outcome in chosen else [] for outcome in outcomes}


def require_output(path: Path, overwrite: bool, inputs: list[Path]) -> None:
    require_writable(path)
    if path.is_file() and not overwrite:
        raise InputError(f"{path} exists. Choose another name, or add --overwrite.")
    require_no_input(path, inputs)


def reading(options: Namespace) -> dict[str, Any]:
    return {part.name: getattr(options, part.name) for part in fields(Reading)}


def patients_table(options: Namespace) -> Path | list[Path]:
    return options.table if len(options.table) > 1 else options.table[0]


def patients_files(options: Namespace) -> list[Path]:
    return [file_and_sheet(path)[0] for path in (*options.table, options.join) if path is not None]


def write_table(table: pd.DataFrame, path: Path | None) -> None:
    text = as_csv(table, digits=10)
    if path is None:
        sys.stdout.write(text)
    else:
        write_text(path, text)
