"""Learning with continuous latents: links are fitted by EM on quadrature nodes, and then written as CPDs.

`latent_search` starts the links and chooses their forms, `latent_steps` is their EM on the nodes of `quadrature`, and
`latent_units` takes them to and from the user's units.
"""

import warnings
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import networkx as nx
import numpy as np
from scipy.stats import uniform
from tqdm.auto import tqdm

from ..cpds import DistributionCPD, Kind
from ..data import Column, Table
from ..data.labels import listed
from ..inference.network import Network
from ..projection.gaussian import GaussianCPD
from .class_pilots import winsorised
from .driver import Run
from .imputation import posterior_draws, regression_draws, selected_by_children, split_rows
from .latent_search import LinkSearch
from .latent_steps import Block, Links, Posterior
from .latent_units import FixedLink, Unit, Units, as_cpd, standardising
from .links import Form, Link, StateLink
from .problem import CPDs, Problem, unit_of

# Further fits, before each of which the gaps in parents and the censored cells are drawn anew. More gain nothing.
_ROUNDS = 2
# Newton steps for links that ignore the latents.
_NULL_STEPS = 6
# The relative singular value of a direction that leaves the covariances as they are, and a slope that is not zero.
_FLAT, _MOVES = 1e-10, 1e-6


def fit_latents(problem: Problem, progress: tqdm) -> tuple[Run[CPDs], float]:
    """Fit a problem that has continuous latents. Return the CPDs with the trace of EM, and the BIC."""
    linked, rng = _linked(problem), np.random.default_rng(problem.settings.seed or 0)
    # An empty cell of a leaf integrates to one. Other gaps are imputed.
    parents = [name for name in problem.table.columns if problem.model.out_degree(name)]
    table = regression_draws(problem, selected_by_children(problem), parents)
    search = LinkSearch(problem, rng, progress, _units(problem, table))
    runs = [search.optimise(_first_links(search, nodes, table), table) for nodes in linked]
    cpds = _cpds(search, runs, table)
    for _ in range(0 if table is problem.table else _ROUNDS):
        table = posterior_draws(problem.network(cpds), problem.table)
        runs = [search.optimise(run.state.links, table) for run in runs]
        cpds = _cpds(search, runs, table)
    trace, bic = np.zeros(max(len(run.trace) for run in runs)), 0.0
    for run in runs:
        block = search.block(run.state.links, table)
        if block.factors and (cause := _why_unidentified(problem, block, run.state)):
            warnings.warn(f"The data cannot identify the latents {block.factors}: {cause}.", stacklevel=5)
        jacobian, size = _jacobian_and_size(search, block, run.state.links, table)
        trace += np.pad(run.trace, (0, len(trace) - len(run.trace)), "edge") - jacobian
        bic += run.state.log_likelihood - jacobian - 0.5 * size * np.log(block.weights.sum())
    return Run(cpds, trace.tolist(), all(run.converged for run in runs)), float(bic)


def _linked(problem: Problem) -> list[list[Hashable]]:
    """Return the nodes whose families hold each set of dependent latents, or refuse what cannot be fitted."""
    model, latents = problem.model, {*problem.classes, *problem.factors}
    known, graph = latents.union(problem.table.columns), nx.Graph()
    nodes = [v for v in model if known >= (family := set(problem.members(v))) and latents & family]
    for node in nodes:
        graph.add_edges_from((("family", node), ("latent", v)) for v in problem.members(node) if v in latents)
    for name in (v for v in model if v in latents):
        if name not in nodes or nx.descendants(model, name).isdisjoint(problem.table.columns):
            raise ValueError(
                f"The data cannot identify the latent {name!r}: it needs columns for its parents, and for some of "
                "its descendants. Give it observed children, or remove it."
            )
    tied = any(len(group) > 1 and group[0] in nodes for group in problem.groups)
    for name in "tied", "shared_variance", "init_cpds":
        if tied if name == "tied" else getattr(problem.settings, name):
            raise ValueError(
                f"`{name}` does not apply around a continuous latent, such as {problem.factors[0]!r}. Leave "
                "it out; a CPD that is known can be `fixed`."
            )
    return [[v for v in nodes if ("family", v) in part] for part in nx.connected_components(graph)]


