"""Sums of products of ramps: the piecewise polynomials in which a regression depends on its parents."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..bases import Scale

MAX_FACTORS = 3
"""The most ramps in one product."""


class Reading(NamedTuple):
    """One way to read the input at a `place`: on a `scale` or, with no scale, as whether it is at a `level`."""

    place: int
    scale: Scale | None
    level: float = 0.0

    def __call__(self, inputs: Sequence[Any]) -> Any:
        return self.scale(inputs[self.place]) if self.scale else inputs[self.place] == self.level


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
    >>> square([np.array([-1.0, 1.5, 9.0])], 3)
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
    def _sources(self) -> np.ndarray:
        return self.ramps[:, 0].astype(np.intp)

    @cached_property
    def _layers(self) -> list[np.ndarray]:
        """The first ramp of every term, then the second of those that have one, and so on."""
        return [own[own >= 0].astype(np.intp) for own in self.factors.T if (own >= 0).any()]

    def terms(self, inputs: Sequence[Any], count: int) -> np.ndarray:
        """Return the (term, point) values, at `count` points of each input."""
        read = np.empty((len(self.readings), count))
        for row, reading in zip(read, self.readings):
            row[:] = reading(inputs)
        ramps = read[self._sources]
        np.clip(ramps, self.ramps[:, 1:2], self.ramps[:, 2:3], out=ramps)
        ramps -= self.ramps[:, 3:]
        terms = ramps[self._layers[0]] if self._layers else ramps
        for layer in self._layers[1:]:
            terms[-len(layer) :] *= ramps[layer]
        return terms

    def __call__(self, inputs: Sequence[Any], count: int) -> np.ndarray:
        """Return the (function, point) values."""
        return self.coefs[:, 1:] @ self.terms(inputs, count) + self.coefs[:, :1]
