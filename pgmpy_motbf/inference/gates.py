"""A formula of many discrete inputs as a chain of small tables, one for each partial result that has few values.

So a gate of sixty inputs, or a sum of counts, is contracted exactly.
"""

from collections.abc import Hashable, Mapping, Sequence
from itertools import count
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ..bases import States
from ..cpds.expression import Expression
from ..engine import Hidden, Term, index_axis
from ..projection.normals import tidy
from .part import TooCostlyError

# A partial result over more entries than the first gets an index of its own. No table may pass the second.
_SMALL, _MAX_TABLE = 32, 4_000_000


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
            tidy(result.values) if values.dtype == float else result.values, return_inverse=True
        )
        name, axis = next(names), index_axis(len(distinct))
        terms.append(result.indicator(name, axis, places.reshape(result.values.shape)))
        return Partial({name: axis}, distinct)

    return terms, apply(np.asarray, expression(inputs, 0, apply))
