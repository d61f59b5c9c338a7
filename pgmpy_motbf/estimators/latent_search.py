"""The search for the links around continuous latents: starts, then lines, then the forms that raise the likelihood."""

import warnings
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np
from scipy.special import ndtri
from scipy.stats import rankdata
from sklearn.decomposition import FactorAnalysis
from sklearn.manifold import Isomap
from tqdm.auto import tqdm

from ..bases import ROUNDING_SD
from ..data import Column, Table
from ..learners.auto.sample import unrounded
from .driver import Run
from .kmeans import kmeans_starts
from .latent_steps import Block, Links, Posterior, check_size
from .latent_units import FixedLink, Unit, Units, anchored
from .links import Form, HeapedLink, Link, NumberLink, StateLink
from .problem import Problem
from .quadrature import AdaptiveRule, normal_rule

Scores = dict[Hashable, np.ndarray]
Embedding = Callable[[np.ndarray, int], np.ndarray]
"""From (row, column) points and a number of latents, to their (row, latent) scores."""

# Starts are compared on so many rows after so many steps, and a bent one is judged after so many more.
_START_ROWS, _START_STEPS, _BENT_STEPS = 600, 2, 12
# The most times that the forms are chosen anew.
_PASSES = 4
# Lines are taken to this share of `tol`, as classes are, and each curve adds as much. A mixture adds more: it creeps
# on long after it has found the posterior, which is all that it is for.
_TOL, _MIXTURE_TOL = 0.1, 2.0
# The least noise, as a share of a column's spread: it stops a factor from becoming one of its items.
_LEAST_NOISE = 1e-3
# Deviations of a column's bulk past which a number says nothing of the latents.
_WILD = 25.0
# The deviation that is given to first scores, and the Newton steps that fit the first links to them.
_SCORE_SD, _FIRST_STEPS = 0.2, 4
# Noise on standardised columns, which breaks ties and takes the place of any columns that are lacking.
_JITTER = 1e-3
# Rough starts suffice: the steps of factor analysis, and Isomap's neighbours.
_FACTOR_STEPS, _NEIGHBOURS = 20, 10


