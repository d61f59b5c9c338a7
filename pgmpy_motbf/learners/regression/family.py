"""From a family of columns to its `RegressionCPD`."""

from collections.abc import Hashable, Mapping
from dataclasses import replace

import numpy as np

from ...bases import Splines
from ...cpds.regression import RegressionLaw
from ...data import Family
from ...projection.regression import RegressionCPD
from ..auto.extent import Extent
from ..auto.sample import atom_codes, quantiles, unrounded
from .calibration import with_heaps, with_mean_effects
from .numbers import fit_mixture
from .parents import Parents
from .states import fit_logits

# The rows of a fit, and the rows times ramps that keep its arrays near 200 MB. A number offers about so many ramps.
_LEAST_ROWS, _MOST_ROWS, _MOST_ENTRIES, _RAMPS = 5000, 100_000, 20_000_000, 45
# Cells across the data, from which a query's mesh starts.
_CELLS = 12


def _of_number(family: Family, extent: Extent, simple: bool) -> tuple[RegressionLaw, float]:
    """Return the law of a continuous child, and the log density of a held-out row that is on no atom."""
    child, atoms, logits = family.child, family.child.recording.atoms, None
    if atoms:
        logits = fit_logits(
            Parents.of(family, simple), atom_codes(child.values, atoms), len(atoms) + 1, simple
        )
    smooth = (
        family if simple else replace(family, child=replace(child, values=unrounded(child, extent.support)))
    )
    # With every row on an atom, a plain regression serves for the values between them.
    smooth, simple = (smooth.take(child.smooth), simple) if child.smooth.any() else (smooth, True)
    mixture, score = fit_mixture(Parents.of(smooth, simple), extent, simple)
    edges = quantiles(smooth.child.values, smooth.weights, np.linspace(0, 1, _CELLS + 1))
    knots = np.unique(np.clip([*edges, extent.lowest, extent.highest, *mixture.support], *extent.domain))
    axis, inputs = (
        Splines(knots, 3, extent.domain, child.recording),
        tuple(own.name for own in family.parents),
    )
    law = RegressionLaw(
        child.name, inputs, axis, logits, mixture if simple else with_mean_effects(mixture, smooth)
    )
    return law if simple else with_heaps(law, family), score


def fit_regression(family: Family, extents: Mapping[Hashable, Extent], simple: bool) -> RegressionCPD:
    """Return the CPD of a family whose rows are independent; if `simple`, one that is linear in the numbers."""
    child, states = family.child, family.child.states
    ramps = sum(parent.states.size if parent.states else _RAMPS for parent in family.parents)
    # Each state keeps its own few of the ramps.
    entries = (ramps + 1) * (states.size // 4 + 1 if states else 1)
    family, details = family.take(slice(min(_MOST_ROWS, max(_MOST_ENTRIES // entries, _LEAST_ROWS)))), {}
    if states is None:
        law, details["held_out"] = _of_number(family, extents[child.name], simple)
    else:
        logits = fit_logits(Parents.of(family, simple), family.child.codes, states.size, simple)
        law = RegressionLaw(child.name, tuple(own.name for own in family.parents), states, logits, None)
    cpd = RegressionCPD(law, {parent.name: parent.states.names for parent in family.parents if parent.states})
    cpd.details.update(details, ranges={name: (own.lowest, own.highest) for name, own in extents.items()})
    return cpd
