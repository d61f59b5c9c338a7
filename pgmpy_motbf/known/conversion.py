"""Converting all the hand-written CPDs of a network together, so that each variable has one partition."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import networkx as nx
import numpy as np
from pgmpy.factors.continuous import LinearGaussianCPD
from pgmpy.factors.discrete import TabularCPD

from ..bases import Axis, States
from ..engine import Hidden, Term, Total
from ..factors import MoTBFCPD
from ..factors.algebra import from_discrete, with_states
from ..factors.cpd import Shadow
from .cpds import DeterministicCPD, DistributionCPD, as_function
from .distributions import Distribution
from .family import Family
from .formulas import Formula
from .priors import NO_DRAWS, Accuracy, Prior, table_prior
from .spacing import Spacing, finest

KNOWN_TYPES = (LinearGaussianCPD, DistributionCPD, DeterministicCPD)

Worker = Distribution | Formula

# The errors of a parent's children add up in its posterior, so past this many they share the tolerance.
_MANY_CHILDREN = 16


def convert(cpds: Mapping[Hashable, Any], tolerance: float) -> dict[Hashable, MoTBFCPD]:
    """Return the polynomials for each CPD of `KNOWN_TYPES`, among valid `cpds` that come parents first."""
    with np.errstate(all="ignore"):
        families, workers, priors = _explore(cpds, Accuracy(tolerance, 2 if _is_tangled(cpds) else 4))
        _introduce_formulas(workers)
        agreed = _agreed_axes(workers)
        made, converted = {}, {}
        for node, family in families.items():
            worker, axes = workers[node], agreed.get(node, ())
            if (worker, axes) not in made:
                made[worker, axes] = worker.tables(axes)
            links, last, shadow, smooth = made[worker, axes]
            *links, last, shadow = (_renamed(term, worker.family, family) for term in (*links, last, shadow))
            cpd = converted[node] = MoTBFCPD(node, [*links, last], family.cpd.parents)
            cpd.shadow = Shadow((*links, shadow), *(_ordinary(priors[node]) if smooth else (np.inf, -np.inf)))
    return converted


def _is_tangled(cpds: Mapping[Hashable, Any]) -> bool:
    """Whether queries will hold four or more variables at once, so that each must have few cells."""
    known = {node: cpd for node, cpd in cpds.items() if isinstance(cpd, LinearGaussianCPD | DistributionCPD)}
    edges = [(parent, node) for node, cpd in known.items() for parent in cpd.variables[1:] if parent in known]
    return bool(nx.k_core(nx.Graph(edges), 3))


def _explore(
    cpds: Mapping[Hashable, Any], accuracy: Accuracy
) -> tuple[dict[Hashable, Family], dict[Hashable, Worker], dict[Hashable, Prior]]:
    """Draw the network, parents first. Nodes whose functions agree at every draw share one worker."""
    # Only continuous parents are read from draws, and those take the draws of all their ancestors.
    drawn: set[Hashable] = set()
    for node, cpd in reversed(list(cpds.items())):
        if node in drawn:
            drawn.update(cpd.variables[1:])
        elif isinstance(cpd, KNOWN_TYPES):
            drawn.update(parent for parent in cpd.variables[1:] if not isinstance(cpds[parent], TabularCPD))
    rng = np.random.default_rng(0)
    families, workers, alike = {}, {}, dict[Hashable, Worker]()
    priors: dict[Hashable, Prior] = {}
    for node, cpd in cpds.items():
        if isinstance(cpd, KNOWN_TYPES):
            family = families[node] = Family(as_function(cpd), priors, accuracy)
            worker = Formula(family) if isinstance(cpd, DeterministicCPD) else Distribution(family)
            worker = workers[node] = alike.setdefault(worker.signature(), worker)
            draws = worker.draw(family.drawn_settings(priors), rng) if node in drawn else NO_DRAWS
            if not isinstance(worker.axis, States):
                draws = np.clip(draws, *worker.axis.domain)
            priors[node] = Prior(worker.axis, draws, accuracy, worker.smooth)
        elif node in drawn:
            given = {parent: priors[parent] for parent in cpd.variables[1:]}
            terms = cpd.terms if isinstance(cpd, MoTBFCPD) else [from_discrete(cpd)]
            priors[node] = table_prior([_in_order(term, given) for term in terms], given, accuracy, rng)
        elif isinstance(cpd, TabularCPD):
            names = cpd.state_names.get(node, list(range(cpd.variable_card)))
            priors[node] = Prior(States(names), NO_DRAWS, accuracy)
    return families, workers, priors


def _in_order(term: Term | Total, parents: Mapping[Hashable, Prior]) -> Term | Total:
    for parent in term.variables[1:]:
        if isinstance(term, Term) and parent in parents:
            axis = parents[parent].axis
            if isinstance(axis, States) or isinstance(term.axis(parent), States):
                term = with_states(term, parent, axis)
    return term


def _agreed_axes(workers: Mapping[Hashable, Worker]) -> dict[Hashable, tuple[Axis, ...]]:
    """Return the axes of each distribution's node and continuous parents: as fine as any of them needs."""
    distributions = {node: worker for node, worker in workers.items() if isinstance(worker, Distribution)}
    members = {node: [node, *worker.family.continuous] for node, worker in distributions.items()}
    children = Counter(parent for worker in workers.values() for parent in worker.family.continuous)
    widths: Counter[Hashable] = Counter()
    for node, worker in distributions.items():
        numbers = members[node][isinstance(worker.axis, States) :]
        for variable in numbers:
            widths[variable] = max(widths[variable], len(numbers))
    demands: dict[Worker, list[Axis]] = {}
    wanted: dict[Hashable, dict[Any, None]] = defaultdict(dict)
    for node, worker in distributions.items():
        if worker not in demands:
            siblings = max([_MANY_CHILDREN, *(children[parent] for parent in worker.family.continuous)])
            tolerance = worker.accuracy.tolerance * (_MANY_CHILDREN / siblings) ** 0.5
            demands[worker] = worker.demands(tolerance, max(widths[v] for v in members[node]))
        for variable, axis in zip(members[node], demands[worker]):
            wanted[variable][axis] = None
    agreed = {variable: _finest_axis(*axes) for variable, axes in wanted.items()}
    return {node: tuple(agreed[variable] for variable in own) for node, own in members.items()}


