"""From a sympy expression to a table of coefficients."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from fractions import Fraction
from functools import cache
from itertools import product
from numbers import Number
from typing import Any

import numpy as np
import sympy
from sympy.core.relational import Relational

from ..bases import Axis, Cells, Recording, States
from ..engine.terms import Term
from ..limits import check_coefficients
from .expand import Expansion, Unsupported, expand, node_powers, polynomials
from .names import symbols
from .regions import WAY_OUT, Grid, as_piecewise, state_test


def parse(
    expression: Any,
    domains: Mapping[Any, Any] | None = None,
    state_names: Mapping[Any, Iterable[Hashable]] | None = None,
    variables: Sequence[Hashable] = (),
) -> Term:
    """Return the term that equals a piecewise polynomial, or polynomial times exponentials.

    Parameters
    ----------
    expression : sympy expression, Poly, number or dict
        Conditions compare one variable with a number, or a discrete one with a state. Where none holds
        the value is zero. ``Eq(x, value)`` gives a continuous variable an atom: a value that holds a
        probability, not a density, unless it only closes the open end of a piece. A dict has an expression for
        each state, or for each tuple of states in the order of `state_names`.
    domains : dict, optional
        The (lower, upper) bounds of continuous variables, by name or symbol. Not needed for a variable
        if the expression is zero outside a bounded range of it.
    state_names : dict, optional
        The states of each discrete variable.
    variables : sequence, optional
        Nodes for symbols to stand for, if their names are not strings.

    Returns
    -------
    Term
        Over `variables`, then those of `domains` and `state_names`, then the other symbols by name.

    Examples
    --------
    >>> x = sympy.Symbol("x")
    >>> term = parse(sympy.Max(0, 1 - abs(x)))
    >>> term.axes, round(float(term.summed(["x"]).coefs), 12)
    (([-1, 1],), 1.0)
    """
    domains, state_names = domains or {}, state_names or {}
    given = [*variables, *domains, *state_names]
    spelled = symbols(dict.fromkeys(key for key in given if not isinstance(key, sympy.Symbol)))
    names = {key: spelled.get(key, key).name for key in given}
    nodes = {name: name for name in names.values()} | {names[node]: node for node in spelled}
    discrete = {names[key]: _states(nodes[names[key]], states) for key, states in state_names.items()}
    bounds = {names[key]: _bounds(nodes[names[key]], domain) for key, domain in domains.items()}
    if both := [nodes[name] for name in bounds if name in discrete]:
        raise ValueError(f"{both[0]!r} is in both domains and state_names; keep it in one.")

    cases = _cases(expression, discrete, nodes)
    parts = set().union(*(case.atoms(Relational, sympy.Symbol) for case in cases.values()))
    comparisons = [part for part in parts if isinstance(part, Relational)]
    states = {test[1] for comparison in comparisons if (test := state_test(comparison, discrete))}
    free = {part.name for part in parts - states if part.is_Symbol}
    nodes |= {name: name for name in sorted(free - nodes.keys())}
    grid = Grid(nodes, discrete, comparisons)
    term = _on_grid(grid, cases, bounds)
    points = [(name, x) for name, x in grid.open_ends if _closes_a_piece(term, nodes[name], x)]
    return _on_grid(Grid(nodes, discrete, comparisons, points), cases, bounds) if points else term


def _closes_a_piece(term: Term, node: Hashable, x: float) -> bool:
    """Tell whether an atom at `x` is only the density's value there, as sympy writes the peak of a triangle.

    It then equals the limit from one side, and is not what brings the total to one.
    """
    basis = term.axis(node)
    if isinstance(basis, States) or x not in basis.recording.atoms:
        return False
    totals = term.summed([node]).coefs, term.summed(term.variables).coefs
    if any(np.allclose(total, 1) for total in totals):
        return False
    coefs = np.moveaxis(term.coefs, term.variables.index(node), -1)
    at_atom = coefs[..., basis.smooth_size + basis.recording.atoms.index(x)]
    sides = np.nextafter(x, [-np.inf, np.inf])
    index, values = basis.local(sides[(basis.lower <= sides) & (sides <= basis.upper)], atoms=False)
    limits = np.moveaxis((coefs[..., index] * values).sum(axis=-1), -1, 0)
    return bool(np.isclose(limits, at_atom, rtol=0, atol=1e-9 * np.abs(coefs).max()).any(axis=0).all())


def _on_grid(
    grid: Grid, cases: Mapping[tuple[int, ...], sympy.Expr], bounds: Mapping[str, tuple[float, float]]
) -> Term:
    """Return the term that equals `cases` on the hypercubes of `grid` that are within `bounds`."""
    nodes, discrete, continuous = grid.nodes, grid.discrete, list(grid.lines)
    check_coefficients(math.prod(grid.shape), "This expression", "Write it as several smaller factors.")
    # Each hypercube is labelled with the number of its function.
    functions = {sympy.S.Zero: 0}
    labels = np.zeros(grid.shape, dtype=np.intp)
    for codes, case in cases.items():
        where = np.ones(grid.shape, dtype=bool)
        for name, code in zip(discrete, codes):
            where &= grid.at_state(name, code)
        for function, mask in grid.branches(case, where):
            is_zero = function.is_Number and not function
            labels[mask] = 0 if is_zero else functions.setdefault(function, len(functions))

    partitions = {}
    # Declared domains go first: what lies outside them must not widen the others.
    for name in sorted(continuous, key=lambda name: name not in bounds):
        labels, partitions[name] = _clipped(grid, name, labels, bounds.get(name, (-math.inf, math.inf)))
    written = list(functions)
    expansions = {int(label): _expanded(written[label], continuous) for label in np.unique(labels)}
    axes: list[Axis] = []
    for at, name in enumerate(nodes):
        if name in discrete:
            axes.append(discrete[name])
        else:
            labels, basis = _basis(labels, at, *partitions[name], expansions, continuous.index(name))
            axes.append(basis)
    return Term(tuple(nodes.values()), tuple(axes), _tabulated(axes, labels, expansions, written))


def _states(node: Hashable, names: Iterable[Hashable]) -> States:
    states = States(names)
    if isinstance(names, str) or not states.size or len(set(states.names)) < states.size:
        raise ValueError(f"The states of {node!r} must be a list of distinct names; got {names!r}.")
    return states


def _bounds(node: Hashable, domain: Any) -> tuple[float, float]:
    try:
        lower, upper = map(float, domain.args[:2] if isinstance(domain, sympy.Interval) else domain)
    except (TypeError, ValueError):
        lower = upper = math.nan
    if not lower < upper:
        raise ValueError(f"The domain of {node!r} must be (lower, upper) with lower < upper; got {domain!r}.")
    return lower, upper


def _expression(value: Any) -> sympy.Expr:
    if isinstance(value, sympy.Poly):
        value = value.as_expr()
    elif isinstance(value, Number):
        value = sympy.sympify(value, strict=True)
    if not isinstance(value, sympy.Expr):
        raise TypeError(
            f"Expected a sympy expression, a Poly or a number; got {value!r}. Text is never evaluated: "
            "build the expression from sympy.Symbol."
        )
    return as_piecewise(value)


def _cases(
    expression: Any, discrete: Mapping[str, States], nodes: Mapping[str, Hashable]
) -> dict[tuple[int, ...], sympy.Expr]:
    """Return the expression for each tuple of state codes, or the only one under the empty tuple."""
    if not isinstance(expression, Mapping):
        return {(): _expression(expression)}
    owners, axes = [nodes[name] for name in discrete], list(discrete.values())
    cases = {}
    for key, value in expression.items():
        whole = not isinstance(key, tuple) or (len(axes) == 1 and axes[0].find(key) >= 0)
        states = (key,) if whole else key
        if len(states) != len(axes):
            raise ValueError(f"The key {key!r} must hold one state for each of state_names, here {owners}.")
        codes = tuple(axis.code(state, owner) for axis, state, owner in zip(axes, states, owners))
        if codes in cases:
            raise ValueError(f"The key {key!r} repeats the states of an earlier key.")
        cases[codes] = _expression(value)
    for codes in product(*(range(axis.size) for axis in axes)):
        if codes not in cases:
            missing = {owner: axis.names[code] for owner, axis, code in zip(owners, axes, codes)}
            raise ValueError(f"There is no expression for {missing}; give 0 if it cannot happen.")
    return cases


def _clipped(
    grid: Grid, name: str, labels: np.ndarray, bounds: tuple[float, float]
) -> tuple[np.ndarray, tuple[np.ndarray, Recording]]:
    """Cut one axis down to its domain, and join neighbouring cells that have the same functions."""
    at, line = list(grid.nodes).index(name), grid.lines[name]
    cuts = np.array(list(line.cuts))
    rows = np.moveaxis(labels, at, 0).reshape(labels.shape[at], -1)
    live = np.flatnonzero(rows[: len(cuts) + 1].any(axis=1))
    thresholds = [-math.inf, *line.cuts.values(), math.inf]
    if not len(live) and len(cuts):
        # A function that is zero everywhere keeps the range of its thresholds.
        live = np.array([1, len(cuts) - 1])
    support = (thresholds[live[0]], thresholds[live[-1] + 1]) if len(live) else bounds
    lower, upper = (found if math.isinf(bound) else bound for bound, found in zip(bounds, support))
    if not -math.inf < lower < upper < math.inf:
        node = grid.nodes[name]
        raise ValueError(
            f"{node!r} needs a bounded domain: pass domains={{{node!r}: (lower, upper)}}, or list its "
            "states in state_names."
        )
    # The outer edges always belong to the domain, whether the comparison was strict or not.
    start = math.nextafter(lower, math.inf)
    inner = cuts[(cuts > start) & (cuts < upper)]
    cells = cuts.searchsorted([start, *inner], "right")
    changes = (rows[cells[1:]] != rows[cells[:-1]]).any(axis=1)
    atoms = {
        atom: row for row, atom in enumerate(line.atoms, len(cuts) + 1) if bounds[0] <= atom <= bounds[1]
    }
    kept = [cells[0], *cells[1:][changes], *atoms.values()]
    return labels.take(kept, at), (np.array([lower, *inner[changes], upper]), Recording(atoms=tuple(atoms)))


def _expanded(function: sympy.Expr, names: Sequence[str]) -> Expansion:
    try:
        return expand(function, names)
    except Unsupported as error:
        raise ValueError(
            f"The piece {function} holds {error}, but a piece must be a sum of real, finite polynomials, "
            f"each perhaps times exp(a*x + b*y + ...). {WAY_OUT}"
        ) from None


def _basis(
    labels: np.ndarray,
    at: int,
    edges: np.ndarray,
    recording: Recording,
    expansions: Mapping[int, Expansion],
    position: int,
) -> tuple[np.ndarray, Cells]:
    """Return the labels on the cells of a basis that holds every power and rate of a variable, and that basis."""
    keys = [key for expansion in expansions.values() for key in expansion]
    order = 1 + max((key[position] for key in keys), default=0)
    rates = sorted({float(key[len(key) // 2 + position]) for key in keys}) or [0.0]
    basis = Cells.spanning(edges, order, rates, recording)
    homes = edges[1:-1].searchsorted(basis.edges[:-1], "right")
    check_coefficients(labels.size / labels.shape[at] * len(homes), "This expression", "Narrow its domains.")
    return labels.take([*homes, *range(len(edges) - 1, labels.shape[at])], at), basis


def _place(basis: Cells, cell: int, rate: Fraction) -> tuple[slice, Fraction]:
    """Return the functions of a rate on a cell (or, past the cells, an atom), and where it is anchored."""
    cells, rates, order = basis.shape
    if cell >= cells:
        start = basis.smooth_size + cell - cells
        return slice(start, start + 1), Fraction(basis.recording.atoms[cell - cells])
    which = basis.rates.index(float(rate))
    start = (cell * rates + which) * order
    return slice(start, start + order), Fraction(basis.anchors[cell, which])


def _tabulated(
    axes: Sequence[Axis],
    labels: np.ndarray,
    expansions: Mapping[int, Expansion],
    written: Sequence[sympy.Expr],
) -> np.ndarray:
    """Return the coefficients: each polynomial's values at the nodes, exact until one last division."""
    shape = [axis.size for axis in axes]
    check_coefficients(math.prod(shape), "This expression", "Use fewer pieces or lower degrees.")
    coefs = np.zeros(shape)
    bases = {at: axis for at, axis in enumerate(axes) if isinstance(axis, Cells)}
    tables = {label: polynomials(expansion, len(bases)) for label, expansion in expansions.items()}
    powers = cache(node_powers)
    for cube in np.argwhere(labels).tolist():
        label = int(labels[tuple(cube)])
        for (*rates, exponent), (values, divisor) in tables[label].items():
            block: list[Any] = list(cube)
            for (at, basis), rate in zip(bases.items(), rates):
                matrix, scale = powers(basis, cube[at])
                values, divisor = np.tensordot(values, matrix[:, : len(values)], (0, 1)), divisor * scale
                block[at], anchor = _place(basis, cube[at], rate)
                exponent += rate * anchor
            try:
                with np.errstate(over="raise"):
                    coefs[tuple(block)] += _quotient(values, divisor, exponent)
            except (OverflowError, FloatingPointError):
                raise ValueError(
                    f"The piece {written[label]} is too large for floating point; scale it down."
                ) from None
    return coefs


def _quotient(values: np.ndarray, divisor: int, exponent: Fraction) -> np.ndarray:
    """Return ``values / divisor * exp(exponent)``, even if its factors are not within floating point."""
    if not exponent:
        return np.asarray(values / divisor, dtype=float)
    shift = int(np.max(abs(values))).bit_length() - divisor.bit_length()
    scaled = values * 2 ** max(-shift, 0) / (divisor * 2 ** max(shift, 0))
    growth = sympy.exp(sympy.Float(sympy.Rational(exponent), 40)) * sympy.Float(2, 40) ** shift
    if math.isinf(growth):
        raise OverflowError
    return np.asarray(scaled, dtype=float) * float(growth)
