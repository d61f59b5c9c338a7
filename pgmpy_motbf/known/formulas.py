"""Turning a `DeterministicCPD` into terms.

A polynomial cannot put all its mass on a curve, so each value is shared between neighbouring knots. That
blur is the only error. It is measured by blurring as much again, and knots are added until it is small.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial, reduce
from math import prod

import numpy as np
from scipy.ndimage import maximum_filter1d
from scipy.sparse import csr_array, eye_array, kron

from ..bases import Axis, Splines
from ..limits import MAX_FORMULA_TABLE
from .additive import IDENTITY, LOG, find_sum
from .family import Tables, mesh
from .hats import (
    CHILD_BLUR,
    POINTS,
    blur,
    by_scores,
    cell_points,
    cumulative_gap,
    hats,
    outer_functions,
    prior_masses,
    shared,
)
from .measure import sparse_along
from .outcomes import Outcomes
from .spacing import Spacing, finest
from .sums import OnLattice, on_lattice

_PARENT_BLUR = 1 / 4
# So many formulas can each have a table that is as fine as is useful.
_PEERS = 3
_REMEDY = "or build it in steps: sums, and products of positive terms, may be long; other functions take two"


class Formula(Outcomes):
    """The steps from a user's formula to terms. It needs far more knots than others, so it picks its own."""

    chain = 1
    """The length of the longest chain of formulas that this one is in: their blurs add up along it."""
    peers = 1
    """The formulas in the network, which share the memory that is spent without need."""

    def signature(self) -> Hashable:
        """Return something unique: formulas are not shared."""
        return self

    def _methods(self) -> Iterator[tuple[Callable[..., "_OneTable | OnLattice | None"], float]]:
        """Yield the ways to hold the formula, the best first, each with the scale to start from."""
        usual = min(1.0, np.sqrt(1e-4 / self.accuracy.tolerance))
        chained = np.sqrt(min(1 + (self.chain - 1) / 5, 4))
        links = (IDENTITY, LOG) if self.smooth else (IDENTITY,)
        several = len(self.parents) > 1 and self.states is None
        if several and (additive := find_sum(self.values, self.parents, links)):
            long = chained > 1.2 or len(self.parents) > 4
            # The parents' knots seldom matter as much as the lattice's step.
            for thrifty in True, False:
                yield partial(on_lattice, self, additive, long=long, thrifty=thrifty), usual * chained
        yield self._one_table, usual

    def tables(self, axes: Sequence[Axis]) -> Tables:
        """Return terms that put the prior probability up to any value within the tolerance."""
        tolerance, least = self.accuracy.tolerance, np.inf
        for method, scale in self._methods():
            lasts, finer = [np.inf, np.inf], list[Spacing]()
            while (attempt := method(scale, finer)) is not None:
                error, child = attempt.errors.max(), attempt.child
                if error <= tolerance:
                    return attempt.tables()
                # The noise of the draws can hide the gain of one round.
                if error > 0.8 * lasts[-2]:
                    break
                lasts, least = [*lasts, error], min(least, error)
                # Errors at a few values, as at a pole, call for knots there; others for more everywhere.
                if isinstance(child, Splines) and child.degree:
                    parts = maximum_filter1d(attempt.errors[: child.smooth_size - 1], 5) / (0.6 * tolerance)
                    finer = [Spacing.of(child.edges, np.clip(parts, 1, 10) ** 0.7)]
                    error = error if isinstance(attempt, OnLattice) else np.quantile(attempt.errors, 0.9)
                scale *= 1.1 * max(np.sqrt(error / tolerance), 1.0)
        best = f"; the least error within it is {least:.2g}" if least < np.inf else ""
        raise self.family.too_large(f"{MAX_FORMULA_TABLE:.2g} coefficients{best}", _REMEDY)

    def _one_table(self, scale: float, finer: Sequence[Spacing]) -> "_OneTable | None":
        """Return one table at `scale` times the usual resolution, or None if it is too large."""
        parents, settings = self.parents, len(self.family.settings)
        graded, smooth = self.states is None and self.smooth, sum(prior.smooth for prior in parents)
        room = (5e6 if graded else 3e6 / self.axis.size) / settings
        room /= prod(prior.basis.size - 1 for prior in parents if not prior.smooth)
        power = 1 / max(smooth + graded, 1)
        spare = room * min(_PEERS / self.peers, 1.0) if graded else room
        cells = min(scale * min(800, spare**power), (5 * room) ** power)
        if smooth and cells < 4:
            return None
        # A table of states has room for knots far into the tails, where rare events are decided.
        tails = 1.0 if not graded else 0.06 if smooth > 1 else 0.3
        jumps = [self.thresholds(at) for at in range(len(parents))]
        for _ in range(4):
            axes = [hats(prior, by_scores(prior, cells, tails), own) for prior, own in zip(parents, jumps)]
            child = self.axis
            if graded:
                child = hats(self.prior, finest([by_scores(self.prior, cells, tails), *finer]))
            excess = settings * prod(float(axis.size) for axis in (child, *axes)) / MAX_FORMULA_TABLE
            if excess <= 1:
                return _OneTable(self, child, axes, {0: 1, 1: 4 * POINTS}.get(smooth, POINTS))
            cells /= 1.05 * excess**power
        return None


class _OneTable:
    """A formula as one table, from its values at a `number` of points about each knot.

    Attributes
    ----------
    errors : ndarray, (function of the child,)
        How far as much blur again moves the prior probability up to each function.
    """

    def __init__(self, formula: Outcomes, child: Axis, axes: Sequence[Splines], number: int) -> None:
        self.family, self.child, self.axes = formula.family, child, axes
        parents = list(zip(axes, formula.parents))
        points = [cell_points(axis, prior, at, number) for at, (axis, prior) in enumerate(parents)]
        shape = (*(axis.size for axis in axes), len(self.family.settings))
        values = (formula.values(mesh([x[point] for x in points])) for point in range(number))
        positions = (formula.positions(child, own).reshape(shape) for own in values)
        self._table = plain = blurred = shared(positions, child.size, number)
        for axis, prior in parents:
            masses = prior_masses(axis, prior)
            plain = np.einsum("ij...,j->i...", plain, masses)
            blurred = np.einsum("ij...,j->i...", blurred, masses @ blur(axis, _PARENT_BLUR))
        self.errors = cumulative_gap(plain, blurred, child)

    def tables(self) -> Tables:
        """Return the terms, with as much blur again as their shadow."""
        family, table = self.family, self._table
        blurs = [blur(axis, _PARENT_BLUR) for axis in self.axes]
        if isinstance(self.child, Splines):
            # Nearly all of the table is zeros.
            flat = blur(self.child, CHILD_BLUR).T @ csr_array(table.reshape(len(table), -1))
            shadow = (flat @ reduce(kron, [*blurs, eye_array(table.shape[-1])]).T).toarray(order="C")
            shadow[outer_functions(self.child)] *= 2
        else:
            shadow = table.copy()
            for at, (axis, matrix) in enumerate(zip(self.axes, blurs), 1):
                shadow = sparse_along(shadow, at, matrix)
                # Past the end of a parent's domain the variable might be in any state.
                np.moveaxis(shadow, at, 0)[outer_functions(axis)] += 1.0
        parents = dict(zip(family.continuous, self.axes))
        return family.tables(self.child, parents, table, shadow, smooth=not parents)
