"""Fitting Gaussian components: to weighted draws, as a step of the cross-entropy method, or to a mode."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from .proposal import Component, Mixture

# Past this many dimensions a covariance costs more than it gains, and only the mean moves.
_MAX_COVARIANCE = 300
# Several modes are looked for in this many dimensions at most, with this many draws for each parameter of a mean.
_MAX_CLUSTERED, _DRAWS_A_PARAMETER, _MAX_CLUSTERS = 12, 10, 6
# The draws that are clustered, and the steps of EM on them.
_CLUSTERED_DRAWS, _CLUSTER_STEPS = 600, 6
# Clusters are widened by this factor, and this much weight is spread evenly so that no light one is lost.
_CLUSTER_WIDENING, _EVEN_WEIGHT = 1.15, 0.3
# A noise is far out past this score. If one alone is in this fraction of the draws, at most so many get components.
_FAR_OUT, _ALONE, _MAX_SHIFTS = 3.0, 0.7, 40
# A draw with less than this fraction of the greatest weight is left out of a fit.
_NEGLIGIBLE = 1e-4
# The factor by which `broadened` widens.
_BROADENING = 2.5
# The draws that a state's last frequency is worth, so that one that was not seen is not dropped at once.
_MEMORY = 10.0
# Newton's method: its most steps, the gain in log density at which it stops, and the multiples of a step that it tries.
_NEWTON_STEPS, _LEAST_GAIN, _LENGTHS = 40, 0.02, 2.0 ** np.arange(2, -14, -1)
# The step of a finite difference, in standard deviations of the last approximation.
_DIFFERENCE = 1e-3
# The standard deviation of the first approximation, and the most of any, in those of the prior.
_FIRST_WIDTH, _MAX_WIDTH = 0.1, 1.5
# Where the function is flat or bends up, this curvature lets the step grow at most tenfold a round.
_LEAST_CURVATURE = 0.01
# Capping makes at most half of the possible draws equal, unless that is fewer than this.
_LEAST_CAPPED = 16


class Batch(NamedTuple):
    """Draws, and the logs of their importance weights.

    Attributes
    ----------
    scores : ndarray, (dimension, draw)
    choices : dict
        As in `Choices.made`.
    values : dict
        Those of the wanted nodes.
    logs : ndarray, (draw,)
    """

    scores: np.ndarray
    choices: dict[Hashable, tuple[np.ndarray, np.ndarray]]
    values: dict[Hashable, np.ndarray]
    logs: np.ndarray


def effective_size(weights: np.ndarray) -> float:
    """Return the effective sample size of weights that sum to one."""
    return float(1 / (weights @ weights))


def clipped(logs: np.ndarray, count: int) -> np.ndarray:
    """Return weights that sum to one and are worth about `count` draws or more, by capping the largest.

    Examples
    --------
    >>> clipped(np.log([1.0, 2.0, 1000.0]), 2)
    array([0.2, 0.4, 0.4])
    """
    weights = softmax(logs)
    if effective_size(weights) >= count:
        return weights
    hits = int(np.isfinite(logs).sum())
    rank = min(count, hits, max(hits // 2, _LEAST_CAPPED))
    return softmax(np.minimum(logs, np.partition(logs, -rank)[-rank]))


def _tilts(batch: Batch, weights: np.ndarray) -> dict[Hashable, np.ndarray]:
    """Return the factors that would give each state its weighted frequency."""
    tilts, size = {}, effective_size(weights)
    for name, (table, codes) in batch.choices.items():
        seen = np.bincount(codes, weights, len(table))
        drawn = np.bincount(codes, minlength=len(table)) / len(codes)
        expected = table[:, 0] if table.shape[1] == 1 else table @ weights
        tilt = (size * seen + _MEMORY * drawn + expected) / np.maximum(expected, 1e-30)
        tilts[name] = tilt / tilt[expected.argmax()]
    return tilts


def fitted(batch: Batch, weights: np.ndarray, last: Component) -> Component:
    """Return one Gaussian for the weighted draws, which keeps from the `last` what they do not clearly change."""
    tilts, dimensions = _tilts(batch, weights), len(batch.scores)
    if not dimensions:
        return Component(tilts=tilts)
    rows = np.flatnonzero(weights > _NEGLIGIBLE * weights.max())
    noise, kept = last.whitened(batch.scores[:, rows]), weights[rows] / weights[rows].sum()
    mean, noise_level = noise @ kept[:, None], dimensions / effective_size(kept)
    root = last.root
    if dimensions <= _MAX_COVARIANCE:
        centred = noise - mean
        variances, directions = np.linalg.eigh((centred * kept) @ centred.T)
        # Chance alone spreads the logs of the variances this far (Marchenko and Pastur).
        logs = np.log(np.maximum(variances, max(min(noise_level, 1.0) ** 2 / 4, 1e-12)))
        reach = 2 * np.sqrt(noise_level)
        # What all of many directions share is known far better than any one of them.
        common = np.log(variances.mean()) if dimensions > _MAX_CLUSTERED and noise_level < 1 else 0.0
        logs = common + (logs - common) * np.maximum(
            1 - (reach / np.maximum(np.abs(logs - common), 1e-9)) ** 2, 0.0
        )
        root = np.dot(root, directions * np.exp(logs / 2))
    # James and Stein's shrinkage, for the many dimensions in which nothing moves.
    shrinkage = max(
        1 - max(dimensions - 2, 0) / dimensions * noise_level / max(float(np.square(mean).sum()), 1e-300), 0.0
    )
    return Component(last.mean + np.dot(last.root, shrinkage * mean), root, tilts=tilts)


def broadened(component: Component, limit: Component) -> Component:
    """Return a component that is wider wherever it is narrower than `limit`: a tail past a threshold needs that."""
    if not np.ndim(component.root):
        return component
    directions, widths, _ = np.linalg.svd(replace(limit, mean=0.0).whitened(component.root))
    widths = np.maximum(widths, np.minimum(_BROADENING * widths, 1.0))
    return replace(component, root=np.dot(limit.root, directions * widths))


def _resampled(batch: Batch, weights: np.ndarray, frame: Component) -> np.ndarray:
    """Return (draw, dimension) equally weighted draws, as noise of a component."""
    rows = weights.cumsum().searchsorted((np.arange(_CLUSTERED_DRAWS) + 0.5) / _CLUSTERED_DRAWS)
    return frame.whitened(batch.scores[:, rows]).T


def _nearest(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return (cluster, draw) ones where a draw is nearest to each of some centres, picked as in k-means++."""
    distances = np.square(points - points[rng.integers(len(points))]).sum(axis=1)[None]
    for _ in range(count - 1):
        least = distances.min(axis=0).cumsum()
        centre = points[least.searchsorted(rng.random() * least[-1])]
        distances = np.vstack([distances, np.square(points - centre).sum(axis=1)])
    return (distances == distances.min(axis=0)) * 1.0


