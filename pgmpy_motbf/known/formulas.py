"""Turning a `DeterministicCPD` into terms.

A polynomial cannot put all its mass on a curve, so each value is shared between neighbouring knots. That
blur is the only error. It is measured by blurring as much again, and knots are added until it is small.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from math import prod

import numpy as np
from scipy.ndimage import maximum_filter1d

from ..bases import Axis, Splines
from ..engine import Term
from .additive import IDENTITY, LOG, find_sum
from .hats import POINTS, blur, cell_points, hats, outer_functions, prior_masses
from .measure import Tables, sparse_along
from .outcomes import Outcomes
from .priors import mesh
from .spacing import Spacing
from .sums import MAX_TABLE, Attempt, cumulative_gap, on_lattice

_REMEDY = "or build it in steps: sums, and products of positive terms, may be long; other functions take two"


class Formula(Outcomes):
    """The steps from a user's formula to terms. It needs far more knots than others, so it picks its own."""

    def signature(self) -> Hashable:
        """Return something unique: formulas are not shared."""
        return self

    def demands(self, tolerance: float, width: int) -> list[Axis]:
        """Return no axes. A `tolerance` under the network's is the share of a link in a chain of formulas."""
        self._chained = np.sqrt(self.accuracy.tolerance / tolerance)
        return []

    def tables(self, axes: Sequence[Axis]) -> Tables:
        """Return terms that put the prior probability up to any value within the tolerance."""
        tolerance, least = self.accuracy.tolerance, np.inf
        usual = min(1.0, np.sqrt(1e-4 / tolerance))
        methods: list[tuple[Callable[..., Attempt | None], float]] = [(self._dense, usual)]
        if len(self.parents) > 1 and self.states is None:
            additive = find_sum(self.values, self.parents, (IDENTITY, LOG) if self.smooth else (IDENTITY,))
            long = self._chained > 1.2 or len(self.parents) > 4
            if additive:
                methods.insert(0, (partial(on_lattice, self, additive, long=long), usual * self._chained))
        for method, scale in methods:
            last, finer = np.inf, list[Spacing]()
            while (attempt := method(scale, finer)) is not None:
                error, child = attempt.errors.max(), attempt.axes[self.family.variable]
                if error <= tolerance:
                    return self._finished(attempt)
                if error > 0.9 * last:
                    break
                last, least = error, min(least, error)
                # Errors at a few values, as at a pole, call for knots there; others for more everywhere.
                if isinstance(child, Splines) and child.degree:
                    parts = maximum_filter1d(attempt.errors[: child.smooth_size - 1], 5) / (0.6 * tolerance)
                    finer = [Spacing.of(child.edges, np.clip(parts, 1, 10) ** 0.7)]
                    error = error if attempt.links else np.quantile(attempt.errors, 0.9)
                scale *= 1.1 * max(np.sqrt(error / tolerance), 1.0)
        best = f"; the least error within it is {least:.2g}" if least < np.inf else ""
        raise self.family.too_large(f"{MAX_TABLE:.2g} coefficients{best}", _REMEDY)

    def _dense(self, scale: float, finer: Sequence[Spacing]) -> Attempt | None:
        """Return one table at `scale` times the usual resolution, or None if it is too large."""
        family, parents = self.family, self.parents
        graded, smooth = self.states is None and self.smooth, sum(prior.smooth for prior in parents)
        room = (5e6 if graded else 3e6 / self.axis.size) / len(family.settings)
        room /= prod(prior.basis.size - 1 for prior in parents if not prior.smooth)
        power = 1 / max(smooth + graded, 1)
        cells = min(scale * min(800, room**power), (5 * room) ** power)
        if smooth and cells < 4:
            return None
        # A table of states has room for knots far into the tails, where rare events are decided.
        tails = 1.0 if not graded else 0.06 if smooth > 1 else 0.3
        jumps = [self.thresholds(at) for at in range(len(parents))]
        for _ in range(4):
            axes = [hats(prior, cells, tails, own) for prior, own in zip(parents, jumps)]
            child = self.own_axis(cells, tails, finer) if graded else self.axis
            shape = (child.size, *(axis.size for axis in axes), len(family.settings))
            if (excess := prod(map(float, shape)) / MAX_TABLE) <= 1:
                break
            cells /= 1.05 * excess**power
        else:
            return None
        number = {0: 1, 1: 4 * POINTS}.get(smooth, POINTS)
        points = [cell_points(*pair, at, number) for at, pair in enumerate(zip(axes, parents))]
        table = np.zeros((child.size, prod(shape[1:])))
        for point in range(number):
            self.add(table, child, self.values(mesh([x[point] for x in points])).ravel(), 1 / number)
        table = table.reshape(shape)
        shadow = sparse_along(table, 0, blur(child, 1 / 3).T)
        for at, axis in enumerate(axes):
            shadow = sparse_along(shadow, at + 1, blur(axis, 1 / 4))
        marginals = [table, shadow]
        for axis, prior in zip(axes, parents):
            marginals = [np.tensordot(own, prior_masses(axis, prior), (1, 0)) for own in marginals]
        errors = cumulative_gap(*marginals)
        for at, axis in enumerate(axes if self.states else ()):
            # Past the end of a parent's domain the variable might be in any state.
            shadow[(slice(None),) * (at + 1) + (outer_functions(axis),)] += 1.0
        return Attempt(
            [], {family.variable: child, **dict(zip(family.continuous, axes))}, table, shadow, errors
        )

    def _finished(self, attempt: Attempt) -> Tables:
        axes = {**attempt.axes, **self.family.states}
        child, shape = axes[self.family.variable], [axis.size for axis in axes.values()]
        if isinstance(child, Splines):
            attempt.shadow[outer_functions(child)] *= 2
        own, shadow = (
            Term(
                tuple(axes),
                tuple(axes.values()),
                np.ascontiguousarray((table.T / child.integrals).T).reshape(shape),
            )
            for table in (attempt.table, attempt.shadow)
        )
        return Tables([*attempt.links, own], [*attempt.links, shadow], smooth=not self.parents)
