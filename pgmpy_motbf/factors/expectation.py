"""The mean of any function under a density, by adaptive quadrature, and a check that it has one."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..bases import Basis, Curves, gauss_nodes
from ..bases.moments import check_far_share, far_tail

# Cells are halved until that changes the integral by less than this share of it, at most so many times.
_SETTLED, _HALVINGS = 1e-10, 40
# The cells at first, so that a narrow band of a function is seen; the most that are halved at once; and the most steps
# that are summed one by one.
_FIRST_CELLS, _MAX_CELLS, _MAX_STEPS = 500, 20_000, 100_000
# Cells are cut off centre, so that a jump near the end of one does not hide from both rules for long.
_CUT = 0.47


def _values(function: Callable[[Any], Any], x: np.ndarray) -> np.ndarray:
    # SciPy calls the function on one number at a time, so it need not take arrays.
    return np.vectorize(function, otypes=[float])(x)


def _integrals(
    integrands: Callable[[np.ndarray, np.ndarray], np.ndarray],
    basis: Basis,
    coefs: np.ndarray,
    edges: np.ndarray,
) -> tuple[np.ndarray, float]:
    """Return the integrals of some `integrands` of points and masses, and what the last halving added to the first."""
    unit_nodes, unit_weights = (cells[0] for cells in gauss_nodes(np.arange(2.0), basis.degree // 2 + 4))

    def over(cells: np.ndarray) -> np.ndarray:
        widths = cells[:, 1:] - cells[:, :1]
        x = (cells[:, :1] + widths * unit_nodes).ravel()
        index, local = basis.local(x, atoms=False)
        found = integrands(x, (coefs[index] * local).sum(axis=1) * (widths * unit_weights).ravel())
        return found.reshape(len(found), len(cells), len(unit_nodes)).sum(axis=2)

    edges = np.unique(np.linspace(edges[:-1], edges[1:], _FIRST_CELLS // len(edges) + 2))
    whole = over(cells := np.column_stack([edges[:-1], edges[1:]]))
    size, totals = np.abs(whole[0]).sum(), np.zeros(len(whole))
    for turn in range(_HALVINGS):
        middles = cells[:, 0] + _CUT * (cells[:, 1] - cells[:, 0])
        halves = np.concatenate([np.c_[cells[:, 0], middles], np.c_[middles, cells[:, 1]]])
        parts = over(halves)
        gaps = np.abs(parts[0].reshape(2, -1).sum(axis=0) - whole[0])
        rough = np.tile((gaps > _SETTLED * size) | (turn < 2), 2) & (len(halves) < _MAX_CELLS)
        totals += parts[:, ~rough].sum(axis=1)
        cells, whole = halves[rough], parts[:, rough]
        if not len(cells):
            return totals, 0.0
    return totals + whole.sum(axis=1), float(gaps.sum())


def _far_ends(basis: Basis, coefs: np.ndarray, curves: Curves, mass: float) -> tuple[float, float]:
    """Return the values past which lie the last decades of a range's probability, on each side that is cut."""
    masses, (below, above) = coefs * basis.integrals, basis.recording.cut
    smooth = masses[: basis.smooth_size]
    held = smooth[smooth > 0] if smooth.any() else masses[masses > 0]
    low, high = mass * far_tail(held[[0, -1], None] / mass)
    return curves.ppf(low)[0] if below else -np.inf, curves.isf(high)[0] if above else np.inf


def expectation(
    function: Callable[[Any], Any],
    basis: Basis,
    coefs: np.ndarray,
    curves: Curves,
    lower: float,
    upper: float,
) -> tuple[float, float]:
    """Return the integral of a function under a normalised density from `lower` to `upper`, and the mass there."""
    recording = basis.recording
    if recording.unit and (basis.upper - basis.lower) / recording.unit < _MAX_STEPS:
        first = recording.round(np.array(basis.lower)) - recording.unit
        steps = recording.round(np.arange(first, basis.upper + recording.unit, recording.unit))
        points = np.union1d(steps, recording.atoms)
        masses, edges = np.diff(curves.cdf(points), prepend=0.0), np.empty(0)
    else:
        points, masses = np.array(recording.atoms), coefs[basis.smooth_size :]
        edges = np.unique(np.clip(basis.edges, lower, upper))
    reached = min(curves.cdf(np.array([upper]))[0], curves.sf(np.array([lower]))[0])
    low, high = _far_ends(basis, coefs, curves, reached or 1.0)

    def integrands(x: np.ndarray, masses: np.ndarray) -> np.ndarray:
        parts = np.zeros(len(x))
        parts[masses != 0] = masses[masses != 0] * _values(function, x[masses != 0])
        return np.array([parts, masses, np.abs(parts), np.abs(parts) * ((x < low) | (x > high))])

    held = (points >= lower) & (points <= upper) & (masses > 0)
    smooth, growing = _integrals(integrands, basis, coefs, edges) if len(edges) > 1 else (0.0, 0.0)
    total, mass, size, far = integrands(points[held], masses[held]).sum(axis=1) + smooth
    if 0 < size < np.inf:
        # At a pole that has no integral, each halving adds as much as the last.
        check_far_share((far + _HALVINGS * growing) / size, "expected value", basis)
    return float(total), float(mass)
