"""The empty cells of many rows of a learned network, by guided sampling of them all at once."""

from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import logsumexp, softmax

from ...bases import Recording, States
from ...cpds.mixture import pick
from ...engine import ROW_AXIS, ROWS, Term
from ...projection.normals import RowPosteriors
from ..evidence import allowed_by
from ..network import Network
from ..part import Diagnostics, of_draws
from ..sampling.guided import Particles, adapted, draw_particles
from ..sampling.lookahead import LookAhead, Queries, look_ahead
from ..sampling.points import sobol_points
from .by_contraction import Found, Summary
from .groups import Columns, Group

# Effective draws that are aimed at: for a mean or a score, for quantiles and probabilities, and for one draw.
_FOR_MEANS, _FOR_SHAPES, _FOR_DRAWS = 16, 250, 4
# Draws for each effective one: at first, and then for the rows that fall short.
_TRIES = (4, 16, 128)
# A row that ends with less than this fraction of the aim for a mean is reported.
_POOR = 0.2
# Points that are drawn at once, to outweigh the cost of calls; and entries of the equations of a batch of queries.
_POINTS, _ENTRIES = 6000, 2_000_000
# Rows in a batch, however narrow they are.
_MAX_ROWS = 2000
# A row takes room for so many more unknowns and nodes, which the other rows of its batch may bring.
_SPARE_UNKNOWNS, _SPARE_NODES = 8, 32


@dataclass(eq=False)
class Weighted(RowPosteriors):
    """Posteriors of a number, as (row, draw) `values` and their `weights`, which sum to one."""

    values: np.ndarray
    weights: np.ndarray
    recording: Recording

    @property
    def rows(self) -> int:
        """The number of rows."""
        return len(self.values)

    def mean(self) -> np.ndarray:
        """Return the mean of each row."""
        return (self.weights * self.values).sum(axis=1)

    def std(self) -> np.ndarray:
        """Return the standard deviation of each row."""
        return np.sqrt((self.weights * (self.values - self.mean()[:, None]) ** 2).sum(axis=1))

    def take(self, rows: np.ndarray) -> "Weighted":
        """Return the posteriors of some rows."""
        return Weighted(self.values[rows], self.weights[rows], self.recording)

    def ppf(self, q: np.ndarray) -> np.ndarray:
        order = self.values.argsort(axis=1)
        places = (np.take_along_axis(self.weights, order, 1).cumsum(axis=1)[:, :-1] < q[:, None]).sum(axis=1)
        return self.recording.round(np.take_along_axis(self.values, order, 1)[np.arange(len(q)), places])


def _as_queries(network: Network, columns: Columns, groups: Sequence[Group]) -> Queries:
    """Return a query for each row of each group."""
    used = {node for group in groups for node in group.component.nodes}
    nodes = sorted(used.union(*(network.parents[node] for node in used)), key=network.rank.__getitem__)
    places = {node: at for at, node in enumerate(nodes)}
    rows = np.concatenate([group.rows for group in groups])
    known = np.array([columns[v].values[rows] if v in columns else np.full(len(rows), np.nan) for v in nodes])
    active, start = np.zeros(known.shape, bool), 0
    for group in groups:
        members = [places[node] for node in group.component.nodes]
        active[members, start : (start := start + len(group.rows))] = True
    censored = {node for group in groups for node in group.censored}
    allowed = {v: allowed_by(network.axes[v], columns[v].intervals[rows]) for v in censored}  # type: ignore[arg-type,index]
    return Queries(network, nodes, known, active, allowed)


def _batches(queries: Queries, ahead: LookAhead, draws: int, rng: Any) -> Iterator[tuple[slice, Particles]]:
    """Yield draws of a few queries at a time. With no `rng` the points are fixed, so a row's answer is its own."""
    points = sobol_points(queries.width, draws)[:, None]
    shifts = rng.random((queries.width, queries.count, 1)) if rng else np.zeros((1, queries.count, 1))
    # A query may use only a few of the nodes, and each call of a law should still get enough points.
    step = int(_POINTS / draws * min(len(queries.used) / queries.active.sum(axis=0).mean(), 8)) + 1
    for start in range(0, queries.count, step):
        part = queries.take(block := slice(start, start + step))
        yield block, draw_particles(part, ahead.take(block), ((points + shifts[:, block]) % 1).clip(1e-12))


