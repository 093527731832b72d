"""Reads which patients are not independent of each other."""

import numpy as np
import pandas as pd

from orthogen.errors import InputError
from orthogen.readers.cells import is_written
from orthogen.readers.ids import read_ids
from orthogen.tables.placement import Placement

LEAST_CLUSTERS = 5


def read_clusters(cells: pd.Series, placement: Placement) -> np.ndarray:
    """A code for each patient. Like a static value, it may be written on just one of their rows."""
    ids = placement.ids
    written = is_written(cells)
    codes = read_ids(cells[written])[1] if written.any() else np.zeros(0, int)
    by_patient = (
        pd.Series(codes).groupby(placement.patient[written]).agg(["min", "max"]).reindex(range(len(ids)))
    )
    for wrong, fault in (
        (by_patient["min"].isna(), "is blank for"),
        (by_patient["min"] < by_patient["max"], "varies within"),
    ):
        if wrong.any():
            raise InputError(
                f"Cluster column '{cells.name}' {fault} patient '{ids[wrong.argmax()]}' "
                f"({wrong.sum()} patients in all). Give each patient one cluster."
            )
    # Numbered by their first patient, so that neither their names nor the rows' order matter.
    clusters, names = pd.factorize(by_patient["min"])
    if len(names) < LEAST_CLUSTERS:
        raise InputError(
            f"Cluster column '{cells.name}' has {len(names)} clusters, and an interval needs "
            f"{LEAST_CLUSTERS}. List so few sites under static instead: answers are then for these sites."
        )
    return clusters
