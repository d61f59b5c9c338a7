"""A user's DataFrame, typed and ready to be fitted."""

from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from .columns import Column, Family
from .kinds import Declarations, type_levels
from .labels import as_frame, find_columns, read_each, refuse, unmasked
from .levels import Levels, spread, spread_column
from .rows import (
    are_survey_weights,
    are_whole,
    as_counts,
    canonical_rows,
    infer_weighting,
    read_weights,
    stabilised,
)


@dataclass(frozen=True, eq=False)
class Table:
    """Typed columns with a weight for each row.

    Attributes
    ----------
    columns : dict
        The `Column` of each variable.
    weights : ndarray, (row,)
        How many times each row counts; all above zero.
    units : ndarray, (row,), or None
        For survey weights: the weight of one of the measurements that each row stands for.
    """

    columns: dict[Hashable, Column]
    weights: np.ndarray
    units: np.ndarray | None = None

    @property
    def has_gaps(self) -> bool:
        """Whether any cell is empty or holds an interval."""
        return any(np.isnan(column.values).any() for column in self.columns.values())

    def take(self, rows: np.ndarray | slice) -> "Table":
        """Return the same variables on some of the rows."""
        columns = {name: column.take(rows) for name, column in self.columns.items()}
        return Table(columns, self.weights[rows], None if self.units is None else self.units[rows])

    def complete(self, names: Iterable[Hashable]) -> np.ndarray:
        """Return whether each row has a value for all of `names`."""
        found = np.ones(len(self.weights), bool)
        for name in names:
            found &= ~np.isnan(self.columns[name].values)
        return found

    def family(self, child: Hashable, parents: Iterable[Hashable]) -> Family:
        """Return `child` and its `parents` on the rows where each of them has a value."""
        names = [child, *parents]
        columns = (self.columns[name] for name in names)
        first, *others = (c if c.intervals is None else replace(c, intervals=None) for c in columns)
        family, rows = Family(first, tuple(others), self.weights), self.complete(names)
        return family if rows.all() else family.take(rows)

    def conditional(self, child: Hashable, parents: Collection[Hashable], method: str = "auto") -> Family:
        """Like `family`, with survey weights scaled for learning `child` given its `parents` by some `method`.

        A straight line that only approximates the truth depends on where the weight lies along it. So under
        ``"gaussian"`` weights are scaled only between the states that have lines of their own.
        """
        family = self.family(child, parents)
        strata = family.parents
        if method == "gaussian" and family.continuous_parents:
            strata = () if family.child.states else tuple(parent for parent in strata if parent.states)
        if self.units is None or not strata or not len(family.weights):
            return family
        units = self.units[self.complete([child, *parents])]
        return replace(family, weights=stabilised(strata, family.weights, units))