def _finest_axis(first: Any, *others: Any) -> Axis:
    return finest(Spacing.of(axis.edges) for axis in (first, *others)).like(first) if others else first


def _introduce_formulas(workers: Mapping[Hashable, Worker]) -> None:
    """Tell each formula how many there are, and the length of the longest chain that it is in."""
    formulas = {node: worker for node, worker in workers.items() if isinstance(worker, Formula)}
    links = [(formulas[v], own) for own in formulas.values() for v in own.family.continuous if v in formulas]
    for parent, child in links:
        child.chain = max(child.chain, parent.chain + 1)
    for parent, child in reversed(links):
        parent.chain = max(parent.chain, child.chain)
    for formula in formulas.values():
        formula.peers = len(formulas)


def _renamed(term: Any, old: Family, new: Family) -> Any:
    """Return one of a worker's terms for another node that shares the worker."""
    if old is new:
        return term
    names = dict(zip([old.variable, *old.states], [new.variable, *new.states]))
    names.update({v: replace(v, owner=new.variable) for v in term.variables if isinstance(v, Hidden)})
    variables = tuple(names.get(v, v) for v in term.variables)
    axes = tuple(new.states.get(v, axis) for v, axis in zip(variables, term.axes))
    return replace(term, variables=variables, axes=axes)


def _ordinary(prior: Prior) -> tuple[float, float]:
    """Return the range of all but a thousandth of the prior. It matters only for a continuous parent."""
    if not prior.draws.size:
        return np.inf, np.inf
    low, high = np.partition(prior.draws[0], [1, -2])[[1, -2]]
    return float(low), float(high)
