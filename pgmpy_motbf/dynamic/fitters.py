"""The M-step of one CPD: from expected sums if it is a table or a line, and else from weighted rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from ..cpds import Law, TableLaw, gaussian_law
from ..cpds.gaussian import strides_of
from ..data import Column, Family
from ..engine import Term
from ..estimators.problem import concatenated
from ..factors import MoTBFCPD
from ..factors.cpd import as_tabular
from ..inference.network import Network
from ..learners.frequencies import frequencies
from ..learners.gaussian import has_line
from ..limits import check_coefficients
from ..projection.gaussian import GaussianCPD
from .posteriors import Expectation
from .slices import Node

# Rows' worth that each state of a hidden chain is given, so that no move is impossible. A persistent state is left
# only once or twice in a series, and more would bias how long it lasts.
_TOKEN = 0.005
# The least noise, as a share of the child's spread; and the ridge that keeps equal parents apart.
_LEAST_SPREAD, _RIDGE = 1e-6, 1e-13
# A copy of a row that weighs less than this has no say in a shape.
_NEGLIGIBLE = 1e-4


@dataclass(eq=False)
class Fitter:
    """One CPD that is to be learned.

    Its parameters are an array on which EM's steps can be extrapolated: the roots of a table's probabilities, or
    for each joint state of the discrete parents a line in standard units and the log of its noise.

    Attributes
    ----------
    families : list of lists of Node
        The nodes whose rows it is learned from, each with its parents. The CPD is that of the first.
    nodes : list of Node
        Those that take the CPD.
    columns : list of Column
        The type of each member of the family, with no rows.
    scales : ndarray, (member, 2)
        About the centre and spread of each.
    is_hidden : bool
        Whether the child is latent.
    smoothing : bool
    anchor : int or None
        The place of a latent parent that takes the child's units: its slope is one, with no intercept.
    """

    families: list[list[Node]]
    nodes: list[Node]
    columns: list[Column]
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
        shape = [self.columns[at].states.size for at in self._discrete]  # type: ignore[union-attr]
        what = f"The CPD of {self.nodes[0]!r}"
        check_coefficients(
            prod(shape) * (len(self._numbers) + 1) ** 2, what, "Give it fewer discrete parents."
        )
        return shape

    @cached_property
    def _strides(self) -> list[int]:
        return strides_of(self._shape)

    @property
    def has_sums(self) -> bool:
        """Whether it is a table or a line. A state with continuous parents is neither."""
        return not (self.columns[0].states and self._numbers)

    @property
    def is_simple(self) -> bool:
        """Whether the child is a state, or a number that a line suits: with no atoms and no declared bounds."""
        child, *parents = self.columns
        return bool(child.states) or has_line(Family(child, tuple(parents), np.zeros(0)))

    @property
    def size(self) -> int:
        """The number of free parameters, if it is a table, a line or a softmax."""
        states, slopes = self.columns[0].states, len(self._numbers)
        if not states:
            return prod(self._shape) * (slopes + 1) - 2 * (self.anchor is not None)
        return (states.size - 1) * (prod(self._shape[1:]) + slopes)

    def no_sums(self) -> np.ndarray:
        """Return the `sums` of no rows."""
        return np.zeros((prod(self._shape), len(self._numbers) + 1, len(self._numbers) + 1))

    def sums(self, found: Expectation) -> np.ndarray:
        """Return the (joint state, column, column) sums of products of a one and the numbers, in standard units."""
        sums, weights = self.no_sums(), found.weights
        codes = sum(
            [stride * found.values[at] for stride, at in zip(self._strides, self._discrete)], np.zeros(1)
        )
        codes = codes.reshape((1,) * (weights.ndim - codes.ndim) + codes.shape)
        over, flat = (
            tuple([axis for axis, size in enumerate(codes.shape) if size == 1]),
            codes.ravel().astype(np.intp),
        )
        columns = [
            1.0,
            *((found.values[at] - self.scales[at, 0]) / self.scales[at, 1] for at in self._numbers),
        ]
        for i, column in enumerate(columns):
            weighted = weights * column if i else weights
            for j in range(i, len(columns)):
                products = weighted * columns[j] if j else weighted
                if i and found.roots is not None:
                    a, b = self._numbers[i - 1], self._numbers[j - 1]
                    products += (found.roots[a] * found.roots[b]).sum(axis=0) / self.scales[[a, b], 1].prod()
                sums[:, i, j] = sums[:, j, i] = np.bincount(flat, products.sum(axis=over).ravel(), len(sums))
        return sums

    def fit(self, sums: np.ndarray) -> np.ndarray:
        """Return the parameters that maximise the expected log-likelihood."""
        if self.columns[0].states:
            counts = sums.reshape(self._shape)
            if self.smoothing and not self.is_hidden:
                return np.sqrt(frequencies(counts))
            counts = counts + (_TOKEN if self.smoothing else 1e-300)
            return np.sqrt(counts / counts.sum(axis=0))
        # As in a static network, a state with hardly any rows leans on all rows, or its noise would collapse.
        size, pooled = sums.shape[1] - 1, sums.sum(axis=0)
        pooled = pooled / pooled[0, 0] if pooled[0, 0] > size + 1 else np.eye(size + 1)
        sums = sums + np.exp(-((sums[:, :1, :1] / (size + 2)) ** 2)) * pooled
        gram = sums[:, :-1, :-1] + _RIDGE * sums[:, :1, :1] * np.eye(size)
        moment = sums[:, :-1, -1:].copy()
        if self.anchor is not None:
            held = [0, 1 + self._numbers.index(self.anchor)]
            gram[0, held], moment[0, held, 0] = np.eye(size)[held], (0.0, 1.0)
        coefs = np.linalg.solve(gram, moment)[..., 0]
        errors = np.concatenate([-coefs, np.ones((len(coefs), 1))], axis=1)
        variances = np.einsum("ci,cij,cj->c", errors, sums, errors) / sums[:, 0, 0]
        least = max(self.columns[0].resolution / 12**0.5 / self.scales[0, 1], _LEAST_SPREAD)
        return np.concatenate([coefs, 0.5 * np.log(np.maximum(variances, least**2))[:, None]], axis=1)

    def _table(self, parameters: np.ndarray, family: Sequence[Node]) -> Term:
        table = parameters**2
        return Term(tuple(family), tuple(own.states for own in self.columns), table / table.sum(axis=0))  # type: ignore[misc]

    def cpd(self, parameters: np.ndarray) -> Any:
        """Return the CPD of the first node."""
        family = self.families[0]
        if self.columns[0].states:
            return as_tabular(MoTBFCPD(family[0], [self._table(parameters, family)]))
        parents, (centre, spread) = self._numbers[:-1], self.scales[0]
        beta = spread * parameters[:, :-1]
        beta[:, 1:] /= self.scales[parents, 1]
        beta[:, 0] += centre - beta[:, 1:] @ self.scales[parents, 0]
        states = {family[at]: self.columns[at].states.names for at in self._discrete}  # type: ignore[union-attr]
        sds = spread * np.exp(parameters[:, -1].clip(-50, 50)).reshape(self._shape)
        cpd = GaussianCPD(
            family[0],
            beta.reshape(*self._shape, -1),
            sds,
            [family[at] for at in parents],
            states,  # type: ignore[arg-type]
        )
        cpd.recording = replace(self.columns[0].recording, atoms=())
        cpd.details["ranges"] = {
            family[at]: tuple((self.scales[at] @ [[1, 1], [-3, 3]]).tolist()) for at in parents
        }
        return cpd

    def laws(self, parameters: np.ndarray, network: Network) -> dict[Node, Law]:
        """Return the law of each node, more quickly than a checked network would."""
        if self.columns[0].states:
            return {
                own[0]: TableLaw(own[0], tuple(own[1:]), [self._table(parameters, own)], network.integrator)
                for own in self.families[: len(self.nodes)]
            }
        law = gaussian_law(self.cpd(parameters), network.axes)
        twins = (
            replace(law, variable=v, parents=tuple([(v[0], 0) for v in law.parents]))  # type: ignore[index]
            for v in self.nodes[1:]
        )  # type: ignore[misc]
        return dict(zip(self.nodes, [law, *twins]))

    def rows(self, found: Expectation, rng: np.random.Generator) -> Family:
        """Return rows for a learner: a weighted copy of each step for each state, or one draw if a number is unknown.

        Learners hold rows out, and many near copies of one step would make them trust too fine a shape.
        """
        arrays = np.broadcast_arrays(found.weights, np.arange(found.weights.shape[-1]), *found.values)
        weights, steps, *values = (np.moveaxis(own, -1, 0).ravel() for own in arrays)
        if found.roots is not None:
            noise = (found.roots * rng.standard_normal(found.roots.shape[1:])).sum(axis=1)
            values = [own + shift for own, shift in zip(values, noise)]
        if found.widths and any(own.any() for own in found.widths):
            below = weights.cumsum()
            count = round(below[-1])
            chosen = below[:-1].searchsorted(np.arange(count) + rng.random(count))
            widths = (
                np.moveaxis(np.broadcast_to(own, arrays[0].shape), -1, 0).flat[chosen] for own in found.widths
            )
            # Half of a width at most, which also keeps a draw within its bounds.
            values = [
                own[chosen] + width * rng.uniform(-0.5, 0.5, count) for own, width in zip(values, widths)
            ]
            weights, steps = np.ones(count), np.arange(count)
        kept = np.flatnonzero(weights > _NEGLIGIBLE)
        # Learners take their first rows as a fair sample.
        kept = kept[rng.random(steps.max(initial=0) + 1)[steps[kept]].argsort(kind="stable")]
        child, *parents = (
            replace(column, values=1.0 * own[kept]) for column, own in zip(self.columns, values)
        )
        return Family(child, tuple(parents), weights[kept])

    def family(self, parts: Iterable[Family], rng: np.random.Generator) -> Family | None:
        """Return all the `rows` that were gathered, mixed; or None if there are none."""
        parts = [part for part in parts if len(part.weights)]
        if not parts:
            return None
        # Each part is already shuffled, so they are dealt together in runs that keep a step's copies side by side.
        places = [
            (np.arange(len(own.weights)) // 64 * 64 + 64 * rng.random()) / len(own.weights) for own in parts
        ]
        return concatenated(parts).take(np.concatenate(places).argsort(kind="stable"))