def shifted(batch: Batch, weights: np.ndarray, whole: Component, limit: Component) -> Mixture:
    """Return a copy of `limit` for each noise that is alone far out in many draws, as when any one part may fail."""
    if len(batch.scores) < 3:
        return []
    points = _resampled(batch, weights, limit)
    farthest = np.abs(points).argmax(axis=1)
    reach = points[np.arange(len(points)), farthest]
    second = np.partition(np.abs(points), -2, axis=1)[:, -2]
    groups, counts = np.unique(
        (2 * farthest + (reach > 0))[np.abs(reach) > np.maximum(second + 1, _FAR_OUT)], return_counts=True
    )
    if len(groups) < 3 or len(groups) > _MAX_SHIFTS or counts.sum() < _ALONE * len(points):
        return []
    mixture = []
    for group, count in zip(groups, counts):
        members = points[2 * farthest + (reach > 0) == group]
        mean = members.mean(axis=0)
        # Only what is three standard errors from zero is kept.
        mean *= np.abs(mean) > 3 / np.sqrt(max(len(np.unique(members[:, 0])), 2))
        moved = replace(limit, mean=limit.mean + np.dot(limit.root, mean[:, None]), tilts=whole.tilts)
        mixture.append((0.5 * count / counts.sum() + 0.5 / len(groups), moved))
    return mixture


