"""`orthogen compare`."""

import sys
from argparse import Namespace

from orthogen.app.commands.options import patients_files, patients_table, reading, require_output, write_table
from orthogen.app.study import Study
from orthogen.errors import InputError
from orthogen.estimator import load
from orthogen.inference.choices import of_patients
from orthogen.storage.folder import model_files
from orthogen.system.files import atomic

PICTURES = (".png", ".svg", ".pdf")
RANGE_NOTE = "lower and upper show the estimation error of a difference, and not how outcomes spread."


def run(options: Namespace) -> None:
    study = None if options.study is None else Study.read(options.study)
    inputs = [*patients_files(options), *model_files(options.model), *(study.files if study else [])]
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
    model = load(options.model, options.device)
    question = {
        key: getattr(options, key) for key in ("below", "above", "outcome", "or_event", "prefer", "force")
    }
    table = model.compare_plans(
        patients_table(options),
        options.reference,
        options.plan,
        options.at,
        panel=study.panel if study else None,
        **question,
        **reading(options),
    )
    table = of_patients(table, options.id) if options.id else table
    if options.plot is not None:
        from orthogen import plots

        figure = plots.comparison(table)
        with atomic(options.plot) as temporary:
            figure.savefig(temporary, format=options.plot.suffix[1:].lower(), dpi=150)
    write_table(table.reset_index(allow_duplicates=True), options.out)
    print(f"{table.attrs['question']}. {RANGE_NOTE} {table.attrs['note']}".rstrip(), file=sys.stderr)
