"""Imputation: draws for empty and censored cells, so that smooth CPDs can be fitted to every row.

Once there is a network they are `posterior_draws`. Before that, a family is fitted to its complete rows. But those
may be too few, and they are a biased sample if a cell is censored, or is empty because of a child's value. A free
density would explain the bias away, and EM would have no reason to leave it. Such cells first get `regression_draws`:
a regression of their column on its Markov blanket is not biased, and carries its trend on to where it is never seen.
"""

from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
from scipy.special import chdtrc
from scipy.stats import rankdata

from ..data import Column, Table
from ..inference.network import Network
from ..inference.rows.completion import TAIL, complete_rows, filled
from ..learners.auto.sample import atom_codes, whole_copies
from ..learners.censored import NORMAL, Bounded, CensoredRegression, Covariates, Truncated, best_regression
from ..learners.softmax import Rows, SoftmaxFit, fit_softmax, softmax
from .problem import Problem

# The rows on which a regression is fitted and the nearest columns that it uses, which bound its time.
_FITTED_ROWS, _MAX_NEIGHBOURS = 20_000, 40
# Curves in more neighbours than this would cost more than the fit, so only biased gaps get them.
_FEW_NEIGHBOURS = 6
# The probability with which cells that are missing completely at random are taken to depend on a child.
_FALSE_ALARM = 1e-4
# A propensity too low to learn from, and the share of such rows from which it can bias a fit.
_UNSEEN, _BLIND_SHARE = 0.02, 0.03
# A covariate's smooth terms, its most frequent states that get a term, and the most products of two terms.
_WAVES, _MAX_STATES, _MAX_PRODUCTS = 5, 24, 45
# Prior precision of a standardised effect on a logit, which keeps separated states finite.
_LOGIT_PRECISION = 0.05
# Terms that enter a product, or a propensity, are clipped to these quantiles, so that no outlier decides it.
_BULK = 0.01, 0.99
# Rows are split into no more copies than this in all.
_MAX_DRAWS = 10_000
_GOLDEN = (5**0.5 - 1) / 2


def split_rows(table: Table, chosen: np.ndarray, copies: int = 1) -> tuple[Table, np.ndarray]:
    """Split the `chosen` rows into `copies` for each time that they occur, so that each gets a draw of its own.

    The row of `table` that each new row comes from is returned too.
    """
    repeats = whole_copies(np.where(chosen, table.weights * copies, 0.0), _MAX_DRAWS)
    rows = np.repeat(np.arange(len(repeats)), repeats)
    # Learners take the first rows for a fair sample.
    rows = np.random.default_rng(0).permutation(rows) if repeats.max() > 1 else rows
    return replace(table.take(rows), weights=(table.weights / repeats)[rows]), rows


def posterior_draws(network: Network, table: Table, copies: int = 1, every_gap: bool = False) -> Table:
    """Return `table` with `copies` joint posterior draws of each row's gaps.

    Unless `every_gap`, a cell with nothing observed below it stays empty: it tells of no CPD.
    """
    gaps = ~table.complete(table.columns)
    table, rows = split_rows(table, gaps, copies)
    if not len(rows := np.flatnonzero(gaps[rows])):
        return table
    # The same random numbers in every round make the rounds converge, and not wander.
    rng = np.random.default_rng(0)
    found = complete_rows(network, table.take(rows).columns, len(rows), rng, every_gap, stratified=True)[0]
    columns = {name: filled(column, rows, found[name].values) for name, column in table.columns.items()}
    return replace(table, columns={name: replace(column, intervals=None) for name, column in columns.items()})


def _blanket(model: Any, node: Hashable) -> list[Hashable]:
    families = (v for child in model.successors(node) for v in (child, *model.predecessors(child)))
    return [*model.predecessors(node), *families]


def _observed(problem: Problem, node: Hashable, neighbours: Callable[[Any, Hashable], Any]) -> list[Hashable]:
    """Return the `neighbours` of a node that have a column, and those of each neighbour that has none."""
    found, waiting = {node: None}, list(neighbours(problem.model, node))
    while waiting:
        if (other := waiting.pop(0)) not in found:
            found[other] = None
            waiting += [] if other in problem.table.columns else neighbours(problem.model, other)
    return [other for other in found if other in problem.table.columns and other != node][:_MAX_NEIGHBOURS]


def _indicators(column: Column) -> np.ndarray:
    """Return (state, row) indicators of the frequent states of a column, but for the most frequent."""
    states, counts = np.unique(column.values[np.isfinite(column.values)], return_counts=True)
    return 1.0 * (column.values == states[np.argsort(-counts, kind="stable")[1:_MAX_STATES], None])


