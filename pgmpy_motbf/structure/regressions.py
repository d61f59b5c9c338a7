"""Regressions of each column on any others, from one matrix of products: a score that costs nothing a row."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from .variables import Variable

# A number's features: its three scales, and then curves. The contrasts of a discrete child that are predicted.
_FEATURES, _CONTRASTS = (0, 1, 2, 3, 6, 7, 8, 9), 3
# The share of a child's variance that is never explained. A state tells no more than its entropy.
_LEAST_NOISE, _STATE_NOISE = 1e-9, 0.05
# The fits that are remembered.
_REMEMBERED = 50_000
# What a fit may yet gain, as a multiple of its best next step.
_HOPE = 2.0
# Keeps features that all but repeat one another apart.
_RIDGE = 1e-12


class Fit(NamedTuple):
    """One target's regression on some `features`.

    Attributes
    ----------
    features : tuple of int
    score : float
        Its BIC, but for a constant.
    gains : ndarray, (column,)
        What adding the best feature of each column would gain.
    best : ndarray of int, (column,)
    weakest : int
        The feature whose removal would gain most, or -1 if none would.
    """

    features: tuple[int, ...]
    score: float
    gains: np.ndarray
    best: np.ndarray
    weakest: int


def _standardised(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return (feature, row) values with mean zero and length one, and their former lengths."""
    centred = values - values.mean(axis=1, keepdims=True)
    lengths = np.linalg.norm(centred, axis=1)
    return centred / np.where(lengths > 0, lengths, np.inf)[:, None], lengths


