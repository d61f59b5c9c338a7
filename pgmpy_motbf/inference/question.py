"""One question to a network: the terms that bear on it, and the answers that follow from them."""

from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from pgmpy.factors.discrete import DiscreteFactor

from ..bases import RARE, States
from ..engine import Points, Term, Terms, Total, condition
from ..engine.jobs import Order
from ..factors import MoTBFFactor
from ..factors.algebra import to_discrete
from ..factors.tails import Posterior, warn_unresolved
from .doubt import (
    RARE_DOUBT,
    UnresolvedEvidenceError,
    allowed_doubt,
    is_ordinary,
    moved,
    past_cut,
    shadow_terms,
)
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
        """Return the terms and likelihoods of some nodes at the evidence, and the log of their scale."""
        return self._at_evidence(self.network.terms_of(nodes), nodes)

    def _at_evidence(self, terms: Terms, nodes: Sequence[Hashable]) -> tuple[list[Term | Total], float]:
        terms, log_scale = condition([*terms, *self._likelihoods(nodes)], self._points)
        return terms, float(log_scale)

    def _log_total(self, terms: Terms, log_scale: float) -> float:
        if not terms or log_scale == -np.inf:
            return log_scale
        return log_scale + float(self.network.integrator.integrate(terms).log_total)

    def log_evidence(self) -> float:
        """Return the log of the probability, or density, of the evidence."""
        self._check_cuts()
        total = shadow_total = 0.0
        for nodes in [self.nodes, *self.others]:
            log_total = log_shadow = self._log_total(*self.terms(nodes))
            if shadow := shadow_terms(self.network, nodes):
                log_shadow = self._log_total(*self._at_evidence(shadow, nodes))
                self._compare(log_total, log_shadow, nodes)
            total, shadow_total = total + log_total, shadow_total + log_shadow
        points = [(self.network.axes[variable], x) for variable, x in self.evidence.points.items()]
        is_probability = all(isinstance(axis, States) or x in axis.recording.atoms for axis, x in points)
        if is_probability and total < np.log(RARE) and moved(total, shadow_total, RARE_DOUBT):
            warn_unresolved("the evidence", np.exp(total))
        return total

    def _check_cuts(self) -> None:
        for variable, value in self.evidence.points.items():
            if past_cut(self.network.axes[variable], value):
                raise UnresolvedEvidenceError(self._cause([variable], parents=False))
        for term in self.evidence.likelihoods:
            axis = self.network.axes[term.variables[0]]
            span: Any = self.evidence.given.get(term.variables[0])
            empty = isinstance(span, pd.Interval) and not term.coefs.any()
            if empty and np.any(past_cut(axis, np.array([span.left, span.right]))):
                raise UnresolvedEvidenceError(self._cause(term.variables, parents=False))

    @cached_property
    def _possible(self) -> tuple[list[Term | Total], float]:
        network = self.network
        for variable, value in self.evidence.points.items():
            axis = network.axes[variable]
            if not isinstance(axis, States) and not axis.holds(value):
                self._check_cuts()
                raise ImpossibleEvidenceError(
                    f"The evidence {variable!r} = {value:.9g} has zero density: its domain is {axis}."
                )
        for nodes in self.others:
            if self._likelihoods(nodes) or not all(network.terms[node][-1].positive for node in nodes):
                self.require(self._log_total(*self.terms(nodes)), nodes)
        terms, log_scale = self.terms(self.nodes)
        self.require(log_scale, self.nodes)
        return terms, log_scale

    def possible_terms(self) -> list[Term | Total]:
        """Return the terms that bear on the targets, having checked that the evidence can be trusted."""
        terms, log_scale = self._possible
        if self.network.shadows and self.nodes:
            log_total = self._log_total(terms, log_scale)
            self.require(log_total, self.nodes)
            if not self._is_ordinary(log_total) and (shadow := self._shadow):
                self._compare(log_total, self._log_total(*shadow), self.nodes)
        return terms

    def _cause(self, nodes: Sequence[Hashable], parents: bool = True) -> str:
        involved = {*nodes, *(other for node in nodes for other in self.network.parents[node] if parents)}
        shown = [f"{v!r} = {value!r}" for v, value in self.evidence.given.items() if v in involved]
        cause = ", ".join(shown[:10]) + (", ..." if len(shown) > 10 else "")
        return f"The evidence {cause or 'given as virtual evidence'}"

    def require(self, log_total: float | np.ndarray, nodes: Sequence[Hashable]) -> None:
        """Refuse the evidence if the CPDs of `nodes` give it a total of zero."""
        if log_total > -np.inf:
            return
        self._check_cuts()
        if shadow := shadow_terms(self.network, nodes):
            self._compare(-np.inf, self._log_total(*self._at_evidence(shadow, nodes)), nodes)
        raise ImpossibleEvidenceError(
            f"{self._cause(nodes)} is impossible: the model gives it zero probability or density, so "
            "there is no posterior. Check the values against the model's `states` and `domains`."
        )

    @cached_property
    def _shadow(self) -> tuple[list[Term | Total], float] | None:
        """Like `terms` for the nodes that bear on the targets, from their shadows, if they have any."""
        terms = shadow_terms(self.network, self.nodes)
        return None if terms is None else self._at_evidence(terms, self.nodes)

    def _is_ordinary(self, log_total: float) -> bool:
        evidence = self.evidence
        if not evidence.likelihoods:
            return not evidence.points or is_ordinary(self.network, self.nodes, evidence.points, log_total)
        return False

    def _compare(self, log_total: float, log_shadow: float, nodes: Sequence[Hashable]) -> None:
        if moved(log_total, log_shadow, allowed_doubt(self.network)):
            raise UnresolvedEvidenceError(self._cause(nodes))

    def _integrate(self, terms: Terms, joint: bool, order: Order) -> tuple[list[Term], float]:
        integrator = self.network.integrator
        if joint:
            term, log_total = integrator.integrate(terms, self.targets, order)
            return [term], float(log_total)
        marginals, log_total = integrator.marginals(terms, self.targets, order)
        return list(marginals.values()), float(log_total)

    def _posteriors(self, joint: bool, order: Order) -> list[Term]:
        """Return the joint posterior, or the marginals, checked against the shadows' if need be."""
        terms, log_scale = self._possible
        found, log_total = self._integrate(terms, joint, order)
        self.require(log_total, self.nodes)
        if not self.network.shadows:
            return found
        shadow, allowed = _Shadows(self, joint, order), RARE_DOUBT
        if not self._is_ordinary(log_scale + log_total) and self._shadow:
            self._compare(log_scale + log_total, self._shadow[1] + shadow.integrals[1], self.nodes)
        warned = False
        for at, term in enumerate(found):
            if not all(isinstance(axis, States) for axis in term.axes):
                found[at] = Posterior(
                    term.variables, term.axes, term.coefs, partial(shadow.term, at, term), allowed
                )
            elif term.coefs.min() < RARE:
                gaps = np.abs(shadow.term(at, term).coefs - term.coefs)
                doubtful = np.where((term.coefs < RARE) & (gaps > allowed * term.coefs), gaps, 0.0)
                if doubtful.any() and not warned:
                    codes = np.unravel_index(doubtful.argmax(), doubtful.shape)
                    states = {v: axis.names[code] for v, axis, code in zip(term.variables, term.axes, codes)}  # type: ignore[union-attr]
                    warn_unresolved(str(states), term.coefs[codes])
                    warned = True
        return found

    def joint(self, order: Order = "greedy") -> Term:
        """Return the joint posterior of the targets."""
        return self._posteriors(True, order)[0]

    def marginals(self, order: Order = "greedy") -> dict[Hashable, Term]:
        """Return the posterior of each target."""
        if len(self.targets) > 1 and self.network.integrator.better_apart(
            self._possible[0], self.targets, order
        ):
            return {
                target: Question(self.network, [target], self.evidence).joint(order)
                for target in self.targets
            }
        return dict(zip(self.targets, self._posteriors(False, order)))


class _Shadows:
    """The posteriors of a question from the shadows of its CPDs, worked out when they are first needed."""

    def __init__(self, question: Question, joint: bool, order: Order) -> None:
        self.question, self.job = question, (joint, order)

    @cached_property
    def integrals(self) -> tuple[list[Term], float]:
        assert self.question._shadow
        return self.question._integrate(self.question._shadow[0], *self.job)

    def term(self, at: int, plain: Term) -> Term:
        return self.integrals[0][at] if self.question._shadow else plain


def as_factor(term: Term) -> DiscreteFactor | MoTBFFactor:
    """Return a posterior as users get it: pgmpy's own table if all its variables are discrete."""
    if all(isinstance(axis, States) for axis in term.axes):
        return to_discrete(term.with_coefs(np.maximum(term.coefs, 0.0)))
    return MoTBFFactor([term], term.variables)
