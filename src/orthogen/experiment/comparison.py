"""Any result rows as one table, by whichever keys varied, beside the built-in rows."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from orthogen.errors import InputError
from orthogen.experiment.formats import cell_text, markdown, write_formats
from orthogen.experiment.keys import (
    CODE,
    UNEVEN_WEIGHTS,
    bearing,
    first_defaults,
    has_unit_weights,
    settings_key,
    without,
)
from orthogen.experiment.results import Result, read_results, read_rows
from orthogen.experiment.rows import key_of
from orthogen.learning.parts import TARGET, Description, class_name
from orthogen.learning.settings import PARTS

NAMES = ("metric", "dataset", "tau", "backbone", "recipe", "encoder", "label")
UNEVEN_KEYS = [f"method.{name}" for name in UNEVEN_WEIGHTS]
OWNERS = {
    "dataset": ["dataset"],
    "data": ["dataset"],
    "backbone": ["backbone", "recipe"],
    "encoder": ["encoder"],
    "learner": ["learner"],
}
"""The names that account for a section's settings. For any other section it is the recipe."""
FIGURES = ("seed", "score", "reference", "median", "finished", "identity")
CAPTION = "Mean score ± SD (seeds); lower is better. The ratio is to the floor, or to the baseline."


def rows_under(folders: Iterable[Path]) -> list[Result]:
    """Those of runs and sweeps at any depth, and those that `record=` wrote into the folders themselves."""
    rows = []
    for folder in folders:
        found = read_results(folder)
        found += [row for path in sorted(folder.glob("*/**/result.json")) for row in read_rows(path)]
        if not found:
            raise InputError(
                f"{folder} holds no result. Name the out= or record= folder of a run or a sweep."
            )
        rows += found
    return rows


def problem_of(row: Result) -> str:
    """Scores compare if this is the same. The number of patients may differ, and then gets a column."""
    process = without(row["settings"]["dataset"], ("train", "validation", "test"))
    return settings_key({"dataset": process}, row["data"], row["tau"], row["metric"])


def like(rows: Sequence[Result], built_in: Sequence[Result]) -> list[Result]:
    """The built-in rows on the same data and horizons, with the same backbones, recipes and seeds if any."""
    problems = set(map(problem_of, rows))
    chosen = [row for row in built_in if problem_of(row) in problems]
    backbones = {row["backbone"] for row in rows}
    chosen = [row for row in chosen if row["backbone"] in backbones] or chosen
    recipes = {row["recipe"] for row in rows}
    tuned = [row for row in chosen if row["recipe"] == "tuned"]
    chosen = [row for row in chosen if row["recipe"] in recipes] or tuned
    seeds = {row["seed"] for row in rows}
    return [row for row in chosen if row["seed"] in seeds] or chosen


def flat_settings(name: str, section: Description) -> dict[str, str]:
    """By dotted key, as text. A field that is newer than the row has the default that it came with."""
    owner = f"{class_name(section) or name}."
    defaults = {key.removeprefix(owner): x for key, x in first_defaults().items() if key.startswith(owner)}
    if name in first_defaults():
        defaults[TARGET] = first_defaults()[name]
    flat = {}
    for field, value in (defaults | section).items():
        if field == TARGET:
            flat[f"{name}.class"] = value.rpartition(".")[2]
        elif field == CODE:
            flat[f"{name}.code"] = value[:6]
        elif isinstance(value, dict):
            flat |= flat_settings(f"{name}.{field}", value)
        elif field != "_partial_" and value is not None:
            whole = isinstance(value, float) and value.is_integer()
            text = value if isinstance(value, str) else json.dumps(int(value) if whole else value)
            flat[f"{name}.{field.strip('_')}"] = text
    return flat


def score_lines(rows: Iterable[Result], source: str) -> list[dict[str, Any]]:
    lines = []
    for row in rows:
        fields: dict[str, Any] = dict(row)
        for learner, score in row["scores"].items():
            line = {name: fields[name] for name in (*NAMES, "seed", "finished")}
            line |= {"learner": learner, "source": source, "score": score, "identity": key_of(row, learner)}
            line |= {"reference": row.get("floor") or row.get("baseline")}
            line |= {"median": row.get("medians", {}).get(learner)}
            line |= {"data": row["data"], "method_version": row["method_version"]}
            lines.append(line | settings_line(row["settings"], learner))
    return lines


