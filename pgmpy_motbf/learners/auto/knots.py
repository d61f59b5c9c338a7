"""Knots: as dense as each pilot is sharp, and nested across all the CPDs that share a variable.

A CPD asks for cells of width h(x), about one over the root of the pilot's Fisher information about the variable.
Knots then equidistribute 1 / h: they lie at whole values of its integral.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from math import prod
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d, uniform_filter1d

from ...bases import Splines
from ...data import Family
from .extent import Extent, Extents
from .local import LocalPilot
from .sample import Sample

LARGE_TABLE = 1_000_000
"""Coefficients past which a table gets cells that blur its pilot."""

TREND_SDS = 3.0
"""Standard deviations past its data for which a parent's trend is followed."""

# Coefficients up to which a table gets cells finer than it strictly needs.
_SMALL_TABLE = 20_000
# Squared cell widths, in the pilot's standard deviations and summed over the axes, that deconvolving undoes.
_LOSSLESS_BLUR = 1.5
# An axis is coarsened by this factor at a time, and by the second in all.
_COARSENING, _MOST_COARSENING = 1.15, 1000
# Cells that are wider than the pilot's spread by this factor blur it; and from the next, quadratics blur it less.
_BLURRED, _QUADRATIC = 0.9, 1.5
# Rows at which the pilot's sharpness is measured.
_PROBE_ROWS = 500
# Cells widen by `_GRADING` of their distance from finer ones; past the trend, to `_FAR_RANGES` ranges, by more.
_GRADING, _FAR_GRADING, _FAR_RANGES = 0.4, 1.4, 4.0
# The widest cell, in standard deviations, with which a sharp conditional still follows its trend past the data.
_TREND_CELL = 0.45
# How much wider than it asks a CPD's cell may be, to end on a knot that the variable already has.
_SLACK = 1.25
# Cells this many times wider than the typical one are in the void before a wild value, and widen fast.
_VOID = 100.0
# A cramped table moves its cells toward the rows: their gaps are smoothed over so many points, and a cell's log width
# changes by at most the second number times the third.
_SMOOTHED_POINTS, _MAX_PULL, _LOG_SPARSITY = 15, 0.5, (-2, 4)
# No cell is finer than these parts of: the gap between rows, the rounding unit, and the spread of the bulk.
_GAP_PART, _UNIT_PART, _BULK_PART = 0.02, 0.7, 1e-5
# One wild value can make the standard deviation wider than all the other rows, so the bulk spans at most so many of
# the close gaps, which are the given quantile of those averaged over so many rows.
_BULK_GAPS, _CLOSE_GAPS, _GAP_ROWS = 6e3, 0.1, 6
# B-splines resolve detail a little finer than their cells.
_RESOLVING = 1.3
# The step of a finite difference, as a part of the range between these quantiles.
_DIFFERENCE, _BULK = 1e-3, [0.8, 0.2]
# The weight of the squared slope in an estimate of information. It is noisier than the curvature.
_SLOPE_WEIGHT = 0.2
# Information is capped at this quantile, and averaged over one row in the second number, or at least the third.
_TAME, _WINDOWS, _LEAST_WINDOW = 0.99, 40, 9
# Where a pilot is flat, its spread is this many standard deviations.
_FLAT_SDS = 100.0
# However flat the pilot, a cell holds at most so many times its share of the rows. It is also no wider than its share
# of the second number of standard deviations, or else than the third.
_ROW_SHARES, _SPAN_SDS, _WIDE_SDS = 1.5, 8, 0.7
# New rows will also fall within a quarter of a standard deviation of the old, which these offsets and this step cover.
_NEAR_OFFSETS, _NEAR_STEP = np.arange(-5, 6), 0.05
# Rows that weigh less than this part of the usual, as in a class to which they do not belong, need no cells.
_WEIGHTLESS = 0.02
# A child gets so many times the least cells of a parent, since its density is read along them.
_CHILD_CELLS = 1.5
# Where the points of a grid lie in each half of a gap; and the finest cells in a gap that needs points before those.
_GAP_FRACTIONS, _VAST_GAP = np.geomspace(1e-3, 0.5, 12), 1e4
# The cells of a trend shrink with a table's other cells only down to this factor.
_LEAST_TREND_FACTOR = 0.8
# A step of coarsening counts as at least this blur and this saving, so that the axes take turns where it has neither.
_LEAST_BLUR, _LEAST_SAVING = 0.01, 1e-3
# A remainder of less than this part of a cell is shared among the others.
_REMAINDER = 0.3
# A variable in steps gets a flat cell for each, up to so many, if its pilot changes within this part of one.
_MAX_STEPS, _SHARP_STEP = 400, 0.5


