"""How well the weights do their job at each step of a plan, over all origins."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from orthogen.data.cohort import ahead
from orthogen.data.limits import MIN_DISCLOSED
from orthogen.learning.windows import Windows, effective_size

Table = list[dict[str, float | str | None]]


def overlap_table(windows: Windows) -> Table:
    method = windows.nuisances.problem.settings.method
    ratios, capped = windows.ratios, windows.clipped(method.propensity_floor, method.ratio_cap)
    followed, count = ratios > 0, int(windows.origins.sum())
    return [
        {
            "step": step + 1,
            "windows": int(followed[..., step].sum()),
            "followers": int(followed[..., step].any(1).sum()),
            "effective": float(effective_size(ratios[..., step].double().sum(1))),
            "mean_ratio": float(ratios[..., step].sum()) / count,
            "clipped": float((capped[..., step] < ratios[..., step] * (1 - 1e-5)).sum())
            / max(int(followed[..., step].sum()), 1),
        }
        for step in range(windows.plan.tau)
    ]


def balance_table(windows: Windows, names: list[str]) -> Table:
    """Standardised differences between those who take each step and all who reach it.

    After weighting, the takers carry R_d and those who reach the step carry R_{d-1}. A step
    whose weights rest on a few rows is left out: its means would be those patients' own values.
    """
    data, table = windows.cohort.data, []
    features = data.features()
    ratios = pad(windows.ratios, (1, 0), value=1.0) * windows.origins[..., None]
    for step in range(windows.plan.tau):
        reached = ratios[..., step] > 0
        x = features[ahead(reached, -step)].double()
        before, after = ratios[..., step][reached].double(), ratios[..., step + 1][reached].double()
        if min(effective_size(before), effective_size(after)) < MIN_DISCLOSED:
            continue
        sd = x.std(0, correction=0)
        sd = sd.where(sd > 1e-6, torch.inf)
        crude = (weighted_mean(x, (after > 0).double()) - x.mean(0)) / sd
        weighted = (weighted_mean(x, after) - weighted_mean(x, before)) / sd
        for name, first, second in zip(names, crude.tolist(), weighted.tolist(), strict=True):
            table.append({"step": step + 1, "feature": name, "before": first, "after": second})
    return table


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    return weights @ values / weights.sum()
