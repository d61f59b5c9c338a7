"""The split method: continuous parents are cut into hypercubes, each with its own density of the child."""

from collections import deque
from dataclasses import dataclass
from math import prod

import numpy as np
from scipy.special import xlogy

from ..bases import Axis, Splines
from ..data import Column, Family
from ..engine import Term, along
from ..factors import MoTBFCPD
from .least_squares.equations import Outcomes, fit_marginal, outcomes_of
from .least_squares.families import axis_and_map, blend
from .least_squares.series import Sizes
from .spans import (
    SMOOTH,
    Fit,
    Spans,
    as_cpd,
    bic,
    check_family,
    check_size,
    least_shape,
    levels,
    quantiles,
    strata,
)

# Cuts are sought among so many quantiles of a parent, and judged by a histogram of the child with so many bins.
_CANDIDATES, _CHILD_BINS = 32, 8
# The rows on each side of a cut: fewer cannot show a density.
_LEAST_ROWS = 5
# A cut runs through the whole table, so none is added that would take it past this many hypercubes.
_MAX_HYPERCUBES = 20_000


@dataclass(frozen=True, eq=False)
class _Box:
    """A hypercube with its rows and their fit.

    Attributes
    ----------
    key : list of int
        The state or atom of each parent, or `SMOOTH`.
    sides : dict
        For the position of each smooth parent, the interval that the box covers, open above.
    """

    key: list[int]
    sides: dict[int, tuple[float, float]]
    rows: np.ndarray
    fit: Fit


def _candidates(parent: Column, weights: np.ndarray) -> np.ndarray:
    """Return cuts with about equal counts between them, each halfway between two values."""
    smooth = levels(parent) == SMOOTH
    values = np.unique(parent.values[smooth])
    if len(values) < 2:
        return np.empty(0)
    # The offset keeps a quantile from falling exactly between two rows, where rounding would pick the side.
    probabilities = np.arange(1, _CANDIDATES) / _CANDIDATES - 1e-9
    below = np.unique(values.searchsorted(quantiles(parent.values[smooth], weights[smooth], probabilities)))
    below = below[below < len(values) - 1]
    return (values[below] + values[below + 1]) / 2


def _histogram_bins(outcomes: Outcomes) -> np.ndarray:
    """Return the bin of each row's child: its level, or one of a few with equal counts."""
    if not outcomes.continuous:
        return outcomes.levels
    (values,), weights = outcomes.rows.points, outcomes.rows.weights
    edges = quantiles(values, weights, np.arange(1, _CHILD_BINS) / _CHILD_BINS - 1e-9)
    return np.where(outcomes.levels == SMOOTH, outcomes.count + edges.searchsorted(values), outcomes.levels)


