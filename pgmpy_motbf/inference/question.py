"""One question to a network: the parts that bear on it, and the answers that follow from them."""

import warnings
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pgmpy.factors.discrete import DiscreteFactor
from sklearn.exceptions import ConvergenceWarning

from ..bases import Basis, States
from ..engine import Order, Term
from ..engine.integrator import MAX_SEPARATE
from ..factors import MoTBFFactor
from ..factors.algebra import to_discrete
from ..factors.tails import warn_unresolved
from .evidence import Evidence
from .network import Network
from .part import Answer, Diagnostics, Part, worst
from .routes import by_sampling, is_for_guides, without_sampling

# Draws that show whether evidence which does not bear on a question is possible.
_FEW_DRAWS = 2048
# Quadrature of several targets at once does not follow tails this far.
_UNRESOLVED = 1e-13


class ImpossibleEvidenceError(ValueError):
    """The model gives the evidence no probability or density."""


class UnresolvedEvidenceError(ImpossibleEvidenceError):
    """The evidence is impossible, or else lies further out than can be reached."""


def past_cut(axis: Any, values: float | np.ndarray) -> np.ndarray | bool:
    """Whether values lie in a tail that a table's domain has cut off."""
    if not isinstance(axis, Basis):
        return False
    (lower, upper), (below, above) = axis.domain, axis.recording.cut
    return (below & (values < lower)) | (above & (values > upper))


def warn_if_poor(diagnostics: Diagnostics, remedy: str = "") -> None:
    """Warn of a sampled answer whose error is above what is promised."""
    if not diagnostics.converged:
        size = "" if diagnostics.error is None else f": it may be off by {diagnostics.error:.2g}"
        remedy = remedy or (
            "Ask for fewer variables jointly, narrow very vague priors, or give ApproxInference a larger `n_samples`."
        )
        warnings.warn(
            f"This answer is unreliable{size}. {remedy} {diagnostics}", ConvergenceWarning, stacklevel=4
        )


