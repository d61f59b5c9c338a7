"""Knots: as dense as each pilot is sharp, and nested across all the CPDs that share a variable."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter1d

from ...bases import Splines
from .extent import Extent

DEGREE = 3
# A parent's trend is followed for this many standard deviations past the data. There cells widen by
# `_GRADING` of their distance from finer ones; farther out, to `_FAR_RANGES` ranges, by `_FAR_GRADING`.
_TREND_SDS, _FAR_RANGES = 2.5, 4.0
_GRADING, _FAR_GRADING = 0.4, 1.6
# How much wider than it asks a CPD's cell may be, to end on a knot that the variable already has.
_SLACK = 1.25


class Need(NamedTuple):
    """The widths of cells that one CPD wants at some increasing `points` of one variable.

    `finest` is the width that no coarsening or refinement goes below, `coarsest` that which none goes above.
    """

    points: np.ndarray
    widths: np.ndarray
    finest: np.ndarray
    coarsest: np.ndarray

    def scaled(self, factor: float) -> "Need":
        """Return the need for cells that are wider by `factor`."""
        return self._replace(widths=self.widths * factor, coarsest=self.coarsest * max(factor, 1.0))


def _spans(points: np.ndarray, rows: float) -> np.ndarray:
    """Return the length that about `rows` of the increasing `points` take up around each one."""
    at, last = np.arange(len(points)), len(points) - 1
    lower, upper = np.maximum(at - rows / 2, 0), np.minimum(at + rows / 2, last)
    return (
        (np.interp(upper, at, points) - np.interp(lower, at, points)) * rows / np.maximum(upper - lower, 1e-9)
    )


def need_of(values: np.ndarray, information: np.ndarray, extent: Extent, cells: float) -> Need:
    """Turn each row's Fisher information about a variable into widths, with at least `cells` across the data."""
    order = np.argsort(values)
    points, count = values[order], len(values)
    information = np.minimum(information[order], np.quantile(information, 0.99))
    information = uniform_filter1d(information, max(9, count // 40), mode="reflect")
    # Where rows are few and far between, fine cells would cost much and gain little.
    finest = np.maximum(0.4 * _spans(points, 2), max(0.7 * extent.column.resolution, 1e-5 * extent.sd))
    finest = np.maximum(finest, 64 * np.spacing(np.abs(points)))
    coarsest = np.minimum(1.5 * _spans(points, count / cells), extent.sd * max(8 / cells, 0.7))
    return Need(points, 1 / np.sqrt(np.maximum(information, 0.0) + 1e-4 / extent.sd**2), finest, coarsest)


def information(
    function: Callable[[np.ndarray], np.ndarray], values: np.ndarray, extent: Extent
) -> np.ndarray:
    """Return an estimate for each row of the Fisher information of a log density, from its first two differences."""
    step = max(
        1e-3 * min(extent.sd, np.subtract(*np.quantile(values, [0.8, 0.2])) or np.inf), 1e-13 * abs(values[0])
    )
    centre = np.clip(values, values.min() + step, max(values.max() - step, values.min() + step))
    below, middle, above = function(np.concatenate([centre - step, centre, centre + step])).reshape(3, -1)
    return (0.8 * np.abs(above - 2 * middle + below) + 0.05 * (above - below) ** 2) / step**2


class Ruler:
    """A fine grid over one variable, along which the cells that a `Need` asks for are counted."""

    def __init__(self, extent: Extent, needs: Sequence[Need]) -> None:
        self.extent = extent
        lowest, highest, (lower, upper) = extent.lowest, extent.highest, extent.bounds
        near, far = _TREND_SDS * extent.sd, _FAR_RANGES * (highest - lowest)
        self.trend = max(lowest - near, lower), min(highest + near, upper)
        self.ends = max(lowest - near - far, lower), min(highest + near + far, upper)
        anchors = np.unique(np.concatenate([*(need.points for need in needs), self.trend, self.ends]))
        anchors = anchors[(anchors >= self.ends[0]) & (anchors <= self.ends[1])]
        finest = min(max(need.finest.min(), np.minimum(need.widths, need.coarsest).min()) for need in needs)
        wide = np.flatnonzero(np.diff(anchors) > finest / 2)
        shares = np.geomspace(1e-3, 0.5, 12)
        between = anchors[wide, None] + np.diff(anchors)[wide, None] * np.append(shares, 1 - shares[:-1])
        self.grid = np.union1d(anchors, between)

    def density(self, need: Need) -> np.ndarray:
        """Return the cells a unit at each grid point: what `need` asks, graded away from its points."""
        grid = self.grid
        widths = np.full(len(grid), np.inf)
        at = np.minimum(grid.searchsorted(need.points), len(grid) - 1)
        np.minimum.at(widths, at, np.maximum(np.minimum(need.widths, need.coarsest), need.finest))
        inside = np.clip(grid, *self.trend)
        rise = _GRADING * (inside - inside[0]) + _FAR_GRADING * (grid - inside)
        from_below = np.minimum.accumulate(widths - rise) + rise
        return 1 / np.minimum(from_below, np.minimum.accumulate((widths + rise)[::-1])[::-1] - rise)

    def count(self, density: np.ndarray) -> np.ndarray:
        """Return the number of cells below each grid point."""
        return np.append(0.0, np.cumsum(np.diff(self.grid) * np.sqrt(density[1:] * density[:-1])))

    def functions(self, need: Need, child: bool) -> float:
        """Return roughly how many B-splines an axis with this need has."""
        ends = np.interp(self.ends if child else self.trend, self.grid, self.count(self.density(need)))
        return float(ends[1] - ends[0] + DEGREE + len(self.extent.column.recording.atoms) + 4 * child)


class Partition:
    """The knots of one variable, fine enough for every CPD; each CPD takes some of them.

    Parameters
    ----------
    extent : Extent
    needs : sequence of Need
    jumps : sequence of float
        Where the variable's own density may jump.
    """

    def __init__(self, extent: Extent, needs: Sequence[Need], jumps: Sequence[float]) -> None:
        self.extent, self.ruler = extent, Ruler(extent, needs)
        ruler = self.ruler
        self.jumps = [jump for jump in jumps if ruler.ends[0] < jump < ruler.ends[1]]
        counted = ruler.count(np.max([ruler.density(need) for need in needs], axis=0))
        fixed, knots = sorted({*ruler.ends, *self.jumps}), []
        for start, stop in pairwise(fixed):
            low, high = np.interp([start, stop], ruler.grid, counted)
            steps = np.linspace(low, high, max(int(np.ceil(high - low - 0.3)), 1) + 1)
            knots.append(np.interp(steps[1:-1], counted, ruler.grid))
        self.knots = np.unique(np.concatenate([fixed, *knots]))

    def _subset(self, need: Need, fixed: Sequence[float]) -> list[float]:
        counted = np.interp(self.knots, self.ruler.grid, self.ruler.count(self.ruler.density(need)))
        chosen = [fixed[0]]
        for at, stop in pairwise(self.knots.searchsorted(fixed)):
            while at < stop:
                at = min(max(int(counted.searchsorted(counted[at] + _SLACK, "right")) - 1, at + 1), stop)
                chosen.append(self.knots[at])
        return chosen

    def child_axis(self, need: Need) -> Splines:
        """Return the basis for the variable's own density, with jumps at its hard edges and where its support ends."""
        (first, last), extent = self.ruler.ends, self.extent
        knots, jumps = self._subset(need, [first, *self.jumps, last]), list(self.jumps)
        for end, bound, outer in zip((first, last), extent.support, extent.domain):
            if end == bound != outer:
                knots.append(outer)
                jumps.append(end)
        return Splines(np.sort(knots + jumps * DEGREE), DEGREE, extent.domain, extent.column.recording)

    def parent_axis(self, need: Need) -> Splines:
        """Return the basis in which a CPD follows the variable, past which it acts as at the edge."""
        lower, upper = self.ruler.trend
        first = max(int(self.knots.searchsorted(lower, "right")) - 1, 0)
        last = min(int(self.knots.searchsorted(upper)), len(self.knots) - 1)
        knots = self._subset(need, self.knots[[first, last]].tolist())
        return Splines(knots, DEGREE, self.extent.domain, self.extent.column.recording)
