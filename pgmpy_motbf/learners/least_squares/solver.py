"""Least squares over the functions that are above a floor everywhere."""

import warnings
from collections.abc import Sequence
from functools import reduce

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.ndimage import minimum_filter

from ...engine import along

# Solvers to try in turn, each with a ridge. That settles, in favour of the flattest function, what too few
# points leave open; a program that defeats a solver is one that is nearly singular, and needs more of it.
_CLARABEL = {"solver": "CLARABEL", "direct_solve_method": "qdldl"}
_ATTEMPTS = ((_CLARABEL, 1e-10), (_CLARABEL, 1e-6), ({"solver": "SCS"}, 1e-5))
_ROUNDS = 120
_IDLE_ROUNDS = 3
# A dip is closed by mixing in the uniform density, not by another round, if that costs a few rows' mass.
_SLACK_FLOORS = 30
_SLACK_RANGE = (1e-3, 1e-2)


def row_products(designs: Sequence[np.ndarray]) -> np.ndarray:
    """Return the (point, function) design of a tensor product, from the design of each axis."""
    return reduce(lambda left, right: (left[:, :, None] * right[:, None]).reshape(len(left), -1), designs)


def positive_fit(
    design: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    uniform: np.ndarray,
    directions: np.ndarray,
    bounds: Sequence[np.ndarray],
    floor: float,
) -> np.ndarray:
    """Return the coefficients of least squared error whose function is at least `floor` times the uniform.

    The result is checked against every bound, whatever the solver claims.

    Parameters
    ----------
    design : ndarray, (point, coefficient)
    targets, weights : ndarray, (point,)
    uniform : ndarray, (function of each axis, ...)
        The coefficients of the uniform density.
    directions : ndarray, (coefficient, direction)
        The ways in which the solution may differ from `uniform`.
    bounds : sequence of ndarray, (bound, function)
        For each axis, as from `Series.bounds`.
    floor : float
    """
    if not directions.size:
        return uniform
    weighted = design.T * (weights / weights.sum())
    gram = directions.T @ (weighted @ design) @ directions
    slopes = directions.T @ (weighted @ (targets - design @ uniform.ravel()))
    level = _heights(uniform, bounds).max()
    for settings, ridge in _ATTEMPTS:
        triangle = cholesky(gram + ridge * (1 + gram.trace()) * np.eye(len(gram)))
        # In these coordinates the error is the squared distance from the unconstrained solution.
        whitened = solve_triangular(triangle, directions.T, trans="T").T
        free = solve_triangular(triangle, slopes, trans="T")
        change = _bounded_change(free, whitened / level, bounds, floor, settings)
        if change is not None:
            return uniform + level * change
    raise RuntimeError("No solver could solve a least-squares program. Use a lower degree, or method='auto'.")


def _heights(coefs: np.ndarray, bounds: Sequence[np.ndarray]) -> np.ndarray:
    return reduce(lambda array, at: along(array, at, bounds[at]), range(len(bounds)), coefs)


def _bounded_change(
    free: np.ndarray, moves: np.ndarray, bounds: Sequence[np.ndarray], floor: float, settings: dict[str, str]
) -> np.ndarray | None:
    """Return ``moves @ point``, for the point nearest `free` at which one plus that stays above `floor`.

    Few of the bounds bind, so each round adds only those that the last point broke most. None is failure.
    """
    slack = np.clip(_SLACK_FLOORS * floor, *_SLACK_RANGE)
    point, binding, idle = free, np.empty((0, len(free))), np.empty(0)
    for turn in range(_ROUNDS):
        change = (moves @ point).reshape([matrix.shape[1] for matrix in bounds])
        found = 1 + _heights(change, bounds)
        if found.min() >= floor - slack:
            return change * (1 - floor) / (1 - min(found.min(), floor))
        dips = np.flatnonzero((found < floor) & (found == minimum_filter(found, 3, mode="nearest")))
        worst = np.unravel_index(dips[np.argsort(found.ravel()[dips])[: 2 * len(free)]], found.shape)
        rows = row_products([matrix[index] for matrix, index in zip(bounds, worst)]) @ moves
        # Dropping the bounds that have not held for a while keeps the programs small, but could cycle.
        idle = np.where(1 + binding @ point < floor + slack, 0, idle + 1)
        kept = (idle < _IDLE_ROUNDS) | (turn > _ROUNDS // 4)
        binding, idle = np.concatenate([binding[kept], rows]), np.append(idle[kept], np.zeros(len(rows)))
        step = _shortest_step(binding, floor - 1 - binding @ free, settings)
        if step is None:
            break
        point = free + step
    return None


def _shortest_step(rows: np.ndarray, gaps: np.ndarray, settings: dict[str, str]) -> np.ndarray | None:
    """Return the shortest vector with ``rows @ vector >= gaps``, or None if the solver finds none."""
    import cvxpy as cp

    norms = np.linalg.norm(rows, axis=1)
    scale = np.abs((gaps / norms).max())
    step = cp.Variable(rows.shape[1])
    problem = cp.Problem(
        cp.Minimize(cp.sum_squares(step)), [rows / norms[:, None] @ step >= gaps / norms / scale]
    )
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Solution may be inaccurate")
            problem.solve(**settings)
    except cp.SolverError:
        return None
    solved = problem.status in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE) and step.value is not None
    return scale * step.value if solved else None
