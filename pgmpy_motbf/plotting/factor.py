"""The plot of a factor: choosing a kind, drawing it over any prior, and adding the title and legend."""

from collections.abc import Mapping
from math import prod
from typing import Any

from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.cbook import normalize_kwargs
from matplotlib.lines import Line2D
from matplotlib.ticker import ScalarFormatter

from .kinds import kinds_of
from .scene import Scene, compose
from .words import Style, assignment, text

# A legend longer than this hides the plot.
MAX_CURVES = 30
# The entries of a legend that fit inside a plot, and in one column beside it.
_INSIDE, _COLUMN = 4, 21


def plot_factor(
    factor: Any,
    data: Any,
    ax: Axes | None,
    kind: str | None,
    label: str | None,
    prior: Any,
    at: Mapping,
    domains: Mapping,
    style: Style,
) -> Axes:
    """Draw a factor; `MoTBFFactor.plot` describes the arguments."""
    scene = compose(factor, data, at, domains)
    kinds = kinds_of(scene)
    kind = next(iter(kinds)) if kind is None else kind
    if kind not in kinds:
        crowded = scene.discrete and len(scene.windows) > 1
        remedy = f" Hold {scene.discrete} with `at` for more." if crowded else ""
        raise ValueError(f"`kind` is one of {list(kinds)} for this factor; got {kind!r}.{remedy}")
    count = prod(scene.term.axis(variable).size for variable in scene.discrete[kind == "bars" :])
    if count > MAX_CURVES:
        raise ValueError(
            f"{scene.discrete} have {count} combinations of states, and a plot shows {MAX_CURVES} at most. "
            "Hold some with at={variable: state}."
        )
    before = None if prior is None else _prior_scene(prior, scene, kind, domains)
    if ax is None:
        ax = pyplot.figure(layout="constrained").add_subplot(projection="3d" if kind == "surface" else None)
    elif (ax.name == "3d") != (kind == "surface"):
        raise ValueError('A surface, and only a surface, needs an Axes made with projection="3d".')

    if before:
        dashed = {"linestyle": "--"} if kind == "curves" and not before.stepped else {}
        kinds[kind](ax, before, "prior", {**dashed, **({} if count > 1 else {"color": "0.5"})})
        label = "posterior" if label is None else label
    style = normalize_kwargs(style, Line2D) if kind in ("curves", "bands") else style
    kinds[kind](ax, scene, None if label is None else text(label), style)
    if isinstance(numbers := ax.xaxis.get_major_formatter(), ScalarFormatter):
        # Side by side, labels of six digits run into one another.
        numbers.set_powerlimits((-4, 5))
    if scene.held:
        ax.set_title(f"at {assignment(scene.held)}", fontsize="medium", wrap=True)
    _legend(ax, headroom=len(scene.windows) < 2)
    return ax


def _legend(ax: Axes, headroom: bool) -> None:
    """Put a long legend beside the plot, and a short one in it, with `headroom` so that it hides no peak."""
    entries = len(ax.get_legend_handles_labels()[1])
    look: Style = {"fontsize": "small", "ncols": 1 + entries // _COLUMN, "framealpha": 0.7}
    if entries > _INSIDE:
        ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, **look)
    elif entries:
        ax.legend(**look)
        if headroom:
            ax.set_ymargin(0.05 + 0.08 * entries)


def _prior_scene(prior: Any, scene: Scene, kind: str, domains: Mapping) -> Scene:
    shown = [*scene.term.variables, *scene.held]
    if not hasattr(prior, "_dense") or set(prior.variables) != set(shown):
        raise ValueError(f"`prior` must be an MoTBFFactor over the same variables, {shown}; got {prior!r}.")
    if kind in ("heatmap", "surface"):
        raise ValueError(f"One {kind} would hide the other; use kind='contour' with `prior`.")
    return compose(prior, None, scene.held, domains, scene.term.variables)
