"""Where to start looking for a variable's posterior: cells that hold its prior, given its known ancestors."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import ndtr

from ...bases import Basis, States, Stretch
from ...cpds import TIER, FunctionLaw, Kind, Prior
from ...data import equal_rows
from ...projection.mesh import Mesh, finest
from ..part import Part, TooCostlyError
from .tabulation import Meshes, Tabulation
from .windows import windows

# The normal scores at which a law's quantiles become edges, and that past which one lies in a tail.
_SCORES, _TAIL_SCORE = np.linspace(-9.0, 9.0, 13), 3.0
# The like among the prior's draws: shares of the plain tier, and of the one that is inflated most.
_PLAIN = ndtr(np.array([-2.4, -1.2, 0.0, 1.2, 2.4]))
_INFLATED = ndtr(np.array([-3.0, -2.2, -1.7, -1.2, 1.2, 1.7, 2.2, 3.0]))
# A cluster has at least so many draws. It ends at a gap so many times as wide as the draws beside it span.
_CLUSTER, _GAP = 5, 20
# It gets edges of its own, so many of its widths from its middle, if it is this much narrower than its cell.
_CLUSTER_EDGES, _NARROWER = np.array([-3.0, -1.0, 0.0, 1.0, 3.0]), 10
# A cell is cut in four, at most so many times, if its nodes miss this share of its mass and more than a trace.
_MAX_CUTS, _MISSED, _TRACE = 12, 1e-3, 1e-7
# The values of a count start within so many spreads of its middle; refinement adds any beyond.
_COUNT_REACH = 1e3
# Up to this many distinct values of the parents, each gets its own quantiles.
_FEW_PARENTS = 32
# Edges reach far into the tails, so a law's spread is taken between these quantiles of them.
_BULK = [0.35, 0.65]
# The draws of a variable that are moved into its windows, so that its children's meshes reach where those lead.
_WINDOW_DRAWS = 32
# A bump has died out so many times as far from its middle as where it is half as high.
_FOOT = 4
MAX_COUNTS = 20_000
"""The most values of a count that are each given a node."""


def _prior_given(part: Part) -> Prior:
    """Return draws of the nodes with the known ones held at their values."""
    prior = Prior(part.network.laws, part.network.rank)
    family = {v for node in part.nodes for v in (node, *part.network.parents[node])}
    prior.update({v: np.resize(part.points[v], 3 * TIER) for v in family if v in part.points})
    return prior


def _cluster_edges(draws: np.ndarray, groups: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return edges for those groups of draws, and those runs between wide gaps, that `edges` would step over."""
    x = np.sort(draws)
    gaps, spans = np.diff(x)[_CLUSTER - 1 : 1 - _CLUSTER], x[_CLUSTER - 1 :] - x[: 1 - _CLUSTER]
    runs = np.split(
        x, _CLUSTER + np.flatnonzero(gaps > _GAP * np.maximum(spans[:-_CLUSTER], spans[_CLUSTER:]))
    )
    more = [edges]
    for cluster in [*runs, *(draws[groups == group] for group in range(min(groups.max() + 1, _FEW_PARENTS)))]:
        if len(cluster) >= _CLUSTER:
            low, middle, high = np.sort(cluster)[
                [len(cluster) // 5, len(cluster) // 2, -1 - len(cluster) // 5]
            ]
            cell = np.clip(edges.searchsorted(middle), 1, len(edges) - 1)
            if _NARROWER * (high - low) < edges[cell] - edges[cell - 1]:
                more.append(middle + (high - low) * _CLUSTER_EDGES)
    return np.concatenate(more)


def _holding_mass(mesh: Mesh, law: FunctionLaw, given: dict) -> Mesh:
    """Cut the inner cells whose nodes miss some of the mass that the law gives them, as they would a narrow mode."""
    for _ in range(_MAX_CUTS):
        edges = mesh.edges
        found = mesh.masses(np.atleast_2d(np.exp(law.log_density(mesh.nodes, given))))
        wanted = np.diff(ndtr(law.score(edges, given)))
        missed = (wanted - found > _MISSED * wanted + _TRACE).any(axis=0)
        missed[[0, -1]] = False
        if not missed.any():
            break
        mesh = Mesh(np.unique(mesh.cut(1 + 3 * missed)), mesh.atoms, mesh.stretch)
    return mesh


def _quantile_edges(
    law: FunctionLaw, given: dict, ends: tuple[float, float] | None
) -> tuple[np.ndarray, float, float]:
    """Return edges at a law's quantiles, within any `ends`, for a few values of its parents; and its bounds."""
    lower, upper = ends or (-np.inf, np.inf)
    lows, highs = np.broadcast_arrays(*law.support(given))
    quantiles = np.atleast_2d(
        law.quantile_within(*ends, _SCORES, given) if ends else law.quantile(_SCORES, given)
    )
    # Toward a bound a density is most often smooth, and the cells there are cut if it is not.
    for tail, bound in (
        (_SCORES < -_TAIL_SCORE, np.maximum(lows, lower)),
        (_SCORES > _TAIL_SCORE, np.minimum(highs, upper)),
    ):
        quantiles = np.where(tail & np.isfinite(bound), bound, quantiles)
    quantiles = np.sort(quantiles[np.isfinite(quantiles).all(axis=1)])
    edges = np.concatenate([finest(quantiles) if len(quantiles) else [], lows.ravel(), highs.ravel()])
    return edges, max(lower, np.nanmin(lows)), min(upper, np.nanmax(highs))


def _drawn_edges(draws: np.ndarray, discrete_parents: list[np.ndarray]) -> np.ndarray:
    """Return edges at quantiles of a node's prior draws, and around any narrow cluster of them."""
    plain, inflated = np.sort(draws[:TIER]), np.sort(draws[-TIER:])
    edges = np.sort(np.append(plain[(_PLAIN * TIER).astype(int)], inflated[(_INFLATED * TIER).astype(int)]))
    return _cluster_edges(draws, equal_rows(discrete_parents, len(draws)), edges)


def _first_mesh(part: Part, node: Hashable, prior: Prior) -> Mesh:
    """Return a mesh for a number that is not a formula of discrete variables, or give up on one."""
    law = part.network.laws[node]
    axis = law.axis
    if isinstance(axis, Basis):
        centre = axis.edges[len(axis.edges) // 2] if len(axis.edges) > 2 else axis.edges.mean()
        return Mesh(
            axis.edges, np.array(axis.recording.atoms), Stretch(axis.lower, axis.upper, float(centre), 1.0)
        )
    assert isinstance(law, FunctionLaw) and not isinstance(axis, States)
    ends = part.ends(node) if node in part.intervals else None
    cases = equal_rows([prior[parent] for parent in law.parents], 3 * TIER)
    if few := cases.max() < _FEW_PARENTS and law.kind is not Kind.FORMULA:
        given = {
            parent: prior[parent][np.unique(cases, return_index=True)[1], None] for parent in law.parents
        }
        edges, lower, upper = _quantile_edges(law, given, ends)
    else:
        edges = _drawn_edges(
            prior[node], [prior[v] for v in law.parents if isinstance(part.network.axes[v], States)]
        )
        lower, upper = (max(ends[0], axis.lower), min(ends[1], axis.upper)) if ends else axis.domain
    edges = edges[np.isfinite(edges)]
    if not (len(edges) and lower <= upper):
        raise TooCostlyError
    spread = np.ptp(np.quantile(edges, _BULK)) or np.ptp(edges) or 1.0
    edges = np.unique(np.clip([*edges, *(end for end in (lower, upper) if np.isfinite(end))], lower, upper))
    if law.kind is Kind.COUNT:
        lower, upper = np.ceil(lower), np.floor(upper)
        edges = edges[np.abs(edges - np.median(edges)) < _COUNT_REACH * spread]
        if np.ptp(edges) > MAX_COUNTS or lower > upper:
            raise TooCostlyError
        atoms = np.arange(max(np.floor(edges[0]), lower), min(np.ceil(edges[-1]), upper) + 1)
        return Mesh(np.empty(0), atoms, Stretch(lower, upper, 0.0, 1.0))
    if len(edges) < 3:
        edges = np.unique(
            np.clip([*edges, edges.mean() - spread, edges.mean(), edges.mean() + spread], lower, upper)
        )
    if len(edges) < 2:
        raise TooCostlyError
    centre = edges[len(edges) // 2] if len(edges) > 2 else edges.mean()
    mesh = Mesh(edges, np.empty(0), Stretch(lower, upper, centre, spread))
    return _holding_mass(mesh, law, given) if few and not law.positive else mesh


def first_meshes(tables: Tabulation, numbers: Sequence[Hashable]) -> Meshes:
    """Return meshes that hold the priors of some numbers, and have a cell in each window of their children."""
    part, prior = tables.part, _prior_given(tables.part)
    meshes = {v: _first_mesh(part, v, prior) for v in numbers}
    if found := windows(tables, meshes, prior):
        inside = _prior_given(part)
        for v, sides in found.items():
            inside[v] = np.append(prior[v][:-_WINDOW_DRAWS], np.resize(sides[1], _WINDOW_DRAWS))
            edges, feet = meshes[v].edges, sides[1] + _FOOT * (sides - sides[1])
            meshes[v] = replace(meshes[v], edges=np.union1d(edges, [sides, feet.clip(edges[0], edges[-1])]))
        meshes.update({v: _first_mesh(part, v, inside) for v in numbers if v not in found})
    return meshes
