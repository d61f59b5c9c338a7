"""Quantiles faster than SciPy's: those of a density from a spline, and those of a count by a short search."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.interpolate import CubicSpline

from ..bases import Stretch

LAST_SCORE = 8.2
"""The highest normal score whose probability is not rounded to one. Many of SciPy's `isf` go no further."""
SOUND_SCORE, MAX_SCORE = 10.0, 37.0
"""How far out SciPy's searches for a quantile can be trusted, and how far floating point holds a tail at all."""

# Whole numbers are exact in floating point up to here.
_MAX_COUNT = 2.0**52
# Steps of normal scores that leave a smooth quantile function right to 1e-7.
_STEP = 1 / 16
# The error, in normal scores, past which a step is left to SciPy: it holds a kink or a gap.
_ALLOWED = 1e-5


def interpolated(
    exact: Callable[[np.ndarray], np.ndarray], lower: float, upper: float, reach: float = SOUND_SCORE
) -> Callable:
    """Return a cubic spline for a function from normal scores to the quantiles of one distribution within bounds.

    Past scores of `reach`, and where the `exact` function stops increasing, it stays at its last value.

    Examples
    --------
    >>> round(float(interpolated(np.exp, 0.0, np.inf)(np.array(0.3))), 9)
    1.349858808
    """
    # Every second score is a knot, and those between check the spline.
    scores = np.arange(-reach, reach + _STEP / 4, _STEP / 2)
    x, middle = exact(scores), len(scores) // 2
    stretch = Stretch(lower, upper, x[middle], np.diff(np.interp([-0.5, 0.5], scores, x))[0])
    t = stretch(x)
    flat = np.flatnonzero(~(np.isfinite(t[2::2] - t[:-2:2]) & (t[2::2] > t[:-2:2]))) * 2
    first, last = flat[flat < middle].max(initial=-2) + 2, flat[flat >= middle].min(initial=len(scores) - 1)
    if scores[last] - scores[first] < SOUND_SCORE:
        return exact
    scores, t, checked = scores[first : last + 1], t[first : last + 1], x[first + 1 : last : 2]
    spline = CubicSpline(scores[::2], t[::2])
    # Next to a bound the values themselves are coarse, and SciPy's would be no better.
    rounding = np.abs(4 * np.spacing(checked) * stretch.slope(checked))
    rough = np.abs(spline(scores[1::2]) - t[1::2]) > _ALLOWED * np.diff(t[::2]) / _STEP + rounding

    def quantile(wanted: np.ndarray) -> np.ndarray:
        wanted = np.fmin(np.fmax(wanted, scores[0]), scores[-1])
        offsets = (wanted - scores[0]) / _STEP
        steps = np.minimum(offsets.astype(np.intp), len(rough) - 1)
        within, (a, b, c, d) = (offsets - steps) * _STEP, spline.c.take(steps, axis=1)
        found = np.asarray(stretch.inverse(((a * within + b) * within + c) * within + d))
        if (hard := rough[steps]).any():
            found[hard] = exact(wanted[hard])
        return found

    return quantile


def count_quantile(
    family: Any, scores: Any, parameters: Sequence[Any], mean: Any, variance: Any, reach: float = LAST_SCORE
) -> np.ndarray:
    """Return the least count whose score reaches `scores`: a normal guess, a bracket that grows, and then halving.

    SciPy's own search is slow for most families, and for some fails in the tails. Higher scores than `reach` count as
    that: a family whose `sf` is one minus a sum never gets further.
    """
    scores = np.clip(scores, -MAX_SCORE, reach)
    guess = np.nan_to_num(np.floor(mean + np.sqrt(variance) * scores), posinf=0.0, neginf=0.0)
    scores, guess, lower, upper, *spread = np.broadcast_arrays(
        scores, guess, *family.support(*parameters), *parameters
    )
    wanted, shared = scores.ravel(), not any(np.ndim(value) for value in parameters)

    def reached(counts: np.ndarray, rows: np.ndarray) -> np.ndarray:
        if not shared:
            return ~(family.score(counts, *(values.flat[rows] for values in spread)) < wanted[rows])
        distinct, places = np.unique(counts, return_inverse=True)
        return ~(family.score(distinct, *parameters)[places] < wanted[rows])

    low, high = np.maximum(lower.ravel(), -_MAX_COUNT) - 1.0, np.minimum(upper.ravel(), _MAX_COUNT)
    trial, step = guess.ravel().copy(), 1.0
    while len(rows := np.flatnonzero(high - low > 1)):
        inside = (trial[rows] > low[rows]) & (trial[rows] < high[rows])
        counts = np.where(inside | (step == 1), trial[rows], np.floor((low[rows] + high[rows]) / 2))
        counts = np.clip(counts, low[rows] + 1, high[rows] - 1)
        enough = reached(counts, rows)
        high[rows[enough]], low[rows[~enough]] = counts[enough], counts[~enough]
        trial[rows], step = counts + np.where(enough, -step, step), min(3 * step, _MAX_COUNT)
    return high.reshape(scores.shape)
