"""The pilot of a continuous child: many quick candidates, mixed as held-out rows prefer."""

from dataclasses import dataclass

import numpy as np

from ..softmax import softmax
from .edges import LogPolynomial, edge_candidates
from .experts import Gating, grow_experts
from .features import Design, Standardised
from .pilot import Candidate, Density, stack
from .regression import Regression, curved_regression, plain_regression
from .sample import Inputs, Sample
from .scales import Scale, best_scale, candidate_scales, log_scale

# The share of a conditional's mass that is kept for wild values when the data are plainly Gaussian. More
# would outweigh the Gaussian's own tail two standard deviations past the data, and turn posterior means back.
GAUSSIAN_OUTLIERS = 1e-10


@dataclass(frozen=True)
class Mixture:
    """A weighted mix of pilots.

    Attributes
    ----------
    outliers : float
        The probability to keep for values that no pilot expects.
    edges : tuple of float
        Where the density jumps.
    score, size : float
        The log-likelihood of held-out rows, and their weight.
    """

    pilots: list[Density]
    shares: np.ndarray
    outliers: float = GAUSSIAN_OUTLIERS
    edges: tuple[float, ...] = ()
    score: float = 0.0
    size: float = 0.0

    def logpdf(self, x: np.ndarray, inputs: Inputs) -> np.ndarray:
        logs = np.array([pilot.logpdf(x, inputs) for pilot in self.pilots])
        return softmax(logs + np.log(self.shares)[:, None])[1]

    def masses(self, edges: np.ndarray, inputs: Inputs) -> np.ndarray:
        total = np.zeros((len(edges) - 1, inputs.rows))
        for pilot, share in zip(self.pilots, self.shares):
            own = pilot.masses(edges, inputs)
            total += own * (share / own.sum(axis=0))
        return total


def best_scales(sample: Sample, curves: Standardised) -> tuple[Scale, Standardised]:
    """Return the scale of the child and those of the parents between which the relation is most nearly linear."""
    part = sample.take(slice(3000))
    own = candidate_scales(part.x, part.weights)
    others = [candidate_scales(z, part.weights) for z in part.inputs.numbers]
    choices = dict.fromkeys(
        [tuple(s[0] for s in others), tuple(map(log_scale, others)), tuple(curves.scales)]
    )
    trends = [Standardised(sample, scales) for scales in choices]
    found = [best_scale(own, part.x, part.weights, Design(trend)(part.inputs)) for trend in trends]
    best = int(np.argmax([score - 1.0 * (at > 0) for at, (_, score) in enumerate(found)]))
    return found[best][0], trends[best]


def _plain_serves(sample: Sample, plain: Scale, other: Scale, design: Design) -> bool:
    part = sample.take(slice(3000))
    return best_scale([plain, other], part.x, part.weights, design(part.inputs))[0].linear


def waves(sample: Sample) -> int:
    """Return how many smooth terms a parent is worth."""
    return int(np.clip(1.6 * sample.size**0.25, 3, 16))


def fit_density(
    sample: Sample, support: tuple[float, float], one_peak: bool = False, guess_edges: bool = True
) -> Mixture:
    """Fit candidates for a child within `support` and a few parents, and mix them.

    With `one_peak` they are only linear regressions on a fitting scale. Without `guess_edges` none ends abruptly.
    """
    inputs, weights = sample.inputs, sample.weights
    conditional, alone = bool(len(inputs.numbers) or inputs.sizes), Gating(None)
    curves = Standardised.symmetric(sample)
    gating = Gating(curves, inputs.sizes)
    scale, trend = best_scales(sample, curves)
    plain = plain_regression(sample)
    changed = not all(own.linear for own in (scale, *trend.scales))
    straight = Regression(sample, scale, Design(trend)) if changed else plain
    if one_peak:
        runs = [(base, alone, 1) for base in dict.fromkeys([plain, straight])]
        return _mixed(grow_experts(runs, sample, support), weights, ())
    runs = [(plain, alone, 2 if conditional else 18)]
    if changed:
        runs.append((straight, alone, 1 if conditional else 18))
    if conditional and sample.size >= 20:
        design = Design(trend, curves, waves(sample), interactions=True)
        spread_design = Design(curves, curves, waves(sample) // 2 + 1, reach=0.0)
        # A scale that merely straightens a bend would distort the noise about a curve that follows it.
        tested = not scale.linear and sample.size >= 200
        needless = tested and _plain_serves(sample, plain.scale, scale, design)
        curved = curved_regression(sample, plain.scale if needless else scale, design, spread_design)
        runs += [(curved, alone, 3), (curved, gating, 18), (straight, gating, 18)]
    candidates = grow_experts(runs, sample, support)
    if not guess_edges:
        return _mixed(candidates, weights, ())
    edges, edged = edge_candidates(sample, Design(plain.design.trend, reach=0.0), support)
    return _mixed([*candidates, *edged], weights, edges)


def _mixed(candidates: list[Candidate], weights: np.ndarray, edges: tuple[float, ...]) -> Mixture:
    size = weights.sum()
    shares, held_out = stack(candidates, weights)
    outliers = GAUSSIAN_OUTLIERS + 2 * (1 - shares[0]) ** 6 / (size + 10)
    # A handful of rows leaves the spread itself in doubt, which gives a prediction long tails.
    outliers += (3.5 / max(size, 3.5)) ** 4 / (1 + (size / 100) ** 4)
    edged = np.array([isinstance(candidate.pilot, LogPolynomial) for candidate in candidates])
    if shares[edged].any():
        # A new row falls past the sample's edge about once in as many rows as the sample has.
        smooth = np.where(edged, -np.inf, [weights @ candidate.held_out for candidate in candidates])
        shares[smooth.argmax()] += max(min(3 / size, 0.03) - shares[~edged].sum(), 0.0)
    used = np.flatnonzero(shares)
    pilots: list = [candidates[at].pilot for at in used]
    return Mixture(
        pilots,
        shares[used] / shares.sum(),
        outliers,
        edges if edged[used].any() else (),
        weights @ held_out,
        size,
    )
