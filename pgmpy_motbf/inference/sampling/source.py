"""Weighted draws of a part, from any proposal."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ...bases import Reals, Stretch
from ...cpds import Kind
from ..gaussian import drawn_blocks
from ..part import Part
from .equations import Equations
from .fitting import Batch
from .integrand import Centred, Integrand
from .points import Points
from .proposal import Proposal

# Values that one batch holds at once.
_BATCH_ENTRIES = 2**22
# The working values of a draw besides its nodes and noises; and the draws in a batch: enough to outweigh Python's
# calls, and few enough to stay in cache.
_SPARE_VALUES, _BATCH_DRAWS = 32, (1024, 2**14)
# Measured nanoseconds of a draw: for each coordinate; and for a component's density, once, for each coordinate, and
# for each entry of its covariance.
_COORDINATE_COST, _COMPONENT_COST, _DENSITY_COST, _COVARIANCE_COST = 25, 15, 3, 0.05
# So many mean deviations wide, a stretch is straight but toward a bound.
_STRAIGHT = 10


class Effort(NamedTuple):
    """How long a source is drawn from.

    Attributes
    ----------
    first_draws : int
    aim, good_enough : float
        The standard error that is aimed at, and the one past which an answer comes with a warning.
    patience, last_resort : float
        Nanoseconds of drawing: to reach the aim, and to avoid a warning.
    """

    first_draws: int
    aim: float
    good_enough: float
    patience: float
    last_resort: float


@dataclass(eq=False)
class Source:
    """An integrand, the solver of its equations, and the random numbers for both."""

    equations: Equations
    rng: np.random.Generator
    effort = Effort(2**14, 0.003, 0.01, 4e8, 4e9)

    @property
    def work(self) -> float:
        """About the nanoseconds spent so far."""
        return self.integrand.work

    @classmethod
    def of(cls, part: Part, rng: np.random.Generator, closed: bool) -> "Source":
        """Build one. If `closed`, linear-Gaussian blocks with evidence are integrated at each draw."""
        blocks = []
        if closed and part.has_evidence:
            blocks = drawn_blocks(part, as_parents=True)
            if Integrand(part, blocks).equations:
                # Solving moves nodes, and would have to draw the blocks again.
                blocks = drawn_blocks(part, as_parents=False)
        return cls(Equations(Integrand(part, blocks)), rng)

    @property
    def integrand(self) -> Integrand:
        """What is integrated."""
        return self.equations.integrand

    @property
    def dimensions(self) -> int:
        """The number of noises."""
        return len(self.integrand.noises)

    @property
    def most_at_once(self) -> int:
        """The draws in the largest batch."""
        width = len(self.integrand.part.nodes) + self.dimensions + _SPARE_VALUES
        return int(np.clip(1 << (_BATCH_ENTRIES // width).bit_length() - 1, *_BATCH_DRAWS))

    def points(self, quasi: bool = True) -> Points:
        """Return a new stream of points with a coordinate for each use: an equation has a level, a pivot and a root."""
        integrand = self.integrand
        return Points(
            1 + self.dimensions + len(integrand.choices) + 3 * len(integrand.equations), self.rng, quasi
        )

    def log_likelihoods(self, scores: np.ndarray, choices: Any, values: dict) -> np.ndarray:
        """Return the log likelihood of the evidence at some noise, and give `values` the nodes."""
        integrand = self.integrand
        values.update(integrand.part.points)
        # Solving moves a copy, so the proposal sees a fixed function of its own draws.
        scores = scores.copy() if integrand.equations else scores
        logs = self.equations.draw(scores, choices, values) + integrand.integrate_blocks(scores, values)
        integrand.draw(integrand.late, scores, choices, values)
        logs = logs + integrand.log_weights(scores, values, list(self.equations.pivots))
        return np.where(logs < np.inf, logs, -np.inf)

    def batch(self, proposal: Proposal, count: int, points: Points | None = None) -> Batch:
        """Return `count` draws: the next of `points`, or else the first of a new stream."""
        integrand, values = self.integrand, dict[Any, Any]()
        scores, choices = proposal.draw((points or self.points()).take(count), self.dimensions)
        logs = self.log_likelihoods(scores, choices, values)
        ratios = proposal.log_ratio(scores, choices)
        width = self.dimensions + len(choices.made)
        each = _COMPONENT_COST + width * (_DENSITY_COST + _COVARIANCE_COST * self.dimensions)
        integrand.add_work(_COORDINATE_COST * width + len(proposal.components) * each, count)
        logs = np.where(integrand.invalid(values, -ratios), -np.inf, logs - ratios)
        wanted = [*integrand.part.targets, *self.centrable]
        return Batch(scores, choices.made, {v: np.broadcast_to(values[v], count) for v in wanted}, logs)

    @cached_property
    def centrable(self) -> list:
        """The numbers with both an observed child and a parent that is drawn, as a hierarchy's groups have."""
        integrand, part = self.integrand, self.integrand.part
        if integrand.equations:
            return []
        return [
            node
            for node in integrand.free
            if (law := integrand.law(node)).kind is Kind.DENSITY
            and isinstance(law.axis, Reals)
            and node not in part.intervals
            and any(child in part.points or child in part.weighted for child in part.children[node])
            and any(
                parent not in part.points and isinstance(part.network.axes[parent], Reals)
                for parent in law.parents
            )
        ]

    def centred(self, batch: Batch, weights: np.ndarray) -> tuple["Source", Batch]:
        """Return the source that draws the `centrable` numbers near some weighted draws, and those in its noise."""
        found, scores, rows = {}, batch.scores.copy(), np.flatnonzero(weights)
        for node in self.centrable:
            x, axis = batch.values[node], self.integrand.law(node).axis
            assert isinstance(axis, Reals)
            centre = weights[rows] @ x[rows]
            width = _STRAIGHT * weights[rows] @ np.abs(x[rows] - centre) + 1e-300
            stretch = Stretch(axis.lower, axis.upper, centre, width)
            t = np.clip(stretch(x[rows]), -700.0, 700.0)
            mean = weights[rows] @ t
            found[node] = Centred(stretch, mean, sd := (weights[rows] @ (t - mean) ** 2) ** 0.5 + 1e-9)
            scores[self.integrand.noises[node]] = np.nan_to_num(
                (stretch(x) - mean) / sd, posinf=0.0, neginf=0.0
            )
        return Source(Equations(replace(self.integrand, centred=found)), self.rng), batch._replace(
            scores=scores
        )
