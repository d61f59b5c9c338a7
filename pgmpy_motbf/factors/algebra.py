"""Products and sums of terms, across different partitions."""

from collections.abc import Hashable
from math import prod

import numpy as np
from pgmpy.factors.discrete import DiscreteFactor

from ..bases import Axis, Cells, Reals, States, common_cells, flat_axis, product_cells
from ..engine import Term
from ..limits import check_coefficients

_REMEDY = "Use `reduce` or `marginalize` on the factors first."


def from_discrete(factor: DiscreteFactor) -> Term:
    """Return the term of one of pgmpy's tables. A variable with no state names gets 0, 1, ..."""
    axes = [
        States(factor.state_names.get(v, list(range(size))))
        for v, size in zip(factor.variables, factor.cardinality)
    ]
    # pgmpy's own `to_numpy` first looks for torch among all installed packages, which takes 0.1 s.
    values = np.array(
        factor.values.numpy(force=True) if hasattr(factor.values, "numpy") else factor.values, float
    )
    for variable, axis, size in zip(factor.variables, axes, values.shape):
        if axis.size != size:
            raise ValueError(
                f"A table has {size} entries for {variable!r}, but names {axis.size} states: {axis}."
            )
    return Term(tuple(factor.variables), tuple(axes), values)


def to_discrete(term: Term) -> DiscreteFactor:
    """Return pgmpy's table for a term over discrete variables."""
    names = {v: list(axis.names) for v, axis in zip(term.variables, term.axes) if isinstance(axis, States)}
    return DiscreteFactor(list(term.variables), term.coefs.shape, term.coefs, state_names=names)


def with_states(term: Term, variable: Hashable, wanted: Axis | Reals) -> Term:
    """Return `term` with the states of `variable` in the order of `wanted`, matched by name."""
    states = term.axis(variable)
    if not (isinstance(states, States) and isinstance(wanted, States)):
        raise ValueError(f"{variable!r} is discrete in one factor and continuous in another.")
    if states == wanted:
        return term
    order = [states.find(name) for name in wanted.names]
    if sorted(order) != list(range(states.size)):
        raise ValueError(f"{variable!r} has the states {states} in one factor and {wanted} in another.")
    at = term.variables.index(variable)
    return Term(term.variables, (*term.axes[:at], wanted, *term.axes[at + 1 :]), term.coefs.take(order, at))


def _spread(term: Term, variables: tuple[Hashable, ...]) -> np.ndarray:
    """Return the coefficients with one axis for each of `variables`, of length one where the term lacks it."""
    coefs = term.ordered([v for v in variables if v in term.variables]).coefs
    return np.expand_dims(coefs, tuple(at for at, v in enumerate(variables) if v not in term.variables))


def _aligned(first: Term, second: Term) -> tuple[Term, dict[Hashable, Axis], list[Hashable]]:
    """Return `second` with states ordered as in `first`, all axes, and the shared continuous variables."""
    shared = []
    for variable in (v for v in first.variables if v in second.variables):
        if isinstance(first.axis(variable), States) or isinstance(second.axis(variable), States):
            second = with_states(second, variable, first.axis(variable))
        else:
            shared.append(variable)
    return second, dict(zip(first.variables + second.variables, first.axes + second.axes)), shared


def multiply(first: Term, second: Term) -> Term:
    """Return the product of two terms, on the common refinement of their partitions.

    Examples
    --------
    >>> from pgmpy_motbf.bases import Splines
    >>> ramp = Term(("x",), (Splines([0, 3], degree=1),), np.array([0.0, 3.0]))
    >>> round(float(multiply(ramp, ramp).summed(["x"]).coefs), 12)
    9.0
    """
    second, axes, shared = _aligned(first, second)
    products = {v: product_cells(first.basis(v), second.basis(v)) for v in shared}
    sizes = [len(products[v][1]) if v in products else axis.size for v, axis in axes.items()]
    check_coefficients(prod(sizes), f"The product over {list(axes)}", _REMEDY)
    for variable, (cells, left, right, _) in products.items():
        first, second = first.mapped(variable, left, cells), second.mapped(variable, right, cells)
        axes[variable] = cells
    variables = tuple(axes)
    result = Term(
        variables, tuple(axes.values()), np.asarray(_spread(first, variables) * _spread(second, variables))
    )
    for variable, (cells, _, _, merge) in products.items():
        if merge is not None:
            result = result.mapped(variable, merge, cells)
    return result


def divide(first: Term, second: Term) -> Term:
    """Return a term divided by a table over some of its discrete variables. Zero over zero is zero."""
    second, axes, continuous = _aligned(first, second)
    if extra := [variable for variable in axes if variable not in first.variables]:
        raise ValueError(f"The divisor is over {extra}, which the dividend lacks. `marginalize` those first.")
    if continuous:
        raise ValueError(
            f"The divisor is over the continuous {continuous}, and a ratio of polynomials is not a polynomial. "
            "Divide the values of `pdf`, or `reduce` both factors first."
        )
    with np.errstate(divide="ignore", invalid="ignore"):
        coefs = np.where(first.coefs == 0, 0.0, first.coefs / _spread(second, first.variables))
    if not np.isfinite(coefs).all():
        raise ValueError(
            "The divisor is zero where the dividend is not. `reduce` both to other states first."
        )
    return first.with_coefs(coefs)


def _constant_along(term: Term, variable: Hashable, like: Axis) -> Term:
    """Return `term` with one more variable, on whose domain it is constant."""
    axis = flat_axis(like)
    coefs = np.broadcast_to(term.coefs[..., None], (*term.coefs.shape, axis.size))
    return Term((*term.variables, variable), (*term.axes, axis), coefs)


def add(first: Term, second: Term) -> Term:
    """Return the sum of two terms. Each is zero outside its domain, and constant in a variable it lacks."""
    second, axes, _ = _aligned(first, second)
    terms = [first, second]
    for variable, axis in axes.items():
        terms = [
            term if variable in term.variables else _constant_along(term, variable, axis) for term in terms
        ]
        if terms[0].axis(variable) != terms[1].axis(variable):
            axes[variable] = common_cells(*(term.basis(variable) for term in terms))
    check_coefficients(prod(axis.size for axis in axes.values()), f"The sum over {list(axes)}", _REMEDY)
    for variable, axis in axes.items():
        if isinstance(axis, Cells):
            terms = [
                term
                if term.axis(variable) == axis
                else term.mapped(variable, axis.conversion(term.basis(variable)), axis)
                for term in terms
            ]
    first, second = (term.ordered(list(axes)) for term in terms)
    return first.with_coefs(np.asarray(first.coefs + second.coefs))
