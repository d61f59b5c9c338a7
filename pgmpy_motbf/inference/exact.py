"""Exact inference behind pgmpy's own classes and signatures."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

from pgmpy import inference as stock

from ..engine.order import HEURISTICS
from ..engine.program import Order
from ..factors.factor import name_list
from .evidence import read_evidence
from .network import Network
from .question import Question, as_factor


class HybridInference:
    """What the inference classes share: a hybrid model, read afresh whenever it has changed.

    Parameters
    ----------
    model : HybridBayesianNetwork
    exact : bool
        Demand the exact quadrature rule however slow it is. By default a slow query uses fewer nodes
        where two shorter rules agree within the model's `tolerance`.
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

    @property
    def network(self) -> Network:
        """The checked CPDs of the model as it is now."""
        return self.model.compiled(self.exact)

    def _question(
        self,
        variables: Iterable[Hashable],
        evidence: Mapping | None,
        virtual_evidence: Iterable | None = None,
    ) -> Question:
        network = self.network
        return Question(network, name_list(variables), read_evidence(network, evidence, virtual_evidence))

    def _query(self, question: Question, order: str | Sequence[Hashable] | None, joint: bool) -> Any:
        if not question.targets:
            raise ValueError("The `variables` argument to query() must contain at least one variable.")
        if joint:
            return as_factor(question.joint(read_order(question, order)))
        return {v: as_factor(term) for v, term in question.marginals(read_order(question, order)).items()}

    def log_evidence(
        self, evidence: Mapping | None = None, virtual_evidence: Iterable | None = None
    ) -> float:
        """Return the log of the probability of the evidence: a density in the variables given as points."""
        return self._question([], evidence, virtual_evidence).log_evidence()


def read_order(question: Question, order: str | Iterable[Hashable] | None) -> Order:
    """Check an elimination order as pgmpy takes it."""
    if order is None or isinstance(order, str):
        name = (order or "greedy").lower()
        if name != "greedy" and name not in HEURISTICS:
            raise ValueError(
                f"Unknown elimination order {order!r}. Use 'greedy', 'MinFill', 'MinNeighbors', 'MinWeight', "
                "'WeightedMinFill' or a list of variables."
            )
        return name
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


class VariableElimination(HybridInference, stock.VariableElimination):
    """Exact posteriors in a hybrid network. pgmpy's own class becomes this one when given such a network.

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

        Returns
        -------
        DiscreteFactor if all `variables` are discrete, else MoTBFFactor; or a dict of them.
        """
        return self._query(self._question(variables, evidence, virtual_evidence), elimination_order, joint)


class BeliefPropagation(HybridInference, stock.BeliefPropagation):
    """All marginals in two passes, by Shenoy-Shafer propagation on a binary join tree."""

    def query(
        self,
        variables: Iterable[Hashable],
        evidence: Mapping | None = None,
        virtual_evidence: Iterable | None = None,
        joint: bool = True,
        show_progress: bool = True,
    ) -> Any:
        """Return the posterior of `variables`; the arguments are those of `VariableElimination.query`."""
        return self._query(self._question(variables, evidence, virtual_evidence), "greedy", joint)
