"""Scores and posteriors for the rows of a whole table."""

from collections.abc import Collection, Hashable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs
from pgmpy import config
from tqdm.auto import tqdm

from ...bases import Basis
from ...limits import TooLargeError
from ..network import Network
from ..part import Diagnostics, Part
from ..question import past_cut, warn_if_poor
from ..routes import prefers_guided_sampling
from ..sampling.guided import can_be_guided
from .by_contraction import Found, Summary, answer_block, joined
from .by_routes import answer_part, parts
from .by_sampling import in_batches, sample_groups
from .groups import Columns, Group, blocks, distinct, group_rows, log_densities, pooled
from .hubs import Hub, find_hub, normalised, state_logs


class RowAnswers(NamedTuple):
    """What a network says of a table.

    Attributes
    ----------
    log_likelihoods : ndarray, (row,)
        Minus infinity for an impossible row, and NaN for one past the end of a table that cuts a tail. With
        `summary`, only that much is meaningful.
    summaries : dict
        For each wanted variable with an empty cell, an array with a first axis of rows; NaN where it is observed.
    culprits : tuple
        The variables of a CPD, or of a component, that makes some row impossible.
    """

    log_likelihoods: np.ndarray
    summaries: dict[Hashable, np.ndarray]
    culprits: tuple[Hashable, ...]


def _past_domains(network: Network, columns: Columns, count: int) -> tuple[np.ndarray, tuple[Hashable, ...]]:
    """Return logs as in `RowAnswers` for the values outside their domains, and a variable that has one."""
    logs, culprits = np.zeros(count), tuple[Hashable, ...]()
    for node, column in columns.items():
        axis = network.axes[node]
        if isinstance(axis, Basis):
            rows = np.flatnonzero((column.values < axis.lower) | (column.values > axis.upper))
            rows = rows[~np.isin(column.values[rows], axis.recording.atoms)]
            logs[rows] += np.where(past_cut(axis, column.values[rows]), np.nan, -np.inf)
            culprits = culprits or (node,)[: len(rows)]
    return logs, culprits


def _can_be_impossible(network: Network, group: Group) -> bool:
    """Within the domains, a component of positive CPDs cannot make a row impossible."""
    return bool(group.censored) or not all(network.laws[node].positive for node in group.component.nodes)


def _asked(group: Group, wanted: set[Hashable], summary: Summary | None) -> set[Hashable]:
    """Return the variables whose posteriors are needed. Draws must be joint, so only a group's first is drawn."""
    return set(group.component.hidden[:1]) if summary and summary.rng else wanted


def run_jobs(jobs: Iterator, n_jobs: int | None) -> Iterator[Any]:
    """Yield the results of delayed jobs in order, a few for each worker at a time: not all back ends stream."""
    with Parallel(n_jobs) as parallel:
        while batch := list(islice(jobs, 8 * effective_n_jobs(n_jobs))):
            yield from parallel(batch)


