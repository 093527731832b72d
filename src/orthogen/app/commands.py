"""What each analyst's command does, once its arguments are parsed."""

import sys
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from orthogen import plots
from orthogen.app.check import check_study
from orthogen.app.examples import write_example
from orthogen.app.findings import answerable
from orthogen.app.report import Question, render_report
from orthogen.app.study import Study
from orthogen.errors import InputError
from orthogen.estimator import Estimator, load
from orthogen.inference.choices import of_patients
from orthogen.inference.prediction import Prediction
from orthogen.storage.folder import REPORT, model_files, require_free
from orthogen.system.files import atomic, require_no_input, require_writable, write_text
from orthogen.system.spreadsheets import as_csv
from orthogen.tables.outcomes import choose_outcome

PICTURES = (".png", ".svg", ".pdf")
RANGE_NOTE = "lower and upper show the estimation error of a difference, and not how outcomes spread."


def example(options: Namespace) -> None:
    folder = options.folder
    write_example(folder, options.kind, options.patients)
    print(f"Wrote study.yaml, patients.csv and new.csv. Next: orthogen check {folder / 'study.yaml'}")


def check(options: Namespace) -> None:
    study = Study.read(options.study)
    print(check_study(study.estimator, study.panel))


def fit(options: Namespace) -> None:
    require_free(options.out, options.overwrite)
    study = Study.read(options.study)
    for replaced in (*model_files(options.out), options.out / REPORT):
        require_no_input(replaced, study.files)
    study.estimator.check(study.panel)
    model = study.estimator.fit(study.panel)
    model.save(options.out, options.overwrite)
    for plan in model.plans:
        for outcome in answerable(model, plan):
            print(model.average(plan, outcome=outcome).summary)
    print(f"{model.fitted.note}\nSaved in {options.out}. Next: orthogen report {options.out}".lstrip())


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


def outcome_columns(
    prediction: Prediction, risks: Mapping[str, list[tuple[str, float]]], levels: list[float]
) -> dict[str, pd.Series]:
    summaries = {"mean": prediction.mean(), "sd": prediction.sd()}
    summaries |= {f"q{q:g}": prediction.quantile(q) for q in levels}
    columns: dict[str, pd.Series] = {}
    for name in prediction.outcomes:
        columns |= {f"{name}_{key}": pd.DataFrame(values)[name] for key, values in summaries.items()}
        for side, value in risks[name]:
            question: dict[str, Any] = {"outcome": name, side: value}
            columns[f"{name}_{side}_{value:g}"] = prediction.prob(**question)
            for event in prediction.events[:1]:
                columns[f"{name}_{side}_{value:g}_or_{event}"] = prediction.prob(**question, or_event=True)
    return columns


def prediction_table(
    prediction: Prediction, risks: Mapping[str, list[tuple[str, float]]], levels: list[float], curve: bool
) -> pd.DataFrame:
    """`risks` has an entry for each measured outcome."""
    columns = {"plan": prediction.plan, **prediction.details[["decision_time", "outcome_time"]]}
    columns |= {f"{event}_risk": prediction.risk(event) for event in prediction.events}
    for event in (prediction.events or [None]) if curve else ():  # type: ignore[list-item]
        columns |= {f"{event}_risk_{h}": values for h, values in prediction.risk_curve(event).items()}
    if risks and prediction.is_described:
        columns |= outcome_columns(prediction, risks, levels)
    columns |= {"supported": prediction.supported, "reason": prediction.reason}
    return pd.DataFrame(columns).reset_index(allow_duplicates=True)


def require_output(path: Path, overwrite: bool, inputs: list[Path]) -> None:
    require_writable(path)
    if path.is_file() and not overwrite:
        raise InputError(f"{path} exists. Choose another name, or add --overwrite.")
    require_no_input(path, inputs)


def reading(options: Namespace) -> dict[str, Any]:
    return {key: getattr(options, key) for key in ("decimal", "date_order", "entry", "whole_history")}


def write_table(table: pd.DataFrame, path: Path | None) -> None:
    text = as_csv(table, digits=10)
    if path is None:
        sys.stdout.write(text)
    else:
        write_text(path, text)


def predict(options: Namespace) -> None:
    if options.out is not None:
        require_output(options.out, options.overwrite, [options.table, *model_files(options.model)])
    model = load(options.model)
    tables = []
    for plan in options.plan + options.levels or model.plans:
        prediction = model.predict(
            options.table,
            plan,
            options.draws,
            options.at,
            horizon=options.horizon,
            force=options.force,
            **reading(options),
        )
        tables.append(
            prediction_table(prediction, thresholds(options, model), options.quantiles, options.curve)
        )
    table = pd.concat(tables, ignore_index=True)
    write_table(table, options.out)
    lacking = int((~table["supported"]).sum())
    fate = "given on request" if options.force else "withheld; --force gives them"
    note = model.fitted.note
    if model.fitted.encoding.outcomes:
        among = " among those still at risk" if model.fitted.encoding.roles.events else ""
        note = f"Quantiles show the spread of outcomes{among}, not a confidence interval. {note}"
    if lacking:
        note = f"{lacking} of {len(table)} predictions lack support in the data and are {fate}. {note}"
    print(note.rstrip(), file=sys.stderr)


def compare(options: Namespace) -> None:
    study = None if options.study is None else Study.read(options.study)
    inputs = [options.table, *model_files(options.model), *(study.files if study else [])]
    for path in filter(None, (options.out, options.plot)):
        require_output(path, options.overwrite, inputs)
    if options.plot is not None and options.plot.suffix.lower() not in PICTURES:
        raise InputError(f"--plot must end in {' or '.join(PICTURES)}, and is {options.plot}.")
    if (
        options.plot is not None
        and options.out is not None
        and options.plot.resolve() == options.out.resolve()
    ):
        raise InputError("--plot and --out name the same file.")
    model = load(options.model)
    question = {
        key: getattr(options, key) for key in ("below", "above", "outcome", "or_event", "prefer", "force")
    }
    table = model.compare_plans(
        options.table,
        options.reference,
        options.plan,
        options.at,
        panel=study.panel if study else None,
        **question,
        **reading(options),
    )
    table = of_patients(table, options.id) if options.id else table
    if options.plot is not None:
        figure = plots.comparison(table)
        with atomic(options.plot) as temporary:
            figure.savefig(temporary, format=options.plot.suffix[1:].lower(), dpi=150)
    write_table(table.reset_index(allow_duplicates=True), options.out)
    print(f"{table.attrs['question']}. {RANGE_NOTE} {table.attrs['note']}".rstrip(), file=sys.stderr)


def report(options: Namespace) -> None:
    model = load(options.model)
    study = None if options.study is None else Study.read(options.study)
    path = options.out or options.model / REPORT
    inputs = model_files(options.model) + (study.files if study else [])
    require_output(path, options.overwrite or options.out is None, inputs)
    question = Question(
        options.at,
        thresholds(options, model),
        options.force,
        study.panel if study else None,
        options.among,
        options.by,
    )
    write_text(path, render_report(model, question))
    print(f"Wrote {path}")
