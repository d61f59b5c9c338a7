"""One question to a network: the parts that bear on it, and the answers that follow from them."""

import warnings
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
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
from .network import Component, Network
from .part import Answer, Diagnostics, Part, worst
from .routes import by_sampling, prefers_guided_sampling, sampler, without_sampling
from .sampling import NoDrawsError

# Draws that show whether evidence which does not bear on a question is possible.
_FEW_DRAWS = 2048
# Quadrature of several targets at once does not follow tails this far.
_UNRESOLVED = 1e-13
# Findings that an error names.
_SHOWN = 10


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


@dataclass(eq=False)
class Question:
    """The posterior of `targets` given `evidence`.

    Attributes
    ----------
    network : Network
    targets : sequence
        Nodes that are not among the evidence's points.
    evidence : Evidence
    seed
        For sampling.
    reports : list of Diagnostics
        Those of the answers so far.
    """

    network: Network
    targets: Sequence[Hashable]
    evidence: Evidence
    seed: Any = 0
    reports: list[Diagnostics] = field(default_factory=list)

    @cached_property
    def _components(self) -> list[Component]:
        """The ancestors of the targets and the evidence, in groups that are independent given the evidence."""
        relevant = self.network.ancestral([*self.targets, *self.evidence.variables])
        return self.network.components(relevant, self.evidence.points)

    @property
    def bearing(self) -> list[Sequence[Hashable]]:
        """The groups of nodes that have a target."""
        wanted = set(self.targets)
        return [nodes for hidden, nodes in self._components if not wanted.isdisjoint(hidden)]

    @property
    def others(self) -> list[Sequence[Hashable]]:
        """The further groups that the probability of the evidence needs. A wholly observed family is one too."""
        network, wanted, known = self.network, set(self.targets), self.evidence.points
        whole = [
            v for v in known if v not in network.forced and all(map(known.__contains__, network.parents[v]))
        ]
        return [*(nodes for hidden, nodes in self._components if wanted.isdisjoint(hidden)), *zip(whole)]

    @cached_property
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
            {v: interval for v, interval in evidence.intervals.items() if v in among},
            [term for term in evidence.likelihoods if term.variables[0] in among],
        )

    def parts(self) -> list[Part]:
        """Return the groups with a target as parts. Tables are contracted together, and so make one."""
        whole = self.part(self.nodes)
        return [whole] if whole.is_tabular else list(map(self.part, self.bearing))

    def joint(self, order: Order = "greedy") -> Term:
        """Return the joint posterior of the targets."""
        self.check_evidence()
        return self._answer(self.part(self.nodes), True, order).posteriors[0]

    def joint_without_sampling(self) -> Term | None:
        """Return `joint`, or None if it would be sampled."""
        self.check_evidence()
        answer = _remembered(part := self.part(self.nodes), True, "greedy")
        return answer and self.accept(answer, part.nodes).posteriors[0]

    def marginals(self, order: Order = "greedy") -> dict[Hashable, Term]:
        """Return the posterior of each target."""
        self.check_evidence()
        found: dict[Hashable, Term] = {}
        for part in self.parts():
            answer = _remembered(part, False, order)
            several = len(part.targets) > 1 and (
                self.network.exact
                or (len(part.targets) <= MAX_SEPARATE and not prefers_guided_sampling(part))
            )
            if answer or not several:
                answer = self.accept(answer or by_sampling(part, False, self.seed), part.nodes)
                found.update(zip(part.targets, answer.posteriors))
                continue
            # A target alone needs only its own and the evidence's ancestors, which may be narrow enough.
            for target in part.targets:
                alone = Question(self.network, [target], self.evidence)
                (found[target],) = self._answer(alone.part(alone.nodes), True, order).posteriors
        return {target: found[target] for target in self.targets}

    def log_evidence(self) -> float:
        """Return the log of the probability, or density, of the evidence."""
        self._check_cuts()
        points, total = self.evidence.points, 0.0
        observed = [nodes[0] for nodes in self.others if len(nodes) == 1 and nodes[0] in points]
        linked = [nodes for nodes in self.others if len(nodes) > 1 or nodes[0] not in points]
        for nodes in self.nodes, observed, *linked:
            part = replace(self.part(nodes), targets=[])
            answer = _remembered(part, True, "greedy") or by_sampling(part, True, self.seed)
            # A sure zero is an answer here. One from sampling may only be too rare to find.
            if answer.log_total > -np.inf or answer.diagnostics.method == "sampling":
                self.accept(answer, nodes)
            total += answer.log_total
        return float(total)

    def draws(self, part: Part, count: int, seed: Any, remedy: str = "") -> dict[Hashable, np.ndarray]:
        """Return `count` draws of a part's unknowns, picked from the sampler's weighted ones."""
        try:
            drawn, diagnostics = sampler(replace(part, targets=part.unknown), seed).draws(count)
        except NoDrawsError:
            raise self.impossible(part.nodes, sampled=True) from None
        self.reports.append(diagnostics)
        warn_if_poor(diagnostics, remedy)
        return drawn

    def _answer(self, part: Part, joint: bool, order: Order) -> Answer:
        return self.accept(_remembered(part, joint, order) or by_sampling(part, joint, self.seed), part.nodes)

    def accept(self, answer: Answer, nodes: Sequence[Hashable]) -> Answer:
        """Return an answer, having refused impossible evidence and warned if it is poor."""
        method = answer.diagnostics.method
        self.require(answer.log_total, nodes, sampled=method in ("sampling", "likelihood_weighting"))
        self.reports.append(answer.diagnostics)
        warn_if_poor(answer.diagnostics)
        if method not in ("contraction", "closed_form"):
            for term in (term for term in answer.posteriors if term.variables[0] not in self.evidence.given):
                _warn_of_unreached_states(term, method, len(answer.posteriors) > 1)
        return answer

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
                self.require(answer.log_total, nodes, sampled=answer.diagnostics.method == "sampling")

    def _cause(self, nodes: Sequence[Hashable], parents: bool = True) -> str:
        involved = {*nodes, *(other for node in nodes for other in self.network.parents[node] if parents)}
        shown = [f"{v!r} = {value!r}" for v, value in self.evidence.given.items() if v in involved]
        cause = ", ".join(shown[:_SHOWN]) + (", ..." if len(shown) > _SHOWN else "")
        return f"The evidence {cause or 'given as virtual evidence'}"

    def require(
        self, log_total: float | np.ndarray, nodes: Sequence[Hashable], sampled: bool = False
    ) -> None:
        """Refuse the evidence if the laws of `nodes` give it a total of zero."""
        if not log_total > -np.inf:
            raise self.impossible(nodes, sampled)

    def impossible(self, nodes: Sequence[Hashable], sampled: bool = False) -> ImpossibleEvidenceError:
        """Return the error for evidence that the laws of `nodes` rule out, or that no draw has met."""
        self._check_cuts()
        if sampled:
            return UnresolvedEvidenceError(
                f"{self._cause(nodes)} is impossible, or too rare to find: no draw fits it. Check the values against "
                "the model's `states` and `domains`, or widen a very narrow interval."
            )
        return ImpossibleEvidenceError(
            f"{self._cause(nodes)} is impossible: the model gives it zero probability or density, so "
            "there is no posterior. Check the values against the model's `states` and `domains`."
        )


