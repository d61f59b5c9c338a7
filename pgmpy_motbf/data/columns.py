"""Typed columns: the form in which a table reaches the learners and the engine."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ..bases import REAL, Recording, States

# New rows seldom pass an extreme by this many times the width of the outermost rows, even in a heavy tail.
_TAIL_ROWS, _TAIL_WIDTHS = 10, 4
# Rounding to this share of the largest value leaves it as good as exact, and the mass between its bounds inexact.
_FINEST_ROUNDING = 1e-6


@dataclass(frozen=True, eq=False)
class Column:
    """The cells of one variable.

    Attributes
    ----------
    name : Hashable
    values : ndarray of float, (row,)
        Numbers, or the positions of states. NaN where the cell is empty or holds an interval.
    states : States or None
        None for a continuous variable.
    recording : Recording
        The steps and repeated values that samples and probabilities respect.
    resolution : float
        The unit to which the numbers were rounded, however fine, or 0. No density may be finer.
    domain : (float, float)
        The declared bounds, infinite where none was declared.
    intervals : ndarray of object, (row,), or None
        The ``pandas.Interval`` of each censored cell and None elsewhere; None if the table had no such cell.
    """

    name: Hashable
    values: np.ndarray
    states: States | None = None
    recording: Recording = REAL
    resolution: float = 0.0
    domain: tuple[float, float] = (-np.inf, np.inf)
    intervals: np.ndarray | None = None

    @property
    def codes(self) -> np.ndarray:
        """The positions of the states, for a discrete column with no empty cell."""
        return self.values.astype(np.intp)

    @property
    def smooth(self) -> np.ndarray:
        """Whether each cell holds a number that is no atom."""
        return np.isfinite(self.values) & ~np.isin(self.values, self.recording.atoms)

    @property
    def censored(self) -> np.ndarray:
        """Whether each cell holds an interval."""
        return np.zeros(len(self.values), bool) if self.intervals is None else pd.notna(self.intervals)

    @property
    def empty(self) -> np.ndarray:
        """Whether each cell holds neither a value nor an interval."""
        return np.isnan(self.values) & ~self.censored

    @property
    def bounds(self) -> np.ndarray:
        """The (2, row) least and greatest value of each cell: equal for a number, and infinite if it is empty."""
        bounds = np.where(np.isnan(self.values), [[-np.inf], [np.inf]], self.values)
        if self.intervals is not None and (censored := self.censored).any():
            bounds[:, censored] = np.transpose([(cell.left, cell.right) for cell in self.intervals[censored]])
        return bounds

    @property
    def unrounded_bounds(self) -> np.ndarray:
        """The `bounds`, within the domain, of the values before they were rounded."""
        bounds, recording = self.bounds, self.recording
        if self.resolution > _FINEST_ROUNDING * np.abs(self.values[np.isfinite(self.values)]).max(initial=0):
            bounds += np.outer([-0.5, 0.5], np.isfinite(self.values)) * self.resolution
        if recording.unit and self.intervals is not None and (censored := self.censored).any():
            sides = np.transpose([(cell.open_left, cell.closed_right) for cell in self.intervals[censored]])
            for end, inclusive in zip(bounds, sides):
                end[censored] = np.where(
                    inclusive, *(recording.boundary(end[censored], i) for i in (True, False))
                )
        # Zero, rounded, is no reason for negative numbers.
        floor, ceiling = self.domain
        return bounds.clip(np.where(self.bounds[0] >= 0, max(floor, 0), floor), ceiling)

    @property
    def reach(self) -> tuple[float, ...]:
        """Four numbers: the cells' least and greatest, between the limits past which a value is an extrapolation."""
        cells = self.values if self.intervals is None else self.bounds
        ordered = np.sort(cells[np.isfinite(cells)])
        tail = min(_TAIL_ROWS, len(ordered) - 1)
        least, low, high, greatest = ordered[[0, tail, -1 - tail, -1]].tolist()
        margin = max((greatest - least) / 2, _TAIL_WIDTHS * self.resolution)
        below, above = (max(margin, _TAIL_WIDTHS * width) for width in (low - least, greatest - high))
        return least - below, least, greatest, greatest + above

    def take(self, rows: np.ndarray | slice) -> "Column":
        """Return the same variable on some of the rows."""
        intervals = None if self.intervals is None else self.intervals[rows]
        return replace(self, values=self.values[rows], intervals=intervals)


@dataclass(frozen=True, eq=False)
class Family:
    """A variable and its parents on rows with no empty cell: what a learner turns into a CPD.

    Attributes
    ----------
    child : Column
    parents : tuple of Column
    weights : ndarray, (row,)
        How many times each row counts; all above zero.
    """

    child: Column
    parents: tuple[Column, ...]
    weights: np.ndarray

    @property
    def columns(self) -> tuple[Column, ...]:
        """The child, then the parents."""
        return (self.child, *self.parents)

    @property
    def continuous_parents(self) -> list[Column]:
        """The parents that are numbers."""
        return [parent for parent in self.parents if parent.states is None]

    @property
    def discrete_parents(self) -> list[Column]:
        """The parents that are states."""
        return [parent for parent in self.parents if parent.states is not None]

    def take(self, rows: np.ndarray | slice) -> "Family":
        """Return the same family on some of the rows."""
        parents = tuple(parent.take(rows) for parent in self.parents)
        return Family(self.child.take(rows), parents, self.weights[rows])


def continuous_columns(families: Iterable[Family]) -> list[tuple[Column, np.ndarray]]:
    """Return each continuous variable, on its rows in all `families`, with their weights."""
    seen: dict[Hashable, dict[int, tuple[Column, np.ndarray]]] = {}
    for family in families:
        for column in family.columns:
            if column.states is None:
                # Families on the same rows share their arrays.
                seen.setdefault(column.name, {})[id(column.values)] = column, family.weights
    pooled = []
    for columns, weights in (zip(*parts.values()) for parts in seen.values()):
        values = np.concatenate([column.values for column in columns])
        pooled.append((replace(columns[0], values=values), np.concatenate(weights)))
    return pooled