@dataclass
class LinkSearch:
    """The search for the links of a `problem`, given the `units` of its numbers."""

    problem: Problem
    rng: np.random.Generator
    progress: tqdm
    units: Units

    def wild(self, name: Hashable, links: Links, table: Table) -> np.ndarray:
        """Return which numbers of a column a link would bend to reach. They are left to the learner of its CPD."""
        (centre, scale), column = self.units[name], table.columns[name]
        free = not self.problem.is_gaussian and isinstance(links.get(name), NumberLink)
        return (np.abs(column.values - centre) > _WILD * scale) & column.smooth & free

    def block(self, links: Links, table: Table) -> Block:
        """Return the rows of `table` as some links see them."""
        problem, cells, present = self.problem, {}, {}
        for name in dict.fromkeys(v for node in links for v in problem.members(node) if v in table.columns):
            column, seen = table.columns[name], np.isfinite(table.columns[name].values)
            if column.states:
                cells[name] = np.where(seen, column.values, 0).astype(np.intp)
            else:
                # Noise of any shape would settle on the steps to which a column was rounded.
                exact = self.problem.is_gaussian or not isinstance(links.get(name), NumberLink)
                values = column.values if exact else unrounded(column, column.domain)
                cells[name] = np.nan_to_num((values - self.units[name].centre) / self.units[name].scale)
                seen &= ~self.wild(name, links, table)
            if not seen.all():
                present[name] = seen
        hidden = {v: problem.classes[v].size for v in links if v in problem.classes}
        check_size(list(hidden), prod(hidden.values()) * len(table.weights))
        codes = dict(zip(hidden, (x.reshape(-1, 1) for x in np.indices(tuple(hidden.values())))))
        return Block([v for v in links if v in problem.factors], codes, cells, present, table.weights)

    def blank(self, node: Hashable) -> Link:
        """Return a node's link in its first form."""
        states, column = self.problem.states, self.problem.table.columns.get(node)
        parents = {v: states[v].size if v in states else 0 for v in self.problem.members(node)[1:]}
        if node in states:
            names, link = list(states[node].names), StateLink(node, parents, states=states[node].size)
            # Text in any but alphabetical order was put so by the user.
            text = names == sorted(map(str, names))
            nominal = len(names) > 2 and (text or column is None or all(parents.values()))
            return link.blank(Form.SHAPE if nominal else Form.LINE)
        least = max(_LEAST_NOISE, column.resolution * ROUNDING_SD / self.units[node].scale if column else 0.0)
        # Hidden classes may differ in nothing but their slopes or their noise.
        form = Form.LINE if self.problem.classes.keys().isdisjoint(parents) else Form.GROUPS
        if column and column.recording.atoms:
            atoms = (np.array(column.recording.atoms) - self.units[node].centre) / self.units[node].scale
            return HeapedLink(node, parents, least=least, atoms=tuple(atoms)).blank(form)
        return NumberLink(node, parents, least=least).blank(form)

    def options(self, link: Link) -> list[Form]:
        """Return the forms that a link may gain or lose."""
        if isinstance(link, FixedLink) or self.problem.is_gaussian:
            return [Form.GROUPS] * (isinstance(link, NumberLink) and any(link.parents.values()))
        # States keep their order, or a trait would turn into a taste for extreme answers.
        shaped = isinstance(link, NumberLink) and link.node in self.problem.table.columns
        return [Form.GROUPS, Form.BEND, Form.WIGGLE, Form.CROSS, Form.SPREAD, *[Form.SHAPE] * shaped]

    def anchor(self, block: Block, links: Links, prior: Any) -> None:
        """Find the unit of each latent that is in a fixed CPD."""
        scores = _first_scores(block, links, _by_factors, self.rng)
        values = {**block.cells, **block.classes, **scores}
        for name in block.factors:
            if near := self.anchors(name, links):
                guesses = [Unit(), *[self.units[v] for v in near if v in block.cells and v in self.units][:1]]
                guesses += [Unit(prior[name].mean(), prior[name].std())] if name in near else []
                self.units[name] = anchored(block, links, name, values, guesses)

    def anchors(self, name: Hashable, links: Links) -> list[Hashable]:
        """Return the nodes whose fixed CPDs give a latent its scale."""
        near = name, *self.problem.model.successors(name)
        return [v for v in near if v in links and v in self.problem.fixed]

    def start(self, links: Links, table: Table) -> Links:
        """Return the best of several starts, on the first rows."""
        table, settings = table.take(slice(_START_ROWS)), self.problem.settings
        block = self.block(links, table)

        def tried(embedding: Embedding, more: Form, count: int = 1) -> Posterior:
            scores, runs = _first_scores(block, links, embedding, self.rng), []
            scored = replace(table, columns=table.columns | {v: Column(v, x) for v, x in scores.items()})
            for classes in kmeans_starts(self.problem, scored, count, self.rng) if block.classes else [{}]:
                self.progress.update()
                start = _first_posterior(block, links, scores, classes, more)
                runs.append(block.iterate(start, _START_STEPS, settings.tol).state)
            return max(runs, key=penalised)

        def penalised(found: Posterior) -> float:
            return found.objective - sum(map(block.penalty, found.links.values()))

        line = tried(_by_factors, Form.LINE, settings.n_init)
        measured = any(isinstance(links.get(v), NumberLink) for v in block.cells)
        if self.problem.is_gaussian or not (measured and block.factors):
            return line.links
        embeddings = [_by_factors, _by_geodesics][: settings.n_init]
        bent = max((tried(embedding, Form.BEND | Form.WIGGLE) for embedding in embeddings), key=penalised)
        # Bent links that have not yet gained half their penalty will not gain it all.
        if bent.objective + penalised(bent) > line.objective + penalised(line):
            line, bent = (block.iterate(start, _BENT_STEPS, settings.tol).state for start in (line, bent))
        return max(line, bent, key=penalised).links

    def optimise(self, links: Links, table: Table) -> Run[Posterior]:
        """Take links to their optimum, and again while any of them changes its form."""
        settings, block = self.problem.settings, self.block(links, table)
        options = {node: forms for node, link in links.items() if (forms := self.options(link))}
        found = block.posterior(links)
        for left in reversed(range(_PASSES + 1)):
            forms = [link.form for link in links.values() if isinstance(link, NumberLink)]
            slack = sum(_MIXTURE_TOL if Form.SHAPE in f else _TOL * (f not in Form.GROUPS) for f in forms)
            run = block.iterate(found, settings.max_iter, settings.tol * (_TOL + slack))
            self.progress.update(len(run.trace))
            links = block.select_forms(run.state, options) if left else run.state.links
            if all(link.form == run.state.links[node].form for node, link in links.items()):
                break
            found = block.posterior(links, run.state)
        return run


