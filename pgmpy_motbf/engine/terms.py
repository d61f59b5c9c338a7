"""Terms: the small tables whose product, summed over hidden indices, is a potential."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from ..bases import Axis, Basis, States


@dataclass(frozen=True)
class Hidden:
    """The name of an index that joins the terms of one CPD. It is always summed, never shown.

    Parameters
    ----------
    owner : Hashable
        The variable of the CPD.
    number : int
        Tells the indices of one CPD apart.
    """

    owner: Hashable
    number: int


def index_axis(size: int) -> States:
    """Return the axis of a hidden index."""
    return States(range(size))


class _Label(Enum):
    """Names that no user's variable can equal, and that stay themselves in another process."""

    ROWS = "rows"
    __hash__ = object.__hash__


ROWS = _Label.ROWS
"""The name of a first axis along which a term holds one function for each row of a table."""

ROW_AXIS = index_axis(1)
"""The axis of `ROWS`, whatever their number, so that one plan serves many tables."""


@dataclass(frozen=True, eq=False)
class Term:
    """The function ``sum(coefs[i, j, ...] * axes[0]_i(variables[0]) * axes[1]_j(variables[1]) * ...)``.

    A term is a value: its coefficients are never changed.

    Examples
    --------
    >>> from pgmpy_motbf.bases import Splines
    >>> ramp = Term(("x",), (Splines([0, 1], degree=1),), np.array([0.0, 2.0]))
    >>> float(ramp.summed(["x"]).coefs)
    1.0
    """

    variables: tuple[Hashable, ...]
    axes: tuple[Axis, ...]
    coefs: np.ndarray

    @cached_property
    def signed(self) -> bool:
        """Whether a coefficient or a basis function is negative, even if the term never is."""
        return not all(axis.nonnegative for axis in self.axes) or bool(self.coefs.min() < 0)

    @cached_property
    def positive(self) -> bool:
        """Whether the term is sure to be above zero all over its domain."""
        return all(axis.nonnegative for axis in self.axes) and bool(self.coefs.min() > 0)

    def axis(self, variable: Hashable) -> Axis:
        """Return the axis of `variable`."""
        return self.axes[self.variables.index(variable)]

    def basis(self, variable: Hashable) -> Basis:
        """Return the axis of a continuous `variable`."""
        axis = self.axis(variable)
        assert isinstance(axis, Basis)
        return axis

    def mapped(self, variable: Hashable, matrix: np.ndarray, axis: Axis) -> "Term":
        """Return the term with `variable` on a new axis, through a (new, old) matrix."""
        at = self.variables.index(variable)
        axes = (*self.axes[:at], axis, *self.axes[at + 1 :])
        return Term(self.variables, axes, along(self.coefs, at, matrix))

    def weighted(self, variable: Hashable, weights: np.ndarray) -> "Term":
        """Return the term without `variable`, whose coefficients are summed with `weights`."""
        at = self.variables.index(variable)
        return Term(
            self.variables[:at] + self.variables[at + 1 :],
            self.axes[:at] + self.axes[at + 1 :],
            along(self.coefs, at, weights[None]).squeeze(at),
        )

    def summed(self, variables: Sequence[Hashable]) -> "Term":
        """Return the term with `variables` integrated or summed out."""
        term = self
        for variable in variables:
            term = term.weighted(variable, term.axis(variable).integrals)
        return term

    def ordered(self, variables: Sequence[Hashable]) -> "Term":
        """Return the term with its axes in the order of `variables`."""
        order = [self.variables.index(variable) for variable in variables]
        return Term(tuple(variables), tuple(self.axes[at] for at in order), self.coefs.transpose(order))

    def with_coefs(self, coefs: np.ndarray) -> "Term":
        """Return a term with the same axes and other coefficients."""
        return Term(self.variables, self.axes, coefs)


@dataclass(frozen=True, eq=False)
class Total:
    """The term that is one where the last hidden index is the sum of the others, and zero elsewhere.

    It lets a CPD depend on a sum over many parents at a cost that is polynomial in their number. Each
    input belongs to this term and to one `Term`. The last axis may stop short of the largest sums, if they
    are so rare that their mass can be lost.

    Examples
    --------
    >>> Total.of({Hidden("y", 0): 3, Hidden("y", 1): 4}, Hidden("y", 2)).axes[-1].size
    6
    """

    variables: tuple[Hashable, ...]
    axes: tuple[Axis, ...]
    signed = False
    positive = False

    @classmethod
    def of(cls, inputs: dict[Hashable, int], output: Hashable, most: float = np.inf) -> "Total":
        """Build the term from the size of each input, with an output of at `most` that size."""
        sizes = [*inputs.values(), int(min(sum(inputs.values()) - len(inputs) + 1, most))]
        return cls((*inputs, output), tuple(map(index_axis, sizes)))


Terms = Sequence[Term | Total]


def row_count(terms: Terms) -> int:
    """Return the number of rows in `terms`, or 0 if none has `ROWS`."""
    return next((len(term.coefs) for term in terms if ROWS in term.variables[:1]), 0)  # type: ignore[union-attr]


def take_rows(term: Any, rows: int | slice) -> Any:
    """Return a term on some of its rows, or on one and without that axis. A term with no rows is as it was."""
    if ROWS not in term.variables:
        return term
    first = isinstance(rows, int)
    return Term(term.variables[first:], term.axes[first:], term.coefs[rows])


def stacked(parts: Sequence[Term]) -> Term:
    """Return the term with the rows of all `parts`."""
    if len(parts) == 1:
        return parts[0]
    return parts[0].with_coefs(np.concatenate([part.coefs for part in parts]))


def visible(terms: Terms) -> list[Hashable]:
    """Return the variables of some terms, without their hidden indices."""
    return list(dict.fromkeys([v for term in terms for v in term.variables if not isinstance(v, Hidden)]))


def along(coefs: np.ndarray, at: int, matrix: np.ndarray) -> np.ndarray:
    """Apply a (new, old) matrix to one axis of an array."""
    shape = coefs.shape
    if at == len(shape) - 1:
        result = coefs.reshape(-1, shape[at]) @ matrix.T
    else:
        result = matrix @ coefs.reshape(-1, shape[at], prod(shape[at + 1 :]))
    return result.reshape(*shape[:at], len(matrix), *shape[at + 1 :])


def axes_by_variable(terms: Terms) -> dict[Hashable, list[Axis]]:
    """Return the axes that each variable has in `terms`, in order of first appearance."""
    axes: dict[Hashable, list[Axis]] = {}
    for term in terms:
        for variable, axis in zip(term.variables, term.axes):
            axes.setdefault(variable, []).append(axis)
    return axes


def continuous_axes(terms: Terms) -> dict[Hashable, list[Basis]]:
    """Return the bases that each continuous variable has in `terms`."""
    return {v: axes for v, axes in axes_by_variable(terms).items() if not isinstance(axes[0], States)}  # type: ignore[misc]