def clustered(batch: Batch, weights: np.ndarray, whole: Component, rng: np.random.Generator) -> Mixture:
    """Return a mixture for the weighted draws, by a few steps of EM: a posterior may bend, or have several modes."""
    dimensions, size = len(batch.scores), min(effective_size(weights), _CLUSTERED_DRAWS)
    count = int(min(size // (_DRAWS_A_PARAMETER * (dimensions + 1)), _MAX_CLUSTERS))
    if count < 2 or not 0 < dimensions <= _MAX_CLUSTERED:
        return [(1.0, whole)]
    points = _resampled(batch, weights, whole)
    responsibilities = _nearest(points, count, rng)
    for _ in range(_CLUSTER_STEPS):
        responsibilities = responsibilities[responsibilities.mean(axis=1) * size > dimensions + 3]
        if not len(responsibilities):
            return [(1.0, whole)]
        masses = responsibilities.sum(axis=1)
        means = responsibilities @ points / masses[:, None]
        centred = points - means[:, None]
        covariances = (centred * responsibilities[..., None]).swapaxes(1, 2) @ centred / masses[:, None, None]
        inflation = (dimensions / (masses / len(points) * size))[:, None, None]
        # Narrow directions are kept narrow: a ridge must not be rounded off.
        floor = np.linalg.eigvalsh(covariances)[:, :1, None] * inflation + 1e-12
        roots = np.linalg.cholesky(covariances * (1 + inflation) + floor * np.eye(dimensions))
        noise = centred @ np.linalg.inv(roots).swapaxes(1, 2)
        logs = np.log(masses) - np.log(np.diagonal(roots, axis1=1, axis2=2)).sum(axis=1)
        responsibilities = softmax(logs[:, None] - 0.5 * np.square(noise).sum(axis=2), axis=0)
    masses = masses / masses.sum() + _EVEN_WEIGHT / len(masses)
    means, roots = whole.mean + whole.root @ means[:, :, None], whole.root @ (_CLUSTER_WIDENING * roots)
    return [
        (mass / masses.sum(), replace(whole, mean=mean, root=root))
        for mass, mean, root in zip(masses, means, roots)
    ]


def laplace(log_likelihoods: Callable[[np.ndarray], np.ndarray], starts: np.ndarray) -> Component | None:
    """Return the Gaussian at a mode of a likelihood times a standard normal, searching from the best of `starts`.

    Points have axes (dimension, point). The result is None if the function is not smooth enough to have one.

    Examples
    --------
    >>> found = laplace(lambda z: -0.5 * ((z[0] - 0.3) / 1e-3) ** 2, np.zeros((1, 1)))
    >>> round(float(found.mean[0, 0]), 5), round(abs(float(found.root[0, 0])), 6)
    (0.3, 0.001)
    """

    def heights(points: np.ndarray) -> np.ndarray:
        return log_likelihoods(points) - 0.5 * np.square(points).sum(axis=0)

    size = len(starts)
    first, second = np.triu_indices(size, 1)
    unit = np.eye(size)
    moves = _DIFFERENCE * np.hstack([np.zeros((size, 1)), unit, -unit, unit[:, first] + unit[:, second]])
    point, root = starts[:, [heights(starts).argmax()]], unit * _FIRST_WIDTH
    for _ in range(_NEWTON_STEPS):
        logs = heights(point + root @ moves)
        if not np.isfinite(logs).all():
            return None
        up, down, both = np.split(logs[1:] - logs[0], [size, 2 * size])
        hessian = np.diag(up + down)
        hessian[first, second] = hessian[second, first] = both - up[first] - up[second]
        curvatures, directions = np.linalg.eigh(-hessian / _DIFFERENCE**2)
        turned = directions / np.sqrt(np.maximum(np.abs(curvatures), _LEAST_CURVATURE))
        slope = turned.T @ (up - down) / (2 * _DIFFERENCE)
        trials = point + (root @ turned @ slope)[:, None] * _LENGTHS
        axes, widths, _ = np.linalg.svd(root @ turned)
        root, tried = axes * np.minimum(widths, _MAX_WIDTH), heights(trials)
        if tried.max() > logs[0]:
            point = trials[:, [tried.argmax()]]
        # The last approximation was about right if, on its scale, every curvature is near one.
        if not tried.max() > logs[0] + _LEAST_GAIN and np.abs(np.log(np.abs(curvatures))).max() < 3:
            break
    return Component(point, root)
