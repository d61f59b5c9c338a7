"""Fitting components to weighted draws: a step of the cross-entropy method."""

from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from .proposal import Component

# Past this many dimensions a covariance costs more than it gains, and only the mean moves.
_MAX_COVARIANCE = 300
# Several modes are looked for in this many dimensions at most, with this many draws for each parameter of a mean.
_MAX_CLUSTERED, _DRAWS_A_PARAMETER, _MAX_CLUSTERS = 12, 10, 6
_CLUSTERED_DRAWS, _CLUSTER_STEPS, _MAX_SHIFTS = 600, 6, 40
# The draws that a state's last frequency is worth, so that one that was not seen is not dropped at once.
_MEMORY = 10.0


Mixture = list[tuple[float, Component]]
"""Components and their shares."""


def scaled(share: float, mixture: Mixture) -> Mixture:
    """Return a mixture as this share of a larger one."""
    return [(share * own, component) for own, component in mixture]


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
    """Return how many independent draws weights that sum to one are worth."""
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
    rank = min(count, hits, max(hits // 2, 16))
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
    rows = np.flatnonzero(weights > 1e-4 * weights.max())
    noise, own = last.whitened(batch.scores[:, rows]), weights[rows] / weights[rows].sum()
    mean, chance = noise @ own[:, None], dimensions / effective_size(own)
    root = last.root
    if dimensions <= _MAX_COVARIANCE:
        centred = noise - mean
        variances, directions = np.linalg.eigh((centred * own) @ centred.T)
        # Chance alone spreads the logs of the variances this far (Marchenko and Pastur).
        logs = np.log(np.maximum(variances, max(min(chance, 1.0) ** 2 / 4, 1e-12)))
        reach = 2 * np.sqrt(chance)
        # What all of many directions share is known far better than any one of them.
        common = np.log(variances.mean()) if dimensions > _MAX_CLUSTERED and chance < 1 else 0.0
        logs = common + (logs - common) * np.maximum(
            1 - (reach / np.maximum(np.abs(logs - common), 1e-9)) ** 2, 0.0
        )
        root = np.dot(root, directions * np.exp(logs / 2))
    # James and Stein's shrinkage, for the many dimensions in which nothing moves.
    shrinkage = max(
        1 - max(dimensions - 2, 0) / dimensions * chance / max(float(np.square(mean).sum()), 1e-300), 0.0
    )
    return Component(last.mean + np.dot(last.root, shrinkage * mean), root, tilts=tilts)


def broadened(component: Component, limit: Component) -> Component:
    """Return a component that is wider wherever it is narrower than `limit`: a tail past a threshold needs that."""
    if not np.ndim(component.root):
        return component
    directions, widths, _ = np.linalg.svd(replace(limit, mean=0.0).whitened(component.root))
    return replace(
        component, root=np.dot(limit.root, directions * np.maximum(widths, np.minimum(2.5 * widths, 1.0)))
    )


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
        (2 * farthest + (reach > 0))[np.abs(reach) > np.maximum(second + 1, 3)], return_counts=True
    )
    if len(groups) < 3 or len(groups) > _MAX_SHIFTS or counts.sum() < 0.7 * len(points):
        return []
    mixture = []
    for group, count in zip(groups, counts):
        own = points[2 * farthest + (reach > 0) == group]
        mean = own.mean(axis=0)
        mean *= np.abs(mean) > 3 / np.sqrt(max(len(np.unique(own[:, 0])), 2))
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
    shares = _nearest(points, count, rng)
    for _ in range(_CLUSTER_STEPS):
        shares = shares[shares.mean(axis=1) * size > dimensions + 3]
        if not len(shares):
            return [(1.0, whole)]
        masses = shares.sum(axis=1)
        means = shares @ points / masses[:, None]
        centred = points - means[:, None]
        covariances = (centred * shares[..., None]).swapaxes(1, 2) @ centred / masses[:, None, None]
        doubt = (dimensions / (masses / len(points) * size))[:, None, None]
        # Narrow directions are kept narrow: a ridge must not be rounded off.
        floor = np.linalg.eigvalsh(covariances)[:, :1, None] * doubt + 1e-12
        roots = np.linalg.cholesky(covariances * (1 + doubt) + floor * np.eye(dimensions))
        noise = centred @ np.linalg.inv(roots).swapaxes(1, 2)
        logs = np.log(masses) - np.log(np.diagonal(roots, axis1=1, axis2=2)).sum(axis=1)
        shares = softmax(logs[:, None] - 0.5 * np.square(noise).sum(axis=2), axis=0)
    # Light modes get more than their share, so that they are not lost before they are resolved.
    masses = masses / masses.sum() + 0.3 / len(masses)
    return [
        (
            mass / masses.sum(),
            replace(
                whole,
                mean=whole.mean + np.dot(whole.root, mean[:, None]),
                root=np.dot(whole.root, 1.15 * root),
            ),
        )
        for mass, mean, root in zip(masses, means, roots)
    ]