def settings_line(settings: dict[str, Description], learner: str) -> dict[str, str]:
    """Those that bear on this learner's score."""
    sections = {name: Description() for name in PARTS} | bearing(settings, learner)
    line = {key: x for name, section in sections.items() for key, x in flat_settings(name, section).items()}
    return without(line, UNEVEN_KEYS) if has_unit_weights(sections["learner"]) else line


def varied_keys(lines: pd.DataFrame) -> list[str]:
    """The names that differ, and the settings that differ where their names do not account for it."""

    def varies(key: str) -> bool:
        within = (
            ["recipe", "learner"] if key in UNEVEN_KEYS else OWNERS.get(key.partition(".")[0], ["recipe"])
        )
        return bool(lines.groupby(within)[key].nunique().max() > 1)

    names = [name for name in NAMES if name != "encoder" and lines[name].nunique() > 1]
    if (lines["encoder"] != lines["recipe"]).any() and lines["encoder"].nunique() > 1:
        names.append("encoder")
    settings = [key for key in lines if key not in (*NAMES, *FIGURES, "learner", "source")]
    return names + [key for key in settings if varies(key)]


def compare(lines: list[dict[str, Any]], shown: Sequence[str] = ()) -> tuple[pd.DataFrame, str]:
    """One line for each setting and learner, over its seeds; and what all of them have in common."""
    table = pd.DataFrame(lines).astype({"reference": float, "median": float})
    latest = table.sort_values("finished", kind="stable")
    table = latest.drop_duplicates(["source", "identity", "label", "data"], keep="last").sort_index()
    table = table.fillna({key: "" for key in table if key not in FIGURES})
    keys = list(dict.fromkeys([*varied_keys(table), *shown, "learner"]))
    if any(key.endswith(".code") for key in keys):
        table = table.sort_values("finished", kind="stable")  # so that the current code comes last
    if table["source"].nunique() > 1:
        keys.append("source")
    summary = table.groupby(keys, sort=False).agg(
        mean=("score", "mean"),
        sd=("score", "std"),
        n=("score", "size"),
        reference=("reference", "mean"),
        median=("median", "mean"),
        seeds=("seed", lambda seeds: " ".join(map(str, sorted(seeds)))),
    )
    summary = summary.reset_index()
    problem = [key for key in keys if key in ("metric", "dataset", "tau", "backbone")]
    summary = summary.sort_values(problem, kind="stable") if problem else summary
    common = [f"{name}={table[name].iloc[0]}" for name in NAMES[:5] if name not in keys]
    return summary, ", ".join(common)


def write_comparison(stem: Path, lines: list[dict[str, Any]], shown: Sequence[str] = ()) -> str:
    """Writes Markdown, CSV and LaTeX, and returns the first. `shown` keys get a column even if constant."""
    summary, common = compare(lines, shown)
    keys = list(summary.columns[: summary.columns.get_loc("mean")])
    cells = []
    for line in summary.to_dict("records"):
        digits = 3 - min(0, int(f"{line['mean']:e}".partition("e")[2]))
        ratio = line["mean"] / line["reference"]
        figures = [
            cell_text(line["mean"], line["sd"], line["n"], digits),
            "" if pd.isna(ratio) else f"{ratio:.3f}",
            "" if pd.isna(line["median"]) else f"{line['median']:.{digits}f}",
            line["seeds"],
        ]
        cells.append([*(line[key] for key in keys), *figures])
    header = [*keys, "score", "ratio", "median patient", "seeds"]
    caption = f"{common}. {CAPTION}".removeprefix(". ")
    write_formats(stem, caption, header, cells, summary)
    return f"{caption}\n\n{markdown(header, cells)}"


def tabulate(folders: Sequence[Path], stem: Path, beside: Path | None) -> str:
    rows = rows_under(folders)
    others = [] if beside is None else like(rows, read_results(beside))
    return write_comparison(stem, score_lines(rows, "yours") + score_lines(others, "built in"))
