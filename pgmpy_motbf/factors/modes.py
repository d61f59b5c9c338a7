"""The highest point of a product of terms: max-product on a grid, then a climb from its best points."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from math import ceil

import numpy as np
from scipy.optimize import minimize

from ..bases import Basis, Cells, States, common_recording, gauss_nodes
from ..engine import Hidden, Integrator, Points, Term, Terms, axes_by_variable, restrict
from ..engine.arithmetic import MAXIMAL
from ..engine.jobs import Job
from ..engine.program import Program
from ..engine.rules import Rule, shared_edges
from ..engine.traceback import trace_back

Point = dict[Hashable, float]

# A peak that the grid straddles may be higher than the grid's best, so rivals within this many nats are
# climbed too.
_RIVALS, _RIVAL_GAP = 3, 1.5
# Grid points in a cell, and the most that a plan on them may cost. Each is tried in turn.
_GRIDS = ((12, 2e4), (6, 5e4), (3, 2e5), (2, 3e6), (1, 3e6), (0.5, np.inf))
# The step of a finite difference, in cells.
_STEP = 1e-4


def _grid(bases: Sequence[Basis], density: float, atom_height: float) -> Rule:
    edges = shared_edges(bases)
    edges = edges if density >= 1 else np.union1d(edges[::2], edges[-1:])
    order = min(ceil(density), 1 + 4 * sum(basis.degree for basis in bases))
    cells = Cells(edges, order, recording=common_recording(bases))
    rule = Rule(gauss_nodes(edges, order)[0].ravel(), np.ones(cells.smooth_size), cells)
    rule.weights[cells.smooth_size :] = atom_height
    return rule


def _atom_heights(terms: Terms, bases: Mapping, integrator: Integrator) -> dict[Hashable, float]:
    """Spread each atom's probability over one unit, or else a tenth of the sd, to make it a density."""
    lumpy = [variable for variable, own in bases.items() if common_recording(own).atoms]
    heights = {}
    for variable, marginal in integrator.marginals(terms, lumpy).terms.items() if lumpy else ():
        basis = marginal.basis(variable)
        mean = basis.lower + marginal.coefs @ basis.moments(1, basis.lower)
        sd = np.sqrt(max(marginal.coefs @ basis.moments(2, mean), 0.0))
        heights[variable] = 1 / (basis.recording.unit or sd / 10 or 1.0)
    return heights


def _grid_program(terms: Terms, job: Job, bases: Mapping, heights: Mapping) -> Program:
    """Return the program on the finest grid that is cheap, for the number of its terms."""
    plan, scale = None, max(1, len(terms) / 4)
    for density, most in _GRIDS:
        grids = {variable: _grid(own, density, heights.get(variable, 1.0)) for variable, own in bases.items()}
        program = Program(
            terms, job, grids, frozenset(range(len(terms))), plan, stake=1e7 if grids else np.inf
        )
        plan = program.plan
        if not grids or plan.cost < most * scale:
            break
    return program


def _starts(program: Program, terms: Terms) -> Iterator[dict[Hashable, int]]:
    """Yield the grid's best point, then the best ones through other states or other local peaks."""
    slots = program.load(terms, MAXIMAL)
    best = program.fill(slots, MAXIMAL)
    if best == -np.inf:
        return
    found = [{v: int(at[0]) for v, at in trace_back(program, slots).items()}]
    yield found[0]
    if not program.rules:
        return
    messages = program.messages(slots, MAXIMAL)
    rivals = []
    for variable in program.job.probed:
        slot = program.weight_slots[variable]
        heights = messages[variable] + slots[slot]
        peaks = heights > best - _RIVAL_GAP
        if variable in program.rules:
            smooth = heights[: program.rules[variable].cells.smooth_size]
            padded = np.pad(smooth, 1, constant_values=-np.inf)
            peaks[: len(smooth)] &= (smooth > padded[:-2]) & (smooth >= padded[2:])
        rivals += [(heights[at], variable, at) for at in np.flatnonzero(peaks)]
    for _, variable, at in sorted(rivals, key=lambda rival: -rival[0]):
        if len(found) <= _RIVALS and all(start[variable] != at for start in found):
            slot = program.weight_slots[variable]
            held = list(slots)
            held[slot] = np.where(np.arange(len(slots[slot])) == at, 0.0, -np.inf)
            program.fill(held, MAXIMAL)
            found.append({v: int(at[0]) for v, at in trace_back(program, held).items()})
            yield found[-1]


def _jumps(term: Term, variable: Hashable) -> np.ndarray:
    """Return the edges at which a term jumps along one variable, and the ends of its domain."""
    basis = term.basis(variable)
    coefs = np.moveaxis(term.coefs, term.variables.index(variable), 0).reshape(basis.size, -1)
    inner = basis.breaks[1:-1]
    below, above = (basis.design(x, atoms=False) @ coefs for x in (np.nextafter(inner, -np.inf), inner))
    sizes = np.maximum(np.abs(below), np.abs(above)).max(axis=1)
    return np.append(inner[np.abs(above - below).max(axis=1) > 0.01 * sizes], [basis.lower, basis.upper])


