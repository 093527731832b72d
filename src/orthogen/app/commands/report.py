"""`orthogen report`."""

from argparse import Namespace

from orthogen.app.commands.options import require_output, thresholds
from orthogen.app.report import Question, render_report
from orthogen.app.study import Study
from orthogen.estimator import load
from orthogen.storage.folder import REPORT, model_files
from orthogen.system.files import write_text


def run(options: Namespace) -> None:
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
