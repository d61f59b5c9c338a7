"""A discrete child: a sparse logistic regression for each state in turn, against the others as they stand."""

import numpy as np
from scipy.special import expit, log_expit

from ...cpds.additive import Additive
from ...cpds.mixture import softmax
from .boosting import Boosted, boost
from .dictionary import Parents
from .sparse import SparseFit

# Turns through the states: before any term is added, at the most, and once none is added any more.
_FIRST_TURNS, _MOST_TURNS, _LAST_TURNS = 4, 20, 3
# The weakest prior on a standardised effect, which keeps separated states finite.
_LEAST_PRECISION = 0.003
# The most states whose logits are boosted: each takes as long as a number.
_BOOSTED_STATES = 8
# What a new term must gain, over what chance would. A logit's evidence is approximate, so this is high.
_TERM_THRESHOLD = 3.0
# A row that is badly wrong has next to no curvature, and would make any term that singles it out look certain.
# So it gets at least this part of its error.
_LEAST_CURVATURE = 0.1


def _newton_step(
    fit: SparseFit, truth: np.ndarray, others: np.ndarray, weights: np.ndarray, rounds: int
) -> None:
    """Move one state's logit, given the log-sum-exp of the `others`. A step that loses is halved."""
    before = dict(zip(fit.products, fit.coefs))
    fit.update(*_working(fit.fitted - others, truth, weights), rounds)
    start, sign = np.array([before[product] for product in fit.products]), 2 * truth - 1

    def objective(coefs: np.ndarray) -> float:
        return float(
            weights @ log_expit(sign * (coefs @ fit.features - others)) - fit.precisions @ coefs**2 / 2
        )

    least = objective(start)
    for _ in range(8):
        if objective(fit.coefs) >= least:
            break
        fit.coefs = (fit.coefs + start) / 2


def _working(log_odds: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the errors and weights of iteratively reweighted least squares."""
    probabilities = expit(log_odds)
    curvature = np.maximum(
        probabilities * (1 - probabilities), _LEAST_CURVATURE * np.abs(truth - probabilities) + 1e-9
    )
    return (truth - probabilities) / curvature, weights * curvature


def fit_logits(parents: Parents, codes: np.ndarray, states: int) -> Additive:
    """Return the logit of each of some `states`, which the rows have by their `codes`."""
    weights, dictionary = parents.family.weights, parents.dictionary("symmetric")
    truth = 1.0 * (codes == np.arange(states)[:, None])
    counts = truth @ weights + 0.5
    # Of two states only the second moves. A state that no row has keeps the half count that it starts with.
    moving = [state for state in range(states == 2, states) if 0.5 < counts[state] < weights.sum()]
    logits = np.log(counts / counts[0])[:, None].repeat(len(weights), axis=1)
    fits = {state: SparseFit.start(dictionary, True, 1.0, _LEAST_PRECISION) for state in moving}
    for state, fit in fits.items():
        fit.coefs[0] = logits[state, 0]
    growing, settled = set() if parents.linear else set(moving), 0
    for turn in range(_MOST_TURNS):
        for state, fit in fits.items():
            others = softmax(np.delete(logits, state, axis=0))[1]
            _newton_step(fit, truth[state], others, weights, rounds=min(turn // 2, 2))
            if state in growing and _FIRST_TURNS <= turn < _MOST_TURNS - _LAST_TURNS:
                if fit.grow(*_working(fit.fitted - others, truth[state], weights), _TERM_THRESHOLD):
                    for _ in range(2):
                        _newton_step(fit, truth[state], others, weights, rounds=0)
                else:
                    growing.remove(state)
            logits[state] = fit.fitted
        settled += not growing and turn >= _FIRST_TURNS
        if settled > _LAST_TURNS:
            break
    fixed, one_hot = np.log(counts / counts[0]) * ~np.isin(np.arange(states), moving), np.eye(states)
    parts = [
        {term: coef * one_hot[state] for term, coef in fit.terms().items()} for state, fit in fits.items()
    ]
    if (
        not parents.linear
        and 0 < len(moving) <= _BOOSTED_STATES
        and (boosted := _boosted(fits, logits, truth))
    ):
        parts.append({term: coefs @ one_hot[moving] for term, coefs in boosted.terms.items()})
    return dictionary.additive({(): fixed}, *parts)


def _boosted(fits: dict[int, SparseFit], logits: np.ndarray, truth: np.ndarray) -> Boosted | None:
    """Return further terms for the states that have `fits`, given the (state, row) logits and indicators."""
    moving, dictionary, logits = list(fits), next(iter(fits.values())).dictionary, logits.copy()
    weights = dictionary.weights
    for state, fit in fits.items():
        # Boosting should see the errors that new rows will have.
        errors, working = _working(
            fit.fitted - softmax(np.delete(logits, state, axis=0))[1], truth[state], weights
        )
        logits[state] += errors - fit.held_out(errors, working, 0.5)

    def loss(changes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        moved = logits.copy()
        moved[moving] += changes
        probabilities, log_norm = softmax(moved)
        gradient, curvature = (truth - probabilities)[moving], (probabilities * (1 - probabilities))[moving]
        return gradient * weights, curvature * weights, ((moved * truth).sum(axis=0) - log_norm) * weights

    return boost(dictionary, loss, len(moving), max(fit.best_gain for fit in fits.values()))
