"""A network to look at: as a picture, and as a table in Jupyter."""

import warnings
from collections.abc import Container, Hashable, Mapping
from html import escape
from itertools import islice
from typing import Any

import numpy as np

from ..bases import Axis, Cells, Reals, States, UnresolvedWarning
from ..engine import Term
from ..inference.evidence import Evidence
from ..inference.intervention import read_situation
from ..inference.network import Network
from ..inference.question import Question
from .intervention import Intervention, is_shift
from .summary import described, listed, seen_ranges

_TABLE_ROWS = 60
# More stems than these are too short to see.
_STEMS = 6


class Display(Intervention):
    """The `plot` of a `HybridBayesianNetwork`, and its form in Jupyter."""

    def plot(self, evidence: Mapping | None = None, ax: Any = None, *, do: Mapping | None = None) -> Any:
        """Draw the network with each node's posterior in its box, and return the matplotlib ``Axes``.

        Nodes with evidence are red, and priors are grey. Until each node has a CPD, only the graph is drawn.

        Parameters
        ----------
        evidence, do : dict, optional
            As in `VariableElimination.query`.
        ax : Axes, optional
            Where to draw, scaled to fit. By default, a new figure as large as the network needs.

        Examples
        --------
        >>> from pgmpy_motbf import HybridBayesianNetwork
        >>> ax = HybridBayesianNetwork([("rain", "yield")]).plot()
        >>> [text.get_text() for text in ax.texts]
        ['rain', 'yield']
        """
        from ..plotting import Monitor, check_size, finding, plot_network

        check_size(self)
        latents = self.latents
        if evidence is None and do is None and len(self.cpds) < len(self):
            return plot_network([Monitor(node, node in latents) for node in self], self.edges, ax)
        whole, (model, held), do = self.compiled(), self.intervened(do), do or {}
        network, seen = read_situation(model.compiled(), evidence, None, held)
        posteriors, priors = _marginals(network, seen, self), {}
        if seen.variables or do:
            priors = _marginals(whole, Evidence({}, [], {}, {}), self)
        for node in (node for node in posteriors if is_shift(do.get(node))):
            posteriors[node] = _as_stairs(posteriors[node], whole.axes[node])
        findings = {node: "shifted" if is_shift(value) else "new CPD" for node, value in do.items()}
        findings |= {node: finding(value, node in held) for node, value in seen.given.items()}
        monitors = [
            Monitor(
                node,
                node in latents,
                _shown_axis(
                    whole,
                    node,
                    [posteriors.get(node), priors.get(node)],
                    seen.points.get(node),
                    node in do and node not in held,
                ),
                posteriors.get(node),
                priors.get(node),
                seen.points.get(node),
                findings.get(node, ""),
            )
            for node in self
        ]
        # A shifted node still hears its parents, through its natural value.
        edges = [(u, v) for v in self for u in (whole if is_shift(do.get(v)) else network).parents[v]]
        return plot_network(monitors, edges, ax)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} with {len(self)} nodes and {self.number_of_edges()} edges>"

    def _repr_html_(self) -> str:
        try:
            axes, note = self._own_axes(), ""
        except ValueError as error:
            axes, note = {}, f" {error}"
        roles, ranges = self.get_role_dict(), seen_ranges(self.cpds)
        rows = [["Node", "Parents", "Type", "States or range", "Roles"]]
        for node in islice(self, _TABLE_ROWS):
            unknown = "" if node in self._cpds else "no CPD", ""
            kind = described(axes[node], ranges.get(node)) if node in axes else unknown
            own = [role for role, members in roles.items() if node in members]
            rows.append([str(node), listed(list(self.predecessors(node))), *kind, listed(own)])
        more = f" The first {_TABLE_ROWS} are shown." if len(self) > _TABLE_ROWS else ""
        caption = (
            f"{type(self).__name__} with {len(self)} nodes and {self.number_of_edges()} edges.{more}{note}"
        )
        lines = [
            "".join(_cell("td" if number else "th", words) for words in row[: None if roles else -1])
            for number, row in enumerate(rows)
        ]
        body = "".join(f"<tr>{line}</tr>" for line in lines)
        # The classes keep MathJax from reading a name with dollar signs as a formula.
        return f'<table class="tex2jax_ignore mathjax_ignore">{_cell("caption", caption)}{body}</table>'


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
    if len(atoms) <= _STEMS or not np.isclose(masses.sum(), 1):
        return term
    middles = (atoms[1:] + atoms[:-1]) / 2
    edges = np.concatenate([[2 * atoms[0] - middles[0]], middles, [2 * atoms[-1] - middles[-1]]])
    return Term(term.variables, (Cells(edges, 1),), masses / np.diff(edges))


def _shown_axis(
    network: Network, node: Hashable, terms: list[Term | None], point: float | None, changed: bool
) -> Axis:
    """Return an axis that holds all that is drawn of a node, whose CPD `do` may have `changed`."""
    axis = network.axes[node]
    if not isinstance(axis, Reals) and (isinstance(axis, States) or not changed):
        return axis
    ends = [
        *network.domain(node),
        *(end for term in terms if term for end in term.basis(node).domain),
        *([] if point is None else [point]),
    ]
    return Cells(
        [min(ends), max(max(ends), min(ends) + 1e-9 * max(abs(min(ends)), 1))], 1, recording=axis.recording
    )


def _cell(tag: str, words: str) -> str:
    return f'<{tag} style="text-align: left">{escape(words)}</{tag}>'