def _box(terms: Terms, origin: Point) -> tuple[np.ndarray, np.ndarray]:
    """Return the least and greatest values around `origin` between which no term jumps."""
    lower, upper = dict.fromkeys(origin, -np.inf), dict.fromkeys(origin, np.inf)
    for term in terms:
        for variable in origin.keys() & term.variables:
            assert isinstance(term, Term)
            jumps, x = _jumps(term, variable), origin[variable]
            recording = term.basis(variable).recording
            # An end must not be taken for an atom, nor be rounded to the step beyond it.
            margin = 1e-6 * recording.unit + 1e-12 * (jumps[-1] - jumps[-2]) * np.isin(jumps, recording.atoms)
            lower[variable] = np.minimum(jumps + margin, x)[jumps <= x].max(initial=lower[variable])
            ends = np.append(np.nextafter(jumps[:-1], -np.inf), jumps[-1]) - margin
            upper[variable] = np.maximum(ends, x)[jumps > x].min(initial=upper[variable])
    return np.array(list(lower.values())), np.array(list(upper.values()))


def _climb(
    factors: Sequence[Terms], start: Point, grids: Mapping[Hashable, Rule], integrator: Integrator
) -> tuple[Point, float]:
    """Move the variables of `grids` to a local peak, short of any jump; return it and its log height."""
    fixed = Points({v: x for v, x in start.items() if v not in grids})
    parts = [restrict(terms, fixed) for terms in factors]
    place = {variable: at for at, variable in enumerate(grids)}
    scopes = [[variable for variable in axes_by_variable(terms) if variable in grids] for terms in parts]
    origin = np.array([start[variable] for variable in grids])
    lower, upper = _box([term for terms in parts for term in terms], dict(zip(grids, origin)))
    edges = [grid.cells.edges for grid in grids.values()]
    scale = np.array([np.diff(own)[own[1:-1].searchsorted(x, "right")] for own, x in zip(edges, origin)])

    # Row 0 is the point itself, and each further pair moves one variable down and up.
    places = [np.array([place[variable] for variable in scope], dtype=np.intp) for scope in scopes]
    moves = [np.pad(np.kron(np.eye(len(at), dtype=int), [1, 2]), [(0, 0), (1, 0)]) for at in places]

    def descent(steps: np.ndarray) -> tuple[float, np.ndarray]:
        trios = np.clip(origin + scale * (steps + _STEP * np.array([[0], [-1], [1]])), lower, upper).T
        height, rise = 0.0, np.zeros(len(grids))
        for terms, scope, at, own in zip(parts, scopes, places, moves):
            rows = restrict(terms, Points(dict(zip(scope, trios[at[:, None], own]))))
            values = np.ravel((rows[0] if len(rows) == 1 else integrator.contract(rows)).coefs)  # type: ignore[union-attr]
            # A floor keeps the search finite where it overshoots into a zero.
            height += np.log(max(values[0], 1e-300))
            if values[0] > 1e-300:
                rise[at] += (values[2::2] - values[1::2]) / values[0]
        return -height, -rise * scale / np.maximum(trios[:, 2] - trios[:, 1], 1e-300)

    steps = np.zeros(len(grids))
    if grids:
        bounds = np.column_stack([lower - origin, upper - origin]) / scale[:, None]
        options = {"ftol": 1e-13, "gtol": 1e-6}
        steps = minimize(descent, steps, method="L-BFGS-B", jac=True, bounds=bounds, options=options).x
    return {**start, **dict(zip(grids, np.clip(origin + scale * steps, lower, upper)))}, -descent(steps)[0]


def highest_point(factors: Sequence[Terms], integrator: Integrator) -> Point:
    """Return where a product of factors is highest, in time linear in the length of a chain.

    The hidden indices of a factor are summed: only the search for starting points maximises them.
    States come as positions. The result is empty if the product is zero all over the grid.

    Examples
    --------
    >>> from pgmpy_motbf.bases import Splines
    >>> up, down = (Term(("x",), (Splines([0, 3], 1),), ends) for ends in np.eye(2)[::-1])
    >>> round(highest_point([[up], [up], [down]], Integrator())["x"], 6)
    2.0
    """
    terms = [term for own in factors for term in own]
    axes = {v: own for v, own in axes_by_variable(terms).items() if not isinstance(v, Hidden)}
    bases: dict = {variable: own for variable, own in axes.items() if not isinstance(own[0], States)}
    heights = _atom_heights(terms, bases, integrator)
    program = _grid_program(terms, Job(probed=tuple(axes)), bases, heights)
    grids = program.rules
    with np.errstate(divide="ignore"):
        starts = list(_starts(integrator.compiler.affordable(program, whole=True), terms))
    best: Point = {}
    top = -np.inf
    for start in starts:
        point = {v: float(grids[v].nodes[at]) if v in grids else at for v, at in start.items()}
        free = {v: grid for v, grid in grids.items() if start[v] < grid.cells.smooth_size}
        point, height = _climb(factors, point, free, integrator) if grids else (point, 0.0)
        height += sum(np.log(grid.weights[start[v]]) for v, grid in grids.items())
        if height > top:
            best, top = point, height
    return {
        v: float(grids[v].cells.recording.round(np.array(x))) if v in grids else x for v, x in best.items()
    }


def joint_mode(term: Term) -> Point:
    """Return where one term is highest. States come as positions."""
    point = highest_point([[term]], Integrator())
    if not point:
        raise ValueError("This function is nowhere above zero, so it has no mode.")
    return point
