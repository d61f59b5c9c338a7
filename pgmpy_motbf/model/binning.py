"""Turning a hybrid network into a discrete one: bins for each number, then a table for each node."""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from math import prod
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from pgmpy.base import DAG
from pgmpy.factors.discrete import TabularCPD
from pgmpy.models import DiscreteBayesianNetwork
from scipy.special import ndtr

from ..bases import Curves, States
from ..cpds import FunctionLaw
from ..engine import Integrator, Term
from ..inference.evidence import indicators, read_evidence
from ..inference.forward import draw_forward
from ..inference.network import Network
from ..inference.question import Question
from ..limits import MAX_STATES, TooLargeError, check_coefficients
from ..projection.tables import tabulate
from .graph import copied_nodes

DEFAULT_BINS = 10
# Bytes past which parents are weighted by their marginal priors, and not by their joint one.
_JOINT_MEMORY = 2e8
# A column with less prior mass than this is near underflow, and could not be normalised.
_RULED_OUT = 1e-200
# A regression's table: the prior's draws, the points at which it is evaluated, and the most for one column.
_PRIOR_DRAWS, _SAMPLED_POINTS, _MOST_DRAWS = 20_000, 2_000_000, 64

Bins = dict[str, pd.Interval]


@dataclass(frozen=True)
class _Bin:
    """The name of the variable that says which bin a node is in."""

    node: Hashable


def to_discrete(model: DAG, bins: int | Mapping[Hashable, Any]) -> DiscreteBayesianNetwork:
    """Return the network of the probabilities of each node's bins, given those of its parents."""
    network = model._network()
    if functions := {v: model._cpds[v] for v, law in network.laws.items() if isinstance(law, FunctionLaw)}:
        twin = model.copy()
        twin._cpds.update(tabulate(network.laws, network.prior, network.terms, functions, model.tolerance))
        network = twin._network()
    continuous = [node for node in model if not isinstance(network.axes[node], States)]
    wanted = dict(bins) if isinstance(bins, Mapping) else dict.fromkeys(continuous, bins)
    for node in wanted:
        if isinstance(network.axis(node), States):
            raise ValueError(f"{node!r} is discrete already; leave it out of `bins`.")
    priors = Question(network, continuous, read_evidence(network, None)).marginals() if continuous else {}
    named = {node: _named_bins(node, priors[node], wanted.get(node, DEFAULT_BINS)) for node in continuous}
    discrete = DiscreteBayesianNetwork()
    discrete.add_nodes_from(copied_nodes(model))
    discrete.add_edges_from(model.edges)
    discrete.add_cpds(*(_table(network, node, named, priors) for node in model))
    discrete.graph["bins"] = named
    return discrete


def all_discrete(model: DAG, method: str) -> DiscreteBayesianNetwork:
    """Return pgmpy's network for a `method` that needs tables, or refuse a model with a continuous node."""
    model.check_model()
    if continuous := list(model.domains):
        raise ValueError(
            f"`{method}` works on tables, and {continuous} are continuous. Bin them first, as in "
            f"to_discrete().{method}(). Queries need no tables."
        )
    return model.to_discrete()


def _has_density(prior: Term) -> bool:
    """Whether a number has more than atoms, as a count has not."""
    return bool(prior.coefs[: prior.basis(prior.variables[0]).smooth_size].any())


def _cuts(node: Hashable, prior: Term, bins: Any) -> np.ndarray:
    """Return the inner edges of a node's bins: those given, or quantiles of its prior's density or else its counts."""
    basis = prior.basis(node)
    if isinstance(bins, Integral) and 1 <= int(bins) <= MAX_STATES:
        if not _has_density(prior):
            cuts = np.unique(Curves.of(basis, prior.coefs).ppf(np.arange(1, int(bins)) / int(bins)))
            return (
                cuts[cuts < basis.recording.atoms[-1]] if len(basis.recording.atoms) > bins else np.empty(0)
            )
        smooth = np.where(np.arange(basis.size) < basis.smooth_size, prior.coefs, 0.0)
        cuts = np.unique(Curves.of(basis, smooth).ppf(np.arange(1, int(bins)) / int(bins)))
        ends = basis.recording.boundary(cuts, inclusive=True)
        return cuts[(ends > basis.lower) & (ends < basis.upper)]
    edges = np.asarray(bins)
    if edges.ndim != 1 or edges.dtype.kind not in "iuf" or len(edges) < 2 or not (np.diff(edges) > 0).all():
        raise ValueError(
            f"The bins of {node!r} must be a count from 1 to {MAX_STATES}, or increasing edges; got {bins!r}."
        )
    return edges[1:-1].astype(float)


def _named_bins(node: Hashable, prior: Term, bins: Any) -> Bins:
    """Return the intervals between the cuts, with a bin of one point for each atom but those of a binned count."""
    basis = prior.basis(node)
    cuts, atoms = _cuts(node, prior, bins).tolist(), basis.recording.atoms
    is_count = not _has_density(prior)
    atoms = () if is_count and cuts else atoms
    spelled, intervals, named = _spellings([*cuts, *atoms]), [], {}
    for lower, upper in pairwise([-np.inf, *sorted({*cuts, *atoms}), np.inf]):
        intervals.append(pd.Interval(lower, upper, "neither" if upper in atoms else "right"))
        if upper in atoms:
            intervals.append(pd.Interval(upper, upper, "both"))
    for interval, coefs in zip(intervals, indicators(basis, intervals)[1]):
        if coefs[-len(basis.recording.atoms) * is_count :].any():
            named[_name(interval, spelled)] = interval
        elif interval.left not in atoms and interval.right not in atoms:
            raise ValueError(
                f"The bin {interval} of {node!r} holds no possible value; its domain is {basis}."
            )
    return named


