"""Causal effects from a table and a graph."""

from .effect import CausalEffect, OverlapWarning, causal_effect

__all__ = ["CausalEffect", "OverlapWarning", "causal_effect"]
