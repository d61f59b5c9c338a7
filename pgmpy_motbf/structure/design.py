"""Choosing, by BIC, the functions of its parents on which a child regresses."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from .variables import Variable

# Products of two parents' features that are tried; pairs past this act only through their sum.
_MAX_PRODUCTS = 160
# A feature, or a residual, with less than this share of its variance left is rounding error.
_NEGLIGIBLE = 1e-10


class Design:
    """The features of some parents, with what it costs to name each.

    Parameters
    ----------
    parents : sequence of Variable
    rows : int
    price : float
        The nats that a parameter costs.

    Attributes
    ----------
    features : ndarray, (feature, row)
    trends : list of list of int
        For each scale of the child, the features that are always used.
    """

    def __init__(self, parents: Sequence[Variable], rows: int, price: float) -> None:
        blocks: list[np.ndarray] = []
        self.trends: list[list[int]] = [[], [], []]
        for parent in parents:
            start = sum(map(len, blocks))
            blocks.append(parent.curves)
            for scale, trend in enumerate(self.trends):
                trend += [start + scale] if parent.scales else range(start, start + len(blocks[-1]))
        room = _MAX_PRODUCTS
        for first, second in combinations(parents, 2):
            room -= len(first.factors) * len(second.factors)
            if room >= 0:
                blocks.append((first.factors[:, None] * second.factors).reshape(-1, rows))
        self.features = np.concatenate([np.empty((0, rows)), *blocks])
        # Centring the Gram matrix, and only the chosen features, spares two passes over them all.
        self.means, gram = self.features @ np.full(rows, 1 / rows), self.features @ self.features.T
        self.gram, self.rows, self.price = gram - rows * np.outer(self.means, self.means), rows, price
        self.floor = _NEGLIGIBLE * (gram.diagonal() + rows * _NEGLIGIBLE)
        # The best of many features gains about the log of their number by chance.
        self.naming = np.array([np.log(len(block)) for block in blocks for _ in block])

    def centred(self, chosen: Sequence[int]) -> np.ndarray:
        """Return some of the features, less their means."""
        return self.features[list(chosen)] - self.means[list(chosen), None]

    def select(self, targets: np.ndarray, forced: Sequence[int] = ()) -> tuple[list[int], np.ndarray, float]:
        """Add features to `forced`, best first, while they pay for themselves in least squares.

        Parameters
        ----------
        targets : ndarray, (target, row)
            Centred; if there are several, also uncorrelated and of equal variance.
        forced : sequence of int

        Returns
        -------
        chosen : list of int
        fitted : ndarray, (target, row)
        penalty : float
            The nats that the chosen features cost.
        """
        width, size = len(targets), len(self.gram)
        cross, left = self.features @ targets.T, self.gram.diagonal().copy()
        floor, total = self.floor, float((targets**2).sum())
        # Rows of the Cholesky factor of the Gram matrix, and the targets' coordinates along them.
        factor, steps, chosen = np.empty((size, size)), np.empty((size, width)), list[int]()
        waiting, squares, penalty = list(forced), total, self.price * width * len(forced)
        while size and len(chosen) < self.rows / 3 and squares > _NEGLIGIBLE * total:
            if waiting:
                best = waiting.pop(0)
                if left[best] <= floor[best]:
                    continue
            else:
                shares = (cross**2).sum(axis=1) / np.where(left > floor, left, np.inf) / squares
                spare = self.rows - len(chosen) - 2
                gains = -0.5 * spare * width * np.log1p(-np.minimum(shares, 1 - 1e-12))
                best = int((gains - self.naming).argmax())
                cost = self.price * width + self.naming[best]
                if gains[best] <= cost:
                    break
                penalty += cost
            at, norm = len(chosen), left[best] ** 0.5
            factor[at] = (self.gram[best] - factor[:at, best] @ factor[:at]) / norm
            steps[at] = cross[best] / norm
            cross -= factor[at, :, None] * steps[at]
            left -= factor[at] ** 2
            squares -= steps[at] @ steps[at]
            chosen.append(best)
        coefs = np.linalg.solve(factor[: len(chosen), chosen], steps[: len(chosen)])
        return chosen, coefs.T @ self.centred(chosen), penalty