def _covariates(columns: Sequence[Column], fitted: np.ndarray, count: int, log: bool) -> Covariates:
    """Return the terms of some columns of `count` rows, standardised on those that are `fitted`.

    A gap is a term of its own, beside its bound or the column's mean. With `log`, positive numbers act by their logs.
    """
    trends, curves = [np.empty((0, count))], []
    for column in columns:
        lower, upper = column.bounds
        x = np.where(np.isfinite(lower), lower, np.where(np.isfinite(upper), upper, np.nan))
        trends.append(1.0 * np.array([column.empty, column.censored]))
        if column.states:
            trends.append(_indicators(column))
        elif len(seen := np.sort(x[fitted][np.isfinite(x[fitted])])):
            ranks = np.interp(x, seen, np.linspace(0, 1, len(seen)))
            order = np.arange(1, _WAVES + 1)[:, None]
            # Sines of the rank vanish at both ends of the data, past which only the trend goes on.
            curves.append(np.nan_to_num(np.sin(np.pi * order * ranks) / order))
            x = np.log(x) if log and np.nanmin(x) > 0 else x
            trends.append(np.nan_to_num(x - np.nanmean(x[fitted]))[None])
    terms = np.concatenate(trends)
    terms = terms[np.ptp(terms[:, fitted], axis=1) > 0]
    terms = (terms - terms[:, fitted].mean(axis=1)[:, None]) / terms[:, fitted].std(axis=1)[:, None]
    bounded = terms.clip(*np.quantile(terms[:, fitted], _BULK, axis=1)[:, :, None]) if len(terms) else terms
    products = [first * second for first, second in combinations(bounded, 2)]
    if 0 < len(products) <= _MAX_PRODUCTS:
        curves.append(np.array(products))
    return Covariates(terms, bounded, tuple(curves))


def _logistic(states: np.ndarray, features: np.ndarray, weights: np.ndarray) -> SoftmaxFit:
    """Return the softmax regression of the distinct (row,) `states` on (feature, row) `features`."""
    truth = 1.0 * (states == np.unique(states)[:, None])
    rows = Rows(features, truth, weights, np.full(len(features), _LOGIT_PRECISION))
    return fit_softmax(rows, np.zeros((len(truth), len(features))))


def selected_by_children(problem: Problem) -> dict[Hashable, bool]:
    """Return the columns whose gaps depend on a child, and whether each is all but never seen for some rows.

    A logistic regression gives the propensity of a cell to be seen, and a likelihood ratio tests it.
    """
    table, selected = problem.table.take(slice(_FITTED_ROWS)), {}
    for name, column in table.columns.items():
        children = [table.columns[child] for child in _observed(problem, name, nx.DiGraph.successors)]
        rows = np.flatnonzero(np.any([~child.empty for child in children], axis=0))
        empty, weights = column.empty[rows], table.weights[rows]
        if empty.all() or not empty.any():
            continue
        x = _covariates([child.take(rows) for child in children], np.arange(len(rows)), len(rows), log=False)
        features = np.vstack([np.ones(len(rows)), x.bounded, *x.curves])
        fit, constant = (_logistic(empty, features[:count], weights) for count in (len(features), 1))
        if chdtrc(len(features), 2 * max(fit.objective - constant.objective, 0.0)) < _FALSE_ALARM:
            selected[name] = bool(np.average(fit.probabilities[0] < _UNSEEN, weights=weights) > _BLIND_SHARE)
    return selected


def _stratified_uniforms(keys: np.ndarray) -> np.ndarray:
    """Return a number for each row, such that rows with near (key, row) `keys` cover (0, 1) evenly."""
    order, count = np.lexsort(keys), keys.shape[1]
    uniforms = np.empty(count)
    uniforms[order] = (rankdata((np.arange(count) + 0.5) * _GOLDEN % 1) - 0.5) / count
    return uniforms.clip(TAIL, 1 - TAIL)


class _Task(NamedTuple):
    """A column with its rows' weights, the rows that a regression is `fitted` to, and those that are `wanted`.

    If `linear`, the other columns act only through their trends.
    """

    column: Column
    weights: np.ndarray
    fitted: np.ndarray
    wanted: np.ndarray
    linear: bool

    def choices(self, near: Sequence[Column]) -> list[Covariates]:
        """Return the terms of some other columns: as they are and, if any is positive, by their logs."""
        positive = any(c.states is None and np.nanmin(c.values, initial=np.inf) > 0 for c in near)
        scales = (False, True) if positive else (False,)
        found = [_covariates(near, self.fitted, len(self.weights), log) for log in scales]
        return [Covariates.linear(x.trends) for x in found] if self.linear else found


