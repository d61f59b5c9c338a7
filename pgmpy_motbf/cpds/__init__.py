"""CPDs that keep their laws: distributions, formulas and linear Gaussians, beside tables."""

from .families import LOG_ROOT_TWO_PI, Kind, agree
from .functions import DeterministicCPD, DistributionCPD, FunctionCPD, SavedFunction, saved_form
from .gaussian import gaussian_law
from .laws import FunctionLaw, Law, Line, Values
from .prior import TIER, Prior
from .reading import function_law, invalid_law
from .regression import RegressionLaw
from .tables import TableLaw

__all__ = [
    "LOG_ROOT_TWO_PI",
    "TIER",
    "DeterministicCPD",
    "DistributionCPD",
    "FunctionCPD",
    "FunctionLaw",
    "Kind",
    "Law",
    "Line",
    "Prior",
    "RegressionLaw",
    "SavedFunction",
    "TableLaw",
    "Values",
    "agree",
    "function_law",
    "gaussian_law",
    "invalid_law",
    "saved_form",
]
