"""A fitted family that knows what cells it needs, and becomes terms once every variable has its knots."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from math import prod

import numpy as np

from ...bases import Axis
from ...data import Column, Family
from ...engine import Term
from ...limits import check_coefficients
from ...projection import collocation, stand_ins
from .calibration import calibrated
from .extent import Extent
from .knots import Need, Ruler, information, need_of
from .local import LocalPilot
from .polish import fine_knots, polished
from .sample import Sample, unrounded

Extents = Mapping[Hashable, Extent]

# Coefficients up to which a table gets cells finer than it strictly needs, and past which it gets coarser ones.
_SMALL_TABLE, LARGE_TABLE = 20_000, 1_000_000
# Squared cell widths, in the pilot's standard deviations and summed over the axes, that deconvolving undoes.
_LOSSLESS_BLUR, _COARSENING = 1.5, 1.15
# The like that costs a held-out row nothing, and the further amount that halves its precision, as measured.
_HARMLESS_BLUR, _HALVING_BLUR = 4.0, 40.0
# The share of the coarsest cell below which a spread is as good as none.
_EXACT_SPREAD = 1e-3
PROBE_ROWS = 500


def with_unrounded_child(family: Family, extents: Extents) -> Family:
    """Return the family with a continuous child's equal values spread over their rounding."""
    child = family.child
    if child.states is not None:
        return family
    return replace(family, child=replace(child, values=unrounded(child, extents[child.name].support)))


def present_rows(family: Family) -> Family:
    """Leave out rows that weigh next to nothing, as in a class to which they do not belong: they need no cells."""
    usual = np.average(family.weights, weights=np.minimum(family.weights, 1.0))
    return family.take(family.weights > 0.02 * min(usual, 1.0))


def pilot_needs(pilot: LocalPilot, family: Family, extents: Extents) -> dict[Hashable, Need]:
    """Return, for each continuous variable of a family, cells about as wide as the pilot's own spread."""
    family = present_rows(family)
    probe, size = family.take(slice(PROBE_ROWS)), family.weights.sum()
    needs = {}
    for at, column in enumerate(probe.columns):
        if column.states is not None:
            continue
        extent, smooth = extents[column.name], np.flatnonzero(column.smooth)
        if len(smooth) < 4:
            points = np.linspace(extent.lowest, extent.highest, 8)
            needs[column.name] = need_of(points, np.full(8, extent.sd**-2), extent, 4)
            continue
        sample = Sample.of(probe.take(np.tile(smooth, 3)))
        number = sum(other.states is None for other in probe.columns[1:at])

        def log_density(
            values: np.ndarray, at: int = at, number: int = number, sample: Sample = sample
        ) -> np.ndarray:
            if at:
                sample.inputs.numbers[number] = values
            return pilot.log_density(sample.x if at else values, sample.inputs, family.child.recording.atoms)

        values = column.values[smooth]
        known = information(log_density, values, extent) * (1 if family.child.states is None else 4)
        cells = max(4.0, size**0.25) * (1 if at else 1.5)
        needs[column.name] = need_of(values, known, extent, cells, len(probe.weights) / len(family.weights))
    return needs


def with_heaps(needs: dict[Hashable, Need], family: Family) -> dict[Hashable, Need]:
    """Return `needs` with the child's cells fine enough for the detail that polishing can pick up."""
    child = family.child
    off = child.smooth
    knots = None if child.states else fine_knots(child.values[off], family.weights[off])
    return needs if knots is None else {**needs, child.name: needs[child.name].joined(knots)}


