"""Choosing how to answer a part: by contraction, in closed form, by quadrature, or by sampling.

`without_sampling` tries the first three in turn, and `by_sampling` is the last resort.
"""

from contextlib import suppress
from math import log, prod
from typing import Any

import numpy as np

from ..bases import States
from ..cpds import RegressionLaw
from ..data.labels import listed
from ..engine import ROW_AXIS, ROWS, Order, Points, Term, Terms, condition, posterior_job, restrict
from ..engine.buckets import eliminate
from ..limits import TooLargeError
from ..projection.regression import LAW_ERROR, LawAtRows, law_term
from .gaussian import closed_form, whole_block
from .givens import DegenerateError
from .part import Answer, Diagnostics, Part, TooCostlyError
from .quadrature.adaptive import Quadrature, quadrature
from .quadrature.tabulation import Tabulation, tabulation
from .sampling import NoDrawsError, Sampler
from .sampling.guided import can_be_guided

# Nanoseconds that quadrature may always take, and the draws that it may take as long as: it is far more accurate.
_LEAST_BUDGET, _DRAWS = 5e8, 3e5
# With evidence, sampling gets about twice as costly with each so many unknowns.
_HARDER = 8
# What quadrature may take when sampling is forbidden; and otherwise at most, in all and for each node.
_EXACT_BUDGET, _MAX_BUDGET, _NODE_BUDGET = 2e10, 5e9, 5e6
# The nodes of a number's mesh, and the most in a regression's table: for one question, and for each row of many.
_MESH_NODES, _MOST_NODES, _MOST_ROW_NODES = 300, 4000, 128


def _small_tables(part: Part) -> Answer | None:
    """Return the joint posterior in a discrete network whose tables stay small."""
    network, targets = part.network, tuple(part.targets)
    if part.likelihoods or not network.turns:
        return None
    terms: Any = restrict(network.terms_of(part.nodes), Points(part.points))
    if (masses := eliminate(terms, targets, network.turns)) is None:
        return None
    axes: Any = tuple([network.axes[target] for target in targets])
    posteriors = [Term(targets, axes, masses / masses.sum())] if targets else []
    return Answer(posteriors, log(masses.sum()), Diagnostics("contraction", 0.0))


def _contraction(part: Part, joint: bool, order: Order) -> Answer:
    """Answer a part that has only tables: put the evidence into them, and integrate their product."""
    if order == "greedy" and (joint or len(part.targets) < 2) and (answer := _small_tables(part)):
        return answer
    network = part.network
    terms, log_scale = condition([*network.terms_of(part.nodes), *part.likelihoods], Points(part.points))
    if not terms or log_scale == -np.inf:
        return Answer([], float(log_scale), Diagnostics("contraction", 0.0))
    varying = tuple([at for at, term in enumerate(terms) if term not in network.lasting])
    job = posterior_job(part.targets, joint, order)._replace(varying=varying)
    if network.integrator.better_apart(terms, job):
        raise TooCostlyError
    outcome = network.integrator.solve(terms, job)
    posteriors = outcome.terms if part.targets else []
    return Answer(posteriors, float(log_scale + outcome.log_total), Diagnostics("contraction", outcome.error))


def _lone_regression(part: Part) -> Answer | None:
    """Return the answer for a regression whose parents are all known, and of which nothing else is."""
    if len(part.nodes) != 1 or not part.unknown or part.weighted or part.has_hub:
        return None
    if not isinstance(law := part.network.laws[part.nodes[0]], RegressionLaw):
        return None
    posterior: Any
    if not part.rows:
        posterior = law_term(law, part.points)
    elif isinstance(law.axis, States):
        probabilities = np.broadcast_to(law.probabilities(part.points).T, (part.rows, law.axis.size))
        posterior = Term((ROWS, law.variable), (ROW_AXIS, law.axis), probabilities)
    else:
        posterior = LawAtRows(law, part.points, part.rows)
    return Answer([posterior] * len(part.targets), 0.0, Diagnostics("closed_form", LAW_ERROR))


def prefers_guided_sampling(part: Part) -> bool:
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
        _MAX_BUDGET + _NODE_BUDGET * len(part.nodes),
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
        if answer := _lone_regression(part):
            return answer
        if prefers_guided_sampling(part):
            return None
        if (block := whole_block(part)) and (answer := closed_form(block, joint)):
            return answer
        return quadrature(part, joint, budget(part)).answer(joint)
    return None


def sampler(part: Part, seed: Any = 0, adaptive: bool = True) -> Sampler:
    """Return a sampler for a part, unless sampling is forbidden."""
    if part.network.exact:
        raise TooLargeError(
            f"This question about {listed(part.targets or part.nodes)} can only be answered by sampling, which "
            "exact=True forbids: it has a formula of continuous unknowns, or its tables would be too large. Leave "
            "`exact` out; `diagnostics_` then gives the error."
        )
    return Sampler(part, np.random.default_rng(seed), adaptive)


def by_sampling(part: Part, joint: bool, seed: Any = 0, adaptive: bool = True, **settings: Any) -> Answer:
    """Return a sampled answer; the `settings` are those of `Sampler.answer`."""
    try:
        with np.errstate(all="ignore"):
            return sampler(part, seed, adaptive).answer(joint, **settings)
    except NoDrawsError:
        return Answer([], -np.inf, Diagnostics("sampling", np.inf, False))


def posterior_factors(part: Part) -> tuple[list[Terms], Any, Diagnostics, Tabulation | None]:
    """Return polynomials whose product is proportional to a part's posterior, with an axis for each target.

    With them come a log total that is finite unless the evidence is impossible, their accuracy, and how any laws were
    tabulated. `TooCostlyError` is raised where sampling is the better way.
    """
    if part.is_tabular:
        points, terms = Points(part.points), part.network.terms
        conditioned = [condition(terms[node], points) for node in part.nodes]
        factors: list[Terms] = [factor for factor, _ in conditioned if factor]
        factors += [[term] for term in part.likelihoods]
        return factors, sum(log_scale for _, log_scale in conditioned), Diagnostics("contraction", 0.0), None
    if prefers_guided_sampling(part) or not (tables := tabulation(part, set(part.targets))):
        raise TooCostlyError
    return *Quadrature(tables, budget(part)).factors(), tables
