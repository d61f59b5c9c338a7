"""Calibration and residuals, in two panels for each node."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import stats

from ..limits import TooLargeError
from .windows import BIN_ROWS, MAX_BINS, equal_count_bins
from .words import BELIEF, EVIDENCE, Style, text

MAX_FITS = 60
# The inches of a node's two panels.
_SIZE = 6.0, 2.3
# More points or states than these cannot be told apart.
_POINTS, _STATES = 2000, 5
# A residual past this is drawn at it, as a triangle.
_REACH = 5.0
_BAND: Style = {"color": "0.88", "linewidth": 0}


class NodeFit(NamedTuple):
    """What is shown of one node, on the `rows` in which it has a value.

    A number with parents has `predictions`. A discrete node has `states`, their (row, state) `probabilities`, and
    the `codes` of those that came about.
    """

    name: Hashable
    residuals: np.ndarray
    rows: np.ndarray
    has_parents: bool
    predictions: Any = None
    states: Sequence[Hashable] = ()
    probabilities: Any = None
    codes: Any = None

    @property
    def shown_states(self) -> Sequence[int]:
        """The positions of the second of two states, or else of the commonest few."""
        if len(self.states) == 2:
            return [1]
        return np.argsort(-self.probabilities.mean(axis=0), kind="stable")[:_STATES].tolist()


def _histogram(ax: Axes, fit: NodeFit) -> None:
    """Draw the histogram of the probability integral transform, over the 95% band of a uniform one."""
    count = len(fit.residuals)
    bins = int(np.clip(count // BIN_ROWS, 5, 2 * MAX_BINS))
    heights, edges = np.histogram(stats.norm.cdf(fit.residuals), bins, (0, 1), density=True)
    ax.axhspan(*np.multiply(stats.binom.interval(0.95, count, 1 / bins), bins / count), **_BAND)
    ax.axhline(1, color="0.4", linewidth=0.8)
    ax.stairs(heights, edges, baseline=None, color=BELIEF, linewidth=1.8)
    top = max(2.0, 1.1 * heights.max())
    ax.set(xlim=(0, 1), ylim=(0, top), xlabel="predicted quantile", ylabel="observed / expected")


def _reliability(ax: Axes, fit: NodeFit) -> None:
    """Draw a reliability diagram: each state's frequency against its probability, with Jeffreys' 95% intervals."""
    ax.axline((0, 0), slope=1, color="0.4", linewidth=0.8)
    for code in fit.shown_states:
        probabilities, happened = fit.probabilities[:, code], fit.codes == code
        x, hits, sizes = np.transpose(
            [
                (probabilities[rows].mean(), happened[rows].sum(), len(rows))
                for rows in equal_count_bins(probabilities)
            ]
        )
        ends = stats.beta.interval(0.95, hits + 0.5, sizes - hits + 0.5)
        errors = np.abs(np.array(ends) - hits / sizes)
        label = text(fit.states[code], 14)
        ax.errorbar(x, hits / sizes, errors, fmt="o", markersize=3.5, linewidth=1, label=label)
    ax.legend(fontsize=7, frameon=False, loc="upper left", handletextpad=0.2)
    ax.set(xlabel="predicted probability", ylabel="observed share")


def _residuals(ax: Axes, fit: NodeFit) -> None:
    """Draw the residuals against the prediction, or for a root in the order of the rows."""
    x, label = fit.rows, "row"
    if fit.has_parents and len(fit.states):
        code = fit.shown_states[0]
        x, label = fit.probabilities[:, code], f"probability of {text(fit.states[code], 14)}"
    elif fit.has_parents:
        x, label = fit.predictions, "predicted value"
    y = np.clip(fit.residuals, -_REACH, _REACH)
    far, some = np.abs(y) == _REACH, np.random.default_rng(0).permutation(len(y))[:_POINTS]
    ax.axhspan(-1, 1, **_BAND)
    ax.axhline(0, color="0.4", linewidth=0.8)
    ax.plot(x[some], y[some], ".", color=BELIEF, markersize=3, alpha=0.4, markeredgewidth=0)
    ax.plot(x[far], y[far], "^", color=EVIDENCE, markersize=4)
    middles, means, sds = np.transpose(
        [(np.median(x[rows]), y[rows].mean(), y[rows].std()) for rows in equal_count_bins(x)]
    )
    ax.errorbar(middles, means, sds, fmt="o-", color="black", markersize=3, linewidth=1)
    ax.set(xlabel=label, ylabel="residual")


def plot_fits(fits: Sequence[NodeFit]) -> Figure:
    """Draw each node's calibration beside its residuals, on a new figure."""
    if len(fits) > MAX_FITS:
        raise TooLargeError(f"A figure holds the fit of {MAX_FITS} nodes, not {len(fits)}. Give `variables`.")
    across = 1 + (len(fits) > 2)
    down = -(-len(fits) // across)
    figure = pyplot.figure(figsize=(_SIZE[0] * across, _SIZE[1] * down))
    # Fixed margins, in inches: a layout engine would take longer than all the rest.
    width, height = figure.get_size_inches()
    grid = figure.add_gridspec(
        down, 2 * across, left=0.6 / width, right=1 - 0.15 / width, bottom=0.45 / height, top=1 - 0.3 / height
    )
    grid.update(wspace=0.3, hspace=0.55)
    for at, fit in enumerate(fits):
        left, right = figure.add_subplot(grid[2 * at]), figure.add_subplot(grid[2 * at + 1])
        (_reliability if len(fit.states) else _histogram)(left, fit)
        _residuals(right, fit)
        left.set_title(text(fit.name, 50), loc="left", fontsize=10, weight="bold")
        for ax in left, right:
            ax.tick_params(labelsize=7.5)
            pyplot.setp([ax.xaxis.label, ax.yaxis.label], fontsize=8)
    return figure
