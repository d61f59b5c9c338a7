"""One question to a network: the terms that bear on it, and the answers that follow from them."""

from collections.abc import Hashable, Iterable, Sequence

import numpy as np
from pgmpy.factors.discrete import DiscreteFactor

from ..bases import States
from ..engine import Points, Term, Total, condition
from ..engine.program import Order
from ..factors import MoTBFFactor
from ..factors.algebra import to_discrete
from .evidence import Evidence
from .network import Network


class ImpossibleEvidenceError(ValueError):
    """The model gives the evidence no probability or density."""


class Question:
    """The posterior of `targets` given `evidence`.

    Attributes
    ----------
    nodes : list
        The nodes whose CPDs bear on the targets.
    others : list of lists
        Groups of further nodes, which together with `nodes` give the probability of the evidence.
    """

    def __init__(self, network: Network, targets: Sequence[Hashable], evidence: Evidence) -> None:
        for target in targets:
            network.axis(target)
            if target in evidence.points:
                raise ValueError(
                    f"Can't have the same variables in both `variables` and `evidence`: {target!r}."
                )
        self.network, self.targets, self.evidence = network, targets, evidence
        self._points = Points(evidence.points)
        relevant, wanted = network.ancestral([*targets, *evidence.variables]), set(targets)
        self.nodes: list[Hashable] = []
        self.others: list[Sequence[Hashable]] = []
        for hidden, nodes in network.components(relevant, evidence.points):
            if wanted.isdisjoint(hidden):
                self.others.append(nodes)
            else:
                self.nodes += nodes
        known = evidence.points.keys()
        self.others += [[node] for node in known if all(parent in known for parent in network.parents[node])]

    def _likelihoods(self, nodes: Iterable[Hashable]) -> list[Term]:
        among = set(nodes) if self.evidence.likelihoods else ()
        return [term for term in self.evidence.likelihoods if term.variables[0] in among]

    def terms(self, nodes: Sequence[Hashable]) -> tuple[list[Term | Total], float]:
        """Return the terms of some nodes and their likelihoods at the evidence, and the log of their scale."""
        terms, log_scale = condition(self.network.terms_of(nodes) + self._likelihoods(nodes), self._points)
        return terms, float(log_scale)

    def _log_total(self, nodes: Sequence[Hashable]) -> float:
        terms, log_scale = self.terms(nodes)
        if not terms or log_scale == -np.inf:
            return log_scale
        return log_scale + float(self.network.integrator.integrate(terms).log_total)

    def log_evidence(self) -> float:
        """Return the log of the probability, or density, of the evidence."""
        return sum(self._log_total(nodes) for nodes in [self.nodes, *self.others])

    def possible_terms(self) -> list[Term | Total]:
        """Return the terms that bear on the targets, having checked that the other evidence can happen."""
        network = self.network
        for variable, value in self.evidence.points.items():
            axis = network.axes[variable]
            if not isinstance(axis, States) and not (
                axis.lower <= value <= axis.upper or value in axis.recording.atoms
            ):
                raise ImpossibleEvidenceError(
                    f"The evidence {variable!r} = {value:.9g} has zero density: the variable's domain is {axis}."
                )
        for nodes in self.others:
            if self._likelihoods(nodes) or not all(network.terms[node][-1].positive for node in nodes):
                self.require(self._log_total(nodes), nodes)
        terms, log_scale = self.terms(self.nodes)
        self.require(log_scale, self.nodes)
        return terms

    def require(self, log_total: float | np.ndarray, nodes: Sequence[Hashable]) -> None:
        """Refuse the evidence if the CPDs of `nodes` give it a total of zero."""
        if log_total > -np.inf:
            return
        involved = {other for node in nodes for other in (node, *self.network.parents[node])}
        shown = [f"{v!r} = {value!r}" for v, value in self.evidence.given.items() if v in involved]
        cause = ", ".join(shown[:10]) + (", ..." if len(shown) > 10 else "") or "given as virtual evidence"
        raise ImpossibleEvidenceError(
            f"The evidence {cause} is impossible: the model gives it zero probability or density, so there is no "
            "posterior. Check the values against the model's `states` and `domains`."
        )

    def joint(self, order: Order = "greedy") -> Term:
        """Return the joint posterior of the targets."""
        term, log_total = self.network.integrator.integrate(self.possible_terms(), self.targets, order)
        self.require(log_total, self.nodes)
        return term

    def marginals(self, order: Order = "greedy") -> dict[Hashable, Term]:
        """Return the posterior of each target."""
        if len(self.targets) == 1:
            return {self.targets[0]: self.joint(order)}
        terms, log_total = self.network.integrator.marginals(self.possible_terms(), self.targets, order)
        self.require(log_total, self.nodes)
        return terms


def as_factor(term: Term) -> DiscreteFactor | MoTBFFactor:
    """Return a posterior as users get it: pgmpy's own table if all its variables are discrete."""
    if all(isinstance(axis, States) for axis in term.axes):
        return to_discrete(term.with_coefs(np.maximum(term.coefs, 0.0)))
    return MoTBFFactor([term], term.variables)
