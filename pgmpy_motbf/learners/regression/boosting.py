"""Many weak interactions, none of which the evidence would keep: stagewise boosting, stopped by cross-validation."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...cpds.additive import MAX_FACTORS
from .dictionary import FALLING, RISING, Dictionary, Product, Shape

Loss = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]
"""From (function, row) changes to their weighted gradient and curvature, and each row's log-likelihood."""

# In a round, each fold's booster tries to split so many terms, and takes this share of the best few splits.
# A larger share is quicker, and costs classes up to a tenth of their log-loss.
_FOLDS, _BASES, _KEPT, _RATE = 4, 60, 6, 0.25
# Rounds: at the most, before the first gain, and after the last.
_ROUNDS, _FIRST_ROUNDS, _PATIENCE = 80, 3, 8
# Rows' worth of belief that a term has no effect.
_RIDGE = 3.0
# Rows from which boosting is tried, and the nats a row and in all that it must gain: its terms slow every query.
_LEAST_ROWS, _GAIN_A_ROW, _GAIN = 500, 0.004, 3.0
# It is tried only if the best single term gained nearly what chance would give the best of so many.
_LEAST_GAIN = 0.9


class Boosted(NamedTuple):
    """Further terms with their (function,) coefficients, and their (function, row) sum had each row been left out."""

    terms: dict[Product, np.ndarray]
    held_out: np.ndarray


class _Booster:
    """Products of steps and levels, fitted to the rows that are `used`."""

    def __init__(
        self, dictionary: Dictionary, ramps: np.ndarray, rising: np.ndarray, used: np.ndarray, seed: int
    ) -> None:
        self.dictionary, self.ramps, self.rising, self.used = dictionary, ramps, rising, used
        self.rng, self.pool = np.random.default_rng(seed), list[Product]()

    def step(
        self, gradient: np.ndarray, curvature: np.ndarray
    ) -> tuple[list[Product], np.ndarray, np.ndarray]:
        """Return a few products that follow a function's gradient, their shrunk coefficients, and their sum."""
        rng, rising = self.rng, self.rising
        fresh = zip(
            rng.choice(self.ramps, _BASES // 3).tolist(), rng.choice([RISING, FALLING], _BASES // 3).tolist()
        )
        known = (
            [self.pool[at] for at in rng.integers(len(self.pool), size=2 * _BASES // 3)] if self.pool else []
        )
        bases = list(dict.fromkeys([(), *((factor,) for factor in fresh), *known]))
        left = self.dictionary.evaluate(bases, np.float32)
        gradients, weights = (
            left * (gradient * self.used).astype(np.float32),
            left * left * (curvature * self.used).astype(np.float32),
        )
        # Each base is split by each step in turn, as the node of a regression tree is.
        upper, first = gradients @ rising.T, weights @ rising.T
        total, whole = gradients.sum(axis=1)[:, None], weights.sum(axis=1)[:, None] + 1e-12
        ridge = _RIDGE * float(curvature.mean())
        # A step is 0 or 1 in nearly all rows, and so is about its own square.
        gains = (upper - total * first / whole) ** 2 / (np.maximum(first - first**2 / whole, 0.0) + ridge)
        products: list[Product] = []
        for at in np.argsort(-gains.max(axis=1), kind="stable")[:_KEPT]:
            ramp = int(self.ramps[gains[at].argmax()])
            halves = [tuple(sorted((*bases[at], (ramp, zero)))) for zero in (RISING, FALLING)]
            products += [bases[at], halves[0]]
            self.pool += halves * (len(halves[0]) < MAX_FACTORS)
        values = self.dictionary.evaluate(products := list(dict.fromkeys(products)))
        gram = (values * (curvature * self.used)) @ values.T + ridge * np.eye(len(values))
        coefs = _RATE * np.linalg.solve(gram, values @ (gradient * self.used))
        return products, coefs, coefs @ values


def boost(dictionary: Dictionary, loss: Loss, functions: int, best_gain: float) -> Boosted | None:
    """Return the mean of a booster for each fold, at the round that is best on the rows that each has left out.

    `best_gain` is that of the `SparseFit` that came before.
    """
    ramps, rows = (
        np.flatnonzero(np.isin(dictionary.shapes, (Shape.STEP, Shape.LEVEL))),
        len(dictionary.weights),
    )
    if rows < _LEAST_ROWS or best_gain < _LEAST_GAIN or len(np.unique(dictionary.places[ramps])) < 2:
        return None
    rising = dictionary.evaluate([((ramp, RISING),) for ramp in ramps.tolist()], np.float32)
    folds = np.arange(rows) % _FOLDS
    boosters = [_Booster(dictionary, ramps, rising, folds != fold, fold) for fold in range(_FOLDS)]
    changes, added = np.zeros((_FOLDS, functions, rows)), []
    start = best = float(loss(changes[0])[2].sum())
    found, waited = None, 0
    for _ in range(_ROUNDS):
        for booster, fold_changes in zip(boosters, changes):
            for function, (gradient, curvature) in enumerate(zip(*loss(fold_changes)[:2])):
                products, coefs, change = booster.step(gradient, curvature)
                fold_changes[function] += change
                added += [(product, function, coef / _FOLDS) for product, coef in zip(products, coefs)]
        held_out = changes[folds, :, np.arange(rows)].T
        score, waited = float(loss(held_out)[2].sum()), waited + 1
        if score > best + 0.5:
            best, found, waited = score, (len(added), held_out), 0
        if waited >= (_PATIENCE if found else _FIRST_ROUNDS):
            break
    if not found or best < start + max(_GAIN, _GAIN_A_ROW * dictionary.weights.sum()):
        return None
    terms: dict[Product, np.ndarray] = {}
    for product, function, coef in added[: found[0]]:
        terms.setdefault(product, np.zeros(functions))[function] += coef
    return Boosted(terms, found[1])
