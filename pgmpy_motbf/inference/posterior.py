"""Independent draws from a posterior.

From tables, states and quadrature nodes are drawn backward through the plan that integrates them. One Gibbs sweep
then redraws each continuous variable. Its rule integrates it exactly, so with that variable summed out the nodes
and the true posterior give the others the same distribution, and its exact conditional restores the rest.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from ..bases import States
from ..engine import Integrator, Points, Terms, condition
from ..engine.arithmetic import LOGARITHMIC
from ..engine.traceback import trace_back
from .ancestral import Draws, draw_forward
from .conditional import conditionals, sweep
from .elimination import drawn as solved
from .evidence import Evidence
from .network import Network
from .part import Diagnostics, Part, TooCostlyError
from .quadrature import Quadrature
from .question import Question, warn_if_poor
from .routes import budget, is_for_guides, or_sampling, sampler
from .sampling import NoDrawsError
from .tabulation import Tabulation, tabulation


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


def factors_of(part: Part) -> list[Terms]:
    """Return the terms of each CPD and likelihood of a part that has only tables, at the evidence."""
    points = Points(part.points)
    factors: list[Terms] = [condition(part.network.terms[node], points)[0] for node in part.nodes]
    return factors + [[term] for term in part.likelihoods]


def _from_tables(
    factors: Sequence[Terms], integrator: Integrator, count: int, rng: np.random.Generator
) -> Draws | None:
    """Draw the variables of a product of factors; None if it is zero."""
    terms = [term for own in factors for term in own]
    if not terms:
        return {}
    program, log_total = integrator.for_drawing(terms)
    if not log_total > -np.inf:
        return None
    with np.errstate(divide="ignore"):
        slots = program.load(terms, LOGARITHMIC)
        program.fill(slots, LOGARITHMIC)
    positions, rules = trace_back(program, slots, count, rng), program.rules
    drawn = {v: rules[v].nodes[own] if v in rules else own for v, own in positions.items()}
    sweep((step for step in conditionals(factors, integrator).values() if step.rule), drawn, count, rng)
    return drawn


def _completed(tables: Tabulation, drawn: Draws, count: int, rng: np.random.Generator) -> Draws:
    """Return `drawn` with the variables that had no axis: formulas, those of blocks, and those in intervals."""
    part, laws = tables.part, tables.part.network.laws
    values = {**part.points, **drawn}
    for node in tables.formulas:
        values[node] = laws[node].value(values)
    for block in tables.blocks:
        lines = block.solve(values).lines
        values.update(solved(lines, {v: rng.standard_normal(count) for v in lines}))
    for node in filter(part.is_tail, part.unknown):
        values[node] = laws[node].quantile_within(*part.ends(node), rng.standard_normal(count), values)
    return {node: np.broadcast_to(values[node], count) for node in part.unknown}


def _draw_part(question: Question, part: Part, count: int, rng: np.random.Generator) -> Draws:
    network, part = part.network, replace(part, targets=[])
    with or_sampling(part):
        if part.is_tabular:
            tables, factors = None, factors_of(part)
            question.require(
                sum(condition(network.terms[v], Points(part.points))[1] for v in part.nodes), part.nodes
            )
        elif not is_for_guides(part) and (tables := tabulation(part, ())):
            factors, log_total, _ = Quadrature(tables, budget(part)).factors()
            question.require(log_total, part.nodes)
        else:
            raise TooCostlyError
        drawn = _from_tables(factors, network.integrator, count, rng)
        question.require(-np.inf if drawn is None else 0.0, part.nodes)
        assert drawn is not None
        return _completed(tables, drawn, count, rng) if tables else drawn
    try:
        rows, diagnostics = sampler(replace(part, targets=part.unknown), rng).draws(count)
    except NoDrawsError:
        question.require(-np.inf, part.nodes, Diagnostics("sampling", np.inf))
    warn_if_poor(diagnostics, "Many of the rows repeat one another; ask for fewer.")
    return rows


def draw_posterior(network: Network, evidence: Evidence, count: int, rng: np.random.Generator) -> Draws:
    """Return `count` draws of every node, not yet rounded, given the evidence."""
    question = Question(network, informed(network, evidence), evidence)
    drawn = observed(network, evidence, count)
    question.check_evidence()
    whole = question.part(question.nodes)
    for part in [whole] if whole.is_tabular else map(question.part, question.bearing):
        if count and part.nodes:
            with np.errstate(all="ignore"):
                drawn.update(_draw_part(question, part, count, rng))
    return draw_forward(network, network.order, drawn, count, rng)
