"""A term as a short formula, for Jupyter."""

from collections.abc import Sequence
from itertools import islice

import sympy
from sympy.printing.latex import LatexPrinter

from ..bases import Basis
from ..engine import Term
from .names import latex_text
from .pieces import SHOWN, Pieces
from .sides import shared_digits


class _ShortPrinter(LatexPrinter):
    """Prints names as text, and floats with a given number of digits."""

    def __init__(self, digits: int) -> None:
        super().__init__()
        self.digits = digits

    def _print_Float(self, number: sympy.Float) -> str:
        return super()._print_Float(sympy.Float(number, self.digits))

    def _print_Rational(self, number: sympy.Rational) -> str:
        return super()._print_Rational(number) if number.q < 10_000 else self._print_Float(number)

    def _print_Symbol(self, symbol: sympy.Symbol, style: str = "plain") -> str:
        name = symbol.name
        return name if len(name) == 1 and name.isascii() and name.isalpha() else f"{{{latex_text(name)}}}"

    def bounds(self, tests: Sequence[sympy.Basic]) -> str:
        """Print one variable's comparisons as a chain."""
        if len(tests) == 1:
            return self.doprint(tests[0])
        sign = r"\leq" if isinstance(tests[0], sympy.Ge) else "<"
        return f"{self.doprint(tests[0].rhs)} {sign} {self.doprint(tests[1])}"


def to_latex(term: Term) -> str:
    r"""Return LaTeX, without ``$`` around it, for the first pieces of `term` with short numbers.

    Examples
    --------
    >>> import numpy as np
    >>> from pgmpy_motbf.bases import Splines
    >>> print(to_latex(Term(("x",), (Splines([0, 2], degree=1),), np.array([0.0, 1.0]))))
    \begin{cases} \frac{x}{2} & 0 \leq x \leq 2 \end{cases}
    """
    parts = Pieces(term)
    reach = max((shared_digits(axis) for axis in term.axes if isinstance(axis, Basis)), default=0)
    printer = _ShortPrinter(6 + int(reach))
    branches = list(islice(parts.branches(), SHOWN + 1))
    rows = [
        printer.doprint(function) + " & " + r",\; ".join(map(printer.bounds, conditions))
        for function, conditions in branches[:SHOWN]
    ]
    if len(branches) > SHOWN:
        rows.append(rf"\vdots & \text{{pieces in all: {len(parts):,}}}")
    return r"\begin{cases} " + r" \\ ".join(rows) + r" \end{cases}"
