"""The units of a continuous latent that is seen through fixed CPDs, which a user may have written in any."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np
from scipy.special import logsumexp, ndtri

from ..estimators.latent_units import LEAST_LOG, Unit, natural_unit
from .series import Series
from .slices import Node, Slices

# The steps that are looked at, the points that stand for a Gaussian, and the multiples of the natural unit that its
# standard deviation may be.
_STEPS, _POINTS, _MULTIPLES = 500, 32, 2.0 ** np.arange(20)


@np.errstate(all="ignore")
def suiting_unit(
    slices: Slices, series: Series, name: Hashable, children: Sequence[Node], scales: Mapping
) -> Unit:
    """Return about the Gaussian of a latent under which its observed `children` are likeliest, taken step by step.

    Their other unknown parents are held at the centres of their `scales`, or in their first state.
    """
    steps = np.flatnonzero(
        ~series.starts & ~np.isnan([series.values[v][1:] for v, _ in children]).any(axis=0)
    )
    steps = steps[:: 1 + len(steps) // _STEPS]
    cells = {}
    for node in {node for child in children for node in (child, *slices.parents(child))}:
        values = np.nan_to_num(series.cells(node, steps, 1), nan=scales[node[0]][0])
        cells[node] = values.astype(np.intp) if node[0] in slices.discrete else values

    def logs(x: float) -> np.ndarray:
        given = {**cells, (name, 0): np.full(len(steps), x), (name, 1): np.full(len(steps), x)}
        return np.sum([np.fmax(slices.log_density(child, given), LEAST_LOG) for child in children], axis=0)

    if not len(steps):
        return Unit()
    centre, scale = natural_unit(lambda x: -logs(x).mean())
    scores, last = ndtri((np.arange(_POINTS) + 0.5) / _POINTS), -np.inf
    for times in _MULTIPLES:
        if (fit := logsumexp([logs(x) for x in centre + scale * times * scores], axis=0).mean()) <= last:
            return Unit(centre, scale * times / 2)
        last = fit
    return Unit(centre, scale)
