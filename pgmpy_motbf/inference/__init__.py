"""Answering questions about a network."""

from .approximate import ApproxInference
from .causal import CausalInference
from .exact import BeliefPropagation, VariableElimination

__all__ = ["ApproxInference", "BeliefPropagation", "CausalInference", "VariableElimination"]
