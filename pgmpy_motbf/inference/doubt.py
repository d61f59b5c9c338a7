"""Telling when evidence leans on parts of converted CPDs that are not accurate.

Each converted CPD has a shadow, which differs from it by about its own error. Evidence is refused if the
shadows give it another probability. That costs a second integration, which ordinary evidence is spared.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence

import numpy as np

from ..bases import Axis, States
from ..engine import Term, Total
from .network import Network

# Evidence is ordinary if its density is within this many nats of the most that the CPDs could give it,
# and half a nat for each value, up to a few: a lone Gaussian value is then within four sd.
_SURPRISE, _FEW = 7.5, 8

RARE_DOUBT = 0.0075
"""How far the shadows may move a small probability without a warning. They can understate an error of 2%."""


class UnresolvedEvidenceError(ValueError):
    """The evidence lies so far out that the polynomials standing for hand-written CPDs cannot be trusted."""

    def __str__(self) -> str:
        return (
            f"{self.args[0]} is impossible or lies beyond what the model resolves: its hand-written CPDs "
            "are not accurate there. Check the values, or lower the model's `tolerance` to reach further."
        )


def allowed_doubt(network: Network) -> float:
    """Return how far, in relative terms, the shadows may move the evidence before it is refused."""
    return min(max(200 * network.tolerance, 0.01), 0.5)


def shadow_terms(network: Network, nodes: Iterable[Hashable]) -> list[Term | Total] | None:
    """Return the terms of the CPDs of `nodes` with shadows in their place, or None if they have none."""
    cpds = [(terms := network.terms[node], network.shadows.get(terms[-1])) for node in nodes]
    if not any(shadow for _, shadow in cpds):
        return None
    return [term for terms, shadow in cpds for term in (shadow.terms if shadow else terms)]


def moved(log_total: float | np.ndarray, log_shadow: float | np.ndarray, allowed: float) -> np.ndarray:
    """Whether the shadows change a probability by more than is allowed."""
    with np.errstate(invalid="ignore"):
        return np.abs(np.subtract(log_shadow, log_total)) > allowed


def past_cut(axis: Axis, values: float | np.ndarray) -> np.ndarray | bool:
    """Whether values lie in a tail that the domain has cut off."""
    if isinstance(axis, States):
        return False
    (lower, upper), (below, above) = axis.domain, axis.recording.cut
    return (below & (values < lower)) | (above & (values > upper))


def is_ordinary(
    network: Network, nodes: Sequence[Hashable], points: Mapping[Hashable, float], log_total: float
) -> bool:
    """Whether point evidence, with this log total in the CPDs of `nodes`, is plainly not far out."""
    surprise, count, given = -log_total, 0, set()
    for node in nodes:
        last = network.terms[node][-1]
        shadow = network.shadows.get(last)
        if shadow and shadow.lower > shadow.upper:
            return False
        if node in points:
            surprise, count = surprise + last.log_peak, count + 1  # type: ignore[union-attr]
        given.update([parent for parent in network.parents[node] if parent in points])
    outside = [v for v in given.difference(nodes) if not isinstance(network.axes[v], States)]
    roots = 0
    for variable in outside:
        # Observed parents that are related may be odd together, which these CPDs alone do not show.
        if roots & network.roots[variable]:
            return False
        roots |= network.roots[variable]
        shadow = network.shadows.get(network.terms[variable][-1])
        if not (shadow and shadow.lower <= points[variable] <= shadow.upper):
            return False
    return surprise < _SURPRISE + min(count, _FEW) / 2
