"""The learner for any number of parents: sparse regressions on products of ramps, kept as a law."""

from .family import fit_regression

__all__ = ["fit_regression"]
