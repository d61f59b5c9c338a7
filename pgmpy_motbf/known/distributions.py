"""Turning a `DistributionCPD` into terms."""

from collections.abc import Hashable, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from ..bases import Axis, Splines
from ..engine import ROWS, Integrator, Points, Term, Terms, index_axis, restrict
from ..projection import bin_edges
from .additive import Sum, find_sum
from .lattice import lattice_grid, noisy_lattice, summand_axis
from .laws import Choice, Law
from .measure import Projection, Tables, bin_shares, project, quartered
from .priors import DRAWS, Prior, reached
from .refine import MAX_TABLE, REMEDY, Problem, refine
from .spacing import Spacing
from .support import Support

# Up to this size one table is quicker to use than a lattice.
_SMALL_TABLE = 400_000


class _OfSum(NamedTuple):
    additive: Sum
    problem: Problem
    step: float


def _masses(laws: Sequence[Law | Choice], count: int, edges: np.ndarray | None) -> np.ndarray:
    tables = [law.probabilities if isinstance(law, Choice) else law.masses(edges) for law in laws]  # type: ignore[arg-type]
    return np.stack([np.broadcast_to(table, (len(table), count)) for table in tables], axis=-1)


class Distribution(Support):
    """The steps from a user's distribution to terms: its `demands` for knots, and then its `tables`."""

    _sum: _OfSum | None = None
    _last: tuple[list[Axis], Projection] | None = None

    def _problem(self, tolerance: float, width: int) -> Problem:
        def masses(points: Sequence[np.ndarray], edges: np.ndarray | None) -> np.ndarray:
            return (
                _masses(self.laws(points), len(points[0]), edges)
                if points
                else _masses(self._drawn, 1, edges)
            )

        return Problem(self.family, masses, list(self.family.continuous.values()), tolerance, width)

    def demands(self, tolerance: float, width: int) -> list[Axis]:
        """Return the axes, of the variable and then its continuous parents, that this CPD needs."""
        self._dense = problem = self._problem(tolerance, width)
        parents = problem.parents
        additive = find_sum(self._drivers, parents) if len(parents) > 1 else None
        start = [
            prior.splines(Spacing.of(prior.landmarks(), 1.0 if len(parents) < 4 else 0.5).knots())
            for prior in parents
        ]
        axes: list[Axis] = [self.axis, *start]
        if additive is not None:
            axes, self._sum = self._demands_of_sum(additive, problem)
            if self._size(axes) > _SMALL_TABLE:
                return axes
        self._last = refine(problem, axes)
        return self._last[0]

    def _size(self, axes: Sequence[Axis]) -> float:
        return prod(float(axis.size) for axis in axes) * len(self.family.settings)

    def _drivers(self, points: Sequence[np.ndarray]) -> np.ndarray | None:
        """Return the one parameter that the parents move, (point, setting); None if they move more."""
        # Some draws go along, so that the same parameter is seen to vary at any points.
        count = len(points[0])
        drivers: list = [
            law.driver()
            for law in self.laws([np.append(x, more[::64]) for x, more in zip(points, self.family.drawn)])
        ]
        if any(driver is None for driver in drivers):
            return None
        return np.stack(
            [np.broadcast_to(driver, count + 2 * DRAWS // 64)[:count] for driver in drivers], axis=-1
        )

    def _demands_of_sum(self, additive: Sum, dense: Problem) -> tuple[list[Axis], _OfSum]:
        totals = additive.total(self.family.drawn)
        draws = totals[np.arange(2 * DRAWS), np.arange(2 * DRAWS) % totals.shape[1]].reshape(2, DRAWS)
        low, high = reached(draws) if np.ptp(draws[0]) else (-1.0, 1.0)
        prior = Prior(Splines([low, high]), np.clip(draws, low, high), self.accuracy)

        def masses(points: Sequence[np.ndarray], edges: np.ndarray | None) -> np.ndarray:
            values = additive.link[1](additive.intercept[:, None] + points[0])
            laws = [law.driven(own) for law, own in zip(self._drawn, values)]
            # The lattice runs a little past what the parents can reach, where a parameter may be invalid.
            found = _masses(laws, len(points[0]), edges)
            valid = np.flatnonzero(np.isfinite(found).all(axis=(0, 2)))
            return found[:, np.clip(np.arange(found.shape[1]), valid[0], valid[-1])]

        problem = dense._replace(masses=masses, parents=[prior], tolerance=0.8 * dense.tolerance)
        (child, along), _ = refine(problem, [self.axis, prior.splines(Spacing.of(prior.landmarks()).knots())])
        assert isinstance(along, Splines)
        widths = Spacing.of(along.edges).at(draws[0])
        step = float(np.quantile(widths, 0.1)) * min(1.0, np.sqrt(2.5 / len(dense.parents)))
        of_sum = _OfSum(additive, problem, step)
        return [child, *self._summand_axes(of_sum)], of_sum

    def _summand_axes(self, of_sum: _OfSum) -> list[Splines]:
        parents, tolerance = self._dense.parents, self._dense.tolerance
        return [
            summand_axis(of_sum.additive, at, prior, of_sum.step, tolerance)
            for at, prior in enumerate(parents)
        ]

    def tables(self, axes: Sequence[Axis]) -> Tables:
        """Return the terms on `axes`, or on finer ones if these prove too coarse."""
        family = self.family
        if self._last and (self._sum is None or self._size(axes) <= 4 * _SMALL_TABLE):
            axes, found = (
                self._last if list(axes) == self._last[0] else refine(self._dense, axes, settled=True)
            )
            return self._finished([], dict(zip(family.continuous, axes[1:])), axes[0], found)
        assert self._sum
        of_sum, child = self._sum, axes[0]
        parents: list = list(axes[1:])
        for _ in range(6):
            lattice = noisy_lattice(family, of_sum.additive, parents, of_sum.step)
            size = len(lattice.sums) * max(child.size * len(family.settings), len(lattice.sums) / 4)
            if size > MAX_TABLE:
                break
            found = project(
                of_sum.problem.masses, child, [lattice_grid(lattice, len(parents), of_sum.problem.parents[0])]
            )
            tables = self._finished(
                lattice.terms, {lattice.name: index_axis(len(lattice.sums))}, child, found
            )
            if self._variation_at_draws(tables.terms) <= self._dense.tolerance:
                return tables
            of_sum = of_sum._replace(step=0.75 * of_sum.step)
            parents = [
                max(pair, key=lambda axis: axis.size) for pair in zip(parents, self._summand_axes(of_sum))
            ]
        raise family.too_large(f"{MAX_TABLE:.2g} coefficients", REMEDY)

    def _variation_at_draws(self, terms: Terms, count: int = 256) -> float:
        """Return the mean total variation over draws of the parents, under the worst setting."""
        family, child = self.family, terms[-1].axes[0]
        points = [x[:count] for x in family.drawn]
        rows = restrict(terms, Points(dict(zip(family.continuous, points))))
        fitted = (
            Integrator()
            .contract(rows, [family.variable, *family.states])
            .ordered([family.variable, ROWS, *family.states])
        )
        weights = fitted.coefs.reshape(child.size, -1) * child.integrals[:, None]
        edges = None
        if isinstance(child, Splines) and child.degree:
            edges = quartered(bin_edges(child))
            weights = bin_shares(child, edges) @ weights
        elif isinstance(child, Splines):
            edges, weights = np.arange(child.lower - 0.5, child.recording.atoms[-1] + 1), weights[1:]
        wanted = self._dense.masses(points, edges)
        return float(np.abs(weights.reshape(wanted.shape) - wanted).sum(axis=0).mean(axis=0).max() / 2)

    def _finished(
        self, links: Terms, parents: dict[Hashable, Axis], child: Axis, found: Projection
    ) -> Tables:
        family, weights = self.family, found.weights
        error = sum(found.errors) + found.clipped
        relative = np.minimum(error / (found.fitted + 1e-300), 1e6)
        if isinstance(child, Splines):
            for end, cut in zip((0, -1), child.recording.cut):
                relative[end] += cut
        weights = weights * self._possible(child, found)
        weights /= weights.sum(axis=0)
        doubt = np.maximum(relative - min(10 * self.accuracy.tolerance, 0.1), 0.0)
        if not self.smooth:
            weights, doubt = (np.insert(table, 0, 0.0, axis=0) for table in (weights, doubt))
        coefs = (weights.T / child.integrals).T
        term = Term(
            (family.variable, *parents, *family.states),
            (child, *parents.values(), *family.states.values()),
            np.ascontiguousarray(coefs).reshape(*coefs.shape[:-1], *family.shape),
        )
        shadow = term.with_coefs(term.coefs * (1 + doubt.reshape(term.coefs.shape)))
        rough = (found.wanted > 0.2 * found.wanted.max(axis=0)) & (
            sum(found.errors) - found.clipped > found.wanted / 2
        )
        smooth = (
            (found.wanted * rough).sum(axis=0).max(axis=-1) * found.prior
        ).sum() < self.accuracy.tolerance / 20
        return Tables([*links, term], [*links, shadow], bool(smooth))

    def _possible(self, child: Axis, found: Projection) -> np.ndarray:
        """Return False for the functions of the child that a setting rules out wholly."""
        shape = (len(found.wanted), *[1] * (found.wanted.ndim - 2), -1)
        if not isinstance(child, Splines):
            return np.reshape(found.wanted.any(axis=tuple(range(1, found.wanted.ndim - 1))), shape)
        centres = child.supports.mean(axis=1) if child.degree else np.array(child.recording.atoms)
        supports = [law.support() for law in self._drawn]  # type: ignore[union-attr]
        lows, highs = (
            np.array([np.ravel(end)[0] if np.ptp(np.nan_to_num(end)) == 0 else free for end in ends])
            for ends, free in zip(zip(*supports), (-np.inf, np.inf))
        )
        return ((centres[:, None] >= lows) & (centres[:, None] <= highs)).reshape(shape)
