"""Plots against one variable: densities, probabilities and bands."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ..bases import REAL, Curves
from .scene import Bounds, Rows, Scene
from .turnbull import turnbull
from .windows import Window, joined
from .words import assignment, percent, rounded, text

Style = dict[str, Any]

_POOLED_DATA: Style = {"color": "0.6", "alpha": 0.45, "label": "data"}
# More stems than this would be a thicket, so the steps are drawn as stairs.
_MAX_STEMS = 25
_DASHES = ("-", "--", ":", "-.")


def named(label: str | None, group: str) -> str | None:
    """Return the legend entry of one group of a labelled plot."""
    return ": ".join(filter(None, [label, group])) or None


def set_axis(ax: Axes, side: str, variable: Any, window: Window) -> None:
    """Label side "x" or "y" and show `window` along it, as well as any limits that were set before."""
    limits, margin = window.limits, 0.02 * (window.upper - window.lower)
    limits = joined(limits, *((atom - margin, atom + margin) for atom in window.apart.values()))
    if not getattr(ax, f"get_autoscale{side}_on")():
        limits = joined(limits, getattr(ax, f"get_{side}lim")())
    ax.set(**{f"{side}label": text(variable), f"{side}lim": limits})
    if window.stepped and window.basis.recording.unit % 1 == 0:
        getattr(ax, f"{side}axis").set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))


def scatter(ax: Axes, rows: Rows, across: Hashable, up: Hashable, colour: Any) -> None:
    """Draw rows of data, more faintly the more there are. A value past a limit is a triangle that points past it."""
    x, y = rows[across], rows[up]
    markers = np.full(len(x), "o")
    for variable, arrows in (across, "<>"), (up, "v^"):
        for unbounded, arrow in zip(np.isinf(rows.get(Bounds(variable), np.zeros((len(x), 2)))).T, arrows):
            markers[unbounded] = arrow
    alpha = float(np.clip(12 / np.sqrt(len(x) + 1), 0.05, 0.6))
    look: Style = {"color": colour, "alpha": alpha, "linewidths": 0, "zorder": 2, "rasterized": len(x) > 2000}
    for marker in np.unique(markers).tolist():
        ax.scatter(
            x[markers == marker], y[markers == marker], s=7 if marker == "o" else 18, marker=marker, **look
        )


def _stem(ax: Axes, atom: float, share: float, colour: Any) -> None:
    """Draw an atom. It is a probability and not a density, so its scale is the height of the Axes."""
    along, top = ax.get_xaxis_transform(), min(share, 1.0)
    ax.plot([atom] * 2, [0, top], "-o", markevery=[1], color=colour, transform=along, clip_on=False)
    backing = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 1}
    look: Style = {"color": colour, "va": "center", "bbox": backing}
    ax.annotate(percent(share), (atom, top), (6, 0), along, "offset points", **look)


def _histogram(
    ax: Axes, window: Window, values: np.ndarray, weights: np.ndarray, count: int, scale: float, **style: Any
) -> None:
    """Draw weighted `values` as their part of the density of `count` rows. Bins hold whole steps."""
    for atom in window.apart.values():
        off = values != atom
        share, values, weights = weights[~off].sum() / count, values[off], weights[off]
        look: Style = {**style, "label": None, "linewidth": 7, "solid_capstyle": "butt"}
        ax.plot([atom] * 2, [0, share], transform=ax.get_xaxis_transform(), **look)
    recording, edges = window.basis.recording, window.edges
    if not window.stepped:
        width = (window.upper - window.lower) / np.clip(round(4 * count ** (1 / 3)), 10, 80)
        # Bins that hold different numbers of recorded values would show a comb that is not there.
        gaps = np.diff(np.unique(values))
        unit = recording.unit or gaps.min(initial=width)
        width = max(width, np.quantile(gaps, 0.75)) if len(values) > 3 * len(gaps) > 0 else width
        width = unit * max(round(width / unit), 1)
        start = values.min(initial=window.upper) - unit / 2
        start -= width * np.ceil((start - window.lower) / width)
        edges = np.arange(start, window.upper + width, width)
    masses = np.histogram(values, edges, weights=weights)[0]
    ax.stairs(scale * masses / (count * np.diff(edges)), edges, fill=True, **style)


def density(ax: Axes, window: Window, coefs: np.ndarray, scale: float, style: Style) -> Any:
    """Draw one density times `scale`, with its steps and atoms, and return its colour."""
    stepped = window.stepped
    x, y = (window.points, window.densities() @ (scale * coefs)) if stepped else window.outline(scale * coefs)
    if stepped and len(x) <= _MAX_STEMS:
        dots: Style = {"marker": "o", "markersize": 4, "linestyle": "none", **style}
        (line,) = ax.plot(x, y, **dots)
        ax.vlines(x, 0, y, color=line.get_color(), linewidth=1.2, alpha=0.7)
    else:
        (line,) = ax.plot(x, y, **{"drawstyle": "steps-mid" if stepped else "default", **style})
        shade: Style = {"color": line.get_color(), "alpha": 0.12, "linewidth": 0}
        ax.fill_between(x, y, step="mid" if stepped else None, **shade)
    line.sticky_edges.y.append(0.0)
    for at, atom in window.apart.items():
        if coefs[at] > 5e-4:
            _stem(ax, atom, coefs[at], line.get_color())
    return line.get_color()


def densities(ax: Axes, scene: Scene, label: str | None, style: Style) -> None:
    """Draw the density of one continuous variable for each combination of states, over its data."""
    ((variable, window),) = scene.windows.items()
    # Steps are drawn as probabilities, unless densities are already there; and the other way round.
    unit, before = window.basis.recording.unit, ax.get_ylabel()
    by_step = unit and (before == "probability" or (window.stepped and before != "density"))
    scale = unit if by_step else 1.0
    for group in scene.groups(scene.discrete):
        colour = density(ax, window, group.term.coefs, scale, {"label": named(label, group.label), **style})
        if len(values := group.rows.get(variable, np.empty(0))):
            count = len(values if scene.conditional else scene.rows[variable])
            look = {"color": colour, "alpha": 0.25} if group.label else _POOLED_DATA
            bounds = group.rows.get(Bounds(variable))
            values, weights = (values, np.ones(len(values))) if bounds is None else turnbull(*bounds.T)
            _histogram(ax, window, values, weights, count, scale, zorder=0, **look)
    set_axis(ax, "x", variable, window)
    ax.set_ylabel("probability" if by_step else "density")


def slices(ax: Axes, scene: Scene, label: str | None, style: Style) -> None:
    """Draw a conditional density at a few values of its continuous parent."""
    (child, own), (parent, window) = scene.windows.items()
    count = 5 if not scene.discrete else 2
    places = np.interp((np.arange(count) + 0.5) / count, [0, 1], [window.lower, window.upper])
    places = np.array([rounded(place, window.upper - window.lower) for place in places])
    for place in np.union1d(window.basis.recording.round(places), window.basis.recording.atoms).tolist():
        term = scene.term.weighted(parent, window.basis.design(np.array([place]))[0])
        cut = replace(scene, term=term, windows={child: own}, rows={})
        densities(ax, cut, named(label, assignment({parent: place})), style)


def bands(ax: Axes, scene: Scene, label: str | None, style: Style) -> None:
    """Draw the median and the middle 50% and 90% of a conditional against its continuous parent."""
    (child, own), (parent, window) = scene.windows.items()
    lower, upper = window.basis.domain
    inside = window.points[(window.points >= lower) & (window.points <= upper)]
    x = np.concatenate([inside, list(window.apart.values())])
    smooth, apart = slice(len(inside)), slice(len(inside), None)
    for group in scene.groups(scene.discrete):
        curves = Curves.of(own.basis, window.basis.design(x) @ group.term.coefs.T)
        if not own.stepped:
            # Steps too fine to be drawn would only make the lines ragged.
            curves = Curves(curves.edges, curves.series, curves.atoms, REAL)
        quantiles = np.array([curves.ppf(np.full(len(x), q)) for q in (0.5, 0.25, 0.75, 0.05, 0.95)])
        (line,) = ax.plot(inside, quantiles[0, smooth], **{"label": named(label, group.label), **style})
        colour = line.get_color()
        for pair, width in zip(quantiles[1:].reshape(2, 2, -1), (4, 1)):
            ax.fill_between(inside, *pair[:, smooth], color=colour, alpha=0.15, linewidth=0)
            ax.vlines(x[apart], *pair[:, apart], color=colour, linewidth=width)
        ax.plot(x[apart], quantiles[0, apart], "o", color=colour)
        if group.rows:
            scatter(ax, group.rows, parent, child, colour)
    set_axis(ax, "x", parent, window)
    set_axis(ax, "y", child, own)
    ax.set_ylabel(f"{text(child)} (median, 50% and 90%)")


def probabilities(ax: Axes, scene: Scene, label: str | None, style: Style) -> None:
    """Draw the probability of each state against a continuous parent, with the shares seen in the data."""
    ((parent, window),) = scene.windows.items()
    child, *others = scene.discrete
    states: Any = scene.term.axes[0]
    # With two states, one curve says it all.
    codes = range(states.size)[-1 if states.size == 2 else 0 :]
    colours: dict[int, Any] = {}
    for number, group in enumerate(scene.groups(others)):
        for code in codes:
            name = assignment({child: states.names[code]}) + (f" | {group.label}" if group.label else "")
            look = {"label": named(label, name), "marker": "." if window.stepped else None}
            if len(codes) > 1:
                look |= {"color": colours.get(code), "linestyle": _DASHES[number % len(_DASHES)]}
            coefs = group.term.coefs[code]
            (line,) = ax.plot(window.points, window.values() @ coefs, **{**look, **style})
            colours[code] = colour = line.get_color()
            ax.plot(list(window.apart.values()), coefs[list(window.apart)], "D", color=colour)
            if group.rows:
                placed = np.isfinite(group.rows.get(Bounds(parent), group.rows[parent][:, None])).all(axis=1)
                _shares(ax, group.rows[parent][placed], group.rows[child][placed] == code, colour)
    set_axis(ax, "x", parent, window)
    ax.set(ylabel="probability", ylim=(-0.02, 1.02))


def _shares(ax: Axes, x: np.ndarray, hits: np.ndarray, colour: Any) -> None:
    """Draw the share of hits in bins of `x` that hold about equally many rows."""
    if len(x):
        cuts = np.quantile(x, np.linspace(0, 1, int(np.clip(len(x) // 25, 1, 12)) + 1)[1:-1])
        bins = np.unique(cuts.searchsorted(x), return_inverse=True)[1]
        means = (np.bincount(bins, values) / np.bincount(bins) for values in (x, hits))
        ax.plot(*means, "o", color=colour, markerfacecolor="none", markersize=5)


def bars(ax: Axes, scene: Scene, label: str | None, style: Style) -> None:
    """Draw a bar for each state of the first variable and each combination of the others."""
    variable, *others = scene.discrete
    states: Any = scene.term.axes[0]
    groups = list(scene.groups(others))
    for number, group in enumerate(groups):
        x = np.arange(states.size) + 0.8 * ((number + 0.5) / len(groups) - 0.5)
        look = {"label": named(label, group.label), "width": 0.8 / len(groups), "alpha": 0.7}
        ax.bar(x, group.term.coefs, **{**look, **style})
        if len(codes := group.rows.get(variable, np.empty(0))):
            count = len(codes if scene.conditional else scene.rows[variable])
            shares = np.bincount(codes.astype(int), minlength=states.size) / count
            ax.plot(x, shares, "o", color="0.2", markerfacecolor="none", label=None if number else "data")
    ax.set_xticks(range(states.size), map(text, states.names), rotation=90 if states.size > 8 else 0)
    ax.set(xlabel=text(variable), ylabel="probability")
