"""The M-step of one CPD: from expected sufficient statistics if it is a table or linear, else from weighted rows."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from ..bases import ROUNDING_SD
from ..cpds import DistributionCPD, Law, TableLaw, gaussian_law
from ..cpds.laws import strides_of
from ..data import Family
from ..engine import Term
from ..factors import MoTBFCPD
from ..factors.cpd import as_tabular
from ..inference.network import checked_law
from ..learners.frequencies import frequencies
from ..learners.gaussian import has_line
from ..limits import check_coefficients
from ..projection.gaussian import GaussianCPD
from .passes import Expectation
from .slices import Node, moved

# The pseudo-count of each transition of a hidden chain, so that none is impossible. A persistent state is left only
# once or twice in a series, and more would bias how long it lasts.
_PSEUDO_COUNT = 0.005
# The least noise, in standard units; the ridge that keeps equal parents apart; and the log of the largest noise.
_LEAST_SD, _RIDGE, _MAX_LOG_SD = 1e-6, 1e-13, 50
# A copy of a row that weighs less than this has no say in a shape.
_NEGLIGIBLE = 1e-4


@dataclass(eq=False)
class Fitter:
    """One CPD that is to be learned.

    Its parameters are an array on which EM's steps can be extrapolated: the roots of a table's probabilities, or
    for each joint state of the discrete parents a regression in standard units and the log of its noise.

    Attributes
    ----------
    families : list of lists of Node
        The nodes whose rows it is learned from, each with its parents. The CPD is that of the first.
    nodes : list of Node
        Those that take the CPD.
    columns : list of Column
        The type of each member of the family, with no rows.
    scales : ndarray, (member, 2)
        About the mean and standard deviation of each.
    is_hidden : bool
        Whether the child is latent.
    anchor : int or None
        The place of a latent parent that takes the child's units: its slope is one, with no intercept.
    """

    families: list[list[Node]]
    nodes: list[Node]
    columns: list[Any]
    scales: np.ndarray
    is_hidden: bool
    smoothing: bool
    anchor: int | None = None

    @cached_property
    def _discrete(self) -> list[int]:
        return [at for at, column in enumerate(self.columns) if column.states]

    @cached_property
    def _numbers(self) -> list[int]:
        """The places of the continuous parents, and then that of a continuous child."""
        return [at for at in [*range(1, len(self.columns)), 0] if not self.columns[at].states]

    @cached_property
    def _shape(self) -> list[int]:
        shape, what = [self.columns[at].states.size for at in self._discrete], f"The CPD of {self.nodes[0]!r}"
        entries = prod(shape) * (len(self._numbers) + 1) ** 2
        check_coefficients(entries, what, "Give it fewer discrete parents.")
        return shape

    @cached_property
    def _strides(self) -> list[int]:
        return strides_of(self._shape)

    @property
    def has_statistics(self) -> bool:
        """Whether it is a table or a linear regression. A state with continuous parents is neither."""
        return not (self.columns[0].states and self._numbers)

    @property
    def is_parametric(self) -> bool:
        """Whether the child is a state, or a number that a Gaussian suits: with no atoms and no declared bounds."""
        child, *parents = self.columns
        return bool(child.states) or has_line(Family(child, tuple(parents), np.zeros(0)))

    @property
    def size(self) -> int:
        """The number of free parameters, if it is a table, a linear regression or a softmax."""
        states, slopes = self.columns[0].states, len(self._numbers)
        if not states:
            return prod(self._shape) * (slopes + 1) - 2 * (self.anchor is not None)
        return (states.size - 1) * (prod(self._shape[1:]) + slopes)

    def statistics(self, found: Expectation | None = None) -> np.ndarray:
        """Return the (joint state, i, j) sums of E[z_i z_j], where z is a one and the numbers in standard units."""
        sums = np.zeros((prod(self._shape), len(self._numbers) + 1, len(self._numbers) + 1))
        if found is None:
            return sums
        codes = np.zeros((1,) * found.weights.ndim, np.intp)
        for stride, at in zip(self._strides, self._discrete):
            codes = codes + stride * found.values[at].astype(np.intp)
        alike = tuple([axis for axis, size in enumerate(codes.shape) if size == 1])
        z = [1.0, *((found.values[at] - self.scales[at, 0]) / self.scales[at, 1] for at in self._numbers)]
        for i in range(len(z)):
            weighted = found.weights * z[i] if i else found.weights
            for j in range(i, len(z)):
                products = weighted * z[j] if j else weighted
                if i and found.roots is not None:
                    a, b = self._numbers[i - 1], self._numbers[j - 1]
                    products += (found.roots[a] * found.roots[b]).sum(axis=0) / self.scales[[a, b], 1].prod()
                totals = np.bincount(codes.ravel(), products.sum(alike).ravel(), len(sums))
                sums[:, i, j] = sums[:, j, i] = totals
        return sums

    def maximise(self, sums: np.ndarray) -> np.ndarray:
        """Return the parameters that maximise the expected log-likelihood: frequencies, or least squares."""
        if self.columns[0].states:
            counts = sums.reshape(self._shape)
            if self.smoothing and not self.is_hidden:
                return np.sqrt(frequencies(counts))
            counts = counts + (_PSEUDO_COUNT if self.smoothing else 1e-300)
            return np.sqrt(counts / counts.sum(axis=0))
        # As in a static network, a state with hardly any rows leans on all rows, or its noise would collapse.
        size, pooled = sums.shape[1] - 1, sums.sum(axis=0)
        pooled = pooled / pooled[0, 0] if pooled[0, 0] > size + 1 else np.eye(size + 1)
        sums = sums + np.exp(-((sums[:, :1, :1] / (size + 2)) ** 2)) * pooled
        gram, moment = sums[:, :-1, :-1] + _RIDGE * sums[:, :1, :1] * np.eye(size), sums[:, :-1, -1:].copy()
        if self.anchor is not None:
            held = [0, 1 + self._numbers.index(self.anchor)]
            gram[0, held], moment[0, held, 0] = np.eye(size)[held], (0.0, 1.0)
        coefs = np.linalg.solve(gram, moment)[..., 0]
        errors = np.concatenate([-coefs, np.ones((len(coefs), 1))], axis=1)
        variances = np.einsum("ci,cij,cj->c", errors, sums, errors) / sums[:, 0, 0]
        least = max(self.columns[0].resolution * ROUNDING_SD / self.scales[0, 1], _LEAST_SD)
        return np.concatenate([coefs, 0.5 * np.log(np.maximum(variances, least**2))[:, None]], axis=1)

    def _table(self, parameters: np.ndarray, family: Sequence[Node]) -> Term:
        table = parameters**2
        return Term(tuple(family), tuple(column.states for column in self.columns), table / table.sum(axis=0))

    def cpd(self, parameters: Any) -> Any:
        """Return the CPD of the first node. Without sufficient statistics, the `parameters` are that CPD."""
        family: list[Any] = self.families[0]
        if not self.has_statistics:
            return parameters
        if self.columns[0].states:
            return as_tabular(MoTBFCPD(family[0], [self._table(parameters, family)]))
        parents, (mean, sd) = self._numbers[:-1], self.scales[0]
        beta = sd * parameters[:, :-1]
        beta[:, 1:] /= self.scales[parents, 1]
        beta[:, 0] += mean - beta[:, 1:] @ self.scales[parents, 0]
        states = {family[at]: self.columns[at].states.names for at in self._discrete}
        sds = sd * np.exp(parameters[:, -1].clip(-_MAX_LOG_SD, _MAX_LOG_SD)).reshape(self._shape)
        evidence = [family[at] for at in parents]
        cpd = GaussianCPD(family[0], beta.reshape(*self._shape, -1), sds, evidence, states)
        cpd.recording = replace(self.columns[0].recording, atoms=())
        # Plots show each parent within three standard deviations.
        ranges = self.scales[parents] @ [[1, 1], [-3, 3]]
        cpd.details["ranges"] = dict(zip(evidence, map(tuple, ranges.tolist())))
        return cpd

    def blank(self) -> Any:
        """Return a CPD of the right kind that ignores its parents."""
        if self.has_statistics:
            return self.cpd(self.maximise(self.statistics()))
        (node, *parents), states = self.families[0], self.columns[0].states
        return DistributionCPD(node, dict.fromkeys(states.names, 1 / states.size), parents)

    def shared(self, cpd: Any) -> dict[Node, Any]:
        """Return the CPD of each node, given that of the first."""
        return {node: cpd if node == cpd.variable else moved(cpd, -1) for node in self.nodes}

    def laws(self, parameters: Any, network: Any) -> dict[Node, Law]:
        """Return the law of each node. It skips what it can of a network's checks, which take longer than an E-step."""
        if not self.has_statistics:
            network = copy(network)
            network.terms = {}
            return {node: checked_law(network, node, cpd) for node, cpd in self.shared(parameters).items()}
        if self.columns[0].states:
            return {
                node: TableLaw(node, tuple(family[1:]), [self._table(parameters, family)], network.integrator)
                for node, family in zip(self.nodes, self.families)
            }
        law: Any = gaussian_law(self.cpd(parameters), network.axes)
        parents = tuple([(name, 0) for name, _ in law.parents])
        twins = {node: replace(law, variable=node, parents=parents) for node in self.nodes[1:]}
        return {self.nodes[0]: law, **twins}

    def family(self, parts: Sequence[np.ndarray]) -> Family | None:
        """Return all the `weighted_rows` that were gathered, or None if there are none."""
        rows = np.hstack([np.empty((2 + len(self.columns), 0)), *parts])
        # Learners take their first rows as a fair sample. A step's copies stay side by side.
        _, weights, *values = rows.take(rows[0].argsort(kind="stable"), axis=1)
        child, *parents = (replace(column, values=cells) for column, cells in zip(self.columns, values))
        return Family(child, tuple(parents), weights) if len(weights) else None


