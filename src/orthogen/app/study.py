"""A study file: the table, how to read it, the plans, and how to fit them."""

import difflib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from orthogen.app.study_yaml import read_yaml
from orthogen.data.limits import MAX_TREATMENT_LEVELS
from orthogen.errors import InputError, Problems
from orthogen.inference.brief import Brief
from orthogen.plans.expressions import level_of
from orthogen.plans.written import is_rule, noted_in_plan, written_plans
from orthogen.readers.cells import Wanted, column, fold
from orthogen.readers.files import file_and_sheet, read_table
from orthogen.readers.levels import as_labels, dose_key
from orthogen.tables.panel import Panel
from orthogen.tables.starts import ALL, FIRST

if TYPE_CHECKING:
    from orthogen.estimator import Estimator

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
    "time_zone",
    "blanks",
    "limits",
    "resample",
    "doses",
)
BRIEF_KEYS = ("plans", "horizon", "seed", "thresholds", "at", "among", "subgroups", "eligible", "reference")
PARTS = ("learner", "backbone", "encoder")
ESTIMATOR_KEYS = (*BRIEF_KEYS, *PARTS, "compare")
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
    "blanks",
    "treatment",
    "doses",
)
TRUE_OR_FALSE = ("compare", "discharge")
OPEN_ENDS = ("", "null", "~", "none")
TRUTH = {"true": True, "yes": True, "false": False, "no": False}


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
    if key == "at" and isinstance(value, str) and value.lower() in (FIRST, ALL):
        return value.lower()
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
    if key in ("outcome_kind", "outcome_shape", "propensity", "blanks") and isinstance(value, dict):
        return value
    if key == "file" and isinstance(value, list):
        return value
    if key not in ("plans", "resample") and not isinstance(value, str | list if key in NAME_LISTS else str):
        raise InputError(
            f"'{key}' must be {'a list of columns' if key in NAME_LISTS else 'one name'}, not {value!r}."
        )
    return value


@dataclass(frozen=True)
class Study:
    """`options` are the arguments of its `Estimator`, and `files` all that it was read from."""

    panel: Panel
    brief: Brief
    options: dict[str, Any]
    files: list[Path]

    @property
    def names_parts(self) -> bool:
        """Whether it chooses any, so that checking it needs its `estimator`."""
        return any(key in self.options for key in PARTS)

    def estimator(self, device: str = "auto") -> "Estimator":
        return estimator_of(self.options | {"device": device})

    @classmethod
    def read(cls, path: Path) -> "Study":
        """Tables' paths are relative to the study file."""
        written = read_yaml(path)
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
        given = [*options, "after_treatment"] if "resample" in options else options
        problems.messages += [
            f"{path} lacks '{key}'.{hints.get(key, '')}" for key in REQUIRED if key not in given
        ]
        if "outcome" not in options and "event" not in options:
            problems.messages.append(f"{path} lacks 'outcome'. Give that, or an 'event'.")
        problems.raise_any()
        fitting = {key: options[key] for key in ESTIMATOR_KEYS if key in options}
        with problems.noted():
            brief = Brief.of(**{key: options[key] for key in BRIEF_KEYS if key in options})
        if any(key in options for key in PARTS):
            with problems.noted():
                estimator_of(fitting | {"device": "cpu"})
        files = [path]

        def located(name: Any) -> Path:
            if not isinstance(name, str):
                raise InputError(f"A table must be named by its path, not {name!r}.")
            table = path.parent / Path(name).expanduser()
            files.append(file_and_sheet(table)[0])
            return table

        table = (
            [*map(located, options["file"])]
            if isinstance(options["file"], list)
            else located(options["file"])
        )
        if isinstance(section := options.get("resample"), dict):
            options["resample"] = {
                key: located(x) if fold(key) == "join" else x for key, x in section.items()
            }
        with problems.noted():
            panel = Panel(table, **{key: options[key] for key in PANEL_KEYS if key in options})
        if (
            problems.messages
            and isinstance(options["treatment"], str)
            and not {"resample", "doses"} & set(options)
        ):
            note_unknown_levels(table, options, problems)
        problems.raise_any()
        return cls(panel, brief, fitting, files)


def estimator_of(options: dict[str, Any]) -> "Estimator":
    from orthogen.estimator import Estimator  # Lightning takes seconds

    return Estimator(**options)


def note_unknown_levels(table: Path | list[Path], options: dict[str, Any], problems: Problems) -> None:
    """The plans' levels can be checked even when the rest of the table has problems."""
    treatment = options["treatment"]
    with suppress(InputError):  # what stops this is already among the problems
        levels = as_labels(column(read_table(table, Wanted([treatment])), treatment), dose_key)[1]
        for name, steps in written_plans(options["plans"]).items():
            for text in steps:
                if 1 < len(levels) <= MAX_TREATMENT_LEVELS and not is_rule(text, levels):
                    with noted_in_plan(problems, name, text):
                        level_of(text, levels, treatment)
