"""The highest point of a product of terms: max-product on grids that close in on it, then gradient ascent."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from functools import cache, partial
from math import ceil, log
from operator import itemgetter
from typing import Any

import numpy as np
from scipy.optimize import Bounds, minimize

from ..bases import Basis, Cells, common_recording, rough_moments
from ..engine import Integrator, Job, Points, Term, Terms, posterior_job, restrict, visible
from ..engine.arithmetic import MAXIMAL
from ..engine.program import Program
from ..engine.rules import Rule, shared_edges
from ..engine.terms import continuous_axes
from ..engine.traceback import trace_back

Point = dict[Hashable, float]
"""For each variable, its number or the position of its state."""

# A peak that a grid straddles may be higher than the grid's best point, so any within so many nats is a rival. Each
# further grid is three times as fine around the rivals, which leaves a ninth of the error.
_RIVAL_GAPS, _FINER = (4.0, 1.0, 0.2, 0.04), 3
# Grid points in a cell, and the most nanoseconds that a plan of four terms on them may cost. Each is tried in turn.
_GRIDS = ((12, 2e4), (6, 5e4), (3, 2e5), (2, 3e6), (1, 3e6), (0.5, np.inf))
# The breaks that even a coarse grid has points at. A learned basis has four.
_FEW_BREAKS = 8
# The share of a domain by which a point keeps off an atom that it must not be taken for.
_OFF_ATOM = 1e-12
# The nanoseconds that a search for a better plan on a grid is taken to save.
_STAKE = 1e7
# The step of a finite difference, in cells; the slope, in nats a cell, that counts as level; and the relative gain that
# counts as none.
_STEP, _LEVEL, _STALLED = 1e-4, 1e-6, 1e-13
# A function jumps where its two sides differ by this share.
_JUMP = 0.01
# Keeps the ascent finite where it overshoots into a zero.
_FLOOR = 1e-300


def _grid(bases: Sequence[Basis], density: float) -> Rule:
    edges = shared_edges(bases)
    edges = edges if density >= 1 else np.union1d(edges[::2], edges[-1:])
    order = min(ceil(density), 1 + 4 * sum(basis.degree for basis in bases))
    cells = Cells(edges, order, recording=common_recording(bases))
    # Nodes within the cells would miss a peak at a kink or a jump by far more than they miss a smooth one.
    rough = [basis for basis in bases if len(basis.breaks) <= _FEW_BREAKS or density > 1]
    breaks = [basis.breaks for basis in rough] + [np.nextafter(basis.jumps, -np.inf) for basis in rough]
    nodes = np.concatenate([cells.nodes.ravel(), edges[[0, -1]], *breaks]).clip(cells.lower, cells.upper)
    nodes += (
        _OFF_ATOM
        * np.ptp(edges)
        * np.isin(nodes, cells.recording.atoms)
        * np.where(nodes < cells.upper, 1, -1)
    )
    nodes = np.unique(cells.recording.round(nodes))
    return Rule(nodes, np.ones(len(nodes)), cells)


def _grid_program(terms: Terms, job: Job, integrator: Integrator) -> Program:
    """Return the program on the finest grid that is cheap, for the number of its terms."""
    compiler, bases, plan = integrator.compiler, continuous_axes(terms), None
    for density, most in _GRIDS:
        grids = {
            v: compiler.rule(axes, ("grid", density), partial(_grid, axes, density))
            for v, axes in bases.items()
        }
        program = compiler.program(
            terms, job, grids, frozenset(range(len(terms))), plan, _STAKE if grids else np.inf
        )
        plan = program.plan
        if not grids or plan.cost < most * max(1, len(terms) / 4):
            break
    return compiler.affordable(program, whole=True)


def _atom_heights(
    terms: Terms, grids: Mapping[Hashable, Rule], integrator: Integrator
) -> dict[Hashable, float]:
    """Return the log that makes a density of each variable's atoms."""
    with_atoms, heights = [variable for variable, grid in grids.items() if len(grid.atoms)], {}
    marginals = integrator.solve(terms, posterior_job(with_atoms, joint=False)).terms if with_atoms else []
    for variable, marginal in zip(with_atoms, marginals):
        basis = marginal.basis(variable)
        heights[variable] = -log(basis.recording.atom_width(float(rough_moments(basis, marginal.coefs)[1])))
    return heights


def _has_rival(heights: np.ndarray, grid: Rule | None, floor: float) -> bool:
    """Whether a variable's max-marginal passes `floor` at several states, atoms or local peaks."""
    peaks = heights > floor
    if grid:
        smooth = heights[: grid.size - len(grid.atoms)]
        peaks[1 : len(smooth)] &= smooth[1:] > smooth[:-1]
        peaks[: len(smooth) - 1] &= smooth[:-1] >= smooth[1:]
    return bool(peaks.sum() > 1)


