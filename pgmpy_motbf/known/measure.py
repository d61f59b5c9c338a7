"""Projecting a distribution onto given splines, and measuring the error at points that were not fitted."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, eye_array

from ..bases import Axis, Splines, gauss_nodes
from ..engine.banded import Banded
from ..projection import bin_edges, deconvolve, stand_ins
from .family import mesh
from .priors import Prior

Masses = Callable[[Sequence[np.ndarray], np.ndarray | None], np.ndarray]
"""From (point,) values of the parents and the child's edges to (bin or state, point, setting) masses."""

# The error half way between fitted points is its peak; for cubic splines the mean is 8/15 of that.
_MEAN_OF_PEAK = 0.6


class Grid(NamedTuple):
    """One parent of a table.

    Attributes
    ----------
    points, checks : ndarray
        The value that each function stands for, and the values half way between those.
    at_points, at_checks : Banded, (point or check, function)
    masses : ndarray, (plain or heated, function)
        The prior probability about each point.
    homes : callable
        Returns the function nearest to each of the prior's draws, with axes (plain or heated, draw).
    """

    points: np.ndarray
    checks: np.ndarray
    at_points: Banded
    at_checks: Banded
    masses: np.ndarray
    homes: Callable[[], np.ndarray]


def parent_points(axis: Splines, prior: Prior) -> np.ndarray:
    """Return where to call a user's function: just inside the domain, at whose ends a scale may be zero."""
    points, last = stand_ins(axis), axis.smooth_size - 1
    if not prior.smooth:
        points[0] = points[1]
    else:
        points[[0, last]] += 1e-9 * (points[[1, last - 1]] - points[[0, last]])
    return points


def spline_grid(axis: Splines, prior: Prior) -> Grid:
    """Return the grid of a parent that is held on splines."""
    points, atoms = parent_points(axis, prior), axis.recording.atoms
    edges = bin_edges(axis) if prior.smooth else axis.edges
    smooth = points[: axis.smooth_size]
    checks = (smooth[:-1] + smooth[1:]) / 2

    def homes() -> np.ndarray:
        on_atom = axis.smooth_size + np.searchsorted(atoms, prior.draws)
        return np.where(np.isin(prior.draws, atoms), on_atom, edges[1:-1].searchsorted(prior.draws))

    if prior.smooth:
        at_points, at_checks = Banded.of(axis.design(points)), Banded.of(axis.design(checks, atoms=False))
    else:
        at_points = at_checks = Banded.of(np.eye(axis.size))
    return Grid(points, checks, at_points, at_checks, prior.masses(edges), homes)


