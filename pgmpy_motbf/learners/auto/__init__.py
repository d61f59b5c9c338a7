"""The default learner: smooth pilots, chosen on held-out rows, written as B-spline tables."""

from .network import fit_families

__all__ = ["fit_families"]
