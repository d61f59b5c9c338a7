"""What all pictures share: colours, and names and numbers as text that matplotlib shows and never interprets."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

BELIEF, EVIDENCE, PRIOR = "#1f77b4", "#d62728", "#8c8c8c"

Style = dict[str, Any]
"""Keywords for matplotlib."""


def text(name: Any, longest: int | None = None) -> str:
    r"""Spell a name, cut short if need be.

    Examples
    --------
    >>> print(text("$a_b$"), text("altogether too long", 8))
    \$a_b\$ altoget…
    """
    spelled = " ".join(str(name).splitlines())
    if longest and len(spelled) > longest:
        spelled = spelled[: longest - 1] + "…"
    # A legend leaves out labels that start with an underscore; a space of no width keeps them in.
    return ("\u200b" if spelled.startswith("_") else "") + spelled.replace("$", r"\$")


def rounded(value: float, spread: float) -> float:
    """Round a value to between a tenth and a hundredth of a positive `spread`."""
    return round(float(value), 1 - int(np.floor(np.log10(spread)))) + 0.0


def spell(value: Any, digits: int = 12, longest: int | None = None) -> str:
    """Spell a state in its `longest` letters, or a number to so many significant digits."""
    return f"{float(f'{value:.{digits}g}'):.12g}" if isinstance(value, float) else text(value, longest)


def percent(probability: float) -> str:
    """Spell a probability, which reads as 0% or 100% only if it is.

    Examples
    --------
    >>> [percent(p) for p in (0, 1e-9, 0.0123, 0.09999, 0.9999, 1)]
    ['0%', '<0.1%', '1.2%', '10%', '>99.9%', '100%']
    """
    if probability <= 0 or probability >= 1 - 1e-15:
        return f"{abs(probability):.0%}"
    if not 0.001 <= probability <= 0.999:
        return "<0.1%" if probability < 0.5 else ">99.9%"
    return f"{probability:.0%}" if 0.1 <= round(probability, 3) <= 0.9 else f"{probability:.1%}"


def assignment(values: Mapping[Hashable, Any]) -> str:
    """Spell the value of each variable."""
    return ", ".join(f"{text(variable)} = {spell(value)}" for variable, value in values.items())


def finding(value: Any, forced: bool = False, digits: int = 10) -> str:
    """Spell the evidence on a variable, or the value to which it is `forced`.

    Examples
    --------
    >>> finding(2.5), finding(pd.Interval(0, 1)), finding(3, forced=True)
    ('= 2.5', 'in (0, 1]', 'set to 3')
    >>> finding(pd.Interval(48, np.inf)), finding(pd.Interval(-np.inf, 0.5))
    ('> 48', '≤ 0.5')
    """
    if isinstance(value, pd.Interval) and np.isinf(value.left) != np.isinf(value.right):
        if np.isinf(value.right):
            return f"{'≥' if value.closed_left else '>'} {spell(value.left, digits)}"
        return f"{'≤' if value.closed_right else '<'} {spell(value.right, digits)}"
    return f"{'set to' if forced else 'in' if isinstance(value, pd.Interval) else '='} {spell(value, digits, 24)}"