def _fixed_network(problem: Problem, nodes: list[Hashable]) -> Network:
    """Return a network that has the laws of the fixed `nodes`, with placeholders for their other parents."""
    model, states = type(problem.model)(), problem.states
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
    network = model._network()
    if formulas := [node for node in nodes if network.laws[node].kind is Kind.FORMULA]:
        raise ValueError(f"The fixed CPD of {formulas[0]!r} is a formula of a latent. Give it some noise.")
    return network


def _first_links(search: LinkSearch, nodes: list[Hashable], table: Table) -> Links:
    links, fixed = {v: search.blank(v) for v in nodes}, [v for v in nodes if v in search.problem.fixed]
    if fixed:
        network = _fixed_network(search.problem, fixed)
        links |= {v: FixedLink(v, links[v].parents, law=network.laws[v], units=search.units) for v in fixed}
        search.anchor(search.block(links, table), links, network.prior)
    return search.start(links, table)


def _needs_learner(search: LinkSearch, link: Link, table: Table) -> bool:
    """Whether a node's CPD has to come from the learners of complete rows."""
    column = table.columns.get(link.node)
    if search.problem.uses_paper_method or link.node in search.problem.priors:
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
        columns = {v: Column(v, x.astype(float), problem.classes.get(v)) for v, x in values.items()}
        return replace(rows, columns={**rows.columns, **columns})

    rows, places = split_rows(table, np.ones(count, bool))
    block, masses = search.block(found.links, rows), found.masses.sum(axis=0)
    same = np.array_equal(places, np.arange(count))
    rng = np.random.default_rng(problem.settings.seed or 0)
    draws = with_latents(rows, block.draw(found if same else block.posterior(found.links), rng))
    copies = table.take(np.tile(np.arange(count), len(masses)))
    copies = replace(copies, weights=masses.ravel() * copies.weights)
    copies = with_latents(copies, {v: codes.repeat(count) for v, codes in block.classes.items()})
    sources = {v: draws if units.keys() & problem.members(v) else copies for v in nodes}
    return {v: source.conditional(v, problem.members(v)[1:], "gaussian") for v, source in sources.items()}


def _cpds(search: LinkSearch, runs: Sequence[Run[Posterior]], table: Table) -> CPDs:
    """Return the CPDs of the links, and of all other nodes that are learned."""
    problem, units, cpds, families = search.problem, search.units, dict[Hashable, Any](), {}
    order = list(nx.topological_sort(problem.model))[::-1]
    for found in (run.state for run in runs):
        links, block = found.links, search.block(found.links, table)
        free = [v for v in order if v in block.factors and not search.anchors(v, links)]
        children = {v: [child for child in problem.model.successors(v) if child in links] for v in free}
        units, rest = standardising(block, found, children, units), []
        for node in (v for v in links if v not in problem.fixed):
            if _needs_learner(search, links[node], table):
                rest.append(node)
            elif node in free and not links[node].parents:
                cpds[node] = GaussianCPD(node, [0.0], 1.0)
            else:
                cpds[node] = as_cpd(links[node], units, problem.states)
        families.update(_completed(search, found, table, rest, units) if rest else {})
    for node, cpd in cpds.items():
        if isinstance(cpd, GaussianCPD) and node in table.columns:
            cpd.recording = table.columns[node].recording
    others = replace(problem, groups=[group for group in problem.groups if group[0] not in cpds])
    return cpds | (others.learn(others.families(table, families)) if others.groups else {})


