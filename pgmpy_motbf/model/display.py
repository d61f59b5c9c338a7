"""A network to look at: its summary, its table in Jupyter, and its picture."""

import warnings
from collections.abc import Container, Hashable, Iterator, Mapping
from html import escape
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
from pgmpy.base import DAG

from ..bases import Cells, States, UnresolvedWarning
from ..engine import Term
from ..factors.distribution import labels
from ..inference.evidence import Evidence, read_evidence, read_situation
from ..inference.forward import Draws, draw_forward
from ..inference.influence import importances, linear_fit
from ..inference.network import Network
from ..inference.question import Question
from .graph import known_axes
from .intervention import is_shift

# What fits on a screen: the nodes of the table in Jupyter, and the names and the atoms in one cell.
_MAX_ROWS, _MAX_NAMES, _MAX_ATOMS = 60, 8, 3
# A summary's time is bounded by sharing this many draws among the nodes and edges, within these limits for each.
_DRAWS, _LEAST_DRAWS, _MOST_DRAWS = 2**18, 512, 16_384
# More stems than these are too short to see.
_MAX_STEMS = 6
# These classes keep MathJax from reading a name with dollar signs as a formula.
_NO_MATH = "tex2jax_ignore mathjax_ignore"
_BLANK_ROW = {"type": "", "range": "", "importance": np.nan, "form": "", "coefficient": np.nan, "std": np.nan}


def _four_digits(number: float) -> str:
    return f"{float(f'{number:.4g}'):.10g}"


class SummaryTable(pd.DataFrame):
    """A DataFrame that shows all its rows, with few digits and nothing in its empty cells."""

    def __repr__(self) -> str:
        return self.to_string(na_rep="", float_format=_four_digits)

    def _repr_html_(self) -> str:
        return self.to_html(na_rep="", float_format=_four_digits, classes=_NO_MATH)


