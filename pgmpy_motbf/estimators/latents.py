"""Learning with continuous latents: links are fitted by EM on quadrature nodes, and then written as CPDs."""

import warnings
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
from scipy.stats import uniform
from tqdm.auto import tqdm

from ..cpds import DistributionCPD, Kind
from ..data import Column, Family, Table
from ..inference.completion import filled
from ..inference.network import Network
from ..learners.auto.clusters import tamed
from ..learners.auto.sample import moments
from ..learners.links import Form, Link, StateLink
from ..projection.gaussian import GaussianCPD
from .driver import Climb
from .filling import drawn, spread
from .identification import unidentified
from .latent_search import LinkSearch
from .latent_steps import Block, Links, Posterior
from .latent_units import FixedLink, Unit, Units, standardising, written
from .problem import Problem

Learn = Callable[[Problem, Sequence[Family]], list[Any]]

# Fits, between which the gaps in parents and the censored cells are drawn anew.
_ROUNDS = 4
# Newton steps for links that ignore the latents.
_NULL_STEPS = 6


class Fitted(NamedTuple):
    """The CPD of each node that is learned, and the results of `HybridEM`."""

    cpds: dict[Hashable, Any]
    trace: list[float]
    converged: bool
    bic: float


def _linked(settings: Any, problem: Problem) -> list[list[Hashable]]:
    """Return the nodes whose families hold each set of dependent latents, or refuse what cannot be fitted."""
    model, latents = problem.model, {*problem.hidden, *problem.hidden_numbers}
    known, graph = latents.union(problem.table.columns), nx.Graph()
    nodes = [v for v in model if known.issuperset(own := problem.members(v)) and not latents.isdisjoint(own)]
    for node in nodes:
        nx.add_star(
            graph, [("family", node), *(("latent", v) for v in problem.members(node) if v in latents)]
        )
    for name in (v for v in model if v in latents):
        if name not in nodes or nx.descendants(model, name).isdisjoint(problem.table.columns):
            raise ValueError(
                f"The data cannot identify the latent {name!r}: it needs columns for its parents, and for some of "
                "its descendants. Give it observed children, or remove it."
            )
    tied = any(len(group) > 1 and group[0] in nodes for group in problem.groups)
    for name in "tied", "shared_variance", "init_cpds":
        if tied if name == "tied" else getattr(settings, name):
            raise ValueError(
                f"`{name}` does not apply around a continuous latent, such as {problem.hidden_numbers[0]!r}. Leave "
                "it out; a CPD that is known can be `fixed`."
            )
    return [[v for v in nodes if ("family", v) in part] for part in nx.connected_components(graph)]


def _fixed_network(problem: Problem, search: LinkSearch, nodes: list[Hashable]) -> Network:
    """Return a network that has the laws of the fixed `nodes`, with stand-ins for their other parents."""
    model, states = type(problem.model)(), search.states
    model.add_nodes_from(nodes)
    model.add_edges_from(problem.model.in_edges(nodes))
    for node in model:
        cpd: Any = GaussianCPD(node, [0.0], 1.0)
        if node in states:
            cpd = DistributionCPD(node, dict.fromkeys(states[node].names, 1 / states[node].size))
        elif node in problem.table.columns:
            _, least, greatest, _ = problem.table.columns[node].reach
            cpd = DistributionCPD(node, uniform(least, greatest - least or 1.0))
        model.add_cpds(problem.fixed[node] if node in nodes else cpd)
    network = model.compiled()
    if formulas := [node for node in nodes if network.laws[node].kind is Kind.FORMULA]:
        raise ValueError(f"The fixed CPD of {formulas[0]!r} is a formula of a latent. Give it some noise.")
    return network


def _first_links(search: LinkSearch, nodes: list[Hashable], table: Table) -> Links:
    links, fixed = {v: search.blank(v) for v in nodes}, [v for v in nodes if v in search.problem.fixed]
    if fixed:
        network = _fixed_network(search.problem, search, fixed)
        links.update(
            {v: FixedLink(v, links[v].parents, law=network.laws[v], units=search.units) for v in fixed}
        )
        search.anchor(search.block(links, table), links, network.prior)
    return search.start(links, table)


