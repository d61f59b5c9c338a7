"""Learning with hidden variables, empty cells and censored ones."""

import warnings
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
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
from ..projection.on_demand import OnDemand
from .base import Estimator
from .classes import ClassEM
from .counting import exact_steps
from .imputation import posterior_draws
from .latent_units import checksum
from .latents import fit_latents
from .problem import CPDs, Problem
from .reading import nodes_of, read_problem
from .warm_start import warm_start

# Seconds after which the bar shows.
_BAR_DELAY = 2


@dataclass(eq=False, repr=False)
class HybridEM(Estimator):
    """Expectation-maximisation for hidden nodes, and for empty or censored cells, of any type.

    A warm start finds the classes and fits smooth CPDs to imputed rows. Knots and priors are then frozen,
    and exact EM steps, which integrate out all that is unobserved, raise the log-posterior. No row is dropped.
    Gaps in the family of a `RegressionCPD`, or too wide to integrate, are completed by sampling instead.

    Latents that are named in `continuous` are integrated by quadrature. The CPDs around them start linear-Gaussian
    or logistic, and bend or change their noise where the likelihood gains enough. Unless a `fixed` CPD gives it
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

    latent_card: Mapping[Hashable, int] | None = None
    max_iter: int = 100
    atol: float = 1e-8
    seed: int | None = None
    init_cpds: Mapping[Hashable, Any] | str | None = None
    n_init: int = 4
    show_progress: bool = True
    tol: float = 1e-4
    smoothing: bool = True
    m_step_estimator: Any = None
    batch_size: int | None = None
    shared_variance: Iterable[Hashable] | None = None
    method: str = "auto"
    basis: str = "polynomial"
    discrete: Iterable[Hashable] | None = None
    continuous: Iterable[Hashable] | None = None
    domains: Mapping[Any, tuple[float | None, float | None]] | None = None
    state_names: Mapping[Any, Sequence[Hashable]] | None = None
    fixed: Iterable[Hashable] | None = None
    n_jobs: int = 1
    tied: Iterable[Iterable[Hashable]] | None = None
    degree: int | None = None
    priors: Mapping[Hashable, Any] | None = None
    equivalent_sample_size: float | Mapping[Hashable, float] | None = None
    weighting: str | None = None

    def fit(self, model: Any, data: pd.DataFrame, sample_weight: Any = None) -> "HybridEM":
        """Learn `parameters_` for the graph and latents of `model`, which is not changed."""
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
        return self._solve(read_problem(model, data, sample_weight, self, given.values()))

    def _solve(self, problem: Problem) -> "HybridEM":
        if not hasattr(problem.model, "_network"):
            raise TypeError("EM needs a HybridBayesianNetwork; convert the model with its `from_pgmpy`.")
        self.warm_start_log_likelihoods_: list[float] = []
        self.bic_: float | None = None
        self.converged_ = True
        disable = not (self.show_progress and config.SHOW_PROGRESS)
        with tqdm(desc="EM", unit="step", delay=_BAR_DELAY, disable=disable) as progress:
            if problem.factors:
                run, self.bic_ = fit_latents(problem, progress)
            elif cpds := _given_tables(problem):
                run = exact_steps(problem, cpds, progress)
            else:
                start = warm_start(problem, progress)
                self.warm_start_log_likelihoods_, self.bic_ = list(start.trace), start.bic
                self.converged_ = start.converged
                run = exact_steps(replace(problem, table=start.table), start.cpds, progress)
        cpds = run.state
        if problem.uses_paper_method and not problem.factors:
            cpds = _by_paper_method(problem, cpds)
        self.log_likelihoods_, self.n_iter_ = list(run.trace), len(run.trace)
        self.converged_ &= run.converged
        if not self.converged_:
            message = f"EM did not converge in {self.max_iter} steps. Raise `max_iter` or `tol` in HybridEM."
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        self._finish(problem, cpds)
        for node, cpd in cpds.items():
            if (mark := checksum(cpd)) is not None:
                self.records_[node]["law"] = mark
        return self


def _given_tables(problem: Problem) -> CPDs | None:
    """Return the start of an all-discrete network from `init_cpds`, with random tables for the other nodes."""
    start, rng = problem.settings.init_cpds, np.random.default_rng(problem.settings.seed or 0)
    discrete = problem.table.columns.keys() <= problem.states.keys()
    if isinstance(start, str) and (start not in ("random", "uniform") or not discrete):
        raise ValueError(
            f"`init_cpds` is a dict or, if all nodes are discrete, 'random' or 'uniform'; got {start!r}."
        )
    if start is None or not discrete:
        return None
    cpds = []
    for node, *_ in problem.groups:
        members = problem.members(node)
        axes = tuple(problem.states[name] for name in members)
        if isinstance(start, Mapping) and node in start:
            given = start[node]
            term = (from_discrete(given) if isinstance(given, TabularCPD) else given._dense()).ordered(
                members
            )
            for name, axis in zip(members, axes):
                term = with_states(term, name, axis)
        else:
            shape = [axis.size for axis in axes]
            term = Term(tuple(members), axes, np.ones(shape) if start == "uniform" else rng.random(shape))
        cpds.append(MoTBFCPD(node, [term.with_coefs(term.coefs / term.coefs.sum(axis=0))]))
    return problem.by_node(cpds)


def _by_paper_method(problem: Problem, cpds: CPDs) -> CPDs:
    """Fit one of the paper's methods to the rows as `cpds` complete them."""
    network = problem.network(cpds)
    table = posterior_draws(network, problem.table, every_gap=True)
    em = ClassEM(problem, table)
    weighted = em.weighted_families(em.expect(em.logs_under(network, em.families))[0]) if em.families else {}
    return problem.learn(problem.families(table, weighted))
