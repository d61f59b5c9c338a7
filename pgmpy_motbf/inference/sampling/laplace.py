"""Laplace's approximation to a smooth posterior, which finds in a few steps what vague priors hide from draws."""

from collections.abc import Callable

import numpy as np

from .proposal import Component

_MAX_STEPS = 40
# The step of a finite difference, in standard deviations of the last approximation.
_DIFFERENCE = 1e-3
# The multiples of Newton's step that are tried together.
_LENGTHS = 2.0 ** np.arange(2, -14, -1)


def laplace(log_likelihoods: Callable[[np.ndarray], np.ndarray], starts: np.ndarray) -> Component | None:
    """Return the Gaussian at a mode of a likelihood times a standard normal, climbing from the best of `starts`.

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
    point, root = starts[:, [heights(starts).argmax()]], unit / 10
    for _ in range(_MAX_STEPS):
        logs = heights(point + root @ moves)
        if not np.isfinite(logs).all():
            return None
        up, down, both = np.split(logs[1:] - logs[0], [size, 2 * size])
        hessian = np.diag(up + down)
        hessian[first, second] = hessian[second, first] = both - up[first] - up[second]
        curvatures, directions = np.linalg.eigh(-hessian / _DIFFERENCE**2)
        # Where the function is flat or bends up, the step grows at most tenfold a round, and never past the prior.
        turned = directions / np.sqrt(np.maximum(np.abs(curvatures), 0.01))
        slope = turned.T @ (up - down) / (2 * _DIFFERENCE)
        trials = point + (root @ turned @ slope)[:, None] * _LENGTHS
        axes, widths, _ = np.linalg.svd(root @ turned)
        root, tried = axes * np.minimum(widths, 1.5), heights(trials)
        if tried.max() > logs[0]:
            point = trials[:, [tried.argmax()]]
        if not tried.max() > logs[0] + 0.02 and np.abs(np.log(np.abs(curvatures))).max() < 3:
            break
    return Component(point, root)
