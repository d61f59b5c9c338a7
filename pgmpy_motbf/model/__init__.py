"""The network that users build, fit and ask."""

from .network import HybridBayesianNetwork

__all__ = ["HybridBayesianNetwork"]
