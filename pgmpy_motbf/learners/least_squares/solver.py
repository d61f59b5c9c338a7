"""Least squares over the functions that are above a floor everywhere.

Each program becomes that of the shortest step from the unconstrained solution to one within the bounds.
"""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import reduce

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.ndimage import minimum_filter
from scipy.optimize import nnls

from ...engine import along

# Solvers to try in turn, each with a ridge. That settles, in favour of the flattest function, what too few
# points leave open; a program that defeats a solver is one that is nearly singular, and needs more of it.
_CLARABEL = {"solver": "CLARABEL", "direct_solve_method": "qdldl"}
_ATTEMPTS = ((_CLARABEL, 1e-10), (_CLARABEL, 1e-6), ({"solver": "SCS"}, 1e-5))
# Rounds of the active-set search, past which the next solver is tried.
_ROUNDS = 120
# So few are imposed all at once. At degree one they are corners, of which a round would find only one.
_FEW_BOUNDS = 1000
# A dip is closed by mixing in the uniform density, not by another round, if that costs a few rows' mass.
_SLACK_FLOORS = 30
_LEAST_SLACK, _MOST_SLACK = 1e-3, 1e-2


def row_products(designs: Sequence[np.ndarray]) -> np.ndarray:
    """Return the (point, function) design of a tensor product, from the design of each axis."""
    return reduce(lambda left, right: (left[:, :, None] * right[:, None]).reshape(len(left), -1), designs)


class _Unsolved(Exception):
    """A solver gave up."""


class Program:
    """The least squared error over the functions that are at least `floor` times the uniform density.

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

    def __init__(
        self,
        design: np.ndarray,
        targets: np.ndarray,
        weights: np.ndarray,
        uniform: np.ndarray,
        directions: np.ndarray,
        bounds: Sequence[np.ndarray],
        floor: float,
    ) -> None:
        self.uniform, self.directions, self.bounds, self.floor = uniform, directions, bounds, floor
        self.slack = min(max(_SLACK_FLOORS * floor, _LEAST_SLACK), _MOST_SLACK)
        self.level = self._heights(uniform).max()
        weighted = design.T * (weights / weights.sum())
        self.gram = directions.T @ (weighted @ design) @ directions
        self.slopes = directions.T @ (weighted @ (targets - design @ uniform.ravel()))
        self._searches: dict[float, tuple[np.ndarray, ...]] = {}

    def solve(self, final: bool) -> np.ndarray:
        """Return the coefficients, checked against every bound whatever a solver claims.

        If `final`, cvxpy solves the program on the bounds that bind. Otherwise the result is that of the
        search for those bounds, which is the same to cvxpy's tolerance and needs no compiling.
        """
        if not self.directions.size:
            return self.uniform
        for settings, ridge in _ATTEMPTS:
            with suppress(_Unsolved):
                if ridge not in self._searches:
                    self._searches[ridge] = self._search(ridge, settings)
                free, moves, binding, point = self._searches[ridge]
                if final and len(binding):
                    point = free + _step_by_cvxpy(binding, self.floor - 1 - binding @ free, settings)
                return self._above_floor(moves @ point)
        raise RuntimeError(
            "No solver could solve a least-squares program. Use a lower degree, or method='auto'."
        )

    def _heights(self, coefs: np.ndarray) -> np.ndarray:
        """Return every bound of a function, with one axis for each variable."""
        heights = coefs.reshape(self.uniform.shape)
        for at, matrix in enumerate(self.bounds):
            heights = along(heights, at, matrix)
        return heights

    def _above_floor(self, change: np.ndarray) -> np.ndarray:
        """Return the uniform density with as much of a relative `change` as keeps it above the floor."""
        least = 1 + self._heights(change).min()
        # The search stops just within the slack, and cvxpy's solution may lie a little further out.
        if not least >= self.floor - 2 * self.slack:
            raise _Unsolved
        share = (1 - self.floor) / (1 - min(least, self.floor))
        return self.uniform + self.level * share * change.reshape(self.uniform.shape)

    def _search(self, ridge: float, settings: dict[str, str]) -> tuple[np.ndarray, ...]:
        """Find the bounds that bind, in coordinates where the error is the squared distance from a point.

        Returns
        -------
        free : ndarray, (coordinate,)
            That point: the unconstrained solution.
        moves : ndarray, (coefficient, coordinate)
            Relative to the uniform density, the function at a point is ``1 + moves @ point``.
        binding : ndarray, (bound, coordinate)
        point : ndarray, (coordinate,)
            The solution.
        """
        damped = self.gram + ridge * (1 + self.gram.trace()) * np.eye(len(self.gram))
        columns = np.column_stack([self.slopes, self.directions.T / self.level])
        whitened = solve_triangular(cholesky(damped), columns, trans="T")
        free, moves = whitened[:, 0], whitened[:, 1:].T
        point, imposed = free, np.empty((0, len(free)))
        for _ in range(_ROUNDS):
            heights, room = 1 + self._heights(moves @ point), 1 + imposed @ point - self.floor
            if heights.min() >= self.floor - self.slack:
                return free, moves, imposed[room < self.slack / 100], point
            if heights.size <= _FEW_BOUNDS:
                imposed = reduce(np.kron, self.bounds) @ moves
            else:
                imposed = np.vstack([imposed[room < self.slack], self._dips(heights, 2 * len(free)) @ moves])
            gaps = self.floor - 1 - imposed @ free
            step = _step_by_nnls(imposed, gaps)
            if not (imposed @ step > gaps - self.slack).all():
                step = _step_by_cvxpy(imposed, gaps, settings)
            point = free + step
        raise _Unsolved

    def _dips(self, heights: np.ndarray, most: int) -> np.ndarray:
        """Return the (bound, coefficient) rows of the deepest local minima below the floor."""
        dips = np.flatnonzero(
            (heights < self.floor) & (heights == minimum_filter(heights, 3, mode="nearest"))
        )
        deepest = np.unravel_index(dips[np.argsort(heights.flat[dips])[:most]], heights.shape)
        return row_products([matrix[index] for matrix, index in zip(self.bounds, deepest)])


def _scaled(rows: np.ndarray, gaps: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Return ``rows @ step >= gaps`` with rows of length one and gaps of at most one, and the step's unit."""
    norms = np.linalg.norm(rows, axis=1)
    unit = abs((gaps / norms).max())
    return rows / norms[:, None], gaps / norms / unit, unit


def _step_by_nnls(rows: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """Return the shortest step with ``rows @ step >= gaps``, by Lawson and Hanson's dual; NaN is failure."""
    rows, gaps, unit = _scaled(rows, gaps)
    matrix, target = np.vstack([rows.T, gaps]), np.append(np.zeros(rows.shape[1]), 1)
    try:
        multipliers, _ = nnls(matrix, target, maxiter=30 * len(rows))
    except (RuntimeError, np.linalg.LinAlgError):
        return np.full(rows.shape[1], np.nan)
    return unit * (multipliers @ rows) / (1 - multipliers @ gaps)


def _step_by_cvxpy(rows: np.ndarray, gaps: np.ndarray, settings: dict[str, str]) -> np.ndarray:
    """Return the shortest step with ``rows @ step >= gaps``."""
    import cvxpy as cp

    rows, gaps, unit = _scaled(rows, gaps)
    step = cp.Variable(rows.shape[1])
    problem = cp.Problem(cp.Minimize(cp.sum_squares(step)), [rows @ step >= gaps])
    with suppress(cp.SolverError), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Solution may be inaccurate")
        problem.solve(**settings)
    if problem.status not in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE):
        raise _Unsolved
    return unit * np.asarray(step.value)