def _finer_nodes(grid: Rule, heights: np.ndarray, floor: float, best: int) -> np.ndarray:
    """Return closer nodes around those whose max-marginal is highest, and above `floor`. The `best` one stays.

    They are never more than those within the cells of the first grid, so no later grid costs much more.
    """
    count, cells = grid.size - len(grid.atoms), grid.cells
    nodes = np.concatenate([[cells.lower], grid.nodes[:count], [cells.upper]])
    padded = np.concatenate([[-np.inf], heights[:count], [-np.inf]])
    places = np.arange(1, _FINER * (count + 1)) / _FINER
    nearby = np.maximum(padded[np.floor(places).astype(int)], padded[np.ceil(places).astype(int)])
    highest = np.argsort(-nearby)[: min(np.count_nonzero(nearby > floor), cells.smooth_size)]
    kept = np.append(places[highest], min(best + 1, count))
    return np.unique(cells.recording.round(np.interp(kept, np.arange(count + 2), nodes)))


def _best_on_grids(
    terms: Terms, program: Program, coupled: Collection[Hashable], integrator: Integrator
) -> Point:
    """Return the best point of ever finer grids, once no `coupled` variable has a rival; nothing if all are zero."""
    compiler, bases = integrator.compiler, continuous_axes(terms)
    atom_heights = _atom_heights(terms, program.rules, integrator)
    for gap in (*_RIVAL_GAPS, 0.0):
        grids, weight_slots = program.rules, program.layout.weight_slots
        slots = program.load(terms, MAXIMAL)
        for v, height in atom_heights.items():
            slots[weight_slots[v]] = height * (np.arange(-grids[v].size, 0) >= -len(grids[v].atoms))
        if (top := float(program.fill(slots, MAXIMAL))) == -np.inf:
            return {}
        best = {v: at.item() for v, at in trace_back(program, slots).items()}
        if not (gap and coupled):
            break
        heights = {v: logs + slots[weight_slots[v]] for v, logs in program.messages(slots, MAXIMAL).items()}
        if not any(_has_rival(heights[v], grids.get(v), top - gap) for v in coupled):
            break
        finer = {}
        for v, grid in grids.items():
            nodes = _finer_nodes(grid, heights[v], top - gap, best[v])
            finer[v] = compiler.rule(
                bases[v], nodes.tobytes(), partial(Rule, nodes, np.ones(len(nodes)), grid.cells)
            )
        job = program.job._replace(varying=None)
        program = compiler.program(terms, job, finer, frozenset(range(len(terms))), program.plan, stake=0.0)
    return {v: float(grids[v].nodes[at]) if v in grids else at for v, at in best.items()}


def _jumps(term: Term, variable: Hashable) -> np.ndarray:
    """Return the edges at which a term jumps along one variable, and then the ends of its domain."""
    basis = term.basis(variable)
    if len(inner := basis.jumps):
        coefs = np.moveaxis(term.coefs, term.variables.index(variable), 0).reshape(basis.size, -1)
        below, above = np.split(
            basis.design(np.append(np.nextafter(inner, -np.inf), inner), atoms=False) @ coefs, 2
        )
        inner = inner[
            np.abs(above - below).max(axis=1) > _JUMP * np.maximum(np.abs(below), np.abs(above)).max(axis=1)
        ]
    return np.append(inner, [basis.lower, basis.upper])


def _box(terms: Sequence[Term], variable: Hashable, x: float) -> tuple[float, float]:
    """Return the least and greatest values around `x` between which none of a variable's `terms` jumps."""
    bases = [term.basis(variable) for term in terms]
    recording, jumps = common_recording(bases), np.concatenate([_jumps(term, variable) for term in terms])
    if x in recording.atoms:
        return x, x
    # A cell holds its lower edge, and the last one its upper edge too.
    ends = np.where(jumps == min(basis.upper for basis in bases), jumps, np.nextafter(jumps, -np.inf))
    # An end must not be taken for an atom, and a value must not be rounded to a step beyond it.
    margin = (
        _OFF_ATOM * np.ptp(jumps) * (jumps[:, None] == recording.atoms).any(axis=1) + 1e-5 * recording.unit
    )
    starts, ends = recording.steps_within(jumps + margin, ends - margin)
    lower, upper = starts[jumps <= x].max(initial=-np.inf), ends[jumps > x].min(initial=np.inf)
    return min(lower, x), max(upper, x) if upper < np.inf else x


