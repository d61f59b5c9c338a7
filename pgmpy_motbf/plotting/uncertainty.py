"""The pictures of the bootstrap and of causal effects."""

from . import plot_response, plot_strengths

__all__ = ["plot_response", "plot_strengths"]
