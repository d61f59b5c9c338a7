"""Scores and posteriors for the rows of a whole table."""

from collections.abc import Callable, Collection, Hashable, Iterator
from typing import NamedTuple

import numpy as np
from joblib import Parallel, delayed
from pgmpy import config
from tqdm.auto import tqdm

from ..bases import States
from ..engine import ROW_AXIS, ROWS, Integrator, Points, Term, Total, condition
from ..limits import TooLargeError
from .blocks import Block, Columns, Group, blocks, distinct, group_rows
from .doubt import allowed_doubt, moved, past_cut
from .network import Network

Found = tuple[np.ndarray, dict[Hashable, np.ndarray]]
"""The log total of each row of a block, and the summary of each wanted variable."""


class Summary(NamedTuple):
    """What is wanted of each posterior.

    Attributes
    ----------
    function : callable
        From a term over (`ROWS`, variable) to an array with a first axis of rows.
    means_only : bool
        Whether it reads only masses and means.
    random : bool
        Whether equal rows are to get answers of their own.
    """

    function: Callable[[Term], np.ndarray]
    means_only: bool = False
    random: bool = False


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


def _joined(parts: list[Found]) -> Found:
    logs, found = zip(*parts)
    return np.concatenate(logs), {v: np.concatenate([own[v] for own in found]) for v in found[0]}


def _answer(integrator: Integrator, block: Block, wanted: list[Hashable], summary: Summary | None) -> Found:
    terms, log_scale = condition(block.terms, Points(block.points))
    log_total = np.zeros(len(block.rows)) + log_scale
    if not wanted or summary is None:
        return log_total + (integrator.integrate(terms).log_total if terms else 0.0), {}
    if integrator.better_apart(terms, wanted, means_only=summary.means_only):
        apart = [_answer(integrator, _without_barren(block, v), [v], summary) for v in wanted]
        return apart[0][0], {v: found[v] for v, (_, found) in zip(wanted, apart)}
    try:
        marginals, log_rest = integrator.marginals(terms, wanted, means_only=summary.means_only)
    except TooLargeError:
        if not any(ROWS in term.variables for term in terms):
            raise
        # One row's posterior is narrower than all of theirs together, and its plan may fit.
        return _joined([_answer(integrator, row, wanted, summary) for row in _single_rows(block)])
    log_total, found = log_total + log_rest, {}
    for variable, term in marginals.items():
        axis = term.axes[-1]
        # An impossible row has no posterior; the caller discards this stand-in.
        coefs = np.where(np.isfinite(log_total)[:, None], term.coefs, 1 / axis.integrals.sum())
        found[variable] = summary.function(Term((ROWS, variable), (ROW_AXIS, axis), coefs))
    return log_total, found


def _answer_with_doubt(
    integrator: Integrator, block: Block, wanted: set[Hashable], summary: Summary | None, allowed: float
) -> Found:
    """Like `_answer`, with a log total of NaN for each row that the shadows do not bear out."""
    own = [variable for variable in block.component.hidden if variable in wanted]
    log_total, found = _answer(integrator, block, own, summary)
    if block.shadow and (own or summary is None):
        log_shadow = _answer(integrator, block._replace(terms=block.shadow), [], None)[0]
        log_total[moved(log_total, log_shadow, allowed)] = np.nan
    return log_total, found


def _past_domains(network: Network, columns: Columns, count: int) -> tuple[np.ndarray, tuple[Hashable, ...]]:
    """Return logs as in `Answers` for the values outside their domains, and a variable that has one."""
    logs, culprits = np.zeros(count), tuple[Hashable, ...]()
    for node, column in columns.items():
        axis = network.axes[node]
        if not isinstance(axis, States):
            rows = np.flatnonzero((column.values < axis.lower) | (column.values > axis.upper))
            rows = rows[~np.isin(column.values[rows], axis.recording.atoms)]
            logs[rows] += np.where(past_cut(axis, column.values[rows]), np.nan, -np.inf)
            culprits = culprits or (node,)[: len(rows)]
    return logs, culprits


def _can_be_impossible(network: Network, group: Group) -> bool:
    """Within the domains, a component of positive CPDs cannot make a row impossible."""
    return bool(group.censored) or not all(network.terms[node][-1].positive for node in group.component.nodes)


def answer_rows(
    network: Network,
    columns: Columns,
    count: int,
    wanted: Collection[Hashable] = (),
    summary: Summary | None = None,
    n_jobs: int | None = 1,
    show_progress: bool = False,
) -> Answers:
    """Score `count` rows or, given a `summary`, apply it to the posterior of each `wanted` empty cell."""
    groups, targets = group_rows(network, columns, count, wanted), set(wanted)
    if summary is not None:
        groups = [
            g for g in groups if targets.intersection(g.component.hidden) or _can_be_impossible(network, g)
        ]
    cut = [(g, slice(None)) if summary and summary.random else distinct(network, columns, g) for g in groups]
    task = delayed(_answer_with_doubt)
    settings = targets, summary, allowed_doubt(network)
    results = Parallel(n_jobs, return_as="generator")(
        task(network.integrator, block, *settings)
        for group, _ in cut
        for block in blocks(network, columns, group)
    )
    (logs, culprits), summaries = _past_domains(network, columns, count), dict[Hashable, np.ndarray]()
    total, hidden = sum(len(group.rows) for group, _ in cut), not (show_progress and config.SHOW_PROGRESS)
    with tqdm(total=total, delay=2, unit="cell", disable=hidden) as progress:
        for group, (own, places) in zip(groups, cut):
            log_total, found = _joined(_take(results, len(own.rows), progress))
            logs[group.rows] += log_total[places]
            if not culprits and np.isneginf(log_total).any():
                culprits = (*group.given(network), *group.censored)
            for variable, values in found.items():
                if variable not in summaries:
                    summaries[variable] = np.full((count, *values.shape[1:]), np.nan)
                summaries[variable][group.rows] = values[places]
        next(results, None)
    return Answers(logs, summaries, culprits)


def _take(results: Iterator[Found], rows: int, progress: tqdm) -> list[Found]:
    """Return the next results, which have so many rows."""
    taken = []
    while rows:
        taken.append(next(results))
        rows -= len(taken[-1][0])
        progress.update(len(taken[-1][0]))
    return taken
