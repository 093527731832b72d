"""Every format gives the panel that the frame does, or a message that names the cause."""

import gzip
import io
import subprocess
import sys
import tarfile
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyreadstat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import orthogen as og
from orthogen.data import limits
from orthogen.readers import delimited, text

ROLES = {
    "id": "id",
    "time": "day",
    "treatment": "drug",
    "outcome": "y",
    "covariates": ["lab", "ward"],
    "static": ["code"],
    "categorical": ["code"],
    "after_treatment": [],
    "step": "1D",
}


def random_table(seed, patients=12):
    rng = np.random.default_rng(seed)
    patient = np.arange(patients).repeat(3)
    rows = len(patient)
    table = pd.DataFrame(
        {
            "id": np.array(["007", "7", *(f"P{k}" for k in range(patients - 2))])[patient],
            "day": pd.Timestamp("2020-02-27") + pd.to_timedelta(np.tile([0, 1, 3], patients) + patient, "D"),
            "drug": rng.choice(["None", "low", "5 mg"], rows),
            "y": rng.normal(0, 1e4, rows).round(rng.integers(0, 6)) / 8,
            "lab": np.where(rng.random(rows) < 0.3, np.nan, rng.integers(-3, 3, rows) + 0.25),
            "ward": rng.choice(["Süd", 'the "annex", east', "+", "-"], rows),
            "code": rng.choice(["038.9", "38.9", "250.1", "250.10"], patients)[patient],
            "note": rng.choice(["", "a;b", "two\nlines"], rows),
        }
    )
    return table.sample(frac=1, random_state=seed).reset_index(drop=True)


def contents(panel):
    records = panel.records
    found = pd.DataFrame({"id": records.ids[records.layout.patient].astype(str), "tick": records.tick})
    for name in (*records.values, *records.static):
        values = records.column(name)
        labels = records.labels.get(name)
        found[name] = values if labels is None else [None if np.isnan(x) else labels[int(x)] for x in values]
    return found


def by_parts(table):
    return {f"site/{k}.csv": part.to_csv(index=False).encode() for k, part in table.groupby(table.index % 3)}


def write_folder(table, path):
    for name, content in by_parts(table).items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_bytes(content)
    (path / "README.txt").write_text("About these files")


def write_tar(table, path):
    with tarfile.open(path, "w:gz") as archive:
        for name, content in by_parts(table).items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def write_zstd(table, path):
    with pa.output_stream(path, "zstd") as file:
        file.write(table.to_csv(index=False).encode())


def write_workbook(table, path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"id": ["The patient"]}).to_excel(book, sheet_name="About")
        table.to_excel(book, sheet_name="Rows", startrow=3, startcol=1, index=False)


def write_zipped_stata(table, path):
    with zipfile.ZipFile(path, "w") as archive, archive.open("table.dta", "w") as file:
        table.to_stata(buffer := io.BytesIO(), write_index=False, version=118)
        file.write(buffer.getvalue())


def csv_with(**options):
    return lambda table, path: table.to_csv(path, index=False, **options)


WRITERS = {
    "t.csv": csv_with(),
    "t.CSV": csv_with(sep=";", decimal=",", encoding="cp1252", date_format="%d.%m.%Y", lineterminator="\r\n"),
    "t.tsv": csv_with(sep="\t", na_rep="NA", encoding="utf-8-sig"),
    "t.txt": csv_with(sep="\t", encoding="utf-16"),
    "r.txt": lambda table, path: table.to_csv(path, sep=" ", index_label=False, quoting=2, na_rep="NA"),
    "t.csv.gz": csv_with(),
    "t.csv.bz2": csv_with(),
    "t.tsv.xz": csv_with(sep="\t"),
    "t.csv.zst": write_zstd,
    "t.csv.zip": csv_with(),
    "t.tar.gz": write_tar,
    "folder": write_folder,
    "t.xlsx": write_workbook,
    "t.parquet": lambda table, path: table.set_index(["id", "day"]).to_parquet(path),
    "partitions": lambda table, path: table.to_parquet(path, partition_cols=["drug"]),
    "t.feather": lambda table, path: table.to_feather(path),
    "t.dta": lambda table, path: table.astype({"drug": "category"}).to_stata(path, version=118),
    "stata.zip": write_zipped_stata,
    "t.sav": lambda table, path: pyreadstat.write_sav(table, path),
    "t.xpt": lambda table, path: pyreadstat.write_xport(table.rename(columns=str.upper), path),
}
FRAMES = {
    "polars": lambda table: pl.from_pandas(table).with_columns(pl.col("ward").cast(pl.Categorical)),
    "Arrow": pa.table,
    "pandas on Arrow": lambda table: table.convert_dtypes(dtype_backend="pyarrow"),
}


