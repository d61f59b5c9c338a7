"""Moving knots until the measured error is within the tolerance."""

from collections.abc import Sequence
from functools import reduce
from math import prod
from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d

from ..bases import Axis, Splines
from .measure import Grid, Masses, Projection, project, spline_grid
from .priors import Family, Prior
from .spacing import Spacing

MAX_TABLE = 8_000_000
"""Coefficients in the table of one distribution."""

# By the number of continuous variables that meet: the mean relative error allowed under heat, in
# tolerances, and the coefficients that are spent on it without question. Small tables get exact tails.
_TAILS = {0: (0.2, 1e6), 1: (0.2, 1e6), 2: (12.0, 1e5), 3: (100.0, 3e5)}
_WIDE_TAILS = (300.0, 0.0)
# Probabilities under this are often 1 - (1 - p) in a user's function, and no knots can follow that noise.
_NOISE = 1e-13
_ROUNDS = 24

REMEDY = (
    "or simplify the distribution. Edges that move with a parent are costly, as is noise far narrower than "
    "the parents' spread (for none, use DeterministicCPD), and over three parents that do not act as one sum"
)


class Problem(NamedTuple):
    """A distribution to project.

    Attributes
    ----------
    family : Family
    masses : Masses
    parents : sequence of Prior
        What `masses` is a function of: the continuous parents, or one sum of them.
    tolerance : float
    width : int
        The most continuous variables in any family that shares one with this.
    """

    family: Family
    masses: Masses
    parents: Sequence[Prior]
    tolerance: float
    width: int


def _scores(errors: list[np.ndarray], grids: Sequence[Grid], heated: int) -> list[np.ndarray]:
    """Return the part of the prior mean of the errors that falls on each function of each axis."""
    priors = [reduce(np.multiply.outer, [grid.masses[heated] for grid in grids], np.ones(()))]
    if len(grids) > 1:
        # The draws know how the parents go together; the product is smooth, and reaches further.
        flat = np.ravel_multi_index([grid.homes[heated] for grid in grids], priors[0].shape)
        priors.append(np.bincount(flat, minlength=priors[0].size).reshape(priors[0].shape) / len(flat))
    total = sum(error.sum(axis=0) for error in errors)
    prior = max(priors, key=lambda weights: (total * weights[..., None]).sum())[..., None]
    axes = range(len(errors))
    return [
        (error * prior).sum(axis=tuple(other for other in axes if other != at)).max(axis=-1)
        for at, error in enumerate(errors)
    ]


def variation(found: Projection, grids: Sequence[Grid]) -> list[np.ndarray]:
    """Return the total variation, averaged over the parents, that is due to each function of each axis."""
    return _scores([np.maximum(error - found.clipped, 0.0) / 2 for error in found.errors], grids, 0)


def _tail_errors(found: Projection, grids: Sequence[Grid], heat: float) -> list[np.ndarray]:
    """Like `variation`, for the relative error averaged over heated parents and a heated child."""
    wanted, noise = found.wanted, _NOISE
    if not grids and wanted.shape[-1] > 1:
        # The tail under one state lies where another has its bulk, and decides the odds between them.
        heat, noise = 2 * heat, 1e-80
    tail = np.minimum(wanted.cumsum(axis=0), wanted[::-1].cumsum(axis=0)[::-1]) + noise
    heated = wanted * tail ** (heat**-2 - 1)
    heated /= heated.sum(axis=0)
    relative = [np.clip((error - found.clipped) / (wanted + noise), 0, 1) for error in found.errors]
    return _scores([heated * error for error in relative], grids, 1)


def _parts(scores: list[np.ndarray], allowed: float) -> list[np.ndarray]:
    """Return how many parts of each function's span would give equal errors that sum to `allowed`."""
    roots = [maximum_filter1d(score, 3) ** 0.2 for score in scores]
    left = sum((score / np.maximum(root, 1e-50) ** 4).sum() for score, root in zip(scores, roots))
    return [root * (left / allowed) ** 0.25 for root in roots]


def _respaced(axis: Axis, parts: np.ndarray) -> Axis:
    if not isinstance(axis, Splines) or not axis.degree:
        return axis
    edges, parts = axis.edges, np.clip(parts[: axis.smooth_size], 0.5, 4.0)
    spacing = Spacing.of(edges, np.interp((edges[:-1] + edges[1:]) / 2, axis.greville, parts))
    return Splines(spacing.knots(axis.breaks[1:-1]), recording=axis.recording)


def refine(problem: Problem, axes: Sequence[Axis], settled: bool = False) -> tuple[list[Axis], Projection]:
    """Return axes (the child's, then the parents') on which the error is within the tolerance, and the table.

    Beyond that, tails are made accurate in relative terms as far as is cheap. With `settled`, the given
    axes are kept if they are good enough.
    """
    family, tolerance = problem.family, problem.tolerance
    ratio, spare = _TAILS.get(problem.width, _WIDE_TAILS)
    tail_tolerance = min(ratio * tolerance, 0.2)

    def size(axes: Sequence[Axis]) -> float:
        # Each axis also needs a square matrix.
        sizes = [float(axis.size) for axis in axes]
        return max(prod(sizes) * len(family.settings), max(sizes) ** 2)

    best, axes = None, list(axes)
    for turn in range(_ROUNDS):
        if size(axes) > MAX_TABLE:
            break
        grids = [spline_grid(axis, prior) for axis, prior in zip(axes[1:], problem.parents)]  # type: ignore[arg-type]
        found = project(problem.masses, axes[0], grids)
        scores = variation(found, grids)
        within = sum(score.sum() for score in scores) <= tolerance
        if within:
            best = axes, found
            if settled:
                break
        needed = _parts(scores, 0.7 * tolerance)
        wished = _parts(_tail_errors(found, grids, family.accuracy.heat), tail_tolerance)
        least = [_respaced(axis, parts) for axis, parts in zip(axes, needed)]
        budget = min(
            max(spare * (len(family.settings) if problem.parents else 1), 1.4 ** len(axes) * size(least)),
            MAX_TABLE,
        )
        for share in (1.0, 0.8, 0.6, 0.45, 0.3, 0.0):
            parts = [np.maximum(must, share * may) for must, may in zip(needed, wished)]
            if turn > 5:
                parts = [np.maximum(part, 1.0) for part in parts]
            following = [_respaced(axis, part) for axis, part in zip(axes, parts)]
            if size(following) <= budget:
                break
        if within and (
            turn > 4 or all(abs(a.size - b.size) <= 0.1 * a.size + 1 for a, b in zip(axes, following))
        ):
            break
        axes = following
    if best is None:
        raise family.too_large(f"{MAX_TABLE:.2g} coefficients", REMEDY)
    return best
