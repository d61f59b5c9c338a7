"""The picture of a network: a box for each node, with its posterior inside, and arrows. Lengths are in inches."""

from collections.abc import Container, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch, PathPatch, Polygon, Rectangle, StepPatch
from matplotlib.path import Path
from matplotlib.ticker import MaxNLocator

from ..bases import Basis, Curves, States, has_moment, means, recorded_moments
from ..engine import Term
from ..limits import TooLargeError
from .layers import arrange
from .windows import Window, joined, mass_span, padded
from .words import BELIEF, EVIDENCE, PRIOR, Style, percent, rounded, spell, text

MAX_NODES = 200
# A box's width, the heights of its header, of a line of text and of a density, and its padding.
_WIDTH, _HEADER, _LINE, _CHART, _PAD = 1.9, 0.24, 0.17, 0.55, 0.06
# Half the width of an arrowhead and its length; and the room around a network.
_HEAD, _MARGIN = (0.038, 0.1), 0.1
# Between the two slices of a network in time, between their rows, and around them.
_SLICE_GAP, _SLICE_ROW, _SLICE_MARGIN = 1.1, 0.75, 0.35
# States beyond this many share a line, and a plain box grows no wider past this many letters.
_LINES, _LETTERS = 7, 24
# A posterior this many times narrower than its prior would be a bare line beside it, and is drawn alone.
_TOO_SHARP = 15
_HEADER_COLOURS = {BELIEF: "#dce9f5", EVIDENCE: "#f9d9d9"}
_KEY_STRENGTHS = 1.0, 0.75, 0.5, 0.25


class Pen(NamedTuple):
    """Draws from the top left `corner` of a box, with x to the right and y downward.

    `zoom` is the size on the page of an inch of the layout, which text and lines follow. The limits are
    fixed, so everything goes in by ``add_artist``, which does not measure it.
    """

    ax: Axes
    corner: np.ndarray
    zoom: float

    def box(self, x: float, y: float, width: float, height: float, **style: Any) -> None:
        """Draw a rectangle."""
        left, top = self.corner
        self.ax.add_artist(Rectangle((left + x, top - y), width, -height, **{"linewidth": 0, **style}))

    def line(self, x: Any, y: Any, width: float = 1.0, **style: Any) -> None:
        """Draw a line, or markers."""
        left, top = self.corner
        x, y = left + np.array(x), top - np.array(y)
        self.ax.add_artist(Line2D(x, y, linewidth=width * self.zoom, markersize=3 * self.zoom, **style))

    def stairs(self, edges: np.ndarray, heights: np.ndarray, floor: float, **style: Any) -> None:
        """Fill steps that rise from `floor`."""
        left, top = self.corner
        base = top - floor
        self.ax.add_artist(StepPatch(base + heights, left + edges, baseline=base, linewidth=0, **style))

    def write(self, x: float, y: float, words: str, size: float = 8.0, **style: Any) -> None:
        """Write text whose middle is at height `y`."""
        left, top = self.corner
        self.ax.text(left + x, top - y, words, fontsize=size * self.zoom, va="center_baseline", **style)


