"""Ranks the candidates of a hyperparameter search."""

from collections.abc import Sequence

import pandas as pd

from orthogen.experiment.results import Result


def ranking(rows: Sequence[Result]) -> pd.DataFrame:
    """For one data set and backbone: the settings that vary, by mean validation loss over seeds."""
    settings = pd.json_normalize([row["settings"] | {"tau": row["tau"]} for row in rows])
    varied = [
        name
        for name in settings
        if settings[name].astype(str).nunique() > 1 and not name.startswith("learner")
    ]
    table = settings.assign(
        loss=[row["scores"]["terminal"] for row in rows], seed=[row["seed"] for row in rows]
    )
    keys = varied or ["tau"]
    losses = table.drop_duplicates([*keys, "seed"]).groupby(keys, dropna=False)["loss"]
    return losses.agg(validation_loss="mean", sd="std", n="size").sort_values("validation_loss").reset_index()
