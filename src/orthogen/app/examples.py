"""Example studies to try the analyst's commands on."""

from itertools import chain, islice
from pathlib import Path

import numpy as np
import pandas as pd

from orthogen.app.clinics import Clinic
from orthogen.app.hiv import hiv_table
from orthogen.app.wards import Ward
from orthogen.errors import InputError
from orthogen.readers import physionet
from orthogen.readers.stays import HOURS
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

TRIAL_STUDY = """\
# Simulated patients with HIV, seen every 100 days. Doctors start treatment as CD4 falls.
file: patients.csv
id: patient
time: day
treatment: treated
event: died
censored: lost
outcome: cd4
static: [sex, age]
after_treatment: [died, lost]
eligible: count(treated == 1) == 0  # never treated so far
at: first
plans:
  soon: start 1 within 3 steps for 5 steps
  under 350: start 1 when cd4 < 350 else 0 for 5 steps
  usual: natural for 5 steps
reference: usual
thresholds: [350]
subgroups: [sex]
compare: false
"""

ICU_STUDY = """\
# PhysioNet/CinC Challenge 2012 (Silva, Moody, Scott, Celi and Mark), Open Data Commons Attribution 1.0.
file: records  # a folder with a file of Time,Parameter,Value for each stay
id: file
time: Time
resample:
  step: 1h
  name: Parameter
  value: Value
  aggregate:
    vent: {{from: MechVent, how: any, carry: {memory}}}  # only "on" is ever charted
{measurements}
    Gender: {{how: first, range: [0, 1]}}  # -1 is unknown
follow_up: {last}
treatment: vent
outcome: DiasABP
covariates: [{covariates}]
static: [Age, Gender]
plans:
  on: [1, 1, 1, 1, 1]
  off: [0, 0, 0, 0, 0]
thresholds: [50]
at: 5  # the first hour of the plan; the history runs through hour 4
"""


def simulated_table(patients: int, deaths: bool = False) -> pd.DataFrame:
    process = (
        Ward(competing=True, dropout=True, confounding=0.5)
        if deaths
        else Clinic(dropout=True, confounding=0.6)
    )
    table = process.table(patients, np.random.default_rng(7))
    return table.rename(columns={"y": "dbp"}).round({"severity": 2, "dbp": 1})


def simulated_files(patients: int, deaths: bool) -> dict[str, str]:
    table = simulated_table(patients + NEW_PATIENTS, deaths)
    ids = table["patient"]
    new = ids.isin(ids[table["hour"] == DECISION_HOUR].head(NEW_PATIENTS))
    old = ids.isin(ids[~new].drop_duplicates().iloc[:patients])
    so_far = table[new & (table["hour"] <= DECISION_HOUR)]
    so_far = so_far.drop(columns=["lost", "transplant", "died"], errors="ignore")
    return {
        "study.yaml": DEATHS_STUDY if deaths else SIMULATED_STUDY,
        "patients.csv": table[old].to_csv(index=False, lineterminator="\n"),
        "new.csv": so_far.to_csv(index=False, lineterminator="\n"),
    }


def trial_files(patients: int) -> dict[str, str]:
    table = hiv_table(patients + NEW_PATIENTS, np.random.default_rng(7))
    new = table["patient"] >= patients
    at_entry = table[new & (table["day"] == 0)].drop(columns=["died", "lost"]).assign(treated=None)
    return {
        "study.yaml": TRIAL_STUDY,
        "patients.csv": table[~new].to_csv(index=False, lineterminator="\n"),
        "new.csv": at_entry.to_csv(index=False, lineterminator="\n"),
    }


def icu_study() -> str:
    pooled = {name: f"from: [{name}, {cuff}], " for cuff, name in physionet.SYNONYMS.items()}
    measurements = [
        f"    {name}: {{{pooled.get(name, '')}how: mean, range: [{low}, {high}]}}"
        for name, (low, high) in physionet.RANGES.items()
    ]
    return ICU_STUDY.format(
        memory=physionet.VENTILATION_MEMORY,
        measurements="\n".join(measurements),
        last=HOURS - 1,
        covariates=", ".join(physionet.COVARIATES),
    )


def icu_files(patients: int | None) -> dict[str, str]:
    """The stays' own files. Those of the new patients stop at the decision."""
    stays = chain.from_iterable(
        sorted(physionet.raw_stays(physionet.locate(name)).items()) for name in physionet.ARCHIVES
    )
    files = {"study.yaml": icu_study()}
    for name, content in islice(stays, NEW_PATIENTS):
        header, *lines = content.decode().splitlines()
        so_far = [line for line in lines if int(line.partition(":")[0]) <= DECISION_HOUR]
        files[f"new/{name}"] = "\n".join([header, *so_far, ""])
    return files | {f"records/{name}": content.decode() for name, content in islice(stays, patients)}


def write_example(folder: Path, kind: str | None = None, patients: int | None = None) -> list[str]:
    """Writes a study file, its table, and the first rows of ten other patients. Returns their names."""
    names = ["study.yaml", "records", "new"] if kind == "icu" else ["study.yaml", "patients.csv", "new.csv"]
    if taken := [name for name in names if (folder / name).exists()]:
        raise InputError(f"{folder / taken[0]} exists. Choose another folder.")
    if patients is not None and not 1 <= patients <= 1_000_000:
        raise InputError(f"--patients must be between 1 and 1000000, not {patients}.")
    if kind == "icu":
        files = icu_files(patients)
    elif kind == "trial":
        files = trial_files(patients or 2000)
    else:
        files = simulated_files(patients or 2000, kind == "deaths")
    for name, text in files.items():
        write_text(folder / name, text)
    return names