@dataclass(frozen=True)
class Monitor:
    """What is shown of one node. With a name alone, it is a plain box.

    Attributes
    ----------
    posterior : Term or None
        None if the node's value is known.
    prior : Term or None
        Its distribution without the evidence, if there is any.
    axis : States, Basis, Reals or None
        Its states, or its bounds and steps.
    point : float or None
        The number, or the position of the state, that it is known to have.
    finding : str
        The evidence on it, in words.
    """

    name: Hashable
    latent: bool = False
    axis: Any = None
    posterior: Term | None = None
    prior: Term | None = None
    point: float | None = None
    finding: str = ""

    @property
    def size(self) -> tuple[float, float]:
        """The width and height of the box."""
        if self.axis is None:
            return 0.35 + 0.09 * min(len(str(self.name)), _LETTERS), 0.34
        lines = min(self.axis.size, _LINES) * _LINE if isinstance(self.axis, States) else _CHART + 2 * _LINE
        return _WIDTH, _HEADER + lines + 2 * _PAD

    def draw(self, pen: Pen) -> None:
        """Draw the box: red with evidence, and dashed if the node is latent."""
        width, height = self.size
        header = height if self.axis is None else _HEADER
        colour = EVIDENCE if self.finding else BELIEF
        pen.box(0, 0, width, height, facecolor="white")
        pen.box(0, 0, width, header, facecolor=_HEADER_COLOURS[colour])
        size = float(np.clip(200 / max(len(str(self.name)), 1), 7, 9.5))
        pen.write(width / 2, header / 2, text(self.name, 28), size, ha="center", weight="bold", color="black")
        if isinstance(self.axis, States):
            self._bars(pen, self.axis, colour)
        elif self.axis is not None:
            self._chart(pen, self.axis, colour)
        dashes = "--" if self.latent else "-"
        pen.box(0, 0, width, height, fill=False, edgecolor=colour, linewidth=pen.zoom, linestyle=dashes)

    def _bars(self, pen: Pen, states: States, colour: str) -> None:
        masses = self.posterior.coefs if self.posterior else 1.0 * (np.arange(states.size) == self.point)
        lines = [(text(name, 12), [code]) for code, name in enumerate(states.names)]
        if states.size > _LINES:
            likeliest, rest = np.split(np.argsort(-masses, kind="stable"), [_LINES - 1])
            lines = [*(lines[code] for code in sorted(likeliest)), (f"{len(rest)} others", list(rest))]
        start = 0.18 + 0.058 * max(len(name) for name, _ in lines)
        length = _WIDTH - start - 0.52
        for number, (name, codes) in enumerate(lines):
            y, mass = _HEADER + _PAD + _LINE * (number + 0.5), float(masses[codes].sum())
            pen.write(_PAD, y, name, color="black")
            pen.box(start, y - 0.055, length, 0.11, facecolor="0.94")
            pen.box(start, y - 0.055, length * mass, 0.11, facecolor=colour)
            if self.prior:
                mark = start + length * self.prior.coefs[codes].sum()
                pen.line([mark, mark], [y - 0.06, y + 0.06], color=PRIOR)
            pen.write(_WIDTH - _PAD, y, percent(mass), ha="right", color="black")

    def _chart(self, pen: Pen, basis: Basis, colour: str) -> None:
        layers = [(term, shade) for term, shade in [(self.prior, PRIOR), (self.posterior, colour)] if term]
        spans = [mass_span(term.basis(self.name), term.coefs) for term, _ in layers]
        if self.point is not None:
            spans.append((self.point, self.point))
        elif np.ptp(spans[-1]) < np.ptp(joined(*spans)) / _TOO_SHARP:
            layers, spans = layers[-1:], spans[-1:]
        window = Window(basis, *padded(basis, joined(*spans)))
        lower, upper = window.limits
        left, length = 2 * _PAD, _WIDTH - 4 * _PAD
        floor, tallest = _HEADER + _PAD + _LINE + _CHART, 0.95 * _CHART

        def across(x: Any) -> Any:
            return left + length * (np.asarray(x) - lower) / (upper - lower)

        drawn = [
            (Window(term.basis(self.name), window.lower, window.upper), term.coefs) for term, _ in layers
        ]
        densities = [cells.densities() @ coefs for cells, coefs in drawn]
        peak = max((density.max() for density in densities), default=0.0) or 1.0
        # An atom's stem is its probability, so a density with little mass must not tower over it.
        peak /= max([0.1, *(1 - coefs[list(cells.atoms)].sum() for cells, coefs in drawn)])
        for (cells, coefs), density, (_, shade) in zip(drawn, densities, layers):
            alpha = 0.3 if shade == PRIOR else 0.6
            pen.stairs(across(cells.edges), tallest * density / peak, floor, color=shade, alpha=alpha)
            for at, atom in cells.atoms.items():
                stem = [floor, floor - tallest * coefs[at]]
                pen.line(across([atom] * 2), stem, 1.5, color=shade, marker="o", markevery=[1])
        if self.point is not None:
            pen.line(across([self.point] * 2), [floor, floor - tallest], 2, color=colour)
        pen.line([left, left + length], [floor] * 2, 0.6, color="0.3")
        for tick in _ticks(window):
            pen.line(across([tick] * 2), [floor, floor + 0.03], 0.6, color="0.3")
            pen.write(across(tick), floor + 0.11, spell(tick), 6.5, ha="center", color="0.3")
        summary = self.finding or _moments(self.posterior, self.name)
        pen.write(_WIDTH / 2, _HEADER + _PAD + _LINE / 2 - 0.02, summary, ha="center", color="black")


