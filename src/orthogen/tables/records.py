"""A long table as packed rows, still in the user's units and timing."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from orthogen.data.layout import Layout, sample_of
from orthogen.data.scaling import Array
from orthogen.scales.disclosure import Readings
from orthogen.tables.clock import Clock
from orthogen.tables.endings import Endings


@dataclass(frozen=True, eq=False)
class Records:
    """A table's rows, parsed and sorted.

    Attributes:
        ids: The patients.
        clock: Turns ticks into the table's times.
        layout: Each row's patient, and its tick as the `step`.
        values: Each time-varying column's numbers or level codes, NaN where blank, (rows,).
        static: The same for static columns, (patients,).
        labels: The names of the codes, for the treatment and for text columns.
        static_since: For each static column, the first tick at which each patient has it written.
        endings: Of a study that names any. Its rows stop there.
        clusters: A code for each patient's, if the study has them.
        propensities: The known chance of each of the treatment's labels, or NaN, (rows, labels).
        units: Those that columns' numbers are written with.
        decimal_commas: The columns that were read with those.
    """

    ids: pd.Index
    clock: Clock
    layout: Layout
    values: dict[str, Array]
    static: dict[str, Array]
    labels: dict[str, list[str]]
    static_since: dict[str, Array]
    endings: Endings | None = None
    clusters: np.ndarray | None = None
    propensities: Array | None = None
    units: dict[str, str] = field(default_factory=dict)
    decimal_commas: list[str] = field(default_factory=list)

    @property
    def tick(self) -> np.ndarray:
        return self.layout.step

    def column(self, name: str) -> Array:
        """Any column, (rows,)."""
        return self.static[name][self.layout.patient] if name in self.static else self.values[name]

    def written(self, name: str) -> np.ndarray:
        """The rows in which a column is not blank."""
        return ~np.isnan(self.column(name))

    def readings(self, name: str) -> Readings:
        return Readings.of(self.column(name), self.layout.patient)

    def varying(self, name: str) -> np.ndarray:
        """The patients who have two different values of a column."""
        patients = np.flatnonzero(self.layout.lengths)
        values = self.column(name)
        starts = self.layout.offsets[patients]
        return patients[np.fmin.reduceat(values, starts) < np.fmax.reduceat(values, starts)]

    def select(self, patients: np.ndarray) -> "Records":
        layout, rows = self.layout.select(patients)
        return replace(
            self,
            ids=self.ids[patients],
            layout=layout,
            values={name: values[rows] for name, values in self.values.items()},
            static={name: values[patients] for name, values in self.static.items()},
            static_since={name: ticks[patients] for name, ticks in self.static_since.items()},
            endings=self.endings and self.endings.select(patients),
            clusters=None if self.clusters is None else self.clusters[patients],
            propensities=None if self.propensities is None else self.propensities[rows],
        )

    def sampled(self, rows: int) -> "Records":
        """Some of the patients, if they have over so many rows."""
        if len(self.layout) <= rows:
            return self
        return self.select(self.layout.count(sample_of(self.layout.patient, rows)) > 0)

    def only(self, rows: np.ndarray) -> "Records":
        """The same patients with just the rows of a mask."""
        values = {name: values[rows] for name, values in self.values.items()}
        propensities = None if self.propensities is None else self.propensities[rows]
        return replace(self, layout=self.layout.only(rows), values=values, propensities=propensities)
