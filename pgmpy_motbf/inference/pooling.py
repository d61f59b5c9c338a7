"""A continuous unknown with many children that have gaps, which would make nearly every row a group of its own.

Groups that differ only in their childless nodes are answered as one. A state with gaps is then an unknown with a
likelihood for each row, and a number with gaps is a point that is NaN where it says nothing.
"""

from collections.abc import Iterator

import numpy as np

from ..bases import States
from .blocks import Columns, Group
from .network import Component, Network

# Patterns of gaps from which one wider group costs less than theirs.
_LEAST_PATTERNS = 8
# With more unknowns, the Gaussians that a gap would keep from their closed form are too costly to tabulate.
_MAX_UNKNOWNS = 2


def pooled(network: Network, columns: Columns, groups: list[Group]) -> Iterator[Group]:
    """Yield `groups`, with those as one that differ only in childless nodes. A row that wants a number stays apart."""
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
