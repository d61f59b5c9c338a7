"""What is to be learned in time: an estimator's settings, checked; a frame, typed; and a fitter for each CPD."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from ..bases import Reals
from ..cpds import DeterministicCPD, FunctionCPD
from ..data import Column, encode
from ..data.labels import find_columns, unmasked
from ..estimators import HybridEM, HybridEstimator
from ..estimators.reading import DeclaredTypes
from ..factors.factor import name_list
from ..learners.gaussian import without_atoms
from ..learners.methods import check_options
from ..model.graph import known_axes
from .fitters import Fitter
from .sampling import with_formulas
from .series import Series, as_series, check_steps
from .slices import Node, Slices
from .units import suiting_unit

_NOT_IN_TIME = "tied", "priors", "equivalent_sample_size", "weighting", "shared_variance", "m_step_estimator"
# From this many series on, their first steps are enough to learn the first slice from.
_MANY_SERIES = 30

Types = dict[Hashable, Column]


@dataclass
class Problem:
    """A learning problem. `static` is a copy of the two slices, on which CPDs are tried.

    Attributes
    ----------
    hidden : list
        The latents that are not formulas of known values, parents first.
    fixed : dict
        The CPDs that stay as they are.
    """

    static: Any
    settings: HybridEM
    series: Series
    types: Types
    hidden: list[Hashable]
    fixed: dict[Node, Any]

    @cached_property
    def anchors(self) -> dict[Hashable, Hashable]:
        """For each continuous latent whose scale no fixed CPD sets, the first column that is its child in the slice."""
        anchors, latents = dict[Hashable, Hashable](), {name for name, _ in self.static.latents}
        scaled = {name for cpd in self.fixed.values() for name, _ in cpd.variables}
        numbers = [name for name, column in self.types.items() if not column.states]
        for name in (name for name in numbers if name in latents - scaled):
            free = set(numbers) - latents - set(anchors.values())
            anchors.update([(name, child) for child, _ in self.static.succ[name, 1] if child in free][:1])
        return anchors

    @cached_property
    def scales(self) -> dict[Hashable, tuple[float, float]]:
        """About the mean and standard deviation of each number."""
        static, scales = self.static, dict.fromkeys(self.types, (0.0, 1.0))
        for name, values in self.series.values.items():
            if not self.types[name].states and len(known := values[~np.isnan(values)]):
                scales[name] = known.mean(), known.std() or abs(known[0]) or 1.0
        scales.update({name: scales[child] for name, child in self.anchors.items()})
        for name in (name for name in self.hidden if not self.types[name].states):
            children = [v for at in (0, 1) for v in static.succ[name, at] if v[1] and v[0] not in self.hidden]
            if fixed := [child for child in dict.fromkeys(children) if child in self.fixed]:
                blank = self._slices(self._fitters(scales), {})
                scales[name] = suiting_unit(blank, self.series, name, fixed, scales)
        return scales

    @cached_property
    def fitters(self) -> list[Fitter]:
        """One for each CPD that is learned."""
        return self._fitters(self.scales)

    def _fitters(self, scales: Mapping[Hashable, tuple[float, float]]) -> list[Fitter]:
        static, types, fitters = self.static, self.types, []
        for name, at in (node for node in static if node not in self.fixed):
            family, is_hidden = [(name, at), *static.pred[name, at]], (name, at) in static.latents
            twin = [(v, 1 - at) for v, _ in family]
            if _is_temporal(static, name):
                # A few first rows cannot give a density, so it is that of all rows. A hidden state can be counted.
                is_counted = is_hidden and types[name].states and len(family) == 1
                alone = at or is_counted or self.series.starts.sum() >= _MANY_SERIES
                families, nodes = [family] if alone else [family, twin], family[:1]
            elif at:
                families, nodes = [family, twin], [family[0], twin[0]]
            else:
                continue
            columns = [replace(types[v[0]].take(slice(0)), name=v, intervals=None) for v in family]
            anchor = [k for k, (v, slice_) in enumerate(family) if slice_ and self.anchors.get(v) == name]
            units, smoothing = np.array([scales[v] for v, _ in family]), self.settings.smoothing
            fitters.append(Fitter(families, nodes, columns, units, is_hidden, smoothing, *anchor))
        return fitters

    def slices(self, learned: Mapping[Fitter, Any]) -> Slices:
        """Return the checked slices with these CPDs, and blank ones for any other fitters."""
        return self._slices(self.fitters, learned)

    def _slices(self, fitters: Iterable[Fitter], learned: Mapping[Fitter, Any]) -> Slices:
        cpds = dict(self.fixed)
        for fitter in fitters:
            cpds.update(fitter.shared(learned[fitter] if fitter in learned else fitter.blank()))
        self.static._cpds = {node: cpds[node] for node in self.static}
        return Slices.of(self.static)


def _settings(estimator: Any) -> HybridEM:
    if not isinstance(estimator, HybridEstimator | HybridEM | None):
        raise TypeError(
            f"Pass an estimator instance, such as HybridEstimator(method=...); got {estimator!r}."
        )
    settings: Any = estimator or HybridEM()
    if isinstance(settings, HybridEstimator):
        settings = HybridEM(**settings.get_params(deep=False))
    check_options(settings.method, settings.basis, {"degree": settings.degree})
    if wrong := [name for name in _NOT_IN_TIME if getattr(settings, name) is not None]:
        raise ValueError(
            f"`{wrong[0]}` does not apply to a network in time. Leave it out, or fit `unroll(steps)`."
        )
    for name in "max_iter", "n_init":
        check_steps(getattr(settings, name), name)
    given = settings.init_cpds or {}
    if not isinstance(given, Mapping) or any(getattr(cpd, "variable", None) != v for v, cpd in given.items()):
        raise ValueError(f"In time, `init_cpds` is a dict from a node to its own CPD; got {given!r}.")
    return settings


def _names(static: Any, given: Iterable[Hashable] | None, what: str) -> list[Hashable]:
    """Return a setting's names. A node stands for its name."""
    found: list[Any] = name_list(() if given is None else given, what)
    if wrong := [name for name in found if (name, 0) not in static and name not in static]:
        raise ValueError(f"`{what}` names {wrong[0]!r}, which is not a name in the model.")
    return [name if (name, 0) in static else name[0] for name in found]


