"""Networks in time: two slices of a static network, and the recursions that carry a belief from step to step."""

from .network import DynamicHybridNetwork

__all__ = ["DynamicHybridNetwork"]
