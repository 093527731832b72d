"""The steps that each patient has on the grid."""

from collections.abc import Mapping

import numpy as np

from orthogen.data.layout import Layout, ranges
from orthogen.data.limits import MAX_STEPS, require_size
from orthogen.data.scaling import Array
from orthogen.errors import InputError
from orthogen.readers.cells import among
from orthogen.tables.resampling.filling import LASTING, Spans
from orthogen.tables.resampling.times import FAR, Placed, RecordTimes

LEAST_SHARE = 1e-6


class FollowUp:
    """From entry, or the first record, to the stated end, or the last record.

    Args:
        times: Of all the records.
        placed: Each column's.
        follow_up: The grid's last time.

    Attributes:
        spans: Each column's records, without those that come too late.
        layout: The grid's rows.
        seen: A mask of those in which the lack of a record means that nothing happened.
        watched: The share of each row's step that comes before its patient's end or ending.
        counts: Of what lies outside.
    """

    def __init__(self, times: RecordTimes, placed: Mapping[str, Placed], follow_up: float | None) -> None:
        self.recipe = recipe = times.recipe
        self.times = times
        self.limit = np.inf if follow_up is None else np.floor(round(follow_up / recipe.spacing, 9))
        happened = {
            name: times.each(
                np.fmin, np.where(np.isfinite(x.values) & (x.values != 0), x.start, np.nan), x.patient
            )
            for name, x in placed.items()
            if recipe.columns[name].how in LASTING
        }
        for name in filter(happened.__contains__, recipe.endings):
            if (early := happened[name] < times.first).any():
                raise InputError(
                    f"'{name}' comes before the first step of patient '{times.sources.ids[early.argmax()]}' "
                    f"({early.sum()} in all). Leave them out, or leave a placeholder date blank."
                )
        end = times.end
        for time in happened.values():  # a step that counts as free of an event must show it
            end = np.where(time < np.ceil(end), np.fmax(end, time), end)
        endings = [happened[name] for name in recipe.endings if name in happened]
        until = np.fmin.reduce([end, *endings])
        self.spans = {name: self._spans(name, x, end, until) for name, x in placed.items()}
        last = self._last_steps(end)
        self.layout = layout = self._layout(last)
        self.seen = layout.step <= last[layout.patient]
        self.watched = np.nan_to_num(until[layout.patient] - layout.step, nan=1).clip(LEAST_SHARE, 1)
        late = (times.start > end[times.patient]) | (times.start >= self.limit + 1)
        self.counts = {
            "records left out: past the end of follow-up": int(late.sum()),
            "endings left out: past the end of follow-up": int(sum((time > end).sum() for time in endings)),
            "records from before entry, kept as a baseline": int((times.start < 0).sum())
            if recipe.entry
            else 0,
            "patients left out: no record, or no step of follow-up": int((layout.lengths == 0).sum()),
        }

    def lowest(self, before: bool) -> np.ndarray:
        """Each patient's step that takes all earlier records."""
        first = np.append(self.layout.step, 0)[self.layout.offsets[:-1]]
        return first.clip(min=0) if before and self.recipe.entry else first

    @property
    def highest(self) -> np.ndarray:
        layout = self.layout
        return np.where(layout.lengths > 0, layout.step[layout.offsets[1:] - 1], -int(2 * FAR))

    def _spans(self, name: str, placed: Placed, end: Array, until: Array) -> Spans:
        patient, values, start, stop, closing = placed
        kept = ~np.isnan(start) & ~(start > end[patient])
        stop = np.maximum(np.fmin(stop, until[patient]).clip(max=FAR), start)
        parts = (part[kept] for part in (patient, values, start, stop))
        return Spans.of(*parts, closing=closing[kept], before=among(name, self.recipe.before_treatment))

    def _last_steps(self, end: Array) -> Array:
        times = self.times
        own_end = end[times.patient]
        reached = np.fmax(np.floor(times.start), np.ceil(np.fmin(times.stop, own_end)) - 1)
        last = np.fmax(
            np.ceil(end) - 1, times.each(np.fmax, np.where(times.start > own_end, np.nan, reached))
        )
        for name, span in self.spans.items():  # a column may be placed later than its records' own times
            before = among(name, self.recipe.before_treatment)
            np.fmax.at(last, span.patient, np.ceil(span.start) - 1 if before else span.first)
        return np.minimum(last, self.limit)

    def _layout(self, last_seen: Array) -> Layout:
        first = self.times.first.copy()
        last = last_seen.copy()
        for name, span in self.spans.items():
            if among(name, self.recipe.before_treatment):
                np.fmax.at(last, span.patient, np.minimum(span.first, self.limit))
            elif self.recipe.entry is not None:
                first[span.patient[span.first < 0]] = -1
        present = last_seen >= self.times.first
        lengths = np.where(present, last - first + 1, 0)
        if not present.any():
            raise InputError("No patient has a step of follow-up. Check entry, end and follow_up.")
        if lengths.max() > MAX_STEPS:
            raise InputError(
                f"The records of patient '{self.times.sources.ids[lengths.argmax()]}' span "
                f"{lengths.max():.0f} steps, past the limit of {MAX_STEPS}. Use a coarser step, or set entry "
                "or follow_up."
            )
        lengths = lengths.astype(np.int64)
        require_size(int(lengths.sum()), len(self.recipe.columns) + 2)
        return Layout(np.append(0, lengths.cumsum()), ranges(np.nan_to_num(first).astype(np.int64), lengths))