def _roughly_completed(problem: Problem, rng: np.random.Generator) -> Table:
    """Return the table with a first value in each censored cell and each gap of a parent; itself if it has none."""
    columns = {}
    for name, column in problem.table.columns.items():
        gaps = column.censored | (column.empty & bool(problem.model.out_degree(name)))
        if gaps.any():
            bounds, cells = column.bounds[:, gaps], column.bounds[np.isfinite(column.bounds)]
            columns[name] = filled(column, gaps, rng.choice(cells, gaps.sum()).clip(*bounds))
    return replace(problem.table, columns={**problem.table.columns, **columns}) if columns else problem.table


def _needs_learner(search: LinkSearch, link: Link, table: Table) -> bool:
    """Whether a node's CPD has to come from the learners of complete rows."""
    column, settings = table.columns.get(link.node), search.settings
    if settings.method not in ("auto", "tables", "gaussian") or link.node in (settings.priors or ()):
        return True
    if isinstance(link, StateLink):
        return all(link.parents.values())
    if column is None:
        return False
    rounded = column.recording.unit and not link.is_gaussian
    bounded = column.recording.atoms or np.isfinite(column.domain).any()
    wild = search.wild(link.node, {link.node: link}, table).any()
    return bool(Form.SHAPE in link.form or rounded or bounded or wild)


def _completed(search: LinkSearch, found: Posterior, table: Table, nodes: list, units: Units) -> dict:
    """Return the families of `nodes`, with values for the latents.

    A table of states gets the exact counts. Others get one draw for each time that a row occurs: more copies would
    pass for independent rows when the learners hold some out.
    """
    problem, count = search.problem, len(table.weights)

    def with_latents(rows: Table, values: dict) -> Table:
        for name in values.keys() & units.keys():
            values[name] = units[name].centre + units[name].scale * values[name]
        columns = {v: Column(v, x.astype(float), problem.hidden.get(v)) for v, x in values.items()}
        return replace(rows, columns={**rows.columns, **columns})

    rows, places = spread(table, np.ones(count, bool), 1)
    block, shares = search.block(found.links, rows), found.shares.sum(axis=0)
    same = np.array_equal(places, np.arange(count))
    rng = np.random.default_rng(search.settings.seed or 0)
    draws = with_latents(rows, block.draw(found if same else block.settle(found.links), rng))
    copies = replace(
        table.take(np.tile(np.arange(count), len(shares))), weights=(shares * table.weights).ravel()
    )
    copies = with_latents(copies, {v: own.repeat(count) for v, own in block.codes.items()})
    return {
        v: (draws if units.keys() & problem.members(v) else copies).conditional(v, problem.members(v)[1:])
        for v in nodes
    }


def _cpds(search: LinkSearch, fits: Sequence[Posterior], table: Table, learn: Learn) -> dict[Hashable, Any]:
    """Return the CPDs of the links, and of all other nodes that are learned."""
    problem, units, cpds, families = search.problem, search.units, dict[Hashable, Any](), {}
    order = list(nx.topological_sort(problem.model))[::-1]
    for found in fits:
        links, block = found.links, search.block(found.links, table)
        free = [v for v in order if v in block.numbers and not search.anchors(v, links)]
        children = {v: [own for own in problem.model.successors(v) if own in links] for v in free}
        units, rest = standardising(block, found, children, units), []
        for node in (v for v in links if v not in problem.fixed):
            if _needs_learner(search, links[node], table):
                rest.append(node)
            elif node in free and not links[node].parents:
                cpds[node] = GaussianCPD(node, [0.0], 1.0)
            else:
                cpds[node] = written(links[node], units, search.states)
        families.update(_completed(search, found, table, rest, units) if rest else {})
    for node, cpd in cpds.items():
        if isinstance(cpd, GaussianCPD) and node in table.columns:
            cpd.recording = table.columns[node].recording
    others = replace(problem, groups=[group for group in problem.groups if group[0] not in cpds])
    return cpds | (others.shared(learn(others, others.families(table, families))) if others.groups else {})


