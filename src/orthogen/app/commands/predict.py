"""`orthogen predict`."""

import sys
from argparse import Namespace
from collections.abc import Mapping
from typing import Any

import pandas as pd

from orthogen.app.commands.options import (
    patients_files,
    patients_table,
    reading,
    require_output,
    thresholds,
    write_table,
)
from orthogen.estimator import load
from orthogen.inference.prediction import Prediction
from orthogen.storage.folder import model_files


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


def run(options: Namespace) -> None:
    if options.out is not None:
        require_output(
            options.out, options.overwrite, [*patients_files(options), *model_files(options.model)]
        )
    model = load(options.model, options.device)
    patients = model.read(patients_table(options), options.at, **reading(options))
    tables = []
    for plan in options.plan + options.levels or model.plans:
        prediction = model.predict(
            patients,
            plan,
            options.draws,
            horizon=options.horizon,
            natural=options.natural,
            force=options.force,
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
