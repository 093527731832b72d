"""The 12,000 open ICU stays of the PhysioNet/CinC Challenge 2012."""

import io
import os
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd

from orthogen.errors import InputError
from orthogen.readers.stays import HOURS, Stays
from orthogen.system.files import atomic, cache_folder, data_folder, digest, file_digest

URL = "https://physionet.org/files/challenge-2012/1.0.0/"
ARCHIVES = {
    "set-a.tar.gz": "8cb250f179cd0952b4b9ebcf8954b63d70383131670fac1cfee13deaa13ca920",
    "set-b.tar.gz": "b1637a2a423a8e76f8f087896cfc5fdf28f88519e1f4e874fbda69b2a64dac30",
    "set-c.tar.gz": "a4a56b95bcee4d50a3874fe298bf2998f2ed0dd98a676579573dc10419329ee1",
}
STAYS_PER_ARCHIVE = 4000
PARSER_VERSION = 1
COVARIATES = {
    "HR": (20, 250),
    "Platelets": (1, 2000),
    "Na": (100, 180),
    "MAP": (20, 200),
    "Temp": (25, 45),
    "Glucose": (10, 1500),
    "Creatinine": (0.1, 25),
    "GCS": (3, 15),
    "HCT": (5, 70),
    "HCO3": (2, 60),
    "K": (1, 10),
}
RANGES = COVARIATES | {"DiasABP": (10, 200)}
SYNONYMS = {"NIDiasABP": "DiasABP", "NIMAP": "MAP"}
VENTILATION_MEMORY = 6
LEAST_PRESSURES = 10


def locate(name: str) -> Path:
    """An archive that the user put in place is taken as it is; a download is verified."""
    folder = data_folder() / "physionet2012"
    if (folder / name).is_file():
        return folder / name
    import pooch

    existing = next(parent for parent in (folder, *folder.resolve().parents) if parent.exists())
    target = folder if os.access(existing, os.W_OK) else cache_folder() / "physionet2012"
    try:
        return Path(pooch.retrieve(URL + name, f"sha256:{ARCHIVES[name]}", name, target))
    except (OSError, ValueError) as error:
        raise InputError(
            f"{folder / name} is missing, and its download failed ({type(error).__name__}). Fetch "
            f"{', '.join(ARCHIVES)} from {URL} into that folder, or point ORTHOGEN_DATA at a folder "
            "that holds physionet2012/."
        ) from error


def archives_digest() -> str:
    return digest([PARSER_VERSION, *(file_digest(locate(name)) for name in ARCHIVES)])


def raw_stays(path: Path) -> dict[str, bytes]:
    """Each stay's file, by its name."""
    with undamaged(path), tarfile.open(path, "r|gz") as archive:
        stays = {
            Path(member.name).name: file.read()
            for member in archive
            if Path(member.name).stem.isdigit() and (file := archive.extractfile(member))
        }
        if len(stays) != STAYS_PER_ARCHIVE:
            raise ValueError(f"it holds {len(stays)} of {STAYS_PER_ARCHIVE} stays")
    return stays


@contextmanager
def undamaged(path: Path) -> Iterator[None]:
    try:
        yield
    except (tarfile.TarError, EOFError, OSError, ValueError, zlib.error) as error:
        raise InputError(
            f"{path} is truncated or damaged ({error}). Delete it, and it is downloaded again."
        ) from error


def read_archive(path: Path) -> pd.DataFrame:
    """One row per measurement: record, hour, parameter, value."""
    records = {int(Path(name).stem): text.splitlines()[1:] for name, text in raw_stays(path).items()}
    with undamaged(path):
        text = b"\n".join(line for lines in records.values() for line in lines).replace(b":", b",")
        names = ["hour", "minute", "parameter", "value"]
        types = {"hour": "int64", "parameter": "category", "value": "float64"}
        rows = pd.read_csv(io.BytesIO(text), names=names, dtype=types)
        rows["record"] = np.repeat(list(records), [len(lines) for lines in records.values()])
    return rows[(rows["hour"] < HOURS) & rows["parameter"].notna()]


def to_stays(rows: pd.DataFrame) -> Stays:
    """Hourly means of plausible values, for stays with a gender and enough pressures."""
    records, stay = np.unique(rows["record"], return_inverse=True)
    parameter = rows["parameter"].astype(str).replace(SYNONYMS).astype("category")
    value = rows["value"].to_numpy()
    cell = stay * HOURS + rows["hour"].to_numpy()

    def hourly(name: str, low: float, high: float) -> np.ndarray:
        kept = (parameter == name).to_numpy() & (low <= value) & (value <= high)
        size = len(records) * HOURS
        total = np.bincount(cell[kept], value[kept], size)
        count = np.bincount(cell[kept], None, size)
        return (total / np.where(count, count, np.nan)).reshape(-1, HOURS)

    measured = np.stack([hourly(name, *limits) for name, limits in RANGES.items()], -1)
    charted = ~np.isnan(hourly("MechVent", -np.inf, np.inf))
    hours = np.arange(HOURS)
    latest = np.maximum.accumulate(np.where(charted, hours, -np.inf), axis=1)
    ventilated = (hours - latest <= VENTILATION_MEMORY).astype(float)
    age = hourly("Age", 0, np.inf)[:, 0]
    male = hourly("Gender", 0, 1)[:, 0]
    stays = Stays(measured[..., :-1], measured[..., -1], ventilated, age, male)
    return stays.select(~np.isnan(male) & ((~np.isnan(stays.pressure)).sum(1) >= LEAST_PRESSURES))


def load_stays() -> Stays:
    """The cohort, parsed once and then cached."""
    path = cache_folder() / f"physionet-{archives_digest()}.npz"
    with suppress(OSError, ValueError, EOFError, zipfile.BadZipFile), np.load(path) as cached:
        return Stays(**cached)
    stays = to_stays(pd.concat([read_archive(locate(name)) for name in ARCHIVES]))
    with atomic(path) as temporary, temporary.open("wb") as file:
        np.savez(file, **asdict(stays))
    return stays
