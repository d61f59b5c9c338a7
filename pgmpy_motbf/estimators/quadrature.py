"""Quadrature nodes for each row's continuous latents. Arrays have the axes (node, joint discrete state, row)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import ndtri
from scipy.stats import qmc

from ..cpds import LOG_ROOT_TWO_PI

# Gauss-Hermite nodes along each of one to three latents. Three are exact for a linear-Gaussian model.
_ORDERS, _GAUSSIAN_ORDER = {0: 1, 1: 9, 2: 6, 3: 4}, 3
# A node that holds more of a row's posterior is over 1.4 deviations from the next, and the error passes 1e-4.
_PEAK = 0.55
# The share of rows that must have no such node, and the most that a row may have at an end of the grid.
_RESOLVED, _AT_END = 0.8, 0.01
# A grid's reach in deviations of the latent, its first spacing, and the size past which each row gets adaptive nodes.
_REACH, _SPACING, _MAX_GRID = 5.5, 0.4, 250
# The deviations by which a grid grows at an end, and the factor by which it is refined.
_EXTENSION, _REFINEMENT = 2.0, 1.5
# Rows also get adaptive nodes past this many for all of them together.
_MAX_GRID_NODES = 4_000_000
# Nodes stay where they are until the mean row's posterior has moved by this many of its deviations.
_MOVED = 0.03
# Where a log density is not concave, nodes may spread twofold in one move, and go this many deviations.
_LEAST_CURVATURE, _LONGEST_MOVE = 0.25, 6.0
# The fewest points among which a draw is picked, and the deviations by which they are moved.
_DRAW_POINTS, _JITTER = 64, 0.3


class NormalRule(NamedTuple):
    """A rule for the standard normal: (node, latent) `points`, and `weights` that sum to one."""

    points: np.ndarray
    weights: np.ndarray


@cache
def sobol(dimensions: int, count: int) -> NormalRule:
    """Return quasi-random points in opposite pairs, with exactly the normal's covariance."""
    half = ndtri(qmc.Sobol(dimensions, rng=0).random(count // 2))
    half = half @ np.linalg.inv(np.linalg.cholesky(half.T @ half / len(half))).T
    return NormalRule(np.vstack([half, -half]), np.full(count, 1 / count))


@cache
def normal_rule(dimensions: int, gaussian: bool) -> NormalRule:
    """Return a rule for so many latents, with enough points to fit a quadratic.

    Examples
    --------
    >>> points, weights = normal_rule(2, gaussian=True)
    >>> len(points), (weights @ points**4).round(9)
    (9, array([3., 3.]))
    """
    if dimensions not in _ORDERS:
        return sobol(dimensions, 2 << (dimensions * (dimensions + 1) + 1).bit_length())
    points, weights = hermegauss(_GAUSSIAN_ORDER if gaussian else _ORDERS[dimensions])
    places = np.array(list(product(range(len(points)), repeat=dimensions)), dtype=int)
    return NormalRule(points[places], (weights / weights.sum())[places].prod(axis=1))


@dataclass(frozen=True)
class AdaptiveRule:
    """Adaptive quadrature: a standard `rule`, moved to the Gaussian approximation of each row.

    Attributes
    ----------
    means : ndarray, (state, row, latent)
    roots : ndarray, (state, row, latent, latent)
        Square roots of the covariances.
    """

    rule: NormalRule
    means: np.ndarray
    roots: np.ndarray

    @classmethod
    def around(
        cls, rule: NormalRule, points: Sequence[np.ndarray], masses: np.ndarray, blur: float
    ) -> "AdaptiveRule":
        """Return nodes at the moments of posterior `masses` of other `points`, widened by a deviation of `blur`."""
        masses, values = masses / masses.sum(axis=0), np.array(np.broadcast_arrays(masses, *points))[1:]
        means = np.einsum("qsr,dqsr->dsr", masses, values)
        values -= means[:, None]
        covariances = np.einsum("dqsr,eqsr->srde", values * masses, values) + blur**2 * np.eye(len(points))
        return cls(rule, np.moveaxis(means, 0, -1), np.linalg.cholesky(covariances))

    @property
    def size(self) -> int:
        """The number of nodes for each row and state."""
        return len(self.rule.weights)

    @cached_property
    def points(self) -> list[np.ndarray]:
        """The values of each latent."""
        moved = np.tensordot(self.roots, self.rule.points, (3, 1)) + self.means[..., None]
        return list(np.ascontiguousarray(moved.transpose(2, 3, 0, 1)))

    @cached_property
    def log_weights(self) -> np.ndarray:
        """The log of the volume that each node stands for."""
        points, weights = self.rule
        volumes = np.log(weights) + (0.5 * points**2 + LOG_ROOT_TWO_PI).sum(axis=1)
        return volumes[:, None, None] + np.linalg.slogdet(self.roots)[1]

    def adapted(self, logs: np.ndarray, masses: np.ndarray) -> "AdaptiveRule":
        """Return nodes at the Gaussian whose log best fits the joint `logs`, or these if they are near enough."""
        (points, weights), size = self.rule, self.means.shape[-1]
        squares = -0.5 * (points[:, :, None] * points[:, None]).reshape(len(points), -1)
        root = np.sqrt(weights)
        fit = np.linalg.pinv(np.column_stack([np.ones(len(points)), points, squares]) * root[:, None], 1e-9)
        coefs = np.tensordot(logs, fit * root, (0, 1))
        curvatures, axes = np.linalg.eigh(coefs[..., 1 + size :].reshape(*logs.shape[1:], size, size))
        sds = np.maximum(curvatures, _LEAST_CURVATURE) ** -0.5
        scale = (axes * sds[..., None, :]) @ axes.swapaxes(-1, -2)
        shift = (scale @ (scale @ coefs[..., 1 : 1 + size, None])).clip(-_LONGEST_MOVE, _LONGEST_MOVE)
        moves = np.maximum(np.abs(shift[..., 0]), np.abs(np.log(sds))).max(axis=-1, initial=0.0)
        if (moves * masses.sum(axis=0)).sum(axis=0).mean() < _MOVED:
            return self
        return AdaptiveRule(self.rule, self.means + (self.roots @ shift)[..., 0], self.roots @ scale)

    def jittered(self, rows: int, rng: np.random.Generator) -> "AdaptiveRule":
        """Return nodes among which a pick by posterior weight is a draw: each row's are moved at random.

        They are spread wider than the posterior, so that the move leaves no part of it out.
        """
        size = self.means.shape[-1]
        shift = self.roots @ rng.standard_normal((rows, size, 1))
        rule = sobol(size, max(_DRAW_POINTS, self.size)) if size else self.rule
        return AdaptiveRule(rule, self.means + _JITTER * shift[..., 0], (1 + _JITTER) * self.roots)


@dataclass(frozen=True)
class Grid:
    """Even nodes for one latent, which all rows share. They serve a posterior with any number of peaks."""

    lower: float = -_REACH
    upper: float = _REACH
    spacing: float = _SPACING
    offsets: np.ndarray | float = 0.0

    @cached_property
    def points(self) -> list[np.ndarray]:
        """The values of the latent."""
        return [np.arange(self.lower, self.upper + self.spacing, self.spacing)[:, None, None] + self.offsets]

    @property
    def size(self) -> int:
        """The number of nodes."""
        return len(self.points[0])

    @property
    def log_weights(self) -> float:
        """The log of the length that each node stands for."""
        return float(np.log(self.spacing))

    def adapted(self, logs: np.ndarray, masses: np.ndarray) -> "Grid | AdaptiveRule":
        """Return a grid that is fine and wide enough for the posteriors: this one if it is."""
        marginal = masses.sum(axis=1)
        coarse = np.quantile(marginal.max(axis=0), _RESOLVED) > _PEAK
        below, above = marginal[[0, -1]].max(axis=1) > _AT_END
        if not (coarse or below or above):
            return self
        if self.size > _MAX_GRID or masses.size > _MAX_GRID_NODES:
            return AdaptiveRule.around(normal_rule(1, False), self.points, masses, self.spacing / 2)
        spacing = self.spacing / _REFINEMENT if coarse else self.spacing
        return Grid(self.lower - _EXTENSION * below, self.upper + _EXTENSION * above, spacing)

    def jittered(self, rows: int, rng: np.random.Generator) -> "Grid":
        """As for `AdaptiveRule`."""
        return replace(self, offsets=self.spacing * (rng.random(rows) - 0.5))
