"""Reads the column that tells patients apart."""

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from orthogen.errors import InputError
from orthogen.readers.cells import as_text, factorize, place


def read_ids(cells: pd.Series) -> tuple[pd.Index, np.ndarray]:
    """The distinct ids in natural order, and each row's place among them. "007" is not "7"."""
    codes, values = factorize(cells)
    values = pd.Index(values.tolist())
    if (
        values.dtype.kind == "f" and len(values) and (values % 1 == 0).all()
    ):  # as SAS and SPSS keep every number
        if np.abs(values).max() > 2**53:
            raise InputError(
                f"Column '{cells.name}' has ids too long to be kept as numbers. Save them as text."
            )
        values = values.astype(np.int64)
    elif values.dtype.kind == "O":
        values = pd.Index([value.strip() if isinstance(value, str) else value for value in values])
        if values.inferred_type == "string" and values.str.fullmatch(r"\d+(\.0)?").all():
            values = values.str.removesuffix(".0")
    texts = as_text(values)
    merged = np.array(texts.dictionary_encode().indices)
    firsts = np.unique(merged, return_index=True)[1]
    lengths = np.array(pc.utf8_length(texts))
    blank = np.append(lengths == 0, True)[codes]
    if blank.any():
        raise InputError(
            f"Column '{cells.name}' is blank in {place(cells, int(blank.argmax()))}. "
            "Write it on every row, with no merged cells."
        )
    order = np.lexsort((np.array(pc.rank(texts))[firsts], lengths[firsts]))
    return values[firsts[order]].rename(cells.name), np.argsort(order)[merged][codes]
