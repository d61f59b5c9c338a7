"""What a pilot is: a smooth conditional density, quick to fit, that is then written as polynomials."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import expit, ndtr

from ..softmax import softmax
from .sample import Inputs

# Rows at which stacking and model averaging count equally.
_FEW_ROWS = 60
LOG_ROOT_TWO_PI = 0.5 * np.log(2 * np.pi)


class Density(Protocol):
    """A pilot for a continuous child."""

    def logpdf(self, x: np.ndarray, inputs: Inputs) -> np.ndarray:
        """Return the log density at each row."""

    def masses(self, edges: np.ndarray, inputs: Inputs) -> np.ndarray:
        """Return numbers proportional to the probability between `edges`, with axes (bin, row)."""


class Chances(Protocol):
    """A pilot for a discrete child."""

    def probabilities(self, inputs: Inputs) -> np.ndarray:
        """Return the probability of each state, with axes (state, row)."""


class Candidate(NamedTuple):
    """A fitted pilot, and the log density of each row under the fit to the other rows.

    `doubt` is the nats by which it must beat a plainer candidate to be believed as much.
    """

    pilot: object
    held_out: np.ndarray
    doubt: float = 0.0


def normal_masses(edges: np.ndarray, shares: np.ndarray, means: np.ndarray, sds: np.ndarray) -> np.ndarray:
    """Return the (bin, row) probabilities of normal mixtures whose parameters have axes (component, row).

    Each component is worked out only on the bins within its reach, which for a sharp density are few.
    """
    rows, bins = shares.shape[1], len(edges) - 1
    masses = np.zeros((rows, bins))
    for share, mean, sd in zip(shares, means, sds):
        reach = sd * np.sqrt(2 * np.log(np.maximum(share * 1e9, 1.0)))
        first = np.clip(edges.searchsorted(mean - reach) - 1, 0, bins - 1)
        counts = np.maximum(np.minimum(edges.searchsorted(mean + reach), bins) - first, 0) * (reach > 0) + 1
        row = np.repeat(np.arange(rows), counts)
        edge = np.arange(len(row)) + np.repeat(first - (counts.cumsum() - counts), counts)
        steps = np.diff(ndtr((edges[edge] - mean[row]) / sd[row]) * share[row])
        within = np.flatnonzero(row[1:] == row[:-1])
        masses.ravel()[row[within] * bins + edge[within]] += steps[within]
    # A density that lies wholly past the edges belongs in the nearest bin.
    centres = (shares * means).sum(axis=0)
    masses[np.arange(rows), np.clip(edges.searchsorted(centres) - 1, 0, bins - 1)] += 1e-12
    return masses.T


def stack(candidates: Sequence[Candidate], weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mix of candidates that best predicts held-out rows, and its log density at each.

    Few rows cannot tune a mix, so there it gives way to Bayesian model averaging. And the best candidate that
    is not doubted, the simple answer, keeps the share that the others' gain leaves open: when it is the
    truth, chance does not pull the mix away from it.
    """
    logs, size = np.array([candidate.held_out for candidate in candidates], dtype=float), weights.sum()
    doubts = np.array([candidate.doubt for candidate in candidates])
    peak, scores = logs.max(axis=0), logs @ weights
    densities = np.exp(np.maximum(logs - peak, -300.0))
    shares = np.full(len(logs), 1 / len(logs))
    for turn in range(60):
        shares *= (densities @ (weights / (shares @ densities)) / size) ** 2
        # Every pilot that stays must be written out, so the least useful ones leave in turn.
        used = np.flatnonzero(shares)
        if turn >= 25 and len(used) > (5 if size < 2500 else 3):
            shares[used[np.argsort(shares[used])[: max((len(used) - 3) // 4, 1)]]] = 0.0
        shares /= shares.sum()
    trust = 1 / (1 + (_FEW_ROWS / size) ** 2)
    shares = trust * shares + (1 - trust) * softmax(scores - doubts)[0]
    simple = np.where(doubts == 0, scores, -np.inf).argmax()
    gain = weights @ (np.log(shares @ densities) + peak) - scores[simple]
    belief = expit(gain - 1 - 0.6 * np.log(max(size, 1.0)))
    shares *= belief
    shares[simple] += 1 - belief
    shares[shares < min(0.03, shares.max())] = 0.0
    shares /= shares.sum()
    return shares, np.log(shares @ densities) + peak
