"""Drawing from an adapted proposal until the answer is steady."""

from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import logsumexp, softmax

from ...cpds import TIER, Kind
from ...projection.draws import (
    COVERAGE,
    REPLICATES,
    Draws,
    Estimate,
    estimate,
    joint_estimate,
    standard_errors,
)
from ..givens import DegenerateError
from ..part import Answer, Diagnostics, Part, of_draws
from .adaptation import MAX_FOCUSED, NoDrawsError, adapted
from .fitting import effective_size
from .guided import GuidedSource
from .points import Points
from .proposal import STANDARD, Proposal
from .source import Effort, Source

# The relative standard error that is aimed at in the tails, for each one in the bulk.
_TAIL_AIM = 2.0
# A lower tolerance than this lowers the aims in proportion.
_USUAL_TOLERANCE = 1e-4
# Nanoseconds that a draw of a target takes to sort and to sum.
_ESTIMATE_COST = 250.0
_MAX_DRAWS = 2**21
# Values that are kept over all batches.
_KEPT_ENTRIES = 2**25
# The fraction of a prior's spread within which a root is found.
_JITTER = 1e-10
# Fewer effective draws than this cannot be trusted to show their own error.
_LEAST_EFFECTIVE = 200
# The fraction of effective draws below which a softer look-ahead is tried.
_INEFFICIENT = 0.1
# The draws that an error needs go as this power of it: quasi-random errors fall faster than the square root.
_RATE = 1.7
# The near tails are worth so many times as long. An error past this part of what warns is worth all the time allowed.
_TAIL_PATIENCE, _NEAR_WARNING = 4, 0.6
# The draws double at most so many times between two looks at the error.
_MAX_DOUBLINGS = 4
# The fraction of unweighted draws that are repeats: what is aimed at, and what comes with a warning.
_FEW_REPEATS, _MANY_REPEATS = 1e-3, 0.1
# Nanoseconds that each unweighted draw may take.
_DRAW_PATIENCE = 1e4
# A root is found by one draw in so many, and its draws span at most so many times the jitter. A density's are sparser.
_ROOT_EVERY, _ROOT_SPAN = 500, 100


@dataclass(eq=False)
class _Sample:
    """The draws so far that fit the evidence: their log weights, their replicates and their targets' values."""

    part: Part
    source: Source | GuidedSource
    proposal: Any
    points: Points
    count: int = 0
    work: float = 0.0
    columns: list[np.ndarray] = field(default_factory=list)

    def grow(self, count: int) -> None:
        """Draw until there have been `count`."""
        source, parts = self.source, [self.columns] if self.columns else []
        targets, before = self.part.targets, source.work
        self.work += _ESTIMATE_COST * (count - self.count) * len(targets)
        while size := min(count - self.count, source.most_at_once):
            batch = source.batch(self.proposal, size, self.points)
            rows = np.flatnonzero(batch.logs > -np.inf)
            parts.append([batch.logs[rows], rows % REPLICATES, *(batch.values[v][rows] for v in targets)])
            self.count += size
        self.columns = [np.concatenate(column) for column in zip(*parts)]
        self.work += source.work - before
        if not len(self.columns[0]):
            raise NoDrawsError

    @property
    def efficiency(self) -> float:
        """The fraction of the draws that is effective."""
        return effective_size(softmax(self.columns[0])) / self.count

    def or_softer(self, count: int) -> "_Sample":
        """Return these guided draws, or `count` with a softer look-ahead if that is more efficient."""
        rival = _Sample(self.part, self.source, self.proposal.softened(), self.source.points())
        with suppress(NoDrawsError):
            rival.grow(count)
            return max(self, rival, key=lambda sample: sample.efficiency)
        return self

    @property
    def values(self) -> dict[Hashable, np.ndarray]:
        """Those of each target."""
        return dict(zip(self.part.targets, self.columns[2:]))


