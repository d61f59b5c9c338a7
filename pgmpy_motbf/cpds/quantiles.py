"""Quantiles that SciPy finds by iteration, read from a spline instead."""

from collections.abc import Callable

import numpy as np
from scipy.interpolate import CubicSpline

from ..bases import Stretch

# The spline covers normal scores this far out, in steps that leave a smooth quantile function right to 1e-7.
_REACH, _STEP = 10.0, 1 / 16
# The error, in normal scores, past which a step is left to SciPy: it holds a kink or a gap.
_ALLOWED = 1e-5


def interpolated(exact: Callable[[np.ndarray], np.ndarray], lower: float, upper: float) -> Callable:
    """Return a fast form of a function from normal scores to the quantiles of one distribution within bounds.

    Past the scores at which floating point tells quantiles apart, it stays at the last of them.

    Examples
    --------
    >>> round(float(interpolated(np.exp, 0.0, np.inf)(np.array(0.3))), 9)
    1.349858808
    """
    scores = np.arange(-_REACH, _REACH + _STEP / 4, _STEP / 2)
    x, middle = exact(scores), len(scores) // 2
    stretch = Stretch(lower, upper, x[middle], x[middle + 16] - x[middle - 16])
    t = stretch(x)
    flat = np.flatnonzero(~(np.isfinite(t[2::2] - t[:-2:2]) & (t[2::2] > t[:-2:2]))) * 2
    first, last = flat[flat < middle].max(initial=-2) + 2, flat[flat >= middle].min(initial=len(scores) - 1)
    if last - first < len(scores) // 2:
        return exact
    scores, t = scores[first : last + 1], t[first : last + 1]
    spline = CubicSpline(scores[::2], t[::2])
    # Next to a bound the values themselves are coarse, and SciPy's would be no better.
    rounding = 4 * np.spacing(x[first + 1 : last : 2]) * stretch.slope(x[first + 1 : last : 2])
    rough = np.abs(spline(scores[1::2]) - t[1::2]) > _ALLOWED * np.diff(t[::2]) / _STEP + np.abs(rounding)

    def quantile(wanted: np.ndarray) -> np.ndarray:
        offsets = (np.clip(np.nan_to_num(wanted), scores[0], scores[-1]) - scores[0]) / _STEP
        steps = np.minimum(offsets.astype(np.intp), len(rough) - 1)
        within, (a, b, c, d) = (offsets - steps) * _STEP, spline.c.take(steps, axis=1)
        found = np.array(stretch.inverse(((a * within + b) * within + c) * within + d))
        if (hard := rough[steps]).any():
            found[hard] = exact(np.clip(np.asarray(wanted)[hard], scores[0], scores[-1]))
        return found

    return quantile
