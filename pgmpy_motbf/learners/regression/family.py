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
from .numbers import fit_mixture
from .parents import Parents
from .states import fit_logits

# The rows of a fit, and the rows times ramps that keep its arrays near 200 MB. A number offers about so many ramps.
_MOST_ROWS, _MOST_ENTRIES, _RAMPS = 100_000, 20_000_000, 45
# Cells across the data, from which a query's mesh starts.
_CELLS = 12


def fit_regression(family: Family, extents: Mapping[Hashable, Extent], simple: bool) -> RegressionCPD:
    """Return the CPD of a family whose rows are independent; if `simple`, one that is linear in the numbers."""
    ramps = sum(parent.states.size if parent.states else _RAMPS for parent in family.parents)
    child = family.child
    family = family.take(
        slice(
            min(
                _MOST_ROWS,
                _MOST_ENTRIES // (ramps + 1) // (child.states.size // 4 + 1 if child.states else 1),
            )
        )
    )
    child, inputs = family.child, tuple(parent.name for parent in family.parents)
    parents = Parents.of(family, simple)
    if child.states is not None:
        law = RegressionLaw(
            child.name,
            inputs,
            child.states,
            fit_logits(parents, child.codes, child.states.size, simple),
            None,
        )
        details = {}
    else:
        extent, atoms, smooth = extents[child.name], child.recording.atoms, child.smooth
        logits = (
            fit_logits(parents, atom_codes(child.values, atoms), len(atoms) + 1, simple) if atoms else None
        )
        spread = (
            family
            if simple
            else replace(family, child=replace(child, values=unrounded(child, extent.support)))
        )
        # With every row on an atom, a plain regression serves for the values between them.
        if atoms and smooth.any():
            parents = Parents.of(spread := spread.take(smooth), simple)
        mixture, score = fit_mixture(parents._replace(family=spread), extent, simple or not smooth.any())
        edges = quantiles(spread.child.values, spread.weights, np.linspace(0, 1, _CELLS + 1))
        knots = np.unique(np.clip([*edges, extent.lowest, extent.highest, *mixture.support], *extent.domain))
        law = RegressionLaw(
            child.name, inputs, Splines(knots, 3, extent.domain, child.recording), logits, mixture
        )
        details = {"held_out": score}
    cpd = RegressionCPD(law, {parent.name: parent.states.names for parent in family.parents if parent.states})
    cpd.details.update(
        details, ranges={name: (extent.lowest, extent.highest) for name, extent in extents.items()}
    )
    return cpd
