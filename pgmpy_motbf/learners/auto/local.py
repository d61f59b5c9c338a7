"""The pilot of one family with few parents, and the table of B-spline coefficients that stands for it."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from ...bases import Axis, Splines
from ...data import Column, Family
from ...projection import bin_edges, bin_matrix, deconvolve
from .classes import MixedChances, fit_chances
from .continuous import Mixture, fit_density
from .extent import Extent
from .gaussian import ConditionalGaussian
from .sample import Inputs, Sample, atom_codes
from .tails import far_discounts, long_tails, ordered_tails, supported_tails

# Rows on which a pilot is fitted. All rows then adjust its table.
PILOT_ROWS = 10_000
# The mass of each B-spline outside the support.
_STRAY = 1e-11
_TAIL_ROWS = 300


def representative(sample: Sample, count: int) -> Sample:
    """Return `count` rows, in which rare combinations of discrete parents keep more than their share."""
    if len(sample.x) <= count:
        return sample
    combination, combinations = sample.inputs.configurations if prod(sample.inputs.sizes) < 1e6 else (None, 1)
    if combination is None or combinations == 1:
        return sample.take(slice(count))
    sizes = np.bincount(combination)
    # Rows are in pseudo-random order, so an early place times a power of the size ranks a row in its group.
    keys = np.arange(len(combination)) * sizes[combination] ** 0.4
    return sample.take(np.sort(np.argpartition(keys, count)[:count]))


def grid_inputs(parents: Sequence[Column], points: Sequence[np.ndarray]) -> Inputs:
    """Return every combination of each parent's `points`, in the order of a table's columns."""
    grids = np.meshgrid(*points, indexing="ij")
    return Inputs.of(parents, [grid.ravel() for grid in grids], prod(map(len, points)))


@dataclass(frozen=True)
class LocalPilot:
    """A child's distribution given a few parents.

    Attributes
    ----------
    parents : tuple of Column
        The parents, without their rows.
    chances : MixedChances or None
        Of a discrete child's states; or of a continuous one being on no atom, then on each atom.
    density : Mixture or None
        Of a continuous child, off its atoms.
    probe : Sample or None
        Some of the `size` rows that `density` stands for, if its tails are to be held to what they support.
    size : float
    """

    parents: tuple[Column, ...]
    chances: MixedChances | None
    density: Mixture | None
    probe: Sample | None = None
    size: float = 0.0

    @classmethod
    def fit(cls, family: Family, extent: Extent | None, simple: bool) -> "LocalPilot":
        """Fit a family; `extent` is that of a continuous child."""
        sample, child = Sample.of(family), family.child
        parents = tuple(parent.take(slice(0)) for parent in family.parents)
        if extent is None:
            assert child.states is not None
            return cls(parents, _chances(sample, child.states.size, simple), None)
        atoms, chances = child.recording.atoms, None
        if atoms:
            which = atom_codes(sample.x, atoms)
            chances = _chances(Sample(which, sample.inputs, sample.weights), len(atoms) + 1, simple)
            # With every row on an atom, a plain regression serves for the values between them.
            sample, simple = (sample, True) if which.all() else (sample.take(which == 0), simple)
        if simple:
            return cls(
                parents, chances, Mixture([ConditionalGaussian.of(sample, child.resolution)], np.ones(1))
            )
        density = fit_density(representative(sample, PILOT_ROWS), extent.support)
        return cls(parents, chances, density, sample.take(slice(_TAIL_ROWS)), sample.size)

    @property
    def score(self) -> float:
        """The log-likelihood of held-out rows."""
        return sum(part.score for part in (self.chances, self.density) if part is not None)

    def log_density(self, x: np.ndarray, inputs: Inputs, atoms: Sequence[float]) -> np.ndarray:
        """Return the log density or probability of each row."""
        which = x.astype(np.intp) if self.density is None else atom_codes(x, atoms)
        logs = np.zeros(len(x))
        if self.chances is not None:
            logs += np.log(self.chances.probabilities(inputs)[which, np.arange(len(x))])
        if self.density is not None:
            logs += np.where(which == 0, self.density.logpdf(x, inputs), 0.0)
        return logs

    def weights(
        self,
        axis: Axis,
        extent: Extent | None,
        points: Sequence[np.ndarray],
        blurs: Sequence[np.ndarray | None],
    ) -> np.ndarray:
        """Return the probability of each function of the child's `axis`, given each function of each parent.

        `points` are the values that the parents' functions stand for, and `blurs` are as in `deconvolve`.
        """
        shape, inputs, chances = tuple(map(len, points)), grid_inputs(self.parents, points), None
        if self.chances is not None:
            chances = deconvolve(self.chances.probabilities(inputs).reshape(-1, *shape), [None, *blurs])
        if self.density is None:
            assert chances is not None
            return (1 - _STRAY) * chances + _STRAY / len(chances)
        assert isinstance(axis, Splines) and extent is not None
        edges = bin_edges(axis)
        supported = np.flatnonzero((edges[1:] > extent.support[0]) & (edges[:-1] < extent.support[1]))
        inside, edges = slice(supported[0], supported[-1] + 1), edges[supported[0] : supported[-1] + 2]
        masses = self.density.masses(edges, inputs).reshape(-1, *shape)
        smooth = deconvolve(masses, [bin_matrix(axis)[inside, inside], *blurs]).reshape(len(masses), -1)
        weights = np.full((axis.size, inputs.rows), _STRAY)
        smooth += self.density.outliers * long_tails(smooth, edges)
        if self.probe is not None:
            typical = self.density.masses(edges, self.probe.inputs)
            typical += self.density.outliers * long_tails(typical, edges)
            marginal = typical @ self.probe.weights / self.probe.size
            smooth = ordered_tails(smooth, edges, extent)
            smooth *= supported_tails(marginal, edges, extent, self.size)[:, None]
            smooth /= smooth.sum(axis=0)
        weights[inside] = smooth
        weights[: axis.smooth_size] *= far_discounts(axis, extent)[:, None]
        if chances is not None:
            chances = chances.reshape(len(chances), -1) + _STRAY
            weights[inside] *= chances[0]
            weights[axis.smooth_size :] = chances[1:]
        weights /= weights.sum(axis=0)
        return weights.reshape(-1, *shape)


def softmax_rows(states: int) -> int:
    """Return the rows on which a softmax of so many states is fitted."""
    return max(min(PILOT_ROWS, 10_000_000 // states**2), 1000)


def _chances(sample: Sample, states: int, simple: bool) -> MixedChances:
    rows = softmax_rows(states) if len(sample.inputs.numbers) else len(sample.x)
    return fit_chances(representative(sample, rows), states, simple)
