"""A user's DataFrame, typed and ready to be fitted."""

from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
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

    def conditional(self, child: Hashable, parents: Collection[Hashable]) -> Family:
        """Like `family`, with survey weights scaled for learning `child` given its `parents`."""
        family = self.family(child, parents)
        if self.units is None or not parents or not len(family.weights):
            return family
        units = self.units[self.complete([child, *parents])]
        return replace(family, weights=stabilised(family.parents, family.weights, units))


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

    dtypes = {name: cells.dtype for name, cells in series.items()}
    levels, errors = read_each(_levels, series)
    if errors:
        refuse(errors + _typed(levels, dtypes, np.maximum(weights, 1.0), declared)[1])
    filled = np.zeros(len(weights), dtype=bool)
    for found in levels.values():
        filled |= found.codes >= 0
    if not filled.all():
        levels = {name: replace(found, codes=found.codes[filled]) for name, found in levels.items()}
        weights = weights[filled]

    if sample_weight is not None and (weighting == "survey" or not (weighting or are_whole(weights))):
        table = _surveyed(levels, dtypes, weights, declared)
        if (weighting or infer_weighting(table.columns.values(), table.weights, weights)) == "survey":
            return table
        weighting = "counts"
    table, rows = _merged(levels, dtypes, np.maximum(weights, 1.0), weights, declared)
    if weighting == "counts":
        return table
    if not are_survey_weights(table.columns.values(), table.weights):
        if sample_weight is not None:
            # Whole weights that it does not take for counts raise its question.
            infer_weighting(table.columns.values(), table.weights, weights)
        return table
    # Such weights say nothing of ties, so the numbers are looked at again with each distinct row once.
    numbers = {name for name, column in table.columns.items() if column.states is None}
    declared = replace(declared, continuous=numbers, discrete=set(names) - numbers)
    levels = {name: replace(found, codes=found.codes[rows]) for name, found in levels.items()}
    return _surveyed(levels, dtypes, table.weights, declared)


def _levels(name: Hashable, cells: pd.Series) -> Levels:
    levels = Levels.of(name, cells)
    if len(levels.values) == 0:
        raise ValueError(f"Column {name!r} has only empty cells. Drop it, and declare the node latent.")
    return levels


def _typed(
    levels: Mapping[Hashable, Levels],
    dtypes: Mapping[Hashable, Any],
    repeats: np.ndarray,
    declared: Declarations,
) -> tuple[dict[Hashable, Column], list[Exception]]:
    """Return each column typed, with a row for each level, and the errors of those that are refused."""

    def typed(name: Hashable, found: Levels) -> Column:
        counts = np.bincount(found.codes + 1, repeats, len(found.values) + 1)[1:]
        return type_levels(name, dtypes[name], found, counts, declared)

    return read_each(typed, levels)


def _surveyed(
    levels: Mapping[Hashable, Levels],
    dtypes: Mapping[Hashable, Any],
    weights: np.ndarray,
    declared: Declarations,
) -> Table:
    """Return the distinct rows of a survey, in which each row was seen once whatever its weight."""
    weights = as_counts(weights)
    return _merged(levels, dtypes, np.ones(len(weights)), weights, declared, survey=True)[0]


def _merged(
    levels: Mapping[Hashable, Levels],
    dtypes: Mapping[Hashable, Any],
    repeats: np.ndarray,
    weights: np.ndarray,
    declared: Declarations,
    survey: bool = False,
) -> tuple[Table, np.ndarray]:
    """Type the columns of rows that were each seen `repeats` times; return the distinct rows and their places."""
    typed, errors = _typed(levels, dtypes, repeats, declared)
    refuse(errors)
    ranks = np.empty((len(levels), len(weights)), dtype=np.int32)
    for position, (name, found) in enumerate(levels.items()):
        ranks[position] = spread(_ranks(typed[name]), found.codes, -1)
    rows, totals = canonical_rows(ranks, weights, list(levels))
    units = (
        np.maximum(canonical_rows(ranks, weights**2, list(levels))[1] / totals, weights.min())
        if survey
        else None
    )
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
