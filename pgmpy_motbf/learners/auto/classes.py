"""The pilot of a discrete child: softmax regressions, on the parents and on local bumps, mixed."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ..frequencies import frequencies
from .features import Design, Standardised
from .pilot import Candidate, Chances, softmax, stack
from .regression import stacked
from .sample import Inputs, Sample

Features = Callable[[Inputs], np.ndarray]

# Coefficients in one Newton step, and rows times their square: what keeps a fit near a second.
_MAX_COEFFICIENTS, _MAX_WORK = 700, 2e9
_MAX_TIED_STATES = 12


@dataclass(frozen=True)
class Softmax:
    """Probabilities whose logits are (state, feature) `coefs` times `features`."""

    features: Features
    coefs: np.ndarray

    def probabilities(self, inputs: Inputs) -> np.ndarray:
        return softmax(self.coefs @ self.features(inputs))[0]


@dataclass(frozen=True)
class MixedChances:
    """A weighted mix of pilots, and the log-likelihood of held-out rows under it."""

    pilots: list[Chances]
    shares: np.ndarray
    score: float = 0.0

    def probabilities(self, inputs: Inputs) -> np.ndarray:
        return np.sum(
            [share * pilot.probabilities(inputs) for pilot, share in zip(self.pilots, self.shares)], axis=0
        )


@dataclass(frozen=True)
class Frequencies:
    """The smoothed (state, combination of discrete parents) frequencies."""

    table: np.ndarray

    @classmethod
    def of(cls, sample: Sample, states: int) -> "Frequencies":
        """Count them in a sample."""
        combination, count = sample.inputs.configurations
        counts = np.bincount(sample.x.astype(np.intp) * count + combination, sample.weights, states * count)
        return cls(frequencies(counts.reshape(states, count)))

    def natural_parameters(self) -> np.ndarray:
        """Return the log of each entry, in a row."""
        return np.log(self.table).ravel()

    def probabilities(self, inputs: Inputs) -> np.ndarray:
        return self.table[:, inputs.configurations[0]]


def _newton(
    features: np.ndarray, truth: np.ndarray, weights: np.ndarray, precisions: np.ndarray, coefs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Fit a penalised softmax to (state, row) indicators; return its coefficients and held-out log-probabilities."""
    states, size = coefs.shape
    # Logits that sum to zero lose nothing, and leave one block fewer to solve for.
    contrasts = np.linalg.eigh(np.eye(states) - 1 / states)[1][:, 1:]
    rank, free = states - 1, contrasts.T @ coefs
    rows = slice(max(2000, int(_MAX_WORK / 10 / (rank * size) ** 2)))
    last, step = -np.inf, np.zeros_like(free)
    for _ in range(50):
        logits = contrasts @ free @ features
        chances, log_norm = softmax(logits)
        fit = weights @ ((logits * truth).sum(axis=0) - log_norm) - 0.5 * (precisions * free**2).sum()
        if fit < last:
            step /= 2
            free = free - step
            continue
        mean, errors = contrasts.T @ chances, contrasts.T @ (truth - chances)
        curvature = (
            np.tensordot(contrasts[:, :, None] * contrasts[:, None], chances, (0, 0)) - mean[:, None] * mean
        ) * weights
        hessian, part = np.empty((rank, size, rank, size)), features[:, rows]
        for a in range(rank):
            block = (curvature[a, a:, None, rows] * part).reshape(-1, part.shape[1]) @ part.T
            block = block.reshape(-1, size, size) * (weights.sum() / weights[rows].sum())
            hessian[a:, :, a], hessian[a, :, a:] = block, block.transpose(1, 0, 2)
        inverse = np.linalg.inv(hessian.reshape(rank * size, -1) + np.diag(np.tile(precisions, rank)))
        pull = (errors * weights) @ features.T - precisions * free
        last, step = fit, (inverse @ pull.ravel()).reshape(free.shape)
        if (pull * step).sum() < 0.02:
            break
        free = free + step
    # One Newton step away from each row, as in approximate leave-one-out.
    blocks = inverse.reshape(rank, size, rank, size)
    leverage = np.array(
        [np.einsum("ibn,in->nb", np.tensordot(own, features, 1), features) for own in blocks]
    ).swapaxes(0, 1)
    system = np.eye(rank) - 0.98 * curvature.transpose(2, 0, 1) @ leverage
    shift = leverage @ np.linalg.solve(system, (errors * weights).T[..., None])
    logits = logits - contrasts @ shift[..., 0].T
    return contrasts @ free, (logits * truth).sum(axis=0) - softmax(logits)[1]


