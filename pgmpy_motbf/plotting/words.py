"""Users' names and values as text that matplotlib shows and never interprets."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd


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


def spell(value: Any) -> str:
    """Spell a state, or a number without binary dust."""
    return f"{value:.12g}" if isinstance(value, float) else text(value)


def percent(probability: float) -> str:
    """Spell a probability, which reads as 0% or 100% only if it is.

    Examples
    --------
    >>> [percent(p) for p in (0, 1e-9, 0.0123, 0.5, 0.9999, 1)]
    ['0%', '<0.1%', '1.2%', '50%', '>99.9%', '100%']
    """
    if probability <= 0 or probability >= 1 - 1e-15:
        return f"{abs(probability):.0%}"
    if not 0.001 <= probability <= 0.999:
        return "<0.1%" if probability < 0.5 else ">99.9%"
    return f"{probability:.0%}" if 0.1 <= probability <= 0.9 else f"{probability:.1%}"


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

    def number(x: float) -> str:
        return f"{float(f'{x:.{digits}g}'):.10g}"

    if isinstance(value, pd.Interval) and np.isinf(value.left) != np.isinf(value.right):
        if np.isinf(value.right):
            return f"{'≥' if value.closed_left else '>'} {number(value.left)}"
        return f"{'≤' if value.closed_right else '<'} {number(value.right)}"
    spelled = number(value) if isinstance(value, float) else text(value, 24)
    return f"{'set to' if forced else 'in' if isinstance(value, pd.Interval) else '='} {spelled}"
