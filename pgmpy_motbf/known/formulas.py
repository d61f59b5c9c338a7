"""Turning a `DeterministicCPD` into terms.

A polynomial cannot put all its mass on a curve, so each value is shared between neighbouring knots. That blur
is the only error. It is measured by blurring as much again, and the knots are moved closer until it is small.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import count
from math import prod

import numpy as np
from scipy.ndimage import gaussian_filter1d, maximum_filter1d
from scipy.signal import convolve
from scipy.sparse import csr_array, diags_array
from scipy.special import ndtr

from ..bases import Axis, Splines, States
from ..engine import Hidden, Term, Total, index_axis
from ..projection import bin_edges
from .additive import IDENTITY, LOG, Sum, find_sum
from .lattice import joined
from .measure import Tables, parent_points, sparse_along
from .outcomes import Outcomes
from .priors import DRAWS, Prior, mesh
from .spacing import Spacing, finest

MAX_TABLE = 30_000_000
"""Coefficients in one table of a formula, and entries in one step of adding up its lattice."""

_EASY_LATTICE = 1_500_000
_TAILS = 0.06
# Each knot stands for this many points of its cell. These strides put none of them on a diagonal.
_POINTS, _STRIDES = 16, (1, 7, 3, 5)
_REMEDY = "or build it in steps: sums and products of any length are cheap, as is any function of one or two parents"


def _spacing(prior: Prior, cells: float, tails: float) -> Spacing:
    """Return cells that are `tails` times as many, in normal scores, far out as the bulk adds to that."""
    values, scores = prior.ladders[0]
    grid = np.linspace(scores[0], scores[-1], 400)
    x = np.interp(grid, scores, values)
    density = tails + np.exp(-((grid[1:] + grid[:-1]) ** 2) / 20)
    if tails < 1:
        # Next to a bound, scores crowd into a stretch that holds no mass.
        by_width = 4 * np.diff(x) / np.median(np.diff(x)[170:230])
        density = np.minimum(density, np.maximum(by_width, 100 * np.exp(-(grid[1:] ** 2) / 2)))
    counted = np.append(0.0, np.cumsum(density))
    edges = np.interp(np.linspace(0, counted[-1], max(int(cells), 4))[1:-1], counted, x)
    points, widths = Spacing.of(np.unique([x[0], *edges, x[-1]]))
    # The draws' noise must not show in the knots: uneven cells shift mass.
    return Spacing(points, np.exp(gaussian_filter1d(np.log(widths), cells / 80, mode="nearest")))


def _knots(prior: Prior, cells: float, tails: float, jumps: Sequence[float] = ()) -> Splines:
    return prior.splines(_spacing(prior, cells, tails).knots(jumps, copies=2), degree=1)


def _cell_points(axis: Splines, prior: Prior, at: int, number: int) -> np.ndarray:
    """Return points spread evenly over the stretch nearest to each knot, with axes (point, function)."""
    points = np.tile(parent_points(axis, prior), (number, 1))
    if prior.smooth:
        # Where cells grow, the stretches are moved back so that each is centred on its knot.
        edges, gaps = bin_edges(axis), np.diff(axis.knots)
        edges[2:-2] -= np.clip((gaps[2:] - gaps[:-2]) / 8, -gaps[1:-1] / 4, gaps[1:-1] / 4) * (
            gaps[2:] * gaps[:-2] > 0
        )
        shares = ((np.arange(number) * _STRIDES[at % 4] + at) % number + 0.5) / number
        points[:, : axis.smooth_size] = edges[:-1] + shares[:, None] * np.diff(edges)
    return points


def _share(table: np.ndarray, centres: np.ndarray, values: np.ndarray, weights: np.ndarray | float) -> None:
    """Add to each column of a (centre, column) table its value, split between two centres so as to keep it."""
    position = np.interp(values, centres, np.arange(len(centres)))
    below, columns = np.minimum(position.astype(np.intp), len(centres) - 2), np.arange(len(values))
    table[below, columns] += weights * (below + 1 - position)
    table[below + 1, columns] += weights * (position - below)


def _centres(axis: Splines) -> np.ndarray:
    """Return the mean of each linear spline; but the ends for the outer two, which keeps a flat density flat."""
    centres = axis.knots.copy()
    centres[1:-1] += np.diff(centres, 2) / 3
    return centres


def _blur(axis: Axis, variance: float) -> csr_array:
    """Return the matrix that averages each knot with its neighbours, with this variance in squared cells."""
    left, right = np.zeros((2, axis.size))
    if isinstance(axis, Splines) and axis.degree:
        gaps = np.pad(np.diff(axis.knots), 1)
        share = variance / (gaps[:-1] + gaps[1:])
        left[: len(share)], right[: len(share)] = share * gaps[:-1], share * gaps[1:]
    return csr_array(diags_array([left[1:], 1 - left - right, right[:-1]], offsets=[-1, 0, 1]))


def _prior_masses(axis: Splines, prior: Prior) -> np.ndarray:
    masses = prior.masses(bin_edges(axis) if axis.degree else axis.edges)[0]
    return masses / masses.sum()


def _errors(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return how much two (value, setting) distributions differ in the probability up to each value."""
    return np.abs((first - second).cumsum(axis=0)).max(axis=1)


