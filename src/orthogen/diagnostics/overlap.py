"""How well the weights do their job at each stage of a plan, over all origins."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from orthogen.data.limits import MIN_DISCLOSED
from orthogen.learning.windows import Windows
from orthogen.plans.ratios import effective_size

Table = list[dict[str, float | str | None]]


def overlap_table(windows: Windows) -> Table:
    cohort = windows.cohort
    table: Table = []
    for stage, ratios in enumerate(windows.uncapped_ratios.T):
        followed = ratios > 0
        clipped = windows.ratios[:, stage] < ratios * (1 - 1e-5)
        table.append(
            {
                "step": stage + 1,
                "windows": int(followed.sum()),
                "followers": cohort.patients_in(followed),
                "effective": float(effective_size(cohort.by_patient(ratios.double()))),
                "mean_ratio": float(ratios.sum()) / int(windows.origins.sum()),
                "clipped": int(clipped.sum()) / max(int(followed.sum()), 1),
            }
        )
    return table


def balance_table(windows: Windows, names: list[str]) -> Table:
    """Standardised differences between those who take each stage and all who reach it.

    After weighting, the takers carry R_d and those who reach the stage carry R_{d-1}. A stage
    whose weights rest on a few rows is left out: its means would be those patients' own values.
    """
    cohort = windows.cohort
    features = cohort.features()
    ratios = pad(windows.uncapped_ratios, (1, 0), value=1.0) * windows.origins[:, None]
    table: Table = []
    for stage in range(windows.plan.tau):
        reached = (ratios[:, stage] > 0) & ~cohort.ended_within(stage)
        x = features[cohort.ahead(reached, -stage)].double()
        before = ratios[reached, stage].double()
        after = ratios[reached, stage + 1].double()
        if min(effective_size(before), effective_size(after)) < MIN_DISCLOSED:
            continue
        sd = x.std(0, correction=0)
        sd = sd.where(sd > 1e-6, torch.inf)
        crude = (weighted_mean(x, (after > 0).double()) - x.mean(0)) / sd
        weighted = (weighted_mean(x, after) - weighted_mean(x, before)) / sd
        for name, first, second in zip(names, crude.tolist(), weighted.tolist(), strict=True):
            table.append({"step": stage + 1, "feature": name, "before": first, "after": second})
    return table


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    return weights @ values / weights.sum()
