"""Fitting a proposal to a posterior, and to the rare regions of its targets, by the cross-entropy method."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from ...bases import States
from .fitting import Batch, Mixture, broadened, clipped, clustered, effective_size, fitted, scaled, shifted
from .laplace import laplace
from .proposal import STANDARD, Component, Proposal
from .source import Source

MAX_FOCUSED = 3
"""Only so many targets get components for their rare regions."""

_MAX_STEPS, _MAX_REGION_STEPS = 60, 25
# Nanoseconds after which a proposal is used as it is.
_PATIENCE = 3e9
# The draws after which evidence that none has met is given up.
_MAX_MISSES = 2**19
# The probabilities of the tails that get components of their own, and that under which a state does.
_TAILS, _RARE_STATE = (5e-3, 2e-5), 0.05
# A proposal whose draws are worth this share of independent ones is good, and one under the second is poor.
_GOOD, _POOR = 0.3, 0.15
# Newton's method takes the square of the dimensions in values a step.
_MAX_LAPLACE = 150


class NoDrawsError(Exception):
    """No draw fits the evidence."""


class Fit(NamedTuple):
    """A posterior as one Gaussian and as a mixture, the `batch` that it was fitted to, and that batch's efficiency."""

    centre: Component
    mixture: Mixture
    batch: Batch | None = None
    efficiency: float = 0.0


_PRIOR = Fit(STANDARD, [(1.0, STANDARD)])


def _guards(source: Source, centre: Component) -> Mixture:
    """Return components that bound the weights, and that find what the fitted ones have missed."""
    choices = len(source.integrand.choices)
    jumping = centre.widened(1.0, min(1.5 / (source.dimensions + choices + 1), 0.3))
    widest = replace(centre.widened(4.5), evenness=0.9)
    return [
        (0.5, replace(jumping, evenness=jumping.jumps)),
        (0.3, replace(centre.widened(2.0), evenness=0.25)),
        (0.2, widest),
    ]


