"""A network to look at: as a picture, and as a table in Jupyter."""

import warnings
from collections.abc import Hashable, Mapping
from html import escape
from itertools import islice
from typing import Any

from ..bases import Axis, Cells, Reals, UnresolvedWarning
from ..engine import Term
from ..inference.evidence import Evidence
from ..inference.intervention import read_situation
from ..inference.network import Network
from ..inference.question import Question
from .checking import CheckedGraph
from .summary import described, listed, seen_ranges

_TABLE_ROWS = 60


class Display(CheckedGraph):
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
        whole = self.compiled()
        network, seen = read_situation(whole, evidence, None, do)
        posteriors, priors = _marginals(network, seen), {}
        if seen.variables:
            priors = _marginals(whole, Evidence({}, [], {}, {}))
        findings = {node: finding(value, node in (do or ())) for node, value in seen.given.items()}
        monitors = [
            Monitor(
                node,
                node in latents,
                _shown_axis(whole, node, posteriors.get(node) or priors.get(node), seen.points.get(node)),
                posteriors.get(node),
                priors.get(node),
                seen.points.get(node),
                findings.get(node, ""),
            )
            for node in self
        ]
        return plot_network(monitors, [(u, v) for u, v in self.edges if u in network.parents[v]], ax)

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


def _marginals(network: Network, evidence: Evidence) -> dict[Hashable, Term]:
    unknown = [node for node in network.order if node not in evidence.points]
    with warnings.catch_warnings():
        # A picture cannot show so small a probability anyway.
        warnings.simplefilter("ignore", UnresolvedWarning)
        return Question(network, unknown, evidence).marginals()


def _shown_axis(network: Network, node: Hashable, term: Term | None, point: float | None) -> Axis:
    """Return an axis that holds all that is drawn of a node."""
    axis = network.axes[node]
    if not isinstance(axis, Reals):
        return axis
    ends = [
        *network.domain(node),
        *(term.basis(node).domain if term else ()),
        *([] if point is None else [point]),
    ]
    return Cells(
        [min(ends), max(max(ends), min(ends) + 1e-9 * max(abs(min(ends)), 1))], 1, recording=axis.recording
    )


def _cell(tag: str, words: str) -> str:
    return f'<{tag} style="text-align: left">{escape(words)}</{tag}>'
