"""A quick score: stepwise regressions of each column on any others, from one Gram matrix, at no cost a row."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import log
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack
from scipy.special import ndtri

from .copula import copula_draws
from .score import FamilyScores, variables_of

# A number's features: its three scales, the square of its normal scores and four cosines.
_FEATURES = [0, 1, 2, 3, 6, 7, 8, 9]
# The contrasts of a discrete child that are predicted; and the rows that are used, past which little changes.
_CONTRASTS, _MAX_ROWS = 3, 20_000
# The part of a child's variance that is never explained. A state tells no more than its entropy.
_LEAST_NOISE, _STATE_NOISE = 1e-9, 0.05
# A feature with less of its variance left than this is collinear; and the ridge that keeps such features apart.
_COLLINEAR, _RIDGE = 1e-8, 1e-12
# The gains that are remembered: 40 MB.
_REMEMBERED = 5_000_000
# What a fit may yet gain, as a multiple of its best next step.
_OPTIMISM = 2.0
# The penalty of an edge that this score cannot judge.
_NEVER = 1e9
# The parents whose products with a residual are tested; and the ridge of a regression on all the parents' features.
_MULTIPLIED, _SCREENING_RIDGE = 4, 1e-4


class Fit(NamedTuple):
    """One target's regression on some `features`, and its BIC but for a constant.

    `weakest` is the feature whose removal would gain most, or -1 if none would. Only then are the `gains` of adding
    each feature worked out.
    """

    features: tuple[int, ...]
    score: float
    weakest: int
    gains: np.ndarray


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
    features, gram, owners : ndarray
        The (feature, row) features, each of length one; their products; and the column of each.
    targets, crossed : list of ndarray
        For each column its (target, row) scales or contrasts, and their (target, feature) products.
    constants : list of ndarray
        What each target adds to its score: the Jacobian of a scale, less the penalty of its parameters.
    is_number : list of bool
    penalties : ndarray, (child, parent)
        The nats that a coefficient costs.
    """

    features: np.ndarray
    gram: np.ndarray
    owners: np.ndarray
    targets: list[np.ndarray]
    crossed: list[np.ndarray]
    constants: list[np.ndarray]
    is_number: list[bool]
    penalties: np.ndarray
    most_parents: float
    _fits: dict = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, scores: FamilyScores, extra: float, most_parents: float) -> "Regressions":
        """Prepare the columns of a score, with their gaps filled roughly. A coefficient costs `extra` nats more."""
        columns, table = scores.columns, scores.table.take(slice(_MAX_ROWS))
        rows, seen = len(table.weights), 1.0 * np.array([c.informative[:_MAX_ROWS] for c in columns])
        # Filled cells repeat the chance of the rows that are there, so they make a gain look larger.
        overlap = np.maximum(seen @ seen.T, 1.0) / rows
        penalties = (scores.penalty + extra) * (1 / overlap + 1 - overlap)
        # Whether a cell is censored may depend on anything, so only the full score can judge such a column.
        censored = [column.bounds is not None for column in columns]
        penalties[censored], penalties[:, censored] = _NEVER, _NEVER
        if scores.gappy or rows < len(scores.table.weights):
            columns = variables_of(copula_draws(table), scores.names)
        blocks = [column.features[_FEATURES] if column.scales else column.features for column in columns]
        blocks = [_standardised(block if len(block) else np.zeros((1, rows)))[0] for block in blocks]
        features, owners = np.concatenate(blocks), np.repeat(np.arange(len(blocks)), list(map(len, blocks)))
        targets, constants = [], []
        for at, (column, block) in enumerate(zip(columns, blocks)):
            if column.scales:
                block, lengths = _standardised(np.array([scale.values for scale in column.scales]))
                jacobians = [s.log_slopes.sum() - scores.penalty * s.parameters for s in column.scales]
                constants.append(jacobians - rows * np.log(lengths))
            else:
                block = block if len(block) == 1 else _contrasts(block, features[owners != at])
                constants.append(np.zeros(len(block)))
            targets.append(block)
        gram = features @ features.T + _RIDGE * np.eye(len(features))
        crossed = [block @ features.T for block in targets]
        is_number = [bool(column.scales) for column in columns]
        return cls(features, gram, owners, targets, crossed, constants, is_number, penalties, most_parents)

    @cached_property
    def starts(self) -> np.ndarray:
        """The first feature of each column, and the number of all."""
        return self.owners.searchsorted(np.arange(len(self.targets) + 1))

    @cached_property
    def _costs(self) -> list[np.ndarray]:
        """For each child, the (target, feature) penalties.

        The best of a column's features gains about the log of their number by chance, which each must pay too; but
        not a number's trend on the scale of the child, or on its normal scores if that is discrete.
        """
        kinds = np.arange(len(self.owners)) - self.starts[self.owners]
        kinds[~np.array(self.is_number)[self.owners]] = -1
        multiplicity = np.log(np.diff(self.starts))[self.owners]
        return [
            penalties[self.owners] + multiplicity * (kinds != np.where(is_number, np.c_[: len(targets)], 1))
            for penalties, targets, is_number in zip(self.penalties, self.targets, self.is_number)
        ]

    def _fit(self, child: int, target: int, features: tuple[int, ...]) -> Fit:
        """Return a target's regression on some features. A change of partial correlation r gains -n/2 log(1 - r^2)."""
        if fit := self._fits.get(key := (child, target, features)):
            return fit
        if len(self._fits) * len(self.gram) > _REMEMBERED:
            self._fits.clear()
        chosen, size, rows = np.array(features, np.intp), len(features), self.features.shape[1]
        crossed, costs = self.crossed[child][target], self._costs[child][target]
        gram = self.gram.take(chosen, 0)
        # The inverse of the Cholesky factor whitens the chosen features.
        root = lapack.dtrtri(lapack.dpotrf(gram.take(chosen, 1), 1)[0], 1)[0] if size else np.empty((0, 0))
        along, paid = root.dot(crossed.take(chosen)), costs.take(chosen)
        floor = _LEAST_NOISE if self.is_number[child] else _STATE_NOISE
        noise = max(1 - float(along.dot(along)), 0.0) + floor
        score = float(self.constants[child][target]) - rows / 2 * log(noise) - sum(paid.tolist())
        losses = rows / 2 * np.log1p(along.dot(root) ** 2 / (noise * np.vecdot(root.T, root.T))) - paid
        if size and losses[weakest := losses.argmin()] < 0:
            fit = Fit(features, score, features[weakest], np.zeros(len(costs)))
        else:
            white = root.dot(gram)
            left = (1 + _RIDGE) - np.einsum("ij,ij->j", white, white)
            left[left <= _COLLINEAR] = np.inf
            partial_r2 = (crossed - along.dot(white)) ** 2 / (left * noise)
            # Fewer rows are left with each coefficient, without which small samples favour many.
            half = max(rows - size - 2, 0) / 2 * (size < rows / 3)
            fit = Fit(features, score, -1, -half * np.log(np.maximum(1 - partial_r2, 1e-12)) - costs)
        self._fits[key] = fit
        return fit

    def _stepwise(self, child: int, target: int, start: Fit, allowed: np.ndarray, used: set[int]) -> Fit:
        """Return a target's fit on the `allowed` features, by adding and dropping one at a time.

        The columns that the child's other targets have `used` count toward the bound on its parents.
        """
        fit = self._fit(child, target, tuple([feature for feature in start.features if allowed[feature]]))
        while True:
            if fit.weakest >= 0:
                features = tuple([feature for feature in fit.features if feature != fit.weakest])
            else:
                gains = fit.gains * allowed
                parents = used | self._owners([fit]) if self.most_parents < np.inf else ()
                if len(parents) >= self.most_parents:
                    gains *= np.isin(self.owners, list(parents))
                if not gains[best := int(gains.argmax())] > 0:
                    return fit
                features = tuple(sorted((*fit.features, best)))
            if (following := self._fit(child, target, features)).score <= fit.score:
                return fit
            fit = following

    def refit(self, child: int, fits: Sequence[Fit], allowed: np.ndarray, lazily: bool = True) -> list[Fit]:
        """Return each target's fit on the `allowed` columns, going on from its last.

        If `lazily`, a scale that is too far behind the best to catch up is left as it was.
        """
        found, best, used, allowed = list(fits), -np.inf, set[int](), allowed[self.owners]
        for target, fit in sorted(enumerate(fits), key=lambda pair: -pair[1].score):
            if not self.is_number[child]:
                found[target] = self._stepwise(child, target, fit, allowed, used)
                used |= self._owners([found[target]])
            elif not lazily or best == -np.inf or fit.score + _OPTIMISM * (fit.gains * allowed).max() > best:
                found[target] = self._stepwise(child, target, fit, allowed, used)
                best = max(best, found[target].score)
        return found

    def given(self, child: int, parents: Collection[int]) -> list[Fit]:
        """Return each target's fit on some parents."""
        empty = [self._fit(child, target, ()) for target in range(len(self.targets[child]))]
        return self.refit(child, empty, np.isin(np.arange(len(self.targets)), list(parents)), lazily=False)

    def may_change(self, child: int, fits: Sequence[Fit], column: int, is_allowed: bool) -> bool:
        """Whether a child's score may change once a `column` has become allowed, or is so no longer."""
        start, stop = self.starts[column : column + 2].tolist()
        if not is_allowed:
            return any(start <= k < stop for fit in self._leading(child, fits) for k in fit.features)
        best = max([fit.score for fit in fits])
        lags = [(best - fit.score) * self.is_number[child] for fit in fits]
        return any(_OPTIMISM * max(fit.gains[start:stop].tolist()) > lag for fit, lag in zip(fits, lags))

    def _leading(self, child: int, fits: Sequence[Fit]) -> Sequence[Fit]:
        return [max(fits, key=lambda fit: fit.score)] if self.is_number[child] else fits

    def _owners(self, fits: Sequence[Fit]) -> set[int]:
        return set(self.owners[[feature for fit in fits for feature in fit.features]].tolist())

    def score(self, child: int, fits: Sequence[Fit]) -> float:
        """Return a child's score."""
        return sum([fit.score for fit in self._leading(child, fits)])

    def parents(self, child: int, fits: Sequence[Fit]) -> list[int]:
        """Return the columns that make a child's score."""
        return sorted(self._owners(self._leading(child, fits)))

    def residual_gains(self, child: int, parents: Sequence[int]) -> np.ndarray:
        """Return about the nats that each column tells of a child's residual: of its mean, its spread or its slopes."""
        fits, rows, residuals = self.given(child, parents), self.features.shape[1], []
        for target, fit in enumerate(fits):
            if any(fit is leading for leading in self._leading(child, fits)):
                chosen = list(fit.features)
                gram, crossed = self.gram[np.ix_(chosen, chosen)], self.crossed[child][target, chosen]
                coefs = np.linalg.solve(gram, crossed)
                residuals.append(self.targets[child][target] - coefs @ self.features[chosen])
        errors = np.array(residuals)
        if self.is_number[child]:
            errors = ndtri((errors.argsort().argsort() + 0.5) / rows)
        # A number's normal scores, or the indicator of a frequent state.
        factors = self.features[[self.starts[v] + self.is_number[v] for v in parents[:_MULTIPLIED]]]
        tested = np.vstack([errors, np.abs(errors[:1]), errors[-1] * factors])
        crossed = _standardised(tested)[0] @ self.features.T
        # What the parents themselves explain is no news from a column that follows them.
        known = np.flatnonzero(np.isin(self.owners, parents))
        gram = self.gram[np.ix_(known, known)] + _SCREENING_RIDGE * np.eye(len(known))
        r2 = (crossed - np.linalg.solve(gram, crossed[:, known].T).T @ self.gram[known]) ** 2
        return np.maximum.reduceat(r2.max(axis=0), self.starts[:-1]) * rows / 2
