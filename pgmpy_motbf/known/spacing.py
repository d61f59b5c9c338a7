"""How far apart knots should be along a variable."""

from collections.abc import Iterable
from functools import reduce
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import exprel

from ..bases import Splines

# How fast the wanted width may grow with distance: a cell is at most this much wider than the last.
_GRADE = 0.4


class Spacing(NamedTuple):
    """The wanted width of cells at some points, which include the ends of the domain; linear in between.

    Examples
    --------
    >>> Spacing.of(np.array([0.0, 1.0]), 4.0).knots()
    array([0.  , 0.25, 0.5 , 0.75, 1.  ])
    """

    points: np.ndarray
    widths: np.ndarray

    @classmethod
    def of(cls, edges: np.ndarray, parts: np.ndarray | float = 1.0) -> "Spacing":
        """Return the spacing that cuts each cell into so many `parts`, evened out between neighbours."""
        points = np.concatenate([edges[:1], (edges[:-1] + edges[1:]) / 2, edges[-1:]])
        widths = np.pad(np.diff(edges) / parts, 1, mode="edge")
        # Floating point cannot tell closer knots apart.
        floor = np.maximum(256 * np.spacing(np.abs(points)), 1e-200)
        widths, slope = np.maximum(widths, floor), _GRADE * points
        rising = np.minimum.accumulate(widths - slope) + slope
        falling = np.minimum.accumulate((widths + slope)[::-1])[::-1] - slope
        return cls(points, np.maximum(np.minimum(rising, falling), floor))

    def at(self, x: np.ndarray) -> np.ndarray:
        """Return the wanted width at `x`."""
        return np.interp(x, self.points, self.widths)

    def knots(self, jumps: Iterable[float] = (), copies: int = 4) -> np.ndarray:
        """Return knots so spaced, with `copies` of each of the `jumps`."""
        parts: list = []
        for start, stop in pairwise([self.points[0], *jumps, self.points[-1]]):
            x = np.union1d(self.points[(self.points > start) & (self.points < stop)], [start, stop])
            widths = self.at(x)
            growth = np.diff(np.log(widths))
            counted = np.append(0.0, np.cumsum(np.diff(x) / widths[:-1] / exprel(growth)))
            wanted = np.linspace(0, counted[-1], int(np.ceil(counted[-1] - 1e-6)) + 1)[1:-1]
            cell = counted.searchsorted(wanted, "right") - 1
            share = (wanted - counted[cell]) / np.diff(counted)[cell]
            inner = x[cell] + np.diff(x)[cell] * share * exprel(share * growth[cell]) / exprel(growth[cell])
            parts += [[start] * (copies if parts else 1), np.unique(inner[(inner > start) & (inner < stop)])]
        return np.concatenate([*parts, self.points[-1:]])

    def like(self, axis: Splines) -> Splines:
        """Return cubic splines so spaced, with the jumps and the recording of `axis`."""
        return Splines(self.knots(axis.breaks[1:-1]), recording=axis.recording)


def _finer(first: Spacing, second: Spacing) -> Spacing:
    points = np.union1d(first.points, second.points)
    own, other = first.at(points), second.at(points)
    # Only the winner's points and the crossings are kept, or those of a thousand spacings would pile up.
    wins = np.where(own <= other, np.isin(points, first.points), np.isin(points, second.points))
    crossing = np.diff(own <= other)
    kept = wins | np.append(True, crossing) | np.append(crossing, True)
    return Spacing(points[kept], np.minimum(own, other)[kept])


def finest(spacings: Iterable[Spacing]) -> Spacing:
    """Return the spacing that is everywhere the finest of several over one domain."""
    return reduce(_finer, spacings)
