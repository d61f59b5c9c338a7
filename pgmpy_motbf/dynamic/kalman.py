"""The square-root Kalman filter and smoother, for a series in which all that is unknown is linear-Gaussian."""

from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..cpds import invalid_law
from .passes import Expectation, Marginals, Pass
from .series import Series, Values
from .slices import Node, Slices

# Loadings that one chunk holds: 4 MB.
_CHUNK_ENTRIES = 2**19


class GaussianBelief(NamedTuple):
    """A belief about some `names`: their `mean`, plus the (name, noise) `root` times standard noises."""

    names: tuple[Hashable, ...]
    mean: np.ndarray
    root: np.ndarray

    def draws(self, scores: np.ndarray) -> Values:
        """Return draws at (name, draw) normal `scores`, of which there may be more rows than are needed."""
        return dict(zip(self.names, self.mean[:, None] + self.root @ scores[: len(self.names)]))


class StateSpace(NamedTuple):
    """A linear-Gaussian model of the `unknown` nodes. Its `members` are the names whose laws mention those."""

    slices: Slices
    series: Series
    unknown: frozenset[Node]
    members: tuple[Hashable, ...]
    carried: tuple[Hashable, ...]

    @property
    def carried_places(self) -> np.ndarray:
        """Where the unknown names that reach the next step are among the members."""
        return np.array([self.members.index(name) for name in self.carried], np.int64)

    def chunks(self) -> Iterator[np.ndarray]:
        """Yield the steps of each chunk."""
        count = max(1, _CHUNK_ENTRIES // (2 * len(self.carried) + len(self.members)) ** 2)
        for start in range(0, len(self.series), count):
            yield np.arange(start, min(start + count, len(self.series)))

    def belief_before(self, step: int, belief: GaussianBelief | None = None) -> GaussianBelief:
        """Return the belief about the carried names before a step: as in `belief`, or else their known values."""
        mean = np.nan_to_num([self.series.values[name][step] for name in self.carried])
        root = np.zeros((len(mean), len(mean) + (len(belief.names) if belief else 0)))
        for name, value, loadings in zip(*belief) if belief else ():
            if name in self.carried:
                row = self.carried.index(name)
                mean[row], root[row, : len(loadings)] = value, loadings
        square: Any = np.linalg.qr(root.T, mode="r")
        return GaussianBelief(self.carried, mean, np.ascontiguousarray(square.T))

    def known(self, node: Node, steps: np.ndarray) -> dict[Node, np.ndarray]:
        """Return the values of those of a node's family that are never unknown."""
        nodes = [v for v in self.slices.family(node) if v not in self.unknown]
        return self.slices.points(self.series.given(nodes, steps, node[1]))

    def by_slice(self, steps: np.ndarray) -> list[tuple[int, np.ndarray]]:
        """Return each slice that some steps follow, and its places among them."""
        starts = self.series.starts[steps]
        return [(at, places) for at in (0, 1) if len(places := np.flatnonzero(starts != at))]

    def coefficients(self, steps: np.ndarray) -> np.ndarray:
        """Return the members' regressions at some steps, as `loops.kalman_forward` takes them."""
        size = len(self.members)
        coefs = np.zeros((len(steps), size, len(self.carried) + size + 2))
        for at, places in self.by_slice(steps):
            nodes = [*((name, 0) for name in self.carried), *((name, at) for name in self.members)]
            columns = {node: column for column, node in enumerate(nodes)}
            for row, node in enumerate(nodes[-size:]):
                line = self.slices.network.laws[node].line(self.unknown, self.known(node, steps[places]))
                coefs[places, row, -2], coefs[places, row, -1] = line.intercept, np.sqrt(line.variance)
                for parent, slope in line.slopes.items():
                    coefs[places, row, columns[parent]] = slope
        return coefs


def state_space(
    slices: Slices, series: Series, names: Collection[Hashable], with_children: bool
) -> StateSpace | None:
    """Return the model of some unknown `names`, or None unless each member is a number that is linear in them."""
    if not names or not slices.discrete.isdisjoint(names):
        return None
    unknown, members = frozenset((name, at) for name in names for at in (0, 1)), tuple(names)
    if with_children:
        members = tuple(name for name in slices.names if not unknown.isdisjoint(slices.family((name, 1))))
    laws = (slices.network.laws[name, at] for name in members for at in (0, 1))
    if not (slices.discrete.isdisjoint(members) and all(law.is_linear(unknown) for law in laws)):
        return None
    carried = tuple(name for name in members if name in names and name in slices.carried)
    return StateSpace(slices, series, unknown, members, carried)


@dataclass(eq=False)
class KalmanChunk:
    """The (step, variable) `means` and (step, variable, noise) `roots` that `loops.kalman_forward` gives."""

    model: StateSpace
    steps: np.ndarray
    log_likelihoods: np.ndarray
    means: np.ndarray
    roots: np.ndarray

    @property
    def size(self) -> int:
        """The entries that it holds."""
        return self.roots.size

    def last_belief(self) -> GaussianBelief:
        """Return the belief about the carried names after the last step."""
        width = len(self.model.carried)
        rows = 2 * width + self.model.carried_places
        return GaussianBelief(self.model.carried, self.means[-1, rows], self.roots[-1, rows, :width].copy())

    def smooth(self, after: Any) -> Any:
        """Take the posterior of the noises that the last step hands on, and return that of those that the first got."""
        from .loops import kalman_backward

        width = len(self.model.carried)
        return kalman_backward(self.means, self.roots, *(after or (np.zeros(width), np.eye(width))))

    def marginals(self, names: Collection[Hashable]) -> Iterator[Marginals]:
        """Yield the beliefs about some names, where they are unknown."""
        for row, name in enumerate(self.model.members, 2 * len(self.model.carried)):
            if name in names and (empty := np.isnan(self.model.series.cells((name, 1), self.steps, 1))).any():
                sds = np.sqrt(np.square(self.roots[empty, row]).sum(axis=1))
                yield Marginals(name, self.steps[empty], np.array([self.means[empty, row], sds]))

    def expectations(self, family: Sequence[Node]) -> Iterator[Expectation]:
        """Yield the posterior of a node and its parents."""
        model, at, width = self.model, family[0][1], len(self.model.carried)
        places = np.flatnonzero(model.series.starts[self.steps] != at)
        values, roots = [], np.zeros((len(family), self.roots.shape[2], len(places)))
        for member, (name, slice_) in enumerate(family):
            if (name, slice_) not in model.unknown:
                values.append(model.series.cells((name, slice_), self.steps[places], at))
                continue
            row = 2 * width + model.members.index(name) if slice_ == at else width + model.carried.index(name)
            values.append(self.means[places, row])
            roots[member] = self.roots[places, row].T
        if len(places):
            yield Expectation(values, np.ones(len(places)), roots=roots)


@np.errstate(all="ignore")
def _filter_chunk(model: StateSpace, steps: np.ndarray, before: GaussianBelief) -> KalmanChunk:
    from .loops import kalman_forward

    values = np.column_stack([model.series.cells((name, 1), steps, 1) for name in model.members])
    logs, means, roots = kalman_forward(model.coefficients(steps), values, model.carried_places, *before[1:])
    for at, places in model.by_slice(steps):
        for node in ((name, at) for name in model.slices.names if name not in model.members):
            logs[places] += model.slices.log_density(node, model.known(node, steps[places]))
    # An invalid parameter gives NaN, which is as impossible as it is in a static network.
    return KalmanChunk(model, steps, np.fmax(logs + 0 * means.sum(axis=1), -np.inf), means, roots)


def kalman_pass(slices: Slices, series: Series, before: Any = None) -> Pass | None:
    """Filter a series that is linear-Gaussian, as is any belief `before` it; for any other, return None."""
    if before and not isinstance(before, GaussianBelief):
        if any(name in slices.carried for name, _ in before.axes):
            return None
        before = None
    if not (model := state_space(slices, series, series.unknown, with_children=True)):
        return None
    run = Pass(series, np.empty(len(series)), model.belief_before(0, before))
    for steps in model.chunks():
        recipe = partial(_filter_chunk, model, steps, run.last)
        run.add(recipe, chunk := recipe())
        run.log_likelihoods[steps], run.last = chunk.log_likelihoods, chunk.last_belief()
    return run


def simulate_linear(model: StateSpace, scores: Values) -> None:
    """Fill the members' empty cells in place, from the normal `scores` of each step's noise."""
    from .loops import kalman_forward

    for steps in model.chunks():
        coefs, before = model.coefficients(steps), model.belief_before(steps[0])
        for line, name in zip(np.moveaxis(coefs, 1, 0), model.members):
            # With its noise drawn, a regression is a formula; and a known cell is a constant.
            known = model.series.cells((name, 1), steps, 1)
            line[:, -2] = np.where(np.isnan(known), line[:, -2] + line[:, -1] * scores[name][steps], known)
            line[:, -1], line[~np.isnan(known), :-2] = 0.0, 0.0
        means = kalman_forward(coefs, np.full(coefs.shape[:2], np.nan), model.carried_places, *before[1:])[1]
        for name, values in zip(model.members, means.T[-len(model.members) :]):
            if np.isnan(values).any():
                raise invalid_law(model.slices.network.laws[name, 1], " at some values of its parents")
            model.series.values[name][steps + 1] = values
