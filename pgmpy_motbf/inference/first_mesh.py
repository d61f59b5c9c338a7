"""Where to start looking for a variable's posterior: cells that hold its prior, given its known ancestors."""

from collections.abc import Hashable

import numpy as np
from scipy.special import ndtr

from ..bases import Basis, States, Stretch
from ..cpds import TIER, FunctionLaw, Kind, Prior
from ..data import equal_rows
from ..projection.mesh import Mesh, finest
from .part import Part

_RUNGS = np.array([-9.0, -7.5, -6.0, -4.5, -3.0, -1.5, 0.0, 1.5, 3.0, 4.5, 6.0, 7.5, 9.0])
# The like among the prior's draws: shares of the plain tier, and of the one that is inflated most.
_PLAIN = ndtr(np.array([-2.4, -1.2, 0.0, 1.2, 2.4]))
_INFLATED = ndtr(np.array([-3.0, -2.2, -1.7, -1.2, 1.2, 1.7, 2.2, 3.0]))
# Up to this many distinct values of the parents, each gets its own quantiles.
_FEW_PARENTS = 32
MAX_COUNTS = 20_000
"""The most values of a count that are each given a node."""


def prior_given(part: Part) -> Prior:
    """Return draws of the nodes with the known ones held at their values."""
    prior = Prior(part.network.laws, part.network.rank)
    family = {v for node in part.nodes for v in (node, *part.network.parents[node])}
    prior.update({v: np.resize(part.points[v], 3 * TIER) for v in family if v in part.points})
    return prior


def _clumps(draws: np.ndarray, groups: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return edges for those groups of draws, and those runs between wide gaps, that `edges` would step over."""
    x = np.sort(draws)
    gaps, spans = np.diff(x)[4:-4], x[4:] - x[:-4]
    runs = np.split(x, 5 + np.flatnonzero(gaps > 20 * np.maximum(spans[:-5], spans[5:])))
    more = [edges]
    for own in [*runs, *(draws[groups == group] for group in range(min(groups.max() + 1, _FEW_PARENTS)))]:
        if len(own) >= 5:
            low, middle, high = np.sort(own)[[len(own) // 5, len(own) // 2, -1 - len(own) // 5]]
            cell = np.clip(edges.searchsorted(middle), 1, len(edges) - 1)
            if 10 * (high - low) < edges[cell] - edges[cell - 1]:
                more.append(middle + (high - low) * np.array([-3.0, -1.0, 0.0, 1.0, 3.0]))
    return np.concatenate(more)


def _holding_mass(mesh: Mesh, law: FunctionLaw, given: dict) -> Mesh:
    """Cut the inner cells whose nodes miss some of the mass that the law gives them, as they would a narrow mode."""
    for _ in range(12):
        edges = mesh.edges
        found = mesh.masses(np.atleast_2d(np.exp(law.log_density(mesh.nodes, given))))
        wanted = np.diff(ndtr(law.score(edges, given)))
        missed = (wanted - found > 1e-3 * wanted + 1e-7).any(axis=0)
        missed[[0, -1]] = False
        if not missed.any():
            break
        mesh = Mesh(np.unique(mesh.cut(1 + 3 * missed)), mesh.atoms, mesh.stretch)
    return mesh


def first_mesh(part: Part, node: Hashable, prior: Prior) -> Mesh | None:
    """Return a mesh for a number that is not a formula of discrete variables; None for a count of too many values."""
    law = part.network.laws[node]
    axis = law.axis
    if isinstance(axis, Basis):
        stretch = Stretch(axis.lower, axis.upper, axis.edges[len(axis.edges) // 2], 1.0)
        return Mesh(
            axis.edges,
            np.array(axis.recording.atoms),
            stretch._replace(centre=float(axis.edges[:2].mean() if len(axis.edges) < 3 else stretch.centre)),
        )
    assert isinstance(law, FunctionLaw) and not isinstance(axis, States)
    lower, upper = part.ends(node) if node in part.intervals else (-np.inf, np.inf)
    cases = equal_rows([prior[parent] for parent in law.parents], 3 * TIER)
    few = cases.max() < _FEW_PARENTS and law.kind is not Kind.FORMULA
    if few:
        given = {
            parent: prior[parent][np.unique(cases, return_index=True)[1], None] for parent in law.parents
        }
        lows, highs = np.broadcast_arrays(*law.support(given))
        ladders = (
            law.quantile_within(lower, upper, _RUNGS, given)
            if node in part.intervals
            else law.quantile(_RUNGS, given)
        )
        # Toward a bound a density is most often smooth, and the cells there are cut if it is not.
        ladders = np.where(
            (_RUNGS < -3) & np.isfinite(bottom := np.maximum(lows, lower)), bottom, np.atleast_2d(ladders)
        )
        ladders = np.where((_RUNGS > 3) & np.isfinite(top := np.minimum(highs, upper)), top, ladders)
        ladders = np.sort(ladders[np.isfinite(ladders).all(axis=1)])
        edges = np.concatenate([finest(ladders) if len(ladders) else [], lows.ravel(), highs.ravel()])
        lower, upper = max(lower, np.nanmin(lows)), min(upper, np.nanmax(highs))
    else:
        draws = prior[node]
        discrete = [prior[v] for v in law.parents if isinstance(part.network.axes[v], States)]
        edges = np.sort(
            np.append(
                np.sort(draws[:TIER])[(_PLAIN * TIER).astype(int)],
                np.sort(draws[-TIER:])[(_INFLATED * TIER).astype(int)],
            )
        )
        edges = _clumps(draws, equal_rows(discrete, len(draws)), edges)
        lower, upper = max(lower, axis.lower), min(upper, axis.upper)
    edges = edges[np.isfinite(edges)]
    if not (len(edges) and lower <= upper):
        return None
    spread = np.ptp(np.quantile(edges, [0.35, 0.65])) or np.ptp(edges) or 1.0
    edges = np.unique(np.clip([*edges, *(end for end in (lower, upper) if np.isfinite(end))], lower, upper))
    if law.kind is Kind.COUNT:
        lower = np.ceil(lower)
        upper = np.floor(upper)
        edges = edges[np.abs(edges - np.median(edges)) < 1e3 * spread]
        if np.ptp(edges) > MAX_COUNTS or lower > upper:
            return None
        atoms = np.arange(max(np.floor(edges[0]), lower), min(np.ceil(edges[-1]), upper) + 1)
        return Mesh(np.empty(0), atoms, Stretch(lower, upper, 0.0, 1.0))
    if len(edges) < 3:
        edges = np.unique(
            np.clip([*edges, edges.mean() - spread, edges.mean(), edges.mean() + spread], lower, upper)
        )
    if len(edges) < 2:
        return None
    centre = edges[len(edges) // 2] if len(edges) > 2 else edges.mean()
    mesh = Mesh(edges, np.empty(0), Stretch(lower, upper, centre, spread))
    return _holding_mass(mesh, law, given) if few and not law.positive else mesh
