"""The picture of a whole network."""

from collections.abc import Iterable, Sequence

import networkx as nx
import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.patches import PathPatch, Polygon
from matplotlib.path import Path

from ..limits import TooLargeError
from .layers import arrange
from .monitors import Monitor, Pen

MAX_NODES = 200
_MARGIN = 0.1
# Half the width of an arrowhead, and its length, in inches.
_HEAD = 0.038, 0.1


def check_size(graph: nx.DiGraph) -> None:
    """Refuse a graph that cannot be drawn."""
    if not len(graph):
        raise ValueError("The model has no node to draw.")
    if len(graph) > MAX_NODES:
        raise TooLargeError(
            f"The model has {len(graph):,} nodes, and a picture holds {MAX_NODES} at most. Query the "
            "nodes that matter and plot their posteriors."
        )


def plot_network(monitors: Sequence[Monitor], edges: Iterable[tuple], ax: Axes | None) -> Axes:
    """Draw the monitor of each node and the edges, on a new figure that fits it or scaled to `ax`."""
    sizes = np.array([monitor.size for monitor in monitors])
    numbers = {monitor.name: number for number, monitor in enumerate(monitors)}
    numbered = nx.empty_graph(len(monitors), nx.DiGraph)
    numbered.add_edges_from((numbers[u], numbers[v]) for u, v in edges)
    centres, routes = arrange(numbered, sizes)
    points = np.concatenate([centres - sizes / 2, centres + sizes / 2, *routes.values()])
    lower, upper = points.min(axis=0) - _MARGIN, points.max(axis=0) + _MARGIN
    if ax is None:
        ax = pyplot.figure(figsize=tuple(upper - lower)).add_axes((0, 0, 1, 1))
    zoom = float(np.min(np.array(ax.bbox.size) / (upper - lower)) / ax.figure.dpi)
    ax.set(xlim=(lower[0], upper[0]), ylim=(lower[1], upper[1]), aspect="equal")
    ax.set_axis_off()
    paths = (Path(route, [Path.MOVETO] + [Path.CURVE4] * (len(route) - 1)) for route in routes.values())
    ax.add_artist(PathPatch(Path.make_compound_path(*paths), fill=False, edgecolor="0.35", linewidth=zoom))
    for route in routes.values():
        back = np.sign(route[-3, 1] - route[-1, 1]) * _HEAD[1]
        head = route[-1] + np.array([(0, 0), (-_HEAD[0], back), (_HEAD[0], back)])
        ax.add_artist(Polygon(head, facecolor="0.35", linewidth=0))
    for monitor, centre, size in zip(monitors, centres, sizes):
        monitor.draw(Pen(ax, centre + size * (-0.5, 0.5), zoom))
    return ax
