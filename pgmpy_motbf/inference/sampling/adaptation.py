"""Fitting a proposal to a posterior, and to the rare regions of its targets, by the cross-entropy method.

Each step draws from the last fit, mixed with wider defensive components, and fits Gaussians to the weighted draws.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from ...bases import States
from .fitting import Batch, broadened, clipped, clustered, effective_size, fitted, laplace, shifted
from .proposal import STANDARD, Component, Mixture, Proposal, scaled
from .source import Source

MAX_FOCUSED = 3
"""Only so many targets get components for their rare regions."""

# Steps toward the posterior, toward rare states, toward tails, and before centred noises are tried.
_MAX_STEPS, _STATE_STEPS, _TAIL_STEPS, _TRIAL_STEPS = 60, 25, 8, 6
# Nanoseconds after which a proposal is used as it is; tails get a tenth of them.
_PATIENCE = 3e9
# Fewer draws than this show nothing of a region. Evidence that has none in the second number is given up.
_FEW_HITS, _MAX_MISSES = 8, 2**19
# An efficiency that rests on fewer effective draws than this is only noise.
_TRUSTED_SIZE = 20
# A step is progress if it multiplies the best efficiency by the first, and is kept as the later fit down to the second.
_PROGRESS, _NO_WORSE = 1.25, 0.7
# The probabilities of the tails that get components, the most that one may hold, and that under which a state is rare.
_TAILS, _MAX_TAIL, _RARE_STATE = (5e-3, 2e-5), 0.2, 0.05
# A proposal whose draws are worth this fraction of independent ones is good, and one under the second is poor.
_GOOD, _POOR = 0.3, 0.15
# Newton's method takes the square of the dimensions in values a step. It starts from the best of so many draws.
_MAX_LAPLACE, _STARTS = 150, 16
# The weight of a fit's modes, beside one broad Gaussian that covers them all.
_MODES = 0.7
# The weight of the defensive components: about the prior, about a fit, in the search for rare regions, and at the end.
_DEFENSIVE_AT_FIRST, _DEFENSIVE, _DEFENSIVE_IN_SEARCH, _DEFENSIVE_AT_LAST = 0.7, 0.15, 0.6, 0.125
# The weights of the posterior, the rare regions and the defensive components. A rare state is the answer itself, and
# a tail only a part of it.
_FOR_STATES, _FOR_TAILS, _FOR_NEITHER = (0.25, 0.625, 0.125), (0.375, 0.375, 0.25), (0.75, 0.0, 0.25)
# The first defensive component has so many noises or states far out in a draw, but each with at most this probability.
_JUMPS, _MAX_JUMPING = 1.5, 0.3
# The weight, the widening and the evenness of states of each further one. The first has the rest of the weight.
_WIDER = (0.3, 2.0, 0.25), (0.2, 4.5, 0.9)
# The draws of a step for each dimension, and their fewest and most. One in the last number must be effective.
_DRAWS_A_DIMENSION, _STEP_DRAWS, _EFFECTIVE_EVERY = 48, (2**11, 2**14), 16
# Laplace's approximation is widened, since a proposal that is too narrow has weights without bound.
_LAPLACE_WIDENING = 1.1
# Steps without progress that are put up with while too few draws are effective.
_MAX_STALLED = 5
# The fewest effective draws that fit a tail.
_TAIL_DRAWS = 64


class NoDrawsError(Exception):
    """No draw fits the evidence."""


class Fit(NamedTuple):
    """A posterior as one Gaussian and as a mixture, the `batch` that it was fitted to, and that batch's efficiency."""

    centre: Component
    mixture: Mixture
    batch: Batch | None = None
    efficiency: float = 0.0


_PRIOR = Fit(STANDARD, [(1.0, STANDARD)])


def _defensive(source: Source, centre: Component) -> Mixture:
    """Return components that bound the weights and find what the fit has missed: ever wider, with states more even."""
    coordinates = source.dimensions + len(source.integrand.choices) + 1
    jumping = centre.widened(1.0, min(_JUMPS / coordinates, _MAX_JUMPING))
    wider = [(weight, replace(centre.widened(factor), evenness=even)) for weight, factor, even in _WIDER]
    return [(1 - sum(weight for weight, _ in wider), replace(jumping, evenness=jumping.jumps)), *wider]


