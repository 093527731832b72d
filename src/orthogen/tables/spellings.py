"""The decimal marks and date orders that were inferred from a table, for `check` to show."""

import pandas as pd

from orthogen.readers.cells import choose_reading, distinct, parse_number
from orthogen.tables.dates import possible_orders
from orthogen.tables.placement import column
from orthogen.tables.records import Records
from orthogen.tables.roles import Roles

CELLS_SAMPLED = 2_000
ORDERS = {"dmy": "day first", "mdy": "month first"}


def inferred_spellings(table: pd.DataFrame, records: Records, roles: Roles) -> dict[str, str]:
    """By column, where the user did not state it and it is not the plain one."""
    found = {}
    for name in roles.measured if roles.decimal is None else ():
        cells = column(table, name)
        if (
            name not in records.labels
            and not pd.api.types.is_numeric_dtype(cells)
            and has_decimal_commas(cells)
        ):
            found[name] = "decimal commas"
    times = column(table, roles.time)
    if records.clock.dated and roles.date_order is None and times.dtype.kind not in "mM":
        possible = possible_orders(pd.Series(times.unique()).astype(str).str.strip())[1]
        if len(possible) == 1:
            found[roles.time] = ORDERS[possible[0]]
    return found


def has_decimal_commas(cells: pd.Series) -> bool:
    sample = cells.iloc[:: max(1, len(cells) // CELLS_SAMPLED)]
    if not sample.astype(str).str.contains(",").any():
        return False
    texts = distinct(cells)[1]
    return choose_reading(cells, texts, None) != [parse_number(text, False) for text in texts]
