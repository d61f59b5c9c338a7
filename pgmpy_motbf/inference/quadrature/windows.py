"""Edges around the windows and bumps in a child's parameters, which could lie unseen between a parent's nodes."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from scipy.signal import find_peaks

from ...bases import States
from ...cpds import TIER, FunctionLaw, Prior
from ...cpds.laws import Traced
from ...data import equal_rows
from ...projection.mesh import Mesh
from .tabulation import Meshes, Tabulation

# The points of a scan along one variable, besides the numbers that the functions themselves name; and those that are
# scattered over several.
_POINTS, _SCATTERED = 4096, 16_384
# Scans hold the other parents at so many of their draws, and at one more for each of so many joint states.
_DRAWS, _SETTINGS = 2, 64
# A peak that stands out by less than this part of its height is rounding error.
_NOISE = 1e-9
# A peak is narrow if it spans less than this part of its cell. At most so many get edges, since a wave has no end.
_NARROW, _MAX_PEAKS = 0.5, 100


def _inputs(tables: Tabulation, law: FunctionLaw) -> list[FunctionLaw]:
    """Return the formulas that are put into a law, parents first."""
    network, found, waiting = tables.part.network, set(), list(law.parents)
    while waiting:
        if (node := waiting.pop()) in tables.formulas and node not in found:
            found.add(node)
            waiting += network.parents[node]
    return [network.laws[node] for node in sorted(found, key=network.rank.__getitem__)]  # type: ignore[misc]


def _is_straight(law: FunctionLaw) -> bool:
    numbers = [at for at, stride in enumerate(law.strides) if not stride]
    return all(isinstance(b, Traced) and max(b.expression.degrees(numbers)) <= 1 for b in law.branches)


def _scan_points(mesh: Mesh, laws: Sequence[FunctionLaw], given: Mapping[Hashable, float]) -> np.ndarray:
    """Return close points over a mesh, and on each side of every constant, at which a function may jump or peak."""
    constants = [
        b.expression.constants.ravel() for law in laws for b in law.branches if isinstance(b, Traced)
    ]
    named = np.concatenate([*constants, list(given.values())])
    named = named[(named > mesh.edges[0]) & (named < mesh.edges[-1])]
    cells = len(mesh.edges) - 1
    even = mesh.cut(np.full(cells, _POINTS // cells + 1))
    return np.unique(np.concatenate([even, named, np.nextafter(named, -np.inf), np.nextafter(named, np.inf)]))


def _peak_edges(x: np.ndarray, heights: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return the (side, peak) middles of a function's narrow peaks and dips, between where they are half as high."""
    places = []
    for signed in heights, -heights:
        peaks, found = find_peaks(signed, prominence=_NOISE * np.abs(signed), width=0)
        places.append([np.floor(found["left_ips"]), peaks, np.ceil(found["right_ips"])])
    sides = x[(at := np.hstack(places).astype(int))]
    narrow = np.flatnonzero(
        sides[2] - sides[0] < _NARROW * np.diff(edges)[edges[1:-1].searchsorted(sides[1])]
    )
    return sides[:, narrow[np.argsort(np.abs(at[1, narrow] - len(x) / 2))[:_MAX_PEAKS]]]


def _parameters(laws: Sequence[FunctionLaw], given: Mapping[Hashable, Any]) -> list[np.ndarray]:
    """Return those parameters of the last law that vary over the arrays `given`. The others are its formulas."""
    values = dict(given)
    for formula in laws[:-1]:
        values[formula.variable] = formula.value(values)
    return [heights for heights in laws[-1].parameters(values) if heights.size > 1]


def _extremes(
    laws: Sequence[FunctionLaw], given: dict, lines: Mapping[Hashable, np.ndarray]
) -> Iterator[dict]:
    """Yield where each parameter is least and greatest among scattered points: a window may be one in several."""
    rng = np.random.default_rng(0)
    scattered = {v: rng.choice(x, _SCATTERED) for v, x in lines.items()}
    for heights in _parameters(laws, given | scattered):
        for at in np.fmin(heights, np.inf).argmin(), np.fmax(heights, -np.inf).argmax():
            yield given | {v: x[at] for v, x in scattered.items()}


def _windows(tables: Tabulation, law: FunctionLaw, meshes: Meshes, prior: Prior) -> Iterator[tuple]:
    """Yield each variable that a law's parameters follow in a curve, and the `_peak_edges` along it."""
    laws, axes = [*_inputs(tables, law), law], tables.part.network.axes
    scanned = [v for v in tables.scope(law.parents) if v in meshes and len(meshes[v].edges)]
    if not scanned or all(map(_is_straight, laws)):
        return
    parents = dict.fromkeys(v for each in laws for v in each.parents)
    settings = equal_rows([prior[v] for v in parents if isinstance(axes[v], States)], 3 * TIER)
    rows = np.unique(settings, return_index=True)[1][:_SETTINGS]
    for row in np.union1d(rows, np.arange(_DRAWS)) if len(parents) > 1 else rows:
        given = {v: prior[v][row] for v in parents}
        lines = {v: _scan_points(meshes[v], laws, given) for v in scanned}
        for held in [given, *(_extremes(laws, given, lines) if len(lines) > 1 and row in rows else ())]:
            for variable, x in lines.items():
                for heights in _parameters(laws, held | {variable: x}):
                    valid = np.isfinite(heights)
                    yield variable, _peak_edges(x[valid], heights[valid], meshes[variable].edges)


def windows(tables: Tabulation, meshes: Meshes, prior: Prior) -> dict[Hashable, np.ndarray]:
    """Return the (side, peak) ends and middles of the narrow peaks and dips along each variable that has any."""
    found: dict[Hashable, np.ndarray] = {}
    for node in tables.part.nodes:
        law = tables.part.network.laws[node]
        if isinstance(law, FunctionLaw) and node not in tables.formulas and node not in tables.jumps:
            for variable, sides in _windows(tables, law, meshes, prior):
                found[variable] = np.hstack([found.get(variable, np.empty((3, 0))), sides])
    return {variable: sides for variable, sides in found.items() if sides.size}
