"""Converting all the hand-written CPDs of a network together, so that each variable has one partition."""

from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import networkx as nx
import numpy as np
from pgmpy.factors.continuous import LinearGaussianCPD

from ..bases import Axis, Splines, States
from ..engine import Hidden, Term, Total
from ..factors import MoTBFCPD
from ..factors.algebra import from_discrete, with_states
from ..factors.cpd import Shadow
from .cpds import DeterministicCPD, DistributionCPD, as_function
from .distributions import Distribution
from .formulas import Formula
from .priors import Accuracy, Family, Prior, table_prior
from .spacing import Spacing, finest

KNOWN_TYPES = (LinearGaussianCPD, DistributionCPD, DeterministicCPD)

# The errors of a parent's children add up in its posterior, so past this many they share the tolerance.
_MANY_CHILDREN = 16


def convert(cpds: Mapping[Hashable, Any], tolerance: float) -> dict[Hashable, MoTBFCPD]:
    """Return the polynomials for each CPD of `KNOWN_TYPES`, among valid `cpds` that come parents first."""
    with np.errstate(all="ignore"):
        families, workers, priors = _explore(cpds, Accuracy(tolerance, 2 if _is_tangled(cpds) else 4))
        demands = _demands(families, workers, priors, tolerance)
        wanted: dict[Hashable, dict[Axis, None]] = {}
        for node, family in families.items():
            for variable, axis in zip([node, *family.continuous], demands[workers[node]]):
                wanted.setdefault(variable, {})[axis] = None
        agreed = {variable: _finest_axis(list(axes)) for variable, axes in wanted.items()}
        made, converted = {}, {}
        for node, family in families.items():
            worker = workers[node]
            axes = tuple(agreed[variable] for variable in [node, *family.continuous][: len(demands[worker])])
            if (worker, axes) not in made:
                made[worker, axes] = worker.tables(axes)
            terms, shadow, smooth = made[worker, axes]
            renamed = {term: _renamed(term, worker.family, family) for term in (*terms, *shadow)}
            cpd = converted[node] = MoTBFCPD(node, [renamed[term] for term in terms], family.cpd.parents)
            ordinary = _ordinary(priors[node]) if smooth else (np.inf, -np.inf)
            cpd.shadow = Shadow(tuple(renamed[term] for term in shadow), *ordinary)
    return converted


def _is_tangled(cpds: Mapping[Hashable, Any]) -> bool:
    """Whether queries will hold four or more variables at once, so that each must have few cells."""
    known = {node: cpd for node, cpd in cpds.items() if isinstance(cpd, LinearGaussianCPD | DistributionCPD)}
    graph = nx.Graph(
        (parent, node) for node, cpd in known.items() for parent in cpd.variables[1:] if parent in known
    )
    return bool(nx.k_core(graph, 3))


def _explore(
    cpds: Mapping[Hashable, Any], accuracy: Accuracy
) -> tuple[dict[Hashable, Family], dict[Hashable, Any], dict[Hashable, Prior]]:
    """Draw the network, parents first. Nodes whose functions agree at every draw share one worker."""
    needed: set[Hashable] = set()
    for node, cpd in reversed(list(cpds.items())):
        if isinstance(cpd, KNOWN_TYPES) or node in needed:
            needed.update(cpd.variables)
    rng = np.random.default_rng(0)
    families, workers, alike = {}, {}, dict[Hashable, Any]()
    priors: dict[Hashable, Prior] = {}
    for node in (node for node in cpds if node in needed):
        cpd = cpds[node]
        if not isinstance(cpd, KNOWN_TYPES):
            parents = {parent: priors[parent] for parent in cpd.variables[1:]}
            terms = [
                _in_order(term, parents)
                for term in (cpd.terms if isinstance(cpd, MoTBFCPD) else [from_discrete(cpd)])
            ]
            priors[node] = table_prior(terms, parents, accuracy, rng)
            continue
        family = families[node] = Family(as_function(cpd), priors, accuracy)
        worker = Formula(family) if isinstance(cpd, DeterministicCPD) else Distribution(family)
        worker = workers[node] = alike.setdefault(worker.signature(), worker)
        draws = worker.draw(accuracy.scores(rng), family.drawn_settings, rng)
        if not isinstance(worker.axis, States):
            draws = np.clip(draws, *worker.axis.domain)
        priors[node] = Prior(worker.axis, draws, accuracy, worker.smooth)
    return families, workers, priors


def _in_order(term: Term | Total, parents: Mapping[Hashable, Prior]) -> Term | Total:
    for parent in term.variables[1:]:
        if isinstance(term, Term) and parent in parents:
            axis = parents[parent].axis
            if isinstance(axis, States) or isinstance(term.axis(parent), States):
                term = with_states(term, parent, axis)
    return term


def _demands(
    families: Mapping[Hashable, Family],
    workers: Mapping[Hashable, Any],
    priors: Mapping[Hashable, Prior],
    tolerance: float,
) -> dict[Any, list[Axis]]:
    """Return the axes that each worker needs."""
    members = {
        node: [v for v in (node, *family.continuous) if not isinstance(priors[v].axis, States)]
        for node, family in families.items()
    }
    widths: dict[Hashable, int] = {}
    for node, variables in members.items():
        for variable in variables if isinstance(workers[node], Distribution) else ():
            widths[variable] = max(widths.get(variable, 0), len(variables))
    chains = _chains(
        {node: family for node, family in families.items() if isinstance(workers[node], Formula)}
    )
    demands, children = {}, Counter(parent for family in families.values() for parent in family.continuous)
    for node, family in families.items():
        if workers[node] not in demands:
            siblings = max([_MANY_CHILDREN, *(children[parent] for parent in family.continuous)])
            width = max((widths.get(variable, 0) for variable in members[node]), default=0)
            share = (
                1 / min(1 + (chains[node] - 1) / 5, 4)
                if node in chains
                else (_MANY_CHILDREN / siblings) ** 0.5
            )
            demands[workers[node]] = workers[node].demands(tolerance * share, width)
    return demands


def _chains(formulas: Mapping[Hashable, Family]) -> dict[Hashable, int]:
    """Return the longest chain of formulas that each one is in: their blurs add up along it."""
    lengths: dict[Hashable, int] = {}
    for node, family in formulas.items():
        lengths[node] = 1 + max((lengths.get(parent, 0) for parent in family.continuous), default=0)
    for node, family in reversed(list(formulas.items())):
        lengths.update({v: max(lengths[v], lengths[node]) for v in family.continuous if v in lengths})
    return lengths


def _finest_axis(axes: list[Any]) -> Axis:
    first = axes[0]
    if len(axes) == 1:
        return first
    knots = finest(Spacing.of(axis.edges) for axis in axes).knots(first.breaks[1:-1])
    return Splines(knots, recording=first.recording)


def _renamed(term: Term | Total, old: Family, new: Family) -> Term | Total:
    """Return one of a worker's terms for another node that shares the worker."""
    if old is new:
        return term
    names = dict(zip([old.variable, *old.states], [new.variable, *new.states]))
    variables = tuple(
        replace(v, owner=new.variable) if isinstance(v, Hidden) else names.get(v, v) for v in term.variables
    )
    return replace(
        term,
        variables=variables,
        axes=tuple(new.states.get(v, axis) for v, axis in zip(variables, term.axes)),
    )


def _ordinary(prior: Prior) -> tuple[float, float]:
    """Return the range of all but a thousandth of the prior."""
    low, high = np.partition(prior.draws[0], [1, -2])[[1, -2]]
    return float(low), float(high)
