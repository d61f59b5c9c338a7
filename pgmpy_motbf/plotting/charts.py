"""Charts of finished tables: a waterfall, a tornado, a dose-response curve, and beliefs through time."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import pyplot
from matplotlib.axes import Axes

from .words import BELIEF, EVIDENCE, PRIOR, Style, finding, spell, text

# The bars that fit on a screen, and the inches of each.
_BARS, _BAR_HEIGHT = 20, 0.32
# A bar of less than this fraction of the longest is rounding error.
_DUST = 1e-6
# Up to this many steps, the dots of known values do not run together.
_DOTTED = 300


def _axes(ax: Axes | None, size: tuple[float, float] | None = None) -> Axes:
    return ax or pyplot.figure(figsize=size, layout="constrained").add_subplot()


def _band(ax: Axes, x: Any, lower: Any, upper: Any, coverage: float, where: Any = None) -> None:
    label = f"{100 * coverage:g}% interval"
    ax.fill_between(x, lower, upper, where, color=BELIEF, alpha=0.25, linewidth=0, label=label)


def _bar_axes(ax: Axes | None, names: Sequence[str], statistic: str) -> Axes:
    """Return axes with a line for each name, from the top down."""
    ax = _axes(ax, (6.4, 1.1 + _BAR_HEIGHT * len(names)))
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
    style: Style = {"ha": "left" if side > 0 else "right", "va": "center", "fontsize": 8}
    ax.annotate(words, (x, y), (4 * side, 0), textcoords="offset points", **style)


def _short(value: Any, spread: float = 0.0) -> str:
    """Spell a state, or a number with three digits and any more that tell it from another `spread` away."""
    digits = 2 + np.log10((abs(value) or 1.0) / spread) if spread else 3
    return spell(value, int(np.clip(np.ceil(digits), 3, 12)), 14)


def plot_waterfall(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw the steps from the prior to the posterior. Findings that have no row, or no room, share the last."""
    prior, posterior, shown = table.attrs["prior"], table.attrs["posterior"], table.head(_BARS)
    names = [f"{text(name, 28)} {finding(value, digits=4)}" for name, value in shown["value"].items()]
    steps = shown["contribution"].tolist()
    if len(shown) < table.attrs["findings"]:
        names.append("the other findings")
        steps.append(posterior - prior - sum(steps))
    ax = _bar_axes(ax, ["prior", *names, "posterior"], table.attrs["statistic"])
    ends, lines = prior + np.cumsum([0.0, *steps]), np.arange(len(steps) + 1)
    ax.barh(lines[1:], steps, 0.6, ends[:-1], color=[EVIDENCE if step > 0 else BELIEF for step in steps])
    ax.vlines(ends, lines, lines + 1, color=PRIOR, linewidth=0.8)
    ax.plot([prior, posterior], [0, len(lines)], "o", color="black")
    for line, step in enumerate(steps, 1):
        move = step if abs(step) > _DUST * np.ptp(ends) else 0.0
        _beside(ax, ends[line], line, "+" * (move > 0) + _short(move), -1 if move < 0 else 1)
    for line, end in (0, prior), (len(lines), posterior):
        _beside(ax, end, line, " " + _short(end, np.ptp(ends)), 1)
    return ax


