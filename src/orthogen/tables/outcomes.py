"""An outcome's scale for the networks, and the way back from it to the user's units."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from orthogen.data.limits import MIN_DISCLOSED
from orthogen.data.scaling import Array
from orthogen.errors import InputError
from orthogen.tables import ties
from orthogen.tables.disclosure import Readings, reach_of, shared_values

GRID_POINTS = 30
SPREAD = 0.49  # of a tie's width, to each side


@dataclass(frozen=True)
class Outcome:
    """How one outcome is recorded. The networks see tied values spread out; see `ties`.

    Attributes:
        kind: `binary` or `numeric`.
        grid: Round thresholds across the bulk of the outcome.
        resolution: The unit that values are rounded to, or 0.
        spikes: Values that are far more common than those next to them.
        knots: Values at which the map to the networks' scale bends. Without spikes it is straight.
        positions: The knots on that scale.
        lowest: A spike with nothing below it, or minus infinity.
        highest: A spike with nothing above it, or infinity.
        reach: The networks' labels end this many scales from the mean, so that they learn no outlier.
    """

    name: str
    kind: str
    mean: float
    scale: float
    grid: list[float]
    resolution: float = 0.0
    spikes: list[float] = field(default_factory=list)
    knots: list[float] = field(default_factory=list)
    positions: list[float] = field(default_factory=list)
    lowest: float = -math.inf
    highest: float = math.inf
    reach: float = math.inf

    @classmethod
    def fit(cls, name: str, labels: Readings, stated: str | None = None) -> "Outcome":
        """From the measured `labels`, and the user's `outcome_kind`, if any."""
        values = labels.values
        if len(values) == 0 or values.min() == values.max():
            raise InputError(f"Outcome '{name}' does not vary where it follows a treatment.")
        if stated in (None, "binary") and np.isin(values, [0, 1]).all():
            return cls(name, "binary", 0.0, 1.0, [], resolution=1.0)
        if stated == "binary":
            raise InputError(f"outcome_kind says that '{name}' is binary, but it has values besides 0 and 1.")
        shared = shared_values(labels)
        if len(shared) == 0 or shared.min() == shared.max():
            raise InputError(
                f"Outcome '{name}' varies in too few patients. A model of it would reveal their values, "
                f"and keeps none that fewer than {MIN_DISCLOSED} patients have."
            )
        mean = float(shared.mean())
        scale = float(shared.std())
        resolution = choose_resolution(name, values, scale, stated)
        grid = round_grid(shared, resolution)
        smooth = cls(name, "numeric", mean, scale, grid, resolution, reach=reach_of(labels, mean, scale))
        return smooth._with_spikes(replace(labels, values=smooth._snap(values)), shared)

    def standardise(self, values: Array) -> Array:
        """In scales from the mean. Population averages are kept on this scale."""
        return (values - self.mean) / self.scale

    def encode(self, values: Array, rng: np.random.Generator) -> Array:
        """Recorded values as labels for the networks."""
        if self.kind == "binary":
            return values
        return self._position(self._spread(values, rng)).clip(-self.reach, self.reach)

    def restore(self, draws: Any) -> Array:
        """The networks' draws in the user's units."""
        draws = np.asarray(draws, dtype=float)
        if self.kind == "binary":
            return draws
        if not self.knots:
            return self._snap(draws * self.scale + self.mean)
        values = ties.along(draws, self.positions, self.knots, self.scale)
        return self._snap(values.clip(self.lowest, self.highest))

    def standardised_draws(self, draws: np.ndarray) -> Array:
        """The networks' draws as standardised values, with their ties."""
        return self.standardise(self.restore(draws))

    def boundary(self, threshold: float, above: bool = False) -> float:
        """The value that parts Y < threshold from the rest, or the rest from Y > threshold.

        It lies beside the threshold's ties, so that no rounding can put one on the wrong side.
        """
        if self.resolution and not ties.is_multiple(threshold, self.resolution):
            return float((np.floor(threshold / self.resolution) + 0.5) * self.resolution)
        tie = self._snap(np.array([threshold]))
        return float((tie + self._width(tie) * (0.5 if above else -0.5))[0])

    def cut(self, threshold: float, above: bool = False) -> float:
        """The `boundary`, standardised."""
        return (self.boundary(threshold, above) - self.mean) / self.scale

    def network_cut(self, threshold: float, above: bool = False) -> float:
        """The `boundary` on the networks' scale."""
        boundary = self.boundary(threshold, above)
        if not self.lowest < boundary <= self.highest:
            return math.inf if boundary > self.highest else -math.inf
        return float(self._position(np.array([boundary]))[0])

    def _with_spikes(self, labels: Readings, shared: Array) -> "Outcome":
        spikes = ties.find_spikes(labels, self.resolution)
        spikes = spikes[np.diff(spikes, prepend=-np.inf) > 0.5 * self._width(spikes)]
        if len(spikes) == 0:
            return self
        spiked = replace(self, spikes=spikes.tolist())
        values = spiked._snap(labels.values)
        labels = replace(labels, values=values)
        within = ties.knots_within(values, spikes, self._width(spikes))
        knots = np.unique(within + ties.knots_between(labels, spikes))
        spread = spiked._spread(values, np.random.default_rng(0))
        largest_share = np.unique(values, return_counts=True)[1].max() / len(values)
        return replace(
            spiked,
            knots=knots.tolist(),
            positions=ties.smooth_positions(knots, spread, self.standardise(shared), largest_share).tolist(),
            lowest=float(spikes[0]) if spikes[0] == values.min() else -math.inf,
            highest=float(spikes[-1]) if spikes[-1] == values.max() else math.inf,
        )

    def _width(self, values: Array) -> Array:
        """Of the interval that counts as each value."""
        if self.resolution:
            return np.full_like(values, self.resolution)
        return (2 * ties.FLOAT32_ERROR * np.abs(values)).clip(1e-12 * self.scale, 1e-3 * self.scale)

    def _snap(self, values: Array) -> Array:
        """Each value as the tie that it belongs to, if there is one."""
        if self.resolution:
            decimals = len(np.format_float_positional(self.resolution).partition(".")[2])
            return ((values / self.resolution).round() * self.resolution).round(decimals) + 0.0
        if not self.spikes:
            return values
        spikes = np.array(self.spikes)
        nearest = spikes[np.searchsorted((spikes[1:] + spikes[:-1]) / 2, values)]
        return np.where(np.abs(values - nearest) <= self._width(nearest) / 2, nearest, values)

    def _spread(self, values: Array, rng: np.random.Generator) -> Array:
        if not self.resolution and not self.spikes:
            return values
        tied = self._snap(values)
        return tied + self._width(tied) * rng.uniform(-SPREAD, SPREAD, values.shape)

    def _position(self, values: Array) -> Array:
        if not self.knots:
            return self.standardise(values)
        return ties.along(values, self.knots, self.positions, 1 / self.scale)


