"""What a law does with its parents, read from the model's own draws: how much each matters, and any line."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri, softmax

from ..bases import States
from ..cpds import Kind, Law
from .forward import Draws, state_probabilities, value_of

# A mean is the trapezoid rule on so many normal scores, this far out. Gauss's rule is upset by the jumps of a count.
_SCORES, _REACH = 33, 4.5
# The least rows on which a line is fitted, and how many there are for each of its coefficients.
_LINE_ROWS, _ROWS_EACH = 128, 8
# A fit is linear if a line misses no more than this share of the variance of its mean, and this share of its noise.
_MISSED_SIGNAL, _MISSED_NOISE = 0.02, 0.1


class LinearFit(NamedTuple):
    """The line that a node's mean follows or, if it has two states, the log odds of the second.

    Attributes
    ----------
    intercept : float
    slopes : dict
        For a number its one slope; for a discrete parent, what each state but the first adds.
    std : float
        The root mean square of the noise about the line; NaN for log odds.
    """

    intercept: float
    slopes: dict[Hashable, np.ndarray]
    std: float


def importances(law: Law, drawn: Draws, rng: np.random.Generator) -> tuple[float, dict[Hashable, float]]:
    """Return the share of a node's variance that all its parents account for, and the share of each.

    This is Jansen's total effect: half the mean square by which the node moves when a parent is drawn afresh, and
    the other parents and the noise stay. A number counts by the normal score of its rank, so no tail can dominate.
    """
    count = len(drawn[law.variable])
    noise = rng.permutation(ndtri((np.arange(count) + 0.5) / count))

    def outcome(moved: Any) -> np.ndarray:
        # The draws are independent, so the row before serves as a fresh one.
        given = {v: np.roll(drawn[v], int(v in moved)) for v in law.parents}
        discrete = isinstance(law.axis, States)
        return state_probabilities(law, given, count) if discrete else value_of(law, noise, given)

    before = outcome(())
    if isinstance(law.axis, States):
        scale, variance = np.asarray, 1 - np.square(before.mean(axis=0)).sum()
    else:
        levels, repeats = np.unique(before, return_counts=True)
        scores = ndtri((repeats.cumsum() - repeats / 2) / count)

        def scale(x: np.ndarray) -> np.ndarray:  # type: ignore[misc]
            return np.interp(x, levels, scores)

        variance = scale(before).var()

    def share(moved: Any) -> float:
        # Parents that are drawn apart may meet where the law is not defined.
        squares = np.square(scale(outcome(moved)) - scale(before)).reshape(count, -1).sum(axis=1)
        return min(float(np.nanmean(squares) / (2 * variance)), 1.0) if variance > 1e-12 else 0.0

    each = {parent: share([parent]) for parent in law.parents}
    return share(law.parents) if len(each) > 1 else sum(each.values(), 0.0), each


def _mean_and_variance(law: Law, given: Draws, count: int) -> tuple[np.ndarray, float]:
    """Return a node's mean, or its log odds, at each row; and the mean variance about that."""
    if isinstance(law.axis, States):
        first, second = np.log(state_probabilities(law, given, count)).T
        return second - first, np.nan
    if law.kind is Kind.FORMULA:
        return np.broadcast_to(law.value(given), count), 0.0
    # Equal rows would repeat one error of the rule, so they pool their points.
    _, firsts, places = np.unique(list(given.values()), return_index=True, return_inverse=True, axis=1)
    scores = np.linspace(-_REACH, _REACH, _SCORES * count // len(firsts))
    spread = {parent: column[firsts].repeat(len(scores)) for parent, column in given.items()}
    values = law.quantile(np.tile(scores, len(firsts)), spread).reshape(len(firsts), -1)
    means = values @ (weights := softmax(-(scores**2) / 2))
    return means[places], float((np.square(values - means[:, None]) @ weights)[places].mean())


def linear_fit(law: Law, axes: Mapping[Hashable, Any], drawn: Draws) -> LinearFit | None:
    """Return the line that a law follows where its parents mostly are, or None if it follows none."""
    if not law.parents or (isinstance(law.axis, States) and law.axis.size != 2):
        return None
    sizes = {v: axes[v].size - 1 if isinstance(axes[v], States) else 1 for v in law.parents}
    count = max(_LINE_ROWS, _ROWS_EACH * sum(sizes.values()))
    if count > len(drawn[law.variable]):
        return None
    given = {parent: drawn[parent][:count].copy() for parent in law.parents}
    columns, start = [], 0
    for parent, column in given.items():
        if isinstance(axes[parent], States):
            # Each state gets a row, however rare it is.
            column[start : (start := start + axes[parent].size)] = np.arange(axes[parent].size)
            column = column[:, None] == np.arange(1, axes[parent].size)
        columns.append(column)
    design = np.column_stack(columns).astype(float)
    with np.errstate(all="ignore"):
        means, variance = _mean_and_variance(law, given, count)
        centres, spreads = design.mean(axis=0), design.std(axis=0)
        standard = (design - centres) / spreads
    if not (np.isfinite(means).all() and np.isfinite(standard).all()):
        return None
    slopes, _, rank, _ = np.linalg.lstsq(standard, means - means.mean(), rcond=1e-9)
    missed = np.var(means - standard @ slopes)
    allowed = np.fmin(_MISSED_SIGNAL * means.var(), _MISSED_NOISE * variance)
    if rank < len(slopes) or missed > allowed + np.square(1e-12 * np.abs(means).max()):
        return None
    slopes /= spreads
    each = np.split(slopes, np.cumsum(list(sizes.values()))[:-1])
    return LinearFit(float(means.mean() - centres @ slopes), dict(zip(sizes, each)), variance**0.5)