class TableAnswers:
    """The rows of a table, and the answers that have been gathered for them so far."""

    def __init__(
        self, network: Network, columns: Columns, count: int, n_jobs: int | None, progress: tqdm
    ) -> None:
        self.network, self.columns, self.count, self.n_jobs, self.progress = (
            network,
            columns,
            count,
            n_jobs,
            progress,
        )
        self.logs, self.culprits = _past_domains(network, columns, count)
        self.summaries: dict[Hashable, np.ndarray] = {}
        self.poor: list[Diagnostics] = []

    def solve(self, groups: list[Group], wanted: set[Hashable], summary: Summary | None) -> Iterator[Found]:
        """Yield what is found for each group: by contraction, by the routes of a query, or by guided sampling."""
        network, columns = self.network, self.columns
        apart = summary and summary.rng
        merged = [
            (g, slice(None)) if apart or len(g.rows) < 2 else distinct(network, columns, g) for g in groups
        ]
        self.progress.total += sum(len(group.rows) for group, _ in merged)
        sampled, tabular, others = (dict[int, Group]() for _ in range(3))
        for at, (group, _) in enumerate(merged):
            is_tabular = network.is_contracted(group.component)
            (sampled if self._is_sampled(group) else tabular if is_tabular else others)[at] = group
        found = dict(zip(tabular, self._contracted(tabular.values(), wanted, summary)))
        found.update({at: self._by_routes(group, wanted, summary) for at, group in others.items()})
        found.update(zip(sampled, self._sampled(list(sampled.values()), wanted, summary)))
        for at, (_, spread) in enumerate(merged):
            logs, summaries = found.pop(at)
            yield logs[spread], {variable: values[spread] for variable, values in summaries.items()}

    def _contracted(
        self, groups: Collection[Group], wanted: set[Hashable], summary: Summary | None
    ) -> Iterator[Found]:
        """Yield what is found for groups of tables, each of which is one job or more."""
        jobs = (
            delayed(answer_block)(self.network.integrator, block, _asked(group, wanted, summary), summary)
            for group in groups
            for block in blocks(self.network, self.columns, group)
        )
        results = run_jobs(jobs, self.n_jobs)
        for group in groups:
            found, left = [], len(group.rows)
            while left:
                rows, answer = next(results)
                found.append(answer or self._too_wide(group._replace(rows=rows), wanted, summary))
                self.progress.update(len(rows) * (answer is not None))
                left -= len(rows)
            yield joined(found)

    def _is_sampled(self, group: Group) -> bool:
        network, (hidden, nodes) = self.network, group.component
        if not hidden or group.message or not set(nodes).issuperset(hidden) or not network.has_regressions:
            return False
        part = Part(network, nodes, (), dict.fromkeys(group.given(network)), {}, (), len(group.rows))
        lone = len(nodes) == 1 and not group.censored
        return not (lone or group.partly_seen) and prefers_guided_sampling(part)

    def _sampled(self, groups: list[Group], wanted: set[Hashable], summary: Summary | None) -> list[Found]:
        batches, found = list(in_batches(groups)), [list[Found]() for _ in groups]
        jobs = (
            delayed(sample_groups)(
                self.network,
                self.columns,
                [piece for _, piece in batch],
                wanted,
                summary and summary.spawned(),
            )
            for batch in batches
        )
        for batch, ((logs, values), poor) in zip(batches, run_jobs(jobs, self.n_jobs)):
            self.poor += poor
            self.progress.update(len(logs))
            start = 0
            for at, (component, _, rows, *_) in batch:
                span = slice(start, start := start + len(rows))
                found[at].append((logs[span], {v: values[v][span] for v in component.hidden if v in values}))
        return [joined(pieces) for pieces in found]

    def _too_wide(self, group: Group, wanted: set[Hashable], summary: Summary | None) -> Found:
        """Answer rows of tables that are too large to contract."""
        hidden, nodes = group.component
        if group.message or not set(nodes).issuperset(hidden):
            raise TooLargeError("A hub's messages cannot be sampled.")
        if not self.network.exact and can_be_guided(self.network, nodes):
            return self._sampled([group], wanted, summary)[0]
        return self._by_routes(group, wanted, summary)

    def _by_routes(self, group: Group, wanted: set[Hashable], summary: Summary | None) -> Found:
        """Answer rows that are not one contraction of tables."""
        asked = _asked(group, wanted, summary) if summary else set()
        places, law_parts = zip(*parts(self.network, self.columns, group, asked))
        jobs = (delayed(answer_part)(part, summary) for part in law_parts)
        answers = run_jobs(jobs, self.n_jobs) if len(law_parts) > 1 else [answer_part(law_parts[0], summary)]
        found = []
        for answer, poor in answers:
            found.append(answer)
            self.poor += poor
            self.progress.update(len(answer[0]))
        logs, values = joined(found)
        order = np.argsort(np.concatenate(places), kind="stable") if group.censored else slice(None)
        return logs[order], {variable: column[order] for variable, column in values.items()}

    def score(self, group: Group, logs: np.ndarray) -> None:
        """Add the log totals of a group."""
        self.logs[group.rows] += logs
        if not self.culprits and np.isneginf(logs).any():
            self.culprits = (*group.given(self.network), *group.censored)

    def note(self, rows: np.ndarray, found: dict[Hashable, np.ndarray]) -> None:
        """Keep the summaries of some rows."""
        for variable, values in found.items():
            if variable not in self.summaries:
                self.summaries[variable] = np.full((self.count, *values.shape[1:]), np.nan)
            self.summaries[variable][rows] = values

    def answer_independent(self, groups: list[Group], wanted: set[Hashable], summary: Summary | None) -> None:
        """Answer groups that are independent."""
        for (logs, found), group in zip(self.solve(groups, wanted, summary), groups):
            self.score(group, logs)
            self.note(group.rows, found)

    def answer_given_hub(
        self, hub: Hub, groups: list[Group], wanted: set[Hashable], summary: Summary | None
    ) -> None:
        """Answer groups that are independent given a hub."""
        gathered, others, asked = hub.known(), wanted - {hub.name}, []
        for (logs, found), group in zip(self.solve(groups, {hub.name}, Summary(state_logs)), groups):
            self.score(group, logs)
            gathered[group.rows] += found[hub.name]
            if not others.isdisjoint(group.component.hidden):
                asked.append((group, found[hub.name]))
        belief, totals = normalised(gathered)
        self.logs += totals
        if not self.culprits and np.isneginf(totals).any():
            self.culprits = tuple(
                v for v in (hub.name, *self.network.children[hub.name]) if v in self.columns
            )
        if summary and hub.name in wanted:
            rows = np.flatnonzero(np.isnan(hub.values))
            self.note(rows, {hub.name: summary.function(hub.term(np.exp(belief[rows])))})
        # A hub is drawn before the cells that depend on it.
        asked = [] if summary and summary.rng else asked
        told = [group._replace(message=hub.message(belief[group.rows], said)) for group, said in asked]
        for (_, found), group in zip(self.solve(told, others, summary), told):
            self.note(group.rows, found)