@pytest.mark.parametrize("name", [*WRITERS, *FRAMES])
@settings(max_examples=4)
@given(seed=st.integers(0, 10**6))
def test_a_table_reads_back_from_each_format(name, seed, tmp_path_factory):
    table = random_table(seed)
    source = FRAMES[name](table) if name in FRAMES else tmp_path_factory.mktemp("format") / name
    if name in WRITERS:
        WRITERS[name](table, source)
    expected = table.drop(columns=["day", "note"]).assign(
        tick=(table["day"] - table.groupby("id")["day"].transform("min")).dt.days
    )
    found = contents(og.Panel(source, **ROLES)).set_index(["id", "tick"]).sort_index()
    pd.testing.assert_frame_equal(
        found, expected.set_index(["id", "tick"]).sort_index(), check_like=True, rtol=1e-12
    )


TABLE = random_table(0).drop(columns="note").assign(ward="a")
CLEAN = contents(og.Panel(TABLE, **ROLES))
LINES = TABLE.to_csv(index=False, sep="\t").splitlines()


def with_notes(notes, heading="note"):
    return "\n".join(
        [f"{LINES[0]}\t{heading}", *(f"{x}\t{notes.get(k, 'ok')}" for k, x in enumerate(LINES[1:], 2))]
    )


def read(content, tmp_path, name="t.tsv"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return contents(og.Panel(tmp_path / name, **ROLES))


@pytest.mark.parametrize(
    "content",
    [
        with_notes({}, '"Free\ntext"'),
        with_notes({3: '"as needed" dose', 9: '5" cut'}),
        with_notes({3: '"first,\nthen\tsecond"'}),
        "\n".join(line + "\t" * (k % 3) for k, line in enumerate(LINES)),
        "\n".join([LINES[0], *(line + "\t" for line in LINES[1:])]),
        "\n".join([*LINES[:5], "  ", *LINES[5:], "\x1a"]),
        "\r".join(LINES),
        "\n".join(", ".join(f'"{cell}"' for cell in line.split("\t")) for line in LINES),
    ],
    ids=["header", "quotes", "note", "ragged", "trailing", "idle lines", "CR", "padded quotes"],
)
def test_awkward_text_loses_no_row(content, tmp_path):
    pd.testing.assert_frame_equal(read(content, tmp_path), CLEAN)


@pytest.mark.parametrize("notes", [{4: '"', 20: '"'}, {4: '"as needed', 5: '5"'}, {4: '"open'}])
def test_a_lone_quote_never_swallows_rows(notes, tmp_path):
    with pytest.raises(og.InputError, match="a lone quote in line 4 joins the next rows"):
        read(with_notes(notes), tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_what_comes_late_in_a_long_file_counts(encoding, tmp_path, monkeypatch):
    monkeypatch.setattr(text, "BLOCK", 256)
    monkeypatch.setattr(delimited, "BLOCK", 64)
    table = TABLE.assign(ward=np.select([TABLE.index < 10, TABLE.index < 14], ["1.50", "1.5"], "b"))
    table.loc[35, "ward"] = "Süd"
    found = read(table.to_csv(index=False).encode(encoding), tmp_path)
    assert found["ward"].value_counts().to_dict() == {"b": 21, "1.50": 10, "1.5": 4, "Süd": 1}


def test_labels_name_levels_and_codes_give_numbers(tmp_path):
    table = TABLE.assign(drug=TABLE.index % 2.0, y=TABLE.index % 2.0, lab=np.resize([0.0, 5, 99], 36))
    labels = {
        "drug": {0: "off", 1: "on"},
        "y": {0: "alive", 1: "dead"},
        "lab": {0: "no pain", 99: "Not done"},
    }
    pyreadstat.write_sav(table, tmp_path / "t.sav", variable_value_labels=labels)
    found = contents(og.Panel(tmp_path / "t.sav", **ROLES))
    assert ((found["drug"] == "on") == (found["y"] == 1)).all()
    assert found["lab"].fillna(-1).value_counts().to_dict() == {0: 12, 5: 12, -1: 12}


def test_of_two_sheets_with_the_columns_one_must_be_named(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "t.xlsx") as book:
        TABLE.head(9).to_excel(book, sheet_name="2019")
        TABLE.to_excel(book, sheet_name="2020")
    with pytest.raises(og.InputError, match="sheets 2019, 2020 all have these columns"):
        og.Panel(path, **ROLES)
    pd.testing.assert_frame_equal(contents(og.Panel(f"{path}#2020", **ROLES)), CLEAN)


def test_files_of_a_folder_give_ids_and_are_named_in_messages(tmp_path):
    for name, rows in TABLE.groupby("id"):
        rows.drop(columns="id").to_csv(tmp_path / f"{name}.csv", index=False)
    found = contents(og.Panel(tmp_path, **ROLES | {"id": "file"}))
    pd.testing.assert_frame_equal(found, CLEAN)
    rows.assign(lab="1..2").drop(columns="id").to_csv(tmp_path / "Q.csv", index=False)
    with pytest.raises(og.InputError, match=r"line 2 of Q\.csv has '1\.\.2'"):
        og.Panel(tmp_path, **ROLES | {"id": "file"})
    rows.drop(columns=["id", "lab"]).to_csv(tmp_path / "Q.csv", index=False)
    with pytest.raises(og.InputError, match=r"007\.csv and Q\.csv have different columns"):
        og.Panel(tmp_path, **ROLES | {"id": "file"})


@pytest.mark.parametrize(
    "name",
    [name for name in WRITERS if name.startswith("t.") and name[2:] not in ("csv", "CSV", "tsv", "txt")],
)
def test_a_file_that_is_cut_short_is_named(name, tmp_path):
    WRITERS[name](TABLE, path := tmp_path / name)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4 + 1])
    with pytest.raises(og.InputError, match=f"Cannot read .*{name}"):
        og.Panel(path, **ROLES)


