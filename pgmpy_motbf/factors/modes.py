"""The highest point of a product of terms: max-product on a grid, then gradient ascent from its best points."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from functools import cache, partial
from math import ceil
from typing import Any

import numpy as np
from scipy.optimize import minimize

from ..bases import Basis, Cells, common_recording, rough_moments
from ..engine import Integrator, Job, Points, Term, Terms, posterior_job, restrict, visible
from ..engine.arithmetic import MAXIMAL
from ..engine.program import Program
from ..engine.rules import Rule, shared_edges
from ..engine.terms import continuous_axes
from ..engine.traceback import trace_back

Point = dict[Hashable, float]
Starts = dict[Hashable, np.ndarray]
"""For each variable, its number or the position of its state at each start."""

# A peak that the grid straddles may be higher than the grid's best, so rivals within this many nats are tried too.
_RIVALS, _RIVAL_GAP = 3, 1.5
# Grid points in a cell, and the most nanoseconds that a plan of four terms on them may cost. Each is tried in turn.
_GRIDS = ((12, 2e4), (6, 5e4), (3, 2e5), (2, 3e6), (1, 3e6), (0.5, np.inf))
# The nanoseconds that a search for a better plan on a grid is taken to save.
_STAKE = 1e7
# The step of a finite difference, in cells; and the slope, in nats a cell, that counts as level.
_STEP, _LEVEL = 1e-4, 1e-6
# A function jumps where its two sides differ by this share.
_JUMP = 0.01
# Keeps the ascent finite where it overshoots into a zero.
_FLOOR = 1e-300


def _grid(bases: Sequence[Basis], density: float) -> Rule:
    edges = shared_edges(bases)
    edges = edges if density >= 1 else np.union1d(edges[::2], edges[-1:])
    order = min(ceil(density), 1 + 4 * sum(basis.degree for basis in bases))
    cells = Cells(edges, order, recording=common_recording(bases))
    return Rule(cells.recording.round(cells.nodes.ravel()), np.ones(cells.smooth_size), cells)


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
    """Return logs that make each atom a density, by spreading it over one unit or else a tenth of the sd."""
    with_atoms, heights = [variable for variable, grid in grids.items() if len(grid.atoms)], {}
    marginals = integrator.solve(terms, posterior_job(with_atoms, joint=False)).terms if with_atoms else []
    for variable, marginal in zip(with_atoms, marginals):
        basis = marginal.basis(variable)
        heights[variable] = -np.log(
            basis.recording.unit or rough_moments(basis, marginal.coefs)[1] / 10 or 1.0
        )
    return heights


def _best_on_grid(
    program: Program, slots: list, coupled: Collection[Hashable]
) -> list[dict[Hashable, np.ndarray]]:
    """Return the grid's best point, then the best ones through other states or local peaks of `coupled` variables."""
    if (best := program.fill(slots, MAXIMAL)) == -np.inf:
        return []
    found, rivals, weight_slots = [trace_back(program, slots)], [], program.layout.weight_slots
    for variable, message in program.messages(slots, MAXIMAL).items() if coupled else ():
        heights = message + slots[weight_slots[variable]]
        peaks = (heights > best - _RIVAL_GAP) & (variable in coupled)
        if variable in program.rules:
            smooth = heights[: program.rules[variable].cells.smooth_size]
            peaks[1 : len(smooth)] &= smooth[1:] > smooth[:-1]
            peaks[: len(smooth) - 1] &= smooth[:-1] >= smooth[1:]
        rivals += [(heights[at], variable, at) for at in peaks.nonzero()[0]]
    for _, variable, at in sorted(rivals, key=lambda rival: -rival[0]):
        if len(found) <= _RIVALS and all(start[variable] != at for start in found):
            held, slot = list(slots), weight_slots[variable]
            held[slot] = np.where(np.arange(len(slots[slot])) == at, 0.0, -np.inf)
            program.fill(held, MAXIMAL)
            found.append(trace_back(program, held))
    return found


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


