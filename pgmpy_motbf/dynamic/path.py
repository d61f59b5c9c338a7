"""The most probable values of the latents at all steps together."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.optimize import Bounds, minimize

from .blocks import Plan, plan_of
from .finite import FiniteBelief, FiniteChunk, chunk_steps, finite_pass, refined_pass
from .kalman import kalman_pass
from .sampling import with_formulas
from .series import Series, Values, as_index
from .slices import Slices

# In widths of a mesh's nodes: how far the best path may be from the best one on the mesh, and a finite difference.
_REACH, _DIFFERENCE = 100.0, 1e-4


def _chunks(plan: Plan) -> Iterator[FiniteChunk]:
    """Yield chunks of densities. Only meshes need a forward pass first."""
    if plan.has_meshes:
        yield from (recipe(as_masses=False) for recipe in refined_pass(plan)[1].checked().recipes)
        return
    start = 0
    while start < len(plan.series):
        stop = start + chunk_steps(plan, start, len(plan.series), {}, {})
        yield FiniteChunk.of(plan, start, stop, FiniteBelief(), {}, as_masses=False)
        start = stop


def _viterbi(plan: Plan, values: Values) -> Values:
    """Write the best path over the states of the axes into `values`, and return the widths of its nodes on meshes."""
    from .loops import trace_back, viterbi

    best, trails, widths = np.zeros(1), [], Values()
    for chunk in _chunks(plan):
        arrays = chunk.emissions, chunk.log_matrices
        best, origins = viterbi(chunk.patterns, chunk.layout, arrays, best - best.max())
        if not np.isfinite(best.max()):
            finite_pass(plan).checked()
        trails.append((chunk.start, chunk.blocks.values(), chunk.patterns, chunk.layout, origins))
    state = int(best.argmax())
    for start, blocks, patterns, layout, origins in reversed(trails):
        path = trace_back(patterns, layout, origins, state)
        state = int(path[0])
        for block in blocks:
            rows, joint = as_index(block.steps, 1), path[as_index(block.steps, 1 - start)]
            states = np.unravel_index(joint, block.shape) if block.shape[1:] else [joint]
            for (name, at), chosen in zip(block.pattern.axes, states):
                mesh = block.meshes.get((name, at))
                values[name][rows] = mesh.nodes[chosen] if mesh else chosen
                if mesh:
                    widths.setdefault(name, np.zeros(len(values[name])))[rows] = mesh.widths[chosen]
    return {name: array for name, array in widths.items() if array.any()}


def _maximise(slices: Slices, series: Series, widths: Values) -> None:
    """Move the numbers of a path from their nodes to the nearby mode of the joint density, by L-BFGS-B."""
    plan, values = plan_of(slices, series), series.values
    rows = {name: np.flatnonzero(widths[name]) for name in widths}
    origin, scale = (np.concatenate([source[v][rows[v]] for v in rows]) for source in (values, widths))
    counts, steps = list(map(len, rows.values())), np.concatenate(list(rows.values())) - 1
    owners = np.repeat(np.arange(len(rows)), counts)

    def log_likelihoods(shifts: np.ndarray) -> np.ndarray:
        for name, moved in zip(rows, np.split(origin + scale * shifts, np.cumsum(counts))):
            values[name][rows[name]] = moved
        return np.append(finite_pass(plan).log_likelihoods, 0.0)

    def cost(shifts: np.ndarray) -> tuple[float, np.ndarray]:
        gradient = np.zeros(len(shifts))
        # A value bears only on its step and the next, so every other step can be varied at once.
        for varied in 2 * owners + steps % 2 == np.arange(2 * len(rows))[:, None]:
            change = _DIFFERENCE * varied
            rises = log_likelihoods(shifts + change) - log_likelihoods(shifts - change)
            gradient[varied] = (rises[:-1] + rises[1:])[steps[varied]] / (2 * _DIFFERENCE)
        return -max(log_likelihoods(shifts).sum(), -1e300), -np.nan_to_num(gradient, posinf=0.0, neginf=0.0)

    floors, ceilings = (np.transpose([slices.axis(name).domain for name in rows])[:, owners] - origin) / scale
    lower, upper = floors + 2 * _DIFFERENCE, ceilings - 2 * _DIFFERENCE
    bounds = Bounds(lower.clip(-_REACH, 0), upper.clip(0, _REACH))
    log_likelihoods(minimize(cost, np.zeros(len(origin)), jac=True, bounds=bounds, options={"ftol": 1e-13}).x)


@np.errstate(all="ignore")
def best_path(slices: Slices, series: Series) -> Values:
    """Return each latent's values on the most probable path. That of a Gaussian is its mean."""
    values = series.values | {name: series.values[name].copy() for name in series.unknown}
    if run := kalman_pass(slices, series):
        for found in run.marginals(slices.latents, smooth=True):
            values[found.name][found.steps + 1] = found.summary[0]
    else:
        # A latent formula is worked out afterwards, from the best values of its parents.
        formulas, kept = {name for name in slices.names if slices.is_formula((name, 1))}, set(slices.latents)
        for name in reversed(slices.names):
            kept.update(parent for parent, _ in slices.parents((name, 1)) if name in kept & formulas)
        if widths := _viterbi(plan_of(slices, series, kept - formulas), values):
            _maximise(slices, replace(series, values=values), widths)
        with_formulas(slices, replace(series, values=values))
    return {name: values[name][1:] for name in slices.names if name in slices.latents}
