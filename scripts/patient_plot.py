"""Draws the README's patient from the example study."""

import tempfile
from pathlib import Path

from orthogen import plots
from orthogen.app.examples import write_example
from orthogen.app.study import Study

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        write_example(folder := Path(name))
        study = Study.read(folder / "study.yaml")
        model = study.estimator().fit(study.panel)
        sickest = model.predict(folder / "new.csv", "off").prob(below=50).idxmax()
        plots.patient(model, folder / "new.csv", sickest, below=50).savefig("results/patient.png", dpi=110)