def _cut_scores(values: np.ndarray, cuts: np.ndarray, bins: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the log-likelihood of the child's histograms on the two sides of each cut."""
    width = bins.max() + 1
    counts = np.bincount(cuts.searchsorted(values, "right") * width + bins, weights, (len(cuts) + 1) * width)
    counts = counts.reshape(-1, width)
    sides = np.stack([counts.cumsum(axis=0)[:-1], counts[::-1].cumsum(axis=0)[::-1][1:]])
    totals = sides.sum(axis=2)
    scores = (xlogy(sides, sides).sum(axis=2) - xlogy(totals, totals)).sum(axis=0)
    return np.where(totals.min(axis=0) >= _LEAST_ROWS, scores, -np.inf)


def _grow(family: Family, outcomes: Outcomes, sizes: Sizes) -> tuple[list[_Box], list[set[float]]]:
    """Halve boxes, widest first, while BIC rises. Return the last boxes and the cuts of each parent."""
    parents, weights = family.parents, family.weights
    candidates = {at: _candidates(p, weights) for at, p in enumerate(parents) if p.states is None}
    used: list[set[float]] = [set() for _ in parents]

    def box(key: list[int], sides: dict[int, tuple[float, float]], rows: np.ndarray) -> _Box:
        return _Box(key, sides, rows, fit_marginal(outcomes.take(rows), sizes))

    def halves(whole: _Box) -> list[_Box]:
        """Pick a cut by histograms, which cost little, and keep it if the fitted densities bear it out."""
        rows, best = whole.rows, (-np.inf, 0, 0.0)
        bins = _histogram_bins(outcomes.take(rows))
        shape = [least + len(cuts) for least, cuts in zip(least_shape(parents), used)]
        for at in whole.sides:
            full = prod(shape) // shape[at] * (shape[at] + 1) > _MAX_HYPERCUBES
            cuts = np.array(sorted(used[at])) if full else candidates[at]
            if len(cuts):
                scores = _cut_scores(parents[at].values[rows], cuts, bins, weights[rows])
                best = max(best, (scores.max(), at, cuts[scores.argmax()]))
        score, at, cut = best
        if score == -np.inf:
            return []
        below, (lower, upper) = parents[at].values[rows] < cut, whole.sides[at]
        left = box(whole.key, {**whole.sides, at: (lower, cut)}, rows[below])
        right = box(whole.key, {**whole.sides, at: (cut, upper)}, rows[~below])
        gain = left.fit.log_likelihood + right.fit.log_likelihood - whole.fit.log_likelihood
        added = left.fit.parameters + right.fit.parameters + 1 - whole.fit.parameters
        if bic(gain, added, weights.sum()) <= 0:
            return []
        used[at].add(cut)
        return [left, right]

    waiting = deque(
        box(key, {at: (-np.inf, np.inf) for at, level in enumerate(key) if level == SMOOTH}, rows)
        for key, rows in strata(parents, len(weights))
    )
    boxes = []
    while waiting:
        whole = waiting.popleft()
        waiting.extend(parts := halves(whole))
        if not parts:
            boxes.append(whole)
    return boxes, used


def _place(box: _Box, axes: list[Axis]) -> list[int | slice]:
    """Return the part of each parent's axis that a box covers."""
    place: list[int | slice] = list(box.key)
    for at, axis in enumerate(axes):
        if isinstance(axis, Splines):
            covered = slice(*axis.knots[:-1].searchsorted(box.sides[at])) if at in box.sides else None
            place[at] = covered or axis.smooth_size + box.key[at]
    return place


def fit_family(
    family: Family, spans: Spans, basis: str = "polynomial", degree: int | None = None
) -> MoTBFCPD:
    """Fit a CPD that is constant in its parents on each hypercube, with Equation 2 for the child."""
    child, parents, sizes = family.child, family.parents, Sizes(basis, degree, final=False)
    check_family(family, "split")
    outcomes = outcomes_of(family, [], spans)
    boxes, used = _grow(family, outcomes, sizes)
    pooled = (fit_marginal(outcomes, sizes) if parents else boxes[0].fit).coefs
    axes: list[Axis] = []
    for parent, cuts in zip(parents, used):
        if parent.states is None:
            span = spans[parent.name]
            axes.append(Splines([span.lower, *sorted(cuts), span.upper], 0, recording=span.recording))
        else:
            axes.append(parent.states)

    size = max(len(pooled), *(len(box.fit.coefs) for box in boxes))
    pooled, shape = np.pad(pooled, (0, size - len(pooled))), [axis.size for axis in axes]
    check_size(family.columns, [size, *shape])
    table = np.multiply.outer(np.ones(shape), pooled)
    for box in boxes:
        table[tuple(_place(box, axes))] = blend(box.fit.coefs, pooled, family.weights[box.rows].sum())
    axis, matrix = axis_and_map(child, size, spans, basis, density=True)
    names = tuple(column.name for column in family.columns)
    term = Term(names, (axis, *axes), along(np.moveaxis(table, -1, 0), 0, matrix))
    cuts_made = len(boxes) - len({tuple(box.key) for box in boxes})
    parameters = sum(box.fit.parameters for box in boxes) + cuts_made
    highest = max(size - outcomes.count - 1, 0)
    return as_cpd(family, term, parameters, method="split", degree=highest, hypercubes=len(boxes))