def _drawn_states(task: _Task, codes: np.ndarray, near: Sequence[Column]) -> np.ndarray:
    """Return draws from a softmax regression of the (row,) `codes` on the `near` columns."""
    seen, fits = codes[task.fitted], []
    if len(states := np.unique(seen)) < 2:
        return np.full(len(task.wanted), states[0])
    for x in task.choices(near):
        features = np.vstack([np.ones(len(task.weights)), x.trends])
        fit = _logistic(seen, features[:, task.fitted], task.weights[task.fitted])
        fits.append((fit.objective, fit.coefs @ features[:, task.wanted]))
    probabilities = softmax(max(fits, key=lambda fit: fit[0])[1])[0]
    return states[(probabilities.cumsum(axis=0)[:-1] <= _stratified_uniforms(probabilities)).sum(axis=0)]


def _conditionals(task: _Task, near: Sequence[Column], gaussian: bool) -> Truncated:
    """Return the distribution of each wanted cell, from a censored regression on the `near` columns."""
    column, weights, fitted, wanted, _ = task
    (lower, upper), choices = column.unrounded_bounds, task.choices(near)
    rows = Bounded(lower[fitted], upper[fitted], weights[fitted])
    if gaussian:
        x = Covariates.linear(choices[0].trends)
        regression = CensoredRegression.fit(rows, x.take(fitted), NORMAL, origin=None)
    else:
        # Times that are counted from one start half a step above zero.
        origin = column.resolution / 2 if rows.lower.min() == column.resolution / 2 else 0.0
        regression, at = best_regression(rows, [x.take(fitted) for x in choices], origin)
        x = choices[at]
        if not (column.bounds[np.isfinite(column.bounds)] < 0).any():
            # A column with no negative value gets none, unless an interval says that it may.
            lower = np.where(column.empty, np.maximum(lower, 0.0), lower)
    return regression.given(x.take(wanted), lower[wanted], upper[wanted])


def _drawn_numbers(
    task: _Task, near: Sequence[Column], upstream: Sequence[Column], gaussian: bool
) -> np.ndarray:
    """Return draws given the `near` columns, with the distribution of a regression on the `upstream` ones alone."""
    # A regression has no point masses. Those at an end of the data say nothing of the shape elsewhere.
    column, smooth = task.column, task.column.values[task.column.smooth]
    ends = [atom for atom in column.recording.atoms if len(smooth) and not smooth.min() < atom < smooth.max()]
    task = task._replace(fitted=np.flatnonzero(~column.empty & ~np.isin(column.values, ends))[:_FITTED_ROWS])
    cells = _conditionals(task, near, gaussian)
    values = cells.ppf(_stratified_uniforms(cells.ppf(np.full(len(task.wanted), 0.5))[None]))
    if gaussian or len(upstream) == len(near):
        return values
    # A child tells which censored values are the larger. How large they are is for the hazard to tell.
    cells = _conditionals(task, upstream, gaussian)
    return cells.ppf(((rankdata(cells.cdf(values), "ordinal") - 0.5) / len(values)).clip(TAIL, 1 - TAIL))


def regression_draws(problem: Problem, selected: Collection[Hashable], others: Collection[Hashable]) -> Table:
    """Return the problem's table with a draw in every censored cell, and in the empty ones of some columns.

    Those of a `selected` column follow its trend however far it goes. Those of the `others` stay near the data.
    """
    chosen = {*selected, *others}
    gaps = {name: c.censored | (c.empty & (name in chosen)) for name, c in problem.table.columns.items()}
    if not any(cells.any() for cells in gaps.values()):
        return problem.table
    table, rows = split_rows(problem.table, np.any(list(gaps.values()), axis=0))
    columns = dict(table.columns)
    for name, column in table.columns.items():
        if not len(wanted := np.flatnonzero(gaps[name][rows])):
            continue
        near = [columns[other] for other in _observed(problem, name, _blanket)]
        rough, fitted = name in chosen and name not in selected, np.flatnonzero(~column.empty)[:_FITTED_ROWS]
        task = _Task(column, table.weights, fitted, wanted, linear=rough and len(near) > _FEW_NEIGHBOURS)
        if column.states:
            values = _drawn_states(task, column.values, near)
        else:
            below = set() if name in chosen else nx.descendants(problem.model, name)
            upstream = [other for other in near if other.name not in below]
            values = _drawn_numbers(task, near, upstream, problem.is_gaussian)
            if rough:
                floor, _, _, ceiling = column.reach
                values = np.where(column.empty[wanted], values.clip(floor, ceiling), values)
        if atoms := column.recording.atoms:
            # An empty cell may also be on an atom.
            codes = _drawn_states(task, atom_codes(column.values, atoms), near) * column.empty[wanted]
            values = np.where(codes > 0, np.take(atoms, codes - 1), values)
        columns[name] = replace(filled(column, wanted, column.recording.round(values)), intervals=None)
    return replace(table, columns=columns)
