"""The method of Pérez-Bernabé, Salmerón and Langseth (2015): one piece, fitted to the empirical CDF.

Read `families` (a program for each stratum), `equations` (the paper's), `series` (the basis) and `solver`.
"""

from .families import fit_family, fit_joint

__all__ = ["fit_family", "fit_joint"]
