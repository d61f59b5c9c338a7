"""CPDs that users write by hand, and their conversion to polynomials of measured accuracy."""

from .conversion import KNOWN_TYPES, convert
from .cpds import DeterministicCPD, DistributionCPD
from .outcomes import exact_values

__all__ = ["KNOWN_TYPES", "DeterministicCPD", "DistributionCPD", "convert", "exact_values"]
