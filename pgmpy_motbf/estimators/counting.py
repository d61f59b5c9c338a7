"""Exact EM on the tables of a network whose knots and priors are frozen: each step is a set of expected counts."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from ..engine import ROWS, Points, Term, condition, restrict, row_design
from ..inference.blocks import Block, blocks, group_rows
from ..inference.network import Network
from ..inference.question import ImpossibleEvidenceError
from ..tables import Table


class Counter:
    """The E-step over a table, for the single-table CPDs of the nodes in `groups`.

    Tables are passed as the probability of each function of the child: coefficients times `integrals`.
    """

    def __init__(self, network: Network, table: Table, groups: Sequence[Sequence[Hashable]]) -> None:
        self.network, self.weights = network, table.weights
        self.group_of = {node: at for at, group in enumerate(groups) for node in group}
        self.terms: dict[Hashable, Term] = {node: network.terms[node][0] for node in self.group_of}  # type: ignore[misc]
        self.firsts = [self.terms[group[0]] for group in groups]
        found = group_rows(network, table.columns, len(table.weights))
        self.blocks = [
            (own, Points(own.points)) for group in found for own in blocks(network, table.columns, group)
        ]

    @staticmethod
    def _integrals(term: Term) -> np.ndarray:
        return term.axes[0].integrals.reshape(-1, *(1,) * (len(term.axes) - 1))

    def probabilities(self) -> list[np.ndarray]:
        """Return the table of each group as the network has it."""
        return [term.coefs * self._integrals(term) for term in self.firsts]

    def term(self, node: Hashable, tables: Sequence[np.ndarray]) -> Term:
        """Return a node's term for the groups' `tables`."""
        return self.terms[node].with_coefs(tables[self.group_of[node]] / self._integrals(self.terms[node]))

    def expect(self, tables: Sequence[np.ndarray]) -> tuple[list[np.ndarray], float]:
        """Return each group's expected counts, and the log-likelihood."""
        counts, total = [np.zeros(table.shape) for table in tables], 0.0
        coefs = [table / self._integrals(term) for table, term in zip(tables, self.firsts)]
        current = {node: term.with_coefs(coefs[self.group_of[node]]) for node, term in self.terms.items()}
        for block, points in self.blocks:
            total += self._add_block(block, points, current, counts)
        return counts, total

    def _add_block(
        self, block: Block, points: Points, current: Mapping[Hashable, Term], counts: list[np.ndarray]
    ) -> float:
        weights, nodes = self.weights[block.rows], [node for node in block.component.nodes if node in current]
        stale = {self.terms[node] for node in nodes}
        others, logs = condition([term for term in block.terms if term not in stale], points)
        restricted = restrict([current[node] for node in nodes], points, fold=False)
        parts: list[Term] = [term for term in restricted if isinstance(term, Term)]
        scaled = []
        with np.errstate(divide="ignore"):
            for part in parts:
                if ROWS in part.variables:
                    size = part.coefs.reshape(len(weights), -1) @ np.ones(part.coefs[0].size)
                    logs = logs + np.log(size)
                    part = part.with_coefs((part.coefs.T / (size + (size == 0))).T)
                scaled.append(part)
        if block.component.hidden or others:
            shares, log_total = self.network.integrator.shares(scaled + others, range(len(scaled)), weights)
            logs = logs + log_total
        else:
            shares = [weights] * len(scaled)
        if not np.isfinite(logs).all():
            raise ImpossibleEvidenceError(
                f"Some rows are impossible under the given CPDs of {list(block.component.nodes)[:8]}. Correct the "
                "rows, or give those CPDs no zeros."
            )
        for node, part, share in zip(nodes, parts, shares):
            term = current[node]
            if ROWS in part.variables:
                design, free = row_design(term, points)
                order = [at for at in range(len(term.axes)) if at not in free] + free
                ratio = (share / (part.coefs + (part.coefs == 0))).reshape(len(weights), -1)
                pull = (design.T @ ratio).reshape([term.coefs.shape[at] for at in order])
                share = term.coefs * pull.transpose(np.argsort(order))
            counts[self.group_of[node]] += share
        return float(weights @ logs)