def _without_jitter(values: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Make one value of each of the roots that many draws have found, each to its own last digits."""
    order = np.argsort(values)
    x, width = values[order], _JITTER * np.ptp(np.quantile(prior[:TIER], [0.1, 0.9]))
    starts = np.flatnonzero(np.diff(x, prepend=-np.inf) > width)
    sizes = np.diff(starts, append=len(x))
    common = sizes > len(x) / _ROOT_EVERY
    for start, size in zip(starts[common], sizes[common]):
        if x[start + size - 1] < x[start] + _ROOT_SPAN * width:
            x[start : start + size] = np.round(x[start + size // 2], -int(np.floor(np.log10(width))))
    return x[np.argsort(order)]


@dataclass(eq=False)
class Sampler:
    """Importance sampling of a part.

    Attributes
    ----------
    part : Part
    rng : Generator
    adaptive : bool
        If False, draws come from the prior: that is likelihood weighting.
    """

    part: Part
    rng: np.random.Generator
    adaptive: bool = True

    @cached_property
    def _is_guided(self) -> bool:
        return self.adaptive and GuidedSource.serves(self.part)

    @cached_property
    def _effort(self) -> Effort:
        """That of the source, for the model's tolerance."""
        effort, tolerance = (GuidedSource if self._is_guided else Source).effort, self.part.network.tolerance
        care = max(_USUAL_TOLERANCE / tolerance, 1.0)
        return effort._replace(
            aim=max(effort.aim / care, tolerance / COVERAGE), patience=care * effort.patience
        )

    def _start(self, tails: bool, count: int, quasi: bool = True, closed: bool = True) -> _Sample:
        """Adapt a proposal, and return its first `count` draws."""
        if self._is_guided:
            guided, ahead = GuidedSource.piloted(self.part, self.rng)
            (sample := _Sample(self.part, guided, ahead, guided.points(quasi), work=guided.work)).grow(count)
            return sample
        source, proposal = Source.of(self.part, self.rng, closed), Proposal([(1.0, STANDARD)])
        try:
            if self.adaptive:
                source, proposal = adapted(source, tails)
            sample = _Sample(self.part, source, proposal, source.points(quasi))
            sample.grow(count)
        except DegenerateError:
            return self._start(tails, count, quasi, closed=False)
        return sample

    @property
    def _most_kept(self) -> int:
        return _KEPT_ENTRIES // (len(self.part.targets) + 2)

    def _estimates(self, sample: _Sample, weights: np.ndarray, joint: bool) -> list[Estimate]:
        network, found, rows = self.part.network, {}, weights > 0
        for target, values in sample.values.items():
            inputs = network.ancestral([target]).intersection(self.part.unknown)
            countable = network.laws[target].kind is Kind.COUNT or all(
                network.laws[v].kind is not Kind.DENSITY for v in inputs
            )
            if isinstance(sample.source, Source) and sample.source.equations.pivots and values.dtype == float:
                values = _without_jitter(values, network.prior[target])
            draws = Draws(values, weights, sample.columns[1])
            found[target] = estimate(
                target, network.axes[target], draws if rows.all() else draws.take(rows), countable
            )
        if joint and len(found) > 1:
            return [joint_estimate(found, sample.values, weights)]
        return list(found.values())

    def _doublings(self, sample: _Sample, noise: float, focused: list[Estimate], most: int) -> int:
        """Return how often to double the draws, for their `noise` and that in the tails of the `focused` estimates."""
        effort = self._effort
        growth = max([noise, *(found.far_noise / _TAIL_AIM for found in focused)]) / effort.aim
        patience = effort.patience
        if noise > _NEAR_WARNING * effort.good_enough:
            patience = effort.last_resort
        elif any(found.tail_noise > _TAIL_AIM * effort.aim for found in focused):
            patience *= _TAIL_PATIENCE
        room = min(most / sample.count, min(patience, effort.last_resort) / sample.work)
        return int(min(np.ceil(_RATE * np.log2(growth)), np.log2(room), _MAX_DOUBLINGS)) if growth > 1 else 0

    def answer(self, joint: bool, least: int = 0, most: int = _MAX_DRAWS, tails: bool = True) -> Answer:
        """Return the posteriors of the targets from `least` to `most` draws, which may be aimed at `tails`."""
        effort, tails = self._effort, tails and not self._is_guided
        first = -(-max(min(effort.first_draws, most), least) // REPLICATES) * REPLICATES
        most = max(first, min(most, self._most_kept))
        sample, may_soften = self._start(tails, first), self._is_guided
        while True:
            if may_soften and sample.efficiency < _INEFFICIENT:
                sample, may_soften = sample.or_softer(first), False
            logs, replicates, *_ = sample.columns
            weights = softmax(logs)
            estimates, size = self._estimates(sample, weights, joint), effective_size(weights)
            totals = np.bincount(replicates, weights, REPLICATES)
            of_evidence = float(standard_errors(totals, np.full(REPLICATES, 1 / REPLICATES)))
            noise = max((found.noise for found in estimates), default=of_evidence)
            noise = max(noise, size**-0.5 * (size < _LEAST_EFFECTIVE))
            focused = estimates if tails and len(estimates) <= MAX_FOCUSED else []
            if (doublings := self._doublings(sample, noise, focused, most)) < 1:
                break
            sample.grow(sample.count << doublings)
        bias = max((found.bias for found in estimates), default=0.0)
        method = "sampling" if self.adaptive else "likelihood_weighting"
        converged = max(noise, bias) <= max(effort.good_enough, effort.aim)
        return Answer(
            [found.term for found in estimates],
            float(logsumexp(logs) - np.log(sample.count)),
            Diagnostics(method, float(COVERAGE * noise + bias), bool(converged), float(noise), float(size)),
        )

    def draws(self, count: int) -> tuple[dict[Hashable, np.ndarray], Diagnostics]:
        """Return `count` unweighted draws of the targets, picked from so many that next to none is repeated."""
        first = min(max(2 * count, self._effort.first_draws), max(self._most_kept, count))
        # Quasi-random draws lie on lattices, which would pass for dependence between the targets.
        sample = self._start(False, 1 << first.bit_length(), quasi=False)
        patience = self._effort.last_resort + _DRAW_PATIENCE * count
        while True:
            weights = softmax(sample.columns[0])
            repeated = np.maximum(count * weights - 1, 0).sum() / count
            if repeated <= _FEW_REPEATS or 2 * sample.count > self._most_kept or 2 * sample.work > patience:
                break
            sample.grow(2 * sample.count)
        # In a random order, systematic picks repeat only a draw that is heavier than one in `count`.
        order = self.rng.permutation(len(weights))
        picks = weights[order].cumsum().searchsorted((np.arange(count) + self.rng.random()) / count)
        rows, size = self.rng.permutation(order[np.minimum(picks, len(order) - 1)]), effective_size(weights)
        trusted = repeated < _MANY_REPEATS and size > _LEAST_EFFECTIVE
        return {v: values[rows] for v, values in sample.values.items()}, of_draws("sampling", size, trusted)