def _step_draws(source: Source) -> tuple[int, int]:
    """Return the draws of a step, and how many of them must count."""
    count = int(np.clip(1 << (48 * source.dimensions).bit_length(), 2048, 16384))
    return count, max(count // 16, 4 * source.dimensions)


def _modes(source: Source, batch: Batch, weights: np.ndarray, whole: Component, limit: Component) -> Mixture:
    """Return a mixture for weighted draws, of which `whole` is the one Gaussian and `limit` a wider one."""
    parts = shifted(batch, weights, whole, limit) or clustered(batch, weights, whole, source.rng)
    return [*scaled(0.7, parts), (0.3, broadened(whole, limit))]


def _by_newton(source: Source, batch: Batch) -> Component | None:
    integrand = source.integrand
    if integrand.choices or integrand.equations or not 2 < source.dimensions <= _MAX_LAPLACE:
        return None
    starts = np.column_stack([np.zeros(source.dimensions), batch.scores[:, np.argsort(-batch.logs)[:16]]])
    return laplace(lambda scores: source.log_likelihoods(scores, None, {}), starts)


def _climb(source: Source, fit: Fit, steps: int) -> Fit:
    """Return the best of some steps, each of which fits the draws of the last."""
    (usual, wanted), best, stalled, missed = _step_draws(source), fit, 0, 0
    count, limit = usual, source.integrand.work + _PATIENCE
    for _ in range(steps):
        guarded = 0.7 if fit is _PRIOR else 0.15
        batch = source.batch(
            Proposal(scaled(1 - guarded, fit.mixture) + scaled(guarded, _guards(source, fit.centre))), count
        )
        hits = np.isfinite(batch.logs).sum()
        size = effective_size(softmax(batch.logs)) if hits else 0.0
        if fit is _PRIOR and size < wanted and not missed and (mode := _by_newton(source, batch)):
            # The draws go along, in case they show another mode.
            fit = Fit(mode, [(0.7, mode.widened(1.1))])
            if hits:
                weights = clipped(batch.logs, wanted)
                fit.mixture.extend(
                    scaled(0.3, _modes(source, batch, weights, fitted(batch, weights, STANDARD), STANDARD))
                )
            continue
        if hits < 8 and (missed := missed + count) < _MAX_MISSES:
            count = min(4 * count, source.most_at_once)
        elif not hits:
            break
        if hits:
            weights, efficiency = clipped(batch.logs, wanted), size / len(batch.logs)
            # While one draw has all the weight, the proposal is still closing in.
            stalled = 0 if efficiency > 1.25 * best.efficiency else stalled + (best.efficiency * count > 20)
            centre = fitted(batch, weights, fit.centre)
            fit = Fit(centre, _modes(source, batch, weights, centre, STANDARD), batch, efficiency)
            best = fit if efficiency > 0.7 * best.efficiency or best.efficiency * count < 20 else best
            count = count if hits < 8 else usual
            if efficiency > _GOOD or stalled >= (1 if size >= wanted else 5) or source.integrand.work > limit:
                break
    if best.batch is None:
        raise NoDrawsError
    return best


def _posterior(source: Source) -> tuple[Source, Fit]:
    """Return a fit to the posterior, with the source whose noises suit it better."""
    if not source.integrand.part.has_evidence:
        return source, _PRIOR
    if not (centrable := source.centrable):
        return source, _climb(source, _PRIOR, _MAX_STEPS)
    fit, laws = _climb(source, _PRIOR, 6), [source.integrand.law(node) for node in centrable]
    saving = sum(law.draw_cost for law in laws) / sum(law.cost for law in laws)
    if fit.efficiency > _POOR and saving < 4:
        return source, fit
    assert fit.batch
    weights = clipped(fit.batch.logs, _step_draws(source)[1])
    other, scores = source.centred(fit.batch, weights), fit.batch.scores.copy()
    for node, (stretch, mean, sd) in other.integrand.centred.items():
        scores[other.integrand.noises[node]] = np.nan_to_num(
            (stretch(fit.batch.values[node]) - mean) / sd, posinf=0.0, neginf=0.0
        )
    start = fitted(fit.batch._replace(scores=scores), weights, STANDARD)
    found = _climb(other, Fit(start, [(1.0, start)]), _MAX_STEPS)
    if found.efficiency * min(saving, 2) > fit.efficiency:
        return other, found
    return source, _climb(source, fit, _MAX_STEPS)


def _regions(source: Source, batch: Batch) -> Iterator[tuple[bool, np.ndarray]]:
    """Yield whether each rare region of each target is one of states, and log weights that pick it out."""
    part, weights, possible = source.integrand.part, softmax(batch.logs), batch.logs > -np.inf
    for target in part.targets:
        x = batch.values[target]
        if isinstance(axis := part.network.axes[target], States):
            shares = np.bincount(x, weights, axis.size)[x]
            yield (
                True,
                np.where(possible & (shares < _RARE_STATE), batch.logs - np.log(shares + 1e-300), -np.inf),
            )
            continue
        order = np.flatnonzero(possible)[np.argsort(x[possible])]
        for sign in 1, -1:
            rows = order[::sign]
            passed = weights[rows].cumsum()
            for tail in _TAILS:
                edge = (
                    sign
                    * x[rows[min(max(passed.searchsorted(tail), 24 + 2 * source.dimensions), len(rows) - 1)]]
                )
                # An atom at the edge is part of the tail only if there is nothing beyond it.
                beyond = possible & (sign * x < edge)
                inside = beyond if beyond.sum() >= 8 else possible & (sign * x <= edge)
                yield False, np.where(inside & (weights @ inside < 0.2), batch.logs, -np.inf)


def _with_regions(source: Source, fit: Fit) -> Proposal:
    """Return a proposal with components for the targets' rare regions, refitted until each has enough draws."""
    guards, regions = _guards(source, fit.centre), dict[int, tuple[Component, Mixture]]()
    proposal, count = Proposal(scaled(0.4, fit.mixture) + scaled(0.6, guards)), 2 * _step_draws(source)[0]
    wanted, work = max(64, 4 * source.dimensions), source.integrand.work
    for step in range(_MAX_REGION_STEPS):
        batch, least, states = source.batch(proposal, count), np.inf, False
        for at, (is_state, logs) in enumerate(
            _regions(source, batch) if np.isfinite(batch.logs).any() else ()
        ):
            if np.isfinite(logs).any():
                weights = clipped(logs, wanted * (1 + 3 * is_state))
                last = regions[at][0] if at in regions else fit.centre
                whole = fitted(batch, weights, last)
                mixture = (
                    _modes(source, batch, weights, whole, fit.centre)
                    if is_state
                    else shifted(batch, weights, whole, fit.centre)
                    or [(0.5, whole), (0.5, broadened(whole, fit.centre))]
                )
                regions[at] = (whole, mixture)
                least = min(least, effective_size(softmax(logs)))
                states = states or is_state
        focused = [pair for _, mixture in regions.values() for pair in scaled(1 / len(regions), mixture)]
        shares = (0.25, 0.625, 0.125) if states else (0.375, 0.375, 0.25) if regions else (0.75, 0.0, 0.25)
        proposal = Proposal(
            [
                pair
                for share, own in zip(shares, (fit.mixture, focused, guards))
                for pair in scaled(share, own)
            ]
        )
        # A rare state is the answer itself, and a tail only a part of it.
        enough = wanted * 4 if states else wanted
        if not regions or (
            step and (least > enough or source.integrand.work - work > _PATIENCE / (1 if states else 10))
        ):
            break
    return proposal


def adapted(source: Source, tails: bool) -> tuple[Source, Proposal]:
    """Return a proposal for the posterior and, if asked, for the `tails` of the targets; and its source."""
    source, fit = _posterior(source)
    if tails and 0 < len(source.integrand.part.targets) <= MAX_FOCUSED:
        return source, _with_regions(source, fit)
    return source, Proposal(scaled(0.875, fit.mixture) + scaled(0.125, _guards(source, fit.centre)))