def summary(model: DAG) -> SummaryTable:
    """Return each node's type and range, and what its parents do to it on the model's draws."""
    network, ranges = model._network(), _data_ranges(model)
    count = int(np.clip(_DRAWS // max(len(model) + model.number_of_edges(), 1), _LEAST_DRAWS, _MOST_DRAWS))
    drawn = draw_forward(network, network.order, {}, count, np.random.default_rng(0))
    rows: list[Any] = [(v, *row) for v in model for row in _summary_rows(network, v, drawn, ranges.get(v))]
    # Built from codes, since pandas would sort names of mixed types and unpack tuples.
    codes, levels = zip(*(pd.factorize(labels([row[at] for row in rows])) for at in (0, 1)))
    index = pd.MultiIndex(levels, codes, names=["node", "parent"])
    return SummaryTable([_BLANK_ROW | row for _, _, row in rows], index, list(_BLANK_ROW))


def _summary_rows(
    network: Network, node: Hashable, drawn: Draws, seen: Any
) -> Iterator[tuple[Hashable, dict]]:
    """Yield the row of a node, then one for each parent, and one for each state that has a coefficient."""
    law, axes = network.laws[node], network.axes
    row: dict[str, Any] = dict(zip(("type", "range"), _type_and_range(law.axis, seen)))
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


def _listed(names: Any) -> str:
    more = f", … ({len(names)} in all)" if len(names) > _MAX_NAMES else ""
    return ", ".join(map(str, names[:_MAX_NAMES])) + more


def _data_ranges(model: DAG) -> dict[Hashable, tuple[float, float]]:
    """Return the least and greatest value in the data of each number that a CPD was fitted to."""
    fits = [getattr(cpd, "details", {}) for cpd in model.cpds]
    ranges = {v: tuple(ends) for details in fits for v, ends in details.get("ranges", {}).items()}
    return ranges | {v: tuple(reach[1:3]) for details in fits for v, reach in details.get("seen", {}).items()}


def _type_and_range(axis: Any, seen: tuple[float, float] | None) -> tuple[str, str]:
    """Spell the type of a variable, and its states or the range in which it was `seen`, or else its bounds."""
    if isinstance(axis, States):
        return "discrete", _listed(axis.names)
    unit, atoms = axis.recording.unit, axis.recording.atoms
    kind = f"continuous, in steps of {unit:g}" if unit else "continuous"
    if len(atoms) > _MAX_ATOMS:
        kind += f", with {len(atoms)} atoms"
    elif atoms:
        kind += f", with atoms at {_listed([f'{atom:g}' for atom in atoms])}"
    lower, upper = seen or axis.domain
    # Two more digits than tell the ends apart, and all those of a whole number.
    digits = next((n for n in range(4, 18) if f"{lower:.{n - 2}g}" != f"{upper:.{n - 2}g}"), 17)
    ends = (end if end % 1 == 0 and abs(end) < 1e9 else float(f"{end:.{digits}g}") for end in (lower, upper))
    return kind, "[{:.12g}, {:.12g}]".format(*ends)


def html_table(model: DAG) -> str:
    """Return a table of the first nodes, with their parents, types, ranges and any roles."""
    caption = repr(model)[1:-1] + (f". The first {_MAX_ROWS} are shown." if len(model) > _MAX_ROWS else ".")
    try:
        axes = known_axes(model)
    except ValueError as error:
        axes, caption = {}, f"{caption} {error}"
    roles, ranges = model.get_role_dict(), _data_ranges(model)
    rows = [["Node", "Parents", "Type", "States or range", "Roles"]]
    for node in islice(model, _MAX_ROWS):
        unknown = "" if node in model._cpds else "no CPD", ""
        kind = _type_and_range(axes[node], ranges.get(node)) if node in axes else unknown
        node_roles = [role for role, members in roles.items() if node in members]
        rows.append([str(node), _listed(list(model.pred[node])), *kind, _listed(node_roles)])
    body = "".join(
        f"<tr>{''.join(_element('td' if number else 'th', words) for words in row[: None if roles else -1])}</tr>"
        for number, row in enumerate(rows)
    )
    return f'<table class="{_NO_MATH}">{_element("caption", caption)}{body}</table>'


def _element(tag: str, words: str) -> str:
    return f'<{tag} style="text-align: left">{escape(words)}</{tag}>'


def plot(model: DAG, evidence: Mapping | None, do: Mapping | None, ax: Any) -> Any:
    """Draw each node's posterior over its prior, or the bare graph if the model is not complete."""
    from ..plotting import Monitor, check_size, finding, plot_network

    check_size(model)
    latents = model.latents
    if evidence is None and do is None and len(model.cpds) < len(model):
        return plot_network([Monitor(node, node in latents) for node in model], model.edges, ax)
    original, (changed, held), do = model._network(), model._intervened(do), do or {}
    network, seen = read_situation(changed._network(), evidence, None, held)
    posteriors = _marginals(network, seen, model)
    priors = _marginals(original, read_evidence(original, None), model) if seen.variables or do else {}
    findings = {node: "shifted" if is_shift(value) else "new CPD" for node, value in do.items()}
    findings |= {node: finding(value, node in held) for node, value in seen.given.items()}
    monitors, edges = [], []
    for node in model:
        axis, point, posterior = original.axes[node], seen.points.get(node), posteriors.get(node)
        if posterior and is_shift(do.get(node)):
            posterior = _as_stairs(posterior, axis)
        monitors.append(
            Monitor(node, node in latents, axis, posterior, priors.get(node), point, findings.get(node, ""))
        )
        # A shifted node still depends on its parents, through its natural value.
        edges += [
            (parent, node) for parent in (original if is_shift(do.get(node)) else network).parents[node]
        ]
    return plot_network(monitors, edges, ax)


def _marginals(network: Network, evidence: Evidence, nodes: Container) -> dict[Hashable, Term]:
    unknown = [node for node in network.order if node in nodes and node not in evidence.points]
    with warnings.catch_warnings():
        # A picture cannot show so small a probability anyway.
        warnings.simplefilter("ignore", UnresolvedWarning)
        return Question(network, unknown, evidence).marginals()


def _as_stairs(term: Term, axis: Any) -> Term:
    """Return the many atoms that a shift makes of a rounded node as a density, like the prior beside it."""
    shifted: Any = term.axes[0]
    if isinstance(axis, States) or axis.recording.atoms or not axis.recording.unit:
        return term
    atoms, masses = np.array(shifted.recording.atoms), term.coefs[shifted.smooth_size :]
    if len(atoms) <= _MAX_STEMS or not np.isclose(masses.sum(), 1):
        return term
    middles = (atoms[1:] + atoms[:-1]) / 2
    edges = np.concatenate([[2 * atoms[0] - middles[0]], middles, [2 * atoms[-1] - middles[-1]]])
    return Term(term.variables, (Cells(edges, 1),), masses / np.diff(edges))