class MeshSize(NamedTuple):
    """The widths of cells that one CPD asks for along one variable.

    Attributes
    ----------
    points : ndarray, (point,)
        Increasing values, at which the other arrays are given.
    spreads : ndarray
        The distance over which the pilot changes: for a normal child, its standard deviation.
    coarsest : ndarray
        The width that leaves a fair number of cells across the data, however flat the pilot is.
    row_gaps : ndarray
        The distance between rows. A table that is short of room gives up cells finer than this first.
    finest : float
        What the variable's rounding allows.
    row_weights : ndarray
        The share of the rows at each point.
    factor : float
        Cells are about this many spreads wide.
    cramped : bool
        Whether the table lacks room for cells that do not blur the pilot.
    """

    points: np.ndarray
    spreads: np.ndarray
    coarsest: np.ndarray
    row_gaps: np.ndarray
    finest: float
    row_weights: np.ndarray
    factor: float = 1.0
    cramped: bool = False

    @property
    def degree(self) -> int:
        """The degree of the B-splines."""
        return 2 if self.cramped and self.factor > _QUADRATIC else 3

    @property
    def widths(self) -> np.ndarray:
        """The widths that are asked for: `factor` times the spreads, within their bounds."""
        widths, excess = self.spreads * self.factor, self.factor - _BLURRED
        if self.cramped and excess > 0:
            # Blur costs each row that it falls on, so a table that is short of cells moves them to the rows.
            sparse = gaussian_filter1d(np.log(self.row_gaps + 1e-300), _SMOOTHED_POINTS) - np.log(
                self.spreads
            )
            widths *= np.exp(
                min(excess, _MAX_PULL) * np.clip(sparse - self.row_weights @ sparse, *_LOG_SPARSITY)
            )
        least = np.maximum(self.row_gaps * min(max(excess, _GAP_PART), 1.0), self.finest)
        return np.maximum(np.minimum(widths, self.coarsest * max(self.factor, 1.0)), least)

    def blur(self, geometric: bool) -> float:
        """Return the mean over the rows of the squared width of a cell, in units of the pilot's spread."""
        squares = (self.widths / self.spreads) ** 2
        return float(np.exp(self.row_weights @ np.log(squares)) if geometric else self.row_weights @ squares)

    def resolving(self, knots: np.ndarray) -> "MeshSize":
        """Return a size that is also about as fine as the cells between `knots`."""
        points = np.union1d(self.points, (knots[1:] + knots[:-1]) / 2)
        spreads, coarsest, gaps = (np.interp(points, self.points, values) for values in self[1:4])
        cells = np.diff(knots)[knots[1:-1].searchsorted(points)]
        weights = np.bincount(points.searchsorted(self.points), self.row_weights, len(points))
        return MeshSize(points, np.minimum(spreads, _RESOLVING * cells), coarsest, gaps, self.finest, weights)

    def scaled(self, factor: float) -> "MeshSize":
        """Return the size of cells that are wider by `factor`."""
        return self._replace(factor=self.factor * factor)


MeshSizes = dict[Hashable, MeshSize]


def information(
    log_density: Callable[[np.ndarray], np.ndarray], values: np.ndarray, extent: Extent
) -> np.ndarray:
    """Return each row's estimate of the Fisher information, by central differences of a log density l.

    Both -l'' and l'^2 have that mean. The second covers straight slopes, where the first is zero.
    `log_density` takes the values three times over.
    """
    bulk = min(extent.sd, np.subtract(*np.quantile(values, _BULK)) or np.inf)
    step = max(_DIFFERENCE * bulk, 1e-13 * abs(values[0]))
    centre = np.clip(values, values.min() + step, max(values.max() - step, values.min() + step))
    below, middle, above = log_density(np.concatenate([centre - step, centre, centre + step])).reshape(3, -1)
    curvature, slope = np.abs(above - 2 * middle + below), (above - below) / 2
    return ((1 - _SLOPE_WEIGHT) * curvature + _SLOPE_WEIGHT * slope**2) / step**2


