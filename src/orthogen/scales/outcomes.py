"""An outcome's scale for the networks, and the way back from it to the user's units."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from orthogen.data.limits import MIN_DISCLOSED
from orthogen.data.scaling import Array
from orthogen.errors import InputError
from orthogen.scales import latent, ties
from orthogen.scales.disclosure import LEAST_REACH, Readings, common_values, reach_of, shared_values
from orthogen.scales.shapes import Predictors, Stated, choose_range, choose_warp, is_ordinal
from orthogen.scales.warps import Warp

GRID_POINTS = 30
SPREAD = 0.49  # of a tie's width, to each side
FARTHEST = 10  # reaches; on a log scale one stray draw could otherwise make up a mean
NOTHING_STATED = Stated()


@dataclass(frozen=True)
class Outcome:
    """How one outcome is recorded. The networks see tied values spread out; see `ties`.

    Attributes:
        kind: `binary` or `numeric`.
        grid: Round thresholds across the bulk of the outcome.
        resolution: The unit that values are rounded to, or 0.
        spikes: Values that are far more common than those next to them.
        knots: Values at which the map to the networks' scale bends. Without spikes there are none.
        positions: The knots on that scale.
        lowest: The least possible value, or minus infinity.
        highest: The greatest, or infinity.
        reach: The networks' labels end this many scales from the mean, so that they learn no outlier.
        warp: The scale that the networks see, apart from the knots; None for its own, standardised.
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
    warp: Warp | None = None

    @classmethod
    def binary(cls, name: str) -> "Outcome":
        return cls(name, "binary", 0.0, 1.0, [], resolution=1.0)

    @classmethod
    def fit(
        cls,
        name: str,
        labels: Readings,
        stated: Stated = NOTHING_STATED,
        predictors: Predictors | None = None,
        alone: bool = True,
    ) -> "Outcome":
        """From the measured `labels`. A binary outcome that is not `alone` is two point masses."""
        values = labels.values
        if len(values) == 0 or values.min() == values.max():
            raise InputError(f"Outcome '{name}' does not vary where it follows a treatment.")
        if stated.shape == "count" and not ties.is_multiple(values, 1.0).all():
            raise InputError(
                f"outcome_shape says that '{name}' is a count, but it has values that are not whole."
            )
        if stated.kind in (None, "binary") and np.isin(values, [0, 1]).all():
            if stated[1:] != NOTHING_STATED[1:]:
                raise InputError(
                    f"Outcome '{name}' is binary, so it has no shape, range or point masses to state. "
                    "With several outcomes, give those as a mapping by name."
                )
            return (
                cls.binary(name)
                if alone
                else cls.binary(name)._with_spikes(labels, values, np.array([0.0, 1]))
            )
        if stated.kind == "binary":
            raise InputError(f"outcome_kind says that '{name}' is binary, but it has values besides 0 and 1.")
        shared = shared_values(labels)
        if len(shared) == 0 or shared.min() == shared.max():
            raise InputError(
                f"Outcome '{name}' varies in too few patients. A model of it would reveal their values, "
                f"and keeps none that fewer than {MIN_DISCLOSED} patients have."
            )
        mean = float(shared.mean())
        scale = float(shared.std())
        resolution = choose_resolution(
            name, values, scale, "whole" if stated.shape == "count" else stated.kind
        )
        grid = round_grid(shared, resolution)
        smooth = cls(name, "numeric", mean, scale, grid, resolution, reach=reach_of(labels, mean, scale))
        labels = replace(labels, values=smooth._snap(values))
        low, high = choose_range(name, labels, scale, stated)
        warp = choose_warp(labels.values, low, high, resolution, stated.shape, predictors)
        inner = shared[(shared > low) & (shared < high)]
        shaped = replace(
            smooth, lowest=low, highest=high, warp=warp and warp.standardised(inner if len(inner) else shared)
        )
        return shaped._with_spikes(
            labels, shared, shaped._spikes(labels, stated.masses), stated.range is None
        )

    @property
    def shape(self) -> str:
        """As `outcome_shape` would state it, or `binary`."""
        if self.kind == "binary":
            return self.kind
        if self.warp is None and is_ordinal(self.lowest, self.highest, self.resolution):
            return "ordinal"
        if self.resolution == 1 and self.lowest == 0 and self.warp and self.warp.kind != "logit":
            return "count"
        return {"plain": "plain", "logit": "bounded"}.get(self._warp.kind, "skewed")

    def standardise(self, values: Array) -> Array:
        """In scales from the mean. Population averages are kept on this scale."""
        return (values - self.mean) / self.scale

    def encode(self, values: Array, rng: np.random.Generator, known: Array | None = None) -> Array:
        """Recorded values as labels for the networks. `known` has columns from before each, (values, k)."""
        if self._is_bernoulli:
            return values
        positions = self._position(self._spread(values, rng)).clip(-self.reach, self.reach)
        if known is None or not self.spikes:
            return positions
        tied = self._snap(values)
        in_mass = np.isin(tied, self.spikes)
        ends = []
        for side, bound in ((-1, self.lowest), (1, self.highest)):
            edge = self._position(tied + side * SPREAD * self._width(tied))
            edge[tied == bound] = side * min(self.reach, LEAST_REACH)
            ends.append(np.where(in_mass, edge, positions))
        rows = ~np.isnan(values)
        positions[rows] = latent.placed(positions[rows], ends[0][rows], ends[1][rows], known[rows], rng)
        return positions

    def at_bounds(self, values: Array) -> np.ndarray:
        """Whether each value lies in each mass that ends the range, (values, 0 to 2)."""
        bounds = [bound for bound in (self.lowest, self.highest) if bound in self.spikes]
        return self._snap(values)[:, None] == np.array(bounds)

    def restore(self, draws: Any) -> Array:
        """The networks' draws in the user's units."""
        draws = np.asarray(draws, dtype=float)
        if self._is_bernoulli:
            return draws
        if self.knots:
            draws = ties.along(draws, self.positions, self._warp(np.array(self.knots)))
        values = self._warp.inverse(draws).clip(max=self.mean + FARTHEST * self.reach * self.scale)
        return self._snap(values.clip(self.lowest, self.highest)).clip(self.lowest, self.highest)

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

    @property
    def _warp(self) -> Warp:
        return self.warp or Warp(centre=self.mean, scale=self.scale)

    @property
    def _is_bernoulli(self) -> bool:
        return self.kind == "binary" and not self.knots

    def _spikes(self, labels: Readings, stated: list[float] | None) -> Array:
        if stated is None:
            spikes = ties.find_spikes(labels, self.resolution)
            return spikes[np.diff(spikes, prepend=-np.inf) > 0.5 * self._width(spikes)]
        spikes = np.unique(self._snap(np.array(stated, float)))
        common = common_values(
            replace(labels, values=replace(self, spikes=spikes.tolist())._snap(labels.values))
        )
        if rare := [value for value in spikes if value not in common]:
            raise InputError(
                f"point_masses lists {rare[0]:g} for '{self.name}', which fewer than {MIN_DISCLOSED} "
                "patients have. Leave it out."
            )
        return spikes

    def _with_spikes(
        self, labels: Readings, shared: Array, spikes: Array, bounding: bool = True
    ) -> "Outcome":
        """With `bounding`, a spike that has nothing beyond it ends the range."""
        if len(spikes) == 0:
            return self
        spiked = replace(self, spikes=spikes.tolist())
        values = spiked._snap(labels.values)
        knots, positions = spiked._bends(replace(labels, values=values), shared)
        return replace(
            spiked,
            knots=knots.tolist(),
            positions=positions.tolist(),
            lowest=float(spikes[0]) if bounding and spikes[0] == values.min() else self.lowest,
            highest=float(spikes[-1]) if bounding and spikes[-1] == values.max() else self.highest,
        )

    def _bends(self, labels: Readings, shared: Array) -> tuple[Array, Array]:
        """The knots and their positions, from labels that are snapped to their ties."""
        values = labels.values
        spikes = np.array(self.spikes)
        widths = self._width(spikes)
        if ties.are_slight_ends(values, spikes):
            return ties.end_intervals(spikes, widths, values.min(), self._warp)
        knots = np.unique(ties.knots_within(values, spikes, widths) + ties.knots_between(labels, spikes))
        spread = self._spread(values, np.random.default_rng(0))
        largest_share = np.unique(values, return_counts=True)[1].max() / len(values)
        standardised = self._warp.standardised(shared)(shared)
        return knots, ties.smooth_positions(knots, spread, standardised, largest_share)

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
            return self._warp(values)
        return ties.along(self._warp(values), self._warp(np.array(self.knots)), self.positions)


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