def _doubt(search: LinkSearch, block: Block, found: Posterior) -> str | None:
    """Return why the data cannot identify the continuous latents of a block, if they cannot."""
    problem, links = search.problem, found.links
    if nodes := unidentified({v: own.parents for v, own in links.items()}, block.numbers, problem.fixed):
        return (
            f"covariances do not tell how much of {nodes[:5]} is noise. Give each latent three children (two, if it "
            "has another neighbour), or list the known CPD of a measurement in `fixed`"
        )
    observed = [links[v] for v in block.cells if v in links]
    if block.codes or any(isinstance(link, FixedLink) for link in observed):
        return None
    values, ones = {**block.cells, **dict.fromkeys(block.numbers, 0.0)}, np.ones((1, *block.shape))
    gain = found.log_likelihood
    for link in observed:
        link = link.blank(link.form)
        for _ in range(_NULL_STEPS):
            link = block.refit(link, values, ones)
        gain -= (block.logs(link, values) * block.weights).sum()
    edges = sum(v in block.numbers for link in observed for v in link.parents)
    if gain < 0.5 * edges * np.log(block.weights.sum()):
        return "the children are as well explained without them, by BIC. Use more rows, or children that correlate"
    return None


def _units(problem: Problem, table: Table) -> Units:
    """Return the mean and deviation of the bulk of each column of numbers, and plain units for the latents."""
    units, table = dict.fromkeys(problem.hidden_numbers, Unit()), tamed(table)
    for name in (v for v, column in table.columns.items() if column.states is None):
        seen = table.family(name, [])
        mean, sd = moments(seen.child.values, seen.weights)
        units[name] = Unit(mean, sd or abs(mean) or 1.0)
    return units


def _fitted(search: LinkSearch, runs: Sequence[Climb[Posterior]], table: Table, cpds: dict) -> Fitted:
    """Return the results in the user's units, and warn of any latents that are not identified."""
    trace, bic, units = np.zeros(max(len(run.trace) for run in runs)), 0.0, search.units
    for run in runs:
        links, block = run.state.links, search.block(run.state.links, table)
        if block.numbers and (doubt := _doubt(search, block, run.state)):
            warnings.warn(f"The data cannot identify the latents {block.numbers}: {doubt}.", stacklevel=6)
        measured = [v for v in block.cells if v in links and v in units]
        jacobian = sum(np.log(units[v].scale) * (block.weights @ table.columns[v].smooth) for v in measured)
        trace += np.pad(run.trace, (0, len(trace) - len(run.trace)), "edge") - jacobian
        # The mean and variance of a latent are conventions, unless a fixed CPD sets them.
        conventions = 2 * sum(not search.anchors(v, links) for v in block.numbers)
        size = sum(link.size for link in links.values()) - conventions
        bic += run.state.log_likelihood - jacobian - 0.5 * size * np.log(block.weights.sum())
    return Fitted(cpds, trace.tolist(), all(run.converged for run in runs), float(bic))


def fit_latents(
    settings: Any, problem: Problem, learn: Learn, rng: np.random.Generator, progress: tqdm
) -> Fitted:
    """Fit a problem that has continuous latents, with the `settings` of a `HybridEM`.

    `learn` returns the CPDs of complete families.
    """
    linked, table = _linked(settings, problem), _roughly_completed(problem, rng)
    search = LinkSearch(
        settings, problem, rng, progress, _units(problem, table), settings.method == "gaussian"
    )
    searches = [search]
    if table is not problem.table:
        # Links that were free to would learn the heaps and the noise of the first, rough values.
        searches = [replace(search, linear=True), *searches * _ROUNDS]
    runs: list[Climb[Posterior]] = []
    cpds: dict[Hashable, Any] = {}
    for turn, own in enumerate(searches):
        table = drawn(problem.network(cpds), problem.table, 1) if turn else table
        starts = (
            [run.state.links for run in runs] if turn > 1 else [_first_links(own, v, table) for v in linked]
        )
        runs = [own.climb(own.block(links, table), links) for links in starts]
        cpds = _cpds(own, [run.state for run in runs], table, learn)
    return _fitted(search, runs, table, cpds)
