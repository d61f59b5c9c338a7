"""Learning the CPDs of a network, or one density, from a user's table."""

from .base import Estimator, Memory
from .em import HybridEM
from .hybrid import HybridEstimator
from .record import RECORD, Records, records_of
from .update import updated

__all__ = ["RECORD", "Estimator", "HybridEM", "HybridEstimator", "Memory", "Records", "records_of", "updated"]
