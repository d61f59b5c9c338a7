"""Answering questions about a network."""

from .exact import BeliefPropagation, VariableElimination

__all__ = ["BeliefPropagation", "VariableElimination"]
