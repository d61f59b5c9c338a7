"""The distribution of one variable given all the others: the step that Gibbs sampling repeats."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil, sqrt

import numpy as np

from ..bases import REAL, Axis, Basis, Cells, Curves, States, common_recording, legendre_transform
from ..engine import ROWS, Integrator, Points, Term, Terms, restrict, visible
from ..engine.arithmetic import LOGARITHMIC
from ..engine.compiler import MAX_ORDER
from ..engine.rules import GaussRule, shared_edges
from ..factors.sampling import choose
from .forward import Draws

# A product of too high a degree is held as a series of this order, on cells cut to the width of its peak.
_SERIES_ORDER = 24
# Entries of a block of rows, which stay in cache; and the rows that spread the cost of its calls.
_BLOCK_ENTRIES, _LEAST_ROWS = 250_000, 256


def _axes(variable: Hashable, factors: Iterable[Terms]) -> list:
    return [
        term.axes[term.variables.index(variable)]
        for terms in factors
        for term in terms
        if variable in term.variables
    ]


@dataclass(eq=False)
class Conditional:
    """One variable's part in a product of factors, whose hidden indices are summed out.

    Attributes
    ----------
    variable : Hashable
    axis : States or Cells
        That on which the distribution is written: its coefficients are values at nodes.
    rule : GaussRule or None
        The nodes of a continuous variable.
    alone : list
        The factors that have no other variable.
    linked : list of pairs
        The rest, each with its other variables.
    integrator : Integrator
    """

    variable: Hashable
    axis: Axis
    rule: GaussRule | None
    alone: list[Terms]
    linked: list[tuple[Terms, list[Hashable]]]
    integrator: Integrator

    @cached_property
    def _fixed(self) -> np.ndarray:
        return sum(map(self._logs, self.alone), np.zeros(self.axis.size))

    def _logs(self, terms: Terms) -> np.ndarray:
        """Return the log at the nodes, for each row if any, of terms that have no other variable."""
        term = terms[0] if len(terms) == 1 else self.integrator.contract(terms, [self.variable])
        assert isinstance(term, Term) and set(term.variables[:-1]) <= {ROWS}
        values = term.coefs
        if self.rule:
            values = self.rule.design(term.basis(self.variable)).along(values, values.ndim - 1)
        with np.errstate(divide="ignore"):
            return LOGARITHMIC.encode(values)

    def _blocks(self, count: int) -> list[slice]:
        step = max(_LEAST_ROWS, _BLOCK_ENTRIES // self.axis.size)
        return [slice(start, min(start + step, count)) for start in range(0, count, step)]

    def _densities(self, drawn: Draws, rows: slice) -> np.ndarray:
        """Return the (row, node) densities, each scaled to a peak of one."""
        logs = np.tile(self._fixed, (rows.stop - rows.start, 1))
        for terms, others in self.linked:
            logs += self._logs(restrict(terms, Points({other: drawn[other][rows] for other in others})))
        logs -= logs.max(axis=1, keepdims=True)
        return np.exp(logs, out=logs)

    def draw(self, drawn: Draws, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw the variable, not rounded, for each of `count` rows of the others."""
        parts = []
        for rows in self._blocks(count):
            densities = self._densities(drawn, rows)
            parts.append(_draw(self.rule, densities, rng) if self.rule else choose(densities, rng))
        return np.concatenate(parts)

    def average(self, drawn: Draws, weights: np.ndarray) -> Term:
        """Return the mean of the distributions over weighted rows: a marginal with no smoothing in it."""
        total = np.zeros(self.axis.size)
        for rows in self._blocks(len(weights)):
            densities = self._densities(drawn, rows)
            total += (weights[rows] / (densities @ self.axis.integrals)) @ densities
        return Term((self.variable,), (self.axis,), total / weights.sum())


def _draw(rule: GaussRule, densities: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw a cell or an atom for each row of (row, node) densities, then a point within the cell."""
    cells, count = rule.cells, len(densities)
    smooth = densities[:, : cells.smooth_size].reshape(count, -1, cells.order)
    masses = np.einsum("rcn,cn->rc", smooth, rule.weights[: cells.smooth_size].reshape(-1, cells.order))
    part = choose(np.hstack([masses, densities[:, cells.smooth_size :]]), rng)
    x = np.append(cells.edges[:-1], rule.atoms)[part]
    rows = np.flatnonzero(part < masses.shape[1])
    if len(rows):
        series = smooth[rows, part[rows]] @ legendre_transform(cells.order).T
        unit = Curves(np.array([0.0, 1.0]), (series / series[:, :1])[:, None], np.zeros((len(rows), 2)), REAL)
        upper = cells.edges[part[rows] + 1]
        inside = x[rows] + (upper - x[rows]) * unit.ppf(rng.random(len(rows)))
        x[rows] = np.minimum(inside, np.nextafter(upper, -np.inf))
    return x


def _cells(
    variable: Hashable, bases: list[Basis], alone: list[Terms], linked: list[Terms], integrator: Integrator
) -> Cells:
    """Return cells that hold a product exactly or, at a high degree, that are as narrow as its peak."""
    edges, degree = shared_edges(bases), sum(basis.degree for basis in bases)
    if degree < MAX_ORDER:
        return Cells(edges, degree + 1, recording=common_recording(bases))
    # A polynomial's peak narrows as the root of its degree, and a series spans about three such widths.
    moving = sum(basis.degree for basis in _axes(variable, linked))
    edges = np.unique(np.linspace(edges[:-1], edges[1:], 1 + max(1, ceil(sqrt(moving) / 3))))
    if alone:
        product = integrator.integrate([term for terms in alone for term in terms], [variable])
        edges = np.union1d(edges, np.clip(product.term.basis(variable).edges, edges[0], edges[-1]))
    return Cells(edges, _SERIES_ORDER, recording=common_recording(bases))


def conditional(variable: Hashable, factors: Sequence[Terms], integrator: Integrator) -> Conditional:
    """Return the conditional of a variable, from the `factors` that have it."""
    scopes = [(terms, [other for other in visible(terms) if other != variable]) for terms in factors]
    alone, linked = [terms for terms, others in scopes if not others], [scope for scope in scopes if scope[1]]
    axes = _axes(variable, factors)
    if isinstance(axes[0], States):
        return Conditional(variable, axes[0], None, alone, linked, integrator)
    cells = _cells(variable, axes, alone, [terms for terms, _ in linked], integrator)
    return Conditional(variable, cells, GaussRule(cells), alone, linked, integrator)


def conditionals(factors: Sequence[Terms], integrator: Integrator) -> dict[Hashable, Conditional]:
    """Return the conditional of each variable of a product of factors."""
    holders: dict[Hashable, list[Terms]] = {}
    for terms in factors:
        for variable in visible(terms):
            holders.setdefault(variable, []).append(terms)
    return {variable: conditional(variable, holding, integrator) for variable, holding in holders.items()}


def sweep(steps: Iterable[Conditional], drawn: Draws, count: int, rng: np.random.Generator) -> None:
    """Redraw some variables of `drawn` in turn, each given the latest values of the others."""
    for step in steps:
        drawn[step.variable] = step.draw(drawn, count, rng)
