"""The ramps that each parent offers, among whose products a regression chooses."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from numbers import Real
from typing import NamedTuple

import numpy as np

from ...bases import Scale
from ...cpds.additive import MAX_FACTORS, Additive, Reading
from ...data import Column, Family
from ..auto.features import TREND_REACH, Scales, candidate_scales, log_scale, missed_waves, straightest
from ..auto.sample import Sample

Product = tuple[tuple[int, int], ...]
"""A term, as each factor's ramp and the place of its zero: `CENTRED`, `RISING` or `FALLING`."""

CENTRED, RISING, FALLING = range(3)
IDENTITY = Scale(0.0, 1.0, linear=True)
# Standard deviations past the data for which a bend is followed: it is less sure than a trend.
_BEND_REACH = 1.0
# The width of a log, as a share of the least value. A product is then a sum to eight digits.
_LOG_WIDTH = 1e-4
# Half-waves in one regression: what keeps it near a second.
_MOST_WAVES = 128
# Bends and steps grow as these powers of the rows, about the best rates of smoothing, between the fewest and the most.
_BEND_RATE, _BENDS, _STEP_RATE, _STEPS = 0.27, (3, 12), 0.4, (3, 32)


class Shape(IntEnum):
    """What a ramp is for."""

    TREND, OTHER_TREND, LEVEL, BEND, STEP = range(5)


class Ramps(NamedTuple):
    """Ramps of one `shape` on one `reading`, between (ramp,) `lows` and `highs`, with the (row,) reading."""

    shape: Shape
    reading: Reading
    read: np.ndarray
    lows: np.ndarray
    highs: np.ndarray


def trend_ramp(place: int, values: np.ndarray, scale: Scale, shape: Shape = Shape.TREND) -> Ramps:
    """Return a number on a scale, as far as its trend is followed."""
    reach = TREND_REACH * (read := scale(values)).std()
    return Ramps(shape, Reading(place, scale), read, read.min()[None] - reach, read.max()[None] + reach)


def curve_ramps(place: int, values: np.ndarray, scale: Scale, bends: int, steps: int) -> list[Ramps]:
    """Return hinges that face away from the middle of a number, and steps from each quantile to the next."""
    reading, ordered = Reading(place, scale), np.sort(read := scale(values))

    def quantiles(count: int) -> np.ndarray:
        # Halfway between even levels and Chebyshev's, which crowd toward the ends.
        levels = np.sin(np.linspace(0, np.pi / 2, count + 2)) ** 2 / 2 + np.linspace(0, 0.5, count + 2)
        return np.unique(ordered[(levels * (len(read) - 1)).round().astype(np.intp)])

    knots, edges = quantiles(bends)[1:-1], quantiles(steps)[: None if steps else 1]
    knots = knots[(knots > ordered[0]) & (knots < ordered[-1])]
    left, reach = knots < ordered[len(read) // 2], _BEND_REACH * read.std()
    lows, highs = np.where(left, ordered[0] - reach, knots), np.where(left, knots, ordered[-1] + reach)
    return [
        Ramps(Shape.BEND, reading, read, lows, highs),
        Ramps(Shape.STEP, reading, read, edges[:-1], edges[1:]),
    ]


@dataclass(eq=False)
class Dictionary:
    """Ramps at some weighted rows, each centred, and scaled so that one prior suits all of a shape.

    Attributes
    ----------
    readings : list of Reading
    values : ndarray, (ramp, row)
    sources, places, shapes : ndarray of int, (ramp,)
        Each ramp's reading, input and `Shape`.
    ends : ndarray, (ramp, 3)
        The mean, low and high of the reading, which are where each of a ramp's variants is zero.
    units : ndarray, (ramp,)
    weights : ndarray, (row,)
    """

    readings: list[Reading]
    values: np.ndarray
    sources: np.ndarray
    places: np.ndarray
    shapes: np.ndarray
    ends: np.ndarray
    units: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, groups: Sequence[Ramps], weights: np.ndarray) -> "Dictionary":
        """Evaluate some ramps."""
        readings = {
            reading: at for at, reading in enumerate(dict.fromkeys(group.reading for group in groups))
        }
        sizes = [len(group.lows) for group in groups]
        sources, places, shapes = (
            np.array(
                [(readings[group.reading], group.reading.place, group.shape) for group in groups], np.intp
            )
            .reshape(-1, 3)
            .repeat(sizes, axis=0)
            .T
        )
        lows, highs = (np.concatenate([[], *(group[end] for group in groups)]) for end in (3, 4))
        values = np.array([group.read for group in groups], float).reshape(len(groups), len(weights))
        sds = values.std(axis=1).repeat(sizes)
        values = values.repeat(sizes, axis=0).clip(lows[:, None], highs[:, None])
        means = values @ weights / weights.sum()
        units = np.where((shapes == Shape.LEVEL) | (shapes == Shape.STEP), highs - lows, sds)
        values -= means[:, None]
        values /= units[:, None]
        return cls(list(readings), values, sources, places, shapes, np.c_[means, lows, highs], units, weights)

    @cached_property
    def _shifts(self) -> np.ndarray:
        return (self.ends[:, :1] - self.ends) / self.units[:, None]

    @cached_property
    def singles(self) -> np.ndarray:
        """The values in single precision, which is enough to rank terms."""
        return self.values.astype(np.float32)

    def evaluate(self, products: Sequence[Product], dtype: type = np.float64) -> np.ndarray:
        """Return the (product, row) values."""
        result: np.ndarray = np.ones((len(products), len(self.weights)), dtype)
        for layer in range(max(map(len, products), default=0)):
            terms, ramps, zeros = np.transpose(
                [(at, *product[layer]) for at, product in enumerate(products) if len(product) > layer]
            )
            values = (self.singles if dtype is np.float32 else self.values).take(ramps, axis=0)
            values += self._shifts[ramps, zeros, None].astype(dtype)
            result[terms] = result[terms] * values if layer else values
        return result

    def additive(self, *parts: Mapping[Product, np.ndarray]) -> Additive:
        """Return the sum of some functions, each given by the (function,) coefficients of its products."""
        products = list(dict.fromkeys([(), *(product for part in parts for product in part)]))
        coefs = np.transpose(
            np.broadcast_arrays(*(sum(part.get(p, 0.0) for part in parts) for p in products))
        )
        order = sorted(range(len(products)), key=lambda at: len(products[at]))
        terms = [products[at] for at in order[1:]]
        ramps = {factor: at for at, factor in enumerate(dict.fromkeys(f for term in terms for f in term))}
        used = {source: at for at, source in enumerate(dict.fromkeys(self.sources[r] for r, _ in ramps))}
        table = [(used[self.sources[r]], *self.ends[r, 1:], self.ends[r, zero]) for r, zero in ramps]
        factors = [[ramps[factor] for factor in term] + [-1] * (MAX_FACTORS - len(term)) for term in terms]
        units = [1.0, *(np.prod([self.units[ramp] for ramp, _ in term]) for term in terms)]
        return Additive(
            tuple(self.readings[source] for source in used),
            np.reshape(table, (-1, 4)),
            np.array(factors, np.intp).reshape(-1, MAX_FACTORS),
            coefs[:, order] / units,
        )


