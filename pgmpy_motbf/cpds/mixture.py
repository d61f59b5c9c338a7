"""A number given its parents, as a mixture of Gaussians on some scale, cut to its support."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from ..bases import Scale
from .additive import Additive, Inputs
from .families import LOG_ROOT_TWO_PI, log_normal_mass, truncated_normal

# Standard deviations from a bound past which a component's lost mass, 1e-9, is not worked out.
_REACH = 6.0
# Steps of a search for a quantile, each of which at least halves its bracket, and the error in normal scores allowed.
_ROOT_STEPS, _ROOT_ERROR = 80, 1e-9
_NEARLY_ALL = 0.95


def softmax(logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the softmax over the first axis, and the log of its denominator. SciPy would take two passes."""
    peak = logits.max(axis=0)
    weights = logits - peak
    # Stopping well short of underflow keeps products of weights clear of slow subnormal numbers.
    np.exp(np.maximum(weights, -30.0 if weights.dtype == np.float32 else -300.0, out=weights), out=weights)
    total = weights.sum(axis=0)
    weights *= 1 / total
    return weights, peak + np.log(total)


def pick(weights: np.ndarray, uniforms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Choose among (option, point) `weights` by inversion; return the choices, and new uniforms: the places in them."""
    ends, points = np.array(weights), np.arange(len(uniforms))
    # Along a first axis, this is several times as fast as `cumsum`.
    for before, row in pairwise(ends):
        row += before
    places = uniforms * ends[-1]
    chosen = (ends[:-1] <= places).sum(axis=0)
    rest = 1 - (ends[chosen, points] - places) / np.maximum(weights[chosen, points], 1e-300)
    return chosen, rest.clip(1e-12, 1 - 1e-12)


class Components(NamedTuple):
    """Mixtures of Gaussians, with axes (component, point), of which only the part between two `ends` counts."""

    weights: np.ndarray
    means: np.ndarray
    sds: np.ndarray
    ends: tuple[Any, Any]

    def take(self, points: np.ndarray) -> "Components":
        """Return the mixtures at some points."""
        low, high = (end[points] if np.ndim(end) else end for end in self.ends)
        return Components(self.weights[:, points], self.means[:, points], self.sds[:, points], (low, high))

    def masses(self) -> np.ndarray:
        """Return the weight of each component that lies between the ends."""
        masses, reach = self.weights.copy(), _REACH * self.sds
        near = np.flatnonzero((self.means - reach < self.ends[0]) | (self.means + reach > self.ends[1]))
        means, sds, points = self.means.ravel()[near], self.sds.ravel()[near], near % masses.shape[1]
        low, high = (((end[points] if np.ndim(end) else end) - means) / sds for end in self.ends)
        masses.ravel()[near] *= ndtr(np.minimum(high, -low)) - ndtr(np.minimum(low, -high))
        return np.maximum(masses, 1e-200, out=masses)

    def heights(self, t: np.ndarray) -> np.ndarray:
        """Return the density at `t` of the mixture before it is cut."""
        terms = (t - self.means) / self.sds
        terms *= -0.5 * terms
        np.exp(np.maximum(terms, -600.0, out=terms), out=terms)
        terms *= self.weights
        terms /= self.sds
        return terms.sum(axis=0) * np.exp(-LOG_ROOT_TWO_PI)

    def tail(self, t: np.ndarray, upper: Any) -> np.ndarray:
        """Return the weight from the lower end to `t` or, where `upper`, from there to the upper end."""
        sign, end = np.where(upper, -1.0, 1.0), np.where(upper, self.ends[1], self.ends[0])
        up_to, lost = (ndtr(sign * (at - self.means) / self.sds) for at in (t, end))
        return np.maximum((self.weights * (up_to - lost)).sum(axis=0), 0.0)

    def solve(self, tails: np.ndarray, upper: np.ndarray) -> np.ndarray:
        """Return where `tail` is a given fraction of the whole, by Newton's method on normal scores in a bracket."""
        masses, sign = self.masses(), np.where(upper, -1.0, 1.0)
        totals, wanted = masses.sum(axis=0), sign * ndtri(tails.clip(1e-300, 1 - 1e-16))
        low, high = (np.full(len(tails), end) for end in self.ends)
        # At an end the normal score is infinite, and Newton's steps would only creep away from it.
        margin = np.minimum(self.sds.min(axis=0), high - low) / 100
        found = np.clip(
            (masses * (self.means + wanted * self.sds)).sum(axis=0) / totals, low + margin, high - margin
        )
        open_points, part = np.arange(len(tails)), self
        for _ in range(_ROOT_STEPS):
            t, at = found[open_points], open_points
            scores = sign[at] * ndtri((part.tail(t, upper[at]) / totals[at]).clip(1e-305, 1 - 1e-16))
            gaps = scores - wanted[at]
            low[at], high[at] = np.where(gaps < 0, t, low[at]), np.where(gaps > 0, t, high[at])
            moved = t - gaps * np.exp(-0.5 * scores**2 - LOG_ROOT_TWO_PI) * totals[at] / (
                part.heights(t) + 1e-300
            )
            inside = (moved > low[at]) & (moved < high[at])
            found[at] = np.where(
                inside, moved, np.where(np.abs(gaps) < _ROOT_ERROR, t, (low[at] + high[at]) / 2)
            )
            # Newton's error is about the square of the last.
            still = np.flatnonzero(((gaps**2 > _ROOT_ERROR / 100) | ~inside) & (found[at] != t))
            if not len(still):
                break
            open_points, part = at[still], part.take(still)
        return found

    def draw(self, uniforms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return a draw for each uniform number, which picks a component and a place in it; and the total masses."""
        chosen, rest = pick(masses := self.masses(), uniforms)
        mean, sd = (values[chosen, np.arange(len(chosen))] for values in (self.means, self.sds))
        low, high = ((end - mean) / sd for end in self.ends)
        scores, near = ndtri(rest), np.flatnonzero((low > -_REACH) | (high < _REACH))
        scores[near] = truncated_normal(low[near], high[near], np.log(rest[near]), np.log1p(-rest[near]))
        return mean + sd * np.clip(scores, low, high), masses.sum(axis=0)


@dataclass(frozen=True, eq=False)
class Experts:
    """A mixture of experts: Gaussians of fixed `sds`, whose softmax gates and means depend on the inputs.

    Attributes
    ----------
    share : float
        Their weight together.
    functions : Additive
        The logit of each gate, which is quadratic in the readings, and then each mean, which is linear.
    sds : ndarray, (expert,)
    relative : bool
        Whether they describe the standardised residual, and not the number itself.
    """

    share: float
    functions: Additive
    sds: np.ndarray
    relative: bool


@dataclass(frozen=True, eq=False)
class Mixture:
    """``scale(x) = location + spread * noise``, mixed with any `experts`, and cut to the `support`.

    Attributes
    ----------
    scale : Scale
    support : (float, float)
    location : Additive
    log_spread : Additive
        Its last input is the location.
    limits : ndarray, (2, 2)
        The least and greatest location, and log spread.
    noise : ndarray, (3, component)
        Weights, means and standard deviations. With the experts' weights, the weights sum to one.
    experts : tuple of Experts
        All have the same terms.
    """

    scale: Scale
    support: tuple[float, float]
    location: Additive
    log_spread: Additive
    limits: np.ndarray
    noise: np.ndarray
    experts: tuple[Experts, ...] = ()

    @property
    def is_plain(self) -> bool:
        """Whether at most two Gaussians, with no experts, hold nearly all the mass."""
        return not self.experts and np.sort(self.noise[0])[-2:].sum() > _NEARLY_ALL

    def locate(self, inputs: Inputs) -> tuple[np.ndarray, np.ndarray]:
        """Return the location and the spread at each point."""
        location = self.location(inputs)[0].clip(*self.limits[0])
        return location, np.exp(self.log_spread(inputs.followed_by(location))[0].clip(*self.limits[1]))

    @property
    def size(self) -> int:
        """The number of components."""
        return self.noise.shape[1] + sum(len(group.sds) for group in self.experts)

    def components(self, inputs: Inputs) -> Components:
        """Return the mixture at each point, on the scale."""
        (location, spread), start = self.locate(inputs), self.noise.shape[1]
        weights, means, sds = np.empty((3, self.size, inputs.size))
        weights[:start], sds[:start] = self.noise[0, :, None], self.noise[2, :, None] * spread
        means[:start] = location + self.noise[1, :, None] * spread
        terms = self.experts[0].functions.terms(inputs) if self.experts else np.empty(0)
        for group in self.experts:
            gates, lines = group.functions.coefs.reshape(2, len(group.sds), -1)
            rows, linear = slice(start, start := start + len(group.sds)), len(group.functions.readings)
            np.multiply(softmax(gates[:, 1:] @ terms + gates[:, :1])[0], group.share, out=weights[rows])
            centres = lines[:, 1 : 1 + linear] @ terms[:linear] + lines[:, :1]
            # Far from its rows, an expert's line says nothing.
            np.clip(
                location + spread * centres if group.relative else centres, *self.limits[0], out=means[rows]
            )
            sds[rows] = group.sds[:, None] * (spread if group.relative else 1.0)
        return Components(weights, means, sds, (self.scale(self.support[0]), self.scale(self.support[1])))

    def mean(self, components: Components) -> np.ndarray:
        """Return the mean of each mixture, in the variable's own units."""
        weights, means, sds, ends = components
        low, high = ((end - means) / sds for end in ends)
        total = (weights * np.exp(log_normal_mass(low, high))).sum(axis=0)
        if self.scale.linear:
            moments = means * np.exp(log_normal_mass(low, high))
            moments += sds * (np.exp(-0.5 * low**2) - np.exp(-0.5 * high**2)) * np.exp(-LOG_ROOT_TWO_PI)
        else:
            up, down = (
                np.exp(s * means + sds**2 / 2 + log_normal_mass(low - s * sds, high - s * sds))
                for s in (1, -1)
            )
            moments = (up - down) / 2
        return self.scale.centre + self.scale.width * (weights * moments).sum(axis=0) / total
