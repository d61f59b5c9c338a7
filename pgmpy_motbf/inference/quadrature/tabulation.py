"""The laws of a part as tables at the nodes of some meshes, with the evidence already in them."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...bases import States
from ...cpds import Kind, Values, agree
from ...engine import ROW_AXIS, ROWS, Points, Term, Total, condition, index_axis
from ...projection.mesh import Mesh
from ...projection.normals import without_rounding_error
from ..gaussian import EQUATION_COST, GaussianBlock, tabulated_blocks
from ..part import Part
from .formulas import Partial, chained, thresholds

Scope = tuple[Hashable, ...]
Meshes = Mapping[Hashable, Mesh]

# The nodes that a mesh is expected to have, and the entries up to which a block's table is never too large.
_USUAL_NODES, _SMALL_BLOCK = 100, 20_000
# Entries of a formula's table from which it is a chain of smaller ones.
_SMALL_TABLE = 5_000
# Nanoseconds for each row and node of a table that is already at the rows.
_TABLE_COST = 10.0


class Factor(NamedTuple):
    """A log function of the unknown variables of `scope`, which reads the values of `members`."""

    scope: Scope
    members: Sequence[Hashable]
    function: Callable[[Values], Any]
    cost: float


@dataclass(eq=False)
class Tabulation:
    """Which variables of a part get an axis, and the factors over them.

    Attributes
    ----------
    part : Part
    factors : list of Factor
    blocks : dict
        The scope of each block that is integrated in closed form.
    formulas : dict
        The scope of each formula that is put into its children, and needs no axis.
    counted : dict
        The scope of each numeric formula of discrete variables that has an axis: its values are its atoms.
    gates : list
        The formulas of many discrete inputs that are chains of tables.
    jumps : dict
        For each formula of thresholds, the values of each parent that must be edges of its mesh.
    tables : list
        The nodes whose own terms are used.
    """

    part: Part
    factors: list[Factor] = field(default_factory=list)
    blocks: dict[GaussianBlock, Scope] = field(default_factory=dict)
    formulas: dict[Hashable, Scope] = field(default_factory=dict)
    counted: dict[Hashable, Scope] = field(default_factory=dict)
    gates: list[Hashable] = field(default_factory=list)
    jumps: dict[Hashable, dict[Hashable, list]] = field(default_factory=dict)
    tables: list[Hashable] = field(default_factory=list)

    def scope(self, members: Sequence[Hashable]) -> Scope:
        """Return the variables with an axis that some nodes stand for."""
        unknown = [member for member in members if member not in self.part.points]
        return tuple(dict.fromkeys([v for member in unknown for v in self.formulas.get(member, (member,))]))

    def add(self, members: Sequence[Hashable], function: Callable[[Values], Any], cost: float) -> None:
        """Add a factor."""
        laws = self.part.network.laws
        cost += sum([laws[member].cost for member in members if member in self.formulas])
        self.factors.append(Factor(self.scope(members), members, function, cost))

    @property
    def numbers(self) -> list[Hashable]:
        """The variables that need a mesh, parents first."""
        used, axes = {v for factor in self.factors for v in factor.scope}, self.part.network.axes
        used.update(v for node in self.gates for v in (node, *self.part.network.parents[node]))
        return [v for v in self.part.unknown if v in used and not isinstance(axes[v], States)]

    def is_smooth(self, variable: Hashable) -> bool:
        """Whether a variable with an axis has a density."""
        law = self.part.network.laws[variable]
        is_number = law.kind is Kind.FORMULA and not isinstance(law.axis, States)
        return law.kind is Kind.DENSITY or (is_number and variable not in self.counted)

    def size(self, scope: Scope, meshes: Meshes | None = None) -> float:
        """Return the entries of a table, or without `meshes` a guess."""
        axes, entries = self.part.network.axes, 1.0
        for v in scope:
            axis = axes[v]
            entries *= axis.size if isinstance(axis, States) else meshes[v].size if meshes else _USUAL_NODES
        return entries

    def cost(self, meshes: Meshes) -> float:
        """Return about the nanoseconds that evaluating the factors takes."""
        rows, points = max(self.part.rows, 1), self.part.points
        return sum(
            self.size(factor.scope, meshes)
            * factor.cost
            * (rows if any(v in points for v in factor.members) else 1)
            for factor in self.factors
        )

    def values(self, scope: Scope, members: Sequence[Hashable], meshes: Meshes) -> dict[Hashable, Any]:
        """Return the values of `members`, with axes (row, *scope) that broadcast."""
        network, points, flat = self.part.network, self.part.points, (1,) * len(scope)
        values: dict[Hashable, Any] = {}
        for at, variable in enumerate(scope):
            nodes = (
                meshes[variable].nodes if variable in meshes else np.arange(self._axis(variable, meshes).size)
            )
            values[variable] = nodes.reshape(1, *flat[:at], -1, *flat[at + 1 :])
        waiting = list(members)
        while waiting:
            member = waiting[-1]
            if member in points:
                values[member] = points[member].reshape(-1, *flat) if self.part.rows else points[member]
            elif member not in values:
                if absent := [parent for parent in network.parents[member] if parent not in values]:
                    waiting += absent
                    continue
                values[member] = network.laws[member].value(values)
            waiting.pop()
        return values

    def _axis(self, variable: Hashable, meshes: Meshes) -> Any:
        return index_axis(meshes[variable].size) if variable in meshes else self.part.network.axes[variable]

    def _gate(self, node: Hashable, meshes: Meshes) -> tuple[list[Term], Partial]:
        """Return the terms of a gate's partial results, and its value."""
        law: Any = self.part.network.laws[node]
        scopes = [self.scope([parent]) for parent in law.parents]
        inputs = [
            Partial(
                {v: self._axis(v, meshes) for v in scope},
                np.broadcast_to(
                    self.values(scope, [parent], meshes)[parent],
                    (1, *(self._axis(v, meshes).size for v in scope)),
                )[0],
            )
            for parent, scope in zip(law.parents, scopes)
        ]
        terms, result = chained(node, law.expression, inputs)
        return terms, result._replace(values=law.branches[0].family.value(result.values))

    def _gate_terms(self, node: Hashable, meshes: Meshes) -> list[Term]:
        terms, result = self._gate(node, meshes)
        if node in self.part.points:
            holds = agree(self.part.points[node], result.values)
            return [*terms, Term(tuple(result.axes), tuple(result.axes.values()), np.array(holds, float))]
        places = (
            meshes[node].atoms.searchsorted(without_rounding_error(result.values))
            if node in meshes
            else result.values
        )
        return [*terms, result.indicator(node, self._axis(node, meshes), places)]

    def atoms(self, node: Hashable, meshes: Meshes) -> np.ndarray:
        """Return the values that a counted formula can take."""
        law = self.part.network.laws[node]
        if node in self.gates:
            found = np.unique(self._gate(node, meshes)[1].values)
        else:
            found = np.unique(law.value(self.values(self.counted[node], law.parents, meshes)))
        return np.unique(without_rounding_error(found[~np.isnan(found)]))

    def logs(self, meshes: Meshes) -> dict[Scope, np.ndarray]:
        """Return the sum of the factors over each scope, with axes (row, *scope). An invalid law counts as zero."""
        sums: dict[Scope, Any] = {}
        rank = self.part.network.rank.__getitem__
        for scope, members, function, _ in self.factors:
            scope = tuple(sorted(scope, key=rank))
            sums[scope] = sums.get(scope, 0.0) + function(self.values(scope, members, meshes))
        for scope, logs in sums.items():
            logs = np.array(logs, float, copy=None, ndmin=len(scope) + 1)
            logs = np.where(logs < np.inf, logs, -np.inf)
            sums[scope] = np.broadcast_to(logs, (len(logs), *(int(self.size((v,), meshes)) for v in scope)))
        return sums

    def terms(self, logs: Mapping[Scope, np.ndarray], meshes: Meshes) -> tuple[list[Term | Total], Any]:
        """Return terms whose sum over all nodes is the integral, and the log of what they were divided by."""
        part = self.part
        likelihoods = [term for term in part.likelihoods if term.variables[0] not in meshes]
        whole = part.network.terms_of(v for v in self.tables if v not in part.partly_seen)
        terms, log_scale = condition([*whole, *likelihoods], Points(part.points))
        for node in (v for v in self.tables if v in part.partly_seen):
            term, logs_seen = _where_seen(part, node)
            terms, log_scale = [*terms, term], log_scale + logs_seen
        for at, term in enumerate(terms):
            for variable in meshes.keys() & term.variables:
                assert isinstance(term, Term)
                mesh, basis = meshes[variable], term.basis(variable)
                term = terms[at] = term.mapped(variable, basis.design(mesh.nodes), index_axis(mesh.size))
        terms += [term for node in self.gates for term in self._gate_terms(node, meshes)]
        for scope, table in logs.items():
            peaks = table.max(axis=tuple(range(1, table.ndim)), keepdims=True)
            log_scale = log_scale + (peaks.ravel() if part.rows else peaks.item())
            if scope:
                coefs = np.exp(table - np.where(peaks > -np.inf, peaks, 0.0))
                kept = tuple(self._axis(v, meshes) for v in scope)
                batched = len(coefs) == part.rows
                terms.append(
                    Term((ROWS, *scope), (ROW_AXIS, *kept), coefs) if batched else Term(scope, kept, coefs[0])
                )
        return terms, log_scale


