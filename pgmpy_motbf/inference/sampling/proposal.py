"""What draws are made from: a mixture of Gaussians over the nodes' noise, each with its own tilt of their states.

Under the model every noise is standard normal, so the prior is the `STANDARD` component.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtri

from ...cpds.families import picked

# A noise that jumps is stretched this much, which takes it as far as floating point holds probabilities.
_JUMP = 6.0
# So many ratios of probabilities, each under 1e30, can be multiplied before their log must be taken.
_SAFE_PRODUCT = 8


@dataclass(frozen=True, eq=False)
class Component:
    """The distribution of ``mean + root @ noise``, and of states.

    Attributes
    ----------
    mean : ndarray, (dimension, 1), or float
    root : ndarray, (dimension, dimension), or float
    jumps : float
        The probability that any one noise is far out. That finds the tail of a sum of heavy tails, or the
        failure of any one of many parts.
    evenness : float
        The probability that any one choice is made evenly among its possible states, however rare they are.
    tilts : dict
        For some choices, the factor on each state's probability.
    """

    mean: Any = 0.0
    root: Any = 1.0
    jumps: float = 0.0
    evenness: float = 0.0
    tilts: Mapping[Hashable, np.ndarray] = field(default_factory=dict)

    @cached_property
    def _inverse(self) -> Any:
        return np.linalg.inv(self.root) if np.ndim(self.root) else 1 / self.root

    @cached_property
    def _knee(self) -> float:
        return float(-ndtri(self.jumps / 2))

    def whitened(self, scores: np.ndarray) -> np.ndarray:
        """Return the noise that gives (dimension, draw) scores."""
        return np.dot(self._inverse, scores - self.mean) if self is not STANDARD else scores.copy()

    def scores(self, noise: np.ndarray) -> np.ndarray:
        """Return draws, from (dimension, draw) standard normal ones."""
        if self.jumps:
            noise = noise + (_JUMP - 1) * (noise - np.clip(noise, -self._knee, self._knee))
        return self.mean + np.dot(self.root, noise)

    def log_density(self, scores: np.ndarray) -> np.ndarray:
        """Return the log density at (dimension, draw) scores, less the constant of a standard normal."""
        noise = self.whitened(scores)
        logs = -(np.linalg.slogdet(self.root)[1] if np.ndim(self.root) else len(scores) * np.log(self.root))
        if self.jumps:
            beyond = noise - np.clip(noise, -self._knee, self._knee)
            logs = logs - np.log(_JUMP) * np.count_nonzero(beyond, axis=0)
            noise -= (1 - 1 / _JUMP) * beyond
        return logs - 0.5 * np.einsum("ij,ij->j", noise, noise)

    def widened(self, factor: float, jumps: float = 0.0) -> "Component":
        """Return the component with all its noise multiplied."""
        return replace(self, root=self.root * factor, jumps=jumps)


STANDARD = Component()


Mixture = list[tuple[float, Component]]
"""Components and their weights."""


def scaled(weight: float, mixture: Mixture) -> Mixture:
    """Return a mixture as a part, of this weight, of a larger one."""
    return [(weight * inner, component) for inner, component in mixture]


class Proposal:
    """A mixture of components. A draw is weighted by the whole mixture's density (the balance heuristic)."""

    def __init__(self, mixture: Mixture) -> None:
        weights, self.components = zip(*mixture)
        self.weights = np.array(weights) / sum(weights)

    def draw(self, uniforms: np.ndarray, dimensions: int) -> tuple[np.ndarray, "Choices"]:
        """Return (dimension, draw) scores, and what is to pick the states, from points in the unit cube."""
        members = self.weights.cumsum()[:-1].searchsorted(uniforms[0])
        scores = ndtri(uniforms[1 : 1 + dimensions])
        for number, component in enumerate(self.components if dimensions else ()):
            if component is not STANDARD:
                rows = np.flatnonzero(members == number)
                scores[:, rows] = component.scores(scores.take(rows, axis=1))
        return scores, Choices(self, members, uniforms[1 + dimensions :])

    def log_ratio(self, scores: np.ndarray, choices: "Choices") -> np.ndarray:
        """Return the log of the mixture's density over the model's, for the scores and the states that were picked."""
        logs = choices.log_ratios() + np.log(self.weights)[:, None]
        for row, component in zip(logs, self.components):
            row += component.log_density(scores)
        peak = logs.max(axis=0)
        logs -= peak
        total = np.exp(np.maximum(logs, -50.0, out=logs), out=logs).sum(axis=0)
        return peak + np.log(total) + 0.5 * np.einsum("ij,ij->j", scores, scores)


class Choices:
    """Picks the states of one batch of draws, and keeps what each component's probability of them is.

    Attributes
    ----------
    made : dict
        For each choice, the model's (state, draw or 1) probabilities and the positions that were picked.
    """

    def __init__(self, proposal: Proposal, members: np.ndarray, uniforms: np.ndarray) -> None:
        self._components, self._members, self._uniforms = proposal.components, members, uniforms
        self._logs = np.zeros((len(self._components), len(members)))
        self._ratios = np.ones(self._logs.shape)
        self.made: dict[Hashable, tuple[np.ndarray, np.ndarray]] = {}

    def uniform(self) -> np.ndarray:
        """Return the next coordinate of the points."""
        first, self._uniforms = self._uniforms[0], self._uniforms[1:]
        return first

    def pick(self, name: Hashable, probabilities: np.ndarray) -> np.ndarray:
        """Return a state for each draw, where the model has these (state,) or (state, draw) probabilities."""
        table = np.nan_to_num(probabilities.reshape(len(probabilities), -1), nan=1 / len(probabilities))
        tilts = np.array([component.tilts.get(name, np.ones(len(table))) for component in self._components])
        evenness = np.array([[component.evenness] for component in self._components])
        even, totals = (table > 0) / np.maximum((table > 0).sum(axis=0), 1), np.maximum(tilts @ table, 1e-300)
        if table.shape[1] == 1:
            # One small table then serves all draws.
            proposed = (1 - evenness) * tilts * table.T / totals + evenness * even.T
            cumulative = proposed.cumsum(axis=1).T.take(self._members, axis=1)
        else:
            flat, rest = evenness[self._members, 0], picked(totals, self._members)
            cumulative = ((1 - flat) / rest * tilts.T[:, self._members] * table + flat * even).cumsum(axis=0)
        codes = (cumulative[:-1] <= self.uniform() * cumulative[-1]).sum(axis=0)
        if table.shape[1] == 1:
            self._ratios *= (proposed / np.maximum(table.T, 1e-30)).take(codes, axis=1)
        else:
            self._ratios *= (1 - evenness) * tilts[:, codes] / totals + evenness * (
                picked(even, codes) / np.maximum(picked(table, codes), 1e-30)
            )
        self.made[name] = table, codes
        if len(self.made) % _SAFE_PRODUCT == 0:
            self.log_ratios()
        return codes

    def log_ratios(self) -> np.ndarray:
        """Return the (component, draw) logs of the probability of the picks, over that under the model."""
        if self.made:
            self._logs += np.log(np.clip(self._ratios, 1e-300, 1e300))
            self._ratios.fill(1.0)
        return self._logs
