"""The weights of rows, and an order for them that depends only on what they hold.

A "place" is a distinct row that the states and the rounding of the columns allow.
"""

from collections.abc import Collection, Hashable, Iterable, Sequence
from math import prod
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from .columns import Column

# The weight from which a row is not rare.
_HEAVY = 3.0
# Places for each distinct row past which rounding does not explain why rows repeat.
SPARSE_COLUMN, _SPARSE_TABLE = 1.3, 4.0
# Fewer rows than the first number show no pattern of repeats; the second shows it well enough.
_FEW_ROWS, _PROBE_ROWS = 30, 20_000
# The quantile of the weights at which rows are rare, and the share of all weight that is a column's bulk.
_RARE, _BULK = 0.1, 0.99
# With fewer rows than this for each value of one column, the others are close to functions of it, and add no places.
_ROWS_A_VALUE = 3
# Whole weights may well be counts unless nine in ten reach this: few surveys sample one person in ten.
_SURVEY_WEIGHT = 10.0
# The factor within which the numbers of rows that the two readings give are as good as equal.
_ALIKE = 2.0
# The fewest rows of a stratum, the most strata, and the chi-square that a split needs: chance seldom gives it.
_STRATUM_ROWS, _MAX_STRATA, _SPLIT_GAIN = 10, 32, 20.0


def read_weights(sample_weight: Any, rows: int) -> np.ndarray:
    """Return one checked weight for each row, taken by position."""
    try:
        weights = np.asarray(sample_weight, dtype=float)
    except (TypeError, ValueError):
        raise ValueError("sample_weight must hold one number for each row, with none missing.") from None
    if weights.shape != (rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}; give one number for each of {rows} rows.")
    wrong = np.flatnonzero(~np.isfinite(weights) | (weights < 0))
    if len(wrong):
        raise ValueError(
            f"sample_weight is {weights[wrong[0]]} at position {wrong[0]}; it must be finite and >= 0."
        )
    if not weights.any():
        raise ValueError("sample_weight is zero for every row. Give some row a weight above zero.")
    return weights


def as_counts(weights: np.ndarray) -> np.ndarray:
    """Scale weights so that their total is Kish's effective number of rows.

    Examples
    --------
    >>> as_counts(np.array([0.25, 0.25])).tolist(), as_counts(np.array([900.0, 300.0])).round(1).tolist()
    ([1.0, 1.0], [1.2, 0.4])
    """
    relative = weights / weights.max()
    return relative * (relative.sum() / (relative**2).sum())


def are_whole(weights: np.ndarray) -> bool:
    """Tell whether weights look like counts: most are whole numbers, and none is a fraction of a row."""
    return bool(weights.min() >= 1 and np.mean(weights % 1 == 0) > 0.5)


def infer_weighting(columns: Collection[Column], merged: np.ndarray, weights: np.ndarray) -> str:
    """Return "counts" or "survey" for the given rows' `weights`, or ask if the table does not settle it.

    `columns` hold the distinct rows, which weigh `merged`. Counts come with a frequency table, which lists each
    possible row once, or else they leave the rare rows light.
    """
    tabulated = len(merged) == len(weights) and _fill_their_places(columns, merged)
    if are_whole(weights):
        if tabulated or len(weights) < _FEW_ROWS or np.quantile(weights, _RARE) < _SURVEY_WEIGHT:
            return "counts"
    elif not tabulated:
        return "survey"
    total, effective = weights.sum(), as_counts(weights).sum()
    if tabulated and total > _ALIKE * len(weights):
        return "counts"
    if tabulated and min(total, effective) > len(weights) / _ALIKE:
        return "survey"
    raise ValueError(
        f"sample_weight may be counts, of {total:,.6g} rows in all, or survey weights of {len(weights):,} rows that "
        f"are worth {effective:,.1f}. Say which with weighting='counts' or weighting='survey', as in "
        "HybridEstimator(weighting=...). If they are shares, multiply them by the number of rows that they are of."
    )


def are_survey_weights(columns: Collection[Column], weights: np.ndarray) -> bool:
    """Tell whether distinct rows weigh more than equal measurements can explain.

    That many measurements would fill most places that the rounding allows, and leave the rare ones light.
    """
    if all(column.states for column in columns) or len(weights) < _FEW_ROWS or weights.max() < _HEAVY:
        return False
    return np.quantile(weights, _RARE) >= _HEAVY and not _fill_their_places(columns, weights)


def _fill_their_places(columns: Collection[Column], weights: np.ndarray) -> bool:
    """Tell whether distinct rows are a good part of those that the states and the rounding allow."""
    numbers = [column for column in columns if column.states is None]
    finest = max(numbers or columns, key=lambda column: len(np.unique(column.values)))
    distinct = len(np.unique(finest.values))
    if len(weights) < _ROWS_A_VALUE * distinct:
        return count_places([finest], weights) <= SPARSE_COLUMN * distinct
    return count_places(columns, weights) <= _SPARSE_TABLE * len(weights)


