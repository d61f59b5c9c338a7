"""The method of Pérez-Bernabé, Salmerón and Langseth (2015): one piece, fitted to the empirical CDF."""

from .families import fit_family, fit_joint

__all__ = ["fit_family", "fit_joint"]
