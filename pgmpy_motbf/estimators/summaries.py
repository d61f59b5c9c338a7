"""A summary of a family's rows from which it can be fitted again: the moments of small groups of them.

A CPD has smoothed away the detail that its rows could not prove, and draws from it would lose that detail for good.
The means and covariances of neighbouring rows keep it, and hold no row. They are plain data, to be saved with a CPD.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..data import Column, Family
from ..data.rows import equal_rows
from ..learners.auto.sample import atom_codes, whole_copies

# A group has this many distinct rows at least, and twice as many as span its coordinates, so that it shows none.
_LEAST_ROWS = 6
# About the most numbers in a summary, and the most rows: from more, a CPD learns all that groups could keep.
_MAX_NUMBERS, _MAX_ROWS = 8000, 10_000
# A value this many times the middle 90% of its column from that part would scatter the rest of its group.
_WILD = 10.0
# Where in a group a cut is tried, along how many coordinates, and the standardised variance that counts as none.
_CUTS, _MAX_AXES, _RIDGE = np.linspace(0.1, 0.9, 5), 4, 1e-6
# Rounding error in a sum of weights.
_DUST = 1e-6
# Rows that are made from groups and grouped again grow sharper each time. So new rows join the old groups, until
# they are this part of all.
_REGROUPED = 0.2
# The draws that stand for each row in no group: a single one would make their spread a random walk.
_DRAWS_A_ROW = 10

Summary = dict[str, Any]
"""The "variables" and "states" of a family; the "rows" of its table; the (2, variable) "fences" within which it has
the (group, ...) "weights", "means" and "covariances"; the "remainder", the weight in no group; and any weight
that has "joined" the groups since they were formed."""


def _strata(columns: Sequence[Column], values: np.ndarray) -> np.ndarray:
    """Number the combinations of states and atoms in (variable, row) `values`."""
    codes = [x if c.states else atom_codes(x, c.recording.atoms) for c, x in zip(columns, values)]
    return equal_rows(codes, values.shape[1])


def _group_means(values: np.ndarray, weights: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return the (variable, group) means, which are exact where a group's values are equal."""
    first = values[:, np.unique(groups, return_index=True)[1]]
    sums = [np.bincount(groups, weights * deviations) for deviations in values - first[:, groups]]
    return first + np.array(sums) / np.bincount(groups, weights)


def _gaussian_loss(sums: np.ndarray) -> np.ndarray:
    """Return twice the nats, less a constant, that groups lose under their Gaussians, from (..., term, term) sums.

    The terms are a one and then the coordinates.
    """
    rows = np.maximum(sums[..., 0, 0], _DUST)
    return rows * np.linalg.slogdet(sums / rows[..., None, None] + _RIDGE * np.eye(sums.shape[-1]))[1]


