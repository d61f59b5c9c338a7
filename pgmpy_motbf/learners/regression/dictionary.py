"""The ramps of some inputs, among whose products a regression chooses."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...bases import Scale
from ...cpds.additive import MAX_FACTORS, Additive, Reading

Product = tuple[tuple[int, int], ...]
"""A term, as each factor's ramp and the place of its zero: `CENTRED`, `RISING` or `FALLING`."""

CENTRED, RISING, FALLING = range(3)
# Standard deviations past the data for which a trend is followed, and a bend in it.
_TREND_REACH, _BEND_REACH = 4.0, 1.0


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


def level_ramps(place: int, values: np.ndarray, levels: Sequence[float]) -> list[Ramps]:
    """Return an indicator of each of the states or atoms of an input that some rows have, but not all."""
    found = [(level, values == level) for level in levels]
    return [
        Ramps(Shape.LEVEL, Reading(place, None, float(level)), own, np.zeros(1), np.ones(1))
        for level, own in found
        if own.any() and not own.all()
    ]


def _standard(place: int, values: np.ndarray, scale: Scale) -> tuple[Reading, np.ndarray, float]:
    read = scale(values)
    return Reading(place, scale), read, float(read.std())


def trend_ramp(place: int, values: np.ndarray, scale: Scale, shape: Shape = Shape.TREND) -> Ramps:
    """Return a number on a scale, as far as its trend is followed."""
    reading, read, sd = _standard(place, values, scale)
    return Ramps(
        shape, reading, read, read.min()[None] - _TREND_REACH * sd, read.max()[None] + _TREND_REACH * sd
    )


def curve_ramps(place: int, values: np.ndarray, scale: Scale, bends: int, steps: int) -> list[Ramps]:
    """Return hinges that face away from the middle of a number, and steps from each quantile to the next."""
    reading, read, sd = _standard(place, values, scale)
    ordered = np.sort(read)

    def quantiles(count: int) -> np.ndarray:
        shares = np.sin(np.linspace(0, np.pi / 2, count + 2)) ** 2 / 2 + np.linspace(0, 0.5, count + 2)
        return np.unique(ordered[(shares * (len(read) - 1)).round().astype(np.intp)])

    knots, edges = quantiles(bends)[1:-1], quantiles(steps)[: None if steps else 1]
    knots = knots[(knots > ordered[0]) & (knots < ordered[-1])]
    left, reach = knots < ordered[len(read) // 2], _BEND_REACH * sd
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
        readings = {own.reading: at for at, own in enumerate({own.reading: own for own in groups}.values())}
        sizes = [len(own.lows) for own in groups]
        sources, places, shapes = (
            np.array([(readings[own.reading], own.reading.place, own.shape) for own in groups], np.intp)
            .reshape(-1, 3)
            .repeat(sizes, axis=0)
            .T
        )
        lows, highs = (np.concatenate([[], *(own[end] for own in groups)]) for end in (3, 4))
        values = np.array([own.read for own in groups], float).reshape(len(groups), len(weights))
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
        coefs = np.transpose([sum(part.get(product, 0.0) for part in parts) for product in products])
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
