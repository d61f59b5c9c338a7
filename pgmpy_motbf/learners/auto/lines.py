"""A conditional Gaussian of several continuous parents, held as a sum in each combination's own units."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from math import prod

import numpy as np

from ...bases import Axis
from ...data import Column, Family
from ...engine import Hidden, Term, Total, index_axis
from ...projection import Summand, grid_step, index_terms, stand_ins
from .continuous import Mixture
from .gaussian import ConditionalGaussian
from .knots import TREND_SDS, need_of
from .local import LocalPilot
from .sample import Inputs, Sample, moments
from .sketch import PROBE_ROWS, Extents, density_table, present_rows

_MAX_COMBINATIONS, _MAX_CHILD_CELLS = 64, 400
# The share of the child's variance that the grid stands in for, and the least that is left to the last table.
_GRID_NOISE, _LEAST_REST = 0.35, 0.3
# Grid steps: of one parent's part, of the whole sum, and of the sums of all combinations.
_MAX_PART, _MAX_STEPS, _MAX_ALL_STEPS = 800, 2000, 10_000
# A combination with fewer rows follows its lines as far as all the rows reach.
_OWN_RANGE_ROWS = 10


def suits_lines(family: Family) -> bool:
    """Tell whether a `LinesSketch` can hold the family."""
    plain = family.child.states is None and not any(column.recording.atoms for column in family.columns)
    combinations = prod(parent.states.size for parent in family.parents if parent.states)
    return plain and len(family.continuous_parents) > 1 and combinations <= _MAX_COMBINATIONS


class _OnGrid(ConditionalGaussian):
    """A Gaussian about a grid point; `coefs` holds each combination's start and step."""

    def locate(self, inputs: Inputs) -> tuple[np.ndarray, np.ndarray]:
        combination = inputs.configurations[0]
        start, step = self.coefs[combination].T
        return start + step * inputs.numbers[0], self.sds[combination]


def _reaches(sample: Sample, family: Family, extents: Extents) -> np.ndarray:
    """Return the (end, parent, combination) values between which each line is followed."""
    (combination, count), numbers = sample.inputs.configurations, sample.inputs.numbers
    whole = [extents[parent.name] for parent in family.continuous_parents]
    ends = np.array([(own.lowest - TREND_SDS * own.sd, own.highest + TREND_SDS * own.sd) for own in whole])
    reaches = np.repeat(ends.T[:, :, None], count, axis=2)
    for at in np.flatnonzero(np.bincount(combination, minlength=count) >= _OWN_RANGE_ROWS):
        rows = combination == at
        own = numbers[:, rows]
        margin = TREND_SDS * np.array([moments(values, sample.weights[rows])[1] for values in own])
        reaches[:, :, at] = own.min(axis=1) - margin, own.max(axis=1) + margin
    return reaches


class LinesSketch:
    """Slopes and a spread for each combination of the discrete parents, however far apart those lie."""

    jumps: tuple[float, ...] = ()

    def __init__(self, family: Family, extents: Extents, pilot: LocalPilot | None) -> None:
        self.extent = extents[family.child.name]
        self.pilot = pilot or LocalPilot.fit(family, self.extent, simple=True)
        assert self.pilot.density is not None
        (gaussian,), self.score = self.pilot.density.pilots, self.pilot.score
        assert isinstance(gaussian, ConditionalGaussian)
        self.gaussian, family = gaussian, present_rows(family)
        self.reaches = _reaches(Sample.of(family), family, extents)
        self.probe = Sample.of(family.take(slice(PROBE_ROWS)))
        self.starts, self.slopes = gaussian.lines(self.reaches[0])
        rises = np.abs(self.slopes) * np.ptp(self.reaches, axis=0)
        wanted = gaussian.sds * grid_step(_GRID_NOISE, len(rises))
        spans, count = rises.sum(axis=0), len(wanted)
        self.steps = np.max(
            [
                wanted,
                spans / min(_MAX_STEPS, _MAX_ALL_STEPS / count),
                rises.max(axis=0) * count**0.5 / _MAX_PART,
            ],
            axis=0,
        )
        widths = np.maximum(0.7 * gaussian.sds, spans / _MAX_CHILD_CELLS)
        sharpness = (
            np.vstack([1 / widths, self.slopes / self.steps])[:, self.probe.inputs.configurations[0]] ** 2
        )
        columns = zip((family.child, *family.continuous_parents), (self.probe.x, *self.probe.inputs.numbers))
        self.needs = {
            column.name: need_of(values, own, extents[column.name], 4)
            for (column, values), own in zip(columns, sharpness)
        }

    def _grid_variances(self, axes: list[Axis]) -> np.ndarray:
        """Return the variance that the grid and the parents' cells add to each combination's mean."""
        inputs, weights = self.probe.inputs, self.probe.weights
        combination, count = inputs.configurations
        variances = self.steps**2 * len(axes) / 4
        for axis, values, slopes in zip(axes, inputs.numbers, self.slopes):
            index, local = axis.local(values)
            blurs = (local * (stand_ins(axis)[index] - values[:, None]) ** 2).sum(axis=1)
            own = np.bincount(combination, weights * blurs, count) + 1e-6 * np.median(blurs)
            variances += slopes**2 * own / (np.bincount(combination, weights, count) + 1e-6)
        return variances

    def terms(
        self, family: Family, axes: Mapping[Hashable, Axis], names: Iterator[Hidden]
    ) -> list[Term | Total]:
        child, numbers = family.child.name, {p.name: axes[p.name] for p in family.continuous_parents}
        given = {parent.name: axes[parent.name] for parent in family.discrete_parents}
        shape, starts, summands = [axis.size for axis in given.values()], self.starts.copy(), []
        for (name, axis), lower, upper, slopes in zip(numbers.items(), *self.reaches, self.slopes):
            parts = slopes * (np.clip(stand_ins(axis)[:, None], lower, upper) - lower)
            starts += parts.min(axis=0)
            summands.append(
                Summand(name, axis, ((parts - parts.min(axis=0)) / self.steps).reshape(-1, *shape))
            )
        index, variances = index_terms(summands, 1.0, names, given), self.gaussian.sds**2
        rest = np.maximum(variances - self._grid_variances(list(numbers.values())), _LEAST_REST * variances)
        last = _OnGrid(
            self.gaussian.form, np.stack([starts, self.steps], axis=1), rest**0.5, self.gaussian.rows
        )
        parents = (Column(index.name, np.empty(0)), *family.discrete_parents)
        pilot = replace(self.pilot, parents=parents, density=Mixture([last], np.ones(1)))
        points = [index.grid, *map(stand_ins, given.values())]
        weights = pilot.weights(axes[child], self.extent, points, [None] * len(points))
        used = (axes[child], index_axis(len(index.grid)), *given.values())
        return [*index.terms, density_table((child, index.name, *given), used, weights)]