def _is_temporal(static: Any, name: Hashable) -> bool:
    return any(at == 0 for _, at in static.pred[name, 1])


def _fixed_cpds(static: Any, given: Iterable[Hashable] | None) -> dict[Node, Any]:
    """Return the CPDs that stay: both of a name, and only the one of a node unless its slices share it."""
    entries, nodes = name_list(() if given is None else given, "fixed"), list[Any]()
    for entry, name in zip(entries, _names(static, entries, "fixed")):
        nodes += [entry] if entry != name and _is_temporal(static, name) else [(name, 0), (name, 1)]
    if wrong := [node for node in nodes if static.get_cpds(node) is None]:
        raise ValueError(f"{wrong[0]!r} is in `fixed` but has no CPD. Add one first, or let it be learned.")
    return {node: static.get_cpds(node) for node in nodes}


def _implied_states(static: Any, data: pd.DataFrame, cpd: Any, has_states: bool) -> dict[Hashable, Any]:
    """Return the states that a CPD gives each name that it settles, or None for a number."""
    if not isinstance(cpd, FunctionCPD):
        return {node[0]: getattr(cpd, "state_names", {}).get(node) for node in cpd.variables}
    node: Any = cpd.variable
    axis, cells = known_axes(static).get(node), find_columns(data, node[:1], required=False).get(node[0])
    if states := getattr(axis, "names", None) or cpd.state_names.get(node):
        return {node[0]: states}
    # Until its parents have CPDs it has no axis. Only a dict or a Bernoulli would have states.
    is_number = axis or cells is None or (cells.dtype.kind in "iuf" and not cells.dropna().isin([0, 1]).all())
    return {node[0]: None} if is_number and not has_states else {}


