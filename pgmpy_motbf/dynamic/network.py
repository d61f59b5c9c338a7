"""The hybrid network in time. Its graph and CPDs are those of one static network of two slices."""

import os
from collections.abc import Hashable, Iterable
from functools import lru_cache
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from pgmpy.models import DynamicBayesianNetwork

from ..data import as_frame, decode, dtype_name, frame, in_dtype
from ..estimators.record import DTYPE
from ..factors.factor import name_list
from ..inference.evidence import warn_if_far
from ..limits import MAX_MEMORY
from ..model import HybridBayesianNetwork
from ..model.graph import CPD_TYPES
from ..model.storage import DYNAMIC
from .answers import Beliefs, OnlineFilter, cached_index, check_coverage, chosen_names, forecast, forward
from .learning import learn
from .path import best_path
from .sampling import fill, with_formulas
from .series import Series, check_steps, later_index, read_inputs, read_series
from .slices import Node, Slices, moved

# The attribute of a node whose CPD the user gave, and which is therefore not replaced with its twin's.
_WRITTEN = "written"


def _node(node: Any) -> Node:
    pair = node.to_tuple() if hasattr(node, "to_tuple") else node
    if not (isinstance(pair, tuple) and len(pair) == 2 and isinstance(pair[1], Integral)):
        raise ValueError(f"A node of a network in time is (name, 0) or (name, 1); got {node!r}.")
    return pair[0], int(pair[1])


@lru_cache(maxsize=64, typed=True)
def _categories(*states: Hashable) -> pd.CategoricalDtype:
    return pd.CategoricalDtype(cached_index(*states))