def _blocks(part: Part, kept: Collection[Hashable]) -> list[GaussianBlock]:
    """Return the blocks whose closed form is no larger than the tables that it replaces."""
    plain, laws, found = Tabulation(part), part.network.laws, []
    for block in tabulated_blocks(part, kept):
        families = [(node, *part.network.parents[node]) for node in block.nodes]
        outside = plain.scope(block.outside)
        # A formula of discrete inputs can be a chain of small tables.
        smooth = [
            family
            for family in families
            if any(map(plain.is_smooth, family[laws[family[0]].kind is Kind.FORMULA :]))
        ]
        if plain.size(outside) <= max(
            _SMALL_BLOCK, sum(plain.size(plain.scope(family)) for family in smooth)
        ):
            found.append(block)
    return found


def _log_density(law: Any, values: Values) -> Any:
    return law.log_density(values[law.variable], values)


def _log_density_if_seen(law: Any, values: Values) -> Any:
    return np.where(np.isnan(values[law.variable]), 0.0, _log_density(law, values))


def _where_seen(part: Part, node: Hashable) -> tuple[Any, Any]:
    """Return an observed node's one table at the rows, as one where it is empty, and the log of its scale."""
    seen = ~np.isnan(part.points[node])
    points = Points({**part.points, node: np.where(seen, part.points[node], 0)})
    (term,), log_scale = condition(part.network.terms[node], points)
    assert isinstance(term, Term)
    return term.with_coefs(np.where(seen, term.coefs.T, 1.0).T), np.where(seen, log_scale, 0.0)


