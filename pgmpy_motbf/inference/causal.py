"""Interventional queries through pgmpy's ``CausalInference``."""

from collections.abc import Hashable, Iterable, Mapping
from inspect import unwrap
from typing import Any

from pgmpy import inference as stock

from .exact import HybridInference, VariableElimination
from .part import Diagnostics


class CausalInference(stock.CausalInference):
    """pgmpy's class, with a `query` that works on hybrid networks. Its other methods are unchanged.

    Attributes
    ----------
    diagnostics_ : Diagnostics or None
        The `method` of the last answer and its estimated `error`.
    """

    def __init__(self, model: Any) -> None:
        unwrap(stock.CausalInference.__init__)(self, model)
        self.diagnostics_: Diagnostics | None = None

    def query(
        self,
        variables: Iterable[Hashable],
        do: Mapping | None = None,
        evidence: Mapping | None = None,
        adjustment_set: Iterable[Hashable] | None = None,
        inference_algo: Any = "ve",
        show_progress: bool = True,
        **kwargs: Any,
    ) -> Any:
        """Return the distribution of `variables` when `do` is set by force and `evidence` is then seen.

        `do` is as in `VariableElimination.query`. The forced variables lose their CPDs, which is what any valid
        `adjustment_set` amounts to, so that argument has no effect. `inference_algo` is "ve", "bp" or an inference
        object for the model, whose ``query`` gets any further arguments.
        """
        if inference_algo in ("ve", "bp"):
            inference_algo = VariableElimination(self.model)
        if not isinstance(inference_algo, HybridInference) or inference_algo.model is not self.model:
            raise ValueError(
                f"`inference_algo` must be 've', 'bp' or an object for this model; got {inference_algo!r}."
            )
        answer = inference_algo.query(variables, evidence=evidence, do=do, **kwargs)  # type: ignore[attr-defined]
        self.diagnostics_ = inference_algo.diagnostics_
        return answer