def _drift(x: np.ndarray, masses: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Return small moves that undo what a blur adds to the first three moments, so that chains do not widen."""
    masses = masses / masses.sum()
    spread = np.sqrt(masses @ (x - masses @ x) ** 2)
    scores = (x - masses @ x) / spread
    powers = np.clip(scores, -6, 6) ** np.arange(3)[:, None]
    added = np.array([0, masses @ variances / 2, masses @ (variances * powers[1])]) / spread
    moves = -np.linalg.lstsq(powers * masses @ powers.T, added)[0] @ powers
    return np.clip(moves, -np.sqrt(variances) / 4, np.sqrt(variances) / 4)


class Formula(Outcomes):
    """The steps from a user's formula to terms. It picks its own knots, since it needs far more than others."""

    def signature(self) -> Hashable:
        """Return something unique: formulas are not shared."""
        return self

    def demands(self, tolerance: float, width: int) -> list[Axis]:
        """Return no axes, and aim at this tolerance where that is cheap."""
        self._aim = tolerance
        return []

    def tables(self, axes: Sequence[Axis]) -> Tables:
        """Return terms that put the probability up to any value within the tolerance."""
        tolerance, additive = self.accuracy.tolerance, None
        if len(self.parents) > 1 and self.states is None:
            additive = find_sum(self.values, self.parents, (IDENTITY, LOG) if self.smooth else (IDENTITY,))
        least = np.inf
        for method in [self._dense] if additive is None else [partial(self._lattice, additive), self._dense]:
            aim = tolerance if method == self._dense else self._aim
            scale, last, self._finer = (
                min(1.0, np.sqrt(1e-4 / tolerance)) * np.sqrt(tolerance / aim),
                np.inf,
                [],
            )
            while (found := method(scale)) is not None:
                tables, errors = found
                error = errors.max()
                if error <= tolerance:
                    return tables
                if error > 0.9 * last:
                    break
                # Errors at a few values, as at a pole, call for knots there; the others for more everywhere.
                child, last, least = tables.terms[-1].axes[0], error, min(least, error)
                if isinstance(child, Splines) and child.degree:
                    parts = maximum_filter1d(errors[: child.smooth_size - 1], 5) / (0.6 * tolerance)
                    self._finer = [Spacing.of(child.edges, np.clip(parts, 1, 10) ** 0.7)]
                    error = np.quantile(errors, 0.9) if method == self._dense else error
                scale *= 1.1 * max(np.sqrt(error / tolerance), 1.0)
        best = f"; the least error within it is {least:.2g}" if least < np.inf else ""
        raise self.family.too_large(f"{MAX_TABLE:.2g} coefficients{best}", _REMEDY)

    def _own_axis(
        self, cells: float, tails: float, narrowest: Callable[[np.ndarray], np.ndarray] = np.zeros_like
    ) -> Axis:
        if isinstance(self.axis, States) or not self.smooth:
            return self.axis
        # Every setting gets its share of the knots, however rare it is.
        pooled = self._drawn[np.arange(2 * DRAWS), np.arange(2 * DRAWS) % self._drawn.shape[1]]
        prior = Prior(self.axis, pooled.reshape(2, DRAWS), self.accuracy)
        points, widths = finest([_spacing(prior, cells, tails), *self._finer])
        return prior.splines(Spacing(points, np.maximum(widths, narrowest(points))).knots(), degree=1)

    def _add(self, table: np.ndarray, child: Axis, values: np.ndarray, weight: float) -> None:
        """Add to each column of a (function of the child, column) table its value."""
        labels, first = self.labels(values), 0
        if isinstance(child, Splines):
            first = child.smooth_size
            if self.smooth:
                _share(table, _centres(child), values, weight * (labels < 0))
        exact = np.flatnonzero(labels >= 0)
        table[first + labels[exact], exact] += weight

    def _dense(self, scale: float) -> tuple[Tables, np.ndarray] | None:
        """Return one table and its error up to each value, or None if it is too large."""
        family, parents = self.family, self.parents
        graded = self.states is None and self.smooth
        smooth = sum(prior.smooth for prior in parents)
        room = (5e6 if graded else 3e6 / self.axis.size) / len(family.settings)
        room /= prod(prior.basis.size - 1 for prior in parents if not prior.smooth)
        most = (5 * room) ** (1 / max(smooth + graded, 1))
        cells = min(scale * min(800, most / 5 ** (1 / max(smooth + graded, 1))), most)
        if smooth and cells < 4:
            return None
        axes = [
            _knots(prior, cells, (_TAILS if smooth > 1 else 0.3) if graded else 1.0, self.thresholds(at))
            for at, prior in enumerate(parents)
        ]
        child = self._own_axis(cells, _TAILS if smooth > 1 else 0.3)
        shape = (child.size, *(axis.size for axis in axes), len(family.settings))
        if prod(map(float, shape)) > MAX_TABLE:
            return None
        number = {0: 1, 1: 4 * _POINTS}.get(smooth, _POINTS)
        points = [
            _cell_points(axis, prior, at, number) for at, (axis, prior) in enumerate(zip(axes, parents))
        ]
        table = np.zeros((child.size, prod(shape[1:])))
        for point in range(number):
            self._add(table, child, self.values(mesh([x[point] for x in points])).ravel(), 1 / number)
        table = table.reshape(shape)
        shadow = sparse_along(table, 0, _blur(child, 1 / 3).T)
        for at, axis in enumerate(axes):
            shadow = sparse_along(shadow, at + 1, _blur(axis, 1 / 4))
        marginals = [table, shadow]
        for axis, prior in zip(axes, parents):
            marginals = [np.tensordot(own, _prior_masses(axis, prior), (1, 0)) for own in marginals]
        for at, (axis, prior) in enumerate(zip(axes, parents)):
            # Past the end of a parent's domain the variable might be in any state.
            for end, cut in zip((0, axis.smooth_size - 1) if prior.smooth else (1, -1), axis.recording.cut):
                shadow[(slice(None),) * (at + 1) + (end,)] += cut and self.states is not None
        given = dict(zip(family.continuous, axes))
        return self._finished([], child, given, table, shadow), _errors(*marginals)

    def _finished(
        self,
        links: list[Term | Total],
        child: Axis,
        given: dict[Hashable, Axis],
        table: np.ndarray,
        shadow: np.ndarray,
    ) -> Tables:
        family = self.family
        if isinstance(child, Splines):
            for end, cut in zip((0, child.smooth_size - 1) if self.smooth else (1, -1), child.recording.cut):
                shadow[end] *= 1 + cut
        variables = (family.variable, *given, *family.states)
        axes = (child, *given.values(), *family.states.values())
        terms = [
            Term(
                variables,
                axes,
                np.ascontiguousarray((own.T / child.integrals).T).reshape([axis.size for axis in axes]),
            )
            for own in (table, shadow)
        ]
        return Tables([*links, terms[0]], [*links, terms[1]], smooth=not self.parents)

    def _lattice(self, additive: Sum, scale: float) -> tuple[Tables, np.ndarray] | None:
        """Return the terms of a sum and their error up to each value, or None if they cannot be made."""
        family, parents, settings = self.family, self.parents, len(self.family.settings)
        atoms = self.axis.recording.atoms  # type: ignore[union-attr]
        axes = [_knots(prior, 400 * scale, 0.3) for prior in parents]
        cell_values = [
            additive.summand(at, _cell_points(axis, prior, 0, _POINTS).ravel()).reshape(_POINTS, -1)
            for at, (axis, prior) in enumerate(zip(axes, parents))
        ]
        totals = additive.total(family.drawn)[:DRAWS]
        low, high = np.quantile(totals, [0.16, 0.84], axis=0)
        spreads = np.where(high > low, (high - low) / 2, totals.std(axis=0))
        step = 0.04 * spreads[spreads > 0].min(initial=np.inf) / np.sqrt(len(parents)) / scale
        if not self.smooth:
            step = 1.0
        flagged = bool(atoms) and self.smooth
        if (
            not np.isfinite([step, *(np.ptp(values) for values in cell_values)]).all()
            or (not self.smooth and any((values % 1).any() for values in cell_values))
            or (flagged and any(len(prior.basis.recording.atoms) != 1 for prior in parents))
        ):
            return None
        lowest = [values.min() for values in cell_values]
        positions = [(values - low) / step for values, low in zip(cell_values, lowest)]
        masses = [
            np.repeat(_prior_masses(axis, prior), settings) / settings for axis, prior in zip(axes, parents)
        ]
        size, lost = self._lattice_size(positions, masses, (totals.max() - sum(lowest)) / step)
        child = self._own_axis(
            500 * scale, 0.3, lambda y: step * (y if additive.link is LOG else np.ones_like(y))
        )
        largest = size * max(min(size, max(own.max() for own in positions)), child.size * settings)
        if largest > MAX_TABLE:
            return None
        tables, marginal, blur = [], np.ones(1), self.smooth / 12
        at_atoms = np.ones(1) * flagged
        for axis, own, mass in zip(axes, positions, masses):
            points = np.arange(min(int(own.max()) + 2, size))
            table = np.zeros((len(points), own.shape[1]))
            for values in own:
                _share(table, points, values, 1 / _POINTS)
            # The width of a knot's hat has twice the variance of the points of its cell.
            inside = own.max(axis=0) < size - 1
            blur += (mass * inside) @ (3 * own.var(axis=0) + ((own % 1) * (1 - own % 1)).mean(axis=0))
            marginal = np.maximum(convolve(marginal, table @ mass)[:size], 0.0)
            if flagged:
                at_atoms = convolve(at_atoms, table[:, -settings:] @ mass[-settings:])[:size]
            tables.append(table.reshape(len(points), axis.size, settings))
        lattice = joined(family, axes, tables, sum(lowest), step, size)
        sums, marginal = lattice.sums, np.maximum(marginal - at_atoms, 0.0)
        if self.smooth:
            assert isinstance(child, Splines)
            knots = additive.link[0](child.knots) - additive.intercept[0]
            widths = np.interp(sums, knots[1:], np.nan_to_num(np.diff(knots), posinf=0.0))
            sums = sums + _drift(sums, marginal, blur * step**2 + widths**2 / 3)
        table = np.zeros((child.size, len(sums) * settings))
        if self.smooth:
            for offset in (np.arange(_POINTS) + 0.5) / _POINTS - 0.5:
                values = additive.link[1]((sums + offset * step)[:, None] + additive.intercept)
                _share(table, _centres(child), values.ravel(), 1 / _POINTS)  # type: ignore[union-attr]
        else:
            self._add(table, child, (sums[:, None] + additive.intercept).ravel(), 1.0)
        table = table.reshape(child.size, len(sums), settings)
        shadow = sparse_along(table, 0, _blur(child, 1 / 3).T)
        if blur > 0:
            # A narrow Gaussian on a lattice has less than its variance, so mix a wider one in.
            wide = max(blur, 1.0)
            shadow += blur / wide * (gaussian_filter1d(shadow, np.sqrt(wide), axis=1, mode="mirror") - shadow)
        error = _errors(*(np.tensordot(own, marginal, (1, 0)) for own in (table, shadow))) + lost
        top = slice(-max(len(sums) // 50, 1), None)
        if lost:
            # What is lost could lie anywhere past the top of the lattice.
            past = table[:, -1].cumsum(axis=0) > 0
            past[child.smooth_size :] &= not self.smooth  # type: ignore[union-attr]
            weight = np.clip(lost / (marginal[top].sum() + 1e-300), 1.0, 1e6)
            shadow[:, top] += (weight * past / past.sum(axis=0))[:, None]
        links, given = lattice.terms, {lattice.name: index_axis(len(sums))}
        if flagged:
            flags = self._flags(axes, len(links))
            links, given = [*links, *flags], {**given, flags[-1].variables[0]: index_axis(2)}
            exact = np.zeros_like(table)
            together = self.values([np.array(prior.basis.recording.atoms) for prior in parents])[0]
            exact[child.smooth_size + self.labels(together), :, np.arange(settings)] = 1.0  # type: ignore[union-attr]
            table, shadow = (np.stack([exact, own], axis=2) for own in (table, shadow))
        return self._finished(links, child, given, table, shadow), error  # type: ignore[arg-type]

    def _lattice_size(
        self, positions: list[np.ndarray], masses: list[np.ndarray], drawn: float
    ) -> tuple[int, float]:
        """Return where to end the lattice, as far out as is cheap, and the prior probability that is lost."""
        full = sum(int(own.max()) + 1 for own in positions) + 1
        widest = max(own.max() for own in positions)
        # On a coarser lattice, with a last point for all that is past the largest size.
        end = min(full, 50_000)
        coarse, points = end / 2000, np.arange(2002)
        marginal = np.ones(1)
        for own, mass in zip(positions, masses):
            table = np.zeros((len(points), own.shape[1]))
            _share(table, points, own.mean(axis=0) / coarse, 1.0)
            marginal = np.convolve(marginal, table @ mass)
            marginal = np.append(marginal[: len(points) - 1], marginal[len(points) - 1 :].sum())
        beyond = marginal[::-1].cumsum()[::-1]
        for tail in np.geomspace(ndtr(-self.accuracy.reach), self.accuracy.tolerance / 50, 12):
            last = min(int((beyond > tail).sum()), len(beyond) - 1)
            size = int(max(last * coarse, min(drawn, end)) + 2)
            if size * min(size, widest) <= _EASY_LATTICE:
                break
        return (size, max(float(beyond[last]), 1e-300)) if size < full else (full, 0.0)

    def _flags(self, axes: Sequence[Splines], first: int) -> list[Term]:
        """Return a chain of hidden flags whose last is zero exactly when every parent is at its atom."""
        names, flag = (Hidden(self.family.variable, number) for number in count(first)), index_axis(2)
        terms: list[Term] = []
        for parent, axis in zip(self.family.continuous, axes):
            off = np.arange(axis.size) < axis.smooth_size
            table = np.array([[~off, np.zeros_like(off)], [off, np.ones_like(off)]], dtype=float)
            if terms:
                terms.append(Term((next(names), terms[-1].variables[0], parent), (flag, flag, axis), table))
            else:
                terms.append(Term((next(names), parent), (flag, axis), table[:, 0]))
        return terms