def _lengths(points: np.ndarray, rows: float) -> np.ndarray:
    """Return the length that about `rows` of the increasing `points` take up around each one."""
    at, last = np.arange(len(points)), len(points) - 1
    lower, upper = np.maximum(at - rows / 2, 0), np.minimum(at + rows / 2, last)
    return (
        (np.interp(upper, at, points) - np.interp(lower, at, points)) * rows / np.maximum(upper - lower, 1e-9)
    )


def mesh_size(
    values: np.ndarray, information: np.ndarray, extent: Extent, cells: float, share: float = 1.0
) -> MeshSize:
    """Turn each row's Fisher information about a variable into widths, with at least `cells` across the data.

    `share` is the part of all rows that `values` are.
    """
    order = np.argsort(values)
    points, count = values[order], len(values)
    information = np.minimum(information[order], np.quantile(information, _TAME))
    information = uniform_filter1d(information, max(_LEAST_WINDOW, count // _WINDOWS), mode="reflect")
    spreads = 1 / np.sqrt(np.maximum(information, 0.0) + _FLAT_SDS**-2 / extent.sd**2)
    coarsest = np.minimum(
        _ROW_SHARES * _lengths(points, count / cells), extent.sd * max(_SPAN_SDS / cells, _WIDE_SDS)
    )
    step = _NEAR_STEP * min(extent.sd, 3 * (points[3 * count // 4] - points[count // 4]) or np.inf)
    middle = points[count // 2]
    near = middle + np.unique(np.unique(np.round((points - middle) / step))[:, None] + _NEAR_OFFSETS) * step
    filled = np.union1d(points, near[(near > extent.bounds[0]) & (near < extent.bounds[1])])
    gaps = _lengths(points, _GAP_ROWS) / _GAP_ROWS
    bulk = min(extent.sd, _BULK_GAPS * np.quantile(gaps, _CLOSE_GAPS) or np.inf)
    finest = max(
        _UNIT_PART * extent.column.resolution, _BULK_PART * bulk, 64 * np.spacing(np.median(np.abs(points)))
    )
    spreads, coarsest, gaps = (
        np.interp(filled, points, known) for known in (spreads, coarsest, share * gaps)
    )
    weights = np.bincount(filled.searchsorted(points), None, len(filled)) / count
    return MeshSize(filled, spreads, coarsest, gaps, finest, weights)


def _log_density_along(pilot: LocalPilot, rows: Family, at: int, values: np.ndarray) -> np.ndarray:
    """Return the log density of some `rows`, with the continuous column `at` moved to `values`."""
    sample = Sample.of(rows)
    if at:
        sample.inputs.numbers[sum(column.states is None for column in rows.columns[1:at])] = values
    return pilot.log_density(sample.x if at else values, sample.inputs, rows.child.recording.atoms)


def pilot_sizes(pilot: LocalPilot, family: Family, extents: Extents) -> MeshSizes:
    """Return, for each continuous variable of a family, cells about as wide as the pilot's spread."""
    usual = np.average(family.weights, weights=np.minimum(family.weights, 1.0))
    family = family.take(family.weights > _WEIGHTLESS * min(usual, 1.0))
    probe, cells, sizes = family.take(slice(_PROBE_ROWS)), max(4.0, family.weights.sum() ** 0.25), {}
    for at, column in enumerate(probe.columns):
        if column.states:
            continue
        extent, smooth = extents[column.name], np.flatnonzero(column.smooth)
        if len(smooth) < 4:
            points = np.linspace(extent.lowest, extent.highest, 8)
            sizes[column.name] = mesh_size(points, np.full(8, extent.sd**-2), extent, 4)
            continue
        values, thrice = column.values[smooth], probe.take(np.tile(smooth, 3))
        # A state's probability changes over half the distance that its information suggests.
        found = information(partial(_log_density_along, pilot, thrice, at), values, extent)
        found *= 4 if family.child.states else 1
        share = len(probe.weights) / len(family.weights)
        sizes[column.name] = mesh_size(values, found, extent, cells * (1 if at else _CHILD_CELLS), share)
    return sizes


def _graded(widths: np.ndarray, rise: np.ndarray) -> np.ndarray:
    """Return the greatest widths, within `widths`, that change no faster than `rise` does."""
    from_below = np.minimum.accumulate(widths - rise) + rise
    return np.minimum(from_below, np.minimum.accumulate((widths + rise)[::-1])[::-1] - rise)


@dataclass(frozen=True)
class _Grid:
    """Fine `points` over a variable, on which 1 / h is integrated: to the `trend`'s ends, and on to the far `ends`."""

    extent: Extent
    points: np.ndarray
    trend: tuple[float, float]
    ends: tuple[float, float]

    @classmethod
    def of(cls, extent: Extent, sizes: Sequence[MeshSize]) -> "_Grid":
        """Take the sizes' points, and fill each gap between them with points that crowd toward its two sides."""
        lowest, highest, (lower, upper) = extent.lowest, extent.highest, extent.bounds
        near, far = TREND_SDS * extent.sd, _FAR_RANGES * (highest - lowest)
        trend = max(lowest - near, lower), min(highest + near, upper)
        ends = max(lowest - near - far, lower), min(highest + near + far, upper)
        anchors = np.unique(np.concatenate([*(size.points for size in sizes), trend, ends]))
        anchors = anchors[(anchors >= ends[0]) & (anchors <= ends[1])]
        finest = min(size.widths.min() for size in sizes)
        wide = np.flatnonzero(np.diff(anchors) > finest / 2)
        starts, stops, gaps = anchors[wide], anchors[wide + 1], np.diff(anchors)[wide]
        steps = _GAP_FRACTIONS[:, None] * gaps
        # Beside a gap of many orders of magnitude, cells must still be seen to widen from the finest.
        doublings = (
            finest
            * 2.0 ** np.arange(np.log2(max(_GAP_FRACTIONS[0] * gaps.max(initial=0) / finest, 1.0)))[:, None]
        )
        vast = np.flatnonzero(gaps > _VAST_GAP * finest)
        first = np.minimum(doublings, steps[0, vast])
        parts = anchors, starts + steps, stops - steps[:-1], starts[vast] + first, stops[vast] - first
        return cls(extent, np.unique(np.concatenate([part.ravel() for part in parts])), trend, ends)

    def density(self, size: MeshSize) -> np.ndarray:
        """Return 1 / h at each point: what `size` asks, with cells that widen gradually away from its points."""
        grid, asked = self.points, size.widths
        widths, inside = np.full(len(grid), np.inf), np.clip(grid, *self.trend)
        np.minimum.at(widths, np.minimum(grid.searchsorted(size.points), len(grid) - 1), asked)
        trend_cell = _TREND_CELL * self.extent.sd * max(size.factor, _LEAST_TREND_FACTOR) ** 2
        for beyond, edge in (grid < size.points[0], asked[0]), (grid > size.points[-1], asked[-1]):
            widths[beyond & (inside == grid)] = max(edge, trend_cell)
        middle = min(int(size.row_weights.cumsum().searchsorted(0.5)), len(asked) - 1)
        origin, void = size.points[middle], _VOID * asked[middle]
        graded = _graded(widths, _GRADING * (inside - origin) + _FAR_GRADING * (grid - inside))
        if graded.max() > void:
            graded = np.minimum(
                graded * np.maximum(graded / void, 1), _graded(widths, _FAR_GRADING * (grid - origin))
            )
        return 1 / np.maximum(graded, size.finest)

    def cells_below(self, density: np.ndarray) -> np.ndarray:
        """Return the integral of a `density` up to each point."""
        return np.append(0.0, np.cumsum(np.diff(self.points) * np.sqrt(density[1:] * density[:-1])))

    def functions(self, size: MeshSize, child: bool) -> float:
        """Return roughly how many B-splines an axis of this size has."""
        low, high = np.interp(
            self.ends if child else self.trend, self.points, self.cells_below(self.density(size))
        )
        return float(high - low + size.degree + len(self.extent.column.recording.atoms) + 4 * child)


def within_budget(sizes: MeshSizes, family: Family, extents: Extents) -> MeshSizes:
    """Coarsen `sizes` until the table is small or its blur could no longer be undone; then until it is not large."""
    grids = {name: _Grid.of(extents[name], [size]) for name, size in sizes.items()}
    states = prod(column.states.size for column in family.columns if column.states)

    def cost(name: Hashable, size: MeshSize) -> tuple[float, float]:
        return grids[name].functions(size, name == family.child.name), size.blur(geometric=size.cramped)

    def blur_a_saving(name: Hashable) -> float:
        (fewer, blurred), (count, blur) = coarser[name], now[name]
        return (blurred - blur + _LEAST_BLUR) / max(1 - fewer / count, _LEAST_SAVING)

    for cramped, most_coefs, most_blur in (False, _SMALL_TABLE, _LOSSLESS_BLUR), (True, LARGE_TABLE, np.inf):
        sizes = {name: size._replace(cramped=cramped) for name, size in sizes.items()}
        now = {name: cost(name, size) for name, size in sizes.items()}
        coarser: dict[Hashable, tuple[float, float]] = {}
        while True:
            coefs, blur = (
                states * prod(count for count, _ in now.values()),
                sum(blur for _, blur in now.values()),
            )
            free = [name for name, size in sizes.items() if size.factor < _MOST_COARSENING]
            if coefs < most_coefs or blur >= most_blur or not free:
                break
            coarser |= {
                name: cost(name, sizes[name].scaled(_COARSENING)) for name in free if name not in coarser
            }
            name = min(free, key=blur_a_saving)
            sizes[name], now[name] = sizes[name].scaled(_COARSENING), coarser.pop(name)
        if coefs < LARGE_TABLE:
            break
    return sizes


def by_steps(axis: Splines, size: MeshSize, extent: Extent) -> Splines:
    """Return a basis that is constant on each step of a variable, if the pilot is too sharp for smooth splines.

    A child then follows the recorded value, and not the number that was rounded to it.
    """
    recording = axis.recording
    is_sharp = (size.spreads < _SHARP_STEP * recording.unit) & (size.widths <= recording.unit)
    if size.row_weights @ is_sharp < 0.5 or extent.highest - extent.lowest > _MAX_STEPS * recording.unit:
        return axis
    steps = np.arange(extent.lowest - recording.unit, extent.highest + 2 * recording.unit, recording.unit)
    ends = recording.boundary(recording.round(np.append(steps, axis.knots)), inclusive=True)
    knots = np.union1d(ends.clip(*axis.knots[[0, -1]]), axis.knots[[0, -1]])
    return Splines(knots, 0, axis.domain, recording)


@dataclass(frozen=True)
class Partition:
    """The `knots` of one variable, fine enough for every CPD; each takes some. Its density may have `jumps`."""

    grid: _Grid
    knots: np.ndarray
    jumps: list[float]

    @classmethod
    def of(cls, extent: Extent, sizes: Sequence[MeshSize], jumps: Sequence[float]) -> "Partition":
        """Equidistribute the finest of the `sizes`, between the ends and the `jumps`."""
        grid = _Grid.of(extent, sizes)
        jumps = [jump for jump in sorted({*jumps, extent.support[1]}) if grid.ends[0] < jump < grid.ends[1]]
        below = grid.cells_below(np.max([grid.density(size) for size in sizes], axis=0))
        fixed, knots = sorted({*grid.ends, *jumps}), []
        for low, high in pairwise(np.interp(fixed, grid.points, below)):
            steps = np.linspace(low, high, max(int(np.ceil(high - low - _REMAINDER)), 1) + 1)
            knots.append(np.interp(steps[1:-1], below, grid.points))
        return cls(grid, np.unique(np.concatenate([fixed, *knots])), jumps)

    def _subset(self, size: MeshSize, fixed: Sequence[float]) -> list[float]:
        """Return the fewest knots, with the `fixed` ones among them, whose cells are no wider than `size` asks."""
        below = np.interp(self.knots, self.grid.points, self.grid.cells_below(self.grid.density(size)))
        chosen = [fixed[0]]
        for at, stop in pairwise(self.knots.searchsorted(fixed)):
            while at < stop:
                at = min(max(int(below.searchsorted(below[at] + _SLACK, "right")) - 1, at + 1), stop)
                chosen.append(self.knots[at])
        return chosen

    def child_axis(self, size: MeshSize) -> Splines:
        """Return the basis for the variable's density, with jumps at its hard edges and where its support ends."""
        (first, last), extent = self.grid.ends, self.grid.extent
        knots, jumps = self._subset(size, [first, *self.jumps, last]), list(self.jumps)
        for end, bound, outer in zip((first, last), extent.support, extent.domain):
            if end == bound != outer:
                knots.append(outer)
                jumps.append(end)
        return Splines(
            np.sort(knots + jumps * size.degree), size.degree, extent.domain, extent.column.recording
        )

    def parent_axis(self, size: MeshSize) -> Splines:
        """Return the basis in which a CPD follows the variable, past which it acts as at the edge."""
        (lower, upper), extent = self.grid.trend, self.grid.extent
        first = max(int(self.knots.searchsorted(lower, "right")) - 1, 0)
        last = min(int(self.knots.searchsorted(upper)), len(self.knots) - 1)
        knots = self._subset(size, self.knots[[first, last]].tolist())
        return Splines(knots, size.degree, extent.domain, extent.column.recording)