def stabilised(parents: Sequence[Column], weights: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Return survey `weights` scaled to Kish's effective size within each stratum of some `parents`.

    A conditional is the same under any weights that depend on its parents alone. So a stratum that was oversampled,
    and has small weights, keeps the information in its rows. A regression tree of the `units` finds the strata.
    """
    # Loading it would double the time to import this package.
    from sklearn.tree import DecisionTreeRegressor

    rows, points = weights / units, np.transpose([rankdata(parent.values) for parent in parents])
    if rows.sum() < 2 * _STRATUM_ROWS:
        return weights
    variance = max(float(np.cov(np.log(units), aweights=rows, ddof=0)), 1.0)
    tree = DecisionTreeRegressor(
        max_leaf_nodes=_MAX_STRATA,
        min_weight_fraction_leaf=_STRATUM_ROWS / rows.sum(),
        min_impurity_decrease=_SPLIT_GAIN * variance / rows.sum(),
        random_state=0,
    )
    strata = np.unique(tree.fit(points, np.log(units), rows).apply(points), return_inverse=True)[1]
    return weights * (np.bincount(strata, weights) / np.bincount(strata, weights * units))[strata]


def count_places(columns: Iterable[Column], weights: np.ndarray) -> float:
    """Return about how many distinct rows the states and the rounding of `columns` allow, within their bulk."""
    return min(prod(_places(column, weights[:_PROBE_ROWS]) for column in columns), 1e18)


def _places(column: Column, weights: np.ndarray) -> float:
    if column.states is not None:
        return float(column.states.size)
    values, atoms = column.values[: len(weights)], column.recording.atoms
    smooth = np.isfinite(values) & ~np.isin(values, atoms)
    values, which = np.unique(values[smooth], return_inverse=True)
    if len(values) < 2:
        return len(atoms) + 1.0
    if not column.resolution:
        return np.inf
    # Going by the typical gap leaves out long tails, and the void between two clusters.
    totals = np.bincount(which, weights[smooth])
    gap = np.quantile(
        np.diff(values), 0.5, weights=np.minimum(totals[1:], totals[:-1]), method="inverted_cdf"
    )
    bulk = np.sort(totals)[::-1].cumsum().searchsorted(_BULK * totals.sum()) + 1
    return float(len(atoms) + bulk * gap / column.resolution)


def equal_rows(columns: Iterable[np.ndarray], count: int) -> np.ndarray:
    """Number the distinct rows of some columns from zero, in order of first appearance."""
    codes, size = np.zeros(count, dtype=np.intp), 1
    for column in columns:
        places, values = pd.factorize(column)
        if size * len(values) > 2**62:
            codes, size = pd.factorize(codes)[0], count
        codes, size = codes * len(values) + places, size * len(values)
    return pd.factorize(codes)[0] if size > 1 else codes


def canonical_rows(
    ranks: np.ndarray, weights: np.ndarray, names: list[Hashable]
) -> tuple[np.ndarray, np.ndarray]:
    """Return one position for each distinct row, in a pseudo-random order, and the total weight of each.

    Parameters
    ----------
    ranks : ndarray of int, (column, row)
    weights : ndarray, (row,)
    names : list
        Used only to order columns that their contents do not tell apart.
    """
    mixed = np.empty(ranks.shape, dtype=np.uint64)
    for column, out in zip(ranks, mixed):
        out[:] = _mix(column)
    salts = _mix(~np.arange(len(ranks))) | np.uint64(1)
    rows, groups = _distinct(ranks, np.einsum("c,cr->r", salts, mixed))
    if len(rows) < len(weights):
        mixed, weights = mixed.take(rows, axis=1), np.bincount(groups, weights)
    # Each column's salt follows from how it relates to the others, and not from where it stands.
    signatures = np.einsum("cr,r->c", mixed, _mix(mixed.sum(axis=0))).tolist()
    columns = sorted(range(len(names)), key=lambda column: (signatures[column], repr(names[column])))
    order = np.argsort(_mix(np.einsum("c,cr->r", salts[np.argsort(columns)], mixed)))
    return rows[order], weights[order]


def _distinct(ranks: np.ndarray, hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return one position for each distinct row, and which of those each row equals."""
    if np.diff(np.sort(hashes)).all():
        return np.arange(len(hashes)), np.arange(len(hashes))
    _, rows, groups = np.unique(hashes, return_index=True, return_inverse=True)
    if any((column[rows][groups] != column).any() for column in ranks):
        _, rows, groups = np.unique(ranks, axis=1, return_index=True, return_inverse=True)
    return rows, groups.ravel()


def _mix(integers: np.ndarray) -> np.ndarray:
    """Scramble integers one to one, with the SplitMix64 function."""
    bits = integers.astype(np.uint64)
    bits += np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    return bits ^ (bits >> np.uint64(31))
