import json
import re

import numpy as np
import pandas as pd
import pytest
from helpers import TINY, command

from orthogen.benchmarks import mimic
from orthogen.errors import InputError

IDS = ["subject_id", "hadm_id", "icustay_id"]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Stay 0 is short, stay 1 is 300 years old, and `patients` is in reverse order."""
    rng, path = np.random.default_rng(0), tmp_path_factory.mktemp("mimic") / "all_hourly_data.h5"
    keys = [(s, s, s, hour) for s in range(200) for hour in range(22 if s else 5)]
    index = pd.MultiIndex.from_tuples(keys, names=[*IDS, "hours_in"])
    columns = pd.MultiIndex.from_product([[*mimic.MEASURED, "other"], ["mean"]])
    vitals = pd.DataFrame(rng.normal(60, 10, (len(index), len(columns))), index, columns)
    vitals = vitals.mask(rng.random(vitals.shape) < 0.2)
    vitals["chloride urine", "mean"], vitals["sodium", "mean"] = np.nan, 140.0
    vitals.iloc[4:6, 0] = [77.0, np.nan]
    ages = [300.0 if s == 1 else 20 + s / 4 for s in range(200)]
    patients = pd.DataFrame(
        {"age": ages, "gender": pd.Categorical(["F", "M"] * 100)}, index.droplevel(-1).unique()
    )
    vitals.to_hdf(path, key="vitals_labs_mean")
    pd.DataFrame({"vent": 1 * (rng.random(len(index)) < 0.8)}, index).to_hdf(path, key="interventions")
    patients[::-1].to_hdf(path, key="patients", format="table")
    return path


def test_the_layout_file_reads_to_its_check_values(data_file):
    hourly = mimic.read_hourly(data_file("mimic_extract_layout/random_values.h5"))
    assert hourly["heart rate"].sum() == pytest.approx(61693.3, abs=0.05)
    assert (hourly["vent"].sum(), hourly["icustay_id"].nunique(), hourly["age"].max().round()) == (
        226,
        40,
        300,
    )
    assert len(mimic.to_stays(hourly, "past").age) == 20


def test_ages_join_by_id_and_only_the_papers_filling_crosses_patients(store):
    ours, papers = (mimic.MimicReal(path=str(store), fill=fill).stays() for fill in ("past", "whole_frame"))
    assert (ours.age[:3].tolist(), ours.male[:3].tolist(), papers.age[0]) == (
        [90, 20.5, 20.75],
        [1, 0, 1],
        300,
    )
    assert np.isnan(ours.covariates[0, 0, 0]) and papers.covariates[0, 0, 0] == 77


@pytest.mark.parametrize("suffix", [".csv", ".csv.gz", ".parquet"])
def test_the_hourly_table_reads_the_same_from_other_formats(store, tmp_path, suffix):
    table, path = mimic.read_store(store).sample(frac=1, random_state=0), tmp_path / f"hourly{suffix}"
    table.to_csv(path, index=False) if "csv" in suffix else table.set_index(
        ["icustay_id", "hours_in"]
    ).to_parquet(path)
    assert mimic.MimicSemi(path=str(path)).fingerprint() == mimic.MimicSemi(path=str(store)).fingerprint()


def test_genders_may_be_spelt_out(store, tmp_path):
    table = mimic.read_store(store)
    table["gender"] = table["gender"].map({"F": "female", "M": "Male "})
    table.to_csv(path := tmp_path / "hourly.csv", index=False)
    assert mimic.MimicSemi(path=str(path)).stays().male[:3].tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("icustay_id", "", "'icustay_id' must be given, and is not at line 9."),
        ("hours_in", "", "'hours_in' must be a whole number, and is not at line 9 (stay 1)."),
        ("hours_in", "2.5", "'hours_in' must be a whole number, and is not at line 9 (stay 1)."),
        ("hours_in", "1", "'hours_in' must be given once per stay, and is not at line 9 (stay 1)."),
        ("vent", "2", "'vent' must be 0 or 1, and is not at line 9 (stay 1)."),
        ("gender", "U", "'gender' must be F or M, and is not at line 9 (stay 1)."),
    ],
)
def test_a_row_that_cannot_be_placed_or_read_is_named_not_dropped(store, tmp_path, column, value, message):
    table = mimic.read_store(store).head(30).astype(object)
    table.loc[7, column] = value
    table.to_csv(path := tmp_path / "hourly.csv", index=False)
    with pytest.raises(InputError, match=re.escape(message)):
        mimic.read_hourly(path)


@pytest.mark.parametrize("dataset", ["mimic_semi", "mimic_real"])
@pytest.mark.parametrize("recipe", ["tuned", "paper"])
def test_both_data_sets_run_end_to_end(store, tmp_path, monkeypatch, dataset, recipe):
    monkeypatch.setenv("ORTHOGEN_MIMIC", str(store))
    command("run", f"dataset={dataset}", f"recipe={recipe}", *TINY, "dataset.test=30", f"out={tmp_path}")
    result = json.loads((tmp_path / "result.json").read_text())
    assert result["scores"]["orthogen"] > 0 and (result["floor"] or result["baseline"]) > 0
    assert result["settings"]["dataset"]["fill"] == {"tuned": "past", "paper": "whole_frame"}[recipe]


def test_a_missing_or_truncated_file_says_what_to_do(store, tmp_path):
    with pytest.raises(InputError, match="needs credentials"):
        mimic.MimicSemi().stays()
    (cut := tmp_path / "cut.h5").write_bytes(store.read_bytes()[:5000])
    with pytest.raises(InputError, match="damaged"):
        mimic.MimicSemi(path=str(cut)).stays()
