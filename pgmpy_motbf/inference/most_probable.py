"""The most probable values of some variables, with all others integrated out."""

from collections.abc import Hashable
from dataclasses import replace
from math import prod
from typing import Any

import networkx as nx
import numpy as np

from ..bases import Curves, States
from ..engine import Hidden, Job, Order, Term, Terms, Total, axes_by_variable
from ..engine.arithmetic import MAXIMAL
from ..factors.modes import Point, highest_point, joint_mode
from .ascent import highest_peak
from .gaussian import whole_block
from .givens import drawn
from .marginal_mode import can_search, marginal_mode
from .part import Answer, Diagnostics, Part
from .question import Question, warn_if_poor
from .routes import or_sampling, posterior_factors

# A CPD of many parents that would pass this size as one table stays a chain of terms.
_DENSE_ENTRIES = 2_000_000
# Posterior draws among which the search starts where there are no tables.
_DRAWS = 4000
# The numbers whose mode a histogram of draws shows to within about 0.1 nats. With one more it can miss by 2.
_HISTOGRAM_NUMBERS = 2


def _over_targets(question: Question, order: Order) -> list[Terms]:
    """Return factors over the targets alone whose product is proportional to their posterior."""
    targets, joined, axes = set(question.targets), nx.utils.UnionFind(), question.network.axes
    question.check_evidence()
    tables, log_total, diagnostics, _ = posterior_factors(question.part(question.nodes))
    question.require(log_total, question.nodes)
    question.reports.append(diagnostics)
    terms = [term for factor in tables for term in factor]
    others = [[variable for variable in term.variables if variable not in targets] for term in terms]
    for summed in others:
        joined.union(*summed)
    groups: dict[Hashable, list[Term | Total]] = {}
    for term, summed in zip(terms, others):
        groups.setdefault(joined[summed[0]] if summed else term, []).append(term)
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


def _mode(question: Question, order: Order) -> Point:
    """Return the mode: of one density, of a Gaussian, of a product of polynomials, or else of the laws themselves."""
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
        if point := highest_point(
            _over_targets(question, order), part.network.integrator, part.network.lasting
        ):
            return point
        raise question.impossible(part.nodes)
    return _sampled_mode(question, part, order)


def _sampled_mode(question: Question, part: Part, order: Order) -> Point:
    """Return the mode where there are no tables to search."""
    is_whole = len(part.targets) == len(part.unknown)
    many = sum(not isinstance(part.network.axes[v], States) for v in part.targets) > _HISTOGRAM_NUMBERS
    if is_whole or (many and can_search(part)):
        with np.errstate(all="ignore"):
            return (highest_peak if is_whole else marginal_mode)(part, question.draws(part, _DRAWS, seed=0))
    point = joint_mode(question.joint(order))
    if many and question.diagnostics.method == "sampling":
        question.reports.append(rough := question.diagnostics._replace(error=None, converged=False))
        warn_if_poor(
            rough,
            "It is the mode of a histogram. Ask for two numbers at most, or for every unknown.",
        )
    return point


def most_probable(question: Question, order: Order = "greedy") -> dict[Hashable, Any]:
    """Return the state or number of each target at the mode of their joint posterior."""
    point, axes = _mode(question, order), question.network.axes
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
        with np.errstate(all="ignore"):
            factors = _over_targets(replace(question, targets=unknown), "greedy")
        terms = [term for factor in factors for term in factor]
        job = Job(keep=tuple(question.targets), order=order)
        program = network.integrator.compiler.affordable(network.integrator.compiler.program(terms, job))
        with np.errstate(divide="ignore"):
            logs = program.value(terms, MAXIMAL)
        question.require(logs.max(), question.nodes)
        return float(1 / np.exp(logs - logs.max()).sum())
    mode = _mode(question, order)
    peak = {target: mode[target] for target in question.targets}
    # A target's interval says nothing more once its value is known.
    at_peak = evidence._replace(
        points={**evidence.points, **peak},
        likelihoods=[term for term in evidence.likelihoods if term.variables[0] not in peak],
        intervals={v: interval for v, interval in evidence.intervals.items() if v not in peak},
    )
    return float(np.exp(Question(network, [], at_peak).log_evidence() - question.log_evidence()))
