"""Turning a hybrid network into a discrete one."""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from itertools import pairwise
from math import prod
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from pgmpy.factors.discrete import TabularCPD
from pgmpy.models import DiscreteBayesianNetwork
from scipy.special import ndtr

from ..bases import Basis, Curves, States
from ..cpds import FunctionLaw
from ..engine import Integrator, Term
from ..inference.ancestral import draw_forward
from ..inference.evidence import indicators, read_evidence
from ..inference.network import Network
from ..inference.question import Question
from ..limits import MAX_STATES, TooLargeError, check_coefficients
from .checking import CheckedGraph

_DEFAULT_BINS = 10
# Bytes past which parents are weighted by their own priors, and not by their joint one.
_JOINT_MEMORY = 2e8
# A regression's table: the prior's draws, the points at which it is evaluated, and the most for one column.
_PRIOR_DRAWS, _SAMPLED_POINTS, _MOST_DRAWS = 20_000, 2_000_000, 64


@dataclass(frozen=True)
class _Bin:
    """The name of the variable that says which bin a node is in."""

    node: Hashable


class Binning(CheckedGraph):
    """The `to_discrete` method of a `HybridBayesianNetwork`."""

    def to_discrete(self, bins: int | Mapping[Hashable, Any] = _DEFAULT_BINS) -> DiscreteBayesianNetwork:
        """Return pgmpy's own kind of network, with each continuous node cut into bins.

        Each table is the exact probability of a bin given the bins of the parents, under the model's prior.
        Where the parents' joint prior is too large, or meets a `RegressionCPD`, they are taken as independent
        within their bins.

        Parameters
        ----------
        bins : int or dict
            How many bins of equal probability; or for each node a count or a list of edges, as in
            ``pandas.cut``. The outer bins reach to the ends of the domain. A node that is left out gets ten.
            A repeated value is a state of its own, which splits the bin around it, so no two bins overlap. A node
            in coarse steps may get fewer bins.

        Returns
        -------
        DiscreteBayesianNetwork
            Bins have names that every file format keeps, such as ``from_m1p5_to_2`` for (-1.5, 2]. Its
            ``graph["bins"][node]`` maps each name to its ``pandas.Interval``.
        """
        written = [node for node, law in self.compiled().laws.items() if isinstance(law, FunctionLaw)]
        network = (self._with_tables(written) if written else self).compiled()
        continuous = [node for node in self if not isinstance(network.axes[node], States)]
        wanted = dict(bins) if isinstance(bins, Mapping) else dict.fromkeys(continuous, bins)
        for node in wanted:
            if isinstance(network.axis(node), States):
                raise ValueError(f"{node!r} is discrete already; leave it out of `bins`.")
        priors = Question(network, continuous, read_evidence(network, None)).marginals() if continuous else {}
        states = {node: _states(node, priors[node], wanted.get(node, _DEFAULT_BINS)) for node in continuous}
        links = {node: _membership(node, network.axes[node], own) for node, own in states.items()}
        discrete = DiscreteBayesianNetwork()
        discrete.add_nodes_from(deepcopy(list(self.nodes(data=True))))
        discrete.add_edges_from(self.edges)
        discrete.add_cpds(*(_table(network, node, links, priors, states) for node in self))
        discrete.graph["bins"] = states
        return discrete


def _cuts(node: Hashable, prior: Term, bins: Any) -> np.ndarray:
    """Return the inner edges of a node's bins."""
    basis = prior.basis(node)
    if isinstance(bins, Integral) and 1 <= int(bins) <= MAX_STATES:
        smooth = np.where(np.arange(basis.size) < basis.smooth_size, prior.coefs, 0.0)
        if not smooth @ basis.integrals > 0:
            return np.empty(0)
        cuts = np.unique(Curves.of(basis, smooth).ppf(np.arange(1, int(bins)) / int(bins)))
        ends = basis.recording.boundary(cuts, inclusive=True)
        return cuts[(ends > basis.lower) & (ends < basis.upper)]
    edges = np.asarray(bins)
    if edges.ndim != 1 or edges.dtype.kind not in "iuf" or len(edges) < 2 or not (np.diff(edges) > 0).all():
        raise ValueError(
            f"The bins of {node!r} must be a count from 1 to {MAX_STATES}, or increasing edges; got {bins!r}."
        )
    return edges[1:-1].astype(float)


def _states(node: Hashable, prior: Term, bins: Any) -> dict[str, pd.Interval]:
    basis = prior.basis(node)
    cuts, atoms = _cuts(node, prior, bins).tolist(), basis.recording.atoms
    spelt = _spellings([*cuts, *atoms])
    bins = []
    for lower, upper in pairwise([-np.inf, *sorted({*cuts, *atoms}), np.inf]):
        bins.append(pd.Interval(lower, upper, "neither" if upper in atoms else "right"))
        bins += [pd.Interval(upper, upper, "both")] * (upper in atoms)
    states = {}
    for interval, coefs in zip(bins, indicators(basis, bins)[1]):
        if coefs.any():
            states[_name(interval, spelt)] = interval
        elif interval.left not in atoms and interval.right not in atoms:
            raise ValueError(
                f"The bin {interval} of {node!r} holds no possible value; its domain is {basis}."
            )
    return states


