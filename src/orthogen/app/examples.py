"""Example studies to try the analyst's commands on."""

from pathlib import Path

import numpy as np
import pandas as pd

from orthogen.app.clinics import Clinic
from orthogen.app.wards import Ward
from orthogen.errors import InputError
from orthogen.readers.physionet import COVARIATES, hourly_table
from orthogen.system.files import write_text

NEW_PATIENTS = 10
DECISION_HOUR = 4

SIMULATED_STUDY = """\
# Simulated patients. A drug raises blood pressure, and doctors give it to the sickest.
file: patients.csv
id: patient
time: hour
treatment: drug
outcome: dbp
covariates: [severity]
static: [frail]
after_treatment: []  # every column is measured before its own row's treatment
plans:
  on: [1, 1, 1]
  off: [0, 0, 0]
thresholds: [50]
at: 4
"""

DEATHS_STUDY = """\
# Simulated patients. A drug lowers the risk of death, and doctors give it to the sickest.
file: patients.csv
id: patient
time: hour
treatment: drug
event: died
competing: transplant
censored: lost
outcome: dbp
covariates: [severity]
static: [frail]
after_treatment: [died, transplant, lost]  # they happen after their row's treatment
plans:
  on: [1, 1, 1, 1]
  off: [0, 0, 0, 0]
thresholds: [50]
"""

ICU_STUDY = f"""\
# PhysioNet/CinC Challenge 2012 (Silva, Moody, Scott, Celi and Mark), Open Data Commons Attribution 1.0.
file: patients.csv
id: stay
time: hour
treatment: vent
outcome: DiasABP
covariates: [{", ".join(COVARIATES)}]
static: [Age, Gender]
after_treatment: [DiasABP, {", ".join(COVARIATES)}]  # charted during the row's hour
plans:
  on: [1, 1, 1, 1, 1]
  off: [0, 0, 0, 0, 0]
thresholds: [50]
at: 5  # the first hour of the plan; the history runs through hour 4
"""


STUDIES = {None: SIMULATED_STUDY, "deaths": DEATHS_STUDY, "icu": ICU_STUDY}


def simulated_table(patients: int, deaths: bool = False) -> pd.DataFrame:
    process = (
        Ward(competing=True, dropout=True, confounding=0.5)
        if deaths
        else Clinic(dropout=True, confounding=0.6)
    )
    table = process.table(patients, np.random.default_rng(7))
    return table.rename(columns={"y": "dbp"}).round({"severity": 2, "dbp": 1})


def write_example(folder: Path, kind: str | None = None, patients: int | None = None) -> None:
    """A study file, its table, and the first hours of ten other patients."""
    paths = [folder / name for name in ("study.yaml", "patients.csv", "new.csv")]
    if taken := [path for path in paths if path.exists()]:
        raise InputError(f"{taken[0]} exists. Choose another folder.")
    if patients is not None and not 1 <= patients <= 1_000_000:
        raise InputError(f"--patients must be between 1 and 1000000, not {patients}.")
    if kind == "icu":
        table = hourly_table().round(2)
    else:
        table = simulated_table((patients or 2000) + NEW_PATIENTS, deaths=kind == "deaths")
    ids = table.iloc[:, 0]
    new = ids.isin(ids[table["hour"] == DECISION_HOUR].head(NEW_PATIENTS))
    old = ids.isin(ids[~new].drop_duplicates().iloc[:patients])
    so_far = table[new & (table["hour"] <= DECISION_HOUR)]
    tables = table[old], so_far.drop(columns=["lost", "transplant", "died"], errors="ignore")
    texts = STUDIES[kind], *(part.to_csv(index=False) for part in tables)
    for path, text in zip(paths, texts, strict=True):
        write_text(path, text)
