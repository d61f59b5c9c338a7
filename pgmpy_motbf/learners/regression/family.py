"""From a family of columns to its `RegressionCPD`, which is then held to the rows' main effects and heaps."""

from dataclasses import replace

import numpy as np

from ...bases import Splines
from ...cpds import RegressionLaw
from ...cpds.additive import Additive, Inputs
from ...cpds.mixture import Mixture
from ...data import Family
from ...projection.regression import RegressionCPD
from ..auto.calibration import CLIP, MOST_HEAPS, TILT_ROWS, heaped, with_atoms
from ..auto.extent import Extent, Extents, data_ranges, with_unrounded_child
from ..auto.sample import atom_codes, quantiles
from .dictionary import Parents
from .numbers import fit_mixture
from .states import fit_logits

# The rows of a fit, and the rows times ramps that keep its arrays near 200 MB. A number offers about so many ramps.
_LEAST_ROWS, _MOST_ROWS, _MOST_ENTRIES, _RAMPS = 5000, 100_000, 20_000_000, 45
# Cells across the data, from which a query's mesh starts.
_CELLS = 12
# The rows that a finished fit is compared with.
_COMPARED_ROWS = 5000
# The most states of a parent whose effects are held to least squares, as a treatment's are.
_FEW_STATES = 4
# Newton's steps on the effects, each of at most this many spreads; and steps of raking for the heaps.
_EFFECT_STEPS, _LONGEST_STEP, _RAKING_STEPS = 2, 0.25, 12
# The spreads by which the location is moved to find the slope of the mean.
_DIFFERENCE = 0.1


def fit_regression(family: Family, extents: Extents, gaussian: bool) -> RegressionCPD:
    """Return the CPD of a family whose rows are independent; if `gaussian`, one that is linear in the numbers."""
    child, states = family.child, family.child.states
    ramps = sum(parent.states.size if parent.states else _RAMPS for parent in family.parents)
    # Each state keeps its own few of the ramps.
    entries = (ramps + 1) * (states.size // 4 + 1 if states else 1)
    family, details = family.take(slice(min(_MOST_ROWS, max(_MOST_ENTRIES // entries, _LEAST_ROWS)))), {}
    if states is None:
        law, details["held_out"] = _fit_number(family, extents[child.name], gaussian)
    else:
        logits = fit_logits(Parents.of(family, gaussian), family.child.codes, states.size)
        law = RegressionLaw(child.name, tuple(parent.name for parent in family.parents), states, logits, None)
    cpd = RegressionCPD(law, {parent.name: parent.states.names for parent in family.parents if parent.states})
    cpd.details.update(details, ranges=data_ranges(extents))
    return cpd


def _fit_number(family: Family, extent: Extent, gaussian: bool) -> tuple[RegressionLaw, float]:
    """Return the law of a continuous child, and the log density of a held-out row that is on no atom."""
    child, atoms, logits = family.child, family.child.recording.atoms, None
    if atoms:
        logits = fit_logits(Parents.of(family, gaussian), atom_codes(child.values, atoms), len(atoms) + 1)
    smooth = family if gaussian else with_unrounded_child(family, extent)
    # With every row on an atom, a plain regression serves for the values between them.
    smooth, gaussian = (smooth.take(child.smooth), gaussian) if child.smooth.any() else (smooth, True)
    mixture, score = fit_mixture(Parents.of(smooth, gaussian), extent)
    edges = quantiles(smooth.child.values, smooth.weights, np.linspace(0, 1, _CELLS + 1))
    knots = np.unique(np.clip([*edges, extent.lowest, extent.highest, *mixture.support], *extent.domain))
    axis, compared = Splines(knots, 3, extent.domain, child.recording), slice(_COMPARED_ROWS)
    mixture = mixture if gaussian else _with_main_effects(mixture, smooth.take(compared))
    law = RegressionLaw(child.name, tuple(parent.name for parent in family.parents), axis, logits, mixture)
    return law if gaussian else _with_heaps(law, family.take(compared)), score


def _inputs(family: Family) -> Inputs:
    return Inputs([parent.values for parent in family.parents], len(family.weights))


def _with_main_effects(mixture: Mixture, family: Family) -> Mixture:
    """Return a mixture whose residuals, in the child's units, are uncorrelated with each parent of few states.

    These are normal equations of least squares. A robust fit on another scale answers for a typical row instead.
    """
    location, inputs, x, weights = mixture.location, _inputs(family), family.child.values, family.weights
    few = [
        at for at, parent in enumerate(family.parents) if parent.states and parent.states.size <= _FEW_STATES
    ]
    places = [location.readings[int(location.ramps[first, 0])].place for first in location.factors[:, 0]]
    terms = np.flatnonzero([True, *(np.isin(places, few) & (location.factors[:, 1] < 0))])
    if len(terms) == 1:
        return mixture
    features = np.vstack([np.ones(len(x)), location.terms(inputs)])[terms]
    spread, coefs = float(np.median(mixture.locate(inputs)[1])), location.coefs.copy()

    def means(coefs: np.ndarray) -> np.ndarray:
        moved = replace(mixture, location=replace(location, coefs=coefs))
        return moved.mean(moved.components(inputs))

    for _ in range(_EFFECT_STEPS):
        now = means(coefs)
        slopes = (means(coefs + spread * _DIFFERENCE * (np.arange(coefs.size) == 0)) - now) / _DIFFERENCE
        limit = CLIP * np.sqrt(np.average((x - now) ** 2, weights=weights))
        jacobian = (features * (weights * slopes)) @ features.T
        jacobian += TILT_ROWS / 4 * (np.abs(slopes).mean() + 1e-3 * limit) * np.eye(len(terms))
        changes = np.linalg.solve(jacobian, features @ (weights * (x - now).clip(-limit, limit)))
        coefs[0, terms] += spread * changes.clip(-_LONGEST_STEP, _LONGEST_STEP)
    return replace(mixture, location=replace(location, coefs=coefs))


def _with_heaps(law: RegressionLaw, family: Family) -> RegressionLaw:
    """Return a law with an atom at each value that has far more rows than its density gives it."""
    axis, child, weights, inputs = law.axis, family.child, family.weights, _inputs(family)
    assert isinstance(axis, Splines) and law.mixture
    values, which = np.unique(child.values, return_inverse=True)
    counts = np.bincount(which, weights * child.smooth)
    frequent = np.argsort(-counts, kind="stable")[:MOST_HEAPS]
    frequent = np.sort(frequent[heaped(counts[frequent], 0.0, weights.sum())])
    if not len(frequent):
        return law
    values, counts, rows = values[frequent], counts[frequent], len(weights)
    outcomes, components = law.outcomes(inputs), law.mixture.components(inputs)
    step, smooth = axis.recording.unit or child.resolution, float(outcomes[0] @ weights)
    expected = step * np.array(
        [np.exp(law.log_density_of(np.full(rows, x), outcomes, components)) @ weights for x in values]
    )
    # The heaps' rows have raised the density about them, so a lesser heap shows once the greater are taken out.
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
        totals = law.outcomes(inputs) @ weights
        wanted = np.maximum(counts - share * expected, 0.5)[found]
        coefs[new, 0] += np.log(wanted / totals[new]) + np.log(totals[0] / max(smooth - wanted.sum(), 0.5))
    return law
