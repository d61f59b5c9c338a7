"""Penalised softmax regression, with an estimate of each row's log-probability if it were left out."""

from functools import cache, partial
from typing import NamedTuple

import numpy as np

from ..cpds.mixture import softmax
from .newton import ascend

# Rows times the square of the coefficients, past which the curvature is estimated from the first rows.
_MAX_WORK = 2e8
# The states and coefficients up to which a Newton step takes all states at once: it costs their cube.
_MAX_TIED_STATES, _MAX_TIED_COEFFICIENTS = 12, 2100
# The rows that estimate a Hessian, however much work they are.
_LEAST_ROWS = 2000
# Caps the leverage of a row that alone decides its logit, which would leave no finite step away from it.
_MAX_LEVERAGE = 0.98
# The nats of a step that end a fit, and its most steps: with all states at once, and state by state.
_ENOUGH, _TIED_STEPS, _STEPS = 0.02, 50, 30


class Rows(NamedTuple):
    """What a softmax is fitted to.

    Attributes
    ----------
    features : ndarray, (feature, row)
    truth : ndarray, (state, row)
        One at each row's state.
    weights : ndarray, (row,)
    precisions : ndarray, (feature,)
        Of the prior on the coefficients.
    """

    features: np.ndarray
    truth: np.ndarray
    weights: np.ndarray
    precisions: np.ndarray


@cache
def _contrasts(states: int) -> np.ndarray:
    """Return an orthonormal basis of the logits that sum to zero, which lose nothing and are one fewer."""
    return np.linalg.eigh(np.eye(states) - 1 / states)[1][:, 1:]


class SoftmaxFit:
    """The regression at (state, feature) `coefs`."""

    def __init__(self, rows: Rows, coefs: np.ndarray) -> None:
        self.rows, self.coefs, self.logits = rows, coefs, coefs @ rows.features
        self.probabilities, log_norm = softmax(self.logits)
        fit = rows.weights @ ((self.logits * rows.truth).sum(axis=0) - log_norm)
        self.objective = float(fit - 0.5 * (rows.precisions * coefs**2).sum())

    def _gradient(self) -> np.ndarray:
        features, truth, weights, precisions = self.rows
        self.errors = (truth - self.probabilities) * weights
        return self.errors @ features.T - precisions * self.coefs

    def newton_step(self) -> tuple[np.ndarray, float]:
        features, _, weights, precisions = self.rows
        contrasts = _contrasts(len(self.coefs))
        rank, size, mean = contrasts.shape[1], len(features), contrasts.T @ self.probabilities
        squares = np.tensordot(contrasts[:, :, None] * contrasts[:, None], self.probabilities, (0, 0))
        self.curvature = (squares - mean[:, None] * mean) * weights
        some = slice(max(_LEAST_ROWS, int(_MAX_WORK / (rank * size) ** 2)))
        hessian, part = np.empty((rank, size, rank, size)), features[:, some]
        for a in range(rank):
            block = (self.curvature[a, a:, None, some] * part).reshape(-1, part.shape[1]) @ part.T
            block = block.reshape(-1, size, size) * (weights.sum() / weights[some].sum())
            hessian[a:, :, a], hessian[a, :, a:] = block, block.transpose(1, 0, 2)
        self.hessian = hessian.reshape(rank * size, -1) + np.diag(np.tile(precisions, rank))
        gradient = (contrasts.T @ self._gradient()).ravel()
        step = np.linalg.solve(self.hessian, gradient)
        return contrasts @ step.reshape(rank, size), float(gradient @ step)

    def _shifts(self) -> np.ndarray:
        """Return how far each row has drawn its (state, row) logits."""
        features, contrasts = self.rows.features, _contrasts(len(self.coefs))
        rank, size = contrasts.shape[1], len(features)
        blocks = np.linalg.inv(self.hessian).reshape(rank, size, rank, size)
        leverage = np.stack(
            [np.einsum("ibn,in->nb", np.tensordot(block, features, 1), features) for block in blocks], 1
        )
        system = np.eye(rank) - _MAX_LEVERAGE * self.curvature.transpose(2, 0, 1) @ leverage
        shifts = leverage @ np.linalg.solve(system, (self.errors.T @ contrasts)[..., None])
        return contrasts @ shifts[..., 0].T

    def held_out(self) -> np.ndarray:
        """Return each row's log-probability one Newton step away from it, as in approximate leave-one-out."""
        logits = self.logits - self._shifts()
        return (logits * self.rows.truth).sum(axis=0) - softmax(logits)[1]


class _StateByState(SoftmaxFit):
    """The same at a cost linear in the states: among many, each is only loosely tied to any other."""

    def newton_step(self) -> tuple[np.ndarray, float]:
        features, _, weights, precisions = self.rows
        self.curvature, gradient = self.probabilities * (1 - self.probabilities) * weights, self._gradient()
        self.inverse = np.linalg.inv(
            [(state * features) @ features.T + np.diag(precisions) for state in self.curvature]
        )
        step = np.einsum("sij,sj->si", self.inverse, gradient)
        # Moving all logits alike changes only the penalty, which these steps would be slow to find.
        return step - (self.coefs + step).mean(axis=0), float((gradient * step).sum()) * 2 / len(step)

    def _shifts(self) -> np.ndarray:
        features = self.rows.features
        leverage = np.array([np.einsum("in,in->n", inverse @ features, features) for inverse in self.inverse])
        return leverage * self.errors / np.maximum(1 - leverage * self.curvature, 1 - _MAX_LEVERAGE)


def fit_softmax(rows: Rows, start: np.ndarray) -> SoftmaxFit:
    """Return the fit of highest posterior, from (state, feature) coefficients that sum to zero over the states.

    Examples
    --------
    >>> rows = Rows(np.ones((1, 2)), np.eye(2), np.array([300.0, 100.0]), np.zeros(1))
    >>> fit_softmax(rows, np.zeros((2, 1))).probabilities[:, 0].round(2)
    array([0.75, 0.25])
    """
    tied = len(start) == 2 or (len(start) <= _MAX_TIED_STATES and start.size <= _MAX_TIED_COEFFICIENTS)
    return ascend(
        partial(SoftmaxFit if tied else _StateByState, rows), start, _ENOUGH, _TIED_STEPS if tied else _STEPS
    )
