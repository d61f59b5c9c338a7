"""Learning the graph: a score and edge weights for pgmpy's searches, and one call from table to network."""

from .score import HybridBIC
from .search import learn_network
from .trees import edge_weight

__all__ = ["HybridBIC", "edge_weight", "learn_network"]