def plot_tornado(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw each variable's bar from its low answer to its high one, with the values that give them at the ends."""
    baseline, shown = table.attrs["baseline"], table.head(_BARS)
    ax = _bar_axes(ax, [text(name, 28) for name in shown.index], table.attrs["statistic"])
    low, high, lines = shown["low"].to_numpy(), shown["high"].to_numpy(), np.arange(len(shown))
    middle = np.clip(baseline, low, high)
    ax.barh(lines, middle - low, 0.6, low, color=BELIEF)
    ax.barh(lines, high - middle, 0.6, middle, color=EVIDENCE)
    ax.axvline(baseline, color="black", linewidth=0.8)
    for line, values in enumerate(zip(shown["at_low"], shown["at_high"])):
        # The values of a variable that moves nothing are arbitrary.
        if high[line] - low[line] > _DUST * (high - low).max():
            spread = np.ptp(values) if all(isinstance(value, float) for value in values) else 0.0
            _beside(ax, low[line], line, _short(values[0], spread), -1)
            _beside(ax, high[line], line, _short(values[1], spread), 1)
    if len(table) > _BARS:
        ax.set_title(f"The first {_BARS} of {len(table)} variables", fontsize=9)
    return ax


def plot_response(
    table: pd.DataFrame, quantity: str, confidence: float, is_dose: bool, ax: Axes | None
) -> Axes:
    """Draw the ``estimate``, ``lower`` and ``upper`` of a table whose index holds the values of a treatment."""
    ax = _axes(ax)
    if is_dose and len(table) > 2:
        table = table.sort_index()
        ax.plot(table.index, table["estimate"], color=BELIEF)
        _band(ax, table.index, table["lower"], table["upper"], confidence)
    else:
        places, label = np.arange(len(table)), f"{100 * confidence:g}% interval"
        errors = table[["lower", "upper"]].sub(table["estimate"], axis=0).abs().to_numpy().T
        ax.errorbar(places, table["estimate"], errors, fmt="o", color=BELIEF, capsize=4, label=label)
        ax.set_xticks(places, map(spell, table.index))
        ax.set_xlim(-0.5, len(table) - 0.5)
    ax.set(xlabel=f"{text(table.index.name)}, set to", ylabel=text(quantity))
    ax.legend()
    return ax


def _time_axes(past: pd.DataFrame, future: pd.DataFrame, ax: Axes | None) -> tuple[Axes, np.ndarray]:
    """Return axes, and the place on them of each step: its label if those are rising times, else its position."""
    ax, index = _axes(ax, (9, 3.2)), past.index.append(future.index) if len(future) else past.index
    index = index.to_timestamp() if isinstance(index, pd.PeriodIndex) else index
    if not (index.dtype.kind in "iufM" and index.is_monotonic_increasing):
        times, label = np.arange(len(index)), "step"
    elif past.index.name is None:
        times, label = index.to_numpy(), "" if index.dtype.kind == "M" else "step"
    else:
        times, label = index.to_numpy(), text(past.index.name)
    ax.set(xlabel=label, xmargin=0)
    if len(future):
        ax.axvline(times[len(past) - 1], color=PRIOR, linestyle=":", linewidth=1)
    return ax, times


def plot_band(
    name: Hashable, coverage: float, past: pd.DataFrame, future: pd.DataFrame, ax: Axes | None
) -> Axes:
    """Draw the columns of a number's mean, spread and interval through time. Values that are known are red."""
    ax, times = _time_axes(past, future, ax)
    mean, sd, lower, upper = np.concatenate([past, future]).T
    known = sd == 0
    # A line through the unknown steps runs on to the known ones on each side.
    near = np.convolve(~known, np.ones(3))[1:-1] > 0
    if near.any():
        _band(ax, times, lower, upper, coverage, near)
        ax.plot(times, np.where(near, mean, np.nan), color=BELIEF, label="mean")
    if known.any():
        look: Style = {"marker": "." if len(times) <= _DOTTED else None, "markersize": 3, "linewidth": 0.8}
        ax.plot(times, np.where(known, mean, np.nan), color=EVIDENCE, label="observed", **look)
    ax.set_ylabel(text(name))
    ax.legend()
    return ax


def plot_probabilities(
    name: Hashable, states: Sequence[Hashable], past: pd.DataFrame, future: pd.DataFrame, ax: Axes | None
) -> Axes:
    """Stack the columns of the probabilities of some states through time."""
    ax, times = _time_axes(past, future, ax)
    ax.stackplot(times, np.concatenate([past, future]).T, labels=map(text, states), step="mid", alpha=0.7)
    ax.set(ylim=(0, 1), ylabel=f"P({text(name)})")
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return ax