def _contrasts(indicators: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return the uncorrelated mixes of a column's states that the features of `others` follow most closely."""
    whitened = np.linalg.qr(indicators.T)[0].T
    crossed = whitened @ others.T
    return np.linalg.eigh(crossed @ crossed.T)[1][:, -_CONTRASTS:].T @ whitened


@dataclass(eq=False)
class Regressions:
    """A number scores its best regression on any of its scales; a discrete column, the sum over its contrasts.

    Attributes
    ----------
    features : ndarray, (feature, row)
    owners : ndarray of int, (feature,)
    targets : list of ndarray
        For each column, with axes (target, row).
    constants : list of ndarray
        What each target adds to its score: the Jacobian of a scale, less the price of its parameters.
    numbers : list of bool
    prices : ndarray, (child, parent)
        The nats that a coefficient costs.
    most_parents : float
    """

    features: np.ndarray
    owners: np.ndarray
    targets: list[np.ndarray]
    constants: list[np.ndarray]
    numbers: list[bool]
    prices: np.ndarray
    most_parents: float
    _fits: dict = field(default_factory=dict)

    @classmethod
    def of(cls, columns: Sequence[Variable], prices: np.ndarray, most_parents: float) -> "Regressions":
        """Prepare some columns that have no gaps."""
        rows = len(columns[0].observed)
        blocks = [own.curves[list(_FEATURES)] if own.scales else own.curves for own in columns]
        blocks = [_standardised(own if len(own) else np.zeros((1, rows)))[0] for own in blocks]
        features, owners = np.concatenate(blocks), np.repeat(np.arange(len(blocks)), list(map(len, blocks)))
        targets, constants = [], []
        for at, (column, block) in enumerate(zip(columns, blocks)):
            if column.scales:
                own, lengths = _standardised(np.array([scale.values for scale in column.scales]))
                jacobians = [s.log_slopes.sum() - prices[at, at] * s.parameters for s in column.scales]
                constants.append(jacobians - rows * np.log(lengths))
            else:
                own = block if len(block) == 1 else _contrasts(block, features[owners != at])
                constants.append(np.zeros(len(own)))
            targets.append(own)
        return cls(
            features, owners, targets, constants, [bool(c.scales) for c in columns], prices, most_parents
        )

    def __post_init__(self) -> None:
        self.rows, self.gram = self.features.shape[1], self.features @ self.features.T
        self.gram[np.diag_indices_from(self.gram)] += _RIDGE
        self.crossed = [own @ self.features.T for own in self.targets]
        self.starts = np.flatnonzero(np.diff(self.owners, prepend=-1))
        self.kinds = np.arange(len(self.owners)) - self.starts[self.owners]
        self.is_curve = np.array(self.numbers)[self.owners]
        # The best of a column's features gains about the log of their number by chance.
        self.naming = np.log(np.bincount(self.owners))[self.owners]
        self.padded = np.minimum(
            self.starts[:, None] + np.arange(self.kinds.max() + 1),
            np.append(self.starts[1:], len(self.owners))[:, None] - 1,
        )
        self._set_costs()

    def repriced(self, factor: float) -> "Regressions":
        """Return the same regressions with each price times a factor."""
        twin = copy(self)
        twin.prices, twin._fits = self.prices * factor, {}
        twin._set_costs()
        return twin

    def _set_costs(self) -> None:
        self.costs = [
            [self._costs(child, at) for at in range(len(own))] for child, own in enumerate(self.targets)
        ]

    def _costs(self, child: int, target: int) -> np.ndarray:
        """Return the price of each feature. A parent's trend on the child's own scale needs no naming."""
        plain = self.is_curve & (self.kinds == (target if self.numbers[child] else 1))
        return self.prices[child, self.owners] + self.naming * ~plain

    def fit(self, child: int, target: int, features: tuple[int, ...]) -> Fit:
        """Return a target's regression on some features."""
        if (key := (child, target, features)) not in self._fits:
            if len(self._fits) > _REMEMBERED:
                self._fits.clear()
            chosen, crossed, costs = (
                np.array(features, np.intp),
                self.crossed[child][target],
                self.costs[child][target],
            )
            rows, size = self.gram.take(chosen, axis=0), len(chosen)
            # The features have unit length, so they need no scaling.
            factor = lapack.dpotrf(rows.take(chosen, axis=1), lower=True)[0] if size else np.empty((0, 0))
            root = lapack.dtrtri(factor, lower=True)[0] if size else factor
            white, along = root @ rows, root @ crossed.take(chosen)
            coefs, own = along @ root, costs.take(chosen)
            noise = max(1 - along @ along, 0.0) + (_LEAST_NOISE if self.numbers[child] else _STATE_NOISE)
            left = self.gram.diagonal() - np.einsum("ij,ij->j", white, white)
            shares = (crossed - along @ white) ** 2 / np.where(left > 1e-8, left, np.inf) / noise
            # Fewer rows are left with each coefficient, without which small samples favour many.
            half = max(self.rows - size - 2, 0) / 2 * (size < self.rows / 3)
            gains = (-half * np.log1p(-np.minimum(shares, 1 - 1e-12)) - costs)[self.padded]
            losses = self.rows / 2 * np.log1p(coefs**2 / np.einsum("ij,ij->j", root, root) / noise) - own
            score = self.constants[child][target] - self.rows / 2 * np.log(noise) - own.sum()
            weakest = features[at] if size and losses[at := losses.argmin()] < 0 else -1
            best = gains.argmax(axis=1)
            self._fits[key] = Fit(
                features, score, gains[np.arange(len(best)), best], self.starts + best, weakest
            )
        return self._fits[key]

    def _stepwise(self, child: int, target: int, start: Fit, allowed: np.ndarray, used: list[int]) -> Fit:
        """Return a target's fit on the `allowed` columns, by adding and dropping features one at a time."""
        fit = self.fit(child, target, tuple(own for own in start.features if allowed[self.owners[own]]))
        while True:
            open_columns = allowed
            if (
                self.most_parents < len(allowed)
                and len(own := {*used, *self.owners[list(fit.features)]}) >= self.most_parents
            ):
                open_columns = allowed & np.isin(np.arange(len(allowed)), list(own))
            column = (gains := fit.gains * open_columns).argmax()
            if fit.weakest >= 0:
                features = tuple(own for own in fit.features if own != fit.weakest)
            elif gains[column] > 0:
                features = tuple(sorted((*fit.features, int(fit.best[column]))))
            else:
                return fit
            if (following := self.fit(child, target, features)).score <= fit.score:
                return fit
            fit = following

    def refitted(
        self, child: int, fits: Sequence[Fit], allowed: np.ndarray, lazily: bool = True
    ) -> list[Fit]:
        """Return each target's fit on the `allowed` columns, going on from its last.

        If `lazily`, a scale that is too far behind the best to catch up is left as it was.
        """
        found, best, used = list(fits), -np.inf, list[int]()
        for target in sorted(range(len(fits)), key=lambda at: -fits[at].score):
            if not self.numbers[child]:
                found[target] = self._stepwise(child, target, fits[target], allowed, used)
                used += self.owners[list(found[target].features)].tolist()
            elif not lazily or fits[target].score + _HOPE * (fits[target].gains * allowed).max() > best:
                found[target] = self._stepwise(child, target, fits[target], allowed, used)
                best = max(best, found[target].score)
        return found

    def given(self, child: int, parents: Sequence[int]) -> list[Fit]:
        """Return each target's fit on some parents."""
        empty = [self.fit(child, target, ()) for target in range(len(self.targets[child]))]
        return self.refitted(child, empty, np.isin(np.arange(len(self.targets)), list(parents)), lazily=False)

    def leading(self, child: int, fits: Sequence[Fit]) -> list[int]:
        """Return the targets that make a child's score."""
        every = range(len(fits))
        return [max(every, key=lambda at: fits[at].score)] if self.numbers[child] else list(every)

    def score(self, child: int, fits: Sequence[Fit]) -> float:
        """Return a child's score."""
        return (max if self.numbers[child] else sum)([fit.score for fit in fits])  # type: ignore[operator]

    def parents(self, child: int, fits: Sequence[Fit]) -> list[int]:
        """Return the columns that a child's leading fits use."""
        used = [fits[at] for at in self.leading(child, fits)]
        return sorted({int(self.owners[feature]) for fit in used for feature in fit.features})

    def residuals(self, child: int, parents: Sequence[int]) -> np.ndarray:
        """Return the (target, row) errors of a child's leading fits on some parents."""
        fits, found = self.given(child, parents), []
        for target in self.leading(child, fits):
            chosen = list(fits[target].features)
            coefs = np.linalg.solve(self.gram[np.ix_(chosen, chosen)], self.crossed[child][target, chosen])
            found.append(self.targets[child][target] - coefs @ self.features[chosen])
        return np.array(found)
