"""The belief about one name, from the weights of a block's joint states.

That of an axis is a sum of weights. That of any other name is a mixture, over the states, of its static posteriors.
"""

from collections.abc import Collection, Hashable, Iterator
from functools import partial, reduce
from typing import Any

import numpy as np
from scipy.special import ndtr

from ..bases import States, has_moment, rough_moments
from ..engine import Term
from ..factors.algebra import add
from ..inference.question import as_factor
from ..inference.rows.by_contraction import row_count
from ..projection.draws import REPLICATES, Draws, estimate
from ..projection.normals import NormalMixture, mixture_term
from .blocks import Block, groups_of, summed_to
from .passes import Marginals
from .sampling import choose, draw, sobol_scores
from .slices import Node, Slices

# A state this improbable is left out of a density.
_NEGLIGIBLE = 1e-14
# Gaussians this many sds apart add up to a density that is smooth to 1e-3; and the mass that may be rougher.
_SMOOTH_GAP, _ROUGH_MASS = 1.6, 0.01


def _moments(weights: Any, means: np.ndarray, sds: np.ndarray | float = 0.0) -> np.ndarray:
    """Return the mean and standard deviation of mixtures whose components lie along a first axis."""
    mean = (weights * means).sum(axis=0)
    squares = np.where(weights > 0, np.square(means - mean) + np.square(sds), 0.0)
    return np.array([mean, np.sqrt((weights * squares).sum(axis=0))])


def _summarise(posterior: Any) -> np.ndarray:
    """Return, for each row of a static posterior, its probabilities or else its mean and standard deviation."""
    if isinstance(posterior, NormalMixture):
        return _moments(posterior.weights.T, posterior.means.T, posterior.sds.T).T
    if not isinstance(posterior, Term):
        return np.c_[posterior.mean(), posterior.std()]
    axis = posterior.axes[1]
    if isinstance(axis, States):
        return posterior.coefs
    means, sds = rough_moments(axis, posterior.coefs)
    return np.c_[means, sds if has_moment(axis, posterior.coefs, 2) else np.full(len(sds), np.inf)]


def _each_row(posterior: Any) -> np.ndarray:
    """Return an array that holds a static posterior and a row of it, for each of its rows."""
    return np.fromiter(((posterior, row) for row in range(row_count(posterior))), object)


def _density_of_draws(slices: Slices, name: Hashable, values: np.ndarray) -> Term:
    weights, replicates = np.full(len(values), 1 / len(values)), np.arange(len(values)) % REPLICATES
    return estimate(name, slices.axis(name), Draws(values, weights, replicates), False).term


def of_draws(slices: Slices, name: Hashable, step: int, values: np.ndarray) -> Marginals:
    """Return the belief that some draws of one step stand for."""
    if name in slices.discrete:
        counts = np.bincount(values.astype(np.intp), minlength=slices.axis(name).size)
        return Marginals(name, np.array([step]), counts[:, None] / len(values))
    summary = _moments(1 / len(values), values[:, None])
    return Marginals(name, np.array([step]), summary, lambda _: _density_of_draws(slices, name, values))


def _mixed(slices: Slices, name: Hashable, rows: np.ndarray, weights: np.ndarray) -> Term:
    """Return the mixture of posteriors that came from `_each_row`: exactly, unless they can only be drawn from."""
    posteriors = {id(posterior): posterior for posterior, _ in rows}
    keys, numbers = np.array([(id(posterior), row) for posterior, row in rows]).T
    if not all(isinstance(posterior, Term | NormalMixture) for posterior in posteriors.values()):
        choices, scores = sobol_scores(2, np.random.default_rng(0))
        chosen, values = choose(weights, choices), ndtr(scores)
        for key in np.unique(keys[chosen]):
            mine = keys[chosen] == key
            values[mine] = posteriors[key].take(numbers[chosen[mine]]).ppf(values[mine])
        return _density_of_draws(slices, name, values)
    terms = []
    for key, posterior in posteriors.items():
        mine, parts = numbers[keys == key], weights[keys == key]
        if isinstance(posterior, Term):
            terms.append(Term((name,), posterior.axes[1:], parts @ posterior.coefs[mine]))
        else:
            arrays = parts[:, None] * posterior.weights[mine], posterior.means[mine], posterior.sds[mine]
            mixture = NormalMixture(*np.reshape(arrays, (3, 1, -1)), posterior.recording)  # type: ignore[call-arg]
            terms.append(mixture_term(name, mixture))
    return reduce(add, terms)


