"""EM on the links around latents that depend on one another, and the choice of each link's form.

A link is the regression of one node on its parents. The E-step is quadrature; the M-step, a Newton step in each link.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ..data.labels import listed
from ..learners.softmax import softmax
from ..limits import check_coefficients
from .driver import Run, iterate
from .links import Form, Link, NumberLink
from .quadrature import AdaptiveRule, Grid, normal_rule, sobol

Links = dict[Hashable, Link]

# Moves of the nodes in an E-step that follows a small change, and in one that starts afresh.
_MOVES, _FIRST_MOVES = 3, 12
# With more numbers than this to measure one latent, its posterior is near enough Gaussian to need no grid.
_FEW_MEASURES = 8
# Points among which each row's posterior is first sought, for one latent and for more; and about their spacing.
_SEARCH_POINTS, _SEARCH_BLUR = (32, 256), 0.2
# The most EM steps that one extrapolation may stand for.
_LONGEST_LEAP = 20.0
# A form is tried for so many steps, or until one gains less than so many nats a row.
_TRIAL_STEPS, _TRIAL_GAIN = 15, 1e-3
# The penalty in nats for each `Form`, and its share of log(rows) for each parameter. Chance seldom gains as much.
_FORM_PENALTY, _PARAMETER_PENALTY = 3.0, 0.3
# With this few rows for each of a link's parameters their penalty doubles, as in the small-sample AIC.
_ROWS_A_PARAMETER = 20
# Nats a row that a form must gain too, or a trait would bend in every item and wind through other traits.
_LEAST_GAIN = 0.015
# Rows for each column past which a linear-Gaussian model is quicker to fit to their moments.
_ROWS_A_COLUMN = 20


def check_size(latents: Sequence[Hashable], nodes: float) -> None:
    """Refuse so many nodes over all rows and joint states, if their values and weights pass the limit."""
    remedy = "Fit a sample of the rows, or give fewer latents the same children."
    check_coefficients((2 + len(latents)) * nodes, f"EM for the latents {listed(latents)}", remedy)


class Posterior(NamedTuple):
    """The result of an E-step.

    Attributes
    ----------
    links : dict
    nodes : Grid or AdaptiveRule
    joint, masses : ndarray, (node, state, row)
        The log of each node's weighted joint density, and its posterior probability.
    log_likelihood : float
    """

    links: Links
    nodes: Grid | AdaptiveRule
    joint: np.ndarray
    masses: np.ndarray
    log_likelihood: float

    @property
    def objective(self) -> float:
        """The log-posterior."""
        return self.log_likelihood + sum(link.log_prior for link in self.links.values())


@dataclass(frozen=True)
class Block:
    """The rows that bear on some latents.

    Attributes
    ----------
    factors : list
        The continuous latents.
    classes : dict
        The state of each discrete latent in each joint state, with axes (state, 1).
    cells : dict
        The standardised numbers, or the codes, of each observed variable; zero where it is empty.
    present : dict
        Which cells are not empty, for each variable that has some that are.
    weights : ndarray, (row,)
    """

    factors: list[Hashable]
    classes: dict[Hashable, np.ndarray]
    cells: dict[Hashable, np.ndarray]
    present: dict[Hashable, np.ndarray]
    weights: np.ndarray

    @property
    def shape(self) -> tuple[int, int]:
        """The number of joint states, and of rows."""
        return max(map(len, self.classes.values()), default=1), len(self.weights)

    def values(self, nodes: Grid | AdaptiveRule) -> dict[Hashable, np.ndarray]:
        """Return the values of all variables."""
        return {**self.cells, **self.classes, **dict(zip(self.factors, nodes.points))}

    def logs(self, link: Link, values: Mapping) -> np.ndarray:
        """Return a link's logs. An empty cell, which has no observed descendant, integrates to one."""
        logs = link.logs(values)
        return logs * self.present[link.node] if link.node in self.present else logs

    def refit(self, link: Link, values: Mapping, masses: np.ndarray, steps: int = 1) -> Link:
        """Return a link after so many Newton steps. One solves a plain linear regression."""
        weights = masses * (self.weights * self.present.get(link.node, 1.0))
        for _ in range(1 if link.is_gaussian and link.form is Form.LINE else steps):
            link = link.refit(values, weights)
        return link

    def _normalised(self, joint: np.ndarray) -> tuple[np.ndarray, float]:
        masses, totals = softmax(joint.reshape(-1, joint.shape[-1]))
        return masses.reshape(joint.shape), float(self.weights @ totals)

    def expect(self, links: Links, nodes: Grid | AdaptiveRule, moves: int = _MOVES) -> Posterior:
        """The E-step, in which the nodes follow the posteriors for up to so many `moves`."""
        while True:
            shape = nodes.size, *self.shape
            check_size([*self.factors, *self.classes], prod(shape))
            values = self.values(nodes)
            logs = np.zeros(shape)
            for link in links.values():
                logs += self.logs(link, values)
            joint = logs + nodes.log_weights
            found = Posterior(links, nodes, joint, *self._normalised(joint))
            if not moves or (nodes := nodes.adapted(logs, found.masses)) is found.nodes:
                return found
            moves -= 1

    def posterior(self, links: Links, near: Posterior | None = None) -> Posterior:
        """An E-step on new nodes of the kind that suits `links`, sought `near` a posterior if one is given."""
        size = len(self.factors)
        measures = sum(isinstance(links[v], NumberLink) for v in self.cells if v in links)
        near_factors = (link for link in links.values() if {link.node, *link.parents} & set(self.factors))
        gaussian = all(link.is_gaussian for link in near_factors)
        if size == 1 and measures <= _FEW_MEASURES and not gaussian:
            kept = near.nodes if near and isinstance(near.nodes, Grid) else Grid()
            return self.expect(links, kept, _FIRST_MOVES)
        rule = normal_rule(size, gaussian)
        nodes = AdaptiveRule(rule, np.zeros((1, 1, size)), np.eye(size)[None, None])
        if near and isinstance(near.nodes, AdaptiveRule):
            nodes = replace(near.nodes, rule=rule)
        elif size and not gaussian:
            near = near or self.expect(links, replace(nodes, rule=sobol(size, _SEARCH_POINTS[size > 1])), 0)
            nodes = AdaptiveRule.around(rule, near.nodes.points, near.masses, _SEARCH_BLUR)
        return self.expect(links, nodes, _FIRST_MOVES)

    def maximise(self, links: Links, nodes: Grid | AdaptiveRule, masses: np.ndarray, steps: int = 1) -> Links:
        """The M-step."""
        values = self.values(nodes)
        return {node: self.refit(link, values, masses, steps) for node, link in links.items()}

    def step(self, start: Posterior) -> tuple[Posterior, float]:
        """Take two EM steps, extrapolate them as in Varadhan and Roland's SQUAREM, and take a third."""

        def maximised(found: Posterior) -> Links:
            return self.maximise(found.links, found.nodes, found.masses)

        first = self.expect(maximised(start), start.nodes)
        second = maximised(first)
        with np.errstate(all="ignore"):
            leap = self.expect(_extrapolated(start.links, first.links, second), first.nodes)
        found = self.expect(maximised(leap), leap.nodes) if leap.objective > start.objective else first
        if not found.objective > first.objective:
            found = self.expect(second, first.nodes)
        return found, found.objective

    def iterate(self, start: Posterior, steps: int, tol: float) -> Run[Posterior]:
        """Take up to `steps` steps, until one gains less than `tol` nats a row."""
        plain = not (self.classes or self.present) and all(x.dtype == float for x in self.cells.values())
        many = len(self.weights) > _ROWS_A_COLUMN * len(self.cells)
        if plain and many and all(link.is_gaussian for link in start.links.values()):
            few = self._sigma_points()
            run = few.iterate(few.posterior(start.links), steps, tol)
            return replace(run, state=self.posterior(run.state.links, start))
        return iterate(self.step, Run(start, [start.objective]), steps, tol * self.weights.sum())

    def _sigma_points(self) -> "Block":
        """Return two rows for each column, with the same weight, mean and covariance: all that a Gaussian sees."""
        points, total, count = np.array(list(self.cells.values())), self.weights.sum(), len(self.cells)
        mean = (points @ self.weights / total)[:, None]
        variances, axes = np.linalg.eigh(((points - mean) * self.weights) @ (points - mean).T / total)
        spokes = axes * np.sqrt(count * variances.clip(min=0))
        cells = dict(zip(self.cells, mean + np.hstack([spokes, -spokes])))
        return replace(self, cells=cells, weights=np.full(2 * count, total / (2 * count)))

    def penalty(self, link: Link) -> float:
        """Return the nats by which a link's form and parameters must raise the log-likelihood."""
        rows = max(self.weights.sum(), np.e)
        each = max(_FORM_PENALTY, _LEAST_GAIN * rows * (link.form not in Form.GROUPS))
        size = link.size * (1 + _ROWS_A_PARAMETER * link.size / rows)
        return each * link.form.value.bit_count() + _PARAMETER_PENALTY * np.log(rows) * size

    def select_forms(self, found: Posterior, options: Mapping[Hashable, Sequence[Form]]) -> Links:
        """Return the links, each with those of its `options` that raise the penalised likelihood given the rest."""
        links, values, joint = dict(found.links), self.values(found.nodes), found.joint

        def step(others: np.ndarray, state: tuple[Link, np.ndarray]) -> tuple[Any, float]:
            link = self.refit(state[0], values, state[1])
            masses, total = self._normalised(others + self.logs(link, values))
            return (link, masses), total + link.log_prior - self.penalty(link)

        for node, forms in options.items():
            others = joint - self.logs(links[node], values)
            (_, masses), best = step(others, (links[node], self._normalised(joint)[0]))
            for form in forms:
                blank = links[node].blank(links[node].form ^ form)
                if blank.size == links[node].blank(links[node].form).size and form is not Form.SHAPE:
                    continue
                start = Run((self.refit(blank, values, masses), masses))
                trial = iterate(partial(step, others), start, _TRIAL_STEPS, _TRIAL_GAIN * self.weights.sum())
                if trial.trace and trial.trace[-1] > best:
                    (links[node], masses), best = trial.state, trial.trace[-1]
            joint = others + self.logs(links[node], values)
        return links

    def draw(self, found: Posterior, rng: np.random.Generator) -> dict[Hashable, np.ndarray]:
        """Return one joint posterior draw of each row's latents."""
        rows = len(self.weights)
        jittered = self.expect(found.links, found.nodes.jittered(rows, rng), 0)
        below = jittered.masses.reshape(-1, rows).cumsum(axis=0)[:-1]
        places = *np.divmod((below < rng.random(rows)).sum(axis=0), self.shape[0]), np.arange(rows)
        values, shape = self.values(jittered.nodes), jittered.masses.shape
        return {v: np.broadcast_to(values[v], shape)[places] for v in (*self.factors, *self.classes)}


def _extrapolated(*path: Links) -> Links:
    """Return the links to which three successive ones are heading."""

    def differences(node: Hashable) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        return ((a, b - a, c - 2 * b + a) for a, b, c in zip(*(links[node].parts for links in path)))

    # With r and v the first and second differences, the step length is |r| / |v|.
    moves = [(r, v) for node in path[0] for _, r, v in differences(node)]
    speed, change = sum(np.vdot(r, r) for r, _ in moves), sum(np.vdot(v, v) for _, v in moves)
    leap = np.clip(np.sqrt(speed / (change + 1e-300)), 1.0, _LONGEST_LEAP)
    return {
        node: replace(link, parts=tuple(a + 2 * leap * r + leap**2 * v for a, r, v in differences(node)))
        for node, link in path[0].items()
    }