def _why_unidentified(problem: Problem, block: Block, found: Posterior) -> str | None:
    """Return why the data cannot identify the continuous latents of a block, if they cannot."""
    links = found.links
    if nodes := unidentified({v: link.parents for v, link in links.items()}, block.factors, problem.fixed):
        return (
            f"covariances do not tell how much of {listed(nodes)} is noise. Give each latent three children (two, if "
            "it has another neighbour), or list the known CPD of a measurement in `fixed`"
        )
    observed = [links[v] for v in block.cells if v in links]
    if block.classes or any(isinstance(link, FixedLink) for link in observed):
        return None
    values, ones = {**block.cells, **dict.fromkeys(block.factors, 0.0)}, np.ones((1, *block.shape))
    gain = found.log_likelihood
    for link in observed:
        null = block.refit(link.blank(link.form), values, ones, _NULL_STEPS)
        gain -= (block.logs(null, values) * block.weights).sum()
    edges = sum(v in block.factors for link in observed for v in link.parents)
    if gain < 0.5 * edges * np.log(block.weights.sum()):
        return "the children are as well explained without them, by BIC. Use more rows, or children that correlate"
    return None


def _units(problem: Problem, table: Table) -> Units:
    """Return the mean and deviation of the bulk of each column of numbers, and plain units for the latents."""
    units, table = dict.fromkeys(problem.factors, Unit()), winsorised(table)
    for name in (v for v, column in table.columns.items() if column.states is None):
        seen = table.family(name, [])
        units[name] = Unit(*unit_of(seen.child, seen.weights))
    return units


def _jacobian_and_size(search: LinkSearch, block: Block, links: Links, table: Table) -> tuple[float, int]:
    """Return the nats that the standardised columns have over the user's, and the links' free parameters."""
    scales = {v: search.units[v].scale for v in block.cells if v in links and v in search.units}
    jacobian = sum(np.log(scale) * (block.weights @ table.columns[v].smooth) for v, scale in scales.items())
    # The mean and variance of a latent are conventions, unless a fixed CPD sets them.
    conventions = 2 * sum(not search.anchors(v, links) for v in block.factors)
    return jacobian, sum(link.size for link in links.values()) - conventions


def unidentified(
    parents: Mapping[Hashable, Collection[Hashable]],
    latents: Collection[Hashable],
    fixed: Collection[Hashable],
) -> list[Hashable]:
    """Return the nodes whose share of unexplained variance cannot be told from covariances of observed nodes.

    This is the rank condition for local identification, on the linear model of the graph at generic parameters.
    The shares depend neither on the latents' scales nor on their rotation. `parents` holds the nodes to be judged.

    Examples
    --------
    >>> unidentified({"f": [], "a": ["f"], "b": ["f"]}, ["f"], [])
    ['a', 'b']
    >>> unidentified({"f": [], "a": ["f"], "b": ["f"], "c": ["f"]}, ["f"], [])
    []
    """
    names = list(dict.fromkeys([*parents, *chain(*parents.values())]))
    place, rng, count = {v: at for at, v in enumerate(names)}, np.random.default_rng(0), len(names)
    slopes, noises = np.zeros((count, count)), rng.uniform(0.5, 1.0, count)
    for node, inputs in parents.items():
        draws = rng.uniform(0.5, 1.5, len(inputs))
        slopes[place[node], [place[v] for v in inputs]] = draws / max(len(inputs), 1) ** 0.5
    effects = np.linalg.inv(np.eye(count) - slopes)
    covariance, free = (effects * noises) @ effects.T, np.array([v not in fixed for v in names])
    children, sources = np.nonzero(slopes * free[:, None])

    def derivatives(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Of each row of `left` times the covariance times that of `right`, in each free slope and noise."""
        a, b = left @ effects, right @ effects
        c, d = left @ covariance, right @ covariance
        moved = a[:, children] * d[:, sources] + b[:, children] * c[:, sources]
        return np.hstack([moved, (a * b)[:, free]])

    # Random combinations of the covariances have the same rank as all of them, and are far fewer.
    probes = rng.standard_normal((2, len(children) + 2 * count, count)) * [v not in latents for v in names]
    _, sizes, directions = np.linalg.svd(derivatives(*probes), full_matrices=False)
    flat = directions[sizes < _FLAT * sizes[0]]
    shares = derivatives(np.eye(count), np.eye(count)) / np.diag(covariance)[:, None]
    shares[:, len(children) :] -= np.diag(1 / noises)[:, free]
    return [v for v in parents if np.abs(flat @ shares[place[v]]).max(initial=0.0) > _MOVES]
