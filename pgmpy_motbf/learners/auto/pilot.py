"""What a pilot is: a smooth conditional distribution that is quick to fit. And stacking, which mixes pilots."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy.special import expit, ndtr

from ..softmax import softmax
from .sample import Inputs

MANY_ROWS = 2500
"""From these rows on, time counts and averaging gains little, so fewer pilots are tried and kept."""

# Steps of EM on the weights, and those before the lightest pilots begin to leave.
_STEPS, _STEPS_WITH_ALL = 60, 25
# The pilots that are kept: each must be tabulated.
_MOST_PILOTS, _MOST_PILOTS_ON_MANY = 5, 3
# Where any number may be kept, EM stops after these steps, which spreads the weight over those about as good.
_EARLY_STOP = 20
# Rows at which stacking and model averaging count equally.
_FEW_ROWS = 60
# The mix must beat the plainest pilot by these nats, and these times the log of the rows, as in BIC.
_MIX_PENALTY, _MIX_PENALTY_A_LOG = 1.0, 0.6
# A lesser weight is not worth tabulating its pilot for.
_LEAST_WEIGHT = 0.03
# The weighted density at which a normal's tail is no longer tabulated.
_NEGLIGIBLE_MASS = 1e-9


class Density(Protocol):
    """A pilot for a continuous child."""

    def logpdf(self, x: np.ndarray, inputs: Inputs) -> np.ndarray:
        """Return the log density at each row."""

    def masses(self, edges: np.ndarray, inputs: Inputs) -> np.ndarray:
        """Return numbers proportional to the probability between `edges`, with axes (bin, row)."""


class Classifier(Protocol):
    """A pilot for a discrete child."""

    def probabilities(self, inputs: Inputs) -> np.ndarray:
        """Return the probability of each state, with axes (state, row)."""


class Candidate(NamedTuple):
    """A fitted pilot, and how well it predicts.

    Attributes
    ----------
    pilot : Density or Classifier
    held_out : ndarray, (row,)
        The log density of each row under the fit to the other rows.
    penalty : float
        Minus its log prior probability, against the plainest candidates', which is zero.
    """

    pilot: Any
    held_out: np.ndarray
    penalty: float = 0.0


def mixed_logs(candidates: Sequence[Candidate], mix: np.ndarray) -> np.ndarray:
    """Return the leave-one-out log density of each row, when the candidates have the weights `mix`."""
    return softmax(np.array([c.held_out + np.log(weight) for c, weight in zip(candidates, mix) if weight]))[1]


def _densities(candidates: Sequence[Candidate]) -> np.ndarray:
    """Return the (candidate, row) leave-one-out densities, relative to each row's best."""
    logs = np.array([candidate.held_out for candidate in candidates], dtype=float)
    return np.exp(np.maximum(logs - logs.max(axis=0), -300.0))


