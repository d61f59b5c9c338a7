"""What is to be learned in time: an estimator's settings, checked, and a frame, typed."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from ..bases import Reals, States
from ..cpds import DeterministicCPD, DistributionCPD, FunctionCPD
from ..data import Column, Table, encode, read_table
from ..data.labels import find_columns, unmasked
from ..estimators import HybridEM, HybridEstimator
from ..factors.factor import name_list
from ..learners.gaussian import without_atoms
from ..learners.methods import check_options
from .drawing import with_formulas
from .fitters import Fitter
from .series import Series, laid_out
from .slices import Node, Slices, moved

_NOT_IN_TIME = "tied", "priors", "equivalent_sample_size", "weighting", "shared_variance", "m_step_estimator"
# From this many series on, the first slice is learned from their first steps alone.
_MANY_SERIES = 30


@dataclass
class Problem:
    """A learning problem.

    Attributes
    ----------
    static : HybridBayesianNetwork
        A copy of the two slices, on which CPDs are tried.
    settings : HybridEM
    series : Series
    types : dict
        The `Column` of each name.
    hidden : list
        The latents that are not formulas of known values, parents first.
    anchors : dict
        For a continuous latent, the column whose units it takes.
    fixed : dict
        The CPDs that stay as they are.
    fitters : list of Fitter
    """

    static: Any
    settings: HybridEM
    series: Series
    types: dict[Hashable, Column]
    hidden: list[Hashable]
    anchors: dict[Hashable, Hashable]
    fixed: dict[Node, Any]
    fitters: list[Fitter]

    def all_cpds(self, learned: Mapping[Fitter, Any]) -> dict[Node, Any]:
        """Return the CPD of each node, given that of each fitter."""
        cpds = dict(self.fixed)
        for fitter, cpd in learned.items():
            cpds.update({node: cpd if node == cpd.variable else moved(cpd, -1) for node in fitter.nodes})
        return {node: cpds[node] for node in self.static}

    def slices(self, learned: Mapping[Fitter, Any]) -> Slices:
        """Return the checked slices with these CPDs."""
        self.static._cpds = self.all_cpds(learned)
        return Slices.of(self.static)

    def blank(self, fitter: Fitter) -> Any:
        """Return a CPD of the right kind that ignores its parents."""
        if fitter.has_sums:
            return fitter.cpd(fitter.fit(fitter.no_sums()))
        (node, *parents), states = fitter.families[0], fitter.columns[0].states
        return DistributionCPD(node, dict.fromkeys(states.names, 1 / states.size), parents)  # type: ignore[union-attr]


def _settings(estimator: Any) -> HybridEM:
    if not isinstance(estimator, HybridEstimator | HybridEM | None):
        raise TypeError(
            f"Pass an estimator instance, such as HybridEstimator(method=...); got {estimator!r}."
        )
    settings = (
        HybridEM(**estimator.get_params(deep=False))
        if isinstance(estimator, HybridEstimator)
        else estimator or HybridEM()
    )
    check_options(settings.method, settings.basis, {"degree": settings.degree})
    for name in _NOT_IN_TIME:
        if getattr(settings, name) is not None:
            raise ValueError(
                f"`{name}` does not apply to a network in time. Leave it out, or fit `unroll(steps)`."
            )
    for name, value in ("max_iter", settings.max_iter), ("n_init", settings.n_init):
        if not isinstance(value, Integral) or value < 1:
            raise ValueError(f"`{name}` must be a whole number from 1 up; got {value!r}.")
    given = settings.init_cpds or {}
    if not isinstance(given, Mapping) or any(getattr(cpd, "variable", None) != v for v, cpd in given.items()):
        raise ValueError(f"In time, `init_cpds` is a dict from a node to its own CPD; got {given!r}.")
    return settings


def _names(static: Any, given: Iterable[Hashable] | None, what: str) -> list[Hashable]:
    """Return a setting's names. A node stands for its name."""
    found = name_list(() if given is None else given, what)
    for name in found:
        if (name, 0) not in static and name not in static:
            raise ValueError(f"`{what}` names {name!r}, which is not a name in the model.")
    return [name if (name, 0) in static else name[0] for name in found]  # type: ignore[index]


def _by_name(static: Any, given: Mapping | None, what: str) -> dict[Hashable, Any]:
    return dict(zip(_names(static, given, what), (given or {}).values()))


