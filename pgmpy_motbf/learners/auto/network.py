"""Learning all CPDs together: fit the pilots, agree on each variable's knots, then write the tables."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import count
from math import log, prod
from typing import Any

from joblib import Parallel, delayed
from threadpoolctl import ThreadpoolController

from ...bases import Axis, Splines
from ...data import Family
from ...engine import Hidden
from ...factors import MoTBFCPD
from ...limits import MAX_REGRESSION_SIZE, TooLargeError
from ...projection import unused_parent
from ..frequencies import frequency_table
from .extent import find_extents
from .gaussian import ConditionalGaussian
from .knots import Need, Partition
from .lines import LinesSketch, suits_lines
from .local import PILOT_ROWS, LocalPilot
from .sample import independent_rows, unrounded
from .sketch import LARGE_TABLE, DenseSketch, Extents, Sketch
from .wide import IndexSketch, SoftmaxSketch, telling_parents

_MAX_DENSE_PARENTS, _MAX_COUNTED_PARENTS = 3, 4
# About the fewest B-splines with which a continuous variable can follow its data and their tails.
_MIN_FUNCTIONS = 14


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def _on_one_thread(function: Callable[..., Any], *args: Any) -> Any:
    """Call `function` with BLAS on one thread: the matrices are small, and sums then do not depend on `n_jobs`."""
    with _thread_pools().limit(limits=1, user_api="blas"):
        return function(*args)


def _prepared(family: Family, extents: Extents, simple: bool) -> Family:
    if simple:
        return family
    family, child = independent_rows(family), family.child.name
    if child not in extents:
        return family
    return replace(
        family, child=replace(family.child, values=unrounded(family.child, extents[child].support))
    )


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


def _sketch(family: Family, extents: Extents, pilot: LocalPilot | None, simple: bool) -> Sketch:
    family = _prepared(family, extents, simple)
    lines = simple and suits_lines(family)
    if _fits_one_table(family):
        table = DenseSketch(family, extents, simple, pilot)
        blurred = any(need.short for need in table.needs.values())
        return LinesSketch(family, extents, table.pilot) if lines and blurred else table
    if lines:
        return LinesSketch(family, extents, pilot)
    if family.child.states is not None and family.child.states.size == 1:
        return DenseSketch(replace(family, parents=()), extents, simple)
    summed: Sketch = (IndexSketch if family.child.states is None else SoftmaxSketch)(family, extents, simple)
    if simple:
        return summed
    # A sum misses parents that act only together, as in exclusive-or.
    few = replace(
        family, parents=tuple(family.parents[at] for at in telling_parents(family, _MAX_DENSE_PARENTS))
    )
    if not _fits_one_table(few):
        return summed
    dense = DenseSketch(few.take(slice(PILOT_ROWS)), extents, simple)
    # Those parents were picked on the same rows, which flatters them.
    picking = 1.5 * len(few.parents) * log(len(family.parents))
    return dense if dense.score - picking > summed.score else summed


def _cpd(
    family: Family, sketch: Sketch, axes: Mapping[Hashable, Axis], extents: Extents, simple: bool
) -> MoTBFCPD:
    child = family.child.name
    names = (Hidden(child, number) for number in count())
    terms = sketch.terms(_prepared(family, extents, simple), axes, names)
    used = {variable for term in terms for variable in term.variables}
    idle = [unused_parent(p.name, axes[p.name], next(names)) for p in family.parents if p.name not in used]
    cpd = MoTBFCPD(child, [*idle, *terms], [parent.name for parent in family.parents])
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
        if column.name not in sketch.needs:
            return Splines(extents[column.name].domain, 0, recording=column.recording)
        partition = partitions[column.name]
        return (partition.parent_axis if at else partition.child_axis)(sketch.needs[column.name])

    return [
        {column.name: axis(family, sketch, at) for at, column in enumerate(family.columns)}
        for family, sketch in zip(families, sketches)
    ]


def fit_families(
    families: Sequence[Family],
    simple: bool = False,
    n_jobs: int = 1,
    pilots: Mapping[Hashable, LocalPilot] | None = None,
) -> list[MoTBFCPD]:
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
    with Parallel(n_jobs) as parallel:
        given = [(pilots or {}).get(family.child.name) for family in mixed]
        sketches = parallel(delayed(_on_one_thread)(_sketch, *job, simple) for job in zip(mixed, own, given))
        jobs = zip(mixed, sketches, _agreed_axes(mixed, sketches, extents), own)
        cpds = dict(zip(mixed, parallel(delayed(_on_one_thread)(_cpd, *job, simple) for job in jobs)))
    return [cpds.get(family) or MoTBFCPD(family.child.name, [frequency_table(family)]) for family in families]
