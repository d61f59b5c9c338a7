"""The mode of a few nodes of a learned network, where the other unknowns can be integrated out only by sampling.

A histogram of draws is too coarse to show the mode of three numbers or more. So the density of each candidate is
estimated by guided sampling of the other unknowns, and the candidates are improved by differential evolution (Storn and
Price, 1997).
"""

from collections.abc import Hashable, Mapping
from dataclasses import replace

import numpy as np
from scipy.optimize import differential_evolution
from scipy.special import ndtr, ndtri

from ..bases import States
from ..factors.modes import Point
from .ascent import atom_logs
from .part import Part
from .rows.by_sampling import log_totals
from .sampling.guided import GuidedSource, queries_of

# The candidates for each target, and the draws for each candidate from which the first ones are picked.
_CANDIDATES, _DRAWS_EACH = 6, 4
# The most generations for each target, and the spread of the candidates' log densities that ends them sooner.
_GENERATIONS, _SPREAD = 6, 0.05
# The share of a candidate's coordinates that a trial changes: nearly all, because the targets are correlated.
_CROSSOVER = 0.9


def can_search(part: Part) -> bool:
    """Whether the densities of a part's targets can be estimated: the sampler of rows weighs no other number."""
    weighed = {term.variables[0] for term in part.likelihoods if not isinstance(term.axes[0], States)}
    return GuidedSource.serves(part) and weighed.issubset(part.targets)


def marginal_mode(part: Part, draws: Mapping[Hashable, np.ndarray]) -> Point:
    """Return the highest point that is found of the posterior of a part's targets, given some draws of it.

    A coordinate is a normal score among a target's draws, so states, steps, atoms and bounds need no care.
    """
    targets, count = part.targets, len(draws[part.targets[0]])
    ordered = np.sort([draws[target] for target in targets], axis=1)

    def values(scores: np.ndarray) -> dict[Hashable, np.ndarray]:
        drawn = np.take_along_axis(ordered, (ndtr(scores) * count).astype(int), axis=1)
        return {
            v: x.astype(int) if isinstance(axis := part.network.axes[v], States) else axis.recording.round(x)
            for v, x in zip(targets, drawn)
        }

    def depths(scores: np.ndarray) -> np.ndarray:
        points = values(scores)
        logs = log_totals(queries_of(replace(part, points={**part.points, **points})))
        for v, x in points.items():
            logs = logs + part.log_likelihood(v, x) + atom_logs(part, v, x, draws[v])
        return -logs

    size, reach = _CANDIDATES * len(targets), -ndtri(0.5 / count)
    ranks = np.argsort([draws[target] for target in targets], axis=1).argsort(axis=1)
    first = ndtri((ranks[:, : _DRAWS_EACH * size] + 0.5) / count)
    best = differential_evolution(
        depths,
        [(-reach, reach)] * len(targets),
        strategy="currenttobest1bin",
        maxiter=_GENERATIONS * len(targets),
        tol=0.0,
        atol=_SPREAD,
        recombination=_CROSSOVER,
        rng=0,
        polish=False,
        init=first.T[depths(first).argsort()[:size]],
        updating="deferred",
        vectorized=True,
    )
    return {v: float(x[0]) for v, x in values(best.x[:, None]).items()}
