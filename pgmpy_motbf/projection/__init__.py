"""Turning a conditional distribution into tables over B-splines."""

from .deconvolve import bin_edges, bin_matrix, collocation, deconvolve, stand_ins

__all__ = ["bin_edges", "bin_matrix", "collocation", "deconvolve", "stand_ins"]
