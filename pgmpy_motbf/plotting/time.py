"""Pictures of a network in time: its two slices, and a belief through the steps."""

from collections.abc import Collection, Hashable, Sequence
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.patches import FancyArrowPatch

from .monitors import BELIEF, EVIDENCE, PRIOR, Monitor, Pen
from .network import check_size
from .words import text

# Inches between the slices, between rows, and around it all.
_BETWEEN, _ROW, _MARGIN = 1.1, 0.75, 0.35
# Letters past which a box grows no wider.
_LONGEST_NAME = 24
# Up to this many steps, each known value has a dot.
_DOTTED = 300


def plot_slices(graph: nx.DiGraph, latents: Collection[Hashable], ax: Axes | None) -> Axes:
    """Draw each name on a row of its own, parents first, with slice 0 on the left."""
    check_size(graph)
    names = list(nx.topological_sort(graph.subgraph(node for node in graph if node[1] == 0).copy()))
    # Boxes of one width keep clear of the edges that pass them.
    longest = min(max(len(str(name)) for name, _ in names), _LONGEST_NAME)
    monitors = {name: Monitor(str(name).center(longest), name in latents) for name, _ in names}
    half = np.array(monitors[names[0][0]].size) / 2
    width = 2 * half[0]
    # Edges that pass a row swing out to the side.
    swing = width / 2 + 0.15 * len(names) * (len(names) > 2)
    centres = {
        (v, at): np.array([at * (width + _BETWEEN), -_ROW * row])
        for row, (v, _) in enumerate(names)
        for at in (0, 1)
    }
    lower = np.array([-swing - _MARGIN, -_ROW * (len(names) - 1) - _MARGIN])
    upper = np.array([width + _BETWEEN + swing + _MARGIN, 2 * _MARGIN])
    if ax is None:
        ax = pyplot.figure(figsize=tuple(upper - lower)).add_axes((0, 0, 1, 1))
    zoom = float(np.min(np.array(ax.bbox.size) / (upper - lower)) / ax.figure.dpi)
    ax.set(xlim=(lower[0], upper[0]), ylim=(lower[1], upper[1]), aspect="equal")
    ax.set_axis_off()
    for at, title in enumerate(["slice 0", "slice 1"]):
        ax.text(at * (width + _BETWEEN), 1.2 * _MARGIN, title, ha="center", color=PRIOR, fontsize=9 * zoom)
        for name, monitor in monitors.items():
            monitor.draw(Pen(ax, centres[name, at] + half * (-1, 1), zoom))
    for parent, child in graph.edges:
        side, bend = 2 * parent[1] - 1, 0.0
        if parent[1] != child[1]:
            leaving, arriving = (1, 0), (-1, 0)
        elif centres[parent][1] - centres[child][1] < 1.5 * _ROW:
            leaving, arriving = (0, -1), (0, 1)
        else:
            leaving, arriving, bend = (side, 0), (side, 0), -0.4 * side
        ends = (
            tuple(centres[parent] + half * leaving),
            tuple(centres[child] + half * arriving),
        )
        style: dict[str, Any] = {
            "color": "0.35",
            "linewidth": zoom,
            "mutation_scale": 11 * zoom,
            "shrinkA": 0,
            "shrinkB": 0,
        }
        ax.add_artist(FancyArrowPatch(*ends, arrowstyle="-|>", connectionstyle=f"arc3,rad={bend}", **style))
    return ax


def _times(past: pd.DataFrame, future: pd.DataFrame, ax: Axes | None) -> tuple[Axes, np.ndarray]:
    """Return axes, and the place on them of each step: its label if those are rising times, else its position."""
    ax = ax or pyplot.figure(figsize=(9, 3.2), layout="constrained").add_subplot()
    index = past.index.append(future.index) if len(future) else past.index
    index = index.to_timestamp() if isinstance(index, pd.PeriodIndex) else index
    is_time = index.dtype.kind in "iufM" and index.is_monotonic_increasing
    times = index.to_numpy() if is_time else np.arange(len(index))
    ax.set_xlabel(
        text(past.index.name)
        if is_time and past.index.name is not None
        else "step" * (times.dtype.kind in "iuf")
    )
    ax.margins(x=0)
    if len(future):
        ax.axvline(times[len(past) - 1], color=PRIOR, linestyle=":", linewidth=1)
    return ax, times


def plot_band(
    name: Hashable, coverage: float, past: pd.DataFrame, future: pd.DataFrame, ax: Axes | None
) -> Axes:
    """Draw the columns of a number's mean, spread and interval. Values that are known are red."""
    ax, times = _times(past, future, ax)
    mean, sd, lower, upper = np.concatenate([past, future]).T
    known = sd == 0
    # A line through the unknown steps runs on to the known ones on each side.
    near = np.convolve(~known, np.ones(3))[1:-1] > 0
    if near.any():
        ax.fill_between(
            times,
            lower,
            upper,
            near.tolist(),
            color=BELIEF,
            alpha=0.25,
            linewidth=0,
            label=f"{100 * coverage:g}% interval",
        )
        ax.plot(times, np.where(near, mean, np.nan), color=BELIEF, label="mean")
    if known.any():
        marker = "." if len(times) <= _DOTTED else None
        ax.plot(
            times,
            np.where(known, mean, np.nan),
            color=EVIDENCE,
            linewidth=0.8,
            marker=marker,
            markersize=3,
            label="observed",
        )
    ax.set_ylabel(text(name))
    ax.legend()
    return ax


def plot_shares(
    name: Hashable, states: Sequence[Hashable], past: pd.DataFrame, future: pd.DataFrame, ax: Axes | None
) -> Axes:
    """Stack the columns of the probabilities of some states."""
    ax, times = _times(past, future, ax)
    ax.stackplot(
        times,
        np.concatenate([past, future]).T,
        labels=[text(state) for state in states],
        step="mid",
        alpha=0.7,
    )
    ax.set(ylim=(0, 1), ylabel=f"P({text(name)})")
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return ax