def _standardised(points: np.ndarray) -> np.ndarray:
    return (points - points.mean(axis=0)) / np.maximum(points.std(axis=0), 1e-9)


def _by_factors(points: np.ndarray, count: int) -> np.ndarray:
    """Return the scores of a factor analysis, after a varimax rotation."""
    rotation = "varimax" if count > 1 else None
    analysis = FactorAnalysis(count, max_iter=_FACTOR_STEPS, svd_method="lapack", rotation=rotation)
    return analysis.fit_transform(points)


def _by_geodesics(points: np.ndarray, count: int) -> np.ndarray:
    """Return the normal scores of places along the curve or surface near which the points lie."""
    isomap = Isomap(n_neighbors=min(_NEIGHBOURS, len(points) - 1), n_components=count, eigen_solver="dense")
    return ndtri((rankdata(isomap.fit_transform(points), axis=0) - 0.5) / len(points))


def _first_scores(block: Block, links: Links, embedding: Embedding, rng: np.random.Generator) -> Scores:
    """Return standardised scores of each continuous latent, from its children."""
    columns = {v: np.where(block.present.get(v, True), x, np.nan) for v, x in block.cells.items()}
    columns = {v: np.nan_to_num(x - np.nansum(x) / max(np.isfinite(x).sum(), 1)) for v, x in columns.items()}
    children = {v: tuple(node for node in links if v in links[node].parents) for v in block.factors}
    scores: Scores = {}
    while waiting := [v for v in block.factors if v not in scores]:
        # A general factor comes before narrower ones, which get what it leaves; a latent's latent children come first.
        ready = [v for v in waiting if set(children[v]).isdisjoint(waiting)]
        items = max((children[v] for v in ready), key=len)
        alike = [v for v in ready if set(children[v]) == set(items)]
        items = tuple(v for v in items if v in columns)
        points = _JITTER * rng.standard_normal((len(block.weights), max(len(items), len(alike))))
        for at, node in enumerate(items):
            points[:, at] += _standardised(columns[node])
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            few = min(points.shape) <= len(alike)
            found = _standardised(points[:, : len(alike)] if few else embedding(points, len(alike)))
        found *= np.where(points[:, 0] @ found < 0, -1, 1)
        scores.update(zip(alike, found.T))
        columns.update(zip(alike, found.T))
        for node in items:
            if not any(set(children[v]) - set(items) for v in waiting if node in children[v]):
                columns[node] = columns[node] - found @ np.linalg.lstsq(found, columns[node])[0]
    return scores


def _first_posterior(
    block: Block, links: Links, scores: Scores, classes: Mapping, more: Form = Form.LINE
) -> Posterior:
    """Return the posterior under links that are fitted to `scores` and to the (state, row) probabilities of `classes`.

    An observed number's link gets `more` freedom.
    """
    size, rule = len(block.factors), normal_rule(len(block.factors), gaussian=True)
    means = np.reshape([scores[v] for v in block.factors], (size, 1, len(block.weights))).transpose(1, 2, 0)
    nodes = AdaptiveRule(rule, means, _SCORE_SD * np.eye(size)[None, None])
    masses = rule.weights[:, None, None] * np.ones(block.shape)
    for name, codes in block.classes.items():
        masses = masses * classes[name][codes[:, 0]]
    measured = {v for v in block.cells if isinstance(links.get(v), NumberLink)}
    links = {v: link.blank(link.form | more if v in measured else link.form) for v, link in links.items()}
    links = block.maximise(links, nodes, masses, _FIRST_STEPS)
    return block.posterior(links, Posterior(links, nodes, masses, masses, -np.inf))
