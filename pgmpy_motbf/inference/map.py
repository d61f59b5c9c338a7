"""The most probable values of some variables, with all others integrated out."""

from collections.abc import Hashable
from math import prod
from typing import Any

import networkx as nx
import numpy as np

from ..bases import Curves, States
from ..engine import Hidden, Job, Order, Term, Terms, Total, axes_by_variable
from ..engine.arithmetic import MAXIMAL
from ..factors.modes import Point, highest_point, joint_mode
from .elimination import drawn
from .gaussians import whole_block
from .part import Answer, Diagnostics, TooCostlyError
from .peak import climbed
from .quadrature import Quadrature
from .question import Question
from .routes import budget, is_for_guides, or_sampling, sampler, table_terms
from .sampling import NoDrawsError
from .tabulation import tabulation

# A CPD of many parents that would pass this size as one table stays a chain of terms.
_DENSE_ENTRIES = 2_000_000
# Posterior draws from which the best are climbed, where there are no tables.
_CANDIDATES = 4000


def _tables(question: Question) -> list[Term | Total]:
    """Return terms whose product is proportional to the posterior, in which every target has an axis."""
    question.check_evidence()
    part = question.part(question.nodes)
    if part.is_tabular:
        terms, log_total = table_terms(part)
        question.reports.append(Diagnostics("contraction", 0.0))
    elif not is_for_guides(part) and (tables := tabulation(part, set(part.targets))):
        factors, log_total, diagnostics = Quadrature(tables, budget(part)).factors()
        terms = [term for own in factors for term in own]
        question.reports.append(diagnostics)
    else:
        raise TooCostlyError
    question.require(log_total, part.nodes)
    return terms


def _over_targets(question: Question, order: Order) -> list[Terms]:
    """Return factors over the targets alone whose product is proportional to their posterior."""
    targets, joined, axes = set(question.targets), nx.utils.UnionFind(), question.network.axes
    terms = _tables(question)
    others = [[variable for variable in term.variables if variable not in targets] for term in terms]
    for own in others:
        joined.union(*own)
    groups: dict[Hashable, list[Term | Total]] = {}
    for term, own in zip(terms, others):
        groups.setdefault(joined[own[0]] if own else term, []).append(term)
    factors: list[Terms] = []
    for group in groups.values():
        scope = axes_by_variable(group)
        near = [variable for variable in scope if variable in targets]
        wide = (
            all(isinstance(v, Hidden) or v in targets for v in scope)
            and not all(isinstance(axes[v], States) for v in near)
            and prod(scope[v][0].size for v in near) > _DENSE_ENTRIES
        )
        if wide or len(near) == len(scope):
            factors.append(group)
            continue
        integral, log_total = question.network.integrator.integrate(group, near, order)
        question.require(log_total, question.nodes)
        factors += [[integral]] if near else []
    return factors


def _peak(question: Question, order: Order) -> Point:
    part = question.part(question.nodes)
    if len(question.targets) == 1 and not whole_block(part):
        term = question.joint(order)
        (axis,) = term.axes
        at = term.coefs.argmax() if isinstance(axis, States) else Curves.of(axis, term.coefs).mode()
        return {term.variables[0]: float(at)}
    with np.errstate(all="ignore"), or_sampling(part):
        if block := whole_block(part):
            question.check_evidence()
            log_total, lines = block.solve(part.points)
            question.accept(Answer([], log_total, Diagnostics("closed_form", 0.0)), part.nodes)
            return drawn(lines, dict.fromkeys(lines, 0.0))
        point = highest_point(_over_targets(question, order), part.network.integrator, part.network.lasting)
        question.require(0.0 if point else -np.inf, question.nodes)
        return point
    if len(part.targets) < len(part.unknown):
        return joint_mode(question.joint(order))
    try:
        with np.errstate(all="ignore"):
            draws, diagnostics = sampler(part).draws(_CANDIDATES)
            question.accept(Answer([], 0.0, diagnostics), part.nodes)
            return climbed(part, draws)
    except NoDrawsError:
        question.require(-np.inf, part.nodes, Diagnostics("sampling", np.inf))
        raise


def most_probable(question: Question, order: Order = "greedy") -> dict[Hashable, Any]:
    """Return the state or number of each target at the mode of their joint posterior."""
    point, axes = _peak(question, order), question.network.axes
    return {
        v: axis.names[int(point[v])] if isinstance(axis := axes[v], States) else float(point[v])
        for v in question.targets
    }


def max_marginal(question: Question, order: Order = "greedy") -> float:
    """Return the posterior probability, or density, of the targets at their mode.

    Where every unknown is discrete, the others are maximised out and the result normalised, as pgmpy does.
    """
    network, evidence = question.network, question.evidence
    unknown = [node for node in question.nodes if node not in evidence.points]
    if len(unknown) > len(question.targets) and all(isinstance(network.axes[v], States) for v in unknown):
        whole = Question(network, unknown, evidence)
        with np.errstate(all="ignore"):
            factors, question.reports = _over_targets(whole, "greedy"), whole.reports
        terms = [term for own in factors for term in own]
        job = Job(keep=tuple(question.targets), order=order)
        program = network.integrator.compiler.affordable(network.integrator.compiler.program(terms, job))
        with np.errstate(divide="ignore"):
            logs = program.value(terms, MAXIMAL)
        question.require(logs.max(), question.nodes)
        return float(1 / np.exp(logs - logs.max()).sum())
    at_peak = evidence._replace(points={**evidence.points, **_peak(question, order)})
    return float(np.exp(Question(network, [], at_peak).log_evidence() - question.log_evidence()))
