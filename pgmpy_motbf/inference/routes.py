"""Choosing how to answer a part: by contraction, in closed form, by quadrature, or by sampling."""

from collections.abc import Hashable
from contextlib import suppress
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from ..bases import States
from ..cpds import RegressionLaw
from ..engine import ROW_AXIS, ROWS, Order, Points, Term, Total, condition, posterior_job
from ..limits import TooLargeError
from ..projection.regression import LAW_ERROR, LawAtRows, law_term
from .elimination import DegenerateError
from .gaussians import closed_form, whole_block
from .part import Answer, Diagnostics, Part, TooCostlyError
from .quadrature import quadrature
from .sampling import NoDrawsError, Sampler
from .sampling.guided import can_be_guided

# Nanoseconds that quadrature may always take, and the draws that it may take as long as: it is far more accurate.
_LEAST_BUDGET, _DRAWS = 5e8, 3e5
# With evidence, sampling gets about twice as costly with each so many unknowns.
_HARDER = 8
# What quadrature may take when sampling is forbidden.
_EXACT_BUDGET = 2e10
# The nodes of a number's mesh, and the most in a regression's table: for one question, and for each row of many.
_MESH_NODES, _MOST_NODES, _MOST_ROW_NODES = 300, 4000, 128


def table_terms(part: Part) -> tuple[list[Term | Total], Any]:
    """Return the terms of a part that has only tables, at the evidence, and the log of their scale."""
    return condition([*part.network.terms_of(part.nodes), *part.likelihoods], Points(part.points))


def _contraction(part: Part, joint: bool, order: Order) -> Answer:
    terms, log_scale = table_terms(part)
    if not terms or log_scale == -np.inf:
        return Answer([], float(log_scale), Diagnostics("contraction", 0.0))
    network = part.network
    varying = tuple([at for at, term in enumerate(terms) if term not in network.lasting])
    job = posterior_job(part.targets, joint, order)._replace(varying=varying)
    if network.integrator.better_apart(terms, job):
        raise TooCostlyError
    outcome = network.integrator.solve(terms, job)
    posteriors = outcome.terms if part.targets else []
    return Answer(posteriors, float(log_scale + outcome.log_total), Diagnostics("contraction", outcome.error))


def _own_law(part: Part) -> Answer | None:
    """Return the answer for a regression whose parents are all known, and of which nothing else is."""
    if len(part.nodes) != 1 or not part.unknown or part.weighted or part.has_hub:
        return None
    if not isinstance(law := part.network.laws[part.nodes[0]], RegressionLaw):
        return None
    posterior: Any
    if not part.rows:
        posterior = law_term(law, part.points)
    elif isinstance(law.axis, States):
        chances = np.broadcast_to(law.probabilities(part.points).T, (part.rows, law.axis.size))
        posterior = Term((ROWS, law.variable), (ROW_AXIS, law.axis), chances)
    else:
        posterior = LawAtRows(law, part.points, part.rows)
    return Answer([posterior] * len(part.targets), 0.0, Diagnostics("closed_form", LAW_ERROR))


def is_for_guides(part: Part) -> bool:
    """Whether a part's regressions have more unknowns than quadrature could take as quickly as guided sampling."""
    network = part.network
    families = [
        [network.axes[v] for v in (node, *network.parents[node]) if v not in part.points]
        for node in part.nodes
        if isinstance(network.laws[node], RegressionLaw)
    ]
    sizes = [
        prod(axis.size if isinstance(axis, States) else _MESH_NODES for axis in axes) for axes in families
    ]
    most = _MOST_ROW_NODES if part.rows else _MOST_NODES
    return not network.exact and max(sizes, default=0) > most and can_be_guided(network, part.nodes)


def budget(part: Part) -> float:
    """Return the nanoseconds past which sampling is a better way to answer a part than quadrature."""
    if part.network.exact:
        return _EXACT_BUDGET
    each = sum([part.network.laws[node].cost for node in part.nodes])
    return min(
        max(_LEAST_BUDGET, _DRAWS * each) * (1 + part.has_evidence * len(part.unknown) / _HARDER),
        _EXACT_BUDGET / 4 + 5e6 * len(part.nodes),
    )


def or_sampling(part: Part) -> suppress:
    """Return a context that ends quietly where a route gives up, so that the caller goes on to sample."""
    too_large = () if part.network.exact else (TooLargeError,)
    return suppress(TooCostlyError, DegenerateError, *too_large)


def without_sampling(part: Part, joint: bool, order: Order = "greedy") -> Answer | None:
    """Return an answer within the tolerance, or None if that would be too costly or would blur a formula."""
    with np.errstate(all="ignore"), or_sampling(part):
        if part.is_tabular:
            return _contraction(part, joint, order)
        if answer := _own_law(part):
            return answer
        if is_for_guides(part):
            return None
        if (block := whole_block(part)) and (answer := closed_form(block, joint)):
            return answer
        return quadrature(part, joint, budget(part)).answer(joint)
    return None


def sampler(part: Part, seed: Any = 0, adaptive: bool = True) -> Sampler:
    """Return a sampler for a part, unless sampling is forbidden."""
    if part.network.exact:
        raise TooLargeError(
            f"This question about {_shown(part.targets or part.nodes)} can only be answered by sampling, which "
            "exact=True forbids: it has a formula of continuous unknowns, or its tables would be too large. Leave "
            "`exact` out; `diagnostics_` then gives the error."
        )
    return Sampler(part, np.random.default_rng(seed), adaptive)


def _shown(nodes: Any) -> str:
    return ", ".join(map(repr, nodes[:5])) + (", ..." if len(nodes) > 5 else "")


def by_sampling(part: Part, joint: bool, seed: Any = 0, adaptive: bool = True, **settings: Any) -> Answer:
    """Return a sampled answer; the `settings` are those of `Sampler.answer`."""
    try:
        with np.errstate(all="ignore"):
            return sampler(part, seed, adaptive).answer(joint, **settings)
    except NoDrawsError:
        return Answer([], -np.inf, Diagnostics("sampling", np.inf, False))


def row_of(part: Part, rows: int | slice) -> Part:
    """Return a part with rows as a single question, or on some of its rows."""
    points: dict[Hashable, Any] = {v: own[rows] for v, own in part.points.items()}
    if isinstance(rows, slice):
        likelihoods = [
            term.with_coefs(term.coefs[rows]) if ROWS in term.variables else term for term in part.likelihoods
        ]
        return replace(part, points=points, likelihoods=likelihoods, rows=len(range(part.rows)[rows]))
    points = {v: own.item() for v, own in points.items() if not np.isnan(own)}
    nodes = [v for v in part.nodes if v in points or v not in part.points]
    likelihoods = [
        Term(term.variables[1:], term.axes[1:], term.coefs[rows]) if ROWS in term.variables else term
        for term in part.likelihoods
    ]
    return replace(part, nodes=nodes, points=points, likelihoods=likelihoods, rows=0)
