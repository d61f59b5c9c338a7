"""Independent draws from the exact posterior.

States and quadrature nodes are drawn backward through the plan that integrates them. One Gibbs sweep then
redraws each continuous variable. Its rule integrates it exactly, so with that variable summed out the nodes
and the true posterior give the others the same distribution, and its exact conditional restores the rest.
"""

from collections.abc import Hashable

import numpy as np

from ..bases import States
from ..engine import Points, Terms, condition
from ..engine.arithmetic import LOGARITHMIC
from ..engine.traceback import trace_back
from .ancestral import Draws, draw_forward
from .conditional import conditionals, sweep
from .evidence import Evidence
from .network import Network
from .question import Question


def observed(network: Network, evidence: Evidence, count: int) -> Draws:
    """Return `count` copies of each value that is known."""
    return {
        variable: np.full(
            count, value, dtype=np.intp if isinstance(network.axes[variable], States) else float
        )
        for variable, value in evidence.points.items()
    }


def informed(network: Network, evidence: Evidence) -> list[Hashable]:
    """Return the unobserved nodes that the evidence can bear on directly; the rest follow their CPDs."""
    nodes = network.ancestral(evidence.variables).difference(evidence.points)
    return sorted(nodes, key=network.rank.__getitem__)


def factors_of(question: Question) -> list[Terms]:
    """Return the terms of each CPD and likelihood that bears on a question, at the evidence."""
    points, among = Points(question.evidence.points), set(question.nodes)
    factors: list[Terms] = [condition(question.network.terms[node], points)[0] for node in question.nodes]
    return factors + [[term] for term in question.evidence.likelihoods if term.variables[0] in among]


def draw_posterior(network: Network, evidence: Evidence, count: int, rng: np.random.Generator) -> Draws:
    """Return `count` draws of every node, not yet rounded, given the evidence."""
    question = Question(network, informed(network, evidence), evidence)
    terms, drawn = question.possible_terms(), observed(network, evidence, count)
    if terms and count:
        program, log_total = network.integrator.settled(terms)
        question.require(log_total, question.nodes)
        with np.errstate(divide="ignore"):
            slots = program.load(terms, LOGARITHMIC)
            program.fill(slots, LOGARITHMIC)
        positions = trace_back(program, slots, count, rng)
        for variable in question.targets:
            rule = program.rules.get(variable)
            drawn[variable] = rule.nodes[positions[variable]] if rule else positions[variable]
        steps = conditionals(factors_of(question), network.integrator).values()
        sweep((step for step in steps if step.rule), drawn, count, rng)
    return draw_forward(network, network.order, drawn, count, rng)
