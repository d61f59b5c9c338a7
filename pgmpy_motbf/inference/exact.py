"""Inference behind pgmpy's own classes and signatures."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import networkx as nx
import pandas as pd
from pgmpy import inference as stock

from ..engine import Order
from ..engine.order import HEURISTICS
from ..factors.factor import name_list
from . import cliques
from .explanation import explanation, measure, swings
from .information import pair_information, ranking
from .intervention import read_situation
from .map import max_marginal, most_probable
from .network import Network
from .part import Diagnostics, worst
from .question import Question, as_factor, ask


class HybridInference:
    """What the inference classes share: a hybrid model, read afresh whenever it has changed.

    Parameters
    ----------
    model : HybridBayesianNetwork
    exact : bool
        Never sample, and never reduce the exact rule for tables, however slow it is. A question that needs
        sampling is then refused.

    Attributes
    ----------
    diagnostics_ : Diagnostics or None
        The `method` of the last answer and its estimated `error`.
    """

    def __init__(self, model: Any, exact: bool = False) -> None:
        if not hasattr(model, "compiled"):
            raise TypeError(
                f"Expected a HybridBayesianNetwork; got {type(model).__name__}. Convert it with "
                "HybridBayesianNetwork.from_pgmpy, or use pgmpy's own class."
            )
        model.check_model()
        self.model, self.exact = model, exact
        self.variables = model.nodes()
        self.diagnostics_: Diagnostics | None = None

    @property
    def _network(self) -> Network:
        """The checked CPDs of the model as it is now."""
        return self.model.compiled(self.exact)

    def _question(
        self,
        variables: Iterable[Hashable] | None,
        evidence: Mapping | None,
        virtual_evidence: Iterable | None = None,
        do: Mapping | None = None,
        or_all: bool = False,
    ) -> Question:
        """Check a question. With `or_all`, naming no variables asks for all that are unobserved."""
        model, held = self.model.intervened(do)
        network, seen = read_situation(model.compiled(self.exact), evidence, virtual_evidence, held)
        targets = name_list(() if variables is None else variables)
        if or_all and not targets:
            targets = [node for node in self.model if node not in seen.points]
        if not targets:
            raise ValueError("The `variables` argument must contain at least one unobserved variable.")
        return ask(network, targets, seen)

    def _query(self, question: Question, order: str | Sequence[Hashable] | None, joint: bool) -> Any:
        if joint:
            return self._noted(question, as_factor(question.joint(read_order(question, order))))
        marginals = question.marginals(read_order(question, order))
        return self._noted(question, {v: as_factor(term) for v, term in marginals.items()})

    def _noted(self, question: Question, answer: Any) -> Any:
        """Return the answer to a question, and keep how it was found."""
        self.diagnostics_ = question.diagnostics
        return answer

    def log_evidence(
        self, evidence: Mapping | None = None, virtual_evidence: Iterable | None = None
    ) -> float:
        """Return the log of the probability of the evidence: a density in the variables given as points."""
        network, seen = read_situation(self._network, evidence, virtual_evidence)
        question = Question(network, [], seen)
        return self._noted(question, question.log_evidence())

    def mutual_information(
        self,
        target: Hashable,
        variables: Iterable[Hashable] | None = None,
        evidence: Mapping | None = None,
        virtual_evidence: Iterable | None = None,
    ) -> pd.Series:
        """Return how much each of `variables` would tell about `target`, in nats, largest first.

        By default `variables` are all other nodes that are not observed.
        """
        question = self._with_others(target, variables, evidence, virtual_evidence)

        def nats(other: Hashable) -> float:
            return pair_information(replace(question, targets=[target, other]).joint())

        return self._noted(question, ranking(question.targets[1:], nats))

    def _with_others(
        self,
        target: Hashable,
        variables: Iterable[Hashable] | None,
        evidence: Mapping | None,
        virtual_evidence: Iterable | None,
    ) -> Question:
        """Return the question whose targets are `target` and then `variables`, by default all others."""
        network, seen = read_situation(self._network, evidence, virtual_evidence)
        if variables is None:
            variables = [node for node in self.model if node != target and node not in seen.points]
        others = name_list(variables)
        if target in others:
            raise ValueError(f"`variables` contains the target {target!r}; leave it out.")
        return ask(network, [target, *others], seen)

    def explain(
        self,
        target: Hashable,
        evidence: Mapping,
        *,
        state: Hashable | None = None,
        statistic: Callable[[Any], float] | None = None,
        show_progress: bool = True,
    ) -> pd.DataFrame:
        """Return each finding's part in the move from the prior of `target` to its posterior, largest first.

        Parameters
        ----------
        target : node
        evidence : dict
            As in `query`.
        state : optional
            The state of a discrete target whose probability is explained: by default the second of two, or else the
            likeliest. Of a continuous target the mean is explained.
        statistic : callable, optional
            In place of those, any function from the target's posterior to a number.
        show_progress : bool
            Show a bar once the work has taken two seconds.

        Returns
        -------
        DataFrame, whose `plot` is a waterfall
            A finding's `contribution` is the move that it makes, averaged over all orders in which the findings could
            come (its Shapley value); these sum to the whole move, of which `share` is the fraction. `first` and `last`
            are its move if it comes first or last. Past seven findings orders are sampled, with a `standard_error`.
        """
        given, reports = dict(self._question([target], evidence).evidence.given), list[Diagnostics]()
        if not given:
            raise ValueError(
                "There is no evidence to explain. For what could move the prior, use `sensitivity`."
            )
        answer = measure(partial(self._posterior, reports, target), given, state, statistic)
        table, self.diagnostics_ = explanation(answer, given, show_progress), worst(reports)
        return table

    def sensitivity(
        self,
        target: Hashable,
        evidence: Mapping | None = None,
        variables: Iterable[Hashable] | None = None,
        *,
        coverage: float = 0.8,
        state: Hashable | None = None,
        statistic: Callable[[Any], float] | None = None,
        show_progress: bool = True,
    ) -> pd.DataFrame:
        """Return how far seeing each of `variables` could move the posterior of `target`, furthest first.

        Parameters
        ----------
        target, evidence, state, statistic, show_progress
            As in `explain`.
        variables : list, optional
            By default the other nodes that have no evidence or, if all have, those. Each is tried on its own, given
            the evidence on the others: in every possible state, or at its median and the ends of a central interval.
        coverage : float
            The probability of that interval.

        Returns
        -------
        DataFrame, whose `plot` is a tornado
            The `low` and `high` answers, the `swing` between them, and the values `at_low` and `at_high`.
        """
        if not 0 < coverage < 1:
            raise ValueError(f"`coverage` is a probability between 0 and 1, such as 0.8; got {coverage!r}.")
        given, reports = dict(self._question([target], evidence).evidence.given), list[Diagnostics]()
        if variables is None:
            others = [node for node in self.model if node != target]
            variables = [node for node in others if node not in given] or others
        names = list(self._with_others(target, variables, None, None).targets[1:])
        if not names:
            raise ValueError(f"There is no variable to try: give `variables` other than {target!r}.")
        posterior = partial(self._posterior, reports)
        answer = measure(partial(posterior, target), given, state, statistic)
        table = swings(answer, given, names, posterior, coverage, show_progress)
        self.diagnostics_ = worst(reports)
        return table

    def _posterior(self, reports: list[Diagnostics], variable: Hashable, evidence: Mapping) -> Any:
        """Return the posterior of one variable, and add how it was found to `reports`."""
        question = self._question([variable], evidence)
        question.reports = reports
        return as_factor(question.joint())


class ExactInference(HybridInference):
    """What the two exact classes share beside `query`."""

    def max_marginal(
        self,
        variables: Iterable[Hashable] | None = None,
        evidence: Mapping | None = None,
        elimination_order: str | Sequence[Hashable] | None = "MinFill",
        show_progress: bool = True,
    ) -> float:
        """Return the posterior probability, or density, of the values that `map_query` finds.

        If every unknown is discrete, this is pgmpy's number: other variables are maximised out, not summed.
        """
        question = self._question(variables, evidence, or_all=True)
        return self._noted(question, max_marginal(question, read_order(question, elimination_order)))


def read_order(question: Question, order: str | Iterable[Hashable] | None) -> Order:
    """Check an elimination order as pgmpy takes it."""
    if order is None or isinstance(order, str):
        heuristic = (order or "greedy").lower()
        if heuristic != "greedy" and heuristic not in HEURISTICS:
            raise ValueError(
                f"Unknown elimination order {order!r}. Use 'greedy', 'MinFill', 'MinNeighbors', 'MinWeight', "
                "'WeightedMinFill' or a list of variables."
            )
        return heuristic
    names, fixed = name_list(order, "elimination_order"), {*question.targets, *question.evidence.points}
    for name in names:
        question.network.axis(name)
        if name in fixed:
            raise ValueError(
                f"The elimination order contains {name!r}, which is in `variables` or `evidence`."
            )
    absent = set(question.nodes) - fixed - set(names)
    if absent:
        raise ValueError(f"The elimination order lacks {sorted(absent, key=str)}, which must be eliminated.")
    return tuple(names)


class VariableElimination(ExactInference, stock.VariableElimination):
    """Posteriors in a hybrid network. pgmpy's own class becomes this one when given such a network.

    Examples
    --------
    >>> import sympy
    >>> from pgmpy.inference import VariableElimination
    >>> from pgmpy_motbf import HybridBayesianNetwork, MoTBFCPD
    >>> p = sympy.Symbol("p")
    >>> model = HybridBayesianNetwork([("p", "toss")])
    >>> model.add_cpds(
    ...     MoTBFCPD.from_sympy("p", 1, domains={"p": (0, 1)}),
    ...     MoTBFCPD.from_sympy(
    ...         "toss", {"heads": p, "tails": 1 - p}, ["p"], {"p": (0, 1)}, {"toss": ["heads", "tails"]}
    ...     ),
    ... )
    >>> round(VariableElimination(model).query(["p"], evidence={"toss": "heads"}).mean(), 6)
    0.666667
    """

    def query(
        self,
        variables: Iterable[Hashable],
        evidence: Mapping | None = None,
        virtual_evidence: Iterable | None = None,
        elimination_order: str | Sequence[Hashable] | None = "greedy",
        joint: bool = True,
        show_progress: bool = True,
        *,
        do: Mapping | None = None,
    ) -> Any:
        """Return the posterior of `variables`.

        Parameters
        ----------
        variables : list
        evidence : dict, optional
            For each observed variable a state, a list of states, a number or a ``pandas.Interval``.
        virtual_evidence : list, optional
            Likelihoods of single variables: ``TabularCPD``, ``DiscreteFactor`` or `MoTBFFactor`.
        elimination_order : str or list
            "greedy" takes the cheapest of "MinWeight", "MinNeighbors", "MinFill" and "WeightedMinFill".
        joint : bool
            Return one joint factor, or a dict of marginals.
        show_progress : bool
            Accepted as in pgmpy; a query shows no bar.
        do : dict, optional
            For each variable that is set by force, not observed: a state or a number; a function of the value that
            it would have had; or a CPD in place of its own.

        Returns
        -------
        DiscreteFactor if all `variables` are discrete, else MoTBFFactor; or a dict of them.
        """
        question = self._question(variables, evidence, virtual_evidence, do)
        return self._query(question, elimination_order, joint)

    def map_query(
        self,
        variables: Iterable[Hashable] | None = None,
        evidence: Mapping | None = None,
        virtual_evidence: Iterable | None = None,
        elimination_order: str | Sequence[Hashable] | None = "MinFill",
        show_progress: bool = True,
        *,
        do: Mapping | None = None,
    ) -> dict[Hashable, Any]:
        """Return the mode of the joint posterior of `variables`: by default, of all that are unobserved.

        The other variables are integrated out first. The mode is exact for discrete variables or a single
        continuous one; otherwise it is the best of a grid, refined by gradient ascent. The arguments are
        those of `query`.
        """
        question = self._question(variables, evidence, virtual_evidence, do, or_all=True)
        return self._noted(question, most_probable(question, read_order(question, elimination_order)))

    def induced_graph(self, elimination_order: Sequence[Hashable]) -> nx.Graph:
        """Return the graph that eliminating all nodes in this order induces."""
        return cliques.induced_graph(self._network, elimination_order)


class BeliefPropagation(ExactInference, stock.BeliefPropagation):
    """All marginals in two passes, by Shenoy-Shafer propagation on a binary join tree.

    A query plans its own tree for the nodes that it needs. The beliefs of a tree for the whole model are
    worked out only when they are read.
    """

    @property
    def junction_tree(self) -> nx.Graph:
        """A junction tree of the whole model, whose nodes are tuples of variables."""
        return cliques.junction_tree(self._network)

    @property
    def clique_beliefs(self) -> dict[tuple, Any]:
        """The joint prior of each clique."""
        return {clique: self.query(clique) for clique in self.junction_tree}

    @property
    def sepset_beliefs(self) -> dict[frozenset, Any]:
        """The joint prior of what each pair of neighbouring cliques shares."""
        return {frozenset((a, b)): self.query([v for v in a if v in b]) for a, b in self.junction_tree.edges}

    def calibrate(self) -> None:
        """Check the model. Queries and beliefs need no other preparation."""
        self.model.check_model()

    def max_calibrate(self) -> None:
        """Refuse: a maximum of polynomials over one variable is no polynomial in the others."""
        raise NotImplementedError(
            "A hybrid network has no max-calibrated beliefs, since polynomials are not closed under "
            "maximisation. Use `map_query` or `max_marginal`."
        )

    def query(
        self,
        variables: Iterable[Hashable],
        evidence: Mapping | None = None,
        virtual_evidence: Iterable | None = None,
        joint: bool = True,
        show_progress: bool = True,
        *,
        do: Mapping | None = None,
    ) -> Any:
        """Return the posterior of `variables`; the arguments are those of `VariableElimination.query`."""
        return self._query(self._question(variables, evidence, virtual_evidence, do), "greedy", joint)

    def map_query(
        self,
        variables: Iterable[Hashable] | None = None,
        evidence: Mapping | None = None,
        virtual_evidence: Iterable | None = None,
        show_progress: bool = True,
        *,
        do: Mapping | None = None,
    ) -> dict[Hashable, Any]:
        """Return the mode of the joint posterior of `variables`, as `VariableElimination.map_query` does."""
        question = self._question(variables, evidence, virtual_evidence, do, or_all=True)
        return self._noted(question, most_probable(question))
