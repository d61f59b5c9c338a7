"""The highest point of a product of terms: max-product on a grid, then a climb from its best points."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from math import ceil

import numpy as np

from ..bases import Basis, Cells, States, common_recording, rough_moments
from ..engine import Hidden, Integrator, Term, Terms, axes_by_variable
from ..engine.arithmetic import MAXIMAL
from ..engine.jobs import Job
from ..engine.program import Program
from ..engine.rules import Rule, shared_edges
from ..engine.traceback import trace_back
from .climbing import Point, climb

# A peak that the grid straddles may be higher than the grid's best, so rivals within this many nats are
# climbed too.
_RIVALS, _RIVAL_GAP = 3, 1.5
# Grid points in a cell, and the most that a plan on them may cost. Each is tried in turn.
_GRIDS = ((12, 2e4), (6, 5e4), (3, 2e5), (2, 3e6), (1, 3e6), (0.5, np.inf))


def _grid(bases: Sequence[Basis], density: float, atom_height: float) -> Rule:
    edges = shared_edges(bases)
    edges = edges if density >= 1 else np.union1d(edges[::2], edges[-1:])
    order = min(ceil(density), 1 + 4 * sum(basis.degree for basis in bases))
    cells = Cells(edges, order, recording=common_recording(bases))
    rule = Rule(cells.recording.round(cells.nodes.ravel()), np.ones(cells.smooth_size), cells)
    rule.weights[cells.smooth_size :] = atom_height
    return rule


def _atom_heights(terms: Terms, bases: Mapping, integrator: Integrator) -> dict[Hashable, float]:
    """Spread each atom's probability over one unit, or else a tenth of the sd, to make it a density."""
    lumpy = [variable for variable, own in bases.items() if common_recording(own).atoms]
    heights = {}
    for variable, marginal in integrator.marginals(terms, lumpy).terms.items() if lumpy else ():
        basis = marginal.basis(variable)
        sd = rough_moments(basis, marginal.coefs)[1]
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


class _Summits:
    """Compares the peaks that lie above points of a grid."""

    def __init__(
        self, factors: Sequence[Terms], grids: Mapping[Hashable, Rule], integrator: Integrator
    ) -> None:
        self.factors, self.grids, self.integrator = factors, grids, integrator
        self.scopes = [{v for v in axes_by_variable(terms) if not isinstance(v, Hidden)} for terms in factors]

    def _near(self, variables: set[Hashable]) -> set[Hashable]:
        return variables.union(*(scope for scope in self.scopes if not scope.isdisjoint(variables)))

    def _climb(self, point: Point, moving: set[Hashable], among: set[Hashable]) -> tuple[Point, float]:
        """Move some variables; return the log height of the factors that have one of `among`."""
        grids = {v: grid for v, grid in self.grids.items() if v in among}
        on_atom = {v for v, grid in grids.items() if point[v] in grid.cells.recording.atoms}
        free = {v: grid for v, grid in grids.items() if v in moving and v not in on_atom}
        factors = [terms for terms, scope in zip(self.factors, self.scopes) if not scope.isdisjoint(among)]
        point, height = climb(factors, point, free, self.integrator)
        if stepped := {v: grid.cells.recording for v, grid in free.items() if grid.cells.recording.unit}:
            point.update({v: float(recording.round(np.array(point[v]))) for v, recording in stepped.items()})
            real = {v: grid for v, grid in free.items() if v not in stepped}
            point, height = climb(factors, point, real, self.integrator)
        return point, height + sum(np.log(grids[v].weights[-1]) for v in on_atom)

    def highest(self, starts: Sequence[Mapping[Hashable, int]]) -> Point:
        """Return the highest peak. A later start is climbed only around where it differs from the first."""
        first, *rivals = (
            {v: float(self.grids[v].nodes[at]) if v in self.grids else at for v, at in start.items()}
            for start in starts
        )
        if not self.grids:
            return first
        everything = set(first)
        best = winner = self._climb(first, everything, everything)[0]
        lead = 0.0
        for rival in rivals:
            changed = {variable: x for variable, x in rival.items() if x != first[variable]}
            near = self._near(self._near(set(changed)))
            point, height = self._climb({**best, **changed}, near, near)
            if (gain := height - self._climb(best, set(), near)[1]) > lead:
                winner, lead = point, gain
        return self._climb(winner, everything, everything)[0] if lead else best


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
    best = _Summits(factors, grids, integrator).highest(starts) if starts else {}
    return {v: float(x) if v in grids else x for v, x in best.items()}


def joint_mode(term: Term) -> Point:
    """Return where one term is highest. States come as positions."""
    point = highest_point([[term]], Integrator())
    if not point:
        raise ValueError("This function is nowhere above zero, so it has no mode.")
    return point
