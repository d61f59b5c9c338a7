"""Holding a regression to its own rows, where likelihood hardly notices: a treatment's effect, and heaped values."""

from dataclasses import replace

import numpy as np

from ...bases import Splines
from ...cpds import RegressionLaw
from ...cpds.additive import Additive
from ...cpds.mixture import Mixture
from ...data import Family
from ..auto.calibration import heaped, with_atoms

# The rows that are compared, and the most values that are tested for heaps.
_ROWS, _MOST_HEAPS = 5000, 40
# The most states of a parent whose effects are held to least squares, as a treatment's are.
_FEW_STATES = 4
# Standard deviations at which a residual is clipped, and rows' worth of belief that an effect needs no change.
_CLIP, _PRIOR_ROWS = 5.0, 10.0
_STEPS, _RAKING_STEPS = 2, 12


def _moved(mixture: Mixture, terms: np.ndarray, changes: np.ndarray) -> Mixture:
    coefs = mixture.location.coefs.copy()
    coefs[0, terms] += changes
    return replace(mixture, location=replace(mixture.location, coefs=coefs))


def with_mean_effects(mixture: Mixture, family: Family) -> Mixture:
    """Return a mixture whose residuals, in the child's own units, are uncorrelated with each parent of few states.

    These are normal equations of least squares. A robust fit on another scale answers for a typical row instead.
    """
    family, location = family.take(slice(_ROWS)), mixture.location
    few = {at for at, own in enumerate(family.parents) if own.states and own.states.size <= _FEW_STATES}
    places = [location.readings[int(location.ramps[first, 0])].place for first in location.factors[:, 0]]
    terms = np.flatnonzero(
        [True, *(place in few and lone for place, lone in zip(places, location.factors[:, 1] < 0))]
    )
    if len(terms) == 1:
        return mixture
    inputs, x, weights = [own.values for own in family.parents], family.child.values, family.weights
    features = np.vstack([np.ones(len(x)), location.terms(inputs, len(x))])[terms]
    spread = float(np.median(mixture.locate(inputs, len(x))[1]))

    def means(own: Mixture) -> np.ndarray:
        return own.mean(own.components(inputs, len(x)))

    for _ in range(_STEPS):
        now = means(mixture)
        slopes = (means(_moved(mixture, terms[:1], np.array([spread / 10]))) - now) * 10
        limit = _CLIP * np.sqrt(np.average((x - now) ** 2, weights=weights))
        jacobian = (features * (weights * slopes)) @ features.T
        jacobian += _PRIOR_ROWS / 4 * (np.abs(slopes).mean() + 1e-3 * limit) * np.eye(len(terms))
        changes = np.linalg.solve(jacobian, features @ (weights * (x - now).clip(-limit, limit)))
        mixture = _moved(mixture, terms, spread * changes.clip(-0.25, 0.25))
    return mixture


def with_heaps(law: RegressionLaw, family: Family) -> RegressionLaw:
    """Return a law with an atom at each value that has far more rows than its density gives it."""
    family, axis = family.take(slice(_ROWS)), law.axis
    assert isinstance(axis, Splines) and law.mixture
    child, weights, inputs = family.child, family.weights, [own.values for own in family.parents]
    values, which = np.unique(child.values, return_inverse=True)
    counts = np.bincount(which, weights * child.smooth)
    frequent = np.argsort(-counts, kind="stable")[:_MOST_HEAPS]
    frequent = np.sort(frequent[heaped(counts[frequent], 0.0, weights.sum())])
    if not len(frequent):
        return law
    values, counts, rows = values[frequent], counts[frequent], len(weights)
    chances, components = law.chances(inputs, rows), law.mixture.components(inputs, rows)
    step, smooth = axis.recording.unit or child.resolution, float(chances[0] @ weights)
    expected = step * np.array(
        [np.exp(law.log_density_of(np.full(rows, x), chances, components)) @ weights for x in values]
    )
    # The heaps' own rows have raised the density about them, so a lesser heap shows once the greater are taken out.
    found, share = np.zeros(len(values), bool), 1.0
    while (more := heaped(counts, share * expected, weights.sum()) & ~found).any():
        found |= more
        share = max(smooth - counts[found].sum(), 1.0) / max(smooth - expected[found].sum(), 1.0)
    if not found.any():
        return law
    atoms = np.union1d(law.atoms, values[found])
    new = np.append(False, ~np.isin(atoms, law.atoms))
    logits = law.logits or Additive.constant(0.0)
    coefs = np.tile(logits.coefs[0], (len(new), 1))
    coefs[~new] = logits.coefs
    for _ in range(_RAKING_STEPS):
        law = replace(
            law,
            axis=with_atoms(axis, atoms.tolist()),
            logits=replace(logits, coefs=coefs.copy()),
            heaps=tuple(np.flatnonzero(new).tolist()),
        )
        totals = law.chances(inputs, rows) @ weights
        wanted = np.maximum(counts - share * expected, 0.5)[found]
        coefs[new, 0] += np.log(wanted / totals[new]) + np.log(totals[0] / max(smooth - wanted.sum(), 0.5))
    return law