def _is_temporal(static: Any, name: Hashable) -> bool:
    return any(at == 0 for _, at in static.pred[name, 1])


def _fixed_cpds(static: Any, given: Iterable[Hashable] | None) -> dict[Node, Any]:
    """Return the CPDs that stay: both of a name, and only the one of a node unless its slices share it."""
    fixed, entries = {}, name_list(() if given is None else given, "fixed")
    for entry, name in zip(entries, _names(static, entries, "fixed")):
        node: Any
        for node in [entry] if entry != name and _is_temporal(static, name) else [(name, 0), (name, 1)]:
            fixed[node] = static.get_cpds(node)
            if fixed[node] is None:
                raise ValueError(
                    f"{node!r} is in `fixed` but has no CPD. Add one first, or let it be learned."
                )
    return fixed


class _Declared:
    """The types that the settings, the CPDs that are given and any CPD of a latent have settled."""

    def __init__(self, static: Any, data: pd.DataFrame, settings: HybridEM, given: list[Any]) -> None:
        names = [name for name, at in static if at == 0]
        self.discrete, self.continuous = (
            set(_names(static, unmasked(getattr(settings, kind), data.columns, kind, names), kind))
            for kind in ("discrete", "continuous")
        )
        self.domains, self.states, self.cards = (
            _by_name(static, getattr(settings, what), what)
            for what in ("domains", "state_names", "latent_card")
        )
        told = {*self.discrete, *self.continuous, *self.states, *self.cards}
        hidden = [
            cpd for cpd in static.cpds if cpd.variable in static.latents and cpd.variable[0] not in told
        ]
        axes = static._own_axes() if any(isinstance(cpd, FunctionCPD) for cpd in hidden + given) else {}
        for cpd, nodes in [
            *((cpd, [cpd.variable]) for cpd in hidden),
            *((cpd, cpd.variables) for cpd in given),
        ]:
            if isinstance(cpd, FunctionCPD):
                self._of_function(cpd, axes.get(cpd.variable), data)
                continue
            states = getattr(cpd, "state_names", {})
            self.states.update({node[0]: states[node] for node in nodes if node in states})
            self.continuous.update(node[0] for node in nodes if node not in states)

    def _of_function(self, cpd: Any, axis: Any, data: pd.DataFrame) -> None:
        name = cpd.variable[0]
        if states := getattr(axis, "names", None) or cpd.state_names.get(cpd.variable):
            self.states[name] = states
        elif name not in {*self.states, *self.discrete, *self.cards}:
            # Until its parents have CPDs it has no axis. Only a dict or a Bernoulli would have states.
            cells = find_columns(data, [name], required=False).get(name)
            if axis or cells is None or (cells.dtype.kind in "iuf" and not cells.dropna().isin([0, 1]).all()):
                self.continuous.add(name)

    def observed(self, data: pd.DataFrame, names: list[Hashable]) -> Table:
        """Type some columns."""
        return read_table(
            data,
            names,
            discrete=self.discrete.intersection(names),
            continuous=self.continuous.intersection(names),
            domains={name: self.domains[name] for name in names if name in self.domains},
            state_names={name: self.states[name] for name in names if name in self.states},
        )

    def latent(self, name: Hashable) -> Column:
        """Type a latent, which has two states unless something says otherwise."""
        size = self.cards.get(name, len(self.states.get(name, (0, 1))))
        if name in self.domains:
            raise ValueError(
                f"The latent {name!r} cannot be learned within `domains`. Write its CPDs, and fix them."
            )
        if (
            not isinstance(size, Integral)
            or size < 1
            or (name in self.states and size != len(self.states[name]))
        ):
            raise ValueError(
                f"The latent {name!r} needs one whole number of states, from 1 up; got {size!r}."
            )
        states = None if name in self.continuous else States(list(self.states.get(name, range(size))))
        return Column(name, np.zeros(0), states)