def _name(interval: pd.Interval, spelled: Mapping[float, str]) -> str:
    if interval.closed_left:
        return f"exactly_{spelled[interval.left]}"
    ends = ("from", interval.left), ("to" if interval.closed_right else "below", interval.right)
    return "_".join(f"{word}_{spelled[x]}" for word, x in ends if x in spelled) or "any"


def _spellings(numbers: Sequence[float]) -> dict[float, str]:
    """Spell numbers in letters and digits alone, each within a twentieth of the least gap between them."""
    gap = np.diff(np.unique(numbers)).min(initial=np.inf)
    digits = next(n for n in range(4, 18) if all(abs(float(f"{x:.{n}g}") - x) <= gap / 20 for x in numbers))
    return {x: f"{x + 0.0:.{digits}g}".replace("-", "m").replace(".", "p").replace("+", "") for x in numbers}


def _table(network: Network, node: Hashable, bins: Mapping[Hashable, Bins], priors: Mapping) -> TabularCPD:
    parents, axes = list(network.parents[node]), network.axes
    states = {v: list(bins[v] if v in bins else axes[v].names) for v in (node, *parents)}  # type: ignore[union-attr]
    count, *shape = map(len, states.values())
    check_coefficients(count * prod(shape), f"The table of {node!r}", "Use fewer bins.")
    if node in network.terms:
        masses = _integrated_masses(network, node, bins, priors)
    else:
        masses = _sampled_masses(network, node, bins, count, shape)
    return TabularCPD(node, count, masses / masses.sum(axis=0), parents or None, shape or None, states)


def _integrated_masses(
    network: Network, node: Hashable, bins: Mapping[Hashable, Bins], priors: Mapping
) -> np.ndarray:
    """Return the (state, column) integrals of a tabulated CPD times its parents' prior, over each box of bins."""
    parents, terms = network.parents[node], list(network.terms[node])
    for v in (v for v in (node, *parents) if v in bins):
        cells, coefs = indicators(network.axes[v], list(bins[v].values()))  # type: ignore[arg-type]
        terms.append(Term((_Bin(v), v), (States(bins[v]), cells), coefs))
    kept = [_Bin(v) if v in bins else v for v in (node, *parents)]

    def masses(prior: Sequence, integrator: Integrator = network.integrator) -> np.ndarray:
        coefs = integrator.integrate([*terms, *prior], kept).term.coefs
        return np.maximum(coefs, 0.0).reshape(len(coefs), -1)

    uniform = masses([])
    if not any(parent in bins for parent in parents):
        return uniform
    weighted, ancestors = masses([priors[v] for v in parents if v in bins]), network.ancestral(parents)
    if len(parents) > 1 and network.are_tables(ancestors):
        joint = network.terms_of(sorted(ancestors, key=network.rank.__getitem__))
        with suppress(TooLargeError):
            weighted = masses(joint, network.within(_JOINT_MEMORY).integrator)
    # Every column must be a distribution, even one that the prior rules out.
    return np.where(weighted.sum(axis=0) > _RULED_OUT, weighted, uniform)


def _sampled_masses(
    network: Network, node: Hashable, bins: Mapping[Hashable, Bins], count: int, shape: list[int]
) -> np.ndarray:
    """Return a regression's (state, column) masses: means over a Latin hypercube of its parents in their bins."""
    law: Any = network.laws[node]
    parents, rng, given = network.parents[node], np.random.default_rng(0), {}
    draws = int(np.clip(_SAMPLED_POINTS // (count * prod(shape)), 1, _MOST_DRAWS))
    prior = draw_forward(network, network.ancestral(parents), {}, _PRIOR_DRAWS, rng)
    for parent, codes in zip(parents, np.indices(shape).reshape(len(shape), -1, 1)):
        given[parent] = codes.repeat(draws, axis=1)
        if parent in bins:
            levels = (rng.permutation(draws) + 0.5) / draws
            x = network.axes[parent].recording.round(prior[parent])  # type: ignore[union-attr]
            points = [np.quantile(_within(x, interval), levels) for interval in bins[parent].values()]
            given[parent] = np.array(points)[codes[:, 0]]
    if node not in bins:
        return law.probabilities(given).mean(axis=2)
    ends = np.maximum.accumulate(
        [_last_value(interval, law.axis.recording) for interval in bins[node].values()]
    )
    below = [ndtr(law.score(end, given)).mean(axis=1) for end in ends[:-1]]
    return np.diff([np.zeros(prod(shape)), *below, np.ones(prod(shape))], axis=0).clip(min=0)


def _within(x: np.ndarray, interval: pd.Interval) -> Any:
    """Return the draws that lie in a bin or, if there are none, its point nearest to their mean."""
    inside = x[pd.IntervalIndex([interval]).get_indexer(x) == 0]
    return inside if len(inside) else [np.clip(x.mean(), interval.left, interval.right)]


def _last_value(interval: pd.Interval, recording: Any) -> float:
    """Return the greatest number that is recorded as a value in a bin."""
    if interval.left == interval.right:
        return interval.right
    end = recording.boundary(interval.right, interval.closed_right)
    return end if interval.closed_right else np.nextafter(end, -np.inf)
