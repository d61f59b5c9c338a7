"""Terms at quadrature nodes. A term remembers a few such results, as many runs share them."""

from collections.abc import Callable, Hashable, Sequence

import numpy as np

from .arithmetic import LOGARITHMIC
from .layout import Move
from .rules import Rule
from .terms import Term

_REMEMBERED, _BLOCK_ENTRIES = 4, 130_000


def _remembered(term: Term, key: Hashable, make: Callable[[], np.ndarray], most: float) -> np.ndarray:
    found = term.at_nodes.get(key)
    if found is None:
        found = make()
        if len(term.at_nodes) >= _REMEMBERED:
            term.at_nodes.clear()
        if found.size <= most:
            term.at_nodes[key] = found
    return found


def lifted(term: Term, coefs: np.ndarray, moves: Sequence[Move]) -> np.ndarray:
    """Carry some axes of a term's `coefs`, or of some rows of them, to their nodes or to other bases."""

    def make() -> np.ndarray:
        values = coefs
        for at, rule, weighted, other in moves:
            values = rule.lift(term.basis(term.variables[at]), weighted, other).along(values, at)
        return values

    return _remembered(term, tuple(moves), make, most=coefs.size) if coefs is term.coefs else make()


def log_product(alike: Sequence, rule: Rule) -> np.ndarray:
    """Return the log of the product of many terms of one variable on one basis, at the nodes."""

    def make() -> np.ndarray:
        matrix, coefs = rule.lift(alike[0].axes[0]), np.array([term.coefs for term in alike])
        blocks = np.array_split(coefs, 1 + len(alike) * rule.size // max(_BLOCK_ENTRIES, 64 * rule.size))
        return np.sum([LOGARITHMIC.encode(matrix.along(block, 1)).sum(axis=0) for block in blocks], axis=0)

    return _remembered(alike[0], (rule, *alike[1:]), make, most=np.inf)
