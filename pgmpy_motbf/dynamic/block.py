"""The laws of steps that share a pattern, at all the joint states and quadrature nodes of their axes.

Arrays have a dimension for each axis of the step before, one for each of the step's own, and a last one of steps.
"""

from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np
from scipy.special import ndtr
from tqdm.auto import tqdm

from ..cpds import Kind
from ..data import Column
from ..engine import Term
from ..inference.batch import TableAnswers
from ..inference.blocks import Group
from ..inference.question import as_factor, warn_if_poor
from ..inference.summaries import Summary
from .drawing import draw, sobol_scores
from .mesh import Mesh, TableMesh
from .plan import Pattern, groups_of, within
from .posteriors import Marginals, each_row, mixed, moments, of_draws, summarise
from .series import Series, points
from .slices import Node, Slices

Meshes = Mapping[Node, Any]
"""The `Mesh` or `TableMesh` of each axis that is a number."""

# A state this improbable is left out of a density.
_UNSEEN = 1e-14
# Gaussians this many sds apart add up to a density that is smooth to 1e-3; and the mass that may be rougher.
_BLURRED, _TOOTH = 1.6, 0.01


def size_of(slices: Slices, node: Node, meshes: Meshes) -> int:
    """Return the length of an axis."""
    return len(meshes[node].nodes) if node in meshes else slices.network.axes[node].size  # type: ignore[union-attr]


