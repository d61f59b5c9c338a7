"""The pilot of one family with few parents: a classifier of states or atoms, and a density for the rest."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from ...data import Column, Family
from .classes import MixedClassifier, fit_classifier
from .continuous import Mixture, fit_density
from .extent import Extent
from .gaussian import ConditionalGaussian
from .sample import Inputs, Sample, atom_codes

PILOT_ROWS = 10_000
"""Rows on which a pilot is fitted. All rows then refine its table."""

# Rows times squared states of a softmax, which keep it near a second; but the least rows.
_SOFTMAX_WORK, _LEAST_SOFTMAX_ROWS = 10_000_000, 1000
# Rows whose parents give the child's marginal, to which its tails are held.
_TAIL_ROWS = 300
# A subsample takes a row with odds that fall as this power of the size of its group, so rare groups keep some rows.
_THINNING = 0.4


def _subsample(sample: Sample, count: int) -> Sample:
    """Return `count` rows, in which rare combinations of discrete parents keep more than their share."""
    if len(sample.x) <= count or not 1 < prod(sample.inputs.sizes) < 1e6:
        return sample.take(slice(count))
    combination = sample.inputs.configurations[0]
    # Rows are in pseudo-random order, so their places serve as random keys.
    keys = np.arange(len(combination)) * np.bincount(combination)[combination] ** _THINNING
    return sample.take(np.sort(np.argpartition(keys, count)[:count]))


def _classifier(sample: Sample, states: int, linear: bool) -> MixedClassifier:
    rows = max(min(PILOT_ROWS, _SOFTMAX_WORK // states**2), _LEAST_SOFTMAX_ROWS)
    return fit_classifier(_subsample(sample, rows) if len(sample.inputs.numbers) else sample, states, linear)


@dataclass(frozen=True)
class LocalPilot:
    """A child's distribution given a few parents.

    Attributes
    ----------
    parents : tuple of Column
        The parents, without their rows.
    classifier : MixedClassifier or None
        Of a discrete child's states; or of a continuous one being on no atom, then on each atom.
    density : Mixture or None
        Of a continuous child, off its atoms.
    probe : Sample or None
        Some of the `size` rows that `density` stands for, if its tails are to be held to what they support.
    size : float
    """

    parents: tuple[Column, ...]
    classifier: MixedClassifier | None
    density: Mixture | None
    probe: Sample | None = None
    size: float = 0.0

    @classmethod
    def fit(cls, family: Family, extent: Extent | None, gaussian: bool) -> "LocalPilot":
        """Fit a family; `extent` is that of a continuous child. If `gaussian`, means and logits are linear."""
        sample, child = Sample.of(family), family.child
        parents, classifier = tuple(parent.take(slice(0)) for parent in family.parents), None
        if child.states:
            return cls(parents, _classifier(sample, child.states.size, gaussian), None)
        if atoms := child.recording.atoms:
            which = atom_codes(sample.x, atoms)
            classifier = _classifier(Sample(which, sample.inputs, sample.weights), len(atoms) + 1, gaussian)
            # With every row on an atom, a plain regression serves for the values between them.
            sample, gaussian = (sample, True) if which.all() else (sample.take(which == 0), gaussian)
        if gaussian:
            return cls(
                parents, classifier, Mixture([ConditionalGaussian.of(sample, child.resolution)], np.ones(1))
            )
        assert extent is not None
        density = fit_density(_subsample(sample, PILOT_ROWS), extent.support)
        return cls(parents, classifier, density, sample.take(slice(_TAIL_ROWS)), sample.size)

    def log_density(self, x: np.ndarray, inputs: Inputs, atoms: Sequence[float]) -> np.ndarray:
        """Return the log density or probability of each row."""
        which = x.astype(np.intp) if self.density is None else atom_codes(x, atoms)
        logs = np.zeros(len(x))
        if self.classifier is not None:
            logs += np.log(self.classifier.probabilities(inputs)[which, np.arange(len(x))])
        if self.density is not None:
            logs += np.where(which == 0, self.density.logpdf(x, inputs), 0.0)
        return logs
