"""From a family to its table of B-spline coefficients: `plan_table` for each family, then `write_tables` for all."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from ...bases import Axis, Splines
from ...data import Column, Family
from ...engine import Term
from ...factors import MoTBFCPD
from ...limits import check_coefficients
from ...projection import bin_edges, bin_matrix, collocation, deconvolve, greville_points
from .calibration import calibrated, with_atoms
from .extent import DOMAIN_RANGES, Extent, Extents, data_ranges, with_unrounded_child
from .knots import LARGE_TABLE, TREND_SDS, MeshSizes, Partition, by_steps, pilot_sizes, within_budget
from .local import LocalPilot
from .refinement import fine_knots, refined
from .sample import Inputs, grid_inputs

# The width of a cell, in the pilot's spreads, where there is room. A Gaussian is known better, so it gets finer ones.
_CELL, _GAUSSIAN_CELL = 0.66, 0.5
# The blur (see `MeshSize.blur`) that costs a held-out row nothing, and the further amount that halves its precision.
_HARMLESS_BLUR, _HALVING_BLUR = 4.0, 40.0
# The share of the coarsest cell below which a spread is as good as none.
_EXACT_SPREAD = 1e-3
# The mass of each B-spline outside the support, so that no value in the domain is impossible.
_STRAY = 1e-11
# The most rows' worth of mass past an extreme of the data, and the least power with which it falls off.
_ROWS_PAST, _DECAY = 4.0, 6.0
# Nats by which parents grow less likely for each standard deviation that they carry the child past its data:
# a Gaussian's rate, midway along the stretch on which a trend is followed.
_TREND_RATE = 5.0
# Coefficients up to which a table singles out its parents' heaps; a larger one has too few rows for each.
_HEAPED_TABLE = 100_000
# Columns of a table at which a pilot is evaluated at once: its working arrays stay in cache.
_BLOCK_COLUMNS = 2048


@dataclass(frozen=True)
class TablePlan:
    """A fitted family, which becomes a table once every variable has its knots.

    Attributes
    ----------
    family : Family
    extents : mapping
        Of its continuous variables.
    pilot : LocalPilot
    sizes : dict
        The cells that it asks of each of them.
    loss : float
        About the nats a row by which the table will blur the pilot; infinite if the parents fix the child.
    refine, calibrate : bool
        Which corrections the rows will make.
    """

    family: Family
    extents: Extents
    pilot: LocalPilot
    sizes: MeshSizes
    loss: float
    refine: bool
    calibrate: bool


def plan_table(
    family: Family, extents: Extents, gaussian: bool = False, pilot: LocalPilot | None = None
) -> TablePlan:
    """Fit a family's pilot, unless that is given, and work out the cells that it needs."""
    name, refine = family.child.name, not gaussian and pilot is None
    rows = family if gaussian else with_unrounded_child(family, extents.get(name))
    pilot = pilot or LocalPilot.fit(rows, extents.get(name), gaussian)
    sizes = pilot_sizes(pilot, rows, extents)
    child = sizes.get(name)
    exact = child is not None and child.row_weights @ (child.spreads < _EXACT_SPREAD * child.coarsest) > 0.5
    if refine and child and (knots := fine_knots(rows)) is not None:
        sizes[name] = child.resolving(knots)
    cell = _GAUSSIAN_CELL if gaussian else _CELL
    sizes, loss = within_budget({v: size.scaled(cell) for v, size in sizes.items()}, family, extents), 0.0
    if len(sizes) > 1 and exact:
        loss = np.inf
    elif len(sizes) > 1 and any(size.cramped for size in sizes.values()):
        blur = sum(size.blur(geometric=True) for size in sizes.values())
        loss = float(np.log1p(max(blur - _HARMLESS_BLUR, 0.0) / _HALVING_BLUR) / 2)
    return TablePlan(family, extents, pilot, sizes, loss, refine, calibrate=not gaussian)


def write_tables(
    plans: Sequence[TablePlan], extents: Extents, starmap: Callable[..., list[Any]]
) -> list[MoTBFCPD]:
    """Return the CPD of each plan, on knots that all agree on. `starmap` calls a function on each tuple of a list."""
    nested = axes = _nested_axes(plans, extents)
    cpds, stale = dict[int, MoTBFCPD](), list(range(len(plans)))
    # Calibration may give a child further atoms, and then its children's tables are written again to follow them.
    while stale:
        cpds.update(zip(stale, starmap(write_table, [(plans[at], axes[at]) for at in stale])))
        heaped = _heaped_children(plans, [cpds[at] for at in range(len(plans))])
        used, axes = axes, [_with_parents_heaps(*pair, heaped) for pair in zip(plans, nested)]
        stale = [at for at in range(len(plans)) if axes[at] != used[at]]
    return [cpds[at] for at in range(len(plans))]