def _types(static: Any, data: pd.DataFrame, settings: HybridEM, fixed: Mapping[Node, Any]) -> Types:
    """Type each name: as the settings or the CPDs that are given declare it, or else by its column or its CPD."""
    names = [name for name, at in static if at]
    discrete, continuous = (
        set(_names(static, unmasked(getattr(settings, what), data.columns, what, names), what))
        for what in ("discrete", "continuous")
    )
    domains, states, cards = (
        dict(zip(_names(static, given := dict(getattr(settings, what) or {}), what), given.values()))
        for what in ("domains", "state_names", "latent_card")
    )
    latents = [name for name in names if (name, 1) in static.latents]
    observed = [name for name in names if name not in latents]
    undeclared = set(latents).difference(discrete, continuous, states, cards)
    sources = [(cpd, cpd.variable[:1]) for cpd in static.cpds if cpd.variable[0] in undeclared]
    sources += [(cpd, names) for cpd in (*dict(settings.init_cpds or {}).values(), *fixed.values())]  # type: ignore[arg-type]
    for cpd, settled in sources:
        implied = _implied_states(static, data, cpd, cpd.variable[0] in {*states, *discrete, *cards})
        states.update({name: implied[name] for name in implied if name in settled and implied[name]})
        continuous.update(name for name in implied if name in settled and not implied[name])
    if wrong := [name for name in cards if name not in latents or name in continuous]:
        raise ValueError(f"`latent_card` names {wrong[0]!r}, which is not a discrete latent of the model.")
    if not observed:
        raise ValueError("Every name is latent, so no column bears on them.")
    declared = DeclaredTypes(discrete, continuous, domains, states, cards, weighting=None)
    table = declared.read(data, {name: [name] for name in observed})
    types = dict(table.columns)
    for name in observed if settings.method == "gaussian" else ():
        parents = [types[parent] for parent, at in static.pred[name, 1] if at and parent in observed]
        types[name] = without_atoms(types[name], parents, table.weights)
    for name in latents:
        if name in domains:
            raise ValueError(
                f"The latent {name!r} cannot be learned within `domains`. Write its CPDs, and fix them."
            )
        types[name] = Column(
            name, np.zeros(0), None if name in continuous else declared.latent_states([name])
        )
    return types


def read_problem(static: Any, data: pd.DataFrame, estimator: Any, groups: Any) -> Problem:
    """Check an estimator's settings against the two slices of a model, and type the frame."""
    settings = _settings(estimator)
    if not len(static):
        raise ValueError("The model has no nodes. Give it edges, or use `add_node`.")
    if len(fixed := _fixed_cpds(static, settings.fixed)) == len(static):
        raise ValueError("Every name is in `fixed`, so there is nothing to learn.")
    types = _types(static, data, settings, fixed)
    latents = [name for name, at in nx.topological_sort(static) if at and (name, at) in static.latents]
    axes = {v: c.states or Reals(recording=c.recording) for v, c in types.items() if v not in latents}
    series = as_series(data, encode(data, axes), types, groups)
    if series.starts.all() and any(_is_temporal(static, name) for name in types):
        raise ValueError("No series has a second row, so there is no step to learn from. Check `groups`.")
    problem = Problem(static.copy(), settings, series, types, latents, fixed)
    if any(isinstance(cpd, DeterministicCPD) for cpd in fixed.values()):
        # A formula of known values is unknown only near a start or a gap.
        with_formulas(problem.slices({}), series)
        return replace(problem, hidden=[v for v in latents if np.isnan(series.values[v][1:]).mean() > 0.5])
    return problem
