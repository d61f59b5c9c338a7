"""Terms to sympy and back. Importing this loads sympy, so it is imported only when used."""

from .latex import to_latex
from .names import symbols
from .parsing import parse
from .pieces import pieces, to_sympy

__all__ = ["parse", "pieces", "symbols", "to_latex", "to_sympy"]
