"""The roots of a function of one normal score, for many draws at once: all are bracketed, and one is solved for."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...limits import TooLargeError

# The scores that bracket the root of a monotone function.
_COARSE = np.array([-37.0, -7.0, -1.5, 1.5, 7.0, 37.0])
# Those at which the search starts for any other, off the round numbers.
_FINE = 0.013 + np.r_[-37.0, -12.0, -8.0:-4.0, -4.0:-2.5:0.5, -2.5:2.5:0.2, 2.5:4.0:0.5, 4.0:9.0, 12.0, 37.0]
# A function must be monotone on those for so many draws; and for fewer on close scores, which show a small jump back.
_PILOT_DRAWS, _CLOSE_DRAWS, _CLOSE = 64, 4, np.linspace(-4.0, 4.0, 2048)
# A step is straight if the slopes beside it are within this part of its own.
_STRAIGHT = 0.15
# In any other, the function may go past an end by so many times what those slopes would take it.
_REACH = 2.0
# A step in which it could reach zero is cut at these places, at most so many times, and only within this score.
_CUTS, _MAX_DEPTH, _SEARCHED = np.linspace(0.0, 1.0, 5)[:, None], 8, 5.1
# The scores on which waves are counted, the first steps in each, and the most waves; and the most steps of a draw
# that may be cut at once.
_TURN_POINTS, _STEPS_A_WAVE, _MAX_WAVES, _MAX_STEPS = 16_384, 6, 300, 1500
# A change of less than this part is rounding error.
_NOISE = 1e-9
# Values that are computed at once, and first steps that are held at once.
_BLOCK, _HELD = 20_000, 200_000
# A root is found to this error in its score, within so many steps.
_SCORE_ERROR, _ROOT_STEPS = 1e-11, 100
# A change of sign is a jump, and no root, if this fraction of it is left.
_JUMP = 1e-6
_TOO_MANY = (
    "An observed formula takes its value at hundreds of values of one input, which is too many to solve for. Give it "
    "as a wide interval, or narrow that input."
)

Function = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From a score for each of some draws, and their positions, to the function's values; NaN where it has none."""


class _Steps(NamedTuple):
    """Runs of (point, run) `scores`, the function's `heights` there, and the (run,) draw of each."""

    scores: np.ndarray
    heights: np.ndarray
    rows: np.ndarray

    def take(self, chosen: np.ndarray) -> "_Steps":
        """Return some (step, run) steps, each as a run of its two ends."""
        steps, runs = np.nonzero(chosen)
        ends = steps + np.array([[0], [1]])
        return _Steps(self.scores[ends, runs], self.heights[ends, runs], self.rows[runs])


