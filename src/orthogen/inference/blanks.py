"""Whether a prediction hangs on a value that the patient lacks, where training patients did not.

The networks then see the column's centre and take it for a measurement.
"""

from dataclasses import replace

import numpy as np
import torch

from orthogen.data.cohort import Cohort
from orthogen.learning.method import Predictor
from orthogen.scales.features import Feature
from orthogen.tables.encoding import Encoding
from orthogen.tables.query import Query

DRAWS = 64
MOST_SHIFT = 0.5  # of the predicted SD; a normal 90% range then still covers 86%


def hangs_on_blanks(query: Query, encoding: Encoding, predictor: Predictor) -> dict[str, np.ndarray]:
    """By column, the patients for whom it matters most, of those whose blanks matter too much together."""
    variances = {}
    first = 0
    for feature in encoding.features:
        columns = slice(first, first + len(feature.names))
        first = columns.stop
        blank = np.isnan(query.at_decision(query.cohort.state[feature.name]))
        unfamiliar = blank & query.present & (query.step >= encoding.completeness.known_from[feature.name])
        if unfamiliar.any() and feature.scale and feature.names:
            variances[feature.name] = np.zeros(len(blank))
            patients = query.cohort.select(torch.as_tensor(unfamiliar))
            step = query.step[unfamiliar]
            variances[feature.name][unfamiliar] = spread_over(feature, columns, patients, step, predictor)
    if not variances:
        return {}
    table = np.array(list(variances.values()))
    too_much = table.sum(0) > MOST_SHIFT**2
    return {name: too_much & (table.argmax(0) == k) for k, name in enumerate(variances)}


def spread_over(
    feature: Feature, columns: slice, cohort: Cohort, step: np.ndarray, predictor: Predictor
) -> np.ndarray:
    """The variance of each patient's mean over plausible values, as a share of their predicted variance."""
    values = torch.tensor([[-1.0], [1.0]]) if feature.levels is None else torch.eye(len(feature.levels))
    means = []
    variances = []
    for value in values:
        inputs = cohort.features()
        inputs[:, columns] = value
        past_outcomes, covariates = inputs.split([cohort.shape.past_outcomes, cohort.shape.covariates], -1)
        filled = replace(cohort, past_outcomes=past_outcomes, covariates=covariates)
        mean, variance = predictor.moments(filled, filled.at(step), DRAWS)
        means.append(mean)
        variances.append(variance)
    between = torch.stack(means).var(0, correction=0)
    return (between / torch.stack(variances).mean(0).clamp(min=1e-12)).amax(-1).numpy()