def test_what_is_no_table_is_refused_by_name(tmp_path):
    TABLE.assign(lab=[[1, 2]] * 36).to_parquet(path := tmp_path / "t.parquet")
    for source, changes, message in (
        (path, {}, "'lab' holds lists"),
        (pl.from_pandas(TABLE).lazy(), {}, r"collect\(\)"),
        (TABLE, {"time": None}, "time must be the name of one column, not None"),
    ):
        with pytest.raises(og.InputError, match=message):
            og.Panel(source, **ROLES | changes)


CAPPED = """
import resource, sys
import orthogen as og
from orthogen.readers.cells import Wanted
from orthogen.readers.files import read_table
import pyarrow.dataset
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**30,) * 2)
for path in sys.argv[1:]:
    try:
        read_table(path, Wanted([f"c{k}" for k in range(50)]))
    except og.InputError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
def test_input_past_a_limit_is_refused_under_a_cap_on_memory(tmp_path):
    header = ",".join(f"c{k}" for k in range(50)).encode() + b"\n"
    paths = [tmp_path / name for name in ("big.csv", "long.csv.gz", "wide.csv.gz", "line.csv.gz")]
    with paths[0].open("wb") as file:
        file.truncate(limits.MAX_FILE_BYTES + 1)
    paths[1].write_bytes(gzip.compress(header) + gzip.compress(b"1\n" * 10**6) * 10**4)
    paths[2].write_bytes(gzip.compress(header) + gzip.compress((b"," * 49 + b"\n") * 10**5) * 81)
    paths[3].write_bytes(gzip.compress(header) + gzip.compress(b"x" * 10**7) * 10**3)
    lines = subprocess.run([sys.executable, "-c", CAPPED, *paths], capture_output=True, text=True).stdout
    for line, cause in zip(
        lines.splitlines(), ("8 GiB", "000 rows", "400,000,000 values", "line of over"), strict=True
    ):
        assert cause in line
