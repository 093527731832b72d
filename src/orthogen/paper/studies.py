"""Tables and figures of the studies, from their result rows."""

import json
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from orthogen.benchmarks.plots import COLOURS
from orthogen.experiment.formats import markdown
from orthogen.experiment.results import Result
from orthogen.paper import published
from orthogen.paper.rankings import ranking
from orthogen.paper.tables import reference_of

CORRUPTIONS = {
    (True, False): "outcome",
    (False, True): "propensity",
    (True, True): "both",
    (False, False): "none",
}


def as_markdown(frame: pd.DataFrame, digits: int = 2) -> str:
    def text(cell: object) -> str:
        if isinstance(cell, float):
            return "" if pd.isna(cell) else f"{cell:.{digits}f}"
        return ", ".join(map(str, cell)) if isinstance(cell, list) else str(cell)

    return markdown(
        [str(name).replace("_", " ") for name in frame], frame.astype(object).map(text).values.tolist()
    )


def corruption_of(row: Result) -> str:
    settings = row["settings"]
    wrong = CORRUPTIONS[bool(settings["corrupt"]["label_shift"]), bool(settings["corrupt"]["propensity"])]
    return f"{wrong}, plan not named" if settings["dataset"].get("unnamed") else wrong


def long_scores(rows: Sequence[Result]) -> pd.DataFrame:
    """One line per row and learner, with the score as a multiple of the floor or baseline."""
    lines = [
        {key: x for key, x in row.items() if key in ("dataset", "backbone", "recipe", "tau", "seed", "label")}
        | {"learner": learner, "score": score, "ratio": score / reference_of(row)}
        | {"patients": row["settings"]["dataset"]["train"]}
        | {"confounding": row["settings"]["dataset"].get("confounding", 1)}
        | {"corrupt": corruption_of(row)}
        for row in rows
        for learner, score in row["scores"].items()
    ]
    frame = pd.DataFrame(lines)
    return frame.drop_duplicates([name for name in frame if name not in ("score", "ratio")])


def by_learner(frame: pd.DataFrame, keys: list[str], value: str = "ratio") -> pd.DataFrame:
    table = frame.pivot_table(value, keys, "learner", sort=False)
    table = table[[name for name in COLOURS if name in table]].sort_index()
    return table.assign(seeds=frame.groupby(keys)["seed"].nunique())


def recipes_table(rows: Sequence[Result]) -> str:
    """OrthoGen's mean score over the floor's or the baseline's, at tau = 1, 3 and 5."""
    frame = long_scores(rows).query("learner == 'orthogen' and tau in (1, 3, 5)")
    lines = []
    datasets = {"synthetic": "floor", "physionet_semi": "floor", "physionet_real": "linear baseline"}
    for dataset, reference in datasets.items():
        for backbone in ("nf", "dm"):
            mine = frame[(frame["dataset"] == dataset) & (frame["backbone"] == backbone)]
            means = mine.groupby(["recipe", "tau"])["ratio"].mean()
            cells = [means.get((recipe, tau)) for recipe in ("tuned", "paper") for tau in (1, 3, 5)]
            texts = ["missing" if x is None else f"{x:.{3 if x < 2 else 1 + (x < 10)}f}" for x in cells]
            lines.append([f"`{dataset}`", reference, backbone, " / ".join(texts[:3]), " / ".join(texts[3:])])
    return markdown(
        [
            "data set",
            "as a multiple of the",
            "backbone",
            "`tuned`, tau = 1 / 3 / 5",
            "`paper`, tau = 1 / 3 / 5",
        ],
        lines,
    )


def corruption(rows: Sequence[Result], figure: Figure) -> str:
    table = by_learner(long_scores(rows), ["corrupt", "backbone"])
    axes = figure.subplots()
    scores = table.drop(columns="seeds")
    for k, name in enumerate(scores):
        axes.bar(
            [i + 0.2 * k - 0.3 for i in range(len(scores))],
            scores[name],
            0.2,
            color=COLOURS[name],
            label=name,
        )
    axes.axhline(1, color="black", linestyle="--")
    axes.set_xticks(
        range(len(scores)), ["\n".join(key).replace(", ", ",\n") for key in scores.index], fontsize=8
    )
    axes.set(ylabel="score / floor", xlabel="wrong nuisance, and backbone")
    if {"pi", "orthogen"} <= set(table):
        removed = 1 - (table["orthogen"] - 1) / (table["pi"] - 1)
        table["PI's excess removed"] = removed.map(lambda share: "" if pd.isna(share) else f"{share:.0%}")
        table.loc[table.index.get_level_values("corrupt") == "propensity", "PI's excess removed"] = ""
    return as_markdown(table.reset_index())


def bias(rows: Sequence[Result], figure: Figure) -> str:
    row = rows[0]
    axes = figure.subplots()
    for name, values in row["bias"].items():
        sizes = [abs(value) for value in values]
        errors = [2 * se for se in row["standard_error"][name]]
        axes.errorbar(row["factors"], sizes, errors, fmt="o-", color=COLOURS.get(name), label=name)
    axes.set(xscale="log", yscale="log", xlabel="size of both nuisance errors", ylabel="bias of the risk")
    axes.set_xticks(row["factors"], map(str, row["factors"]))
    axes.xaxis.set_minor_formatter(NullFormatter())
    return as_markdown(pd.DataFrame(row["scores"].items(), columns=["learner", "log-log slope"]))


