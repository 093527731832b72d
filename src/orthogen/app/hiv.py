"""A simulated cohort with HIV, for the tutorial on emulating a trial."""

import numpy as np
import pandas as pd
from scipy.special import expit

VISITS = 7
DAYS_BETWEEN = 100


def hiv_table(patients: int, rng: np.random.Generator) -> pd.DataFrame:
    """A low CD4 count leads to treatment, and to death. Treatment is never stopped, and raises the count."""

    def happens(logit: np.ndarray) -> np.ndarray:
        return rng.random(patients) < expit(logit)

    age = rng.normal(36, 9, patients).clip(18).round()
    sex = np.where(rng.random(patients) < 0.75, "male", "female")
    root = rng.normal(21, 4, patients).clip(3)  # of the count, on which scale it drifts
    treated = np.zeros(patients, bool)
    present = np.ones(patients, bool)
    rows = []
    for visit in range(VISITS):
        illness = (20 - root) / 4
        treated = treated | happens(-1.2 + 0.7 * illness)
        lost = happens(-3.6 - 0.3 * illness)
        died = happens(-3.6 + 0.8 * illness + 0.03 * (age - 36) - 0.7 * treated) & ~lost
        row = {
            "patient": np.arange(patients),
            "day": visit * DAYS_BETWEEN,
            "sex": sex,
            "age": age.astype(int),
        }
        row |= {
            "cd4": (root**2).round().astype(int),
            "treated": 1 * treated,
            "died": 1 * died,
            "lost": 1 * lost,
        }
        rows.append(pd.DataFrame(row)[present])
        present = present & ~died & ~lost
        root = (root - 0.5 + 1.2 * treated + 0.2 * illness + rng.normal(0, 1.5, patients)).clip(3)
    return pd.concat(rows).sort_values(["patient", "day"])