def weighted_rows(found: Expectation, rng: np.random.Generator, draw: bool) -> np.ndarray:
    """Return (field, row) rows for a learner: a random key for the step, a weight, and each member's value.

    A step has a weighted copy for each state and, unless one is to be `draw`n, each node of a mesh. Learners hold rows
    out, and many near copies of one step would make them trust too fine a shape.
    """
    steps = np.arange(found.weights.shape[-1])
    arrays = np.broadcast_arrays(steps, found.weights, *found.values, *found.widths)
    steps, weights, *fields = (np.moveaxis(array, -1, 0).ravel() for array in arrays)
    values, widths = np.array(fields[: len(found.values)], float), np.array(fields[len(found.values) :])
    if found.roots is not None:
        values += (found.roots * rng.standard_normal(found.roots.shape[1:])).sum(axis=1)
    if draw and widths.any():
        count = round((below := weights.cumsum())[-1])
        chosen = below[:-1].searchsorted(np.arange(count) + rng.random(count))
        # Half of a width at most, which also keeps a draw within its bounds.
        values = values[:, chosen] + widths[:, chosen] * rng.uniform(-0.5, 0.5, (len(values), count))
        weights, steps = np.ones(count), np.arange(count)
    return np.vstack([rng.random(steps.max(initial=0) + 1)[steps], weights, values])[:, weights > _NEGLIGIBLE]
