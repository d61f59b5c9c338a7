"""Whole tables at once, with any pattern of empty cells.

The empty cells of a row fall into components that are independent given its other cells. Far fewer components
than patterns turn up in a table, so rows are grouped by component, and each group is one contraction.
"""

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from math import prod
from typing import NamedTuple

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from pgmpy import config
from tqdm.auto import tqdm

from ..bases import States
from ..engine import ROW_AXIS, ROWS, Integrator, Points, Term, Terms, Total, condition
from ..limits import TooLargeError
from ..tables import Column
from .doubt import allowed_doubt, moved, past_cut, shadow_terms
from .evidence import indicators
from .network import Component, Network

Columns = Mapping[Hashable, Column]
Summary = Callable[[Term], np.ndarray]

_BLOCK_ENTRIES = 4_000_000
# Each distinct end of an interval adds a cell, so a block's cost grows with the square of these rows.
_INTERVAL_ROWS = 100


class Block(NamedTuple):
    """Rows that share a component, with all that is needed to work on them elsewhere.

    Attributes
    ----------
    rows : ndarray of int
    component : Component
    terms : list
        Those of the component's CPDs, then the indicators of its censored cells.
    points : dict
        The observed values of the other variables in those CPDs.
    shadow : list or None
        Like `terms`, from the shadows of the CPDs, if they have any.
    """

    rows: np.ndarray
    component: Component
    terms: Terms
    points: dict[Hashable, np.ndarray]
    shadow: Terms | None = None


def group_rows(
    network: Network, columns: Columns, count: int, wanted: Collection[Hashable] = ()
) -> dict[tuple[Component, tuple], np.ndarray]:
    """Return the rows of each (component, its censored variables). A fully observed CPD is a component too.

    Empty cells that are not `wanted` and have no observed descendant are left out: they integrate to one.
    """
    nowhere = np.zeros(count, dtype=bool)
    seen = {node: ~np.isnan(columns[node].values) if node in columns else nowhere for node in network.order}
    groups: dict[tuple[Component, tuple], list[np.ndarray]] = {}
    for node in columns:
        rows = np.flatnonzero(
            np.logical_and.reduce([seen[other] for other in (node, *network.parents[node])])
        )
        if len(rows):
            groups[Component((), (node,)), ()] = [rows]
    always = [node for node in columns if seen[node].all()]
    varying = [node for node in columns if not seen[node].all()]
    kinds = np.array([seen[node] + 2 * columns[node].censored for node in varying], dtype=np.uint8).reshape(
        -1, count
    )
    if varying:
        which, _ = pd.factorize(np.ascontiguousarray(kinds.T + 1).view(f"S{len(varying)}").ravel())
        patterns = np.split(np.argsort(which, kind="stable"), np.bincount(which).cumsum()[:-1])
    else:
        patterns = [np.arange(count)]
    for rows in patterns:
        kind = kinds[:, rows[0]].tolist()
        observed = {*always, *(node for node, own in zip(varying, kind) if own == 1)}
        censored = [node for node, own in zip(varying, kind) if own == 2]
        for component in network.components(network.ancestral([*observed, *censored, *wanted]), observed):
            key = component, tuple(node for node in censored if node in component.hidden)
            groups.setdefault(key, []).append(rows)
    return {key: np.concatenate(parts) for key, parts in groups.items()}


def _entries_a_row(terms: Terms, observed: Collection[Hashable]) -> int:
    """Return roughly what one row adds to the restricted terms, and to the marginals."""
    entries = 0
    for term in terms:
        free = [axis.size for variable, axis in zip(term.variables, term.axes) if variable not in observed]
        given = [axis for variable, axis in zip(term.variables, term.axes) if variable in observed]
        entries += 8 * sum(free)
        if given:
            entries += prod(free) + 3 * prod(
                1 if isinstance(axis, States) else axis.degree + 1 for axis in given
            )
    return entries


