"""One root, picked at random, of a function of a normal score, for each of many draws at once."""

from collections.abc import Callable

import numpy as np
from scipy.optimize.elementwise import find_root

Function = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From a score for each of some draws, and their positions, to the function's values; NaN where it has none."""

COARSE = np.array([-37.0, -7.0, -1.5, 1.5, 7.0, 37.0])
"""The scores that bracket the root of a monotone function."""

FINE = 0.013 + np.r_[-37.0, -12.0, -8.0:-4.0, -4.0:-2.5:0.5, -2.5:2.5:0.2, 2.5:4.0:0.5, 4.0:9.0, 12.0, 37.0]
"""Those for any other. Two roots within one step are missed, but there the slope is small, and so is their share."""

# Values that are computed at once.
_BLOCK = 20_000


def _scanned(function: Function, grid: np.ndarray, count: int) -> np.ndarray:
    """Return the (score, draw) values."""
    parts = np.array_split(grid, min(1 + len(grid) * count // _BLOCK, len(grid)))
    found = [function(np.repeat(own, count), np.tile(np.arange(count), len(own))) for own in parts]
    return np.concatenate(found).reshape(len(grid), count)


def is_monotone(function: Function, count: int) -> bool:
    """Whether the function is defined, and goes one way, for each of the first `count` draws."""
    steps = np.diff(_scanned(function, FINE[3:-3], count), axis=0)
    slack = 1e-9 * np.abs(steps).max(axis=0)
    return bool(
        np.isfinite(steps).all() and not ((steps > slack).any(axis=0) & (steps < -slack).any(axis=0)).any()
    )


def solve(
    function: Function, grid: np.ndarray, shares: np.ndarray, size: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return for each draw the root that its uniform share picks, and the number of its roots.

    The function is the difference of two numbers of about this `size`.

    Examples
    --------
    >>> scores, roots = solve(lambda x, rows: x * x - 4, FINE, np.array([0.2, 0.7]), 4.0)
    >>> scores.round(9), roots
    (array([-2.,  2.]), array([2, 2]))
    """
    heights = _scanned(function, grid, len(shares))
    crossings = ((heights[1:] > 0) != (heights[:-1] > 0)) & ~np.isnan(heights[1:] + heights[:-1])
    roots, scores = crossings.sum(axis=0), np.zeros(len(shares))
    if len(rows := np.flatnonzero(roots)):
        cells = (crossings.cumsum(axis=0) <= shares * roots).sum(axis=0)[rows]
        tolerances = {"xatol": 1e-11, "fatol": 1e-12 * size}
        found = find_root(function, (grid[cells], grid[cells + 1]), args=(rows,), tolerances=tolerances)
        # A change of sign may be a jump, and no root.
        rise = np.minimum(np.abs(heights[cells + 1, rows] - heights[cells, rows]), size or np.inf)
        roots[rows] *= np.abs(found.f_x) <= 1e-6 * rise + 1e-12 * size
        scores[rows] = found.x
    return scores, roots
