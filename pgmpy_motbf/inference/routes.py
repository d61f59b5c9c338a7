"""Choosing how to answer a part: by contraction, in closed form, by quadrature, or by sampling."""

from collections.abc import Hashable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from ..engine import ROWS, Points, Term, Total, condition
from ..engine.jobs import Order
from ..limits import TooLargeError
from .elimination import DegenerateError
from .gaussians import closed_form, whole_block
from .part import Answer, Diagnostics, Part, TooCostlyError
from .quadrature import quadrature
from .sampling import NoDrawsError, Sampler

# Nanoseconds that quadrature may always take, and the draws that it may take as long as: it is far more accurate.
_LEAST_BUDGET, _DRAWS = 5e8, 3e5
# With evidence, sampling gets about twice as costly with each so many unknowns.
_HARDER = 8
# What quadrature may take when sampling is forbidden.
_EXACT_BUDGET = 2e10


def table_terms(part: Part) -> tuple[list[Term | Total], Any]:
    """Return the terms of a part that has only tables, at the evidence, and the log of their scale."""
    return condition([*part.network.terms_of(part.nodes), *part.likelihoods], Points(part.points))


def _contraction(part: Part, joint: bool, order: Order) -> Answer:
    terms, log_scale = table_terms(part)
    if not terms or log_scale == -np.inf:
        return Answer([], float(log_scale), Diagnostics("contraction", 0.0))
    outcome = part.network.integrator.posteriors(terms, part.targets, joint, order)
    posteriors = outcome.terms if part.targets else []
    return Answer(posteriors, float(log_scale + outcome.log_total), Diagnostics("contraction", outcome.error))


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
    return replace(part, points={v: own.item() for v, own in points.items()}, rows=0)