class Block:
    """The `steps` of a chunk that share a `pattern`, on the `meshes` of their own axes and on those `before`."""

    def __init__(
        self,
        slices: Slices,
        series: Series,
        pattern: Pattern,
        steps: np.ndarray,
        before: Meshes,
        meshes: Meshes,
    ) -> None:
        self.slices, self.series, self.pattern, self.steps = slices, series, pattern, steps
        self.dimensions, self.lead = pattern.dimensions, len(pattern.before)
        owners = [*((v, before) for v in pattern.before), *((v, meshes) for v in pattern.axes)]
        self.meshes = {v: own[key] for v, (key, own) in zip(self.dimensions, owners) if key in own}
        self.shape = tuple([size_of(slices, key, own) for key, own in owners])
        self.sources, self.size = prod(self.shape[: self.lead]), prod(self.shape[self.lead :])

    def along(self, node: Node, values: np.ndarray) -> np.ndarray:
        """Lay values along a node's dimension."""
        return values.reshape(-1, *[1] * (len(self.shape) - self.dimensions.index(node)))

    def values(self, nodes: Iterable[Any], steps: np.ndarray) -> dict[Any, np.ndarray]:
        """Return the values of nodes that are axes, or are known at these steps."""
        found = {}
        for node in nodes:
            if node in self.meshes:
                found[node] = self.along(node, self.meshes[node].nodes)
            elif node in self.dimensions:
                found[node] = self.along(node, np.arange(self.shape[self.dimensions.index(node)]))
            else:
                found[node] = points(self.slices, node, self.series.at(node, steps, not self.pattern.at))
        return found

    def parts(self, groups: Iterable[Group]) -> Iterator[tuple[Group, np.ndarray | slice]]:
        """Yield the groups, cut down to the steps of this block, and their places among them."""
        for group in groups:
            if group.rows is self.pattern.steps:
                yield Group(group.component, (), self.steps), slice(None)
            elif len(rows := within(group.rows, self.steps[0], self.steps[-1] + 1)):
                yield group._replace(rows=rows), self.steps.searchsorted(rows)

    def _are_formulas(self, group: Group) -> bool:
        hidden: Any = list(group.component.hidden)
        return self.slices.numbers(hidden) == hidden and all(
            self.slices.network.laws[v].kind is Kind.FORMULA for v in hidden
        )

    def _substituted(self, group: Group, values: dict, wanted: Node | None) -> np.ndarray:
        """Like `solve`, for unknown numbers that the other variables fix."""
        (hidden, nodes), laws = group.component, self.slices.network.laws
        for node in (node for node in nodes if node in hidden):
            values[node] = laws[node].value(values)
        if wanted:
            return np.multiply.outer(np.atleast_1d(values[wanted]), [1.0, 0.0])
        return sum((laws[v].log_density(values[v], values) for v in nodes if v not in hidden), np.zeros(1))

    def solve(self, group: Group, wanted: Node | None = None, summary: Any = None) -> np.ndarray:
        """Return the log total of a component given its other variables, or a `summary` of a `wanted` member."""
        network = self.slices.network
        given = self.values(group.given(network), group.rows)
        if self._are_formulas(group) and summary is not each_row:
            return self._substituted(group, given, wanted)
        shape = np.broadcast_shapes((1,), *(values.shape for values in given.values()))
        columns = {v: Column(v, np.broadcast_to(1.0 * values, shape).ravel()) for v, values in given.items()}
        table = TableAnswers(network, columns, prod(shape), 1, tqdm(total=0, disable=True))
        whole = group._replace(rows=np.arange(prod(shape)))
        logs, found = next(table.solve([whole], {wanted} if wanted else set(), summary and Summary(summary)))
        for diagnostics in table.poor[:1]:
            warn_if_poor(diagnostics, "The empty cells of some steps were hard to sample.")
        answer = found[wanted] if wanted else logs
        return answer.reshape(*shape, *answer.shape[1:])

    def potentials(self, emission: np.ndarray, weighted: bool) -> np.ndarray:
        """Add the laws of a step's own axes to the log `emission`, and return the logs of the rest.

        Those are (step, source, state) matrices, of which one may serve all steps. They hold masses if `weighted`,
        and else densities.
        """
        matrix = np.zeros((*self.shape, 1))
        before = set(self.dimensions[: self.lead])
        for group, places in self.parts(self.pattern.groups):
            node: Any = group.component.nodes[0]
            if group.component.hidden:
                emission[..., places] += self.solve(group)
                continue
            family = self.slices.family(node)
            logs = self.slices.log_density(node, self.values(family, group.rows))
            if weighted and node in self.meshes:
                logs = np.fmax(logs, -np.inf) + self.along(node, np.log(self.meshes[node].weights))
                if not before.isdisjoint(self.meshes.keys() & family):
                    # Out in the tails a sharp law falls between coarse nodes, and must not gain mass by that.
                    totals = np.exp(logs).sum(
                        axis=self.dimensions.index(node) - len(self.shape) - 1, keepdims=True
                    )
                    logs -= np.log(np.maximum(totals, 1.0))
            if before.isdisjoint(family):
                emission[..., places] += logs
            else:
                matrix = matrix + logs
        return matrix.reshape(self.sources * self.size, -1).T.ravel()

    def marginals(self, weights: np.ndarray, names: Collection[Hashable]) -> Iterator[Marginals]:
        """Yield the beliefs about some names where they are unknown, given the `weights` of the states."""
        at = self.pattern.at
        for node in (node for node in self.pattern.axes if node[0] in names):
            masses = self.masses(weights, node)
            if mesh := self.meshes.get(node):
                term = partial(_on_mesh, mesh, node[0], masses)
                yield Marginals(node[0], self.steps, moments(masses, mesh.nodes[:, None]), term)
            else:
                yield Marginals(node[0], self.steps, masses)
        for name in (
            name for name in names if name in self.series.unknown and (name, at) not in self.pattern.axes
        ):
            node = name, at
            steps = self.steps[np.isnan(self.series.at(node, self.steps, not at))]
            groups = (
                groups_of(self.slices, self.series, self.pattern._replace(steps=steps), [name])
                if len(steps)
                else []
            )
            for group, places in self.parts(g for g in groups if node in g.component.hidden):
                own = weights[..., places]
                found = np.nan_to_num(self.solve(group, node, summarise))
                found = np.broadcast_to(found, (*own.shape, found.shape[-1])).reshape(
                    self.size, len(group.rows), -1
                )
                flat = own.reshape(self.size, -1)
                if self.slices.numbers([node]):
                    summary = moments(flat, found[..., 0], found[..., 1])
                    yield Marginals(
                        name, group.rows, summary, partial(self._mixture, group, node, own, found)
                    )
                else:
                    yield Marginals(name, group.rows, np.einsum("nt,nts->st", flat, found))

    def _mixture(self, group: Group, node: Node, weights: np.ndarray, found: np.ndarray, place: int) -> Term:
        """Return the density of a name that is not an axis, at a `place` among the steps of its group."""
        group, weights = group._replace(rows=group.rows[place : place + 1]), weights[..., place : place + 1]
        means, sds = np.moveaxis(found[:, place].reshape(*weights.shape, 2), -1, 0)
        meshes = [
            axis
            for axis, v in enumerate(self.pattern.axes)
            if v in self.meshes and not getattr(self.meshes[v], "is_count", False)
        ]
        # Components that are narrower than the gaps between them would make a comb.
        is_comb = any(
            weights[np.abs(np.gradient(means, axis=axis)) > _BLURRED * sds].sum() > _TOOTH for axis in meshes
        )
        if is_comb and (
            self._are_formulas(group) or len(group.component.hidden) == len(group.component.nodes)
        ):
            return self._drawn(group, node, weights)
        rows = self.solve(group, node, each_row)
        own = summed_to(weights, rows.shape).ravel()
        return mixed(node[0], self.slices.axis(node[0]), rows.ravel()[own > _UNSEEN], own[own > _UNSEEN])

    def _drawn(self, group: Group, node: Node, weights: np.ndarray) -> Term:
        """Like `_mixture`, from draws of the axes between their nodes, run forward."""
        (hidden, nodes), axes = group.component, self.pattern.axes
        scores = iter(sobol_scores(1 + len(axes) + len(hidden), np.random.default_rng(0)))
        states = np.unravel_index(weights.cumsum()[:-1].searchsorted(ndtr(next(scores))), weights.shape)
        values = self.values(group.given(self.slices.network), group.rows)
        for axis, own in zip(axes, states):
            values[axis] = own
            if mesh := self.meshes.get(axis):
                masses, order = self.masses(weights, axis)[:, 0], mesh.nodes.argsort()
                shares = masses[order].cumsum()[order.argsort()][own] - masses[own] * ndtr(next(scores))
                values[axis] = as_factor(mesh.term(axis, masses)).ppf(shares.clip(1e-12, 1 - 1e-12))
        for member in (member for member in nodes if member in hidden):
            values[member] = draw(self.slices, member, values, next(scores))  # type: ignore[arg-type]
        return of_draws(node[0], self.slices.axis(node[0]), values[node])

    def masses(self, weights: np.ndarray, node: Node) -> np.ndarray:
        """Return the (node of the axis, step) marginal of the `weights` of the states."""
        own = self.pattern.axes.index(node)
        others = tuple(axis for axis in range(weights.ndim - 1) if axis != own)
        return weights.sum(axis=others) if others else weights


def _on_mesh(mesh: Mesh | TableMesh, name: Hashable, masses: np.ndarray, place: int) -> Term:
    return mesh.term(name, masses[:, place])


def summed_to(weights: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Sum over the dimensions along which an array of this `shape` would be broadcast."""
    over = tuple([-back for back in range(1, weights.ndim + 1) if back > len(shape) or shape[-back] == 1])
    return weights.sum(axis=over, keepdims=True) if any(weights.shape[axis] > 1 for axis in over) else weights
