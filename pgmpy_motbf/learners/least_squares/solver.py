"""Least squares over the functions that are above a floor everywhere."""

import warnings
from collections.abc import Sequence
from functools import reduce

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.ndimage import minimum_filter

from ...engine import along

_SOLVERS = ("CLARABEL", "SCS")
_ROUNDS = 12
# A dip of this share of the uniform density is closed by mixing that density in, not by another round.
_SLACK = 2e-3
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
    point, binding = free, np.empty((0, len(free)))
    for remaining in range(_ROUNDS, -1, -1):
        change = (whitened @ point).reshape(uniform.shape)
        found = 1 + heights(change) / level
        if found.min() >= floor - _SLACK or not remaining:
            break
        dips = np.flatnonzero((found < floor) & (found == minimum_filter(found, 3, mode="nearest")))
        worst = np.unravel_index(dips[np.argsort(found.ravel()[dips])[: 4 * len(free)]], found.shape)
        rows = row_products([matrix[index] for matrix, index in zip(bounds, worst)]) @ whitened / level
        binding = np.concatenate([binding[1 + binding @ point < floor + 0.3], rows])
        point = _nearest(free, binding, floor - 1)
    return uniform + change * (1 - floor) / (1 - min(found.min(), floor))


def _nearest(target: np.ndarray, rows: np.ndarray, least: float) -> np.ndarray:
    """Return the point nearest `target` at which ``rows @ point >= least``."""
    import cvxpy as cp

    norms = np.linalg.norm(rows, axis=1)
    gaps = (least - rows @ target) / norms
    scale = gaps.max()
    step = cp.Variable(len(target))
    problem = cp.Problem(cp.Minimize(cp.sum_squares(step)), [rows / norms[:, None] @ step >= gaps / scale])
    for solver in _SOLVERS:
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Solution may be inaccurate")
                problem.solve(solver=solver)
        except cp.SolverError:
            continue
        if problem.status in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE) and step.value is not None:
            return target + scale * step.value
    raise RuntimeError(
        f"No solver of {_SOLVERS} could solve a least-squares program. Use a lower degree, or method='auto'."
    )