def blocks(
    network: Network, columns: Columns, groups: Mapping[tuple[Component, tuple], np.ndarray]
) -> Iterator[Block]:
    """Cut groups of rows into blocks of bounded memory."""
    for (component, censored), all_rows in groups.items():
        terms, shadow = network.terms_of(component.nodes), shadow_terms(network, component.nodes)
        given = {v for node in component.nodes for v in (node, *network.parents[node])}.difference(
            component.hidden
        )
        step = max(
            1,
            min(
                _BLOCK_ENTRIES // _entries_a_row(terms, given), _INTERVAL_ROWS if censored else len(all_rows)
            ),
        )
        for start in range(0, len(all_rows), step):
            rows, likelihoods = all_rows[start : start + step], []
            for node in censored:
                cells, coefs = indicators(network.axes[node], columns[node].intervals[rows])  # type: ignore[arg-type,index]
                likelihoods.append(Term((ROWS, node), (ROW_AXIS, cells), coefs))
            points = {node: columns[node].values[rows] for node in given}
            yield Block(rows, component, terms + likelihoods, points, shadow and shadow + likelihoods)


def _without_barren(block: Block, target: Hashable) -> Block:
    """Return the block without the CPDs that are neither observed nor above `target` or anything observed."""
    needed, terms = {target, ROWS, *block.points}, []
    for term in reversed(block.terms):
        if term.variables[-1 if isinstance(term, Total) else 0] in needed:
            needed.update(term.variables)
            terms.append(term)
    return block._replace(terms=terms[::-1])


def _single_rows(block: Block) -> Iterator[Block]:
    """Yield each row of a block as a block with no `ROWS` axis."""
    for at in range(len(block.rows)):
        terms = [
            Term(term.variables[1:], term.axes[1:], term.coefs[at])
            if isinstance(term, Term) and ROWS in term.variables
            else term
            for term in block.terms
        ]
        points = {variable: values[at] for variable, values in block.points.items()}
        yield block._replace(rows=block.rows[at : at + 1], terms=terms, points=points)


def _answer_block(
    integrator: Integrator, block: Block, wanted: list[Hashable], summary: Summary | None, means_only: bool
) -> tuple[np.ndarray, np.ndarray, dict[Hashable, np.ndarray]]:
    terms, log_scale = condition(block.terms, Points(block.points))
    log_total = np.zeros(len(block.rows)) + log_scale
    if not wanted or summary is None:
        return block.rows, log_total + (integrator.integrate(terms).log_total if terms else 0.0), {}
    if integrator.better_apart(terms, wanted, means_only=means_only):
        apart = [
            _answer_block(integrator, _without_barren(block, v), [v], summary, means_only) for v in wanted
        ]
        return block.rows, apart[0][1], {v: own[v] for v, (_, _, own) in zip(wanted, apart)}
    if len(wanted) == 1:
        try:
            term, log_rest = integrator.integrate(terms, wanted, means_only=means_only)
        except TooLargeError:
            if not any(ROWS in own.variables for own in terms):
                raise
            # One row's posterior is narrower than all of theirs together, and its plan may fit.
            alone = [
                _answer_block(integrator, row, wanted, summary, means_only) for row in _single_rows(block)
            ]
            logs, found = np.concatenate([own[1] for own in alone]), [own[2][wanted[0]] for own in alone]
            return block.rows, logs, {wanted[0]: np.concatenate(found)}
        marginals = {wanted[0]: term}
    else:
        marginals, log_rest = integrator.marginals(terms, wanted, means_only=means_only)
    log_total += log_rest
    answers = {}
    for variable, term in marginals.items():
        axis = term.axes[-1]
        # An impossible row has no posterior; the caller discards this stand-in.
        coefs = np.where(np.isfinite(log_total)[:, None], term.coefs, 1 / axis.integrals.sum())
        answers[variable] = summary(Term((ROWS, variable), (ROW_AXIS, axis), coefs))
    return block.rows, log_total, answers


def _answer_with_doubt(
    integrator: Integrator,
    block: Block,
    wanted: list[Hashable],
    summary: Summary | None,
    means_only: bool,
    allowed: float,
) -> tuple[np.ndarray, np.ndarray, dict[Hashable, np.ndarray]]:
    """Like `_answer_block`, with a log total of NaN for each row that the shadows do not bear out."""
    rows, log_total, answers = _answer_block(integrator, block, wanted, summary, means_only)
    if block.shadow and (wanted or summary is None):
        log_shadow = _answer_block(integrator, block._replace(terms=block.shadow), [], None, False)[1]
        log_total[moved(log_total, log_shadow, allowed)] = np.nan
    return rows, log_total, answers


