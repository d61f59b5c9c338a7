"""A network in words and numbers: what each node is, and what its parents do to it."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from ..bases import States
from ..factors.distribution import labels
from ..inference.ancestral import Draws, draw_forward
from ..inference.influence import importances, linear_fit
from ..inference.network import Network

_LISTED, _LISTED_ATOMS = 8, 3
# A network's nodes and edges share this many draws, between the least and the most for each.
_DRAWS, _LEAST_DRAWS, _MOST_DRAWS = 2**18, 512, 16_384


class SummaryTable(pd.DataFrame):
    """A DataFrame that shows all its rows, with few digits and nothing in its empty cells."""

    def __repr__(self) -> str:
        return self.to_string(na_rep="", float_format="{:.4g}".format)

    def _repr_html_(self) -> str:
        return self.to_html(na_rep="", float_format="{:.4g}".format, classes="tex2jax_ignore mathjax_ignore")


def listed(names: Any) -> str:
    """Spell the first few of some names."""
    more = f", … ({len(names)} in all)" if len(names) > _LISTED else ""
    return ", ".join(map(str, names[:_LISTED])) + more


def seen_ranges(cpds: Iterable[Any]) -> dict[Hashable, tuple[float, float]]:
    """Return the least and greatest value in the data of each number that a CPD was fitted to."""
    details = [getattr(cpd, "details", {}) for cpd in cpds]
    return {
        **{v: tuple(ends) for own in details for v, ends in own.get("ranges", {}).items()},
        **{v: tuple(reach[1:3]) for own in details for v, reach in own.get("seen", {}).items()},
    }


def described(axis: Any, seen: tuple[float, float] | None) -> tuple[str, str]:
    """Return the type of a variable, and its states or the range in which it was `seen`, or else its bounds."""
    if isinstance(axis, States):
        return "discrete", listed(axis.names)
    recording = axis.recording
    steps = f", in steps of {recording.unit:g}" if recording.unit else ""
    atoms = f", with atoms at {listed([f'{atom:g}' for atom in recording.atoms])}" if recording.atoms else ""
    atoms = f", with {len(recording.atoms)} atoms" if len(recording.atoms) > _LISTED_ATOMS else atoms
    lower, upper = seen or axis.domain
    digits = next((n for n in range(4, 18) if f"{lower:.{n - 2}g}" != f"{upper:.{n - 2}g}"), 17)
    ends = (end if end % 1 == 0 and abs(end) < 1e9 else float(f"{end:.{digits}g}") for end in (lower, upper))
    return f"continuous{steps}{atoms}", "[{:.12g}, {:.12g}]".format(*ends)


def _rows(network: Network, node: Hashable, drawn: Draws, seen: Any) -> Iterator[tuple[Hashable, dict]]:
    """Yield the row of a node, then one for each parent, and one for each state with a coefficient of its own."""
    law, axes = network.laws[node], network.axes
    row: dict[str, Any] = dict(zip(("type", "range"), described(law.axis, seen)))
    if not law.parents:
        yield "", row
        return
    together, each = importances(law, drawn, np.random.default_rng(network.rank[node] + 1))
    row["importance"] = round(together, 3)
    if line := linear_fit(law, axes, drawn):
        row["form"] = "logistic" if isinstance(law.axis, States) else "linear"
        row.update(coefficient=line.intercept, std=line.std)
    yield "", row
    for parent in sorted(each, key=lambda v: -each[v]):
        row, axis = {"importance": round(each[parent], 3)}, axes[parent]
        if line and not isinstance(axis, States):
            row["coefficient"] = line.slopes[parent][0]
        yield parent, row
        if line and isinstance(axis, States):
            for state, slope in zip(axis.names[1:], line.slopes[parent]):
                yield f"{parent} = {state}", {"coefficient": slope}


def summarise(network: Network, nodes: Iterable[Hashable], ranges: Mapping[Hashable, Any]) -> SummaryTable:
    """Return the table of `HybridBayesianNetwork.summary`."""
    size = sum(1 + len(parents) for parents in network.parents.values())
    count = int(np.clip(_DRAWS // max(size, 1), _LEAST_DRAWS, _MOST_DRAWS))
    drawn = draw_forward(network, network.order, {}, count, np.random.default_rng(0))
    rows: list[Any] = [
        (node, *row) for node in nodes for row in _rows(network, node, drawn, ranges.get(node))
    ]
    levels = [pd.factorize(labels([row[at] for row in rows])) for at in (0, 1)]
    index = pd.MultiIndex(
        [names for _, names in levels], [codes for codes, _ in levels], names=["node", "parent"]
    )
    blank = dict.fromkeys(["type", "range"], "") | {"importance": np.nan, "form": ""}
    blank |= dict.fromkeys(["coefficient", "std"], np.nan)
    return SummaryTable([blank | row for _, _, row in rows], index, list(blank))
