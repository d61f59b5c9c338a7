"""Moving knots until the measured error is within the tolerance."""

from collections.abc import Sequence
from functools import cached_property
from math import prod
from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d

from ..bases import Axis, Splines
from ..limits import MAX_DISTRIBUTION_TABLE, TooLargeError
from .family import Family
from .measure import Grid, Masses, Projection, joint_masses, project, spline_grid
from .priors import Prior
from .spacing import Spacing

# By the number of continuous variables that meet: the mean relative error allowed under heat, in
# tolerances, and the coefficients that are spent on it without question. Small tables get exact tails.
_TAILS = {0: (0.2, 1e6), 1: (0.2, 1e6), 2: (11.0, 1e5), 3: (100.0, 3e5)}
_WIDE_TAILS = (220.0, 0.0)
# Probabilities under this are often 1 - (1 - p) in a user's function, and no knots can follow that noise.
_NOISE = 1e-13
_ROUNDS = 24
# Up to this tolerance cells are so short that errors fall as their width to the fourth power. One coarse
# table then foretells the knots, and few steps of deconvolution are needed: fewer still for that coarse one.
_REGULAR = 2e-3
_STEPS, _REGULAR_STEPS, _PROBE_STEPS = 24, 14, 8

_REMEDY = (
    "or simplify the distribution. Edges that move with a parent are costly, as is noise far narrower than "
    "the parents' spread (for none, use DeterministicCPD), and over three parents that do not act as one sum"
)


class Problem(NamedTuple):
    """A distribution to project.

    Attributes
    ----------
    family : Family
    masses : Masses
    bounds : ndarray, (least or greatest, setting)
        The values that the variable cannot pass, wherever the continuous parents are.
    parents : sequence of Prior
        What `masses` is a function of: the continuous parents, or one sum of them.
    tolerance : float
    width : int
        The most continuous variables in any family that shares one with this.
    """

    family: Family
    masses: Masses
    bounds: np.ndarray
    parents: Sequence[Prior]
    tolerance: float
    width: int

    def size(self, axes: Sequence[Axis]) -> float:
        """Return the entries of the table on `axes`, or of the square matrix that an axis needs."""
        sizes = [float(axis.size) for axis in axes]
        return max(prod(sizes) * len(self.family.settings), max(sizes) ** 2)

    @property
    def regular(self) -> bool:
        """Whether knots can be foretold, and are worth it: without parents, a trial costs next to nothing."""
        return self.tolerance <= _REGULAR and bool(self.parents)

    @property
    def steps(self) -> int:
        """The steps of deconvolution for a table that is kept."""
        return _REGULAR_STEPS if self.regular else _STEPS

    def too_large(self) -> TooLargeError:
        """Return the refusal of a distribution that no table within the limit can hold."""
        return self.family.too_large(f"{MAX_DISTRIBUTION_TABLE:.2g} coefficients", _REMEDY)


def _scores(errors: list[np.ndarray], grids: Sequence[Grid], heated: int) -> list[np.ndarray]:
    """Return the part of the prior mean of the errors that falls on each function of each axis."""
    priors = [joint_masses(grids, heated)]
    if len(grids) > 1:
        # The draws know how the parents go together; the product is smooth, and reaches further.
        flat = np.ravel_multi_index([grid.homes()[heated] for grid in grids], priors[0].shape)
        priors.append(np.bincount(flat, minlength=priors[0].size).reshape(priors[0].shape) / len(flat))
        total = sum(error.sum(axis=0) for error in errors)
        priors.sort(key=lambda weights: (total * weights[..., None]).sum())
    prior = priors[-1][..., None]
    # The last axis is the setting, of which the worst counts.
    axes = list(range(len(errors) + 1))
    return [np.einsum(own * prior, axes, [at, axes[-1]]).max(axis=1) for at, own in enumerate(errors)]


def _variation(found: Projection, grids: Sequence[Grid]) -> list[np.ndarray]:
    """Return the total variation, averaged over the parents, that is due to each function of each axis."""
    return _scores([np.maximum(error - found.clipped, 0.0) / 2 for error in found.errors], grids, 0)


def _tail_errors(found: Projection, grids: Sequence[Grid], heat: float) -> list[np.ndarray]:
    """Like `_variation`, for the relative error averaged over heated parents and a heated child."""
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


