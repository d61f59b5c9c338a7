"""A few draws of each node before any evidence: they check functions, and show where to start looking."""

from collections.abc import Hashable, Mapping

import numpy as np
from scipy.special import ndtri

from ..factors.sampling import choose
from .families import HUGE, Kind
from .laws import Law

TIER = 256
"""The draws in each of three tiers. The first follows the model, and the others have all its noise inflated."""

# The tiers reach 2.9, 4.6 and 9.2 standard deviations.
_INFLATION = np.repeat([1.0, 1.6, 3.2], TIER)
_SCORES = ndtri((np.arange(TIER) + 0.5) / TIER)


class AncestralDraws(dict):
    """Draws of each node given those of its parents, made when they are first asked for.

    Parameters
    ----------
    laws : mapping
        The law of each node. More may be added later.
    ranks : mapping
        A number for each node, which seeds its draws whatever the order in which they are asked for.
    """

    def __init__(self, laws: Mapping[Hashable, Law], ranks: Mapping[Hashable, int]) -> None:
        self._laws, self._ranks = laws, ranks

    def __reduce__(self) -> tuple:
        return type(self), (self._laws, self._ranks)

    def __missing__(self, node: Hashable) -> np.ndarray:
        waiting = [node]
        while waiting:
            law = self._laws[waiting[-1]]
            if absent := [parent for parent in law.parents if parent not in self]:
                waiting += absent
            elif waiting.pop() not in self:
                with np.errstate(all="ignore"):
                    self[law.variable] = self._draw(law, np.random.default_rng(self._ranks[law.variable]))
        return self[node]

    def _draw(self, law: Law, rng: np.random.Generator) -> np.ndarray:
        raise NotImplementedError


class Prior(AncestralDraws):
    """The (3 * `TIER`,) draws of each node."""

    def _draw(self, law: Law, rng: np.random.Generator) -> np.ndarray:
        if law.kind is Kind.STATES:
            table = np.broadcast_to(law.probabilities(self).T, (3 * TIER, law.axis.size))  # type: ignore[union-attr]
            return choose(np.nan_to_num(table, nan=1.0) ** (_INFLATION[:, None] ** -2), rng)
        if law.kind is Kind.FORMULA:
            draws = np.broadcast_to(law.value(self), 3 * TIER)
        else:
            scores = rng.permuted(np.tile(_SCORES, (3, 1)), axis=1).ravel()
            draws = np.clip(law.quantile(scores * _INFLATION, self), -HUGE, HUGE)
        # A function need not be valid as far out as the last tier.
        return np.where(np.isnan(draws), np.tile(draws[:TIER], 3), draws)

    def range(self, node: Hashable) -> tuple[float, float]:
        """Return the ends of a continuous node's domain: its bounds, or else how far its draws go."""
        lower, upper = self._laws[node].axis.domain  # type: ignore[union-attr]
        return (
            lower if np.isfinite(lower) else float(self[node].min()),
            upper if np.isfinite(upper) else float(self[node].max()),
        )
