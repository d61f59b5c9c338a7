"""Causal effects from a table and a graph.

Start with `causal_effect` in `effect`. It finds an adjustment set (`identification`), cross-fits the models of the
treatment and the outcome (`nuisance`), and makes a doubly robust estimate from them (`response`).
"""

from .effect import CausalEffect, OverlapWarning, causal_effect

__all__ = ["CausalEffect", "OverlapWarning", "causal_effect"]
