"""Brings a result of an earlier format up to date, so that its settings say what was really run."""

from copy import deepcopy
from typing import Any

from orthogen.learning.parts import TARGET

FORMAT_1_FIELDS = {
    "encoder": "width heads feedforward dropout readout local_width frequencies context_noise",
    "trainer": "epochs min_steps batch_size learning_rate weight_decay gate_decay optimizer schedule "
    "gradient_clip warmup patience min_delta ema target_ema propensity_effort warm_effort warm_rate "
    "target_effort target_rate correction_rate",
    "method": "folds location_scale warm_start draws pool validation_draws redraw propensity_floor "
    "ratio_cap score_floor",
    "corrupt": "label_shift propensity",
}


def from_format_1(stored: dict[str, Any]) -> dict[str, Any]:
    """Format 1 recorded any key that was added with a plus, and used none. Those go under `ignored`."""
    row = deepcopy(stored)
    settings = row["settings"]
    for section, names in FORMAT_1_FIELDS.items():
        for name in settings[section].keys() - set(names.split()):
            row.setdefault("ignored", {})[f"{section}.{name}"] = settings[section].pop(name)
    settings["encoder"][TARGET] = "orthogen.nn.transformer.TransformerSettings"
    if settings["trainer"]["optimizer"] != "soap":
        settings["trainer"]["backbone_rate"] = 1.0
    if settings["method"]["redraw"]:
        settings["method"]["redraw"] = "with paired noise"
    if row.get("mean_ratio"):  # it has one entry for each stage that the plan really had
        row["tau"] = len(row["mean_ratio"])
    return {"task": "replicate", "label": "", "finished": "", "encoder": row["recipe"]} | row
