"""What every inference class can be asked, and the checks on a question."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import pandas as pd

from ..engine import Order
from ..engine.order import HEURISTICS
from ..factors.factor import name_list
from .evidence import read_situation
from .explanation import explanation, measure, swings
from .information import mutual_information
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
        if not hasattr(model, "_network"):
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
        return self.model._network(self.exact)

    def _question(
        self,
        variables: Iterable[Hashable] | None,
        evidence: Mapping | None,
        virtual_evidence: Iterable | None = None,
        do: Mapping | None = None,
        or_all: bool = False,
    ) -> Question:
        """Check a question. With `or_all`, naming no variables asks for all that are unobserved."""
        model, held = self.model._intervened(do)
        network, seen = read_situation(model._network(self.exact), evidence, virtual_evidence, held)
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
        return self._noted(question, mutual_information(question))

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
