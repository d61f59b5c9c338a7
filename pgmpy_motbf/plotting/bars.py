"""A waterfall of findings, and a tornado of inputs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import pyplot
from matplotlib.axes import Axes

from .monitors import BELIEF, EVIDENCE, PRIOR
from .words import finding, text

# The bars that are drawn at most, and the inches of each.
_BARS, _BAR_HEIGHT = 20, 0.32


def _frame(ax: Axes | None, names: Sequence[str], statistic: str) -> Axes:
    """Return axes with a line for each name, from the top down."""
    if ax is None:
        ax = pyplot.figure(figsize=(6.4, 1.1 + _BAR_HEIGHT * len(names)), layout="constrained").add_subplot()
    ax.set_yticks(range(len(names)), names)
    ax.set(ylim=(len(names) - 0.4, -0.6), xlabel=text(statistic))
    ax.tick_params(axis="y", length=0)
    ax.spines[["top", "right", "left"]].set_visible(False)
    # Room for the words beside the bars.
    ax.use_sticky_edges = False
    ax.margins(x=0.18)
    return ax


def _beside(ax: Axes, x: float, y: int, words: str, side: int) -> None:
    """Write to the left of a point if `side` is negative, and else to its right."""
    style: Any = {"ha": "left" if side > 0 else "right", "va": "center", "fontsize": 8}
    ax.annotate(words, (x, y), (4 * side, 0), textcoords="offset points", **style)


def _short(value: Any, spread: float = np.inf) -> str:
    """Spell a state, or a number with three digits and any more that tell it from another `spread` away."""
    if not isinstance(value, float):
        return text(value, 14)
    digits = np.clip(2 + np.log10((abs(value) or 1.0) / spread), 3, 12) if 0 < spread < np.inf else 3
    return f"{float(f'{value:.{int(np.ceil(digits))}g}'):.12g}"


def plot_waterfall(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw the steps from the prior to the posterior. Findings that have no row, or no room, share the last."""
    prior, posterior, shown = table.attrs["prior"], table.attrs["posterior"], table.head(_BARS)
    names = [f"{text(name, 28)} {finding(value, digits=4)}" for name, value in shown["value"].items()]
    steps = shown["contribution"].tolist()
    if len(shown) < table.attrs["findings"]:
        names.append("the other findings")
        steps.append(posterior - prior - sum(steps))
    ax = _frame(ax, ["prior", *names, "posterior"], table.attrs["statistic"])
    ends, lines = prior + np.cumsum([0.0, *steps]), np.arange(len(steps) + 1)
    ax.barh(lines[1:], steps, 0.6, ends[:-1], color=[EVIDENCE if step > 0 else BELIEF for step in steps])
    ax.vlines(ends, lines, lines + 1, color=PRIOR, linewidth=0.8)
    ax.plot([prior, posterior], [0, len(lines)], "o", color="black")
    for line, step in enumerate(steps, 1):
        # What is left of an exact zero is dust.
        shown_step = step if abs(step) > 1e-6 * np.ptp(ends) else 0.0
        _beside(
            ax, ends[line], line, "+" * (shown_step > 0) + _short(shown_step), -1 if shown_step < 0 else 1
        )
    for line, end in (0, prior), (len(lines), posterior):
        _beside(ax, end, line, " " + _short(end, np.ptp(ends)), 1)
    return ax


def plot_tornado(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw each variable's bar from its low answer to its high one, with the values that give them at the ends."""
    baseline, shown = table.attrs["baseline"], table.head(_BARS)
    ax = _frame(ax, [text(name, 28) for name in shown.index], table.attrs["statistic"])
    low, high, lines = shown["low"].to_numpy(), shown["high"].to_numpy(), np.arange(len(shown))
    middle = np.clip(baseline, low, high)
    ax.barh(lines, middle - low, 0.6, low, color=BELIEF)
    ax.barh(lines, high - middle, 0.6, middle, color=EVIDENCE)
    ax.axvline(baseline, color="black", linewidth=0.8)
    for line, values in enumerate(zip(shown["at_low"], shown["at_high"])):
        # The values of a variable that moves nothing are arbitrary.
        if high[line] - low[line] > 1e-6 * (high - low).max():
            spread = np.ptp(values) if all(isinstance(value, float) for value in values) else np.inf
            _beside(ax, low[line], line, _short(values[0], spread), -1)
            _beside(ax, high[line], line, _short(values[1], spread), 1)
    if len(table) > _BARS:
        ax.set_title(f"The first {_BARS} of {len(table)} variables", fontsize=9)
    return ax
