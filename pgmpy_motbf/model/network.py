"""The hybrid Bayesian network. Its methods hold the manual, and leave the work to the other files here."""

import os
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from pgmpy.base import DAG
from pgmpy.factors.discrete import TabularCPD
from pgmpy.models import DiscreteBayesianNetwork, DynamicBayesianNetwork

from ..bases import States
from ..data import as_frame, frame
from ..estimators import HybridEstimator
from ..inference.evidence import read_do
from ..inference.exact import VariableElimination
from ..inference.network import Network
from ..limits import MAX_MEMORY
from ..projection.tables import tabulate
from . import binning, display, fitting, graph, intervention, noise, prediction, simulation, storage
from .graph import require_node
from .prediction import read_rows


class HybridBayesianNetwork(DAG):
    """A Bayesian network of discrete and continuous nodes, with no limit on its structure.

    Parameters
    ----------
    ebunch : optional
        (parent, child) pairs, a directed graph, a dict from each parent to its children, or an adjacency table.
    latents, exposures, outcomes, roles : optional
        As in pgmpy's ``DAG``.
    tolerance : float
        The total variation that is allowed in an answer that is not sampled, and in `to_motbf`.
    max_memory : float
        The bytes that one query may hold.
    """

    def __init__(
        self,
        ebunch: Any = None,
        latents: Iterable[Hashable] | None = None,
        exposures: Iterable[Hashable] | None = None,
        outcomes: Iterable[Hashable] | None = None,
        roles: dict[str, Iterable] | None = None,
        tolerance: float = 1e-4,
        max_memory: float = MAX_MEMORY,
    ) -> None:
        if not 0 < tolerance < 1:
            raise ValueError(
                f"`tolerance` is an error in probability, above 0 and below 1; got {tolerance!r}."
            )
        if not max_memory > 0:
            raise ValueError(f"`max_memory` is a positive number of bytes; got {max_memory!r}.")
        self._cpds: dict[Hashable, Any] = {}
        self.tolerance, self.max_memory = tolerance, max_memory
        super().__init__()
        nodes, edges = graph.read_graph(ebunch)
        self.add_nodes_from(nodes)
        self.add_edges_from(edges)
        named = {"latents": latents, "exposures": exposures, "outcomes": outcomes, **(roles or {})}
        for role, variables in named.items():
            self.with_role(role, () if variables is None else variables, inplace=True)

    @classmethod
    def from_pgmpy(cls, model: DAG, **settings: Any) -> "HybridBayesianNetwork":
        """Return a hybrid network with the graph, roles and copies of the CPDs of a pgmpy model.

        Examples
        --------
        >>> from pgmpy.models import DiscreteBayesianNetwork
        >>> stock = DiscreteBayesianNetwork.get_random(n_nodes=3, seed=0)
        >>> HybridBayesianNetwork.from_pgmpy(stock).check_model()
        True
        """
        if isinstance(model, DynamicBayesianNetwork):
            raise TypeError("A DynamicBayesianNetwork is converted by DynamicHybridNetwork.from_pgmpy.")
        if not isinstance(model, DAG):
            raise TypeError(
                "Expected a DiscreteBayesianNetwork, a LinearGaussianBayesianNetwork or a DAG; got "
                f"{type(model).__name__}."
            )
        hybrid = cls(model, **settings)
        hybrid.add_cpds(*(cpd.copy() for cpd in getattr(model, "cpds", ())))
        return hybrid

    # The graph and its CPDs

    def add_edge(
        self, u: Hashable, v: Hashable, weight: float | None = None, *, w: float | None = None
    ) -> None:
        """Add an edge from `u` to `v`, unless it would close a cycle. pgmpy calls its weight by both names."""
        self.add_edges_from([(u, v, w if weight is None else weight)])

    def add_edges_from(self, ebunch: Iterable[tuple], weights: Iterable[float] | None = None) -> None:
        """Add all of the edges or, if they would close a cycle, none."""
        for edge in graph.checked_edges(self, ebunch, weights):
            super().add_edge(*edge)

    def remove_node(self, node: Hashable) -> None:
        """Remove a node with its CPD.

        A child's ``TabularCPD`` is averaged over the node's states, as in pgmpy. Any other child loses its CPD,
        which is then to be fitted or added.
        """
        self._cpds.pop(require_node(self, node), None)
        for child in self.successors(node):
            cpd = self._cpds.get(child)
            if isinstance(cpd, TabularCPD):
                self._cpds[child] = cpd.marginalize({node} & set(cpd.variables), inplace=False)
            else:
                self._cpds.pop(child, None)
        super().remove_node(node)

    def remove_nodes_from(self, nodes: Iterable[Hashable]) -> None:
        """Remove each of `nodes`, as `remove_node` does."""
        for node in [require_node(self, node) for node in dict.fromkeys(nodes)]:
            self.remove_node(node)

    @property
    def cpds(self) -> list[Any]:
        """The CPDs, as a list through which they can also be added, replaced and removed."""
        return graph.CPDList(self)

    @cpds.setter
    def cpds(self, cpds: Iterable[Any]) -> None:
        self._cpds = graph.cpds_by_node(self, cpds, ())

    def add_cpds(self, *cpds: Any) -> None:
        """Add CPDs, replacing any that their nodes have. If one is refused, none is added."""
        self._cpds.update(graph.cpds_by_node(self, cpds, self._cpds))

    def get_cpds(self, node: Hashable | None = None) -> Any:
        """Return the CPD of `node` (None if it has none yet), or a list of all CPDs."""
        return self.cpds if node is None else self._cpds.get(require_node(self, node))

    def remove_cpds(self, *cpds: Any) -> None:
        """Remove CPDs, given as themselves or by their nodes."""
        nodes = [cpd.variable if isinstance(cpd, graph.CPD_TYPES) else cpd for cpd in cpds]
        for node in nodes:
            if node not in self._cpds:
                raise ValueError(f"The model has no CPD for {node!r}.")
        self._cpds = {node: cpd for node, cpd in self._cpds.items() if node not in nodes}

    def check_model(self) -> bool:
        """Return True, or raise a ValueError that names a CPD and what is wrong with it.

        Each node needs a CPD that is never negative, integrates to one for every value of its parents, and
        agrees with the graph and with its parents' states and domains.
        """
        self._network()
        return True

    def _network(self, exact: bool = False) -> Network:
        """Return the checked network that inference works on, made anew only if the model has changed."""
        return graph.cached_network(self, exact)

    @property
    def states(self) -> dict[Hashable, list[Hashable]]:
        """The states of each discrete node."""
        axes = graph.known_axes(self)
        return {node: list(axis.names) for node, axis in axes.items() if isinstance(axis, States)}

    @property
    def domains(self) -> dict[Hashable, tuple[float, float]]:
        """The least and greatest value of each continuous node.

        Where a distribution or a formula has no bound, it is about nine standard deviations out in the prior.
        Evidence and interventions may go further.
        """
        return graph.known_domains(self)

    def get_cardinality(self, node: Hashable | None = None) -> Any:
        """Return the number of states of a discrete `node`, or a dict for all of them."""
        sizes = {other: len(names) for other, names in self.states.items()}
        if node is not None and require_node(self, node) not in sizes:
            raise ValueError(f"{node!r} has no states: it is continuous, or has no CPD yet.")
        return sizes if node is None else sizes[node]

    # Learning

    def fit(
        self, data: pd.DataFrame, estimator: Any = None, sample_weight: Any = None
    ) -> "HybridBayesianNetwork":
        """Learn every node's CPD from a table, and return the model. If that fails, the model is as it was.

        Parameters
        ----------
        data : DataFrame
            A column for each node that is not latent. Cells may be empty, or hold a ``pandas.Interval``.
        estimator : HybridEstimator or HybridEM, optional
            If all columns are discrete, also one of pgmpy's own.
        sample_weight : array_like, optional
            How many times each row counts, or survey weights; see ``HybridEstimator(weighting=)``.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> model = HybridBayesianNetwork([("target", "petal length (cm)")]).fit(load_iris(as_frame=True).frame)
        >>> model.states
        {'target': [0, 1, 2]}
        """
        fitting.fit(
            self, as_frame(data), HybridEstimator() if estimator is None else estimator, sample_weight
        )
        return self

    def fit_update(self, data: pd.DataFrame, n_prev_samples: float | None = None, n_jobs: int = 1) -> None:
        """Update the CPDs with more rows, which may pass the range of the earlier ones.

        The update keeps the settings of the fit, such as ``fixed`` and ``tied``. A fitted model remembers up to
        50,000 of its rows for it, which are never copied, pickled or saved. Without them it goes on from the
        moments of groups of rows that each CPD keeps, or else from its own draws.

        Parameters
        ----------
        data : DataFrame
        n_prev_samples : float, optional
            The rows that the present CPDs are worth. By default those that the model has seen or, if it was never
            fitted, as many as `data` has. Unless they are the rows seen, a ``TabularCPD`` is worth that many for
            each combination of its parents, as in pgmpy.
        n_jobs : int
        """
        fitting.update(self, data, n_prev_samples, n_jobs)

    # Whole tables

    def score_samples(
        self,
        data: pd.DataFrame,
        errors: str = "raise",
        n_jobs: int | None = 1,
        show_progress: bool = True,
        *,
        by_node: bool = False,
    ) -> Any:
        """Return the log density of each row, with its empty cells and the latent nodes integrated out.

        Parameters
        ----------
        data : DataFrame
            Of pandas or polars. Any pattern of empty cells; a ``pandas.Interval`` in a cell is a censored value.
            Columns that are no node are ignored.
        errors : {"raise", "coerce"}
            What to do with a row that has an unseen state or an infinity: refuse the table, or leave that row's
            answer empty. A row of zero density scores minus infinity, and in a prediction is such an error too.
        n_jobs : int
            Workers, as in joblib.
        show_progress : bool
            Show a bar once the work has taken two seconds.
        by_node : bool
            Return a DataFrame of each cell's log density given its parents or, if some are unknown, given the cells
            before it. Its rows sum to the scores.
        """
        return prediction.scores(read_rows(self, data, errors, n_jobs, show_progress), by_node)

    def log_likelihood(self, data: pd.DataFrame, show_progress: bool = True) -> float:
        """Return the sum of `score_samples`."""
        return float(
            prediction.scores(read_rows(self, data, show_progress=show_progress), by_node=False).sum()
        )

    def predict(
        self,
        data: pd.DataFrame,
        variables: Iterable[Hashable] | None = None,
        errors: str = "raise",
        n_jobs: int | None = 1,
        show_progress: bool = True,
        *,
        stochastic: bool = False,
        seed: int | np.random.Generator | None = None,
    ) -> pd.DataFrame:
        """Return `data` with absent nodes and empty or censored cells filled in, or only those of `variables`.

        Each gets its own most probable state, or its posterior mean; or, if `stochastic`, a row's cells are one joint
        draw from their posterior. A column keeps its dtype, or else takes the one that it had in the fit, if that
        holds the answers. The other parameters are those of `score_samples`.
        """
        rows = read_rows(self, data, errors, n_jobs, show_progress)
        return prediction.filled(rows, variables, np.random.default_rng(seed) if stochastic else None)

    def predict_probability(
        self,
        data: pd.DataFrame,
        variables: Iterable[Hashable] | None = None,
        errors: str = "raise",
        n_jobs: int | None = 1,
        show_progress: bool = True,
    ) -> pd.DataFrame:
        """Return the probability of each state of discrete `variables`, in columns named ``{variable}_{state}``.

        By default they are the discrete nodes with no column or, if all have one, those with empty cells.
        The other parameters are those of `score_samples`.
        """
        return prediction.probabilities(read_rows(self, data, errors, n_jobs, show_progress), variables)

    def predict_interval(
        self,
        data: pd.DataFrame,
        coverage: float = 0.9,
        variables: Iterable[Hashable] | None = None,
        errors: str = "raise",
        n_jobs: int | None = 1,
        show_progress: bool = True,
    ) -> pd.DataFrame:
        """Return central intervals for continuous `variables`, in columns ``{variable}_lower`` and ``_upper``.

        By default they are the continuous nodes with no column or, if all have one, those with empty cells.
        The other parameters are those of `score_samples`.
        """
        return prediction.intervals(read_rows(self, data, errors, n_jobs, show_progress), variables, coverage)

    # Probabilities, samples and interventions

    def get_state_probability(self, states: Mapping[Hashable, Any]) -> float:
        """Return the probability of the given values: a density in the variables given as numbers."""
        return float(np.exp(VariableElimination(self).log_evidence(states)))

    def simulate(
        self,
        n_samples: int = 10,
        do: Mapping | None = None,
        evidence: Mapping | None = None,
        virtual_evidence: Iterable | None = None,
        virtual_intervention: Iterable | None = None,
        missing_prob: Any = None,
        include_latents: bool = False,
        partial_samples: pd.DataFrame | None = None,
        seed: int | np.random.Generator | None = None,
        show_progress: bool = True,
        return_full: bool = False,
    ) -> pd.DataFrame:
        """Draw independent rows from the network: from the posterior, if there is evidence.

        Parameters
        ----------
        n_samples : int
        do : dict, optional
            A value, a shift or a CPD for each variable that is set by force; see `do`.
        evidence, virtual_evidence : optional
            As in `VariableElimination.query`. Rare evidence takes no longer than common evidence.
        virtual_intervention : list, optional
            Factors of one variable each. As in pgmpy, the variable is cut from its parents by `do`, and the
            factor is then virtual evidence: it reweighs the variable's distribution, and does not replace it.
        missing_prob : CPD or list of CPDs, optional
            Each is that of a two-state variable such as "x*", whose state 1 empties the cell of "x". Its parents
            may be any nodes, so continuous ones too if it is a `DistributionCPD`.
        include_latents : bool
        partial_samples : DataFrame, optional
            `n_samples` rows of some nodes, which are kept as they are. Their descendants are drawn from them;
            their ancestors do not depend on them.
        seed : int or numpy.random.Generator, optional
        show_progress : bool
            Accepted as in pgmpy; no bar is shown.
        return_full : bool
            Add a column such as "x_full" for each that `missing_prob` empties.

        Examples
        --------
        >>> import sympy
        >>> from pgmpy_motbf import HybridBayesianNetwork, MoTBFCPD
        >>> x, y = sympy.symbols("x y")
        >>> model = HybridBayesianNetwork([("x", "y")])
        >>> model.add_cpds(
        ...     MoTBFCPD.from_sympy("x", 1, domains={"x": (0, 1)}),
        ...     MoTBFCPD.from_sympy("y", 1 + x * (2 * y - 1), ["x"], {"x": (0, 1), "y": (0, 1)}),
        ... )
        >>> rows = model.simulate(10_000, evidence={"y": 0.0}, seed=0)
        >>> round(float(rows["x"].mean()), 2)
        0.33
        """
        scenario = simulation.read_scenario(
            self, do, evidence, virtual_evidence, virtual_intervention, missing_prob
        )
        drawn = simulation.draw(scenario, n_samples, partial_samples, np.random.default_rng(seed))
        return simulation.as_table(self, scenario, drawn, include_latents, return_full)

    def do(self, nodes: Hashable | Iterable[Hashable] | Mapping, inplace: bool = False) -> Any:
        """Intervene on `nodes`, and return a model that is still complete.

        Parameters
        ----------
        nodes : node, list or dict
            In a dict, a state or a number holds its node there. A CPD, or a scipy distribution, replaces the node's
            own, and its parents replace the node's. A function shifts the node: the old CPD passes to a new latent
            such as "x (natural)", of which the node is that function.
            Nodes that are only named lose their parents. A ``TabularCPD`` is then averaged over its parents' states,
            as in pgmpy, and any other node keeps the marginal that it had.
        inplace : bool

        Examples
        --------
        >>> from pgmpy_motbf import GaussianCPD, HybridBayesianNetwork
        >>> model = HybridBayesianNetwork([("x", "y")])
        >>> model.add_cpds(GaussianCPD("x", [0], 1), GaussianCPD("y", [1, 2], 2, ["x"]))
        >>> sorted(model.do({"y": lambda y: y + 1}).edges)
        [('x', 'y (natural)'), ('y (natural)', 'y')]
        """
        return intervention.intervene(self, nodes, inplace)

    def _intervened(self, do: Mapping | None) -> tuple[Any, dict[Hashable, Any]]:
        """Return the model on which inference answers under `do`, and the values that it is to hold there.

        Holding a value needs no new model, so without a shift or a CPD in `do` it is this one.
        """
        held = intervention.held_values(do)
        return self.do(do) if do and len(held) < len(do) else self, held

    def counterfactual(
        self, data: pd.DataFrame, do: Mapping, seed: int | np.random.Generator | None = None
    ) -> pd.DataFrame:
        """Return `data` as it would have been under `do`, each node keeping its quantile given its parents.

        That is right if the graph is causal, and each node rises with a noise of its own, as with added or
        multiplied noise. A cell whose parents do not change is returned as it is, and an empty cell stays empty
        unless it is held at a value.

        Parameters
        ----------
        data : DataFrame
        do : dict
            For each node a value, a function of the value that it would have had, or a CPD; see `do`.
        seed : int or numpy.random.Generator, optional
            A row does not fix the quantile of a state, a count, a rounded value or an atom, nor its empty or
            censored cells and its latents. These are drawn, so the row is then one draw of what it might have been.

        Examples
        --------
        >>> from pgmpy_motbf import GaussianCPD, HybridBayesianNetwork
        >>> model = HybridBayesianNetwork([("x", "y")])
        >>> model.add_cpds(GaussianCPD("x", [0], 1), GaussianCPD("y", [1, 2], 2, ["x"]))
        >>> model.counterfactual(pd.DataFrame({"x": [1.0, 0.0], "y": [9.0, 0.5]}), do={"x": 0.0})
             x    y
        0  0.0  7.0
        1  0.0  0.5
        """
        return noise.counterfactual(read_rows(self, data), read_do(do), seed)

    # What was learned, and how well it fits

    def summary(self) -> pd.DataFrame:
        """Return a table with a row for each node, and under it one for each parent, the most important first.

        The index is (node, parent), and a node's own row has the parent "". The numbers describe the CPDs, and
        come from the model's own draws.

        Returns
        -------
        DataFrame
            `type` and `range`: the states, or the least and greatest value in the data, or else the bounds.
            `importance`: the share of the node's variance that a parent accounts for; in the node's row, that all do.
            `form`: "linear" if the node's mean is close to a line in its parents, "logistic" if its log odds are.
            `coefficient`: that line's intercept and slopes, with a row such as "sex = male" for each state but the
            first. `std`: the noise about the line.

        Examples
        --------
        >>> from pgmpy_motbf import GaussianCPD, HybridBayesianNetwork
        >>> model = HybridBayesianNetwork([("x", "y")])
        >>> model.add_cpds(GaussianCPD("x", [0], 1), GaussianCPD("y", [1, 2], 2, ["x"]))
        >>> model.summary().loc["y", "x"][["importance", "coefficient"]].astype(float).round(1).tolist()
        [0.5, 2.0]
        """
        return display.summary(self)

    def residuals(
        self,
        data: pd.DataFrame,
        variables: Iterable[Hashable] | None = None,
        seed: int | np.random.Generator | None = 0,
    ) -> pd.DataFrame:
        """Return each cell's quantile residual: the normal score of its quantile, given its parents.

        If the model is right, they are independent and standard normal, whatever the kind of node. That of a state,
        a count, a rounded value, an atom or a censored cell is drawn from the range that it stands for. An empty
        cell has none; where it is a parent it is drawn from its posterior, as latents are.

        Examples
        --------
        >>> from pgmpy_motbf import GaussianCPD, HybridBayesianNetwork
        >>> model = HybridBayesianNetwork([("x", "y")])
        >>> model.add_cpds(GaussianCPD("x", [0], 1), GaussianCPD("y", [1, 2], 2, ["x"]))
        >>> model.residuals(pd.DataFrame({"x": [1.0], "y": [9.0]}))
             x    y
        0  1.0  3.0
        """
        rows = read_rows(self, data)
        return frame(noise.residuals(rows, variables, seed)[0], rows.data.index)

    def plot_fit(
        self,
        data: pd.DataFrame,
        variables: Iterable[Hashable] | None = None,
        seed: int | np.random.Generator | None = 0,
    ) -> Any:
        """Draw the calibration and the `residuals` of each node, and return the matplotlib ``Figure``.

        Parameters
        ----------
        data : DataFrame
            Best of all, rows that the model was not fitted to. Cells may be empty or censored.
        variables : list, optional
            By default, all nodes that have a column and are not formulas.
        seed : int or numpy.random.Generator, optional
        """
        return noise.plot_fit(read_rows(self, data), variables, seed)

    def plot(self, evidence: Mapping | None = None, ax: Any = None, *, do: Mapping | None = None) -> Any:
        """Draw the network with each node's posterior in its box, and return the matplotlib ``Axes``.

        Nodes with evidence are red, and priors are grey. Until each node has a CPD, only the graph is drawn.

        Parameters
        ----------
        evidence, do : dict, optional
            As in `VariableElimination.query`.
        ax : Axes, optional
            Where to draw, scaled to fit. By default, a new figure as large as the network needs.

        Examples
        --------
        >>> from pgmpy_motbf import HybridBayesianNetwork
        >>> ax = HybridBayesianNetwork([("rain", "yield")]).plot()
        >>> [text.get_text() for text in ax.texts]
        ['rain', 'yield']
        """
        return display.plot(self, evidence, do, ax)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} with {len(self)} nodes and {self.number_of_edges()} edges>"

    def _repr_html_(self) -> str:
        return display.html_table(self)

    # Conversions, copies and files

    def to_motbf(self) -> Any:
        """Return a copy in which each CPD that keeps its law is an `MoTBFCPD`, over the range of its prior.

        One that cannot be brought within the model's `tolerance`, as is usual for a formula, comes with a warning
        that gives its error. Queries do not need this copy, and are more accurate without it.

        Examples
        --------
        >>> from scipy.stats import uniform
        >>> from pgmpy_motbf import DistributionCPD, HybridBayesianNetwork
        >>> model = HybridBayesianNetwork()
        >>> model.add_node("x")
        >>> model.add_cpds(DistributionCPD("x", uniform(0, 4)))
        >>> round(float(model.to_motbf().get_cpds("x").pdf(1.0)), 9)
        0.25
        """
        network, twin = self._network(), self.copy()
        cpds = {node: twin._cpds[node] for node in self}
        twin._cpds.update(tabulate(network.laws, network.prior, network.terms, cpds, self.tolerance))
        return twin

    def to_discrete(
        self, bins: int | Mapping[Hashable, Any] = binning.DEFAULT_BINS
    ) -> DiscreteBayesianNetwork:
        """Return pgmpy's own kind of network, with each continuous node cut into bins.

        Each table is the exact probability of a bin given the bins of the parents, under the model's prior.
        Where the parents' joint prior is too large, or meets a `RegressionCPD`, they are taken as independent
        within their bins.

        Parameters
        ----------
        bins : int or dict
            How many bins of equal probability; or for each node a count or a list of edges, as in
            ``pandas.cut``. The outer bins reach to the ends of the domain. A node that is left out gets ten.
            A repeated value is a state of its own, which splits the bin around it, so no two bins overlap. A node
            in coarse steps may get fewer bins.

        Returns
        -------
        DiscreteBayesianNetwork
            Bins have names that every file format keeps, such as ``from_m1p5_to_2`` for (-1.5, 2]. Its
            ``graph["bins"][node]`` maps each name to its ``pandas.Interval``.
        """
        return binning.to_discrete(self, bins)

    def copy(self) -> Any:
        """Return an independent model with the same graph, roles, settings and CPDs."""
        twin = type(self)(self, tolerance=self.tolerance, max_memory=self.max_memory)
        nx.set_edge_attributes(twin, dict(self.edges.items()))
        twin._cpds = {cpd.variable: graph.copied_cpd(cpd) for cpd in self.cpds}
        return twin

    def __eq__(self, other: object) -> bool:
        """Whether the graphs, roles and CPDs are the same."""
        if not (isinstance(other, HybridBayesianNetwork) and super().__eq__(other)):
            return False
        # One kind of CPD may compare equal to another.
        ours, theirs = ({node: (type(cpd), cpd) for node, cpd in m._cpds.items()} for m in (self, other))
        return ours == theirs

    __hash__ = DAG.__hash__

    def save(self, filename: str | os.PathLike, filetype: str | None = None) -> None:
        """Write the model to one file, from which `load` gives the same answers to the last bit.

        The file holds no code: the function of a `DistributionCPD` or `DeterministicCPD` is saved as the
        expression that it computes. If writing fails, an older file of that name stays as it was.

        Parameters
        ----------
        filename : str or path
            By custom it ends in ``.motbf``.
        filetype : None
            pgmpy's formats cannot hold continuous nodes, and are refused.

        Examples
        --------
        >>> import tempfile
        >>> from pgmpy_motbf import HybridBayesianNetwork
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     HybridBayesianNetwork([("a", "b")], latents=["a"]).save(f"{folder}/model.motbf")
        ...     HybridBayesianNetwork.load(f"{folder}/model.motbf").latents
        {'a'}
        """
        storage.save(self, filename, filetype)

    @classmethod
    def load(cls, filename: str | os.PathLike, filetype: str | None = None) -> Any:
        """Read a model that `save` wrote, without running any code from the file.

        Raises
        ------
        ValueError
            If the file is truncated, damaged, of another kind, or from a newer release.
        """
        model = cls._read(filename, filetype)
        if model.graph.get(storage.DYNAMIC):
            raise ValueError(
                f"{os.fspath(filename)!r} holds a network in time. Use DynamicHybridNetwork.load."
            )
        return model

    @classmethod
    def _read(cls, filename: str | os.PathLike, filetype: str | None) -> Any:
        return storage.load(cls, filename, filetype)

    def __getstate__(self) -> dict[str, Any]:
        return storage.pickled_state(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        (self._cpds,) = self.__dict__.pop("cpds")

    # The rest of pgmpy's DiscreteBayesianNetwork

    @classmethod
    def from_dagitty(cls, string: str | None = None, filename: Any = None) -> "HybridBayesianNetwork":
        """Read a graph in DAGitty's syntax. As in pgmpy, edges with a ``beta`` make its CPDs linear Gaussians."""
        return cls.from_pgmpy(DAG.from_dagitty(string, filename))

    @classmethod
    def get_random(cls, *args: Any, **kwargs: Any) -> "HybridBayesianNetwork":
        """Return the network of tables that ``DiscreteBayesianNetwork.get_random`` gives for these arguments."""
        return cls.from_pgmpy(DiscreteBayesianNetwork.get_random(*args, **kwargs))

    def get_random_cpds(
        self,
        n_states: int | dict[Hashable, int] | None = None,
        inplace: bool = False,
        seed: int | None = None,
    ) -> list[Any] | None:
        """Return a random ``TabularCPD`` for each node or, with `inplace`, give them to the model."""
        stock = DiscreteBayesianNetwork()
        stock.add_nodes_from(self)
        stock.add_edges_from(self.in_edges)
        cpds = stock.get_random_cpds(n_states, seed=seed)
        if not inplace:
            return cpds
        self.add_cpds(*cpds)
        return None

    def to_markov_model(self) -> Any:
        """Return pgmpy's Markov network, if every node is discrete."""
        return binning.all_discrete(self, "to_markov_model").to_markov_model()

    def to_junction_tree(self) -> Any:
        """Return pgmpy's junction tree, if every node is discrete."""
        return binning.all_discrete(self, "to_junction_tree").to_junction_tree()

    def is_imap(self, JPD: Any) -> bool:
        """Whether the CPDs multiply to a ``JointProbabilityDistribution``, if every node is discrete."""
        return binning.all_discrete(self, "is_imap").is_imap(JPD)
