"""The expected value of a user's function, which may bend or jump anywhere."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..bases import Basis, Curves, gauss_nodes

# Cells are halved until that changes the integral by less than this share of it, at most so many times.
_SETTLED, _HALVINGS = 1e-10, 40
# The most cells that are halved at once, and the most steps that are summed one by one.
_MAX_CELLS, _MAX_STEPS = 20_000, 100_000
# Cells are cut off centre, so that a jump near the end of one does not hide from both rules for long.
_CUT = 0.47


def _values(function: Callable[[Any], Any], x: np.ndarray) -> np.ndarray:
    # SciPy calls the function on one number at a time, so it need not take arrays.
    return np.vectorize(function, otypes=[float])(x)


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
        steps = recording.round(np.arange(basis.lower, basis.upper + recording.unit, recording.unit))
        points = np.union1d(steps, recording.atoms)
        masses, edges = np.diff(curves.cdf(points), prepend=0.0), np.empty(0)
    else:
        points, masses = np.array(recording.atoms), coefs[basis.smooth_size :]
        edges = np.unique(np.clip(basis.edges, lower, upper))
    held = (points >= lower) & (points <= upper) & (masses > 0)
    totals = np.array([masses[held] @ _values(function, points[held]), masses[held].sum()])

    def integrals(cells: np.ndarray) -> np.ndarray:
        """Return (function or one, cell) integrals over (cell, 2) ends."""
        unit_nodes, unit_weights = (cells[0] for cells in gauss_nodes(np.arange(2.0), basis.degree // 2 + 4))
        widths = cells[:, 1:] - cells[:, :1]
        x = (cells[:, :1] + widths * unit_nodes).ravel()
        index, local = basis.local(x, atoms=False)
        weights = (coefs[index] * local).sum(axis=1) * (widths * unit_weights).ravel()
        found = np.zeros(len(x))
        found[weights != 0] = _values(function, x[weights != 0])
        return np.array([found * weights, weights]).reshape(2, len(cells), len(unit_nodes)).sum(axis=2)

    cells = np.column_stack([edges[:-1], edges[1:]])
    whole = integrals(cells)
    size = np.abs(whole[0]).sum()
    for turn in range(_HALVINGS):
        middles = cells[:, 0] + _CUT * (cells[:, 1] - cells[:, 0])
        halves = np.concatenate(
            [np.column_stack([cells[:, 0], middles]), np.column_stack([middles, cells[:, 1]])]
        )
        parts = integrals(halves)
        gaps = np.abs(parts[0].reshape(2, -1).sum(axis=0) - whole[0])
        rough = (
            np.tile((gaps > _SETTLED * size) | (turn < 2), 2)
            & (turn + 1 < _HALVINGS)
            & (len(halves) < _MAX_CELLS)
        )
        totals += parts[:, ~rough].sum(axis=1)
        cells, whole = halves[rough], parts[:, rough]
        if not len(cells):
            break
    return float(totals[0]), float(totals[1])
