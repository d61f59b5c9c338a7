"""Randomised quasi-Monte Carlo points, in replicates that are independent of one another."""

from functools import lru_cache

import numpy as np
from scipy.stats import qmc

from ...projection.draws import REPLICATES

_BITS = 30
# Past so many dimensions Sobol points are no better than random ones, and slow to set up.
_MAX_DIMENSIONS = 256


@lru_cache(maxsize=8)
def _sobol(dimensions: int, count: int) -> np.ndarray:
    """Return the first points of one scrambled sequence as (dimension, point) integers."""
    return np.ascontiguousarray(
        qmc.Sobol(dimensions, bits=_BITS, seed=0).random(count).T * 2**_BITS, dtype=np.uint32
    )


def sobol_points(dimensions: int, count: int, start: int = 0) -> np.ndarray:
    """Return (dimension, point) points of one fixed sequence, whose first dimensions do not depend on the rest."""
    known = _sobol(_MAX_DIMENSIONS, max(1 << (start + count - 1).bit_length(), 256))[:, start : start + count]
    return (np.resize(known, (dimensions, count)) + 0.5) * 2.0**-_BITS


class Points:
    """A stream of points in the unit cube. Each replicate is one Sobol sequence under its own digital shift.

    Unless they are `quasi`-random, the points are independent.

    Examples
    --------
    >>> points = Points(2, np.random.default_rng(0)).take(4096)
    >>> points.shape, bool(abs(points.prod(axis=0).mean() - 0.25) < 5e-4)
    ((2, 4096), True)
    """

    def __init__(self, dimensions: int, rng: np.random.Generator, quasi: bool = True) -> None:
        self._dimensions, self._rng, self._taken = dimensions, rng, 0
        self._shifts = rng.integers(
            2**_BITS, size=(min(dimensions, _MAX_DIMENSIONS * quasi), 1, REPLICATES), dtype=np.uint32
        )

    def take(self, count: int) -> np.ndarray:
        """Return the next (dimension, point) points; point i belongs to replicate i modulo `REPLICATES`."""
        start, self._taken = self._taken, self._taken + count // REPLICATES
        known = len(self._shifts)
        sequence = _sobol(
            max(1 << (known - 1).bit_length(), 8), max(1 << (self._taken - 1).bit_length(), 4096)
        )
        points = np.empty((self._dimensions, count))
        points[:known] = (sequence[:known, start : self._taken, None] ^ self._shifts).reshape(known, count)
        points[known:] = self._rng.integers(2**_BITS, size=(self._dimensions - known, count))
        points += 0.5
        points *= 2.0**-_BITS
        return points