def _heights(function: Function, scores: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the function at (point, run) scores."""
    count = 1 + scores.size // _BLOCK
    parts = zip(np.array_split(scores.ravel(), count), np.array_split(np.tile(rows, len(scores)), count))
    return np.concatenate([function(*part) for part in parts]).reshape(scores.shape)


def _scanned(function: Function, grid: np.ndarray, rows: np.ndarray) -> _Steps:
    scores = np.broadcast_to(grid[:, None], (len(grid), len(rows)))
    return _Steps(scores, _heights(function, scores, rows), rows)


def _is_monotone(function: Function, count: int) -> bool:
    """Whether the function is defined, and goes one way, for the first of `count` draws."""
    for grid, most in (_FINE[3:-3], _PILOT_DRAWS), (_CLOSE, _CLOSE_DRAWS):
        steps = np.diff(_scanned(function, grid, np.arange(min(count, most))).heights, axis=0)
        slack = _NOISE * np.abs(steps).max(axis=0)
        if not np.isfinite(steps).all() or ((steps > slack).any(axis=0) & (steps < -slack).any(axis=0)).any():
            return False
    return True


def first_scores(function: Function, count: int) -> np.ndarray:
    """Return the scores at which to start looking for roots, by the first of `count` draws.

    Steps that are longer than a wave could all meet it at one height, so they are made to follow the function's turns.
    """
    if _is_monotone(function, count):
        return _COARSE
    close = np.linspace(-_SEARCHED, _SEARCHED, _TURN_POINTS)
    heights = _scanned(function, close, np.arange(min(count, _CLOSE_DRAWS))).heights
    rises = np.diff(heights, axis=0)
    signs = np.sign(rises) * (np.abs(rises) > _NOISE * np.abs(heights[1:]))
    is_peak = (signs[:-1] > 0) & (signs[1:] < 0)
    peaks = close[1:-1][is_peak[:, is_peak.sum(axis=0).argmax()]]
    if len(peaks) > _MAX_WAVES:
        raise TooLargeError(_TOO_MANY)
    places = np.arange(0.5, _STEPS_A_WAVE * (len(peaks) - 1)) / _STEPS_A_WAVE
    return np.union1d(_FINE, np.interp(places, np.arange(len(peaks)), peaks)) if len(places) else _FINE


def _may_hide_roots(runs: _Steps) -> np.ndarray:
    """Return the steps that come near zero at a turn, a jump or an end of the function: two roots show as none."""
    widths = np.diff(runs.scores, axis=0)
    slopes, sizes = np.diff(runs.heights, axis=0) / widths, np.abs(runs.heights)
    beside = np.pad(slopes, [(1, 1), (0, 0)], "reflect")
    bend = np.maximum(np.abs(beside[2:] - slopes), np.abs(beside[:-2] - slopes))
    reach = _REACH * widths * np.fmax(np.abs(beside[2:]), np.abs(beside[:-2]))
    is_near = (np.fmin(sizes[1:], sizes[:-1]) < reach) & ~(bend <= _STRAIGHT * np.abs(slopes))
    return is_near & (runs.scores[:-1] > -_SEARCHED) & (runs.scores[1:] < _SEARCHED)


def _brackets(function: Function, grid: np.ndarray, rows: np.ndarray) -> list[_Steps]:
    """Return steps over which the function changes sign, one for each root of some draws."""
    runs, found = _scanned(function, grid, rows), []
    for depth in range(_MAX_DEPTH + 1):
        heights = runs.heights
        crossings = ((heights[1:] > 0) != (heights[:-1] > 0)) & ~np.isnan(heights[1:] + heights[:-1])
        unsure = np.zeros_like(crossings) if grid is _COARSE or depth == _MAX_DEPTH else _may_hide_roots(runs)
        found.append(runs.take(crossings & ~unsure))
        if not unsure.any():
            break
        if unsure.sum() > _MAX_STEPS * len(rows):
            raise TooLargeError(_TOO_MANY)
        (low, high), (first, last), cut = runs.take(unsure)
        scores = low + _CUTS * (high - low)
        runs = _Steps(scores, np.vstack([first, _heights(function, scores[1:-1], cut), last]), cut)
    return found


def _chandrupatla(
    function: Function, rows: np.ndarray, ends: np.ndarray, heights: np.ndarray, error: float
) -> np.ndarray:
    """Return the (root and residual, row) within (2, row) `ends`, at which the function has these `heights`.

    Chandrupatla's method takes inverse quadratic interpolation where that is safe, and else bisects. SciPy's version
    spends longer on its checks than a formula takes.
    """
    (a, b), (fa, fb), t = ends, heights, np.array(0.5)
    found, live = np.empty(ends.shape), np.arange(len(rows))
    for _ in range(_ROOT_STEPS):
        fx = function(x := a + t * (b - a), rows[live])
        same = (fx > 0) == (fa > 0)
        (c, b), (fc, fb), a, fa = np.where(same, [a, b], [b, a]), np.where(same, [fa, fb], [fb, fa]), x, fx
        found[:, live] = np.where(np.abs(fb) < np.abs(fa), [b, fb], [a, fa])
        if not len(
            still := np.flatnonzero((np.abs(found[1, live]) > error) & (np.abs(b - a) > _SCORE_ERROR))
        ):
            break
        live, a, b, c, fa, fb, fc = (values[still] for values in (live, a, b, c, fa, fb, fc))
        xi, phi, margin = (a - b) / (c - b), (fa - fb) / (fc - fb), _SCORE_ERROR / 2 / np.abs(b - a)
        t = fa / (fb - fa) * fc / (fb - fc) + (c - a) / (b - a) * fa / (fc - fa) * fb / (fc - fb)
        t = np.where((phi**2 < xi) & ((1 - phi) ** 2 < 1 - xi), t, 0.5).clip(margin, 1 - margin)
    return found


def random_roots(
    function: Function, grid: np.ndarray, uniforms: np.ndarray, error: float, size: float = np.inf
) -> tuple[np.ndarray, np.ndarray]:
    """Return for each draw the root that its uniform number picks, and the number of its roots.

    The `grid` is from `first_scores`. A height under `error` is zero. The function is the difference of two
    numbers of about this `size`.

    Examples
    --------
    >>> scores, roots = random_roots(lambda x, rows: abs(x - 1) - 0.001, _FINE, np.array([0.2, 0.7]), 1e-12)
    >>> scores.round(9), roots
    (array([0.999, 1.001]), array([2, 2]))
    """
    count = len(uniforms)
    blocks = np.array_split(np.arange(count), 1 + count * len(grid) // _HELD)
    found = [steps for rows in blocks for steps in _brackets(function, grid, rows)]
    ends, heights, owners = (np.concatenate(parts, axis=-1) for parts in zip(*found))
    roots, scores = np.bincount(owners, minlength=count), np.zeros(count)
    if len(rows := np.flatnonzero(roots)):
        places = (roots.cumsum() - roots + np.minimum(uniforms * roots, roots - 1).astype(int))[rows]
        picked = np.lexsort([ends[0], owners])[places]
        scores[rows], residuals = _chandrupatla(function, rows, ends[:, picked], heights[:, picked], error)
        rise = np.minimum(np.abs(heights[1, picked] - heights[0, picked]), size)
        roots[rows] *= np.abs(residuals) <= _JUMP * rise + error
    return scores, roots
