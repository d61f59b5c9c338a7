"""A class with many children that have gaps, which would make nearly every row a pattern of its own.

Given such a hub, the gaps fall into small components that many rows share. So one pass gathers what each
component says about the hub, and a second hands each what all the others say.
"""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax, logsumexp

from ...bases import States
from ...data import Column, equal_rows
from ...engine import ROW_AXIS, ROWS, Term
from ..network import Network

# Fewer children have few patterns of gaps.
_LEAST_CHILDREN = 5
# Patterns of gaps among the children from which the second pass costs less than it saves.
_LEAST_PATTERNS = 24
# The (row, state) beliefs that are held at once.
_MAX_ENTRIES = 20_000_000


class Hub(NamedTuple):
    """A discrete node, and the position of its state in each row; NaN where that is unknown."""

    name: Hashable
    axis: States
    values: np.ndarray

    def known(self) -> np.ndarray:
        """Return the (row, state) logs of what its own cells say."""
        return np.where(np.abs(self.values[:, None] - np.arange(self.axis.size)) > 0, -np.inf, 0.0)

    def term(self, values: np.ndarray) -> Term:
        """Return (row, state) values as a term."""
        return Term((ROWS, self.name), (ROW_AXIS, self.axis), values)

    def message(self, belief: np.ndarray, said: np.ndarray) -> Term:
        """Return what all components but one say, from the logs of the `belief` and of what that one `said`."""
        rest = belief - np.where(said > -np.inf, said, 0.0)
        return self.term(np.exp(rest - rest.max(axis=1, keepdims=True)))


def state_logs(term: Term) -> np.ndarray:
    """Return the logs of what a component says about the hub."""
    with np.errstate(divide="ignore"):
        return np.log(np.maximum(term.coefs, 0.0))


def normalised(logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (row, state) logs of a belief, and of each row's total. An impossible row gets a placeholder."""
    totals = logsumexp(logs, axis=1)
    return log_softmax(np.where(np.isfinite(totals)[:, None], logs, 0.0), axis=1), totals


def find_hub(network: Network, columns: Mapping[Hashable, Column], count: int) -> Hub | None:
    """Return the discrete node with gaps that has most children, if their patterns of gaps are many."""
    for node in sorted(network.order, key=lambda node: -len(network.children[node])):
        axis, children = network.axes[node], network.children[node]
        if len(children) < _LEAST_CHILDREN:
            break
        values = columns[node].values if node in columns else np.full(count, np.nan)
        rows = np.flatnonzero(np.isnan(values))
        if isinstance(axis, States) and len(rows) and count * axis.size <= _MAX_ENTRIES:
            gaps = (np.isnan(columns[child].values[rows]) for child in children if child in columns)
            if equal_rows(gaps, len(rows)).max() >= _LEAST_PATTERNS:
                return Hub(node, axis, values)
    return None
