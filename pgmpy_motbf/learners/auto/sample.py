"""A family as the pilots see it: plain arrays, with rounding undone and repeated rows spread out."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np

from ...data import Column, Family
from ...data.rows import SPARSE_COLUMN, count_places

# Multiples of the golden ratio fill the unit interval evenly, however many are taken.
_GOLDEN = (5**0.5 - 1) / 2
# Copies that merged rows may be spread over: enough to draw the shape of a few dozen distinct values.
_MAX_COPIES = 4000
# Columns that depend on one another fill few of their joint places, and so do fewer than the second number of rows:
# they need so many places a row before a repeat counts as a copy.
_SPARSE_FAMILY, _FEW_ROWS = 30, 30


def atom_codes(values: np.ndarray, atoms: Sequence[float]) -> np.ndarray:
    """Return 0 for each value that is on no atom, and else which one, from 1."""
    return (values[:, None] == atoms) @ np.arange(1, len(atoms) + 1)


class Inputs(NamedTuple):
    """The values of parents.

    Attributes
    ----------
    numbers : ndarray, (continuous parent, row)
    codes : ndarray of int, (code, row)
        The state of each discrete parent; then, for each continuous one with atoms, 0 or which atom it is on.
    sizes : tuple of int
        How many values each code has.
    """

    numbers: np.ndarray
    codes: np.ndarray
    sizes: tuple[int, ...]

    @classmethod
    def of(cls, parents: Sequence[Column], values: Sequence[np.ndarray], rows: int) -> "Inputs":
        """Arrange the `values` of each of `parents`."""
        pairs = list(zip(parents, values))
        numbers = [z for parent, z in pairs if parent.states is None]
        coded = [(z, parent.states.size) for parent, z in pairs if parent.states is not None]
        for parent, z in pairs:
            if atoms := parent.recording.atoms:
                coded.append((atom_codes(z, atoms), len(atoms) + 1))
        return cls(
            np.array(numbers, dtype=float).reshape(len(numbers), rows),
            np.array([codes for codes, _ in coded], dtype=np.intp).reshape(len(coded), rows),
            tuple(size for _, size in coded),
        )

    @property
    def rows(self) -> int:
        """The number of rows."""
        return self.numbers.shape[1]

    @property
    def configurations(self) -> tuple[np.ndarray, int]:
        """The combination of codes in each row, and how many combinations there are."""
        if not self.sizes:
            return np.zeros(self.rows, np.intp), 1
        return np.asarray(np.ravel_multi_index(tuple(self.codes), self.sizes)), prod(self.sizes)

    def take(self, rows: np.ndarray | slice) -> "Inputs":
        """Return some of the rows."""
        return Inputs(self.numbers[:, rows], self.codes[:, rows], self.sizes)


def grid_inputs(parents: Sequence[Column], points: Sequence[np.ndarray]) -> Inputs:
    """Return every combination of each parent's `points`, in the order of a table's columns."""
    grids = np.meshgrid(*points, indexing="ij")
    return Inputs.of(parents, [grid.ravel() for grid in grids], prod(map(len, points)))


@dataclass(frozen=True)
class Sample:
    """Rows in pseudo-random order: the child's number or code, its parents, and how much each row counts."""

    x: np.ndarray
    inputs: Inputs
    weights: np.ndarray

    @classmethod
    def of(cls, family: Family) -> "Sample":
        """Arrange a family's rows as they are."""
        inputs = Inputs.of(family.parents, [parent.values for parent in family.parents], len(family.weights))
        return cls(family.child.values, inputs, family.weights)

    @property
    def size(self) -> float:
        """The total weight."""
        return float(self.weights.sum())

    def take(self, rows: np.ndarray | slice) -> "Sample":
        """Return some of the rows."""
        return Sample(self.x[rows], self.inputs.take(rows), self.weights[rows])


def moments(values: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """Return the weighted mean and standard deviation."""
    mean = values[0] + weights @ (values - values[0]) / weights.sum()
    return float(mean), float(np.sqrt(weights @ (values - mean) ** 2 / weights.sum()))


def quantiles(values: np.ndarray, weights: np.ndarray, levels: Sequence[float] | np.ndarray) -> np.ndarray:
    """Return weighted quantiles, interpolated between the values."""
    order = np.argsort(values)
    return np.interp(
        np.multiply(levels, weights.sum()), weights[order].cumsum() - weights[order] / 2, values[order]
    )


def whole_copies(wanted: np.ndarray, most: float) -> np.ndarray:
    """Return one or more copies for each row: as many as are `wanted`, if that makes about `most` at the most."""
    return np.ceil(wanted * min(1.0, most / max(wanted.sum(), 1.0)) - 1e-9).clip(min=1).astype(np.intp)


def independent_rows(family: Family) -> Family:
    """Return the family as rows that may each be held out whole.

    Where rounding explains why rows repeat, a heavy row is spread over several copies. Where it does not, the
    weights are survey weights or copies of the same measurement, and count for Kish's effective size.
    """
    weights = family.weights
    if weights.max() <= 1:
        return family
    on_atom = ~np.all([column.smooth for column in family.columns], axis=0)
    slack = _SPARSE_FAMILY if family.parents or len(weights) < _FEW_ROWS else SPARSE_COLUMN
    if count_places(family.columns, weights) > slack * len(weights):
        # Rows repeat on an atom whatever the rounding, so the other rows tell how much a weight is worth.
        judged = weights if on_atom.all() else weights[~on_atom]
        weights = weights * min(1.0, judged.sum() / (judged @ judged))
        repeats = np.where(on_atom, weights, 0.0)
    else:
        repeats = weights
    copies = whole_copies(repeats, _MAX_COPIES)
    rows = np.repeat(np.arange(len(weights)), copies)
    if len(rows) > len(weights):
        rows = rows[np.argsort(np.arange(len(rows)) * 2**0.5 % 1, kind="stable")]
    spread = family.take(rows)
    return Family(spread.child, spread.parents, (weights / copies)[rows])


def unrounded(column: Column, support: tuple[float, float]) -> np.ndarray:
    """Spread equal values evenly over the unit to which they were rounded, so that no fit is finer than it."""
    values = column.values
    if not column.resolution:
        return values
    turn = np.empty(len(values))
    turn[np.argsort(values, kind="stable")] = np.arange(len(values))
    lower = np.maximum(values - column.resolution / 2, np.minimum(support[0], values))
    upper = np.minimum(values + column.resolution / 2, np.maximum(support[1], values))
    moved = lower + (upper - lower) * ((turn + 0.5) * _GOLDEN % 1)
    return np.where(column.smooth, moved, values)
