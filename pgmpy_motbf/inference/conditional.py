"""The distribution of one variable given all the others: the step that Gibbs sampling repeats."""

from collections.abc import Hashable, Iterable, Sequence
from math import ceil, sqrt

import numpy as np

from ..bases import REAL, Axis, Basis, Cells, Curves, States, common_recording, legendre_transform
from ..engine import ROWS, Integrator, Points, Term, Terms, restrict, visible
from ..engine.arithmetic import LOGARITHMIC
from ..engine.rules import GaussRule, shared_edges
from ..factors.sampling import choose
from .ancestral import Draws

# Past this degree a product is held as a shorter series, on cells cut to the width of its peak.
_MAX_DEGREE, _SERIES_ORDER = 47, 24
_BLOCK_ENTRIES = 250_000


def _axes(variable: Hashable, factors: Iterable[Terms]) -> list:
    return [
        term.axes[term.variables.index(variable)]
        for terms in factors
        for term in terms
        if variable in term.variables
    ]


class Conditional:
    """One variable's share of a product of factors.

    Parameters
    ----------
    variable : Hashable
    factors : sequence of lists of terms
        Those that have the variable. The hidden indices of each are summed out.
    integrator : Integrator

    Attributes
    ----------
    axis : States or Cells
        The axis on which the distribution is written: its coefficients are values at nodes.
    rule : GaussRule or None
        The nodes of a continuous variable.
    """

    def __init__(self, variable: Hashable, factors: Sequence[Terms], integrator: Integrator) -> None:
        self.variable, self._integrator = variable, integrator
        others = [[other for other in visible(terms) if other != variable] for terms in factors]
        self._linked = [(terms, own) for terms, own in zip(factors, others) if own]
        alone = [terms for terms, own in zip(factors, others) if not own]
        axes = _axes(variable, factors)
        self.rule = None if isinstance(axes[0], States) else GaussRule(self._cells(axes, alone))
        self.axis: Axis = self.rule.cells if self.rule else axes[0]
        self._fixed = sum((self._logs(terms) for terms in alone), np.zeros(self.axis.size))

    def _cells(self, bases: list[Basis], alone: list[Terms]) -> Cells:
        edges, degree = shared_edges(bases), sum(basis.degree for basis in bases)
        if degree <= _MAX_DEGREE:
            return Cells(edges, degree + 1, recording=common_recording(bases))
        moving = sum(basis.degree for basis in _axes(self.variable, (terms for terms, _ in self._linked)))
        edges = np.unique(np.linspace(edges[:-1], edges[1:], 1 + max(1, ceil(sqrt(moving) / 3))))
        if alone:
            product = self._integrator.integrate([term for terms in alone for term in terms], [self.variable])
            peaked = product.term.basis(self.variable).edges
            edges = np.union1d(edges, np.clip(peaked, edges[0], edges[-1]))
        return Cells(edges, _SERIES_ORDER, recording=common_recording(bases))

    def _logs(self, terms: Terms) -> np.ndarray:
        """Return the log at the nodes, for each row if any, of terms that have no other variable."""
        term = terms[0] if len(terms) == 1 else self._integrator.contract(terms, [self.variable])
        assert isinstance(term, Term) and set(term.variables[:-1]) <= {ROWS}
        values = term.coefs
        if self.rule:
            values = self.rule.design(term.basis(self.variable)).along(values, values.ndim - 1)
        with np.errstate(divide="ignore"):
            return LOGARITHMIC.encode(values)

    def _blocks(self, count: int) -> list[slice]:
        step = max(256, _BLOCK_ENTRIES // self.axis.size)
        return [slice(start, min(start + step, count)) for start in range(0, count, step)]

    def _densities(self, drawn: Draws, rows: slice) -> np.ndarray:
        """Return the (row, node) densities, each scaled to a peak of one."""
        logs = np.tile(self._fixed, (rows.stop - rows.start, 1))
        for terms, others in self._linked:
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


def conditionals(factors: Sequence[Terms], integrator: Integrator) -> dict[Hashable, Conditional]:
    """Return the conditional of each variable of a product of factors."""
    holders: dict[Hashable, list[Terms]] = {}
    for terms in factors:
        for variable in visible(terms):
            holders.setdefault(variable, []).append(terms)
    return {variable: Conditional(variable, own, integrator) for variable, own in holders.items()}


def sweep(steps: Iterable[Conditional], drawn: Draws, count: int, rng: np.random.Generator) -> None:
    """Redraw some variables of `drawn` in turn, each given the latest values of the others."""
    for step in steps:
        drawn[step.variable] = step.draw(drawn, count, rng)