def learners_against(key: str, rows: Sequence[Result], figure: Figure) -> str:
    """A panel for each data set."""
    table = by_learner(long_scores(rows), ["dataset", key])
    datasets = table.index.unique("dataset")
    for axes, dataset in zip(figure.subplots(1, len(datasets), squeeze=False)[0], datasets, strict=True):
        ratios = table.xs(dataset).drop(columns="seeds")
        for name in ratios:
            label = name if dataset == datasets[0] else None
            axes.plot(range(len(ratios)), ratios[name], "o-", color=COLOURS[name], label=label)
        axes.set_xticks(range(len(ratios)), [f"{value:g}" for value in ratios.index])
        reference = "baseline" if dataset == "survival" else "floor"
        axes.set(title=dataset, xlabel=key, ylabel=f"score / {reference}")
    return as_markdown(table.reset_index().astype({key: int}))


def patients(rows: Sequence[Result], figure: Figure) -> str:
    return learners_against("patients", rows, figure)


def confounding(rows: Sequence[Result], figure: Figure) -> str:
    return learners_against("confounding", rows, figure)


def table3(rows: Sequence[Result]) -> str:
    """One cell of the paper's Table 3 under other caps and batches, x 1e-2."""
    lines = []
    for row in rows:
        settings = row["settings"]
        line: dict[str, object] = {
            "batches": "single rows" if settings["trainer"]["single_rows"] else "whole patients",
            "cap": f"{settings['method']['ratio_cap'] or math.inf:g}",
            "mean R at the end": (row.get("mean_ratio") or [math.nan])[-1],
        }
        line |= {learner: 100 * score for learner, score in row["scores"].items()}
        lines.append(line | {"orthogen's median patient": 100 * row["medians"]["orthogen"]})
    groups = pd.DataFrame(lines).groupby(["batches", "cap"])
    table = groups.mean().assign(seeds=groups.size()).reset_index()
    theirs = {learner: cells[-1][0] for learner, cells in published.SCORES[3]["dm"].items()}
    table = table.sort_values("batches", ascending=False, kind="stable", ignore_index=True)
    table.loc[len(table)] = pd.Series({"batches": "published, on MIMIC-III", "cap": "", "seeds": 5} | theirs)
    return as_markdown(table.astype({"seeds": int}))


def ablation(rows: Sequence[Result]) -> str:
    frame = long_scores(rows).query("learner == 'orthogen'").rename(columns={"label": "without"})
    keys = ["backbone", "without"]
    seeds = frame.groupby([*keys, "dataset"])["seed"].nunique().groupby(keys).min()
    table = frame.pivot_table("ratio", keys, "dataset").assign(seeds=seeds).reset_index()
    table = table.sort_values(
        ["backbone", "without"], ascending=[False, True], key=lambda x: x.replace("nothing", "")
    )
    return as_markdown(table, 3)


def schedule(rows: Sequence[Result]) -> str:
    return as_markdown(by_learner(long_scores(rows), ["dataset", "tau"], "score").reset_index(), 3)


def search(rows: Sequence[Result]) -> str:
    groups = sorted({(row["dataset"], row["backbone"]) for row in rows})
    ranked = (
        ranking([row for row in rows if (row["dataset"], row["backbone"]) == group]) for group in groups
    )
    return "\n".join(
        f"{', '.join(group)}:\n\n{as_markdown(table.head(20), 4)}"
        for group, table in zip(groups, ranked, strict=True)
    )


def recorded_table(study: dict[str, Any]) -> str:
    """A script's own figures, with what else it recorded on a line beneath."""
    rows = study.get("rows") or [
        {"case": case, **figures} for case, figures in study.get("cases", {}).items()
    ]
    table = (
        as_markdown(pd.DataFrame(rows).map(lambda x: f"{x:g}" if isinstance(x, float) and x == x else x))
        if rows
        else ""
    )
    skipped = ("format", "rows", "cases", "flags", "seconds")
    figures = pd.json_normalize({key: x for key, x in study.items() if key not in skipped}, sep=", ").iloc[0]
    rest = "; ".join(f"{key.replace('_', ' ')}: {x}" for key, x in figures.items())
    flags = "".join(f"- {flag}\n" for flag in study.get("flags", []))
    return f"{table}{flags}\n{rest[0].upper()}{rest[1:]}.\n"


def study_tables(folder: Path, read: Callable[[Path], list[Result]]) -> dict[str, str]:
    """Each study that has been run, as Markdown. Figures are written beside the rows."""
    tables = {
        path.stem: recorded_table(json.loads(path.read_bytes())) for path in sorted(folder.glob("*.json"))
    }
    for plotted in (corruption, bias, patients, confounding):
        if rows := read(folder / plotted.__name__):
            figure = Figure((6.5, 3.4), layout="constrained")
            tables[plotted.__name__] = plotted(rows, figure)
            figure.legend(loc="outside right center", frameon=False)
            figure.savefig(folder / f"{plotted.__name__}.png", dpi=110)
    for listed in (ablation, schedule, search, table3):
        if rows := read(folder / listed.__name__):
            tables[listed.__name__] = listed(rows)
    return tables
