"""Cutting a table with any pattern of empty cells into blocks of rows that are each one contraction.

The empty cells of a row fall into components that are independent given its other cells. Far fewer components
than patterns turn up in a table, so rows are grouped by component.
"""

from collections.abc import Collection, Hashable, Iterator, Mapping
from math import prod
from typing import NamedTuple

import numpy as np

from ...bases import States
from ...data import Column, equal_rows
from ...engine import ROW_AXIS, ROWS, Hidden, Integrator, Points, Term, Terms, condition
from ..evidence import indicators
from ..network import Component, Network
from .hubs import Hub

Columns = Mapping[Hashable, Column]

# Entries of a block of rows. Each term takes a fixed time in each block, so past a hundred terms blocks grow too.
_BLOCK_ENTRIES, _MANY_TERMS, _MAX_GROWTH = 4_000_000, 100, 4
# About the nodes of a marginal for each of its coefficients.
_NODES_EACH = 16
# Each distinct end of an interval adds a cell, so a block's cost grows with the square of these rows.
_INTERVAL_ROWS = 100
# Patterns of gaps from which one wider group costs less than theirs.
_LEAST_PATTERNS = 8
# With more unknowns, the Gaussians that a gap would keep from their closed form are too costly to tabulate.
_MAX_UNKNOWNS = 2


class Group(NamedTuple):
    """Rows that share a component, in which the same variables are censored. An observed CPD is one too.

    It may have a `message`: a term of these rows that stands for the rest of the network. Its `partly_seen`
    nodes have no children, and are empty in only some of the rows.
    """

    component: Component
    censored: tuple[Hashable, ...]
    rows: np.ndarray
    message: Term | None = None
    partly_seen: tuple[Hashable, ...] = ()

    def given(self, network: Network) -> list[Hashable]:
        """Return the observed variables in the component's CPDs."""
        members = dict.fromkeys(v for node in self.component.nodes for v in (node, *network.parents[node]))
        hidden = set(self.component.hidden)
        return [variable for variable in members if variable not in hidden]


class Block(NamedTuple):
    """Rows that share a component, with all that is needed to work on them elsewhere.

    Attributes
    ----------
    rows : ndarray of int
    component : Component
    terms : list
        Those of the component's CPDs, then the group's message and the indicators of its censored cells.
    points : dict
        The observed values of the other variables in those CPDs.
    """

    rows: np.ndarray
    component: Component
    terms: Terms
    points: dict[Hashable, np.ndarray]


def group_rows(
    network: Network, columns: Columns, count: int, wanted: Collection[Hashable] = (), hub: Hub | None = None
) -> list[Group]:
    """Return the groups of `count` rows. Components are split at a `hub`, which each of them leaves unknown.

    Empty cells that are not `wanted` and have no observed descendant are left out: they integrate to one.
    """
    if hub:
        groups_given = group_rows(
            network, {**columns, hub.name: Column(hub.name, np.zeros(count))}, count, wanted
        )
        return [
            _with_unknown(hub.name, group) if hub.name in group.given(network) else group
            for group in groups_given
        ]
    nowhere = np.zeros(count, dtype=bool)
    seen = {node: ~np.isnan(columns[node].values) if node in columns else nowhere for node in network.order}
    groups: dict[tuple[Component, tuple], list[np.ndarray]] = {}
    for node in columns:
        whole = np.logical_and.reduce([seen[other] for other in (node, *network.parents[node])])
        if whole.any():
            groups[Component((), (node,)), ()] = [np.flatnonzero(whole)]
    always = [node for node in columns if seen[node].all()]
    kinds = {node: seen[node] + 2 * columns[node].censored for node in columns if not seen[node].all()}
    patterns = equal_rows(kinds.values(), count)
    for rows in np.split(np.argsort(patterns, kind="stable"), np.bincount(patterns).cumsum()[:-1]):
        observed = {*always, *(node for node, kind in kinds.items() if kind[rows[0]] == 1)}
        censored = [node for node, kind in kinds.items() if kind[rows[0]] == 2]
        for component in network.components(network.ancestral([*observed, *censored, *wanted]), observed):
            key = component, tuple(node for node in censored if node in component.hidden)
            groups.setdefault(key, []).append(rows)
    return [Group(*key, np.concatenate(parts)) for key, parts in groups.items()]


def _with_unknown(variable: Hashable, group: Group) -> Group:
    return group._replace(component=group.component._replace(hidden=(*group.component.hidden, variable)))


def distinct(network: Network, columns: Columns, group: Group) -> tuple[Group, np.ndarray | slice]:
    """Return a group without repeats of a row, if they are worth finding, and the place in it of each row."""
    if (
        group.censored
        or group.message
        or group.partly_seen
        or all(isinstance(network.axes[v], States) for v in group.component.hidden)
    ):
        return group, slice(None)
    places = equal_rows((columns[v].values[group.rows] for v in group.given(network)), len(group.rows))
    firsts = np.diff(np.maximum.accumulate(places), prepend=-1) > 0
    return group._replace(rows=group.rows[firsts]), places