def _remembered(part: Part, joint: bool, order: Order) -> Answer | None:
    """Like `without_sampling`. Tables that were made for a question are kept for when it is asked again."""
    if part.likelihoods or not part.network.has_laws:
        return without_sampling(part, joint, order)
    key = (
        tuple(part.nodes),
        tuple(part.targets),
        joint,
        tuple(part.points.items()),
        tuple(part.intervals.items()),
    )
    if (answer := part.network.answers.get(key)) is None:
        answer = without_sampling(part, joint, order)
        if answer and answer.diagnostics.method == "quadrature":
            part.network.answers.keep(key, answer)
    return answer


def _warn_of_unreached_states(term: Term, method: str, several: bool) -> None:
    """Warn of a state that no draw has reached or, among `several` targets, that lies past the meshes."""
    if len(term.axes) > 1 or not isinstance(axis := term.axes[0], States):
        return
    found = term.coefs
    unsure = several & (found < _UNRESOLVED) & (found > 0) if method == "quadrature" else found == 0
    if unsure.any():
        warn_unresolved(str({term.variables[0]: axis.names[unsure.argmax()]}), found[unsure.argmax()], np.inf)


def ask(network: Network, targets: Sequence[Hashable], evidence: Evidence) -> Question:
    """Return the question of a user's `targets`, or refuse one that is no node or is observed."""
    for target in targets:
        network.axis(target)
        if target in evidence.points:
            raise ValueError(f"Can't have the same variables in both `variables` and `evidence`: {target!r}.")
    return Question(network, targets, evidence)


def as_factor(term: Term) -> DiscreteFactor | MoTBFFactor:
    """Return a posterior as users get it: pgmpy's own table if all its variables are discrete."""
    if all(isinstance(axis, States) for axis in term.axes):
        return to_discrete(term.with_coefs(np.maximum(term.coefs, 0.0)))
    return MoTBFFactor([term], term.variables)
