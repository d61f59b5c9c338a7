"""Knots: as dense as each pilot is sharp, and nested across all the CPDs that share a variable."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d, uniform_filter1d

from ...bases import Splines
from .extent import Extent

# Cells that are wider than the pilot's spread by this factor blur it; and from the next, quadratics blur it less.
_BLURRED, _QUADRATIC = 0.9, 1.5
# A parent's trend is followed for this many standard deviations past the data. There cells widen by
# `_GRADING` of their distance from finer ones; farther out, to `_FAR_RANGES` ranges, by `_FAR_GRADING`.
TREND_SDS, _FAR_RANGES = 3.0, 4.0
_GRADING, _FAR_GRADING = 0.4, 1.4
# The widest cell, in standard deviations, with which a sharp conditional still follows its trend there.
_TREND_CELL = 0.45
# How much wider than it asks a CPD's cell may be, to end on a knot that the variable already has.
_SLACK = 1.25
# Cells this many times wider than the typical one are in the void before a wild value, and widen fast.
_VOID = 100.0


class Need(NamedTuple):
    """The widths of cells that one CPD wants at some increasing `points` of one variable.

    Attributes
    ----------
    widths : ndarray
        About the pilot's own spread, times `factor`.
    coarsest : ndarray
        What leaves a fair number of cells across the data, however flat the pilot is.
    spacing : ndarray
        The distance between rows. A table that is short of room gives up cells finer than this first.
    finest : float
        What the variable's rounding allows.
    rows : ndarray
        The share of the rows at each point.
    short : bool
        Whether the table lacks room for cells that do not blur the pilot.
    """

    points: np.ndarray
    widths: np.ndarray
    coarsest: np.ndarray
    spacing: np.ndarray
    finest: float
    rows: np.ndarray
    factor: float = 1.0
    short: bool = False

    @property
    def degree(self) -> int:
        """The degree of the B-splines."""
        return 2 if self.short and self.factor > _QUADRATIC else 3

    @property
    def wanted(self) -> np.ndarray:
        """The widths within their bounds."""
        widths = self.widths * self.factor
        if self.short and self.factor > _BLURRED:
            # Blur costs each row that it falls on, so a table that is short of cells moves them to the rows.
            sparse = gaussian_filter1d(np.log(self.spacing + 1e-300), 15) - np.log(self.widths)
            widths *= np.exp(min(self.factor - _BLURRED, 0.5) * np.clip(sparse - self.rows @ sparse, -2, 4))
        least = np.maximum(self.spacing * np.clip(self.factor - _BLURRED, 0.02, 1.0), self.finest)
        return np.maximum(np.minimum(widths, self.coarsest * max(self.factor, 1.0)), least)

    def joined(self, knots: np.ndarray) -> "Need":
        """Return the need that also resolves the cells between `knots`."""
        points = np.union1d(self.points, (knots[1:] + knots[:-1]) / 2)
        widths, coarsest, spacing = (np.interp(points, self.points, own) for own in self[1:4])
        cells = np.diff(knots)[knots[1:-1].searchsorted(points)]
        rows = np.bincount(points.searchsorted(self.points), self.rows, len(points))
        return Need(points, np.minimum(widths, 1.3 * cells), coarsest, spacing, self.finest, rows)

    def scaled(self, factor: float) -> "Need":
        """Return the need for cells that are wider by `factor`."""
        return self._replace(factor=self.factor * factor)


def _spans(points: np.ndarray, rows: float) -> np.ndarray:
    """Return the length that about `rows` of the increasing `points` take up around each one."""
    at, last = np.arange(len(points)), len(points) - 1
    lower, upper = np.maximum(at - rows / 2, 0), np.minimum(at + rows / 2, last)
    lengths = np.interp(upper, at, points) - np.interp(lower, at, points)
    return lengths * rows / np.maximum(upper - lower, 1e-9)


def need_of(
    values: np.ndarray, information: np.ndarray, extent: Extent, cells: float, share: float = 1.0
) -> Need:
    """Turn each row's Fisher information about a variable into widths, with at least `cells` across the data.

    `share` is the part of all rows that `values` are.
    """
    order = np.argsort(values)
    points, count = values[order], len(values)
    information = np.minimum(information[order], np.quantile(information, 0.99))
    information = uniform_filter1d(information, max(9, count // 40), mode="reflect")
    widths = 1 / np.sqrt(np.maximum(information, 0.0) + 1e-4 / extent.sd**2)
    coarsest = np.minimum(1.5 * _spans(points, count / cells), extent.sd * max(8 / cells, 0.7))
    # New rows will also fall in the short gaps between these, and just past them.
    step = 0.05 * min(extent.sd, 3 * (points[3 * count // 4] - points[count // 4]) or np.inf)
    middle = points[count // 2]
    filler = np.unique(np.round((points - middle) / step))[:, None] + np.arange(-5, 6)
    filler = middle + np.unique(filler) * step
    filled = np.union1d(points, filler[(filler > extent.bounds[0]) & (filler < extent.bounds[1])])
    # One wild value can make the standard deviation wider than all the other rows.
    spread = min(extent.sd, 1e3 * np.quantile(_spans(points, 6), 0.1) or np.inf)
    finest = max(0.7 * extent.column.resolution, 1e-5 * spread, 64 * np.spacing(np.median(np.abs(points))))
    widths, coarsest, spacing = (
        np.interp(filled, points, own) for own in (widths, coarsest, share * _spans(points, 6) / 6)
    )
    return Need(
        filled,
        widths,
        coarsest,
        spacing,
        finest,
        np.bincount(filled.searchsorted(points), None, len(filled)) / count,
    )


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


def _graded(widths: np.ndarray, rise: np.ndarray) -> np.ndarray:
    """Return the greatest widths, within `widths`, that change no faster than `rise` does."""
    from_below = np.minimum.accumulate(widths - rise) + rise
    return np.minimum(from_below, np.minimum.accumulate((widths + rise)[::-1])[::-1] - rise)


class Ruler:
    """A fine grid over one variable, along which the cells that a `Need` asks for are counted."""

    def __init__(self, extent: Extent, needs: Sequence[Need]) -> None:
        self.extent = extent
        lowest, highest, (lower, upper) = extent.lowest, extent.highest, extent.bounds
        near, far = TREND_SDS * extent.sd, _FAR_RANGES * (highest - lowest)
        self.trend = max(lowest - near, lower), min(highest + near, upper)
        self.ends = max(lowest - near - far, lower), min(highest + near + far, upper)
        anchors = np.unique(np.concatenate([*(need.points for need in needs), self.trend, self.ends]))
        anchors = anchors[(anchors >= self.ends[0]) & (anchors <= self.ends[1])]
        finest = min(need.wanted.min() for need in needs)
        wide = np.flatnonzero(np.diff(anchors) > finest / 2)
        gaps = np.diff(anchors)[wide]
        steps = np.geomspace(1e-3, 0.5, 12)[:, None] * gaps
        # Beside a gap of many orders of magnitude, cells must still be seen to widen from the finest.
        ladder = finest * 2.0 ** np.arange(np.log2(max(1e-3 * gaps.max(initial=0) / finest, 1.0)))[:, None]
        vast = np.flatnonzero(gaps > 1e4 * finest)
        rungs = np.minimum(ladder, steps[0, vast])
        starts, stops = anchors[wide], anchors[wide + 1]
        parts = anchors, starts + steps, stops - steps[:-1], starts[vast] + rungs, stops[vast] - rungs
        self.grid = np.unique(np.concatenate([part.ravel() for part in parts]))

    def density(self, need: Need) -> np.ndarray:
        """Return the cells a unit at each grid point: what `need` asks, graded away from its points."""
        grid = self.grid
        widths, wanted = np.full(len(grid), np.inf), need.wanted
        at = np.minimum(grid.searchsorted(need.points), len(grid) - 1)
        np.minimum.at(widths, at, wanted)
        inside = np.clip(grid, *self.trend)
        for beyond, edge in (grid < need.points[0], wanted[0]), (grid > need.points[-1], wanted[-1]):
            widths[beyond & (inside == grid)] = max(
                edge, _TREND_CELL * self.extent.sd * max(need.factor, 0.8) ** 2
            )
        middle = min(int(need.rows.cumsum().searchsorted(0.5)), len(wanted) - 1)
        origin, void = need.points[middle], _VOID * wanted[middle]
        graded = _graded(widths, _GRADING * (inside - origin) + _FAR_GRADING * (grid - inside))
        if graded.max() > void:
            graded = np.minimum(
                graded * np.maximum(graded / void, 1), _graded(widths, _FAR_GRADING * (grid - origin))
            )
        return 1 / np.maximum(graded, need.finest)

    def count(self, density: np.ndarray) -> np.ndarray:
        """Return the number of cells below each grid point."""
        return np.append(0.0, np.cumsum(np.diff(self.grid) * np.sqrt(density[1:] * density[:-1])))

    def functions(self, need: Need, child: bool) -> float:
        """Return roughly how many B-splines an axis with this need has."""
        ends = np.interp(self.ends if child else self.trend, self.grid, self.count(self.density(need)))
        return float(ends[1] - ends[0] + need.degree + len(self.extent.column.recording.atoms) + 4 * child)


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
        self.jumps = [
            jump for jump in sorted({*jumps, extent.support[1]}) if ruler.ends[0] < jump < ruler.ends[1]
        ]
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
        return Splines(
            np.sort(knots + jumps * need.degree), need.degree, extent.domain, extent.column.recording
        )

    def parent_axis(self, need: Need) -> Splines:
        """Return the basis in which a CPD follows the variable, past which it acts as at the edge."""
        lower, upper = self.ruler.trend
        first = max(int(self.knots.searchsorted(lower, "right")) - 1, 0)
        last = min(int(self.knots.searchsorted(upper)), len(self.knots) - 1)
        knots = self._subset(need, self.knots[[first, last]].tolist())
        return Splines(knots, need.degree, self.extent.domain, self.extent.column.recording)
