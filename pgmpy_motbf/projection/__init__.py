"""Turning a conditional distribution into tables over B-splines."""

from .deconvolve import bin_edges, bin_matrix, collocation, deconvolve, stand_ins
from .index import (
    Index,
    Summand,
    added_up,
    gaussian_blur,
    grid_step,
    index_terms,
    softmax_terms,
    spread,
    unused_parent,
)

__all__ = [
    "Index",
    "Summand",
    "added_up",
    "bin_edges",
    "bin_matrix",
    "collocation",
    "deconvolve",
    "gaussian_blur",
    "grid_step",
    "index_terms",
    "softmax_terms",
    "spread",
    "stand_ins",
    "unused_parent",
]