def _em_ratios(mixes: np.ndarray, densities: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the factors by which a step of EM multiplies the weights of one mix, or of each of several."""
    return (weights / (mixes @ densities)) @ densities.T / weights.sum()


def stack(candidates: Sequence[Candidate], weights: np.ndarray) -> np.ndarray:
    """Return a few weights w that maximise ``sum_i log(sum_k w[k] * p[k, i])``, for leave-one-out densities p.

    This is the stacking of Smyth and Wolpert, by EM with steps of twice the length.

    Examples
    --------
    >>> first, second = np.log([[0.9, 0.1], [0.1, 0.9]])
    >>> stack([Candidate(None, first), Candidate(None, second)], np.array([70.0, 30.0])).round(2)
    array([0.75, 0.25])
    """
    densities, mix = _densities(candidates), np.full(len(candidates), 1 / len(candidates))
    most = _MOST_PILOTS if weights.sum() < MANY_ROWS else _MOST_PILOTS_ON_MANY
    for step in range(_STEPS):
        mix *= _em_ratios(mix, densities, weights) ** 2
        used = np.flatnonzero(mix)
        if step >= _STEPS_WITH_ALL and len(used) > most:
            mix[used[np.argsort(mix[used])[: max((len(used) - _MOST_PILOTS_ON_MANY) // 4, 1)]]] = 0.0
        mix /= mix.sum()
    return mix


def stack_with_costs(candidates: Sequence[Candidate], weights: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """Like `stack`, but keep every candidate that gains its cost in nats, by backward elimination."""
    densities = _densities(candidates)

    def improved(mixes: np.ndarray, steps: int) -> np.ndarray:
        for _ in range(steps):
            mixes = mixes * _em_ratios(mixes, densities, weights)
        return mixes

    def score(mixes: np.ndarray) -> np.ndarray:
        return np.log(mixes @ densities) @ weights - (mixes > 0) @ costs

    mix = improved(np.ones(len(candidates)), _EARLY_STOP)
    while np.count_nonzero(mix) > 1:
        without_each = improved(mix * (1 - np.eye(len(mix))[mix > 0]), 2)
        scores = score(without_each)
        if scores.max() < score(mix):
            break
        mix = without_each[scores.argmax()]
    return mix


def cautious_stack(candidates: Sequence[Candidate], weights: np.ndarray) -> np.ndarray:
    """Return the weights of `stack`, drawn toward safer ones where the rows say little.

    Few rows cannot tune a mix, so there it gives way to Bayesian model averaging. And the best candidate with no
    penalty keeps the weight that the mix does not clearly earn: where that is the truth, noise is not fitted.
    """
    scores, size = np.array([weights @ candidate.held_out for candidate in candidates]), weights.sum()
    penalties, stacked = (
        np.array([candidate.penalty for candidate in candidates]),
        1 / (1 + (_FEW_ROWS / size) ** 2),
    )
    mix = stacked * stack(candidates, weights) + (1 - stacked) * softmax(scores - penalties)[0]
    plainest = np.where(penalties == 0, scores, -np.inf).argmax()
    gain = weights @ mixed_logs(candidates, mix) - scores[plainest]
    earned = expit(gain - _MIX_PENALTY - _MIX_PENALTY_A_LOG * np.log(max(size, 1.0)))
    mix *= earned
    mix[plainest] += 1 - earned
    mix[mix < min(_LEAST_WEIGHT, mix.max())] = 0.0
    return mix / mix.sum()


def normal_masses(edges: np.ndarray, weights: np.ndarray, means: np.ndarray, sds: np.ndarray) -> np.ndarray:
    """Return the (bin, row) probabilities of normal mixtures whose parameters have axes (component, row).

    Each component is worked out only on the bins within its reach, which for a sharp density are few.
    """
    rows, bins = weights.shape[1], len(edges) - 1
    masses, starts = np.zeros((rows, bins + 1)), np.arange(rows) * (bins + 1)
    for weight, mean, sd in zip(weights, means, sds):
        reach = sd * np.sqrt(2 * np.log(np.maximum(weight / _NEGLIGIBLE_MASS, 1.0)))
        first = np.clip(edges.searchsorted(mean - reach) - 1, 0, bins - 1)
        counts = np.maximum(np.minimum(edges.searchsorted(mean + reach), bins) - first, 0) * (reach > 0) + 1
        # The edges within reach of each row lie end to end.
        ends = counts.cumsum()
        edge = np.arange(ends[-1]) + (first - ends + counts).repeat(counts)
        below = ndtr((edges[edge] - mean.repeat(counts)) / sd.repeat(counts)) * weight.repeat(counts)
        steps = below[1:] - below[:-1]
        steps[ends[:-1] - 1] = 0.0
        np.add.at(masses.ravel(), (edge + starts.repeat(counts))[:-1], steps)
    # A density that lies wholly past the edges belongs in the nearest bin.
    centres = (weights * means).sum(axis=0)
    masses[np.arange(rows), np.clip(edges.searchsorted(centres) - 1, 0, bins - 1)] += 1e-12
    return masses[:, :-1].T
