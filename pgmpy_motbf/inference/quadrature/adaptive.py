"""Answering by tables that are made for the question: meshes follow the posterior until two rules agree on it."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ...bases import RARE, REAL, States, Stretch
from ...cpds import Kind
from ...engine import ROW_AXIS, ROWS, Hidden, Term, Terms, Total, index_axis, posterior_job
from ...factors.tails import Posterior
from ...projection.mesh import Mesh, never_negative
from ...projection.normals import NORMAL_ERROR, mixture_term
from ..gaussian import as_mixture
from ..part import Answer, Diagnostics, Part, TooCostlyError
from .first_mesh import MAX_COUNTS, first_meshes
from .tabulation import Meshes, Scope, Tabulation, tabulation

# Rounds past which the meshes will never settle.
_ROUNDS = 40
# Rounds that a question usually takes, by which its cost is foretold from that of the first.
_USUAL_ROUNDS = 4
# The order of the rule that checks the answer.
_CHECK_ORDER = 6
# A variable that is only integrated may be this much rougher than one whose density is asked for.
_ROUGHER = 20.0
# The tails that are left out: of a question, and of a table's rows, of which only the bulk is asked.
_FLOOR, _ROWS_FLOOR = 1e-17, 1e-9
# The like for a heavy tail, which adds to the moments long after that.
_DEEPEST = 1e-40
# Tables whose product is this many nats below their peaks, and more for each, may have underflowed where it matters.
_UNDERFLOW, _UNDERFLOW_EACH = -600.0, -12.0
# The powers to which they are then raised in turn, until their product shows where it lies.
_TEMPERING = 8.0 ** -np.arange(7)
# Bytes that an entry of a table takes while it is worked out, and nanoseconds to find the values of a formula there.
_ENTRY_BYTES, _ATOM_COST = 64, 100
# A state less probable than this is impossible, to rounding.
_IMPOSSIBLE = 1e-250
# The tightest tolerance that rounding lets two rules meet.
_LEAST_TOLERANCE = 1e-9
# The terms that a series leaves out are about this share of its last ones.
_LEFT_OUT = 0.1
# A cell is not resolved if its series misplaces this share of its mass.
_UNRESOLVED = 0.3
# Rare states have been evened out, so each is measured against its own size: to so many times the tolerance.
_RELATIVE_SLACK = 10
# The aim of a mesh shrinks by this factor when the two rules disagree.
_TIGHTENING = 0.1
# Past another variable's mesh lies about as much as past this one's, and there may be so many of them.
_OTHER_MESHES = 10


class Round(NamedTuple):
    """One contraction.

    Attributes
    ----------
    meshes : mapping
    terms : list
        What was contracted, the weights of the nodes aside.
    marginals : dict
        The normalised term of each target and each variable with a mesh: its probabilities at the nodes.
    log_total : float or ndarray, (row,)
    logs : dict
        The sum of the factors over each scope.
    tempered : bool
        Whether the factors were flattened, to show where their product lies.
    """

    meshes: Meshes
    terms: list[Term | Total]
    marginals: dict[Hashable, Term]
    log_total: Any
    logs: dict[Scope, np.ndarray]
    tempered: bool

    def density(self, variable: Hashable) -> np.ndarray:
        """Return the (row, node) density of a variable with a mesh; zero in a row that is impossible."""
        return np.nan_to_num(np.atleast_2d(self.marginals[variable].coefs)) / self.meshes[variable].weights


def node_weights(meshes: Meshes) -> list[Term]:
    """Return the terms that make sums over the nodes into integrals."""
    return [Term((v,), (index_axis(mesh.size),), mesh.weights) for v, mesh in meshes.items()]


@dataclass(eq=False)
class Quadrature:
    """The search for meshes for one tabulation, within a `budget` of nanoseconds."""

    tables: Tabulation
    budget: float
    # Logs that make the states of a lone discrete target equally likely, so that the meshes serve the rarest.
    _balance: dict[Hashable, np.ndarray] = field(default_factory=dict)

    @cached_property
    def targets(self) -> list[Hashable]:
        """The targets that have an axis."""
        closed = {v for block in self.tables.blocks for v in block.variables}
        return [v for v in self.tables.part.targets if v not in closed]

    def _spend(self, cost: float, rounds: int) -> None:
        if cost * rounds > self.budget:
            raise TooCostlyError
        self.budget -= cost

    def _round(self, meshes: Meshes, rounds: int = 1) -> Round:
        """Tabulate and contract, if the budget holds so many more rounds like this."""
        tables, meshes, integrator = self.tables, dict(meshes), self.tables.part.network.integrator
        most = integrator.max_memory / (_ENTRY_BYTES * max(tables.part.rows, 1))
        for node, scope in tables.counted.items():
            if node not in tables.gates and tables.size(scope, meshes) > min(self.budget / _ATOM_COST, most):
                raise TooCostlyError
            atoms = tables.atoms(node, meshes)
            meshes[node] = Mesh(np.empty(0), atoms, Stretch(atoms[0], atoms[-1], 0.0, 1.0))
        if any(tables.size(factor.scope, meshes) > most for factor in tables.factors):
            raise TooCostlyError
        self._spend(tables.cost(meshes), rounds)
        logs, asked = tables.logs(meshes), list(dict.fromkeys([*self.targets, *meshes]))
        job = posterior_job(asked, joint=False)
        for power in _TEMPERING:
            terms, log_scale = tables.terms(
                logs if power == 1 else {s: power * table for s, table in logs.items()}, meshes
            )
            axes = tables.part.network.axes
            balance = [Term((v,), (axes[v],), weights) for v, weights in self._balance.items()]  # type: ignore[arg-type]
            whole = [*terms, *node_weights(meshes), *balance]
            if not whole:
                return Round(meshes, [], {}, log_scale, logs, False)
            if meshes or tables.gates:
                self._spend(integrator.cost(whole, job) if not tables.tables else 0.0, rounds)
            outcome = integrator.solve(whole, job)
            least = _UNDERFLOW + _UNDERFLOW_EACH * len(terms)
            lost = ~(outcome.log_total > least + sum(np.log(mesh.weights.min()) for mesh in meshes.values()))
            if not (meshes and np.any(lost & (log_scale > -np.inf))):
                break
        return Round(
            meshes, terms, dict(zip(asked, outcome.terms)), log_scale + outcome.log_total, logs, power < 1
        )

    def _refined(self, found: Round, tolerance: float) -> Meshes:
        part, meshes = self.tables.part, {}
        for variable, mesh in found.meshes.items():
            if variable not in self.tables.counted:
                local = None if part.rows else found.logs.get((variable,), [None])[0]
                allowed = tolerance * (1.0 if variable in part.targets else _ROUGHER)
                # A heavy tail is followed further only where no other variable's mesh would have to follow it.
                alone = not part.rows and len(found.meshes) == 1
                deepest = (_DEEPEST if alone else _FLOOR) if variable in part.targets else 1.0
                floor = _ROWS_FLOOR if part.rows else _FLOOR
                mesh = mesh.refined(found.density(variable), allowed, floor, local, deepest)
            if len(mesh.atoms) > MAX_COUNTS:
                raise TooCostlyError
            meshes[variable] = mesh
        return self._with_jumps(meshes)

    def _with_jumps(self, meshes: Meshes, first: bool = False) -> Meshes:
        """Return meshes with an edge at each threshold. One that lies beyond them is a rare event for the sampler."""
        meshes = dict(meshes)
        for node, jumps in self.tables.jumps.items():
            for variable, levels in jumps.items():
                mesh = meshes[variable]
                possible = [x for x in levels if mesh.stretch.lower < x < mesh.stretch.upper]
                inside = [x for x in possible if mesh.edges[0] < x < mesh.edges[-1]]
                if inside != possible and (first or node not in self.tables.part.points):
                    raise TooCostlyError
                if not np.isin(inside, mesh.edges).all():
                    meshes[variable] = replace(mesh, edges=np.union1d(mesh.edges, inside))
        return meshes

    def _rebalanced(self, found: Round) -> bool:
        """Even out the states of a lone discrete target, and say whether they were far from even."""
        part = self.tables.part
        if part.rows or len(part.targets) != 1 or not isinstance(part.network.axes[part.targets[0]], States):
            return False
        (target,) = part.targets
        probabilities = found.marginals[target].coefs
        if probabilities[probabilities > _IMPOSSIBLE].min() > RARE:
            return False
        balance = self._balance.get(target, 1.0) / np.where(probabilities > _IMPOSSIBLE, probabilities, 1.0)
        self._balance[target] = balance / balance.max()
        return True

    def _plain(self, found: Round) -> Round:
        """Return a round without the balance."""
        for target, balance in self._balance.items():
            probabilities = found.marginals[target].coefs / balance
            term = found.marginals[target].with_coefs(probabilities / probabilities.sum())
            found = found._replace(
                marginals={target: term}, log_total=found.log_total + np.log(probabilities.sum())
            )
        return found

    def _masses(self, found: Round, variable: Hashable) -> np.ndarray:
        term = found.marginals[variable]
        if variable in found.meshes:
            return found.meshes[variable].masses(found.density(variable))
        return np.nan_to_num(np.atleast_2d(term.coefs)) * term.axes[-1].integrals

    def _error(self, fine: Round, coarse: Round) -> float:
        """Return the most by which two rules differ: in the log total, or in the total variation of a marginal."""
        gaps = [
            np.max(
                np.where(fine.log_total == coarse.log_total, 0.0, np.abs(fine.log_total - coarse.log_total))
            )
        ]
        for variable in fine.marginals:
            first, second = self._masses(fine, variable), self._masses(coarse, variable)
            if first.shape == second.shape:
                scale = np.maximum(first, RARE) * _RELATIVE_SLACK if variable in self._balance else 2.0
                gaps.append((np.abs(first - second) / scale).sum(axis=1).max())
            if variable in self.targets and variable in fine.meshes and len(fine.meshes[variable].edges):
                gaps.append(
                    fine.meshes[variable].errors(fine.density(variable))[0].sum(axis=1).max() * _LEFT_OUT
                )
        return float(max(gaps))

    def converge(self) -> tuple[Round, Round, float]:
        """Return the last round, the coarser one that checked it, and how far they differ.

        Each round tabulates the laws, contracts them, and refines the meshes where the marginals ask for it. Once they
        stand, a rule of lower order on the same cells estimates the error.
        """
        tables, part = self.tables, self.tables.part
        numbers = [v for v in tables.numbers if v not in tables.counted]
        sizes = sum(tables.size(factor.scope) * factor.cost for factor in tables.factors if numbers)
        if sizes > self.budget:
            raise TooCostlyError
        meshes = self._with_jumps(first_meshes(tables, numbers) if numbers else {}, first=True)
        tolerance = aim = max(part.network.tolerance, _LEAST_TOLERANCE)
        for turn in range(_ROUNDS):
            found = self._round(meshes, 1 if not numbers else _USUAL_ROUNDS if turn == 0 else 2)
            if not numbers:
                return found, found, 0.0
            if not np.all(found.log_total > -np.inf):
                raise TooCostlyError
            meshes = self._refined(found, aim)
            moved = not found.tempered and self._rebalanced(found)
            if moved or any(meshes[v] is not found.meshes[v] for v in meshes):
                continue
            coarse = self._round({v: replace(mesh, order=_CHECK_ORDER) for v, mesh in meshes.items()})
            if (error := self._error(found, coarse)) <= tolerance and not found.tempered:
                return self._plain(found), self._plain(coarse), error
            aim *= _TIGHTENING
            meshes = self._refined(found, aim)
        raise TooCostlyError

    def on_cells(self, term: Term | Total, meshes: Meshes, masses: bool = False) -> Any:
        """Return a term at the nodes as polynomials. With `masses`, its entries include the nodes' weights."""
        for at, variable in enumerate(term.variables):
            if (mesh := meshes.get(variable)) is not None:
                assert isinstance(term, Term)
                law = self.tables.part.network.laws[variable]
                basis = mesh.basis(REAL if law.kind is Kind.COUNT else law.axis.recording)  # type: ignore[union-attr]
                coefs = (
                    term.coefs / mesh.weights.reshape(-1, *[1] * (term.coefs.ndim - at - 1))
                    if masses
                    else term.coefs
                )
                coefs = coefs if len(mesh.edges) else np.insert(coefs, 0, 0.0, axis=at)
                term = Term(term.variables, (*term.axes[:at], basis, *term.axes[at + 1 :]), coefs)
        return term

    def _marginal(self, fine: Round, coarse: Round, variable: Hashable) -> Term:
        term = self.on_cells(fine.marginals[variable], fine.meshes, masses=True)
        if variable not in fine.meshes or self.tables.part.rows:
            return term
        mesh, coefs, errors = fine.meshes[variable], term.coefs, None
        if cells := max(len(mesh.edges) - 1, 0):
            smooth = cells * mesh.order
            values = never_negative(coefs[:smooth].reshape(cells, -1))
            first, second = (self._masses(found, variable)[0, :cells] for found in (fine, coarse))
            misplaced = mesh.errors(fine.density(variable))[0][0]
            # An idle cell at an end may be vast and is not resolved, so its mass would swamp the moments.
            values[(misplaced > _UNRESOLVED * first) & (first < _FLOOR)] = 0.0
            coefs = np.append(values, coefs[smooth:])
            gaps, (below, above) = np.abs(first - second) + misplaced * _LEFT_OUT, term.axes[0].recording.cut
            errors = np.array(
                [_tail_errors(first, gaps, below), _tail_errors(first[::-1], gaps[::-1], above)[::-1]]
            )
        return Posterior(term.variables, term.axes, coefs, errors)

    def _mixtures(self, found: Round) -> dict[Hashable, Any]:
        """Return the posteriors of the targets in blocks: a Gaussian for each entry of their scopes."""
        tables, part, posteriors = self.tables, self.tables.part, {}
        for block, scope in tables.blocks.items():
            if targets := [v for v in part.targets if v in block.variables]:
                weights = np.ones(1)
                if scope:
                    whole = [*found.terms, *node_weights(found.meshes)]
                    weights = np.nan_to_num(part.network.integrator.integrate(whole, scope).term.coefs)
                weights = weights + np.zeros((max(part.rows, 1), *[1] * len(scope)))
                given = tables.values(scope, block.outside, found.meshes)
                for v, moments in block.moments(given, targets)[1].items():
                    mixture = as_mixture(part, v, weights, *moments)
                    posteriors[v] = mixture if part.rows else mixture_term(v, mixture)
        return posteriors

    def answer(self, joint: bool) -> Answer:
        """Return the posteriors of the targets."""
        (fine, coarse, error), part = self.converge(), self.tables.part
        smooth = any(len(mesh.edges) for mesh in fine.meshes.values())
        closed = len(self.targets) < len(part.targets)
        method = "quadrature" if smooth else "closed_form" if self.tables.blocks else "contraction"
        diagnostics = Diagnostics(method, max(error, NORMAL_ERROR * closed))
        if not part.rows and not fine.log_total > -np.inf:
            return Answer([], -np.inf, diagnostics)
        if joint and len(part.targets) > 1:
            whole = [*fine.terms, *node_weights(fine.meshes)]
            term = self.on_cells(
                part.network.integrator.integrate(whole, part.targets).term, fine.meshes, masses=True
            )
            return Answer([Posterior(term.variables, term.axes, term.coefs)], fine.log_total, diagnostics)
        found = {**self._mixtures(fine), **{v: self._marginal(fine, coarse, v) for v in self.targets}}
        if part.rows:
            found.update({v: _for_each_row(found[v], part.rows) for v in self.targets})
        return Answer([found[v] for v in part.targets], fine.log_total, diagnostics)

    def factors(self) -> tuple[list[Terms], Any, Diagnostics]:
        """Return polynomials whose product is proportional to the posterior, its log total, and their accuracy."""
        fine, _, error = self.converge()
        groups: dict[Any, list] = {}
        for term in fine.terms:
            # The terms of one CPD are joined by its hidden indices.
            owner = next((v.owner for v in term.variables if isinstance(v, Hidden)), term)
            groups.setdefault(owner, []).append(self.on_cells(term, fine.meshes))
        return (
            list(groups.values()),
            fine.log_total,
            Diagnostics("quadrature" if fine.meshes else "contraction", error),
        )


def _tail_errors(masses: np.ndarray, errors: np.ndarray, cut: bool) -> np.ndarray:
    """Return the relative error of the probability before each edge, from the masses and errors of the cells."""
    lost = _OTHER_MESHES * _FLOOR * cut
    return (np.append(0.0, errors.cumsum()) + lost) / np.append(masses[0], masses.cumsum()).clip(1e-300)


def _for_each_row(term: Term, rows: int) -> Term:
    axis = term.axes[-1]
    return Term((ROWS, term.variables[-1]), (ROW_AXIS, axis), np.broadcast_to(term.coefs, (rows, axis.size)))


def quadrature(part: Part, joint: bool, budget: float) -> Quadrature:
    """Return the quadrature of a part, with its targets in closed form if they are mixtures of a few Gaussians."""
    tables = None if joint and len(part.targets) > 1 else tabulation(part, ())
    if tables is None or any(
        any(map(tables.is_smooth, scope)) and any(v in block.variables for v in part.targets)
        for block, scope in tables.blocks.items()
    ):
        tables = tabulation(part, set(part.targets))
    if tables is None:
        raise TooCostlyError
    return Quadrature(tables, budget)
