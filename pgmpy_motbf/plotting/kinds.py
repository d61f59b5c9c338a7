"""Each kind of plot of a factor: a function of (ax, scene, label, style). `kinds_of` says which suit a scene."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.patheffects import withStroke
from matplotlib.ticker import MaxNLocator

from ..bases import REAL, Curves
from ..engine import Term
from .scene import Bounds, Rows, Scene, turnbull
from .windows import Window, equal_count_bins, joined
from .words import Style, assignment, percent, rounded, text

# Contours of a joint density enclose these fractions of it.
ENCLOSED = (0.95, 0.8, 0.5, 0.2)
# More stems than this would be a thicket, so the steps are drawn as stairs.
_MAX_STEMS = 25
# The probability of an atom below which its label would round to 0.0%.
_LEAST_ATOM = 5e-4
# The width and height of an atom's label, as fractions of the Axes.
_LABEL_SIZE = 0.1, 0.045
# A conditional may be far sharper at a few values of its parent, which would leave the rest of a heat map blank. The
# colours end at this multiple of this quantile of its peaks.
_COLOUR_HEADROOM, _TYPICAL_PEAK = 1.5, 0.8
_POOLED_DATA: Style = {"color": "0.6", "alpha": 0.45, "label": "data"}
_DASHES = ("-", "--", ":", "-.")


def kinds_of(scene: Scene) -> dict[str, Callable[[Any, Scene, str | None, Style], None]]:
    """Return the ways to draw a scene, the default first."""
    if not scene.windows:
        return {"bars": bars}
    if len(scene.windows) == 1:
        discrete_child = scene.conditional and scene.term.variables[0] not in scene.windows
        return {"curves": probabilities if discrete_child else densities}
    alone = {} if scene.discrete else {"heatmap": heatmap, "surface": surface}
    if scene.conditional:
        return {**alone, "bands": bands, "curves": slices, "contour": contour}
    if scene.stepped:
        return {**alone, "contour": contour}
    return {"contour": contour, **alone}


def bars(ax: Axes, scene: Scene, label: str | None, style: Style) -> None:
    """Draw a bar for each state of the first variable and each combination of the others."""
    variable, *others = scene.discrete
    states: Any = scene.term.axes[0]
    groups = list(scene.groups(others))
    for number, group in enumerate(groups):
        x = np.arange(states.size) + 0.8 * ((number + 0.5) / len(groups) - 0.5)
        look = {"label": _named(label, group.label), "width": 0.8 / len(groups), "alpha": 0.7}
        ax.bar(x, group.term.coefs, **{**look, **style})
        if len(codes := group.rows.get(variable, np.empty(0))):
            count = len(codes if scene.conditional else scene.rows[variable])
            frequencies = np.bincount(codes.astype(int), minlength=states.size) / count
            ax.plot(
                x, frequencies, "o", color="0.2", markerfacecolor="none", label=None if number else "data"
            )
    ax.set_xticks(range(states.size), map(text, states.names), rotation=90 if states.size > 8 else 0)
    ax.set(xlabel=text(variable), ylabel="probability")


def densities(ax: Axes, scene: Scene, label: str | None, style: Style) -> None:
    """Draw the density of one continuous variable for each combination of states, over its data."""
    ((variable, window),) = scene.windows.items()
    # Steps are drawn as probabilities, unless densities are already there; and the other way round.
    unit, before = window.basis.recording.unit, ax.get_ylabel()
    by_step = unit and (before == "probability" or (window.stepped and before != "density"))
    scale = unit if by_step else 1.0
    for group in scene.groups(scene.discrete):
        colour = _density(ax, window, group.term.coefs, scale, {"label": _named(label, group.label), **style})
        if len(values := group.rows.get(variable, np.empty(0))):
            count = len(values if scene.conditional else scene.rows[variable])
            look = {"color": colour, "alpha": 0.25} if group.label else _POOLED_DATA
            bounds = group.rows.get(Bounds(variable))
            values, weights = (values, np.ones(len(values))) if bounds is None else turnbull(*bounds.T)
            _histogram(ax, window, values, weights, count, scale, zorder=0, **look)
    _set_axis(ax, "x", variable, window)
    ax.set_ylabel("probability" if by_step else "density")


def _density(ax: Axes, window: Window, coefs: np.ndarray, scale: float, style: Style) -> Any:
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
    width, atoms = window.upper - window.lower, sorted(window.atoms, key=lambda at: -coefs[at])
    # Room for the atoms' mass, spread evenly: a density of next to no mass must not fill the plot.
    ax.update_datalim([(0, scale * coefs[atoms].sum() / width)], updatex=False)
    for at in (at for at in atoms if coefs[at] > _LEAST_ATOM):
        _stem(ax, window.atoms[at], coefs[at], line.get_color(), width)
    return line.get_color()


def _stem(ax: Axes, atom: float, probability: float, colour: Any, width: float) -> None:
    """Draw an atom on a scale on which the height of the Axes is 100%, and label it unless that hides a label."""
    along, top = ax.get_xaxis_transform(), min(probability, 1.0)
    ax.plot([atom] * 2, [0, top], "-o", markevery=[1], color=colour, transform=along, clip_on=False)
    labelled = np.reshape([getattr(note, "xy", (np.inf, 0)) for note in ax.texts], (-1, 2))
    if (np.abs(labelled - (atom, top)) / (width, 1) < _LABEL_SIZE).all(axis=1).any():
        return
    backing = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 1}
    look: Style = {"color": colour, "va": "center", "bbox": backing}
    ax.annotate(percent(probability), (atom, top), (6, 0), along, "offset points", **look)


def _histogram(
    ax: Axes, window: Window, values: np.ndarray, weights: np.ndarray, count: int, scale: float, **style: Any
) -> None:
    """Draw weighted `values` as their part of the density of `count` rows. Bins hold whole steps."""
    for atom in window.atoms.values():
        off = values != atom
        frequency, values, weights = weights[~off].sum() / count, values[off], weights[off]
        look: Style = {**style, "label": None, "linewidth": 7, "solid_capstyle": "butt"}
        ax.plot([atom] * 2, [0, frequency], transform=ax.get_xaxis_transform(), **look)
    recording, edges = window.basis.recording, window.edges
    if not window.stepped:
        # Twice the bins of Rice's rule, since the window is wider than most of the data.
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


def slices(ax: Axes, scene: Scene, label: str | None, style: Style) -> None:
    """Draw a conditional density at a few values of its continuous parent."""
    (child, child_window), (parent, window) = scene.windows.items()
    count = 5 if not scene.discrete else 2
    places = np.interp((np.arange(count) + 0.5) / count, [0, 1], [window.lower, window.upper])
    places = np.array([rounded(place, window.upper - window.lower) for place in places])
    for place in np.union1d(window.basis.recording.round(places), window.basis.recording.atoms).tolist():
        term = scene.term.weighted(parent, window.basis.design(np.array([place]))[0])
        cut = replace(scene, term=term, windows={child: child_window}, rows={})
        densities(ax, cut, _named(label, assignment({parent: place})), style)


def bands(ax: Axes, scene: Scene, label: str | None, style: Style) -> None:
    """Draw the median and the middle 50% and 90% of a conditional against its continuous parent."""
    (child, child_window), (parent, window) = scene.windows.items()
    lower, upper = window.basis.domain
    inside = window.points[(window.points >= lower) & (window.points <= upper)]
    x = np.concatenate([inside, list(window.atoms.values())])
    smooth, apart = slice(len(inside)), slice(len(inside), None)
    for group in scene.groups(scene.discrete):
        curves = Curves.of(child_window.basis, window.basis.design(x) @ group.term.coefs.T)
        if not child_window.stepped:
            # Steps too fine to be drawn would only make the lines ragged.
            curves = Curves(curves.edges, curves.series, curves.atoms, REAL)
        quantiles = np.array([curves.ppf(np.full(len(x), q)) for q in (0.5, 0.25, 0.75, 0.05, 0.95)])
        (line,) = ax.plot(inside, quantiles[0, smooth], **{"label": _named(label, group.label), **style})
        colour = line.get_color()
        for pair, width in zip(quantiles[1:].reshape(2, 2, -1), (4, 1)):
            ax.fill_between(inside, *pair[:, smooth], color=colour, alpha=0.15, linewidth=0)
            ax.vlines(x[apart], *pair[:, apart], color=colour, linewidth=width)
        ax.plot(x[apart], quantiles[0, apart], "o", color=colour)
        if group.rows:
            _scatter(ax, group.rows, parent, child, colour)
    _set_axis(ax, "x", parent, window)
    _set_axis(ax, "y", child, child_window)
    ax.set_ylabel(f"{text(child)} (median, 50% and 90%)")


def probabilities(ax: Axes, scene: Scene, label: str | None, style: Style) -> None:
    """Draw the probability of each state against a continuous parent, with its frequencies in bins of the data."""
    ((parent, window),) = scene.windows.items()
    child, *others = scene.discrete
    states: Any = scene.term.axes[0]
    # With two states, one curve says it all.
    codes = range(states.size)[-1 if states.size == 2 else 0 :]
    colours: dict[int, Any] = {}
    for number, group in enumerate(scene.groups(others)):
        for code in codes:
            name = assignment({child: states.names[code]}) + (f" | {group.label}" if group.label else "")
            look = {"label": _named(label, name), "marker": "." if window.stepped else None}
            if len(codes) > 1:
                look |= {"color": colours.get(code), "linestyle": _DASHES[number % len(_DASHES)]}
            coefs = group.term.coefs[code]
            (line,) = ax.plot(window.points, window.values() @ coefs, **{**look, **style})
            colours[code] = colour = line.get_color()
            ax.plot(list(window.atoms.values()), coefs[list(window.atoms)], "D", color=colour)
            if group.rows:
                placed = np.isfinite(group.rows.get(Bounds(parent), group.rows[parent][:, None])).all(axis=1)
                x, hits = group.rows[parent][placed], group.rows[child][placed] == code
                means = [[values[rows].mean() for rows in equal_count_bins(x)] for values in (x, hits)]
                ax.plot(*means, "o", color=colour, markerfacecolor="none", markersize=5)
    _set_axis(ax, "x", parent, window)
    ax.set(ylabel="probability", ylim=(-0.02, 1.02))


def heatmap(ax: Axes, scene: Scene, label: str | None, style: Style) -> None:
    """Draw the function as shades of one colour, under its data."""
    x, y = _sides(scene)
    heights = _heights(scene, scene.term)
    top = heights.max()
    if scene.conditional:
        top = min(top, _COLOUR_HEADROOM * np.quantile(heights.max(axis=0), _TYPICAL_PEAK))
    look = {"cmap": "Blues", "rasterized": True} | ({} if "norm" in style else {"vmax": top or None})
    mesh = ax.pcolormesh(scene.windows[x].edges, scene.windows[y].edges, heights, **{**look, **style})
    extend = "max" if 0 < top < heights.max() else "neither"
    ax.figure.colorbar(mesh, ax=ax, label=label or _formula(scene), extend=extend)
    if scene.rows:
        _scatter(ax, scene.rows, x, y, "C1")
    _label_plane(ax, scene)


def contour(ax: Axes, scene: Scene, label: str | None, style: Style) -> None:
    """Draw contours for each combination of states; those of a joint density enclose stated fractions of it."""
    x, y = _sides(scene)
    across, up = scene.windows[x], scene.windows[y]
    # Contours set the limits to their own.
    _label_plane(ax, scene)
    limits = ax.axis()
    for group in scene.groups(scene.discrete):
        (key,) = ax.plot([], [], label=_named(label, group.label), color=style.get("color"))
        heights, colour = _heights(scene, group.term), key.get_color()
        if np.ptp(heights) > 1e-9 * np.abs(heights).max() and min(heights.shape) > 1:
            by_mass = not (scene.conditional or "levels" in style or heights.min() < -1e-9 * heights.max())
            levels = _enclosing_levels(scene, group.term, heights) if by_mass else {}
            look: Style = {"colors": None if "cmap" in style else [colour], "levels": list(levels) or None}
            look |= {"linewidths": 1.2} | {name: value for name, value in style.items() if name != "color"}
            lines = ax.contour(across.points, up.points, heights, **look)
            for level in (level for level in lines.levels if level < heights.max()):
                shade = [to_rgba(colour, 0.09)]
                ax.contourf(across.points, up.points, heights, [level, heights.max()], colors=shade)
            if not group.label:
                # The halo keeps a label readable among the data.
                for words in ax.clabel(lines, fmt=levels or "%.3g", fontsize=8):
                    words.set_path_effects([withStroke(linewidth=2.5, foreground="white")])
        elif heights.max() > 0:
            ax.fill_between(across.limits, *up.limits, color=colour, alpha=0.3)
        if group.rows:
            _scatter(ax, group.rows, x, y, colour if group.label else "0.2")
    ax.axis(limits)


def _enclosing_levels(scene: Scene, term: Term, heights: np.ndarray) -> dict[float, str]:
    """Return the heights above which lie the `ENCLOSED` fractions of a density without its atoms, with labels."""
    for variable, window in scene.windows.items():
        smooth = ~np.isin(np.arange(window.basis.size), list(window.atoms))
        term = term.weighted(variable, window.basis.integrals * smooth / np.diff(window.edges)[0])
    falling = np.sort(heights, axis=None)[::-1]
    at = np.minimum(falling.cumsum().searchsorted(term.coefs * np.array(ENCLOSED)), falling.size - 1)
    return {float(level): f"{fraction:.0%}" for level, fraction in zip(falling[at], ENCLOSED)}


def surface(ax: Any, scene: Scene, label: str | None, style: Style) -> None:
    """Draw the function as a surface, with its data on the floor."""
    x, y = _sides(scene)
    grid = np.meshgrid(scene.windows[x].points, scene.windows[y].points)
    look: Style = {"rcount": 67, "ccount": 67, "linewidth": 0, "antialiased": False}
    look |= {} if "color" in style else {"cmap": "viridis"}
    ax.plot_surface(*grid, _heights(scene, scene.term), **{**look, **style})
    if scene.rows:
        _scatter(ax, scene.rows, x, y, "0.2")
    ax.set_zlabel(label or _formula(scene), labelpad=12)
    ax.tick_params(axis="z", pad=6)
    ax.set_box_aspect(None, zoom=0.84)
    ax.locator_params(nbins=5)
    _label_plane(ax, scene)


def _sides(scene: Scene) -> list[Hashable]:
    """Return the variables along x and y: a parent goes along x."""
    return list(scene.windows)[:: -1 if scene.conditional else 1]


def _heights(scene: Scene, term: Term) -> np.ndarray:
    """Return the function in each cell, with axes (y, x)."""
    x, y = _sides(scene)
    across = scene.windows[x].values() if scene.conditional else scene.windows[x].densities()
    return scene.windows[y].densities() @ term.ordered([y, x]).coefs @ across.T


def _label_plane(ax: Axes, scene: Scene) -> None:
    """Label the sides, and mark each atom, whose probability no density can show."""
    for side, variable in zip("xy", _sides(scene)):
        window = scene.windows[variable]
        _set_axis(ax, side, variable, window)
        given = scene.conditional and side == "x"
        for at, atom in ({} if given else window.atoms).items():
            note = f"P({assignment({variable: atom})}) = {_atom_probability(scene, variable, at)}"
            if ax.name == "3d":
                ax.text2D(0, 1 - 0.05 * len(ax.texts), f"not shown: {note}", transform=ax.transAxes)  # type: ignore[attr-defined]
            else:
                rule = ax.axvline if side == "x" else ax.axhline
                rule(atom, color="C3", linewidth=3, label=note, clip_on=False, zorder=3)


def _atom_probability(scene: Scene, variable: Hashable, at: int) -> str:
    term = scene.term.weighted(variable, np.arange(scene.term.axis(variable).size) == at)
    if not scene.conditional:
        return percent(float(term.summed(term.variables).coefs))
    parent = _sides(scene)[0]
    masses = term.ordered([*scene.discrete, parent]).coefs @ scene.windows[parent].values().T
    return " to ".join(dict.fromkeys([percent(masses.min()), percent(masses.max())]))


def _formula(scene: Scene) -> str:
    """Name the density of two variables."""
    return f"f({(' | ' if scene.conditional else ', ').join(map(text, scene.windows))})"


def _named(label: str | None, group: str) -> str | None:
    """Return the legend entry of one group of a labelled plot."""
    return ": ".join(filter(None, [label, group])) or None


def _set_axis(ax: Axes, side: str, variable: Any, window: Window) -> None:
    """Label side "x" or "y" and show `window` along it, as well as any limits that were set before."""
    limits, margin = window.limits, 0.02 * (window.upper - window.lower)
    limits = joined(limits, *((atom - margin, atom + margin) for atom in window.atoms.values()))
    if not getattr(ax, f"get_autoscale{side}_on")():
        limits = joined(limits, getattr(ax, f"get_{side}lim")())
    ax.set(**{f"{side}label": text(variable), f"{side}lim": limits})
    if window.stepped and window.basis.recording.unit % 1 == 0:
        getattr(ax, f"{side}axis").set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))


def _scatter(ax: Axes, rows: Rows, across: Hashable, up: Hashable, colour: Any) -> None:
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