def write_table(plan: TablePlan, axes: Sequence[Axis]) -> MoTBFCPD:
    """Return the CPD on the `axes` of the child and its parents: the pilot's table, refined and calibrated."""
    family, (name, *parents) = plan.family, (column.name for column in plan.family.columns)
    check_coefficients(prod(axis.size for axis in axes), f"The CPD of {name!r}", "Give it fewer parents.")
    extent = plan.extents.get(name)
    table = Term((name, *parents), tuple(axes), tabulated(plan.pilot, axes, extent))
    table = refined(table, with_unrounded_child(family, extent)) if plan.refine else table
    table = calibrated(table, family) if plan.calibrate else table
    integrals = table.axes[0].integrals.reshape(-1, *(1,) * len(parents))
    cpd = MoTBFCPD(name, [table.with_coefs(table.coefs / integrals)], parents)
    cpd.details["ranges"] = data_ranges(plan.extents)
    return cpd


def _nested_axes(plans: Sequence[TablePlan], extents: Extents) -> list[list[Axis]]:
    """Return each family's axes, cut from one partition of each variable, so that products stay small."""
    sizes, jumps = dict[Hashable, list](), {}
    for plan in plans:
        jumps[plan.family.child.name] = plan.pilot.density.jumps if plan.pilot.density else ()
        for name, size in plan.sizes.items():
            sizes.setdefault(name, []).append(size)
    partitions = {name: Partition.of(extents[name], sizes[name], jumps.get(name, ())) for name in sizes}

    def axis(plan: TablePlan, column: Column, steps: bool) -> Axis:
        if column.states:
            return column.states
        partition, size = partitions[column.name], plan.sizes[column.name]
        smooth = partition.child_axis(size) if column is plan.family.child else partition.parent_axis(size)
        return by_steps(smooth, size, extents[column.name]) if steps else smooth

    def axes(plan: TablePlan) -> list[Axis]:
        stepped = [axis(plan, column, steps=True) for column in plan.family.columns]
        if prod(each.size for each in stepped) <= LARGE_TABLE:
            return stepped
        return [axis(plan, column, steps=False) for column in plan.family.columns]

    return [axes(plan) for plan in plans]


def _heaped_children(plans: Sequence[TablePlan], cpds: Sequence[MoTBFCPD]) -> dict[Hashable, Family]:
    """Return each child whose CPD gave it further atoms, with those atoms and its rows."""
    found = {}
    for plan, cpd in zip(plans, cpds):
        child, axis = plan.family.child, cpd.axes[cpd.variable]
        if isinstance(axis, Splines) and axis.recording != child.recording:
            found[child.name] = Family(replace(child, recording=axis.recording), (), plan.family.weights)
    return found


def _with_parents_heaps(plan: TablePlan, axes: list[Axis], heaped: Mapping[Hashable, Family]) -> list[Axis]:
    """Return `axes` with a function for each of the parents' heaps, where a small table can learn from that."""
    for at, parent in enumerate(plan.family.parents if plan.refine else (), 1):
        if not (rows := heaped.get(parent.name)) or not isinstance(axis := axes[at], Splines):
            continue
        # A tied CPD pools the rows of several parents, which need not have the same heaps.
        which = np.unique(np.append(rows.child.values, parent.values), return_inverse=True)[1]
        same_rows = np.allclose(
            np.bincount(which, np.append(rows.weights, -plan.family.weights)), 0.0, atol=0.01
        )
        wider = [*axes[:at], with_atoms(axis, rows.child.recording.atoms), *axes[at + 1 :]]
        if same_rows and prod(axis.size for axis in wider) <= _HEAPED_TABLE:
            axes = wider
    return axes