def _defended(source: Source, fit: Fit, weight: float) -> Proposal:
    """Return a fit with defensive components of this weight."""
    return Proposal(scaled(1 - weight, fit.mixture) + scaled(weight, _defensive(source, fit.centre)))


def _step_draws(source: Source) -> tuple[int, int]:
    """Return the draws of a step, and how many must be effective: a few for each dimension, to fit a covariance."""
    count = int(np.clip(1 << (_DRAWS_A_DIMENSION * source.dimensions).bit_length(), *_STEP_DRAWS))
    return count, max(count // _EFFECTIVE_EVERY, 4 * source.dimensions)


def _modes(source: Source, batch: Batch, weights: np.ndarray, whole: Component, limit: Component) -> Mixture:
    """Return a mixture for weighted draws, of which `whole` is the one Gaussian and `limit` a wider one."""
    parts = shifted(batch, weights, whole, limit) or clustered(batch, weights, whole, source.rng)
    return [*scaled(_MODES, parts), (1 - _MODES, broadened(whole, limit))]


def _by_laplace(source: Source, batch: Batch, wanted: int) -> Fit | None:
    """Return Laplace's approximation to a smooth posterior, which finds in a few steps what vague priors hide."""
    integrand = source.integrand
    if integrand.choices or integrand.equations or not 2 < source.dimensions <= _MAX_LAPLACE:
        return None
    starts = np.column_stack(
        [np.zeros(source.dimensions), batch.scores[:, np.argsort(-batch.logs)[:_STARTS]]]
    )
    if not (mode := laplace(lambda scores: source.log_likelihoods(scores, None, {}), starts)):
        return None
    mixture = [(_MODES, mode.widened(_LAPLACE_WIDENING))]
    if np.isfinite(batch.logs).any():
        # The draws go along, in case they show another mode.
        weights = clipped(batch.logs, wanted)
        mixture += scaled(
            1 - _MODES, _modes(source, batch, weights, fitted(batch, weights, STANDARD), STANDARD)
        )
    return Fit(mode, mixture)


def _cross_entropy(source: Source, fit: Fit, steps: int) -> Fit:
    """Return the best of some steps, each of which fits the draws of the last."""
    (usual, wanted), best, stalled, missed = _step_draws(source), fit, 0, 0
    count, limit = usual, source.work + _PATIENCE
    for _ in range(steps):
        batch = source.batch(
            _defended(source, fit, _DEFENSIVE_AT_FIRST if fit is _PRIOR else _DEFENSIVE), count
        )
        hits = np.isfinite(batch.logs).sum()
        size = effective_size(softmax(batch.logs)) if hits else 0.0
        if fit is _PRIOR and size < wanted and not missed and (at_mode := _by_laplace(source, batch, wanted)):
            fit = at_mode
            continue
        if hits < _FEW_HITS and (missed := missed + count) < _MAX_MISSES:
            count = min(4 * count, source.most_at_once)
        elif not hits:
            break
        if hits:
            weights, efficiency = clipped(batch.logs, wanted), size / len(batch.logs)
            # While one draw has all the weight, the proposal is still closing in.
            is_trusted = best.efficiency * count > _TRUSTED_SIZE
            stalled = 0 if efficiency > _PROGRESS * best.efficiency else stalled + is_trusted
            centre = fitted(batch, weights, fit.centre)
            fit = Fit(centre, _modes(source, batch, weights, centre, STANDARD), batch, efficiency)
            best = fit if efficiency > _NO_WORSE * best.efficiency or not is_trusted else best
            count = count if hits < _FEW_HITS else usual
            if (
                efficiency > _GOOD
                or stalled >= (1 if size >= wanted else _MAX_STALLED)
                or source.work > limit
            ):
                break
    if best.batch is None:
        raise NoDrawsError
    return best


def _posterior(source: Source) -> tuple[Source, Fit]:
    """Return a fit to the posterior, and its source: a hierarchy is tried both non-centred and centred."""
    if not source.integrand.part.has_evidence:
        return source, _PRIOR
    if not source.centrable:
        return source, _cross_entropy(source, _PRIOR, _MAX_STEPS)
    fit = _cross_entropy(source, _PRIOR, _TRIAL_STEPS)
    laws = [source.integrand.law(v) for v in source.centrable]
    # A centred number takes a density in place of a quantile, which may be much quicker.
    saving = sum(law.draw_cost for law in laws) / sum(law.cost for law in laws)
    if fit.efficiency > _POOR and saving < 4:
        return source, fit
    assert fit.batch
    weights = clipped(fit.batch.logs, _step_draws(source)[1])
    centred, batch = source.centred(fit.batch, weights)
    start = fitted(batch, weights, STANDARD)
    found = _cross_entropy(centred, Fit(start, [(1.0, start)]), _MAX_STEPS)
    if found.efficiency * min(saving, 2) > fit.efficiency:
        return centred, found
    return source, _cross_entropy(source, fit, _MAX_STEPS)


def _regions(source: Source, batch: Batch) -> Iterator[tuple[bool, np.ndarray]]:
    """Yield whether each rare region of each target is one of states, and log weights that pick it out."""
    part, weights, possible = source.integrand.part, softmax(batch.logs), batch.logs > -np.inf
    # A tail reaches in far enough to hold the draws that a fit needs.
    fewest = 3 * _FEW_HITS + 2 * source.dimensions
    for target in part.targets:
        x = batch.values[target]
        if isinstance(axis := part.network.axes[target], States):
            of_state = np.bincount(x, weights, axis.size)[x]
            is_rare = possible & (of_state < _RARE_STATE)
            yield True, np.where(is_rare, batch.logs - np.log(of_state + 1e-300), -np.inf)
            continue
        order = np.flatnonzero(possible)[np.argsort(x[possible])]
        for sign in 1, -1:
            rows = order[::sign]
            for place in weights[rows].cumsum().searchsorted(_TAILS):
                edge = sign * x[rows[min(max(place, fewest), len(rows) - 1)]]
                # An atom at the edge is part of the tail only if there is nothing beyond it.
                beyond = possible & (sign * x < edge)
                inside = beyond if beyond.sum() >= _FEW_HITS else possible & (sign * x <= edge)
                yield False, np.where(inside & (weights @ inside < _MAX_TAIL), batch.logs, -np.inf)


def _with_regions(source: Source, fit: Fit) -> Proposal:
    """Return a proposal with components for the targets' rare regions, refitted until each has enough draws."""
    defensive, regions = _defensive(source, fit.centre), dict[int, Fit]()
    proposal, count = _defended(source, fit, _DEFENSIVE_IN_SEARCH), 2 * _step_draws(source)[0]
    for_tails, start = max(_TAIL_DRAWS, 4 * source.dimensions), source.work
    for step in range(_STATE_STEPS):
        batch, least, has_states = source.batch(proposal, count), np.inf, False
        for at, (is_state, logs) in enumerate(
            _regions(source, batch) if np.isfinite(batch.logs).any() else ()
        ):
            if not np.isfinite(logs).any():
                continue
            weights = clipped(logs, 4 * for_tails if is_state else for_tails)
            whole = fitted(batch, weights, regions.get(at, fit).centre)
            if is_state:
                regions[at] = Fit(whole, _modes(source, batch, weights, whole, fit.centre))
            else:
                plain = [(0.5, whole), (0.5, broadened(whole, fit.centre))]
                regions[at] = Fit(whole, shifted(batch, weights, whole, fit.centre) or plain)
            least, has_states = min(least, effective_size(softmax(logs))), has_states or is_state
        focused = [pair for region in regions.values() for pair in scaled(1 / len(regions), region.mixture)]
        bulk, rare, wide = _FOR_STATES if has_states else _FOR_TAILS if regions else _FOR_NEITHER
        proposal = Proposal(scaled(bulk, fit.mixture) + scaled(rare, focused) + scaled(wide, defensive))
        enough, patience = (4 * for_tails, _PATIENCE) if has_states else (for_tails, _PATIENCE / 10)
        is_spent = source.work - start > patience or (step + 1 >= _TAIL_STEPS and not has_states)
        if not regions or (step and (least > enough or is_spent)):
            break
    return proposal


def adapted(source: Source, tails: bool) -> tuple[Source, Proposal]:
    """Return a proposal for the posterior and, if asked, for the `tails` of the targets; and its source."""
    source, fit = _posterior(source)
    if tails and 0 < len(source.integrand.part.targets) <= MAX_FOCUSED:
        return source, _with_regions(source, fit)
    return source, _defended(source, fit, _DEFENSIVE_AT_LAST)