def _run_forward(block: Block, group: Any, node: Node, weights: np.ndarray) -> Term:
    """Return the density of a node at one step, from draws of the axes, also between their nodes, run forward."""
    (hidden, nodes), axes = group.component, block.pattern.axes
    scores = iter(sobol_scores(1 + len(axes) + len(hidden), np.random.default_rng(0)))
    values = block.values(group.given(block.slices.network), group.rows)
    for axis, chosen in zip(axes, np.unravel_index(choose(weights.ravel(), next(scores)), block.shape)):
        values[axis] = chosen
        if mesh := block.meshes.get(axis):
            masses, order = block.masses(weights, axis)[:, 0], mesh.nodes.argsort()
            levels = masses[order].cumsum()[order.argsort()][chosen] - masses[chosen] * ndtr(next(scores))
            values[axis] = as_factor(mesh.density(axis, masses)).ppf(levels.clip(1e-12, 1 - 1e-12))
    for member in (member for member in nodes if member in hidden):
        values[member] = draw(block.slices, member, values, next(scores))
    return _density_of_draws(block.slices, node[0], values[node])


def _mixture(
    block: Block, group: Any, node: Node, weights: np.ndarray, parts: np.ndarray, place: int
) -> Term:
    """Return the density of a node at a `place` among its group's steps, given the mean and sd of its `parts`."""
    group, weights = group._replace(rows=group.rows[place : place + 1]), weights[..., place : place + 1]
    means, sds = np.moveaxis(parts[..., place : place + 1, :], -1, 0)
    # Parts that are narrower than the gaps between them would make a comb.
    is_comb = any(
        weights[np.abs(np.gradient(means, axis=dimension)) > _SMOOTH_GAP * sds].sum() > _ROUGH_MASS
        for dimension, axis in enumerate(block.pattern.axes)
        if axis in block.meshes and not block.meshes[axis].is_count
    )
    if is_comb and (block.are_formulas(group) or len(group.component.hidden) == len(group.component.nodes)):
        return _run_forward(block, group, node, weights)
    rows = block.solve(group, node, _each_row)
    weights = summed_to(weights, rows.shape).ravel()
    return _mixed(block.slices, node[0], rows.ravel()[weights > _NEGLIGIBLE], weights[weights > _NEGLIGIBLE])


def _of_axis(block: Block, node: Node, weights: np.ndarray) -> Marginals:
    name, masses = node[0], block.masses(weights, node)
    if not (mesh := block.meshes.get(node)):
        return Marginals(name, block.steps, masses)
    summary = _moments(masses, mesh.nodes[:, None])
    return Marginals(name, block.steps, summary, lambda place: mesh.density(name, masses[:, place]))


@np.errstate(all="ignore")
def _of_component(block: Block, group: Any, node: Node, weights: np.ndarray) -> Marginals:
    weights = weights[..., block.steps.searchsorted(group.rows)]
    if block.are_formulas(group):
        parts = np.multiply.outer(block.substituted(group)[node], [1.0, 0.0])
    else:
        parts = block.solve(group, node, _summarise)
    parts = np.broadcast_to(np.nan_to_num(parts, posinf=np.inf), (*weights.shape, parts.shape[-1]))
    flat_weights, flat = weights.reshape(-1, len(group.rows)), parts.reshape(-1, *parts.shape[-2:])
    if node[0] in block.slices.discrete:
        return Marginals(node[0], group.rows, np.einsum("nt,nts->st", flat_weights, flat))
    summary = _moments(flat_weights, flat[..., 0], flat[..., 1])
    return Marginals(node[0], group.rows, summary, partial(_mixture, block, group, node, weights, parts))


def block_marginals(block: Block, weights: np.ndarray, names: Collection[Hashable]) -> Iterator[Marginals]:
    """Yield the beliefs about some names where they are unknown, given the (*state, step) `weights`."""
    slices, series, pattern = block.slices, block.series, block.pattern
    for node in ((name, pattern.at) for name in names if name in series.unknown):
        if node in pattern.axes:
            yield _of_axis(block, node, weights)
        elif len(steps := block.steps[np.isnan(series.cells(node, block.steps, pattern.at))]):
            for group in groups_of(slices, series, pattern._replace(steps=steps), [node]):
                if node in group.component.hidden:
                    yield _of_component(block, group, node, weights)
