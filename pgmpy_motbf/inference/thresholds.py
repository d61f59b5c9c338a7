"""Formulas that only compare their continuous unknowns with known numbers. Cells that end there hold them exactly."""

from collections.abc import Collection, Hashable
from typing import Any, NamedTuple

import numpy as np

from ..cpds import FunctionLaw
from ..cpds.laws import Traced
from .part import Part

_COMPARISONS = (np.greater, np.greater_equal, np.less, np.less_equal)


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
        part.points[v] if v in part.points and not part.rows else _Unknown((v,) if v in smooth else ())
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
    return found
