"""Learning the CPDs of a network, or one density, from a user's table."""

from .base import Estimator
from .em import HybridEM
from .hybrid import HybridEstimator
from .update import updated_cpds

__all__ = ["Estimator", "HybridEM", "HybridEstimator", "updated_cpds"]
