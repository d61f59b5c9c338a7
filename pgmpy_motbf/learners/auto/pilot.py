"""What a pilot is: a smooth conditional distribution that is quick to fit. And stacking, which mixes pilots."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy.special import expit, ndtr

from ..softmax import softmax
from .sample import Inputs

# Steps of EM on the weights. Stopping early spreads them over candidates that are about as good.
_STACKING_STEPS = 20
# The nats that each component must gain, in all and for each row: it slows every use of the mixture.
_COMPONENT_PENALTY, _COMPONENT_PENALTY_A_ROW = 0.04, 2e-4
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
    components : int
        The Gaussians that it adds to every query. A pilot that will be tabulated counts as one.
    """

    pilot: Any
    held_out: np.ndarray
    penalty: float = 0.0
    components: int = 1


def mixed_logs(candidates: Sequence[Candidate], mix: np.ndarray) -> np.ndarray:
    """Return the leave-one-out log density of each row, when the candidates have the weights `mix`."""
    return softmax(np.array([c.held_out + np.log(weight) for c, weight in zip(candidates, mix) if weight]))[1]


def stack(candidates: Sequence[Candidate], weights: np.ndarray) -> np.ndarray:
    """Return the weights w that maximise ``sum_i log(sum_k w[k] * p[k, i])``, for leave-one-out densities p.

    This is the stacking of Smyth and Wolpert, by EM. Candidates that do not pay for their components then leave.

    Examples
    --------
    >>> first, second = np.log([[0.9, 0.1], [0.1, 0.9]])
    >>> stack([Candidate(None, first), Candidate(None, second)], np.array([70.0, 30.0])).round(2)
    array([0.75, 0.25])
    """
    logs, size = np.array([candidate.held_out for candidate in candidates], dtype=float), weights.sum()
    densities = np.exp(np.maximum(logs - logs.max(axis=0), -300.0))
    costs = np.array([c.components for c in candidates]) * (
        _COMPONENT_PENALTY + _COMPONENT_PENALTY_A_ROW * size
    )

    def improved(mixes: np.ndarray, steps: int) -> np.ndarray:
        """Take steps of EM from one mix, or from each of several at once."""
        for _ in range(steps):
            mixes = mixes * ((weights / (mixes @ densities)) @ densities.T) / size
        return mixes

    def score(mixes: np.ndarray) -> np.ndarray:
        return np.log(mixes @ densities) @ weights - (mixes > 0) @ costs

    mix = improved(np.ones(len(logs)), _STACKING_STEPS)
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