class Question:
    """The posterior of `targets` given `evidence`.

    Attributes
    ----------
    bearing : list of lists
        Groups of nodes that are independent given the evidence, each with a target.
    others : list of lists
        Further groups, which together with those give the probability of the evidence.
    reports : list of Diagnostics
        Those of the answers so far.
    seed
        For sampling.
    """

    def __init__(
        self, network: Network, targets: Sequence[Hashable], evidence: Evidence, seed: Any = 0
    ) -> None:
        for target in targets:
            network.axis(target)
            if target in evidence.points:
                raise ValueError(
                    f"Can't have the same variables in both `variables` and `evidence`: {target!r}."
                )
        self.network, self.targets, self.evidence, self.seed = network, targets, evidence, seed
        relevant, wanted = network.ancestral([*targets, *evidence.variables]), set(targets)
        self.bearing: list[Sequence[Hashable]] = []
        self.others: list[Sequence[Hashable]] = []
        self.reports: list[Diagnostics] = []
        for hidden, nodes in network.components(relevant, evidence.points):
            (self.others if wanted.isdisjoint(hidden) else self.bearing).append(nodes)
        known = evidence.points.keys()
        self.others += [
            [node]
            for node in known
            if all(map(known.__contains__, network.parents[node])) and node not in network.forced
        ]

    @property
    def nodes(self) -> list[Hashable]:
        """The nodes whose laws bear on the targets."""
        return [node for nodes in self.bearing for node in nodes]

    @property
    def diagnostics(self) -> Diagnostics:
        """How the answers so far were found."""
        return worst(self.reports)

    def part(self, nodes: Sequence[Hashable]) -> Part:
        """Return some groups of nodes with the targets and the evidence that are among them."""
        among, evidence = set(nodes), self.evidence
        return Part(
            self.network,
            nodes,
            [target for target in self.targets if target in among],
            evidence.points,
            {v: own for v, own in evidence.intervals.items() if v in among},
            [term for term in evidence.likelihoods if term.variables[0] in among],
        )

    def _answer(self, part: Part, joint: bool, order: Order = "greedy") -> Answer:
        return self._remembered(part, joint, order) or by_sampling(part, joint, self.seed)

    def _remembered(self, part: Part, joint: bool, order: Order) -> Answer | None:
        """Like `without_sampling`. Tables that were made for a question are kept for when it is asked again."""
        memory = self.network.answers
        if part.likelihoods or not self.network.has_laws:
            return without_sampling(part, joint, order)
        key = (
            tuple(part.nodes),
            tuple(part.targets),
            joint,
            tuple(part.points.items()),
            tuple(part.intervals.items()),
        )
        if (answer := memory.get(key)) is None:
            answer = without_sampling(part, joint, order)
            if answer and answer.diagnostics.method == "quadrature":
                memory.keep(key, answer)
        return answer

    def accept(self, answer: Answer, nodes: Sequence[Hashable]) -> list[Term]:
        """Return the posteriors of an answer, having refused impossible evidence and warned of a poor one."""
        self.require(answer.log_total, nodes, answer.diagnostics)
        self.reports.append(answer.diagnostics)
        warn_if_poor(answer.diagnostics)
        if answer.diagnostics.method not in ("contraction", "closed_form"):
            for term in answer.posteriors:
                self._check_states(term, answer.diagnostics, len(answer.posteriors) > 1)
        return answer.posteriors

    def _check_states(self, term: Term, diagnostics: Diagnostics, several: bool) -> None:
        """Warn of a state that no draw has reached, or that lies past the meshes."""
        if len(term.axes) > 1 or not isinstance(axis := term.axes[0], States):
            return
        (variable,) = term.variables
        unsure = (
            term.coefs == 0
            if diagnostics.method != "quadrature"
            else several & (term.coefs < _UNRESOLVED) & (term.coefs > 0)
        )
        if unsure.any():
            warn_unresolved(str({variable: axis.names[unsure.argmax()]}), term.coefs[unsure.argmax()], np.inf)

    def log_evidence(self) -> float:
        """Return the log of the probability, or density, of the evidence."""
        self._check_cuts()
        total = 0.0
        plain = [nodes[0] for nodes in self.others if len(nodes) == 1 and nodes[0] in self.evidence.points]
        for nodes in [
            self.nodes,
            plain,
            *(own for own in self.others if len(own) > 1 or own[0] not in self.evidence.points),
        ]:
            answer = self._answer(replace(self.part(nodes), targets=[]), True)
            if answer.log_total > -np.inf or answer.diagnostics.method == "sampling":
                self.accept(answer, nodes)
            total += answer.log_total
        return float(total)

    def _check_cuts(self) -> None:
        spans = [(v, np.array([x])) for v, x in self.evidence.points.items()]
        for term in self.evidence.likelihoods:
            span: Any = self.evidence.given.get(term.variables[0])
            if isinstance(span, pd.Interval) and not term.coefs.any():
                spans.append((term.variables[0], np.array([span.left, span.right])))
        for variable, values in spans if self.network.has_cuts else ():
            if np.any(past_cut(self.network.axes[variable], values)):
                raise UnresolvedEvidenceError(
                    f"{self._cause([variable], parents=False)} lies past the end of a table that was made from a "
                    "distribution. Check the value, or use the distribution itself."
                )

    def check_evidence(self) -> None:
        """Refuse evidence that is impossible where it does not bear on the targets."""
        network = self.network
        for variable, value in self.evidence.points.items():
            axis = network.axes[variable]
            if not (isinstance(axis, States) or axis.holds(value) or variable in network.forced):
                self._check_cuts()
                raise ImpossibleEvidenceError(
                    f"The evidence {variable!r} = {value:.9g} has zero density: its domain is {axis}."
                )
        points, weighted = self.evidence.points, set(self.evidence.variables).difference(self.evidence.points)
        for nodes in self.others:
            if weighted.isdisjoint(nodes) and all(
                [network.laws[node].positive for node in nodes if node in points]
            ):
                continue
            part = self.part(nodes)
            answer = without_sampling(part, True)
            if answer or not network.exact:
                answer = answer or by_sampling(part, True, most=_FEW_DRAWS)
                self.require(answer.log_total, nodes, answer.diagnostics)

    def _cause(self, nodes: Sequence[Hashable], parents: bool = True) -> str:
        involved = {*nodes, *(other for node in nodes for other in self.network.parents[node] if parents)}
        shown = [f"{v!r} = {value!r}" for v, value in self.evidence.given.items() if v in involved]
        cause = ", ".join(shown[:10]) + (", ..." if len(shown) > 10 else "")
        return f"The evidence {cause or 'given as virtual evidence'}"

    def require(
        self, log_total: float | np.ndarray, nodes: Sequence[Hashable], how: Diagnostics | None = None
    ) -> None:
        """Refuse the evidence if the laws of `nodes` give it a total of zero."""
        if log_total > -np.inf:
            return
        self._check_cuts()
        if how and how.method in ("sampling", "likelihood_weighting"):
            raise UnresolvedEvidenceError(
                f"{self._cause(nodes)} is impossible, or too rare to find: no draw fits it. Check the values against "
                "the model's `states` and `domains`, or widen a very narrow interval."
            )
        raise ImpossibleEvidenceError(
            f"{self._cause(nodes)} is impossible: the model gives it zero probability or density, so "
            "there is no posterior. Check the values against the model's `states` and `domains`."
        )

    def joint(self, order: Order = "greedy") -> Term:
        """Return the joint posterior of the targets."""
        self.check_evidence()
        nodes = self.nodes
        return self.accept(self._answer(self.part(nodes), True, order), nodes)[0]

    def _apart(self, targets: Sequence[Hashable], order: Order) -> dict[Hashable, Term]:
        """Ask for each target alone, which needs only its own and the evidence's ancestors."""
        found = {}
        for target in targets:
            question = Question(self.network, [target], self.evidence, self.seed)
            found[target] = self.accept(
                question._answer(question.part(question.nodes), True, order), question.nodes
            )[0]
        return found

    def marginals(self, order: Order = "greedy") -> dict[Hashable, Term]:
        """Return the posterior of each target."""
        self.check_evidence()
        found, whole = {}, self.part(self.nodes)
        for part in [whole] if whole.is_tabular else map(self.part, self.bearing):
            several = 1 < len(part.targets) <= MAX_SEPARATE and not is_for_guides(part)
            answer = self._remembered(part, False, order)
            if answer is None and (several or (self.network.exact and len(part.targets) > 1)):
                found.update(self._apart(part.targets, order))
            else:
                found.update(
                    zip(part.targets, self.accept(answer or by_sampling(part, False, self.seed), part.nodes))
                )
        return {target: found[target] for target in self.targets}


def as_factor(term: Term) -> DiscreteFactor | MoTBFFactor:
    """Return a posterior as users get it: pgmpy's own table if all its variables are discrete."""
    if all(isinstance(axis, States) for axis in term.axes):
        return to_discrete(term.with_coefs(np.maximum(term.coefs, 0.0)))
    return MoTBFFactor([term], term.variables)