def _types(
    static: Any, data: pd.DataFrame, settings: HybridEM, fixed: Mapping[Node, Any]
) -> dict[Hashable, Column]:
    """Type each name: as it is declared, or else by its column."""
    declared = _Declared(static, data, settings, [*dict(settings.init_cpds or {}).values(), *fixed.values()])  # type: ignore[arg-type]
    latents = [name for name, at in static if at and (name, at) in static.latents]
    if wrong := [name for name in declared.cards if name not in latents or name in declared.continuous]:
        raise ValueError(f"`latent_card` names {wrong[0]!r}, which is not a discrete latent of the model.")
    if not (observed := [name for name, at in static if at and name not in latents]):
        raise ValueError("Every name is latent, so no column bears on them.")
    table = declared.observed(data, observed)
    types = dict(table.columns)
    for name in observed if settings.method == "gaussian" else ():
        parents = [types[parent] for parent, at in static.pred[name, 1] if at and parent in observed]
        types[name] = without_atoms(types[name], parents, table.weights)
    return types | {name: declared.latent(name) for name in latents}


def _anchors(
    static: Any, types: Mapping[Hashable, Column], fixed: Mapping[Node, Any]
) -> dict[Hashable, Hashable]:
    """Give each continuous latent whose scale no fixed CPD sets the first column that is its child in the slice."""
    anchors, latents = dict[Hashable, Hashable](), {name for name, _ in static.latents}
    settled = {name for cpd in fixed.values() for name, _ in cpd.variables}
    for name in (name for name in types if name in latents - settled and not types[name].states):
        children = (
            child for child, _ in static.succ[name, 1] if child not in latents and not types[child].states
        )
        anchors.update((name, child) for child in [v for v in children if v not in anchors.values()][:1])
    return anchors


def _fitters(problem: Problem) -> list[Fitter]:
    static, types, fitters = problem.static, problem.types, []
    scales = {name: (0.0, 1.0) for name in types}
    for name, values in problem.series.values.items():
        if not types[name].states and len(own := values[~np.isnan(values)]):
            scales[name] = own.mean(), own.std() or abs(own[0]) or 1.0
    scales.update({name: scales[child] for name, child in problem.anchors.items()})
    many = problem.series.starts.sum() >= _MANY_SERIES
    for name, at in (node for node in static if node not in problem.fixed):
        family, is_hidden = [(name, at), *static.pred[name, at]], (name, at) in static.latents
        twin = [(v, 1 - at) for v, _ in family]
        if not _is_temporal(static, name):
            if not at:
                continue
            families, nodes = [family, twin], [family[0], twin[0]]
        else:
            # A few first rows cannot give a density, so it is that of all rows. A hidden state can be counted.
            alone = at or many or (is_hidden and types[name].states and len(family) == 1)
            families, nodes = [family] if alone else [family, twin], family[:1]
        columns = [replace(types[v].take(slice(0)), name=(v, own), intervals=None) for v, own in family]
        anchor = [place for place, v in enumerate(family) if problem.anchors.get(v[0]) == name and v[1] == 1]
        own_scales = np.array([scales[v] for v, _ in family])
        fitters.append(
            Fitter(families, nodes, columns, own_scales, is_hidden, problem.settings.smoothing, *anchor)
        )
    return fitters


def read_problem(static: Any, data: pd.DataFrame, estimator: Any, groups: Any) -> Problem:
    """Check an estimator's settings against the two slices of a model, and type the frame."""
    settings = _settings(estimator)
    if not len(static):
        raise ValueError("The model has no nodes. Give it edges, or use `add_node`.")
    fixed = _fixed_cpds(static, settings.fixed)
    if len(fixed) == len(static):
        raise ValueError("Every name is in `fixed`, so there is nothing to learn.")
    types, latents = _types(static, data, settings, fixed), {name for name, _ in static.latents}
    axes = {v: own.states or Reals(recording=own.recording) for v, own in types.items() if v not in latents}
    series = laid_out(data, encode(data, axes), types, groups)
    if series.starts.all() and any(_is_temporal(static, name) for name in types):
        raise ValueError("No series has a second row, so there is no step to learn from. Check `groups`.")
    order = [name for name, at in nx.topological_sort(static) if at and name in latents]
    problem = Problem(
        static.copy(), settings, series, types, order, _anchors(static, types, fixed), fixed, []
    )
    problem.fitters = _fitters(problem)
    if any(isinstance(cpd, DeterministicCPD) for cpd in fixed.values()):
        with_formulas(problem.slices({own: problem.blank(own) for own in problem.fitters}), series)
        problem.hidden = [name for name in order if np.isnan(series.values[name][1:]).mean() > 0.5]
        problem.fitters = _fitters(problem)
    return problem