def _summaries(
    particles: Particles, weights: np.ndarray, wanted: Collection[Hashable], summary: Summary
) -> Iterator[tuple[Hashable, np.ndarray, np.ndarray]]:
    """Yield each wanted node, the queries in which it is unknown, and the summary of its posterior in each."""
    queries = particles.queries
    picks = pick(weights.T, summary.rng.random(queries.count))[0] if summary.rng else None
    for at in queries.used:
        node, rows = queries.nodes[at], np.flatnonzero(queries.hidden[at])
        if node not in wanted or not len(rows):
            continue
        axis, values = queries.network.axes[node], particles.values[queries.slots[at, rows], rows]
        if picks is not None:
            yield node, rows, values[np.arange(len(rows)), picks[rows]]
        elif isinstance(axis, States):
            table = particles.frequencies(at, rows, weights[rows]).T
            yield node, rows, summary.function(Term((ROWS, node), (ROW_AXIS, axis), table))
        else:
            yield (
                node,
                rows,
                summary.function(Weighted(axis.recording.round(values), weights[rows], axis.recording)),
            )


def _sample(
    queries: Queries, wanted: Collection[Hashable], summary: Summary | None, rounds: tuple[int, ...] = _TRIES
) -> tuple[Found, np.ndarray]:
    """Return what is found for each query, and its effective draws."""
    rng = summary and summary.rng
    aim = _FOR_DRAWS if rng else _FOR_MEANS if summary is None or summary.means_only else _FOR_SHAPES
    logs, sizes, found = np.zeros(queries.count), np.zeros(queries.count), dict[Hashable, np.ndarray]()
    left, (ahead, belief) = np.arange(queries.count), look_ahead(queries)
    # With no evidence below any unknown, all draws weigh the same.
    even = aim == _FOR_SHAPES and not (queries.hidden & queries.informed).any()
    for tries in (1,) * even + rounds:
        pilots = []
        for block, particles in _batches(queries, ahead, 1 << (tries * aim - 1).bit_length(), rng):
            rows, totals = left[block], logsumexp(particles.logs, axis=1)
            weights = softmax(np.where(np.isfinite(totals)[:, None], particles.logs, 0.0), axis=1)
            logs[rows], sizes[rows] = totals - np.log(weights.shape[1]), 1 / (weights**2).sum(axis=1)
            for node, places, values in _summaries(particles, weights, wanted, summary) if summary else ():
                if node not in found:
                    found[node] = np.full(
                        (len(logs), *values.shape[1:]), np.nan, np.result_type(values, float)
                    )
                found[node][rows[places]] = values
            pilots.append(particles.pilot())
        short = np.flatnonzero(sizes[left] < aim)
        if not len(short) or tries == rounds[-1]:
            break
        left, queries = left[short], queries.take(short)
        ahead, belief = adapted(queries, belief.take(short), pilots, short)
    return (logs, found), sizes


def log_totals(queries: Queries) -> np.ndarray:
    """Return a quick estimate of the log probability of each query's evidence, which is the same in every call."""
    (logs, _), _ = _sample(queries, (), None, _TRIES[:-1])
    return logs


def sample_groups(
    network: Network,
    columns: Columns,
    groups: Sequence[Group],
    wanted: Collection[Hashable],
    summary: Summary | None,
) -> tuple[Found, list[Diagnostics]]:
    """Return what is found for the rows of all `groups` in turn, and the diagnostics of those that came out poorly."""
    with np.errstate(all="ignore"):
        found, sizes = _sample(_as_queries(network, columns, groups), wanted, summary)
    least = 0 if summary and summary.rng else _POOR * _FOR_MEANS
    return found, [of_draws("sampling", size, False) for size in sizes[sizes < least]]


def in_batches(groups: Sequence[Group]) -> Iterator[list[tuple[int, Group]]]:
    """Yield numbered pieces of `groups`, in batches of bounded memory whose queries are about as wide."""
    batch: list[tuple[int, Group]] = []
    room = 1.0
    for at in sorted(range(len(groups)), key=lambda at: len(groups[at].component.hidden)):
        (hidden, nodes), rows = groups[at].component, groups[at].rows
        # The fraction of a batch that a row takes.
        each = min(
            (len(hidden) + _SPARE_UNKNOWNS) * (len(nodes) + _SPARE_NODES) / _ENTRIES + 1 / _MAX_ROWS, 1.0
        )
        while len(rows):
            count = max(int(room / each), 1)
            batch.append((at, groups[at]._replace(rows=rows[:count])))
            room, rows = room - each * len(rows[:count]), rows[count:]
            if room < each:
                yield batch
                batch, room = [], 1.0
    if batch:
        yield batch