def log_densities(network: Network, node: Hashable, values: Mapping[Hashable, np.ndarray]) -> np.ndarray:
    """Return the log density of `node` given its parents, at rows in which they all have `values`."""
    columns = {name: Column(name, values[name]) for name in (node, *network.parents[node])}
    groups = {(Component((), (node,)), ()): np.arange(len(values[node]))}
    logs = [
        _answer_block(network.integrator, block, [], None, False)[1]
        for block in blocks(network, columns, groups)
    ]
    return np.concatenate([np.empty(0), *logs])


class Answers(NamedTuple):
    """What a network says of a table.

    Attributes
    ----------
    log_likelihoods : ndarray, (row,)
        Minus infinity for an impossible row, and NaN for one beyond what hand-written CPDs resolve. With
        `summary`, only that much is meaningful.
    summaries : dict
        For each wanted variable with an empty cell, an array with a first axis of rows; NaN where it is observed.
    culprits : tuple
        The variables of a CPD, or of a component, that makes some row impossible.
    """

    log_likelihoods: np.ndarray
    summaries: dict[Hashable, np.ndarray]
    culprits: tuple[Hashable, ...]


def answer_rows(
    network: Network,
    columns: Columns,
    count: int,
    wanted: Collection[Hashable] = (),
    summary: Summary | None = None,
    means_only: bool = False,
    n_jobs: int | None = 1,
    show_progress: bool = False,
) -> Answers:
    """Score `count` rows or, given a `summary` of a (row, variable) posterior, apply it to each wanted empty cell."""
    groups, logs, wanted = group_rows(network, columns, count, wanted), np.zeros(count), set(wanted)
    culprits: tuple[Hashable, ...] = ()
    for node, column in columns.items():
        logs[np.flatnonzero(past_cut(network.axes[node], column.values))] = np.nan
    if summary is not None:
        for node, column in columns.items():
            axis = network.axes[node]
            if not isinstance(axis, States):
                outside = (column.values < axis.lower) | (column.values > axis.upper)
                if (
                    outside.any()
                    and (outside := outside & ~np.isin(column.values, axis.recording.atoms)).any()
                ):
                    logs[outside], culprits = logs[outside] - np.inf, (node,)
        # Within the domains, a component of positive CPDs cannot make a row impossible.
        groups = {
            (component, censored): rows
            for (component, censored), rows in groups.items()
            if censored
            or not wanted.isdisjoint(component.hidden)
            or not all(network.terms[node][-1].positive for node in component.nodes)
        }
    components: list[Component] = []

    def jobs() -> Iterator[tuple]:
        for block in blocks(network, columns, groups):
            components.append(block.component)
            yield (
                network.integrator,
                block,
                [v for v in block.component.hidden if v in wanted],
                summary,
                means_only,
                allowed_doubt(network),
            )

    if n_jobs == 1:
        results = (_answer_with_doubt(*job) for job in jobs())
    else:
        results = Parallel(n_jobs, return_as="generator")(delayed(_answer_with_doubt)(*job) for job in jobs())
    summaries: dict[Hashable, np.ndarray] = {}
    total = sum(map(len, groups.values()))
    with tqdm(
        total=total, delay=2, unit="cell", disable=not (show_progress and config.SHOW_PROGRESS)
    ) as progress:
        for at, (rows, log_total, answers) in enumerate(results):
            logs[rows] += log_total
            if not culprits and log_total.min() == -np.inf:
                family = (v for node in components[at].nodes for v in (node, *network.parents[node]))
                culprits = tuple(v for v in dict.fromkeys(family) if v in columns)
            for variable, values in answers.items():
                if variable not in summaries:
                    summaries[variable] = np.full((count, *values.shape[1:]), np.nan)
                summaries[variable][rows] = values
            progress.update(len(rows))
    return Answers(logs, summaries, culprits)