def scales_of(values: np.ndarray, weights: np.ndarray, linear: bool) -> list[Scale]:
    """Return the candidate scales of a number, with an exact log if it is positive; or only the `linear` one."""
    found, least = candidate_scales(values, weights), float(values.min())
    if least > 0 and log_scale(found) != found[0]:
        found[1] = Scale(0.0, _LOG_WIDTH * least)
    return found[:1] if linear else found


def _is_ordinal(column: Column) -> bool:
    """Whether a column has three or more states that are increasing numbers, such as ratings."""
    names = column.states.names if column.states else ()
    numbers = len(names) > 2 and all(isinstance(name, Real) for name in names)
    return numbers and list(names) == sorted(names) and np.ptp(column.values) > 0  # type: ignore[type-var]


def _indicators(place: int, parent: Column) -> list[Ramps]:
    """Return an indicator of each state or atom that some rows have, but not all. Of two states, one says it all."""
    levels = np.unique(parent.values).tolist() if parent.states else parent.recording.atoms
    found = [
        Ramps(Shape.LEVEL, Reading(place, None, float(level)), flags, np.zeros(1), np.ones(1))
        for level in levels
        if (flags := parent.values == level).any() and not flags.all()
    ]
    return found[1:] if parent.states and len(found) == 2 else found


class Parents(NamedTuple):
    """A family, as a regression reads its parents.

    Attributes
    ----------
    family : Family
    linear : bool
        Whether numbers act only as lines, in their own units.
    scales : dict
        For the place of each continuous parent.
    waves : mapping
        For the places of some of those, the half-waves that a pattern along them makes.
    """

    family: Family
    linear: bool
    scales: dict[int, Scales]
    waves: Mapping[int, int]

    @classmethod
    def of(cls, family: Family, linear: bool) -> "Parents":
        """Find the scales."""
        numbers = {place: parent.values for place, parent in enumerate(family.parents) if not parent.states}
        weights = family.weights
        scales = {at: Scales.among(scales_of(z, weights, linear), z, weights) for at, z in numbers.items()}
        return cls(family, linear, scales, {})

    def straightest(self) -> tuple[Scale, str]:
        """Return the scale of the child, and the field of the parents' `Scales`, that make the relation most linear."""
        choices = scales_of(self.family.child.values, self.family.weights, self.linear)
        return straightest(Sample.of(self.family), choices, list(self.scales.values()))

    def with_waves(self, residuals: np.ndarray) -> "Parents":
        """Return these parents with the `waves` that some standardised residuals call for."""
        found, places = missed_waves(Sample.of(self.family), residuals[None], _MOST_WAVES), list(self.scales)
        return self._replace(waves={places[number]: cosines.size for number, cosines in found.items()})

    def ramps(self, kind: str, bends: int, steps: int) -> list[Ramps]:
        """Return each parent's ramps in turn, with trends on the scale of that `kind`."""
        found: list[Ramps] = []
        for place, parent in enumerate(self.family.parents):
            found += _indicators(place, parent)
            if _is_ordinal(parent):
                found.append(trend_ramp(place, parent.values, IDENTITY))
            if parent.states or not np.ptp(parent.values):
                continue
            scales = self.scales[place]
            found.append(trend_ramp(place, parent.values, trend := getattr(scales, kind)))
            # One kind of scale need not suit every parent, so each may also act on another.
            if (other := scales.linear if trend == scales.symmetric else scales.symmetric) != trend:
                found.append(trend_ramp(place, parent.values, other, Shape.OTHER_TREND))
            if not self.linear:
                count = max(bends, 2 * self.waves.get(place, 0))
                found += curve_ramps(place, parent.values, scales.symmetric, count, steps)
        return found

    def dictionary(self, kind: str) -> Dictionary:
        """Return the ramps of a mean or a logit: finer ones for more rows."""
        rows = self.family.weights.sum()
        bends, steps = int(np.clip(rows**_BEND_RATE, *_BENDS)), int(np.clip(rows**_STEP_RATE, *_STEPS))
        return Dictionary.of(self.ramps(kind, bends, steps), self.family.weights)
