"""A study file: the table, how to read it, the plans, and how to fit them."""

import difflib
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from orthogen.data.limits import MAX_TREATMENT_LEVELS
from orthogen.errors import InputError, Problems
from orthogen.estimator import Estimator
from orthogen.plans.rules import is_rule, level_of, noted_in_plan, written_plans
from orthogen.readers.cells import as_labels
from orthogen.readers.files import read_table
from orthogen.tables.panel import Panel
from orthogen.tables.placement import column

REQUIRED = ("file", "id", "time", "treatment", "after_treatment", "plans")
PANEL_KEYS = (
    *REQUIRED[1:-1],
    "outcome",
    "event",
    "competing",
    "censored",
    "discharge",
    "covariates",
    "static",
    "categorical",
    "step",
    "follow_up",
    "decimal",
    "date_order",
    "numeric",
    "entry",
    "outcome_kind",
    "outcome_shape",
    "outcome_range",
    "point_masses",
    "final",
    "absorbing",
    "cluster",
    "propensity",
)
ESTIMATOR_KEYS = (
    "plans",
    "learner",
    "backbone",
    "encoder",
    "horizon",
    "seed",
    "thresholds",
    "at",
    "among",
    "subgroups",
    "compare",
)
NAME_LISTS = (
    "outcome",
    "after_treatment",
    "covariates",
    "static",
    "categorical",
    "numeric",
    "final",
    "absorbing",
    "subgroups",
)
TRUE_OR_FALSE = ("compare", "discharge")
OPEN_ENDS = ("", "null", "~", "none")
TRUTH = {"true": True, "yes": True, "false": False, "no": False}
NO_BREAK_SPACE = "\N{NO-BREAK SPACE}".encode()
LAYOUT_SPACES = re.compile(rb"(?m)(^|:)( |%b)+" % NO_BREAK_SPACE)


def with_plain_spaces(text: bytes) -> bytes:
    """Text pasted from a page indents with no-break spaces, which YAML takes for letters."""
    return LAYOUT_SPACES.sub(lambda spaces: spaces[0].replace(NO_BREAK_SPACE, b" "), text)


class StudyLoader(yaml.BaseLoader):
    """Keeps every value as text, since YAML would turn plans named on and off into booleans."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        for (key, _), text in zip(node.value, keys, strict=True):
            if keys.count(text) > 1:
                raise yaml.MarkedYAMLError(problem=f"'{text}' is given twice", problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)


def each(read: Callable[[str], Any], value: Any) -> Any:
    """Reads a text, or every one in a list or a mapping."""
    if isinstance(value, list):
        return [each(read, item) for item in value]
    if isinstance(value, dict):
        return {key: each(read, item) for key, item in value.items()}
    return read(value)


def number(text: str) -> float:
    return int(parsed) if (parsed := float(text)).is_integer() else parsed


def range_end(text: str) -> float | None:
    return None if text.lower() in OPEN_ENDS else float(text.lower().replace(".inf", "inf"))


def typed(key: str, value: Any) -> Any:
    """A value of the type that its key needs."""
    try:
        if key in ("seed", "horizon", "thresholds", "at", "follow_up"):
            return each(number, value)
        if key in ("outcome_range", "point_masses"):
            return each(range_end, value)
        if key in TRUE_OR_FALSE:
            return TRUTH[value.lower()]
    except (ValueError, KeyError, AttributeError):
        raise InputError(
            f"'{key}' must be {'true or false' if key in TRUE_OR_FALSE else 'a number'}, not {value!r}."
        ) from None
    if key == "final" and isinstance(value, str):
        return TRUTH.get(value.lower(), value)
    if key in ("outcome_kind", "outcome_shape", "propensity") and isinstance(value, dict):
        return value
    if key != "plans" and not isinstance(value, str | list if key in NAME_LISTS else str):
        raise InputError(
            f"'{key}' must be {'a list of columns' if key in NAME_LISTS else 'one name'}, not {value!r}."
        )
    return value


@dataclass(frozen=True)
class Study:
    panel: Panel
    estimator: Estimator
    files: list[Path]

    @classmethod
    def read(cls, path: Path) -> "Study":
        """The table's path is relative to the study file."""
        try:
            written = yaml.load(with_plain_spaces(path.read_bytes()), StudyLoader)
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from error
        except yaml.YAMLError as error:
            raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
        if not isinstance(written, dict):
            raise InputError(f"{path} must map keys to values, starting with: {', '.join(REQUIRED)}.")
        problems = Problems()
        known = ("file", *PANEL_KEYS, *ESTIMATOR_KEYS)
        options: dict[str, Any] = {}
        for spelt, value in written.items():
            with problems.noted():
                key = spelt.strip().lower()
                if key not in known:
                    hint = " or ".join(difflib.get_close_matches(key, known, 1)) or ", ".join(known)
                    raise InputError(f"{path} has the unknown key '{spelt}'. Did you mean {hint}?")
                if value not in ("", "null", "~"):
                    options[key] = None  # present, even if its value is refused
                    options[key] = typed(key, value)
        hints = {"after_treatment": " List the columns measured after their row's treatment, or write []."}
        problems.messages += [
            f"{path} lacks '{key}'.{hints.get(key, '')}" for key in REQUIRED if key not in options
        ]
        if "outcome" not in options and "event" not in options:
            problems.messages.append(f"{path} lacks 'outcome'. Give that, or an 'event'.")
        problems.raise_any()
        with problems.noted():
            estimator = Estimator(**{key: options[key] for key in ESTIMATOR_KEYS if key in options})
        table = path.parent / Path(options["file"]).expanduser()
        with problems.noted():
            panel = Panel(table, **{key: options[key] for key in PANEL_KEYS if key in options})
        if problems.messages:
            note_unknown_levels(table, options, problems)
        problems.raise_any()
        return cls(panel, estimator, [path, table])


def note_unknown_levels(table: Path, options: dict[str, Any], problems: Problems) -> None:
    """The plans' levels can be checked even when the rest of the table has problems."""
    treatment = options["treatment"]
    with suppress(InputError):  # what stops this is already among the problems
        levels = as_labels(column(read_table(table, [treatment]), treatment))[1]
        for name, steps in written_plans(options["plans"]).items():
            for text in steps:
                if 1 < len(levels) <= MAX_TREATMENT_LEVELS and not is_rule(text, levels):
                    with noted_in_plan(problems, name, text):
                        level_of(text, levels, treatment)