def _box(terms: Sequence[Term], variable: Hashable, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the least and greatest values around each `x` between which none of a variable's `terms` jumps."""
    bases, x = [term.basis(variable) for term in terms], x[:, None]
    recording, each = common_recording(bases), [_jumps(term, variable) for term in terms]
    jumps = np.concatenate(each)
    # A cell holds its lower edge, and the last one its upper edge too.
    ends = np.where(jumps == min(basis.upper for basis in bases), jumps, np.nextafter(jumps, -np.inf))
    # An end must not be taken for an atom, and a value must not be rounded to a step beyond it.
    margin = 1e-12 * np.ptp(jumps) * (jumps[:, None] == recording.atoms).any(axis=1) + 1e-5 * recording.unit
    starts, ends = recording.steps_within(jumps + margin, ends - margin)
    lower, upper = (
        np.where(jumps <= x, starts, -np.inf).max(axis=1),
        np.where(jumps > x, ends, np.inf).min(axis=1),
    )
    return np.minimum(lower, x[:, 0]), np.where(upper < np.inf, np.maximum(upper, x[:, 0]), x[:, 0])


@cache
def _stencil(count: int) -> np.ndarray:
    """Return each variable's place in (same, down, up) at a point, and as each in turn goes down and up."""
    return np.pad(np.kron(np.eye(count, dtype=int), [1, 2]), [(0, 0), (1, 0)])


def _values(terms: Terms, points: Mapping[Hashable, np.ndarray], integrator: Integrator) -> np.ndarray:
    rows: Any = restrict(terms, Points(points))
    return (rows[0] if len(rows) == 1 else integrator.contract(rows)).coefs


def _ascend(
    factors: Sequence[Terms], starts: Starts, grids: Mapping[Hashable, Rule], integrator: Integrator
) -> tuple[Starts, np.ndarray]:
    """Move the variables of `grids` from each start to a local peak, short of any jump; return the log heights too.

    The starts are independent, so one run of L-BFGS on the sum of their heights moves them all.
    """
    count, place = len(next(iter(starts.values()))), {variable: at for at, variable in enumerate(grids)}
    holders: dict[Hashable, list] = {variable: [] for variable in grids}
    moving, constant = [], np.zeros(count)
    for terms in factors:
        scope = visible(terms)
        if free := [variable for variable in scope if variable in grids]:
            fixed = {v: starts[v].repeat(1 + 2 * len(free)) for v in scope if v not in grids}
            moving.append((terms, free, np.array([place[v] for v in free]), fixed))
        else:
            constant += np.log(np.maximum(_values(terms, {v: starts[v] for v in scope}, integrator), _FLOOR))
        for term in terms:
            for variable in grids.keys() & term.variables:
                holders[variable].append(term)
    if not grids:
        return starts, constant
    origin, (lower, upper, scale) = np.array([starts[v] for v in grids]), np.empty((3, len(grids), count))
    for at, (variable, grid) in enumerate(grids.items()):
        x, edges = origin[at], grid.cells.edges
        lower[at], upper[at] = np.where(
            (x[:, None] == grid.atoms).any(axis=1), x, _box(holders[variable], variable, x)
        )
        scale[at] = np.diff(edges)[edges[1:-1].searchsorted(x, "right")]
    tried = {}

    def descent(steps: np.ndarray) -> tuple[float, np.ndarray]:
        shifts = steps.reshape(origin.shape) + _STEP * np.array([0, -1, 1])[:, None, None]
        trios = np.clip(origin + scale * shifts, lower, upper)
        heights, rise = constant.copy(), np.zeros(origin.shape)
        for terms, free, at, fixed in moving:
            points = trios[_stencil(len(at)), at[:, None]].swapaxes(1, 2).reshape(len(at), -1)
            values = _values(terms, {**fixed, **dict(zip(free, points))}, integrator).reshape(count, -1).T
            heights += np.log(centre := np.maximum(values[0], _FLOOR))
            rise[at] += (values[2::2] - values[1::2]) * (centre > _FLOOR) / centre
        tried[steps.tobytes()] = trios[0], heights
        return -heights.sum(), (-rise * scale / np.maximum(trios[2] - trios[1], _FLOOR)).ravel()

    bounds = np.column_stack([((end - origin) / scale).ravel() for end in (lower, upper)])
    options = {"ftol": 1e-13, "gtol": _LEVEL}
    minimize(descent, np.zeros(origin.size), method="L-BFGS-B", jac=True, bounds=bounds, options=options)
    points, heights = (np.array(each) for each in zip(*tried.values()))
    best, rows = heights.argmax(axis=0), np.arange(count)
    return {**starts, **dict(zip(grids, points[best, :, rows].T))}, heights[best, rows]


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
    grids, atom_heights = program.rules, _atom_heights(terms, program.rules, integrator)
    coupled = {v for scope in map(visible, factors) if not grids.keys().isdisjoint(scope) for v in scope}
    with np.errstate(divide="ignore"):
        slots = program.load(terms, MAXIMAL)
        for variable, height in atom_heights.items():
            is_atom = np.arange(grids[variable].size) >= grids[variable].cells.smooth_size
            slots[program.layout.weight_slots[variable]] = height * is_atom
        if not (found := _best_on_grid(program, slots, coupled)):
            return {}
    starts = {v: np.concatenate([start[v] for start in found]) for v in found[0]}
    starts.update({variable: grid.nodes[starts[variable]] for variable, grid in grids.items()})
    heights = np.zeros(1)
    if grids:
        starts, heights = _ascend(factors, starts, grids, integrator)
    if stepped := [variable for variable, grid in grids.items() if grid.cells.recording.unit]:
        starts.update(
            {variable: grids[variable].cells.recording.round(starts[variable]) for variable in stepped}
        )
        starts, heights = _ascend(
            factors, starts, {v: grids[v] for v in grids if v not in stepped}, integrator
        )
    for variable, height in atom_heights.items():
        heights += height * np.isin(starts[variable], grids[variable].atoms)
    return {variable: values[heights.argmax()].item() for variable, values in starts.items()}


def joint_mode(term: Term) -> Point:
    """Return where one term is highest. States come as positions."""
    point = highest_point([[term]], Integrator())
    if not point:
        raise ValueError("This function is nowhere above zero, so it has no mode.")
    return point
