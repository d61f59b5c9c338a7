"""Projecting a distribution onto given splines, and measuring the error at points that were not fitted."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, eye_array

from ..bases import Axis, Splines, gauss_nodes
from ..engine import Terms
from ..projection import bin_edges, collocation, deconvolve, stand_ins
from .priors import Prior, mesh

Masses = Callable[[Sequence[np.ndarray], np.ndarray | None], np.ndarray]
"""From (point,) values of the parents and the child's edges to (bin or state, point, setting) masses."""

_STEPS = 24
# The error half way between fitted points is its peak; for cubic splines the mean is 8/15 of that.
_MEAN_OF_PEAK = 0.6


class Tables(NamedTuple):
    """The terms of a CPD, and a shadow of them that is wrong by about as much as they may be.

    Attributes
    ----------
    terms, shadow : Terms
    smooth : bool
        Whether the error is small wherever the distribution is not far in its tails.
    """

    terms: Terms
    shadow: Terms
    smooth: bool


class Grid(NamedTuple):
    """One parent of a table.

    Attributes
    ----------
    points, checks : ndarray
        The value that each function stands for, and the values half way between those.
    at_points, at_checks : ndarray, (point or check, function)
    masses : ndarray, (plain or heated, function)
        The prior probability about each point.
    homes : ndarray, (plain or heated, draw)
        The function nearest to each of the prior's draws.
    """

    points: np.ndarray
    checks: np.ndarray
    at_points: np.ndarray
    at_checks: np.ndarray
    masses: np.ndarray
    homes: np.ndarray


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
    points, edges, atoms = (
        parent_points(axis, prior),
        bin_edges(axis) if axis.degree else axis.edges,
        axis.recording.atoms,
    )
    smooth = points[: axis.smooth_size]
    checks = (smooth[:-1] + smooth[1:]) / 2
    homes = edges[1:-1].searchsorted(prior.draws)
    on_atom = np.isin(prior.draws, atoms)
    homes[on_atom] = axis.smooth_size + np.searchsorted(atoms, prior.draws[on_atom])
    blur = collocation(axis) if prior.smooth else np.eye(axis.size)
    assert blur is not None
    return Grid(points, checks, blur, axis.design(checks, atoms=False), prior.masses(edges), homes)


def bin_shares(axis: Splines, edges: np.ndarray) -> csr_array:
    """Return the probability of each bin under each function, (bin, function)."""
    cuts = np.union1d(edges, axis.edges)
    nodes, weights = gauss_nodes(cuts, 2)
    index, values = axis.smooth_local(nodes.ravel())
    bins = np.repeat(edges[1:-1].searchsorted(cuts[:-1], "right"), index.size // len(nodes))
    shares = values * weights.reshape(-1, 1) / axis.integrals[index]
    return csr_array((shares.ravel(), (bins, index.ravel())), shape=(len(edges) - 1, axis.smooth_size))


def quartered(edges: np.ndarray) -> np.ndarray:
    """Cut each bin in four, which is where the error of cubic splines changes sign."""
    return np.append(edges[:-1, None] + np.diff(edges)[:, None] * np.arange(4) / 4, edges[-1])


def sparse_along(values: np.ndarray, at: int, matrix: np.ndarray | csr_array) -> np.ndarray:
    """Apply a (new, old) matrix that is mostly zeros to one axis of an array."""
    moved = np.moveaxis(values, at, 0)
    result = csr_array(matrix) @ moved.reshape(len(moved), -1)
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


def project(masses: Masses, child: Axis, grids: Sequence[Grid]) -> Projection:
    """Project a distribution whose `child` has states, only atoms (on splines of degree 0), or a density."""

    def table(points: list[np.ndarray], edges: np.ndarray | None) -> np.ndarray:
        """The true probabilities; with edges, the first and last bin hold what is beyond them."""
        found = masses(mesh(points), None if edges is None else np.concatenate([[-np.inf], edges, [np.inf]]))
        return found.reshape(len(found), *map(len, points), -1)

    def folded(found: np.ndarray) -> np.ndarray:
        if edges is None:
            return found
        found[1] += found[0]
        found[-2] += found[-1]
        return found[1:-1]

    points = [grid.points for grid in grids]
    edges, parts = None, 1
    if isinstance(child, Splines):
        atoms = np.array(child.recording.atoms)
        edges, parts = (bin_edges(child), 4) if child.degree else (np.append(atoms - 0.5, atoms[-1] + 0.5), 1)
    fine = table(points, quartered(edges) if edges is not None and parts > 1 else edges)
    size = (len(fine) - 2 * (edges is not None)) // parts
    fading = (0.5 ** np.minimum(np.arange(size), 1000) * (edges is not None)).reshape(
        -1, *[1] * (fine.ndim - 1)
    )
    clipped = 2 * (fading * fine[0] + fading[::-1] * fine[-1])
    fine = folded(fine)
    wanted = fine.reshape(size, parts, *fine.shape[1:]).sum(axis=1)
    quarters = bins = eye_array(size, format="csr")
    if isinstance(child, Splines) and edges is not None and parts > 1:
        quarters, bins = bin_shares(child, quartered(edges)), bin_shares(child, edges)
    blurs = [bins.toarray() if parts > 1 else None, *(grid.at_points for grid in grids), None]
    weights = deconvolve(wanted, blurs, _STEPS)

    def at_points(values: np.ndarray, but: int = -1) -> np.ndarray:
        for at, grid in enumerate(grids):
            values = sparse_along(values, at + 1, grid.at_checks if at == but else grid.at_points)
        return values

    at_fitted = at_points(weights)
    errors = [
        np.abs(sparse_along(at_fitted, 0, quarters) - fine).reshape(size, parts, *fine.shape[1:]).sum(axis=1)
    ]
    binned = sparse_along(weights, 0, bins)
    for at, grid in enumerate(grids):
        count = len(grid.checks)
        if not count:
            errors.append(np.zeros_like(wanted))
            continue
        gaps = np.abs(
            at_points(binned, at) - folded(table([*points[:at], grid.checks, *points[at + 1 :]], edges))
        )
        beside = np.eye(len(grid.points), count) + np.eye(len(grid.points), count, -1)
        errors.append(
            sparse_along(
                gaps, at + 1, _MEAN_OF_PEAK * beside / np.maximum(beside.sum(axis=1, keepdims=True), 1)
            )
        )
    prior = reduce(np.multiply.outer, [grid.masses[0] for grid in grids], np.ones(()))
    return Projection(weights, wanted, sparse_along(at_fitted, 0, bins), errors, clipped, prior)
