"""Sums of products of ramps: the piecewise polynomials in which a regression depends on its parents."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..bases import Scale

MAX_FACTORS = 3
"""The most ramps in one product."""
# Values of terms that are held at once, which then stay in cache.
_BLOCK_ENTRIES = 40_000


class Reading(NamedTuple):
    """A feature of the input at a `place`: its value on a `scale` or, with no scale, the indicator of a `level`."""

    place: int
    scale: Scale | None
    level: float = 0.0

    def of(self, values: Any) -> Any:
        """Return the reading of some values."""
        return self.scale(values) if self.scale else values == self.level


@dataclass(eq=False)
class Inputs:
    """The `values` of each input, by place, at the same `size` points. A reading is worked out only once."""

    values: list[Any]
    size: int
    _read: dict[Reading, Any] = field(default_factory=dict)

    def followed_by(self, values: np.ndarray) -> "Inputs":
        """Return these inputs and one more."""
        return Inputs([*self.values, values], self.size, dict(self._read))

    def read(self, reading: Reading) -> Any:
        """Return a reading."""
        if reading not in self._read:
            self._read[reading] = reading.of(self.values[reading.place])
        return self._read[reading]


@dataclass(frozen=True, eq=False)
class Additive:
    """Several functions of the same inputs, each a constant plus a weighted sum of the same terms.

    A ramp is ``clip(reading, low, high) - origin``, and a term is the product of up to `MAX_FACTORS` ramps.

    Attributes
    ----------
    readings : tuple of Reading
    ramps : ndarray, (ramp, 4)
        The number of its reading, and its low, high and origin.
    factors : ndarray of int, (term, MAX_FACTORS)
        The ramps of each term, and then -1. Terms of fewer ramps come first.
    coefs : ndarray, (function, 1 + term)

    Examples
    --------
    >>> ramp = np.array([[0, 0.0, 2.0, 0.0]])
    >>> square = Additive((Reading(0, Scale(0, 1, True)),), ramp, np.array([[0, 0, -1]]), np.array([[5.0, 1.0]]))
    >>> square(Inputs([np.array([-1.0, 1.5, 9.0])], 3))
    array([[5.  , 7.25, 9.  ]])
    """

    readings: tuple[Reading, ...]
    ramps: np.ndarray
    factors: np.ndarray
    coefs: np.ndarray

    @classmethod
    def constant(cls, values: Any) -> "Additive":
        """Return functions that ignore their inputs."""
        return cls((), np.empty((0, 4)), np.empty((0, MAX_FACTORS), np.intp), np.reshape(values, (-1, 1)))

    @cached_property
    def _layers(self) -> list[np.ndarray]:
        """The first ramp of every term, then the second of those that have one, and so on."""
        return [ramps[ramps >= 0].astype(np.intp) for ramps in self.factors.T if (ramps >= 0).any()]

    def _read(self, inputs: Inputs) -> np.ndarray:
        """Return the (reading, point) values."""
        readings = np.empty((len(self.readings), inputs.size))
        for row, reading in zip(readings, self.readings):
            row[:] = inputs.read(reading)
        return readings

    def _terms(self, readings: np.ndarray) -> np.ndarray:
        if not self._layers:
            return readings[:0]
        ramps = readings[self.ramps[:, 0].astype(np.intp)]
        np.maximum(ramps, self.ramps[:, 1:2], out=ramps)
        np.minimum(ramps, self.ramps[:, 2:3], out=ramps)
        ramps -= self.ramps[:, 3:]
        terms = ramps[self._layers[0]]
        for layer in self._layers[1:]:
            terms[-len(layer) :] *= ramps[layer]
        return terms

    def terms(self, inputs: Inputs) -> np.ndarray:
        """Return the (term, point) values."""
        return self._terms(self._read(inputs))

    def __call__(self, inputs: Inputs) -> np.ndarray:
        """Return the (function, point) values."""
        readings, step = self._read(inputs), _BLOCK_ENTRIES // (len(self.factors) + 1) + 1
        found = np.empty((len(self.coefs), inputs.size))
        for start in range(0, inputs.size, step):
            found[:, start : start + step] = self.coefs[:, 1:] @ self._terms(
                readings[:, start : start + step]
            )
        return found + self.coefs[:, :1]
