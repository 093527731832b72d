"""`orthogen check`."""

from argparse import Namespace

from orthogen.app.check import check_study
from orthogen.app.study import Study


def run(options: Namespace) -> None:
    study = Study.read(options.study)
    print(check_study(study.estimator("cpu").brief if study.names_parts else study.brief, study.panel))
