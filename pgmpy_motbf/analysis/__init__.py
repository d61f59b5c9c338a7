"""How sure an answer is: the `bootstrap` and multiple imputation, and Rubin's rules for `pooling` its results."""

from .bootstrap import Bootstrap, bootstrap
from .pooling import Estimate, pool_estimates

__all__ = ["Bootstrap", "Estimate", "bootstrap", "pool_estimates"]
