"""`orthogen fit`."""

from argparse import Namespace

from orthogen.app.findings import answerable
from orthogen.app.study import Study
from orthogen.storage.folder import REPORT, model_files, require_free
from orthogen.system.files import require_no_input
from orthogen.training.devices import choose_device


def run(options: Namespace) -> None:
    require_free(options.out, options.overwrite)
    choose_device(options.device)  # before a long read
    study = Study.read(options.study)
    for replaced in (*model_files(options.out), options.out / REPORT):
        require_no_input(replaced, study.files)
    estimator = study.estimator(options.device)
    estimator.check(study.panel)
    model = estimator.fit(study.panel)
    model.save(options.out, options.overwrite)
    for plan in model.plans:
        for outcome in answerable(model, plan):
            print(model.average(plan, outcome=outcome).summary)
    print(f"{model.fitted.note}\nSaved in {options.out}. Next: orthogen report {options.out}".lstrip())
