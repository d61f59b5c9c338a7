"""Where a continuous variable lives: its data, the values it can plausibly take, and its domain."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...data import Column, Family, continuous_columns
from .sample import moments, unrounded

DOMAIN_RANGES = 12
"""The domain reaches this many of the data's ranges past them, so that a wild new value still has a density."""

# The whole of a proportion and of a percentage, each with the value from which a row is near it and the rows that
# must be. Ages and weights also come close to 100, so that asks for nearer ones.
_WHOLES = ((1.0, 0.5, 10), (100.0, 97.0, 4))
# In a large table, this share of the rows must be near it.
_NEAR_SHARE = 0.01
# The range of fewer rows than this may be small by chance, so their domain reaches further.
_FEW_ROWS = 5
# A Gaussian that is so many times as wide as the data gets so many of its standard deviations of domain, and of data.
_WIDER, _DOMAIN_SDS, _DATA_SDS = 1.5, 12, 3


def _whole(values: np.ndarray, weights: np.ndarray) -> float:
    """Return 1 or 100 if non-negative values come near it and never pass it; else infinity."""
    for whole, near, rows in _WHOLES:
        if values.max() <= whole:
            enough = max(rows, _NEAR_SHARE * weights.sum())
            return whole if weights[values >= near].sum() >= enough else np.inf
    return np.inf


@dataclass(frozen=True)
class Extent:
    """What all CPDs agree on about one continuous variable.

    Attributes
    ----------
    column : Column
        The variable, without its rows.
    lowest, highest, sd : float
        Of the data, widened by their rounding.
    support : (float, float)
        Outside this is next to no mass: below zero for a column with no negative value, above the whole for
        proportions and percentages, or past an atom that is also the extreme. Infinite where nothing is known.
    domain : (float, float)
        Outside this is none.
    reach : (float, float)
        Where children follow the variable: the support, but going on past a whole, which is only a guess.
    """

    column: Column
    lowest: float
    highest: float
    sd: float
    support: tuple[float, float]
    domain: tuple[float, float]
    reach: tuple[float, float]

    @classmethod
    def of(cls, column: Column, weights: np.ndarray, natural_bounds: bool) -> "Extent":
        """Measure a column. Without `natural_bounds`, only a declared domain bounds the support."""
        recording, values, (lower, upper) = column.recording, column.values, column.domain
        smooth, rows, size = column.smooth, weights, weights.sum()
        values, weights = (values[smooth], weights[smooth]) if smooth.any() else (values, weights)
        lowest, highest, atoms, half = values.min(), values.max(), recording.atoms, recording.unit / 2
        margin = column.resolution / 2 or (1e-6 * (abs(highest) or 1.0) if lowest == highest else 0.0)
        # A constant has no range but its size.
        span = (np.ptp([lowest, highest, *atoms]) or abs(highest)) + 2 * margin
        reach = DOMAIN_RANGES * span * max(1.0, _FEW_ROWS / max(size, 1.0)) ** 4
        domain = (
            lower if np.isfinite(lower) else min([lowest, *atoms]) - reach,
            upper if np.isfinite(upper) else max([highest, *atoms]) + reach,
        )
        if recording.unit:
            lower = max(lower, recording.boundary(lower, False))
            upper = min(upper, recording.boundary(upper, True))
        whole = np.inf
        if natural_bounds:
            if min([lowest, *atoms]) >= 0:
                lower = max(lower, 0.0)
                whole = _whole(column.values, rows)
            if atoms and atoms[0] < lowest:
                lower = max(lower, atoms[0] + half)
            if atoms and atoms[-1] > highest:
                upper = min(upper, atoms[-1] - half)
        return cls(
            column.take(slice(0)),
            float(max(lowest - margin, lower)),
            float(min(highest + margin, upper, whole)),
            max(moments(values, weights)[1], margin),
            (float(lower), float(min(upper, whole))),
            (float(domain[0]), float(domain[1])),
            (float(lower), float(upper)),
        )

    def widened(self, sd: float) -> "Extent":
        """Return the extent for a Gaussian of this `sd` about the data, if that is wider than they are."""
        if sd <= _WIDER * self.sd:
            return self
        lower, upper = self.column.domain
        domain = max(lower, self.domain[0] - _DOMAIN_SDS * sd), min(upper, self.domain[1] + _DOMAIN_SDS * sd)
        lowest, highest = (
            max(self.lowest - _DATA_SDS * sd, domain[0]),
            min(self.highest + _DATA_SDS * sd, domain[1]),
        )
        return replace(self, lowest=lowest, highest=highest, sd=sd, domain=domain)

    @property
    def bounds(self) -> tuple[float, float]:
        """The part of the reach that is in the domain."""
        return max(self.reach[0], self.domain[0]), min(self.reach[1], self.domain[1])


Extents = Mapping[Hashable, Extent]


def find_extents(families: Sequence[Family], natural_bounds: bool) -> dict[Hashable, Extent]:
    """Return the extent of each continuous variable, over its rows in all `families`."""
    return {c.name: Extent.of(c, weights, natural_bounds) for c, weights in continuous_columns(families)}


def data_ranges(extents: Extents) -> dict[Hashable, tuple[float, float]]:
    """Return the range of each variable's data, as a CPD's `details` keep it."""
    return {name: (extent.lowest, extent.highest) for name, extent in extents.items()}


def with_unrounded_child(family: Family, extent: Extent | None) -> Family:
    """Return the family with equal values of its child spread over their rounding; a discrete one has no `extent`."""
    if extent is None:
        return family
    return replace(family, child=replace(family.child, values=unrounded(family.child, extent.support)))