class Bins(NamedTuple):
    """The stretches of a child on which a table is compared with the truth: a few parts of each bin.

    Attributes
    ----------
    edges : ndarray or None
        The edges of the parts; None for states.
    parts : int
    shares : csr_array, (part, function)
        The probability of each part under each function.
    """

    edges: np.ndarray | None
    parts: int
    shares: csr_array

    @classmethod
    def of(cls, child: Axis) -> "Bins":
        """Return the bins of states, of a count (atoms on splines of degree 0), or of a density."""
        if not isinstance(child, Splines):
            return cls(None, 1, eye_array(child.size, format="csr"))
        if not child.degree:
            atoms = np.array(child.recording.atoms)
            return cls(np.append(atoms - 0.5, atoms[-1] + 0.5), 1, eye_array(len(atoms), format="csr"))
        # The error of cubic splines changes sign at each quarter of a bin.
        whole = bin_edges(child)
        edges = np.append(whole[:-1, None] + np.diff(whole)[:, None] * np.arange(4) / 4, whole[-1])
        cuts = np.union1d(edges, child.edges)
        nodes, weights = gauss_nodes(cuts, 2)
        index, values = child.smooth_local(nodes.ravel())
        shares = values * weights.reshape(-1, 1) / child.integrals[index]
        starts = cuts.searchsorted(edges) * (index.size // len(nodes))
        matrix = csr_array((shares.ravel(), index.ravel(), starts), (len(edges) - 1, child.size))
        matrix.sum_duplicates()
        return cls(edges, 4, matrix)

    def joined(self, table: np.ndarray) -> np.ndarray:
        """Return a table over bins, from one whose first axis is over their parts."""
        return table.reshape(-1, self.parts, *table.shape[1:]).sum(axis=1)


def sparse_along(values: np.ndarray, at: int, matrix: csr_array) -> np.ndarray:
    """Apply a (new, old) matrix that is mostly zeros to one axis of an array."""
    moved = np.moveaxis(values, at, 0)
    result = matrix @ moved.reshape(len(moved), -1)
    return np.moveaxis(result.reshape(-1, *moved.shape[1:]), 0, at)


class Projection(NamedTuple):
    """A table and its errors, all with axes (function of the child, function of each parent, setting).

    Attributes
    ----------
    weights : ndarray
        The probability of each of the child's functions.
    wanted, fitted : ndarray
        The true probability of each bin, and the table's.
    errors : list of ndarray
        The absolute error in each bin that is due to the knots of the child, then of each parent.
    clipped : ndarray
        About the error that is due to mass beyond the child's domain, which no knots can mend.
    prior : ndarray, (function of each parent)
        The product of the parents' priors.
    """

    weights: np.ndarray
    wanted: np.ndarray
    fitted: np.ndarray
    errors: list[np.ndarray]
    clipped: np.ndarray
    prior: np.ndarray


def project(masses: Masses, child: Axis, grids: Sequence[Grid], steps: int) -> Projection:
    """Project a distribution by so many `steps` of deconvolution."""
    bins, points = Bins.of(child), [grid.points for grid in grids]

    def truth(points: list[np.ndarray], stride: int) -> tuple[np.ndarray, np.ndarray]:
        """The true probabilities, with what is past the ends of the domain moved in; and those two tails."""
        edges = None if bins.edges is None else np.concatenate([[-np.inf], bins.edges[::stride], [np.inf]])
        found = masses(mesh(points), edges)
        found = found.reshape(len(found), *map(len, points), -1)
        if edges is None:
            return found, np.zeros((2, *found.shape[1:]))
        found[1] += found[0]
        found[-2] += found[-1]
        return found[1:-1], found[[0, -1]]

    def at_points(table: np.ndarray, but: int = 0) -> np.ndarray:
        for at, grid in enumerate(grids, 1):
            table = (grid.at_checks if at == but else grid.at_points).along(table, at)
        return table

    fine, tails = truth(points, 1)
    wanted = bins.joined(fine)
    fading = 2 * 0.5 ** np.minimum(np.arange(len(wanted)), 200)
    clipped = np.tensordot([fading, fading[::-1]], np.where(tails > 1e-100, tails, 0.0), (0, 0))
    blur = bins.joined(bins.shares.toarray())
    # Matrices are slow along an axis that has only a few settings after it.
    blurs = [blur if bins.parts > 1 else None, None, *(grid.at_points.dense for grid in grids)]
    weights = np.moveaxis(deconvolve(np.moveaxis(wanted, -1, 1).copy(), blurs, steps), 1, -1)
    gaps = sparse_along(at_points(weights), 0, bins.shares)
    fitted = bins.joined(gaps)
    gaps -= fine
    errors = [bins.joined(np.abs(gaps, out=gaps))]
    binned = Banded.of(blur).along(weights, 0)
    for at, grid in enumerate(grids, 1):
        errors.append(np.zeros_like(wanted))
        if count := len(grid.checks):
            between, _ = truth([*points[: at - 1], grid.checks, *points[at:]], bins.parts)
            gaps = np.moveaxis(np.abs(at_points(binned, at) - between), at, 0)
            # Each function takes the mean of the checks on its two sides.
            beside = np.concatenate([gaps[:1], gaps, gaps[-1:]]) * (_MEAN_OF_PEAK / 2)
            np.add(beside[:-1], beside[1:], out=np.moveaxis(errors[-1], at, 0)[: count + 1])
    return Projection(weights, wanted, fitted, errors, clipped, joint_masses(grids, 0))


def joint_masses(grids: Sequence[Grid], heated: int) -> np.ndarray:
    """Return the product of the parents' plain or heated priors, with axes (function of each parent)."""
    return reduce(np.multiply.outer, [grid.masses[heated] for grid in grids], np.ones(()))