@cache
def _stencil(count: int) -> np.ndarray:
    """Return each variable's place in (same, down, up) at a point, and as each in turn goes down and up."""
    return np.pad(np.kron(np.eye(count, dtype=int), [1, 2]), [(0, 0), (1, 0)])


def _ascend(
    factors: Sequence[Terms], start: Point, grids: Mapping[Hashable, Rule], integrator: Integrator
) -> tuple[float, Point]:
    """Move the variables of `grids` to a local peak by L-BFGS, short of any jump. Return its log height, and it."""
    place = {variable: at for at, variable in enumerate(grids)}
    holders: dict[Hashable, list] = {variable: [] for variable in grids}
    stencils = []
    for terms in factors:
        scope = visible(terms)
        free = [variable for variable in scope if variable in grids]
        fixed = {v: np.full(1 + 2 * len(free), start[v]) for v in scope if v not in grids}
        stencils.append((terms, free, np.array([place[v] for v in free], dtype=int), fixed))
        for term in terms:
            for variable in grids.keys() & term.variables:
                holders[variable].append(term)
    origin = np.array([start[v] for v in grids])
    lower, upper = np.reshape([_box(holders[v], v, start[v]) for v in grids], (-1, 2)).T
    edges = [grid.cells.edges for grid in grids.values()]
    scale = np.array([np.diff(each)[each[1:-1].searchsorted(x, "right")] for each, x in zip(edges, origin)])
    tried = []

    def descent(steps: np.ndarray) -> tuple[float, np.ndarray]:
        trios = np.clip(origin + scale * (steps + _STEP * np.array([[0], [-1], [1]])), lower, upper)
        height, rise = 0.0, np.zeros(len(origin))
        for terms, free, at, fixed in stencils:
            points = Points({**fixed, **dict(zip(free, trios[_stencil(len(at)), at[:, None]]))})
            rows: Any = restrict(terms, points)
            values = (rows[0] if len(rows) == 1 else integrator.contract(rows)).coefs
            height += log(centre := max(values[0], _FLOOR))
            rise[at] += (values[2::2] - values[1::2]) * (centre > _FLOOR) / centre
        tried.append((height, {**start, **dict(zip(grids, trios[0].tolist()))}))
        return -height, -rise * scale / np.maximum(trios[2] - trios[1], _FLOOR)

    if grids:
        bounds = Bounds((lower - origin) / scale, (upper - origin) / scale)
        options = {"ftol": _STALLED, "gtol": _LEVEL}
        minimize(descent, np.zeros(len(origin)), method="L-BFGS-B", jac=True, bounds=bounds, options=options)
    else:
        descent(origin)
    return max(tried, key=itemgetter(0))


def highest_point(factors: Sequence[Terms], integrator: Integrator, lasting: Collection[Any] = ()) -> Point:
    """Return where a product of factors is highest, in time linear in the length of a chain.

    The hidden indices of a factor are summed: only the search for starting points maximises them. Work on the
    `lasting` terms is kept for the next call. States come as positions. The result is empty if the product is zero
    all over the grid.

    Examples
    --------
    >>> from pgmpy_motbf.bases import Splines
    >>> up, down = (Term(("x",), (Splines([0, 3], 1),), ends) for ends in np.eye(2)[::-1])
    >>> round(highest_point([[up], [up], [down]], Integrator())["x"], 6)
    2.0
    """
    terms = [term for factor in factors for term in factor]
    varying = tuple(at for at, term in enumerate(terms) if term not in lasting) if lasting else None
    program = _grid_program(terms, Job(marginals=tuple(visible(terms)), varying=varying), integrator)
    grids = program.rules
    coupled = {v for scope in map(visible, factors) if not grids.keys().isdisjoint(scope) for v in scope}
    with np.errstate(divide="ignore"):
        start = _best_on_grids(terms, program, coupled, integrator)
    if not (start and grids):
        return start
    _, peak = _ascend(factors, start, grids, integrator)
    steps = {v: float(r.round(np.array(peak[v]))) for v in grids if (r := grids[v].cells.recording).unit}
    if not steps:
        return peak
    # The steps that are nearest to a peak need not be the highest, so those of the grid get their chance too.
    starts = [{**peak, **steps}] + [start] * any(start[v] != step for v, step in steps.items())
    smooth = {v: grid for v, grid in grids.items() if v not in steps}
    return max((_ascend(factors, each, smooth, integrator) for each in starts), key=itemgetter(0))[1]


def joint_mode(term: Term) -> Point:
    """Return where one term is highest. States come as positions."""
    point = highest_point([[term]], Integrator())
    if not point:
        raise ValueError("This function is nowhere above zero, so it has no mode.")
    return point
