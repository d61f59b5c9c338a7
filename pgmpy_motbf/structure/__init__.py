"""Learning the graph: a score and edge weights for pgmpy's searches, and one call from table to network.

Start with `search`. It orders the columns by the quick score in `regressions`, and then improves the `graph` by hill
climbing on the full `score`. That is the BIC of `families` of `variables`, and also gives the weights of `trees`.
"""

from .score import HybridBIC
from .search import learn_network
from .trees import edge_weight

__all__ = ["HybridBIC", "edge_weight", "learn_network"]