class DynamicHybridNetwork:
    """A network of discrete and continuous names that repeats at each step of time.

    As in pgmpy's ``DynamicBayesianNetwork``, its nodes are ``(name, 0)`` and ``(name, 1)``. The CPDs of slice 0
    are those of the first step, and the CPDs of slice 1 those of each later step given the one before.

    Its methods share these parameters.

    data : DataFrame
        A column for each name that is not latent, and a row for each step, in order. Cells may be empty.
    groups : label or array_like, optional
        For several series: a column or a level of the index that tells them apart, or a label for each row.
    variables : list, optional
        The names to report.
    coverage : float, optional
        Also give each number's central interval of this probability, as ``{name}_lower`` and ``{name}_upper``.

    Parameters
    ----------
    ebunch : list of pairs of nodes, optional
        An edge within one slice is put in both.
    latents : list, optional
        The names that are hidden.
    tolerance, max_memory : float
        As in `HybridBayesianNetwork`.

    Examples
    --------
    >>> from pgmpy.factors.continuous import LinearGaussianCPD
    >>> model = DynamicHybridNetwork([(("x", 0), ("x", 1)), (("x", 0), ("y", 0))], latents=["x"])
    >>> model.add_cpds(
    ...     LinearGaussianCPD(("x", 0), [0], 1),
    ...     LinearGaussianCPD(("x", 1), [0, 1], 1, [("x", 0)]),
    ...     LinearGaussianCPD(("y", 0), [0, 1], 1, [("x", 0)]),
    ... )
    >>> model.filter(pd.DataFrame({"y": [2.0, None, 4.0]})).round(3)
       x_mean  x_std  y_mean  y_std
    0   1.000  0.707     2.0  0.000
    1   1.000  1.225     1.0  1.581
    2   3.143  0.845     4.0  0.000
    """

    def __init__(
        self,
        ebunch: Iterable[tuple] | None = None,
        latents: Iterable[Hashable] | None = None,
        tolerance: float = 1e-4,
        max_memory: float = MAX_MEMORY,
    ) -> None:
        self._static = HybridBayesianNetwork(tolerance=tolerance, max_memory=max_memory)
        self.add_edges_from(() if ebunch is None else ebunch)
        hidden = name_list(() if latents is None else latents, "latents")
        for name in hidden:
            if (name, 0) not in self._static:
                raise ValueError(f"`latents` holds names, such as {self.names[:5]}; got {name!r}.")
        self._static.with_role("latents", [(name, at) for name in hidden for at in (0, 1)], inplace=True)

    @classmethod
    def _around(cls, static: HybridBayesianNetwork) -> Any:
        model = cls()
        model._static = static
        return model

    @classmethod
    def from_pgmpy(cls, model: DynamicBayesianNetwork, **settings: Any) -> Any:
        """Return a network with the graph and CPDs of one of pgmpy's. The `settings` may name its `latents`."""
        if not isinstance(model, DynamicBayesianNetwork):
            raise TypeError(f"Expected a DynamicBayesianNetwork; got {type(model).__name__}.")
        hybrid = cls(model.edges, **settings)
        hybrid.add_nodes_from(node[0] for node in model.nodes)
        hybrid.add_cpds(*(moved(cpd, 0) for cpd in model.cpds))
        return hybrid

    @property
    def names(self) -> list[Hashable]:
        """The names, which are the columns of a frame."""
        return [name for name, at in self._static if at == 0]

    @property
    def nodes(self) -> Any:
        """Each name in slice 0 and in slice 1."""
        return self._static.nodes

    @property
    def edges(self) -> Any:
        """The edges within each slice, and those from slice 0 to slice 1."""
        return self._static.edges

    @property
    def latents(self) -> set[Hashable]:
        """The names that are hidden."""
        return {name for name, _ in self._static.latents}

    @property
    def states(self) -> dict[Hashable, list[Hashable]]:
        """The states of each discrete name."""
        return {node[0]: states for node, states in self._static.states.items()}  # type: ignore[index]

    @property
    def cpds(self) -> list[Any]:
        """The CPDs of both slices."""
        return list(self._static.cpds)

    def add_node(self, name: Hashable) -> None:
        """Add a name to both slices."""
        self.add_nodes_from([name])

    def add_nodes_from(self, names: Iterable[Hashable]) -> None:
        """Add each of some names."""
        nodes = [(name, at) for name in names for at in (0, 1)]
        self._static.add_nodes_from([node for node in nodes if node not in self._static])

    def add_edge(self, start: Node, end: Node) -> None:
        """Add an edge to the next slice, or one within both slices."""
        self.add_edges_from([(start, end)])

    def add_edges_from(self, ebunch: Iterable[tuple]) -> None:
        """Add all of the edges or, if one is refused, none."""
        edges = []
        for edge in ebunch:
            if isinstance(edge, str) or len(edge) != 2:
                raise ValueError(f"An edge is a pair of nodes, such as (('x', 0), ('x', 1)); got {edge!r}.")
            (parent, first), (child, second) = map(_node, edge)
            if second - first not in (0, 1):
                raise ValueError(
                    f"An edge stays within a slice or goes on to the next; got {edge!r}. For a longer lag, add a "
                    "name that copies the last value."
                )
            slices = [(0, 1)] if second > first else [(0, 0), (1, 1)]
            edges += [((parent, start), (child, end)) for start, end in slices]
        self._static.add_edges_from(edges)
        self.add_nodes_from([name for edge in edges for name, _ in edge])

    def add_cpds(self, *cpds: Any) -> None:
        """Add CPDs. That of a name with no parent in the slice before serves both slices, unless each is given one."""
        for cpd in cpds:
            for variable in cpd.variables if isinstance(cpd, CPD_TYPES) else ():
                if _node(variable) not in self._static:
                    raise ValueError(
                        f"The CPD of {cpd.variable!r} mentions {variable!r}, which is not a node."
                    )
        self._static.add_cpds(*cpds)
        for cpd in cpds:
            self.nodes[cpd.variable][_WRITTEN] = True
        for cpd in cpds:
            name, at = cpd.variable
            parents = *self._static.pred[name, 1], *(cpd.variables[1:] if at else ())
            if all(slice_ for _, slice_ in parents) and not self.nodes[name, 1 - at].get(_WRITTEN):
                self._static._cpds[name, 1 - at] = moved(cpd, 1 - 2 * at)

    def get_cpds(self, node: Node | None = None) -> Any:
        """Return the CPD of `node` (None if it has none yet), or a list of all CPDs."""
        return self.cpds if node is None else self._static.get_cpds(_node(node))

    def _slices(self) -> Slices:
        if not len(self._static):
            raise ValueError("The model has no nodes. Give it edges, or use `add_node`.")
        network, cache = self._static._network(), self._static.__networkx_cache__
        if cache.get("motbf_slices", (None,))[0] is not network:
            cache["motbf_slices"] = network, Slices.of(self._static)
        return cache["motbf_slices"][1]

    def check_model(self) -> bool:
        """Return True, or raise a ValueError that names a CPD and what is wrong with it."""
        self._slices()
        return True

    def unroll(self, steps: int) -> HybridBayesianNetwork:
        """Return the static network of so many steps, with nodes ``(name, step)``, for any other question."""
        steps, two = check_steps(steps, "steps"), self._static
        static = HybridBayesianNetwork(tolerance=two.tolerance, max_memory=two.max_memory)
        copies = [((name, min(step, 1)), max(step - 1, 0)) for step in range(steps) for name in self.names]
        static.add_nodes_from([(name, at + shift) for (name, at), shift in copies])
        edges = [(edge, shift) for node, shift in copies for edge in two.in_edges(node)]
        static.add_edges_from(tuple((name, at + shift) for name, at in edge) for edge, shift in edges)
        static.add_cpds(*(moved(cpd, shift) for node, shift in copies if (cpd := two.get_cpds(node))))
        static.with_role("latents", [node for node in static if node[0] in self.latents], inplace=True)
        return static

    def copy(self) -> Any:
        """Return an independent model with the same graph, settings and CPDs."""
        return self._around(self._static.copy())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DynamicHybridNetwork) and self._static == other._static

    def __repr__(self) -> str:
        sizes = f"{len(self.names)} names and {len(self.edges)} edges"
        return f"<{type(self).__name__} with {sizes} in two slices>"

    def save(self, filename: str | os.PathLike) -> None:
        """Write the model to one file that holds no code, as `HybridBayesianNetwork.save` does."""
        marked = self._static.copy()
        marked.graph[DYNAMIC] = True
        marked.save(filename)

    @classmethod
    def load(cls, filename: str | os.PathLike) -> Any:
        """Read a model that `save` wrote, without running any code from the file."""
        static = HybridBayesianNetwork._read(filename, None)
        if not static.graph.pop(DYNAMIC, False):
            raise ValueError(
                f"{os.fspath(filename)!r} holds a static network. Use HybridBayesianNetwork.load."
            )
        return cls._around(static)

    def fit(self, data: pd.DataFrame, estimator: Any = None, groups: Any = None) -> "DynamicHybridNetwork":
        """Learn the CPDs from one series or several, and return the model. If that fails, the model is as it was.

        The `estimator` is a `HybridEstimator` or a `HybridEM`, whose settings take names.
        """
        data = as_frame(data)
        self._static._cpds, learned = learn(self._static, data, estimator, groups)
        for node in learned:
            self.nodes[node].pop(_WRITTEN, None)
        for name, dtype in zip(data.columns.tolist(), data.dtypes):
            if (name, 1) in self.nodes and name not in self.latents:
                self.nodes[name, 1][DTYPE] = dtype_name(dtype)
        return self

    def _read(self, data: pd.DataFrame, groups: Any = None) -> tuple[Slices, Series]:
        slices = self._slices()
        series = with_formulas(slices, read_series(slices, as_frame(data), groups))
        warn_if_far(slices.network, {(name, 1): cells for name, cells in series.values.items()}, stacklevel=4)
        return slices, series

    def score_samples(self, data: pd.DataFrame, groups: Any = None) -> np.ndarray:
        """Return the log density of each row given the rows before it; from an impossible row on, minus infinity."""
        slices, series = self._read(data, groups)
        return series.in_rows(forward(slices, series).log_likelihoods)

    def log_likelihood(self, data: pd.DataFrame, groups: Any = None) -> float:
        """Return the log density of the whole of `data`, with its empty cells and the latents integrated out."""
        return float(self.score_samples(data, groups).sum())

    def _beliefs(self, data: pd.DataFrame, groups: Any, variables: Any, smooth: bool) -> Beliefs:
        slices, series = self._read(data, groups)
        names = chosen_names(slices, variables, [*series.unknown, *slices.latents])
        return Beliefs(slices, series, names, forward(slices, series).marginals(names, smooth))

    def filter(
        self,
        data: pd.DataFrame,
        groups: Any = None,
        variables: Iterable[Hashable] | None = None,
        coverage: float | None = None,
    ) -> pd.DataFrame:
        """Return the beliefs at each step, given the rows up to and including it.

        Columns are ``{name}_{state}``, or ``{name}_mean`` and ``{name}_std``: by default for the latents and the
        names that have empty cells.
        """
        check_coverage(coverage)
        return self._beliefs(data, groups, variables, smooth=False).frame(coverage)

    def smooth(
        self,
        data: pd.DataFrame,
        groups: Any = None,
        variables: Iterable[Hashable] | None = None,
        coverage: float | None = None,
    ) -> pd.DataFrame:
        """Like `filter`, given the whole series."""
        check_coverage(coverage)
        return self._beliefs(data, groups, variables, smooth=True).frame(coverage)

    def _forecast(self, data: pd.DataFrame, steps: int, inputs: Any, variables: Any) -> Beliefs:
        slices, data = self._slices(), as_frame(data)
        names, index = chosen_names(slices, variables), later_index(data.index, steps)
        recent = self._read(data)[1].since_known(slices.carried) if len(data) else None
        past = forward(slices, recent).checked() if recent else None
        return forecast(slices, past, index, inputs, names)

    def forecast(
        self,
        data: pd.DataFrame,
        steps: int,
        inputs: pd.DataFrame | None = None,
        variables: Iterable[Hashable] | None = None,
        coverage: float | None = None,
    ) -> pd.DataFrame:
        """Return the beliefs about all names at the next `steps` of one series, in the columns of `filter`.

        `inputs` has a row for each of those steps, with whatever is known of them already.
        """
        check_coverage(coverage)
        return self._forecast(data, steps, inputs, variables).frame(coverage)

    def belief(
        self, data: pd.DataFrame, variable: Hashable, step: int = -1, inputs: pd.DataFrame | None = None
    ) -> Any:
        """Return the distribution of a name at one step of one series, given all of `data`, as a factor.

        `step` is a position: -1 is the last row, and from ``len(data)`` on it is a forecast, which may have `inputs`.
        """
        count = len(as_frame(data))
        if not isinstance(step, Integral) or step < -count:
            raise ValueError(f"`step` is a position, from {-count} up; got {step!r}.")
        if step < count:
            return self._beliefs(data, None, [variable], smooth=True).factor(step % count)
        steps = step - count + 1 if inputs is None else len(inputs)
        if step - count >= steps:
            raise ValueError(f"`inputs` needs a row for each step from {count} to {step}; it has {steps}.")
        return self._forecast(data, steps, inputs, [variable]).factor(step - count)

    def most_probable_path(self, data: pd.DataFrame, groups: Any = None) -> pd.DataFrame:
        """Return the values of the latents that are most probable together (the Viterbi path), a column for each."""
        slices, series = self._read(data, groups)
        if not slices.latents:
            raise ValueError("The model has no latents. For the empty cells of a frame, use `smooth`.")
        columns = {name: series.in_rows(values) for name, values in best_path(slices, series).items()}
        for name in slices.latents & slices.discrete:
            codes, dtype = columns[name].astype(np.int32), _categories(*slices.axis(name).names)
            columns[name] = pd.Categorical.from_codes(codes, dtype=dtype, validate=False)
        result = pd.DataFrame(dict(enumerate(columns.values())), series.index, copy=False)
        result.columns = cached_index(*columns).copy()
        return result

    def online(self) -> OnlineFilter:
        """Return a filter that takes one row at a time, and has `update`, `forecast` and `belief`."""
        return OnlineFilter(self._slices())

    def simulate(
        self,
        n_time_slices: int,
        n_samples: int = 1,
        inputs: pd.DataFrame | None = None,
        include_latents: bool = False,
        seed: int | np.random.Generator | None = None,
    ) -> pd.DataFrame:
        """Draw a series of `n_time_slices` steps, or `n_samples` of them under an index of "series" and "step".

        `inputs` has a row for each step. Its cells are kept as they are, and their descendants drawn from them.
        """
        slices, rng = self._slices(), np.random.default_rng(seed)
        steps, count = check_steps(n_time_slices, "n_time_slices"), check_steps(n_samples, "n_samples")
        one = read_inputs(slices, inputs, pd.RangeIndex(steps))
        index = pd.MultiIndex.from_product([range(count), one.index], names=["series", "step"])
        values = {name: np.append(np.nan, np.tile(cells[1:], count)) for name, cells in one.values.items()}
        series, columns = Series(values, np.tile(one.starts, count), index if count > 1 else one.index), {}
        drawn = series.unknown
        fill(slices, series, slices.names, {name: rng.standard_normal(len(series)) for name in self.names})
        for name in (name for name in self.names if include_latents or name not in slices.latents):
            axis, cells = slices.axis(name), values[name]
            if name in drawn and name not in slices.discrete:
                cells = np.where(drawn[name], axis.recording.round(cells), cells)
            columns[name] = in_dtype(decode(cells[1:], axis), self.nodes[name, 1].get(DTYPE))
        return frame(columns).set_axis(series.index)

    def plot(self, ax: Any = None) -> Any:
        """Draw the graph of two slices, side by side, and return the matplotlib ``Axes``."""
        from ..plotting import plot_slices

        return plot_slices(self._static, self.latents, ax)

    def plot_beliefs(
        self, data: pd.DataFrame, variable: Hashable, steps: int = 0, coverage: float = 0.9, ax: Any = None
    ) -> Any:
        """Draw a name through one series and a forecast of so many `steps`, and return the matplotlib ``Axes``.

        A number is a smoothed mean in a band of this `coverage`. A discrete name is its states' probabilities.
        """
        from ..plotting import plot_band, plot_probabilities

        past = self.smooth(data, variables=[variable], coverage=coverage)
        future = self.forecast(data, steps, variables=[variable], coverage=coverage) if steps else past[:0]
        if variable in self.states:
            return plot_probabilities(variable, self.states[variable], past, future, ax)
        return plot_band(variable, coverage, past, future, ax)