def read_table(
    data: pd.DataFrame,
    variables: Iterable[Hashable],
    *,
    sample_weight: Any = None,
    weighting: str | None = None,
    discrete: Iterable[Hashable] = (),
    continuous: Iterable[Hashable] = (),
    domains: Mapping[Any, Any] | None = None,
    state_names: Mapping[Any, Any] | None = None,
) -> Table:
    """Type the columns of `data` for fitting.

    Equal rows are merged into their weights, and rows that are empty or weigh nothing are left out.
    The rest are put in a pseudo-random order that depends only on the ranks of their cells, so the
    first rows are a fair subsample and the result does not depend on the order of rows or columns.

    Parameters
    ----------
    data : DataFrame
    variables : iterable of Hashable
        The columns to read. Others are ignored.
    sample_weight : array-like, (row,), optional
        One for each row, by position.
    weighting : {"counts", "survey"}, optional
        Counts are repeated rows. Survey weights are scaled to Kish's effective number of rows. By default the
        table must settle which they are.
    discrete, continuous : iterable of Hashable
        Variables whose type is not to be inferred, by name or as a boolean mask over the columns.
    domains : dict, optional
        The ``(lower, upper)`` bounds of continuous variables; either may be None.
    state_names : dict, optional
        The states, in order, of discrete variables.

    Examples
    --------
    >>> data = pd.DataFrame({"sex": ["m", "f", "f"], "mass": [4.25, 3.61, 3.61]})
    >>> table = read_table(data, ["sex", "mass"])
    >>> table.columns["sex"].states, table.columns["mass"].resolution, sorted(table.weights.tolist())
    (['f', 'm'], 0.01, [1.0, 2.0])
    """
    if weighting not in (None, "counts", "survey"):
        raise ValueError(f"`weighting` must be 'counts', 'survey' or None; got {weighting!r}.")
    data, names = as_frame(data), list(dict.fromkeys(variables))
    discrete = unmasked(discrete, data.columns, "discrete", names)
    continuous = unmasked(continuous, data.columns, "continuous", names)
    declared = Declarations.checked(names, discrete, continuous, domains or {}, state_names or {})
    series = find_columns(data, names, required=True)
    if len(data) == 0:
        raise ValueError("The table is empty. Fitting needs at least one row.")
    if not names:
        raise ValueError("There is no node to read from the table. Add nodes to the network first.")
    weights = np.ones(len(data))
    if sample_weight is not None:
        weights = read_weights(sample_weight, len(data))
        # Adding weights from least to greatest gives the same sums for any order of the rows.
        kept = np.argsort(weights)[np.count_nonzero(weights == 0) :]
        series, weights = {name: cells.take(kept) for name, cells in series.items()}, weights[kept]

    levels, errors = read_each(_levels, series)
    if errors:
        refuse(errors + _typed(levels, np.maximum(weights, 1.0), declared)[1])
    if not (filled := reduce(np.maximum, (found.codes for found in levels.values())) >= 0).all():
        levels, weights = _on_rows(levels, filled), weights[filled]

    if sample_weight is not None and (weighting == "survey" or not (weighting or are_whole(weights))):
        table = _merged(levels, weights, declared, survey=True)[0]
        if (
            weighting := weighting or infer_weighting(table.columns.values(), table.weights, weights)
        ) == "survey":
            return table
    table, rows = _merged(levels, weights, declared, survey=False)
    if weighting == "counts":
        return table
    if are_survey_weights(table.columns.values(), table.weights):
        # Such weights say nothing of ties, so the numbers are looked at again with each distinct row once.
        numbers = {name for name, column in table.columns.items() if column.states is None}
        declared = replace(declared, continuous=numbers, discrete=set(names) - numbers)
        return _merged(_on_rows(levels, rows), table.weights, declared, survey=True)[0]
    if sample_weight is not None:
        # This raises if whole weights might be of either kind.
        infer_weighting(table.columns.values(), table.weights, weights)
    return table


def _levels(name: Hashable, cells: pd.Series) -> Levels:
    levels = Levels.of(name, cells)
    if len(levels.values) == 0:
        raise ValueError(f"Column {name!r} has only empty cells. Drop it, and declare the node latent.")
    return levels


def _on_rows(levels: Mapping[Hashable, Levels], rows: np.ndarray) -> dict[Hashable, Levels]:
    return {name: replace(found, codes=found.codes[rows]) for name, found in levels.items()}


def _typed(
    levels: Mapping[Hashable, Levels], repeats: np.ndarray, declared: Declarations
) -> tuple[dict[Hashable, Column], list[Exception]]:
    """Return each column typed, with a row for each level, and the errors of those that are refused."""

    def typed(name: Hashable, found: Levels) -> Column:
        return type_levels(
            name, found, np.bincount(found.codes + 1, repeats, len(found.values) + 1)[1:], declared
        )

    return read_each(typed, levels)


def _merged(
    levels: Mapping[Hashable, Levels], weights: np.ndarray, declared: Declarations, survey: bool
) -> tuple[Table, np.ndarray]:
    """Return the typed distinct rows, and their places. A row of a `survey` was seen once, whatever its weight."""
    weights = as_counts(weights) if survey else weights
    typed, errors = _typed(levels, np.ones(len(weights)) if survey else np.maximum(weights, 1.0), declared)
    refuse(errors)
    ranks = np.array(
        [spread(_ranks(typed[name]), found.codes, -1) for name, found in levels.items()], np.int32
    )
    (rows, totals), units = canonical_rows(ranks, weights, list(levels)), None
    if survey:
        units = np.maximum(canonical_rows(ranks, weights**2, list(levels))[1] / totals, weights.min())
    columns = {name: spread_column(typed[name], levels[name].codes[rows]) for name in levels}
    return Table(columns, totals, units), rows


def _ranks(by_level: Column) -> np.ndarray:
    """Number the levels in increasing order, with intervals after all values."""
    values = by_level.values
    if by_level.intervals is None and (values[1:] > values[:-1]).all():
        return np.arange(len(values), dtype=np.int32)
    ranks = np.unique(values, return_inverse=True)[1]
    if by_level.intervals is not None:
        censored = np.isnan(values)
        ranks[censored] += np.unique(by_level.intervals[censored], return_inverse=True)[1]
    return ranks
