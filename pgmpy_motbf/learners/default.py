"""Learning all CPDs together: fit the pilots, agree on each variable's knots, then write the tables."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from math import prod
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from threadpoolctl import ThreadpoolController

from ..bases import Axis, Basis, Splines
from ..data import Column, Family
from ..factors import MoTBFCPD
from ..limits import MAX_REGRESSION_SIZE, TooLargeError
from ..projection.regression import RegressionCPD
from .auto.calibration import with_atoms
from .auto.extent import find_extents
from .auto.gaussian import ConditionalGaussian
from .auto.knots import Need, Partition
from .auto.local import LocalPilot
from .auto.sample import independent_rows
from .auto.sketch import LARGE_TABLE, Extents, Sketch, with_unrounded_child
from .frequencies import frequency_table
from .regression import fit_regression

_MAX_DENSE_PARENTS, _MAX_COUNTED_PARENTS = 3, 4
# About the fewest B-splines with which a continuous variable can follow its data and their tails.
_MIN_FUNCTIONS = 14
# Coefficients up to which a table singles out its parents' heaps; a larger one has too few rows for each.
_HEAPED_TABLE = 100_000
# The nats a row by which a law must beat a table, or may fall short of a large one.
_TABLE_BONUS = 0.05
# Rows on which a law shows whether it would beat a blurred table.
_TRIAL_ROWS = 3000


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def one_thread() -> Any:
    """Return a context with BLAS on one thread: the matrices are small, and sums then do not depend on the machine."""
    return _thread_pools().limit(limits=1, user_api="blas")


def _on_one_thread(function: Callable[..., Any], *args: Any) -> Any:
    with one_thread():
        return function(*args)


def _fits_one_table(family: Family) -> bool:
    sizes = [_MIN_FUNCTIONS if column.states is None else column.states.size for column in family.columns]
    few = len(family.continuous_parents) <= _MAX_DENSE_PARENTS and prod(sizes) <= LARGE_TABLE
    return (few and not _mostly_empty(family)) or len(family.parents) < 2


def _mostly_empty(family: Family) -> bool:
    """Tell whether many discrete parents have more combinations than there are rows."""
    sizes = [parent.states.size for parent in family.parents if parent.states is not None]
    return len(sizes) > _MAX_COUNTED_PARENTS and prod(sizes) > family.weights.sum()


def _is_counted(family: Family) -> bool:
    return all(column.states is not None for column in family.columns) and _fits_one_table(family)


def _check_size(family: Family) -> None:
    inputs = sum(1 if parent.states is None else parent.states.size for parent in family.parents)
    outputs = 1 if family.child.states is None else family.child.states.size - 1
    if outputs * inputs**2 > MAX_REGRESSION_SIZE:
        raise TooLargeError(
            f"{family.child.name!r} has {inputs:,} inputs (continuous parents, and states of discrete ones); its "
            f"limit is {int((MAX_REGRESSION_SIZE / outputs) ** 0.5):,}. Give it fewer parents, or merge states."
        )


def _sketch(
    family: Family, extents: Extents, pilot: LocalPilot | None, simple: bool, wide: bool, tables: bool
) -> Sketch | RegressionCPD:
    """Return the fit of a family as one table or, where that would be too large or too blurred, its CPD as a law."""
    family, numbers = family if simple else independent_rows(family), len(family.continuous_parents)
    if not _fits_one_table(family):
        return fit_regression(family, extents, simple)
    # A table keeps queries exact. In a `wide` network they are sampled anyway, and a large table only slows them.
    contested = wide and numbers > 0 and family.child.states is None and not (simple or pilot or tables)
    law, bonus = fit_regression(family, extents, simple) if contested else None, _TABLE_BONUS
    if law and numbers > 1:
        if law.law.mixture and law.law.mixture.is_plain:
            return law
        bonus = -bonus
    table = Sketch(family if simple else with_unrounded_child(family, extents), extents, simple, pilot)
    if tables or family.child.states is not None or not (law or table.blur):
        return table
    trial = (
        family
        if law or table.is_exact or len(family.weights) < 2 * _TRIAL_ROWS
        else family.take(slice(_TRIAL_ROWS))
    )
    law, density = law or fit_regression(trial, extents, simple), table.pilot.density
    gain = (
        law.details["held_out"] - density.score / density.size
        if table.polish and density and density.size
        else 0.0
    )
    if gain + table.blur <= bonus:
        return table
    return law if trial is family else fit_regression(family, extents, simple)


def _cpd(
    family: Family, sketch: Sketch, axes: Mapping[Hashable, Axis], extents: Extents, simple: bool
) -> MoTBFCPD:
    term = sketch.term(family if simple else independent_rows(family), axes)
    cpd = MoTBFCPD(family.child.name, [term], [parent.name for parent in family.parents])
    cpd.details["ranges"] = {name: (extent.lowest, extent.highest) for name, extent in extents.items()}
    return cpd


def _agreed_axes(
    families: Sequence[Family], sketches: Sequence[Sketch], extents: Extents
) -> list[dict[Hashable, Axis]]:
    """Return each family's axes, cut from one partition of each variable so that they are nested."""
    needs: dict[Hashable, list[Need]] = {}
    for sketch in sketches:
        for name, need in sketch.needs.items():
            needs.setdefault(name, []).append(need)
    jumps = {family.child.name: sketch.jumps for family, sketch in zip(families, sketches)}
    partitions = {name: Partition(extents[name], own, jumps.get(name, ())) for name, own in needs.items()}

    def axis(family: Family, sketch: Sketch, at: int) -> Axis:
        column = family.columns[at]
        if column.states is not None:
            return column.states
        partition = partitions[column.name]
        return (partition.parent_axis if at else partition.child_axis)(sketch.needs[column.name])

    return [
        {column.name: axis(family, sketch, at) for at, column in enumerate(family.columns)}
        for family, sketch in zip(families, sketches)
    ]


