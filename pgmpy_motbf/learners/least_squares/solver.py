"""Least squares over the functions that are above a floor everywhere."""

import warnings
from collections.abc import Sequence
from functools import reduce

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.ndimage import minimum_filter

from ...engine import along

_SOLVERS: dict[str, dict[str, str]] = {"CLARABEL": {"direct_solve_method": "qdldl"}, "SCS": {}}
_REMEDY = "Use a lower degree, or method='auto'."
_ROUNDS = 120
_IDLE_ROUNDS = 3
# A dip is closed by mixing in the uniform density, not by another round, if that costs a few rows' mass.
_SLACK_FLOORS = 30
_SLACK_RANGE = (1e-3, 1e-2)
# Settles, in favour of the flattest function, what too few points leave open.
_RIDGE = 1e-10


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

    Few of the bounds bind, so each round adds only those that the last solution broke most. The result
    is checked against all of them, whatever the solver claims.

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
    triangle = cholesky(gram + _RIDGE * (1 + gram.trace()) * np.eye(len(gram)))
    # In these coordinates the error is the squared distance from the unconstrained solution.
    whitened = solve_triangular(triangle, directions.T, trans="T").T
    free = whitened.T @ (weighted @ (targets - design @ uniform.ravel()))

    def heights(coefs: np.ndarray) -> np.ndarray:
        return reduce(lambda array, at: along(array, at, bounds[at]), range(len(bounds)), coefs)

    level = heights(uniform).max()
    slack = np.clip(_SLACK_FLOORS * floor, *_SLACK_RANGE)
    point, binding, idle = free, np.empty((0, len(free))), np.empty(0)
    for turn in range(_ROUNDS):
        change = (whitened @ point).reshape(uniform.shape)
        found = 1 + heights(change) / level
        if found.min() >= floor - slack:
            return uniform + change * (1 - floor) / (1 - min(found.min(), floor))
        dips = np.flatnonzero((found < floor) & (found == minimum_filter(found, 3, mode="nearest")))
        worst = np.unravel_index(dips[np.argsort(found.ravel()[dips])[: 2 * len(free)]], found.shape)
        rows = row_products([matrix[index] for matrix, index in zip(bounds, worst)]) @ whitened / level
        # Dropping the bounds that have not held for a while keeps the programs small, but could cycle.
        idle = np.where(1 + binding @ point < floor + slack, 0, idle + 1)
        kept = (idle < _IDLE_ROUNDS) | (turn > _ROUNDS // 4)
        binding, idle = np.concatenate([binding[kept], rows]), np.append(idle[kept], np.zeros(len(rows)))
        point = _nearest(free, binding, floor - 1)
    raise RuntimeError(f"A least-squares program did not settle in {_ROUNDS} rounds. {_REMEDY}")


def _nearest(target: np.ndarray, rows: np.ndarray, least: float) -> np.ndarray:
    """Return the point nearest `target` at which ``rows @ point >= least``."""
    import cvxpy as cp

    norms = np.linalg.norm(rows, axis=1)
    gaps = (least - rows @ target) / norms
    scale = gaps.max()
    step = cp.Variable(len(target))
    problem = cp.Problem(cp.Minimize(cp.sum_squares(step)), [rows / norms[:, None] @ step >= gaps / scale])
    for solver, settings in _SOLVERS.items():
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Solution may be inaccurate")
                problem.solve(solver=solver, **settings)
        except cp.SolverError:
            continue
        if problem.status in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE) and step.value is not None:
            return target + scale * step.value
    raise RuntimeError(f"No solver of {list(_SOLVERS)} could solve a least-squares program. {_REMEDY}")
