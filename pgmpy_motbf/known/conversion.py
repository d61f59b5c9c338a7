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
        agreed = _agreed_axes(families, workers)
        made, converted = {}, {}
        for node, family in families.items():
            worker = workers[node]
            axes = tuple(agreed[v] for v in (node, *family.continuous) if isinstance(worker, Distribution))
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
    graph = nx.Graph(
        (parent, node) for node, cpd in known.items() for parent in cpd.variables[1:] if parent in known
    )
    return bool(nx.k_core(graph, 3))


def _explore(
    cpds: Mapping[Hashable, Any], accuracy: Accuracy
) -> tuple[dict[Hashable, Family], dict[Hashable, Worker], dict[Hashable, Prior]]:
    """Draw the network, parents first. Nodes whose functions agree at every draw share one worker."""
    # Only continuous parents are read from draws, and those take the draws of all their ancestors.
    needed: set[Hashable] = set()
    drawn: set[Hashable] = set()
    for node, cpd in reversed(list(cpds.items())):
        parents = cpd.variables[1:]
        if isinstance(cpd, KNOWN_TYPES):
            needed.update(cpd.variables)
            drawn.update(parent for parent in parents if not isinstance(cpds[parent], TabularCPD))
        if node in drawn:
            drawn.update(parents)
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
        elif node in needed:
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


def _agreed_axes(
    families: Mapping[Hashable, Family], workers: Mapping[Hashable, Worker]
) -> dict[Hashable, Axis]:
    """Return for each variable an axis that is as fine as any distribution needs."""
    members: dict[Hashable, list[Hashable]] = {}
    widths: Counter[Hashable] = Counter()
    for node, family in families.items():
        if isinstance(workers[node], Distribution):
            own = [] if isinstance(workers[node].axis, States) else [node]
            members[node] = [*own, *family.continuous]
            for variable in members[node]:
                widths[variable] = max(widths[variable], len(members[node]))
    children = Counter(parent for family in families.values() for parent in family.continuous)
    demands: dict[Worker, list[Axis]] = {}
    wanted: dict[Hashable, dict[Axis, None]] = defaultdict(dict)
    for node, family in families.items():
        if not isinstance(worker := workers[node], Distribution):
            continue
        if worker not in demands:
            siblings = max([_MANY_CHILDREN, *(children[parent] for parent in family.continuous)])
            tolerance = family.accuracy.tolerance * (_MANY_CHILDREN / siblings) ** 0.5
            demands[worker] = worker.demands(tolerance, max((widths[v] for v in members[node]), default=0))
        for variable, axis in zip([node, *family.continuous], demands[worker]):
            wanted[variable][axis] = None
    return {variable: _finest_axis(list(axes)) for variable, axes in wanted.items()}


def _introduce_formulas(workers: Mapping[Hashable, Worker]) -> None:
    """Tell each formula how many there are, and the length of the longest chain that it is in."""
    formulas = {node: worker for node, worker in workers.items() if isinstance(worker, Formula)}
    earlier = {
        own: [formulas[v] for v in own.family.continuous if v in formulas] for own in formulas.values()
    }
    for formula, parents in earlier.items():
        formula.peers, formula.chain = len(formulas), 1 + max((parent.chain for parent in parents), default=0)
    for formula, parents in reversed(earlier.items()):
        for parent in parents:
            parent.chain = max(parent.chain, formula.chain)


def _finest_axis(axes: list[Any]) -> Axis:
    return axes[0] if len(axes) == 1 else finest(Spacing.of(axis.edges) for axis in axes).like(axes[0])


def _renamed(term: Any, old: Family, new: Family) -> Any:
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
    """Return the range of all but a thousandth of the prior. It matters only for a continuous parent."""
    if not prior.draws.size:
        return 0.0, 0.0
    low, high = np.partition(prior.draws[0], [1, -2])[[1, -2]]
    return float(low), float(high)
