"""The box of one node in the picture of a network, with its posterior inside. Lengths are in inches."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle, StepPatch
from matplotlib.ticker import MaxNLocator

from ..bases import Basis, Curves, States, has_moment, means
from ..engine import Term
from .windows import Window, joined, mass_span
from .words import percent, rounded, spell, text

_WIDTH, _HEADER, _LINE, _CHART, _PAD = 1.9, 0.24, 0.17, 0.55, 0.06
# States beyond this many share a line.
_LINES = 7
BELIEF, EVIDENCE, PRIOR = "#1f77b4", "#d62728", "#8c8c8c"
_BELIEF_HEADER, _EVIDENCE_HEADER = "#dce9f5", "#f9d9d9"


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
    axis : States or Basis or None
    point : float or None
        The number, or the position of the state, that it is known to have.
    finding : str
        The evidence on it, in words.
    """

    name: Hashable
    latent: bool = False
    axis: States | Basis | None = None
    posterior: Term | None = None
    prior: Term | None = None
    point: float | None = None
    finding: str = ""

    @property
    def size(self) -> tuple[float, float]:
        """The width and height of the box."""
        if self.axis is None:
            return 0.35 + 0.09 * min(len(str(self.name)), 24), 0.34
        lines = min(self.axis.size, _LINES) * _LINE if isinstance(self.axis, States) else _CHART + 2 * _LINE
        return _WIDTH, _HEADER + lines + 2 * _PAD

    def draw(self, pen: Pen) -> None:
        """Draw the box: red with evidence, and dashed if the node is latent."""
        width, height = self.size
        header = height if self.axis is None else _HEADER
        colour, shade = (EVIDENCE, _EVIDENCE_HEADER) if self.finding else (BELIEF, _BELIEF_HEADER)
        pen.box(0, 0, width, height, facecolor="white")
        pen.box(0, 0, width, header, facecolor=shade)
        size = float(np.clip(200 / max(len(str(self.name)), 1), 7, 9.5))
        pen.write(width / 2, header / 2, text(self.name, 28), size, ha="center", weight="bold", color="black")
        if isinstance(self.axis, States):
            self._bars(pen, self.axis, colour)
        elif self.axis is not None:
            self._chart(pen, self.axis, colour)
        dashes = "--" if self.latent else "-"
        pen.box(0, 0, width, height, fill=False, edgecolor=colour, linewidth=pen.zoom, linestyle=dashes)

    def _bars(self, pen: Pen, states: States, colour: str) -> None:
        shares = self.posterior.coefs if self.posterior else 1.0 * (np.arange(states.size) == self.point)
        lines = [(text(name, 12), [code]) for code, name in enumerate(states.names)]
        if states.size > _LINES:
            likeliest, rest = np.split(np.argsort(-shares, kind="stable"), [_LINES - 1])
            lines = [*(lines[code] for code in sorted(likeliest)), (f"{len(rest)} others", list(rest))]
        start = 0.18 + 0.058 * max(len(name) for name, _ in lines)
        length = _WIDTH - start - 0.52
        for number, (name, codes) in enumerate(lines):
            y, share = _HEADER + _PAD + _LINE * (number + 0.5), float(shares[codes].sum())
            pen.write(_PAD, y, name, color="black")
            pen.box(start, y - 0.055, length, 0.11, facecolor="0.94")
            pen.box(start, y - 0.055, length * share, 0.11, facecolor=colour)
            if self.prior:
                mark = start + length * self.prior.coefs[codes].sum()
                pen.line([mark, mark], [y - 0.06, y + 0.06], color=PRIOR)
            pen.write(_WIDTH - _PAD, y, percent(share), ha="right", color="black")

    def _chart(self, pen: Pen, basis: Basis, colour: str) -> None:
        layers = [(term, own) for term, own in [(self.prior, PRIOR), (self.posterior, colour)] if term]
        spans = [mass_span(term.basis(self.name), term.coefs) for term, _ in layers]
        if self.point is not None:
            spans.append((self.point, self.point))
        elif np.ptp(spans[-1]) < np.ptp(joined(*spans)) / 15:
            # Beside its prior, so sharp a posterior would be a bare line.
            layers, spans = layers[-1:], spans[-1:]
        window = Window.around(basis, joined(*spans))
        lower, upper = window.limits
        left, length, floor = 2 * _PAD, _WIDTH - 4 * _PAD, _HEADER + _PAD + _LINE + _CHART

        def across(x: Any) -> Any:
            return left + length * (np.asarray(x) - lower) / (upper - lower)

        windows = [Window(term.basis(self.name), window.lower, window.upper) for term, _ in layers]
        heights = [own.densities() @ term.coefs for own, (term, _) in zip(windows, layers)]
        peak = max((own.max() for own in heights), default=0.0) or 1.0
        # An atom's stem is its probability, so a density with little mass must not tower over it.
        masses = [1 - term.coefs[list(own.apart)].sum() for own, (term, _) in zip(windows, layers)]
        peak /= max([0.1, *masses])
        for own, height, (term, shade) in zip(windows, heights, layers):
            alpha = 0.3 if shade == PRIOR else 0.6
            pen.stairs(across(own.edges), _CHART * 0.95 * height / peak, floor, color=shade, alpha=alpha)
            for at, atom in own.apart.items():
                stem = [floor, floor - _CHART * 0.95 * term.coefs[at]]
                pen.line(across([atom] * 2), stem, 1.5, color=shade, marker="o", markevery=[1])
        if self.point is not None:
            pen.line(across([self.point] * 2), [floor, floor - _CHART * 0.95], 2, color=colour)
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
    sd = np.sqrt(max(term.coefs @ basis.moments(2, mean), 0.0))
    return f"{spell(rounded(mean, sd))} ± {spell(rounded(sd, sd))}" if sd else spell(mean)