def _ticks(window: Window) -> list[float]:
    """Return a few round numbers, fewer if they are long, whose labels stay within the box."""
    lower, upper = window.limits
    whole = window.stepped and window.basis.recording.unit % 1 == 0
    step = np.diff(MaxNLocator(4, integer=whole, steps=[1, 2, 5, 10]).tick_values(0, upper - lower))[0]
    ticks = [rounded(at * step, step) for at in np.arange(np.ceil(lower / step), np.floor(upper / step) + 1)]
    half = max(len(spell(tick)) for tick in ticks) * 0.02 * (upper - lower)
    overhang = max(half - 0.07 * (upper - lower), 0.0)
    inside = [tick for tick in ticks if lower + overhang <= tick <= upper - overhang]
    return inside[:: int(np.ceil(2.2 * half / step))]


def _moments(term: Any, variable: Hashable) -> str:
    """Spell the mean and the standard deviation, or the median where the tails are too heavy for them."""
    basis = term.basis(variable)
    if not has_moment(basis, term.coefs, 2):
        lower, median, upper = Curves.of(basis, term.coefs).ppf(np.array([0.25, 0.5, 0.75]))
        return f"median {spell(rounded(median, upper - lower or 1.0))}"
    mean = float(means(basis, term.coefs))
    sd = np.sqrt(max(term.coefs @ recorded_moments(basis, 2, mean), 0.0))
    return f"{spell(rounded(mean, sd))} ± {spell(rounded(sd, sd))}" if sd else spell(mean)


def check_size(graph: nx.DiGraph) -> None:
    """Refuse a graph that cannot be drawn."""
    if not len(graph):
        raise ValueError("The model has no node to draw.")
    if len(graph) > MAX_NODES:
        raise TooLargeError(
            f"The model has {len(graph):,} nodes, and a picture holds {MAX_NODES} at most. Query the "
            "nodes that matter and plot their posteriors."
        )


def _edge_style(strength: float | None, zoom: float) -> Style:
    """Return the grey and the width of an edge. One with a `strength` is darker and wider as that nears 1."""
    if strength is None:
        return {"color": "0.35", "linewidth": zoom}
    return {"color": f"{0.85 - 0.7 * strength**2:.3f}", "linewidth": zoom * (0.5 + 1.7 * strength**2)}


def _canvas(ax: Axes | None, lower: np.ndarray, upper: np.ndarray) -> tuple[Axes, float]:
    """Return bare axes between two corners, on a new figure of that size unless `ax` is given, and their zoom."""
    ax = ax or pyplot.figure(figsize=tuple(upper - lower)).add_axes((0, 0, 1, 1))
    zoom = float(np.min(np.array(ax.bbox.size) / (upper - lower)) / ax.figure.dpi)
    ax.set(xlim=(lower[0], upper[0]), ylim=(lower[1], upper[1]), aspect="equal")
    ax.set_axis_off()
    return ax, zoom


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
    ax, zoom = _canvas(ax, points.min(axis=0) - _MARGIN, points.max(axis=0) + _MARGIN)
    weights = {(numbers[u], numbers[v]): strength for (u, v), strength in (strengths or {}).items()}
    # Edges from one parent share lanes, in which the strongest must lie on top.
    for edge in sorted(routes, key=lambda edge: weights.get(edge, 0.0)):
        route, style = routes[edge].copy(), _edge_style(weights.get(edge), zoom)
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


