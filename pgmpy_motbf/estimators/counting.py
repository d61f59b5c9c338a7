"""Exact EM on the tables of a network whose knots and priors are frozen: each step is a set of expected counts."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from ..data import Table
from ..engine import ROWS, Points, Term, condition, restrict, row_design, scaled
from ..inference.blocks import Block, blocks, group_rows
from ..inference.hubs import find_hub, normalised, state_logs
from ..inference.law_rows import fixed_terms, parts
from ..inference.network import Network
from ..inference.question import ImpossibleEvidenceError

# Entries of fixed terms at the rows that are kept from step to step.
_KEPT_ENTRIES = 20_000_000


class Counter:
    """The E-step over a table, for the single-table CPDs of the nodes in `groups`.

    It raises `TooCostlyError` if one of them meets a law at a continuous unknown, or the laws need sampling.
    Tables are passed as the probability of each function of the child: coefficients times `integrals`.
    """

    def __init__(self, network: Network, table: Table, groups: Sequence[Sequence[Hashable]]) -> None:
        self.network, self.weights = network, table.weights
        self.group_of = {node: at for at, group in enumerate(groups) for node in group}
        self.terms: dict[Hashable, Term] = {node: network.terms[node][0] for node in self.group_of}  # type: ignore[misc]
        self.firsts = [self.terms[group[0]] for group in groups]
        columns, count = table.columns, len(table.weights)
        self.hub = find_hub(network, columns, count)
        found = group_rows(network, columns, count, hub=self.hub)
        self.blocks: list[tuple[Block, Points]] = []
        self._kept: dict[int, tuple[list, np.ndarray | float]] = {}
        self._room = _KEPT_ENTRIES
        for group in found:
            if network.are_tables(group.component.nodes):
                self.blocks += [(own, Points(own.points)) for own in blocks(network, columns, group)]
                continue
            for places, part in parts(network, columns, group, set()):
                self._kept[len(self.blocks)] = fixed_terms(part, self.terms)
                self.blocks.append(
                    (Block(group.rows[places], group.component, [], dict(part.points)), Points(part.points))
                )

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
        coefs = [table / self._integrals(term) for table, term in zip(tables, self.firsts)]
        current = {node: term.with_coefs(coefs[self.group_of[node]]) for node, term in self.terms.items()}
        messages, logs = self._through_hub(current)
        counts = [np.zeros(table.shape) for table in tables]
        for at, (block, points) in enumerate(self.blocks):
            own, terms, log_scale = self._restricted(at, current)
            weights, shares = self.weights[block.rows], [self.weights[block.rows]] * len(own)
            if terms and (block.component.hidden or len(terms) > len(own)):
                terms += [messages[at]] if at in messages else []
                shares, log_total = self.network.integrator.shares(terms, range(len(own)), weights)
                log_scale = log_scale + log_total
            if not (np.isfinite(log_scale).all() and np.isfinite(logs[block.rows]).all()):
                raise ImpossibleEvidenceError(
                    f"Some rows are impossible under the given CPDs of {list(block.component.nodes)[:8]}. Correct the "
                    "rows, or give those CPDs no zeros."
                )
            logs[block.rows] += 0.0 if at in messages else log_scale
            for (node, part), share in zip(own.items(), shares):
                counts[self.group_of[node]] += _unrestricted(share, part, current[node], points)
        return counts, float(self.weights @ logs)

    def _fixed_part(self, at: int) -> tuple[list, np.ndarray | float]:
        """Return a block's other terms at its rows, and their log scale. They are kept while there is room."""
        if at in self._kept:
            return self._kept[at]
        block, points = self.blocks[at]
        moving = {self.terms[node] for node in block.component.nodes if node in self.terms}
        terms, logs = condition([term for term in block.terms if term not in moving], points)
        self._room -= sum(
            term.coefs.size for term in terms if isinstance(term, Term) and ROWS in term.variables
        )
        if self._room > 0:
            self._kept[at] = terms, logs
        return terms, logs

    def _restricted(self, at: int, current: Mapping[Hashable, Term]) -> tuple[dict, list, np.ndarray | float]:
        """Return the `current` terms at a block's rows; all its terms, scaled, with those first; and the log scale."""
        (block, points), (others, logs) = self.blocks[at], self._fixed_part(at)
        nodes = [node for node in block.component.nodes if node in current]
        own: dict = dict(zip(nodes, restrict([current[node] for node in nodes], points, fold=False)))
        parts = [scaled(part) if ROWS in part.variables else (part, 0.0) for part in own.values()]
        return own, [part for part, _ in parts] + others, sum((scale for _, scale in parts), logs)

    def _through_hub(self, current: Mapping[Hashable, Term]) -> tuple[dict[int, Term], np.ndarray]:
        """Return the message for each block that has the hub, by its place, and those blocks' log total of each row."""
        hub, logs, said = self.hub, np.zeros(len(self.weights)), {}
        if hub is None:
            return {}, logs
        gathered = hub.known()
        for at, (block, _) in enumerate(self.blocks):
            if hub.name in block.component.hidden:
                _, terms, log_scale = self._restricted(at, current)
                term, log_total = self.network.integrator.integrate(terms, [hub.name])
                logs[block.rows] += log_scale + log_total
                said[at] = state_logs(term)
                gathered[block.rows] += said[at]
        belief, totals = normalised(gathered)
        return {
            at: hub.message(belief[self.blocks[at][0].rows], own) for at, own in said.items()
        }, logs + totals


def _unrestricted(share: np.ndarray, part: Term, term: Term, points: Points) -> np.ndarray:
    """Return the expected counts of a term's coefficients, from the `share` of those of its `part` at the rows."""
    if ROWS not in part.variables:
        return share
    design, free = row_design(term, points)
    order = [at for at in range(len(term.axes)) if at not in free] + free
    ratio = (share / (part.coefs + (part.coefs == 0))).reshape(len(share), -1)
    pull = (design.T @ ratio).reshape([term.coefs.shape[at] for at in order])
    return term.coefs * pull.transpose(np.argsort(order))