def within_budget(
    needs: dict[Hashable, Need], child: Column, extents: Extents, states: int, fine: float
) -> dict[Hashable, Need]:
    """Scale `needs` so that the blur of all axes can be undone, or as near to that as the table's size allows."""
    rulers = {name: Ruler(extents[name], [need]) for name, need in needs.items()}

    def cost(name: Hashable, need: Need) -> tuple[float, float]:
        """Return the size of an axis, and its typical blur in units of the pilot's own variance."""
        blurs = (need.wanted / need.widths) ** 2
        blur = np.exp(need.rows @ np.log(blurs)) if need.short else need.rows @ blurs
        return rulers[name].functions(need, name == child.name), float(blur)

    needs = {name: need.scaled(fine) for name, need in needs.items()}
    for short, most_size, most_blur in (False, _SMALL_TABLE, _LOSSLESS_BLUR), (True, LARGE_TABLE, np.inf):
        needs = {name: need._replace(short=short) for name, need in needs.items()}
        now, coarser = (
            {v: cost(v, need.scaled(by)) for v, need in needs.items()} for by in (1.0, _COARSENING)
        )
        while True:
            size, blur = states * prod(own for own, _ in now.values()), sum(own for _, own in now.values())
            open_axes = [name for name, need in needs.items() if need.factor < 1000]
            if size < most_size or blur >= most_blur or not open_axes:
                break
            # Coarsen the axis that saves most for the least blur.
            name = min(
                open_axes,
                key=lambda v: (coarser[v][1] - now[v][1] + 0.01) / max(1 - coarser[v][0] / now[v][0], 1e-3),
            )
            needs[name] = needs[name].scaled(_COARSENING)
            now[name], coarser[name] = coarser[name], cost(name, needs[name].scaled(_COARSENING))
        if size < LARGE_TABLE:
            break
    return needs


class Sketch:
    """One table over the child and a few of its parents, for a `pilot` that is given or is fitted here.

    Attributes
    ----------
    needs : dict
        What each continuous variable asks of its cells.
    jumps : tuple of float
        Where the child's density jumps.
    """

    def __init__(self, family: Family, extents: Extents, simple: bool, pilot: LocalPilot | None) -> None:
        self.extent, self.polish = extents.get(family.child.name), not simple and pilot is None
        self.pilot = pilot or LocalPilot.fit(family, self.extent, simple)
        self.extents, self.simple = extents, simple
        self.jumps = () if self.pilot.density is None else self.pilot.density.edges
        states = prod(column.states.size for column in family.columns if column.states is not None)
        needs = pilot_needs(self.pilot, family, extents)
        own = needs.get(family.child.name)
        self.is_exact = (
            own is not None
            and len(needs) > 1
            and own.rows @ (own.widths < _EXACT_SPREAD * own.coarsest) > 0.5
        )
        needs = with_heaps(needs, family) if self.polish else needs
        self.needs = within_budget(needs, family.child, extents, states, fine=0.5 if simple else 0.66)

    @property
    def blur(self) -> float:
        """About the nats a row that the table loses where the parents fix the child more closely than it can show."""
        if len(self.needs) < 2 or not (self.is_exact or any(need.short for need in self.needs.values())):
            return 0.0
        squares = sum(
            np.exp(need.rows @ np.log((need.wanted / need.widths) ** 2)) for need in self.needs.values()
        )
        return (
            np.inf
            if self.is_exact
            else float(np.log1p(max(squares - _HARMLESS_BLUR, 0.0) / _HALVING_BLUR) / 2)
        )

    def term(self, family: Family, axes: Mapping[Hashable, Axis]) -> Term:
        """Return the CPD's table on the given axes."""
        variables = (family.child.name, *(parent.name for parent in self.pilot.parents))
        own, *others = used = tuple(axes[variable] for variable in variables)
        check_coefficients(
            prod(axis.size for axis in used), f"The CPD of {variables[0]!r}", "Give it fewer parents."
        )
        weights = self.pilot.weights(
            own, self.extent, list(map(stand_ins, others)), list(map(collocation, others))
        )
        table = Term(variables, used, weights)
        if self.polish:
            table = polished(table, with_unrounded_child(family, self.extents))
        table = table if self.simple else calibrated(table, family)
        return table.with_coefs(table.coefs / table.axes[0].integrals.reshape(-1, *(1,) * len(others)))
