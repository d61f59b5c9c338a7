"""The empty cells of many rows of a learned network, by guided sampling of them all at once."""

from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from ..bases import Recording, States
from ..cpds.mixture import pick
from ..engine import ROW_AXIS, ROWS, Term
from .blocks import Columns, Group
from .evidence import allowed_by
from .network import Network
from .part import Diagnostics, of_draws
from .sampling.guided import Particles, adapted, draw_particles
from .sampling.lookahead import LookAhead, look_ahead
from .sampling.points import sobol_points
from .sampling.tasks import Tasks
from .summaries import Found, Summary

# Effective draws that are aimed at: for a mean or a score, for quantiles and probabilities, and for one draw.
_FOR_MEANS, _FOR_SHAPES, _FOR_DRAWS = 16, 250, 4
# Draws for each effective one: at first, and then for the rows that fall short.
_TRIES = (4, 16, 128)
# A row that ends with less than this share of its aim is reported.
_POOR = 0.2
# Points that are drawn at once, whose arrays stay in cache; and entries of the equations of a batch of tasks.
_POINTS, _ENTRIES = 3000, 2_000_000


class Weighted(NamedTuple):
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
        """Return a quantile of each row."""
        order = self.values.argsort(axis=1)
        places = (np.take_along_axis(self.weights, order, 1).cumsum(axis=1)[:, :-1] < q[:, None]).sum(axis=1)
        return self.recording.round(np.take_along_axis(self.values, order, 1)[np.arange(len(q)), places])

    def isf(self, q: np.ndarray) -> np.ndarray:
        """Return the value of each row above which lies a probability of `q`."""
        return self.ppf(1 - q)


def _tasks(network: Network, columns: Columns, groups: Sequence[Group]) -> Tasks:
    """Return a task for each row of each group."""
    used = {node for group in groups for node in group.component.nodes}
    nodes = sorted(used.union(*(network.parents[node] for node in used)), key=network.rank.__getitem__)
    places, rows = (
        {node: at for at, node in enumerate(nodes)},
        np.concatenate([group.rows for group in groups]),
    )
    known = np.array([columns[v].values[rows] if v in columns else np.full(len(rows), np.nan) for v in nodes])
    active, start = np.zeros(known.shape, bool), 0
    for group in groups:
        active[
            [places[node] for node in group.component.nodes], start : (start := start + len(group.rows))
        ] = True
    censored = {node for group in groups for node in group.censored}
    allowed = {v: allowed_by(network.axes[v], columns[v].intervals[rows]) for v in censored}  # type: ignore[arg-type,index]
    return Tasks(network, nodes, known, active, allowed)


def _batches(tasks: Tasks, ahead: LookAhead, draws: int, rng: Any) -> Iterator[tuple[slice, Particles]]:
    """Yield draws of a few tasks at a time. With no `rng` the points are fixed, so a row's answer is its own."""
    points = sobol_points(tasks.width, draws)[:, None]
    # A task may use only a few of the nodes, and each call of a law should still get enough points.
    step = int(_POINTS / draws * min(len(tasks.used) / tasks.active.sum(axis=0).mean(), 8)) + 1
    for start in range(0, tasks.count, step):
        part = tasks.take(own := slice(start, start + step))
        shifts = rng.random((tasks.width, part.count, 1)) if rng else np.zeros((1, part.count, 1))
        yield own, draw_particles(part, ahead.take(own), ((points + shifts) % 1).clip(1e-12))


