"""Linear splines for formulas: where their knots go, and how values are shared between them."""

from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.sparse import csr_array, diags_array

from ..bases import Axis, Splines
from ..projection import bin_edges
from .measure import parent_points
from .priors import Prior
from .spacing import Spacing

POINTS = 16
"""The points that stand for the stretch about each knot."""

CHILD_BLUR = 1 / 3
"""The variance, in squared cells, of sharing a value between two knots and then spreading it as their hats."""

# With these strides for successive parents, no point falls on a diagonal.
_STRIDES = (1, 7, 3, 5)


def by_scores(prior: Prior, cells: float, tails: float) -> Spacing:
    """Return cells that are even in normal scores with weight `tails`, and crowd the bulk with weight one."""
    values, scores = prior.ladders[0]
    grid = np.linspace(scores[0], scores[-1], 400)
    x, middles = np.interp(grid, scores, values), (grid[1:] + grid[:-1]) / 2
    density = tails + np.exp(-(middles**2) / 5)
    if tails < 1:
        # Next to a bound, scores crowd into a stretch that is short and holds no mass.
        by_width = 4 * np.diff(x) / np.median(np.diff(x)[170:230])
        density = np.minimum(density, np.maximum(by_width, 100 * np.exp(-(middles**2) / 2)))
    counted = np.append(0.0, np.cumsum(density))
    edges = np.interp(np.linspace(0, counted[-1], max(int(cells), 4))[1:-1], counted, x)
    points, widths = Spacing.of(np.unique([x[0], *edges, x[-1]]))
    # The draws' noise must not show in the knots: uneven cells shift mass.
    return Spacing(points, np.exp(gaussian_filter1d(np.log(widths), cells / 80, mode="nearest")))


def hats(prior: Prior, spacing: Spacing, jumps: Sequence[float] = ()) -> Splines:
    """Return linear splines so spaced, which may jump at some values."""
    return prior.splines(spacing.knots(jumps, copies=2), degree=1)


def cell_points(axis: Splines, prior: Prior, at: int = 0, number: int = POINTS) -> np.ndarray:
    """Return (point, function) values spread over the stretch nearest each knot of the `at`-th parent."""
    points = np.tile(parent_points(axis, prior), (number, 1))
    if prior.smooth:
        # Where cells grow, the stretches are moved back so that each is centred on its knot.
        edges, gaps = bin_edges(axis), np.diff(axis.knots)
        moves = np.clip((gaps[2:] - gaps[:-2]) / 8, -gaps[1:-1] / 4, gaps[1:-1] / 4)
        edges[2:-2] -= moves * (gaps[2:] > 0) * (gaps[:-2] > 0)
        shares = ((np.arange(number) * _STRIDES[at % 4] + at) % number + 0.5) / number
        points[:, : axis.smooth_size] = edges[:-1] + shares[:, None] * np.diff(edges)
    return points


def _split(positions: np.ndarray, size: int) -> list[tuple[np.ndarray, np.ndarray | float]]:
    """Return the places, of `size` in all, between which each position is shared, and their shares."""
    if positions.dtype.kind != "f":
        return [(positions, 1.0)]
    positions = np.minimum(positions, size - 1)
    below = np.minimum(positions.astype(np.intp), size - 2)
    return [(below, below + 1 - positions), (below + 1, positions - below)]


def shared(points: Iterable[np.ndarray], size: int, count: int) -> np.ndarray:
    """Return the (place, *column) distributions whose means are those of `count` equally likely positions.

    Examples
    --------
    >>> shared(np.array([[1.25], [2.0]]), 3, 2).ravel()
    array([0.   , 0.375, 0.625])
    """
    first = next(points := iter(points))
    table, columns = np.zeros(size * first.size), np.arange(first.size)
    for positions in chain([first], points):
        for places, shares in _split(positions.ravel(), size):
            np.add.at(table, places * first.size + columns, shares / count)
    return table.reshape(size, *first.shape)


def shared_prior(points: np.ndarray, masses: np.ndarray, size: int) -> np.ndarray:
    """Return ``shared(points, size) @ masses`` for (point, column) positions, without the table."""
    masses = np.broadcast_to(masses / len(points), points.shape).ravel()
    parts = _split(points.ravel(), size)
    return np.sum([np.bincount(places, masses * shares, size) for places, shares in parts], axis=0)


def positions_on(axis: Splines, values: np.ndarray) -> np.ndarray:
    """Return where values lie among the means of the splines, as fractional indices.

    The outer two splines stand at the ends instead, which keeps a flat density flat.
    """
    places = axis.knots.copy()
    places[1:-1] += np.diff(places, 2) / 3
    return np.interp(values, places, np.arange(len(places)))


def blur(axis: Axis, variance: float) -> csr_array:
    """Return the matrix that averages each knot with its neighbours, with this variance in squared cells."""
    left, right = np.zeros((2, axis.size))
    if isinstance(axis, Splines) and axis.degree:
        gaps = np.pad(np.diff(axis.knots), 1)
        each = variance / (gaps[:-1] + gaps[1:])
        left[: len(each)], right[: len(each)] = each * gaps[:-1], each * gaps[1:]
    return csr_array(diags_array([left[1:], 1 - left - right, right[:-1]], offsets=[-1, 0, 1]))


def prior_masses(axis: Splines, prior: Prior) -> np.ndarray:
    """Return the prior probability that each function stands for."""
    masses = prior.masses(bin_edges(axis) if axis.degree else axis.edges)[0]
    return masses / masses.sum()


def outer_functions(axis: Splines) -> list[int]:
    """Return the functions, or for atoms alone the atoms, at those ends of the domain that cut a tail."""
    ends = (0, axis.smooth_size - 1) if axis.degree else (1, axis.size - 1)
    return [end for end, cut in zip(ends, axis.recording.cut) if cut]


def cumulative_gap(plain: np.ndarray, blurred: np.ndarray, child: Axis) -> np.ndarray:
    """Return how far a second blur moves the prior probability up to each of the child's functions.

    Both distributions have axes (function, setting). The second has had the parents' blur, but not the child's.
    """
    return np.abs((plain - blur(child, CHILD_BLUR).T @ blurred).cumsum(axis=0)).max(axis=1)
