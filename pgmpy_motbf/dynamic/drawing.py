"""Running a model forward: one slice for many draws, or one draw for many steps."""

from collections.abc import Collection, Hashable, Mapping
from math import isqrt
from typing import Any

import networkx as nx
import numpy as np
from scipy.special import ndtr, ndtri
from scipy.stats import qmc

from ..cpds import Kind, invalid_law
from .kalman import run_lines
from .series import Series, points
from .slices import Node, Slices

# Fronts start at least this many steps apart, as most chains have by then forgotten their start.
_LEAST_GAP, _MAX_FRONTS = 64, 1024
_SOBOL_DRAWS = 2**13

Values = dict[Hashable, np.ndarray]


def sobol_scores(count: int, rng: np.random.Generator) -> np.ndarray:
    """Return (variable, draw) quasi-random normal scores. Their order is random, so that two sets are independent."""
    return ndtri(rng.permutation(qmc.Sobol(count, seed=rng).random(_SOBOL_DRAWS)).T.clip(1e-12))


def draw(slices: Slices, node: Node, given: Mapping[Any, np.ndarray], scores: np.ndarray) -> np.ndarray:
    """Return a node's values at normal `scores` of its own noise."""
    law = slices.network.laws[node]
    given = {parent: points(slices, parent, given[parent]) for parent in slices.family(node)[1:]}
    if law.kind is Kind.FORMULA:
        values = law.value(given) + np.zeros(len(scores))
    elif law.kind is Kind.STATES:
        below = law.probabilities(given).reshape(law.axis.size, -1).cumsum(axis=0)  # type: ignore[union-attr]
        values = (below[:-1] <= ndtr(scores) * below[-1]).sum(axis=0) + 0 * below[-1]
    else:
        values = law.quantile(scores, given)
    if np.isnan(values).any():
        raise invalid_law(law, " at some values of its parents")
    return values


def draw_slice(
    slices: Slices, before: Values | None, known: Mapping[Hashable, float], scores: np.ndarray
) -> Values:
    """Return draws of the slice that follows those `before` it, or of the first, at (name, draw) normal `scores`."""
    at, given = int(before is not None), {(name, 0): values for name, values in (before or {}).items()}
    for name, own in zip(slices.names, scores):
        value = known.get(name, np.nan)
        with np.errstate(all="ignore"):
            given[name, at] = (
                draw(slices, (name, at), given, own) if np.isnan(value) else np.full(len(own), value)
            )
    return {name: given[name, at] for name in slices.names}


def _fill_steps(
    slices: Slices, series: Series, name: Hashable, steps: np.ndarray, first: bool, scores: Values | None
) -> None:
    """Set a name's values at some steps. Without `scores`, only a formula of known values comes to one."""
    node = name, int(not first)
    given = {parent: series.at(parent, steps, first) for parent in slices.family(node)[1:]}
    if scores is None:
        series.values[name][steps + 1] = np.nan
        if slices.network.laws[node].kind is not Kind.FORMULA:
            return
        whole = ~np.isnan(sum(given.values(), np.zeros(len(steps))))
        steps, given = steps[whole], {parent: values[whole] for parent, values in given.items()}
    if len(steps):
        noise = np.zeros(len(steps)) if scores is None else scores[name][steps]
        series.values[name][steps + 1] = draw(slices, node, given, noise)


def fill(slices: Slices, series: Series, names: Collection[Hashable], scores: Values | None = None) -> None:
    """Fill the empty cells of some `names` in place, from the normal `scores` of each step's noise.

    A loop in time that is not linear is run from many steps at once, each a guessed start. Each such front
    overwrites the trail of the next until it agrees with it, so the result is that of one run from the true start.
    """
    empty = {name: np.isnan(series.values[name][1:]) for name in names}

    def advance(loop: list[Hashable], steps: np.ndarray, firsts: np.ndarray) -> None:
        for name in loop:
            for first in (True, False) if firsts.any() else (False,):
                _fill_steps(
                    slices, series, name, steps[(firsts == first) & empty[name][steps]], first, scores
                )

    graph = nx.DiGraph((parent, name) for name in names for parent, _ in slices.family((name, 1))[1:])
    graph.add_nodes_from(names)
    loops = nx.condensation(graph := graph.subgraph(names))
    with np.errstate(all="ignore"):
        for number in nx.topological_sort(loops):
            loop = [name for name in slices.names if name in loops.nodes[number]["members"]]
            if not graph.subgraph(loop).number_of_edges():
                advance(loop, np.arange(len(series)), series.starts)
                continue
            if scores and run_lines(slices, series, loop, scores):
                continue
            gap = max(_LEAST_GAP, isqrt(len(series)), len(series) // _MAX_FRONTS)
            steps, taken = np.arange(0, len(series), gap), 0
            while len(steps):
                old = np.array([series.values[name][steps + 1] for name in loop])
                advance(loop, steps, series.starts[steps] if taken else series.starts[steps] | (steps > 0))
                new = np.array([series.values[name][steps + 1] for name in loop])
                changed = ((old != new) & ~(np.isnan(old) & np.isnan(new))).any(axis=0)
                steps, taken = steps[(changed | (taken < gap)) & (steps + 1 < len(series))] + 1, taken + 1


def with_formulas(slices: Slices, series: Series) -> Series:
    """Fill in the formulas whose parents are known, such as a lagged copy, and return the series."""
    laws = slices.network.laws
    if names := [name for name in slices.names if Kind.FORMULA in (laws[name, 0].kind, laws[name, 1].kind)]:
        fill(slices, series, names)
    return series
