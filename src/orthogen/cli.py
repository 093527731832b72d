"""The `orthogen` command."""

import argparse
import gc
import io
import os
import re
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from types import ModuleType

from orthogen.errors import OrthoGenError
from orthogen.system.stopping import stoppable


def time_zero(text: str) -> float | str:
    return text if text in ("first", "all") else float(text)


def parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser("orthogen", description="Outcome distributions under treatment plans.")
    commands = root.add_subparsers(dest="command", required=True)

    example = commands.add_parser("example", help="write an example study into a folder")
    example.add_argument("folder", type=Path)
    kinds = example.add_mutually_exclusive_group()
    for kind, text in (
        ("icu", "the open ICU cohort"),
        ("deaths", "simulated patients who can die"),
        ("trial", "a simulated cohort in which to emulate a trial"),
    ):
        kinds.add_argument(f"--{kind}", dest="kind", action="store_const", const=kind, help=text)
    example.add_argument("--patients", type=int, help="how many; by default 2000, or all ICU stays")

    check = commands.add_parser("check", help="show how a study's table is read, and list its problems")
    check.add_argument("study", type=Path)

    fit = commands.add_parser("fit", help="fit a study and save its model")
    fit.add_argument("study", type=Path)
    fit.add_argument("--out", type=Path, required=True, help="the model's folder")
    fit.add_argument("--overwrite", action="store_true", help="replace a model that is already there")

    predict = commands.add_parser("predict", help="write a CSV of predictions for new patients")
    predict.add_argument("model", type=Path)
    predict.add_argument(
        "table", type=Path, nargs="+", help="the patients' rows so far, in any format that a study takes"
    )
    predict.add_argument("--plan", action="append", default=[], help="a named plan; by default all of them")
    predict.add_argument(
        "--levels", nargs="+", action="append", default=[], help="any plan: its levels, with spaces between"
    )
    predict.add_argument("--horizon", type=int, help="the outcome after so many steps; by default after all")
    predict.add_argument("--natural", help="the treatment that the patients would get now, left alone")
    predict.add_argument("--curve", action="store_true", help="add each event's risk after every step")
    predict.add_argument("--quantiles", type=float, nargs="+", default=[0.05, 0.5, 0.95])
    predict.add_argument("--draws", type=int, default=2000)

    compare = commands.add_parser("compare", help="write a CSV that sets plans side by side for new patients")
    compare.add_argument("model", type=Path)
    compare.add_argument(
        "table", type=Path, nargs="+", help="the patients' rows so far, in any format that a study takes"
    )
    compare.add_argument("--reference", required=True, help="the named plan that the others are set against")
    compare.add_argument("--plan", action="append", help="another; by default all of the same length")
    compare.add_argument("--outcome", help="which outcome or event, if there are several")
    sides = compare.add_mutually_exclusive_group()
    sides.add_argument("--below", type=float, help="compare P(outcome < BELOW), and not the mean")
    sides.add_argument("--above", type=float, help="compare P(outcome > ABOVE)")
    compare.add_argument("--or-event", action="store_true", help="count the event as past the threshold")
    compare.add_argument("--prefer", choices=["lower", "higher"], help="verdicts then say better and worse")
    compare.add_argument("--id", action="append", default=[], help="a patient; by default all in the table")
    compare.add_argument("--plot", type=Path, help="a picture of the comparison, as .png, .svg or .pdf")

    for command in (predict, compare):
        command.add_argument("--at", type=float, help="the time of the plan's first treatment")
        command.add_argument("--decimal", choices=[".", ","])
        command.add_argument("--date-order", choices=["dmy", "mdy"])
        command.add_argument("--time-zone", help="of local times that are written without one")
        command.add_argument(
            "--blanks", action="append", help="a further mark of a missing cell, as --blanks=-"
        )
        command.add_argument("--limits", choices=["limit", "half"], help='how to read "<5"')
        command.add_argument("--join", type=Path, help="with records, their table of static columns")
        command.add_argument("--entry", help="with dates, the column that says when each patient entered")
        command.add_argument(
            "--whole-history", action="store_true", help="with dates: each patient's first row is their entry"
        )
        command.add_argument("--out", type=Path, help="by default standard output")

    report = commands.add_parser("report", help="write one HTML page of answers and diagnostics")
    report.add_argument("model", type=Path)
    report.add_argument(
        "--by", action="append", default=[], help="add subgroups by this column or condition; needs --study"
    )
    report.add_argument(
        "--among",
        choices=["everyone", "supported"],
        help="whom the answers are about; by default the study's",
    )
    report.add_argument(
        "--reference", help="the plan that the others are set against; by default the study's"
    )
    report.add_argument(
        "--export", type=Path, help="a folder for the tables as CSV, and the figures as SVG and PNG"
    )
    report.add_argument(
        "--at", type=time_zero, help='the time of the plan\'s first treatment, "first" or "all"'
    )
    report.add_argument("--out", type=Path, help="by default report.html in the model's folder")

    for command in (compare, report):
        command.add_argument("--study", type=Path, help="the study file, for what the model did not store")

    for command in (predict, report):
        command.add_argument(
            "--below", type=float, action="append", default=[], help="add P(outcome < BELOW)"
        )
        command.add_argument(
            "--above", type=float, action="append", default=[], help="add P(outcome > ABOVE)"
        )
        command.add_argument("--outcome", help="which outcome the thresholds are for; by default all")

    for command in (predict, compare, report):
        command.add_argument("--force", action="store_true", help="give numbers that the data do not support")
        command.add_argument("--overwrite", action="store_true", help="replace a file that is already there")

    for command in (fit, predict, compare, report):
        command.add_argument(
            "--device", default="auto", help="for the networks: cpu, cuda or cuda:1; by default a GPU if any"
        )

    commands.add_parser("run", help="run a benchmark experiment; takes Hydra's arguments", add_help=False)

    table = commands.add_parser("table", help="tabulate runs and sweeps by the keys that varied")
    table.add_argument("folders", type=Path, nargs="+", help="each an out= or a record= folder")
    table.add_argument("--out", type=Path, help="the files' name without its ending; by default FOLDER/table")
    rivals = table.add_mutually_exclusive_group()
    rivals.add_argument("--beside", type=Path, help="a folder of rows to compare with; by default OrthoGen's")
    rivals.add_argument("--alone", action="store_true", help="compare with no other rows")
    return root


