"""Reads the formats whose cells have types: workbooks, Arrow's, and those of Stata, SAS and SPSS."""

import io
import re
import warnings
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import pandas as pd
import pyarrow as pa

from orthogen.data.limits import MAX_WORKBOOK_BYTES, require_bytes, require_size
from orthogen.errors import InputError
from orthogen.readers.cells import Wanted, among, fold, hint
from orthogen.readers.delimited import HEADER_SEARCH_LINES

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
FEATHER = (".feather", ".arrow", ".ipc", ".ftr")
XPT_RECORD = 80
UNKNOWN = re.compile(
    r"unknown|missing.*|refused|declined|n/?a|do(n.?t| not) know|no (answer|data|response)"
    r"|not (done|measured|known|applicable|recorded|available|assessed|asked|answered|stated)"
)
STATISTICAL = {
    ".dta": "read_dta",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".por": "read_por",
}


def read_workbook(file: IO[bytes], wanted: Wanted, sheet: str | None) -> pd.DataFrame:
    """From the sheet and the row that have the most of the wanted names."""
    from python_calamine import CalamineError

    if zipfile.is_zipfile(file):
        require_bytes(sum(part.file_size for part in zipfile.ZipFile(file).infolist()), MAX_WORKBOOK_BYTES)
    file.seek(0)
    try:
        with warnings.catch_warnings(
            action="ignore", category=DeprecationWarning
        ):  # pandas's, not the user's
            sheets = pd.read_excel(file, None, header=None, dtype=object, na_filter=False, engine="calamine")
    except CalamineError as error:
        raise ValueError(f"it is not a whole workbook ({error})") from None
    named = {name: cells for name, cells in sheets.items() if sheet is None or fold(name) == fold(sheet)}
    if not named:
        raise InputError(f"The workbook has no sheet '{sheet}'. {hint(str(sheet), sheets, 'sheets')}")
    counts = {
        (name, row): wanted.count_in(cells.iloc[row])
        for name, cells in named.items()
        for row in range(min(len(cells), HEADER_SEARCH_LINES))
    }
    if not counts:
        raise ValueError("it is empty")
    name, row = max(counts, key=counts.__getitem__)
    header = [str(cell) for cell in sheets[name].iloc[row]]
    kept = wanted.places_in(header)
    rivals = list(dict.fromkeys(other for (other, _), count in counts.items() if count == counts[name, row]))
    if len(rivals) > 1:
        raise InputError(
            f"The workbook's sheets {', '.join(rivals)} all have these columns. Name one after the file, "
            f"as in book.xlsx#{name}, or put their rows on one sheet."
        )
    table = sheets[name].iloc[row + 1 :, kept].set_axis([header[k] for k in kept], axis="columns")
    table = table.mask(table == "").set_axis(pd.Index(table.index + 1, name="line"))
    table.attrs = {"header": [name for name in header if name]}
    return table


def read_arrow(source: Path | IO[bytes], kind: str, wanted: Wanted) -> pd.DataFrame:
    """A `parquet` or `feather` file, or a folder of them, which may be partitioned."""
    from pyarrow import dataset

    if isinstance(source, Path):
        found = dataset.dataset(source, format=kind, partitioning="hive")
        # A file's own types may be narrower, as for a column that is blank throughout it.
        schemas = [found.schema, *(part.physical_schema for part in found.get_fragments())]
        found = found.replace_schema(pa.unify_schemas(schemas, promote_options="permissive"))
        schema = found.schema
    else:
        reader = dataset.ParquetFileFormat() if kind == "parquet" else dataset.IpcFileFormat()
        found = reader.make_fragment(pa.PythonFile(source, "r"))
        schema = found.physical_schema
    return from_arrow(schema, found.count_rows(), lambda names: found.to_table(columns=names), wanted)


def read_frame(frame: Any, wanted: Wanted) -> pd.DataFrame:
    """Any frame that speaks Arrow, such as polars's."""
    table = pa.table(frame)
    return from_arrow(table.schema, len(table), table.select, wanted)


def from_arrow(
    schema: pa.Schema, rows: int, select: Callable[[list[str]], pa.Table], wanted: Wanted
) -> pd.DataFrame:
    names = [schema.names[k] for k in wanted.places_in(schema.names)]
    require_size(rows, len(names))
    whole = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}  # beside a blank they would round
    table = select(names).to_pandas(types_mapper=whole.get, split_blocks=True)
    table.attrs = {"header": schema.names}
    return table


def read_statistical(file: IO[bytes], suffix: str, wanted: Wanted) -> pd.DataFrame:
    import pyreadstat

    if suffix == ".xpt" and file.seek(0, io.SEEK_END) % XPT_RECORD:  # it has no count of its rows
        raise ValueError("it is cut short")
    file.seek(0)
    read = getattr(pyreadstat, STATISTICAL[suffix])
    try:
        about = read(file, metadataonly=True)[1]
        names = [about.column_names[k] for k in wanted.places_in(about.column_names)]
        require_size(about.number_rows or 0, len(names))
        file.seek(0)
        table = read(file, usecols=names)[0]
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise ValueError(f"it is not a whole {suffix} file ({error})") from None
    for name in names:
        if suffix == ".dta" and about.original_variable_types[name].startswith("%tm"):  # months since 1960
            years, months = divmod(table[name].astype(float), 12)
            table[name] = pd.to_datetime(100 * (1960 + years) + months + 1, format="%Y%m")
    for name, labels in about.variable_value_labels.items():
        if name in table:
            table[name] = labelled(table[name], labels, among(name, wanted.codes))
    table.attrs = {"header": about.column_names}
    return table


def labelled(codes: pd.Series, labels: dict[Any, str], as_codes: bool) -> pd.Series:
    """The labels, if every value has its own. Otherwise the codes, without those labelled as unknown."""
    present = {code: labels.get(code) for code in codes.dropna().unique()}
    if as_codes or None in present.values() or len(set(present.values())) < len(present):
        return codes.mask(
            codes.isin([code for code, label in labels.items() if UNKNOWN.fullmatch(fold(label))])
        )
    return codes.map(present).astype("category")
