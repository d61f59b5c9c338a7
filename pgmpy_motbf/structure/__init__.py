"""Learning the graph: a score and edge weights for pgmpy's searches, and one call from table to network."""

from .score import HybridBIC, make_ges_terminate
from .search import learn_network
from .trees import edge_weight

make_ges_terminate()

__all__ = ["HybridBIC", "edge_weight", "learn_network"]
