"""The picture of a whole network."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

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


def edge_style(strength: float | None, zoom: float) -> dict[str, Any]:
    """Return the grey and the width of an edge. One with a `strength` is darker and wider as that nears 1."""
    if strength is None:
        return {"color": "0.35", "linewidth": zoom}
    return {"color": f"{0.85 - 0.7 * strength**2:.3f}", "linewidth": zoom * (0.5 + 1.7 * strength**2)}


def plot_network(
    monitors: Sequence[Monitor],
    edges: Iterable[tuple],
    ax: Axes | None,
    strengths: Mapping[tuple, float] | None = None,
) -> Axes:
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
    weights = {(numbers[u], numbers[v]): strength for (u, v), strength in (strengths or {}).items()}
    # Edges from one parent share lanes, in which the strongest must lie on top.
    for edge in sorted(routes, key=lambda edge: weights.get(edge, 0.0)):
        route, style = routes[edge].copy(), edge_style(weights.get(edge), zoom)
        back = np.sign(route[-3, 1] - route[-1, 1]) * _HEAD[1]
        head = route[-1] + np.array([(0, 0), (-_HEAD[0], back), (_HEAD[0], back)])
        # A wide line would blunt the arrow's point.
        route[-2:, 1] += back / 2
        path = Path(route, [Path.MOVETO] + [Path.CURVE4] * (len(route) - 1))
        ax.add_artist(PathPatch(path, fill=False, **style))
        ax.add_artist(Polygon(head, facecolor=style["color"], linewidth=0))
    for monitor, centre, size in zip(monitors, centres, sizes):
        monitor.draw(Pen(ax, centre + size * (-0.5, 0.5), zoom))
    return ax
