"""Turning a `DistributionCPD` into terms: one table, or a lattice if its parents act as one sum."""

from collections.abc import Sequence
from math import prod

from ..bases import Axis
from .additive import find_sum
from .family import Tables
from .finish import finished
from .lattice import OfSum
from .refine import Problem, first_axes, probe, respaced, settle
from .support import Support

# Up to this size one table is quicker to use than a lattice. Other CPDs' knots may then double it.
_SMALL_TABLE = 400_000


class Distribution(Support):
    """The steps from a user's distribution to terms: its `demands` for knots, and then its `tables`."""

    _sum: OfSum | None = None
    _small = True

    def demands(self, tolerance: float, width: int) -> list[Axis]:
        """Return the axes, of the variable and then its continuous parents, that this CPD needs."""
        parents = list(self.family.continuous.values())
        self._problem = problem = Problem(self.family, self.masses, self.bounds, parents, tolerance, width)
        additive = find_sum(self.drivers, parents) if len(parents) > 1 else None
        if additive is None:
            return probe(problem, first_axes(problem, self.axis))
        self._sum = OfSum(self, problem, additive)
        axes = self._sum.demands()
        self._small = self._size(axes) <= _SMALL_TABLE
        if not self._small:
            return axes
        # One table needs fewer knots than a lattice does.
        return probe(problem, [respaced(axis, 0.8) for axis in axes] if problem.regular else axes)

    def _size(self, axes: Sequence[Axis]) -> float:
        return prod(float(axis.size) for axis in axes) * len(self.family.settings)

    def tables(self, axes: Sequence[Axis]) -> Tables:
        """Return the terms on `axes`, or on finer ones if these prove too coarse."""
        if self._sum and not (self._small and self._size(axes) <= 2 * _SMALL_TABLE):
            return self._sum.tables(axes)
        (child, *parents), found = settle(self._problem, axes)
        return finished(self._problem, child, dict(zip(self.family.continuous, parents)), found)