def _newton_by_state(
    features: np.ndarray, truth: np.ndarray, weights: np.ndarray, precisions: np.ndarray, coefs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Like `_newton`, at a cost linear in the states: among many, each is only loosely tied to any other."""
    last, step = -np.inf, np.zeros_like(coefs)
    for _ in range(30):
        logits = coefs @ features
        chances, log_norm = softmax(logits)
        fit = weights @ ((logits * truth).sum(axis=0) - log_norm) - 0.5 * (precisions * coefs**2).sum()
        if fit < last:
            step /= 2
            coefs = coefs - step
            continue
        errors, curvature = (truth - chances) * weights, chances * (1 - chances) * weights
        inverses = np.linalg.inv([(own * features) @ features.T + np.diag(precisions) for own in curvature])
        pull = errors @ features.T - precisions * coefs
        last, step = fit, np.einsum("sij,sj->si", inverses, pull)
        if (pull * step).sum() < 0.01 * len(coefs):
            break
        # Moving all logits alike changes only the penalty, which these steps would be slow to find.
        step -= (coefs + step).mean(axis=0)
        coefs = coefs + step
    leverage = np.array([np.einsum("in,in->n", inverse @ features, features) for inverse in inverses])
    logits = logits - leverage * errors / np.maximum(1 - leverage * curvature, 0.02)
    return coefs, (logits * truth).sum(axis=0) - softmax(logits)[1]


def softmax_path(
    sample: Sample, states: int, features: Features, fixed: np.ndarray, shrunk: np.ndarray
) -> Iterator[Candidate]:
    """Yield fits with prior precisions `fixed` plus ever less of `shrunk`, while held-out rows gain."""
    values, truth = features(sample.inputs), sample.x == np.arange(states)[:, None]
    coefs, best = np.zeros((states, len(values))), -np.inf
    tied = states == 2 or (states <= _MAX_TIED_STATES and coefs.size <= 3 * _MAX_COEFFICIENTS)
    for strength in 30.0 / 3.0 ** np.arange(10):
        coefs, held_out = (_newton if tied else _newton_by_state)(
            values, truth.astype(float), sample.weights, fixed + strength * shrunk, coefs
        )
        yield Candidate(Softmax(features, coefs), held_out)
        score = sample.weights @ held_out
        if score < best + (0.1 if strength < 3 else -0.5):
            return
        best = score


def best_softmax(sample: Sample, states: int, design: Design) -> Candidate:
    """Return the softmax regression on `design` with the ridge that best predicts held-out rows."""
    groups = stacked(design.groups(sample.inputs.take(slice(1))))[1]
    path = softmax_path(sample, states, design, np.where(groups == 0, 0.05, 0.0), (groups > 0) * 1.0)
    return max(path, key=lambda candidate: sample.weights @ candidate.held_out)


class _Bumps:
    """Linear features, and Gaussian bumps spread over the rows, scaled to act as a Gaussian process."""

    def __init__(self, sample: Sample, curves: Standardised, count: int, width: float) -> None:
        self.linear, self.curves, self.width = Design(curves, reach=0.0), curves, width
        points = self._points(sample.inputs.take(slice(1000)))
        chosen: list[np.intp] = []
        distance = np.sqrt((points**2).sum(axis=0))
        # Each new centre is the row farthest from the others, sparing the wildest rows.
        nearest = np.where(distance <= np.quantile(distance, 0.98), 1e9 - distance, 0.0)
        while len(chosen) < count and nearest.max() > 0.1:
            chosen.append(nearest.argmax())
            nearest = np.minimum(nearest, ((points - points[:, chosen[-1:]]) ** 2).sum(axis=0))
        self.centres = points[:, chosen]
        values, vectors = np.linalg.eigh(self._kernel(self.centres))
        self.whiten = (vectors / np.sqrt(np.maximum(values, 1e-6))).T

    def _points(self, inputs: Inputs) -> np.ndarray:
        features = self.linear(inputs)[1:]
        features[: len(inputs.numbers)] /= self.width
        return features

    def _kernel(self, points: np.ndarray) -> np.ndarray:
        squares = (
            (self.centres**2).sum(axis=0)[:, None] + (points**2).sum(axis=0) - 2 * self.centres.T @ points
        )
        return np.exp(-0.5 * np.minimum(squares, 100.0))

    def __call__(self, inputs: Inputs) -> np.ndarray:
        return np.concatenate([self.linear(inputs), 3 * self.whiten @ self._kernel(self._points(inputs))])


def fit_chances(sample: Sample, states: int, simple: bool = False) -> MixedChances:
    """Fit candidates for a discrete child with a few parents, and mix them; if `simple`, only the linear one."""
    if not len(sample.inputs.numbers) or states == 1:
        pilot = Frequencies.of(sample, states)
        own = pilot.probabilities(sample.inputs)[sample.x.astype(np.intp), np.arange(len(sample.x))]
        return MixedChances([pilot], np.ones(1), float(sample.weights @ np.log(own)) - pilot.table.size)
    candidates = [best_softmax(sample, states, Design(Standardised.linear(sample)))]
    room = min(_MAX_COEFFICIENTS, (_MAX_WORK / len(sample.x)) ** 0.5) // (states - 1)
    count = int(
        min(
            room, 8 + 2 * sample.size**0.5, 25 * len(sample.inputs.numbers) + 8 * len(sample.inputs.sizes), 70
        )
    )
    if not simple and count >= 4 and sample.size >= 30:
        curves, best = Standardised.symmetric(sample), sample.weights @ candidates[0].held_out
        for width in 1.6, 0.7, 0.3:
            bumps = _Bumps(sample, curves, count, width)
            shrunk = np.arange(len(bumps(sample.inputs.take(slice(1))))) >= len(
                bumps.linear(sample.inputs.take(slice(1)))
            )
            path = softmax_path(sample, states, bumps, np.where(shrunk, 0.0, 0.1), shrunk * 1.0)
            candidates.append(
                max(path, key=lambda candidate: sample.weights @ candidate.held_out)._replace(doubt=2.0)
            )
            score = sample.weights @ candidates[-1].held_out
            if score < best + 1 and width < 1:
                break
            best = max(best, score)
    shares, held_out = stack(candidates, sample.weights)
    pilots: list = [candidate.pilot for candidate, share in zip(candidates, shares) if share]
    return MixedChances(pilots, shares[shares > 0], float(sample.weights @ held_out))