def _name(interval: pd.Interval, spelt: Mapping[float, str]) -> str:
    if interval.closed_left:
        return f"exactly_{spelt[interval.left]}"
    ends = ("from", interval.left), ("to" if interval.closed_right else "below", interval.right)
    return "_".join(f"{word}_{spelt[x]}" for word, x in ends if x in spelt) or "any"


def _spellings(numbers: Sequence[float]) -> dict[float, str]:
    """Spell numbers in letters and digits alone, with enough digits to tell them well apart."""
    gap = np.diff(np.unique(numbers)).min(initial=np.inf)
    digits = next(n for n in range(4, 18) if all(abs(float(f"{x:.{n}g}") - x) <= gap / 20 for x in numbers))
    return {x: f"{x + 0.0:.{digits}g}".replace("-", "m").replace(".", "p").replace("+", "") for x in numbers}


def _membership(node: Hashable, basis: Any, states: dict[str, pd.Interval]) -> Term:
    """Return the term that is one where a node is in a bin."""
    assert isinstance(basis, Basis)
    cells, coefs = indicators(basis, list(states.values()))
    return Term((_Bin(node), node), (States(states), cells), coefs)


def _table(
    network: Network, node: Hashable, links: dict[Hashable, Term], priors: dict[Hashable, Term], bins: Mapping
) -> TabularCPD:
    parents = list(network.parents[node])
    family = [node, *parents]
    axes: list[Any] = [links[v].axes[0] if v in links else network.axes[v] for v in family]
    check_coefficients(prod(axis.size for axis in axes), f"The table of {node!r}", "Use fewer bins.")
    table = (
        _contracted(network, node, links, priors)
        if node in network.terms
        else _sampled(network, node, axes, bins)
    )
    names = {v: list(axis.names) for v, axis in zip(family, axes)}
    cards = [axis.size for axis in axes]
    return TabularCPD(node, cards[0], table / table.sum(axis=0), parents or None, cards[1:] or None, names)


def _sampled(network: Network, node: Hashable, axes: list[States], bins: Mapping) -> np.ndarray:
    """Return a regression's (state, column) masses, at draws of each parent that lie in the column's bin."""
    law, parents, shape = network.laws[node], network.parents[node], [axis.size for axis in axes[1:]]
    rng, given = np.random.default_rng(0), {}
    draws = int(np.clip(_SAMPLED_POINTS // (prod(shape) * axes[0].size), 1, _MOST_DRAWS))
    prior = draw_forward(network, network.ancestral(parents), {}, _PRIOR_DRAWS, rng)
    for parent, codes in zip(parents, np.indices(shape).reshape(len(shape), -1, 1)):
        given[parent] = codes.repeat(draws, axis=1)
        if parent in bins:
            shares = (rng.permutation(draws) + 0.5) / draws
            x = network.axes[parent].recording.round(prior[parent])  # type: ignore[union-attr]
            within = [x[pd.IntervalIndex([own]).get_indexer(x) == 0] for own in bins[parent].values()]
            edges = [np.clip(x.mean(), own.left, own.right) for own in bins[parent].values()]
            points = [np.quantile(own if len(own) else [edge], shares) for own, edge in zip(within, edges)]
            given[parent] = np.array(points)[codes[:, 0]]
    if node not in bins:
        return law.probabilities(given).mean(axis=2)
    ends = [
        own.right if own.left == own.right else law.axis.recording.boundary(own.right, own.closed_right)  # type: ignore[union-attr]
        for own in bins[node].values()
    ]
    ends = [
        end if own.closed_right else np.nextafter(end, -np.inf) for end, own in zip(ends, bins[node].values())
    ]
    below = [ndtr(law.score(end, given)).mean(axis=1) for end in np.maximum.accumulate(ends[:-1])]
    return np.diff([np.zeros(prod(shape)), *below, np.ones(prod(shape))], axis=0).clip(min=0)


def _contracted(
    network: Network, node: Hashable, links: dict[Hashable, Term], priors: dict[Hashable, Term]
) -> np.ndarray:
    """Return a table's (state, column) masses."""
    parents, family = network.parents[node], [node, *network.parents[node]]
    kept = [_Bin(v) if v in links else v for v in family]
    own = [*network.terms[node], *(links[v] for v in family if v in links)]

    def masses(weights: Sequence, integrator: Integrator = network.integrator) -> np.ndarray:
        coefs = integrator.integrate([*own, *weights], kept).term.coefs
        return np.maximum(coefs, 0.0).reshape(len(coefs), -1)

    # Parents' bins that the prior rules out are weighted evenly, so that every column is a distribution.
    table = masses([])
    if any(parent in links for parent in parents):
        weighted = masses([priors[parent] for parent in parents if parent in links])
        if len(parents) > 1 and network.are_tables(network.ancestral(parents)):
            ancestors = sorted(network.ancestral(parents), key=network.rank.__getitem__)
            with suppress(TooLargeError):
                weighted = masses(network.terms_of(ancestors), network.within(_JOINT_MEMORY).integrator)
        table = np.where(weighted.sum(axis=0) > 1e-200, weighted, table)
    return table
