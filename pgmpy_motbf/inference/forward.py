"""Nodes from their laws: drawn forward, or made from their own noise, the normal score of a conditional quantile."""

from collections.abc import Hashable, Iterable
from numbers import Integral
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri
from scipy.stats import truncnorm

from ..bases import States
from ..cpds import Kind, Law, Values, invalid_law
from .network import Network

Draws = dict[Hashable, np.ndarray]
"""For each variable, an array of numbers or of positions of states."""

# Rows drawn at once: their working arrays stay in cache.
_BLOCK_ROWS = 32_768
LAST_NOISE = 37.0
"""The greatest normal score whose tail a float can hold. It stands for a value at a bound, or past it."""


def check_count(n_samples: object, least: int = 0) -> None:
    """Refuse a number of samples that is not a whole number from `least` up."""
    if not isinstance(n_samples, Integral) or int(n_samples) < least:
        raise ValueError(f"`n_samples` must be a whole number, {least} or more; got {n_samples!r}.")


def draw_forward(
    network: Network, nodes: Iterable[Hashable], known: Draws, count: int, rng: np.random.Generator
) -> Draws:
    """Return `known` with `count` draws, not yet rounded, of those `nodes` that it lacks."""
    drawn = dict(known)
    for node in sorted(set(nodes).difference(known), key=network.rank.__getitem__):
        law = network.laws[node]
        drawn[node] = np.empty(count, dtype=np.intp if isinstance(network.axes[node], States) else float)
        for start in range(0, count, _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            parents = {parent: drawn[parent][rows] for parent in network.parents[node]}
            with np.errstate(all="ignore"):
                drawn[node][rows] = law.draw(parents, min(_BLOCK_ROWS, count - start), rng)
        if (
            node not in network.terms
            and (drawn[node] < 0 if isinstance(law.axis, States) else np.isnan(drawn[node])).any()
        ):
            raise invalid_law(law, " at some draws of its parents")
    return drawn


def independent_rng(seed: int | np.random.Generator | None) -> np.random.Generator:
    """Return random numbers that are unrelated to any data that were simulated from the same seed."""
    return np.random.default_rng(seed).spawn(1)[0]


def state_probabilities(law: Law, given: Values, count: int) -> np.ndarray:
    """Return the (row, state) probabilities of a discrete node; zeros and ones, if it is a formula."""
    assert isinstance(law.axis, States)
    if law.kind is Kind.FORMULA:
        return np.eye(law.axis.size)[np.broadcast_to(law.value(given), count)]
    return np.broadcast_to(law.probabilities(given).T, (count, law.axis.size))


def _noise_bounds(law: Law, x: np.ndarray, given: Values) -> tuple[Any, Any]:
    """Return the least and greatest noise at which a node is recorded as `x`."""
    if isinstance(law.axis, States):
        sums = np.pad(state_probabilities(law, given, len(x)).cumsum(axis=1), ((0, 0), (1, 0)))
        below, through = (sums[np.arange(len(x)), at] / sums[:, -1] for at in (x, x + 1))
        return ndtri(below), ndtri(through)
    recording = law.axis.recording
    if not (recording.unit or recording.atoms):
        return (law.score(x, given),) * 2
    middle = recording.boundary(x, True) - recording.unit / 2
    half = np.where(np.abs(x - middle) < 1e-6 * recording.unit, recording.unit / 2, 0.0)
    # A score counts an atom itself, so the lower bound starts just under it.
    return law.score(np.nextafter(x - half, -np.inf), given), law.score(x + half, given)


def noise_of(law: Law, x: np.ndarray, given: Values, uniforms: np.ndarray) -> np.ndarray:
    """Return noise that gives each of `x`, which is standard normal if the law is right (Dunn and Smyth, 1996).

    A state, a count, a rounded value or an atom comes from a whole range of noise, in which `uniforms` place it.

    Examples
    --------
    >>> from pgmpy_motbf import GaussianCPD
    >>> from pgmpy_motbf.cpds import gaussian_law
    >>> noise_of(gaussian_law(GaussianCPD("x", [10], 2), {}), np.array([13.0]), {}, np.array([0.3]))
    array([1.5])
    """
    with np.errstate(all="ignore"):
        low, high = (np.clip(end, -LAST_NOISE, LAST_NOISE) for end in _noise_bounds(law, x, given))
    # Between nearer bounds than these, a draw would be lost in rounding.
    if (wide := high - low > 1e-9).any():
        high[wide] = truncnorm.ppf(uniforms[wide], low[wide], high[wide])
    return high


def value_of(law: Law, noise: np.ndarray, given: Values) -> np.ndarray:
    """Return the number, not yet rounded, or the position of the state that each row's noise gives."""
    with np.errstate(all="ignore"):
        if law.kind is Kind.FORMULA:
            return np.broadcast_to(law.value(given), len(noise))
        if law.kind is not Kind.STATES:
            return law.quantile(noise, given)
        sums = state_probabilities(law, given, len(noise)).cumsum(axis=1)
        return (sums[:, :-1] < ndtr(noise)[:, None] * sums[:, -1:]).sum(axis=1)