def _partition(points: np.ndarray, rows: np.ndarray, groups: np.ndarray, least: float) -> np.ndarray:
    """Cut groups in two, where the parts are most like Gaussians, while each part has `least` `rows`."""
    terms, orders = np.vstack([np.ones(len(rows)), points]), np.argsort(points, axis=1, kind="stable")
    first, second = np.triu_indices(len(terms))
    products, pairs = terms[first] * terms[second] * rows, np.empty((len(terms),) * 2, dtype=np.intp)
    pairs[first, second] = pairs[second, first] = np.arange(len(first))
    sums = np.zeros((len(products), len(rows) + 1))
    while (room := (sizes := np.bincount(groups, rows)) - 2 * least).max() >= 0:
        ends = np.r_[0, np.bincount(groups).cumsum()]
        # The (cut, group) rows before each cut, counted from the first group.
        wanted = sizes.cumsum() - sizes + least + _CUTS[:, None] * room
        losses, cuts = [], []
        by_group = np.argsort(groups.astype(np.uint16)[orders], axis=1, kind="stable")
        orders = np.take_along_axis(orders, by_group, axis=1)
        for order in orders:
            products.take(order, axis=1).cumsum(axis=1, out=sums[:, 1:])
            cut = sums[0].searchsorted(wanted - _DUST).clip(ends[:-1], ends[1:])
            parts = np.array([sums.T[cut] - sums.T[ends[:-1]], sums.T[ends[1:]] - sums.T[cut]])[..., pairs]
            allowed = parts[..., 0, 0].min(axis=0) >= least - _DUST
            losses.append(np.where(allowed, _gaussian_loss(parts).sum(axis=0), np.inf))
            cuts.append(cut)
        loss = np.concatenate(losses)
        best, open_groups = loss.argmin(axis=0), np.isfinite(loss.min(axis=0))
        if not open_groups.any():
            break
        places = np.empty_like(orders)
        np.put_along_axis(places, orders, np.arange(len(rows)), axis=1)
        chosen = best[groups]
        upper = places[chosen // len(_CUTS), np.arange(len(rows))] >= np.concatenate(cuts)[chosen, groups]
        new_groups = len(sizes) - 1 + open_groups.cumsum()
        groups = np.where(upper & open_groups[groups], new_groups[groups], groups)
    return groups


def summarise(family: Family, rows: float) -> Summary | None:
    """Return the summary of a family of a table of so many `rows`, or None if it has too few or too many."""
    if not 0 < len(family.weights) <= _MAX_ROWS:
        return None
    values, weights = np.array([column.values for column in family.columns]), family.weights
    numbers = np.array([column.states is None for column in family.columns])
    low, high = np.quantile(values, [0.05, 0.95], axis=1)
    reach = np.where(numbers & (high > low), _WILD * (high - low), np.inf)
    tame = ((low - reach <= values.T) & (high + reach >= values.T)).all(axis=1)
    # A simulated row counts as its weight, and one that repeats as one.
    counts, strata = np.minimum(weights, 1.0) * tame, _strata(family.columns, values)
    fewest = max(_LEAST_ROWS, 2 * (numbers.sum() + 1))
    kept = tame & (np.bincount(strata, counts) >= fewest)[strata]
    if not kept.any():
        return None
    values, weights, counts = values[:, kept], weights[kept], counts[kept]
    points = values[numbers] - values[numbers, :1]
    points /= np.where(np.ptp(points, axis=1) > 0, points.std(axis=1), 1.0)[:, None]
    least = max(fewest, counts.sum() * (numbers.sum() ** 2 + len(numbers) + 2) / _MAX_NUMBERS)
    groups = _partition(points[:_MAX_AXES], counts, np.unique(strata[kept], return_inverse=True)[1], least)
    means = _group_means(values, weights, groups)
    deviations = (values - means[:, groups])[numbers]
    return {
        "variables": [column.name for column in family.columns],
        "states": [column.states and list(column.states.names) for column in family.columns],
        "rows": rows,
        "fences": np.array([values.min(axis=1), values.max(axis=1)]),
        "weights": np.bincount(groups, weights),
        "means": means.T,
        "covariances": np.array([_group_means(deviations * row, weights, groups) for row in deviations]).T,
        "remainder": float(family.weights[~kept].sum()),
    }


def joined(summary: Summary, new: Family, earlier: float) -> Summary | None:
    """Return the summary of `earlier` rows with each `new` one in its nearest group; None if they need new groups."""
    values, scale = np.array([column.values for column in new.columns]), earlier / summary["rows"]
    added, (low, high) = scale * summary.get("joined", 0.0) + new.weights.sum(), summary["fences"]
    rows, numbers = earlier + new.weights.sum(), np.array([states is None for states in summary["states"]])
    if (
        added > _REGROUPED * rows
        or (np.abs(values.T - (low + high) / 2) > 2 * (high - low))[:, numbers].any()
    ):
        return None
    weights, means, covariances = (
        scale * summary["weights"],
        summary["means"].copy(),
        summary["covariances"].copy(),
    )
    strata, remainder = _strata(new.columns, np.hstack([means.T, values])), scale * summary["remainder"]
    widths = np.where(high > low, high - low, 1.0)
    for row, weight, stratum in zip(values.T, new.weights, strata[len(means) :]):
        if not len(near := np.flatnonzero(strata[: len(means)] == stratum)):
            remainder += weight
            continue
        at = near[np.square((means[near] - row) / widths).sum(axis=1).argmin()]
        weights[at] += weight
        gap, part = row - means[at], weight / weights[at]
        means[at] += part * gap
        covariances[at] = (1 - part) * (covariances[at] + part * np.outer(gap[numbers], gap[numbers]))
    fences = np.array([np.minimum(low, values.min(axis=1)), np.maximum(high, values.max(axis=1))])
    moments = {"weights": weights, "means": means, "covariances": covariances, "fences": fences}
    return summary | moments | {"rows": float(rows), "remainder": float(remainder), "joined": float(added)}


def _scattered(
    summary: Summary, numbers: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return (variable, row) values with exactly the mean and covariance of each group, and their weights."""
    sizes = whole_copies(summary["weights"].round(), _MAX_ROWS).clip(min=numbers.sum() + 2)
    groups, ones = np.repeat(np.arange(len(sizes)), sizes), np.ones(sizes.sum())
    noise = rng.uniform(size=(numbers.sum(), len(groups)))
    noise -= _group_means(noise, ones, groups)[:, groups]
    found = np.array([_group_means(noise * row, ones, groups) for row in noise]).T
    # Correlations, since covariances of columns in very different units would lose the smaller ones.
    sds = np.sqrt(np.einsum("gii->gi", summary["covariances"]))
    scales = np.where(sds > 0, sds, 1.0)
    eigenvalues, axes = np.linalg.eigh(summary["covariances"] / scales[:, :, None] / scales[:, None])
    roots = sds[:, :, None] * axes * np.sqrt(eigenvalues.clip(min=0))[:, None]
    maps = roots @ np.linalg.inv(np.linalg.cholesky(found))
    values = summary["means"][groups].T
    values[numbers] += np.einsum("rij,jr->ir", maps[groups], noise)
    return values, (summary["weights"] / sizes)[groups]


def regenerate(summary: Summary, draws: Family, rng: np.random.Generator) -> Family | None:
    """Return rows like those that were summarised, or None if the summary is not of the family of the `draws`.

    The draws, which are from the model, stand in for the rows that are in no group.
    """
    columns = draws.columns
    states = [column.states and list(column.states.names) for column in columns]
    if summary["variables"] != [column.name for column in columns] or summary["states"] != states:
        return None
    values, weights = _scattered(summary, np.array([names is None for names in states]), rng)
    low, high = summary["fences"][:, :, None]
    # Reflection, unlike clipping, heaps no rows on the edge of the data.
    values = np.where(values < low, 2 * low - values, np.where(values > high, 2 * high - values, values))
    values = np.array([c.recording.round(x) for c, x in zip(columns, values.clip(low, high))])
    drawn, means = np.array([column.values for column in columns]), summary["means"].T
    strata = _strata(columns, np.hstack([means, drawn]))
    rest = np.flatnonzero(~np.isin(strata[means.shape[1] :], strata[: means.shape[1]]))
    rest = rest if len(rest) else np.flatnonzero(((drawn < low) | (drawn > high)).any(axis=0))
    rest = rest[: int(np.ceil(_DRAWS_A_ROW * summary["remainder"]))]
    values = np.hstack([values, drawn[:, rest]])
    weights = np.append(weights, np.full(len(rest), summary["remainder"] / max(len(rest), 1)))
    child, *parents = (replace(column, values=x) for column, x in zip(columns, values))
    return Family(child, tuple(parents), weights)
