"""A part of a network as a function of standard normal noise: each node is its quantile function of one noise."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ...bases import States, Stretch
from ...cpds import LOG_ROOT_TWO_PI, Kind, Law, invalid_law
from ...cpds.families import picked
from ..gaussian import EQUATION_COST, GaussianBlock
from ..givens import drawn
from ..part import Part
from .proposal import Choices

Values = dict[Hashable, Any]

# Nanoseconds of calling a law, however few the values.
_CALL_COST = 2e4
# The prior probability of invalid draws that is put up with: overflow under a vague prior gives some.
_MAX_INVALID = 0.01


class Centred(NamedTuple):
    """A number that is drawn near its own posterior, whatever its parents: ``stretch(x)`` is normal."""

    stretch: Stretch
    mean: float
    sd: float


def is_equation(part: Part, node: Hashable) -> bool:
    """Whether a node is a formula that is observed to be some number, or to lie between two."""
    law = part.network.laws[node]
    if law.kind is not Kind.FORMULA or isinstance(law.axis, States):
        return False
    return node in part.points or (node in part.intervals and np.isfinite(part.intervals[node].length))


@dataclass(eq=False)
class Integrand:
    """The nodes of a part that are drawn or computed, and the evidence that weights them.

    Attributes
    ----------
    part : Part
    blocks : sequence of GaussianBlock
        What is integrated in closed form at each draw.
    centred : mapping
        The numbers that their own evidence fixes better than their parents do.
    work : float
        About the nanoseconds spent so far. It is counted and not timed, so that answers repeat.
    """

    part: Part
    blocks: Sequence[GaussianBlock]
    centred: Mapping[Hashable, Centred] = field(default_factory=dict)
    work: float = 0.0

    def law(self, node: Hashable) -> Law:
        """Return a node's law."""
        return self.part.network.laws[node]

    @cached_property
    def nodes(self) -> list[Hashable]:
        """The nodes outside the blocks. Those that bear on observed formulas come first."""
        closed = {node for block in self.blocks for node in block.nodes}
        nodes = [node for node in self.part.nodes if node not in closed]
        early = self.part.network.ancestral([node for node in nodes if is_equation(self.part, node)])
        return sorted(nodes, key=lambda node: node not in early)

    @cached_property
    def equations(self) -> list[Hashable]:
        """The formulas that may have to be solved."""
        return [node for node in self.nodes if is_equation(self.part, node)]

    @cached_property
    def free(self) -> list[Hashable]:
        """The nodes that take a value in each draw."""
        return [
            node
            for node in self.nodes
            if node not in self.part.points and not self.part.is_censored_leaf(node)
        ]

    @cached_property
    def late(self) -> dict[Hashable, None]:
        """The free nodes that descend from a block, and so are drawn after it."""
        below = {v for block in self.blocks for v in block.variables}
        for node in self.free:
            below.update([node] * (not below.isdisjoint(self.law(node).parents)))
        return dict.fromkeys(node for node in self.free if node in below)

    @cached_property
    def _needed(self) -> list[list[Hashable]]:
        """For each block, the variables whose values are needed outside it."""
        outside = {*self.part.targets, *(parent for node in self.nodes for parent in self.law(node).parents)}
        return [[v for v in block.variables if v in outside] for block in self.blocks]

    @cached_property
    def noises(self) -> dict[Hashable, int]:
        """The dimension of each number that is drawn."""
        numbers = [node for node in self.free if self.law(node).kind in (Kind.DENSITY, Kind.COUNT)]
        return {node: at for at, node in enumerate(numbers + [v for needed in self._needed for v in needed])}

    @cached_property
    def choices(self) -> list[Hashable]:
        """The nodes whose state is drawn."""
        return [node for node in self.free if self.law(node).kind is Kind.STATES]

    def add_work(self, cost: float, draws: int) -> None:
        """Add a call on so many draws to the work."""
        self.work += _CALL_COST + cost * draws

    def number(self, node: Hashable, scores: np.ndarray, values: Values) -> np.ndarray:
        """Return what a formula comes to, or a number that is drawn, given its parents among `values`."""
        law, noise = self.law(node), scores[self.noises[node]] if node in self.noises else None
        self.add_work(law.cost if node in self.centred else law.draw_cost, scores.shape[1])
        if law.kind is Kind.FORMULA:
            return np.broadcast_to(law.value(values), scores.shape[1])
        if node in self.centred:
            stretch, mean, sd = self.centred[node]
            return stretch.inverse(mean + sd * np.asarray(noise))
        if node in self.part.intervals:
            return law.quantile_within(*self.part.ends(node), noise, values)
        return law.quantile(noise, values)

    def draw(self, nodes: Iterable[Hashable], scores: np.ndarray, choices: Choices, values: Values) -> None:
        """Give `values` those of some free nodes."""
        for node in nodes:
            if (law := self.law(node)).kind is Kind.STATES:
                self.add_work(law.cost, scores.shape[1])
                values[node] = choices.pick(node, law.probabilities(values))
            else:
                values[node] = self.number(node, scores, values)

    def integrate_blocks(self, scores: np.ndarray, values: Values) -> Any:
        """Return the log of the blocks' integrals, and give `values` draws of those variables that are needed."""
        logs = 0.0
        for block, needed in zip(self.blocks, self._needed):
            log_total, lines = block.solve(values, needed)
            values.update(drawn(lines, {v: scores[self.noises[v]] for v in needed}))
            self.add_work(EQUATION_COST * len(block.nodes), scores.shape[1] if np.ndim(log_total) else 1000)
            logs = logs + log_total
        return logs

    def log_weights(self, scores: np.ndarray, values: Values, solved: Sequence[Hashable] = ()) -> np.ndarray:
        """Return the log of the likelihood of the evidence, but for that on the `solved` formulas."""
        part, logs = self.part, np.zeros(scores.shape[1])
        for node in self.nodes:
            law = self.law(node)
            if node in part.points and node not in solved:
                self.add_work(law.cost, len(logs))
                logs += law.log_density(part.points[node], values)
            elif node in part.intervals and law.kind is not Kind.FORMULA:
                self.add_work(3 * law.cost, len(logs))
                logs += law.log_mass(*part.ends(node), values)
            if node in part.weighted and not part.is_censored_leaf(node):
                logs += part.log_likelihood(node, values[node], interval=law.kind is Kind.FORMULA)
        for node, (stretch, _, sd) in self.centred.items():
            logs += self.law(node).log_density(values[node], values) - np.log(
                stretch.slope(values[node]) / sd
            )
            logs += 0.5 * scores[self.noises[node]] ** 2 + LOG_ROOT_TWO_PI
        return logs

    def log_states(self, nodes: Iterable[Hashable], values: Values) -> Any:
        """Return the log of the probability of the states that some nodes have in `values`."""
        return sum(np.log(picked(self.law(node).probabilities(values), values[node])) for node in nodes)

    def invalid(self, values: Values, log_priors: np.ndarray) -> np.ndarray:
        """Return the draws at which a law gave NaN, unless their prior weights are so large that it is an error."""
        found = np.zeros(len(log_priors), dtype=bool)
        for node in self.free:
            if values[node].dtype == float and (failed := np.isnan(values[node]) & ~found).any():
                found |= failed
                # Weights of one on average are those of draws that cover the prior, and not only a corner of it.
                if (
                    np.exp(np.minimum(log_priors[failed], 10.0)).sum() > _MAX_INVALID * len(failed)
                    and not self.centred
                ):
                    raise invalid_law(self.law(node), " under this evidence")
        return found
