"""Fixing variables at points: one point each, or one for each row of a table."""

from collections.abc import Hashable, Mapping
from math import log, prod
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from ..bases import Axis, Splines, States, sparse_rows
from .terms import ROW_AXIS, ROWS, Hidden, Term, Terms, Total, along

# A sum this far below the size of its summands is rounding: the polynomial has a root there.
_CANCELLED = 2e-15
# Products from which it pays to build a sparse matrix.
_WORTH_SPARSE = 15_000
# NumPy is slow to take the maximum along an axis as short as this, and there the sum serves as well.
_SHORT_AXIS = 32


class Points:
    """Values of some variables (positions, for states), which remembers their basis functions.

    Parameters
    ----------
    values : mapping
        A number for each variable, or an array with one for each row.
    """

    def __init__(self, values: Mapping[Hashable, float | np.ndarray]) -> None:
        self.values = values
        self.batched = any([isinstance(value, np.ndarray) for value in values.values()])
        self._locals: dict[tuple[Hashable, Axis], tuple[np.ndarray, np.ndarray]] = {}

    def local(self, variable: Hashable, axis: Axis) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices and values, each (row, few), of the functions of `axis` at the points."""
        found = self._locals.get((variable, axis))
        if found is None:
            found = self._locals[variable, axis] = axis.local(np.array(self.values[variable], ndmin=1))
        return found


def _products(term: Term, points: Points) -> tuple[np.ndarray, np.ndarray, int, list[int]]:
    """Return `row_design` as (row, few) indices and values, with the number of its columns and the other axes."""
    index, values, size, free = None, None, 1, []
    for at, (variable, axis) in enumerate(zip(term.variables, term.axes)):
        if variable not in points.values:
            free.append(at)
            continue
        more_index, more_values = points.local(variable, axis)
        if index is None or values is None:
            index, values = more_index, more_values
        else:
            index = (index[:, :, None] * axis.size + more_index[:, None, :]).reshape(len(index), -1)
            values = (values[:, :, None] * more_values[:, None, :]).reshape(index.shape)
        size *= axis.size
    assert index is not None and values is not None
    return index, values, size, free


def row_design(term: Term, points: Points) -> tuple[csr_array, list[int]]:
    """Return the products of the given variables' functions at each row, and the term's other axes.

    The sparse matrix has axes (row, flat index over the given variables, in the term's order).
    """
    index, values, size, free = _products(term, points)
    return sparse_rows(index, values, size), free


def _combined(index: np.ndarray, values: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Return each row's weighted sum of some rows of `table`."""
    if index.size * table.shape[1] > _WORTH_SPARSE:
        return sparse_rows(index, values, len(table)) @ table
    return (values[:, None] @ table.take(index, axis=0))[:, 0]


def _at_rows(term: Term, points: Points) -> Term:
    index, values, size, free = _products(term, points)
    given = [at for at in range(len(term.axes)) if at not in free]
    shape = [term.coefs.shape[at] for at in free]
    table = term.coefs.transpose(given + free)
    if 4 * index.size < size:
        # Few rows read little of a table, so only that is put in their order.
        table = table[np.unravel_index(index.ravel(), table.shape[: len(given)])]
        index = np.arange(index.size).reshape(index.shape)
    table = table.reshape(-1, prod(shape))
    coefs = _combined(index, values, table)
    if term.signed:
        coefs[np.abs(coefs) < _CANCELLED * _combined(index, np.abs(values), np.abs(table))] = 0.0
    return Term(
        (ROWS, *(term.variables[at] for at in free)),
        (ROW_AXIS, *(term.axes[at] for at in free)),
        coefs.reshape(-1, *shape),
    )


def _at_point(term: Term, points: Points) -> Term:
    coefs, variables, axes, given = term.coefs, [], list[Axis](), points.values
    for variable, axis in zip(term.variables, term.axes):
        before: Any = (slice(None),) * len(axes)
        if (x := given.get(variable)) is None:
            variables.append(variable)
            axes.append(axis)
        elif type(axis) is States:
            coefs = coefs[(*before, int(x), ...)]
        elif type(axis) is Splines and not term.signed and (live := axis.at(float(x))):
            first, values = live
            near = coefs.reshape(prod(coefs.shape[: len(axes)]), axis.size, -1)[
                :, first : first + len(values)
            ]
            coefs = (values @ near).reshape(coefs.shape[: len(axes)] + coefs.shape[len(axes) + 1 :])
        else:
            index, values = points.local(variable, axis)
            near = coefs[(*before, index[0])]
            coefs = along(near, len(axes), values).squeeze(len(axes))
            if term.signed:
                rounding = _CANCELLED * along(np.abs(near), len(axes), np.abs(values)).squeeze(len(axes))
                coefs = np.where(np.abs(coefs) < rounding, 0.0, coefs)
    return Term(tuple(variables), tuple(axes), coefs)


def _convolve(parts: list[np.ndarray]) -> np.ndarray:
    """Convolve (row, index) arrays, working only on the short window in which each row is not zero."""
    rows = np.arange(len(parts[0]))[:, None]
    start, window = 0, np.ones((1, len(rows)))
    for part in parts:
        live, size = part != 0, part.shape[1]
        first, stop = live.argmax(axis=1), size - live[:, ::-1].argmax(axis=1)
        width = int(np.max(stop - first, where=live[rows[:, 0], first], initial=1))
        first = np.minimum(first, size - width)
        grown = np.zeros((len(window) + width - 1, len(rows)))
        for shift, weights in enumerate(part[rows, first[:, None] + np.arange(width)].T):
            grown[shift : shift + len(window)] += window * weights
        start, window = start + first, grown
    total = np.zeros((len(rows), sum(part.shape[1] - 1 for part in parts) + 1))
    total[rows, np.reshape(start, (-1, 1)) + np.arange(len(window))] = window.T
    return total


def _by_state(term: Term, count: int) -> np.ndarray:
    """Return the coefficients of a sum's input as (row and states, index), for `count` rows."""
    coefs = np.moveaxis(term.coefs if ROWS in term.variables else term.coefs[None], 1, -1)
    return np.broadcast_to(coefs, (count, *coefs.shape[1:])).reshape(-1, coefs.shape[-1])


def _fold_totals(terms: list[Term | Total]) -> list[Term | Total]:
    """Add up at once those inputs of each sum whose parents are known, but for some shared discrete ones."""
    settled: dict[Hashable, tuple[Term, tuple[Hashable, ...]]] = {}
    for term in terms:
        if isinstance(term, Term) and len(term.variables) > (first := int(ROWS in term.variables)):
            others = zip(term.variables[first + 1 :], term.axes[first + 1 :])
            if all(isinstance(axis, States) and not isinstance(v, Hidden) for v, axis in others):
                settled[term.variables[first]] = term, term.variables[first + 1 :]
    replaced: dict[Term | Total, list[Term | Total]] = {}
    for total in terms:
        if not isinstance(total, Total):
            continue
        groups: dict[tuple[Hashable, ...], dict[Hashable, Term]] = {}
        for name in filter(settled.__contains__, total.variables[:-1]):
            groups.setdefault(settled[name][1], {})[name] = settled[name][0]
        shared, known = max(groups.items(), key=lambda group: len(group[1]), default=((), {}))
        if len(known) < 2:
            continue
        batched = any(ROWS in term.variables for term in known.values())
        count = max(len(term.coefs) if ROWS in term.variables else 1 for term in known.values())
        coefs = _convolve([_by_state(term, count) for term in known.values()])[:, : total.axes[-1].size]
        rest = {v: axis.size for v, axis in zip(total.variables[:-1], total.axes) if v not in known}
        (name, one), output = next(iter(known.items())), total.variables[-1]
        shorter = [Total.of({name: coefs.shape[1], **rest}, output, total.axes[-1].size)] if rest else []
        name, axis = (name, shorter[0].axes[0]) if rest else (output, total.axes[-1])
        variables, axes = (*shared, name), (*one.axes[len(one.axes) - len(shared) :], axis)
        if batched:
            variables, axes = (ROWS, *variables), (ROW_AXIS, *axes)
        folded = Term(variables, axes, coefs.reshape(*[count] * batched, *(a.size for a in axes[batched:])))
        replaced.update({term: [] for term in known.values()})
        replaced[total] = [folded, *shorter]
    return [new for term in terms for new in replaced.get(term, [term])]


def restrict(terms: Terms, points: Points, fold: bool = True) -> list[Term | Total]:
    """Return `terms` with the variables of `points` fixed; with arrays of points they gain `ROWS`.

    With ``fold=False`` there is one result for each term, in order.

    Examples
    --------
    >>> from pgmpy_motbf.bases import Splines
    >>> ramp = Term(("x",), (Splines([0, 1], degree=1),), np.array([0.0, 2.0]))
    >>> restrict([ramp], Points({"x": np.array([0.25, 0.5])}))[0].coefs
    array([0.5, 1. ])
    """
    fix = _at_rows if points.batched else _at_point
    given = points.values.keys()
    fixed = [
        fix(term, points) if isinstance(term, Term) and not given.isdisjoint(term.variables) else term
        for term in terms
    ]
    return _fold_totals(fixed) if fold and Total in map(type, fixed) else fixed


def scaled(term: Term) -> tuple[Term, float | np.ndarray]:
    """Return a non-negative term with a peak of about one in each row, and the log of what was divided out."""
    if ROWS not in term.variables:
        peak = float(term.coefs.max())
        return (term.with_coefs(term.coefs / peak), log(peak)) if peak > 0 else (term, -np.inf)
    flat = term.coefs.reshape(len(term.coefs), -1)
    width = flat.shape[1]
    sizes = flat.max(axis=1, initial=0.0) if width > _SHORT_AXIS else np.maximum(flat, 0.0) @ np.ones(width)
    with np.errstate(divide="ignore"):
        return term.with_coefs((term.coefs.T / (sizes + (sizes == 0))).T), np.log(sizes)


def condition(terms: Terms, points: Points) -> tuple[list[Term | Total], float | np.ndarray]:
    """Restrict non-negative terms, and scale each changed one to a peak of about one.

    Returns
    -------
    terms : list
        Those that still have a variable.
    log_scale : float or ndarray (row,)
        The log of what was divided out; minus infinity where a term is zero.
    """
    unchanged, kept = set(terms), []
    log_scale: float | np.ndarray = 0.0
    for term in restrict(terms, points):
        if isinstance(term, Term) and term not in unchanged:
            term, log_peak = scaled(term)
            log_scale = log_scale + log_peak
            if len(term.variables) == (ROWS in term.variables):
                continue
        kept.append(term)
    return kept, log_scale