def answer_rows(
    network: Network,
    columns: Columns,
    count: int,
    wanted: Collection[Hashable] = (),
    summary: Summary | None = None,
    n_jobs: int | None = 1,
    show_progress: bool = False,
) -> RowAnswers:
    """Score `count` rows or, given a `summary`, apply it to the posterior of each `wanted` empty cell."""
    settings = network, columns, count, wanted, summary, n_jobs, show_progress
    if not network.has_regressions and (hub := find_hub(network, columns, count)):
        with suppress(TooLargeError):
            return _answer_rows(*settings, hub)
    return _answer_rows(*settings, None)


def _answer_rows(
    network: Network,
    columns: Columns,
    count: int,
    wanted: Collection[Hashable],
    summary: Summary | None,
    n_jobs: int | None,
    show_progress: bool,
    hub: Hub | None,
) -> RowAnswers:
    targets, linked, alone = set(wanted), [], []
    for group in group_rows(network, columns, count, () if summary and summary.rng else wanted, hub):
        if hub and hub.name in group.component.hidden:
            linked.append(group)
        elif (
            summary is None
            or targets.intersection(group.component.hidden)
            or _can_be_impossible(network, group)
        ):
            alone.append(group)
    alone = alone if summary and summary.rng else list(pooled(network, columns, alone))
    with tqdm(
        total=0, delay=2, unit="cell", disable=not (show_progress and config.SHOW_PROGRESS)
    ) as progress:
        table = TableAnswers(network, columns, count, n_jobs, progress)
        table.answer_independent(alone, targets, summary)
        if hub:
            table.answer_given_hub(hub, linked, targets, summary)
    if table.poor:
        worst = max(table.poor, key=lambda report: report.error or 0.0)
        warn_if_poor(
            worst, f"That is the worst of {len(table.poor)} rows whose empty cells were hard to sample."
        )
    return RowAnswers(table.logs, table.summaries, table.culprits)


def cell_scores(
    network: Network, columns: Columns, count: int, n_jobs: int | None = 1
) -> dict[Hashable, np.ndarray]:
    """Return the log density of each cell given those before it, parents first; NaN for an empty one.

    Where a cell and its parents have values, that is its CPD. Elsewhere it is what the cell adds to the score of
    the cells before it, so a row's cells always sum to its score.
    """
    scores: dict[Hashable, np.ndarray] = {}
    so_far, unknown = np.zeros(count), np.full(count, np.nan)
    for node in filter(columns.__contains__, network.order):
        family = {v: columns[v].values if v in columns else unknown for v in (node, *network.parents[node])}
        whole = ~np.isnan(list(family.values())).any(axis=0)
        scores[node] = logs = unknown.copy()
        if whole.any():
            logs[whole] = log_densities(network, node, {v: values[whole] for v, values in family.items()})
        # Nothing can be said given cells that are impossible.
        if len(rows := np.flatnonzero(~whole & ~columns[node].empty & np.isfinite(so_far))):
            earlier = {name: columns[name].take(rows) for name in scores}
            logs[rows] = (
                answer_rows(network, earlier, len(rows), n_jobs=n_jobs).log_likelihoods - so_far[rows]
            )
        so_far += np.where(np.isnan(logs), 0.0, logs)
    return scores