def _log_table(term: Term, log_scale: np.ndarray, values: Values) -> np.ndarray:
    """Return the (row, node) logs of a term over the rows and one number."""
    (variable,) = (v for v in term.variables if v is not ROWS)
    nodes = values[variable].ravel()
    term = term.mapped(variable, term.basis(variable).design(nodes), index_axis(len(nodes)))
    return np.log(np.maximum(term.ordered([ROWS, variable]).coefs, 0.0)) + log_scale[:, None]


def _log_integral(block: GaussianBlock, values: Values) -> Any:
    return block.solve(values).log_total


def _add_formula(found: Tabulation, node: Hashable) -> bool:
    """Put a formula into its children, or give it a table. Return False if a table would blur it."""
    part, law = found.part, found.part.network.laws[node]
    scope = found.scope(law.parents)
    smooth, is_number = any(map(found.is_smooth, scope)), not isinstance(law.axis, States)
    if smooth and found.formulas.keys().isdisjoint(law.parents):
        jumps = thresholds(part, node, list(filter(found.is_smooth, scope)))
        if jumps is not None:
            found.jumps[node], smooth = jumps, False
    shown = node in part.points or node in part.targets or node in part.weighted
    if is_number and not shown and (smooth or part.rows or not scope):
        found.formulas[node] = scope
        return True
    if smooth or (is_number and part.rows and node not in part.points):
        return False
    if is_number and node not in part.points:
        found.counted[node] = scope
    if found.size(scope) > _SMALL_TABLE and getattr(law, "expression", None) and not part.rows:
        found.gates.append(node)
    else:
        found.add((node, *part.network.parents[node]), partial(_log_density, law), law.cost)
    return True


def _log_likelihood(part: Part, node: Hashable, interval: bool, values: Values) -> Any:
    return part.log_likelihood(node, values[node], interval)


def tabulation(part: Part, kept: Collection[Hashable]) -> Tabulation | None:
    """Return how to tabulate a part with an axis for each of `kept`, or None if a formula would be blurred."""
    network, found, blocks = part.network, Tabulation(part), _blocks(part, kept)
    closed = {node for block in blocks for node in block.nodes}
    for node in (node for node in part.nodes if node not in closed):
        law, members, table = network.laws[node], (node, *network.parents[node]), network.terms.get(node, ())
        if part.is_crowded and node in part.points and len(table) == 1:
            found.add(members, partial(_log_table, *_where_seen(part, node)), _TABLE_COST)
        elif node in part.partly_seen and (len(table) != 1 or found.formulas):
            found.add(members, partial(_log_density_if_seen, law), law.cost)
        elif table and found.formulas.keys().isdisjoint(members):
            found.tables.append(node)
        elif part.is_censored_leaf(node):
            found.add(law.parents, partial(law.log_mass, *part.ends(node)), 3 * law.cost)
        elif law.kind is not Kind.FORMULA:
            found.add(members, partial(_log_density, law), law.cost)
        elif not _add_formula(found, node):
            return None
    for block in blocks:
        members = block.outside
        found.add(members, partial(_log_integral, block), EQUATION_COST * len(block.nodes))
        found.blocks[block] = found.scope(members)
    for node in found.numbers:
        if node in part.weighted:
            # The mesh of a density ends where its interval does.
            found.add((node,), partial(_log_likelihood, part, node, node in found.counted), 0.0)
    return found
