"""Two kinds of formula that tables hold exactly.

One of many discrete inputs, such as a gate of sixty or a sum of counts, is a chain of small tables: one for each
partial result that has few values. One that only compares its continuous unknowns with known numbers needs cells
that end there.
"""

from collections.abc import Collection, Hashable, Mapping, Sequence
from itertools import count
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ...bases import REAL, States
from ...cpds import FunctionLaw
from ...cpds.expression import Expression
from ...cpds.laws import Traced
from ...engine import Hidden, Term, index_axis
from ...projection.normals import without_rounding_error
from ..part import Part, TooCostlyError

# A partial result over more entries than the first gets an index of its own. No table may pass the second.
_SMALL, _MAX_TABLE = 32, 4_000_000
_COMPARISONS = (np.greater, np.greater_equal, np.less, np.less_equal)


class Partial(NamedTuple):
    """A result, with an array axis for each of the variables in `axes`."""

    axes: dict[Hashable, States]
    values: Any

    def indicator(self, variable: Hashable, axis: States, places: np.ndarray) -> Term:
        """Return the term that is one where `variable` is at the result's `places`."""
        if axis.size * np.size(places) > _MAX_TABLE:
            raise TooCostlyError
        table = np.equal.outer(np.arange(axis.size), places).astype(float)
        return Term((variable, *self.axes), (axis, *self.axes.values()), table)


def chained(owner: Hashable, expression: Expression, inputs: Sequence[Partial]) -> tuple[list[Term], Partial]:
    """Return the terms of the partial results that have an index, and the formula's result over few variables."""
    terms, names = [], (Hidden(owner, number) for number in count())

    def spread(operand: Any, axes: Mapping[Hashable, States]) -> Any:
        if not isinstance(operand, Partial):
            return operand
        order = np.argsort([list(axes).index(v) for v in operand.axes])
        return np.transpose(operand.values, order).reshape(
            [a.size if v in operand.axes else 1 for v, a in axes.items()]
        )

    def apply(operation: Any, operands: list[Any]) -> Any:
        axes = {
            v: axis
            for operand in operands
            if isinstance(operand, Partial)
            for v, axis in operand.axes.items()
        }
        if (size := prod(axis.size for axis in axes.values())) > _MAX_TABLE:
            raise TooCostlyError
        values = operation(*(spread(operand, axes) for operand in operands))
        result = Partial(axes, np.broadcast_to(values, [axis.size for axis in axes.values()]))
        if size <= _SMALL or len(axes) < 2:
            return result
        distinct, places = np.unique(
            without_rounding_error(result.values) if values.dtype == float else result.values,
            return_inverse=True,
        )
        name, axis = next(names), index_axis(len(distinct))
        terms.append(result.indicator(name, axis, places.reshape(result.values.shape)))
        return Partial({name: axis}, distinct)

    return terms, apply(np.asarray, expression(inputs, 0, apply))


class _Unknown(NamedTuple):
    """A value that is not known: a continuous `variable` itself, or with none, one that is constant on each cell."""

    variable: tuple[Hashable, ...] = ()


class _SmoothError(Exception):
    """The formula does more with a continuous unknown than compare it."""


def thresholds(part: Part, node: Hashable, smooth: Collection[Hashable]) -> dict[Hashable, list] | None:
    """Return the values of each of its `smooth` parents at which a formula jumps; None if it changes elsewhere too."""
    law, found = part.network.laws[node], {v: list[float]() for v in smooth}
    assert isinstance(law, FunctionLaw)

    def apply(operation: Any, operands: list[Any]) -> Any:
        unknown = [operand for operand in operands if isinstance(operand, _Unknown)]
        if not unknown:
            return operation(*operands)
        if any(operand.variable for operand in unknown):
            if operation not in _COMPARISONS or len(unknown) > 1:
                raise _SmoothError
            (level,) = (operand for operand in operands if operand is not unknown[0])
            found[unknown[0].variable[0]].extend(np.ravel(level).tolist())
        return _Unknown()

    inputs = [
        law.steps.get(v, REAL).round(part.points[v])
        if v in part.points and not part.rows
        else _Unknown((v,) if v in smooth else ())
        for v in law.parents
    ]
    try:
        for number, branch in enumerate(law.branches):
            if not isinstance(branch, Traced):
                return None
            apply(
                np.asarray, branch.expression(inputs, np.flatnonzero(np.equal(law.branch_of, number)), apply)
            )
    except _SmoothError:
        return None
    for v in found.keys() & law.steps.keys():
        found[v] = [
            law.steps[v].boundary(level, inclusive) for level in found[v] for inclusive in (False, True)
        ]
    return found
