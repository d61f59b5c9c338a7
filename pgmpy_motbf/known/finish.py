"""From a projected distribution to its term, and to the shadow that tells queries where to doubt it."""

from collections.abc import Hashable, Mapping

import numpy as np
from scipy.ndimage import maximum_filter1d

from ..bases import Axis, Splines
from .family import Tables
from .measure import Projection
from .refine import Problem


def finished(problem: Problem, child: Axis, parents: Mapping[Hashable, Axis], found: Projection) -> Tables:
    """Return a projection as a term over the variable, the `parents` that it is a function of, and the states."""
    family, tolerance = problem.family, problem.family.accuracy.tolerance
    weights = found.weights * _possible(problem, child, found)
    weights /= weights.sum(axis=0)
    shadow = weights * (1 + _doubt(child, found, tolerance))
    if isinstance(child, Splines) and not child.degree:
        # A count has one function between its atoms, which holds nothing.
        weights, shadow = (np.insert(table, 0, 0.0, axis=0) for table in (weights, shadow))
    return family.tables(child, parents, weights, shadow, smooth=_is_smooth(found, tolerance))


def _possible(problem: Problem, child: Axis, found: Projection) -> np.ndarray:
    """Return False for the functions of the child that a setting rules out wholly."""
    parents = tuple(range(1, found.wanted.ndim - 1))
    if not isinstance(child, Splines):
        return found.wanted.sum(axis=parents, keepdims=True) > 0
    centres = child.supports.mean(axis=1) if child.degree else np.array(child.recording.atoms)
    lows, highs = problem.bounds
    return np.expand_dims((centres[:, None] >= lows) & (centres[:, None] <= highs), parents)


def _doubt(child: Axis, found: Projection, tolerance: float) -> np.ndarray:
    """Return the relative error of each weight, less what is forgiven."""
    relative = np.minimum((sum(found.errors) + found.clipped) / (found.fitted + 1e-300), 1e6)
    if isinstance(child, Splines):
        if child.degree:
            # A spline spills into the bins beside its own, so it answers for part of their error too.
            relative = np.sqrt(relative * maximum_filter1d(relative, 3, axis=0))
        for end, cut in zip((0, -1), child.recording.cut):
            relative[end] += cut
    # Errors in the bulk cancel over many observations, and are forgiven. Rare events rest on the others.
    joint = found.wanted * found.prior[..., None]
    usual = joint / joint.reshape(-1, joint.shape[-1]).max(axis=0)
    return np.maximum(relative - np.minimum(1e-3 + usual, min(10 * tolerance, 0.1)), 0.0)


def _is_smooth(found: Projection, tolerance: float) -> bool:
    """Whether next to no prior mass is in bins that are likely and yet badly fitted, as beside a jump."""
    likely = found.wanted > 0.2 * found.wanted.max(axis=0)
    misfit = sum(found.errors) - found.clipped > found.wanted / 2
    rough = (found.wanted * (likely & misfit)).sum(axis=0).max(axis=-1)
    return bool((rough * found.prior).sum() < tolerance / 20)