def main(arguments: Sequence[str] | None = None) -> None:
    with stoppable():
        dispatch(list(sys.argv[1:] if arguments is None else arguments))


def dispatch(arguments: list[str]) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        perform(arguments)
    except OrthoGenError as error:
        sys.exit(f"Error: {error}")
    except BrokenPipeError:
        sys.stderr.close()
    except OSError as error:
        sys.exit(f"Error: {error.filename or 'a file'}: {error.strerror}.")


def perform(arguments: list[str]) -> None:
    """Each product is imported only when it is asked for, so that --help need not wait for torch."""
    if arguments[:1] == ["-sc"]:  # Hydra's tab completion calls the bare command
        line = os.environ.get("COMP_LINE", "")
        if not re.match(r"\S+\s+run\s", line):
            return None
        os.environ["COMP_LINE"] = re.sub(r"\s+run\s", " ", line, count=1)
        arguments = ["run", *arguments]
    if arguments[:1] == ["run"]:
        sys.argv[1:] = arguments[1:]
        return imported("orthogen.experiment.main").main()
    options = parser().parse_args(arguments)
    if options.command == "table":
        return imported("orthogen.experiment.main").table(options)
    imported(f"orthogen.app.commands.{options.command}").run(options)


def imported(name: str) -> ModuleType:
    """Imports make many objects and no garbage, and searching those takes a quarter of their time."""
    if name not in sys.modules and gc.isenabled():
        gc.disable()
        try:
            import_module(name)
        finally:
            gc.freeze()
            gc.enable()
    return import_module(name)
