"""Running a model forward: one slice for many draws, or one draw for many steps.

Each value is its law's quantile at a normal score, so the same scores always give the same path.
"""

from collections.abc import Collection, Hashable, Mapping
from math import isqrt
from typing import Any

import networkx as nx
import numpy as np
from scipy.special import ndtr, ndtri
from scipy.stats import qmc

from ..cpds import Kind, invalid_law
from .kalman import simulate_linear, state_space
from .series import Series, Values
from .slices import Node, Slices

# Segments are at least this long, as most chains forget their start sooner; and few enough to stay in cache.
_SHORTEST_SEGMENT, _MAX_SEGMENTS = 64, 1024
# Quasi-random draws that stand for a distribution: its mean is then within about 0.01 standard deviations.
_SOBOL_DRAWS = 2**13


def sobol_scores(count: int, rng: np.random.Generator) -> np.ndarray:
    """Return (variable, draw) quasi-random normal scores. Their order is random, so that two sets are independent."""
    return ndtri(rng.permutation(qmc.Sobol(count, seed=rng).random(_SOBOL_DRAWS)).T.clip(1e-12))


def choose(weights: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return a position among flat `weights` for each of some normal `scores`."""
    below = weights.cumsum()
    return below[:-1].searchsorted(ndtr(scores) * below[-1])


@np.errstate(all="ignore")
def draw(slices: Slices, node: Node, given: Mapping[Any, np.ndarray], scores: np.ndarray) -> np.ndarray:
    """Return a node's values at the normal `scores` of its noise."""
    law, given = slices.network.laws[node], slices.points({v: given[v] for v in slices.parents(node)})
    if law.kind is Kind.FORMULA:
        values = law.value(given) + np.zeros(len(scores))
    elif law.kind is Kind.STATES:
        below = law.probabilities(given).reshape(law.axis.size, -1).cumsum(axis=0)
        values = (below[:-1] <= ndtr(scores) * below[-1]).sum(axis=0) + 0 * below[-1]
    else:
        values = law.quantile(scores, given)
    if np.isnan(values).any():
        raise invalid_law(law, " at some values of its parents")
    return values


def draw_slice(slices: Slices, before: Values | None, known: Mapping, scores: np.ndarray) -> Values:
    """Return draws of the slice that follows those `before` it, or of the first, at (name, draw) normal `scores`."""
    at, given = int(before is not None), {(name, 0): values for name, values in (before or {}).items()}
    for name, noise in zip(slices.names, scores):
        value, node = known.get(name, np.nan), (name, at)
        given[node] = draw(slices, node, given, noise) if np.isnan(value) else np.full(len(noise), value)
    return {name: given[name, at] for name in slices.names}


def draw_step(slices: Slices, series: Series, step: int, before: Values | None, scores: np.ndarray) -> Values:
    """Return draws of a step of a series, given those of the unknown names `before` it. Known cells are kept."""
    earlier = {name: np.full(scores.shape[1], cells[step]) for name, cells in series.values.items()}
    known = {name: cells[step + 1] for name, cells in series.values.items()}
    return draw_slice(slices, None if series.starts[step] else earlier | (before or {}), known, scores)


def _fill_cells(slices: Slices, series: Series, node: Node, steps: np.ndarray, scores: Values | None) -> None:
    """Set a node's values at some steps. Without `scores`, only a formula of known values comes to one."""
    name, at = node
    given = series.given(slices.parents(node), steps, at)
    if scores is None:
        series.values[name][steps + 1] = np.nan
        known = ~np.isnan(sum(given.values(), np.zeros(len(steps)))) & slices.is_formula(node)
        steps, given = steps[known], {parent: values[known] for parent, values in given.items()}
    if len(steps):
        noise = np.zeros(len(steps)) if scores is None else scores[name][steps]
        series.values[name][steps + 1] = draw(slices, node, given, noise)


@np.errstate(all="ignore")
def fill(slices: Slices, series: Series, names: Collection[Hashable], scores: Values | None = None) -> None:
    """Fill the empty cells of some `names` in place, from the normal `scores` of each step's noise.

    Names that depend on their own past must go step by step. So that NumPy has many steps to work on, the series is
    cut into segments, each run from a guessed start. A segment then runs on into the next, and overwrites it until
    the two agree. The result is that of one run from the true start.
    """
    series.values.update({name: series.values[name].copy() for name in names})
    empty = {name: np.isnan(series.values[name][1:]) for name in names}

    def advance(group: list[Hashable], steps: np.ndarray, starts: np.ndarray) -> None:
        for name in group:
            for at in (0, 1) if starts.any() else (1,):
                _fill_cells(slices, series, (name, at), steps[(starts != at) & empty[name][steps]], scores)

    graph = nx.DiGraph((parent, name) for name in names for parent, _ in slices.parents((name, 1)))
    graph.add_nodes_from(names)
    components = nx.condensation(graph := graph.subgraph(names))
    for number in nx.topological_sort(components):
        group = [name for name in slices.names if name in components.nodes[number]["members"]]
        if not graph.subgraph(group).number_of_edges():
            advance(group, np.arange(len(series)), series.starts)
        elif scores and (linear := state_space(slices, series, group, with_children=False)):
            simulate_linear(linear, scores)
        else:
            length = max(_SHORTEST_SEGMENT, isqrt(len(series)), len(series) // _MAX_SEGMENTS)
            steps, taken = np.arange(0, len(series), length), 0
            while len(steps):
                old = np.array([series.values[name][steps + 1] for name in group])
                advance(group, steps, series.starts[steps] if taken else series.starts[steps] | (steps > 0))
                new = np.array([series.values[name][steps + 1] for name in group])
                changed = ((old != new) & ~(np.isnan(old) & np.isnan(new))).any(axis=0)
                steps, taken = steps[(changed | (taken < length)) & (steps + 1 < len(series))] + 1, taken + 1


def with_formulas(slices: Slices, series: Series) -> Series:
    """Fill in the formulas whose parents are known, such as a lagged copy, and return the series."""
    if names := [v for v in slices.names if slices.is_formula((v, 0)) or slices.is_formula((v, 1))]:
        fill(slices, series, names)
    return series