def tabulated(pilot: LocalPilot, axes: Sequence[Axis], extent: Extent | None) -> np.ndarray:
    """Return the probability of each function of the child, given each function of each parent.

    The pilot's mass in one bin for each B-spline, at the parents' Greville points, is a table that is blurred by the
    splines' width. `deconvolve` takes the blur out.
    """
    axis, *others = axes
    points, blurs = list(map(greville_points, others)), list(map(collocation, others))
    shape, inputs, outcomes = tuple(map(len, points)), grid_inputs(pilot.parents, points), np.ones((1, 1))
    if pilot.classifier:
        outcomes = deconvolve(
            _by_blocks(pilot.classifier.probabilities, inputs).reshape(-1, *shape), [None, *blurs]
        )
    if pilot.density is None:
        return (1 - _STRAY) * outcomes + _STRAY / len(outcomes)
    assert isinstance(axis, Splines) and extent is not None
    edges = bin_edges(axis)
    supported = np.flatnonzero((edges[1:] > extent.support[0]) & (edges[:-1] < extent.support[1]))
    inside, edges = slice(supported[0], supported[-1] + 1), edges[supported[0] : supported[-1] + 2]
    masses = _by_blocks(partial(pilot.density.masses, edges), inputs).reshape(-1, *shape)
    smooth = deconvolve(masses, [bin_matrix(axis)[inside, inside], *blurs]).reshape(len(masses), -1)
    smooth += pilot.density.outliers * _long_tails(smooth, edges)
    if pilot.probe is not None:
        typical = pilot.density.masses(edges, pilot.probe.inputs)
        typical += pilot.density.outliers * _long_tails(typical, edges)
        marginal = typical @ pilot.probe.weights / pilot.probe.size
        _order_tails(smooth, edges, extent)
        smooth *= _supported_tails(marginal, edges, extent, pilot.size)[:, None]
        smooth /= smooth.sum(axis=0)
    table = np.full((axis.size, inputs.rows), _STRAY)
    table[inside] = smooth
    # A B-spline that reaches across a declared domain far wider than the data must not add to the variance.
    usual = DOMAIN_RANGES * 4 * (extent.highest - extent.lowest)
    table[: axis.smooth_size] *= np.clip(usual / axis.integrals[: axis.smooth_size, None], 1e-70, 1.0) ** 2
    if pilot.classifier:
        outcomes = outcomes.reshape(len(outcomes), -1) + _STRAY
        table[inside] *= outcomes[0]
        table[axis.smooth_size :] = outcomes[1:]
    table /= table.sum(axis=0)
    return table.reshape(-1, *shape)


def _by_blocks(function: Callable[[Inputs], np.ndarray], inputs: Inputs) -> np.ndarray:
    starts = range(0, inputs.rows, _BLOCK_COLUMNS)
    return np.concatenate([function(inputs.take(slice(at, at + _BLOCK_COLUMNS))) for at in starts], axis=1)


def _long_tails(table: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return, for each column of a (bin, column) `table`, a t distribution of two degrees about its mean.

    Tails that ignored the parents would inflate a sharp conditional, and pull inference back to the prior.
    """
    scale = edges[-1] - edges[0]
    widths = np.diff(edges) / scale
    centres = np.cumsum(widths) - widths / 2
    means = centres @ table
    tails = np.subtract.outer(centres, means)
    tails *= tails
    tails /= np.einsum("ij,ij->j", tails, table) + (widths**2 / 3) @ table
    tails += 8.0
    tails = widths[:, None] / (tails * np.sqrt(tails))
    return tails / tails.sum(axis=0)


def _supported_tails(marginal: np.ndarray, edges: np.ndarray, extent: Extent, size: float) -> np.ndarray:
    """Return the factor for each bin that cuts a `marginal` down to the tails that `size` rows can support.

    A pilot on a log scale may fit every row well and still have most of its variance far past them all.
    Bins that only parents past their own data lead to have no marginal mass, so trends go on as they were.
    """
    middle = edges[1:][min(marginal.cumsum().searchsorted(marginal.sum() / 2), len(marginal) - 1)]
    factors, centres = np.ones(len(marginal)), edges[:-1] + np.diff(edges) / 2
    for past, reach, beyond in (
        (centres - extent.highest, extent.highest - middle, marginal[::-1].cumsum()[::-1]),
        (extent.lowest - centres, middle - extent.lowest, marginal.cumsum()),
    ):
        out = past > 0
        allowed = _ROWS_PAST / size * (1 + past[out] / max(reach, extent.sd)) ** -_DECAY
        factors[out] = allowed / np.maximum(beyond[out], allowed)
    return factors


def _order_tails(table: np.ndarray, edges: np.ndarray, extent: Extent) -> None:
    """Change (bin, column) `table` so that, past the data, no column gains on those that reach farther.

    Long tails all look alike from afar, so without this monotone likelihood ratio ever more extreme evidence
    would lead back to the prior.
    """
    centres = edges[:-1] + np.diff(edges) / 2
    for past, outward in (centres - extent.highest, 1), (extent.lowest - centres, -1):
        past, view = past[::outward], table[::outward]
        start = max(int(past.searchsorted(0.0)) - 1, 0)
        reach = np.maximum(past, 0.0) @ view
        order = np.argsort(reach)
        tail = view[start:, order]
        growth = tail[1:] / tail[:-1]
        prior = np.exp(-_TREND_RATE * np.minimum(reach[order] / extent.sd, TREND_SDS))
        for at, rates in enumerate(growth):
            posterior = prior * tail[at]
            median = posterior.cumsum().searchsorted(posterior.sum() / 2)
            ahead = rates[median:] @ posterior[median:] / posterior[median:].sum()
            tail[at + 1, :median] = np.minimum(tail[at + 1, :median], ahead * tail[at, :median])
            tail[at + 1, median:] = rates[median:] * tail[at, median:]
        view[start:, order] = tail
