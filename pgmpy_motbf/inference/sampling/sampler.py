"""Adapting a proposal to a posterior and to its tails, and then drawing until the answer is steady."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from ...bases import States
from ...cpds import Kind
from ...projection.draws import (
    COVERAGE,
    REPLICATES,
    Draws,
    Estimate,
    estimate,
    joint_estimate,
    standard_errors,
)
from ..elimination import DegenerateError
from ..gaussians import gaussian_blocks
from ..part import Answer, Diagnostics, Part
from .equations import Equations
from .fitting import Batch, broadened, clipped, clustered, effective_size, fitted
from .integrand import Integrand
from .points import Points
from .proposal import STANDARD, Component, Proposal

GOOD_ENOUGH = 0.01
"""The standard error past which a sampled answer comes with a warning."""

# The standard errors that are aimed at: in the bulk, and relative in the tails.
_AIM, _TAIL_AIM = 0.003, 0.006
# Nanoseconds of drawing: to reach the aims, and to avoid a warning.
_PATIENCE, _LAST_RESORT = 5e8, 4e9
_FIRST_DRAWS, _MAX_DRAWS = 2**14, 2**21
# Values that are held at once, within a batch and over all batches.
_BATCH_ENTRIES, _KEPT_ENTRIES = 2**22, 2**25
_MAX_STEPS = 60
# The draws after which evidence that none has met is given up.
_MAX_MISSES = 2**19
# The probabilities of the tails that get components of their own, and that under which a state does.
_TAILS, _RARE_STATE = (5e-3, 2e-5), 0.05
# Only so many targets get such components, and so only their tails are refined.
_MAX_FOCUSED = 3
# Fewer effective draws than this cannot be trusted to show their own error.
_LEAST_EFFECTIVE = 200

Mixture = list[tuple[float, Component]]


class NoDrawsError(Exception):
    """No draw fits the evidence."""


class Sample(NamedTuple):
    """The targets' values at those of `count` draws that fit the evidence, their log weights and replicates."""

    values: dict[Hashable, np.ndarray]
    logs: np.ndarray
    replicates: np.ndarray
    count: int


def _scaled(share: float, mixture: Mixture) -> Mixture:
    return [(share * own, component) for own, component in mixture]