def _found_heaps(cpds: Mapping[Family, MoTBFCPD]) -> dict[Hashable, Family]:
    """Return each child whose CPD gave it further atoms, with those atoms and its rows."""
    found = {}
    for family, cpd in cpds.items():
        child, axis = family.child, cpd.axes[family.child.name]
        if isinstance(axis, Basis) and axis.recording != child.recording:
            found[child.name] = Family(replace(child, recording=axis.recording), (), family.weights)
    return found


def _same_rows(family: Family, column: Column, weights: np.ndarray) -> bool:
    """Tell whether `column` gives each value the weight that the child of `family` does."""
    which = np.unique(np.append(family.child.values, column.values), return_inverse=True)[1]
    return np.allclose(np.bincount(which, np.append(family.weights, -weights)), 0.0, atol=0.01)


def _with_heaps(
    family: Family, sketch: Sketch, axes: dict[Hashable, Axis], heaps: Mapping[Hashable, Family]
) -> dict[Hashable, Axis]:
    """Return `axes` with a function for each of the parents' heaps, where one small table can learn from that."""
    if not sketch.polish:
        return axes
    for parent in family.parents:
        axis, heaped = axes[parent.name], heaps.get(parent.name)
        # A tied CPD pools the rows of several parents, which need not have the same heaps.
        if heaped and isinstance(axis, Splines) and _same_rows(heaped, parent, family.weights):
            wider = {**axes, parent.name: with_atoms(axis, heaped.child.recording.atoms)}
            if prod(one.size for one in wider.values()) <= _HEAPED_TABLE:
                axes = wider
    return axes


def fit_families(
    families: Sequence[Family],
    simple: bool = False,
    n_jobs: int = 1,
    pilots: Mapping[Hashable, LocalPilot] | None = None,
    tables: bool = False,
) -> list[Any]:
    """Return the CPD of each family.

    Parameters
    ----------
    families : sequence of Family
    simple : bool
        Fit only linear Gaussians and softmax regressions.
    n_jobs : int
        Families that are fitted at once, as in joblib.
    pilots : mapping, optional
        Pilots that are already fitted, by the name of the child.
    tables : bool
        Keep a table wherever one fits, even if a regression would be sharper.
    """
    extents = find_extents(families, natural_bounds=not simple)
    for name, pilot in (pilots or {}).items():
        # A variance that is shared with another column may be far wider than this one's data.
        if simple and pilot.density and isinstance(gaussian := pilot.density.pilots[0], ConditionalGaussian):
            extents[name] = extents[name].widened(gaussian.sds.max())
    mixed = [family for family in families if not _is_counted(family)]
    for family in mixed:
        _check_size(family)
    own = [{c.name: extents[c.name] for c in family.columns if c.states is None} for family in mixed]
    wide = not all(map(_fits_one_table, mixed))
    with Parallel(n_jobs) as parallel:
        given = [(pilots or {}).get(family.child.name) for family in mixed]
        fits = parallel(
            delayed(_on_one_thread)(_sketch, *job, simple, wide, tables) for job in zip(mixed, own, given)
        )
        laws = {family: fit for family, fit in zip(mixed, fits) if isinstance(fit, RegressionCPD)}
        kept = [at for at, family in enumerate(mixed) if family not in laws]
        mixed, sketches, own = [mixed[at] for at in kept], [fits[at] for at in kept], [own[at] for at in kept]
        agreed = _agreed_axes(mixed, sketches, extents)
        cpds: dict[Family, MoTBFCPD] = {}
        axes, stale = agreed, list(range(len(mixed)))
        # Heaps come to light as a table is written, and then its children's tables are written again.
        while stale:
            jobs = ((mixed[at], sketches[at], axes[at], own[at], simple) for at in stale)
            written = parallel(delayed(_on_one_thread)(_cpd, *job) for job in jobs)
            cpds.update(zip((mixed[at] for at in stale), written))
            heaps = _found_heaps(cpds)
            used, axes = axes, [_with_heaps(*job, heaps) for job in zip(mixed, sketches, agreed)]
            stale = [at for at, pair in enumerate(zip(used, axes)) if pair[0] != pair[1]]
    return [
        laws.get(family) or cpds.get(family) or MoTBFCPD(family.child.name, [frequency_table(family)])
        for family in families
    ]