def _summaries(
    particles: Particles, weights: np.ndarray, wanted: Collection[Hashable], summary: Summary
) -> Iterator[tuple[Hashable, np.ndarray, np.ndarray]]:
    """Yield each wanted node, the tasks in which it is unknown, and the summary of its posterior in each."""
    tasks = particles.tasks
    picks = pick(weights.T, summary.rng.random(tasks.count))[0] if summary.rng else None
    for at in tasks.used:
        node, own = tasks.nodes[at], np.flatnonzero(tasks.hidden[at])
        if node not in wanted or not len(own):
            continue
        axis, values = tasks.network.axes[node], particles.values[tasks.slots[at, own], own]
        if picks is not None:
            yield node, own, values[np.arange(len(own)), picks[own]]
        elif isinstance(axis, States):
            chances = particles.frequencies(at, own, weights[own]).T
            yield node, own, summary.function(Term((ROWS, node), (ROW_AXIS, axis), chances))
        else:
            yield node, own, summary.function(Weighted(values, weights[own], axis.recording))


def _sample(tasks: Tasks, wanted: Collection[Hashable], summary: Summary | None) -> tuple[Found, np.ndarray]:
    """Return what is found for each task, and its effective draws as a share of the aim."""
    rng = summary and summary.rng
    aim = _FOR_DRAWS if rng else _FOR_MEANS if summary is None or summary.means_only else _FOR_SHAPES
    logs, sizes, found = np.zeros(tasks.count), np.zeros(tasks.count), dict[Hashable, np.ndarray]()
    left, (ahead, belief) = np.arange(tasks.count), look_ahead(tasks)
    # With no evidence below any unknown, all draws weigh the same.
    even = aim == _FOR_SHAPES and not (tasks.hidden & tasks.informed).any()
    for tries in (1,) * even + _TRIES:
        pilots = []
        for own, particles in _batches(tasks, ahead, 1 << (tries * aim - 1).bit_length(), rng):
            rows, totals = left[own], logsumexp(particles.logs, axis=1)
            weights = softmax(np.where(np.isfinite(totals)[:, None], particles.logs, 0.0), axis=1)
            logs[rows], sizes[rows] = totals - np.log(weights.shape[1]), 1 / (weights**2).sum(axis=1) / aim
            for node, places, values in _summaries(particles, weights, wanted, summary) if summary else ():
                if node not in found:
                    found[node] = np.full(
                        (len(logs), *values.shape[1:]), np.nan, np.result_type(values, float)
                    )
                found[node][rows[places]] = values
            pilots.append(particles.pilot())
        short = np.flatnonzero(sizes[left] < 1)
        if not len(short) or tries == _TRIES[-1]:
            break
        left, tasks = left[short], tasks.take(short)
        ahead, belief = adapted(tasks, belief.take(short), pilots, short)
    return (logs, found), sizes * aim


def sample_groups(
    network: Network,
    columns: Columns,
    groups: Sequence[Group],
    wanted: Collection[Hashable],
    summary: Summary | None,
) -> tuple[Found, list[Diagnostics]]:
    """Return what is found for the rows of all `groups` in turn, and the diagnostics of those that came out poorly."""
    with np.errstate(all="ignore"):
        found, sizes = _sample(_tasks(network, columns, groups), wanted, summary)
    least = 0 if summary and summary.rng else _POOR * _FOR_MEANS
    return found, [of_draws("sampling", size, False) for size in sizes[sizes < least]]


def in_batches(groups: Sequence[Group]) -> Iterator[list[tuple[int, Group]]]:
    """Yield numbered pieces of `groups`, in batches of bounded memory whose tasks are about as wide."""
    batch: list[tuple[int, Group]] = []
    room = 1.0
    for at in sorted(range(len(groups)), key=lambda at: len(groups[at].component.hidden)):
        (hidden, nodes), rows = groups[at].component, groups[at].rows
        each = min((len(hidden) + 8) * (len(nodes) + 32) / _ENTRIES + 1 / 2000, 1.0)
        while len(rows):
            count = max(int(room / each), 1)
            batch.append((at, groups[at]._replace(rows=rows[:count])))
            room, rows = room - each * len(rows[:count]), rows[count:]
            if room < each:
                yield batch
                batch, room = [], 1.0
    if batch:
        yield batch
