"""The law of every kind of CPD: its density, distribution function and quantiles, given its parents.

Read `laws` first, for what inference asks of a node. Then, by the kind of CPD:

- Written by hand: `functions` has the public CPDs, and `reading` makes a law of one. It calls the user's function on
  symbols (`tracing`) for an `expression`, and checks that on draws of the `prior`. The result is the parameters of one
  of the `families`, whose `quantiles` are made fast and whose `descriptions` are saved. `gaussian` builds the same
  kind of law from coefficients.
- Learned regressions: `additive` functions of the parents, a Gaussian `mixture` about them, and the `regression` law.
- Polynomials: `tables`.
"""

from .families import LOG_ROOT_TWO_PI, Kind, agree
from .functions import DeterministicCPD, DistributionCPD, FunctionCPD, SavedFunction, saved_form
from .laws import FunctionLaw, Law, Line, Values, gaussian_law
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
