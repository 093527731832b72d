"""Finds the scores of a job among stored rows."""

from collections.abc import Iterable
from typing import Any

from orthogen.experiment.job import Job
from orthogen.experiment.keys import score_key
from orthogen.experiment.results import Result

BY_LEARNER = ("scores", "medians", "worst_shares")


def key_of(row: Result, learner: str) -> str:
    return score_key(row["settings"], learner, row["tau"], row["seed"], row["method_version"])


class Rows:
    """Replicates' rows, by the key of each score. The latest row with a score is the one that counts."""

    def __init__(self, rows: Iterable[Result]) -> None:
        replicates = sorted((row for row in rows if row["task"] == "replicate"), key=lambda r: r["finished"])
        self.by_score = {key_of(row, learner): row for row in replicates for learner in row["scores"]}

    def of(self, job: Job) -> Result | None:
        """One row with whichever of the job's learners have been scored on the latest data."""
        keys = {method.name: job.score_key(method.name) for method in job.methods}
        found: dict[str, Any] = {
            name: self.by_score[key] for name, key in keys.items() if key in self.by_score
        }
        if not found:
            return None
        merged = max(found.values(), key=lambda row: row["finished"]) | job.names
        found = {name: row for name, row in found.items() if row["data"] == merged["data"]}
        for field in BY_LEARNER:
            merged[field] = {
                name: row[field][name] for name, row in found.items() if name in row.get(field, {})
            }
        return merged

    def finished(self, job: Job, data: str) -> Result | None:
        """The job's row, if it is on the same data and has all the job's learners."""
        row = self.of(job)
        complete = row is not None and row["data"] == data and len(row["scores"]) == len(job.methods)
        return row if complete else None
