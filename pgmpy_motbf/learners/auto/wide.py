"""Families with many parents, which act through sums."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import replace
from math import prod

import numpy as np
from scipy.sparse import csr_array, eye_array, kron

from ...bases import Axis, Splines
from ...data import Column, Family
from ...engine import Hidden, Term, Total, index_axis
from ...projection import Summand, gaussian_blur, grid_step, index_terms, softmax_terms, stand_ins
from .calibration import calibrated
from .classes import Softmax, best_softmax
from .continuous import best_scales, waves
from .extent import Extent
from .features import Design, Standardised
from .knots import Need, need_of
from .local import PILOT_ROWS, LocalPilot, softmax_rows
from .regression import curved_regression, plain_regression
from .sample import Inputs, Sample
from .sketch import PROBE_ROWS, Extents, density_table, pilot_needs

# Grid steps across the data: of one parent's part of a sum, and of the whole sum.
_MAX_PART_STEPS, _MAX_SUM_STEPS = 150, 2000
_MAX_CHILD_CELLS = 300
# The variance that the grid adds to a logit, and to an index as a share of the child's own.
_LOGIT_NOISE, _INDEX_NOISE = 0.25, 0.35
# Combinations of discrete parents that also get a table each, beside their part in the sum.
_MAX_COMBINATIONS = 12
# Coefficients a row up to which a fit's own residuals are within a tenth of the size of new ones.
_MAX_LEVERAGE = 0.1


class Sums:
    """Additive functions of a family's parents, each to be held on a grid.

    Parameters
    ----------
    function : callable
        From `Inputs` to values with axes (sum, row).
    family : Family
    extents : mapping
    noise : float
        The variance that a sum's grid may add to it.
    """

    def __init__(
        self, function: Callable[[Inputs], np.ndarray], family: Family, extents: Extents, noise: float
    ) -> None:
        self.function, self.probe = function, family.take(slice(PROBE_ROWS))
        parents = self.probe.parents
        self.offset = self._varied(0, parents[0].values[:1])[:, 0]
        ranges = np.array(
            [np.ptp(self._varied(at, parent.values), axis=1).max() for at, parent in enumerate(parents)]
        )
        self.step = max(
            grid_step(noise, len(parents)),
            ranges.max() / _MAX_PART_STEPS,
            ranges.sum() / _MAX_SUM_STEPS,
        )
        self.needs: dict[Hashable, Need] = {}
        for at, parent in enumerate(parents):
            if parent.states is None:
                extent = extents[parent.name]
                values = np.clip(parent.values, extent.lowest, extent.highest)
                nudge = 1e-3 * extent.sd
                rises = self._varied(at, values + 2 * nudge) - self._varied(at, values + nudge)
                slopes = np.abs(rises).max(axis=0) / nudge
                self.needs[parent.name] = need_of(values, (slopes / self.step) ** 2, extent, 4)

    def _varied(self, at: int, values: np.ndarray) -> np.ndarray:
        """Return the sums with one parent at `values` and the others as in the first row."""
        parents = self.probe.parents
        columns = [
            values if other == at else np.full(len(values), p.values[0]) for other, p in enumerate(parents)
        ]
        return self.function(Inputs.of(parents, columns, len(values)))

    def summands(self, axes: Mapping[Hashable, Axis]) -> tuple[list[list[Summand]], np.ndarray]:
        """Return the summands of each sum, and the variance that the grid adds to each."""
        parts, variance = [], np.zeros(len(self.offset))
        for at, parent in enumerate(self.probe.parents):
            axis = axes[parent.name]
            values = self._varied(at, stand_ins(axis).astype(float)) - (self.offset[:, None] if at else 0.0)
            index, local = axis.local(parent.values)
            near = values[:, index]
            deviations = near - (near * local).sum(axis=2, keepdims=True)
            variance += np.median((deviations**2 * local).sum(axis=2), axis=1) + self.step**2 / 4
            parts.append([Summand(parent.name, axis, own) for own in values])
        return [list(summands) for summands in zip(*parts)], variance


def _additive_design(sample: Sample, trend: Standardised) -> Design:
    return Design(trend, Standardised.symmetric(sample), max(waves(sample) // 2, 2))


class IndexSketch:
    """A continuous child that depends on its parents through one sum: its own regression on them."""

    def __init__(self, family: Family, extents: Extents, simple: bool) -> None:
        family = family if simple else family.take(slice(PILOT_ROWS))
        sample, child = Sample.of(family), family.child
        regression = plain_regression(sample, select=simple)
        if not simple:
            scale, trend = best_scales(sample, Standardised.symmetric(sample))
            # Atoms would decide the scale, and on it hide whatever acts on the other values.
            scale = regression.scale if child.recording.atoms else scale
            rivals = [regression, curved_regression(sample, scale, _additive_design(sample, trend))]
            scores = [rival.score for rival in rivals]
            regression = rivals[int(scores[1] > scores[0] + 3)]
        self.regression, self.simple = regression, simple
        # An index from the fit to the other rows errs as a new row's will, but it shrinks every effect. So it serves
        # only where the rows' own index would make the child look much too sharp.
        held_out = simple or regression.degrees > _MAX_LEVERAGE * sample.size
        means = regression.held_out_means if held_out else regression.locate(sample.inputs)[0]
        index = Column(Hidden(child.name, -1), means)
        discrete = family.discrete_parents
        few = prod(parent.states.size for parent in discrete if parent.states) <= _MAX_COMBINATIONS
        reduced = Family(child, (index, *(discrete if few else ())), family.weights)
        self.extent = extents[child.name]
        self.pilot = LocalPilot.fit(reduced, self.extent, simple)
        assert self.pilot.density is not None
        self.score = self.pilot.score - (0.0 if held_out else regression.degrees)
        self.jumps = self.pilot.density.edges
        needs = pilot_needs(
            self.pilot, reduced, {**extents, index.name: Extent.of(index, family.weights, False)}
        )
        # A weak index must not drown in its grid's noise, unless the child is linear in it however far it strays.
        spreads = 3 if simple else 10
        spread = min(np.quantile(needs.pop(index.name).widths, 0.3), np.ptp(index.values) / spreads + 1e-6)
        self.sums = Sums(
            lambda inputs: regression.locate(inputs)[0][None], family, extents, _INDEX_NOISE * spread**2
        )
        own = needs[child.name]
        finest = max(own.finest, (self.extent.highest - self.extent.lowest) / _MAX_CHILD_CELLS)
        self.needs = {
            **self.sums.needs,
            child.name: own._replace(finest=min(finest, np.median(own.widths) * 3), factor=0.8),
        }

    def terms(
        self, family: Family, axes: Mapping[Hashable, Axis], names: Iterator[Hidden]
    ) -> list[Term | Total]:
        (summands,), (variance,) = self.sums.summands(axes)
        index, child = index_terms(summands, self.sums.step, names), family.child.name
        discrete = [parent.name for parent in self.pilot.parents[1:]]
        points = [index.grid, *(stand_ins(axes[name]) for name in discrete)]
        blurs = [gaussian_blur(len(index.grid), variance / self.sums.step**2), *(None for _ in discrete)]
        weights = self.pilot.weights(axes[child], self.extent, points, blurs)
        used = (axes[child], index_axis(len(index.grid)), *(axes[name] for name in discrete))
        variables = (child, index.name, *discrete)
        if not self.simple:
            # Against the rows' own index, which gives back what a held-out one shrank.
            fitted = self.regression.locate(Sample.of(family).inputs)[0].clip(*index.grid[[0, -1]])
            parents = (Column(index.name, fitted), *(p for p in family.parents if p.name in discrete))
            table = Term(variables, (used[0], Splines(index.grid, 1), *used[2:]), weights)
            blur = kron(csr_array(blurs[0]), eye_array(prod(weights.shape[2:])), format="csr")
            table = calibrated(table, replace(family, parents=parents), blur)
            used, weights = (table.axes[0], *used[1:]), table.coefs
        return [*index.terms, density_table(variables, used, weights)]


class SoftmaxSketch:
    """A discrete child whose logits are sums over its parents."""

    jumps: tuple[float, ...] = ()

    def __init__(self, family: Family, extents: Extents, simple: bool) -> None:
        assert family.child.states is not None
        self.states = states = family.child.states
        sample = Sample.of(family.take(slice(softmax_rows(states.size))))
        designs = [Design(Standardised.linear(sample))]
        features = len(designs[0](sample.inputs.take(slice(1))))
        if not simple:
            designs.append(Design(Standardised.symmetric(sample)))
            if features * (states.size - 1) <= 100:
                designs.append(_additive_design(sample, designs[0].trend))
        rivals = [best_softmax(sample, states.size, design, select=simple) for design in designs]
        scores = [sample.weights @ rival.held_out - (0.0, 1.0, 4.0)[at] for at, rival in enumerate(rivals)]
        self.score, pilot = max(scores), rivals[int(np.argmax(scores))].pilot
        assert isinstance(pilot, Softmax)
        coefs = np.diff(pilot.coefs, axis=0) if states.size == 2 else pilot.coefs
        self.sums = Sums(lambda inputs: coefs @ pilot.features(inputs), family, extents, _LOGIT_NOISE)
        self.needs = self.sums.needs
        # Only the contest near the top matters, so the shared grid spans the winning logits and a little below.
        best = np.sort(coefs @ pilot.features(sample.inputs), axis=0)
        self.reach = np.quantile(best[-1], 0.01) - 8, np.quantile(best[max(-2, -len(best))], 0.99) + 8

    def terms(
        self, family: Family, axes: Mapping[Hashable, Axis], names: Iterator[Hidden]
    ) -> list[Term | Total]:
        sums, variances = self.sums.summands(axes)
        # Noise flattens a logistic curve about as a smaller slope would, so the logits are stretched to match.
        stretch = (1 + np.pi / 8 * variances.mean() * min(len(sums), 2)) ** 0.5
        logits = [index_terms(summands, self.sums.step, names) for summands in sums]
        logits = [logit._replace(grid=logit.grid * stretch) for logit in logits]
        return softmax_terms(
            family.child.name, self.states, logits, (stretch * self.reach[0], stretch * self.reach[1]), names
        )
