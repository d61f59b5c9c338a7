"""Learning with hidden variables, empty cells and censored ones."""

import warnings
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from pgmpy import config
from pgmpy.factors.discrete import TabularCPD
from pgmpy.parameter_estimator import DiscreteBayesianEstimator, DiscreteMLE
from sklearn.exceptions import ConvergenceWarning
from tqdm.auto import tqdm

from ..engine import Term
from ..factors import MoTBFCPD
from ..factors.algebra import from_discrete, with_states
from ..inference.network import check_parents
from ..learners.methods import check_options
from ..projection.on_demand import OnDemand
from .base import Estimator
from .classes import ClassFinder
from .exact_steps import exact_steps
from .filling import drawn
from .latent_units import fingerprint
from .latents import fit_latents
from .problem import Problem
from .reading import nodes_of, read_problem
from .warm_start import CPDs, WarmStart


class HybridEM(Estimator):
    """Expectation-maximisation for hidden nodes, and for empty or censored cells, of any type.

    A warm start finds the classes and fits smooth pilots to completed rows. Knots and priors are then frozen,
    and exact EM steps, which integrate out all that is unobserved, raise the log-posterior. No row is dropped.
    Gaps in the family of a `RegressionCPD`, or too wide to integrate, are completed by sampling instead.

    Latents that are named in `continuous` are integrated by quadrature. The CPDs around them start linear-Gaussian
    or logistic, and bend or change their noise as far as the likelihood pays for it. Unless a `fixed` CPD gives it
    a scale, each such latent has mean 0 and variance 1, and rises with its first child.

    Parameters
    ----------
    latent_card : dict, optional
        The number of states of each discrete latent; two by default.
    max_iter : int
        The most steps, in the warm start and again after it.
    atol : float
        Stop when no probability changes by more.
    seed : int, optional
        For the starts. The fit is deterministic, and None is the same as 0.
    init_cpds : dict from node to CPD, or "random" or "uniform", optional
        The one start. The two words apply to all-discrete networks.
    n_init : int
        Starts to try, of which the likeliest is kept. From two, it also gets split-and-merge moves.
    show_progress : bool
        Show a bar once the work has taken two seconds.
    tol : float
        Also stop when a step gains fewer nats a row.
    smoothing : bool
        With False, discrete tables are plain maximum likelihood and `tol` is not used, as in ``DiscreteEM``.
    m_step_estimator : DiscreteMLE or DiscreteBayesianEstimator, optional
        pgmpy's way to choose the smoothing of discrete tables.
    batch_size : int, optional
        Accepted as in pgmpy; batches are sized by their memory.
    shared_variance : list, optional
        With ``method="gaussian"``, nodes that have one variance in each class: a spherical mixture.
    method, basis, discrete, continuous, domains, state_names, fixed, n_jobs, tied, degree, priors, \
equivalent_sample_size, weighting
        As in `HybridEstimator`. The paper's methods are fitted to rows that the default one has completed.

    Attributes
    ----------
    parameters_ : list
    log_likelihoods_ : list of float
        The objective after each exact step, which never falls: the log-likelihood, plus the change in the log
        of the smoothing prior since the warm start. With continuous latents, that of the families that hold a
        latent, since their forms last changed.
    n_iter_ : int
    converged_ : bool
    warm_start_log_likelihoods_ : list of float
        The log-likelihood after each step of the search for classes.
    bic_ : float or None
        For choosing `latent_card`; higher is better, as in pgmpy. It scores the families with a hidden member,
        while each class has one peak.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from pgmpy_motbf import HybridBayesianNetwork
    >>> model = HybridBayesianNetwork([("kind", "petal length (cm)")], latents={"kind"})
    >>> model.fit(load_iris(as_frame=True).data, HybridEM()).get_cpds("kind").values.round(2)
    array([0.33, 0.67])
    """

    def __init__(
        self,
        latent_card: Mapping[Hashable, int] | None = None,
        max_iter: int = 100,
        atol: float = 1e-8,
        seed: int | None = None,
        init_cpds: Mapping[Hashable, Any] | str | None = None,
        n_init: int = 4,
        show_progress: bool = True,
        tol: float = 1e-4,
        smoothing: bool = True,
        m_step_estimator: Any = None,
        batch_size: int | None = None,
        shared_variance: Iterable[Hashable] | None = None,
        method: str = "auto",
        basis: str = "polynomial",
        discrete: Iterable[Hashable] | None = None,
        continuous: Iterable[Hashable] | None = None,
        domains: Mapping[Any, tuple[float | None, float | None]] | None = None,
        state_names: Mapping[Any, Sequence[Hashable]] | None = None,
        fixed: Iterable[Hashable] | None = None,
        n_jobs: int = 1,
        tied: Iterable[Iterable[Hashable]] | None = None,
        degree: int | None = None,
        priors: Mapping[Hashable, Any] | None = None,
        equivalent_sample_size: float | Mapping[Hashable, float] | None = None,
        weighting: str | None = None,
    ) -> None:
        self.latent_card, self.seed, self.init_cpds, self.n_init = latent_card, seed, init_cpds, n_init
        self.max_iter, self.atol, self.tol, self.show_progress = max_iter, atol, tol, show_progress
        self.smoothing, self.m_step_estimator, self.batch_size = smoothing, m_step_estimator, batch_size
        self.shared_variance, self.fixed, self.tied = shared_variance, fixed, tied
        self.method, self.basis, self.degree, self.n_jobs = method, basis, degree, n_jobs
        self.discrete, self.continuous = discrete, continuous
        self.domains, self.state_names = domains, state_names
        self.priors, self.equivalent_sample_size = priors, equivalent_sample_size
        self.weighting = weighting
        super().__init__()

    def fit(self, model: Any, data: pd.DataFrame, sample_weight: Any = None) -> "HybridEM":
        """Learn `parameters_` for the graph and latents of `model`, which is not changed."""
        check_options(self.method, self.basis, {"degree": self.degree})
        for name, value in ("max_iter", self.max_iter), ("n_init", self.n_init):
            if not isinstance(value, Integral) or value < 1:
                raise ValueError(f"`{name}` must be a whole number from 1 up; got {value!r}.")
        if not isinstance(self.m_step_estimator, DiscreteMLE | DiscreteBayesianEstimator | None):
            raise TypeError("`m_step_estimator` must be a DiscreteMLE or a DiscreteBayesianEstimator.")
        if self.shared_variance and (self.method != "gaussian" or not getattr(model, "latents", None)):
            raise ValueError("`shared_variance` needs method='gaussian' and a latent parent.")
        given = self.init_cpds if isinstance(self.init_cpds, Mapping) else {}
        for node in nodes_of(model, given, "init_cpds"):
            if not isinstance(given[node], TabularCPD | MoTBFCPD | OnDemand) or given[node].variable != node:
                raise ValueError(
                    f"`init_cpds` must give {node!r} a TabularCPD, MoTBFCPD or learned CPD of its own."
                )
            check_parents(node, given[node].variables[1:], list(model.predecessors(node)))
        return self.solve(read_problem(model, data, sample_weight, self, given.values()))

    def solve(self, problem: Problem) -> "HybridEM":
        """Like `fit`, for a table that is already typed."""
        if not hasattr(problem.model, "compiled"):
            raise TypeError("EM needs a HybridBayesianNetwork; convert the model with its `from_pgmpy`.")
        self.warm_start_log_likelihoods_: list[float] = []
        self.bic_: float | None = None
        self.converged_ = True
        rng = np.random.default_rng(self.seed or 0)
        disable = not (self.show_progress and config.SHOW_PROGRESS)
        with tqdm(desc="EM", unit="step", delay=2, disable=disable) as progress:
            if problem.hidden_numbers:
                fitted = fit_latents(self, problem, self._learn, rng, progress)
                cpds, self.log_likelihoods_, self.converged_, self.bic_ = fitted
            else:
                cpds = self._fit_tables(problem, rng, progress)
        self.n_iter_ = len(self.log_likelihoods_)
        if not self.converged_:
            message = f"EM did not converge in {self.max_iter} steps. Raise `max_iter` or `tol` in HybridEM."
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        self._finish(problem, cpds)
        for node, cpd in cpds.items():
            if (mark := fingerprint(cpd)) is not None:
                self.records_[node]["law"] = mark
        return self

    def _fit_tables(self, problem: Problem, rng: np.random.Generator, progress: tqdm) -> CPDs:
        """Return the CPDs of a problem in which every latent is discrete."""
        cpds = self._given_tables(problem, rng)
        if cpds is None:
            start = WarmStart(self, problem, rng, progress)
            cpds, problem = start.cpds, replace(problem, table=start.table)
            self.warm_start_log_likelihoods_ = start.trace
            self.bic_, self.converged_ = start.bic, start.converged
        cpds, self.log_likelihoods_, settled = exact_steps(self, problem, cpds, progress)
        self.converged_ &= settled
        return cpds if self.method in ("auto", "tables", "gaussian") else self._by_other_method(problem, cpds)

    def _given_tables(self, problem: Problem, rng: np.random.Generator) -> CPDs | None:
        """Return the start of an all-discrete network from `init_cpds`, with random tables for the other nodes."""
        start, columns = self.init_cpds, problem.table.columns
        states = {**{name: column.states for name, column in columns.items()}, **problem.hidden}
        if isinstance(start, str) and (start not in ("random", "uniform") or None in states.values()):
            raise ValueError(
                f"`init_cpds` is a dict or, if all nodes are discrete, 'random' or 'uniform'; got {start!r}."
            )
        if start is None or None in states.values():
            return None
        cpds = []
        for node, *_ in problem.groups:
            members = problem.members(node)
            axes: tuple[Any, ...] = tuple(states[name] for name in members)
            if isinstance(start, Mapping) and node in start:
                given = start[node]
                term = (from_discrete(given) if isinstance(given, TabularCPD) else given.dense()).ordered(
                    members
                )
                for name, axis in zip(members, axes):
                    term = with_states(term, name, axis)
            else:
                shape = [axis.size for axis in axes]
                term = Term(tuple(members), axes, np.ones(shape) if start == "uniform" else rng.random(shape))
            cpds.append(MoTBFCPD(node, [term.with_coefs(term.coefs / term.coefs.sum(axis=0))]))
        return problem.shared(cpds)

    def _by_other_method(self, problem: Problem, cpds: CPDs) -> CPDs:
        """Fit one of the paper's methods to the rows as `cpds` complete them."""
        network = problem.network(cpds)
        table, weighted = drawn(network, problem.table, 1, every_gap=True), {}
        if problem.hidden:
            finder = ClassFinder(problem, table)
            logs = {node: finder.logs_under(node, network) for node in finder.parts}
            weighted = finder.families(finder.expect(logs)[0])
        return problem.shared(self._learn(problem, problem.families(table, weighted)))
