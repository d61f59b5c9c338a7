"""What a pilot is: a smooth conditional density, quick to fit, that is then written as polynomials."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import ndtr

from .sample import Inputs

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
    """A fitted pilot, and the log density of each row under the fit to the other rows."""

    pilot: object
    held_out: np.ndarray


def softmax(logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the softmax over the first axis, and the log of its denominator."""
    peak = logits.max(axis=0)
    shares = np.exp(np.maximum(logits - peak, -300.0))
    total = shares.sum(axis=0)
    shares /= total
    return shares, peak + np.log(total)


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

    The first candidate is the simple answer. It keeps the share that the others' gain leaves in doubt, so that
    with little data, or when it is the truth, chance does not pull the mix away from it.
    """
    logs = np.array([candidate.held_out for candidate in candidates])
    peak = logs.max(axis=0)
    densities, size = np.exp(np.maximum(logs - peak, -300.0)), weights.sum()
    shares = np.full(len(logs), 1 / len(logs))
    for _ in range(40):
        shares *= (densities @ (weights / (shares @ densities)) / size) ** 2
        shares /= shares.sum()
    gain = weights @ (np.log(shares @ densities) + peak - logs[0])
    belief = 1 / (1 + np.exp(np.clip(1 + 0.7 * np.log(max(size, 1.0)) - gain, -50, 50)))
    shares *= belief
    shares[0] += 1 - belief
    shares[shares < min(0.03, shares.max())] = 0.0
    shares /= shares.sum()
    return shares, np.log(shares @ densities) + peak
