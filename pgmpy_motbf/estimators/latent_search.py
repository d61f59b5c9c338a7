"""The search for the links around continuous latents: lines first, and then what freedom they earn."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from ..bases import States
from ..data import Column, Table
from ..learners.auto.sample import unrounded
from ..learners.links import Form, HeapedLink, Link, NumberLink, StateLink
from .driver import Climb
from .guesses import Guesser
from .latent_starts import Embedding, bent_embeddings, by_factors, guess_scores, started
from .latent_steps import Block, Links, Posterior, check_size
from .latent_units import FixedLink, Unit, Units, anchored
from .problem import Problem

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


@dataclass
class LinkSearch:
    """The search for the links of a problem, with the `settings` of a `HybridEM` and the `units` of its numbers.

    If `linear`, they stay linear-Gaussian or logistic.
    """

    settings: Any
    problem: Problem
    rng: np.random.Generator
    progress: tqdm
    units: Units
    linear: bool

    @property
    def states(self) -> dict[Hashable, States]:
        """The states of each discrete variable."""
        columns = self.problem.table.columns
        return {**{v: own.states for v, own in columns.items() if own.states}, **self.problem.hidden}

    def wild(self, name: Hashable, links: Links, table: Table) -> np.ndarray:
        """Return which numbers of a column a link would bend to reach. They are left to the learner of its CPD."""
        centre, scale = self.units[name]
        free = self.settings.method != "gaussian" and isinstance(links.get(name), NumberLink)
        return (
            (np.abs(table.columns[name].values - centre) > _WILD * scale) & table.columns[name].smooth & free
        )

    def block(self, links: Links, table: Table) -> Block:
        """Return the rows of `table` as some links see them."""
        problem, cells, present = self.problem, {}, {}
        for name in dict.fromkeys(v for node in links for v in problem.members(node) if v in table.columns):
            column, seen = table.columns[name], np.isfinite(table.columns[name].values)
            if column.states:
                cells[name] = np.where(seen, column.values, 0).astype(np.intp)
            else:
                # Noise of any shape would settle on the steps to which a column was rounded.
                exact = self.settings.method == "gaussian" or not isinstance(links.get(name), NumberLink)
                values = column.values if exact else unrounded(column, column.domain)
                cells[name] = np.nan_to_num((values - self.units[name].centre) / self.units[name].scale)
                seen &= ~self.wild(name, links, table)
            if not seen.all():
                present[name] = seen
        hidden = {v: problem.hidden[v].size for v in links if v in problem.hidden}
        check_size(list(hidden), prod(hidden.values()) * len(table.weights))
        codes = dict(zip(hidden, (own.reshape(-1, 1) for own in np.indices(tuple(hidden.values())))))
        return Block([v for v in links if v in problem.hidden_numbers], codes, cells, present, table.weights)

    def blank(self, node: Hashable) -> Link:
        """Return a node's link in its first form."""
        states, column = self.states, self.problem.table.columns.get(node)
        parents = {v: states[v].size if v in states else 0 for v in self.problem.members(node)[1:]}
        if node in states:
            names, link = list(states[node].names), StateLink(node, parents, states=states[node].size)
            # Text in any but alphabetical order was put so by the user.
            text = names == sorted(map(str, names))
            nominal = len(names) > 2 and (text or column is None or all(parents.values()))
            return link.blank(Form.SHAPE if nominal else Form.LINE)
        least = max(_LEAST_NOISE, column.resolution / 12**0.5 / self.units[node].scale if column else 0.0)
        # Hidden classes may differ in nothing but their slopes or their noise.
        form = Form.LINE if self.problem.hidden.keys().isdisjoint(parents) else Form.GROUPS
        if column and column.recording.atoms:
            atoms = (np.array(column.recording.atoms) - self.units[node].centre) / self.units[node].scale
            return HeapedLink(node, parents, least=least, atoms=tuple(atoms)).blank(form)
        return NumberLink(node, parents, least=least).blank(form)

    def freedoms(self, link: Link) -> list[Form]:
        """Return the freedoms that a link may gain or lose."""
        if isinstance(link, FixedLink) or self.linear:
            return [Form.GROUPS] * isinstance(link, NumberLink)
        # States keep their order, or a trait would turn into a taste for extreme answers.
        shaped = isinstance(link, NumberLink) and link.node in self.problem.table.columns
        return [Form.GROUPS, Form.BEND, Form.WIGGLE, Form.CROSS, Form.SPREAD, *[Form.SHAPE] * shaped]

    def anchor(self, block: Block, links: Links, prior: Any) -> None:
        """Find the unit of each latent that is in a fixed CPD."""
        scores = guess_scores(block, links, by_factors, self.rng)
        values = {**block.cells, **block.codes, **scores}
        for name in block.numbers:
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
        table, settings = table.take(slice(_START_ROWS)), self.settings
        block = self.block(links, table)

        def tried(embedding: Embedding, more: Form, settle: bool = True) -> Posterior:
            scores, classes = guess_scores(block, links, embedding, self.rng), {}
            if block.codes:
                columns = {**table.columns, **{v: Column(v, x) for v, x in scores.items()}}
                classes = Guesser(self.problem, replace(table, columns=columns)).guess(self.rng, settle)
            self.progress.update()
            return block.climb(started(block, links, scores, classes, more), _START_STEPS, settings.tol).state

        def worth(found: Posterior) -> float:
            return found.objective - sum(map(block.price, found.links.values()))

        count = settings.n_init if block.codes else 1
        line = max((tried(by_factors, Form.LINE, at % 2 == 0) for at in range(count)), key=worth)
        measured = any(isinstance(links.get(v), NumberLink) for v in block.cells)
        if self.linear or not (measured and block.numbers):
            return line.links
        bent = max(
            (tried(own, Form.BEND | Form.WIGGLE) for own in bent_embeddings(settings.n_init)), key=worth
        )
        # Bent links that have not yet earned half their price will not earn it all.
        if bent.objective + worth(bent) > line.objective + worth(line):
            line, bent = (block.climb(own, _BENT_STEPS, settings.tol).state for own in (line, bent))
        return max(line, bent, key=worth).links

    def climb(self, block: Block, links: Links) -> Climb[Posterior]:
        """Take links to their optimum, and again while any gains or loses a freedom."""
        freedoms = {node: own for node, link in links.items() if (own := self.freedoms(link))}
        found = block.settle(links)
        for left in reversed(range(_PASSES + 1)):
            forms = [link.form for link in links.values() if isinstance(link, NumberLink)]
            slack = sum(
                _MIXTURE_TOL if Form.SHAPE in own else _TOL * (own not in Form.GROUPS) for own in forms
            )
            run = block.climb(found, self.settings.max_iter, self.settings.tol * (_TOL + slack))
            self.progress.update(len(run.trace))
            links = block.reformed(run.state, freedoms) if left else run.state.links
            if all(link.form == run.state.links[node].form for node, link in links.items()):
                break
            found = block.settle(links, run.state)
        return run