def _block_rows(terms: Terms, observed: Collection[Hashable]) -> int:
    """Return the rows whose restricted terms and marginals make a block of bounded memory."""
    entries, marginals = 1, {}
    for term in terms:
        free = {v: axis.size for v, axis in zip(term.variables, term.axes) if v not in observed}
        given = [axis for variable, axis in zip(term.variables, term.axes) if variable in observed]
        marginals.update(
            {v: size if isinstance(v, Hidden) else _NODES_EACH * size for v, size in free.items()}
        )
        if given:
            entries += prod(free.values()) + 3 * prod(getattr(axis, "degree", 0) + 1 for axis in given)
    room = _BLOCK_ENTRIES * min(max(len(terms) / _MANY_TERMS, 1), _MAX_GROWTH)
    return max(1, int(room / (entries + sum(marginals.values()))))


def blocks(network: Network, columns: Columns, group: Group) -> Iterator[Block]:
    """Cut a group of rows into blocks."""
    nodes, given = group.component.nodes, group.given(network)
    terms = network.terms_of(nodes)
    step = min(_block_rows(terms, set(given)), _INTERVAL_ROWS if group.censored else len(group.rows))
    for start in range(0, len(group.rows), step):
        rows, likelihoods = group.rows[start : start + step], []
        if group.message:
            likelihoods.append(group.message.with_coefs(group.message.coefs[start : start + step]))
        for node in group.censored:
            cells, coefs = indicators(network.axes[node], columns[node].intervals[rows])  # type: ignore[arg-type,index]
            likelihoods.append(Term((ROWS, node), (ROW_AXIS, cells), coefs))
        points = {node: columns[node].values[rows] for node in given}
        yield Block(rows, group.component, terms + likelihoods, points)


def log_totals(
    integrator: Integrator, terms: Terms, points: Mapping[Hashable, np.ndarray], count: int
) -> np.ndarray:
    """Return the log of the integral of some terms at each of `count` rows of `points`."""
    logs, step = np.empty(count), _block_rows(terms, points)
    for start in range(0, count, step):
        rows = slice(start, start + step)
        left, logs[rows] = condition(terms, Points({v: values[rows] for v, values in points.items()}))
        if left:
            logs[rows] += integrator.integrate(left).log_total
    return logs


def as_points(network: Network, values: Mapping[Hashable, np.ndarray]) -> dict[Hashable, np.ndarray]:
    """Return cells of columns as laws take them: states by whole positions."""
    return {v: x.astype(np.intp) if isinstance(network.axes[v], States) else x for v, x in values.items()}


def log_densities(network: Network, node: Hashable, values: Mapping[Hashable, np.ndarray]) -> np.ndarray:
    """Return the log density of `node` given its parents, at rows in which they all have `values`."""
    if node in network.terms:
        return log_totals(network.integrator, network.terms[node], values, len(values[node]))
    points = as_points(network, values)
    with np.errstate(all="ignore"):
        logs = network.laws[node].log_density(points[node], points)
    return np.where(np.isnan(logs), -np.inf, logs)


def pooled(network: Network, columns: Columns, groups: list[Group]) -> Iterator[Group]:
    """Yield `groups`, with those as one that differ only in childless nodes. A row that wants a number stays apart.

    A continuous unknown with many children that have gaps would otherwise make nearly every row a group. A state with
    gaps is then an unknown with a likelihood for each row, and a number with gaps is NaN where it says nothing.
    """
    whole = {name for name, column in columns.items() if not np.isnan(column.values).any()}
    leaves = {
        v
        for v in columns
        if not network.children[v]
        and all(parent in whole or parent not in columns for parent in network.parents[v])
    }
    states = {v for v in leaves if isinstance(network.axes[v], States)}
    alike: dict[tuple, list[Group]] = {}
    for group in groups:
        hidden, nodes = group.component
        core = tuple(v for v in hidden if v not in states)
        if group.censored or not 0 < len(core) <= _MAX_UNKNOWNS or not leaves.isdisjoint(core):
            yield group
        else:
            alike.setdefault((core, tuple(v for v in nodes if v not in leaves)), []).append(group)
    for (core, _), similar in alike.items():
        nodes = tuple(
            sorted({v for group in similar for v in group.component.nodes}, key=network.rank.__getitem__)
        )
        smooth = any(not isinstance(network.axes[v], States) for v in core)
        closed = network.is_contracted(Component(core, nodes)) or all(
            network.laws[v].is_linear(core) for v in nodes
        )
        # A leaf that also has another hidden parent belongs, in some rows, to another component.
        alone = all(
            parent in core or parent in whole
            for v in leaves.intersection(nodes)
            for parent in network.parents[v]
        )
        if len(similar) < _LEAST_PATTERNS or closed or not (smooth and alone):
            yield from similar
            continue
        rows = np.concatenate([group.rows for group in similar])
        partly_seen = tuple(v for v in nodes if v in leaves and np.isnan(columns[v].values[rows]).any())
        yield Group(
            Component((*core, *(v for v in partly_seen if v in states)), nodes),
            (),
            rows,
            partly_seen=partly_seen,
        )
