"""Plots over two continuous variables: heat maps, contours and surfaces."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.patheffects import withStroke

from ..engine import Term
from .lines import Style, named, scatter, set_axis
from .scene import Scene
from .words import assignment, percent

# Contours of a joint density enclose these shares of it.
ENCLOSED = (0.95, 0.8, 0.5, 0.2)


def _sides(scene: Scene) -> list[Hashable]:
    """Return the variables along x and y: a parent goes along x."""
    return list(scene.windows)[:: -1 if scene.conditional else 1]


def _heights(scene: Scene, term: Term) -> np.ndarray:
    """Return the function in each cell, with axes (y, x)."""
    x, y = _sides(scene)
    across = scene.windows[x].values() if scene.conditional else scene.windows[x].densities()
    return scene.windows[y].densities() @ term.ordered([y, x]).coefs @ across.T


def _finish(ax: Axes, scene: Scene) -> None:
    """Label the sides, and mark each atom, whose probability no density can show."""
    for side, variable in zip("xy", _sides(scene)):
        window = scene.windows[variable]
        set_axis(ax, side, variable, window)
        given = scene.conditional and side == "x"
        for at, atom in ({} if given else window.apart).items():
            note = f"P({assignment({variable: atom})}) = {_atom_share(scene, variable, at)}"
            if ax.name == "3d":
                ax.text2D(0, 1 - 0.05 * len(ax.texts), f"not shown: {note}", transform=ax.transAxes)  # type: ignore[attr-defined]
            else:
                rule = ax.axvline if side == "x" else ax.axhline
                rule(atom, color="C3", linewidth=3, label=note, clip_on=False, zorder=3)


def _atom_share(scene: Scene, variable: Hashable, at: int) -> str:
    term = scene.term.weighted(variable, np.arange(scene.term.axis(variable).size) == at)
    if not scene.conditional:
        return percent(float(term.summed(term.variables).coefs))
    parent = _sides(scene)[0]
    shares = term.ordered([*scene.discrete, parent]).coefs @ scene.windows[parent].values().T
    return " to ".join(dict.fromkeys([percent(shares.min()), percent(shares.max())]))


def heatmap(ax: Axes, scene: Scene, label: str | None, style: Style) -> None:
    """Draw the function as shades of one colour, under its data."""
    x, y = _sides(scene)
    heights = _heights(scene, scene.term)
    top = heights.max()
    if scene.conditional:
        # It may be far sharper at a few values of its parent, which would leave the rest blank.
        top = min(top, 1.5 * np.quantile(heights.max(axis=0), 0.8))
    look = {"cmap": "Blues", "rasterized": True} | ({} if "norm" in style else {"vmax": top or None})
    mesh = ax.pcolormesh(scene.windows[x].edges, scene.windows[y].edges, heights, **{**look, **style})
    extend = "max" if 0 < top < heights.max() else "neither"
    ax.figure.colorbar(mesh, ax=ax, label=label or scene.quantity, extend=extend)
    if scene.rows:
        scatter(ax, scene.rows, x, y, "C1")
    _finish(ax, scene)


def _levels(heights: np.ndarray, mass: float) -> dict[float, str]:
    """Return the heights above which lie the `ENCLOSED` shares of `mass`, in units of cells."""
    falling = np.sort(heights, axis=None)[::-1]
    at = np.minimum(falling.cumsum().searchsorted(mass * np.array(ENCLOSED)), falling.size - 1)
    return {float(level): f"{share:.0%}" for level, share in zip(falling[at], ENCLOSED)}


def contour(ax: Axes, scene: Scene, label: str | None, style: Style) -> None:
    """Draw contours for each combination of states; those of a joint density enclose stated shares of it."""
    x, y = _sides(scene)
    across, up = scene.windows[x], scene.windows[y]
    # Contours set the limits to their own.
    _finish(ax, scene)
    limits = ax.axis()
    for group in scene.groups(scene.discrete):
        (key,) = ax.plot([], [], label=named(label, group.label), color=style.get("color"))
        heights, colour = _heights(scene, group.term), key.get_color()
        look: Style = {"colors": [colour], "linewidths": 1.2}
        names: Any = "%.3g"
        if not (scene.conditional or "levels" in style or heights.min() < -1e-9 * heights.max()):
            drawn = group.term
            for variable, window in scene.windows.items():
                cells = ~np.isin(np.arange(window.basis.size), list(window.apart))
                drawn = drawn.weighted(variable, window.basis.integrals * cells)
            names = _levels(heights, float(drawn.coefs) / np.diff(across.edges)[0] / np.diff(up.edges)[0])
            look["levels"] = list(names)
        if np.ptp(heights) > 1e-9 * np.abs(heights).max() and min(heights.shape) > 1:
            own = {name: value for name, value in style.items() if name != "color"}
            look = {name: value for name, value in look.items() if name != "colors" or "cmap" not in own}
            lines = ax.contour(across.points, up.points, heights, **{**look, **own})
            for level in (level for level in lines.levels if level < heights.max()):
                shade = [to_rgba(colour, 0.09)]
                ax.contourf(across.points, up.points, heights, [level, heights.max()], colors=shade)
            if not group.label:
                # The halo keeps a label readable among the data.
                for words in ax.clabel(lines, fmt=names, fontsize=8):
                    words.set_path_effects([withStroke(linewidth=2.5, foreground="white")])
        elif heights.max() > 0:
            ax.fill_between(across.limits, *up.limits, color=colour, alpha=0.3)
        if group.rows:
            scatter(ax, group.rows, x, y, colour if group.label else "0.2")
    ax.axis(limits)


def surface(ax: Any, scene: Scene, label: str | None, style: Style) -> None:
    """Draw the function as a surface, with its data on the floor."""
    x, y = _sides(scene)
    grid = np.meshgrid(scene.windows[x].points, scene.windows[y].points)
    look: Style = {"rcount": 67, "ccount": 67, "linewidth": 0, "antialiased": False}
    look |= {} if "color" in style else {"cmap": "viridis"}
    ax.plot_surface(*grid, _heights(scene, scene.term), **{**look, **style})
    if scene.rows:
        scatter(ax, scene.rows, x, y, "0.2")
    ax.set_zlabel(label or scene.quantity, labelpad=12)
    ax.tick_params(axis="z", pad=6)
    ax.set_box_aspect(None, zoom=0.84)
    ax.locator_params(nbins=5)
    _finish(ax, scene)
