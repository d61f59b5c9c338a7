"""Answering questions about a network.

To follow a query, read in this order:

1. `exact` and `base`: pgmpy's classes, which check the `evidence` against the model's `network`.
2. `question`: the `part` of the network that bears on the targets, and the refusal of impossible evidence.
3. `routes`: contraction by the engine, a `gaussian` closed form (`givens`), `quadrature`, or `sampling`.

`most_probable` finds modes, and `posterior` draws rows (`forward`, `conditional`). `rows` answers whole tables.
"""

from .approximate.interface import ApproxInference
from .exact import BeliefPropagation, CausalInference, VariableElimination

__all__ = ["ApproxInference", "BeliefPropagation", "CausalInference", "VariableElimination"]
