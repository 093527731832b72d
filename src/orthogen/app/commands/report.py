"""`orthogen report`."""

from argparse import Namespace

from orthogen.app.commands.options import require_output, thresholds
from orthogen.app.report import Question, Report
from orthogen.app.study import Study
from orthogen.estimator import load
from orthogen.storage.folder import REPORT, model_files
from orthogen.system.files import atomic, write_text


def run(options: Namespace) -> None:
    model = load(options.model, options.device)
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
        options.reference,
    )
    report = Report.of(model, question)
    files = {} if options.export is None else {options.export / name: x for name, x in report.files().items()}
    for file in files:
        require_output(file, options.overwrite, inputs)
    write_text(path, report.html)
    for file, content in files.items():
        with atomic(file) as temporary:
            temporary.write_bytes(content)
    print(f"Wrote {path}" + (f", and {len(files)} tables and figures in {options.export}" if files else ""))
