"""Pictures of how sure an answer is: the strengths of edges, and a dose-response curve with its band."""

from collections.abc import Container, Hashable

import networkx as nx
import numpy as np
import pandas as pd
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from .monitors import BELIEF, Monitor
from .network import check_size, edge_style, plot_network
from .words import spell, text

_KEY = 1.0, 0.75, 0.5, 0.25


def plot_strengths(graph: nx.DiGraph, latents: Container[Hashable], ax: Axes | None) -> Axes:
    """Draw a graph whose edges have a ``weight`` from 0 to 1, with a key below it."""
    check_size(graph)
    strengths = nx.get_edge_attributes(graph, "weight")
    own = ax is None
    ax = plot_network([Monitor(node, node in latents) for node in graph], graph.edges, ax, strengths)
    shown = [level for level in _KEY if level + _KEY[-1] > min(strengths.values(), default=1.0)]
    handles = [Line2D([], [], label=f"{level:g}", **edge_style(level, 1.0)) for level in shown]
    ax.legend(
        handles=handles,
        title="edge strength",
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        ncols=len(shown),
        frameon=False,
        fontsize=8,
        title_fontsize=8,
    )
    if own:
        # The network fills a figure of its own, which must grow by the inches that the key takes.
        width, height = ax.figure.get_size_inches()  # type: ignore[union-attr]
        wider, taller = max(width, 0.8 * len(shown) + 0.3), height + 0.5
        ax.figure.set_size_inches(wider, taller)  # type: ignore[union-attr]
        ax.set_position(((1 - width / wider) / 2, 1 - height / taller, width / wider, height / taller))
    return ax


def plot_response(
    table: pd.DataFrame, quantity: str, confidence: float, is_dose: bool, ax: Axes | None
) -> Axes:
    """Draw the ``estimate``, ``lower`` and ``upper`` of a table whose index holds the values of a treatment."""
    ax = pyplot.subplots(layout="constrained")[1] if ax is None else ax
    label = f"{100 * confidence:g}% interval"
    if is_dose and len(table) > 2:
        table = table.sort_index()
        ax.plot(table.index, table["estimate"], color=BELIEF)
        ax.fill_between(
            table.index, table["lower"], table["upper"], color=BELIEF, alpha=0.2, lw=0, label=label
        )
    else:
        places, spans = np.arange(len(table)), table[["lower", "upper"]].sub(table["estimate"], axis=0).abs()
        ax.errorbar(
            places, table["estimate"], spans.to_numpy().T, fmt="o", color=BELIEF, capsize=4, label=label
        )
        ax.set_xticks(places, [spell(value) for value in table.index])
        ax.set_xlim(-0.5, len(table) - 0.5)
    ax.set(xlabel=f"{text(table.index.name)}, set to", ylabel=text(quantity))
    ax.legend()
    return ax
