"""Learning the CPDs of a network, or one density, from a user's table."""

from .base import Estimator, Memory
from .em import HybridEM
from .hybrid import HybridEstimator
from .update import updated

__all__ = ["Estimator", "HybridEM", "HybridEstimator", "Memory", "updated"]
