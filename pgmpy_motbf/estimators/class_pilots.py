"""Pilots for a family with hidden members, in three stages of freedom.

A free density could take any shape for any class, so classes would swallow one another. They are first found as
Gaussians, then allowed skew and long tails, and only in the end given any shape.
"""

from dataclasses import dataclass, replace
from enum import Enum
from math import prod

import numpy as np

from ..data import Family, Table
from ..learners.auto.continuous import Mixture, fit_density
from ..learners.auto.extent import Extent
from ..learners.auto.local import PILOT_ROWS, LocalPilot
from ..learners.auto.pilot import Density
from ..learners.auto.sample import Inputs, Sample, quantiles

# A row that belongs to a class less than this has no say in its shape.
_NEGLIGIBLE = 1e-3
# A class with fewer rows stays Gaussian; and so do all, if they are too many to fit one by one.
_MIN_ROWS, _MAX_CLASSES = 20, 40
# Gaussians would spend a class on a wild value: one that is past this central range by so many times its width.
_CENTRAL, _WILD = [0.025, 0.975], 1.5


class Freedom(Enum):
    """How free each class's density is."""

    GAUSSIAN, ONE_PEAK, FREE = range(3)


@dataclass(frozen=True)
class ByClass:
    """A density for each combination of the codes at `places`; where that is None, `fallback` serves."""

    places: list[int]
    densities: list[Density | None]
    fallback: Density

    def _parts(self, inputs: Inputs) -> list[tuple[Density, np.ndarray, Inputs]]:
        classes, rest = split_codes(inputs, self.places)
        rows = [np.flatnonzero(classes == at) for at in range(len(self.densities))]
        return [
            (density or self.fallback, members, (inputs if density is None else rest).take(members))
            for density, members in zip(self.densities, rows)
            if len(members)
        ]

    def logpdf(self, x: np.ndarray, inputs: Inputs) -> np.ndarray:
        logs = np.empty(len(x))
        for density, rows, given in self._parts(inputs):
            logs[rows] = density.logpdf(x[rows], given)
        return logs

    def masses(self, edges: np.ndarray, inputs: Inputs) -> np.ndarray:
        masses = np.empty((len(edges) - 1, inputs.rows))
        for density, rows, given in self._parts(inputs):
            masses[:, rows] = density.masses(edges, given)
        return masses


def split_codes(inputs: Inputs, places: list[int]) -> tuple[np.ndarray, Inputs]:
    """Return the combination of the codes at `places` in each row, and the inputs without them."""
    others = [at for at in range(len(inputs.sizes)) if at not in places]
    chosen, rest = (
        Inputs(inputs.numbers, inputs.codes[kept], tuple(inputs.sizes[at] for at in kept))
        for kept in (places, others)
    )
    return chosen.configurations[0], rest


def winsorised(table: Table) -> Table:
    """Return `table` with its wild values drawn in."""
    columns = dict(table.columns)
    for name, column in table.columns.items():
        smooth = column.smooth
        if column.states is None and smooth.any():
            low, high = quantiles(column.values[smooth], table.weights[smooth], _CENTRAL)
            reach = _WILD * (high - low) or np.inf
            values = np.where(smooth, column.values.clip(low - reach, high + reach), column.values)
            columns[name] = replace(column, values=values)
    return Table(columns, table.weights)


def class_pilot(family: Family, hidden: list[int], extent: Extent | None, freedom: Freedom) -> LocalPilot:
    """Fit a family whose rows are weighted by class; `hidden` are the places of those among its discrete parents."""
    pilot = LocalPilot.fit(family, extent, gaussian=True)
    sizes = [family.discrete_parents[at].states.size for at in hidden]  # type: ignore[union-attr]
    if freedom is Freedom.GAUSSIAN or extent is None or prod(sizes) > _MAX_CLASSES:
        return pilot
    assert pilot.density is not None
    sample = Sample.of(family).take(family.child.smooth)
    classes, rest = split_codes(sample.inputs, hidden)
    sample, densities = replace(sample, inputs=rest), []
    for at in range(prod(sizes)):
        members = sample.take(classes == at)
        members = members.take(
            np.flatnonzero(members.weights > _NEGLIGIBLE * members.weights.max(initial=0))[:PILOT_ROWS]
        )
        enough = members.size >= _MIN_ROWS and len(members.x) >= _MIN_ROWS
        densities.append(
            fit_density(members, extent.support, freedom is Freedom.ONE_PEAK, guess_edges=False)
            if enough
            else None
        )
    fitted = [density for density in densities if density is not None]
    outliers = max((density.outliers for density in fitted), default=pilot.density.outliers)
    return replace(
        pilot, density=Mixture([ByClass(hidden, list(densities), pilot.density)], np.ones(1), outliers)
    )
