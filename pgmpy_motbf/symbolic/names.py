"""Names of nodes and states as sympy atoms and as LaTeX. They stay text: none is ever evaluated."""

import math
import re
from collections.abc import Hashable, Iterable
from numbers import Integral
from typing import Any

import numpy as np
import sympy

# Set outside \text{}, where LaTeX, MathJax and KaTeX agree on them.
_ESCAPES = {"\\": r"{\backslash}", "^": r"{\wedge}", "~": r"{\sim}", "<": "{<}", ">": "{>}", "|": "{|}"} | {
    character: "\\" + character for character in "#$%&_{}"
}


def latex_text(name: Hashable) -> str:
    r"""Return LaTeX that shows `name` as it is spelled.

    Examples
    --------
    >>> print(latex_text("cost_$"))
    \text{cost}\_\$
    """
    runs = re.split(f"([{re.escape(''.join(_ESCAPES))}])", re.sub(r"\s", " ", str(name)))
    return "".join(_ESCAPES.get(run, rf"\text{{{run}}}") for run in runs if run)


def _spellings(names: Iterable[Hashable]) -> dict[Hashable, str]:
    """Spell each name with ``str``, adding its type where another name has that spelling."""
    names = list(names)
    taken = {name for name in names if isinstance(name, str)}
    spellings: dict[Hashable, str] = {}
    for name in names:
        text = str(name)
        while text in taken and not isinstance(name, str):
            text += f"_{type(name).__name__}"
        taken.add(text)
        spellings[name] = text
    return spellings


def symbols(variables: Iterable[Hashable]) -> dict[Hashable, sympy.Symbol]:
    """Return the symbol of each variable.

    Examples
    --------
    >>> symbols(["a b", 0, "0"])
    {'a b': a b, 0: 0_int, '0': 0}
    """
    return {name: sympy.Symbol(text) for name, text in _spellings(variables).items()}


class State(sympy.AtomicExpr):
    """A state that is not a number. ``Eq`` tells it from the other states, and from symbols named as them.

    Examples
    --------
    >>> sky = sympy.Symbol("sky")
    >>> clear = sympy.Eq(sky, State("clear", ("clear", "cloudy")))
    >>> clear.subs(sky, sympy.Symbol("clear")), clear.subs(sky, sympy.Symbol("cloudy"))
    (True, False)
    """

    is_commutative = True
    name: str
    choices: tuple[str, ...]

    def __new__(cls, name: str, choices: tuple[str, ...] = ()) -> "State":
        state = super().__new__(cls)
        state.name, state.choices = name, choices
        return state

    def __getnewargs__(self) -> tuple[str, tuple[str, ...]]:
        return self.name, self.choices

    def _hashable_content(self) -> tuple[str, tuple[str, ...]]:
        return self.name, self.choices

    def _eval_Eq(self, other: sympy.Basic) -> Any:
        if isinstance(other, State) or (other.is_Symbol and other.name in self.choices):
            return sympy.sympify(other.name == self.name)
        return sympy.false if other.is_Number else None

    def _sympystr(self, printer: Any) -> str:
        return repr(self.name)

    _pythoncode = _lambdacode = _numpycode = _mpmathcode = _sympystr

    def _latex(self, printer: Any) -> str:
        return latex_text(self.name)


def state_atoms(symbol: sympy.Symbol, names: Iterable[Hashable]) -> dict[Hashable, sympy.Basic]:
    """Return the atom that stands for each state of the variable `symbol`."""
    spellings = _spellings(names)
    choices = tuple(text for text in spellings.values() if text != symbol.name)

    def atom(name: Hashable) -> sympy.Basic:
        if isinstance(name, bool | np.bool_):
            return sympy.true if name else sympy.false
        if isinstance(name, Integral):
            return sympy.Integer(int(name))
        if isinstance(name, float) and math.isfinite(name):
            return sympy.Float(name, 17)
        return State(spellings[name], choices)

    return {name: atom(name) for name in spellings}
