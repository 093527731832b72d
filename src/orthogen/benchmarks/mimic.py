"""MIMIC-III, from the user's own MIMIC-Extract file."""

import os
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd

from orthogen.benchmarks.icu import IcuDataset, RealWorld, SemiSynthetic
from orthogen.errors import InputError
from orthogen.readers.cells import Wanted, column, place
from orthogen.readers.files import read_table
from orthogen.readers.numbers import as_numbers
from orthogen.readers.stays import HOURS, Stays
from orthogen.system.files import file_digest
from orthogen.validation import require_one_of

COVARIATES = [
    "heart rate",
    "red blood cell count",
    "sodium",
    "mean blood pressure",
    "systemic vascular resistance",
    "glucose",
    "chloride urine",
    "glascow coma scale total",  # as MIMIC-Extract spells it
    "hematocrit",
    "positive end-expiratory pressure set",
    "respiratory rate",
]
OUTCOME = "diastolic blood pressure"
MEASURED = [*COVARIATES, OUTCOME]
STAY = "icustay_id"
HOUR = "hours_in"
COLUMNS = [STAY, HOUR, *MEASURED, "vent", "age", "gender"]
MALE = {"F": 0.0, "FEMALE": 0.0, "M": 1.0, "MALE": 1.0}
OLDEST = 90  # MIMIC-III stores ages over 89 as about 300
HOW_TO_GET = (
    "MIMIC-III needs credentials from physionet.org. Run MIMIC-Extract on it, and name the "
    "all_hourly_data.h5 that it writes in ORTHOGEN_MIMIC or in dataset.path."
)


def read_store(path: Path) -> pd.DataFrame:
    """Reading HDF unpickles, so this is the only place that does, and only on a named file."""
    try:
        with pd.HDFStore(path, "r") as store:
            vitals = store["vitals_labs_mean"][[(name, "mean") for name in MEASURED]]
            hourly = vitals.droplevel(1, axis="columns").join(store["interventions"]["vent"])
            patients = store["patients"][["age", "gender"]].reset_index()
        return hourly.reset_index().merge(patients[[STAY, "age", "gender"]], "left", STAY, validate="m:1")
    except ImportError as error:
        raise InputError("Reading HDF needs PyTables: install OrthoGen's 'mimic' extra.") from error
    except (KeyError, OSError, RuntimeError, ValueError) as error:
        reason = str(error).strip().splitlines()[-1]
        raise InputError(f"{path} is damaged or not in MIMIC-Extract's layout: {reason}") from error


def read_hourly(path: Path) -> pd.DataFrame:
    """One row per stay and hour, sorted, from an HDF store or the same table in another format."""
    stored = path.suffix.lower() in (".h5", ".hdf", ".hdf5")
    table = read_store(path) if stored else read_table(path, Wanted(COLUMNS, numbers=MEASURED))
    columns = {name: column(table, name) for name in COLUMNS}
    gender = columns.pop("gender").astype("string").str.strip().str.upper()
    hourly = pd.DataFrame({name: as_numbers(cells) for name, cells in columns.items()}, table.index)
    hourly["male"] = gender.map(MALE).astype(float)
    for name, wrong, rule in (
        (STAY, hourly[STAY].isna(), "given"),
        (HOUR, hourly[HOUR] % 1 != 0, "a whole number"),
        ("gender", hourly["male"].isna(), "F or M"),
        ("vent", ~hourly["vent"].isin([0, 1]), "0 or 1"),
        (HOUR, hourly.duplicated([STAY, HOUR]), "given once per stay"),
    ):
        if wrong.any():
            first = int(wrong.to_numpy().argmax())
            stay = "" if name == STAY else f" (stay {hourly[STAY].iloc[first]:.0f})"
            raise InputError(
                f"In {path}, '{name}' must be {rule}, and is not at {place(hourly, first)}{stay}."
            )
    return hourly.sort_values([STAY, HOUR], ignore_index=True)


def to_stays(hourly: pd.DataFrame, fill: str) -> Stays:
    """The first 20 hours of the stays that have them all."""
    hourly = hourly.copy()
    if fill == "whole_frame":
        hourly[MEASURED] = hourly[MEASURED].ffill().bfill()
    else:
        hourly["age"] = hourly["age"].clip(upper=OLDEST)
    early = hourly[hourly[HOUR] - hourly.groupby(STAY)[HOUR].transform("min") < HOURS]
    early = early[early.groupby(STAY)[HOUR].transform("size") == HOURS]

    def grid(name: str) -> np.ndarray:
        return early[name].to_numpy(float).reshape(-1, HOURS)

    covariates = np.stack([grid(name) for name in COVARIATES], -1)
    return Stays(covariates, grid(OUTCOME), grid("vent"), grid("age")[:, 0], grid("male")[:, 0])


@lru_cache(maxsize=2)
def load_stays(path: Path, fill: str, content: str) -> Stays:
    return to_stays(read_hourly(path), fill)


@dataclass
class Mimic(IcuDataset):
    """MIMIC-III as a cohort of stays.

    Attributes:
        path: The MIMIC-Extract file; by default $ORTHOGEN_MIMIC.
        fill: `past` fills from a patient's own past. `whole_frame` is the paper's filling, which
            copies values from the future and from other patients.
    """

    path: str | None = None
    fill: str = "past"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_one_of(("past", "whole_frame"), self, "fill")

    def stays(self) -> Stays:
        named = self.path or os.environ.get("ORTHOGEN_MIMIC")
        if not named or not Path(named).is_file():
            cause = f"{named} does not exist." if named else "No MIMIC file is named."
            raise InputError(f"{cause} {HOW_TO_GET}")
        return load_stays(Path(named), self.fill, file_digest(Path(named)))


@dataclass
class MimicSemi(Mimic, SemiSynthetic):
    """Appendix F.2."""


@dataclass
class MimicReal(Mimic, RealWorld):
    """Appendix F.3."""