def respaced(axis: Axis, parts: np.ndarray | float) -> Axis:
    """Return splines that cut the span of each function into so many parts. Other axes stay as they are."""
    if not isinstance(axis, Splines) or not axis.degree:
        return axis
    if isinstance(parts, np.ndarray):
        parts = np.interp((axis.edges[:-1] + axis.edges[1:]) / 2, axis.greville, parts[: axis.smooth_size])
    return Spacing.of(axis.edges, parts).like(axis)


def first_axes(problem: Problem, child: Axis) -> list[Axis]:
    """Return knots to start from: about half of those that a small, regular table will need."""
    count = len(problem.parents)
    spacings = [Spacing.of(prior.landmarks(), 1.0 if count < 4 else 0.5) for prior in problem.parents]
    axes = [child, *(prior.splines(own.knots()) for prior, own in zip(problem.parents, spacings))]
    return [respaced(axis, 3.3) for axis in axes] if problem.regular and count == 1 else axes


class _Trial:
    """A problem's table on some axes (the child's, then the parents'), and what its errors call for."""

    def __init__(self, problem: Problem, axes: Sequence[Axis], steps: int) -> None:
        self.problem, self.axes = problem, list(axes)
        self.grids = [spline_grid(axis, prior) for axis, prior in zip(axes[1:], problem.parents)]  # type: ignore[arg-type]
        self.found = project(problem.masses, axes[0], self.grids, steps)
        self.scores = _variation(self.found, self.grids)
        self.within = sum(score.sum() for score in self.scores) <= problem.tolerance

    @cached_property
    def needed(self) -> list[np.ndarray]:
        """The parts of each function's span that the tolerance calls for."""
        return _parts(self.scores, 0.7 * self.problem.tolerance)

    def advice(self, turn: int) -> list[Axis]:
        """Return axes that should meet the tolerance, and make tails accurate as far as is cheap."""
        problem, family = self.problem, self.problem.family
        ratio, spare = _TAILS.get(problem.width, _WIDE_TAILS)
        tail_errors = _tail_errors(self.found, self.grids, family.accuracy.heat)
        wished = _parts(tail_errors, min(ratio * problem.tolerance, 0.2))

        def spaced(share: float, fewest: float) -> list[Axis]:
            parts = [np.maximum(must, share * may) for must, may in zip(self.needed, wished)]
            return [respaced(axis, np.clip(own, fewest, 4.0)) for axis, own in zip(self.axes, parts)]

        # In the end cells may only shrink, so that the search ends.
        fewest = 0.5 if turn <= 5 else 1.0
        axes, budget = spaced(1.0, fewest), spare * (len(family.settings) if problem.parents else 1)
        if problem.size(axes) > budget:
            budget = max(budget, 1.4 ** len(axes) * problem.size(spaced(0.0, 0.5)))
        for share in (0.8, 0.6, 0.45, 0.3, 0.0):
            if problem.size(axes) > min(budget, MAX_DISTRIBUTION_TABLE):
                axes = spaced(share, fewest)
        return axes


def probe(problem: Problem, axes: Sequence[Axis]) -> list[Axis]:
    """Return the axes that a problem needs, as judged from its errors on others."""
    best = None
    for turn in range(_ROUNDS):
        if problem.size(axes) > MAX_DISTRIBUTION_TABLE:
            break
        # The tail under one setting decides the odds of another, and is foretold less well.
        hopeful = problem.regular and turn == 0 and len(problem.family.settings) == 1
        trial = _Trial(problem, axes, _PROBE_STEPS if hopeful else problem.steps)
        axes = trial.advice(turn)
        growth = np.array([new.size / old.size for new, old in zip(axes, trial.axes)])
        mild = max(*growth, *(parts.max() for parts in trial.needed)) < 2.2
        if hopeful and mild and growth.min() > 0.7:
            return axes
        if trial.within:
            best = trial.axes
            if problem.regular and np.abs(growth - 1).max() < 0.2:
                return axes
            steady = all(abs(new.size - old.size) <= 0.1 * old.size + 1 for new, old in zip(axes, best))
            if steady or turn > 4:
                break
    if best is None:
        raise problem.too_large()
    return best


def settle(problem: Problem, axes: Sequence[Axis]) -> tuple[list[Axis], Projection]:
    """Return a table whose error is within the tolerance, and its axes: those given, if they will do."""
    for turn in range(_ROUNDS):
        if problem.size(axes) > MAX_DISTRIBUTION_TABLE:
            break
        trial = _Trial(problem, axes, problem.steps)
        if trial.within:
            return trial.axes, trial.found
        axes = trial.advice(turn)
    raise problem.too_large()
