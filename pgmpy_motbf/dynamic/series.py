"""A user's frame as one or more series of steps."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from ..bases import States
from ..data import as_pandas, encode
from ..data.coding import index_of
from ..data.labels import find_columns
from .slices import Node, Slices


def places(steps: np.ndarray, shift: int = 0) -> np.ndarray | slice:
    """Return rising steps plus a `shift` as an index: a slice if they have no gap, which copies nothing."""
    if len(steps) and (last := int(steps[-1])) - int(steps[0]) == len(steps) - 1:
        return slice(last + 1 - len(steps) + shift, last + 1 + shift)
    return steps + shift


@lru_cache(maxsize=64, typed=True)
def _labelled(*labels: Hashable) -> pd.Index:
    return index_of(labels)


def labelled(labels: Iterable[Hashable]) -> pd.Index:
    """Return an index of columns. pandas takes longer to make one than a short series takes to filter."""
    return _labelled(*labels).copy()


def categories(states: States) -> pd.CategoricalDtype:
    """Return the dtype of a column of these states."""
    return _categories(*states.names)


@lru_cache(maxsize=64, typed=True)
def _categories(*names: Hashable) -> pd.CategoricalDtype:
    return pd.CategoricalDtype(index_of(names))


@dataclass(frozen=True, eq=False)
class Series:
    """Series of steps, laid end to end.

    Attributes
    ----------
    values : dict of ndarray, (1 + step,)
        Each name's numbers or positions of states, and NaN where it is unknown. The first entry is that of the
        step before, for a series that goes on from another.
    starts : ndarray of bool, (step,)
        Whether each step is the first of its series.
    index : Index
        That of the user's frame.
    rows : ndarray of int or None
        The row in that frame of each step, if they are in another order.
    """

    values: dict[Hashable, np.ndarray]
    starts: np.ndarray
    index: pd.Index
    rows: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.starts)

    @cached_property
    def unknown(self) -> dict[Hashable, np.ndarray]:
        """For each name that is ever unknown, where among its `values` that is."""
        gaps = {name: np.isnan(values) for name, values in self.values.items()}
        return {name: own for name, own in gaps.items() if own[int(self.starts[0]) :].any()}

    def at(self, node: Node, steps: np.ndarray, first: bool) -> np.ndarray:
        """Return a node's values at some steps, which all are or all are not the `first` of their series."""
        return self.values[node[0]][places(steps, int(first or node[1]))]

    def label(self, step: int) -> Any:
        """Return the user's label of a step."""
        row = step if self.rows is None else self.rows[step]
        return self.index[row : row + 1].tolist()[0]

    def in_rows(self, values: np.ndarray) -> np.ndarray:
        """Put an array with a first axis of steps in the order of the user's rows."""
        return values if self.rows is None else values[np.argsort(self.rows)]

    def since_known(self, names: Iterable[Hashable]) -> "Series":
        """Return the end of this one series, after the last step at which some `names` are known, if one follows."""
        gaps = sum(
            (self.unknown[name][1:-1] for name in names if name in self.unknown), np.zeros(len(self) - 1)
        )
        if not len(known := np.flatnonzero(gaps == 0)):
            return self
        start = known[-1] + 1
        return Series(
            {v: own[start:] for v, own in self.values.items()}, self.starts[start:], self.index[start:]
        )

    def after(self, earlier: "Series | None") -> "Series":
        """Return this one series as the continuation of another."""
        if earlier is None:
            return self
        values = {name: np.append(earlier.values[name][-1], own[1:]) for name, own in self.values.items()}
        return Series(values, np.zeros(len(self), bool), self.index)


def check_steps(steps: object, what: str) -> int:
    """Return a number of steps, or refuse it."""
    if not isinstance(steps, Integral) or isinstance(steps, bool) or steps < 1:
        raise ValueError(f"`{what}` must be a whole number from 1 up; got {steps!r}.")
    return int(steps)


def _labels(data: pd.DataFrame, groups: Any) -> Any:
    """Return the series of each row."""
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


def laid_out(
    data: pd.DataFrame, columns: Mapping[Hashable, Any], names: Iterable[Hashable], groups: Any
) -> Series:
    """Return the encoded `columns` of a frame as series."""
    if not len(data):
        raise ValueError("The frame has no rows. It needs one for each step.")
    starts, rows = np.zeros(len(data), bool), None
    if groups is not None:
        codes = pd.factorize(_labels(data, groups))[0]
        rows = np.argsort(codes, kind="stable")
        starts[1:] = np.diff(codes[rows]) > 0
    starts[0] = True
    values = {name: np.full(len(data) + 1, np.nan) for name in names}
    for name, column in columns.items():
        if column.intervals is not None:
            raise ValueError(
                f"{name!r} has intervals, which a series cannot take. Empty those cells, or `unroll`."
            )
        values[name][1:] = column.values if rows is None else column.values[rows]
    return Series(values, starts, data.index, rows)


def read_series(slices: Slices, data: pd.DataFrame, groups: Any = None, complete: bool = True) -> Series:
    """Read a frame against a model. If it is to be `complete`, each name that is not latent needs a column."""
    axes = {
        v: slices.network.axes[v, 1] for v in slices.names if v not in slices.latents or v in data.columns
    }
    columns = encode(data, axes)
    if complete and (absent := [name for name in axes if name not in columns]):
        find_columns(data, absent, required=True)
    return laid_out(data, columns, slices.names, groups)


def points(slices: Slices, node: Node, values: np.ndarray) -> np.ndarray:
    """Return known values as laws take them: states by whole positions."""
    return values.astype(np.intp) if isinstance(slices.network.axes[node], States) else values


def later_index(index: pd.Index, steps: int) -> pd.Index:
    """Return the labels that follow evenly spaced ones; for any others, the positions that follow.

    Examples
    --------
    >>> later_index(pd.Index([1990, 1995]), 2).tolist(), later_index(pd.Index(["a", "b"]), 2).tolist()
    ([2000, 2005], [2, 3])
    """
    if len(index) and isinstance(index, pd.PeriodIndex):
        return pd.period_range(index[-1], periods=steps + 1, name=index.name)[1:]
    if len(index) and isinstance(index, pd.DatetimeIndex) and (freq := index.freq or index.inferred_freq):
        return pd.date_range(index[-1], periods=steps + 1, freq=freq, name=index.name)[1:]
    if len(index) > 1 and index.dtype.kind in "iuf":
        gaps = np.diff(index.to_numpy())
        if gaps[-1] > 0 and np.allclose(gaps, gaps[-1], rtol=1e-6, atol=0):
            return pd.Index(index[-1] + gaps[-1] * np.arange(1, steps + 1), name=index.name)
    return pd.RangeIndex(len(index), len(index) + steps)