def plot_strengths(graph: nx.DiGraph, latents: Container[Hashable], ax: Axes | None) -> Axes:
    """Draw a graph whose edges have a ``weight`` from 0 to 1, with a key below it."""
    check_size(graph)
    strengths, is_new = nx.get_edge_attributes(graph, "weight"), ax is None
    ax = plot_network([Monitor(node, node in latents) for node in graph], graph.edges, ax, strengths)
    shown = [
        level for level in _KEY_STRENGTHS if level + _KEY_STRENGTHS[-1] > min(strengths.values(), default=1)
    ]
    key = [Line2D([], [], label=f"{level:g}", **_edge_style(level, 1.0)) for level in shown]
    look: Style = {"ncols": len(key), "frameon": False, "fontsize": 8, "title_fontsize": 8}
    ax.legend(handles=key, title="edge strength", loc="upper center", bbox_to_anchor=(0.5, 0), **look)
    if is_new:
        # The network fills its figure, which must grow by the inches that the key takes.
        figure: Any = ax.figure
        width, height = figure.get_size_inches()
        wider, taller = max(width, 0.8 * len(key) + 0.3), height + 0.5
        figure.set_size_inches(wider, taller)
        ax.set_position(((1 - width / wider) / 2, 1 - height / taller, width / wider, height / taller))
    return ax


def plot_slices(graph: nx.DiGraph, latents: Container[Hashable], ax: Axes | None) -> Axes:
    """Draw the two slices of a network in time side by side, with a row for each name, parents first."""
    check_size(graph)
    names = [name for name, _ in nx.topological_sort(graph.subgraph(v for v in graph if v[1] == 0).copy())]
    # Boxes of one width keep clear of the edges that pass them.
    letters = min(max(len(str(name)) for name in names), _LETTERS)
    monitors = {name: Monitor(str(name).center(letters), name in latents) for name in names}
    half = np.array(monitors[names[0]].size) / 2
    stride = np.array([2 * half[0] + _SLICE_GAP, -_SLICE_ROW])
    centres = {(name, at): stride * (at, row) for row, name in enumerate(names) for at in (0, 1)}
    # Edges that pass a row swing out to the side.
    side_room = half[0] + 0.15 * len(names) * (len(names) > 2) + _SLICE_MARGIN
    lower = centres[names[-1], 0] - (side_room, _SLICE_MARGIN)
    ax, zoom = _canvas(ax, lower, centres[names[0], 1] + (side_room, 2 * _SLICE_MARGIN))
    for at in 0, 1:
        ax.text(
            at * stride[0], 1.2 * _SLICE_MARGIN, f"slice {at}", ha="center", color=PRIOR, fontsize=9 * zoom
        )
        for name, monitor in monitors.items():
            monitor.draw(Pen(ax, centres[name, at] + half * (-1, 1), zoom))
    look: Style = {
        "arrowstyle": "-|>",
        "mutation_scale": 11 * zoom,
        "shrinkA": 0,
        "shrinkB": 0,
    } | _edge_style(None, zoom)
    for parent, child in graph.edges:
        side, bend = 2 * parent[1] - 1, 0.0
        if parent[1] != child[1]:
            leaving, arriving = (1, 0), (-1, 0)
        elif names.index(child[0]) == names.index(parent[0]) + 1:
            leaving, arriving = (0, -1), (0, 1)
        else:
            leaving, arriving, bend = (side, 0), (side, 0), -0.4 * side
        ends = tuple(centres[parent] + half * leaving), tuple(centres[child] + half * arriving)
        ax.add_artist(FancyArrowPatch(*ends, connectionstyle=f"arc3,rad={bend}", **look))
    return ax
