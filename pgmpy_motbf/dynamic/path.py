"""The most probable values of the latents at all steps together."""

from collections.abc import Hashable, Iterator
from dataclasses import replace

import numpy as np
from scipy.optimize import Bounds, minimize

from ..cpds import Kind
from .drawing import Values, with_formulas
from .finite import Finite, FiniteChunk
from .passes import CHUNK_ENTRIES, chunk_stop, closed_form, finite_pass, refined
from .plan import Plan, plan_of
from .series import Series, places
from .slices import Slices

# In widths of a mesh's nodes: how far the best path may be from the best one on the mesh, and a finite difference.
_REACH, _NUDGE = 100.0, 1e-4


def _chunks(slices: Slices, plan: Plan) -> Iterator[FiniteChunk]:
    """Yield chunks of densities. Only meshes need a forward pass first."""
    if plan.has_meshes(slices):
        for recipe in refined(slices, plan, Finite())[1].require(plan.series).recipes:
            yield recipe(weighted=False)
        return
    start, before = 0, Finite()
    while start < len(plan.series):
        stop = chunk_stop(slices, plan, start, CHUNK_ENTRIES, before, {})
        yield (chunk := FiniteChunk(slices, plan, start, stop, before, {}, weighted=False))
        start, before = stop, chunk.belief(stop - start, np.zeros(chunk.layout[-1, 2]))


def _on_nodes(slices: Slices, plan: Plan, values: Values) -> Values:
    """Write the Viterbi path of the axes into `values`, and return the widths of its nodes on meshes."""
    from .loops import trace_back, viterbi

    best, trails, widths = np.zeros(1), [], dict[Hashable, np.ndarray]()
    for chunk in _chunks(slices, plan):
        best, origins = viterbi(chunk.layout, chunk.log_matrices, chunk.emissions, best - best.max())
        if not np.isfinite(best.max()):
            finite_pass(slices, plan, Finite(), 0).require(plan.series)
        trails.append((chunk.start, chunk.blocks.values(), chunk.layout, origins))
    state = best.argmax()
    for start, blocks, layout, origins in reversed(trails):
        states = trace_back(layout, origins, state)
        state = states[0]
        for block in (block for block in blocks if block.pattern.axes):
            rows, axes = places(block.steps, 1), block.pattern.axes
            joint = states[places(block.steps, 1 - start)]
            for node, own in zip(
                axes, np.unravel_index(joint, block.shape[block.lead :]) if axes[1:] else [joint]
            ):
                mesh = block.meshes.get(node)
                values[node[0]][rows] = mesh.nodes[own] if mesh else own
                if mesh:
                    widths.setdefault(node[0], np.zeros_like(values[node[0]]))[rows] = mesh.widths[own]
    return widths


def _off_nodes(slices: Slices, series: Series, widths: Values) -> None:
    """Move the numbers of a path from their nodes to the nearby peak of the joint density."""
    plan, values = plan_of(slices, series), series.values
    rows = {name: np.flatnonzero(own) for name, own in widths.items()}
    origin, scale = (np.concatenate([own[name][rows[name]] for name in rows]) for own in (values, widths))
    ends = np.cumsum([len(own) for own in rows.values()])
    steps, owners = (
        np.concatenate(list(rows.values())) - 1,
        np.repeat(np.arange(len(rows)), np.diff(ends, prepend=0)),
    )

    def logs(moves: np.ndarray) -> np.ndarray:
        for name, own in zip(rows, np.split(origin + scale * moves, ends)):
            values[name][rows[name]] = own
        return np.append(finite_pass(slices, plan, Finite(), 0).increments, 0.0)

    def cost(moves: np.ndarray) -> tuple[float, np.ndarray]:
        slopes = np.zeros(len(moves))
        # A value bears only on its own step and the next, so every other step can be nudged at once.
        for nudged in (
            (owners == owner) & (steps % 2 == odd) for owner in range(len(rows)) for odd in (0, 1)
        ):
            rises = logs(moves + _NUDGE * nudged) - logs(moves - _NUDGE * nudged)
            slopes[nudged] = (rises[:-1] + rises[1:])[steps[nudged]] / (2 * _NUDGE)
        return -max(logs(moves).sum(), -1e300), -np.nan_to_num(slopes, posinf=0.0, neginf=0.0)

    floors, ceilings = (np.transpose([slices.axis(name).domain for name in rows])[:, owners] - origin) / scale
    bounds = Bounds(np.clip(floors + 2 * _NUDGE, -_REACH, 0), np.clip(ceilings - 2 * _NUDGE, 0, _REACH))
    logs(minimize(cost, np.zeros(len(origin)), jac=True, bounds=bounds, options={"ftol": 1e-13}).x)


def best_path(slices: Slices, series: Series) -> Values:
    """Return each latent's values on the most probable path."""
    values = {name: own.copy() for name, own in series.values.items()}
    if run := closed_form(slices, series, None):
        for chunk in run.require(series).chunks(smooth=True):
            for found in chunk.marginals(slices.latents):
                values[found.name][found.steps + 1] = found.summary[0]
    else:
        formulas = {name for name in slices.names if slices.network.laws[name, 1].kind is Kind.FORMULA}
        kept = set(slices.latents)
        for name in reversed(slices.names):
            kept.update(parent for parent, _ in slices.family((name, 1)) if name in kept & formulas)
        with np.errstate(all="ignore"):
            widths = _on_nodes(slices, plan_of(slices, series, kept - formulas), values)
            if widths := {name: own for name, own in widths.items() if own.any()}:
                _off_nodes(slices, replace(series, values=values), widths)
        with_formulas(slices, replace(series, values=values))
    return {name: values[name][1:] for name in slices.names if name in slices.latents}
