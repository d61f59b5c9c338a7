"""Finding the parts of a question that are linear-Gaussian given the rest, and answering from them."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..bases import Recording, States
from ..cpds import Kind, Law, Values
from ..projection.normals import JOINT_ERROR, NORMAL_ERROR, NormalMixture, joint_normal_term, normal_term
from .givens import Solution, covariances, drawn, eliminate
from .part import Answer, Diagnostics, Part

EQUATION_COST = 30.0
"""About the nanoseconds that a node of a block takes, for each value of the other variables."""

# A joint table past this many coefficients takes a second to write.
_MAX_JOINT = 3e7


@dataclass(frozen=True, eq=False)
class GaussianBlock:
    """Unknown variables that can be integrated out in closed form, and the nodes whose laws mention them."""

    part: Part
    variables: Collection[Hashable]
    nodes: Sequence[Hashable]

    @property
    def outside(self) -> tuple[Hashable, ...]:
        """The other members of the nodes' families."""
        members = (v for node in self.nodes for v in (node, *self.part.network.parents[node]))
        return tuple(dict.fromkeys(v for v in members if v not in self.variables))

    def solve(self, given: Values, last: Sequence[Hashable] = ()) -> Solution:
        """Integrate the variables out, at values of those `outside`."""
        laws, unknown, equations, exact = self.part.network.laws, self.variables, [], False
        for node in self.nodes:
            constant, coefs, variance = laws[node].line(unknown, given)
            if node in unknown:
                coefs[node] = -1.0
            else:
                constant = constant - given[node]
            exact |= laws[node].kind is Kind.FORMULA
            equations.append((coefs, constant, variance))
        return eliminate(equations, last, exact)

    def moments(
        self, given: Values, targets: Sequence[Hashable]
    ) -> tuple[Any, dict[Hashable, tuple[Any, Any]]]:
        """Return the log of the integral, and the mean and variance of each target."""
        log_total, lines = self.solve(given, targets if len(targets) == 1 else ())
        if len(targets) < 2:
            return log_total, {v: (lines[v].intercept, lines[v].variance) for v in targets}
        means, spreads = drawn(lines, dict.fromkeys(lines, 0.0)), covariances(lines)
        lost = {v: self.moments(given, [v])[1][v] for v in targets if np.isnan(spreads[v][v]).any()}
        return log_total, {v: lost.get(v, (means[v], spreads[v][v])) for v in targets}


def _drop_parents(law: Law, linear: set[Hashable], wholly: bool) -> None:
    """Take out of `linear` all of a law's parents, or else as few as leave it linear in the rest."""
    parents = [parent for parent in law.parents if parent in linear]
    if parents and (wholly or not law.is_linear(parents)):
        held: list[Hashable] = []
        for parent in () if wholly else parents:
            held += [parent] * law.is_linear([*held, parent])
        linear -= set(parents) - set(held)


def _blocks(
    part: Part, linear: set[Hashable], nodes: Collection[Hashable], idle: Collection[Hashable] = ()
) -> list[GaussianBlock]:
    """Return the blocks of the `linear` variables, within `nodes`."""
    laws = part.network.laws
    for node in part.unknown:
        # A formula of other variables is no noise to integrate, though it may stay as a Gaussian of no spread.
        if laws[node].kind is Kind.FORMULA and linear.isdisjoint(laws[node].parents) and node not in idle:
            linear.discard(node)
    others = {v for node in part.nodes for v in (node, *laws[node].parents)}.union(part.points) - linear
    return [
        GaussianBlock(part, dict.fromkeys(variables), members)
        for variables, members in part.network.components(nodes, others)
    ]


def _candidates(part: Part) -> set[Hashable]:
    return {v for v in part.unknown if v not in part.weighted and part.network.laws[v].is_linear(())}


def tabulated_blocks(part: Part, kept: Collection[Hashable]) -> list[GaussianBlock]:
    """Return blocks whose integral is a density of the nodes around them, among which are those that are `kept`."""
    linear = _candidates(part).difference(kept)
    for node in reversed(part.nodes):
        _drop_parents(
            part.network.laws[node], linear, wholly=part.is_censored_leaf(node) or node in part.partly_seen
        )
    return _blocks(part, linear, set(part.nodes), [v for v in part.targets if not part.children.get(v)])


def drawn_blocks(part: Part, as_parents: bool) -> list[GaussianBlock]:
    """Return blocks with evidence that can be integrated once the nodes above them are drawn.

    With `as_parents` they may have children of any kind, which are drawn after them.
    """
    laws, linear = part.network.laws, _candidates(part)
    evidence = {v for v in part.nodes if v in part.points and laws[v].is_linear(())}
    above = part.network.ancestral(evidence) if as_parents else set(part.nodes)
    linear &= above
    for node in reversed(part.nodes):
        if node in above:
            _drop_parents(laws[node], linear, wholly=node not in linear and node not in evidence)
    inside = linear | evidence
    blocks = _blocks(part, linear, inside)
    return [block for block in blocks if len(block.nodes) > len(block.variables)]


def whole_block(part: Part) -> GaussianBlock | None:
    """Return all of a part as one block, if it is linear-Gaussian."""
    laws, unknown = part.network.laws, dict.fromkeys(part.unknown)
    if (
        part.weighted
        or part.partly_seen
        or part.has_hub
        or not all([laws[node].is_linear(unknown) for node in part.nodes])
    ):
        return None
    return GaussianBlock(part, unknown, part.nodes)


def _recording(part: Part, variable: Hashable) -> Recording:
    axis = part.network.axes[variable]
    assert not isinstance(axis, States)
    return axis.recording


def as_mixture(part: Part, variable: Hashable, weights: Any, mean: Any, variance: Any) -> NormalMixture:
    """Return a target's posterior from arrays with a first axis of rows, and then one for each other variable."""
    shaped = np.broadcast_arrays(weights, np.nan_to_num(mean), np.sqrt(np.nan_to_num(variance)))
    weights, means, sds = (array.reshape(len(array), -1) for array in shaped)
    return NormalMixture(weights, means, sds, _recording(part, variable))


def closed_form(block: GaussianBlock, joint: bool) -> Answer | None:
    """Answer a part that is one block; None if a joint table of its targets would be too large, or singular."""
    part = block.part
    targets = part.targets
    if joint and len(targets) > 1:
        log_total, lines = block.solve(part.points, targets)
        lines = {v: lines[v] for v in targets}
        means, spreads = drawn(lines, dict.fromkeys(targets, 0.0)), covariances(lines, targets)
        covariance = np.array([[spreads[a][b] for b in targets] for a in targets], dtype=float)
        recordings = [_recording(part, v) for v in targets]
        most = min(_MAX_JOINT, part.network.integrator.max_memory / 32)
        term = joint_normal_term(targets, np.array([means[v] for v in targets]), covariance, recordings, most)
        return Answer([term], float(log_total), Diagnostics("closed_form", JOINT_ERROR)) if term else None
    log_total, moments = block.moments(part.points, targets)
    if part.rows:
        posteriors: list = [as_mixture(part, v, np.ones(part.rows), *moments[v]) for v in targets]
    elif log_total > -np.inf:
        posteriors = [
            normal_term(v, float(m), float(s) ** 0.5, _recording(part, v)) for v, (m, s) in moments.items()
        ]
    else:
        posteriors = []
    return Answer(posteriors, log_total, Diagnostics("closed_form", NORMAL_ERROR * bool(targets)))
