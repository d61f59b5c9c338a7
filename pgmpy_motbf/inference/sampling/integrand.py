"""A part of a network as a function of standard normal noise: each node is its quantile function of its own."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ...bases import States
from ...cpds import Kind, Law, invalid_law
from ...cpds.families import picked
from ..elimination import drawn
from ..gaussians import GaussianBlock
from ..part import Part
from .proposal import Choices

Values = dict[Hashable, Any]


@dataclass(eq=False)
class Integrand:
    """The nodes of a part that are drawn or computed, and the evidence that weights them.

    Attributes
    ----------
    part : Part
    blocks : sequence of GaussianBlock
        What is integrated in closed form at each draw.
    """

    part: Part
    blocks: Sequence[GaussianBlock]

    def law(self, node: Hashable) -> Law:
        """Return a node's law."""
        return self.part.network.laws[node]

    @cached_property
    def nodes(self) -> list[Hashable]:
        """The nodes outside the blocks. Those that bear on observed formulas come first."""
        closed = {node for block in self.blocks for node in block.nodes}
        nodes = [node for node in self.part.nodes if node not in closed]
        early = self.part.network.ancestral([node for node in nodes if self.is_equation(node)])
        return sorted(nodes, key=lambda node: node not in early)

    def is_equation(self, node: Hashable) -> bool:
        """Whether a node is a formula that is observed to be some number."""
        law = self.law(node)
        return node in self.part.points and law.kind is Kind.FORMULA and not isinstance(law.axis, States)

    @cached_property
    def free(self) -> list[Hashable]:
        """The nodes that take a value in each draw."""
        return [node for node in self.nodes if node not in self.part.points and not self.part.is_tail(node)]

    @cached_property
    def noises(self) -> dict[Hashable, int]:
        """The dimension of each number that is drawn."""
        own = [node for node in self.free if self.law(node).kind in (Kind.DENSITY, Kind.COUNT)]
        own += [v for block in self.blocks for v in self.part.targets if v in block.variables]
        return {node: at for at, node in enumerate(own)}

    @cached_property
    def choices(self) -> list[Hashable]:
        """The nodes whose state is drawn."""
        return [node for node in self.free if self.law(node).kind is Kind.STATES]

    @cached_property
    def cost(self) -> float:
        """About the nanoseconds of a draw."""
        closed = sum(30.0 * len(block.nodes) for block in self.blocks)
        return closed + sum(self.law(node).cost for node in self.nodes)

    def number(self, node: Hashable, scores: np.ndarray, values: Values) -> Any:
        """Return what a formula comes to, or a number that is drawn, given its parents among `values`."""
        law = self.law(node)
        if law.kind is Kind.FORMULA:
            return law.value(values)
        if node in self.part.intervals:
            return law.quantile_within(*self.part.ends(node), scores[self.noises[node]], values)
        return law.quantile(scores[self.noises[node]], values)

    def draw(self, nodes: Iterable[Hashable], scores: np.ndarray, choices: Choices, values: Values) -> None:
        """Give `values` those of some free nodes."""
        for node in nodes:
            if self.law(node).kind is Kind.STATES:
                values[node] = choices.pick(node, self.law(node).probabilities(values))
            else:
                values[node] = np.broadcast_to(self.number(node, scores, values), scores.shape[1])

    def log_weights(self, scores: np.ndarray, values: Values, skipped: Sequence[Hashable] = ()) -> np.ndarray:
        """Return the log of the likelihood of the evidence, and give `values` the targets that are in blocks.

        The evidence on `skipped` nodes is left out. A draw at which a law is invalid gets NaN.
        """
        part, logs = self.part, np.zeros(scores.shape[1])
        for node in (node for node in self.nodes if node not in skipped):
            law = self.law(node)
            if node in part.points:
                logs += law.log_density(part.points[node], values)
            elif node in part.intervals and law.kind is not Kind.FORMULA:
                logs += law.log_mass(*part.ends(node), values)
            if node in part.weighted and not part.is_tail(node):
                logs += part.log_likelihood(node, values[node], interval=law.kind is Kind.FORMULA)
        for block in self.blocks:
            wanted = [v for v in part.targets if v in block.variables]
            log_total, lines = block.solve(values, wanted)
            values.update(drawn(lines, {v: scores[self.noises[v]] for v in wanted}))
            logs += log_total
        return logs

    def log_states(self, nodes: Iterable[Hashable], values: Values) -> Any:
        """Return the log of the probability of the states that some nodes have in `values`."""
        return sum(np.log(picked(self.law(node).probabilities(values), values[node])) for node in nodes)

    def refuse_invalid(self, values: Values, log_priors: np.ndarray) -> None:
        """Raise an error if some node is NaN at draws of these prior weights that are not negligible together."""
        weights = np.exp(log_priors - log_priors.max())
        for node in self.free:
            if weights @ np.isnan(values[node]) > 10 * self.part.network.tolerance * weights.sum():
                raise invalid_law(self.law(node), " under this evidence")