def choose_resolution(name: str, values: Array, scale: float, stated: str | None) -> float:
    if stated is None:
        return ties.find_resolution(values, scale)
    if stated == "continuous":
        return 0.0
    resolution = 1.0 if stated == "whole" else float(stated)
    if strays := int(np.sum(~ties.is_multiple(values, resolution))):
        raise InputError(
            f"outcome_kind says that '{name}' is recorded in units of {resolution:g}, "
            f"but {strays} of its values are not. Round them, or state a finer unit."
        )
    return resolution


def round_grid(values: Array, resolution: float) -> list[float]:
    low, high = np.quantile(values, [0.01, 0.99])
    span = max((high - low) / GRID_POINTS or values.std() / 10, resolution)
    power = 10.0 ** np.floor(np.log10(span))
    size = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= span)
    return [float(f"{k * size:.12g}") for k in range(int(low // size) + 1, int(high // size) + 2)]


def choose_outcome(outcomes: list[Outcome], name: str | None) -> int:
    names = [outcome.name for outcome in outcomes]
    if name is None and len(names) == 1:
        return 0
    if name not in names:
        raise InputError(f"outcome= must be one of {', '.join(names)}, not {name!r}.")
    return names.index(name)


def choose_threshold(below: float | None, above: float | None) -> tuple[float, bool] | None:
    """The threshold and whether it is `above`, or None for neither."""
    if below is not None and above is not None:
        raise InputError("Give below= or above=, not both.")
    value = above if below is None else below
    if value is None:
        return None
    if not isinstance(value, int | float | np.number) or not np.isfinite(value):
        raise InputError(f"A threshold must be a finite number, not {value!r}.")
    return float(value), below is None
