"""Terms to sympy and back. Importing this loads sympy, so it is imported only when used.

Reading starts in `parsing`, which has `regions` find the hypercubes and `expand` multiply out the function on each.
Writing starts in `writing`, which has `powers` turn each cell's coefficients into powers. Both take the symbols of
nodes and states from `names`.
"""

from .names import symbols
from .parsing import parse
from .writing import pieces, to_latex, to_sympy

__all__ = ["parse", "pieces", "symbols", "to_latex", "to_sympy"]
