"""A user's frame as one or more series of steps."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from ..data import as_frame, as_pandas, encode
from ..data.labels import find_columns, listed
from .slices import Node, Slices

Values = dict[Hashable, np.ndarray]
"""For each name its numbers, or the positions of its states; NaN where it is unknown."""


def as_index(steps: np.ndarray, shift: int = 0) -> np.ndarray | slice:
    """Return rising steps plus a `shift` as an index: a slice if they have no gap, which copies nothing."""
    if len(steps) and (last := int(steps[-1])) - int(steps[0]) == len(steps) - 1:
        return slice(last + 1 - len(steps) + shift, last + 1 + shift)
    return steps + shift


@dataclass(frozen=True, eq=False)
class Series:
    """Series of steps, laid end to end.

    Attributes
    ----------
    values : dict of ndarray, (1 + step,)
        The first entry is that of the step before, for a series that goes on from another.
    starts : ndarray of bool, (step,)
        Whether each step is the first of its series, and so follows the laws of slice 0.
    index : Index
        That of the user's frame.
    rows : ndarray of int or None
        The row in that frame of each step, if they are in another order.
    """

    values: Values
    starts: np.ndarray
    index: pd.Index
    rows: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.starts)

    @cached_property
    def unknown(self) -> dict[Hashable, np.ndarray]:
        """For each name that is ever unknown, where among its `values` that is."""
        gaps = {name: np.isnan(values) for name, values in self.values.items()}
        return {name: empty for name, empty in gaps.items() if empty[int(self.starts[0]) :].any()}

    def cells(self, node: Node, steps: np.ndarray, at: int) -> np.ndarray:
        """Return the values that a node has in the laws of some steps, which all follow slice `at`."""
        return self.values[node[0]][as_index(steps, 1 + node[1] - at)]

    def given(self, nodes: Iterable[Node], steps: np.ndarray, at: int) -> dict[Node, np.ndarray]:
        """Return the `cells` of each of some nodes."""
        return {node: self.cells(node, steps, at) for node in nodes}

    def label(self, step: int) -> Any:
        """Return the user's label of a step."""
        row = step if self.rows is None else self.rows[step]
        return self.index[row : row + 1].tolist()[0]

    def in_rows(self, values: np.ndarray) -> np.ndarray:
        """Put an array with a first axis of steps in the order of the user's rows."""
        return values if self.rows is None else values[np.argsort(self.rows)]

    def since_known(self, names: Iterable[Hashable]) -> "Series":
        """Return the steps of this one series after the last, but for its end, at which all of `names` are known."""
        gaps = [self.unknown[name][1:-1] for name in names if name in self.unknown]
        start = 1 + np.flatnonzero(sum(gaps, np.zeros(len(self) - 1)) == 0).max(initial=-1)
        values = {name: cells[start:] for name, cells in self.values.items()}
        return Series(values, self.starts[start:], self.index[start:])

    def after(self, earlier: "Series | None") -> "Series":
        """Return this one series as the continuation of another."""
        if earlier is None:
            return self
        values = {v: np.append(earlier.values[v][-1], cells[1:]) for v, cells in self.values.items()}
        return Series(values, np.zeros(len(self), bool), self.index)


def check_steps(steps: object, what: str) -> int:
    """Return a number of steps, or refuse it."""
    if not isinstance(steps, Integral) or isinstance(steps, bool) or steps < 1:
        raise ValueError(f"`{what}` must be a whole number from 1 up; got {steps!r}.")
    return int(steps)


def _group_labels(data: pd.DataFrame, groups: Any) -> Any:
    if is_list_like(as_pandas(groups)) and not isinstance(groups, tuple):
        labels = pd.Series(as_pandas(groups))
    elif groups in data.columns.tolist():
        labels = data[groups]
    elif groups in data.index.names:
        labels = data.index.get_level_values(groups)
    else:
        raise ValueError(
            f"`groups` is a column, a level of the index or a label for each row; got {groups!r}."
        )
    if len(labels) != len(data) or labels.hasnans:
        raise ValueError(f"`groups` must give each of the {len(data)} rows a label, and none may be empty.")
    return labels


def as_series(data: pd.DataFrame, columns: Mapping, names: Iterable[Hashable], groups: Any) -> Series:
    """Return the encoded `columns` of a frame as series of all the `names`."""
    if not (count := len(data)):
        raise ValueError("The frame has no rows. It needs one for each step.")
    starts, rows = np.zeros(count, bool), None
    if groups is not None:
        codes = pd.factorize(_group_labels(data, groups))[0]
        rows = np.argsort(codes, kind="stable")
        starts[1:] = np.diff(codes[rows]) > 0
    starts[0] = True
    values = dict.fromkeys(names, np.broadcast_to(np.nan, count + 1))
    for name, column in columns.items():
        if column.intervals is not None:
            raise ValueError(
                f"{name!r} has intervals, which a series cannot take. Empty those cells, or `unroll`."
            )
        values[name] = np.concatenate([[np.nan], column.values if rows is None else column.values[rows]])
    return Series(values, starts, data.index, rows)


def read_series(slices: Slices, data: pd.DataFrame, groups: Any = None, complete: bool = True) -> Series:
    """Read a frame against a model. If it is to be `complete`, each name that is not latent needs a column."""
    axes = {v: slices.axis(v) for v in slices.names if v not in slices.latents or v in data.columns}
    columns = encode(data, axes)
    if complete and (absent := [name for name in axes if name not in columns]):
        find_columns(data, absent, required=True)
    return as_series(data, columns, slices.names, groups)


def read_inputs(slices: Slices, inputs: Any, index: pd.Index) -> Series:
    """Return a series under an `index` of which only the `inputs`, if there are any, are known."""
    if inputs is None:
        return as_series(pd.DataFrame(index=index), {}, slices.names, None)
    inputs = as_frame(inputs)
    if len(inputs) != len(index) or not any(label in slices.names for label in inputs.columns):
        raise ValueError(
            f"`inputs` needs a row for each of the {len(index)} steps, and columns among "
            f"{listed(slices.names, 20)}; it has {len(inputs)} rows of {listed(inputs.columns, 20)}."
        )
    return replace(read_series(slices, inputs, complete=False), index=index)


def later_index(index: pd.Index, steps: int) -> pd.Index:
    """Return the labels that follow evenly spaced ones; for any others, the positions that follow.

    Examples
    --------
    >>> later_index(pd.Index([1990, 1995]), 2).tolist(), later_index(pd.Index(["a", "b"]), 2).tolist()
    ([2000, 2005], [2, 3])
    """
    steps = check_steps(steps, "steps")
    if len(index) and isinstance(index, pd.PeriodIndex):
        return pd.period_range(index[-1], periods=steps + 1, name=index.name)[1:]
    if len(index) and isinstance(index, pd.DatetimeIndex) and (freq := index.freq or index.inferred_freq):
        return pd.date_range(index[-1], periods=steps + 1, freq=freq, name=index.name)[1:]
    if len(index) > 1 and index.dtype.kind in "iuf":
        gaps = np.diff(index.to_numpy())
        if gaps[-1] > 0 and np.allclose(gaps, gaps[-1], rtol=1e-6, atol=0):
            return pd.Index(index[-1] + gaps[-1] * np.arange(1, steps + 1), name=index.name)
    return pd.RangeIndex(len(index), len(index) + steps)
