"""The most probable values of some variables, with all others integrated out."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from math import prod
from typing import Any

import networkx as nx
import numpy as np
from scipy.optimize import minimize

from ..bases import Curves, States
from ..cpds import Kind
from ..engine import Hidden, Job, Order, Term, Terms, Total, axes_by_variable
from ..engine.arithmetic import MAXIMAL
from ..factors.modes import Point, highest_point, joint_mode
from .gaussian import whole_block
from .givens import drawn
from .part import Answer, Diagnostics, Part
from .question import Question
from .routes import or_sampling, posterior_factors

# A CPD of many parents that would pass this size as one table stays a chain of terms.
_DENSE_ENTRIES = 2_000_000
# Posterior draws from which the best are improved where there are no tables, and how many are.
_CANDIDATES, _STARTS = 4000, 4
# The step of a finite difference, in standard deviations; and the nats that an impossible point loses.
_STEP, _WALL = 1e-5, 1e3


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


def _log_joint(part: Part, values: dict[Hashable, Any]) -> np.ndarray:
    """Return the log density of the nodes that are drawn, and give `values` the formulas."""
    logs = 0.0
    for node in part.nodes:
        law = part.network.laws[node]
        if law.kind is Kind.FORMULA and node not in part.points:
            values[node] = law.value(values)
        else:
            logs = logs + law.log_density(values[node], values)
        if node in part.weighted:
            logs = logs + part.log_likelihood(node, values[node])
    return np.where(logs < np.inf, logs, -np.inf)


def _ascended(part: Part, draws: Mapping[Hashable, np.ndarray]) -> dict[Hashable, float]:
    """Return the highest peak above the likeliest of some posterior draws. States and counts stay as drawn."""
    count = len(next(iter(draws.values())))
    heights = np.broadcast_to(_log_joint(part, {**part.points, **draws}), count)
    free = [v for v in part.unknown if part.network.laws[v].kind is Kind.DENSITY]
    scales = np.array([draws[v].std() for v in free])
    moves = np.hstack([np.zeros((len(free), 1)), np.eye(len(free)), -np.eye(len(free))])

    def moved(row: int, steps: np.ndarray) -> tuple[np.ndarray, dict]:
        values = {**part.points, **{v: drawn[row] for v, drawn in draws.items()}}
        values.update({v: draws[v][row] + scale * step for v, scale, step in zip(free, scales, steps)})
        return _log_joint(part, values), values

    def descent(steps: np.ndarray, row: int) -> tuple[float, np.ndarray]:
        logs = moved(row, steps[:, None] + _STEP * moves)[0]
        if not np.isfinite(logs[0]):
            return _WALL - heights[row] + np.abs(steps).sum(), np.sign(steps)
        # Against a bound the slope is taken from the side that is possible.
        up, down = np.split(np.where(np.isfinite(logs[1:]), logs[1:], logs[0]), 2)
        return -logs[0], (down - up) / (2 * _STEP)

    peaks = []
    for row in np.argsort(-heights)[:_STARTS]:
        steps = (
            minimize(descent, np.zeros(len(free)), (row,), "L-BFGS-B", jac=True).x if free else np.empty(0)
        )
        peaks.append(moved(row, steps))
    best = max(peaks, key=lambda peak: float(peak[0]))[1]
    return {node: float(best[node]) for node in part.unknown}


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
    if len(part.targets) < len(part.unknown):
        return joint_mode(question.joint(order))
    with np.errstate(all="ignore"):
        return _ascended(part, question.draws(part, _CANDIDATES, seed=0))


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
    at_peak = evidence._replace(points={**evidence.points, **_mode(question, order)})
    return float(np.exp(Question(network, [], at_peak).log_evidence() - question.log_evidence()))
