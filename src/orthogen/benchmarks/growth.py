"""The growth of a lung tumour under chemotherapy and radiotherapy, and a filter that knows its equations."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit
from scipy.stats import truncnorm

from orthogen.data.scaling import Array


def volume_of(diameter: Array | float) -> Array:
    return np.pi / 6 * np.asarray(diameter) ** 3


LARGEST = float(volume_of(13.0))
CAPACITY = float(volume_of(30.0))
CELLS_PER_VOLUME = 5.8e8
NOISE = 0.01
WINDOW = 15
LEVELS = 4  # chemotherapy adds 1, and radiotherapy 2
KINDS = 3
STAGE_COUNTS = np.array([1432, 128, 1306, 7248, 12840])
STAGE_MEANS = np.array([1.72, 1.96, 1.91, 2.76, 3.86])
STAGE_SDS = np.array([4.70, 1.63, 9.40, 6.87, 8.82])
STAGE_DIAMETERS = np.array([5.0, 13, 13, 13, 13])
PRIOR_DRAWS = 100_000


class Tumours(NamedTuple):
    """N patients over T days. A course runs on after its end, with its last volume.

    Attributes:
        kind: The type that is seen, from 0, (N,).
        rates: The hidden rho, beta_c and alpha, (N, 3).
        volume: (N, T).
        drug: The concentration that the days before leave, (N, T).
        level: The day's treatment, (N, T).
        noise: Of each day, and of some after the last, (N, T + spare).
        end: The day of the volume that ended the course, or T, (N,).
    """

    kind: np.ndarray
    rates: Array
    volume: Array
    drug: Array
    level: np.ndarray
    noise: Array
    end: np.ndarray


def first_volumes(patients: int, rng: np.random.Generator) -> Array:
    stage = rng.choice(len(STAGE_COUNTS), patients, p=STAGE_COUNTS / STAGE_COUNTS.sum())
    mean = STAGE_MEANS[stage]
    sd = STAGE_SDS[stage]
    low = (np.log(0.3) - mean) / sd
    high = (np.log(STAGE_DIAMETERS[stage]) - mean) / sd
    return volume_of(np.exp(truncnorm.ppf(rng.random(patients), low, high, mean, sd)))


def hidden_rates(kind: np.ndarray, rng: np.random.Generator) -> Array:
    alpha = np.zeros(len(kind))
    rho = np.zeros(len(kind))
    while (redrawn := (alpha <= 0) | (rho <= 0)).any():
        first, second = rng.standard_normal((2, redrawn.sum()))
        alpha[redrawn] = 0.0398 + 0.168 * first
        rho[redrawn] = 7e-5 + 7.23e-3 * (0.87 * first + np.sqrt(1 - 0.87**2) * second)
    beta = 0.028 + 0.0007 * rng.standard_normal(len(kind))
    return np.stack([rho, beta + 0.0028 * (kind == 2), alpha + 0.00398 * (kind == 0)], -1)


def drivers(volume: Array, drug: Array, level: np.ndarray) -> Array:
    """What each rate multiplies in the day's relative change, (N, 3). It is NaN without a volume."""
    dose = 2.0 * (level // 2)
    room = np.log(CAPACITY / np.where(volume > 0, volume, np.nan))
    return np.stack([room, -(drug + 5 * (level % 2)), -(dose + dose**2 / 10)], -1)


def step(volume: Array, drug: Array, level: np.ndarray, rates: Array, noise: Array) -> tuple[Array, Array]:
    """The next day's volume and leftover drug, for factual data, oracle and filter alike."""
    acting = drivers(volume, drug, level)
    return volume * (1 + (rates * acting).sum(-1) + noise), -acting[:, 1] / 2


def simulate(
    patients: int, days: int, spare: int, gamma: float, treats_first_day: bool, rng: np.random.Generator
) -> Tumours:
    kind = rng.integers(KINDS, size=patients)
    rates = hidden_rates(kind, rng)
    volume = first_volumes(patients, rng)[:, None].repeat(days, 1)
    drug = np.zeros((patients, days))
    level = np.zeros((patients, days), int)
    end = np.full(patients, days)
    noise = np.zeros((patients, days + spare))
    for day in range(days - 1):
        diameter = np.cbrt(volume[:, max(day + 1 - WINDOW, 0) : day + 1] * 6 / np.pi).mean(1)
        chance = expit(gamma * (diameter - 6.5) / 13) * (day > 0 or treats_first_day)
        level[:, day] = (rng.random((patients, 2)) < chance[:, None]) @ [1, 2]
        noise[:, day] = NOISE * rng.standard_normal(patients)
        grown, drug[:, day + 1] = step(volume[:, day], drug[:, day], level[:, day], rates, noise[:, day])
        cured = rng.random(patients) < np.exp(-CELLS_PER_VOLUME * grown.clip(min=0))
        goes_on = end == days
        volume[:, day + 1] = np.where(goes_on, np.where(cured, 0.0, grown.clip(max=LARGEST)), volume[:, day])
        end[goes_on & (cured | (grown >= LARGEST))] = day + 1
    noise[:, days - 1 :] = NOISE * rng.standard_normal((spare + 1, patients)).T
    return Tumours(kind, rates, volume, drug, level, noise, end)


def projected(volume: Array, drug: Array, levels: np.ndarray, rates: Array, noise: Array) -> Array:
    """The volume after each row's `levels` and `noise`, both (R, tau). It is not clipped."""
    for level, shock in zip(levels.T, noise.T, strict=True):
        volume, drug = step(volume, drug, level, rates, shock)
    return volume


def filtered_rates(tumours: Tumours, rng: np.random.Generator) -> Array:
    """A Kalman filter's estimate of the rates from each day's history, (N, T, 3).

    The relative change in volume is linear in them. It starts from their true mean and covariance.
    """
    priors = [hidden_rates(np.full(PRIOR_DRAWS, kind), rng) for kind in range(KINDS)]
    mean = np.stack([prior.mean(0) for prior in priors])[tumours.kind]
    covariance = np.stack([np.cov(prior.T) for prior in priors])[tumours.kind]
    estimates = [mean.copy()]
    for day in range(tumours.volume.shape[1] - 1):
        seen = tumours.end > day + 1
        volume = tumours.volume[seen, day]
        acting = drivers(volume, tumours.drug[seen, day], tumours.level[seen, day])
        surprise = tumours.volume[seen, day + 1] / volume - 1 - (acting * mean[seen]).sum(-1)
        shared = np.einsum("nij,nj->ni", covariance[seen], acting)
        gain = shared / ((shared * acting).sum(-1, keepdims=True) + NOISE**2)
        mean[seen] += gain * surprise[:, None]
        covariance[seen] -= gain[:, :, None] * shared[:, None]
        estimates.append(mean.copy())
    return np.stack(estimates, 1)