@dataclass(eq=False)
class Sampler:
    """Importance sampling of a part.

    Attributes
    ----------
    part : Part
    rng : Generator
    adaptive : bool
        If False, draws come from the prior: that is likelihood weighting.
    closed : bool
        Whether linear-Gaussian blocks with evidence are integrated at each draw.
    """

    part: Part
    rng: np.random.Generator
    adaptive: bool = True
    closed: bool = True

    @cached_property
    def _equations(self) -> Equations:
        part = self.part
        blocks = gaussian_blocks(part, (), as_parents=False) if self.closed and part.has_evidence else []
        return Equations(Integrand(part, [own for own in blocks if len(own.nodes) > len(own.variables)]))

    @property
    def _integrand(self) -> Integrand:
        return self._equations.integrand

    def _points(self) -> Points:
        integrand = self._integrand
        equations = sum(map(integrand.is_equation, integrand.nodes))
        return Points(1 + len(integrand.noises) + len(integrand.choices) + 2 * equations, self.rng)

    def _batch(self, proposal: Proposal, points: Points, count: int) -> Batch:
        integrand, values = self._integrand, dict(self.part.points)
        scores, choices = proposal.draw(points.take(count), len(integrand.noises))
        # Solving moves a copy, so the proposal sees a fixed function of its own draws.
        moved = scores.copy() if any(map(integrand.is_equation, integrand.nodes)) else scores
        logs = self._equations.draw(moved, choices, values)
        logs = logs + integrand.log_weights(moved, values, list(self._equations.pivots))
        ratios = proposal.log_ratio(scores, choices)
        invalid = np.any([np.isnan(values[v]) for v in integrand.free if values[v].dtype == float], axis=0)
        if np.any(invalid):
            integrand.refuse_invalid(values, -ratios)
        logs = np.where(invalid | ~(logs < np.inf), -np.inf, logs - ratios)
        return Batch(
            scores, choices.made, {v: np.broadcast_to(values[v], count) for v in self.part.targets}, logs
        )

    def _guards(self, centre: Component) -> Mixture:
        """Return components that bound the weights, and that find what the fitted ones have missed."""
        integrand = self._integrand
        jumps = min(1.5 / (len(integrand.noises) + len(integrand.choices) + 1), 0.3)
        even = float(len(integrand.choices) > 0)
        return [
            (0.5, centre.widened(1.0, jumps)),
            (0.3, centre.widened(2.0)),
            (0.2, centre.widened(4.5, 0.0) if not even else replace(centre.widened(2.0, 0.5), tilts={})),
        ]

    @property
    def _step_draws(self) -> int:
        return int(np.clip(1 << (48 * len(self._integrand.noises)).bit_length(), 2048, 16384))

    def _towards_posterior(self) -> tuple[Component, Mixture]:
        """Return one Gaussian for the posterior, and a mixture for it, by the cross-entropy method."""
        centre, mixture, guarded = STANDARD, [(1.0, STANDARD)], 0.7
        count, missed, best = self._step_draws, 0, (0.0, STANDARD, list[tuple[float, Component]]())
        wanted, stalled = max(count // 16, 4 * len(self._integrand.noises)), 0
        for _ in range(_MAX_STEPS):
            batch = self._batch(
                Proposal(_scaled(1 - guarded, mixture) + _scaled(guarded, self._guards(centre))),
                self._points(),
                count,
            )
            if (hits := np.isfinite(batch.logs).sum()) < 8 and (missed := missed + count) < _MAX_MISSES:
                count = min(4 * count, self._most_at_once)
                if not hits:
                    continue
            if not hits:
                break
            share = effective_size(softmax(batch.logs)) / len(batch.logs)
            weights, settled = clipped(batch.logs, wanted), share * len(batch.logs) >= wanted
            stalled = 0 if share > 1.25 * best[0] else stalled + (best[0] * count > 20)
            centre = fitted(batch, weights, centre)
            mixture = [
                *_scaled(0.7, clustered(batch, weights, centre, self.rng)),
                (0.3, broadened(centre, STANDARD)),
            ]
            guarded, count = 0.15, count if hits < 8 else self._step_draws
            best = max(
                best,
                (share, centre, mixture),
                key=lambda own: own[0] * (1 if own is best else 1.5 if settled else 1),
            )
            if share > 0.3 or stalled >= (1 if settled else 6):
                break
        if not best[0]:
            raise NoDrawsError
        return (centre, mixture) if stalled < 6 else best[1:]

    def _regions(self, batch: Batch) -> Iterator[np.ndarray]:
        """Yield log weights that pick out each rare region of each target."""
        weights = softmax(batch.logs)
        for target in self.part.targets:
            x, possible = batch.values[target], batch.logs > -np.inf
            if isinstance(axis := self.part.network.axes[target], States):
                shares = np.bincount(x, weights, axis.size)[x]
                yield np.where(
                    possible & (shares < _RARE_STATE), batch.logs - np.log(shares + 1e-300), -np.inf
                )
                continue
            order = np.flatnonzero(possible)[np.argsort(x[possible])]
            for sign in 1, -1:
                rows = order[::sign]
                passed = weights[rows].cumsum()
                for tail in _TAILS:
                    edge = sign * x[rows[min(max(passed.searchsorted(tail), 24), len(rows) - 1)]]
                    # An atom at the edge is part of the tail only if there is nothing beyond it.
                    inside = (
                        beyond
                        if (beyond := possible & (sign * x < edge)).sum() >= 8
                        else possible & (sign * x <= edge)
                    )
                    yield np.where(inside & (weights @ inside < 0.2), batch.logs, -np.inf)

    def _adapted(self, tails: bool) -> Proposal:
        """Return a proposal for the posterior and, if asked, for the `tails` of the targets."""
        if not self.adaptive:
            return Proposal([(1.0, STANDARD)])
        centre, bulk = self._towards_posterior() if self.part.has_evidence else (STANDARD, [(1.0, STANDARD)])
        guards, regions = self._guards(centre), dict[int, Component]()
        if not (tails and 0 < len(self.part.targets) <= _MAX_FOCUSED):
            return Proposal(_scaled(0.85, bulk) + _scaled(0.15, guards))
        proposal = Proposal(_scaled(0.4, bulk) + _scaled(0.6, guards))
        for _ in range(2 + (len(self._integrand.noises) + len(self._integrand.choices) > 4)):
            batch = self._batch(proposal, self._points(), 2 * self._step_draws)
            for at, logs in enumerate(self._regions(batch) if np.isfinite(batch.logs).any() else ()):
                if np.isfinite(logs).any():
                    regions[at] = fitted(batch, clipped(logs, 64), regions.get(at, centre))
            focused = [
                (0.5 / len(regions), own)
                for region in regions.values()
                for own in (region, broadened(region, centre))
            ]
            proposal = Proposal(
                _scaled(0.375 if regions else 0.75, bulk) + _scaled(0.375, focused) + _scaled(0.25, guards)
            )
            if not regions:
                break
        return proposal

    @property
    def _most_at_once(self) -> int:
        width = len(self.part.nodes) + len(self._integrand.noises) + 32
        return int(np.clip(1 << (_BATCH_ENTRIES // width).bit_length() - 1, 1024, 2**14))

    def _stream(self, tails: bool, first: int) -> Iterator[tuple[Sample, float]]:
        """Yield ever larger samples, each with the nanoseconds that it took. Send the next one's size."""
        try:
            proposal = self._adapted(tails)
            points, kept, count = self._points(), [], 0
            wanted: int = first
            equations = sum(map(len, self._equations.pivots.values()))
            dimensions = len(self._integrand.noises) + 2 * len(self._integrand.choices)
            each = (
                self._integrand.cost * (1 + 12 * len(self._equations.pivots) + equations / 4)
                + 25 * dimensions
            )
            each += len(proposal.components) * (15 + 3 * dimensions) + 200 * len(self.part.targets)
            while True:
                while count < wanted:
                    batch = self._batch(proposal, points, size := min(wanted - count, self._most_at_once))
                    rows = np.flatnonzero(batch.logs > -np.inf)
                    kept.append(
                        (batch.logs[rows], rows % REPLICATES, *(own[rows] for own in batch.values.values()))
                    )
                    count += size
                kept = [tuple(np.concatenate(own) for own in zip(*kept))]
                logs, replicates, *values = kept[0]
                if not len(logs):
                    raise NoDrawsError
                wanted = yield (
                    Sample(dict(zip(self.part.targets, values)), logs, replicates, count),
                    each * count,
                )  # type: ignore[misc]
        except DegenerateError:
            if not self.closed:
                raise
            yield from replace(self, closed=False)._stream(tails, first)

    def _estimates(self, sample: Sample, weights: np.ndarray, joint: bool) -> list[Estimate]:
        network, found = self.part.network, {}
        for target, values in sample.values.items():
            inputs = network.ancestral([target]).intersection(self.part.unknown)
            countable = network.laws[target].kind is Kind.COUNT or all(
                network.laws[v].kind is not Kind.DENSITY for v in inputs
            )
            rows = weights > 0
            found[target] = estimate(
                target, network.axes[target], Draws(values, weights, sample.replicates).take(rows), countable
            )
        return (
            [joint_estimate(found, sample.values, weights)]
            if joint and len(found) > 1
            else list(found.values())
        )

    def answer(self, joint: bool, least: int = 0, most: int = _MAX_DRAWS, tails: bool = True) -> Answer:
        """Return the posteriors of the targets, from `least` to `most` draws, with or without care for their `tails`."""
        part = self.part
        first = -(-max(min(_FIRST_DRAWS, most), least) // REPLICATES) * REPLICATES
        most = max(first, min(most, _KEPT_ENTRIES // (len(part.targets) + 2)))
        aim, stream = max(_AIM, part.network.tolerance / COVERAGE), self._stream(tails, first)
        sample, spent = next(stream)
        while True:
            weights = softmax(sample.logs)
            estimates, size = self._estimates(sample, weights, joint), effective_size(weights)
            totals = np.bincount(sample.replicates, weights, REPLICATES)
            noise = max(
                (own.noise for own in estimates),
                default=standard_errors(totals, np.full(REPLICATES, 1 / REPLICATES)),
            )
            noise = max(float(noise), size**-0.5 * (size < _LEAST_EFFECTIVE))
            tail_noise = max(
                (own.tail_noise for own in estimates if tails and len(estimates) <= _MAX_FOCUSED), default=0.0
            )
            # Quasi-random errors fall faster than the square root, so this is enough.
            growth = max(noise / aim, tail_noise * (_AIM / aim) / _TAIL_AIM) ** 1.7
            room = min(
                most / sample.count, (_LAST_RESORT if noise > 0.6 * GOOD_ENOUGH else _PATIENCE) / spent
            )
            if growth <= 1 or room < 2:
                break
            sample, spent = stream.send(sample.count << int(min(np.ceil(np.log2(growth)), np.log2(room), 4)))  # type: ignore[attr-defined]
        bias = max((own.bias for own in estimates), default=0.0)
        diagnostics = Diagnostics(
            "sampling" if self.adaptive else "likelihood_weighting",
            COVERAGE * noise + bias,
            max(noise, bias) <= max(GOOD_ENOUGH, aim),
            noise,
            size,
        )
        return Answer(
            [own.term for own in estimates], float(logsumexp(sample.logs) - np.log(sample.count)), diagnostics
        )

    def draws(self, count: int) -> tuple[dict[Hashable, np.ndarray], Diagnostics]:
        """Return `count` unweighted draws of the targets, picked from so many that next to none is repeated."""
        most = min(_MAX_DRAWS * 4, _KEPT_ENTRIES // (len(self.part.targets) + 2))
        stream = self._stream(False, 1 << min(max(2 * count, _FIRST_DRAWS), most).bit_length())
        sample, spent = next(stream)
        while (repeated := np.maximum(count * (weights := softmax(sample.logs)) - 1, 0).sum() / count) > 1e-3:
            if 2 * sample.count > most or 2 * spent > _LAST_RESORT + 1e4 * count:
                break
            sample, spent = stream.send(2 * sample.count)  # type: ignore[attr-defined]
        # In a random order, systematic picks repeat only a draw that is heavier than one in `count`.
        order = self.rng.permutation(len(weights))
        picks = weights[order].cumsum().searchsorted((np.arange(count) + self.rng.random()) / count)
        rows, size = self.rng.permutation(order[np.minimum(picks, len(order) - 1)]), effective_size(weights)
        diagnostics = Diagnostics(
            "sampling", COVERAGE * size**-0.5, repeated < 0.5 and size > _LEAST_EFFECTIVE, size**-0.5, size
        )
        return {v: own[rows] for v, own in sample.values.items()}, diagnostics
