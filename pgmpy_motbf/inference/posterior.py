"""Independent draws from a posterior.

From tables, states and quadrature nodes are drawn backward through the plan that integrates them. One Gibbs sweep
then redraws each continuous variable. Its rule integrates it exactly, so with that variable summed out the nodes
and the true posterior give the others the same distribution, and its exact conditional restores the rest.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from ..bases import States
from ..engine import Integrator, Terms
from ..engine.arithmetic import LOGARITHMIC
from ..engine.traceback import trace_back
from .conditional import conditionals, sweep
from .evidence import Evidence
from .forward import Draws, draw_forward
from .givens import drawn as solved
from .network import Network
from .part import Part
from .quadrature.tabulation import Tabulation
from .question import Question
from .routes import or_sampling, posterior_factors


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


def _from_tables(
    factors: Sequence[Terms], integrator: Integrator, count: int, rng: np.random.Generator
) -> Draws | None:
    """Draw the variables of a product of factors; None if it is zero."""
    terms = [term for factor in factors for term in factor]
    if not terms:
        return {}
    program, log_total = integrator.for_drawing(terms)
    if not log_total > -np.inf:
        return None
    with np.errstate(divide="ignore"):
        slots = program.load(terms, LOGARITHMIC)
        program.fill(slots, LOGARITHMIC)
    positions, rules = trace_back(program, slots, count, rng), program.rules
    drawn = {v: rules[v].nodes[at] if v in rules else at for v, at in positions.items()}
    sweep((step for step in conditionals(factors, integrator).values() if step.rule), drawn, count, rng)
    return drawn


def _completed(tables: Tabulation, drawn: Draws, count: int, rng: np.random.Generator) -> Draws:
    """Return `drawn` with the variables that had no axis: formulas, Gaussian blocks and censored leaves."""
    part, laws = tables.part, tables.part.network.laws
    values = {**part.points, **drawn}
    for node in tables.formulas:
        values[node] = laws[node].value(values)
    for block in tables.blocks:
        lines = block.solve(values).lines
        values.update(solved(lines, {v: rng.standard_normal(count) for v in lines}))
    for node in filter(part.is_censored_leaf, part.unknown):
        values[node] = laws[node].quantile_within(*part.ends(node), rng.standard_normal(count), values)
    return {node: np.broadcast_to(values[node], count) for node in part.unknown}


def _draw_part(question: Question, part: Part, count: int, rng: np.random.Generator) -> Draws:
    with or_sampling(part):
        factors, log_total, _, tables = posterior_factors(replace(part, targets=[]))
        question.require(log_total, part.nodes)
        if (drawn := _from_tables(factors, part.network.integrator, count, rng)) is None:
            raise question.impossible(part.nodes)
        return _completed(tables, drawn, count, rng) if tables else drawn
    return question.draws(part, count, rng, "Many of the rows repeat one another; ask for fewer.")


def draw_posterior(network: Network, evidence: Evidence, count: int, rng: np.random.Generator) -> Draws:
    """Return `count` draws of every node, not yet rounded, given the evidence."""
    question = Question(network, informed(network, evidence), evidence)
    drawn = observed(network, evidence, count)
    question.check_evidence()
    for part in question.parts():
        if count and part.nodes:
            with np.errstate(all="ignore"):
                drawn.update(_draw_part(question, part, count, rng))
    return draw_forward(network, network.order, drawn, count, rng)
