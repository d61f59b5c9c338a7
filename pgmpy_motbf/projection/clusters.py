"""Gaussian mixtures of a number and some inputs, read as experts for the number given the inputs."""

from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from ..cpds import LOG_ROOT_TWO_PI
from ..cpds.additive import MAX_FACTORS, Additive, Reading
from ..cpds.mixture import Experts, softmax

# Each covariance is shrunk toward the pooled one, by a prior of so many rows for each dimension.
_POOLING = 1.0
# Variance that is added to each standardised input, so that a cluster can hold a single state or value.
_INPUT_JITTER, _LEAST_VARIANCE = 1e-4, 1e-10
# Standard deviations past the data for which an expert follows an input.
_REACH = 2.0
# The least of a cluster's weight and volume that leaving out a row keeps, and the weight of a cluster with no rows.
_LEAST_LEFT, _EMPTY_SIZE = 1e-3, 0.01
# Every row starts with this much in the cluster of the tails, and out of it, so that EM can move it.
_SOFTNESS = 0.02


class Clusters(NamedTuple):
    """A mixture of Gaussians over points whose last coordinate is the number.

    Attributes
    ----------
    sizes : ndarray, (cluster,)
        The weight of each one's rows.
    whiteners : ndarray, (cluster, coordinate, 1 + coordinate)
        From a one and a point to the standardised residual of each coordinate given the earlier ones.
    memberships : ndarray, (cluster, row)
        The weights that they were fitted to.
    """

    sizes: np.ndarray
    whiteners: np.ndarray
    memberships: np.ndarray

    @property
    def log_slopes(self) -> np.ndarray:
        """Minus the log of each (cluster, coordinate) conditional standard deviation."""
        return np.log(self.whiteners.diagonal(1, 1, 2))

    def held_out(self, points: np.ndarray) -> np.ndarray:
        """Return the log density of each row's number given its inputs, had the row been left out of the clusters."""
        dimensions, sizes = len(points), self.sizes[:, None]
        squares = (self.whiteners[:, :, 1:] @ points + self.whiteners[:, :, :1]) ** 2
        removed = np.minimum(self.memberships, (1 - _LEAST_LEFT) * sizes)
        pooled = sizes + _pooling(dimensions)
        # Sherman and Morrison's formula takes a row out of a mean and a covariance.
        stretch, shrink = sizes / (sizes - removed), 1 - removed / pooled

        def joint(count: int) -> np.ndarray:
            distances = squares[:, :count].sum(axis=1)
            left = np.maximum(1 - removed * stretch / pooled * distances, _LEAST_LEFT)
            logs = count * np.log(shrink) - np.log(left) - stretch**2 * distances * shrink / left
            log_scales = self.log_slopes[:, :count].sum(axis=1)[:, None]
            return softmax(logs / 2 + log_scales + np.log(sizes - removed))[1]

        return joint(dimensions) - joint(dimensions - 1) - LOG_ROOT_TWO_PI

    def conditional(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each cluster's logit as a quadratic form in a one and the inputs, its line, and its noise."""
        inputs, last = self.whiteners[:, :-1, :-1], self.whiteners[:, -1]
        forms = -0.5 * inputs.transpose(0, 2, 1) @ inputs
        forms[:, 0, 0] += np.log(self.sizes) + self.log_slopes[:, :-1].sum(axis=1)
        return forms, -last[:, :-1] / last[:, -1:], 1 / last[:, -1]


def _pooling(dimensions: int) -> float:
    return _POOLING * (dimensions + 2)


def seeded(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return (cluster, row) responsibilities about `count` random ones of the (coordinate, row) points."""
    centres = points[:, rng.choice(points.shape[1], count, replace=False)]
    return softmax(2 * centres.T @ points - (centres**2).sum(axis=0)[:, None])[0]


def sliced(values: np.ndarray, count: int) -> np.ndarray:
    """Return (cluster, row) responsibilities for one number: a cluster for both tails, and equal slices of the rest."""
    tails = _SOFTNESS + (1 - 2 * _SOFTNESS) * (np.abs(values - np.median(values)) > 2 * values.std())
    slices = values.argsort().argsort() * (count - 1) // len(values) == np.arange(count - 1)[:, None]
    return np.vstack([tails, slices * (1 - tails)])


def fit_clusters(
    points: np.ndarray, weights: np.ndarray, responsibilities: np.ndarray, steps: int
) -> Clusters:
    """Take some steps of EM on standardised (coordinate, row) `points`, from (cluster, row) `responsibilities`."""
    dimensions, extended = len(points), np.vstack([np.ones(len(weights)), points])
    products = (extended[:, None] * extended).reshape(-1, len(weights))
    floor, pooling = np.diag([_INPUT_JITTER] * (dimensions - 1) + [_LEAST_VARIANCE]), _pooling(dimensions)
    for step in range(steps + 1):
        memberships = responsibilities * weights
        sums = (memberships @ products.T).reshape(-1, dimensions + 1, dimensions + 1)
        sizes = sums[:, :1, :1] + _EMPTY_SIZE
        means = sums[:, 1:, :1] / sizes
        scatter = sums[:, 1:, 1:] - sizes * means * means.transpose(0, 2, 1)
        covariances = (scatter + pooling * scatter.sum(axis=0) / sizes.sum()) / (sizes + pooling) + floor
        roots = np.linalg.inv(np.linalg.cholesky(covariances))
        fit = Clusters(sizes.ravel(), np.concatenate([-roots @ means, roots], axis=2), memberships)
        if step < steps:
            forms = (fit.whiteners.transpose(0, 2, 1) @ fit.whiteners).reshape(len(sums), -1)
            forms[:, 0] -= 2 * (fit.log_slopes.sum(axis=1) + np.log(fit.sizes))
            responsibilities = softmax(-0.5 * forms @ products)[0]
    return fit


class Coordinates(NamedTuple):
    """Some `readings` of the inputs: their standardised (reading, row) `points`, means and standard deviations."""

    readings: tuple[Reading, ...]
    points: np.ndarray
    means: np.ndarray
    sds: np.ndarray

    @classmethod
    def of(cls, readings: Sequence[Reading], inputs: Sequence[np.ndarray], count: int) -> "Coordinates":
        """Read `count` rows, and leave out what is constant."""
        values = np.array([reading.of(inputs[reading.place]) for reading in readings], float).reshape(
            len(readings), count
        )
        kept = np.flatnonzero(np.ptp(values, axis=1) > 0)
        means, sds = values[kept].mean(axis=1), values[kept].std(axis=1)
        return cls(
            tuple(readings[at] for at in kept.tolist()), ((values[kept].T - means) / sds).T, means, sds
        )

    def experts(
        self, clusters: Clusters, centre: float, unit: float, share: float, relative: bool
    ) -> Experts:
        """Return clusters of these points and a number, which was standardised by a `centre` and a `unit`."""
        forms, lines, sds = clusters.conditional()
        count, units = len(self.readings), np.append(1.0, self.sds)
        pairs = list(combinations_with_replacement(range(count + 1), 2))
        first, second = np.transpose(pairs)
        gates = forms[:, first, second] * np.where(first == second, 1, 2)
        means = np.pad(lines * unit, [(0, 0), (0, len(pairs) - count - 1)])
        means[:, 0] += centre
        ends = np.array([self.points.min(axis=1) - _REACH, self.points.max(axis=1) + _REACH])
        factors = [([a - 1 for a in pair if a] + [-1] * MAX_FACTORS)[:MAX_FACTORS] for pair in pairs[1:]]
        functions = Additive(
            self.readings,
            np.column_stack([np.arange(count), *(ends * self.sds + self.means), self.means]),
            np.array(factors, np.intp).reshape(-1, MAX_FACTORS),
            np.vstack([gates, means]) / (units[first] * units[second]),
        )
        return Experts(share, functions, sds * unit, relative)
